//! The ply at the bottom of a stack: a folder on some other file system.
//!
//! A node holds no descriptor, only its parent and its name. Every call is a `*at` call on one name, and none
//! follows a symlink, so nothing in the store can lead outside it. Descriptors are kept for open files, for
//! nodes that have lost their last name, and in a bounded cache for directories. Something else may change
//! the folder at any time; a node that is no longer under its name answers `ESTALE`.

mod cache;
mod entries;
mod file;
mod node;
mod ops;
mod sys;

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, RwLock};
use plyfs_core::{Access, Errno, Kind, NewNode, Node, Owner, Ply, Result};
use rustix::fs::{Mode, OFlags};

use self::entries::Known;
use self::node::FolderNode;

/// The name of the volume file, in the top of a store.
pub const VOLUME_FILE: &str = "plyfs.toml";
/// The name of the directory, in the top of a store, that holds all else that plyfs keeps for itself.
pub const PRIVATE: &str = ".plyfs";

/// Opens the folder at `path`. With [`Access::Read`], every change gives `EROFS`.
pub fn open(path: &Path, access: Access) -> Result<Arc<dyn Ply>> {
    open_as(path, access, true)
}

/// Opens a folder of the user's that is no store. It reserves no names, and so has no private directory. With
/// [`Access::Read`] no mode is widened, even for a moment: what the modes forbid gives `EACCES`.
pub fn open_plain(path: &Path, access: Access) -> Result<Arc<dyn Ply>> {
    open_as(path, access, false)
}

fn open_as(path: &Path, access: Access, is_store: bool) -> Result<Arc<dyn Ply>> {
    let fd = rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let folder = Arc::new(Folder {
        access,
        is_store,
        process: Owner { uid: rustix::process::geteuid().as_raw(), gid: rustix::process::getegid().as_raw() },
        pins_unlinked: sys::keeps_unlinked_nodes(&fd)?,
        is_local: sys::is_local(&fd)?,
        changed: AtomicBool::new(false),
        modes: RwLock::new(()),
        known: Mutex::default(),
    });
    Ok(Arc::new(FolderPly(FolderNode::root(folder, fd)?)))
}

/// Whether plyfs uses this name in the top of a store: the volume file, the private directory, or a sync
/// client's conflict copy of either. The user's tree neither shows nor takes such a name there.
pub fn is_reserved(name: &OsStr) -> bool {
    let name = name.as_bytes().to_ascii_lowercase();
    let conflict = || name.windows(8).any(|part| part == b"conflict");
    let extends = |own: &str| name.strip_prefix(own.as_bytes());
    extends(VOLUME_FILE).is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_alphanumeric))
        || extends(PRIVATE).is_some_and(|rest| rest.is_empty() || conflict())
        || extends("plyfs").is_some_and(|rest| rest.ends_with(b".toml") && conflict())
}

/// What the nodes of one folder share.
struct Folder {
    access: Access,
    is_store: bool,
    process: Owner,
    pins_unlinked: bool,
    is_local: bool,
    /// Whether anything may have been written since the last `settle`.
    changed: AtomicBool,
    /// Held for writing while a mode is widened, so that nobody sees or overwrites the wider one.
    modes: RwLock<()>,
    known: Mutex<Known>,
}

/// A change under way. It counts when it has ended, since a `settle` before then may miss it.
#[must_use]
struct Change<'a>(&'a Folder);

impl Drop for Change<'_> {
    fn drop(&mut self) {
        if !self.0.changed.load(Ordering::SeqCst) {
            self.0.changed.store(true, Ordering::SeqCst);
        }
    }
}

impl Folder {
    fn begin_change(&self) -> Result<Change<'_>> {
        if self.access == Access::Read { Err(Errno::ROFS.into()) } else { Ok(Change(self)) }
    }

    /// Runs the system call `call`. If the mode of `node` forbids it, gives the owner every right for a moment:
    /// an unprivileged daemon still has to read a write-only file and list a directory of mode 0300.
    fn permitted<T>(&self, node: &OwnedFd, call: impl Fn() -> Result<T, Errno>) -> Result<T, Errno> {
        let first = {
            let _modes = self.modes.read();
            call()
        };
        if !matches!(first, Err(Errno::ACCESS)) || (!self.is_store && self.access == Access::Read) {
            return first;
        }
        let _modes = self.modes.write();
        let attr = sys::stat(node, "")?.attr;
        let wide = attr.mode | if attr.kind == Kind::Directory { 0o700 } else { 0o600 };
        if wide == attr.mode || sys::chmod(node, wide).is_err() {
            return first;
        }
        let result = call();
        sys::chmod(node, attr.mode)?;
        result
    }
}

struct FolderPly(Arc<FolderNode>);

impl Ply for FolderPly {
    fn root(&self) -> Arc<dyn Node> {
        self.0.clone()
    }

    fn private(&self, access: Access) -> Result<Arc<dyn Node>> {
        if !self.0.folder.is_store {
            return Err(Errno::OPNOTSUPP.into());
        }
        let name = OsStr::new(PRIVATE);
        let mut found = self.0.find(name);
        if access == Access::Write && found.as_ref().is_err_and(|error| error.is(Errno::NOENT)) {
            match self.0.make(name, &NewNode::new(Kind::Directory, 0o755)) {
                Err(error) if !error.is(Errno::EXIST) => return Err(error),
                _ => self.0.sync_entries()?,
            }
            found = self.0.find(name);
        }
        // The rest of it belongs to the volume file, and to this store alone.
        plyfs_core::tree::subdirectory(&*found?.0, "plies", access)
    }

    fn settle(&self) -> Result<()> {
        let changed = &self.0.folder.changed;
        if changed.swap(false, Ordering::SeqCst) {
            let synced = self.0.open_directory().and_then(|fd| Ok(rustix::fs::syncfs(fd)?));
            synced.inspect_err(|_| changed.store(true, Ordering::SeqCst))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_that_overlaps_one_settling_is_left_to_the_next() {
        let store = tempfile::tempdir().unwrap();
        let root = open(store.path(), Access::Write).unwrap().root();
        let folder = &plyfs_core::downcast::<FolderNode>(&*root).unwrap().folder;
        let change = folder.begin_change().unwrap();
        // What `settle` does, without waiting for the writes of every other test.
        folder.changed.store(false, Ordering::SeqCst);
        drop(change);
        assert!(folder.changed.load(Ordering::SeqCst));
    }
}
