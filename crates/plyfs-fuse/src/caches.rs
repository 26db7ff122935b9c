//! Keeps the kernel's caches true across a change that it has not asked for: one of keys, or a repair.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::sync::{Arc, Weak};

use fuser::INodeNo;
use plyfs_core::{Kind, Node};

use crate::inodes::Inode;
use crate::server::{Server, TTL};

/// A way to change what a running mount shows, for other threads.
#[derive(Clone)]
pub struct Caches(pub(crate) Weak<Server>);

fn names(directory: &Inode) -> BTreeSet<OsString> {
    directory.node.list().unwrap_or_default().into_iter().map(|entry| entry.name).collect()
}

impl Caches {
    /// Returns once the kernel has to ask again for each name and attribute that it has now.
    pub fn outlast(&self) {
        // The kernel counts in ticks.
        std::thread::sleep(TTL + TTL / 20);
    }

    /// Has the kernel drop the attributes and pages of one node, and these entries of it. It writes back shared
    /// mappings first. Never call it while a request of this mount is waiting for you.
    pub fn refresh<'a>(&self, node: &Arc<dyn Node>, entries: impl Iterator<Item = &'a OsStr>) {
        let Some(server) = self.0.upgrade() else { return };
        let Some((notifier, inode)) = server.notifier.get().zip(server.inodes.of(node)) else { return };
        inode.view.lock().outdate();
        if node.kind() == Kind::Directory {
            server.listings.clear();
        }
        // What the kernel has forgotten meanwhile gives an error, and has nothing to drop.
        let _ = notifier.inval_inode(INodeNo(inode.number), 0, 0);
        entries.for_each(|name| _ = notifier.inval_entry(INodeNo(inode.number), name));
    }

    /// Runs `change`. Before it, the kernel writes back shared mappings. After it, the kernel has no page of any
    /// file, and no name that has come or gone. Never call it while a request of this mount is waiting for you.
    pub fn across<T>(&self, change: impl FnOnce() -> T) -> T {
        let Some(server) = self.0.upgrade() else { return change() };
        let Some(notifier) = server.notifier.get() else { return change() };
        let of_kind = |kind| {
            server.inodes.all().into_iter().filter(move |inode: &Arc<Inode>| inode.node.kind() == kind)
        };
        // An inode that the kernel has forgotten meanwhile gives an error, and has nothing to drop.
        let drop_pages =
            || of_kind(Kind::File).for_each(|file| _ = notifier.inval_inode(INodeNo(file.number), 0, 0));

        drop_pages();
        let before: Vec<_> =
            of_kind(Kind::Directory).map(|directory| (names(&directory), directory)).collect();
        let result = change();
        server.listings.clear();
        for (before, directory) in before {
            let _ = notifier.inval_inode(INodeNo(directory.number), 0, 0);
            for name in names(&directory).symmetric_difference(&before) {
                let _ = notifier.inval_entry(INodeNo(directory.number), name);
            }
        }
        drop_pages();
        result
    }
}
