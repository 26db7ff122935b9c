//! Requests for directories and their entries.

use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use fuser::FileAttr;
use plyfs_core::{Errno, Found, Kind, NewNode, Owner, Rename, Result};
use rustix::mount::MountFlags;

use crate::convert::{blank_attr, file_attr};
use crate::file_flags::FileFlags;
use crate::inodes::Inode;
use crate::server::Server;
use crate::xattrs::DEFAULT_ACL;

/// What the kernel says of a node to make.
pub(crate) struct Wanted {
    pub(crate) mode: u32,
    pub(crate) umask: u32,
    pub(crate) owner: fuser::Owner,
}

impl Server {
    pub(crate) fn entry(&self, parent: u64, found: &Found) -> FileAttr {
        let inode = self.enter(parent, found);
        file_attr(inode.number, &inode.view.lock().tell(found.attr))
    }

    /// A missing name gives number 0, which lets the kernel remember that it is missing.
    pub(crate) fn lookup(&self, parent: u64, name: &OsStr) -> Result<FileAttr> {
        match self.inodes.get(parent)?.node.lookup(name) {
            Err(error) if error.is(Errno::NOENT) => Ok(blank_attr(0, Kind::File)),
            found => Ok(self.entry(parent, &found?)),
        }
    }

    pub(crate) fn new_node(&self, parent: u64, kind: Kind, wanted: &Wanted) -> Result<NewNode<'static>> {
        // The umask is left to us, because a default ACL takes its place.
        let inherits = wanted.umask != 0 && self.inodes.get(parent)?.node.xattr(DEFAULT_ACL.as_ref()).is_ok();
        let mode = wanted.mode & 0o7777 & !if inherits { 0 } else { wanted.umask };
        let owner = self.shared.then_some(Owner { uid: wanted.owner.uid, gid: wanted.owner.gid });
        Ok(NewNode { owner, ..NewNode::new(kind, mode) })
    }

    pub(crate) fn directory_to_add_to(&self, number: u64) -> Result<Arc<Inode>> {
        let directory = self.inodes.get(number)?;
        directory.flags().allow_adding().map(|()| directory)
    }

    pub(crate) fn make(&self, parent: u64, name: &OsStr, new: &NewNode<'_>) -> Result<FileAttr> {
        let found = self.with_room(|| self.directory_to_add_to(parent)?.node.create(name, new))?;
        self.entries_changed(parent)?;
        Ok(self.entry(parent, &found))
    }

    /// The kernel leaves `dirsync` to each file system.
    pub(crate) fn entries_changed(&self, directory: u64) -> Result<()> {
        if self.mount_flags().intersects(MountFlags::SYNCHRONOUS | MountFlags::DIRSYNC) {
            self.inodes.get(directory)?.node.sync_entries()?;
        }
        Ok(())
    }

    pub(crate) fn unlink(&self, parent: u64, name: &OsStr) -> Result<()> {
        let directory = self.inodes.get(parent)?;
        let entry = allow_removing(&directory, name)?;
        directory.node.unlink(name)?;
        self.note_removed(entry);
        self.entries_changed(parent)
    }

    pub(crate) fn rmdir(&self, parent: u64, name: &OsStr) -> Result<()> {
        let directory = self.inodes.get(parent)?;
        let entry = allow_removing(&directory, name)?;
        directory.node.rmdir(name)?;
        self.note_removed(entry);
        self.entries_changed(parent)
    }

    pub(crate) fn link(&self, number: u64, parent: u64, name: &OsStr) -> Result<FileAttr> {
        let inode = self.inodes.get(number)?;
        inode.flags().allow_changing()?;
        let attr = self.with_room(|| self.directory_to_add_to(parent)?.node.link(name, &*inode.node))?;
        self.entries_changed(parent)?;
        Ok(self.entry(parent, &Found { node: inode.node.clone(), attr }))
    }

    /// With a `whiteout`, leaves one of that owner's under the old name, as overlayfs asks.
    pub(crate) fn rename(
        &self,
        (from, name): (u64, &OsStr),
        (to, new_name): (u64, &OsStr),
        how: Rename,
        whiteout: Option<fuser::Owner>,
    ) -> Result<()> {
        let (source, target) = (self.inodes.get(from)?, self.directory_to_add_to(to)?);
        allow_removing(&source, name)?;
        let replaced = allow_removing(&target, new_name)?.filter(|_| how == Rename::Replace);
        let rename = || self.with_room(|| source.node.rename(name, &*target.node, new_name, how));
        match whiteout {
            Some(owner) => {
                let new = self.new_node(from, Kind::CharDevice, &Wanted { mode: 0, umask: 0, owner })?;
                leave_whiteout(&source, name, &new, rename)?;
            }
            None => rename()?,
        }
        self.note_removed(replaced);
        self.entries_changed(to)?;
        if from == to { Ok(()) } else { self.entries_changed(from) }
    }
}

/// Refuses to take away an entry if its flags or those of its directory forbid that. A free name passes.
/// Returns the entry.
fn allow_removing(directory: &Inode, name: &OsStr) -> Result<Option<Found>> {
    let found = match directory.node.lookup(name) {
        Err(error) if error.is(Errno::NOENT) => return Ok(None),
        // An entry that cannot be looked up must still be removable.
        found => found.ok(),
    };
    found.iter().try_for_each(|found| FileFlags::of(&*found.node).allow_changing())?;
    directory.flags().allow_changing().map(|()| found)
}

/// The whiteout is made first, so that a store with no room or no devices changes nothing. The kernel keeps the
/// directory locked meanwhile. A crash may leave it under its first name, where overlayfs does not show it.
fn leave_whiteout(
    directory: &Inode,
    name: &OsStr,
    whiteout: &NewNode<'_>,
    rename: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (node, first_name) =
        (&*directory.node, format!(".whiteout-{:016x}", RandomState::default().hash_one(name)));
    node.create(first_name.as_ref(), whiteout)?;
    rename()
        .and_then(|()| node.rename(first_name.as_ref(), node, name, Rename::Replace))
        .inspect_err(|_| _ = node.unlink(first_name.as_ref()))
}
