//! Which members of each ply are complete, as far as can be told from outside. That says when a stack may refuse.
//!
//! The suite does not know when a ply notices an absence, nor which member it recovers from. So it keeps every set
//! of members that may be the complete ones. A stack must serve if each such set has a member at hand.
//!
//! * A member that is away or fails may fall behind, and does if it misses an acknowledged change.
//! * A crash leaves all members complete, but apart. If their recovery is cut short, only its source need be.
//! * A resync that meets no fault completes every member at hand.

use std::collections::BTreeSet;

use super::layout::{Layout, Set};

/// The stores during one call.
#[derive(Clone, Copy)]
pub(super) struct Presence {
    /// Those that have answered throughout.
    pub steady: Set,
    /// Those that may have answered at all.
    pub reachable: Set,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    Work,
    Open,
    Resync,
}

#[derive(Clone)]
pub(super) enum Standing {
    Store(usize),
    Ply(Members),
}

#[derive(Clone)]
pub(super) struct Members {
    members: Vec<Standing>,
    /// Each set that may be that of the complete members.
    complete: BTreeSet<Set>,
    /// Those that may differ from the others in what was never synced.
    apart: Set,
}

impl Members {
    fn all(&self) -> Set {
        (1 << self.members.len()) - 1
    }

    fn those(&self, test: impl Fn(&Standing) -> bool) -> Set {
        self.members.iter().enumerate().map(|(index, member)| Set::from(test(member)) << index).sum()
    }
}

impl Standing {
    pub fn new(layout: &Layout) -> Self {
        Self::numbered(layout, &mut (0..))
    }

    fn numbered(layout: &Layout, stores: &mut impl Iterator<Item = usize>) -> Self {
        match layout.members() {
            [] => Self::Store(stores.next().expect("the numbers have no end")),
            [only] => Self::numbered(only, stores),
            members => Self::Ply(Members {
                complete: [(1 << members.len()) - 1].into(),
                members: members.iter().map(|member| Self::numbered(member, stores)).collect(),
                apart: 0,
            }),
        }
    }

    /// Whether these stores are known to hold everything.
    pub fn must_serve(&self, stores: Set) -> bool {
        match self {
            Self::Store(index) => stores >> index & 1 == 1,
            Self::Ply(ply) => {
                let at_hand = ply.those(|member| member.must_serve(stores));
                ply.complete.iter().all(|complete| complete & at_hand != 0)
            }
        }
    }

    /// Whether they may.
    pub fn may_serve(&self, stores: Set) -> bool {
        match self {
            Self::Store(_) => self.must_serve(stores),
            Self::Ply(ply) => {
                let at_hand = ply.those(|member| member.may_serve(stores));
                ply.complete.iter().any(|complete| complete & at_hand != 0)
            }
        }
    }

    /// Whether every member is known to be complete, and equal to the others.
    pub fn is_whole(&self) -> bool {
        let Self::Ply(ply) = self else { return true };
        ply.complete.iter().eq([&ply.all()]) && ply.apart == 0 && ply.members.iter().all(Self::is_whole)
    }

    pub fn crashed(&mut self) {
        let Self::Ply(ply) = self else { return };
        ply.apart = ply.all();
        ply.members.iter_mut().for_each(Self::crashed);
    }

    /// Learns from the fact that these stores, which [may serve](Self::may_serve), have.
    pub fn served(&mut self, stores: Set) {
        let Self::Ply(ply) = self else { return };
        let at_hand = ply.those(|member| member.may_serve(stores));
        ply.complete.retain(|complete| complete & at_hand != 0);
        let used = ply.complete.iter().fold(0, |used, complete| used | complete & at_hand);
        for (index, member) in ply.members.iter_mut().enumerate() {
            if used == 1 << index {
                member.served(stores);
            }
        }
    }

    /// Learns that a change has been acknowledged, which the members that were out of reach have missed.
    pub fn changed(&mut self, stores: Presence) {
        let Self::Ply(ply) = self else { return };
        let at_hand = ply.those(|member| member.may_serve(stores.reachable));
        let complete = ply.complete.iter().map(|complete| complete & at_hand);
        ply.complete = complete.filter(|&complete| complete != 0).collect();
        for (index, member) in ply.members.iter_mut().enumerate() {
            if member.must_serve(stores.steady) && ply.complete.iter().all(|set| set >> index & 1 == 1) {
                member.changed(stores);
            }
        }
    }

    /// Allows for all that one call may have done. It has `finished` if it succeeded in a living process.
    pub fn pass(&mut self, activity: Activity, stores: Presence, finished: bool) {
        let finished = finished && self.must_serve(stores.steady);
        let Self::Ply(ply) = self else { return };
        let reachable = ply.those(|member| member.may_serve(stores.reachable));
        ply.members.iter_mut().for_each(|member| member.pass(activity, stores, finished));
        let steady = ply.those(|member| member.must_serve(stores.steady));
        let copies = activity != Activity::Work;
        let undisturbed = copies && finished && steady == reachable;

        let mut next = BTreeSet::new();
        for &before in &ply.complete {
            let least = match activity {
                Activity::Resync if undisturbed => steady,
                _ if copies && !undisturbed && before & reachable & ply.apart != 0 => 0,
                _ => before & steady,
            };
            let most = if copies { before | reachable } else { before };
            if before & reachable != 0 {
                let between = (least..=most).filter(|after| after & least == least && after | most == most);
                next.extend(between.filter(|after| after & reachable != 0));
            } else {
                next.insert(before);
            }
        }
        ply.complete = next;
        ply.apart = ply.all() & !steady | if undisturbed { 0 } else { ply.apart };
        if !self.must_serve(stores.steady) {
            self.crashed();
        }
    }
}
