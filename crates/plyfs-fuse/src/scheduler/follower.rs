//! The thread that answers a lone caller on that caller's own core.
//!
//! A round trip within one core wakes no other core, so it takes less time and less processor time. But a reply wakes the caller on an
//! idle core if there is one, and its own counts as idle only if the thread that replies is in `SCHED_IDLE`.
//!
//! Such a thread starves beside other work, and without privilege it cannot leave that class. So it is an extra thread,
//! which serves only in *spells*, while the listener that called it watches it. A spell ends at the first tick in which
//! the follower has done nothing. They talk through atomics, so that the watcher need not wait for the follower.
//! Long work goes to the follower's [deputy](threads).

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Once, OnceLock};
use std::time::Duration;

use plyfs_core::threads;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::process::Pid;
use rustix::thread::{CpuSet, gettid, sched_getaffinity};

use super::callers::Callers;
use super::{Work, os, request_waits};

const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
/// With less processor time than this in a tick, the follower is not at work on a long request.
const AT_WORK: Duration = Duration::from_micros(300);

/// After so many requests the follower looks whether its caller has moved.
const LOOK_EVERY: u32 = 128;

thread_local! {
    static SEEN: Cell<Seen> = Cell::default();
}

/// What the follower knows of the current spell.
#[derive(Clone, Copy, Default)]
struct Seen {
    callers: Callers,
    last: Option<Work>,
    /// Where it has put itself, and for how many more requests it trusts that.
    core: Option<usize>,
    trusted_for: u32,
}

pub(super) struct Follower {
    /// Set once a thread has taken the part.
    thread: OnceLock<Pid>,
    adoption: Once,
    /// Those that the daemon may use.
    cores: CpuSet,
    /// Whether it has nothing left to do of an earlier spell.
    is_resting: AtomicBool,
    in_spell: AtomicBool,
    begun: AtomicU64,
    caller: AtomicU32,
    /// Rung when `in_spell` changes: the first for the follower, the second for its watcher.
    bell: Bell,
    watchers_bell: Bell,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// The caller has paused, or its requests no longer suit a spell.
    Calm,
    /// Other work has kept the follower from running.
    Starved,
}

struct Bell(OwnedFd);

