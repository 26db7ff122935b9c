//! The way of written bytes to the store: into a draft if they are few, into the open pack, into the outbox, and up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use plyfs_core::{Errno, Error, Result};

use super::drafts::Drafts;
use super::full::is_full;
use super::{Locked, Shared, State};
use crate::pack::{Builder, Pack};
use crate::store::{Put, Room};
use crate::tree::{Extent, Id, Inode, Stage, Tree};
use crate::vault::Label;

/// It holds any piece.
pub const LEAST_PACK: usize = 256 << 10;
/// With so many packs in the outbox, writers wait.
const MOST_PARCELS: usize = 6;
/// Writes that follow a refused one so closely are refused too. Otherwise each of a mapping's hundreds of dirty
/// runs would wait out an outage anew.
const BURST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Outbox {
    pub drafts: Drafts,
    pub open: Option<Builder>,
    /// For the open pack, with all drafts.
    room: Option<Box<dyn Room>>,
    pub parcels: BTreeMap<u64, Parcel>,
    /// Buffers of packs that have been sent. A new one would cost a page fault for every page.
    pub spare: Vec<Vec<u8>>,
    refused: Option<(Instant, Error)>,
}

/// A finished pack that is not in the store.
pub struct Parcel {
    pub pack: Arc<Pack>,
    room: Option<Box<dyn Room>>,
    phase: Phase,
    /// Whether an attempt may have stored it.
    was_tried: bool,
}

enum Phase {
    Waiting,
    Flying,
    Failed(Error),
}

impl Outbox {
    fn flying(&self) -> bool {
        self.parcels.values().any(|parcel| matches!(parcel.phase, Phase::Flying))
    }
}

impl State {
    pub(super) fn new_pack(&mut self, limit: usize) -> Builder {
        Builder::new(self.tree.number_pack(), limit, self.outbox.spare.pop().unwrap_or_default())
    }

    pub(super) fn unsent(&self) -> u64 {
        let numbers = self.outbox.parcels.keys().chain(self.outbox.open.as_ref().map(|open| &open.number));
        let packed: u64 = numbers.filter_map(|number| Some(self.tree.packs.get(number)?.live)).sum();
        packed + self.outbox.drafts.live(&self.tree)
    }

    /// Way must have been made for the piece.
    pub(super) fn add_to_open(&mut self, piece: &[u8], packed: Option<&[u8]>) -> Extent {
        let open = self.outbox.open.as_mut().expect("a pack is open once way has been made");
        let extent = open.add(piece, packed);
        let live = self.tree.packs.get(&open.number).map_or(0, |pack| pack.live);
        self.tree.packs.insert(open.number, open.usage(live));
        extent
    }
}

impl Shared {
    /// Writes one piece of a file.
    pub(super) fn add(
        self: &Arc<Self>,
        id: Id,
        offset: u64,
        piece: &[u8],
        packed: Option<&[u8]>,
    ) -> Result<()> {
        let mut state = self.make_way(|_| packed.unwrap_or(piece).len(), |tree| tree.first_edit_bound(id))?;
        let extent = state.add_to_open(piece, packed);
        state.tree.write(id, (offset, extent))?;
        state.tree.touch(id).map(Inode::modified)
    }

    /// Writes less than a piece.
    pub(super) fn add_small(self: &Arc<Self>, id: Id, offset: u64, data: &[u8]) -> Result<()> {
        let mut state =
            self.make_way(|drafts| drafts.growth(id, offset, data), |tree| tree.first_edit_bound(id))?;
        state.draft(id, offset, data)?;
        state.tree.touch(id).map(Inode::modified)
    }

