//! Tells an inspection, which reads past a file's lock, what has been changed under it.
//!
//! Changes are noted with the file's lock held alone. So whoever holds that lock, even shared, knows of them all.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, MutexGuard};

use super::gaps::Gaps;
use super::node::ContentNode;

/// The pages of a file that is emptied.
pub(super) const ALL_PAGES: Range<u64> = 0..u64::MAX;

#[derive(Default)]
pub(super) struct Watches {
    /// The length of the list, so that a write need not lock it.
    count: AtomicUsize,
    /// By the address of the node, which its watch keeps alive.
    list: Mutex<Vec<(usize, Arc<Mutex<Changes>>)>>,
}

#[derive(Default)]
pub(super) struct Changes {
    /// Those that have been written, punched or cut off.
    pub(super) pages: Gaps,
    /// Whether nothing is left of what the file held. It may have another key now.
    pub(super) was_emptied: bool,
}

impl Changes {
    pub(super) fn is_empty(&self) -> bool {
        self.pages.ranges().next().is_none()
    }
}

/// Collects the changes to one file for as long as it lives.
pub(super) struct Watch<'a> {
    node: &'a ContentNode,
    changes: Arc<Mutex<Changes>>,
}

impl ContentNode {
    pub(super) fn watch(&self) -> Watch<'_> {
        let (Watches { count, list }, changes) = (&self.content.watches, Arc::default());
        list.lock().push((std::ptr::from_ref(self).addr(), Arc::clone(&changes)));
        count.fetch_add(1, Ordering::SeqCst);
        Watch { node: self, changes }
    }

    /// Notes that these stored pages change.
    pub(super) fn touch(&self, pages: Range<u64>) {
        let Watches { count, list } = &self.content.watches;
        if count.load(Ordering::SeqCst) == 0 {
            return;
        }
        for (_, changes) in list.lock().iter().filter(|(node, _)| *node == std::ptr::from_ref(self).addr()) {
            let mut changes = changes.lock();
            changes.was_emptied |= pages == ALL_PAGES;
            changes.pages.insert(pages.clone());
        }
    }
}

impl Watch<'_> {
    pub(super) fn changes(&self) -> MutexGuard<'_, Changes> {
        self.changes.lock()
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let Watches { count, list } = &self.node.content.watches;
        list.lock().retain(|(_, changes)| !Arc::ptr_eq(changes, &self.changes));
        count.fetch_sub(1, Ordering::SeqCst);
    }
}
