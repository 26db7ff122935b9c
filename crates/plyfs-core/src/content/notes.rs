//! The notes that say, after a crash, which files were in flight.
//!
//! Syncing each file before its length is sealed would be slow. So time is cut into *periods*, and a seal may name
//! the period in which its pages were written. A period's note is durable before any seal names it, and is removed
//! only once the child has made everything durable. Such a seal therefore binds, unless its note is still there.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};

use super::BlockCodec;
use super::keys::own_directory;
use super::note::{Note, Period};
use crate::{Access, Errno, Error, KeyId, Node, Ply, Result, Ring};

const DIRECTORY: &str = "notes";
/// How long a look at the notes is trusted. A sync client may bring another device's, or take them away.
const TRUSTED: Duration = Duration::from_secs(1);

/// What has become of a period.
pub(super) enum Standing {
    /// It is this process's, so nothing that was written in it is lost, though it may not be durable.
    Open(Arc<Note>),
    /// Its note was left by a crash, or belongs to a writer elsewhere. What was written in it may be incomplete.
    Broken(Arc<Note>),
    /// All that was written in it is durable.
    Ended,
}

/// Keeps a period from ending.
pub(super) type Entered<'a> = MappedRwLockReadGuard<'a, Period>;

pub(super) struct Notes {
    child: Arc<dyn Ply>,
    ring: Arc<Ring<dyn BlockCodec>>,
    /// The period that each key's writes go into.
    current: RwLock<Vec<Current>>,
    /// Those, and the periods that are beginning or ending.
    open: Mutex<Vec<Arc<Note>>>,
    /// Held while a period begins, so that a key gets only one.
    beginning: Mutex<()>,
    broken: Mutex<HashMap<KeyId, Look>>,
    has_warned: AtomicBool,
}

struct Current {
    note: Arc<Note>,
    is_used: AtomicBool,
}

struct Look {
    at: Instant,
    notes: Vec<Arc<Note>>,
}

impl Notes {
    pub(super) fn new(child: Arc<dyn Ply>, ring: Arc<Ring<dyn BlockCodec>>) -> Self {
        let (current, open, beginning, broken, has_warned) = Default::default();
        Self { child, ring, current, open, beginning, broken, has_warned }
    }