    /// Locks the state once the open pack takes `len` bytes beside the drafts, and room is held for it and its commit.
    /// `more` is as for [`Shared::change`].
    pub(super) fn make_way(
        self: &Arc<Self>,
        len: impl Fn(&Drafts) -> usize,
        more: impl Fn(&Tree) -> usize,
    ) -> Result<Locked<'_>> {
        let mut guard = self.state.lock();
        loop {
            let state = &mut *guard;
            state.check_writable()?;
            self.commit_soon(state);
            let more = Tree::CALL_BOUND + if self.holds_room { more(&state.tree) } else { 0 };
            self.hold_commit(state, more)?;
            let Outbox { drafts, open, room, .. } = &mut state.outbox;
            let len = drafts.len() + len(drafts);
            if let Some(open) = open.as_ref().filter(|open| open.fits(len)) {
                let held =
                    room.as_mut().map(|room| room.hold(open.size_with(self.vault.sizes, len))).transpose();
                // Where this pack cannot take the next size, a new one may still take a smaller.
                if !is_full(&held) || open.is_empty() && drafts.len() == 0 {
                    return held.map(|_| guard);
                }
            }
            if drafts.len() > 0 {
                // They may shrink.
                state.pack_all_drafts();
                continue;
            }
            self.dispatch_open(state);
            match state.outbox.parcels.first_key_value() {
                Some((&oldest, _)) if state.outbox.parcels.len() >= MOST_PARCELS => {
                    self.wait_for(&mut guard, oldest)?
                }
                _ => {
                    state.outbox.open = Some(state.new_pack(self.options.pack_size));
                    state.outbox.room = self.vault.store.room();
                }
            }
        }
    }

    fn wait_for(self: &Arc<Self>, state: &mut Locked<'_>, number: u64) -> Result<()> {
        let is_burst = |(when, _): &(Instant, Error)| self.options.background && when.elapsed() < BURST;
        let delivered = match state.outbox.refused.take().filter(is_burst) {
            Some((_, error)) => Err(error),
            None => self.deliver(state, number),
        };
        let outage = delivered.clone().err().filter(|error| !error.is(Errno::NOSPC));
        state.outbox.refused = outage.map(|error| (Instant::now(), error));
        delivered
    }

    fn dispatch_open(self: &Arc<Self>, state: &mut State) {
        state.pack_all_drafts();
        let Some(open) = state.outbox.open.take() else { return };
        let (number, room) = (open.number, state.outbox.room.take());
        let Some(usage) = state.tree.packs.get_mut(&number).filter(|pack| pack.live > 0) else {
            state.tree.packs.remove(&number);
            return;
        };
        let pack = Arc::new(open.finish(&self.vault));
        usage.id = pack.id;
        state.outbox.parcels.insert(number, Parcel { pack, room, phase: Phase::Waiting, was_tried: false });
        self.start_upload(number);
    }

    fn start_upload(self: &Arc<Self>, number: u64) {
        let shared = self.clone();
        self.uploaders.run(move || {
            let mut state = shared.state.lock();
            if state.outbox.parcels.get(&number).is_some_and(|parcel| matches!(parcel.phase, Phase::Waiting))
            {
                // The failure stays with the parcel.
                let _ = shared.deliver(&mut state, number);
            }
        });
    }

    /// Finishes the open pack, and drops the unsent ones of which no file holds a byte any more.
    pub(super) fn dispatch_all(self: &Arc<Self>, state: &mut State) {
        self.dispatch_open(state);
        let State { outbox, tree, garbage, .. } = state;
        outbox.parcels.retain(|number, parcel| {
            let is_dead = tree.packs.get(number).is_none_or(|pack| pack.live == 0);
            let stays = !is_dead || matches!(parcel.phase, Phase::Flying);
            if !stays {
                tree.packs.remove(number);
                garbage.extend(parcel.was_tried.then_some(Label::Pack(parcel.pack.id, *number)));
            }
            stays
        });
    }

    /// Uploads a pack, unless it is stored, or waits for the thread that is at it.
    pub(super) fn deliver(&self, state: &mut Locked<'_>, number: u64) -> Result<()> {
        let mut has_waited = false;
        let (pack, mut room) = loop {
            let Some(parcel) = state.outbox.parcels.get_mut(&number) else { return Ok(()) };
            match &parcel.phase {
                Phase::Flying => self.landed.wait(state),
                Phase::Failed(error) if has_waited => return Err(error.clone()),
                _ => {
                    (parcel.phase, parcel.was_tried) = (Phase::Flying, true);
                    break (parcel.pack.clone(), parcel.room.take());
                }
            }
            has_waited = true;
        };
        let put = MutexGuard::unlocked(state, || match &mut room {
            // The object's name may take room too.
            Some(room) => self.with_reserve(1, || room.put(&pack.seal.name, pack.object(), Put::Replace)),
            None => self.vault.store.put(&pack.seal.name, pack.object(), Put::Replace),
        });
        self.landed.notify_all();
        if let Err(error) = &put {
            state
                .outbox
                .parcels
                .entry(number)
                .and_modify(|parcel| (parcel.phase, parcel.room) = (Phase::Failed(error.clone()), room));
            state.note_failure(error);
            return put;
        }
        state.outbox.parcels.remove(&number);
        state.outbox.refused = None;
        state.outbox.spare.extend(Arc::into_inner(pack).and_then(Pack::into_buffer));
        state.tree.packs.entry(number).and_modify(|pack| pack.stage = Stage::Sent);
        if state.tree.packs.get(&number).is_some_and(|pack| pack.live == 0) {
            self.commit_soon(state);
        }
        Ok(())
    }

    pub(super) fn await_uploads(&self) {
        let mut state = self.state.lock();
        self.landed.wait_while(&mut state, |state| state.outbox.flying());
    }
}
