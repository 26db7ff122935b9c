//! The nodes that the kernel knows, by number.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use plyfs_core::{Errno, Found, Kind, Node, Result};

use crate::view::View;

pub(crate) const ROOT: u64 = 1;
/// Numbers of our own start here, above those of ext4.
const SPARE: u64 = 1 << 40;

pub(crate) struct Inode {
    pub(crate) number: u64,
    pub(crate) node: Arc<dyn Node>,
    /// The directory in which it was last found, for `..`.
    pub(crate) parent: AtomicU64,
    pub(crate) view: Mutex<View>,
    /// Shared by writes, and held alone by a call that goes by the file's length, or that lists the directory.
    pub(crate) order: RwLock<()>,
    /// Counts it among the [deleted](crate::room) until its node has been dropped, and so comes after that.
    pub(crate) deleted: OnceLock<Arc<()>>,
}

pub(crate) struct Inodes(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_number: HashMap<u64, Held>,
    /// Counts the lookups of all inodes.
    clock: u64,
    by_node: HashMap<usize, u64>,
    spares_used: u64,
}

struct Held {
    inode: Arc<Inode>,
    /// Those that the kernel has yet to forget.
    lookups: u64,
    /// The table's clock at the last of them.
    last: u64,
    /// Asking the node would go through every ply.
    is_directory: bool,
}

fn address(node: &Arc<dyn Node>) -> usize {
    Arc::as_ptr(node).addr()
}

impl Table {
    fn insert(&mut self, number: u64, Found { node, attr }: &Found) -> Arc<Inode> {
        let inode = Arc::new(Inode {
            number,
            node: node.clone(),
            parent: ROOT.into(),
            view: Mutex::new(View::new(attr.size)),
            order: RwLock::new(()),
            deleted: OnceLock::new(),
        });
        self.by_node.insert(address(node), number);
        let is_directory = attr.kind == Kind::Directory;
        self.by_number
            .insert(number, Held { inode: inode.clone(), lookups: 1, last: self.clock, is_directory });
        inode
    }

    fn look_up(&mut self, found: &Found) -> Arc<Inode> {
        self.clock += 1;
        if let Some(held) =
            self.by_node.get(&address(&found.node)).and_then(|number| self.by_number.get_mut(number))
        {
            (held.lookups, held.last) = (held.lookups + 1, self.clock);
            return held.inode.clone();
        }
        // The store's number where it is free, since git and backup tools expect numbers to outlast a mount.
        let mut number = found.attr.serial;
        while number == 0 || self.by_number.contains_key(&number) {
            self.spares_used += 1;
            number = SPARE + self.spares_used;
        }
        self.insert(number, found)
    }
}

impl Inodes {
    pub(crate) fn new(root: &Found) -> Self {
        let mut table = Table::default();
        table.insert(ROOT, root);
        Self(Mutex::new(table))
    }

    pub(crate) fn get(&self, number: u64) -> Result<Arc<Inode>> {
        Ok(self.0.lock().by_number.get(&number).ok_or(Errno::STALE)?.inode.clone())
    }

    pub(crate) fn of(&self, node: &Arc<dyn Node>) -> Option<Arc<Inode>> {
        let table = self.0.lock();
        Some(table.by_number.get(table.by_node.get(&address(node))?)?.inode.clone())
    }

    /// Counts one lookup of a node that has been found in the directory `parent`.
    pub(crate) fn enter(&self, parent: u64, found: &Found) -> Arc<Inode> {
        let inode = self.0.lock().look_up(found);
        inode.parent.store(parent, Ordering::Relaxed);
        inode
    }

    /// Returns the inode if the kernel has no more use for it. Dropping that may free a file's blocks.
    pub(crate) fn forget(&self, number: u64, count: u64) -> Option<Arc<Inode>> {
        let mut table = self.0.lock();
        let held = table.by_number.get_mut(&number).filter(|_| number != ROOT)?;
        held.lookups = held.lookups.saturating_sub(count);
        let Held { inode, .. } = (held.lookups == 0).then(|| table.by_number.remove(&number))??;
        table.by_node.remove(&address(&inode.node));
        Some(inode)
    }

    pub(crate) fn all(&self) -> Vec<Arc<Inode>> {
        self.0.lock().by_number.values().map(|held| held.inode.clone()).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.lock().by_number.len()
    }

    /// All but the `kept` that are worth most: those with cached bytes, and then those looked up last.
    pub(crate) fn surplus(&self, kept: usize) -> Vec<u64> {
        let rank = |(number, held): (&u64, &Held)| {
            // One whose view is locked is in use.
            let has_bytes = held.inode.view.try_lock().is_none_or(|view| view.may_have_pages());
            (has_bytes || held.is_directory, held.last, *number)
        };
        let mut ranked: Vec<_> = self.0.lock().by_number.iter().map(rank).collect();
        let Some(count) = ranked.len().checked_sub(kept).filter(|&count| count > 0) else {
            return Vec::new();
        };
        ranked.select_nth_unstable(count - 1);
        ranked[..count].iter().map(|(.., number)| *number).collect()
    }

    pub(crate) fn clear(&self) {
        *self.0.lock() = Table::default();
    }
}
