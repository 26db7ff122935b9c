//! Decides which threads listen to the kernel.
//!
//! Waking a thread costs more than most requests do, and the kernel wakes the one that has slept longest, whose
//! caches are coldest. So while requests are quick, one thread takes them all, and the others are parked here. It
//! calls one of them before long work or when it falls behind, and one stands by in case quick work blocks. A run of
//! requests from one caller it leaves to the [`follower`]. No thread spins, and when requests stop, every thread
//! sleeps without a timer.
//!
//! On two cores, a *stream* of large requests for one file, with no others between, is left to one thread too:
//! a second would only take the core of the program that feeds it.

mod callers;
mod follower;
mod os;
mod pace;

use std::cell::OnceCell;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::callers::Callers;
use self::follower::{Ending, Follower};
use self::pace::Pace;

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

    fn continues_stream(self, last: Option<Self>) -> bool {
        matches!(self, Self::Transfer(_)) && last == Some(self)
    }
}

pub(crate) struct Scheduler {
    pub(crate) device: OnceLock<Arc<OwnedFd>>,
    /// How many threads must read from the kernel, with the follower.
    pub(crate) threads: usize,
    cores: usize,
    follower: Option<Follower>,
    ended: AtomicBool,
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
    /// Threads that are at long work, which mostly waits for a disk.
    syncing: usize,
    callers: Callers,
    /// How many slow requests in a row have ended with another waiting.
    backlog: u32,
    pace: Pace,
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
    scheduler: &'a Scheduler,
    /// `None` on the follower.
    started: Option<Instant>,
    in_stream: bool,
    is_long: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Listener,
    Follower,
}

/// One of fuser's threads. They end unannounced when the mount does, so the first to go must release the parked ones.
struct Member(Arc<Scheduler>, Role);

thread_local! {
    static MEMBER: OnceCell<Member> = const { OnceCell::new() };
}

impl Drop for Member {
    fn drop(&mut self) {
        let _state = self.0.state.lock();
        self.0.ended.store(true, Ordering::Relaxed);
        self.0.bell.notify_all();
        self.0.follower.iter().for_each(Follower::rouse);
    }
}

fn request_waits(device: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(device, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
}

impl Scheduler {
    pub(crate) fn new(listeners: usize, cores: usize) -> Arc<Self> {
        let follower = (listeners > 1 && cores > 1).then(|| Follower::new().ok()).flatten();
        let threads = listeners + usize::from(follower.is_some());
        let state = Mutex::new(State { listening: threads, unseen: threads, ..State::default() });
        let (device, ended, bell) = Default::default();
        Arc::new(Self { device, threads, cores, follower, ended, state, bell })
    }

    /// The last thread to have its first request becomes the follower, so that there is a member to rouse it at the end.
    fn join(self: &Arc<Self>) -> Member {
        let mut state = self.state.lock();
        let is_follower = state.unseen == 1 && self.follower.is_some();
        state.unseen -= 1;
        state.listening -= usize::from(is_follower);
        drop(state);
        if !is_follower {
            // On a busy machine it then gets a core sooner.
            os::shorten_slice();
        }
        Member(self.clone(), if is_follower { Role::Follower } else { Role::Listener })
    }

    /// Called once for each request, on the thread that read it. `caller` is the thread that made it.
    pub(crate) fn begin(self: &Arc<Self>, caller: Option<u32>, work: Work) -> Turn<'_> {
        let role = MEMBER.with(|member| member.get_or_init(|| self.join()).1);
        if let (Role::Follower, Some(follower)) = (role, &self.follower) {
            follower.begin(caller, work);
            return Turn { scheduler: self, started: None, in_stream: false, is_long: false };
        }
        let (mut state, now) = (self.state.lock(), Instant::now());
        caller.into_iter().for_each(|caller| state.callers.note(caller));
        state.listening -= 1;
        state.begun += 1;
        let continues_stream = work.continues_stream(state.last.replace(work));
        state.pace.note_request(now, !continues_stream);
        let in_stream = continues_stream && self.cores <= 2;
        state.syncing += usize::from(work == Work::Long);
        state.streaming += usize::from(in_stream);
        if state.listening == 0 && state.parked > 0 {
            if work != Work::Quick && !in_stream {
                self.call(&mut state);
            } else if state.standby != Standby::Taken {
                state.standby = Standby::Wanted;
                self.bell.notify_one();
            }
        }
        Turn { scheduler: self, started: Some(now), in_stream, is_long: work == Work::Long }
    }

    fn call(&self, state: &mut State) {
        state.parked -= 1;
        state.calls += 1;
        state.listening += 1;
        self.bell.notify_one();
    }

    /// Called by the only listener, between two requests. Returns once any spell has ended.
    fn offer_spell(&self, state: MutexGuard<'_, State>, now: Instant) {
        let (Some(follower), Some(device)) = (&self.follower, self.device.get()) else { return };
        let is_alone = state.parked + 2 == self.threads && state.unseen == 0;
        let caller = state.callers.last;
        if !state.pace.is_due(now)
            || caller == 0
            || !is_alone
            || state.callers.are_several()
            || !follower.is_ready()
        {
            return;
        }
        drop(state);
        // This thread and the caller are two of them, and must have a core to themselves.
        let has_room = os::runnable_threads().is_some_and(|threads| threads < self.cores + 2);
        let ending = if has_room { follower.spell(device, caller) } else { Ending::Starved };
        self.state.lock().pace.note_spell(now, Instant::now(), ending);
    }

    /// Called by the follower between two requests.
    fn rest_follower(&self) {
        if let (Some(follower), Some(device), false) =
            (&self.follower, self.device.get(), std::thread::panicking())
        {
            follower.await_request(device, &self.ended);
        }
    }

    fn park(&self, state: &mut MutexGuard<'_, State>) {
        state.parked += 1;
        let mut on_standby = false;
        while state.calls == 0 && !self.ended.load(Ordering::Relaxed) {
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
        let scheduler = self.scheduler;
        let Some(started) = self.started else { return scheduler.rest_follower() };
        let finished = Instant::now();
        let is_slow = !self.in_stream && finished - started > SLOW;
        let behind = is_slow && scheduler.device.get().is_none_or(|device| request_waits(device));
        let mut state = scheduler.state.lock();
        state.backlog = if behind { state.backlog.saturating_add(1) } else { 0 };
        state.streaming -= usize::from(self.in_stream);
        state.syncing -= usize::from(self.is_long);
        let is_spare = state.listening > 0 || (self.in_stream && state.streaming > 0);
        if is_spare && state.unseen == 0 && !behind && !std::thread::panicking() {
            // The thread that is left may block.
            if state.listening == 0 && state.standby == Standby::Nobody {
                state.standby = Standby::Wanted;
            }
            return scheduler.park(&mut state);
        }
        state.listening += 1;
        let at_work = scheduler.threads - state.parked - state.syncing;
        if state.backlog >= BACKLOG
            && state.listening == 1
            && state.parked > 0
            && at_work <= scheduler.cores.max(4)
        {
            scheduler.call(&mut state);
        }
        scheduler.offer_spell(state, finished);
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
            let scheduler = Scheduler::new(4, cores);
            let (kernel, requests) = channel::<(Work, Sender<Sender<()>>)>();
            let requests = Arc::new(Mutex::new(requests));
            for _ in 0..4 {
                let (scheduler, requests) = (scheduler.clone(), requests.clone());
                let next = move || requests.lock().recv();
                std::thread::spawn(move || {
                    while let Ok((work, begun)) = next() {
                        let (_turn, (release, released)) = (scheduler.begin(None, work), channel());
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
}
