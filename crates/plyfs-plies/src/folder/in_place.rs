//! Has btrfs overwrite the files at the top of the private directory in place.
//!
//! Those are the state files of mirrors, which are written before anything is deleted. They get all their
//! room beforehand, but that is no help on a full disk that copies on write. They have checksums of their own.

use std::fs::File;
use std::os::fd::OwnedFd;

use plyfs_core::{Kind, Result, SetAttr};
use rustix::fs::{self, AtFlags, Dir, IFlags, OFlags};

use super::node::FolderNode;
use super::{PLIES, PRIVATE, sys};

/// In the private directory's parent, where no ply sees it.
const DRAFT: &str = "in-place.new";

impl FolderNode {
    /// Call for each file that is made in this directory.
    pub(super) fn overwrite_in_place_if_private(&self, fd: &OwnedFd) {
        let parent_as = |node: &Self, name: &str| {
            node.state
                .lock()
                .places
                .last()
                .filter(|place| *place.name == *name)
                .map(|place| place.parent.clone())
        };
        let top = || parent_as(&*parent_as(self, PLIES)?, PRIVATE);
        if self.folder.is_btrfs_store && top().is_some_and(|top| top.is_root) {
            let _ = request(fd);
        }
    }
}

/// Only an empty file takes the flag.
fn request(fd: &OwnedFd) -> Result<()> {
    Ok(fs::ioctl_setflags(fd, fs::ioctl_getflags(fd)? | IFlags::NOCOW)?)
}

/// Replaces each such file that lacks the flag by a copy that has it. No ply may have them open yet.
pub(super) fn convert(root: &OwnedFd) -> Result<()> {
    let own = sys::open_at(root, PRIVATE, OFlags::PATH | OFlags::DIRECTORY, 0)?;
    let plies = sys::open_at(&own, PLIES, OFlags::RDONLY | OFlags::DIRECTORY, 0)?;
    for entry in Dir::read_from(&plies)?.collect::<Result<Vec<_>, _>>()? {
        let name = entry.file_name();
        let attr = sys::stat(&plies, name)?.attr;
        if attr.kind != Kind::File || attr.links != 1 {
            continue;
        }
        let old = sys::open_at(&plies, name, OFlags::RDONLY | OFlags::NONBLOCK, 0)?;
        if fs::ioctl_getflags(&old)?.contains(IFlags::NOCOW) {
            continue;
        }
        let discard = || _ = fs::unlinkat(&own, DRAFT, AtFlags::empty());
        discard();
        let new =
            sys::open_at(&own, DRAFT, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, attr.mode & 0o666)?;
        let replace = || -> Result<()> {
            request(&new)?;
            let mut copy = File::from(new.try_clone()?);
            std::io::copy(&mut File::from(old), &mut copy)?;
            let (uid, gid) = (Some(attr.owner.uid), Some(attr.owner.gid));
            sys::apply(&new, &SetAttr { uid, gid, ..SetAttr::default() })?;
            copy.sync_all()?;
            fs::renameat(&own, DRAFT, &plies, name)?;
            Ok(fs::fsync(&plies)?)
        };
        replace().inspect_err(|_| discard())?;
    }
    Ok(())
}
