//! Gives a dead server up early, where the volume can do without it.
//!
//! A server is dead when it has failed every request for some seconds, or is silent even to a request that takes no
//! work. A thin line is neither, however long an upload takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use plyfs_core::{Errno, Error, Result};
use tokio::time::{sleep, timeout};

/// How long requests may keep failing.
const FAILING: Duration = Duration::from_secs(5);
/// How long a request may stand still before the server is probed.
const QUIET: Duration = Duration::from_secs(3);
const PROBE: Duration = Duration::from_secs(6);
/// For so long a dead server is not tried again, or each caller in line would wait for it anew.
const REST: Duration = Duration::from_secs(2);

pub(super) struct Outage {
    is_expendable: Arc<AtomicBool>,
    state: Mutex<State>,
}

struct State {
    heard: Instant,
    failing_since: Option<Instant>,
    given_up: Option<(Instant, Error)>,
}

impl Outage {
    pub fn new(is_expendable: Arc<AtomicBool>) -> Self {
        let state = State { heard: Instant::now(), failing_since: None, given_up: None };
        Self { is_expendable, state: Mutex::new(state) }
    }

    fn applies(&self) -> bool {
        self.is_expendable.load(Ordering::Relaxed)
    }

    /// Fails if the server has just been given up.
    pub fn admit(&self) -> Result<()> {
        match &self.state.lock().given_up {
            Some((when, error)) if self.applies() && when.elapsed() < REST => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Bytes have come from the server.
    pub fn heard(&self) {
        self.state.lock().heard = Instant::now();
    }

    pub fn succeeded(&self) {
        self.state.lock().failing_since = None;
    }

    /// Notes a failure that may pass, and gives one that is final if the time for that has run out.
    pub fn failed(&self, cause: &Error) -> Result<()> {
        let since = *self.state.lock().failing_since.get_or_insert_with(Instant::now);
        if self.applies() && since.elapsed() > FAILING { Err(self.give_up(cause)) } else { Ok(()) }
    }

    pub fn give_up(&self, cause: &Error) -> Error {
        let error = Error::new(Errno::IO, cause.to_string());
        self.state.lock().given_up = Some((Instant::now(), error.clone()));
        error
    }

    /// Returns only if the server falls silent, and says for how long. `moved` is when the request last got on.
    pub async fn silence(&self, moved: &Mutex<Instant>, probe: impl AsyncFn() -> bool) -> Duration {
        let quiet = || self.state.lock().heard.max(*moved.lock()).elapsed();
        loop {
            sleep(QUIET / 6).await;
            if !self.applies() || quiet() < QUIET {
                continue;
            }
            if timeout(PROBE, probe()).await == Ok(true) {
                self.heard();
            } else if quiet() >= QUIET + PROBE {
                return quiet();
            }
        }
    }
}
