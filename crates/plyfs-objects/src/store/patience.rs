//! How long a call to a server is tried again.
//!
//! An attempt gives `EAGAIN` for what may pass. If the server may be down, that error is also marked as an outage, and
//! is borne for only a few seconds. An attempt that knows the server to be away gives an outage with `EIO`.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use plyfs_core::{Errno, Error, Result};

use super::outage::{Outage, TICK};
use super::{Settings, suspend};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// How long a server may keep failing before it is away, and the longest pause meanwhile.
const FAILING: Duration = Duration::from_secs(5);
const FAILING_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Patience {
    pub settings: Settings,
    pub outage: Arc<Outage>,
}

impl Patience {
    /// Repeats `attempt` while it may yet succeed. The time counts from the first failure, so a slow upload does not
    /// use it up.
    pub fn persist<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let (patience, mut pause) = (self.settings.patience, FIRST_PAUSE);
        let (mut first_failure, mut failing_since) = (None, None);
        loop {
            let error = match attempt() {
                Err(error) if error.is(Errno::AGAIN) || error.is_outage() => error,
                settled => return settled,
            };
            let left = patience.checked_sub(first_failure.get_or_insert_with(Instant::now).elapsed());
            let left = if error.is_outage() {
                self.bear(&error, *failing_since.get_or_insert_with(Instant::now))?.min(FAILING_PAUSE)
            } else {
                failing_since = None;
                left.ok_or_else(|| Error::new(Errno::IO, format!("{error} (tried for {patience:?})")))?
            };
            log::debug!("trying again: {error}");
            // The jitter keeps parallel uploads from coming back all at once.
            self.pause(pause.mul_f64(rand::random_range(0.5..1.)).min(left))?;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn pause(&self, time: Duration) -> Result<()> {
        let start = Instant::now();
        loop {
            suspend::allows_waiting().inspect_err(|error| _ = self.outage.declare(start, error.clone()))?;
            let Some(left) = time.checked_sub(start.elapsed()) else { return Ok(()) };
            thread::sleep(left.min(TICK));
        }
    }

    /// How much longer a call waits for a server that has failed it `since` then.
    fn bear(&self, error: &Error, since: Instant) -> Result<Duration> {
        let Settings { patience, waits_out_outages, is_expendable, .. } = &self.settings;
        let grace = FAILING.min(*patience);
        let message = if error.is(Errno::AGAIN) && !self.outage.is_away() {
            if let Some(left) = grace.checked_sub(since.elapsed()) {
                return Ok(left);
            }
            format!("{error} (tried for {grace:?})")
        } else {
            error.to_string()
        };
        let error = Error::outage(message);
        let began = self.outage.declare(since, error.clone());
        // A server that has never answered may be mistyped.
        let waits =
            *waits_out_outages && !is_expendable.load(Ordering::Relaxed) && self.outage.has_answered();
        patience.checked_sub(began.elapsed()).filter(|_| waits).ok_or(error)
    }
}