impl Bell {
    fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    fn ring(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Waits for it to be rung, or for a request from `device`. Returns whether there is such a request.
    fn wait(&self, device: Option<&OwnedFd>, time: Option<&Timespec>) -> bool {
        let mut sources = [device.unwrap_or(&self.0), &self.0].map(|fd| PollFd::new(fd, PollFlags::IN));
        let _ = poll(&mut sources, time);
        let [has_request, was_rung] = sources.map(|source| !source.revents().is_empty());
        if was_rung {
            let _ = rustix::io::read(&self.0, &mut [0; 8]);
        }
        has_request && !was_rung
    }
}

impl Follower {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            thread: OnceLock::new(),
            adoption: Once::new(),
            cores: sched_getaffinity(None)?,
            is_resting: false.into(),
            in_spell: false.into(),
            begun: 0.into(),
            caller: 0.into(),
            bell: Bell::new()?,
            watchers_bell: Bell::new()?,
        })
    }

    /// Makes the calling thread the follower, if the kernel allows. On a kernel that has no short slices, a starved
    /// thread could keep its request for seconds.
    fn adopt_thread(&self) {
        if os::shorten_slice() && threads::leave_deputy() && os::become_idle() {
            self.thread.get_or_init(gettid);
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        self.thread.get().is_some() && self.is_resting.load(Relaxed)
    }

    /// Called by the follower for each of its requests.
    pub(super) fn begin(&self, caller: Option<u32>, work: Work) {
        let mut seen = SEEN.get();
        seen.trusted_for = seen.trusted_for.saturating_sub(1);
        if let Some(caller) = caller {
            seen.callers.note(caller);
            if self.caller.swap(caller, Relaxed) != caller {
                seen.trusted_for = 0;
            }
        }
        let is_stream = work.continues_stream(seen.last.replace(work));
        SEEN.set(seen);
        self.begun.fetch_add(1, Relaxed);
        // Both gain more from a second core.
        if seen.callers.are_several() || is_stream {
            self.in_spell.store(false, Relaxed);
            self.watchers_bell.ring();
        }
    }

    /// Returns when the follower is to read a request, or the mount has `ended`. It must not sleep in that read, where
    /// nothing could dismiss it.
    pub(super) fn await_request(&self, device: &OwnedFd, ended: &AtomicBool) {
        self.adoption.call_once(|| self.adopt_thread());
        while !ended.load(Relaxed) {
            if self.in_spell.load(Relaxed) {
                self.move_to_caller();
                if self.bell.wait(Some(device), None) {
                    return;
                }
            } else {
                os::confine(gettid(), &self.cores);
                self.is_resting.store(true, Relaxed);
                self.bell.wait(None, None);
                self.is_resting.store(false, Relaxed);
            }
            // A spell has begun or ended, or both.
            SEEN.take();
        }
    }

    /// Only the follower asks where the caller is, and only between requests. The answer waits for a caller that is in
    /// `execve`, and that caller may be waiting for the mount.
    fn move_to_caller(&self) {
        let seen = SEEN.get();
        if seen.trusted_for > 0 {
            return;
        }
        let found = os::thread(self.caller.load(Relaxed)).map(|caller| caller.core);
        let core = found.filter(|&core| core < CpuSet::MAX_CPU && self.cores.is_set(core));
        if let Some(core) = core.filter(|_| core != seen.core) {
            let mut only = CpuSet::new();
            only.set(core);
            os::confine(gettid(), &only);
        }
        SEEN.set(Seen { core: core.or(seen.core), trusted_for: LOOK_EVERY, ..seen });
    }

    /// Has the follower look again whether the mount has ended.
    pub(super) fn rouse(&self) {
        self.bell.ring();
    }

    /// Has the follower serve `caller`, and returns when that spell has ended. The calling thread then listens.
    pub(super) fn spell(&self, device: &OwnedFd, caller: u32) -> Ending {
        let Some(&thread) = self.thread.get() else { return Ending::Starved };
        self.caller.store(caller, Relaxed);
        self.in_spell.store(true, Relaxed);
        self.bell.ring();

        let mut progress = (self.begun.load(Relaxed), os::time_used(thread));
        let is_stuck = loop {
            self.watchers_bell.wait(None, Some(&TICK));
            let now = (self.begun.load(Relaxed), os::time_used(thread));
            let (begun, used) = std::mem::replace(&mut progress, now);
            let is_stuck = now.0 == begun && now.1.saturating_sub(used) < AT_WORK;
            if !self.in_spell.load(Relaxed) {
                break false;
            }
            if is_stuck || (now.0 == begun && request_waits(device)) {
                break is_stuck;
            }
        };
        self.in_spell.store(false, Relaxed);
        // First, since reading `/proc` may need the allocator, whose lock the follower may hold.
        os::confine(thread, &self.cores);
        let found = is_stuck.then(|| os::thread(thread.as_raw_pid().cast_unsigned())).flatten();
        let starved_on = found.filter(|found| found.is_runnable).map(|found| found.core);
        if let Some(core) = starved_on.filter(|&core| core < CpuSet::MAX_CPU) {
            // It may hold a request, and locks. Only taking its core away makes the kernel move it at once.
            let mut others = self.cores;
            others.unset(core);
            os::confine(thread, &others);
            os::confine(thread, &self.cores);
        }
        self.bell.ring();
        if starved_on.is_some() { Ending::Starved } else { Ending::Calm }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::mpsc::channel;

    use super::*;

    /// The calling thread's policy and cores.
    fn standing() -> (String, CpuSet) {
        let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
        (stat.split(' ').nth(40).unwrap().into(), sched_getaffinity(None).unwrap())
    }

    #[test]
    fn it_serves_only_while_it_is_watched_and_its_threads_do_not_take_after_it() {
        let (device, kernel) = rustix::pipe::pipe().unwrap();
        let (follower, device) = (Arc::new(Follower::new().unwrap()), Arc::new(device));
        let ((report, reports), (release, released)) = (channel(), channel());
        let (own, own_device) = (follower.clone(), device.clone());
        std::thread::spawn(move || {
            loop {
                own.await_request(&own_device, &false.into());
                rustix::io::read(&own_device, &mut [0]).unwrap();
                own.begin(None, Work::Quick);
                let started = threads::spawn("child", standing).unwrap().join().unwrap();
                report.send((standing().0, started)).unwrap();
                if released.recv().is_err() {
                    return;
                }
            }
        });
        follower.adoption.wait();
        assert!(follower.thread.get().is_some(), "this test needs Linux 6.12");
        rustix::io::write(&kernel, &[0; 2]).unwrap();
        // Each spell ends, although the follower blocks in its first request.
        let spell = || Some(follower.spell(&device, std::process::id())).map(|_| reports.try_recv().ok());
        let (policy, started) = std::iter::from_fn(spell).flatten().next().unwrap();
        assert_eq!(policy, libc::SCHED_IDLE.to_string());
        assert!(started == standing());
        release.send(()).unwrap();
        assert!(reports.recv_timeout(Duration::from_millis(200)).is_err() && request_waits(&device));
    }
}
