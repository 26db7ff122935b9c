//! Stores that take only whole files, written in order, as `rclone mount` does without its cache.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::Ordering;

use plyfs_core::{Access, Errno, Result, Time};
use rustix::fs::{self, AtFlags, Dir, Mode, OFlags};
use rustix::io::pwrite;

use super::{Folder, PRIVATE, sys};

/// Every version of plyfs takes such a name for litter.
const DRAFT: &str = "._plyfs-";
/// A younger draft may be one that another device is sending.
const DRAFT_LIFE_SECONDS: i64 = 24 * 3600;

/// Whether the folder at `path` takes only whole files, written in order. It may write a small file there to see.
pub fn is_sequential(path: &Path) -> bool {
    let fd = fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    fd.is_ok_and(|fd| sys::is_fuse(&fd) == Ok(true) && refuses_rewriting(&fd))
}

fn refuses_rewriting(directory: &OwnedFd) -> bool {
    let Ok(draft) = Draft::create(directory, 3, 0o600) else { return false };
    // Cutting first, since rclone waits a while before it refuses a write out of order.
    let rewritten = pwrite(&draft.fd, b"12", 0)
        .map(|_| fs::ftruncate(&draft.fd, 1).and_then(|()| pwrite(&draft.fd, b"1", 0)));
    let _ = draft.close();
    let _ = fs::unlinkat(directory, &draft.name, AtFlags::empty());
    use Errno as E;
    matches!(rewritten, Ok(Err(E::PERM | E::SPIPE | E::INVAL | E::OPNOTSUPP | E::NOSYS)))
}

/// Where drafts are written, given the top of the store.
pub(super) fn drafts(root: &OwnedFd) -> Result<OwnedFd, Errno> {
    let open = |name| sys::open_at(root, name, OFlags::PATH | OFlags::DIRECTORY, 0);
    open(PRIVATE).or_else(|errno| if errno == Errno::NOENT { open(".") } else { Err(errno) })
}

/// A new file, whose name ends in the length that it is to have.
pub(super) struct Draft {
    pub(super) name: String,
    pub(super) fd: OwnedFd,
}

impl Draft {
    pub(super) fn create(directory: &OwnedFd, len: u64, mode: u32) -> Result<Self, Errno> {
        let name = format!("{DRAFT}{:016x}-{len}", rand::random::<u64>());
        let fd = sys::open_at(directory, &name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL, mode)?;
        Ok(Self { name, fd })
    }

    pub(super) fn close(&self) -> Result<(), Errno> {
        finish(&self.fd)
    }
}

/// Has the store take a new file now. rclone takes an empty one only at its second `close`.
pub(super) fn finish(fd: &OwnedFd) -> Result<(), Errno> {
    sys::close_duplicate(fd).and_then(|()| sys::close_duplicate(fd))
}

/// Deletes the drafts that a kill has cut short. A whole one stays: a store that deletes the old file before it
/// renames the new one may have died in between.
fn sweep(directory: &OwnedFd) -> Result<(), Errno> {
    for entry in Dir::new(sys::open_at(directory, ".", OFlags::RDONLY | OFlags::DIRECTORY, 0)?)? {
        let entry = entry?;
        let Some(name) = entry.file_name().to_str().ok().filter(|name| name.starts_with(DRAFT)) else {
            continue;
        };
        let len = name.rsplit('-').next().and_then(|len| len.parse::<u64>().ok());
        let attr = sys::stat(directory, OsStr::new(name))?.attr;
        if len.is_some_and(|len| attr.size < len)
            && attr.mtime.seconds < Time::now().seconds - DRAFT_LIFE_SECONDS
        {
            fs::unlinkat(directory, name, AtFlags::empty())?;
        }
    }
    Ok(())
}

impl Folder {
    /// Only a FUSE store is tried, so no other pays for it.
    pub(super) fn learn_whether_sequential(&self, root: &OwnedFd) {
        if self.is_fuse && self.is_store && self.access == Access::Write {
            let drafts = drafts(root).ok().filter(refuses_rewriting);
            self.sequential.store(drafts.is_some(), Ordering::Relaxed);
            let _ = drafts.as_ref().map(sweep);
        }
    }

    pub(super) fn is_sequential(&self) -> bool {
        self.sequential.load(Ordering::Relaxed)
    }
}
