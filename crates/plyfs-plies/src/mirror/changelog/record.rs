//! What the log says of one change, and how records are chained in a file.
//!
//! A record is written before its change, which may then fail. So only a rename or link, which a resync repeats, has
//! a second record to say that it happened. Any other just says where to look.

use foldhash::HashMap;
use plyfs_crypto::Key;
use serde::{Deserialize, Serialize};

use super::{Author, Path, Point};

const TAG_LEN: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub path: Path,
    pub change: Change,
}

/// Stored by its place in this list, so a new kind goes last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// With a random id for the entry.
    Create(u64),
    Remove,
    /// These bytes.
    Write(u64, u64),
    /// Its length is set to this.
    Cut(u64),
    Times,
    /// Its mode or its owner.
    Mode,
    Xattr(Vec<u8>),
    /// This name of a file is about to go, and the file lives on under that one.
    Bequeath(Path),
    Move(Box<Move>),
    /// The move with this id has been made.
    Moved(u64),
    /// It has been refused, and has changed nothing.
    Refused(u64),
    /// Later records for this scope are not synced.
    Cover(Scope),
    /// Anything may have changed in this scope.
    Doubt(Scope),
    /// Every change so far has been made on every member.
    Checkpoint,
    /// Changes are missing from the log, anywhere, and they may have been synced.
    Gap,
    /// Whose changes the records that follow are.
    Author(Author),
    /// The entry stands for the author's, and has its changes, though a merge has had nothing to do for that.
    Merged,
    /// The same for a directory that the author has deleted and made anew. It stands for the new one only.
    Renewed,
    /// The author has made and deleted the entry with this id, which this line never had.
    Gone(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub id: u64,
    pub to: Path,
    pub how: How,
    /// Whether a directory moves.
    pub is_directory: bool,
    /// Whether it is known to have been made. Only [`resolve`] says so.
    #[serde(skip)]
    pub is_sure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum How {
    /// To a free name.
    Rename,
    Replace,
    Exchange,
    /// The old name stays.
    Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    /// One name and what it holds, or a directory's own attributes.
    Entry,
    /// The same for each entry of a directory that is not a directory.
    Entries,
    /// All that is within a path.
    Tree,
}

impl Record {
    pub fn new(path: Path, change: Change) -> Self {
        Self { path, change }
    }

    /// One that concerns no path.
    pub fn bare(change: Change) -> Self {
        Self { path: Path::default(), change }
    }

    pub fn gap() -> Self {
        Self::bare(Change::Gap)
    }
}

/// What can be relied on of one log. If it `is_lossy`, changes may be missing from it, and its own from the tree.
pub fn reliable(records: Vec<Record>, is_lossy: bool) -> Vec<Record> {
    let (mut kept, mut doubts) = (Vec::with_capacity(records.len()), Vec::new());
    for Record { path, change } in records {
        match change {
            Change::Cover(scope) if is_lossy => doubts.push(Record::new(path, Change::Doubt(scope))),
            Change::Moved(_) | Change::Refused(_) if is_lossy => {}
            Change::Cover(_) | Change::Checkpoint => {}
            change => kept.push(Record::new(path, change)),
        }
    }
    if kept.iter().any(|record| matches!(record.change, Change::Author(_))) {
        kept.push(Record::bare(Change::Author(Author::default())));
    }
    // They stand for the records that were lost, which came last.
    kept.extend(doubts);
    kept
}

/// The same records, with `point` named as the author of those that are its segment's own.
pub fn authored(mut records: Vec<Record>, point: Point) -> Vec<Record> {
    for record in &mut records {
        if let Change::Author(author) = &mut record.change {
            author.sign(point);
        }
    }
    records.splice(..0, (!records.is_empty()).then(|| Author::of(point)));
    records
}

/// The last move, if no record says how it went and none that follows concerns either of its ends.
pub fn unfinished_move(records: &[Record]) -> Option<(&Path, &Move)> {
    let (index, from, moved) =
        records.iter().enumerate().rev().find_map(|(index, record)| match &record.change {
            Change::Move(moved) => Some((index, &record.path, &**moved)),
            _ => None,
        })?;
    let follows = |record: &Record| {
        matches!(record.change, Change::Moved(_) | Change::Refused(_))
            || [from, &moved.to].iter().any(|end| record.path.is_within(end))
    };
    (!records[index + 1..].iter().any(follows)).then_some((from, moved))
}

/// Folds the outcome of each move into its own record.
pub fn resolve(mut records: Vec<Record>) -> Vec<Record> {
    let mut outcomes = HashMap::default();
    records.retain(|record| match record.change {
        Change::Moved(id) | Change::Refused(id) => {
            outcomes.insert(id, matches!(record.change, Change::Moved(_)));
            false
        }
        _ => true,
    });
    records.retain_mut(|record| {
        let Change::Move(moved) = &mut record.change else { return true };
        moved.is_sure = outcomes.get(&moved.id) == Some(&true);
        outcomes.get(&moved.id) != Some(&false)
    });
    records
}

/// Where a log file ends: what its next record is compressed against, and chained to.
#[derive(Clone)]
pub struct Chain {
    pub len: u64,
    tag: [u8; TAG_LEN],
    path: Vec<u8>,
}

/// How much of the path before is kept, what follows that, and the change.
type Stored<'a, C> = (u32, &'a [u8], C);

impl Chain {
    /// No record of a file with another id authenticates, so a file can be used again without being wiped.
    pub fn start(file: u64) -> Self {
        Self { len: 0, tag: u128::from(file).to_le_bytes(), path: Vec::new() }
    }

    fn tag(&self, key: &Key, body: &[u8]) -> [u8; TAG_LEN] {
        let tag = key.tag(&[&self.tag, body]);
        std::array::from_fn(|index| tag[index])
    }

    fn advance(&mut self, kept: usize, rest: &[u8], len: usize, tag: [u8; TAG_LEN]) {
        if kept + rest.len() > 0 {
            self.path.truncate(kept);
            self.path.extend(rest);
        }
        (self.len, self.tag) = (self.len + len as u64, tag);
    }

    /// Adds a record to `bytes`, which are to be written at the end.
    pub fn encode(&mut self, key: &Key, Record { path, change }: &Record, bytes: &mut Vec<u8>) {
        let (start, kept) = (bytes.len(), self.path.iter().zip(&path.0).take_while(|(a, b)| a == b).count());
        let stored: Stored<'_, _> = (kept as u32, &path.0[kept..], change);
        *bytes = postcard::to_extend(&stored, std::mem::take(bytes)).expect("a vector takes any length");
        let tag = self.tag(key, &bytes[start..]);
        bytes.extend(tag);
        self.advance(kept, &path.0[kept..], bytes.len() - start, tag);
    }

    /// The record that `bytes` start with, if it is the next of this chain.
    pub fn decode(&mut self, key: &Key, bytes: &[u8]) -> Option<Record> {
        let ((kept, rest, change), after) = postcard::take_from_bytes::<Stored<'_, Change>>(bytes).ok()?;
        let body = &bytes[..bytes.len() - after.len()];
        let tag = Some(self.tag(key, body)).filter(|tag| after.starts_with(tag))?;
        let path = Path([self.path.get(..kept as usize)?, rest].concat());
        self.advance(kept as usize, rest, body.len() + TAG_LEN, tag);
        Some(Record { path, change })
    }
}
