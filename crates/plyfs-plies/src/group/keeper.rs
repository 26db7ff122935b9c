//! The thread that calls a group clean once it is idle, and brings back the members that have been away.
//!
//! It has a timer only while the group is dirty or degraded.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use plyfs_core::{Access, Errno};

use super::Trees;

const TICK: Duration = Duration::from_secs(1);
/// How long without a change ends a burst of them.
const IDLE: Duration = Duration::from_secs(5);
/// A member that fails again, as a full one does, is tried less and less often, but at least this often.
const PATIENCE_MAX: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Keeper {
    thread: Mutex<Option<JoinHandle<()>>>,
    woken: Mutex<bool>,
    bell: Condvar,
    stopping: AtomicBool,
    /// How many callers are waiting for any catching up to break off.
    pub(super) interruptions: AtomicUsize,
}

impl Keeper {
    pub(super) fn wake(&self) {
        *self.woken.lock() = true;
        self.bell.notify_all();
    }

    pub(super) fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.interruptions.fetch_add(1, Ordering::Relaxed);
        self.wake();
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
    }

    fn sleep(&self, has_work: bool) {
        let mut woken = self.woken.lock();
        if has_work {
            self.bell.wait_while_for(&mut woken, |_| !self.stopping.load(Ordering::Relaxed), TICK);
        } else {
            self.bell.wait_while(&mut woken, |woken| !*woken);
        }
        *woken = false;
    }
}

impl Trees {
    pub(super) fn start_keeper(self: &Arc<Self>) {
        let shared = &self.shared;
        let mut thread = shared.keeper.thread.lock();
        if thread.is_none() && shared.background && shared.access == Access::Write {
            let trees = self.clone();
            let spawned = plyfs_core::threads::spawn("keeper", move || trees.keep());
            *thread = spawned
                .inspect_err(|error| log::warn!("stores will not catch up by themselves: {error}"))
                .ok();
        }
    }

    fn keep(&self) {
        let shared = &self.shared;
        let (mut seen, mut quiet_since) = (0, Instant::now());
        let (mut patience, mut next_try) = (TICK, Instant::now());
        while !shared.keeper.stopping.load(Ordering::Relaxed) {
            shared.let_go();
            if shared.is_degraded() && Instant::now() >= next_try {
                let failed = self.catch_up_all().is_err_and(|error| !error.is(Errno::INTR));
                patience = if failed { PATIENCE_MAX.min(patience * 2) } else { TICK };
                next_try = Instant::now() + patience;
            }
            let changes = shared.changes.load(Ordering::Acquire);
            if changes != seen {
                (seen, quiet_since) = (changes, Instant::now());
            }
            if shared.roster.lock().common.dirty && quiet_since.elapsed() >= IDLE {
                if let Err(error) = shared.settle() {
                    log::warn!("cannot make the stores durable: {error}");
                }
                quiet_since = Instant::now();
            }
            let dirty = shared.roster.lock().common.dirty;
            shared.keeper.sleep(dirty || shared.is_degraded());
        }
    }
}
