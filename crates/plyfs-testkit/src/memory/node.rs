//! A held node of the store in memory.

use std::ffi::{OsStr, OsString};
use std::sync::{Arc, Weak};

use plyfs_core::{
    Access, Attr, DirEntry, Errno, File, Finding, Found, Inspect, Judge, Kind, NewNode, Node, PAGE, Rename,
    Result, SetAttr, SetXattr, Space, downcast,
};

use super::MemoryStore;
use super::file::MemoryFile;
use crate::reference::{Id, Inode};

/// The size that the store claims, in bytes and in nodes.
const CAPACITY: u64 = 1 << 40;

pub(super) struct MemoryNode {
    this: Weak<Self>,
    pub store: MemoryStore,
    pub id: Id,
    kind: Kind,
}

impl MemoryNode {
    pub fn new(store: MemoryStore, id: Id, kind: Kind) -> Arc<Self> {
        Arc::new_cyclic(|this| Self { this: this.clone(), store, id, kind })
    }

    /// Runs a call that concerns this node alone.
    pub fn call<T>(&self, call: impl FnOnce(&mut Inode) -> Result<T>) -> Result<T> {
        self.store.call(|state| call(state.tree.inode(self.id)))
    }

    /// Runs a call that changes this node's attributes.
    fn change<T>(&self, call: impl FnOnce(&mut Inode) -> Result<T>) -> Result<T> {
        self.store.change(|state| {
            let inode = state.tree.inode(self.id);
            call(inode).inspect(|_| state.disk.attributes_changed(self.id, inode))
        })
    }

    fn id_of(&self, other: &dyn Node) -> Result<Id> {
        if self.kind != Kind::Directory {
            return Err(Errno::NOTDIR.into());
        }
        let other = downcast::<Self>(other)?;
        if Arc::ptr_eq(&self.store.0, &other.store.0) { Ok(other.id) } else { Err(Errno::XDEV.into()) }
    }

    fn remove(&self, name: &OsStr, a_directory: bool) -> Result<()> {
        self.store
            .change_names(|state| state.tree.remove(self.id, name, a_directory).map(|id| state.reap(id)))
    }
}

impl Drop for MemoryNode {
    fn drop(&mut self) {
        let mut state = self.store.0.lock();
        // A lookup may have made a successor while this waited for the lock.
        if state.held.get(&self.id).is_some_and(|node| node.ptr_eq(&self.this)) {
            state.held.remove(&self.id);
            state.reap(self.id);
        }
    }
}

impl Node for MemoryNode {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn attr(&self) -> Result<Attr> {
        self.call(|inode| Ok(inode.attr()))
    }

    fn set_attr(&self, change: &SetAttr) -> Result<Attr> {
        self.change(|inode| inode.set_attr(change))
    }

    fn lookup(&self, name: &OsStr) -> Result<Found> {
        self.store.call(|state| state.tree.lookup(self.id, name).map(|id| state.found(&self.store, id)))
    }

    fn list(&self) -> Result<Vec<DirEntry>> {
        self.store.call(|state| {
            let entries = state.tree.entries(self.id)?.iter();
            Ok(entries
                .map(|(name, &id)| DirEntry { name: name.clone(), kind: state.tree.kind(id) })
                .collect())
        })
    }

    fn create(&self, name: &OsStr, new: &NewNode<'_>) -> Result<Found> {
        self.store.change_names(|state| {
            state.need(1)?;
            let id = state.tree.create(self.id, Some(name), new)?;
            Ok(state.found(&self.store, id))
        })
    }

    fn create_open(&self, name: Option<&OsStr>, new: &NewNode<'_>) -> Result<(Found, Arc<dyn File>)> {
        self.store.change_names(|state| {
            state.need(1)?;
            let id = state.tree.create(self.id, name, &NewNode { kind: Kind::File, ..*new })?;
            let file = MemoryFile::open(state.node(&self.store, id), Access::Write);
            Ok((state.found(&self.store, id), file))
        })
    }

    fn link(&self, name: &OsStr, node: &dyn Node) -> Result<Attr> {
        let id = self.id_of(node)?;
        self.store
            .change_names(|state| state.tree.link(self.id, name, id).map(|()| state.tree.inode(id).attr()))
    }

    fn unlink(&self, name: &OsStr) -> Result<()> {
        self.remove(name, false)
    }

    fn rmdir(&self, name: &OsStr) -> Result<()> {
        self.remove(name, true)
    }

    fn rename(&self, name: &OsStr, directory: &dyn Node, new_name: &OsStr, how: Rename) -> Result<()> {
        let to = (self.id_of(directory)?, new_name);
        self.store.change_names(|state| {
            if let Some(replaced) = state.tree.rename((self.id, name), to, how)? {
                state.reap(replaced);
            }
            Ok(())
        })
    }

    fn read_link(&self) -> Result<OsString> {
        self.call(|inode| match inode.kind {
            Kind::Symlink => Ok(inode.target.clone()),
            _ => Err(Errno::INVAL.into()),
        })
    }

    fn open(&self, access: Access) -> Result<Arc<dyn File>> {
        let this = self.this.upgrade().expect("the caller holds this node");
        self.call(|inode| match inode.kind {
            Kind::File => Ok(MemoryFile::open(this, access)),
            Kind::Directory => Err(Errno::ISDIR.into()),
            _ => Err(Errno::INVAL.into()),
        })
    }

    fn xattr(&self, name: &OsStr) -> Result<Vec<u8>> {
        self.call(|inode| inode.xattr(name))
    }

    fn list_xattrs(&self) -> Result<Vec<OsString>> {
        self.call(|inode| Ok(inode.xattr_names()))
    }

    fn set_xattr(&self, name: &OsStr, value: &[u8], how: SetXattr) -> Result<()> {
        self.change(|inode| inode.set_xattr(name, value, how))
    }

    fn remove_xattr(&self, name: &OsStr) -> Result<()> {
        self.change(|inode| inode.remove_xattr(name))
    }

    fn mark_read(&self) -> Result<()> {
        Ok(())
    }

    fn sync_entries(&self) -> Result<()> {
        self.store.change(|state| {
            state.tree.entries(self.id)?;
            state.disk.sync(self.id, true);
            Ok(())
        })
    }

    fn space(&self) -> Result<Space> {
        self.store.call(|state| {
            let total = state.faults.capacity.map_or(CAPACITY, |pages| pages * PAGE as u64);
            let free = total.saturating_sub(state.used() * PAGE as u64);
            let free_nodes = CAPACITY - state.tree.inodes().len() as u64;
            Ok(Space { total, free, available: free, nodes: CAPACITY, free_nodes })
        })
    }

    fn inspect(&self, _: Inspect, _: Option<&dyn Judge>) -> Result<Vec<Finding>> {
        self.call(|_| Ok(Vec::new()))
    }
}
