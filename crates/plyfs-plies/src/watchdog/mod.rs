//! Stands over each store under a mirror, and gives the store up when it hangs.
//!
//! Nothing can take a thread out of a call that hangs. So calls are made by [workers](crate::workers), and the caller
//! waits only as long as it must. That costs two changes of thread, which is more than most calls to a local disk.
//! A local disk is therefore called directly while calls come in a burst, except for a sync.

mod forward;
mod pulse;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use plyfs_core::{Errno, Error, File, Node, NodeTable, PAGE, Ply, Result, Vitals, background};

pub(crate) use self::forward::Watched;
use self::forward::WatchedNode;
use self::pulse::Pulse;
use crate::workers::{self, Pending};

/// A disk that is slower than this, in bytes a second, may be taken for one that hangs.
const SLOWEST: u64 = 256 << 10;
/// A longer pause ends a burst.
const PAUSE: Duration = Duration::from_millis(2);

/// Joins the stores in one connection to a member with the mirror above them.
pub struct Lifeline {
    /// Has the mirror go on without the member, and says whether it can.
    give_up: Box<dyn Fn(&Error) -> bool + Send + Sync>,
    /// That of the member in which this mirror stands itself.
    outer: Option<Arc<Lifeline>>,
    stuck: Arc<Stuck>,
}

/// The calls to one member that were given up. One may still change the store, so the member must wait for them all.
#[derive(Default)]
pub(crate) struct Stuck(Mutex<(usize, Vec<Arc<dyn File>>)>);

impl Stuck {
    pub(crate) fn is_any(&self) -> bool {
        self.0.lock().0 > 0
    }

    /// Closing a file could hang too, so the last of the calls to return does it.
    fn leave(&self, file: Arc<dyn File>) {
        let mut stuck = self.0.lock();
        if stuck.0 > 0 {
            return stuck.1.push(file);
        }
        drop(stuck);
        // The store has answered since, but nobody may depend on that.
        let _ = workers::start(move || {
            drop(file);
            Ok(())
        });
    }

    fn returned(&self) {
        loop {
            let mut stuck = self.0.lock();
            let Some(file) = (stuck.0 == 1).then(|| stuck.1.pop()).flatten() else { return stuck.0 -= 1 };
            drop(stuck);
            drop(file);
        }
    }
}

impl Lifeline {
    pub(crate) fn new(
        give_up: impl Fn(&Error) -> bool + Send + Sync + 'static,
        outer: Option<Arc<Self>>,
        stuck: Arc<Stuck>,
    ) -> Arc<Self> {
        Arc::new(Self { give_up: Box::new(give_up), outer, stuck })
    }

