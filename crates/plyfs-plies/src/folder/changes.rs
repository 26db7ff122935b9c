//! Counts changes, so that settling syncs only after one, and fails only if one may be lost.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Error, Result};

use super::Folder;
use super::node::FolderNode;

const NONE: u32 = u32::MAX;

pub(super) struct Changes {
    /// The connection's generation at the oldest change that is not settled, or [`NONE`].
    since: AtomicU32,
    /// Whether a change was given up that the store never got.
    abandoned: AtomicBool,
    /// So that nobody is told that all is durable while another's sync is still under way.
    settling: Mutex<()>,
}

impl Changes {
    pub(super) fn new() -> Self {
        Self { since: AtomicU32::new(NONE), abandoned: AtomicBool::new(false), settling: Mutex::new(()) }
    }

    fn count(&self, generation: u32) {
        if generation < self.since.load(Ordering::SeqCst) {
            self.since.fetch_min(generation, Ordering::SeqCst);
        }
    }

    pub(super) fn are_settled(&self) -> bool {
        self.since.load(Ordering::SeqCst) == NONE
    }

    pub(super) fn abandon(&self) {
        self.abandoned.store(true, Ordering::SeqCst);
    }
}

impl Folder {
    pub(super) fn check_writable(&self) -> Result<()> {
        if self.access == Access::Read { Err(Errno::ROFS.into()) } else { Ok(()) }
    }

    /// Runs `call`, which changes the store. It counts when it has ended, since a settling before then may miss it.
    pub(super) fn change<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_writable()?;
        if self.volume().is_some_and(|volume| volume.is_retired()) {
            return Err(Errno::ROFS.into());
        }
        let generation = self.connection.generation();
        let done = call();
        // A failure may leave a part to be synced, but not in a file system that has died.
        if !done.as_ref().is_err_and(|error| error.is(Errno::NOTCONN)) {
            self.changes.count(generation);
        }
        done
    }
}

impl FolderNode {
    /// Runs a change, and again if it has failed on a dead file system that has returned.
    pub(super) fn changing<T>(&self, call: impl Fn() -> Result<T>) -> Result<T> {
        self.reconnecting(|| self.folder.change(&call))
    }

    /// Makes all changes durable. This node is the root.
    pub(super) fn settle(&self) -> Result<()> {
        let Folder { changes, connection, .. } = &*self.folder;
        let _settling = changes.settling.lock();
        let staged = self.folder.open_nodes().into_iter().filter_map(|node| node.staged());
        let sent = staged.map(|staged| staged.send()).fold(Ok(()), Result::and);
        let since = changes.since.swap(NONE, Ordering::SeqCst);
        if since != NONE {
            let synced = self.reconnecting(|| Ok(rustix::fs::syncfs(self.open_directory()?)?));
            synced.inspect_err(|_| changes.count(since))?;
        }
        if changes.abandoned.swap(false, Ordering::SeqCst) || since < connection.generation() {
            let message = "the store has failed, so writes that were not synced may be lost";
            return Err(Error::new(Errno::IO, message));
        }
        sent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_that_overlaps_one_settling_is_left_to_the_next() {
        let store = tempfile::tempdir().unwrap();
        let root = super::super::open(store.path(), Access::Write).unwrap().root();
        let folder = &plyfs_core::downcast::<FolderNode>(&*root).unwrap().folder;
        // What `settle` does, without waiting for the writes of every other test.
        folder.change(|| Ok(folder.changes.since.swap(NONE, Ordering::SeqCst))).unwrap();
        assert!(!folder.changes.are_settled());
    }
}
