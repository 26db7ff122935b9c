//! What a merge owes the user.
//!
//! A side *decides* an aspect of a node if it has seen every change to it that any side has. Then the merged tree
//! follows that side. If no side does, both have changed it, and any side's word may count.
//!
//! * A version is lost only to a side that has seen it. One that a side has overwritten or deleted is gone, unless
//!   another side has changed that file. A rename is no such change if the file lives on: the edit follows it.
//! * A directory is gone if a side has deleted it, and no other has changed it or anything in it.
//! * Two new directories of one name become one, unless their names are sealed and their parent has moved.
//!   Directories that were moved into each other both stay.
//! * A conflict copy needs another entry that wants its name, or a node that two sides have changed.

use std::collections::{BTreeMap, BTreeSet};

use plyfs_core::Kind;

use super::view::{Entry, Id, Place, ROOT, Version, View, show};
use crate::suite::script::broken;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Aspect {
    Name,
    Content,
    Mode,
    Xattr,
}

const ASPECTS: [Aspect; 4] = [Aspect::Name, Aspect::Content, Aspect::Mode, Aspect::Xattr];

pub(super) struct Change {
    pub touched: Vec<(Aspect, Id)>,
    /// A file, and the one that it was renamed over. That may count as an edit, and follow a rename.
    pub heir: Option<(Id, Id)>,
}

impl Change {
    pub fn of(aspect: Aspect, ids: impl IntoIterator<Item = Id>) -> Self {
        Self { touched: ids.into_iter().map(|id| (aspect, id)).collect(), heir: None }
    }
}

/// What one store holds, and all that it has seen.
#[derive(Clone, Default)]
pub(super) struct Side {
    pub view: View,
    /// By their places in the list of all changes.
    pub changes: BTreeSet<usize>,
    pub seen: BTreeSet<Version>,
    pub seen_names: BTreeSet<(Id, Place)>,
}

impl Side {
    pub fn union(sides: &[Self], view: View) -> Self {
        let changes = sides.iter().flat_map(|side| &side.changes).copied().collect();
        let seen_names = sides.iter().flat_map(|side| &side.seen_names).copied().collect();
        Self { view, changes, seen_names, seen: sides.iter().flat_map(|side| &side.seen).copied().collect() }
    }
}

pub(super) struct Meeting<'a> {
    sides: &'a [Side],
    merged: &'a View,
    changes: &'a [Change],
    /// For a directory that has become one with another, that other.
    aliases: BTreeMap<Id, Id>,
}

impl<'a> Meeting<'a> {
    pub fn new(sides: &'a [Side], merged: &'a View, changes: &'a [Change]) -> Self {
        let mut meeting = Self { sides, merged, changes, aliases: BTreeMap::new() };
        // A side lists each directory before what is in it.
        for side in sides {
            for entry in
                side.view.0.iter().filter(|entry| entry.kind == Kind::Directory && !merged.has(entry.id))
            {
                let is_twin =
                    |other: &&Entry| other.kind == Kind::Directory && other.place == meeting.place(entry);
                let twin = merged
                    .0
                    .iter()
                    .filter(is_twin)
                    .find(|other| !side.view.entries(other.id).any(|own| own.place == entry.place));
                if let Some(twin) =
                    twin.filter(|_| !meeting.is_deleted(entry.id) || meeting.holds_anything(entry.id))
                {
                    meeting.aliases.insert(entry.id, twin.id);
                }
            }
        }
        meeting
    }

    pub fn has_diverged(&self) -> bool {
        self.leader().is_none()
    }

    /// The side that has seen all that the others have.
    fn leader(&self) -> Option<&Side> {
        self.sides.iter().find(|side| self.sides.iter().all(|other| other.changes.is_subset(&side.changes)))
    }

    /// Gives the number of new conflict copies.
    pub fn judge(&self) -> u64 {
        if self.leader().is_some_and(|leader| leader.view != *self.merged) {
            self.fail("stale stores changed the current one", "");
        }
        self.judge_versions();
        for id in self.ids() {
            self.judge_existence(id);
            self.judge_places(id);
            self.judge_attribute(id, Aspect::Mode, |entry| entry.mode);
            self.judge_attribute(id, Aspect::Xattr, |entry| entry.xattr.clone());
        }
        let is_old = |entry: &Entry| {
            self.entries(entry.id).any(|old| old.is_conflict() && self.place(old) == entry.place)
        };
        let copies = self.merged.0.iter().filter(|entry| entry.is_conflict() && !is_old(entry));
        copies.inspect(|copy| self.judge_conflict(copy)).count() as u64
    }

