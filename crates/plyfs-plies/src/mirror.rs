//! The ply that keeps a whole copy on each of its children. Any one of them is enough.

use plyfs_core::Result;

use crate::group::Scheme;

/// Where a device keeps what it has seen of each mirror of one volume. It holds nothing secret.
pub trait Memory: Send + Sync {
    /// What was last saved for the mirror with this name, if anything.
    fn load(&self, mirror: &str) -> Result<Option<Vec<u8>>>;

    /// Replaces that, in one step and durably.
    fn save(&self, mirror: &str, bytes: &[u8]) -> Result<()>;
}

/// The scheme of a mirror. With a single member it stores nothing of its own, and is there to gain a second.
pub fn scheme() -> Scheme {
    Scheme::copies()
}
