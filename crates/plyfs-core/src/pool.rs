//! The threads that help with large requests, one pool for the process.
//!
//! A caller does its own work, and is helped only by threads that are free at that moment. So no file ever queues
//! behind another, and a machine whose cores are all at such work wakes no more threads.
//!
//! A caller has to wait for each helper that it has woken, even one that finds no core. So a thread that has gained
//! nothing from help does without for a while.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rayon_core::{ThreadPool, ThreadPoolBuilder};
use rustix::time::{ClockId, clock_gettime};

use crate::{Result, threads};

/// With fewer parts, waking a thread takes about as long as the work.
const LEAST_PARTS: usize = 3;

/// The most calls that a thread makes alone before it tries help again.
const ALONE_MAX: u32 = 64;

thread_local! {
    static THRIFT: Cell<Thrift> = Cell::default();
}

static LIMIT: OnceLock<NonZeroUsize> = OnceLock::new();
static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    threads::at_usual_priority(|| {
        ThreadPoolBuilder::new().num_threads(width() - 1).thread_name(|_| "plyfs-pool".into()).build().ok()
    })
});
/// The callers and helpers that are at work.
static WORKING: AtomicUsize = AtomicUsize::new(0);

/// Has at most so many threads work on one thing. Only the first call counts, and it must come before any work.
pub fn limit(threads: NonZeroUsize) {
    let _ = LIMIT.set(threads);
}

/// How many threads to give work that mostly waits for a disk: the limit, or else one a core, from 4 to 16.
pub fn waiting_threads() -> usize {
    LIMIT.get().map_or((*CORES).clamp(4, 16), |limit| limit.get())
}

/// How many threads to give a mount's requests: the limit, or else 16. A disk serves many syncs in the time of one.
pub fn serving_threads() -> usize {
    LIMIT.get().map_or(16, |limit| limit.get())
}

/// How many cores the process may use.
pub fn cores() -> usize {
    *CORES
}

fn width() -> usize {
    CORES.min(waiting_threads())
}

/// What a thread has learnt of the worth of help.
#[derive(Clone, Copy, Default)]
struct Thrift {
    /// How many calls it is to make alone, and how many it was at the last failure.
    alone: u32,
    penalty: u32,
}

impl Thrift {
    fn wants_help() -> bool {
        let thrift = THRIFT.get();
        THRIFT.set(Self { alone: thrift.alone.saturating_sub(1), ..thrift });
        thrift.alone == 0
    }

    /// `share` is the time with help, over that which the call would have taken without.
    fn learn(share: f64) {
        let penalty = THRIFT.get().penalty;
        THRIFT.set(if share < 0.95 {
            Self { alone: 0, penalty: penalty / 2 }
        } else {
            Self { alone: penalty, penalty: (penalty * 2).clamp(1, ALONE_MAX) }
        });
    }
}

/// Unlike the time on the wall, it leaves out a helper that has taken this thread's core.
fn time_used() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

struct Shift;

impl Shift {
    fn begin() -> Self {
        WORKING.fetch_add(1, Relaxed);
        Self
    }

    fn if_free() -> Option<Self> {
        WORKING.fetch_update(Relaxed, Relaxed, |working| (working < width()).then_some(working + 1)).ok()?;
        Some(Self)
    }
}

impl Drop for Shift {
    fn drop(&mut self) {
        WORKING.fetch_sub(1, Relaxed);
    }
}

/// Runs `call` on the parts until one fails. The error is that of the earliest part that did.
pub(crate) fn each<T>(
    mut parts: impl ExactSizeIterator<Item = T> + Send,
    call: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let count = parts.len();
    let Some(pool) =
        (count >= LEAST_PARTS && width() > 1 && Thrift::wants_help()).then(|| POOL.as_ref()).flatten()
    else {
        return parts.try_for_each(call);
    };
    let (_own, shared) = (Shift::begin(), Mutex::new((parts.enumerate(), Vec::new())));
    let next = || {
        let (parts, failures) = &mut *shared.lock();
        parts.next().filter(|_| failures.is_empty())
    };
    let work = || {
        let mut done = 0;
        while let Some((index, part)) = next() {
            let failure = call(part).err().map(|error| (index, error));
            shared.lock().1.extend(failure);
            done += 1;
        }
        done
    };
    let (started, used) = (Instant::now(), time_used());
    let (own_parts, own_time) = pool.in_place_scope(|scope| {
        for shift in std::iter::from_fn(Shift::if_free).take(count - 1) {
            scope.spawn(|_| {
                let _shift = shift;
                work();
            });
        }
        (work(), time_used().saturating_sub(used))
    });
    // With no part of its own, the caller has only lost its core to a helper.
    let own_share = if own_parts == 0 { 1.0 } else { f64::from(own_parts) / count as f64 };
    Thrift::learn(started.elapsed().div_duration_f64(own_time) * own_share);
    shared.into_inner().1.into_iter().min_by_key(|(index, _)| *index).map_or(Ok(()), |(_, error)| Err(error))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Errno, Error};

    #[test]
    fn help_that_does_not_pay_is_tried_seldom_until_it_does() {
        let tries = |calls, share| {
            (0..calls).filter(|_| Thrift::wants_help().then(|| Thrift::learn(share)).is_some()).count()
        };
        tries(200, 1.1);
        assert_eq!(tries(10 * (ALONE_MAX + 1), 1.1), 10);
        tries(ALONE_MAX + 1, 0.6);
        assert_eq!(tries(100, 0.6), 100);
    }

    #[test]
    fn every_part_before_the_first_failure_is_done_once() {
        std::thread::scope(|scope| {
            for count in 0..12 {
                scope.spawn(move || {
                    for first_bad in 0..=count {
                        let mut done = vec![0; count];
                        let result = each(done.iter_mut().enumerate(), |(index, done)| {
                            *done += 1;
                            std::thread::yield_now();
                            if index < first_bad {
                                Ok(())
                            } else {
                                Err(Error::new(Errno::IO, index.to_string()))
                            }
                        });
                        let failed = result.err().map(|error| error.to_string());
                        assert_eq!(failed, (first_bad < count).then(|| first_bad.to_string()));
                        assert!(done[..first_bad].iter().all(|&done| done == 1) && !done.contains(&2));
                    }
                });
            }
        });
    }
}
