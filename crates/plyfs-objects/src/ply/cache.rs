//! What has lately been fetched of packs, as it is stored, and their seals.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use plyfs_core::Result;

use crate::pack::Seal;
use crate::store::{Name, Reach, Store, clip};
use crate::vault::{SIZES, Vault};

const LIMIT: usize = 96 << 20;
const SEGMENT: usize = 1 << 20;
const MOST_SEGMENTS: usize = 2048;
const MOST_SEALS: usize = 1024;

/// Filled once, however many threads want it.
pub type Slot = Arc<OnceLock<Result<Vec<u8>>>>;

/// An object, and the way by which it is fetched.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Source {
    pub name: Name,
    /// Whether it comes through a disk cache, and so says nothing of what the store holds.
    pub is_cached: bool,
}

pub struct Cache {
    /// How much is fetched at a time, unless the kernel caches the store.
    segment: Option<usize>,
    segments: Mutex<Segments>,
    seals: Mutex<HashMap<(u64, u64), Arc<Seal>>>,
}

#[derive(Default)]
struct Segments {
    /// By object and start: when it was last used, and its length.
    slots: HashMap<(Source, usize), (u64, usize, Slot)>,
    clock: u64,
    used: usize,
}

impl Segments {
    fn remove(&mut self, key: &(Source, usize)) {
        self.used -= self.slots.remove(key).map_or(0, |(_, len, _)| len);
    }
}

impl Cache {
    pub fn new(reach: Reach) -> Self {
        let segment = match reach {
            Reach::Local => None,
            Reach::Ranges => Some(SEGMENT),
            Reach::Objects => Some(SIZES[SIZES.len() - 1]),
        };
        Self { segment, segments: Default::default(), seals: Default::default() }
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

    /// A segment's slot, and whether that is new.
    pub fn slot(&self, source: Source, segment: &Range<usize>) -> (Slot, bool) {
        let segments = &mut *self.segments.lock();
        segments.clock += 1;
        if let Some((time, _, slot)) = segments.slots.get_mut(&(source, segment.start)) {
            *time = segments.clock;
            return (slot.clone(), false);
        }
        while (segments.used + segment.len() > LIMIT || segments.slots.len() >= MOST_SEGMENTS)
            && let Some((&oldest, _)) = segments.slots.iter().min_by_key(|(_, (time, ..))| *time)
        {
            segments.remove(&oldest);
        }
        let slot = Slot::default();
        segments.used += segment.len();
        segments.slots.insert((source, segment.start), (segments.clock, segment.len(), slot.clone()));
        (slot, true)
    }

    pub fn fill<'a>(
        &self,
        slot: &'a Slot,
        store: &dyn Store,
        source: Source,
        segment: Range<usize>,
    ) -> Result<&'a [u8]> {
        let fetch =
            || store.get(&source.name, segment.clone()).inspect_err(|_| self.forget(source, segment.clone()));
        slot.get_or_init(fetch).as_deref().map_err(Clone::clone)
    }

    /// Forgets what has come from the store itself, which may have lost it since.
    pub fn forget_uncached(&self) {
        let mut segments = self.segments.lock();
        let keys: Vec<_> = segments.slots.keys().filter(|(source, _)| !source.is_cached).copied().collect();
        keys.iter().for_each(|key| segments.remove(key));
    }

    pub fn forget(&self, source: Source, range: Range<usize>) {
        let mut segments = self.segments.lock();
        self.segments(range, usize::MAX).for_each(|segment| segments.remove(&(source, segment.start)));
    }

    /// A range of an object, of which only the first `len` bytes are of use.
    pub fn get(&self, store: &dyn Store, source: Source, range: Range<usize>, len: usize) -> Result<Vec<u8>> {
        if !self.is_on() {
            return store.get(&source.name, range);
        }
        let mut bytes = Vec::with_capacity(range.len());
        for segment in self.segments(range.clone(), len) {
            let (slot, start) = (self.slot(source, &segment).0, segment.start);
            let fetched = self.fill(&slot, store, source, segment)?;
            bytes.extend_from_slice(
                &fetched[clip(range.start.saturating_sub(start)..range.end - start, fetched.len())],
            );
        }
        Ok(bytes)
    }
}
