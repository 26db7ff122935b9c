//! The sizes that objects have.

/// The sizes that an object may have in a provider's store, in bytes.
pub const SIZES: [usize; 8] = [4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 2 << 20, 4 << 20, 8 << 20];

pub(crate) const LARGEST: usize = SIZES[SIZES.len() - 1];

/// The sizes that one store takes: a multiple of each of the [`SIZES`], up to 8 MiB. A store that cuts objects into
/// shards takes those that need no padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes(usize);

impl Sizes {
    /// The [`SIZES`] themselves.
    pub const PLAIN: Self = Self(1);

    pub(crate) fn of_shards(count: usize) -> Self {
        Self(count)
    }

    /// From the least up.
    pub fn all(self) -> impl Iterator<Item = usize> {
        SIZES.into_iter().map(move |size| size * self.0).filter(|&size| size <= LARGEST)
    }

    /// The least that holds `len` bytes.
    pub fn fit(self, len: usize) -> Option<usize> {
        self.all().find(|&size| size >= len)
    }

    pub(crate) fn contains(self, len: usize) -> bool {
        self.fit(len) == Some(len)
    }

    /// The greatest that is not over `limit`, or 0.
    pub(crate) fn within(self, limit: usize) -> usize {
        self.all().take_while(|&size| size <= limit).last().unwrap_or(0)
    }

    pub(crate) fn largest(self) -> usize {
        self.within(LARGEST)
    }
}
