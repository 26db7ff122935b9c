//! How a group spreads the content of a file.

use std::sync::Arc;

use plyfs_core::{Pages, Result};

use super::PAGE_LEN;

/// Turns some pages into one page for each member, and back.
///
/// A *shard* is a run of such pages, and all the shards of a call are equally long. Each page must depend only
/// on those at the same offset, and zeros on every member must decode to zeros, since that is a hole.
pub trait Code: Send + Sync {
    /// How many members there are.
    fn width(&self) -> usize;

    /// How many of them are enough. With fewer than all, the first [`data`](Self::data) shards must be the data
    /// itself, and encoding must be repeatable.
    fn needed(&self) -> usize;

    /// How many pages of a file make one page on each member.
    fn data(&self) -> usize;

    /// Given the data in the first shards, fills them all.
    fn encode(&self, shards: &mut [Pages]) -> Result<()>;

    /// Given the shards that are `present`, puts the data in the first.
    fn decode(&self, shards: &mut [Pages], present: &[bool]) -> Result<()>;
}

impl dyn Code + '_ {
    /// Whether some members can be spared, so that the first hold the data itself.
    pub(super) fn has_parity(&self) -> bool {
        self.needed() < self.width()
    }

    /// How many bytes of a file make one page on each member.
    pub(super) fn stripe_len(&self) -> u64 {
        self.data() as u64 * PAGE_LEN
    }
}

/// The [`Code`] of a group.
#[derive(Clone)]
pub struct Scheme(Arc<dyn Code>);

impl Scheme {
    /// The scheme that gives each member its shard of `code`.
    pub fn coded(code: impl Code + 'static) -> Self {
        Self(Arc::new(code))
    }

    pub(super) fn code(&self) -> &Arc<dyn Code> {
        &self.0
    }

    /// How many members are enough.
    pub fn needed(&self) -> usize {
        self.0.needed()
    }
}

pub(crate) fn xor(into: &mut [u8], other: &[u8]) {
    into.iter_mut().zip(other).for_each(|(byte, other)| *byte ^= other);
}
