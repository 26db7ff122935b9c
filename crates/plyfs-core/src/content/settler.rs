//! The thread that ends each period when its time is up, and recovers from a crash.
//!
//! It runs only while there is a period or a recovery, so an idle volume has no timer.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Content;
use super::notes::Entered;
use crate::{Errno, Error, KeyId, Result};

pub(super) struct Settler {
    content: Weak<Content>,
    /// How long a period lasts. With zero there is no thread, and periods last until the ply is settled.
    period: Duration,
    work: Mutex<Work>,
    bell: Condvar,
    /// Held while periods end. It keeps a failure of the thread's own for the next caller who settles.
    ending: Mutex<Option<Error>>,
}

#[derive(Default)]
struct Work {
    period_ends: Option<Instant>,
    must_recover: bool,
    is_stopped: bool,
    is_running: bool,
    thread: Option<JoinHandle<()>>,
}

impl Settler {
    pub(super) fn new(content: Weak<Content>, period: Duration) -> Self {
        Self { content, period, work: Mutex::default(), bell: Condvar::new(), ending: Mutex::default() }
    }

    fn ask(&self, change: impl FnOnce(&mut Work)) {
        let mut work = self.work.lock();
        change(&mut work);
        self.bell.notify_all();
        if work.is_running || work.is_stopped || self.period.is_zero() {
            return;
        }
        let Some(content) = self.content.upgrade() else { return };
        let earlier = work.thread.take();
        let spawned = crate::threads::spawn("settler", move || {
            let _ = earlier.map(JoinHandle::join);
            content.run_settler();
        });
        work.thread = spawned.inspect_err(|error| log::warn!("cannot start a thread: {error}")).ok();
        work.is_running = work.thread.is_some();
    }

    fn start_timer(&self) {
        self.ask(|work| _ = work.period_ends.get_or_insert(Instant::now() + self.period));
    }

    /// Waits for the thread to end. No other starts.
    pub(super) fn stop(&self) {
        let mut work = self.work.lock();
        work.is_stopped = true;
        self.bell.notify_all();
        let thread = work.thread.take();
        drop(work);
        let _ = thread.map(JoinHandle::join);
    }
}

impl Content {
    /// The key's current period, which is begun if need be. `None` if its note cannot be written.
    pub(super) fn enter(&self, key: KeyId) -> Option<Entered<'_>> {
        self.notes.current(key).or_else(|| {
            self.notes.begin(key);
            self.settler.start_timer();
            self.notes.current(key)
        })
    }

    /// Has the thread recover from a crash, if there was one.
    pub(super) fn start_recovery(&self) {
        if self.own_notes().is_ok_and(|notes| !notes.is_empty()) {
            self.recovery.is_due.store(true, Ordering::Relaxed);
            self.settler.ask(|work| work.must_recover = true);
        }
    }

    /// Seals the files that are still open, or nothing would show a cut in them once their period has ended.
    fn finish_open_files(&self) {
        for open in self.nodes.live().iter().filter_map(|node| node.open_file()) {
            drop(open.finished());
        }
    }

    /// Makes everything durable, and ends the current periods.
    pub(super) fn settle(self: &Arc<Self>) -> Result<()> {
        if self.settler.period.is_zero() && self.recovery.is_due.load(Ordering::Relaxed) {
            self.try_to_recover(&|| Ok(()));
        }
        self.finish_open_files();
        let mut earlier = self.settler.ending.lock();
        let ended = self.notes.end_periods(false);
        let ended = earlier.take().map_or(ended, Err);
        drop(earlier);
        ended.inspect_err(|_| self.start_recovery())
    }

    /// Ends the current periods. With `go_on`, those in use get successors. Nobody waits for the outcome.
    pub(super) fn end_periods(&self, go_on: bool) {
        let mut failure = self.settler.ending.lock();
        if !self.notes.is_active() {
            return;
        }
        if let Err(error) = self.notes.end_periods(go_on) {
            log::warn!("cannot make the latest writes durable: {error}");
            *failure = Some(error);
            drop(failure);
            self.start_recovery();
        }
    }

    fn try_to_recover(self: &Arc<Self>, go_on: &dyn Fn() -> Result<()>) {
        match self.recover(false, go_on) {
            Err(error) if !error.is(Errno::INTR) && !error.is(Errno::ROFS) => {
                log::warn!("cannot finish the recovery from a crash; the next mount tries again: {error}");
            }
            _ => {}
        }
    }

    fn end_periods_if_due(&self) -> Result<()> {
        let mut work = self.settler.work.lock();
        if work.is_stopped {
            return Err(Errno::INTR.into());
        }
        if work.period_ends.take_if(|end| *end <= Instant::now()).is_some() {
            drop(work);
            self.finish_open_files();
            self.end_periods(true);
            if self.notes.is_active() {
                self.settler.start_timer();
            }
        }
        Ok(())
    }

    fn run_settler(self: &Arc<Self>) {
        let Settler { work, bell, .. } = &self.settler;
        while self.end_periods_if_due().is_ok() {
            let mut work = work.lock();
            if std::mem::take(&mut work.must_recover) {
                drop(work);
                self.try_to_recover(&|| self.end_periods_if_due());
            } else if let Some(end) = work.period_ends.filter(|_| !work.is_stopped) {
                bell.wait_until(&mut work, end);
            } else {
                work.is_running = false;
                return;
            }
        }
    }
}
