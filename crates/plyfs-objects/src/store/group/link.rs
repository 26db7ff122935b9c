//! One member while it is in use: its connection, its calls under way, and how it is doing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use plyfs_core::health::{Condition, MemberHealth, Progress};
use plyfs_core::{Errno, Error, Result};
use plyfs_crypto::ObjectKeys;

use super::connection::Connection;
use super::plan::{Connect, Member};
use crate::crew::Crew;
use crate::store::Reach;

const THREADS: usize = 8;
/// A local store that finishes no call for so long hangs. A server's own client says when that is away.
const HUNG: Duration = Duration::from_secs(12);
/// So many bytes, and so many calls, may wait for a slow member. It misses the rest, and is resynced.
const MOST_OVERDUE: (usize, usize) = (64 << 20, 256);
/// A local disk that has answered so lately is read without a thread.
const BURST: Duration = Duration::from_millis(100);
/// The pauses between attempts to connect are a tenth of the absence so far, within these bounds.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

/// What a call does, and so what its failure means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Get,
    List,
    Hold,
    /// A put of so many bytes of a pack.
    Content(usize),
    /// Any other change. It follows the calls that were not waited for, as a commit has to follow its packs.
    Ordered(usize),
}

impl Kind {
    pub fn is_change(self) -> bool {
        matches!(self, Self::Content(_) | Self::Ordered(_))
    }

    fn side(self) -> usize {
        usize::from(!matches!(self, Self::Get | Self::List))
    }

    fn bytes(self) -> usize {
        if let Self::Content(bytes) | Self::Ordered(bytes) = self { bytes } else { 0 }
    }
}

pub type Call<T> = Box<dyn FnOnce(&Arc<Connection>) -> Result<T> + Send>;

pub struct Link {
    pub name: String,
    pub reach: Reach,
    pub is_masked: bool,
    keys: Arc<ObjectKeys>,
    crew: Crew,
    state: Mutex<State>,
    /// Signals the end of a call, or of an attempt to connect.
    changed: Condvar,
}

struct State {
    connect: Connect,
    is_local_disk: bool,
    connection: Option<Arc<Connection>>,
    /// Why it is not connected, or is away.
    error: Option<Error>,
    has_failed: bool,
    absent_since: Instant,
    tried: Option<Instant>,
    is_connecting: bool,
    /// The calls under way, by ticket. One that nobody waits for has the time by which it would still be prompt.
    calls: BTreeMap<u64, (Kind, Option<Instant>)>,
    tickets: u64,
    /// When a call last ended, or one began after a pause.
    moved: Instant,
    /// At reading, and at writing. A store that lists at once may still be slow to take a pack.
    is_slow: [bool; 2],
    standing: Standing,
}

/// What a member is known to hold.
#[derive(Default)]
pub struct Standing {
    /// How often it has been found to lack something, and how many of those a resync has made good.
    pub missed: u64,
    pub resynced: u64,
    /// Whether a resync has compared all that it holds.
    pub is_surveyed: bool,
    /// Whether this writer has given it the flag that says so.
    pub is_flagged: bool,
    /// Whether a scrub has found it behind, which its history need not show.
    pub lacks_packs: bool,
    /// Whether the others go on though it has no room.
    pub is_full: bool,
    pub progress: Option<Progress>,
    pub copied: u64,
}

impl State {
    fn overdue(&self) -> impl Iterator<Item = (u64, Kind)> {
        self.calls.iter().filter(|(_, (_, by))| by.is_some()).map(|(&ticket, &(kind, _))| (ticket, kind))
    }

    fn disconnect(&mut self, error: Error, has_failed: bool) -> Option<Arc<Connection>> {
        (self.error, self.has_failed, self.absent_since) = (Some(error), has_failed, Instant::now());
        self.standing.is_surveyed = false;
        self.connection.take()
    }
}

impl Link {
    pub fn new(member: &Member, keys: ObjectKeys, is_masked: bool, has_threads: bool) -> Self {
        let state = State {
            connect: member.connect.clone(),
            is_local_disk: member.is_local_disk,
            connection: None,
            error: None,
            has_failed: false,
            absent_since: Instant::now(),
            tried: None,
            is_connecting: false,
            calls: BTreeMap::new(),
            tickets: 0,
            moved: Instant::now(),
            is_slow: [false; 2],
            standing: Standing::default(),
        };
        Self {
            name: member.name.clone(),
            reach: member.reach,
            is_masked,
            keys: Arc::new(keys),
            crew: Crew::lingering("plyfs-member", if has_threads { THREADS } else { 0 }),
            state: Mutex::new(state),
            changed: Condvar::new(),
        }
    }

