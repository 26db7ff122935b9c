//! How the members of a mirror, erasure or split ply are doing.

use crate::Time;

/// The most children that a mirror, erasure or split can have.
pub const MEMBERS_MAX: usize = 16;

/// Where a member stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// It has everything, and takes part in every change.
    Current,
    /// It was not there when the ply was opened, and has not been since.
    Missing,
    /// It failed, hung or filled up. It is tried again from time to time.
    Failed,
    /// It is there, but behind, and is not read.
    Stale,
    /// It is being copied to.
    CatchingUp,
    /// It has changes that the others lack, which have not been merged.
    Diverged,
    /// It was let go of on request. It is taken back once its disk has been away.
    Ejected,
}

/// How one member is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberHealth {
    /// Its name.
    pub name: String,
    /// Where it stands.
    pub condition: Condition,
    /// Why it is not current.
    pub reason: String,
    /// How many bytes its latest resync has written to it.
    pub copied: u64,
    /// How far it has got with that resync.
    pub progress: Option<Progress>,
    /// When a member of a mirror that is not current last was, if that is known.
    pub last_current: Option<Time>,
    /// How often a current member of a mirror has been found to differ from the others, and has not been mended.
    /// It has been damaged, or changed from outside.
    pub differences: u64,
}

impl MemberHealth {
    /// One that is not there, for no reason yet.
    pub fn missing(name: String) -> Self {
        let (reason, copied, progress, last_current, differences) = Default::default();
        Self { name, condition: Condition::Missing, reason, copied, progress, last_current, differences }
    }
}

/// The bytes that a resync has to compare or copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Those that it has been through.
    pub done: u64,
    /// All of them. It grows if files change meanwhile.
    pub total: u64,
}
