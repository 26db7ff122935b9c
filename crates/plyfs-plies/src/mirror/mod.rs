//! The ply that keeps a whole copy on each of its children, its *members*. Any one of them is enough.
//!
//! Every change is written to a [log](changelog) before it is made. So when members differ, the log says whether a
//! user made them differ. If so, a [resync] copies the change. Any other difference is damage, which a read or a
//! [scrub] mends from the copy that authenticates. What cannot be decided goes to the [quarantine]. No decision asks
//! a clock. `docs/mirror-format.md` gives the bytes, and argues the order of writes.
//!
//! It assumes that a member makes changes of names durable in order, as journalling file systems do.
//!
//! Locks are taken in this order: resyncing, settling, renaming, the gate, directories, other nodes, the log, the
//! roster.

mod admin;
mod changelog;
mod fs;
mod gate;
mod keeper;
mod members;
mod merge;
mod quarantine;
mod resync;
mod scrub;

use std::ffi::OsStr;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Node, Ply, Result, Verifier, Vitals};
use plyfs_crypto::Key;

pub(crate) use self::admin::Opened;
pub use self::changelog::EXACT_RECORDS;
use self::changelog::{Changelog, Path, Top};
use self::fs::{MirrorNode, Nodes};
use self::gate::Gate;
use self::keeper::Keeper;
use self::members::Members;
use crate::health::{Condition, MemberHealth};
use crate::watchdog::Lifeline;

/// Where a device keeps what it has seen of each mirror of one volume. It holds nothing secret.
pub trait Memory: Send + Sync {
    /// What was last saved for the mirror with this name, if anything.
    fn load(&self, mirror: &str) -> Result<Option<Vec<u8>>>;

    /// Replaces that, in one step and durably.
    fn save(&self, mirror: &str, bytes: &[u8]) -> Result<()>;
}

/// A child of a mirror, which may come and go.
#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) name: String,
    /// Opens the child afresh, with its stores watched.
    pub(crate) connect: Arc<Connect>,
}

type Connect = dyn Fn(Arc<Lifeline>) -> Result<Arc<dyn Ply>> + Send + Sync;

/// Filled once the encrypt ply above has been built.
pub(crate) type VerifierSlot = Arc<OnceLock<Box<dyn Verifier>>>;

/// What stands above a mirror, which decides when members that have diverged can be merged.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Nesting {
    /// At any time.
    #[default]
    Top,
    /// Before the mirror above reads its own state.
    UnderMirror,
    /// Never, since its files are the pieces of a [released](crate::v1) ply.
    UnderCode,
}

/// All that a mirror is built with, but its members.
#[derive(Clone)]
pub(crate) struct Setup {
    pub(crate) name: String,
    pub(crate) volume: [u8; 16],
    /// How many mirror, erasure and split plies stand above it, which keeps their files apart.
    pub(crate) level: u8,
    pub(crate) nesting: Nesting,
    pub(crate) access: Access,
    /// Whether it takes removals and holes, though it is open for reading.
    pub(crate) is_draining: bool,
    /// Whether to use threads.
    pub(crate) background: bool,
    pub(crate) stack_key: Arc<OnceLock<Key>>,
    pub(crate) memory: Option<Arc<dyn Memory>>,
    pub(crate) accepts_stale: bool,
    /// The member that leads, whatever the others hold.
    pub(crate) preferred: Option<String>,
    pub(crate) exact_records: usize,
    pub(crate) verifier: Option<VerifierSlot>,
    pub(crate) lifeline: Option<Arc<Lifeline>>,
}

pub(crate) struct Mirror {
    tops: Arc<Tops>,
}

/// The two trees of a mirror. Nodes point to what is shared, so that cannot hold them.
struct Tops {
    shared: Arc<Shared>,
    root: Arc<MirrorNode>,
    private: Arc<MirrorNode>,
    /// Held throughout a resync or a change of members. It counts the conflict copies that merges have made.
    resyncing: Mutex<Option<usize>>,
}

/// What the nodes of one mirror share.
struct Shared {
    setup: Setup,
    members: Arc<Members>,
    log: Changelog,
    gate: Gate,
    nodes: Nodes,
    keeper: Arc<Keeper>,
}

/// Whether a mirror of this level keeps a file of its own under `name`, in a member's private directory.
pub(crate) fn is_own(name: &OsStr, level: u8) -> bool {
    members::is_state_file(name, level)
        || [changelog::directory_name(level), quarantine::directory_name(level)]
            .iter()
            .any(|own| name == &**own)
}

impl Shared {
    fn check_writable(&self) -> Result<()> {
        if self.setup.access == Access::Read { Err(Errno::ROFS.into()) } else { Ok(()) }
    }

    fn verifier(&self) -> Option<&dyn Verifier> {
        Some(&**self.setup.verifier.as_ref()?.get()?)
    }

    /// Makes everything durable, and ends the period.
    fn settle(&self) -> Result<()> {
        match self.setup.access {
            Access::Write => self.log.settle(&self.gate),
            _ if self.setup.is_draining => {
                self.members.current().iter().try_for_each(|link| link.ply.settle())
            }
            Access::Read => Ok(()),
        }
    }

    /// Closes all that is still open in members that are no longer current, so that their disks can be unmounted.
    fn let_go(&self) {
        self.log.let_go();
        self.nodes.let_go(&self.members);
    }
}

impl Tops {
    fn top(&self, path: &Path) -> &Arc<MirrorNode> {
        if path.top() == Top::Root { &self.root } else { &self.private }
    }
}

impl Ply for Mirror {
    fn root(&self) -> Arc<dyn Node> {
        self.tops.root.clone()
    }

    fn private(&self, _: Access) -> Result<Arc<dyn Node>> {
        Ok(self.tops.private.clone())
    }

    fn settle(&self) -> Result<()> {
        // First, since a file system frees room only as it commits.
        self.tops.shared.settle().map(|()| self.tops.shared.keeper.retry_if_freed())
    }

    fn vitals(&self) -> Vitals {
        let members = &self.tops.shared.members;
        let is_at_hand = |health: &&MemberHealth| {
            matches!(health.condition, Condition::Current | Condition::Stale | Condition::CatchingUp)
        };
        let has_copies = members.health().iter().filter(is_at_hand).count() > 1
            || members.current().iter().any(|link| link.ply.vitals().has_copies);
        Vitals { has_copies, is_draining: self.tops.shared.setup.is_draining, ..Vitals::default() }
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.tops.shared.keeper.stop();
        self.tops.shared.nodes.forget_links();
    }
}
