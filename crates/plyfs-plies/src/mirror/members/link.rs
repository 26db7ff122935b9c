//! One connection to a member. A member that returns has a new one, so nothing of the old is used again.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::HashSet;
use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Error, File, Node, PAGE, Ply, Result, Vitals, background, tree};
use plyfs_crypto::Key;
use xxhash_rust::xxh3::xxh3_64;

use super::state::{self, Resyncing, State, is_state_file};
use crate::faults::is_unreadable;
use crate::mirror::Setup;
use crate::mirror::changelog::{History, Log, LogFiles, Path, Segment};
use crate::mirror::quarantine::Quarantine;

/// So many differences are told apart.
const DIFFERENCES_MAX: usize = 10_000;

/// What makes a state or a log this mirror's.
pub(super) struct Identity {
    pub(super) volume: [u8; 16],
    pub(super) level: u8,
    pub(super) access: Access,
    stack_key: Arc<OnceLock<Key>>,
    key: OnceLock<Key>,
}

impl Identity {
    pub(super) fn new(setup: &Setup) -> Arc<Self> {
        let Setup { volume, level, access, .. } = *setup;
        Arc::new(Self { volume, level, access, stack_key: setup.stack_key.clone(), key: OnceLock::new() })
    }

    fn state_key(&self) -> Result<&Key> {
        let locked = || Error::new(Errno::NOKEY, "a mirror is not written to while its volume is locked");
        self.stack_key.get().ok_or_else(locked)
    }

    /// That of the logs.
    pub(super) fn key(&self) -> Result<&Key> {
        let stack_key = self.state_key()?;
        Ok(self.key.get_or_init(|| stack_key.subkey("mirror log")))
    }
}

pub(super) fn tag_of(name: &str) -> u64 {
    xxh3_64(name.as_bytes())
}

pub struct Link {
    pub id: u64,
    pub name: String,
    /// What states call the member.
    pub tag: u64,
    pub ply: Arc<dyn Ply>,
    pub vitals: Vitals,
    identity: Arc<Identity>,
    state_file: Mutex<StateFile>,
    is_being_probed: AtomicBool,
    /// The hashes of the paths at which it has been found to differ from the others.
    differences: Mutex<HashSet<u64>>,
}

struct StateFile {
    node: Arc<dyn Node>,
    file: Arc<dyn File>,
    /// That of the last state that was read or written.
    sequence: u64,
    /// Whether a later one has been tried, and may have been written.
    is_unsure: bool,
    /// Whether the directory has conflict copies of the file, which go at the next write.
    has_copies: bool,
}

fn missing(why: &str) -> Error {
    Error::new(Errno::NOENT, why)
}

