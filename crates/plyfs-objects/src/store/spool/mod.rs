//! The spool: puts and deletes that the store has not taken yet, in a folder on this device.
//!
//! While nothing waits, a call goes straight to the store, and comes here only if the store fails. While something
//! waits, later calls line up behind it. Reads and listings show the store as it will be.
//!
//! A tree puts a commit after its packs, and a checkpoint before it deletes what that replaces. The calls are sent in
//! their order, so the store holds a whole state wherever sending stops. Packs may go early, since they mean nothing
//! until a commit names them.
//!
//! One process writes, under a lock on the folder. Others may read beside it.

mod aside;
mod queue;
mod send;
mod take;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use plyfs_core::{Access, Errno, Error, Result, Space};

use self::queue::{Action, Entry, Queue};
use super::{Area, Name, Put, Reach, Roles, Store, clip, disk};

/// A writer that is ending may hold the lock for so long.
const HANDOVER: Duration = Duration::from_secs(2);

/// What a put waits for while the store answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Await {
    /// The store.
    #[default]
    Store,
    /// Only the spool.
    Spool,
}

/// What waits in a spool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// The objects that exist nowhere else.
    pub objects: u64,
    /// Their bytes.
    pub bytes: u64,
    /// Whether they change any file. Some commits only say that a writer has begun or ended.
    pub has_changes: bool,
    /// Why the last attempt to send has failed.
    pub trouble: Option<String>,
    /// Whether that is because the store is full.
    pub is_full: bool,
}

/// A store that takes puts and deletes also while it is away.
pub struct Spool(Arc<Shared>);

struct Shared {
    store: Arc<dyn Store>,
    roles: Arc<dyn Roles>,
    folder: PathBuf,
    access: Access,
    state: Mutex<State>,
    /// Signals any change of the state.
    changed: Condvar,
    /// Held while sending, and taken before `state`.
    sending: Mutex<()>,
}

#[derive(Default)]
struct State {
    queue: Queue,
    /// A writer has it until it is closed.
    lock: Option<File>,
    /// Whether a thread sends.
    is_started: bool,
    /// Whether that thread is to try now, whatever went wrong last time.
    is_urged: bool,
    is_bypassed: bool,
    /// From when on a put waits only for the spool.
    hurried: Option<Instant>,
    /// Whether the store has shown, since it last failed, that it holds the tree.
    is_recognised: bool,
    /// Whether it has been seen not to hold the tree, so that no call goes straight to it.
    is_distrusted: bool,
    /// Whether a commit has given up waiting for its turn.
    is_behind: bool,
    /// Whether the store has had no room even for a commit, and none of the reserve has been given up since.
    needs_reserve: bool,
    /// How many callers are in [`Spool::taking_all`].
    taking_all: usize,
    /// See [`Spool::expect_bare`].
    bare: Option<Name>,
    trouble: Option<Error>,
    /// A commit that cannot be read. Nothing after it counts.
    damaged: Option<Entry>,
}

impl State {
    fn is_hurried(&self) -> bool {
        self.hurried.is_some_and(|since| since <= Instant::now())
    }

    fn is_full(&self) -> bool {
        self.trouble.as_ref().is_some_and(|error| error.is(Errno::NOSPC))
    }
}

impl Spool {
    /// Makes the folder if need be, and takes over what waits in it. `EBUSY` for a second writer.
    pub fn open(
        store: Arc<dyn Store>,
        roles: Arc<dyn Roles>,
        folder: &Path,
        access: Access,
        awaits: Await,
    ) -> Result<Self> {
        let state =
            Mutex::new(State { hurried: (awaits == Await::Spool).then(Instant::now), ..State::default() });
        let (changed, sending) = Default::default();
        let shared = Shared { store, roles, folder: folder.into(), access, state, changed, sending };
        disk::make_folder(folder).map_err(|error| shared.failed(error))?;
        if access == Access::Write {
            shared.state.lock().lock = Some(shared.lock()?);
        }
        shared.take_over().map_err(|error| shared.failed(error))?;
        Ok(Self(Arc::new(shared)))
    }

    /// Whether anything may wait in the spool in `folder`.
    pub fn has_backlog(folder: &Path) -> bool {
        fs::read_dir(folder)
            .map_or_else(|error| error.kind() != io::ErrorKind::NotFound, |mut files| files.next().is_some())
    }

    /// Where the spool in `folder` keeps what cannot be sent.
    pub fn kept_in(folder: &Path) -> PathBuf {
        folder.with_extension("kept")
    }

    /// Says whether the spool takes nothing new, for a group that must hear of an outage. A call then fails unless
    /// all that waits can be sent before it.
    pub fn bypass(&self, is_bypassed: bool) {
        self.0.state.lock().is_bypassed = is_bypassed;
    }

    /// From now on a thread of a writer's sends what waits, whenever the store takes it.
    pub fn start(&self) -> Result<()> {
        let (shared, mut state) = (self.0.clone(), self.0.state.lock());
        if state.lock.is_some() && !state.is_started {
            plyfs_core::threads::spawn("plyfs-spool", move || shared.keep_sending())?;
            state.is_started = true;
        }
        Ok(())
    }

    /// Tries once to send all that waits.
    pub fn send(&self) -> Result<()> {
        self.0.send()
    }

    /// On a full store, waits until the packs whose deletion waits here are gone, and what then fits has followed.
    pub(crate) fn await_room(&self) {
        let state = self.0.state.lock();
        let (is_full, frees) = (state.is_full(), state.queue.all().any(|entry| entry.frees_pack()));
        drop(state);
        match is_full {
            // The failure is noted.
            true if frees => _ = self.0.send(),
            // The sender may have got to the deletes first.
            true => drop(self.0.sending.lock()),
            false => {}
        }
    }

