//! An upper bound on the records of the changes since the last commit, so that room can be held for them.
//!
//! Each change adds the longest form of the records that it causes. No integer takes more than ten bytes.

use super::{Id, Inode, Tree};

/// Records, without their names, values and targets.
pub(super) const NODE: usize = 100;
pub(super) const ENTRY: usize = 24;
pub(super) const XATTR: usize = 17;
pub(super) const PACK: usize = 36;
const EXTENT: usize = 51;
/// A hole, an extent, and the second half of an extent that it cuts in two.
pub(super) const EDIT: usize = 31 + 2 * EXTENT;
/// The counters, and the packs that were numbered before the last commit and are named by the next.
const FIXED: usize = 1 << 10;

impl Inode {
    pub(super) fn xattrs_bound(&self) -> usize {
        self.xattrs.iter().map(|(name, value)| XATTR + name.len() + value.len()).sum()
    }

    pub(super) fn extents_bound(&self) -> usize {
        self.extents().map_or(0, |extents| extents.count() * EXTENT)
    }
}

impl Tree {
    /// The most that one call adds, but for xattrs and [`link_bound`](Self::link_bound): a rename of one symlink over
    /// another.
    pub const CALL_BOUND: usize = 10 << 10;
    /// The most that moving one extent adds.
    pub const MOVE_BOUND: usize = NODE + EDIT;

    /// The longest that the next commit's stored records can be, after changes that add `more`.
    pub fn commit_bound(&self, more: usize) -> usize {
        // Any pack may be released.
        let released = self.packs.len() * (2 + self.next_pack.max(1).ilog2() as usize / 7);
        let records = self.changes.bound + released + more;
        // zstd adds at most 1/256 to what does not shrink.
        FIXED + records + records / 128
    }

    /// What storing a node's xattrs again adds.
    pub fn xattrs_bound(&self, id: Id) -> usize {
        self.get(id).map_or(0, Inode::xattrs_bound)
    }

    /// What a further name adds. No commit has any of a file that has no name yet.
    pub fn link_bound(&self, id: Id) -> usize {
        let nameless = self.get(id).ok().filter(|inode| inode.meta.links == 0);
        nameless.map_or(0, |inode| inode.xattrs_bound() + inode.extents_bound())
    }
}