    /// Takes the way to connect from a newer plan.
    pub fn update(&self, member: &Member) {
        let mut state = self.state.lock();
        (state.connect, state.is_local_disk) = (member.connect.clone(), member.is_local_disk);
    }

    pub fn standing<T>(&self, with: impl FnOnce(&mut Standing) -> T) -> T {
        with(&mut self.state.lock().standing)
    }

    pub fn connection(&self) -> Option<Arc<Connection>> {
        self.state.lock().connection.clone()
    }

    /// The connection, if a read may use it on the caller's own thread. That caller then [says so](Self::answered).
    pub fn connection_in_burst(&self) -> Option<Arc<Connection>> {
        let state = self.state.lock();
        state.connection.clone().filter(|_| {
            state.is_local_disk && state.overdue().next().is_none() && state.moved.elapsed() < BURST
        })
    }

    pub fn answered(&self) {
        let mut state = self.state.lock();
        if state.overdue().next().is_none() {
            state.moved = Instant::now();
        }
    }

    fn hangs(&self, state: &State) -> bool {
        self.reach == Reach::Local && !state.calls.is_empty() && state.moved.elapsed() > HUNG
    }

    pub fn is_connected(&self) -> bool {
        self.state.lock().connection.is_some()
    }

    /// Whether its store is connected and not known to be away.
    pub fn is_there(&self) -> bool {
        self.connection().is_some_and(|connection| !connection.store.is_away())
    }

    /// Whether it is there, and does not hang.
    pub fn answers(&self) -> bool {
        let hangs = self.hangs(&self.state.lock());
        !hangs && self.is_there()
    }

    /// Whether such a call is likely to be late.
    pub fn is_slow(&self, kind: Kind) -> bool {
        let state = self.state.lock();
        state.is_slow[kind.side()] || state.overdue().next().is_some()
    }

    pub fn is_clogged(&self) -> bool {
        let state = self.state.lock();
        let (bytes, calls) = state.overdue().fold((0, 0), |sum, (_, kind)| (sum.0 + kind.bytes(), sum.1 + 1));
        bytes > MOST_OVERDUE.0 || calls > MOST_OVERDUE.1 || self.hangs(&state)
    }

    /// Why it is not there.
    pub fn absence(&self) -> Error {
        self.state.lock().error.clone().unwrap_or_else(|| Error::new(Errno::IO, "it does not answer"))
    }

    /// Starts to connect if it is not, unless that was tried within `pause`, or by default too lately.
    pub fn connect(self: &Arc<Self>, pause: Option<Duration>) {
        let mut state = self.state.lock();
        let pause = pause.unwrap_or((state.absent_since.elapsed() / 10).clamp(PAUSES[0], PAUSES[1]));
        if state.connection.is_some()
            || state.is_connecting
            || state.tried.is_some_and(|it| it.elapsed() < pause)
        {
            return;
        }
        (state.is_connecting, state.tried) = (true, Some(Instant::now()));
        let (link, connect) = (self.clone(), state.connect.clone());
        drop(state);
        self.crew.run_anyhow(move || {
            let store = connect();
            drop(connect);
            let mut state = link.state.lock();
            match store {
                Ok(store) => {
                    let connection = Connection::new(store, link.keys.clone(), link.is_masked);
                    (state.connection, state.error) = (Some(Arc::new(connection)), None);
                }
                Err(error) => state.error = Some(error),
            }
            state.is_connecting = false;
            link.changed.notify_all();
        });
    }

    /// When the attempt to connect that is under way began.
    pub fn connecting_since(&self) -> Option<Instant> {
        let state = self.state.lock();
        state.tried.filter(|_| state.is_connecting)
    }

    /// Waits for that attempt.
    pub fn await_connection(&self, until: Instant) {
        self.changed.wait_while_until(&mut self.state.lock(), |state| state.is_connecting, until);
    }

    /// Lets go of the store.
    pub fn release(&self) {
        let _connection = self.state.lock().disconnect(Error::new(Errno::NODEV, "it was let go of"), false);
    }

