//! The ply: a tree in memory, whose content goes into packs and whose changes go into commits.
//!
//! The order of writes follows from three rules. A commit names only packs that are stored, or that it carries. A
//! commit or a checkpoint is deleted only once both copies of a later checkpoint have all that it has. A pack is
//! deleted only once every device that counts has seen that no file needs it.
//!
//! Locks are taken in the order `resyncs`, `following`, `gate`, `tidying`, `ledger`, `reserve`, `state`. The last is never held
//! during a request, but it is while a local store sets room aside. A merge takes the gate late, and so only tries.

mod cache;
mod checkpoint;
mod collect;
mod commit;
mod copy_up;
mod drafts;
mod file;
mod follow;
mod full;
mod inspect;
mod keeper;
mod node;
mod outbox;
mod read;
mod register;
mod resync;
mod room;
mod session;
mod tidy;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};
use plyfs_core::{Access, Errno, Error, Kind, Node, Ply, Result};
use plyfs_crypto::Key;

use self::cache::Cache;
use self::commit::Ledger;
use self::follow::Watch;
use self::full::Asker;
pub(crate) use self::full::{RESERVE, put_reserve};
use self::node::{Held, ObjectNode, Tie};
use self::outbox::Outbox;
use self::resync::Resyncs;
use self::room::{CommitRoom, Effect};
use crate::SIZES;
use crate::crew::Crew;
use crate::device::{Device, DeviceInfo};
use crate::history::{self, Chains, Head, Layout};
use crate::pack::Pack;
use crate::store::group::Group;
use crate::store::{Area, Name, Reach, Spool, Store};
use crate::tree::{Id, PRIVATE, ROOT, Tree};
use crate::v1;
use crate::vault::{Label, Vault};

/// So many commits are read, or objects deleted, at a time.
const REQUESTS: usize = 8;

/// Is told the [heads](Status::heads) after each commit, and before the tree shows other devices' changes.
pub type Witness = Arc<dyn Fn(&[Head]) + Send + Sync>;

/// How a tree is opened.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Each device may have one writer. Readers write nothing, so no packs are kept for them.
    pub access: Access,
    /// Whether threads upload, commit, follow, tidy and read ahead. Without them only a sync commits, and only
    /// [`Objects::refresh`] follows.
    pub background: bool,
    /// Whether to go on without the commits that are lost, and to delete what crashes have left.
    pub salvage: bool,
    /// Commits that the store must still have, or have passed.
    pub remembered: Vec<Head>,
    /// Whatever keeps those.
    pub witness: Option<Witness>,
    /// Who opens it.
    pub device: Device,
    /// The same store behind a cache, through which content is read.
    pub cache: Option<Arc<dyn Store>>,
    /// The layer of the store that takes writes in an outage. Without one, `write` and `close` fail then.
    pub spool: Option<Arc<Spool>>,
    /// The group that the store is, or stands on. A writer keeps its members level.
    pub group: Option<Arc<Group>>,
    /// Where a migration from format 1 puts the commits.
    pub area: Area,
    /// Whether the writer must be the only one, as under a ply that keeps several trees alike.
    pub is_exclusive: bool,
    /// The most that a pack may take: one of the [`SIZES`], from 256 KiB up.
    pub pack_size: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            access: Access::Write,
            background: true,
            salvage: false,
            remembered: Vec::new(),
            witness: None,
            device: Device::default(),
            cache: None,
            spool: None,
            group: None,
            area: Area::Log,
            is_exclusive: false,
            pack_size: SIZES[SIZES.len() - 1],
        }
    }
}

impl Options {
    fn threads(&self, reach: Reach) -> usize {
        if self.background && reach != Reach::Local { REQUESTS } else { 1 }
    }
}

/// How a tree is doing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Its newest commits. A state that has these has all the others.
    pub heads: Vec<Head>,
    /// It grows with each commit.
    pub clock: u64,
    /// How many commits in the store wait for one that is not there.
    pub waiting: usize,
    /// The conflict copies, from the top of the tree.
    pub conflicts: Vec<PathBuf>,
    /// Whether opening has migrated it from format 1.
    pub has_migrated: bool,
    /// The bytes of files that are not in the store yet.
    pub unsent: u64,
    /// The bytes that its packs take in the store.
    pub stored: u64,
    /// The bytes of files in those packs, before compression.
    pub live: u64,
    /// Whether the store has lately been full.
    pub full: bool,
    /// Why the last attempt to reach the store failed, or why nothing can be written any more.
    pub trouble: Option<String>,
}

