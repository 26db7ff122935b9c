//! Ranges that stay in the cache, beyond its limit. An entry is pinned by its file's name, which other processes heed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::{fs, thread};

use parking_lot::Mutex;
use plyfs_core::{Errno, Result};

use super::Cached;
use super::index::Entry;
use crate::store::{LONGEST, Name, Reach, Store, clip, disk};

const FETCHERS: usize = 4;
/// A gap up to this costs less than another request.
const GAP: usize = 64 << 10;

/// Each object's ranges, in order, joined where no more than `gap` lies between them.
fn joined(ranges: &[(Name, Range<usize>)], gap: usize) -> BTreeMap<Name, Vec<Range<usize>>> {
    let mut sorted: Vec<_> =
        ranges.iter().map(|(name, range)| (*name, clip(range.clone(), LONGEST))).collect();
    sorted.sort_unstable_by_key(|(name, range)| (*name, range.start));
    let mut joined = BTreeMap::<_, Vec<Range<usize>>>::new();
    for (name, range) in sorted {
        let ranges = joined.entry(name).or_default();
        match ranges.last_mut() {
            Some(last) if range.start <= last.end + gap => last.end = last.end.max(range.end),
            _ => ranges.push(range),
        }
    }
    joined
}

impl<S: Store> Cached<S> {
    /// How many bytes of `wanted` are not here.
    pub fn lacks(&self, wanted: &[(Name, Range<usize>)]) -> u64 {
        self.gaps(wanted).iter().map(|(_, range)| range.len() as u64).sum()
    }

    /// Pins what is here of `wanted`, and lets go of all else.
    pub fn pin(&self, wanted: &[(Name, Range<usize>)]) {
        let (wanted, mut pinned) = (joined(wanted, 0), Vec::new());
        let is_wanted = |entry: &Entry| {
            let mut ranges = wanted.get(&entry.name).into_iter().flatten();
            ranges.any(|range| range.start < entry.end && entry.start < range.end)
        };
        let mut index = self.index.lock();
        for (entry, was_pinned) in Vec::from_iter(index.all().filter(|(entry, is)| is_wanted(entry) != *is)) {
            let to = self.path(&entry, !was_pinned);
            if fs::rename(self.path(&entry, was_pinned), &to).is_ok() || to.exists() {
                index.insert(entry, !was_pinned);
                pinned.extend((!was_pinned).then_some(to));
            } else {
                index.remove(&entry);
            }
        }
        self.trim(&mut index);
        drop(index);
        pinned.iter().chain(pinned.first().map(|_| &self.directory)).for_each(|path| _ = disk::sync(path));
    }

    /// Fetches and pins the rest of `wanted`. `go_on` hears how many bytes are left, and may end it. It goes on past a
    /// pack that is missing, and returns the first error.
    pub fn fetch(&self, wanted: &[(Name, Range<usize>)], go_on: &(dyn Fn(u64) -> bool + Sync)) -> Result<()> {
        // Such a store sends a whole object for any range.
        let gap = if self.store.reach() == Reach::Objects { LONGEST } else { GAP };
        let gaps = joined(&self.gaps(wanted), gap);
        let due: Vec<_> = gaps.iter().flat_map(|(name, all)| all.iter().map(move |it| (name, it))).collect();
        if due.is_empty() {
            return Ok(());
        }
        let left: u64 = due.iter().map(|(_, range)| range.len() as u64).sum();
        let (due, outcome) = (Mutex::new((due, left)), Mutex::new(Ok(())));
        let next = || {
            let (due, left) = &mut *due.lock();
            let next = due.pop().filter(|_| go_on(*left))?;
            *left -= next.1.len() as u64;
            Some(next)
        };
        let work = || {
            while let Some((name, range)) = next() {
                let keep = |bytes: Vec<u8>| {
                    self.write(name, range.clone(), &bytes, true).map_err(|it| self.failed(it))
                };
                if let Err(error) = self.store.get(name, range.clone()).and_then(keep) {
                    if !error.is(Errno::NOENT) {
                        due.lock().0.clear();
                    }
                    let mut outcome = outcome.lock();
                    *outcome = outcome.clone().and(Err(error));
                }
            }
        };
        thread::scope(|scope| {
            (1..FETCHERS).for_each(|_| _ = thread::Builder::new().spawn_scoped(scope, work));
            work();
        });
        let _ = disk::sync(&self.directory);
        outcome.into_inner()
    }

    fn gaps(&self, wanted: &[(Name, Range<usize>)]) -> Vec<(Name, Range<usize>)> {
        let (wanted, index, mut gaps) = (joined(wanted, 0), self.index.lock(), Vec::new());
        for (name, ranges) in wanted {
            let pieces = ranges.into_iter().flat_map(|range| index.cover(&name, range));
            gaps.extend(pieces.filter(|(entry, _)| entry.is_none()).map(|(_, range)| (name, range)));
        }
        gaps
    }
}
