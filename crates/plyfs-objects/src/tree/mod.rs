//! The whole tree, as plain data with no locks and no I/O, and what has changed in it since the last commit.

mod acl;
mod bound;
mod content;
mod extents;
pub mod ids;
mod inode;
mod merge;
mod names;
mod paths;
mod records;
mod snapshot;
mod version;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use plyfs_core::{Errno, Kind, NewNode, Result, SetAttr, SetXattr};

use self::content::Edit;
pub use self::extents::{DRAFT, Extent, Extents, Placed, pieces, span};
pub use self::inode::{Body, Bytes, Entry, Inode, Meta};
pub use self::merge::{Coverage, Use};
pub use self::records::{malformed, read_blocks};
pub use self::snapshot::{Scope, Snapshot};
use self::version::Stamp;
pub use self::version::{Dot, Moment, Version};
use crate::Sizes;

/// Names a node. It is never used twice.
pub type Id = u64;

pub const ROOT: Id = 1;
/// The directory of [`Ply::private`](plyfs_core::Ply::private).
pub const PRIVATE: Id = 2;

pub struct Tree {
    inodes: HashMap<Id, Box<Inode>>,
    /// The nodes that have no name, and are still held.
    nameless: HashSet<Id>,
    last: Id,
    next_pack: u64,
    /// By number.
    pub packs: BTreeMap<u64, Usage>,
    /// The layouts of large files as other writers have stated them last, by writer and file.
    bases: BTreeMap<(u64, Id), Inode>,
    /// The stamps of those that this writer has stated.
    own_bases: HashMap<Id, Stamp>,
    conflicts: Vec<(Id, Bytes)>,
    /// The longest that one node's xattrs have been.
    heaviest: usize,
    changes: Changes,
}

impl Default for Tree {
    fn default() -> Self {
        Self {
            inodes: Default::default(),
            nameless: Default::default(),
            last: ids::first_node(),
            next_pack: 0,
            packs: Default::default(),
            bases: Default::default(),
            own_bases: Default::default(),
            conflicts: Vec::new(),
            heaviest: 0,
            changes: Default::default(),
        }
    }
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
    /// If no file needs it: every commit that has a say in that has a clock of at most this.
    pub dead_since: Option<u64>,
}

impl Usage {
    /// The size of its object.
    pub fn size(&self, sizes: Sizes) -> u64 {
        crate::pack::size(sizes, self.used as usize) as u64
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
    /// Those of them whose mode, owner or xattrs have been set.
    access: HashSet<Id>,
    /// Where there may be a new entry.
    entries: HashSet<(Id, Bytes)>,
    /// Oldest first.
    edits: HashMap<Id, Vec<Edit>>,
    /// The stored versions of nodes that are gone, and the stored names that are.
    retired: Vec<(Id, Dot)>,
    unnamed: Vec<(Id, Bytes, Entry)>,
    /// The versions that have become conflict copies.
    forked: Vec<(Id, Dot)>,
    /// The directories whose reminders are in the bound.
    reminded: HashSet<Id>,
    /// Packs that have been deleted from the store.
    deleted: Vec<u64>,
    /// Nodes that have been renamed over another.
    replacing: HashSet<Id>,
    /// The bytes that those held then.
    replacing_len: u64,
    /// The most that their records take.
    bound: usize,
}

impl Changes {
    fn retire(&mut self, id: Id, dot: Dot) {
        if !dot.is_new() {
            self.retired.push((id, dot));
            self.bound += bound::RETIRE;
        }
    }

    fn unname(&mut self, directory: Id, name: &[u8], entry: Entry) {
        if !entry.dot.is_new() {
            self.unnamed.push((directory, name.into(), entry));
            self.bound += bound::ENTRY + name.len();
        }
    }

    fn name(&mut self, directory: Id, name: &[u8]) {
        if self.entries.insert((directory, name.into())) {
            self.bound += bound::ENTRY + name.len();
        }
    }
}

impl Tree {
    /// A tree of nodes that have their dots, to make a checkpoint of.
    pub fn of(inodes: HashMap<Id, Box<Inode>>, packs: BTreeMap<u64, Usage>) -> Self {
        Self { inodes, packs, ..Self::default() }
    }

