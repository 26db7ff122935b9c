//! The stored form of a tree, or of the changes to one: records, in blocks that zstd has compressed.

use std::ops::Range;

use plyfs_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::inode::{Entry, Meta};
use super::version::{Dot, Stamp, Version};
use super::{Extent, Id};

/// A block ends with the record that takes it past this, and no record is as long.
const BLOCK: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub enum Record<'a> {
    Pack {
        number: u64,
        id: u64,
        used: u32,
        logical: u64,
        dead_since: Option<u64>,
    },
    PackDeleted(u64),
    Retire {
        id: Id,
        dot: Dot,
    },
    Unname {
        directory: Id,
        name: &'a [u8],
        entry: Entry,
    },
    Name {
        directory: Id,
        name: &'a [u8],
        entry: Entry,
    },
    /// Where a node was, in case another writer has deleted it meanwhile.
    Place {
        directory: Id,
        name: &'a [u8],
        id: Id,
    },
    /// The xattrs, holes and extents that follow belong to it.
    Node {
        id: Id,
        role: Role,
        layout: Layout,
        version: Version,
        meta: Meta,
        born: u64,
        target: &'a [u8],
    },
    Xattr {
        name: &'a [u8],
        value: &'a [u8],
    },
    Hole(Range<u64>),
    Extent {
        offset: u64,
        extent: Extent,
    },
    /// That version of a file goes on as a conflict copy.
    Fork {
        id: Id,
        dot: Dot,
    },
}

/// What a node record says.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// There is this version.
    Version,
    /// That version has these attributes, and this layout if there is one.
    Update,
    /// The directory was like this, in case another writer has deleted it meanwhile.
    Reminder,
    /// This is the layout that this writer has stated last.
    Base(u64),
}

/// What the extents after a node record are.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    Absent,
    Whole,
    /// Whole, and its writer may state changes to it.
    Base,
    /// Changes to the layout with this stamp, which its writer has stated last. The result is a base again.
    Changes(Stamp),
}

#[derive(Default)]
pub struct Writer {
    block: Vec<u8>,
    done: Vec<u8>,
}

impl Writer {
    pub fn push(&mut self, record: &Record<'_>) {
        append(&mut self.block, record);
        if self.block.len() > BLOCK {
            self.end_block();
        }
    }

    fn end_block(&mut self) {
        let frame = zstd::bulk::compress(&self.block, 1).expect("zstd compresses any bytes");
        append(&mut self.done, &frame);
        self.block.clear();
    }

    /// No records give no bytes.
    pub fn finish(mut self) -> Vec<u8> {
        if !self.block.is_empty() {
            self.end_block();
        }
        self.done
    }
}

fn append(bytes: &mut Vec<u8>, value: &impl Serialize) {
    *bytes = postcard::to_extend(value, std::mem::take(bytes)).expect("every length is known");
}

pub fn malformed<E>(_: E) -> Error {
    Error::damage("a commit or a checkpoint is malformed")
}

/// Calls `take` until it has used up each block. It returns what follows the record that it has read.
pub fn read_blocks(
    mut stored: &[u8],
    mut take: impl for<'a> FnMut(&'a [u8]) -> Result<&'a [u8]>,
) -> Result<()> {
    while !stored.is_empty() {
        let frame: &[u8];
        (frame, stored) = postcard::take_from_bytes(stored).map_err(malformed)?;
        let block = zstd::bulk::decompress(frame, 2 * BLOCK).map_err(malformed)?;
        let mut rest = &block[..];
        while !rest.is_empty() {
            rest = take(rest)?;
        }
    }
    Ok(())
}
