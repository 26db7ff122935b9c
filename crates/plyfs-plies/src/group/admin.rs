//! Asking a group how it is, and replacing a member while it is in use.

use std::sync::atomic::Ordering;

use plyfs_core::{Access, Errno, Error, Result};

use super::record::{Cause, Record};
use super::roster::Roster;
use super::slot::Slot;
use super::{Group, Member};
use crate::health::{Condition, MemberHealth};

impl Group {
    /// How each member is doing, in their order.
    pub fn health(&self) -> Vec<MemberHealth> {
        let shared = &self.trees.shared;
        shared.active().iter().for_each(|link| shared.suspect(link));
        let health = |slot: &Slot| MemberHealth {
            name: slot.member.name.clone(),
            condition: slot.condition,
            reason: slot.reason.clone(),
            copied: slot.copied.load(Ordering::Relaxed),
            progress: None,
            last_current: None,
            differences: 0,
        };
        shared.roster.lock().slots.iter().map(health).collect()
    }

    /// Whether a crash has left work that only opening the group for writing can finish.
    pub fn awaits_recovery(&self) -> bool {
        self.trees.shared.is_unsettled()
    }

    /// Brings every member that is there up to date, and waits for it. [`health`](Self::health) shows progress.
    pub fn catch_up(&self) -> Result<()> {
        self.writable()?;
        self.trees.catch_up_all()
    }

    fn writable(&self) -> Result<()> {
        if self.trees.shared.access == Access::Read { Err(Errno::ROFS.into()) } else { Ok(()) }
    }

    /// Changes the roster, with no change and no catching up under way.
    fn reshuffle(&self, call: impl FnOnce(&mut Roster) -> Result<()>) -> Result<()> {
        self.writable()?;
        let shared = &self.trees.shared;
        shared.keeper.interruptions.fetch_add(1, Ordering::Relaxed);
        let _alone = shared.catching_up.lock();
        shared.keeper.interruptions.fetch_sub(1, Ordering::Relaxed);
        let frozen = shared.gate.write();
        let mut roster = shared.roster.lock();
        let result = call(&mut roster);
        shared.armed.store(false, Ordering::Release);
        *shared.active.write() = roster.active();
        drop(roster);
        drop(frozen);
        shared.let_go();
        self.trees.start_keeper();
        shared.keeper.wake();
        result
    }

    /// A slot for a new member, which its record keeps from being read, across crashes too, until it has caught up.
    fn recruit(&self, member: Member, index: usize) -> Result<Slot> {
        let shared = &self.trees.shared;
        let mut slot = Slot::new(member, index);
        let link = slot.attach((slot.member.connect)()?, index);
        let record = Record { volume: shared.volume, incomplete: true, since: i64::MIN, ..Record::default() };
        slot.enrol(&*link.ply, shared.level, &record)?;
        (slot.condition, slot.reason) = (Condition::Stale, "it is new".into());
        Ok(slot)
    }

    /// Puts `member` in the place of the one named `old`, and rebuilds it from the others, which must be enough.
    /// **Whatever it holds is overwritten or deleted.**
    pub fn replace(&self, old: &str, member: Member) -> Result<()> {
        self.reshuffle(|roster| {
            let index = self.spare(roster, old)?;
            roster.slots[index] = self.recruit(member, index)?;
            // For good, in case the group is ever opened with the former member again.
            roster.common.add_absence(Cause::Dismissed.absence(roster.slots[index].tag));
            self.trees.shared.publish(roster)
        })
    }

    /// The index of a member that the group can do without.
    fn spare(&self, roster: &Roster, name: &str) -> Result<usize> {
        let index = position(roster, name)?;
        let others = roster.active().len() - usize::from(roster.slots[index].condition == Condition::Current);
        if others < self.trees.shared.scheme.needed() {
            return Err(Error::new(
                Errno::BUSY,
                format!("the stores that are current would not be enough without `{name}`"),
            ));
        }
        Ok(index)
    }
}

pub(super) fn position(roster: &Roster, name: &str) -> Result<usize> {
    let found = roster.slots.iter().position(|slot| slot.member.name == name);
    found.ok_or_else(|| Error::new(Errno::NOENT, format!("there is no store named `{name}`")))
}
