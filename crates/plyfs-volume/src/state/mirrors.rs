//! What this device has seen of a volume's mirrors: `volumes/ID/mirror-HASH` in the state folder, a file each.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use data_encoding::HEXLOWER;
use plyfs_plies::mirror::Memory;
use sha2::{Digest, Sha256};

use super::Folders;
use crate::document::VolumeId;

const MAX_SIZE: u64 = 1 << 20;

/// It makes nothing until a mirror saves. If the folder cannot be used, it warns once and remembers nothing.
pub(crate) struct MirrorMemory {
    folders: Arc<Folders>,
    id: VolumeId,
    warning: Once,
}

/// A volume's folder in the state folder.
pub(super) fn folder_of(state: &Path, id: &VolumeId) -> PathBuf {
    state.join("volumes").join(HEXLOWER.encode(id))
}

impl MirrorMemory {
    pub(crate) fn new(id: &VolumeId, folders: Arc<Folders>) -> Self {
        Self { folders, id: *id, warning: Once::new() }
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
        let folder = self.folders.state.as_ref().map(|state| folder_of(&state.path, &self.id));
        folder
            .map_err(String::clone)
            .and_then(attempt)
            .inspect_err(|why| self.warning.call_once(|| warn(why)))
            .ok()
    }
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