    /// What the merge has itself decided, as a change that later merges have to allow for.
    pub fn moves(&self) -> Change {
        let names = |view: &View, id| {
            view.entries(id).map(|entry| (entry.place, entry.is_conflict())).collect::<BTreeSet<_>>()
        };
        let mut touched = Vec::new();
        for id in self.ids() {
            let is_twin = self.aliases.values().any(|&twin| twin == id);
            let is_moved = self
                .decider(Aspect::Name, id)
                .is_none_or(|side| names(&side.view, id) != names(self.merged, id));
            let decided = |&aspect: &Aspect| {
                is_twin || self.decider(aspect, id).is_none() || (aspect == Aspect::Name && is_moved)
            };
            touched.extend(ASPECTS.into_iter().filter(decided).map(|aspect| (aspect, id)));
        }
        Change { touched, heir: None }
    }

    fn fail(&self, promise: &'static str, details: impl std::fmt::Display) -> ! {
        let sides: String = self.sides.iter().map(|side| format!("{:#}\n", side.view)).collect();
        broken(promise, format!("{details}\nthe stores held\n{sides}and were merged into\n{:#}", self.merged))
    }

    fn ids(&self) -> BTreeSet<Id> {
        self.sides
            .iter()
            .map(|side| &side.view)
            .chain([self.merged])
            .flat_map(|view| &view.0)
            .map(|entry| entry.id)
            .collect()
    }

    /// A node's entries on all sides.
    fn entries(&self, id: Id) -> impl Iterator<Item = &Entry> {
        self.sides.iter().flat_map(move |side| side.view.entries(id))
    }

    fn place(&self, entry: &Entry) -> Place {
        (*self.aliases.get(&entry.place.0).unwrap_or(&entry.place.0), entry.place.1)
    }

    /// Whether `side` has a change to the node that `other` has not seen.
    fn has_news(&self, side: &Side, other: &Side, aspect: Aspect, id: Id) -> bool {
        side.changes
            .difference(&other.changes)
            .any(|&change| self.changes[change].touched.contains(&(aspect, id)))
    }

    fn has_any_news(&self, side: &Side, other: &Side, id: Id) -> bool {
        ASPECTS.into_iter().any(|aspect| self.has_news(side, other, aspect, id))
    }

