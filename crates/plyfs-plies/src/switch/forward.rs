//! The nodes and files of a switch.

use std::ffi::{OsStr, OsString};
use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use plyfs_core::{
    Access, Attr, DirEntry, Errno, File, Finding, Found, Inspect, Judge, Kind, NewNode, Node, Rename, Result,
    Seek, SetAttr, SetXattr, Space, Verify, downcast,
};

use super::{Board, address};
use crate::mirror::is_own;

pub(super) struct SwitchNode {
    board: Arc<Board>,
    this: Weak<Self>,
    pub(super) child: RwLock<Arc<dyn Node>>,
    kind: Kind,
    is_private: bool,
}

pub(super) struct SwitchFile {
    pub(super) child: RwLock<Arc<dyn File>>,
    pub(super) node: Arc<SwitchNode>,
    pub(super) access: Access,
}

impl Board {
    pub(super) fn node(self: &Arc<Self>, child: Arc<dyn Node>, is_private: bool) -> Arc<dyn Node> {
        self.intern(child, is_private)
    }

    fn intern(self: &Arc<Self>, child: Arc<dyn Node>, is_private: bool) -> Arc<SwitchNode> {
        let mut nodes = self.nodes.lock();
        let slot = nodes.entry(address(&child)).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let (board, kind, child) = (self.clone(), child.kind(), RwLock::new(child));
            let node =
                Arc::new_cyclic(|this| SwitchNode { board, this: this.clone(), child, kind, is_private });
            *slot = node.this.clone();
            node
        })
    }
}

impl Drop for SwitchNode {
    fn drop(&mut self) {
        let (key, mut nodes) = (address(self.child.get_mut()), self.board.nodes.lock());
        if nodes.get(&key).is_some_and(|node| node.strong_count() == 0) {
            nodes.remove(&key);
        }
    }
}

impl SwitchNode {
    fn pass<T>(&self, call: impl FnOnce(&dyn Node) -> Result<T>) -> Result<T> {
        let _unthrown = self.board.child.read();
        call(&**self.child.read())
    }

    /// The same, with the second node of a link or rename in this directory.
    fn pass_with<T>(
        &self,
        other: &dyn Node,
        call: impl FnOnce(&dyn Node, &dyn Node) -> Result<T>,
    ) -> Result<T> {
        if self.kind != Kind::Directory {
            return Err(Errno::NOTDIR.into());
        }
        let other = downcast::<Self>(other)?;
        self.pass(|child| call(child, &**other.child.read()))
    }

    fn found(&self, found: Found) -> Found {
        Found { node: self.board.node(found.node, false), ..found }
    }

    fn file(self: Arc<Self>, child: Arc<dyn File>, access: Access) -> Arc<dyn File> {
        self.board.clone().files.add(SwitchFile { child: RwLock::new(child), node: self, access })
    }
}

impl Node for SwitchNode {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn attr(&self) -> Result<Attr> {
        self.pass(|child| child.attr())
    }

    fn set_attr(&self, change: &SetAttr) -> Result<Attr> {
        self.pass(|child| child.set_attr(change))
    }

    fn mark_read(&self) -> Result<()> {
        self.pass(|child| child.mark_read())
    }

    fn lookup(&self, name: &OsStr) -> Result<Found> {
        if self.is_private && is_own(name, self.board.level) {
            return Err(Errno::NOENT.into());
        }
        self.pass(|child| child.lookup(name).map(|found| self.found(found)))
    }

    fn list(&self) -> Result<Vec<DirEntry>> {
        DirEntry::collect(self)
    }

    fn scan(&self, visit: &mut plyfs_core::Visit<'_>) -> Result<()> {
        self.pass(|child| {
            child.scan(&mut |name, kind| {
                if !(self.is_private && is_own(name, self.board.level)) {
                    visit(name, kind);
                }
            })
        })
    }

