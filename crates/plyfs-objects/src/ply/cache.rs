//! What has lately been fetched of packs, as it is stored, and their seals.
//!
//! An object is fetched in *segments* by readers that will want what lies nearby, and otherwise in small *blocks*.
//! Ahead of a long run of reads it is fetched in *spans* of several segments, since each request takes a round trip.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use plyfs_core::Result;

use crate::SIZES;
use crate::pack::Seal;
use crate::store::{Name, Reach, Store, clip};
use crate::vault::Vault;

const LIMIT: usize = 96 << 20;
const SEGMENT: usize = 1 << 20;
const SPAN: usize = 4 << 20;
/// A read that skips about fetches whole blocks of this size.
const BLOCK: usize = 32 << 10;
/// So many misses are remembered, to tell whether reads stay together.
const MISSES: usize = 8;
const MOST_SLOTS: usize = 2048;
const MOST_SEALS: usize = 1024;

/// Filled once, however many threads want it.
pub type Slot = Arc<OnceLock<Result<Vec<u8>>>>;

/// An object, and the way by which it is fetched.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub name: Name,
    /// Whether it comes through a disk cache, and so says nothing of what the store holds.
    pub is_cached: bool,
}

pub struct Cache {
    /// The most that is fetched at a time, unless the kernel caches the store.
    segment: Option<usize>,
    /// Whether less than a segment costs less.
    has_blocks: bool,
    segments: Mutex<Segments>,
    seals: Mutex<HashMap<(u64, u64), Arc<Seal>>>,
}

/// An object, and the start and end of a range of it that lies within one segment or span.
type Key = (Source, usize, usize);

#[derive(Default)]
struct Segments {
    /// With when each was last used.
    slots: BTreeMap<Key, (i64, Slot)>,
    /// Oldest first.
    misses: VecDeque<Miss>,
    clock: i64,
    used: usize,
}

struct Miss {
    source: Source,
    segment: usize,
    took_segment: bool,
}

impl Segments {
    fn remove(&mut self, key: &Key) {
        self.used -= self.slots.remove(key).map_or(0, |_| key.2 - key.1);
    }

    fn remove_if(&mut self, is_unwanted: impl Fn(&Key) -> bool) {
        let keys: Vec<_> = self.slots.keys().copied().filter(is_unwanted).collect();
        keys.iter().for_each(|key| self.remove(key));
    }

    /// A slot that holds `part` of the segment that starts at `segment`, and the slot's range.
    fn find(&mut self, source: Source, segment: usize, part: &Range<usize>) -> Option<(Slot, Range<usize>)> {
        self.clock += 1;
        let mut nearby =
            self.slots.range_mut((source, segment / SPAN * SPAN, 0)..=(source, part.start, usize::MAX));
        let (&(_, start, end), (time, slot)) = nearby.rfind(|(key, _)| key.2 >= part.end)?;
        *time = self.clock;
        Some((slot.clone(), start..end))
    }

    /// Makes a span that has been read to its end go before those that other readers have yet to reach.
    fn retire(&mut self, key: &Key) {
        self.slots.get_mut(key).into_iter().for_each(|(time, _)| *time = i64::MIN + self.clock);
    }

    fn insert(&mut self, source: Source, range: &Range<usize>) -> Slot {
        while (self.used + range.len() > LIMIT || self.slots.len() >= MOST_SLOTS)
            && let Some((&oldest, _)) = self.slots.iter().min_by_key(|(_, (time, _))| *time)
        {
            self.remove(&oldest);
        }
        let slot = Slot::default();
        self.used += range.len();
        self.slots.insert((source, range.start, range.end), (self.clock, slot.clone()));
        slot
    }

    /// Notes a miss, and says whether to fetch its whole segment. Small files that were written together are mostly
    /// read together, and each would otherwise take a round trip.
    fn note_miss(&mut self, source: Source, segment: usize) -> bool {
        let alike = self.misses.iter().filter(|miss| miss.source == source && miss.segment == segment);
        let goes_on = self.misses.back().is_some_and(|last| {
            last.took_segment && last.source == source && last.segment.abs_diff(segment) <= 2 * SEGMENT
        });
        let took_segment = goes_on || alike.count() >= 2;
        self.misses.drain(..self.misses.len().saturating_sub(MISSES - 1));
        self.misses.push_back(Miss { source, segment, took_segment });
        took_segment
    }
}

