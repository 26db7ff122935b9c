//! Requests for the attributes of any kind of node.

use plyfs_core::{Access, Attr, Errno, Kind, Result, SetAttr, Time};

use crate::inodes::Inode;
use crate::server::Server;

/// A `SETATTR` request.
pub(crate) struct Change {
    pub(crate) attr: SetAttr,
    pub(crate) size: Option<u64>,
    pub(crate) handle: Option<u64>,
    pub(crate) drop_set_ids: bool,
}

impl Change {
    /// Whether it is a plain `touch`, which anyone who may write may do.
    fn only_touches(&self) -> bool {
        let now = Some(Time::NOW);
        self.size.is_none() && self.attr == SetAttr { atime: now, mtime: now, ..SetAttr::default() }
    }

    /// The kernel sends such a request before a write to a privileged file, and for `chown(-1, -1)`.
    fn is_empty(&self) -> bool {
        self.size.is_none() && self.attr == SetAttr::default()
    }
}

impl Server {
    pub(crate) fn attr(&self, number: u64) -> Result<Attr> {
        let inode = self.inodes.get(number)?;
        let attr = inode.node.attr()?;
        Ok(inode.view.lock().tell(attr))
    }

    pub(crate) fn set_attr(&self, number: u64, change: &Change) -> Result<Attr> {
        let inode = self.inodes.get(number)?;
        if change.only_touches() || change.is_empty() {
            inode.flags().allow_adding()?;
        } else {
            inode.flags().allow_changing()?;
        }
        if change.attr.mode.is_some() {
            inode.view.lock().lacks_set_ids = false;
        }
        if change.drop_set_ids {
            drop_set_ids(&inode)?;
        }
        if let Some(size) = change.size {
            self.with_room(|| self.resize(&inode, size, change.handle))?;
        }
        if change.attr == SetAttr::default() {
            return self.attr(number);
        }
        let attr = match inode.node.set_attr(&change.attr) {
            // The daemon may cut a file that is not its own, but not set its mtime. The cut did that.
            Err(error) if change.size.is_some() && error.is(Errno::PERM) => inode.node.attr(),
            set => set,
        }?;
        Ok(inode.view.lock().tell(attr))
    }

    fn resize(&self, inode: &Inode, size: u64, handle: Option<u64>) -> Result<()> {
        match handle.and_then(|handle| self.files.get(handle).ok()) {
            Some(open) if open.access == Access::Write => open.file.set_len(size)?,
            _ => {
                let file = inode.node.open(Access::Write)?;
                file.set_len(size)?;
                file.flush()?;
            }
        }
        inode.view.lock().resize(size);
        Ok(())
    }
}

/// What an unprivileged change does to a program that runs as its owner or its group.
pub(crate) fn drop_set_ids(inode: &Inode) -> Result<()> {
    let attr = inode.node.attr()?;
    let mode = attr.mode & !if attr.mode & 0o010 == 0 { 0o4000 } else { 0o6000 };
    if mode != attr.mode && attr.kind != Kind::Directory {
        inode.node.set_attr(&SetAttr { mode: Some(mode), ..SetAttr::default() })?;
    }
    Ok(())
}
