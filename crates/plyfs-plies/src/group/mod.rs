//! What erasure and split have in common: one tree, kept on several members.
//!
//! Every member holds the same names and attributes. A [`Code`] decides which piece of each file it holds,
//! and how many members are enough. A member that misses a change is left out, durably, before the
//! change is acknowledged, and is not read again until it has caught up. `docs/stacks-format.md` gives the bytes
//! and argues the order of writes. Members are assumed to make changes of names durable in order, as
//! journalling file systems do.
//!
//! Locks are taken in this order: the gate, directories, an open file, the journal, a file's node, the roster.

mod admin;
mod catch_up;
mod chores;
mod compare;
mod copier;
mod entries;
mod holders;
mod keeper;
mod mend;
mod moves;
mod node;
mod ops;
mod overwrite;
mod piece_judge;
mod prefer;
mod publish;
mod quorum;
mod record;
mod roster;
mod rows;
mod scheme;
mod scrub;
mod slot;
mod striped;
mod touched;
mod twins;

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use plyfs_core::{Access, Error, Node, Ply, Result};

use self::keeper::Keeper;
use self::node::{Anchor, GroupNode};
pub(crate) use self::record::Record;
use self::roster::Roster;
pub(crate) use self::scheme::xor;
pub use self::scheme::{Code, Scheme};
use self::slot::Link;
use self::striped::{Journal, Striped};
use self::touched::Touched;
pub use crate::health::{Condition, MemberHealth};
use crate::registry::Registry;

/// The most members that a group can have.
pub const MEMBERS_MAX: usize = 16;

const PAGE_LEN: u64 = plyfs_core::PAGE as u64;

/// A child of a group, which may come and go.
#[derive(Clone)]
pub struct Member {
    name: String,
    connect: Arc<dyn Fn() -> Result<Arc<dyn Ply>> + Send + Sync>,
}

impl Member {
    /// `connect` opens the child afresh, and is called again whenever it has failed. A group knows its members
    /// by their order.
    pub fn new(
        name: impl Into<String>,
        connect: impl Fn() -> Result<Arc<dyn Ply>> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), connect: Arc::new(connect) }
    }

    pub(crate) fn connect(&self) -> Result<Arc<dyn Ply>> {
        (self.connect)()
    }
}

/// What a group is made of.
#[derive(Clone)]
#[non_exhaustive]
pub struct Setup {
    /// How content is spread.
    pub scheme: Scheme,
    /// The children.
    pub members: Vec<Member>,
    /// The volume's id. A member that holds another counts as missing.
    pub volume: [u8; 16],
    /// How many groups stand above this one, which keeps their files apart.
    pub level: u8,
    /// With [`Access::Read`] nothing is written, not even to heal or to recover from a crash.
    pub access: Access,
    /// Whether to use threads. Without them members catch up only in [`Group::catch_up`].
    pub background: bool,
}

impl Setup {
    /// A writable group with none above it.
    pub fn new(scheme: Scheme, members: Vec<Member>, volume: [u8; 16]) -> Self {
        Self { scheme, members, volume, level: 0, access: Access::Write, background: true }
    }
}

/// An erasure or split ply.
pub struct Group {
    trees: Arc<Trees>,
}

/// The two trees of a group. Nodes point to what is shared, so that cannot hold them.
struct Trees {
    shared: Arc<Shared>,
    root: Arc<GroupNode>,
    private: Arc<GroupNode>,
}

struct Shared {
    scheme: Scheme,
    volume: [u8; 16],
    level: u8,
    access: Access,
    background: bool,
    roster: Mutex<Roster>,
    /// The members that are current. The first leads: it answers lookups, and changes reach it first.
    active: RwLock<Arc<[Arc<Link>]>>,
    /// Whether the members' records already say all that a change requires them to.
    armed: AtomicBool,
    /// The members disagree in a way that only the recovery from a crash puts right.
    unsettled: AtomicBool,
    /// Shared by changes, and held alone to let a member in or to call the group clean.
    gate: RwLock<()>,
    changes: AtomicU64,
    /// Why no more changes are taken, if one has failed half-way and only recovery can finish it.
    halted: OnceLock<Error>,
    /// The live nodes, by the address of each member's node that they have reached.
    nodes: Mutex<HashMap<usize, Weak<GroupNode>>>,
    /// The members for which `nodes` was last put in order.
    keyed_for: RwLock<Arc<[Arc<Link>]>>,
    open_files: Registry<Striped>,
    /// What has changed during a pass of catching up.
    touched: Mutex<Option<Touched>>,
    catching_up: Mutex<()>,
    /// Two settlings at once would each take the other for a change, and leave the group dirty.
    settling: Mutex<()>,
    journal: Mutex<Journal>,
    /// Held throughout a journalled rename, whose entry names it by its paths.
    renaming: Mutex<()>,
    /// Counts the times that all has been made durable.
    settled: AtomicU64,
    /// Counts the times that a caller has had any names made durable.
    names_synced: AtomicU64,
    /// Whether a name may have gone since names were last made durable.
    name_freed: AtomicBool,
    keeper: Keeper,
}

impl Group {
    /// Starts a group on members that are all there and empty.
    pub fn create(setup: Setup) -> Result<Arc<Self>> {
        let group = Self::start(&setup, Roster::create(&setup)?)?;
        group.trees.shared.reserve_journals()?;
        Ok(group)
    }

    /// Opens a group with those of its members that are there and current, and finishes what a crash interrupted.
    ///
    /// Too few members give `ENODEV`, and members that were changed apart `EUCLEAN`. Both errors name them.
    pub fn open(setup: Setup) -> Result<Arc<Self>> {
        Self::start(&setup, Roster::open(&setup)?)
    }

    fn start(setup: &Setup, roster: Roster) -> Result<Arc<Self>> {
        let shared = Arc::new(Shared {
            scheme: setup.scheme.clone(),
            volume: setup.volume,
            level: setup.level,
            access: setup.access,
            background: setup.background,
            active: RwLock::new(roster.active()),
            keyed_for: RwLock::new(roster.active()),
            unsettled: AtomicBool::new(roster.common.dirty),
            roster: Mutex::new(roster),
            armed: AtomicBool::new(false),
            gate: RwLock::new(()),
            changes: AtomicU64::new(0),
            halted: OnceLock::new(),
            nodes: Mutex::default(),
            open_files: Registry::default(),
            touched: Mutex::default(),
            catching_up: Mutex::default(),
            settling: Mutex::default(),
            journal: Mutex::default(),
            renaming: Mutex::default(),
            settled: AtomicU64::new(1),
            names_synced: AtomicU64::new(1),
            name_freed: AtomicBool::new(false),
            keeper: Keeper::default(),
        });
        let [root, private] = [Anchor::Root, Anchor::Private].map(|anchor| GroupNode::top(&shared, anchor));
        let group = Arc::new(Self { trees: Arc::new(Trees { shared, root, private }) });
        group.trees.recover()?;
        group.trees.start_keeper();
        Ok(group)
    }
}

impl Ply for Group {
    fn root(&self) -> Arc<dyn Node> {
        self.trees.root.clone()
    }

    fn private(&self, _: Access) -> Result<Arc<dyn Node>> {
        Ok(self.trees.private.clone())
    }

    fn settle(&self) -> Result<()> {
        self.trees.shared.settle()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.trees.shared.keeper.stop();
        // The journal holds files, which hold nodes, which hold the journal.
        let _journal = std::mem::take(&mut *self.trees.shared.journal.lock());
    }
}
