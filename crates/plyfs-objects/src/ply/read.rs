//! Reading the content of files, wherever it is: in a draft, in the open pack, in the outbox, in the cache
//! or in the store.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use plyfs_core::{Errno, Error, Result, background};

use super::cache::Source;
use super::node::Tie;
use super::{Shared, State};
use crate::pack::{self, Pack, extract};
use crate::store::{Name, Store};
use crate::tree::{Extent, Id, Placed, Stage};
use crate::vault::Label;

impl State {
    pub(super) fn carried_pack(&self, number: u64) -> Option<&Arc<Pack>> {
        self.carried.values().find(|carried| carried.0 == number).map(|(_, pack)| pack)
    }
}

impl Shared {
    pub(super) fn content_of(&self, path: Option<&Path>) -> Result<Vec<(Name, Range<usize>)>> {
        let state = self.state.lock();
        let stored = |extent: Extent| {
            let pack = state.tree.packs.get(&extent.pack).filter(|pack| pack.stage != Stage::Unsent)?;
            Some((pack.id, extent)).filter(|_| state.carried_pack(extent.pack).is_none())
        };
        let extents: Vec<_> = state.tree.extents_under(path)?.into_iter().filter_map(stored).collect();
        drop(state);
        let name = |id, number| self.cache.seal(&self.vault, id, number).name;
        Ok(extents.into_iter().map(|(id, it)| (name(id, it.pack), pack::frames(it.stored()))).collect())
    }

    /// A pack may be gone because another writer has replaced what it held. None does that to a writer that it counts.
    pub(super) fn follow_after_damage(self: &Arc<Self>) {
        if !self.is_writer() {
            let _ = self.follow();
        }
    }