/// A tree in an object store. It is closed when it and all its nodes have been dropped.
pub struct Objects(Arc<Life>);

/// Held by the ply and its nodes, but not by its threads.
struct Life(Arc<Shared>);

impl Drop for Life {
    fn drop(&mut self) {
        if self.0.closed.get().is_none()
            && let Err(error) = self.0.close()
        {
            log::error!("an object store was not closed: {error}");
        }
    }
}

struct Shared {
    vault: Vault,
    options: Options,
    /// It changes only for a reader, when the tree is migrated.
    layout: Mutex<Layout>,
    /// The id of this writer's chain. It is random, so a copy of a machine begins another.
    writer: u64,
    is_exclusive: AtomicBool,
    has_migrated: bool,
    /// Whether the store has [rooms](crate::store::Room).
    holds_room: bool,
    state: Mutex<State>,
    /// Nodes that were dropped while the state could not be locked. A thread waits to forget them.
    dropped: Mutex<Vec<Arc<Tie>>>,
    /// Signals the end of an upload.
    landed: Condvar,
    /// Wakes the keeper.
    alarm: Condvar,
    /// Signals the end of a look at the store.
    followed: Condvar,
    following: Mutex<()>,
    /// Shared by the calls that change the tree, and held alone by a merge.
    gate: RwLock<()>,
    ledger: Mutex<Ledger>,
    /// How many of the reserve's objects have been given up.
    reserve: Mutex<usize>,
    /// The packs that could not be read for compaction.
    tidying: Mutex<BTreeSet<u64>>,
    /// How closing has ended.
    closed: OnceLock<Result<()>>,
    cache: Cache,
    uploaders: Crew,
    fetchers: Crew,
    tidier: Crew,
    resyncer: Crew,
    resyncs: Resyncs,
}

struct State {
    tree: Tree,
    held: HashMap<Id, Held>,
    outbox: Outbox,
    commit_room: CommitRoom,
    /// How often unsent content of a held file has been dropped.
    losses: HashMap<Id, u32>,
    /// Objects that nothing needs.
    garbage: Vec<Label>,
    /// The commits that the tree has. A writer changes them only under the ledger's lock.
    chains: Chains,
    /// How many of each writer's commits wait for another.
    waiting: BTreeMap<u64, usize>,
    /// The packs that other writers' last commits carry, with their numbers.
    carried: BTreeMap<u64, (u64, Arc<Pack>)>,
    /// For a reader of a tree that has not been migrated.
    format_1: Option<v1::State>,
    watch: Watch,
    /// When dead packs were last deleted.
    collected: Option<Instant>,
    /// When a writer has to commit.
    due: Option<Instant>,
    trouble: Option<Error>,
    /// Why nothing can be changed.
    barred: Option<Error>,
    /// How many more writes go straight through to the store, since it has been full.
    wary: u32,
    /// The files that have been copied in this outage.
    copied: HashSet<Id>,
    /// Whether earlier writers may have left objects that nothing needs.
    has_litter: bool,
    is_closed: bool,
    /// A writer has it until it is closed.
    beacon: Option<UnixDatagram>,
}

type Locked<'a> = MutexGuard<'a, State>;

impl State {
    fn check_writable(&self) -> Result<()> {
        self.barred.clone().map_or(Ok(()), Err)
    }
}

impl Shared {
    fn is_writer(&self) -> bool {
        self.options.access == Access::Write
    }

    /// Whether what has been accepted can always wait for room, in a folder's rooms or in a spool, and is never dropped.
    fn keeps_accepted(&self) -> bool {
        self.holds_room || self.options.spool.is_some()
    }

    fn layout(&self) -> Layout {
        *self.layout.lock()
    }

    fn area(&self) -> Area {
        self.layout().area
    }

    fn threads(&self) -> usize {
        self.options.threads(self.vault.store.reach())
    }
}

impl Objects {
    /// Makes an empty tree. `EEXIST` if the key has one in this store.
    pub fn create(store: Arc<dyn Store>, key: &Key, layout: Layout) -> Result<()> {
        session::create(&Vault::new(store, key), layout)
    }

