//! Decides which threads listen to the kernel.
//!
//! Waking a thread costs more than most requests do, and the kernel wakes the one that has slept longest, whose
//! caches are coldest. So while requests are quick, one thread takes them all and looks for the next before it
//! sleeps, and the others are parked here. It calls one of them before long work or when it falls behind, and
//! one stands by in case quick work blocks. When requests stop, every thread sleeps without a timer.
//!
//! On two cores, a *stream* of large requests for one file, with no others between, is left to one thread too:
//! a second would only take the core of the program that feeds it.

use std::cell::OnceCell;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// How long the listener looks for the next request before it sleeps.
const SPIN: Duration = Duration::from_micros(100);
/// Work that takes longer than this is worth waking a thread for.
const SLOW: Duration = Duration::from_micros(60);
/// One caller alone leaves a request waiting now and then, since it does not wait for its closes.
const BACKLOG: u32 = 8;
/// How often the thread on standby looks whether the listener is stuck.
const TICK: Duration = Duration::from_millis(1);
/// The same during a stream, whose requests take about a millisecond each.
const STREAM_TICK: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Work {
    Quick,
    Long,
    /// A large read or write of this inode.
    Transfer(u64),
}

impl Work {
    pub(crate) fn moving(inode: u64, bytes: usize) -> Self {
        if bytes > 64 << 10 { Self::Transfer(inode) } else { Self::Quick }
    }
}

pub(crate) struct Turns {
    pub(crate) device: OnceLock<Arc<OwnedFd>>,
    cores: usize,
    state: Mutex<State>,
    bell: Condvar,
}

#[derive(Default)]
struct State {
    /// Threads that are reading from the kernel, or on their way there.
    listening: usize,
    /// Threads that have had no request yet. They could not release a parked one, so none parks until then.
    unseen: usize,
    /// Parked threads that have not been called.
    parked: usize,
    /// Calls that no parked thread has answered yet.
    calls: usize,
    standby: Standby,
    begun: u64,
    /// The work that was begun last.
    last: Option<Work>,
    /// Threads that are at work on a stream.
    streaming: usize,
    callers: Callers,
    /// How many slow requests in a row have ended with another waiting.
    backlog: u32,
    ended: bool,
}

/// Tells whether requests come from several threads at once.
#[derive(Default)]
struct Callers {
    last: u32,
    /// Rises with each change of caller, and falls slowly without one.
    mixing: u32,
}

impl Callers {
    fn note(&mut self, caller: u32) {
        let changed = std::mem::replace(&mut self.last, caller) != caller;
        self.mixing = if changed { (self.mixing + 4).min(128) } else { self.mixing.saturating_sub(1) };
    }

    fn are_several(&self) -> bool {
        self.mixing > 32
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Standby {
    #[default]
    Nobody,
    Wanted,
    Taken,
}

/// One request. Drop it after replying: the thread may be parked for long.
pub(crate) struct Turn<'a> {
    turns: &'a Turns,
    started: Instant,
    in_stream: bool,
}

/// fuser's threads end unannounced when the mount does. The first to go must release the parked ones.
struct Farewell(Arc<Turns>);

thread_local! {
    static FAREWELL: OnceCell<Farewell> = const { OnceCell::new() };
}

impl Drop for Farewell {
    fn drop(&mut self) {
        self.0.state.lock().ended = true;
        self.0.bell.notify_all();
    }
}

impl Turns {
    pub(crate) fn new(threads: usize, cores: usize) -> Arc<Self> {
        let state = Mutex::new(State { listening: threads, unseen: threads, ..State::default() });
        Arc::new(Self { device: OnceLock::new(), cores, state, bell: Condvar::new() })
    }

    /// Called once for each request, on the thread that read it. `caller` is the thread that made it.
    pub(crate) fn begin(self: &Arc<Self>, caller: Option<u32>, work: Work) -> Turn<'_> {
        let mut state = self.state.lock();
        caller.into_iter().for_each(|caller| state.callers.note(caller));
        FAREWELL.with(|farewell| {
            farewell.get_or_init(|| {
                state.unseen -= 1;
                Farewell(self.clone())
            });
        });
        state.listening -= 1;
        state.begun += 1;
        let repeats = state.last.replace(work) == Some(work);
        let in_stream = repeats && matches!(work, Work::Transfer(_)) && self.cores <= 2;
        state.streaming += usize::from(in_stream);
        if state.listening == 0 && state.parked > 0 {
            if work != Work::Quick && !in_stream {
                self.call(&mut state);
            } else if state.standby != Standby::Taken {
                state.standby = Standby::Wanted;
                self.bell.notify_one();
            }
        }
        Turn { turns: self, started: Instant::now(), in_stream }
    }