    /// Adds [`ROOT`] or [`PRIVATE`], unless it is there.
    pub fn add_top(&mut self, id: Id) {
        if !self.inodes.contains_key(&id) {
            let mut inode = Inode::new(&NewNode::new(Kind::Directory, 0o755), None);
            inode.meta.links = 1;
            self.changes.bound += inode.record_bound();
            self.changes.nodes.insert(id);
            self.inodes.insert(id, Box::new(inode));
        }
    }

    fn new_id(&mut self) -> Id {
        self.last += 1;
        while self.inodes.contains_key(&self.last) {
            self.last = ids::first_node();
        }
        self.last
    }

    fn entries_mut(&mut self, directory: Id) -> Option<&mut BTreeMap<Bytes, Entry>> {
        match &mut self.inodes.get_mut(&directory)?.body {
            Body::Directory(directory) => Some(&mut directory.entries),
            _ => None,
        }
    }

    /// A held node is gone once another device has deleted it.
    pub fn get(&self, id: Id) -> Result<&Inode> {
        Ok(self.inodes.get(&id).ok_or(Errno::STALE)?)
    }

    /// A node whose attributes are about to change.
    pub fn touch(&mut self, id: Id) -> Result<&mut Inode> {
        let inode = self.inodes.get_mut(&id).ok_or(Errno::STALE)?;
        if self.changes.nodes.insert(id) {
            self.changes.bound += inode.record_bound();
        }
        Ok(inode)
    }

    /// Says whose numbers new packs get.
    pub fn set_writer(&mut self, writer: u64) {
        self.next_pack = ids::packs_of(writer).start;
    }

    /// Whether a change to the file would be the first to build on what another writer has committed.
    pub fn is_foreign(&self, id: Id, writer: u64) -> bool {
        let is_others = |dot: Dot| !dot.is_new() && (dot.writer != writer || dot.is_repair);
        let is_edited =
            || self.changes.edits.get(&id).is_some_and(|edits| edits.iter().any(|edit| !edit.is_move));
        self.get(id).is_ok_and(|inode| is_others(inode.version.dot)) && !is_edited()
    }

    /// Makes the next change to each file state all of its layout.
    pub fn forget_bases(&mut self) {
        self.own_bases.clear();
    }

    /// A number that no commit has given to a pack, so that an extent never comes to mean other bytes.
    pub fn number_pack(&mut self) -> u64 {
        self.changes.bound += bound::PACK;
        self.next_pack += 1;
        self.next_pack - 1
    }

    /// Forgets a dead pack that has been deleted from the store.
    pub fn forget_pack(&mut self, number: u64) {
        if self.packs.get(&number).is_some_and(|pack| pack.live == 0) {
            self.packs.remove(&number);
            self.changes.deleted.push(number);
        }
    }

    /// How many nodes there are.
    pub fn len(&self) -> usize {
        self.inodes.len()
    }

    /// The size of the packs that are in the store, and the bytes of files in them.
    pub fn stored(&self, sizes: Sizes) -> (u64, u64) {
        let packs = self.packs.values().filter(|pack| pack.stage != Stage::Unsent);
        packs.fold((0, 0), |(size, live), pack| (size + pack.size(sizes), live + pack.live))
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
        self.touch(id)?.set_attr(change)?;
        self.changes.access.extend(change.mode.or(change.uid).or(change.gid).map(|_| id));
        Ok(())
    }

    pub fn set_xattr(&mut self, id: Id, name: &[u8], value: Option<&[u8]>, how: SetXattr) -> Result<()> {
        self.touch(id)?.set_xattr(name, value, how)?;
        self.changes.access.insert(id);
        self.changes.bound += bound::XATTR + name.len() + value.map_or(0, <[u8]>::len);
        self.heaviest = self.heaviest.max(self.xattrs_bound(id));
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
        if let Some(inode) = self.inodes.remove(&id) {
            self.changes.retire(id, inode.version.dot);
        }
        self.nameless.remove(&id);
        self.own_bases.remove(&id);
        self.changes.edits.remove(&id);
    }
}
