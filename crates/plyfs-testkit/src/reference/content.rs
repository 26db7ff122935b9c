//! A file's bytes as a length and a sparse set of pages, which are the things that a disk loses one by one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use plyfs_core::{PAGE, Seek};

const STEP: u64 = PAGE as u64;

/// All bytes past the length are zero.
#[derive(Clone, Default)]
pub(crate) struct Content {
    len: u64,
    pages: BTreeMap<u64, Arc<[u8; PAGE]>>,
}

impl Content {
    pub fn len(&self) -> u64 {
        self.len
    }

    /// The bytes that its pages take.
    pub fn room(&self) -> u64 {
        self.pages.len() as u64 * STEP
    }

    /// How many pages a write to this range would add.
    pub fn missing(&self, range: Range<u64>) -> u64 {
        let pages = range.start / STEP..range.end.div_ceil(STEP);
        pages.end - pages.start - self.pages.range(pages).count() as u64
    }

    /// Takes the length and each page from any of `versions`. `pick` chooses one of so many different ones.
    pub fn mix(versions: &[Self], mut pick: impl FnMut(usize) -> usize) -> Self {
        let mut mixed = Self::default();
        for index in versions.iter().flat_map(|version| version.pages.keys()).collect::<BTreeSet<_>>() {
            let mut pages: Vec<_> = versions.iter().map(|version| version.pages.get(index)).collect();
            pages.dedup_by_key(|page| page.map(Arc::as_ptr));
            mixed.pages.extend(pages[pick(pages.len())].map(|page| (*index, page.clone())));
        }
        let mut lengths: Vec<_> = versions.iter().map(Self::len).collect();
        lengths.dedup();
        mixed.set_len(lengths[pick(lengths.len())]);
        mixed
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let len = self.len.saturating_sub(offset).min(buffer.len() as u64) as usize;
        for (index, in_page, in_buffer) in pieces(offset, len) {
            let page = self.pages.get(&index).map_or(&[0; PAGE], |page| page);
            buffer[in_buffer].copy_from_slice(&page[in_page]);
        }
        len
    }

    pub fn write(&mut self, offset: u64, data: &[u8]) {
        for (index, in_page, in_data) in pieces(offset, data.len()) {
            self.len = self.len.max(offset + in_data.end as u64);
            let page = self.pages.entry(index).or_insert_with(|| Arc::new([0; PAGE]));
            Arc::make_mut(page)[in_page].copy_from_slice(&data[in_data]);
        }
    }

    pub fn set_len(&mut self, len: u64) {
        self.punch(len..u64::MAX);
        self.len = len;
    }

    pub fn punch(&mut self, range: Range<u64>) {
        self.pages.retain(|index, page| {
            let [start, end] = [range.start, range.end].map(|at| at.saturating_sub(index * STEP).min(STEP));
            let whole = end - start == STEP;
            if start < end && !whole {
                Arc::make_mut(page)[start as usize..end as usize].fill(0);
            }
            !whole
        });
    }

    pub fn seek(&self, offset: u64, what: Seek) -> Option<u64> {
        let first = offset / STEP;
        let index = match what {
            Seek::Data => *self.pages.range(first..).next()?.0,
            Seek::Hole => (first..).find(|index| !self.pages.contains_key(index))?,
        };
        (offset < self.len).then(|| (index * STEP).clamp(offset, self.len))
    }
}

/// A hole equals a page of zeros.
impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        let is_same = |index| {
            let [own, theirs] =
                [self, other].map(|content| content.pages.get(index).map_or(&[0; PAGE], |page| page));
            own == theirs
        };
        self.len == other.len && self.pages.keys().chain(other.pages.keys()).all(is_same)
    }
}

/// Splits a span at page edges: each page's index, its part of the span, and where that lies in the span.
pub(crate) fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (start, at) = (done, offset + done as u64);
        let skip = (at % STEP) as usize;
        let take = (PAGE - skip).min(len - done);
        done += take;
        (take > 0).then_some((at / STEP, skip..skip + take, start..done))
    })
}