    /// Fills as much of `buffer` as lies before the end of the file, and returns how much.
    pub(super) fn read(self: &Arc<Self>, tie: &Tie, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut failed: Option<(Placed, Error)> = None;
        'planning: loop {
            let state = self.view();
            let inode = state.tree.get(tie.id())?;
            let len = inode.meta.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
            let extents: Vec<_> = inode.extents()?.slice(offset..offset + len as u64).collect();
            drop(state);
            if let Some((_, error)) = failed.take().filter(|(placed, _)| extents.contains(placed)) {
                return Err(error);
            }
            let mut done = 0;
            for placed @ (at, extent) in extents {
                let start = (at - offset) as usize;
                buffer[done..start].fill(0);
                done = start + extent.len as usize;
                match self.read_extent(extent, &mut buffer[start..done]) {
                    // The bytes may have moved, and their pack been deleted, since they were looked up.
                    Err(error) if error.is_damage() => {
                        self.follow_after_damage();
                        failed = Some((placed, error));
                        continue 'planning;
                    }
                    read => read?,
                }
            }
            buffer[done..len].fill(0);
            return Ok(len);
        }
    }

    /// Says whether the bytes are authentic.
    pub(super) fn read_if_sound(&self, extent: Extent, out: &mut [u8]) -> Result<bool> {
        match self.read_extent(extent, out) {
            Err(error) if error.is_damage() => Ok(false),
            read => read.map(|()| true),
        }
    }

    /// Whether reads go through a disk cache. Those of a check in the background would only crowd it.
    fn uses_disk_cache(&self) -> bool {
        self.options.cache.is_some() && !background::is_on()
    }

    pub(super) fn read_extent(&self, extent: Extent, out: &mut [u8]) -> Result<()> {
        self.read_extent_by(self.uses_disk_cache(), extent, out)
    }

    /// Unless it `is_cached`, it passes by the disk cache.
    pub(super) fn read_extent_by(&self, is_cached: bool, extent: Extent, out: &mut [u8]) -> Result<()> {
        extract(extent, out, |at, out| {
            let state = self.state.lock();
            if let Some(bytes) = state.outbox.drafts.get(extent) {
                out.copy_from_slice(bytes);
                return Ok(());
            }
            if let Some(open) = state.outbox.open.as_ref().filter(|open| open.number == extent.pack) {
                open.read(at, out);
                return Ok(());
            }
            let parcel = state.outbox.parcels.get(&extent.pack).map(|parcel| &parcel.pack);
            if let Some(pack) = parcel.or_else(|| state.carried_pack(extent.pack)).cloned() {
                drop(state);
                return pack.read(at, out);
            }
            let usage = *state.tree.packs.get(&extent.pack).ok_or_else(|| Error::damage("a pack is gone"))?;
            drop(state);
            let seal = self.cache.seal(&self.vault, usage.id, extent.pack);
            let (range, len) = (pack::frames(at..at + out.len()), pack::frames(0..usage.used as usize).end);
            let mut open = |sealed: Result<Vec<u8>>| match sealed {
                Err(error) if error.is(Errno::NOENT) => {
                    Err(self.vault.missing(Label::Pack(usage.id, extent.pack)))
                }
                sealed => seal.open(at, &mut sealed?, out),
            };
            let source = Source { name: seal.name, is_cached };
            let read = match open(self.cache.get(self.store_of(source), source, range.clone(), len)) {
                // The fault may be a cache's own.
                Err(error) if error.is_damage() && is_cached => {
                    open(self.vault.store.get(&seal.name, range.clone()))
                }
                // So that an object that has been put back is seen.
                read => read.inspect_err(|_| self.cache.forget(source, range.clone())),
            };
            match (read, self.group()) {
                (Err(error), Some(group)) if error.is_damage() => open(group.recover(&seal.name, range)),
                (read, _) => read,
            }
        })
    }

    fn store_of(&self, source: Source) -> &dyn Store {
        &**self.options.cache.as_ref().filter(|_| source.is_cached).unwrap_or(&self.vault.store)
    }

    /// Starts to fetch a range of a file, and more if the run of reads `is_long`.
    pub(super) fn read_ahead(self: &Arc<Self>, id: Id, range: Range<u64>, is_long: bool) {
        self.read_ahead_by(self.uses_disk_cache(), id, range, is_long);
    }

    pub(super) fn read_ahead_by(self: &Arc<Self>, is_cached: bool, id: Id, range: Range<u64>, is_long: bool) {
        /// Scattered content would otherwise push out of the cache what has just been fetched.
        const MOST: usize = 32 << 20;
        /// A shorter extent is likely an overwrite, whose neighbours in the pack are of no use.
        const LONG_EXTENT: u64 = 32 << 10;
        if !self.cache.is_on() || range.is_empty() || self.vault.store.is_away() {
            return;
        }
        let state = self.state.lock();
        let Ok(extents) = state.tree.get(id).and_then(|inode| inode.extents()) else { return };
        let usage =
            |extent: Extent| state.tree.packs.get(&extent.pack).filter(|pack| pack.stage != Stage::Unsent);
        let wanted: Vec<_> =
            extents.slice(range).filter_map(|(_, extent)| Some((extent, *usage(extent)?))).collect();
        drop(state);
        let mut started = 0;
        for (extent, usage) in wanted {
            let source = Source { name: self.cache.seal(&self.vault, usage.id, extent.pack).name, is_cached };
            let len = pack::frames(0..usage.used as usize).end;
            let spanned = (is_long && u64::from(extent.len) >= LONG_EXTENT).then_some(len);
            for segment in self.cache.segments(pack::frames(extent.stored()), len) {
                if started >= MOST {
                    return;
                }
                if let Some((slot, segment)) = self.cache.slot_ahead(source, segment, spanned) {
                    started += segment.len();
                    let shared = self.clone();
                    let fetch = move || {
                        // If only this job holds it, it has left the cache unread.
                        if Arc::strong_count(&slot) > 1 {
                            let _ = shared.cache.fill(&slot, shared.store_of(source), source, segment);
                        }
                    };
                    background::prompt_io(|| self.fetchers.run(fetch));
                }
            }
        }
    }
}
