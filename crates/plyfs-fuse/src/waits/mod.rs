//! Lets a program go that is killed, or gets Ctrl-C, while its request waits for a store.
//!
//! Once a request has been read, the kernel holds its caller until the reply, even against SIGKILL. `FUSE_INTERRUPT` is
//! of little use: it comes once, for any signal, and never for direct I/O. An `EINTR` for a timer would break programs,
//! and a later SIGKILL would go untold. So a watcher looks at the [`signals`] of callers that have waited for a while,
//! and replies `EINTR` in the place of the thread that serves them.
//!
//! Nothing is cancelled. The request is *late* from then on, and runs to its end. The kernel no longer keeps other
//! requests from overtaking it, so that is done here.

mod replies;
mod signals;

use std::cell::OnceCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use plyfs_core::{Errno, Result};

use self::replies::AnyReply;
pub(crate) use self::replies::Reply;
use self::signals::Fate;

/// A request that two ticks in a row have seen is looked at.
const TICK: Duration = Duration::from_millis(250);

/// What a request does to its inode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deed {
    Look,
    Read,
    Sync,
    Change,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Call {
    pub(crate) id: u64,
    /// The thread that waits, or 0.
    pub(crate) caller: u32,
    pub(crate) inode: u64,
    pub(crate) deed: Deed,
    /// Whether a caller that lives on can be given `EINTR`, and may then do it again.
    pub(crate) is_repeatable: bool,
}

impl Call {
    fn must_follow(&self, late: &Self) -> bool {
        let is_ordered = match late.deed {
            Deed::Change => self.deed != Deed::Look,
            Deed::Sync => self.deed == Deed::Sync,
            Deed::Look | Deed::Read => false,
        };
        is_ordered && self.inode == late.inode
    }
}

/// What one thread is serving.
type Desk = Arc<Mutex<Option<(Call, AnyReply)>>>;

thread_local! {
    static DESK: OnceCell<Desk> = const { OnceCell::new() };
}

#[derive(Default)]
pub(crate) struct Waits {
    desks: Mutex<Vec<Desk>>,
    late: Mutex<Vec<Call>>,
    /// Whether `late` has any. It is set before the reply, and so before any request that follows from that.
    has_late: AtomicBool,
    late_changed: Condvar,
    watcher: OnceLock<Thread>,
    is_asleep: AtomicBool,
    was_used: AtomicBool,
    has_ended: AtomicBool,
}

/// Clears a request away, also after a panic, when dropping its reply tells the caller.
struct Serving<'a>(&'a Waits, &'a Desk, Call);

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        let Self(waits, desk, call) = *self;
        if thread::panicking() {
            drop(desk.lock().take());
        }
        if waits.has_late.load(Relaxed) {
            let mut late = waits.late.lock();
            late.retain(|other| *other != call);
            waits.has_late.store(!late.is_empty(), Relaxed);
            waits.late_changed.notify_all();
        }
    }
}

impl Waits {
    /// Does `work`, and gives the reply back with its result. If the caller has been let go, `undo` gets the result.
    pub(crate) fn serve<R: Reply, T>(
        &self,
        call: Call,
        reply: R,
        work: impl FnOnce() -> Result<T>,
        undo: impl FnOnce(Result<T>),
    ) -> Option<(R, Result<T>)> {
        DESK.with(|desk| {
            let desk = desk.get_or_init(|| self.add_desk());
            *desk.lock() = Some((call, reply.hand_in()));
            let _serving = Serving(self, desk, call);
            self.rouse();
            let may_start = !self.has_late.load(Relaxed) || self.await_late(&call);
            let result = if may_start { work() } else { Err(Errno::INTR.into()) };
            let held = desk.lock().take();
            let Some((_, reply)) = held else {
                if may_start {
                    undo(result);
                }
                return None;
            };
            Some((R::take_back(reply)?, result))
        })
    }

    fn add_desk(&self) -> Desk {
        let desk = Desk::default();
        self.desks.lock().push(desk.clone());
        desk
    }

    fn rouse(&self) {
        if !self.was_used.load(Relaxed) {
            self.was_used.store(true, Relaxed);
        }
        if self.is_asleep.load(Relaxed) && self.is_asleep.swap(false, Relaxed) {
            self.watcher.get().into_iter().for_each(Thread::unpark);
        }
    }

    /// Waits for the late requests that `call` must follow. False if its own caller is let go first.
    fn await_late(&self, call: &Call) -> bool {
        let mut late = self.late.lock();
        let is_held =
            |late: &mut Vec<Call>| !late.contains(call) && late.iter().any(|it| call.must_follow(it));
        self.late_changed.wait_while(&mut late, is_held);
        !late.contains(call)
    }

    fn calls(&self) -> Vec<(Desk, Call)> {
        let desks = self.desks.lock().clone();
        let call_at = |desk: Desk| {
            let call = desk.lock().as_ref()?.0;
            Some((desk, call))
        };
        desks.into_iter().filter_map(call_at).collect()
    }

    /// The watcher's work, until the [`end`](Self::end). While there are no requests it sleeps without a timer.
    pub(crate) fn watch(&self) {
        self.watcher.get_or_init(thread::current);
        let mut seen = Vec::new();
        loop {
            // Before the desks are locked, so that a request which they do not show sees it.
            self.is_asleep.store(seen.is_empty() && !self.was_used.swap(false, Relaxed), Relaxed);
            let calls = self.calls();
            for (desk, call) in calls.iter().filter(|(_, call)| seen.contains(call)) {
                let is_let_go = signals::fate(call.caller).is_some_and(|fate| match fate {
                    Fate::Killed => true,
                    Fate::Interrupted => call.is_repeatable,
                    // Its read-ahead keeps pages locked, for which an `open` would wait beyond any signal.
                    // A direct read may be one that another thread awaits.
                    Fate::Gone => call.deed == Deed::Read && !call.is_repeatable,
                });
                if is_let_go {
                    self.let_go(desk, call);
                }
            }
            seen = calls.into_iter().map(|(_, call)| call).collect();
            if self.has_ended.load(Relaxed) {
                return;
            }
            if seen.is_empty() && self.is_asleep.load(Relaxed) {
                thread::park();
            } else {
                self.is_asleep.store(false, Relaxed);
                thread::park_timeout(TICK);
            }
        }
    }

    fn let_go(&self, desk: &Desk, call: &Call) {
        let mut desk = desk.lock();
        let Some((_, reply)) = desk.take_if(|(held, _)| held == call) else { return };
        let mut late = self.late.lock();
        late.push(*call);
        self.has_late.store(true, Relaxed);
        self.late_changed.notify_all();
        drop((late, desk));
        reply.interrupt();
    }

    pub(crate) fn end(&self, watcher: &Thread) {
        self.has_ended.store(true, Relaxed);
        watcher.unpark();
    }
}