    /// The key's current period, if it has one. Enter no other while holding the result.
    pub(super) fn current(&self, key: KeyId) -> Option<Entered<'_>> {
        let all = self.current.read();
        let index = all.iter().position(|current| current.note.key == key)?;
        all[index].is_used.store(true, Ordering::Relaxed);
        Some(RwLockReadGuard::map(all, |all| &all[index].note.period))
    }

    /// Gives the key a current period. If its note cannot be written, as on a full disk, the caller has to sync.
    pub(super) fn begin(&self, key: KeyId) {
        let _beginning = self.beginning.lock();
        if self.current(key).is_none() {
            let next = self.write_note(key);
            self.current.write().extend(next);
        }
    }

    fn write_note(&self, key: KeyId) -> Option<Current> {
        let written = self.directory(key, Access::Write).and_then(|directory| {
            let note = Arc::new(Note::draw(key, &*self.ring.get(key)?, directory)?);
            // First, or a look at the directory would take it for a crash's.
            self.open.lock().push(note.clone());
            note.create().inspect_err(|_| self.close(&note))?;
            Ok(Current { note, is_used: AtomicBool::new(false) })
        });
        let warn = |error: &Error| {
            if !self.has_warned.swap(true, Ordering::Relaxed) {
                log::warn!("cannot note which files are in flight, so each is synced instead: {error}");
            }
        };
        written.inspect_err(warn).ok()
    }

    fn directory(&self, key: KeyId, access: Access) -> Result<Arc<dyn Node>> {
        own_directory(&*self.child, key, DIRECTORY, access)
    }

    fn close(&self, note: &Arc<Note>) {
        self.open.lock().retain(|open| !Arc::ptr_eq(open, note));
    }

    /// Whether any period is current.
    pub(super) fn is_active(&self) -> bool {
        !self.current.read().is_empty()
    }

    /// Ends the current periods, by making all that the child holds durable. With `go_on`, each that has been used
    /// gets a successor first, so that no writer waits. Only one call may be under way.
    pub(super) fn end_periods(&self, go_on: bool) -> Result<()> {
        let ending = {
            let _beginning = self.beginning.lock();
            let is_busy = |current: &&Current| go_on && current.is_used.load(Ordering::Relaxed);
            let busy: Vec<_> = self.current.read().iter().filter(is_busy).map(|busy| busy.note.key).collect();
            let next = busy.into_iter().filter_map(|key| self.write_note(key)).collect();
            std::mem::replace(&mut *self.current.write(), next)
        };
        let is_idle = go_on && !ending.iter().any(|current| current.is_used.load(Ordering::Relaxed));
        let settled = if is_idle { Ok(()) } else { self.child.settle() };
        for Current { note, .. } in &ending {
            // A note that stays is broken from now on. Nobody may find it neither open nor broken.
            let removed = settled.clone().and_then(|()| note.remove());
            let mut broken = self.broken.lock();
            if removed.is_err() {
                broken.remove(&note.key);
            }
            self.close(note);
        }
        settled?;
        // A note that came back after a power cut would only cost a recovery, but the child is to be left clean.
        if ending.is_empty() || (go_on && !is_idle) { Ok(()) } else { self.child.settle() }
    }

    pub(super) fn standing(&self, key: KeyId, period: Period) -> Result<Standing> {
        let is_it = |note: &&Arc<Note>| (note.key, note.period) == (key, period);
        if let Some(note) = self.open.lock().iter().find(is_it) {
            return Ok(Standing::Open(note.clone()));
        }
        Ok(self.broken(key)?.iter().find(is_it).cloned().map_or(Standing::Ended, Standing::Broken))
    }

    /// The key's notes that are not this process's.
    pub(super) fn broken(&self, key: KeyId) -> Result<Vec<Arc<Note>>> {
        let mut broken = self.broken.lock();
        let earlier = broken.get(&key);
        if let Some(look) = earlier.filter(|look| look.at.elapsed() < TRUSTED) {
            return Ok(look.notes.clone());
        }
        let notes = match self.look(key, earlier.map_or(&[], |look| &look.notes)) {
            // With no note, every seal binds. So hiding the notes from a reader gains nothing.
            Err(error) if error.is_damage() || is_absence(&error) => Vec::new(),
            notes => notes?,
        };
        broken.insert(key, Look { at: Instant::now(), notes: notes.clone() });
        Ok(notes)
    }

    fn look(&self, key: KeyId, known: &[Arc<Note>]) -> Result<Vec<Arc<Note>>> {
        let (directory, codec) = (self.directory(key, Access::Read)?, self.ring.get(key)?);
        let names: Vec<OsString> = directory.list()?.into_iter().map(|entry| entry.name).collect();
        let open = self.open.lock().clone();
        let mut notes = Vec::new();
        for name in names.iter().filter(|name| open.iter().all(|note| note.name() != *name)) {
            let Some(note) = Note::parse(key, &*codec, &directory, name.as_bytes())? else { continue };
            let known = known.iter().find(|known| known.name() == name).cloned();
            let note = known.unwrap_or_else(|| Arc::new(note));
            notes.extend(note.read()?.then_some(note));
        }
        Ok(notes)
    }

    /// Removes broken notes whose files have all been recovered, durably.
    pub(super) fn discard(&self, notes: &[Arc<Note>]) -> Result<()> {
        let removed = notes.iter().try_for_each(|note| note.remove());
        self.broken.lock().clear();
        removed.and_then(|()| self.child.settle())
    }
}

fn is_absence(error: &Error) -> bool {
    [Errno::NOENT, Errno::NOTDIR, Errno::ACCESS, Errno::OPNOTSUPP].contains(&error.errno())
}
