//! Pairs what the other side has changed with what this side has for it. It writes nothing.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;

use foldhash::HashMap;
use plyfs_core::litter::is_litter;
use plyfs_core::{Attr, DirEntry, Found, Kind, Node, Result, downcast};

use super::branch::{Authors, Branch, Id, Name};
use super::stage;
use crate::mirror::changelog::{Author, Change, Path, Scope, Top};
use crate::mirror::fs::{MirrorNode, address};
use crate::mirror::members::Link;
use crate::mirror::resync::{Cursor, Entry, Mark, name_of, top_of};
use crate::mirror::{Tops, is_own};

/// An entry of this side. Its nodes follow it when a directory above it is moved.
#[derive(Clone)]
pub struct Ours {
    pub parent: Arc<MirrorNode>,
    pub name: OsString,
    pub node: Arc<MirrorNode>,
    pub attr: Attr,
    /// What this side has done to it, under any of its names.
    pub mark: Mark,
    pub is_moved: bool,
}

impl Ours {
    pub fn is_edited(&self) -> bool {
        self.mark.is_edited() || self.node.is_open_for_writing()
    }
}

/// An entry of the other side that has changed, or lies on the way to one.
pub struct Item {
    pub theirs: Found,
    pub id: Option<Id>,
    pub mark: Mark,
    pub ours: Option<Ours>,
    /// Whether the other side has moved it, or made it as another name of `ours`.
    pub is_moved: bool,
    pub is_link: bool,
    /// Whether this side should have it even if the other has not edited it: it is new, or this side has lost it.
    pub is_wanted: bool,
}

impl Item {
    /// The records of what the other side has done to the file.
    pub fn edits(&self) -> Vec<Change> {
        let Mark { written, cut, doubt, has_mode, xattrs, .. } = &self.mark;
        let written = written.iter().map(|range| Change::Write(range.start, range.end));
        let attributes = xattrs.iter().cloned().map(Change::Xattr).chain(has_mode.then_some(Change::Mode));
        written.chain(doubt.map(|_| 0).or(*cut).map(Change::Cut)).chain(attributes).collect()
    }

    /// Whose changes the merge makes for it. What it makes is this entry, or else a conflict copy of it.
    pub fn author(&self, is_conflict: bool) -> Author {
        let id = match &self.id {
            Some(Id::Made(id)) if !is_conflict => Some(*id),
            id => id.as_ref().map(Id::of_conflict),
        };
        Author { points: self.mark.authors.clone(), id }
    }
}

pub struct Plan {
    /// By the other side's paths.
    pub items: BTreeMap<Path, Item>,
    /// What the other side has deleted, the deepest first.
    pub removals: Vec<(Ours, Authors)>,
}

/// The other side's files that have several names, by their addresses.
type Linked = HashMap<usize, (Arc<dyn Node>, Vec<Path>)>;

pub struct Planner<'a> {
    tops: &'a Tops,
    link: &'a Link,
    ours: Branch,
    theirs: Branch,
    our_cursor: Cursor,
    their_cursor: Cursor,
    linked: OnceCell<Linked>,
}

impl<'a> Planner<'a> {
    pub fn new(tops: &'a Tops, link: &'a Link, ours: Branch, theirs: Branch) -> Self {
        let (our_cursor, their_cursor, linked) = Default::default();
        Self { tops, link, ours, theirs, our_cursor, their_cursor, linked }
    }

    fn find_theirs(&self, path: &Path) -> Result<Option<Found>> {
        Ok(self.their_cursor.find(path, |top| top_of(self.link, top))?.map(|entry| entry.found))
    }

    fn find_ours(&self, path: &Path) -> Result<Option<Ours>> {
        let Some(Entry { parent, found }) =
            self.our_cursor.find(path, |_| Ok(self.tops.top(path).clone()))?
        else {
            return Ok(None);
        };
        let (parent, node) =
            (downcast::<MirrorNode>(&*parent)?.arc(), downcast::<MirrorNode>(&*found.node)?.arc());
        let mut mark = self.ours.marks.effective(path);
        if node.kind != Kind::Directory && found.attr.links > 1 {
            node.find_names(found.attr.links)?;
            let names = node.places().into_iter().filter_map(|place| place.path());
            names.for_each(|name| mark.inherit(&self.ours.marks.effective(&name)));
        }
        let (name, is_moved) = (name_of(path).into(), self.ours.is_moved(path));
        Ok(Some(Ours { parent, name, node, attr: found.attr, mark, is_moved }))
    }

    fn find_all_ours(&self, id: &Id) -> Result<Vec<Ours>> {
        self.ours.places(id).iter().filter_map(|path| self.find_ours(path).transpose()).collect()
    }

    /// What this side has of an entry of the other's. That may be a copy that an earlier merge has made.
    fn counterpart(&self, id: &Id, kind: Kind) -> Result<Option<Ours>> {
        let copies = self.find_all_ours(&Id::Made(id.of_conflict()))?.into_iter();
        let (edited, mut all): (Vec<_>, Vec<_>) = copies.partition(Ours::is_edited);
        all.extend(self.find_all_ours(id)?.into_iter().chain(edited));
        if all.is_empty() {
            // A link and then a deletion are a move.
            for name in self.ours.links_to(id) {
                all.extend(self.find_ours(name)?.map(|ours| Ours { is_moved: true, ..ours }));
            }
        }
        Ok(all.into_iter().find(|ours| ours.node.kind == kind))
    }