    /// Whether the key has a tree in this store, whole or not.
    pub fn exists(store: Arc<dyn Store>, key: &Key) -> Result<bool> {
        history::exists(&Vault::new(store, key))
    }

    /// Reads the whole tree into memory. A writer migrates one of format 1.
    ///
    /// `ENOENT` if there is none, `EBUSY` beside a writer that excludes this one, `EPROTO` for a newer format,
    /// `ESTALE` if it has been rolled back, and damage if a part of its history has been changed.
    pub fn open(store: Arc<dyn Store>, key: &Key, options: Options) -> Result<Arc<Self>> {
        if !SIZES.contains(&options.pack_size) || options.pack_size < outbox::LEAST_PACK {
            return Err(Error::new(Errno::INVAL, format!("no pack can have {} bytes", options.pack_size)));
        }
        Ok(Arc::new(Self(Arc::new(Life(Shared::open(Vault::new(store, key), options)?)))))
    }

    /// Makes no request.
    pub fn status(&self) -> Status {
        let state = self.0.0.state.lock();
        let (stored, live) = state.tree.stored(self.0.0.vault.sizes);
        Status {
            heads: state.chains.heads(),
            clock: state.chains.clock(),
            waiting: state.waiting.values().sum(),
            conflicts: state.tree.conflicts(),
            has_migrated: self.0.0.has_migrated,
            unsent: state.unsent(),
            stored,
            live,
            full: state.wary > 0,
            trouble: state.trouble.as_ref().or(state.watch.trouble.as_ref()).map(Error::to_string),
        }
    }

    /// Merges what other devices have stored. A writer then commits, which acknowledges that.
    pub fn refresh(&self) -> Result<()> {
        self.0.0.follow().and_then(|()| self.0.0.sync(Asker::Names))
    }

    /// Has each member of the group that is there delete what was deleted, and get what it lacks. It goes on past a
    /// member that fails, and returns the first error.
    pub fn resync(&self) -> Result<()> {
        self.0.0.alarm.notify_all();
        self.0.0.group().into_iter().for_each(|group| group.reconnect());
        self.0.0.resync()
    }

    /// How many objects are lost or have not arrived whole, as while a sync client is at work. It lists the store.
    pub fn outstanding(&self) -> Result<usize> {
        self.0.0.outstanding()
    }

    /// Changes [`Options::is_exclusive`].
    pub fn set_exclusive(&self, is_exclusive: bool) {
        self.0.0.is_exclusive.store(is_exclusive, Ordering::Relaxed);
    }

    /// Makes no request.
    pub fn devices(&self) -> Vec<DeviceInfo> {
        self.0.0.state.lock().chains.devices(self.0.0.options.device.id)
    }

    /// Keeps no more packs for a device, until it commits again.
    pub fn forget(&self, device: u64) -> Result<()> {
        self.0.0.forget_device(device)
    }

    /// The ranges of stored objects that hold the files at or under a path from the top, or all files.
    pub fn content_of(&self, path: Option<&Path>) -> Result<Vec<(Name, Range<usize>)>> {
        self.0.0.content_of(path)
    }

    /// Stores everything and ends this writer's chain. Even if that fails, nothing can be changed afterwards, so
    /// [`settle`](Ply::settle) first. Any later call of either repeats the outcome.
    pub fn close(&self) -> Result<()> {
        self.0.0.close()
    }
}

impl Ply for Objects {
    fn root(&self) -> Arc<dyn Node> {
        ObjectNode::hold(&self.0, &mut self.0.0.state.lock(), ROOT, Kind::Directory)
    }

    fn private(&self, access: Access) -> Result<Arc<dyn Node>> {
        let shared = &self.0.0;
        if shared.view().tree.get(PRIVATE).is_err() {
            if access == Access::Read {
                return Err(Errno::NOENT.into());
            }
            shared.change(
                Effect::Frees,
                |_| 0,
                |state| {
                    state.tree.add_top(PRIVATE);
                    Ok(())
                },
            )?;
        }
        Ok(ObjectNode::hold(&self.0, &mut shared.state.lock(), PRIVATE, Kind::Directory))
    }

    fn settle(&self) -> Result<()> {
        self.0.0.settle()
    }
}
