//! The limits of erasure and split, which keep no memory on the device.
//!
//! With one store too many out of sight, a code could not know that those left are stale. So in a stack with no
//! mirror, no more stores are away or behind than it can spare, and none leaves between a crash and the resync after
//! it. In a stack with one, only a code that either half of its members could serve needs care: one of its stores
//! at a time may be away or behind.

use super::layout::Set;
use super::{Layout, Run};

#[derive(Default)]
pub(super) struct Allowance {
    /// The stores that may have missed something.
    behind: Set,
    /// Those for which a fault has been set in this life. It may strike after a resync.
    threatened: Set,
    awaits_resync: bool,
}

impl Allowance {
    pub fn ended(&mut self, crashed: bool) {
        self.awaits_resync |= crashed;
        self.threatened = 0;
    }

    fn grant(&mut self, store: usize, allowed: bool) -> bool {
        self.behind |= Set::from(allowed) << store;
        self.threatened |= Set::from(allowed) << store;
        allowed
    }

    pub fn resynced(&mut self, all: bool) {
        self.awaits_resync = false;
        if all {
            self.behind = self.threatened;
        }
    }
}

impl Run<'_> {
    /// A change that fails in one member of a code may be reported, though the others have made it.
    pub(super) fn codes_excuse_failure(&self) -> bool {
        let layout = &self.trial.layout;
        self.machine.refusals() > 0 && (layout.has_code() || !layout.has_mirror())
    }

    fn keeps_majorities(&self, store: usize) -> bool {
        let paths = self.trial.layout.paths();
        let can_tie =
            |ply: &&&Layout| matches!(ply, Layout::Coded(needed, members) if 2 * needed <= members.len());
        paths[store].iter().filter(can_tie).all(|code| {
            let is_under = |other: usize| paths[other].iter().any(|ply| std::ptr::eq(*ply, *code));
            self.those(is_under) & self.allowance.behind & !(1 << store) == 0
        })
    }

    pub(super) fn allow_failure(&mut self, store: usize) -> bool {
        let (layout, behind) = (&self.trial.layout, self.allowance.behind.count_ones() as usize);
        let allowed = if layout.has_mirror() {
            self.keeps_majorities(store)
        } else {
            self.life.has_begun || layout.spare() == 0 || behind < layout.spare()
        };
        self.allowance.grant(store, allowed)
    }

    pub(super) fn allow_absence(&mut self, store: usize) -> bool {
        let layout = &self.trial.layout;
        // A code over encryption cannot copy a file that gives `EIO`, so its other members are not complete.
        let top = if let Layout::Encrypt(below) = layout { below } else { layout };
        let is_incomplete = top.has_encrypt() && self.promises.has_forfeit();
        let behind = (self.allowance.behind | 1 << store).count_ones() as usize;
        let allowed = if layout.has_mirror() {
            self.keeps_majorities(store)
        } else {
            behind <= layout.spare() && !self.allowance.awaits_resync && !is_incomplete
        };
        self.allowance.grant(store, allowed)
    }

    pub(super) fn must_all_return(&self) -> bool {
        let layout = &self.trial.layout;
        !layout.has_mirror() && self.allowance.behind.count_ones() as usize > layout.spare()
    }
}
