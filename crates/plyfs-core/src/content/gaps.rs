//! A set of block numbers, kept as ranges.

use std::collections::BTreeMap;
use std::ops::Range;

/// Disjoint ranges, from start to end.
#[derive(Default)]
pub(super) struct Gaps(BTreeMap<u64, u64>);

impl Gaps {
    pub(super) fn insert(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.remove(range.clone());
            self.0.insert(range.start, range.end);
        }
    }

    pub(super) fn remove(&mut self, range: Range<u64>) {
        while let Some((&start, &end)) =
            self.0.range(..range.end).next_back().filter(|(_, end)| **end > range.start)
        {
            self.0.remove(&start);
            if end > range.end {
                self.0.insert(range.end, end);
            }
            if start < range.start {
                self.0.insert(start, range.start);
            }
        }
    }

    /// The lowest of its numbers in `range`.
    pub(super) fn first_in(&self, range: Range<u64>) -> Option<u64> {
        if range.is_empty() {
            return None;
        }
        let before = self.0.range(..range.start).next_back().filter(|(_, end)| **end > range.start);
        before.map(|_| range.start).or_else(|| self.0.range(range).next().map(|(start, _)| *start))
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(&start, &end)| start..end)
    }
}
