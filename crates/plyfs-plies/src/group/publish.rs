//! Keeps the members' records true while a group is in use: who is missing changes, and whether any are unsynced.

use super::Shared;
use super::record::{Cause, Record};
use super::roster::Roster;
use super::slot::{Link, check_linked};
use crate::faults::is_unreachable;
use crate::health::Condition;
use plyfs_core::{Access, Error, Result, Time};
use std::sync::Arc;
use std::sync::atomic::Ordering;

impl Shared {
    pub(super) fn active(&self) -> Arc<[Arc<Link>]> {
        self.active.read().clone()
    }

    /// Makes the records say that changes are under way, and who is missing them.
    pub(super) fn arm(&self) -> Result<()> {
        if self.armed.load(Ordering::Acquire) {
            return Ok(());
        }
        let mut roster = self.roster.lock();
        if !self.armed.load(Ordering::Acquire) {
            if !roster.common.dirty {
                (roster.common.dirty, roster.common.since) = (true, Time::now().seconds);
            }
            self.publish(&mut roster)?;
            self.keeper.wake();
        }
        self.armed.store(true, Ordering::Release);
        Ok(())
    }

    /// Writes the common record to every current member, accusing all the others.
    pub(super) fn publish(&self, roster: &mut Roster) -> Result<()> {
        loop {
            let Roster { slots, common, .. } = &mut *roster;
            for slot in slots.iter_mut().filter(|slot| slot.condition != Condition::Current && !slot.accused)
            {
                common.add_absence(Cause::Away.absence(slot.tag));
                slot.accused = true;
            }
            let mut current = slots.iter_mut().filter(|slot| slot.condition == Condition::Current);
            let failure = current.find_map(|slot| slot.save(common).err().zip(slot.link.clone()));
            let Some((error, link)) = failure else {
                // Only now, or a crash could leave no member that may be believed.
                roster.mark_others_behind();
                return Ok(());
            };
            if !self.exclude_locked(roster, &link, &error) {
                self.armed.store(false, Ordering::Release);
                return Err(error);
            }
        }
    }

    /// Leaves out a member that has failed, unless too few would remain. Says whether it is out.
    pub(super) fn exclude(&self, link: &Link, error: &Error) -> bool {
        self.exclude_locked(&mut self.roster.lock(), link, error)
    }

    fn exclude_locked(&self, roster: &mut Roster, link: &Link, error: &Error) -> bool {
        let spare = roster.active().len() > self.scheme.needed();
        let Some(slot) = roster.slot_of(link).filter(|slot| slot.condition == Condition::Current) else {
            return true;
        };
        if spare {
            log::warn!("going on without store `{}`: {error}", link.name);
            // Its record is kept open to be marked, unless that would only be to wait for the network again.
            let ledger = slot.ledger.take().filter(|_| !is_unreachable(error));
            slot.leave(Condition::Failed, error);
            (slot.ledger, slot.accused) = (ledger, false);
            // In this order, no change can go ahead without the member and yet find the records ready.
            self.armed.store(false, Ordering::Release);
            *self.active.write() = roster.active();
            self.keeper.wake();
        }
        spare
    }

    /// Whether a member that has failed one call is otherwise well, as with a bad sector.
    pub(super) fn probe(&self, link: &Link) -> Result<()> {
        let ledger = self.roster.lock().slot_of(link).and_then(|slot| slot.ledger.clone());
        ledger
            .map_or(Ok(()), |(node, file)| check_linked(&*node).and_then(|()| Record::read(&*file).map(drop)))
    }

    /// Makes everything durable and, unless changes go on meanwhile, records that it is.
    pub(super) fn settle(&self) -> Result<()> {
        if self.access == Access::Read {
            return Ok(());
        }
        let _alone = self.settling.lock();
        let settle_in_turn = || {
            let settle = |link: &Arc<Link>| {
                link.ply
                    .settle()
                    .or_else(|error| if self.exclude(link, &error) { Ok(()) } else { Err(error) })
            };
            self.active().iter().try_for_each(settle)
        };
        if !self.roster.lock().common.dirty {
            return settle_in_turn();
        }
        let changes = self.change(|| {
            let changes = self.changes.load(Ordering::Acquire);
            self.checkpoint(&mut self.journal.lock(), true).map(|()| changes + 1)
        })?;
        {
            // Between changes: one that began on a fresh file would go on writing in place after the sync.
            let _frozen = self.gate.write();
            self.settled.fetch_add(1, Ordering::Relaxed);
            self.names_synced.fetch_add(1, Ordering::Relaxed);
        }
        self.each_at_once(|link| link.ply.settle())?;
        let _frozen = self.gate.write();
        let mut roster = self.roster.lock();
        if self.changes.load(Ordering::Acquire) != changes || self.is_unsettled() {
            return Ok(());
        }
        let moved = roster.common.moved && roster.is_degraded();
        (roster.common.dirty, roster.common.since, roster.common.moved) = (false, Time::now().seconds, moved);
        self.armed.store(false, Ordering::Release);
        self.publish(&mut roster)?;
        drop(roster);
        // A member that is a group itself has just been changed again.
        settle_in_turn()
    }
}