    fn call(&self, state: &mut State) {
        state.parked -= 1;
        state.calls += 1;
        state.listening += 1;
        self.bell.notify_one();
    }

    fn request_waits(&self) -> bool {
        let ready =
            |device| poll(&mut [PollFd::new(device, PollFlags::IN)], Some(&Timespec::default())) != Ok(0);
        self.device.get().is_none_or(ready)
    }

    fn park(&self, state: &mut MutexGuard<'_, State>) {
        state.parked += 1;
        let mut on_standby = false;
        while state.calls == 0 && !state.ended {
            if state.standby == Standby::Wanted {
                (state.standby, on_standby) = (Standby::Taken, true);
            }
            if !on_standby {
                self.bell.wait(state);
                continue;
            }
            let begun = state.begun;
            let tick = if state.streaming > 0 { STREAM_TICK } else { TICK };
            if !self.bell.wait_for(state, tick).timed_out() || state.calls > 0 || state.begun != begun {
                continue;
            }
            if state.listening == 0 {
                self.call(state);
            } else {
                (state.standby, on_standby) = (Standby::Nobody, false);
            }
        }
        state.calls = state.calls.saturating_sub(1);
        if on_standby {
            state.standby = Standby::Nobody;
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let (turns, finished) = (self.turns, Instant::now());
        let behind = !self.in_stream && finished - self.started > SLOW && turns.request_waits();
        let mut state = turns.state.lock();
        state.backlog = if behind { state.backlog.saturating_add(1) } else { 0 };
        state.streaming -= usize::from(self.in_stream);
        let is_spare = state.listening > 0 || (self.in_stream && state.streaming > 0);
        if is_spare && state.unseen == 0 && !behind && !std::thread::panicking() {
            // The thread that is left may block.
            if state.listening == 0 && state.standby == Standby::Nobody {
                state.standby = Standby::Wanted;
            }
            return turns.park(&mut state);
        }
        state.listening += 1;
        if state.backlog >= BACKLOG && state.listening == 1 && state.parked > 0 {
            turns.call(&mut state);
        }
        // With no core to spare, spinning would only keep a caller from running.
        let spins = turns.cores > 1 + usize::from(state.callers.are_several());
        drop(state);
        while spins && !behind && !turns.request_waits() && finished.elapsed() < SPIN {}
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Sender, channel};

    use super::*;

    const KINDS: [Work; 4] = [Work::Quick, Work::Long, Work::Transfer(1), Work::Transfer(2)];

    /// Every series of four kinds, in which each request blocks until the one after it has begun.
    #[test]
    fn a_request_that_blocks_keeps_no_other_waiting() {
        for cores in [1, 2, 8] {
            let turns = Turns::new(4, cores);
            let (kernel, requests) = channel::<(Work, Sender<Sender<()>>)>();
            let requests = Arc::new(Mutex::new(requests));
            for _ in 0..4 {
                let (turns, requests) = (turns.clone(), requests.clone());
                let next = move || requests.lock().recv();
                std::thread::spawn(move || {
                    while let Ok((work, begun)) = next() {
                        let (_turn, (release, released)) = (turns.begin(None, work), channel());
                        begun.send(release).unwrap();
                        let _ = released.recv();
                    }
                });
            }
            let mut blocked = None;
            for work in (0..256).flat_map(|series| [0, 2, 4, 6].map(|shift| KINDS[series >> shift & 3])) {
                let (begun, began) = channel();
                kernel.send((work, begun)).unwrap();
                blocked.replace(began.recv_timeout(Duration::from_secs(60)).expect("no thread listens"));
            }
        }
    }

    #[test]
    fn callers_that_follow_each_other_are_not_several() {
        let several = |requests_each: u32| {
            let mut callers = Callers::default();
            (0..1000).for_each(|request| callers.note(request / requests_each));
            callers.are_several()
        };
        assert_eq!([1, 3, 10, 1000].map(several), [true, true, false, false]);
    }
}
