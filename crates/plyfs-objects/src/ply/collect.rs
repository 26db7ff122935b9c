//! Deleting what nothing needs: dead packs, folded history, and what writers have left behind.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use plyfs_core::Result;

use super::{Shared, State};
use crate::crew::in_parallel;
use crate::history::Listing;
use crate::store::Area;
use crate::tree::ids;
use crate::vault::Label;

/// So many deletions are begun together.
const BATCH: usize = 64;

/// The writers, by the first number that each gives to a pack.
pub struct PackOwners(BTreeMap<u64, u64>);

impl PackOwners {
    pub fn of(&self, number: u64) -> Option<u64> {
        let (_, &writer) = self.0.range(..=number).next_back()?;
        ids::packs_of(writer).contains(&number).then_some(writer)
    }
}

impl State {
    pub(super) fn pack_owners(&self) -> PackOwners {
        PackOwners(self.chains.iter().map(|(writer, _)| (ids::packs_of(writer).start, writer)).collect())
    }

    /// The numbers and ids of the dead packs, and since when each is dead.
    pub(super) fn dead_packs(&self) -> impl Iterator<Item = (u64, u64, u64)> {
        let packs = self.tree.packs.iter().filter(|(_, pack)| pack.live == 0);
        packs.filter_map(|(&number, pack)| Some((number, pack.id, pack.dead_since?)))
    }

    /// Whether a dead pack has to wait for another device.
    pub(super) fn keeps_dead_packs(&self, own: u64) -> bool {
        self.dead_packs().next().is_some() && self.spared_packs(own).len() < self.dead_packs().count()
    }

    /// The dead packs that no device needs.
    fn spared_packs(&self, own: u64) -> Vec<(u64, u64)> {
        if !self.waiting.is_empty() || self.dead_packs().next().is_none() {
            return Vec::new();
        }
        let needs = self.chains.needs_beside(own);
        let spared = self.dead_packs().filter(|&(number, _, since)| needs.spares(number, since));
        spared.map(|(number, id, _)| (number, id)).collect()
    }

    /// Whether a listing shows news that may come from a device for which no packs have been kept.
    fn is_surprised_by(&self, listing: &Listing, own: u64) -> bool {
        let mut new =
            listing.fronts().filter(|it| it.writer != own && !self.chains.covers(it.writer, it.number));
        new.any(|entry| {
            entry.slot > 0 || !self.chains.get(entry.writer).is_some_and(|chain| chain.is_counted())
        })
    }
}

impl Shared {
    /// Deletes the garbage, and the dead packs that no device needs. The caller holds `tidying`. Unless it
    /// `is_urgent`, packs are left to gather, since deleting any takes a listing.
    pub(super) fn sweep(self: &Arc<Self>, is_urgent: bool) -> Result<()> {
        self.delete_garbage()?;
        let mut state = self.state.lock();
        let (spared, is_full) = (state.spared_packs(self.writer), state.wary > 0);
        if spared.is_empty() || state.barred.is_some() {
            return Ok(());
        }
        if !is_urgent && state.collected.is_some_and(|when| when.elapsed() < state.watch.pause) {
            self.commit_soon(&mut state);
            return Ok(());
        }
        state.collected = Some(Instant::now());
        drop(state);
        // A device that registers now must be able to see the commits that have made them dead.
        let has_backlog = self.options.spool.as_ref().is_some_and(|spool| spool.backlog().objects > 0);
        if has_backlog && !is_full || self.vault.store.is_away() {
            self.commit_soon(&mut self.state.lock());
            return Ok(());
        }
        let listing = Listing::read(&self.vault, self.area())?;
        let (is_away, mut state) = (self.vault.store.is_away(), self.state.lock());
        if is_away || state.is_surprised_by(&listing, self.writer) {
            self.follow_soon(&mut state);
            return Ok(());
        }
        drop(state);
        for batch in spared.chunks(BATCH) {
            in_parallel(self.threads(), batch, |&(number, id)| self.vault.delete(Label::Pack(id, number)))?;
            let tree = &mut self.state.lock().tree;
            batch.iter().for_each(|&(number, _)| tree.forget_pack(number));
        }
        Ok(())
    }

    pub(super) fn delete_garbage(&self) -> Result<()> {
        loop {
            let mut state = self.state.lock();
            let kept = state.garbage.len().saturating_sub(BATCH);
            let batch = state.garbage.split_off(kept);
            drop(state);
            if batch.is_empty() {
                return Ok(());
            }
            let deleted = in_parallel(self.threads(), &batch, |&label| self.vault.delete(label));
            deleted.inspect_err(|_| self.state.lock().garbage.extend(batch.iter().copied()))?;
        }
    }

    /// Marks for deletion what writers that are over have stored and never committed, or released and never deleted.
    /// Any other writer's pack may be early. Says whether it could look.
    pub(super) fn adopt_litter(&self) -> Result<bool> {
        let _tidying = self.tidying.lock();
        if self.vault.store.is_away() || !self.sees_all() {
            return Ok(false);
        }
        let inventory = self.vault.inventory(Area::Flat)?;
        let (is_away, mut guard) = (self.vault.store.is_away(), self.state.lock());
        let state = &mut *guard;
        if is_away || !state.waiting.is_empty() {
            return Ok(false);
        }
        let owners = state.pack_owners();
        // As in format 1, where a writer that has left litter has left its lease.
        let has_old_litter = self.options.salvage || inventory.contains(&Label::Lease);
        let is_over = |number: u64| match owners.of(number) {
            Some(0) => has_old_litter,
            Some(writer) => state.chains.get(writer).is_some_and(|chain| chain.is_over()),
            None => false,
        };
        let migrated = u64::from(state.chains.number(0).unwrap_or(0));
        let is_litter = |label: &Label| match *label {
            Label::Pack(id, number) => {
                state.tree.packs.get(&number).is_none_or(|it| it.id != id) && is_over(number)
            }
            Label::Commit(number) => number <= migrated + 1,
            Label::Part(..) | Label::Lease => true,
            _ => false,
        };
        let litter: Vec<_> = inventory.iter().copied().filter(is_litter).collect();
        if !litter.is_empty() {
            state.garbage.extend(litter);
            self.commit_soon(state);
        }
        Ok(true)
    }
}
