//! Which ranges the cache holds, and which were used last.

use std::collections::BTreeMap;
use std::ops::Range;

use plyfs_core::PAGE;

use crate::store::disk::SUM_LEN;
use crate::store::{LONGEST, Name};

/// So many bytes have one sum, so that a small read of a large entry stays small.
pub const BLOCK: usize = 16 << 10;

/// One range of one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub name: Name,
    pub start: usize,
    pub end: usize,
    /// Whether the object ends there.
    pub is_last: bool,
}

impl Entry {
    pub fn label(&self) -> String {
        format!("{}-{}-{}{}", self.name, self.start, self.end, if self.is_last { "-end" } else { "" })
    }

    pub fn file_name(&self, is_pinned: bool) -> String {
        self.label() + if is_pinned { ".pinned" } else { "" }
    }

    /// An entry, and whether it is pinned.
    pub fn parse(text: &str) -> Option<(Self, bool)> {
        let (label, is_pinned) = text.strip_suffix(".pinned").map_or((text, false), |label| (label, true));
        let mut parts = label.splitn(4, '-');
        let (name, start, end) = (Name::parse(parts.next()?)?, parts.next()?, parts.next()?);
        let entry = Self {
            name,
            start: start.parse().ok()?,
            end: end.parse().ok()?,
            is_last: parts.next().is_some(),
        };
        (entry.start <= entry.end && entry.end <= LONGEST && entry.label() == label)
            .then_some((entry, is_pinned))
    }

    pub fn len(&self) -> usize {
        self.end - self.start
    }

    /// That of its file: the bytes, and then the sum of each block.
    pub fn file_len(&self) -> usize {
        self.len() + self.len().div_ceil(BLOCK) * SUM_LEN
    }

    pub fn room(&self) -> u64 {
        self.file_len().next_multiple_of(PAGE) as u64
    }
}

/// A piece of a range: in an entry, or in none.
pub type Piece = (Option<Entry>, Range<usize>);

#[derive(Default)]
pub struct Index {
    /// When each was last used. A pinned one has no time, and is never evicted.
    entries: BTreeMap<Entry, Option<u64>>,
    by_use: BTreeMap<u64, Entry>,
    clock: u64,
    /// The room of those that are not pinned.
    pub used: u64,
}

impl Index {
    /// Adds an entry, or makes it the newest.
    pub fn insert(&mut self, entry: Entry, is_pinned: bool) {
        self.remove(&entry);
        self.clock += 1;
        self.entries.insert(entry, (!is_pinned).then_some(self.clock));
        if !is_pinned {
            self.by_use.insert(self.clock, entry);
            self.used += entry.room();
        }
    }

    pub fn remove(&mut self, entry: &Entry) {
        if let Some(Some(time)) = self.entries.remove(entry) {
            self.by_use.remove(&time);
            self.used -= entry.room();
        }
    }

    /// `None` if it is not there.
    pub fn is_pinned(&self, entry: &Entry) -> Option<bool> {
        self.entries.get(entry).map(Option::is_none)
    }

    pub fn oldest(&self) -> Option<Entry> {
        self.by_use.values().next().copied()
    }

    pub fn all(&self) -> impl Iterator<Item = (Entry, bool)> {
        self.entries.iter().map(|(entry, time)| (*entry, time.is_none()))
    }

    /// An object's entries, by their starts.
    pub fn of(&self, name: &Name) -> impl Iterator<Item = Entry> {
        let first = Entry { name: *name, start: 0, end: 0, is_last: false };
        self.entries.range(first..).map(|(entry, _)| *entry).take_while(move |entry| entry.name == first.name)
    }

    /// Cuts a range into pieces, as far as the object is not known to end.
    pub fn cover(&self, name: &Name, range: Range<usize>) -> Vec<Piece> {
        let (mut pieces, mut at) = (Vec::new(), range.start);
        for entry in self.of(name).take_while(|entry| entry.start < range.end) {
            if entry.start > at {
                pieces.push((None, at..entry.start));
                at = entry.start;
            }
            if entry.end > at && at < range.end {
                pieces.push((Some(entry), at..entry.end.min(range.end)));
                at = entry.end.min(range.end);
            }
            if entry.is_last {
                return pieces;
            }
        }
        pieces.extend((at < range.end).then_some((None, at..range.end)));
        pieces
    }
}
