//! The set of versions, and choosing one for each node.

use plyfs_core::Kind;

use super::{Merge, Use, conflict};
use crate::tree::inode::Meta;
use crate::tree::version::{Dot, Version};
use crate::tree::{Id, Inode, bound};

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
        let rivals =
            self.rivals.iter().flat_map(|(&id, all)| all.iter().map(move |rival| (id, rival.version.dot)));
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
                self.keep_access(id, &old);
            }
            Some(_) => self.rivals.entry(id).or_default().push(inode),
        }
    }

    fn version(&self, id: Id, dot: Dot) -> Option<&Inode> {
        let own = self.tree.get(id).ok().filter(|_| !self.dead.contains(&id));
        own.into_iter()
            .chain(self.rivals.get(&id).into_iter().flatten())
            .find(|known| known.version.dot == dot)
    }

    /// What a version is called here, if it is in the set. Its writer may not know that it has become a conflict copy.
    pub(super) fn locate(&self, id: Id, dot: Dot) -> Option<(Id, Dot)> {
        let known = |(id, dot)| self.version(id, dot).map(|_| (id, dot));
        known((id, dot)).or_else(|| known(conflict::forked(id, dot)))
    }

    /// Makes a conflict copy of a version, if that is still there. It stays the same member of the set, so a copy
    /// that has been deleted does not return when a device that lags makes it too.
    pub(super) fn fork(&mut self, id: Id, dot: Dot) {
        let Some(loser) = self.version(id, dot).filter(|loser| loser.meta.kind == Kind::File) else { return };
        let copy = loser.before(&[]);
        self.remove_version(id, dot);
        self.add_copy(id, copy);
    }

    fn add_copy(&mut self, original: Id, mut copy: Inode) -> Id {
        self.keep_access(original, &copy);
        let id;
        (id, copy.version.dot) = conflict::forked(original, copy.version.dot);
        self.add_version(id, copy);
        id
    }

    pub(super) fn retire(&mut self, id: Id, dot: Dot) {
        if let Some((id, dot)) = self.locate(id, dot)
            && let Some(rival) = self.remove_version(id, dot)
        {
            self.keep_access(id, &rival);
        }
    }

    /// Returns it, unless it stays in the tree for now.
    fn remove_version(&mut self, id: Id, dot: Dot) -> Option<Inode> {
        if self.is_alive(id) && self.tree.inodes[&id].version.dot == dot {
            self.note_held(id);
            self.dead.insert(id);
            return None;
        }
        let rivals = self.rivals.get_mut(&id)?;
        Some(rivals.swap_remove(rivals.iter().position(|rival| rival.version.dot == dot)?))
    }

    /// Takes from `new` what is later than in the same version here.
    pub(super) fn update(&mut self, mut id: Id, mut new: Inode, has_layout: bool) {
        if new.meta.kind == Kind::File && self.version(id, new.version.dot).is_none() {
            // Both the file and its conflict copy get the mode, as they would have if this had come first.
            self.keep_access(id, &new);
            (id, new.version.dot) = conflict::forked(id, new.version.dot);
        }
        let own =
            self.tree.inodes.get_mut(&id).filter(|_| !self.dead.contains(&id)).map(|inode| &mut **inode);
        let mut all = own.into_iter().chain(self.rivals.get_mut(&id).into_iter().flatten());
        let Some(known) = all.find(|known| known.version.dot == new.version.dot) else {
            return self.remind(id, new);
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
    }

    /// Keeps what may be of use of a version that is not in the set.
    pub(super) fn remind(&mut self, id: Id, inode: Inode) {
        match self.tree.inodes.get_mut(&id) {
            _ if inode.meta.kind != Kind::Directory => self.keep_access(id, &inode),
            None => {
                self.tree.inodes.insert(id, Box::new(inode));
                self.dead.insert(id);
            }
            Some(known)
                if self.dead.contains(&id) && known.version.attributes <= inode.version.attributes =>
            {
                known.become_version(inode);
            }
            Some(_) => {}
        }
    }

    fn keep_access(&mut self, id: Id, inode: &Inode) {
        if inode.version.access > self.last_access.get(&id).map_or(0, |last| last.version.access) {
            self.last_access.insert(
                id,
                Inode {
                    version: inode.version,
                    xattrs: inode.xattrs.clone(),
                    ..Inode::bare(inode.meta, &[])
                },
            );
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
                self.keep_access(id, &old);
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
            if loser.meta.kind == Kind::File {
                self.tree.changes.forked.push((id, dot));
                self.tree.changes.bound += bound::RETIRE;
                copies.push((self.add_copy(id, loser), id));
            } else {
                self.tree.changes.retire(id, dot);
            }
        }
        self.restore_access();
        copies
    }

    /// A `chmod` holds though another device has replaced the content meanwhile.
    fn restore_access(&mut self) {
        for (id, last) in std::mem::take(&mut self.last_access) {
            if self.is_alive(id)
                && self.tree.inodes[&id].version.access < last.version.access
                && let Ok(inode) = self.tree.touch(id)
            {
                (inode.meta.mode, inode.meta.uid, inode.meta.gid) =
                    (last.meta.mode, last.meta.uid, last.meta.gid);
                (inode.xattrs, inode.version.access) = (last.xattrs, last.version.access);
            }
        }
    }
}
