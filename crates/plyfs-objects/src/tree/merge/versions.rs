//! The set of versions, and choosing one for each node.

use plyfs_core::Kind;

use crate::tree::inode::Meta;
use crate::tree::version::{Dot, Version};
use crate::tree::{Id, Inode};
use super::{Merge, Use, conflict};

impl Inode {
    /// Takes on another version, and returns its own. A directory keeps its entries.
    fn become_version(&mut self, mut other: Self) -> Self {
        other.parent = self.parent;
        if self.meta.kind == Kind::Directory {
            std::mem::swap(&mut self.body, &mut other.body);
        }
        std::mem::replace(self, other)
    }
}

impl Merge<'_> {
    pub(super) fn versions(&self) -> impl Iterator<Item = (Id, Dot)> {
        let alive = self.tree.inodes.iter().filter(|(id, _)| !self.dead.contains(id));
        let rivals = self.rivals.iter().flat_map(|(&id, all)| all.iter().map(move |rival| (id, rival.version.dot)));
        alive.map(|(&id, inode)| (id, inode.version.dot)).chain(rivals)
    }

    fn note_held(&mut self, id: Id) {
        if (self.use_of)(id) == Use::Open
            && let Ok(inode) = self.tree.get(id)
            && inode.meta.kind == Kind::File
        {
            self.held_versions.entry(id).or_insert(inode.version.dot);
        }
    }

    pub(super) fn add_version(&mut self, id: Id, inode: Inode) {
        // A file that has been deleted here, but is still open, goes on by itself.
        if inode.meta.kind == Kind::File && self.tree.nameless.remove(&id) {
            let new = self.tree.new_id();
            let open = self.tree.inodes.remove(&id);
            self.tree.inodes.extend(open.map(|open| (new, open)));
            self.tree.nameless.insert(new);
            self.dead.remove(&id);
            self.dead.insert(new);
            self.moved.push((id, new));
        }
        self.note_held(id);
        self.tree.nameless.remove(&id);
        match self.tree.inodes.get_mut(&id) {
            None => drop(self.tree.inodes.insert(id, Box::new(inode))),
            Some(known) if self.dead.remove(&id) => {
                let old = known.become_version(inode);
                self.keep_access(id, old);
            }
            Some(_) => self.rivals.entry(id).or_default().push(inode),
        }
    }

    pub(super) fn retire(&mut self, id: Id, dot: Dot) {
        if self.is_alive(id) && self.tree.inodes[&id].version.dot == dot {
            self.note_held(id);
            self.dead.insert(id);
        } else if let Some(rivals) = self.rivals.get_mut(&id)
            && let Some(index) = rivals.iter().position(|rival| rival.version.dot == dot)
        {
            let rival = rivals.swap_remove(index);
            self.keep_access(id, rival);
        }
    }

    /// Takes from `new` what is later than in the same version here. Says whether that version is here.
    pub(super) fn update(&mut self, id: Id, mut new: Inode, has_layout: bool) -> bool {
        let own = self.tree.inodes.get_mut(&id).filter(|_| !self.dead.contains(&id)).map(|inode| &mut **inode);
        let mut all = own.into_iter().chain(self.rivals.get_mut(&id).into_iter().flatten());
        let Some(known) = all.find(|known| known.version.dot == new.version.dot) else {
            self.remind(id, new);
            return false;
        };
        let (ours, theirs) = (known.version, new.version);
        if (theirs.access, theirs.attributes) > (ours.access, ours.attributes) {
            known.meta = Meta { size: known.meta.size, links: known.meta.links, ..new.meta };
            known.xattrs = std::mem::take(&mut new.xattrs);
            known.version = Version { layout: ours.layout, ..theirs };
        }
        if has_layout && theirs.layout > ours.layout && known.meta.kind == Kind::File {
            (known.body, known.version.layout) = (new.body, theirs.layout);
        }
        true
    }

    /// Keeps what may be of use of a version that is not in the set.
    pub(super) fn remind(&mut self, id: Id, inode: Inode) {
        match self.tree.inodes.get_mut(&id) {
            _ if inode.meta.kind != Kind::Directory => self.keep_access(id, inode),
            None => {
                self.tree.inodes.insert(id, Box::new(inode));
                self.dead.insert(id);
            }
            Some(known) if self.dead.contains(&id) && known.version.attributes <= inode.version.attributes => {
                known.become_version(inode);
            }
            Some(_) => {}
        }
    }

    fn keep_access(&mut self, id: Id, inode: Inode) {
        if inode.version.access > self.last_access.get(&id).map_or(0, |last| last.version.access) {
            self.last_access.insert(id, Inode { version: inode.version, xattrs: inode.xattrs, ..Inode::bare(inode.meta, &[]) });
        }
    }

    /// Leaves each node one version. Returns the conflict copies, which have no names yet, with their originals.
    pub(super) fn choose_versions(&mut self) -> Vec<(Id, Id)> {
        let mut losers = Vec::new();
        for (id, mut rivals) in std::mem::take(&mut self.rivals) {
            rivals.sort_by_key(|rival| rival.version.dot.rank());
            let (Some(known), Some(best)) = (self.tree.inodes.get_mut(&id), rivals.pop()) else { continue };
            if self.dead.remove(&id) {
                let old = known.become_version(best);
                self.keep_access(id, old);
            } else if known.version.dot.rank() < best.version.dot.rank() {
                rivals.push(known.become_version(best));
            } else {
                rivals.push(best);
            }
            losers.extend(rivals.into_iter().map(|loser| (id, loser)));
        }
        let mut copies = Vec::new();
        for (id, loser) in losers {
            let dot = loser.version.dot;
            self.tree.changes.retire(id, dot);
            // A repair's version is one that every other stems from, and a copy that is there stems from this one.
            let copy = conflict::copy_id(id, dot);
            if loser.meta.kind == Kind::File && !dot.is_repair && !self.is_alive(copy) {
                self.add_version(copy, Inode { version: Version { dot: Dot::REPAIR, ..loser.version }, ..loser });
                self.commit_whole(copy);
                copies.push((copy, id));
            }
        }
        self.restore_access();
        copies
    }

    fn commit_whole(&mut self, id: Id) {
        if let Ok(inode) = self.tree.touch(id) {
            let bound = inode.extents_bound();
            self.tree.changes.bound += bound;
        }
    }

    /// A `chmod` holds though another device has replaced the content meanwhile.
    fn restore_access(&mut self) {
        for (id, last) in std::mem::take(&mut self.last_access) {
            if self.is_alive(id)
                && self.tree.inodes[&id].version.access < last.version.access
                && let Ok(inode) = self.tree.touch(id)
            {
                (inode.meta.mode, inode.meta.uid, inode.meta.gid) = (last.meta.mode, last.meta.uid, last.meta.gid);
                (inode.xattrs, inode.version.access) = (last.xattrs, last.version.access);
            }
        }
    }
}
