//! What a device remembers, out of the stores' reach. A device is one state folder.

mod mirrors;
pub(crate) mod pins;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use uzers::os::unix::UserExt;

pub(crate) use self::mirrors::MirrorMemory;
use crate::paths::replace_durably;

/// This device's state folder, by `XDG_STATE_HOME` or `HOME`. It may not exist yet.
pub(crate) fn folder() -> Option<PathBuf> {
    let below = |home: &Path| home.is_absolute().then(|| home.join(".local/state"));
    let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let mut state = named.or_else(|| below(&std::env::home_dir()?))?;
    // `su` and `sudo -E` leave root with a user's variables, and root's files there would lock that user out.
    let owner = || state.ancestors().find_map(|known| known.metadata().ok()).map(|found| found.uid());
    if rustix::process::geteuid().is_root() && owner() != Some(0) {
        state = below(uzers::get_user_by_uid(0)?.home_dir())?;
    }
    Some(state.join("plyfs"))
}

/// Replaces a file durably, and makes its folders, for their owner alone.
fn save(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let missing: Vec<_> = file.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
    for folder in missing.into_iter().rev() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        // Not every parent can be read.
        let _ = std::fs::File::open(folder.join("..")).and_then(|parent| parent.sync_all());
    }
    replace_durably(file, bytes)
}
