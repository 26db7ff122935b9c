//! What this device has seen of a volume's mirrors: `volumes/ID/mirror-HASH` in the state folder, a file each.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Once;

use data_encoding::HEXLOWER;
use plyfs_plies::mirror::Memory;
use rustix::fs::CWD;
use sha2::{Digest, Sha256};

use crate::document::VolumeId;
use crate::home::open_folder;
use crate::paths::real;

const MAX_SIZE: u64 = 1 << 20;

/// It makes nothing until a mirror saves. If the folder cannot be used, it warns once and remembers nothing.
pub(crate) struct MirrorMemory {
    /// The volume's folder in the state folder, or why there is none.
    folder: Result<PathBuf, String>,
    /// The state folder, if the volume's own mount hides it.
    _covered: Option<OwnedFd>,
    warning: Once,
}

impl MirrorMemory {
    /// `stores` are the volume's folder stores, and `mountpoint` is a real path that it is about to cover.
    pub(crate) fn new(id: &VolumeId, stores: &[PathBuf], mountpoint: Option<&Path>) -> Self {
        let (folder, covered) = match locate(stores, mountpoint) {
            Ok((state, covered)) => (Ok(state.join("volumes").join(HEXLOWER.encode(id))), covered),
            Err(why) => (Err(why), None),
        };
        Self { folder, _covered: covered, warning: Once::new() }
    }

    fn with_file<T>(&self, mirror: &str, work: impl FnOnce(&Path) -> io::Result<T>) -> Option<T> {
        // A ply's name may be any text, of any length.
        let name = format!("mirror-{}", HEXLOWER.encode(&Sha256::digest(mirror)[..16]));
        let attempt = |folder: PathBuf| {
            work(&folder.join(name)).map_err(|error| format!("cannot use {}: {error}", folder.display()))
        };
        let warn = |why: &String| {
            log::warn!(
                "this device cannot remember which stores are stale ({why}); \
                 set XDG_STATE_HOME to a folder of your own, outside the volume and its mount"
            );
        };
        self.folder.clone().and_then(attempt).inspect_err(|why| self.warning.call_once(|| warn(why))).ok()
    }
}

fn locate(stores: &[PathBuf], mountpoint: Option<&Path>) -> Result<(PathBuf, Option<OwnedFd>), String> {
    let state = super::folder().ok_or("there is no home folder")?;
    let resolved = real(&state);
    if stores.iter().any(|store| state.starts_with(store) || resolved.starts_with(store)) {
        return Err(format!("{} is inside a store", state.display()));
    }
    if !mountpoint.is_some_and(|point| state.starts_with(point) || resolved.starts_with(point)) {
        return Ok((state, None));
    }
    // By its path the daemon would wait for itself. Making it would leave the mount point not empty.
    let covered = open_folder(CWD, &state).map_err(|_| format!("{} is inside the mount", state.display()))?;
    Ok((format!("/proc/self/fd/{}", covered.as_raw_fd()).into(), Some(covered)))
}

impl Memory for MirrorMemory {
    fn load(&self, mirror: &str) -> plyfs_core::Result<Option<Vec<u8>>> {
        let read = |path: &Path| {
            let mut bytes = Vec::new();
            match File::open(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                file => file?.take(MAX_SIZE).read_to_end(&mut bytes).map(|_| Some(bytes)),
            }
        };
        Ok(self.with_file(mirror, read).flatten())
    }

    fn save(&self, mirror: &str, bytes: &[u8]) -> plyfs_core::Result<()> {
        self.with_file(mirror, |path| super::save(path, bytes));
        Ok(())
    }
}