    /// The calls of the nearest member that a mirror can do without, which it then does.
    fn cut(&self, error: &Error) -> Option<Arc<Stuck>> {
        if (self.give_up)(error) { Some(self.stuck.clone()) } else { self.outer.as_ref()?.cut(error) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Call {
    Read,
    /// A frozen file system still answers reads, so these have bursts of their own.
    Change,
    Sync,
    /// It waits for what other programs have written to the disk too.
    Settle,
}

/// What the nodes and files of one store share.
struct Watch {
    lifeline: Arc<Lifeline>,
    patience: Duration,
    is_local: bool,
    pulse: Option<Pulse>,
    /// Asked whether the store is alive, while a call takes long.
    root: Arc<dyn Node>,
    born: Instant,
    /// When a read and a change were last answered, in microseconds since then.
    latest: [AtomicU64; 2],
    /// How many bytes a sync may have to wait for.
    unsynced: AtomicU64,
    given_up: Mutex<Option<Arc<Stuck>>>,
    is_given_up: AtomicBool,
    nodes: NodeTable<WatchedNode>,
}

/// Whether a call has returned, and whom to tell of that if its caller has left it.
struct Ticket(Mutex<(bool, Option<Arc<Stuck>>)>);

fn hung() -> Error {
    Error::new(Errno::TIMEDOUT, "it does not answer")
}

impl Watch {
    fn new(store: &dyn Ply, lifeline: Arc<Lifeline>, patience: Duration) -> Arc<Self> {
        let (latest, unsynced, given_up, is_given_up, nodes) = Default::default();
        let (Vitals { is_local, device, .. }, root, born) = (store.vitals(), store.root(), Instant::now());
        Arc::new(Self {
            lifeline,
            patience,
            is_local,
            pulse: device.and_then(Pulse::of),
            root,
            born,
            latest,
            unsynced,
            given_up,
            is_given_up,
            nodes,
        })
    }

    fn now(&self) -> u64 {
        (self.born.elapsed() + PAUSE).as_micros() as u64
    }

    fn latest(&self, call: Call) -> &AtomicU64 {
        &self.latest[usize::from(call != Call::Read)]
    }

    fn answered(&self, call: Call) {
        self.latest(call).store(self.now(), Relaxed);
    }

    fn is_direct(&self, call: Call) -> bool {
        if call == Call::Change {
            self.unsynced.fetch_add(PAGE as u64, Relaxed);
        }
        let is_brief = matches!(call, Call::Read | Call::Change);
        let pause = || Duration::from_micros(self.now().saturating_sub(self.latest(call).load(Relaxed)));
        self.is_local && is_brief && pause() < PAUSE && !self.is_given_up.load(Relaxed)
    }

    fn run<T: Send + 'static>(
        &self,
        call: Call,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.is_given_up.load(Relaxed) {
            return Err(hung());
        }
        let (started, ticket) = (Instant::now(), Arc::new(Ticket(Mutex::default())));
        let (held, job) = (ticket.clone(), background::with_my_io(job));
        let mut pending = workers::start(move || {
            let result = job();
            let left = std::mem::replace(&mut *held.0.lock(), (true, None)).1;
            let Some(stuck) = left else { return result };
            drop(result);
            stuck.returned();
            Err(hung())
        })?;
        let (mut probe, mut beat) = (None, None);
        loop {
            if let Some(result) = pending.within(self.patience / 24) {
                self.answered(call);
                return result;
            }
            let earlier = self.given_up.lock().clone();
            let has_stopped =
                self.pulse.as_ref().is_some_and(|pulse| pulse.stillness(&mut beat) > self.patience);
            let is_hung =
                has_stopped || self.is_overdue(call, started) || self.is_silent(started, &mut probe);
            let Some(stuck) = earlier.or_else(|| is_hung.then(|| self.lifeline.cut(&hung()))?) else {
                continue;
            };
            let mut ticket = ticket.0.lock();
            if !ticket.0 {
                stuck.0.lock().0 += 1;
                ticket.1 = Some(stuck.clone());
            }
            *self.given_up.lock() = Some(stuck);
            self.is_given_up.store(true, Relaxed);
            return Err(hung());
        }
    }

    fn is_overdue(&self, call: Call, started: Instant) -> bool {
        // A read in the idle class waits for other programs too.
        let patience = self.patience * if call == Call::Settle || background::has_idle_io() { 6 } else { 1 };
        started.elapsed() > patience + Duration::from_secs(self.unsynced.load(Relaxed) / SLOWEST)
    }

    /// Whether the store has not even told its room, in the second half of the patience.
    fn is_silent(&self, started: Instant, probe: &mut Option<(Instant, Pending<()>)>) -> bool {
        if probe.is_none() && started.elapsed() > self.patience / 2 {
            let root = self.root.clone();
            *probe =
                workers::start(move || root.space().map(drop)).ok().map(|pending| (Instant::now(), pending));
        }
        let Some((asked, pending)) = probe else { return false };
        let Some(answer) = pending.within(Duration::ZERO) else { return asked.elapsed() > self.patience / 2 };
        *probe = None;
        answer.is_err()
    }

    fn synced(&self, bytes: u64) {
        let _ = self.unsynced.fetch_update(Relaxed, Relaxed, |unsynced| Some(unsynced.saturating_sub(bytes)));
    }

    fn close(&self, file: Arc<dyn File>) {
        if self.is_local && !self.is_given_up.load(Relaxed) {
            return drop(file);
        }
        // Held here too, or a call that is refused would close it on this thread.
        let held = Arc::new(Mutex::new(Some(file)));
        let taken = held.clone();
        let _ = self.run(Call::Sync, move || {
            let file = taken.lock().take();
            drop(file);
            Ok(())
        });
        let (file, stuck) = (held.lock().take(), self.given_up.lock().clone());
        if let (Some(file), Some(stuck)) = (file, stuck) {
            stuck.leave(file);
        }
    }
}
