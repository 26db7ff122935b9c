//! What a file may hold after a crash.
//!
//! Each byte is one that the file has had at that place since its last sync. Zero counts if the file has been
//! too short for that place. The length is between the least and the greatest since then.

use std::ops::Range;

/// Every content that a file has had since its last sync.
pub struct History(Vec<Vec<u8>>);

impl History {
    /// That of a file whose `content` is durable.
    pub fn new(content: Vec<u8>) -> Self {
        Self(vec![content])
    }

    /// The latest content.
    pub fn present(&self) -> &[u8] {
        self.0.last().expect("there is always one")
    }

    /// Notes a change. Call it before the change is tried, since one that fails may be made in part.
    pub fn change(&mut self, change: impl FnOnce(&mut Vec<u8>)) {
        let mut next = self.present().to_vec();
        change(&mut next);
        self.0.push(next);
    }

    /// Notes that a sync has succeeded.
    pub fn synced(&mut self) {
        self.0.drain(..self.0.len() - 1);
    }

    /// Whether it has not changed since its last sync.
    pub fn is_synced(&self) -> bool {
        self.0.len() == 1
    }

    /// Whether it has had no data in this range at some time since its last sync.
    pub(crate) fn has_lacked(&self, range: Range<usize>) -> bool {
        let lacks =
            |version: &Vec<u8>| version.iter().take(range.end).skip(range.start).all(|&byte| byte == 0);
        self.0.iter().any(lacks)
    }

    /// That of the same file, if it had never been longer than `len`.
    pub(crate) fn cut(&self, len: usize) -> Self {
        Self(self.0.iter().map(|version| version[..len.min(version.len())].to_vec()).collect())
    }

    /// Whether nothing has been synced since the file was empty.
    pub fn has_been_empty(&self) -> bool {
        self.0.iter().any(Vec::is_empty)
    }

    /// Says what is wrong, unless the file may have this length.
    pub fn admits_len(&self, len: u64) -> Result<(), String> {
        let lengths: Vec<_> = self.0.iter().map(|version| version.len() as u64).collect();
        if lengths.iter().any(|&had| had <= len) && lengths.iter().any(|&had| had >= len) {
            return Ok(());
        }
        Err(format!("it has {len} bytes, and since its sync has had {lengths:?}"))
    }

    /// Says what is wrong, unless the file may have these bytes at `offset`.
    pub fn admits(&self, offset: usize, bytes: &[u8]) -> Result<(), String> {
        let had = |at: usize, bytes: &[u8]| {
            self.0.iter().rev().any(|version| version.get(at..at + bytes.len()) == Some(bytes))
        };
        let shortest = self.0.iter().map(Vec::len).min().unwrap_or(0);
        // Comparing runs first is only for speed.
        let runs = (offset..).step_by(64).zip(bytes.chunks(64)).filter(|&(at, run)| !had(at, run));
        runs.flat_map(|(at, run)| (at..).zip(run))
            .find(|&(at, &byte)| !(byte == 0 && at >= shortest || had(at, &[byte])))
            .map_or(Ok(()), |(at, byte)| Err(format!("byte {at} has not been {byte} since its sync")))
    }
}
