//! Ids of nodes and numbers of packs that are unique without asking anyone: each writer counts from a random start.

use std::ops::Range;

use crate::vault::random_bits;

/// Those of format 1 lie below this.
const LOWEST: u64 = 1 << 40;
/// How many pack numbers are one writer's.
const SPAN: u64 = 1 << 32;

/// It is below 2^53, since programs in JavaScript compare inode numbers as floating point.
pub fn node_from(bits: u64) -> u64 {
    LOWEST + (bits >> 12)
}

pub fn first_node() -> u64 {
    node_from(random_bits())
}

/// The pack numbers of a writer, whose id has 56 bits. Writer 0 stands for format 1.
pub fn packs_of(writer: u64) -> Range<u64> {
    let first = LOWEST + (writer << 8 >> 2);
    if writer == 0 { 0..LOWEST } else { first..first + SPAN }
}
