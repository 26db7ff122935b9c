//! How an object becomes one shard for each child. A new code is one file here, and a constructor of [`Scheme`].

mod erasure;
mod mirror;
mod split;

use std::sync::Arc;

use plyfs_core::Result;

/// Turns some pages into one page for each child, and back.
///
/// A *shard* is a run of such pages, and all the shards of a call are equally long. Each page must depend only on those
/// at the same offset, and zeros on every child must decode to zeros.
pub trait Code: Send + Sync {
    /// How many children there are.
    fn width(&self) -> usize;

    /// How many of them are enough. With fewer than all, the first [`data`](Self::data) shards must be the data
    /// itself, and encoding must be repeatable.
    fn needed(&self) -> usize;

    /// How many pages of an object make one page on each child.
    fn data(&self) -> usize;

    /// Given the data in the first shards, and zeros in the others, fills them all.
    fn encode(&self, shards: &mut [Vec<u8>]) -> Result<()>;

    /// Given the shards that are `present`, and zeros in the others, puts the data in the first.
    fn decode(&self, shards: &mut [Vec<u8>], present: &[bool]) -> Result<()>;
}

/// The [`Code`] of one ply of a group.
#[derive(Clone)]
pub struct Scheme {
    pub(super) code: Arc<dyn Code>,
    /// Whether each shard is the object itself.
    pub(super) is_mirror: bool,
    /// Whether any one shard is the XOR of the object and the others.
    pub(super) is_split: bool,
}

impl Scheme {
    /// The scheme that gives each child its shard of `code`.
    pub fn coded(code: impl Code + 'static) -> Self {
        Self { code: Arc::new(code), is_mirror: false, is_split: false }
    }

    /// So many whole copies.
    pub fn mirror(copies: usize) -> Self {
        Self { is_mirror: true, ..Self::coded(mirror::Copies(copies)) }
    }

    /// `data` + `parity` shards, of which any `data` are enough.
    pub fn erasure(data: usize, parity: usize) -> Self {
        Self::coded(erasure::ReedSolomon { data, parity })
    }

    /// So many shares. All are needed, and any fewer are only noise.
    pub fn split(shares: usize) -> Self {
        Self { is_split: true, ..Self::coded(split::Shares(shares)) }
    }

    /// Whether its first shards are the data itself, and the same data always gives the same shards.
    pub(super) fn is_systematic(&self) -> bool {
        self.is_mirror || self.code.needed() < self.code.width()
    }
}

fn xor(into: &mut [u8], other: &[u8]) {
    into.iter_mut().zip(other).for_each(|(byte, other)| *byte ^= other);
}