impl Link {
    fn new(name: &str, ply: Arc<dyn Ply>, identity: Arc<Identity>, state_file: StateFile) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let (id, tag, vitals) = (NEXT.fetch_add(1, Ordering::Relaxed), tag_of(name), ply.vitals());
        let (state_file, (is_being_probed, differences)) = (Mutex::new(state_file), Default::default());
        Arc::new(Self {
            id,
            name: name.into(),
            tag,
            ply,
            vitals,
            identity,
            state_file,
            is_being_probed,
            differences,
        })
    }

    /// Reads a member's state. With none it is missing, never empty: an unmounted disk looks like an empty folder.
    pub(super) fn open(name: &str, ply: Arc<dyn Ply>, identity: Arc<Identity>) -> Result<(Arc<Self>, State)> {
        let (own, key) = (state::file_name(identity.level), identity.state_key().ok());
        let find = || {
            ply.private(Access::Read).and_then(|private| Ok((private.lookup(own.as_ref())?.node, private)))
        };
        let (node, private) =
            tree::optional(find())?.ok_or_else(|| missing("it holds none of the volume"))?;
        let file = node.open(identity.access)?;
        let mut state = State::read(&*file, key)?.ok_or_else(|| missing("its state file is damaged"))?;
        let is_this = |state: &State| {
            (state.volume, state.member) == (identity.volume, tag_of(name))
                && (state.released.is_some() || state.level == identity.level)
        };
        if !is_this(&state) {
            return Err(Error::new(Errno::XDEV, "another store is in its place"));
        }
        if identity.access == Access::Write {
            // A kill may have left the newer slot in the cache, and from now on it is relied on.
            file.sync(false)?;
        }
        // Only its log knows how far an open segment got.
        let has_lost_cache = state.cache.is_none() || state.cache != ply.vitals().cache;
        for open in state.history.segments.iter_mut().filter(|segment| segment.closing.is_none()) {
            (open.len, open.has_linked_change) = (None, true);
            open.is_lossy |= has_lost_cache;
        }
        for entry in private
            .list()?
            .iter()
            .filter(|entry| is_state_file(&entry.name, identity.level) && entry.name != *own)
        {
            let copy = State::read(&*private.lookup(&entry.name)?.node.open(Access::Read)?, key)?;
            copy.filter(is_this).into_iter().for_each(|copy| state.join(&copy));
        }
        let has_copies = !state.forks.is_empty();
        let state_file = StateFile { node, file, sequence: state.sequence, is_unsure: false, has_copies };
        Ok((Self::new(name, ply, identity, state_file), state))
    }

    /// Gives a member a new state file with all its room, so that a full disk cannot stop a later write.
    pub(super) fn enrol(
        name: &str,
        ply: Arc<dyn Ply>,
        identity: Arc<Identity>,
        (history, resyncing): (&History, Option<Resyncing>),
    ) -> Result<Arc<Self>> {
        let (private, own) = (ply.private(Access::Write)?, state::file_name(identity.level));
        let file = tree::open_or_create(&*private, &own)?;
        file.set_len(0)?;
        file.write_at(0, &[0; 3 * PAGE])?;
        file.sync(true)?;
        private.sync_entries()?;
        let node = private.lookup(own.as_ref())?.node;
        let link = Self::new(
            name,
            ply,
            identity,
            StateFile { node, file, sequence: 0, is_unsure: false, has_copies: false },
        );
        link.write(&mut link.state_file.lock(), history, resyncing)?;
        Ok(link)
    }

    /// Whether the member is well, and nothing else has written its state. One that has failed a call may just have a
    /// bad sector.
    pub fn probe(&self) -> Result<()> {
        let check = || self.check(&self.state_file.lock());
        background::prompt_io(|| {
            check().or_else(|error| if is_unreadable(&error) { check() } else { Err(error) })
        })
    }

    fn check(&self, own: &StateFile) -> Result<()> {
        if own.node.attr()?.links == 0 {
            return Err(Error::new(Errno::NODEV, "its files have been deleted or replaced from outside"));
        }
        let found = State::read(&*own.file, self.identity.state_key().ok())?.map(|state| state.sequence);
        let is_expected = |sequence: u64| {
            sequence == own.sequence || (own.is_unsure && sequence == own.sequence.wrapping_add(1))
        };
        // Object stores let a reader in beside the writer.
        if found.is_some_and(is_expected) || self.identity.access == Access::Read {
            return Ok(());
        }
        Err(Error::new(Errno::NODEV, "its state file has been changed from outside"))
    }

    /// Writes the member's state, durably.
    pub fn save(&self, history: &History, resyncing: Option<Resyncing>) -> Result<()> {
        let mut own = self.state_file.lock();
        self.check(&own)?;
        self.write(&mut own, history, resyncing)
    }

    fn write(&self, own: &mut StateFile, history: &History, resyncing: Option<Resyncing>) -> Result<()> {
        let (Identity { volume, level, .. }, sequence) = (&*self.identity, own.sequence.wrapping_add(1));
        let (member, cache, mut history) = (self.tag, self.vitals.cache, history.clone());
        state::fit(&mut history);
        let state = State {
            sequence,
            volume: *volume,
            level: *level,
            member,
            cache,
            resyncing,
            history,
            ..State::default()
        };
        own.is_unsure = true;
        state.write(&*own.file, self.identity.state_key()?)?;
        (own.sequence, own.is_unsure) = (sequence, false);
        if own.has_copies && resyncing.is_none() {
            let (private, name) = (self.ply.private(Access::Write)?, state::file_name(*level));
            let mut copies = private
                .list()?
                .into_iter()
                .filter(|entry| is_state_file(&entry.name, *level) && entry.name != *name);
            copies.try_for_each(|copy| private.unlink(&copy.name))?;
            own.has_copies = false;
        }
        Ok(())
    }

    pub fn read_log(&self, segment: &Segment) -> Result<Log> {
        let files = tree::optional(LogFiles::of(&*self.ply, self.identity.level, Access::Read))?;
        files.map_or(Ok(Log::default()), |files| files.read(self.identity.key()?, segment))
    }

    /// Deletes the logs that `history`, which its state holds, does not name.
    pub fn sweep_logs(&self, history: &History) {
        // A failure leaves a file too many or a spare too few, until the next time.
        let files = LogFiles::of(&*self.ply, self.identity.level, Access::Write);
        let _ = files.and_then(|files| files.sweep(&history.segments));
    }

    /// Says whether no other report is waiting for it to answer.
    pub fn begin_probe(&self) -> bool {
        !self.is_being_probed.swap(true, Ordering::AcqRel)
    }

    pub fn end_probe(&self) {
        self.is_being_probed.store(false, Ordering::Release);
    }

    pub fn quarantine(&self) -> Quarantine<'_> {
        Quarantine { member: &*self.ply, level: self.identity.level }
    }

    /// Notes whether it differs from the others at `path`.
    pub fn set_differs(&self, path: Option<Path>, differs: bool) {
        let (hash, mut all) = (path.map_or(0, |path| path.checksum()), self.differences.lock());
        if !differs {
            all.remove(&hash);
        } else if all.len() < DIFFERENCES_MAX && all.insert(hash) && all.len() == 1 {
            log::warn!(
                "store `{}` differs from the others: it is damaged, or was changed from outside; run `plyfs check --repair`",
                self.name
            );
        }
    }

    pub fn differences(&self) -> u64 {
        self.differences.lock().len() as u64
    }

    pub fn forget_differences(&self) {
        self.differences.lock().clear();
    }
}
