//! Keeps a mount point closed while nothing is mounted on it, so that no program saves plaintext there.
//!
//! A closed folder has no write permission. fusermount3 wants that permission, so it is given for the moment of the
//! mount, and taken back through a descriptor of the folder that then lies beneath.

use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

/// The mode of a mount point that plyfs makes. The sticky bit tells it from a user's, should a kill leave it writable.
pub const CLOSED: u32 = 0o1500;
const OWNER_WRITES: u32 = 0o200;

/// A closed mount point of this user's. Dropping this closes it, also under a mount.
pub struct ClosedFolder {
    folder: File,
    mode: u32,
}

impl ClosedFolder {
    pub fn at(dir: &Path) -> Option<Self> {
        let folder = File::open(dir).ok()?;
        let status =
            folder.metadata().ok().filter(|status| status.uid() == rustix::process::geteuid().as_raw())?;
        let mode = status.mode() & 0o7777;
        let mode = if mode == CLOSED | OWNER_WRITES { CLOSED } else { mode };
        (mode & OWNER_WRITES == 0).then(|| Self { folder, mode })
    }

    /// If this fails, fusermount3 says so.
    pub fn open_for_fusermount(&self) {
        if !rustix::process::geteuid().is_root() {
            let _ = self.folder.set_permissions(Permissions::from_mode(self.mode | OWNER_WRITES));
        }
    }
}

impl Drop for ClosedFolder {
    fn drop(&mut self) {
        if self.folder.metadata().is_ok_and(|status| status.mode() & OWNER_WRITES != 0)
            && let Err(error) = self.folder.set_permissions(Permissions::from_mode(self.mode))
        {
            crate::output::tell("warning", &format!("the folder under the mount stays writable: {error}"));
        }
    }
}
