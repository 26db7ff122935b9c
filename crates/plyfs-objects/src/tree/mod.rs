//! The whole tree, as plain data with no locks and no I/O, and what has changed in it since the last commit.

mod acl;
mod bound;
mod content;
mod extents;
mod inode;
mod names;
mod records;
mod snapshot;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use plyfs_core::{Errno, Kind, NewNode, Result, SetAttr, SetXattr};

use self::content::Edit;
pub use self::extents::{DRAFT, Extent, Placed, pieces, span};
use self::inode::Bytes;
pub use self::inode::Inode;
pub use self::snapshot::{Scope, Snapshot};

/// Names a node. It is never used twice.
pub type Id = u64;

pub const ROOT: Id = 1;
/// The directory of [`Ply::private`](plyfs_core::Ply::private).
pub const PRIVATE: Id = 2;

#[derive(Default)]
pub struct Tree {
    inodes: HashMap<Id, Box<Inode>>,
    last: Id,
    next_pack: u64,
    /// By number.
    pub packs: BTreeMap<u64, Usage>,
    changes: Changes,
}

/// What is known of one pack.
#[derive(Clone, Copy)]
pub struct Usage {
    /// The random part of its label.
    pub id: u64,
    /// The length of its payload.
    pub used: u32,
    /// How many bytes of files were put into it, and how many of those are still in one.
    pub logical: u64,
    pub live: u64,
    pub stage: Stage,
}

impl Usage {
    /// The size of its object.
    pub fn size(&self) -> u64 {
        crate::pack::size(self.used as usize) as u64
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Unsent,
    Sent,
    /// A commit names it.
    Committed,
}

#[derive(Default)]
struct Changes {
    nodes: HashSet<Id>,
    entries: HashSet<(Id, Bytes)>,
    xattrs: HashSet<(Id, Bytes)>,
    /// Oldest first.
    edits: HashMap<Id, Vec<Edit>>,
    /// Files that have got their first name, so that no commit has any of their content.
    named: HashSet<Id>,
    /// Nodes that have been renamed over another.
    replacing: HashSet<Id>,
    /// The bytes that those held then.
    replacing_len: u64,
    /// The most that their records take.
    bound: usize,
}

impl Tree {
    /// Adds [`ROOT`] or [`PRIVATE`], unless it is there.
    pub fn add_top(&mut self, id: Id) {
        if self.inodes.contains_key(&id) {
            return;
        }
        let mut inode = Inode::new(&NewNode::new(Kind::Directory, 0o755), None);
        inode.meta.links = 2;
        self.last = self.last.max(PRIVATE);
        self.inodes.insert(id, Box::new(inode));
        self.changes.nodes.insert(id);
        self.changes.bound += bound::NODE;
    }

    /// Only a reader can hold a node that is gone.
    pub fn get(&self, id: Id) -> Result<&Inode> {
        Ok(self.inodes.get(&id).ok_or(Errno::STALE)?)
    }

    /// A node whose attributes are about to change.
    pub fn touch(&mut self, id: Id) -> Result<&mut Inode> {
        let inode = self.inodes.get_mut(&id).ok_or(Errno::STALE)?;
        if self.changes.nodes.insert(id) {
            self.changes.bound += bound::NODE + inode.target().len();
        }
        Ok(inode)
    }

    /// A number that no commit has given to a pack, so that an extent never comes to mean other bytes.
    pub fn number_pack(&mut self) -> Result<u64> {
        let next = self.next_pack.checked_add(1).filter(|&next| next < DRAFT).ok_or(Errno::NOSPC)?;
        self.changes.bound += bound::PACK;
        Ok(std::mem::replace(&mut self.next_pack, next))
    }

    /// How many nodes there are.
    pub fn len(&self) -> usize {
        self.inodes.len()
    }

    /// The size of the packs that are in the store, and the bytes of files in them.
    pub fn stored(&self) -> (u64, u64) {
        let packs = self.packs.values().filter(|pack| pack.stage != Stage::Unsent);
        packs.fold((0, 0), |(size, live), pack| (size + pack.size(), live + pack.live))
    }

    /// All that files hold of these packs.
    pub fn extents_in(&self, packs: &BTreeSet<u64>) -> Vec<(Id, Placed)> {
        let files = self.inodes.iter().filter_map(|(&id, inode)| Some((id, inode.extents().ok()?)));
        let extents = files.flat_map(|(id, extents)| extents.all().map(move |placed| (id, placed)));
        extents.filter(|(_, (_, extent))| packs.contains(&extent.pack)).collect()
    }

    /// Whether those bytes of the file still lie there.
    pub fn is_at(&self, id: Id, placed: Placed) -> bool {
        self.get(id).and_then(Inode::extents).is_ok_and(|extents| extents.slice(span(&placed)).eq([placed]))
    }

    pub fn set_attr(&mut self, id: Id, change: &SetAttr) -> Result<()> {
        let inode = self.touch(id)?;
        inode.set_attr(change)?;
        if let Some(len) = inode.xattrs.get(acl::ACCESS).map(|value| value.len())
            && self.changes.xattrs.insert((id, acl::ACCESS.into()))
        {
            self.changes.bound += bound::XATTR + acl::ACCESS.len() + len;
        }
        Ok(())
    }

    pub fn set_xattr(&mut self, id: Id, name: &[u8], value: Option<&[u8]>, how: SetXattr) -> Result<()> {
        self.touch(id)?.set_xattr(name, value, how)?;
        self.changes.xattrs.insert((id, name.into()));
        self.changes.bound += bound::XATTR + name.len() + value.map_or(0, <[u8]>::len);
        Ok(())
    }

    /// Discards a node that nobody holds, if it has no name either, and says whether it did.
    pub fn release(&mut self, id: Id) -> bool {
        let nameless = self.get(id).is_ok_and(|inode| inode.meta.links == 0);
        if nameless {
            self.discard(id);
        }
        nameless
    }

    fn discard(&mut self, id: Id) {
        self.replace(id, 0..u64::MAX, None);
        self.inodes.remove(&id);
        self.changes.edits.remove(&id);
    }
}
