//! An upper bound on the records of the changes since the last commit, so that room can be held for them.
//!
//! Each change adds the longest form of the records that it causes. No integer takes more than ten bytes.

use super::snapshot::FEW_EXTENTS;
use super::{Id, Inode, PRIVATE, Tree};

/// Records, without their names, values and targets.
const NODE: usize = 180;
pub(super) const RETIRE: usize = 28;
pub(super) const ENTRY: usize = 40;
pub(super) const XATTR: usize = 7;
pub(super) const PACK: usize = 37;
const EXTENT: usize = 41;
/// A hole, an extent, and the second half of an extent that it cuts in two.
pub(super) const EDIT: usize = 21 + 2 * EXTENT;
/// The place of a file, with the longest name.
const PLACE: usize = ENTRY + 255;
/// The packs that were numbered before the last commit and are named by the next.
const FIXED: usize = 1 << 10;

impl Inode {
    /// Of its record without extents, and of that which retires its last version.
    pub(super) fn record_bound(&self) -> usize {
        NODE + RETIRE + self.target().len() + self.xattrs_bound()
    }

    pub fn xattrs_bound(&self) -> usize {
        self.xattrs.iter().map(|(name, value)| XATTR + name.len() + value.len()).sum()
    }

    pub(super) fn extents_bound(&self) -> usize {
        self.extents().map_or(0, |extents| extents.count() * (EXTENT + PACK))
    }
}

impl Tree {
    /// The most that one call adds, but for xattrs and [`link_bound`](Self::link_bound): a rename of one symlink over
    /// another.
    pub const CALL_BOUND: usize = 10 << 10;
    /// The most that moving one extent adds, but for [`first_edit_bound`](Self::first_edit_bound).
    pub const MOVE_BOUND: usize = EDIT;

    /// The longest that the next commit's stored records can be, after changes that add `more`.
    pub fn commit_bound(&self, more: usize) -> usize {
        // A call changes up to four nodes. A file without a name may hold any pack.
        let holds = if self.nameless.is_empty() { 0 } else { self.packs.len() };
        let packs = (holds + self.changes.deleted.len()) * 11;
        let records = self.changes.bound + 4 * self.heaviest + packs + more;
        // zstd adds at most 1/256 to what does not shrink.
        FIXED + records + records / 128
    }

    /// What the first edit of a file since the last commit adds: all its extents, unless they are a base.
    pub fn first_edit_bound(&self, id: Id) -> usize {
        let Some(inode) = self.get(id).ok().filter(|_| !self.changes.edits.contains_key(&id)) else {
            return 0;
        };
        let is_base = self.own_bases.get(&id) == Some(&inode.version.layout);
        // A file that shrinks to few extents is stated whole again.
        let extents = if is_base { FEW_EXTENTS * (EXTENT + PACK) } else { inode.extents_bound() };
        inode.record_bound() + PLACE + extents
    }

    /// Adds the reminders of a directory and of those above it.
    pub(super) fn add_reminders(&mut self, mut id: Id) {
        while id > PRIVATE
            && self.changes.reminded.insert(id)
            && let Some(inode) = self.inodes.get(&id)
        {
            self.changes.bound += inode.record_bound() + PLACE;
            id = inode.parent;
        }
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