    /// Waits for the changes under way, for as long as they make progress.
    pub fn flush(&self) {
        // Not for later ones, of which a busy writer always has some.
        let later = self.state.lock().tickets;
        while self.state.lock().calls.range(..later).any(|(_, (kind, _))| kind.is_change()) && self.answers()
        {
            self.changed.wait_for(&mut self.state.lock(), Duration::from_millis(50));
        }
    }

    /// Starts a call, and returns its ticket. Without a connection it does nothing.
    pub fn start<T: 'static>(
        self: &Arc<Self>,
        kind: Kind,
        call: Call<T>,
        reply: impl FnOnce(Result<T>) + Send + 'static,
    ) -> Option<u64> {
        let mut state = self.state.lock();
        let (connection, ticket) = (state.connection.clone()?, state.tickets);
        if state.calls.is_empty() {
            state.moved = Instant::now();
        }
        state.tickets += 1;
        state.calls.insert(ticket, (kind, None));
        drop(state);
        let link = self.clone();
        self.crew.run_anyhow(move || {
            let result = link.await_turn(ticket, kind, &connection).and_then(|()| call(&connection));
            link.finish(ticket, kind, connection, result.as_ref().err());
            reply(result);
        });
        Some(ticket)
    }

    fn await_turn(&self, ticket: u64, kind: Kind, connection: &Arc<Connection>) -> Result<()> {
        let mut state = self.state.lock();
        if let Kind::Ordered(_) = kind {
            let is_earlier = |(other, kind): (u64, Kind)| other < ticket && kind.is_change();
            self.changed.wait_while(&mut state, |state| state.overdue().any(is_earlier));
        }
        match state.connection.as_ref().is_some_and(|now| Arc::ptr_eq(now, connection)) {
            true => Ok(()),
            false => Err(state.error.clone().unwrap_or_else(|| Errno::IO.into())),
        }
    }

    fn finish(&self, ticket: u64, kind: Kind, connection: Arc<Connection>, error: Option<&Error>) {
        let mut state = self.state.lock();
        let by = state.calls.remove(&ticket).and_then(|(_, by)| by);
        state.moved = Instant::now();
        if kind != Kind::Hold {
            state.is_slow[kind.side()] = by.is_some_and(|by| by < Instant::now());
        }
        let is_current = state.connection.as_ref().is_some_and(|now| Arc::ptr_eq(now, &connection));
        let error = error.filter(|error| !error.is(Errno::EXIST));
        state.standing.missed += u64::from(error.is_some() && kind.is_change() && by.is_some());
        let dropped = match error.filter(|_| is_current) {
            // Its store watches for the server's return.
            Some(error) if error.is_outage() => state.error.replace(error.clone()).and(None),
            Some(error) if kind != Kind::Get && !error.is(Errno::NOSPC) => {
                log::warn!("going on without the store `{}`: {error}", self.name);
                state.disconnect(error.clone(), true)
            }
            _ => None,
        };
        drop(state);
        drop((dropped, connection));
        self.changed.notify_all();
    }

    /// Says that nobody waits for a call any more. If that ends later than `by`, the member is slow.
    pub fn give_up(&self, ticket: u64, by: Instant) {
        self.state.lock().calls.entry(ticket).and_modify(|call| call.1 = Some(by));
    }

    pub fn health(&self) -> MemberHealth {
        let (is_there, absence, state) = (self.is_there(), self.absence(), self.state.lock());
        let Standing { missed, resynced, is_full, progress, copied, .. } = state.standing;
        let (condition, reason) = match () {
            () if state.connection.is_none() && !state.has_failed => {
                (Condition::Missing, absence.to_string())
            }
            () if !is_there => (Condition::Failed, absence.to_string()),
            () if self.hangs(&state) => (Condition::Failed, "it does not answer".into()),
            () if is_full => (Condition::Failed, "it is full".into()),
            () if progress.is_some() => (Condition::CatchingUp, "it is being resynced".into()),
            () if missed != resynced => (Condition::Stale, "it lacks objects that the others have".into()),
            () if state.overdue().any(|(_, kind)| kind.is_change()) => {
                (Condition::CatchingUp, "it is slower than the others".into())
            }
            () => (Condition::Current, String::new()),
        };
        let mut health = MemberHealth::missing(self.name.clone());
        (health.condition, health.reason, health.progress, health.copied) =
            (condition, reason, progress, copied);
        health
    }
}
