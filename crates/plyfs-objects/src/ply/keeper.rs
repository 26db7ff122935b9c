//! What a writer does with time: it commits, and it looks for other devices' commits though nobody uses the tree.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use plyfs_core::{Error, Result};

use super::full::Asker;
use super::register::HEARTBEAT;
use super::resync::LOOKOUT;
use super::{Shared, State};
use crate::store::Area;

/// It leaves time to store a change within five seconds.
const DELAY: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(5);
/// How long other devices may have to keep dead packs for one that is idle.
const IDLE_POLL: Duration = Duration::from_secs(15 * 60);
/// The same where a look lists all packs too.
const IDLE_FLAT_POLL: Duration = Duration::from_secs(4 * 3600);

impl Shared {
    pub(super) fn commit_soon(&self, state: &mut State) {
        if state.due.is_none() {
            self.commit_in_time(state, DELAY);
        }
    }

    pub(super) fn commit_later(&self, error: &Error) {
        let mut state = self.state.lock();
        state.note_failure(error);
        self.commit_in_time(&mut state, RETRY);
    }

    fn commit_in_time(&self, state: &mut State, delay: Duration) {
        state.due = Some(Instant::now() + delay);
        self.alarm.notify_all();
    }

    pub(super) fn start_keeper(self: &Arc<Self>) -> Result<()> {
        if self.options.background {
            let shared = self.clone();
            plyfs_core::threads::spawn("plyfs-commit", move || shared.keep())?;
        }
        Ok(())
    }

    fn keep(self: &Arc<Self>) {
        let idle = if self.area() == Area::Log { IDLE_POLL } else { IDLE_FLAT_POLL };
        let (mut state, mut beat) = (self.state.lock(), Instant::now() + HEARTBEAT);
        let mut look = Instant::now();
        while state.barred.is_none() {
            let now = Instant::now();
            if beat <= now {
                beat = now + HEARTBEAT;
                state.outbox.spare.clear();
                if state.watch.age() >= idle {
                    self.follow_soon(&mut state);
                }
                if self.is_exclusive() {
                    MutexGuard::unlocked(&mut state, || self.ledger.lock().is_owed = true);
                    state.due = Some(now);
                }
            } else if look <= now && self.group().is_some() {
                look = now + LOOKOUT;
                MutexGuard::unlocked(&mut state, || self.resync_if_due());
            } else if state.due.is_some_and(|due| due <= now) {
                // A failure is noted, and tried again.
                let _ = MutexGuard::unlocked(&mut state, || self.sync(Asker::Names));
                if state.due.is_none() {
                    state.outbox.spare.clear();
                }
            } else {
                let mut until = state.due.map_or(beat, |due| due.min(beat));
                if self.group().is_some() {
                    until = until.min(look);
                }
                self.alarm.wait_until(&mut state, until);
            }
        }
    }
}
