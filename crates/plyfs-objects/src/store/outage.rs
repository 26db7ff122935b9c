//! Whether a server is away, and when to look for it again.
//!
//! A server is *silent* when requests wait, no byte moves for any of them, and even a probe gets no answer. A thin line
//! is not silent, however long an upload takes. A probe is a request that takes no work, and any answer to it will do.
//!
//! While a server is away, a call is let through only after a probe has been answered. The outage ends when such a call
//! is answered too, since a gateway may answer probes for a server that is down.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use plyfs_core::{Error, Result};

/// How often a request that waits calls [`Outage::watch`].
pub(super) const TICK: Duration = Duration::from_millis(250);
/// How long requests may stand still before the server is probed, and before it is silent.
const QUIET: Duration = Duration::from_secs(2);
pub(super) const SILENT: Duration = Duration::from_secs(9);
/// A call waits for a probe until that is so old. So a server that is back serves the very next call.
const GLANCE: Duration = Duration::from_millis(400);
/// After so long, a probe that is still out no longer keeps the next from starting.
const OVERDUE: Duration = Duration::from_secs(2);
/// Probes are so far apart on average, and may be ahead of that by so much.
const GAP: Duration = Duration::from_millis(500);
const BURST: Duration = Duration::from_secs(5);

pub(super) struct Outage {
    state: Mutex<State>,
    probed: Condvar,
}

struct State {
    has_answered: bool,
    quiet_since: Instant,
    /// When a request was last seen to wait.
    watched: Instant,
    away: Option<Away>,
    /// The start of the newest probe, while that is out.
    probe: Option<Instant>,
    /// When the probes so far would have ended, had each waited for its gap.
    due: Instant,
}

struct Away {
    since: Instant,
    error: Error,
    /// Whether a probe has been answered since the last failure.
    is_on_trial: bool,
}

impl State {
    fn refusal(&self) -> Option<&Error> {
        self.away.as_ref().filter(|away| !away.is_on_trial).map(|away| &away.error)
    }

    /// Gives the start of a new probe, if one may be sent.
    fn book_probe(&mut self) -> Option<Instant> {
        let now = Instant::now();
        if self.probe.is_some_and(|start| now < start + OVERDUE) || self.due > now + BURST {
            return None;
        }
        (self.probe, self.due) = (Some(now), self.due.max(now) + GAP);
        self.probe
    }
}

impl Outage {
    pub fn new() -> Self {
        let now = Instant::now();
        let state =
            State { has_answered: false, quiet_since: now, watched: now, away: None, probe: None, due: now };
        Self { state: Mutex::new(state), probed: Condvar::new() }
    }

    pub fn is_away(&self) -> bool {
        self.state.lock().away.is_some()
    }

    /// Whether the server has ever answered.
    pub fn has_answered(&self) -> bool {
        self.state.lock().has_answered
    }

    /// Fails while the server is away. `probe` starts a probe, whose end it reports to [`probed`](Self::probed).
    pub fn admit(&self, probe: impl FnOnce(Instant)) -> Result<()> {
        let mut state = self.state.lock();
        if state.refusal().is_some()
            && let Some(start) = state.book_probe()
        {
            MutexGuard::unlocked(&mut state, || probe(start));
        }
        if let Some(start) = state.probe {
            let is_out = |state: &mut State| state.refusal().is_some() && state.probe == Some(start);
            self.probed.wait_while_until(&mut state, is_out, start + GLANCE);
        }
        state.refusal().cloned().map_or(Ok(()), Err)
    }

    pub fn probed(&self, start: Instant, is_answered: bool) {
        let mut state = self.state.lock();
        state.probe.take_if(|newest| *newest == start);
        if is_answered {
            state.quiet_since = Instant::now();
            state.away.iter_mut().for_each(|away| away.is_on_trial = true);
        }
        self.probed.notify_all();
    }

    /// A call that was let through has found the server still away.
    pub fn end_trial(&self) {
        self.state.lock().away.iter_mut().for_each(|away| away.is_on_trial = false);
    }

    /// Bytes have come from the server, or been taken by it.
    pub fn heard(&self) {
        self.state.lock().quiet_since = Instant::now();
    }

    /// A request has its answer, which `is_failure` if it only says that the server is out of order.
    pub fn answered(&self, is_failure: bool) {
        let mut state = self.state.lock();
        (state.has_answered, state.quiet_since) = (true, Instant::now());
        if !is_failure && state.away.take().is_some() {
            log::info!("the store answers again");
        }
    }

    /// Notes that a request waits, and gives how long all have stood still.
    pub fn watch(&self, probe: impl FnOnce(Instant)) -> Duration {
        let (mut state, now) = (self.state.lock(), Instant::now());
        // Time in which nothing was asked, or this process did not run, says nothing of the server.
        if now - std::mem::replace(&mut state.watched, now) > QUIET {
            state.quiet_since = now;
        }
        let quiet = now - state.quiet_since;
        if quiet >= QUIET
            && let Some(start) = state.book_probe()
        {
            drop(state);
            probe(start);
        }
        quiet
    }

    /// Notes that the server has been away `since` then, and gives the start of the whole outage.
    pub fn declare(&self, since: Instant, error: Error) -> Instant {
        let mut state = self.state.lock();
        if state.away.is_none() {
            log::info!("the store is away: {error}");
        }
        let since = state.away.as_ref().map_or(since, |away| away.since);
        state.away = Some(Away { since, error, is_on_trial: false });
        since
    }
}
