//! Reclaiming dead space: moving what lives out of packs that are mostly dead.

use std::collections::BTreeSet;
use std::sync::Arc;

use plyfs_core::{Errno, Result};

use super::checkpoint::Checkpoint;
use super::full::RESERVE;
use super::{Shared, State};
use crate::Sizes;
use crate::pack::{self, Builder, PIECE};
use crate::store::Put;
use crate::tree::{Extent, Id, Placed, Scope, Stage, Tree, Usage, pieces, span};
use crate::vault::Label;

/// What an object costs beside its size, so that tiny packs are merged too.
const OBJECT_COST: u64 = 64 << 10;
/// The most that one round reads, in full packs. It fits the cache.
const ROUND: u64 = 8;
/// On a full store, compaction must gain this much.
const LEAST_GAIN: u64 = 1 << 20;
/// So much content fits the room that the reserve leaves.
pub const IN_RESERVE: u64 = RESERVE[1] as u64 * 7 / 8;

/// An estimate of the payload that is still in use.
fn alive(pack: &Usage) -> u64 {
    (u128::from(pack.used) * u128::from(pack.live.min(pack.logical)) / u128::from(pack.logical.max(1))) as u64
}

fn cost(sizes: Sizes, pack: &Usage) -> u64 {
    pack.size(sizes) + OBJECT_COST
}

impl State {
    /// The committed packs that are under 70 % alive, the emptiest first. One that is as good as `full` is not among
    /// them, since its copy would be no better.
    fn sparse_packs(&self, spoilt: &BTreeSet<u64>, (sizes, full): (Sizes, usize)) -> Vec<(u64, Usage)> {
        let cost = |pack: &Usage| cost(sizes, pack);
        let has_room = |pack: &Usage| pack::frames(0..alive(pack) as usize + PIECE).end <= full;
        let is_sparse = |pack: &Usage| {
            pack.stage == Stage::Committed
                && pack.live > 0
                && alive(pack) * 10 < cost(pack) * 7
                && has_room(pack)
        };
        let packs =
            self.tree.packs.iter().filter(|(number, pack)| is_sparse(pack) && !spoilt.contains(number));
        let mut packs: Vec<_> = packs.map(|(&number, &pack)| (number, pack)).collect();
        packs.sort_by_key(|(_, pack)| alive(pack) * 1024 / cost(pack));
        packs
    }
}

/// The first of `packs` whose weights add up to at most `limit`.
fn first(packs: &[(u64, Usage)], limit: u64, weight: impl Fn(&Usage) -> u64) -> &[(u64, Usage)] {
    let mut sum = 0;
    let fits = |(_, pack): &&(u64, Usage)| {
        sum += weight(pack);
        sum <= limit
    };
    &packs[..packs.iter().take_while(fits).count()]
}

impl Shared {
    pub(super) fn tidy_soon(self: &Arc<Self>) {
        if !self.options.background {
            self.tidy(1, true);
        } else if !self.tidier.has_backlog() {
            let shared = self.clone();
            self.tidier.run(move || while shared.tidy(1, false) {});
        }
    }

    /// Says whether there may be more to do. What fails is left for the next time.
    pub(super) fn tidy(self: &Arc<Self>, rounds: usize, is_urgent: bool) -> bool {
        let mut spoilt = self.tidying.lock();
        (0..rounds).all(|_| {
            self.tidy_once(&mut spoilt, is_urgent).unwrap_or_else(|error| {
                log::warn!("dead space was not reclaimed: {error}");
                false
            })
        })
    }