impl Cache {
    pub fn new(reach: Reach) -> Self {
        let segment = match reach {
            Reach::Local => None,
            Reach::Ranges => Some(SEGMENT),
            Reach::Objects => Some(SIZES[SIZES.len() - 1]),
        };
        Self {
            segment,
            has_blocks: reach == Reach::Ranges,
            segments: Default::default(),
            seals: Default::default(),
        }
    }

    pub fn is_on(&self) -> bool {
        self.segment.is_some()
    }

    pub fn seal(&self, vault: &Vault, id: u64, number: u64) -> Arc<Seal> {
        let mut seals = self.seals.lock();
        if seals.len() >= MOST_SEALS {
            seals.clear();
        }
        seals.entry((id, number)).or_insert_with(|| Arc::new(Seal::new(vault, id, number))).clone()
    }

    /// The segments that cover `range` of an object, of which only the first `len` bytes are of use.
    pub fn segments(&self, range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let step = self.segment.unwrap_or(SEGMENT);
        (range.start / step * step..range.end).step_by(step).map(move |start| start..len.min(start + step))
    }

    /// A new slot and its range, unless one holds `segment`. With the object's useful length, it takes in the rest
    /// of the span.
    pub fn slot_ahead(
        &self,
        source: Source,
        segment: Range<usize>,
        len: Option<usize>,
    ) -> Option<(Slot, Range<usize>)> {
        let mut segments = self.segments.lock();
        segments.find(source, segment.start, &segment).is_none().then(|| {
            let end = len.map_or(0, |len| len.min(segment.end.next_multiple_of(SPAN)));
            let range = segment.start..end.max(segment.end);
            (segments.insert(source, &range), range)
        })
    }

    /// The slot from which to read `part` of a segment, and its range. `None` if only that part is to be asked for.
    fn slot_for(
        &self,
        source: Source,
        segment: Range<usize>,
        part: &Range<usize>,
        is_away: impl FnOnce() -> bool,
    ) -> Option<(Slot, Range<usize>)> {
        let found = self.segments.lock().find(source, segment.start, part);
        if found.is_some() || is_away() {
            return found;
        }
        let mut segments = self.segments.lock();
        segments.find(source, segment.start, part).or_else(|| {
            let range = if !self.has_blocks || segments.note_miss(source, segment.start) {
                segment
            } else {
                part.start / BLOCK * BLOCK..segment.end.min(part.end.next_multiple_of(BLOCK))
            };
            Some((segments.insert(source, &range), range))
        })
    }

    pub fn fill<'a>(
        &self,
        slot: &'a Slot,
        store: &dyn Store,
        source: Source,
        range: Range<usize>,
    ) -> Result<&'a [u8]> {
        let forget = |_: &_| self.segments.lock().remove(&(source, range.start, range.end));
        let fetch = || store.get(&source.name, range.clone()).inspect_err(forget);
        slot.get_or_init(fetch).as_deref().map_err(Clone::clone)
    }

    /// Forgets what has come from the store itself, which may have lost it since.
    pub fn forget_uncached(&self) {
        self.segments.lock().remove_if(|key| !key.0.is_cached);
    }

    pub fn forget(&self, source: Source, range: Range<usize>) {
        self.segments.lock().remove_if(|key| key.0 == source && key.1 < range.end && range.start < key.2);
    }

    /// A range of an object, of which only the first `len` bytes are of use.
    pub fn get(&self, store: &dyn Store, source: Source, range: Range<usize>, len: usize) -> Result<Vec<u8>> {
        if !self.is_on() {
            return store.get(&source.name, range);
        }
        let mut bytes = Vec::with_capacity(range.len());
        for segment in self.segments(range.clone(), len) {
            let part = range.start.max(segment.start)..range.end.min(segment.end);
            if part.is_empty() {
                break;
            }
            // In an outage a disk cache or a spool may have the part, though not what lies around it.
            let Some((slot, held)) = self.slot_for(source, segment, &part, || store.is_away()) else {
                bytes.extend(store.get(&source.name, part)?);
                continue;
            };
            if held.len() > SEGMENT && self.has_blocks && part.end == held.end {
                self.segments.lock().retire(&(source, held.start, held.end));
            }
            let within = part.start - held.start..part.end - held.start;
            match self.fill(&slot, store, source, held) {
                Ok(fetched) => bytes.extend_from_slice(&fetched[clip(within, fetched.len())]),
                Err(error) if source.is_cached && error.is_outage() => {
                    bytes.extend(store.get(&source.name, part)?);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(bytes)
    }
}
