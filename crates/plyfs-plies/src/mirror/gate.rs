//! Lets one thread hold all changes back.

use std::thread::{self, ThreadId};

use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};

#[derive(Default)]
pub(super) struct Gate {
    lock: RwLock<()>,
    /// The thread that has frozen it. That one may still make changes, as a merge does.
    owner: Mutex<Option<ThreadId>>,
    renaming: ReentrantMutex<()>,
}

/// Keeps the gate from freezing.
pub(super) type Entered<'a> = Option<RwLockReadGuard<'a, ()>>;

pub(super) struct Frozen<'a> {
    gate: &'a Gate,
    held: Option<RwLockWriteGuard<'a, ()>>,
}

impl Gate {
    fn is_mine(&self) -> bool {
        *self.owner.lock() == Some(thread::current().id())
    }

    /// Comes before a change is logged, and lasts until it is made. A thread must not enter twice.
    pub(super) fn enter(&self) -> Entered<'_> {
        self.lock.try_read().or_else(|| (!self.is_mine()).then(|| self.lock.read()))
    }

    /// For a change that can as well be left out.
    pub(super) fn try_enter(&self) -> Option<RwLockReadGuard<'_, ()>> {
        self.lock.try_read()
    }

    /// Waits for the changes under way, and holds back all others.
    pub(super) fn freeze(&self) -> Frozen<'_> {
        let held = (!self.is_mine()).then(|| self.lock.write());
        *self.owner.lock() = Some(thread::current().id());
        Frozen { gate: self, held }
    }

    /// Keeps other threads from renaming or linking anything.
    pub(super) fn hold_names(&self) -> ReentrantMutexGuard<'_, ()> {
        self.renaming.lock()
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        if self.held.is_some() {
            *self.gate.owner.lock() = None;
        }
    }
}