    fn tidy_once(self: &Arc<Self>, spoilt: &mut BTreeSet<u64>, is_urgent: bool) -> Result<bool> {
        if self.state.lock().barred.is_some() || self.vault.store.is_away() {
            return Ok(false);
        }
        if self.ledger.lock().folds.wants(Checkpoint::IfDue, &self.state.lock()) {
            self.commit(Scope::All, Checkpoint::IfDue)?;
        }
        self.sweep(is_urgent)?;
        let state = self.state.lock();
        let cost = |pack: &Usage| cost(self.vault.sizes, pack);
        let (packs, full) = (
            state.sparse_packs(spoilt, (self.vault.sizes, self.options.pack_size)),
            self.options.pack_size as u64,
        );
        let waste: u64 = packs.iter().map(|(_, pack)| cost(pack) - alive(pack)).sum();
        if state.wary > 0 || waste <= 2 * full + state.tree.packs.values().map(alive).sum::<u64>() / 4 {
            return Ok(false);
        }
        // Copies would only take more room while the old packs have to stay.
        if state.keeps_dead_packs(self.writer) {
            return Ok(false);
        }
        drop(state);
        let victims = first(&packs, ROUND * full, cost);
        let extents = self.state.lock().tree.extents_in(&victims.iter().map(|(number, _)| *number).collect());
        self.relocate(self.movable(extents)?, spoilt, RESERVE.len())?;
        self.commit(Scope::All, Checkpoint::Never)?;
        self.sweep(true)?;
        let state = self.state.lock();
        Ok(victims.iter().any(|(number, _)| !state.tree.packs.contains_key(number)))
    }

    /// Frees at once what can be freed on a full store.
    pub(super) fn reclaim(self: &Arc<Self>) {
        let mut spoilt = self.tidying.lock();
        let reclaimed = self.sweep(true).and_then(|()| {
            if self.state.lock().keeps_dead_packs(self.writer) {
                return Ok(());
            }
            let packs = self.state.lock().sparse_packs(&spoilt, (self.vault.sizes, self.options.pack_size));
            let victims = first(&packs, IN_RESERVE, alive);
            let moved =
                pack::size(self.vault.sizes, victims.iter().map(|(_, pack)| alive(pack) as usize).sum())
                    as u64;
            if victims.iter().map(|(_, pack)| pack.size(self.vault.sizes)).sum::<u64>() < moved + LEAST_GAIN {
                return Ok(());
            }
            self.empty(victims.iter().map(|(number, _)| *number).collect(), &mut spoilt, 1)?;
            // The commit's room is for all changes, so it must not go to some of them.
            let is_allocated = self.state.lock().commit_room.is_allocated();
            self.commit(if is_allocated { Scope::All } else { Scope::Sent }, Checkpoint::Never)?;
            self.sweep(true)
        });
        reclaimed.unwrap_or_else(|error| log::debug!("no room was made: {error}"));
        drop(spoilt);
        self.options.spool.iter().for_each(|spool| spool.await_room());
    }

    /// Stores what lives in the unsent packs without what has been dropped from them.
    pub(super) fn repack(self: &Arc<Self>) -> Result<()> {
        let mut spoilt = self.tidying.lock();
        let state = self.state.lock();
        let is_thin =
            |number: &u64| state.tree.packs.get(number).is_some_and(|pack| pack.live < pack.logical);
        let thin = state.outbox.parcels.keys().copied().filter(is_thin).collect();
        drop(state);
        self.empty(thin, &mut spoilt, RESERVE.len())
    }

    /// Stores the files that have been renamed over others, as far as the reserve makes room for them. Without
    /// their content, a commit of those names would leave neither the old file nor the new.
    pub(super) fn send_replacements(self: &Arc<Self>) -> Result<()> {
        let mut spoilt = self.tidying.lock();
        let mut state = self.state.lock();
        // A draft changes in place, so `ship` could not tell that it has.
        state.pack_all_drafts();
        let extents = state.tree.unsent_replacements(IN_RESERVE);
        drop(state);
        match self.relocate(extents, &mut spoilt, 1) {
            Err(error) if error.is(Errno::NOSPC) => Ok(()),
            sent => sent,
        }
    }

    /// [Relocates](Self::relocate) all that lives in some packs.
    fn empty(self: &Arc<Self>, packs: BTreeSet<u64>, spoilt: &mut BTreeSet<u64>, kept: usize) -> Result<()> {
        if packs.is_empty() {
            return Ok(());
        }
        let extents = self.state.lock().tree.extents_in(&packs);
        self.relocate(extents, spoilt, kept)
    }

