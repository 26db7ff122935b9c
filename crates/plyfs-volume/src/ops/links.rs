//! Recognises the names of one node. While a node is held, each of its names gives the same `Arc`.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Found, Kind, Node};

/// The nodes of which some names have been met and others not yet, by address.
pub struct Links<T>(Mutex<HashMap<usize, Linked<T>>>);

struct Linked<T> {
    _held: Arc<dyn Node>,
    unmet: u32,
    shared: Arc<Mutex<Option<T>>>,
}

impl<T> Default for Links<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Links<T> {
    /// Runs `call` with what the node's earlier names left for it. The names of one node take turns.
    pub fn share<R>(&self, found: &Found, call: impl FnOnce(&mut Option<T>) -> R) -> R {
        if found.attr.links < 2 || found.attr.kind == Kind::Directory {
            return call(&mut None);
        }
        let address = Arc::as_ptr(&found.node).addr();
        let mut table = self.0.lock();
        let linked = table.entry(address).or_insert_with(|| Linked {
            _held: found.node.clone(),
            unmet: found.attr.links,
            shared: Arc::default(),
        });
        let shared = linked.shared.clone();
        linked.unmet -= 1;
        if linked.unmet == 0 {
            table.remove(&address);
        }
        drop(table);
        call(&mut shared.lock())
    }
}
