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

    /// The parts of `range` that it does not hold, in order.
    pub(super) fn outside(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self.0.range(..=range.start).next_back().map_or(range.start, |(start, _)| *start);
        let held = self.0.range(first..range.end).map(|(&start, &end)| start..end);
        let mut from = range.start;
        let before =
            move |held: Range<u64>| std::mem::replace(&mut from, held.end).max(range.start)..held.start;
        held.chain(std::iter::once(range.end..range.end)).map(before).filter(|part| !part.is_empty())
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(&start, &end)| start..end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_outside_is_all_that_it_does_not_hold() {
        let mut gaps = Gaps::default();
        [2..4, 4..5, 7..8, 10..u64::MAX].into_iter().for_each(|range| gaps.insert(range));
        for range in (0..13).flat_map(|start| (start..13).map(move |end| start..end)) {
            let expected = range.clone().filter(|index| [0, 1, 5, 6, 8, 9].contains(index));
            assert!(gaps.outside(range.clone()).flatten().eq(expected), "{range:?}");
        }
    }
}
