//! The set of names, and making a tree of it.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use plyfs_core::{Kind, NewNode};

use super::{Merge, Place, Use, conflict};
use crate::tree::inode::{Body, Bytes, Entry};
use crate::tree::version::Dot;
use crate::tree::{Id, Inode, PRIVATE, ROOT};

impl Merge<'_> {
    pub(super) fn names(&self) -> impl Iterator<Item = (Id, &[u8], Entry)> {
        let directories =
            self.tree.inodes.iter().filter_map(|(&id, inode)| Some((id, inode.directory().ok()?)));
        let listed = directories
            .flat_map(|(id, all)| all.entries.iter().map(move |(name, &entry)| (id, &**name, entry)));
        let rivals = self.rival_names.iter();
        listed.chain(rivals.flat_map(|((id, name), all)| all.iter().map(move |&entry| (*id, &**name, entry))))
    }

    fn listed(&self, directory: Id, name: &[u8]) -> Option<Entry> {
        self.tree.get(directory).ok()?.directory().ok()?.entries.get(name).copied()
    }

    pub(super) fn has_name(&self, directory: Id, name: &[u8], entry: Entry) -> bool {
        self.listed(directory, name) == Some(entry)
            || self.rival_names.get(&(directory, name.into())).is_some_and(|rivals| rivals.contains(&entry))
    }

    fn note_listing(&mut self, directory: Id) {
        if (self.use_of)(directory) != Use::None
            && let Ok(inode) = self.tree.get(directory)
        {
            self.held_listings.entry(directory).or_insert(inode.meta.mtime);
        }
    }

    /// `None` if `directory` is something else.
    pub(super) fn add_name(&mut self, directory: Id, name: &[u8], entry: Entry) -> Option<()> {
        if !self.tree.inodes.contains_key(&directory) {
            self.remind(directory, Inode::new(&NewNode::new(Kind::Directory, 0o700), None));
        }
        self.note_listing(directory);
        let entries = self.tree.entries_mut(directory)?;
        if *entries.entry(name.into()).or_insert(entry) != entry {
            self.rival_names.entry((directory, name.into())).or_default().push(entry);
        }
        Some(())
    }

    pub(super) fn remove_name(&mut self, directory: Id, name: &[u8], entry: Entry) {
        if !self.has_name(directory, name, entry) {
            return;
        }
        self.note_listing(directory);
        let place = (directory, Bytes::from(name));
        let mut rivals = self.rival_names.remove(&place).unwrap_or_default();
        match (rivals.iter().position(|&rival| rival == entry), self.tree.entries_mut(directory)) {
            (Some(index), _) => drop(rivals.swap_remove(index)),
            (None, Some(entries)) => drop(match rivals.pop() {
                Some(next) => entries.insert(name.into(), next),
                None => entries.remove(name),
            }),
            (None, None) => {}
        }
        self.rival_names.extend((!rivals.is_empty()).then(|| (place.clone(), rivals)));
        self.places.insert(entry.id, place);
    }

    /// Removes a name, as a repair.
    fn unname(&mut self, directory: Id, name: &[u8], entry: Entry) {
        self.remove_name(directory, name, entry);
        self.tree.changes.unname(directory, name, entry);
        if let Some(inode) = self.tree.inodes.get_mut(&entry.id) {
            inode.meta.links = inode.meta.links.saturating_sub(1);
        }
    }

    /// Adds a name, as a repair.
    fn rename(&mut self, directory: Id, name: &[u8], id: Id, is_link: bool) {
        let entry = Entry { id, dot: Dot { is_link, ..Dot::REPAIR } };
        if !self.has_name(directory, name, entry) && self.add_name(directory, name, entry).is_some() {
            self.tree.changes.name(directory, name);
            self.tree.inodes.entry(id).and_modify(|inode| inode.count_name(directory, name));
        }
    }

    /// `copies` are the conflict copies, with their originals.
    pub(super) fn repair_names(&mut self, copies: Vec<(Id, Id)>) {
        let mut wanted = self.count_names();
        wanted.extend(copies.iter().map(|&(_, original)| original));
        wanted.extend(self.dead.iter().filter(|id| self.tree.inodes[id].meta.links > 0));
        let mut names = BTreeMap::<Id, Vec<(Place, Entry)>>::new();
        if !wanted.is_empty() {
            for (directory, name, entry) in self.names().filter(|(.., entry)| wanted.contains(&entry.id)) {
                names.entry(entry.id).or_default().push(((directory, name.into()), entry));
            }
        }
        names.iter_mut().for_each(|(&id, names)| self.drop_second_names(id, names));

        let is_copy: HashSet<_> = copies.iter().map(|&(copy, _)| copy).collect();
        let unnamed = self.tree.inodes.iter().filter(|(_, inode)| inode.meta.links == 0).map(|(&id, _)| id);
        let orphans: BTreeSet<_> =
            unnamed.filter(|id| !self.dead.contains(id) && !is_copy.contains(id)).collect();
        orphans.into_iter().for_each(|id| self.put_back(id));
        for (copy, original) in copies {
            let named = names.get(&original).and_then(|names| names.iter().map(|(place, _)| place).min());
            let (directory, name) = named.cloned().unwrap_or_else(|| self.last_place(original));
            self.rename(directory, &conflict::name(&name, copy, 0), copy, false);
        }
        self.revive_directories();
        for (id, names) in names {
            for ((directory, name), entry) in
                names.into_iter().filter(|_| self.dead.contains(&id)).collect::<Vec<_>>()
            {
                self.unname(directory, &name, entry);
            }
        }
        self.break_cycles();
        while let Some((place, _)) = self.rival_names.first_key_value() {
            self.share_out(place.clone());
        }
        self.survey();
    }

    /// Sets each node's count of names and its place, and removes the names of nothing. Returns those with several.
    fn count_names(&mut self) -> HashSet<Id> {
        let mut directories = Vec::new();
        for (&id, inode) in &mut self.tree.inodes {
            inode.meta.links = (id <= PRIVATE).into();
            directories.extend((inode.meta.kind == Kind::Directory).then_some(id));
        }
        self.dead.retain(|&id| id > PRIVATE);
        let (mut several, mut dangling) = (HashSet::default(), Vec::new());
        let mut count =
            |inodes: &mut foldhash::HashMap<Id, Box<Inode>>, directory: Id, name: &Bytes, entry: Entry| {
                let may_live = |inode: &&mut Box<Inode>| {
                    entry.id > PRIVATE
                        && (inode.meta.kind == Kind::Directory || !self.dead.contains(&entry.id))
                };
                match inodes.get_mut(&entry.id).filter(may_live) {
                    Some(inode) => {
                        inode.count_name(directory, name);
                        several.extend((inode.meta.links > 1).then_some(entry.id));
                    }
                    None => dangling.push((directory, name.clone(), entry)),
                }
            };
        for directory in directories {
            let entries = self.tree.entries_mut(directory).map(std::mem::take).unwrap_or_default();
            entries.iter().for_each(|(name, &entry)| count(&mut self.tree.inodes, directory, name, entry));
            if let Some(slot) = self.tree.entries_mut(directory) {
                *slot = entries;
            }
        }
        for ((directory, name), rivals) in &self.rival_names {
            rivals.iter().for_each(|&entry| count(&mut self.tree.inodes, *directory, name, entry));
        }
        for (directory, name, entry) in dangling {
            self.remove_name(directory, &name, entry);
            self.tree.changes.unname(directory, &name, entry);
        }
        several
    }

    /// Of two renames of one node, one holds.
    fn drop_second_names(&mut self, id: Id, names: &mut Vec<(Place, Entry)>) {
        names.sort_by(|(place, entry), (other_place, other)| {
            (other.dot.rank(), other_place).cmp(&(entry.dot.rank(), place))
        });
        let (takes_links, mut is_first) = (!self.is_directory(id), true);
        let is_second = |(_, entry): &mut (Place, Entry)| {
            !(takes_links && entry.dot.is_link || std::mem::take(&mut is_first))
        };
        for ((directory, name), entry) in names.extract_if(.., is_second).collect::<Vec<_>>() {
            self.unname(directory, &name, entry);
        }
        if let (Some(((directory, name), _)), Some(inode)) = (names.first(), self.tree.inodes.get_mut(&id)) {
            inode.set_place(*directory, name);
        }
    }

    fn last_place(&self, id: Id) -> Place {
        let known =
            self.places.get(&id).cloned().unwrap_or_else(|| (ROOT, conflict::name(b"recovered", id, 0)));
        if self.is_directory(known.0) { known } else { (ROOT, known.1) }
    }

    /// An edit beats a deletion.
    fn put_back(&mut self, id: Id) {
        let (directory, name) = self.last_place(id);
        self.rename(directory, &name, id, false);
    }

    /// Brings back the deleted directories that lead to something that lives.
    fn revive_directories(&mut self) {
        let lives = |entry: &Entry| self.is_alive(entry.id);
        let is_needed =
            |id: &&Id| self.tree.inodes[id].directory().is_ok_and(|all| all.entries.values().any(lives));
        let mut needed: BTreeSet<_> = self.dead.iter().filter(is_needed).copied().collect();
        let rivals = self.rival_names.iter().filter(|(_, rivals)| rivals.iter().any(lives));
        needed.extend(rivals.map(|((directory, _), _)| directory));
        while let Some(id) = needed.pop_first() {
            if self.dead.remove(&id)
                && let Ok(inode) = self.tree.touch(id)
            {
                inode.version.dot = Dot::REPAIR;
                if inode.meta.links == 0 {
                    self.put_back(id);
                }
                self.tree.nameless.remove(&id);
                needed.insert(self.tree.inodes[&id].parent);
            }
        }
    }

    /// Where two devices have moved two directories into each other, the one with the lower id goes to the top.
    fn break_cycles(&mut self) {
        let directories = self.tree.inodes.iter().filter(|(_, inode)| inode.meta.kind == Kind::Directory);
        let directories: Vec<_> =
            directories.map(|(&id, _)| id).filter(|id| !self.dead.contains(id)).collect();
        let mut done: HashSet<_> = [ROOT, PRIVATE].into_iter().collect();
        for mut id in directories {
            let mut path = Vec::new();
            while done.insert(id) {
                path.push(id);
                id = self.tree.get(id).map_or(ROOT, |inode| inode.parent);
            }
            let Some(&lowest) = path.iter().skip_while(|&&step| step != id).min() else { continue };
            let inode = &self.tree.inodes[&lowest];
            let (parent, name) =
                (inode.parent, inode.directory().map(|own| own.name.clone()).unwrap_or_default());
            if let Some(entry) =
                self.all_at(&(parent, name.clone())).into_iter().find(|entry| entry.id == lowest)
            {
                self.unname(parent, &name, entry);
            }
            self.rename(ROOT, &name, lowest, false);
        }
    }

    fn all_at(&self, place: &Place) -> Vec<Entry> {
        let rivals = self.rival_names.get(place).into_iter().flatten().copied();
        self.listed(place.0, &place.1).into_iter().chain(rivals).collect()
    }

    /// Leaves one entry under a name. Directories become one, and the other nodes get conflict names.
    fn share_out(&mut self, place: Place) {
        let mut entries = self.all_at(&place);
        let is_directory = |entry: &Entry| self.is_directory(entry.id);
        entries.sort_by_key(|entry| {
            let yields = !is_directory(entry) && entry.dot.is_repair;
            (!is_directory(entry), yields, entry.id, std::cmp::Reverse(entry.dot.rank()))
        });
        let ((directory, name), mut placed) = (place, vec![entries[0].id]);
        for &entry in &entries[1..] {
            self.unname(directory, &name, entry);
            if placed.contains(&entry.id) {
                continue;
            }
            placed.push(entry.id);
            if self.is_directory(entry.id) {
                self.pour(entry.id, placed[0]);
                continue;
            }
            let mut names = (0..).map(|attempt| conflict::name(&name, entry.id, attempt));
            let is_free =
                |name: &Bytes| self.listed(directory, name).is_none_or(|other| other.id == entry.id);
            let free = names.find(is_free).expect("the attempts have no end");
            self.rename(directory, &free, entry.id, entry.dot.is_link);
        }
    }

    /// Moves all that is in one directory into another, and deletes the first.
    fn pour(&mut self, from: Id, into: Id) {
        let names = self.tree.entries_mut(from).map(|entries| entries.keys().cloned().collect::<Vec<_>>());
        for name in names.unwrap_or_default() {
            for entry in self.all_at(&(from, name.clone())) {
                self.unname(from, &name, entry);
                self.rename(into, &name, entry.id, entry.dot.is_link);
            }
        }
        self.tree.changes.retire(from, self.tree.inodes[&from].version.dot);
        self.dead.insert(from);
    }

    /// Counts the subdirectories, and finds the conflict copies.
    fn survey(&mut self) {
        let (mut parents, mut conflicts) = (Vec::new(), Vec::new());
        for (&id, inode) in self.tree.inodes.iter_mut().filter(|(id, _)| !self.dead.contains(id)) {
            self.tree.heaviest = self.tree.heaviest.max(inode.xattrs_bound());
            if let Body::Directory(directory) = &mut inode.body {
                directory.subdirectories = 0;
                parents.extend((id > PRIVATE).then_some(inode.parent));
                let names = directory.entries.keys().filter(|name| conflict::is_name(name));
                conflicts.extend(names.map(|name| (id, name.clone())));
            }
        }
        for parent in parents {
            if let Some(Body::Directory(directory)) =
                self.tree.inodes.get_mut(&parent).map(|inode| &mut inode.body)
            {
                directory.subdirectories += 1;
            }
        }
        self.tree.conflicts = conflicts;
    }
}