    fn create(&self, name: &OsStr, new: &NewNode<'_>) -> Result<Found> {
        self.pass(|child| child.create(name, new).map(|found| self.found(found)))
    }

    fn create_open(&self, name: Option<&OsStr>, new: &NewNode<'_>) -> Result<(Found, Arc<dyn File>)> {
        self.pass(|child| {
            let (Found { node, attr }, file) = child.create_open(name, new)?;
            let node = self.board.intern(node, false);
            Ok((Found { node: node.clone(), attr }, node.file(file, Access::Write)))
        })
    }

    fn link(&self, name: &OsStr, node: &dyn Node) -> Result<Attr> {
        self.pass_with(node, |child, node| child.link(name, node))
    }

    fn unlink(&self, name: &OsStr) -> Result<()> {
        self.pass(|child| child.unlink(name))
    }

    fn rmdir(&self, name: &OsStr) -> Result<()> {
        self.pass(|child| child.rmdir(name))
    }

    fn rename(&self, name: &OsStr, directory: &dyn Node, new_name: &OsStr, how: Rename) -> Result<()> {
        self.pass_with(directory, |child, directory| child.rename(name, directory, new_name, how))
    }

    fn read_link(&self) -> Result<OsString> {
        self.pass(|child| child.read_link())
    }

    fn open(&self, access: Access) -> Result<Arc<dyn File>> {
        let this = self.this.upgrade().expect("a node is only reached through its Arc");
        self.pass(|child| child.open(access).map(|file| this.file(file, access)))
    }

    fn xattr(&self, name: &OsStr) -> Result<Vec<u8>> {
        self.pass(|child| child.xattr(name))
    }

    fn list_xattrs(&self) -> Result<Vec<OsString>> {
        self.pass(|child| child.list_xattrs())
    }

    fn set_xattr(&self, name: &OsStr, value: &[u8], how: SetXattr) -> Result<()> {
        self.pass(|child| child.set_xattr(name, value, how))
    }

    fn remove_xattr(&self, name: &OsStr) -> Result<()> {
        self.pass(|child| child.remove_xattr(name))
    }

    fn sync_entries(&self) -> Result<()> {
        self.pass(|child| child.sync_entries())
    }

    fn space(&self) -> Result<Space> {
        self.pass(|child| child.space())
    }

    fn inspect(&self, how: Inspect, judge: Option<&dyn Judge>) -> Result<Vec<Finding>> {
        // With no lock held, since a judge may call this ply again.
        let child = self.child.read().clone();
        child.inspect(how, judge)
    }
}

impl SwitchFile {
    fn pass<T>(&self, call: impl FnOnce(&dyn File) -> T) -> T {
        let _unthrown = self.node.board.child.read();
        call(&**self.child.read())
    }
}

impl File for SwitchFile {
    fn len(&self) -> Result<u64> {
        self.pass(|child| child.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.pass(|child| child.read_at(offset, buffer))
    }

    fn recover(&self, offset: u64, bytes: &mut [u8], verify: &Verify<'_>) -> Result<bool> {
        self.pass(|child| child.recover(offset, bytes, verify))
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.pass(|child| child.write_at(offset, data))
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.pass(|child| child.set_len(len))
    }

    fn punch_hole(&self, offset: u64, len: u64) -> Result<()> {
        self.pass(|child| child.punch_hole(offset, len))
    }

    fn allocate(&self, offset: u64, len: u64) -> Result<()> {
        self.pass(|child| child.allocate(offset, len))
    }

    fn seek(&self, offset: u64, what: Seek) -> Result<Option<u64>> {
        self.pass(|child| child.seek(offset, what))
    }

    fn flush(&self) -> Result<()> {
        self.pass(|child| child.flush())
    }

    fn needs_flush(&self) -> bool {
        self.pass(|child| child.needs_flush())
    }

    fn sync(&self, attributes: bool) -> Result<()> {
        self.pass(|child| child.sync(attributes))
    }
}