    /// All the names of a file of the other side that has several. The first call walks that side's tree.
    fn their_names(&self, file: &Found) -> Result<&[Path]> {
        if self.linked.get().is_none() {
            let (mut pending, mut linked) =
                (vec![(Path::of(Top::Root), self.link.ply.root())], Linked::default());
            while let Some((path, directory)) = pending.pop() {
                for entry in directory.list()? {
                    let (path, Found { node, attr }) =
                        (path.child(&entry.name), directory.lookup(&entry.name)?);
                    if attr.kind == Kind::Directory {
                        pending.push((path, node));
                    } else if attr.links > 1 {
                        linked.entry(address(&node)).or_insert_with(|| (node, Vec::new())).1.push(path);
                    }
                }
            }
            self.linked.get_or_init(|| linked);
        }
        Ok(self
            .linked
            .get()
            .and_then(|linked| linked.get(&address(&file.node)))
            .map_or(&[], |(_, names)| names))
    }

    fn item(&self, path: &Path, theirs: Found) -> Result<Item> {
        let (mut mark, Name { id, link_of }, kind) =
            (self.theirs.marks.effective(path), self.theirs.name(path), theirs.attr.kind);
        let find = |id: &Option<Id>| id.as_ref().map_or(Ok(None), |id| self.counterpart(id, kind));
        let (mut ours, is_deleted) = (find(&id)?, id.as_ref().is_some_and(|id| self.ours.has_deleted(id)));
        let has_name = ours.is_some();
        ours = if has_name { ours } else { find(&link_of)? };
        if kind != Kind::Directory && theirs.attr.links > 1 {
            // What was done under one name was done to the file, which this side may have under another.
            for name in self.their_names(&theirs)? {
                mark.inherit(&self.theirs.marks.effective(name));
                ours = if ours.is_some() { ours } else { find(&self.theirs.name(name).id)? };
            }
        }
        let is_moved = self.theirs.is_moved(path);
        let is_wanted = !has_name && !is_deleted && (mark.is_created || is_moved || mark.doubt.is_some());
        let is_link = is_wanted && ours.is_some();
        Ok(Item { theirs, id, mark, ours, is_moved: is_moved && has_name, is_link, is_wanted })
    }

    /// The entries of one of the other side's directories that are in doubt.
    fn doubted(&self, path: &Path, item: &Item) -> Result<Vec<DirEntry>> {
        let scope =
            item.mark.doubt.filter(|&scope| scope > Scope::Entry && item.theirs.attr.kind == Kind::Directory);
        let mut entries = scope.map_or(Ok(Vec::new()), |_| item.theirs.node.list())?;
        entries.retain(|entry| scope == Some(Scope::Tree) || entry.kind != Kind::Directory);
        match (path.parent(), path.top()) {
            (None, Top::Root) => entries.retain(|entry| !is_litter(&entry.name)),
            (None, Top::Private) => {
                entries.retain(|entry| !is_own(&entry.name, self.tops.shared.setup.level))
            }
            (Some(_), _) => {}
        }
        Ok(entries)
    }

    fn removals(&self) -> Result<Vec<(Ours, Authors)>> {
        let mut removed = self.theirs.removed.clone();
        for (path, authors) in &self.theirs.removing {
            if self.find_theirs(path)?.is_none() {
                removed.extend(self.theirs.name(path).id.map(|id| (id, authors.clone())));
            }
        }
        let (mut removals, mut counts) = (BTreeMap::new(), HashMap::<_, u32>::default());
        for (id, authors) in removed.into_iter().filter(|(_, authors)| !authors.is_empty()) {
            for ours in
                self.find_all_ours(&id)?.into_iter().chain(self.find_all_ours(&Id::Made(id.of_conflict()))?)
            {
                removals
                    .extend(ours.parent.path().map(|path| (path.child(&ours.name), (ours, authors.clone()))));
            }
        }
        // An edit beats a deletion, unless the file lives on under another name.
        removals.values().for_each(|(ours, _)| *counts.entry(Arc::as_ptr(&ours.node)).or_default() += 1);
        let is_last = |ours: &Ours| counts[&Arc::as_ptr(&ours.node)] >= ours.attr.links;
        removals
            .retain(|_, (ours, _)| ours.node.kind == Kind::Directory || !(ours.is_edited() && is_last(ours)));
        Ok(removals.into_values().rev().collect())
    }

    pub fn plan(&self) -> Result<Plan> {
        let (mut items, stage) = (BTreeMap::new(), stage::path(self.tops));
        let mut pending: Vec<_> = self.theirs.marks.iter().map(|(path, _)| path.clone()).collect();
        pending.reverse();
        while let Some(path) = pending.pop() {
            self.tops.shared.keeper.go_on()?;
            let is_due = !items.contains_key(&path) && !path.is_within(&stage);
            let Some(theirs) = is_due.then(|| self.find_theirs(&path)).transpose()?.flatten() else {
                continue;
            };
            let item = self.item(&path, theirs)?;
            pending.extend(
                self.doubted(&path, &item)?.iter().map(|entry| path.child(&entry.name)).chain(path.parent()),
            );
            items.insert(path, item);
        }
        Ok(Plan { items, removals: self.removals()? })
    }
}