    /// From `when` on, acts as with [`Await::Spool`]. A pack that is still on its way then goes into the spool too.
    pub fn hurry(&self, when: Instant) {
        self.0.state.lock().hurried.get_or_insert(when);
        self.0.changed.notify_all();
    }

    /// Runs `work` while the spool takes what a full store refuses, and uses up its disk for that. It is for bytes that
    /// were accepted earlier, and would otherwise be lost.
    pub fn taking_all<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.state.lock().taking_all += 1;
        let outcome = work();
        self.0.state.lock().taking_all -= 1;
        outcome
    }

    /// Sends nothing more until the store shows that it holds the tree. Returns why.
    pub(crate) fn distrust_store(&self) -> Error {
        let mut state = self.0.state.lock();
        (state.is_recognised, state.is_distrusted) = (false, true);
        send::unrecognised()
    }

    /// Says that the next commit, which has this name, changes no file.
    pub(crate) fn expect_bare(&self, name: Name) {
        self.0.state.lock().bare = Some(name);
    }

    /// Makes no request.
    pub fn backlog(&self) -> Backlog {
        self.0.follow();
        let state = self.0.state.lock();
        Backlog {
            objects: state.queue.all().filter(|entry| entry.action != Action::Delete).count() as u64,
            bytes: state.queue.bytes,
            has_changes: state.queue.all().any(|entry| entry.action != Action::Delete && !entry.is_bare),
            trouble: state.trouble.as_ref().map(Error::to_string),
            is_full: state.is_full(),
        }
    }

    /// Whether the store has taken every call so far. It makes no request.
    pub fn is_drained(&self) -> bool {
        self.0.follow();
        let state = self.0.state.lock();
        state.queue.is_empty() && state.damaged.is_none()
    }

    /// Lets the next writer in. Later puts and deletes fail.
    pub fn close(&self) {
        self.0.state.lock().lock = None;
        self.0.changed.notify_all();
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shared {
    fn failed(&self, error: io::Error) -> Error {
        let is_full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        let errno = if is_full { Errno::NOSPC } else { Errno::IO };
        Error::new(errno, format!("cannot use the spool in {:?}: {error}", self.folder))
    }

    fn lock(&self) -> Result<File> {
        let (folder, start) = (disk::open(&self.folder).map_err(|error| self.failed(error))?, Instant::now());
        loop {
            match folder.try_lock() {
                Ok(()) => return Ok(folder),
                Err(fs::TryLockError::Error(error)) => return Err(self.failed(error)),
                Err(_) if start.elapsed() > HANDOVER => {
                    return Err(Error::new(Errno::BUSY, "another process of this device is writing to it"));
                }
                Err(_) => std::thread::sleep(Duration::from_millis(20)),
            }
        }
    }

    fn is_bypassed(&self) -> bool {
        self.state.lock().is_bypassed
    }

    /// Lets a reader see what the writer has added and sent.
    fn follow(&self) {
        if self.access == Access::Write {
            return;
        }
        let Ok((mut queue, _)) = Queue::scan(&self.folder, &*self.roles) else { return };
        let mut state = self.state.lock();
        state.damaged = state.damaged.filter(|damaged| queue.named(&damaged.name).any(|it| it == *damaged));
        let unusable = state.damaged.map(|damaged| queue.onwards(&damaged));
        unusable.iter().flatten().for_each(|entry| queue.remove(entry));
        state.queue = queue;
    }

    /// `None` if the store has the say.
    fn get_waiting(&self, name: &Name, range: Range<usize>) -> Option<Result<Vec<u8>>> {
        let entry = self.state.lock().queue.named(name).next_back()?;
        if entry.action == Action::Delete {
            return Some(Err(Errno::NOENT.into()));
        }
        match disk::open(&entry.path(&self.folder)) {
            // It has just been sent.
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            file => Some(
                file.and_then(|file| disk::read_range(&file, clip(range, entry.len)))
                    .map_err(|error| self.failed(error)),
            ),
        }
    }

    fn list(&self, area: Area, list: impl FnOnce() -> Result<Vec<Name>>) -> Result<Vec<Name>> {
        // First, or an object that is sent in between would be in neither.
        self.follow();
        let waiting: Vec<_> = self.state.lock().queue.all().filter(|entry| entry.name.1 == area).collect();
        if waiting.is_empty() {
            return list();
        }
        let mut names = BTreeSet::from_iter(list()?);
        for entry in waiting {
            if entry.action == Action::Delete {
                names.remove(&entry.name)
            } else {
                names.insert(entry.name)
            };
        }
        Ok(names.into_iter().collect())
    }
}

impl Store for Spool {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.0.call(Action::Put(how), name, bytes)
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        let waiting = || self.0.get_waiting(name, range.clone());
        waiting().unwrap_or_else(|| {
            self.0.store.get(name, range.clone()).or_else(|error| {
                self.0.follow();
                waiting().unwrap_or(Err(error))
            })
        })
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.0.call(Action::Delete, name, &[])
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.0.list(Area::Flat, || self.0.store.list())
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.0.list(Area::Log, || self.0.store.list_log())
    }

    fn is_away(&self) -> bool {
        let is_refused = self.0.state.lock().trouble.as_ref().is_some_and(|error| !error.is(Errno::NOSPC));
        is_refused || self.0.store.is_away()
    }

    fn space(&self) -> Option<Space> {
        self.0.store.space()
    }

    fn reach(&self) -> Reach {
        self.0.store.reach()
    }

    fn sizes(&self) -> crate::Sizes {
        self.0.store.sizes()
    }
}