    /// Copies extents into new packs, for which it may give up all but `kept` of the reserve.
    fn relocate(
        self: &Arc<Self>,
        mut extents: Vec<(Id, Placed)>,
        spoilt: &mut BTreeSet<u64>,
        kept: usize,
    ) -> Result<()> {
        if extents.is_empty() {
            return Ok(());
        }
        let (mut pack, mut moves) = (self.state.lock().new_pack(self.options.pack_size), Vec::new());
        // A file's bytes end up side by side.
        extents.sort_unstable_by_key(|&(id, (offset, _))| (id, offset));
        let cut = extents
            .into_iter()
            .flat_map(|(id, placed)| pieces(placed, PIECE as u32).map(move |old| (id, old)));
        let (cut, mut buffer): (Vec<_>, _) = (cut.collect(), Vec::with_capacity(PIECE));
        // Neighbours become one piece, or a log would keep an extent for every line that was synced.
        let are_joined = |(id, old): &(Id, Placed), &(next_id, (next, _)): &(Id, Placed)| {
            (*id, span(old).end) == (next_id, next) && !next.is_multiple_of(PIECE as u64)
        };
        let mut runs: Vec<_> = cut.chunk_by(are_joined).rev().collect();
        while let Some(run) = runs.pop() {
            let (run, rest) = run.split_at(self.read_run(run, &mut buffer, spoilt)?);
            runs.extend(rest.get(1..).filter(|rest| !rest.is_empty()));
            let Some(&(_, (start, first))) = run.first() else { continue };
            let packed = (first.packed > 0 || run.len() > 1).then(|| pack::compress(&buffer)).flatten();
            if !pack.fits(packed.as_deref().unwrap_or(&buffer).len()) {
                let next = self.state.lock().new_pack(self.options.pack_size);
                self.ship(std::mem::replace(&mut pack, next), &std::mem::take(&mut moves), kept)?;
            }
            let new = pack.add(&buffer, packed.as_deref());
            moves.extend(run.iter().map(|&(id, old)| (id, old, new.part((old.0 - start) as u32, old.1.len))));
        }
        if moves.is_empty() { Ok(()) } else { self.ship(pack, &moves, kept) }
    }

    /// Reads extents into `buffer`, up to the first that lies in a damaged pack. Returns how many it has read.
    fn read_run(
        &self,
        run: &[(Id, Placed)],
        buffer: &mut Vec<u8>,
        spoilt: &mut BTreeSet<u64>,
    ) -> Result<usize> {
        buffer.clear();
        for (index, &(_, (_, extent))) in run.iter().enumerate() {
            let start = buffer.len();
            buffer.resize(start + extent.len as usize, 0);
            if spoilt.contains(&extent.pack) || !self.read_if_sound(extent, &mut buffer[start..])? {
                spoilt.insert(extent.pack);
                buffer.truncate(start);
                return Ok(index);
            }
        }
        Ok(run.len())
    }

    /// Only once the pack is stored do files move into it, and only where they have not changed meanwhile.
    fn ship(&self, pack: Builder, moves: &[(Id, Placed, Extent)], kept: usize) -> Result<()> {
        let (number, usage, pack) = (pack.number, pack.usage(0), pack.finish(&self.vault));
        let put =
            self.with_reserve(kept, || self.vault.store.put(&pack.seal.name, pack.object(), Put::Replace));
        let mut state = self.state.lock();
        let stands = put.and_then(|()| state.check_writable());
        let files: BTreeSet<_> = moves.iter().map(|&(id, ..)| id).collect();
        let layouts: usize = files.into_iter().map(|id| state.tree.first_edit_bound(id)).sum();
        let more = moves.len() * Tree::MOVE_BOUND + layouts;
        let stands = stands.and_then(|()| self.hold_commit_to_free(&mut state, more));
        stands.inspect_err(|_| state.garbage.push(Label::Pack(pack.id, number)))?;
        state.tree.packs.insert(number, Usage { id: pack.id, stage: Stage::Sent, ..usage });
        for &(id, old, new) in moves {
            if state.tree.is_at(id, old) {
                state.tree.move_bytes(id, (old.0, new))?;
            }
        }
        self.commit_soon(&mut state);
        Ok(())
    }
}
