//! Bringing other writers' commits and checkpoints into a tree.
//!
//! What writers agree on is two sets: versions of nodes, and names. Each member has the [`Dot`] of the commit that
//! made it, and a commit removes only members that its writer has seen. So the sets are the same in whatever order
//! commits arrive.
//!
//! Those sets need not be a tree: a node may have two versions, or no name. [`Merge::finish`] makes them one by
//! fixed rules. Those *repairs* are changes like any other, which a writer commits.

mod apply;
mod conflict;
mod names;
mod versions;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use plyfs_core::{Kind, Time};

pub use self::apply::Coverage;
use super::inode::{Bytes, Entry};
use super::version::Dot;
use super::{Id, Inode, Stage, Tree};

/// How a node is used on this device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    None,
    Held,
    Open,
}

/// A name in a directory.
type Place = (Id, Bytes);

/// It must be [finished](Self::finish), also after an error.
pub struct Merge<'a> {
    tree: &'a mut Tree,
    use_of: &'a dyn Fn(Id) -> Use,
    /// The nodes of the tree that have no version. They stay until the end, since they may be needed again.
    dead: HashSet<Id>,
    /// The versions beside the one in the tree.
    rivals: BTreeMap<Id, Vec<Inode>>,
    /// The entries beside the one in the directory.
    rival_names: BTreeMap<Place, Vec<Entry>>,
    /// Where nodes were last known to be.
    places: HashMap<Id, Place>,
    /// Of the versions that have gone, the one whose mode, owner or xattrs were set last.
    last_access: HashMap<Id, Inode>,
    /// The versions that open files had before.
    held_versions: HashMap<Id, Dot>,
    /// The mtimes that held directories had before their entries changed.
    held_listings: HashMap<Id, Time>,
    deleted_packs: Vec<u64>,
    /// Held nodes, and the ids that they have now.
    moved: Vec<(Id, Id)>,
}

impl Tree {
    /// It must have no changes, since those have no dots yet.
    pub fn merge<'a>(&'a mut self, use_of: &'a dyn Fn(Id) -> Use) -> Merge<'a> {
        Merge {
            dead: self.nameless.clone(),
            tree: self,
            use_of,
            rivals: Default::default(),
            rival_names: Default::default(),
            places: Default::default(),
            last_access: Default::default(),
            held_versions: Default::default(),
            held_listings: Default::default(),
            deleted_packs: Vec::new(),
            moved: Vec::new(),
        }
    }
}

impl Merge<'_> {
    /// Makes a tree again. `clock` is the highest of all commits in it. Returns the held nodes that go on under
    /// another id: a file whose version has become a conflict copy, or a directory that has joined its namesake.
    pub fn finish(mut self, clock: u64) -> Vec<(Id, Id)> {
        let copies = self.choose_versions();
        self.repair_names(copies);
        self.follow_held();
        self.bury();
        self.count_packs(clock);
        for (id, before) in std::mem::take(&mut self.held_listings) {
            // The kernel keeps a listing for as long as the mtime stays, and this device's may have won.
            if let Some(inode) = self.tree.inodes.get_mut(&id).filter(|inode| inode.meta.mtime == before) {
                inode.meta.mtime.nanos ^= 1;
                inode.meta.ctime.nanos ^= 1;
            }
        }
        self.moved
    }

    /// Forgets the bases of writers that will not go on.
    pub fn keep_bases(&mut self, may_go_on: impl Fn(u64) -> bool) {
        self.tree.bases.retain(|&(writer, _), _| may_go_on(writer));
    }

    fn is_alive(&self, id: Id) -> bool {
        self.tree.inodes.contains_key(&id) && !self.dead.contains(&id)
    }

    fn is_directory(&self, id: Id) -> bool {
        self.tree.get(id).is_ok_and(|inode| inode.meta.kind == Kind::Directory)
    }

    fn follow_held(&mut self) {
        for (&id, &dot) in &self.held_versions {
            let copy = conflict::copy_id(id, dot);
            let has_lost = !self.is_alive(id) || self.tree.inodes[&id].version.dot != dot;
            self.moved.extend((has_lost && self.is_alive(copy)).then_some((id, copy)));
        }
        let is_gone = |id: &&Id| self.is_directory(**id) && !self.tree.nameless.contains(id);
        let gone = self.dead.iter().filter(is_gone).filter(|&&id| (self.use_of)(id) != Use::None);
        let heirs: Vec<_> = gone.filter_map(|&id| Some((id, self.heir(id)?))).collect();
        self.moved.extend(heirs);
    }

    /// The directory that has the path of one that is gone.
    fn heir(&self, mut id: Id) -> Option<Id> {
        let mut path = Vec::new();
        while !self.is_alive(id) && path.len() <= self.dead.len() {
            let (parent, name) = self.places.get(&id)?;
            path.push(name);
            id = *parent;
        }
        let child =
            |id: Id, name: &&Bytes| Some(self.tree.get(id).ok()?.directory().ok()?.entries.get(*name)?.id);
        path.iter().rev().try_fold(id, child).filter(|&id| self.is_directory(id))
    }

    /// An open file stays, as after an `unlink` here.
    fn bury(&mut self) {
        for &id in &self.dead {
            let has_moved = self.moved.iter().any(|&(old, _)| old == id);
            let stays = self.tree.nameless.contains(&id) || !has_moved && (self.use_of)(id) == Use::Open;
            match self.tree.inodes.get_mut(&id).filter(|_| stays) {
                Some(inode) => {
                    (inode.meta.links, inode.version.dot) = (0, Dot::NEW);
                    self.tree.nameless.insert(id);
                }
                None => drop(self.tree.inodes.remove(&id)),
            }
            self.tree.own_bases.remove(&id);
        }
    }

    fn count_packs(&mut self, clock: u64) {
        let Tree { inodes, packs, .. } = &mut *self.tree;
        let mut live = HashMap::<u64, u64>::default();
        for (_, extent) in inodes.values().filter_map(|inode| inode.extents().ok()).flat_map(|all| all.all())
        {
            *live.entry(extent.pack).or_default() += u64::from(extent.len);
        }
        self.deleted_packs
            .iter()
            .filter(|number| !live.contains_key(number))
            .for_each(|gone| _ = packs.remove(gone));
        for (number, pack) in packs.iter_mut().filter(|(_, pack)| pack.stage == Stage::Committed) {
            pack.live = live.get(number).copied().unwrap_or(0);
            pack.dead_since = (pack.live == 0).then(|| pack.dead_since.unwrap_or(clock));
        }
    }
}
