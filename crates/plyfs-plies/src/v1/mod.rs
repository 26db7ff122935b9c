//! Reads the erasure and split plies of release 0.1.0, which kept one tree of files on several members.
//!
//! Every member holds the same names and attributes, and a *piece* of each file. `docs/stacks-format-1.md` gives the
//! bytes. Nothing is mended or recovered in the members: what a crash has left is laid over what is read.
//!
//! Every change gives `EROFS`, but for those of a [draining](crate::tower::Ground::is_draining) tower. Even those
//! write no record and no journal, since a member may itself be such a ply.

mod code;
mod file;
mod inspect;
mod journal;
mod link;
mod members;
mod node;
mod piece;
mod record;
mod rename;

use std::sync::Arc;

use plyfs_core::{Access, Errno, Error, Node, NodeTable, Ply, Result, Vitals};

pub use self::code::Code;
use self::code::Coder;
use self::link::Link;
pub(crate) use self::members::{disown, prefer};
use self::node::ReleasedNode;
pub(crate) use self::record::Record;
use crate::health::{Condition, MemberHealth};

/// How far a member's clock may lag behind the one that wrote the records, in seconds.
const CLOCK_SLACK: i64 = 300;

/// A child, which may be away.
pub(crate) struct Member {
    pub(crate) name: String,
    pub(crate) connect: Box<dyn Fn() -> Result<Arc<dyn Ply>>>,
}

pub(crate) struct Setup {
    pub(crate) code: Code,
    pub(crate) members: Vec<Member>,
    pub(crate) volume: [u8; 16],
    /// How many mirror, erasure and split plies stand above it, which keeps their files apart.
    pub(crate) level: u8,
    pub(crate) is_draining: bool,
}

pub(crate) struct Released {
    shared: Arc<Shared>,
    root: Arc<ReleasedNode>,
    private: Arc<ReleasedNode>,
    /// As it was when the ply was opened.
    health: Vec<MemberHealth>,
}

/// What the nodes of one ply share.
struct Shared {
    coder: Coder,
    level: u8,
    is_draining: bool,
    /// The current members, in their order. A ply that is draining has the stale ones too.
    links: Vec<Link>,
    /// If the members were left by a crash, a second before which they had every change.
    crashed_after: Option<i64>,
    nodes: NodeTable<ReleasedNode>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Top {
    Root,
    Private,
}

/// The error of a change to a volume that has such a ply.
pub(crate) fn read_only() -> Error {
    Error::new(
        Errno::ROFS,
        "the volume has the format of plyfs 0.1.0, and is read-only until `plyfs upgrade`",
    )
}

impl Released {
    /// Opens it with the members that are there and current.
    ///
    /// Too few give `ENODEV`, and members that were changed apart `EUCLEAN`. Both errors name them.
    pub(crate) fn open(setup: &Setup) -> Result<Arc<Self>> {
        let coder = Coder::new(setup.code, setup.members.len())?;
        let (mut links, mut health) = members::gather(setup)?;
        members::elect(coder, &mut links, &mut health)?;
        links.retain(|link| link.is_current || setup.is_draining);
        let dirty = links.iter().filter(|link| link.is_current && link.record.dirty);
        let crashed_after = dirty.map(|link| link.record.since.saturating_sub(CLOCK_SLACK)).min();
        if crashed_after.is_some() {
            journal::replay(links.iter_mut().filter(|link| link.is_current).collect(), setup.level)?;
        }
        let Setup { level, is_draining, .. } = *setup;
        let nodes = NodeTable::default();
        let shared = Arc::new(Shared { coder, level, is_draining, links, crashed_after, nodes });
        let top = |top| ReleasedNode::of_top(&shared, top);
        Ok(Arc::new(Self { root: top(Top::Root)?, private: top(Top::Private)?, shared, health }))
    }

    /// How each member is doing, in their order.
    pub(crate) fn health(&self) -> Vec<MemberHealth> {
        let mut health = self.health.clone();
        for link in self.shared.links.iter().filter(|link| link.is_current) {
            if let Err(error) = link.probe() {
                (health[link.index].condition, health[link.index].reason) =
                    (Condition::Failed, error.to_string());
            }
        }
        health
    }
}

impl Ply for Released {
    fn root(&self) -> Arc<dyn Node> {
        self.root.clone()
    }

    fn private(&self, _: Access) -> Result<Arc<dyn Node>> {
        Ok(self.private.clone())
    }

    fn settle(&self) -> Result<()> {
        let mut changed = self.shared.links.iter().filter(|_| self.shared.is_draining);
        changed.try_for_each(|link| link.excuse(link.ply.settle()))
    }

    fn vitals(&self) -> Vitals {
        Vitals { is_draining: self.shared.is_draining, ..Vitals::default() }
    }
}
