//! Copying a file into this writer's own packs before a part of it is changed.
//!
//! A version that shares bytes with the one before it is whole only while their packs stay. Other devices keep them
//! for a device that they count. One that is cut off may stop counting, and one that is new may not count yet.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use plyfs_core::{Errno, Error, Result};

use super::{Shared, State};
use crate::pack::{PIECE, compress};
use crate::store::Reach;
use crate::tree::{DRAFT, Id, Placed, Stage, Tree, ids, pieces};

/// In a folder, which a sync client may carry to devices that nobody knows of, a file up to this is always copied.
const SMALL: u64 = 256 << 10;
/// In an outage, a file up to this is copied also if this writer has made its version. A larger one may be a database
/// or a download, which a short outage should not hold up.
const MOST_OWN: u64 = 8 << 20;

impl Shared {
    fn must_copy_up(&self, state: &State, id: Id, is_away: bool) -> bool {
        let Ok(inode) = state.tree.get(id) else { return false };
        let device = self.options.device.id;
        // Whoever has seen a version that this device has made has heard of this device.
        let is_others =
            || state.chains.get(inode.version.dot.writer).is_none_or(|chain| chain.device != device);
        let is_small = inode.extents().is_ok_and(|extents| extents.room <= SMALL);
        let is_exposed = || is_small || is_others() && state.chains.is_stranger(self.writer, device);
        // Members of a group may be apart as folders are.
        let may_be_apart = self.vault.store.reach() == Reach::Local || !self.sees_all();
        is_away || may_be_apart && !self.is_exclusive() && is_exposed()
    }

    /// What compaction has to move in place of `extents`. A new layout builds on the packs that it keeps just as an
    /// edit does, so a file that an edit would copy is moved whole or not at all.
    pub(super) fn movable(&self, extents: Vec<(Id, Placed)>) -> Result<Vec<(Id, Placed)>> {
        let (mut files, mut movable, mut buffer) = (BTreeMap::<_, Vec<_>>::new(), Vec::new(), Vec::new());
        extents.into_iter().for_each(|(id, placed)| files.entry(id).or_default().push(placed));
        for (id, mut moved) in files {
            let state = self.state.lock();
            let Ok(all) = state.tree.get(id).and_then(|inode| inode.extents()) else { continue };
            if all.count() > moved.len()
                && state.tree.is_foreign(id, self.writer)
                && self.must_copy_up(&state, id, false)
            {
                moved = all.all().filter(|_| all.room <= SMALL).collect();
                drop(state);
                let mut is_whole = true;
                for (_, extent) in &moved {
                    buffer.resize(extent.len as usize, 0);
                    is_whole &= self.read_if_sound(*extent, &mut buffer)?;
                }
                moved.retain(|_| is_whole);
            }
            movable.extend(moved.into_iter().map(|placed| (id, placed)));
        }
        Ok(movable)
    }

    /// To be called before a change that keeps the bytes outside `replaced`. The caller holds the gate.
    pub(super) fn copy_up(self: &Arc<Self>, id: Id, replaced: Range<u64>) -> Result<()> {
        let (is_away, mut state) = (self.vault.store.is_away(), self.state.lock());
        let is_foreign = state.tree.is_foreign(id, self.writer);
        let is_first = is_away && state.copied.insert(id);
        if !(is_first || is_foreign && self.must_copy_up(&state, id, is_away)) {
            return Ok(());
        }
        let (own, extents) = (ids::packs_of(self.writer), state.tree.get(id)?.extents()?);
        let takes_own = is_first && extents.room <= MOST_OWN;
        let is_exposed = |(_, extent): &Placed| match own.contains(&extent.pack) {
            true => {
                takes_own
                    && state.tree.packs.get(&extent.pack).is_some_and(|pack| pack.stage != Stage::Unsent)
            }
            false => extent.pack < DRAFT && (is_foreign || takes_own),
        };
        let extents = extents.slice(0..replaced.start).chain(extents.slice(replaced.end..u64::MAX));
        let others: Vec<_> = extents.filter(is_exposed).collect();
        drop(state);
        let mut buffer = Vec::with_capacity(PIECE);
        for old @ (offset, extent) in others.into_iter().flat_map(|placed| pieces(placed, PIECE as u32)) {
            buffer.resize(extent.len as usize, 0);
            match self.read_extent(extent, &mut buffer) {
                // Corrupt bytes lose nothing by staying where they are, whereas a missing pack may be on its way.
                Err(error) if is_foreign && error.is_damage() && !self.is_missing(extent)? => continue,
                Err(_) if !is_foreign => return Ok(()),
                Err(error) if is_away => {
                    let why = "while the store is away, a part of a file can be changed only if all of it is cached";
                    return Err(Error::new(Errno::IO, format!("{why}: {error}")));
                }
                read => read?,
            }
            let packed = compress(&buffer);
            let len = packed.as_deref().unwrap_or(&buffer).len();
            let mut state = self.make_way(|_| len, |tree| Tree::MOVE_BOUND + tree.first_edit_bound(id))?;
            if state.tree.is_at(id, old) {
                let new = state.add_to_open(&buffer, packed.as_deref());
                state.tree.move_bytes(id, (offset, new))?;
            }
        }
        Ok(())
    }
}
