//! Brings a stale member up to date while the group is in use.
//!
//! The first pass walks both trees, and reads only files that have changed since the member was last current.
//! Each later pass visits what was touched during the one before. The last runs with changes held back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use plyfs_core::{Access, Errno, Result, Time};

use super::copier::{Copier, Scope};
use super::record::Record;
use super::slot::{Link, Slot};
use super::touched::Touched;
use super::{Shared, Trees};
use crate::faults::is_full;
use crate::health::Condition;

/// How far the clock of a store may lag behind this machine's.
pub(super) const CLOCK_SLACK: i64 = 300;
/// Passes go on until one is this short, or there have been this many.
const SHORT: Duration = Duration::from_millis(200);
const PASSES_MAX: usize = 12;

impl Trees {
    /// Catches up every member that is there. One that is not is no error.
    pub(super) fn catch_up_all(&self) -> Result<()> {
        let shared = &self.shared;
        let _alone = shared.catching_up.lock();
        let away = |slot: &&Slot| slot.condition != Condition::Current;
        let tags: Vec<_> = shared.roster.lock().slots.iter().filter(away).map(|slot| slot.tag).collect();
        let mut outcome = Ok(());
        for tag in tags {
            shared.let_go();
            let Some(link) = shared.reconnect(tag) else { continue };
            let caught_up = self.catch_up(&link);
            *shared.touched.lock() = None;
            if let Err(error) = &caught_up {
                if !error.is(Errno::INTR) {
                    log::warn!("store `{}` cannot catch up: {error}", link.name);
                }
                if let Some(slot) = shared.roster.lock().slot_of(&link) {
                    slot.leave(Condition::Failed, error);
                }
            }
            outcome = outcome.and(caught_up);
        }
        outcome
    }

    fn catch_up(&self, link: &Arc<Link>) -> Result<()> {
        let shared = &self.shared;
        // Until recovery has run, the others hold no one tree that could be copied.
        shared.refuse_if_halted()?;
        shared.probe_all()?;
        *shared.touched.lock() = Some(Touched::default());
        let (since, renamed, copied) = shared.begin_catching_up(link)?;
        let mut copier = Copier::new(shared, link, &copied);
        let tops = [(&self.root, link.ply.root()), (&self.private, link.ply.private(Access::Write)?)];
        let mut pass = |scopes: [Scope; 2]| {
            tops.iter().zip(scopes).try_for_each(|((source, dest), scope)| copier.tree(source, dest, scope))
        };
        let touched =
            || shared.touched.lock().replace(Touched::default()).unwrap_or_default().map(Scope::from);

        let changed = || Scope::Changed { since, renamed, under_renamed: false };
        match pass([changed(), changed()]) {
            // It has gone on to delete all that it should, which may have made the room.
            Err(error) if is_full(&error) => pass([changed(), changed()])?,
            passed => passed?,
        }
        for _ in 0..PASSES_MAX {
            link.ply.settle()?;
            let started = Instant::now();
            pass(touched())?;
            if started.elapsed() < SHORT {
                break;
            }
        }
        let _frozen = shared.gate.write();
        shared.refuse_if_halted()?;
        shared.arm()?;
        shared.checkpoint(&mut shared.journal.lock(), true)?;
        pass(touched())?;
        shared.enlist(link)?;
        link.ply.settle()?;
        shared.probe_all()?;
        shared.admit(link)
    }
}

impl Shared {
    pub(super) fn is_unsettled(&self) -> bool {
        self.unsettled.load(Ordering::Acquire)
    }

    pub(super) fn is_degraded(&self) -> bool {
        self.roster.lock().is_degraded()
    }

    /// Renaming a directory leaves no trace on the files under it, so catching up has to be told.
    pub(super) fn note_moved_directory(&self) -> Result<()> {
        let mut roster = self.roster.lock();
        if roster.is_degraded() && !roster.common.moved {
            roster.common.moved = true;
            self.publish(&mut roster)?;
        }
        Ok(())
    }

    /// A new link to the member with this tag, if it is there. Its id is later than that of every current one.
    fn reconnect(&self, tag: u64) -> Option<Arc<Link>> {
        let mut roster = self.roster.lock();
        let (index, slot) = roster.slots.iter_mut().enumerate().find(|(_, slot)| slot.tag == tag)?;
        if let Some(link) = slot.link.take() {
            return Some(slot.attach(link.ply.clone(), index));
        }
        let mut fresh = Slot::new(slot.member.clone(), index);
        // Not under the lock: a store that does not answer must not hold up the others.
        drop(roster);
        let connected = fresh.connect(index, (&self.volume, self.level, self.access));
        let mut roster = self.roster.lock();
        let diverged = fresh.record.accuses_all(&roster) && !fresh.record.incomplete;
        let slot = roster.slots.iter_mut().find(|slot| slot.tag == tag)?;
        match connected {
            Ok(()) if diverged => slot.leave(Condition::Diverged, "it was changed apart from the others"),
            Ok(()) => *slot = Slot { condition: Condition::Stale, accused: slot.accused, ..fresh },
            Err(error) if slot.condition == Condition::Missing => slot.leave(Condition::Missing, error),
            // It cannot be told that it is behind, and its open record would keep its disk busy.
            Err(_) => slot.ledger = None,
        }
        slot.link.clone()
    }

    /// Says from when on the member may differ, and whether directories may have moved since.
    fn begin_catching_up(&self, link: &Link) -> Result<(i64, bool, Arc<AtomicU64>)> {
        let mut roster = self.roster.lock();
        let common = roster.common.clone();
        let slot = roster.slot_of(link).ok_or(Errno::INTR)?;
        // One that only has to be compared holds all that was synced, before and after each step.
        if common.accuses(&slot.record) {
            slot.mark_behind()?;
        }
        slot.condition = Condition::CatchingUp;
        slot.copied.store(0, Ordering::Relaxed);
        let since = slot.record.since.saturating_sub(CLOCK_SLACK);
        let moved = common.moved || slot.record.dirty || common.has_dismissed(&slot.record);
        Ok((since, moved, slot.copied.clone()))
    }

    /// Makes current a member that durably holds everything. Call with the gate held alone.
    fn admit(&self, link: &Arc<Link>) -> Result<()> {
        let mut roster = self.roster.lock();
        let record = Record { since: roster.common.since.min(Time::now().seconds), ..roster.common.clone() };
        let slot = roster.slot_of(link).ok_or(Errno::INTR)?;
        slot.save(&record)?;
        (slot.condition, slot.accused) = (Condition::Current, false);
        slot.reason.clear();
        log::info!(
            "store `{}` has caught up, with {} bytes copied",
            link.name,
            slot.copied.load(Ordering::Relaxed)
        );
        *self.active.write() = roster.active();
        Ok(())
    }
}

impl Record {
    /// Whether it knows of changes that every current member has missed, so that copying would destroy them.
    fn accuses_all(&self, roster: &super::roster::Roster) -> bool {
        roster
            .slots
            .iter()
            .filter(|slot| slot.condition == Condition::Current)
            .all(|slot| self.accuses(&slot.record))
    }
}
