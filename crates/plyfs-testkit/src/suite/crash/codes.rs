//! The limits of stacks with no mirror, whose plies keep no memory on the device.
//!
//! With one store too many out of sight, such a stack could not know that those left are stale. So no more stores
//! are away or behind than it can spare, and none leaves between a crash and the resync after it.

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

    pub(super) fn allow_failure(&mut self, store: usize) -> bool {
        let (layout, behind) = (&self.trial.layout, self.allowance.behind.count_ones() as usize);
        let allowed =
            layout.has_mirror() || self.life.has_begun || layout.spare() == 0 || behind < layout.spare();
        self.allowance.grant(store, allowed)
    }

    pub(super) fn allow_absence(&mut self, store: usize) -> bool {
        let layout = &self.trial.layout;
        // A code over encryption cannot copy a file that gives `EIO`, so its other members are not complete.
        let top = if let Layout::Encrypt(below) = layout { below } else { layout };
        let is_incomplete = top.has_encrypt() && self.promises.has_forfeit();
        let behind = self.allowance.behind | 1 << store;
        let allowed = layout.has_mirror()
            || (behind.count_ones() as usize <= layout.spare()
                && !self.allowance.awaits_resync
                && !is_incomplete);
        self.allowance.grant(store, allowed)
    }

    pub(super) fn must_all_return(&self) -> bool {
        let layout = &self.trial.layout;
        !layout.has_mirror() && self.allowance.behind.count_ones() as usize > layout.spare()
    }
}
