//! The ply: a tree in memory, whose content goes into packs and whose changes go into commits.
//!
//! The order of writes follows from three rules. A commit names only packs that are stored. An object is deleted
//! only once a stored commit or both copies of the root no longer need it. A commit counts only if the root shows
//! afterwards that no other writer has passed its number.
//!
//! Locks are taken in the order `tidying`, `ledger`, `reserve`, `state`. The last is never held during a request,
//! but it is while a local store sets room aside.

mod cache;
mod commit;
mod drafts;
mod file;
mod full;
mod inspect;
mod keeper;
mod node;
mod outbox;
mod read;
mod room;
mod session;
mod tidy;

use std::collections::BTreeSet;
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex, MutexGuard};
use plyfs_core::{Access, Errno, Error, Kind, Node, Ply, Result};
use plyfs_crypto::Key;

use self::cache::Cache;
use self::commit::Ledger;
use self::node::ObjectNode;
use self::outbox::Outbox;
use self::room::{CommitRoom, Effect};
use crate::crew::Crew;
use crate::history::Head;
use crate::lease::{Holder, Lease};
use crate::store::Store;
use crate::tree::{Id, PRIVATE, ROOT, Tree};
use crate::vault::{Label, SIZES, Vault};

/// How a tree is opened.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// There is one writer at a time. Readers follow it.
    pub access: Access,
    /// Whether threads upload, commit, tidy and read ahead. Without them only a sync commits, and the lease is not
    /// renewed.
    pub background: bool,
    /// Whether to go on from the last whole state if the history is damaged, and to delete what crashes have left.
    pub salvage: bool,
    /// A commit that the store must still have, or have passed.
    pub remembered: Option<Head>,
    /// The same store behind a cache, through which content is read.
    pub cache: Option<Arc<dyn Store>>,
    /// The size of a full pack: one of the [`SIZES`], from 256 KiB up.
    pub pack_size: usize,
}

impl Default for Options {
    fn default() -> Self {
        let pack_size = SIZES[SIZES.len() - 1];
        Self {
            access: Access::Write,
            background: true,
            salvage: false,
            remembered: None,
            cache: None,
            pack_size,
        }
    }
}

/// How a tree is doing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Its newest commit.
    pub head: Head,
    /// The bytes of files that are not in the store yet.
    pub unsent: u64,
    /// The bytes that its packs take in the store.
    pub stored: u64,
    /// The bytes of files in those packs, before compression.
    pub live: u64,
    /// Whether the store has been seen to refuse a taken name. If not, a writer's lease is only advisory.
    pub exclusive: bool,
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
    /// Random. It tells this writer's lease and commits from another's.
    session: u64,
    /// Whether the store has [rooms](crate::store::Room).
    holds_room: bool,
    state: Mutex<State>,
    /// Nodes that were dropped while the state could not be locked. A thread waits to forget them.
    dropped: Mutex<Vec<(Id, Weak<ObjectNode>)>>,
    /// Signals the end of an upload.
    landed: Condvar,
    /// Wakes the keeper.
    alarm: Condvar,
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
}

struct State {
    tree: Tree,
    held: HashMap<Id, Weak<ObjectNode>>,
    outbox: Outbox,
    commit_room: CommitRoom,
    /// How often unsent content of a held file has been dropped.
    losses: HashMap<Id, u32>,
    /// Objects that nothing needs.
    garbage: Vec<Label>,
    head: Head,
    /// When a writer has to commit, or a reader to look for commits.
    due: Option<Instant>,
    trouble: Option<Error>,
    /// Why nothing can be changed.
    barred: Option<Error>,
    /// How many more writes go straight through to the store, since it has been full.
    wary: u32,
    exclusive: bool,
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

    /// The state, for a call that changes nothing.
    fn view(self: &Arc<Self>) -> Locked<'_> {
        if !self.is_writer() {
            self.follow_if_due();
        }
        self.state.lock()
    }
}

impl Objects {
    /// Makes an empty tree. `EEXIST` if the key has one in this store.
    pub fn create(store: Arc<dyn Store>, key: &Key) -> Result<()> {
        session::create(&Vault::new(store, key))
    }

    /// Whether the key has a tree in this store, whole or not.
    pub fn exists(store: Arc<dyn Store>, key: &Key) -> Result<bool> {
        session::exists(&Vault::new(store, key))
    }

    /// Who is writing to the tree.
    pub fn holder(store: Arc<dyn Store>, key: &Key) -> Result<Option<Holder>> {
        Ok(Lease::read(&Vault::new(store, key))?.and_then(|lease| lease.holder()))
    }

    /// Reads the whole tree into memory. `ENOENT` if there is none, `EBUSY` for a second writer, `EPROTO` for a
    /// newer format, and damage if its history is broken or has been rolled back.
    pub fn open(store: Arc<dyn Store>, key: &Key, options: Options) -> Result<Arc<Self>> {
        if !SIZES.contains(&options.pack_size) || options.pack_size < outbox::LEAST_PACK {
            return Err(Error::new(Errno::INVAL, format!("no pack can have {} bytes", options.pack_size)));
        }
        Ok(Arc::new(Self(Arc::new(Life(Shared::open(Vault::new(store, key), options)?)))))
    }

    /// Makes no request.
    pub fn status(&self) -> Status {
        let state = self.0.0.state.lock();
        let (stored, live) = state.tree.stored();
        Status {
            head: state.head,
            unsent: state.unsent(),
            stored,
            live,
            exclusive: state.exclusive,
            full: state.wary > 0,
            trouble: state.trouble.as_ref().map(Error::to_string),
        }
    }

    /// Stores everything and lets the next writer in. Even if that fails, nothing can be changed afterwards, so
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
