//! Where the bytes of one file lie.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Pack numbers from here on stand for drafts: bytes that wait in memory to join a pack. No record holds one.
pub const DRAFT: u64 = 1 << 63;

/// A run of a file's bytes within one pack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub pack: u64,
    /// Where the bytes, or the zstd frame that holds them, start in the pack's payload.
    pub at: u32,
    /// The length of that frame, or 0 if they are not compressed.
    pub packed: u32,
    /// How many of the frame's bytes come before them.
    pub skip: u32,
    pub len: u32,
}

/// An extent, after its offset in the file.
pub type Placed = (u64, Extent);

impl Extent {
    /// `len` of its bytes, after the first `skip`.
    pub fn part(self, skip: u32, len: u32) -> Self {
        match self.packed {
            0 => Self { at: self.at.saturating_add(skip), len, ..self },
            _ => Self { skip: self.skip.saturating_add(skip), len, ..self },
        }
    }

    /// Its bytes in the pack's payload.
    pub fn stored(&self) -> Range<usize> {
        let len = if self.packed == 0 { self.len } else { self.packed };
        self.at as usize..self.at as usize + len as usize
    }
}

pub fn span(&(offset, extent): &Placed) -> Range<u64> {
    offset..offset.saturating_add(extent.len.into())
}

/// Two extents that follow each other in a file, as one.
fn joined((offset, first): Placed, (_, second): Placed) -> Option<Placed> {
    let len = first.len.checked_add(second.len)?;
    (first.part(first.len, second.len) == second).then_some((offset, Extent { len, ..first }))
}

/// An extent, cut wherever the file's offset is a multiple of `step`.
pub fn pieces(placed @ (offset, extent): Placed, step: u32) -> impl Iterator<Item = Placed> {
    let (end, step) = (span(&placed).end, u64::from(step));
    (offset / step..end.div_ceil(step)).map(move |index| {
        let (start, end) = (offset.max(index * step), end.min((index + 1) * step));
        (start, extent.part((start - offset) as u32, (end - start) as u32))
    })
}

/// Extents that do not overlap. Most files have one, for which a map would take ten times the memory.
#[derive(Clone, Default)]
pub struct Extents {
    only: Option<Placed>,
    many: Option<Arc<BTreeMap<u64, Extent>>>,
    /// The sum of their lengths.
    pub room: u64,
}

impl Extents {
    /// Those that overlap `range`, whole.
    fn touching(&self, range: Range<u64>) -> impl Iterator<Item = Placed> {
        let Range { start, end } = range;
        let many = self.many.iter().flat_map(move |many| {
            let first = many.range(..=start).next_back().map_or(start, |(&offset, _)| offset);
            many.range(first..end.max(first)).map(|(&offset, &extent)| (offset, extent))
        });
        let overlaps =
            move |placed: &Placed| span(placed).start.max(range.start) < span(placed).end.min(range.end);
        self.only.into_iter().chain(many).filter(overlaps)
    }

    /// What lies within `range`, in order.
    pub fn slice(&self, range: Range<u64>) -> impl Iterator<Item = Placed> {
        self.touching(range.clone()).map(move |placed| {
            let (start, end) = (placed.0.max(range.start), span(&placed).end.min(range.end));
            (start, placed.1.part((start - placed.0) as u32, (end - start) as u32))
        })
    }

    pub fn all(&self) -> impl Iterator<Item = Placed> {
        self.touching(0..u64::MAX)
    }

    pub fn count(&self) -> usize {
        self.many.as_ref().map_or(0, |many| many.len()) + usize::from(self.only.is_some())
    }

    /// Makes a hole, and returns what was there.
    pub fn clear(&mut self, range: Range<u64>) -> Vec<Placed> {
        let displaced = self.slice(range.clone()).collect();
        for placed @ (offset, extent) in self.touching(range.clone()).collect::<Vec<_>>() {
            self.remove(placed);
            if offset < range.start {
                self.add((offset, extent.part(0, (range.start - offset) as u32)));
            }
            if let Some(rest @ 1..) = span(&placed).end.checked_sub(range.end) {
                self.add((range.end, extent.part((range.end - offset) as u32, rest as u32)));
            }
        }
        displaced
    }

    /// Puts an extent into a hole. It joins each neighbour that lies beside it in the pack too.
    pub fn fill(&mut self, mut placed: Placed) {
        let Range { start, end } = span(&placed);
        let before = self.touching(start.saturating_sub(1)..start).next();
        if let Some((before, both)) = before.and_then(|before| Some((before, joined(before, placed)?))) {
            self.remove(before);
            placed = both;
        }
        let after = self.touching(end..end.saturating_add(1)).next();
        if let Some((after, both)) = after.and_then(|after| Some((after, joined(placed, after)?))) {
            self.remove(after);
            placed = both;
        }
        self.add(placed);
    }

    fn add(&mut self, placed: Placed) {
        self.room += u64::from(placed.1.len);
        if self.count() == 0 {
            (self.only, self.many) = (Some(placed), None);
        } else {
            Arc::make_mut(self.many.get_or_insert_default())
                .extend(self.only.take().into_iter().chain([placed]));
        }
    }

    fn remove(&mut self, (offset, extent): Placed) {
        self.room -= u64::from(extent.len);
        self.only = None;
        self.many.as_mut().map(|many| Arc::make_mut(many).remove(&offset));
    }
}
