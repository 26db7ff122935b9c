//! The two threads of a mirror: one ends periods, and one brings back the members that have been away.
//!
//! They have a timer only while a segment is open or the mirror is degraded.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use plyfs_core::{Errno, Result, threads};

use super::Tops;
use crate::faults::is_full;

const TICK: Duration = Duration::from_secs(1);
/// A period ends after this long without a change, or when it is this old.
const IDLE: Duration = Duration::from_secs(5);
const PERIOD: Duration = Duration::from_secs(30);
/// A member that fails again, as a full one does, is tried less and less often, but at least this often.
const PATIENCE_MAX: Duration = Duration::from_secs(60);

/// A tick, and time for a small resync.
const RETRY_WAIT: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(super) struct Keeper {
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// Counts the calls of `wake`.
    rung: Mutex<u64>,
    bell: Condvar,
    is_stopping: AtomicBool,
    /// How many callers are waiting for a resync to break off.
    interruptions: AtomicUsize,
    /// Whether the last resync has failed for lack of room, and whether something has been deleted since it began.
    lacks_room: AtomicBool,
    has_deleted: AtomicBool,
    /// Set until the next resync that begins has ended.
    is_awaited: AtomicBool,
}

impl Keeper {
    pub(super) fn wake(&self) {
        *self.rung.lock() += 1;
        self.bell.notify_all();
    }

    pub(super) fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.wake();
        let threads = std::mem::take(&mut *self.threads.lock());
        // One of them may have been the last to hold the ply above.
        for thread in threads.into_iter().filter(|thread| thread.thread().id() != thread::current().id()) {
            let _ = thread.join();
        }
    }

    pub(super) fn note_deletion(&self) {
        self.has_deleted.store(true, Ordering::Relaxed);
    }

    /// Gives a member that was full a short chance to catch up, if there may be room now. It may be the last before an
    /// unmount.
    pub(super) fn retry_if_freed(&self) {
        if !self.lacks_room.load(Ordering::Relaxed) || !self.has_deleted.load(Ordering::Relaxed) {
            return;
        }
        self.is_awaited.store(true, Ordering::Relaxed);
        let started = Instant::now();
        while self.is_awaited.load(Ordering::Relaxed) && started.elapsed() < RETRY_WAIT {
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// Has any resync break off while `wait` runs.
    pub(super) fn interrupt<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.interruptions.fetch_add(1, Ordering::Relaxed);
        let result = wait();
        self.interruptions.fetch_sub(1, Ordering::Relaxed);
        result
    }

    /// Fails with `EINTR` if a resync should break off.
    pub(super) fn go_on(&self) -> Result<()> {
        let is_wanted =
            !self.is_stopping.load(Ordering::Relaxed) && self.interruptions.load(Ordering::Relaxed) == 0;
        if is_wanted { Ok(()) } else { Err(Errno::INTR.into()) }
    }

    /// Calls `step` each tick while it says that there is work, and otherwise when woken.
    fn run(&self, mut step: impl FnMut() -> bool) {
        while !self.is_stopping.load(Ordering::Relaxed) {
            let heard = *self.rung.lock();
            let (has_work, mut rung) = (step(), self.rung.lock());
            let is_running = || !self.is_stopping.load(Ordering::Relaxed);
            if has_work {
                self.bell.wait_while_for(&mut rung, |_| is_running(), TICK);
            } else {
                self.bell.wait_while(&mut rung, |rung| *rung == heard && is_running());
            }
        }
    }
}

impl Tops {
    pub(super) fn start_keeper(self: &Arc<Self>) {
        let mut threads = self.shared.keeper.threads.lock();
        if !threads.is_empty() || !self.shared.setup.background || self.shared.check_writable().is_err() {
            return;
        }
        for (name, work) in
            [("plyfs-periods", Self::end_periods as fn(&Self)), ("plyfs-resync", Self::bring_back)]
        {
            let tops = self.clone();
            let spawned = threads::spawn(name, move || work(&tops));
            threads.extend(spawned.inspect_err(|error| log::warn!("cannot start a thread: {error}")));
        }
    }

    fn end_periods(&self) {
        let (shared, mut changed, mut aged) = (&self.shared, Instant::now(), Instant::now());
        let mut has_links = false;
        shared.keeper.run(|| {
            shared.let_go();
            if !has_links || aged.elapsed() >= 2 * PERIOD {
                (has_links, aged) = (shared.nodes.age_links(), Instant::now());
            }
            let Some(activity) = shared.log.activity() else {
                changed = Instant::now();
                return has_links;
            };
            if activity.has_records_since_checkpoint {
                let _frozen = shared.gate.freeze();
                shared.log.checkpoint();
                changed = Instant::now();
            }
            if changed.elapsed() >= IDLE || activity.began.elapsed() >= PERIOD {
                shared.settle().unwrap_or_else(|error| log::warn!("cannot make the stores durable: {error}"));
                changed = Instant::now();
            }
            true
        });
    }

    fn bring_back(&self) {
        let (shared, mut patience, mut next_try) = (&self.shared, TICK, Instant::now());
        shared.keeper.run(|| {
            let Keeper { lacks_room, has_deleted, is_awaited, .. } = &*shared.keeper;
            let is_urgent = is_awaited.load(Ordering::Relaxed);
            let is_due = is_urgent || Instant::now() >= next_try;
            if shared.members.is_degraded() && shared.members.key().is_ok() && is_due {
                has_deleted.store(false, Ordering::Relaxed);
                let outcome = self.resync_all();
                lacks_room.store(outcome.as_ref().is_err_and(is_full), Ordering::Relaxed);
                let has_failed = outcome.is_err_and(|error| !error.is(Errno::INTR));
                patience = if has_failed { PATIENCE_MAX.min(patience * 2) } else { TICK };
                next_try = Instant::now() + patience - TICK;
            }
            if !shared.members.is_degraded() {
                lacks_room.store(false, Ordering::Relaxed);
            }
            if is_urgent || !lacks_room.load(Ordering::Relaxed) {
                is_awaited.store(false, Ordering::Relaxed);
            }
            shared.members.is_degraded()
        });
    }
}