    fn decider(&self, aspect: Aspect, id: Id) -> Option<&'a Side> {
        let decides = |side: &&Side| self.sides.iter().all(|other| !self.has_news(other, side, aspect, id));
        self.sides.iter().filter(decides).max_by_key(|side| (side.view.has(id), side.changes.len()))
    }

    /// Whether two sides have changed it, each unseen by the other.
    fn is_contested(&self, id: Id) -> bool {
        let mut pairs = self.sides.iter().flat_map(|side| self.sides.iter().map(move |other| (side, other)));
        pairs.any(|(side, other)| self.has_any_news(side, other, id) && self.has_any_news(other, side, id))
    }

    /// Whether its owner has stood for several nodes, so that changes cannot be told to be this one's.
    fn is_ambiguous(&self, id: Id) -> bool {
        self.sides.iter().any(|side| side.view.copies(id) > 1)
    }

    fn has_known(&self, side: &Side, id: Id) -> bool {
        side.changes.iter().any(|&change| self.changes[change].touched.contains(&(Aspect::Name, id)))
    }

    fn is_deleted(&self, id: Id) -> bool {
        let lacks = |side: &&Side| !side.view.has(id);
        self.sides.iter().filter(lacks).any(|side| self.has_known(side, id))
    }

    /// Whether anything that a side had in this directory has survived.
    fn holds_anything(&self, id: Id) -> bool {
        let mut inside = self.sides.iter().flat_map(|side| &side.view.0).filter(|entry| entry.place.0 == id);
        inside.any(|entry| {
            self.merged.has(entry.id)
                || (entry.kind == Kind::Directory && !self.is_on_cycle(id) && self.holds_anything(entry.id))
        })
    }

    /// Whether it would lie in itself, if each directory lay where some side has it.
    fn is_on_cycle(&self, id: Id) -> bool {
        let (mut pending, mut above) = (vec![id], BTreeSet::from([ROOT]));
        while let Some(next) = pending.pop() {
            pending
                .extend(self.entries(next).map(|entry| entry.place.0).filter(|&parent| above.insert(parent)));
        }
        above.contains(&id)
    }

    /// Whether each of a file's links has been removed by some side that had seen this version.
    fn has_lost_each_name(&self, version @ (id, _): Version) -> bool {
        let has_removed = |side: &Side, place: Place| {
            side.seen.contains(&version)
                && side.seen_names.contains(&(id, place))
                && side.view.entries(id).all(|own| own.place != place)
        };
        let mut links = self.entries(id).filter(|entry| entry.version() == Some(version));
        links.all(|link| self.sides.iter().any(|side| has_removed(side, link.place)))
    }

    /// Whether another file has the same bytes under the same name, so that the two have become one.
    fn has_twin(&self, version @ (id, hash): Version) -> bool {
        let mut links = self.entries(id).filter(|entry| entry.version() == Some(version));
        links.all(|link| {
            let is_same = |other: &Entry| other.kind == link.kind && other.hash == hash;
            self.merged.0.iter().any(|other| is_same(other) && other.place == self.place(link))
        })
    }

    fn judge_versions(&self) {
        let kept = self.merged.versions();
        let held: Vec<_> = self.sides.iter().map(|side| side.view.versions()).collect();
        if let Some((id, _)) = kept.iter().find(|version| !held.iter().any(|held| held.contains(version))) {
            self.fail("a file holds what no side had", format!("node {id}"));
        }
        for &version @ (id, hash) in held.iter().flatten() {
            let sides = || self.sides.iter().zip(&held);
            let holders = || sides().filter(|(_, held)| held.contains(&version)).map(|(side, _)| side);
            let mut droppers =
                sides().filter(|(side, held)| side.seen.contains(&version) && !held.contains(&version));
            let name = format!("node {id} #{:03x}", hash & 0xfff);
            let is_kept = kept.contains(&version) || self.has_twin(version);
            if !is_kept && droppers.clone().count() == 0 && !self.has_lost_each_name(version) {
                self.fail("a version was lost", &name);
            }
            let is_defended = |dropper: &Side| {
                // A third side may have deleted what it has, and then a new name has only the old version to keep.
                let lives_on = dropper.view.has(id)
                    && (!self.is_deleted(id)
                        || dropper.view.entries(id).any(|own| kept.contains(&(id, own.hash))));
                let counts = |&aspect: &Aspect| aspect != Aspect::Name || !lives_on || self.is_ambiguous(id);
                let defends = |aspect| holders().any(|holder| self.has_news(holder, dropper, aspect, id));
                ASPECTS.into_iter().filter(counts).any(defends)
            };
            if kept.contains(&version) && droppers.any(|(dropper, _)| !is_defended(dropper)) {
                self.fail("a version came back", &name);
            }
        }
    }

    fn judge_existence(&self, id: Id) {
        if self.merged.copies(id) > 1 && !self.is_contested(id) && !self.is_ambiguous(id) {
            self.fail("a node was copied", format!("node {id}"));
        }
        let Some(entry) = self.entries(id).next() else {
            self.fail("a node came from nowhere", format!("node {id}"))
        };
        if entry.kind != Kind::Directory {
            return;
        }
        if !self.merged.has(id) && !self.aliases.contains_key(&id) && !self.is_deleted(id) {
            self.fail("a directory was lost", format!("node {id}"));
        }
        let is_empty = self.merged.0.iter().all(|inside| inside.place.0 != id);
        let is_twin = self.aliases.values().any(|&twin| twin == id);
        if self.merged.has(id) && self.is_deleted(id) && is_empty && !is_twin && !self.is_in_use(id) {
            self.fail("a directory came back", format!("node {id}"));
        }
    }

    /// Whether a side that has this directory has changed it, or what it has in it, unseen by one that lacks it.
    fn is_in_use(&self, id: Id) -> bool {
        let (holders, others): (Vec<_>, Vec<_>) = self.sides.iter().partition(|side| side.view.has(id));
        let uses = |holder: &Side, other: &Side| {
            let mut entries = holder.view.0.iter().filter(|entry| entry.id == id || entry.place.0 == id);
            // A long name that was in it for a while may have left its side file.
            let mut names = holder.seen_names.difference(&other.seen_names);
            entries.any(|entry| self.has_any_news(holder, other, entry.id))
                || names.any(|(moved, place)| place.0 == id && self.has_any_news(holder, other, *moved))
        };
        holders.iter().any(|holder| others.iter().any(|other| uses(holder, other)))
    }

    fn judge_places(&self, id: Id) {
        let found: BTreeSet<_> = self.merged.entries(id).map(|entry| entry.place).collect();
        if found.is_empty() || self.is_on_cycle(id) {
            return;
        }
        let mut forebears = vec![id];
        for &(heir, forebear) in self.changes.iter().rev().filter_map(|change| change.heir.as_ref()) {
            if forebears.contains(&heir) && self.is_contested(forebear) {
                forebears.push(forebear);
            }
        }
        let places =
            |entries: &mut dyn Iterator<Item = &Entry>| entries.map(|entry| self.place(entry)).collect();
        let possible: BTreeSet<_> = places(&mut forebears.iter().flat_map(|&id| self.entries(id)));
        let decided = self.decider(Aspect::Name, id).map(|side| places(&mut side.view.entries(id)));
        // An edit beats the replacement of one of a file's links.
        let may_keep_more = self.is_contested(id)
            && self.changes.iter().any(|change| change.heir.is_some_and(|(_, old)| old == id));
        let is_right = match decided.filter(|places| !places.is_empty() && forebears.len() == 1) {
            Some(decided) if self.merged.copies(id) == 1 && !self.is_ambiguous(id) => {
                found == decided
                    || (may_keep_more && found.is_superset(&decided) && found.is_subset(&possible))
            }
            _ => found.is_subset(&possible),
        };
        if !is_right {
            self.fail("a node is in the wrong place", format!("node {id}"));
        }
    }

    fn judge_attribute<T: PartialEq>(&self, id: Id, aspect: Aspect, value: impl Fn(&Entry) -> T) {
        // A deletion beats a change of attributes, even if a third side's edit then beats the deletion.
        if self.is_deleted(id) && self.sides.len() > 2 {
            return;
        }
        let twins = self.aliases.iter().filter(|(_, twin)| **twin == id).map(|(&alias, _)| alias);
        let mut allowed: Vec<_> = twins.flat_map(|twin| self.entries(twin)).map(&value).collect();
        match self.decider(aspect, id).filter(|side| side.view.has(id) && !self.is_ambiguous(id)) {
            Some(side) => allowed.extend(side.view.entries(id).map(&value)),
            None => allowed.extend(self.entries(id).map(&value)),
        }
        if self.merged.has(id) && !self.merged.entries(id).any(|entry| allowed.contains(&value(entry))) {
            self.fail("a change of attributes was lost", format!("node {id}"));
        }
    }

    fn judge_conflict(&self, copy: &Entry) {
        let rivals: Vec<_> = self
            .merged
            .0
            .iter()
            .filter(|other| other.place == copy.place && other.path != copy.path)
            .collect();
        let has_rival = rivals.iter().any(|rival| rival.inode != copy.inode);
        // Three stores merge in pairs, and the third may have moved the rival away.
        let mut all = self.sides.iter().flat_map(|side| &side.view.0);
        let had_rival =
            self.sides.len() > 2 && all.any(|other| self.place(other) == copy.place && other.id != copy.id);
        if !(has_rival || had_rival || self.merged.copies(copy.id) > 1 || self.is_on_cycle(copy.id)) {
            self.fail("a conflict copy has no conflict", show(&copy.path));
        }
        let is_new = |entry: &Entry| {
            entry.kind == Kind::Directory && !self.sides.iter().all(|side| self.has_known(side, entry.id))
        };
        let is_apart =
            |rival: &Entry| !self.sides.iter().any(|side| side.view.has(rival.id) && side.view.has(copy.id));
        // A sealed name depends on where its directory was first filled, and a mirror below sees only that.
        let homes = |id| {
            self.entries(id)
                .map(|entry| (entry.place.0, &entry.path[..entry.path.len() - 1]))
                .collect::<BTreeSet<_>>()
        };
        let is_sealed = copy.path.last().is_some_and(|name| name.to_string_lossy().contains("(conflict"));
        let namings =
            self.changes.iter().filter(|change| change.touched.contains(&(Aspect::Name, copy.place.0)));
        let has_moved = namings.count() > 1;
        let is_alike = |rival: &Entry| !is_sealed || (!has_moved && homes(rival.id) == homes(copy.id));
        if is_new(copy)
            && rivals
                .iter()
                .any(|rival| is_new(rival) && is_apart(rival) && is_alike(rival) && !rival.is_conflict())
        {
            self.fail("two new directories of one name stayed two", show(&copy.path));
        }
    }
}
