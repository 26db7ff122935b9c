//! Who the members are, and which of them are current.

use std::sync::Arc;

use plyfs_core::{Access, Errno, Error, Result, Time};

use super::record::{self, Record};
use super::slot::{Link, Slot};
use super::{MEMBERS_MAX, Setup};
use crate::health::Condition;

pub(super) struct Roster {
    pub(super) slots: Vec<Slot>,
    /// What the records of the current members say, or are about to.
    pub(super) common: Record,
}

impl Roster {
    fn new(setup: &Setup) -> Result<Self> {
        let (count, code) = (setup.members.len(), setup.scheme.code());
        let fits =
            code.width() == count && code.data() >= 1 && (code.data()..=count).contains(&code.needed());
        if !fits || !(1..=MEMBERS_MAX).contains(&count) {
            return Err(Error::new(Errno::INVAL, format!("this scheme cannot have {count} members")));
        }
        let slots = setup.members.iter().enumerate().map(|(index, member)| Slot::new(member.clone(), index));
        let common = Record { volume: setup.volume, since: Time::now().seconds, ..Record::default() };
        Ok(Self { slots: slots.collect(), common })
    }

    pub(super) fn create(setup: &Setup) -> Result<Self> {
        let mut roster = Self::new(setup)?;
        for (index, slot) in roster.slots.iter_mut().enumerate() {
            let link = slot.attach((slot.member.connect)()?, index);
            slot.enrol(&*link.ply, setup.level, &roster.common)?;
            slot.condition = Condition::Current;
        }
        Ok(roster)
    }

    /// Connects to every member that is there, and calls them all stale.
    pub(super) fn gather(setup: &Setup) -> Result<Self> {
        let mut roster = Self::new(setup)?;
        for (index, slot) in roster.slots.iter_mut().enumerate() {
            let mut connect = || slot.connect(index, (&setup.volume, setup.level, setup.access));
            // Twice, since going without the only current member would bring back old data.
            match connect().or_else(|error| if error.is(Errno::IO) { connect() } else { Err(error) }) {
                Ok(()) => slot.condition = Condition::Stale,
                // Going on without it would make the stores diverge.
                Err(error) if error.is(Errno::PROTO) => return Err(error),
                Err(error) => slot.leave(Condition::Missing, error),
            }
        }
        Ok(roster)
    }

    pub(super) fn records(&self) -> Vec<Option<Record>> {
        self.slots.iter().map(|slot| slot.link.as_ref().map(|_| slot.record.clone())).collect()
    }

    pub(super) fn open(setup: &Setup) -> Result<Self> {
        let roster = Self::gather(setup)?;
        match record::current(&roster.records()) {
            Ok(current) => roster.elect(setup, &current),
            Err(apart) => {
                let names: Vec<_> =
                    apart.iter().map(|&index| format!("`{}`", roster.slots[index].member.name)).collect();
                Err(Error::new(
                    Errno::UCLEAN,
                    format!("{} were changed apart from each other", names.join(" and ")),
                ))
            }
        }
    }

    pub(super) fn elect(mut self, setup: &Setup, current: &[bool]) -> Result<Self> {
        for (slot, _) in self.slots.iter_mut().zip(current).filter(|(_, current)| **current) {
            slot.condition = Condition::Current;
            slot.record.absences.iter().for_each(|&absence| self.common.add_absence(absence));
            self.common.moved |= slot.record.moved;
            if slot.record.dirty {
                (self.common.dirty, self.common.since) = (true, self.common.since.min(slot.record.since));
            }
        }
        self.check_enough(setup.scheme.needed())?;
        for slot in self.slots.iter_mut().filter(|slot| slot.condition == Condition::Stale) {
            slot.reason = "it has missed changes".into();
            if setup.access == Access::Write {
                let _ = slot.mark_behind();
            }
        }
        Ok(self)
    }

    pub(super) fn check_enough(&self, needed: usize) -> Result<()> {
        let others = self.slots.iter().filter(|slot| slot.condition != Condition::Current);
        let others: Vec<_> = others
            .map(|slot| match slot.condition {
                Condition::Missing | Condition::Failed => {
                    format!("`{}` is missing ({})", slot.member.name, slot.reason)
                }
                _ => format!("`{}` is stale", slot.member.name),
            })
            .collect();
        if self.slots.len() - others.len() >= needed {
            return Ok(());
        }
        Err(Error::new(
            Errno::NODEV,
            format!("{needed} of {} stores must be current, but {}", self.slots.len(), others.join(", and ")),
        ))
    }

    /// In the order in which they connected, so that the lead only changes when it fails.
    pub(super) fn active(&self) -> Arc<[Arc<Link>]> {
        let current = self.slots.iter().filter(|slot| slot.condition == Condition::Current);
        let mut links: Vec<_> = current.filter_map(|slot| slot.link.clone()).collect();
        links.sort_by_key(|link| link.id);
        links.into()
    }

    /// Tells the members that are not current, as far as they can be told.
    pub(super) fn mark_others_behind(&mut self) {
        for slot in &mut self.slots {
            if slot.condition != Condition::Current && slot.ledger.is_some() {
                let _ = slot.mark_behind();
            }
            if slot.condition == Condition::Failed {
                slot.ledger = None;
            }
        }
    }

    pub(super) fn is_degraded(&self) -> bool {
        self.slots.iter().any(|slot| slot.condition != Condition::Current)
    }

    pub(super) fn slot_of(&mut self, link: &Link) -> Option<&mut Slot> {
        self.slots.iter_mut().find(|slot| slot.link.as_ref().is_some_and(|own| own.id == link.id))
    }
}
