//! What a group is made of.

use std::sync::Arc;

use plyfs_core::{Access, Result};
use plyfs_crypto::Key;

use super::Scheme;
use crate::store::{Reach, Store};

pub(super) type Connect = Arc<dyn Fn() -> Result<Arc<dyn Store>> + Send + Sync>;

/// A store of a group, which may come and go.
#[derive(Clone)]
pub struct Member {
    pub(super) name: String,
    pub(super) connect: Connect,
    /// Whether its bytes are encrypted once more, so that they cannot be matched with another member's.
    pub is_masked: bool,
    /// That of its store, even while that is away.
    pub reach: Reach,
    /// Whether its calls end in this machine's kernel, so that a run of reads need not be handed to a thread.
    pub is_local_disk: bool,
}

impl Member {
    /// `connect` opens the store, and is called again after that has failed. It may hang. It must fail for a store
    /// that does not hold the volume, such as an empty mount point.
    pub fn new(
        name: impl Into<String>,
        connect: impl Fn() -> Result<Arc<dyn Store>> + Send + Sync + 'static,
    ) -> Self {
        let (name, connect) = (name.into(), Arc::new(connect));
        Self { name, connect, is_masked: false, reach: Reach::Local, is_local_disk: false }
    }
}

/// A tree of codes, with members as its leaves.
#[derive(Clone)]
pub enum Plan {
    /// A leaf. Its name is unique in the tree.
    Member(Member),
    /// A code, and one child for each of its shards.
    Coded(Scheme, Vec<Plan>),
}

impl Plan {
    /// Whether objects can be read and written with only the members that `is_there` accepts.
    pub fn is_enough(&self, is_there: &dyn Fn(&str) -> bool) -> bool {
        match self {
            Self::Member(member) => is_there(&member.name),
            Self::Coded(scheme, children) => {
                children.iter().filter(|child| child.is_enough(is_there)).count() >= scheme.code.needed()
            }
        }
    }

    /// Whether the member `name` holds parity or a further copy, which could be matched with other members' bytes.
    pub fn needs_mask(&self, name: &str) -> bool {
        let Self::Coded(scheme, children) = self else { return false };
        let is_derived = |index| scheme.is_systematic() && index >= scheme.code.data();
        let mut children = children.iter().enumerate();
        children.any(|(index, child)| child.has(name) && is_derived(index) || child.needs_mask(name))
    }

    fn has(&self, name: &str) -> bool {
        match self {
            Self::Member(member) => member.name == name,
            Self::Coded(_, children) => children.iter().any(|child| child.has(name)),
        }
    }
}

/// How a group is opened.
#[derive(Clone)]
#[non_exhaustive]
pub struct Setup {
    /// Its codes and members. Each code has at most 16 children, and there are at most 256 members.
    pub plan: Plan,
    /// The tree's name. A member of that name uses the tree's own names for its objects.
    pub tree: String,
    /// The tree's key.
    pub key: Key,
    /// With [`Access::Read`], nothing is mended.
    pub access: Access,
    /// Whether members are called on threads. Without them, a slow member holds up the others.
    pub background: bool,
}

impl Setup {
    /// For writing, with threads.
    pub fn new(plan: Plan, tree: &str, key: Key) -> Self {
        Self { plan, tree: tree.into(), key, access: Access::Write, background: true }
    }
}
