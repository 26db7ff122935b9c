//! A ply that keeps a reference tree in memory.
//!
//! Every call that can fail passes through [`MemoryStore::call`], under one lock, and all that is stored is
//! one [`Tree`], whose clone is a snapshot that shares its pages. So a fault has one place to be injected,
//! and the state after a power cut is a mixture of snapshots.

mod disk;
mod faults;
mod file;
mod harm;
mod machine;
mod node;
mod process;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Found, Node, PAGE, Ply, Result, Vitals};

use crate::reference::{Id, Tree};
use disk::Disk;
use faults::Faults;
pub(crate) use harm::{Harm, Mark};
pub use machine::Machine;
use node::MemoryNode;
pub use process::{Device, Ports};

/// A store in memory. It starts empty, and a clone is the same store opened again.
#[derive(Clone)]
pub struct MemoryStore(Arc<Mutex<State>>);

struct State {
    tree: Tree,
    root: Id,
    private: Option<Id>,
    held: HashMap<Id, Weak<MemoryNode>>,
    faults: Faults,
    disk: Disk,
}

impl Default for MemoryStore {
    fn default() -> Self {
        let mut tree = Tree::default();
        let root = tree.add_root();
        let (faults, disk) = (Faults::default(), Disk::default());
        Self(Arc::new(Mutex::new(State { tree, root, private: None, held: HashMap::new(), faults, disk })))
    }
}

impl MemoryStore {
    /// Runs one call. It must drop no node, since that takes the lock too.
    fn call<T>(&self, call: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.0.lock();
        state.faults.call()?;
        call(&mut state)
    }

    /// Runs a call that changes what is stored, or what is durable.
    fn change<T>(&self, call: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.call(|state| state.faults.step().and_then(|()| call(state)))
    }

    /// Runs a call that changes names.
    fn change_names<T>(&self, call: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.change(|state| call(state).inspect(|_| state.disk.names_changed(&mut state.tree)))
    }
}

impl State {
    /// The pages in use. A node takes one.
    fn used(&self) -> u64 {
        self.tree.inodes().map(|inode| 1 + inode.content.room() / PAGE as u64).sum()
    }

    fn need(&mut self, pages: u64) -> Result<()> {
        match self.faults.capacity {
            Some(capacity) if pages > 0 && self.used() + pages > capacity => self.faults.refuse(Errno::NOSPC),
            _ => Ok(()),
        }
    }

    fn node(&mut self, store: &MemoryStore, id: Id) -> Arc<MemoryNode> {
        let slot = self.held.entry(id).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let node = MemoryNode::new(store.clone(), id, self.tree.kind(id));
            *slot = Arc::downgrade(&node);
            node
        })
    }

    fn found(&mut self, store: &MemoryStore, id: Id) -> Found {
        Found { node: self.node(store, id), attr: self.tree.inode(id).attr() }
    }

    /// Discards a node if it is neither held nor named.
    fn reap(&mut self, id: Id) {
        if !self.held.contains_key(&id) {
            self.tree.release(id);
        }
    }
}

impl Ply for MemoryStore {
    fn root(&self) -> Arc<dyn Node> {
        let mut state = self.0.lock();
        let root = state.root;
        state.node(self, root)
    }

    fn private(&self, access: Access) -> Result<Arc<dyn Node>> {
        self.call(|state| {
            if access == Access::Write && state.private.is_none() {
                state.faults.step()?;
                state.private = Some(state.tree.add_root());
                state.disk.names_changed(&mut state.tree);
                state.disk.commit_names();
            }
            let id = state.private.ok_or(Errno::NOENT)?;
            Ok(state.found(self, id).node)
        })
    }

    fn settle(&self) -> Result<()> {
        self.change(|state| {
            state.disk.sync_all(&mut state.tree);
            Ok(())
        })
    }

    fn vitals(&self) -> Vitals {
        Vitals { is_local: true, cache: Some(self.0.lock().disk.power_cuts), ..Vitals::default() }
    }
}
