//! Counts the calls of one ply, and the time that they spend in it rather than in a measured ply below.
//!
//! A call below comes in one of three ways. On the caller's thread, it is taken out of the call that encloses it.
//! On a thread with no name, it is part of a call that has spread over helpers and waits for them. Which call is
//! not known, so the clock of the ply above stands still until no helper is busy. On a thread with a name, it is
//! background work, for which no call waits. So count the pool's threads, beside which the caller works: a wait for
//! one is the ply's own time. The clock never runs backwards, so no figure can be negative.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::histogram::Histogram;

/// What has passed through a trace. It may serve several in turn, as when a store is opened again.
#[derive(Default)]
pub struct Meter {
    clock: Mutex<Clock>,
    pub(super) read: AtomicU64,
    pub(super) written: AtomicU64,
    own_nanos: AtomicU64,
    latencies: Histogram,
}

/// A reading of a [`Meter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Figures {
    /// Calls that have returned, with or without an error.
    pub calls: u64,
    /// Bytes of content that reads have returned.
    pub read: u64,
    /// Bytes of content in writes that have succeeded.
    pub written: u64,
    /// The own time of all calls together.
    pub own: Duration,
    /// The median own time of a call, to within a sixteenth.
    pub p50: Duration,
    /// Its 99th percentile.
    pub p99: Duration,
}

/// Runs while no helper is in a ply below.
struct Clock {
    shown: Duration,
    since: Instant,
    helpers: usize,
}

impl Default for Clock {
    fn default() -> Self {
        Self { shown: Duration::ZERO, since: Instant::now(), helpers: 0 }
    }
}

impl Meter {
    /// The figures so far.
    pub fn figures(&self) -> Figures {
        let (calls, percentiles) = self.latencies.summary([50, 99]);
        let [read, written, own] =
            [&self.read, &self.written, &self.own_nanos].map(|n| n.load(Ordering::Relaxed));
        let [p50, p99] = percentiles.map(Duration::from_nanos);
        Figures { calls, read, written, own: Duration::from_nanos(own), p50, p99 }
    }

    /// Reads the clock, and changes the number of busy helpers.
    fn tick(&self, helpers: isize) -> Duration {
        let mut clock = self.clock.lock();
        let now = Instant::now();
        let passed = now - std::mem::replace(&mut clock.since, now);
        if clock.helpers == 0 {
            clock.shown += passed;
        }
        clock.helpers = clock.helpers.saturating_add_signed(helpers);
        clock.shown
    }
}

thread_local! {
    /// The innermost measured call on this thread.
    static INNERMOST: Cell<Option<Frame>> = const { Cell::new(None) };
}

struct Frame {
    meter: Arc<Meter>,
    own: Duration,
    resumed: Duration,
}

impl Frame {
    fn paused(mut self) -> Self {
        self.own += self.meter.tick(0) - self.resumed;
        self
    }

    fn resumed(self) -> Self {
        Self { resumed: self.meter.tick(0), ..self }
    }
}

/// A call in progress, which ends when this is dropped.
pub(super) struct Call<'a> {
    enclosing: Option<Frame>,
    helped: Option<&'a Meter>,
}

impl<'a> Call<'a> {
    pub(super) fn begin(meter: &Arc<Meter>, above: Option<&'a Meter>) -> Self {
        let enclosing = INNERMOST.take().map(Frame::paused);
        let is_helper = || std::thread::current().name().is_none_or(|name| name == crate::workers::NAME);
        let helped = above.filter(|_| enclosing.is_none() && is_helper());
        if let Some(helped) = helped {
            helped.tick(1);
        }
        INNERMOST.set(Some(Frame { meter: meter.clone(), own: Duration::ZERO, resumed: meter.tick(0) }));
        Self { enclosing, helped }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if let Some(Frame { meter, own, .. }) = INNERMOST.take().map(Frame::paused) {
            meter.own_nanos.fetch_add(own.as_nanos() as u64, Ordering::Relaxed);
            meter.latencies.add(own.as_nanos() as u64);
        }
        if let Some(helped) = self.helped {
            helped.tick(-1);
        }
        INNERMOST.set(self.enclosing.take().map(Frame::resumed));
    }
}

#[cfg(test)]
mod tests {
    use std::thread::{self, Builder, sleep};

    use super::*;

    const NAP: Duration = Duration::from_millis(30);

    /// The own time of a call that runs `body`, that of the calls below it, and the time on the wall.
    fn times(body: impl FnOnce(&(dyn Fn(&dyn Fn()) + Sync))) -> [Duration; 3] {
        let (upper, lower, start) = (Arc::<Meter>::default(), Arc::<Meter>::default(), Instant::now());
        let call = Call::begin(&upper, None);
        body(&|work| {
            let _call = Call::begin(&lower, Some(&upper));
            work();
        });
        drop(call);
        [upper.figures().own, lower.figures().own, start.elapsed()]
    }

    #[test]
    fn time_on_one_thread_is_counted_once() {
        let [upper, lower, wall] = times(|below| {
            sleep(NAP);
            // As when a ply calls back into the one above, which reads from it again.
            below(&|| below(&|| sleep(NAP)));
            sleep(NAP);
        });
        assert!(upper >= 2 * NAP && lower >= NAP && upper + lower <= wall, "{upper:?} {lower:?} {wall:?}");
    }

    #[test]
    fn helpers_that_overlap_are_taken_out_once() {
        let [upper, lower, wall] = times(|below| {
            thread::scope(|scope| {
                for _ in 0..3 {
                    scope.spawn(|| below(&|| sleep(2 * NAP)));
                }
                below(&|| sleep(NAP));
            });
            sleep(NAP);
        });
        assert!(upper >= NAP && lower >= 7 * NAP && upper + 2 * NAP <= wall, "{upper:?} {lower:?} {wall:?}");
    }

    #[test]
    fn background_work_is_taken_out_of_no_call() {
        let [upper, lower, _] = times(|below| {
            thread::scope(|scope| {
                Builder::new().name("keeper".into()).spawn_scoped(scope, || below(&|| sleep(NAP))).unwrap();
            });
        });
        assert!(upper >= NAP && lower >= NAP, "{upper:?} {lower:?}");
    }
}
