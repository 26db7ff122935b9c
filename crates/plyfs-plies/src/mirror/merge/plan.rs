//! Pairs what the other side has changed with what this side has for it. It writes nothing.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use plyfs_core::litter::is_litter;
use plyfs_core::{Attr, DirEntry, Found, Kind, Node, Result, downcast};

use super::branch::{Authors, Branch, Id, Name};
use super::stage;
use crate::mirror::changelog::{
    Author, Authorship, Change, Kin, Lineage, OWN, Path, Rival, Scope, Top, add_points,
};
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
    /// Where it is now. A file may have other names too, and a top has no name.
    pub fn path(&self) -> Option<Path> {
        match self.node.kind {
            Kind::Directory => self.node.path(),
            _ => self.parent.path().map(|path| path.child(&self.name)),
        }
    }

    pub fn is_edited(&self) -> bool {
        self.mark.is_edited() || self.node.is_open_for_writing()
    }
}

/// An entry of the other side that has changed, or lies on the way to one.
pub struct Item {
    pub theirs: Found,
    /// How this side's log is to name it, and the file that it was made a link of.
    kin: Kin,
    link_of: Option<Kin>,
    /// Whether this side has deleted it.
    is_deleted: bool,
    /// Whether it is a link to a file that this side has deleted with no edit that the other lacks.
    is_in_grave: bool,
    pub mark: Mark,
    pub ours: Option<Ours>,
    /// Whether `ours` is to follow a move of the other side, or that has made it as another name of `ours`.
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

    fn lineage(&self) -> Lineage {
        let mut by = self.mark.authors.clone();
        // No log says who has done what.
        if self.mark.doubt.is_some() {
            by.inherit(&Authorship::of(&[OWN]));
        }
        let (entry, link_of, xattrs) = (self.kin.clone(), self.link_of.clone(), self.mark.xattrs.clone());
        Lineage { by, entry, link_of, xattrs, rival: None }
    }

    /// Whose changes the merge makes to this side's entry.
    pub fn author(&self) -> Author {
        author_of(self.lineage())
    }

    /// The same for what this side's entry has without any change.
    pub fn author_of_agreed(&self, ours: &Ours, is_same: bool) -> Option<Author> {
        let Authorship { moved, placed, content, mode, .. } = self.lineage().by;
        let only = |points, has_won: bool| if has_won { points } else { Vec::new() };
        let (moved, placed) = (only(moved, self.is_moved), only(placed, self.is_moved));
        let (content, mode) = (only(content, is_same), only(mode, !ours.mark.has_mode));
        let by = Authorship { moved, placed, content, mode, ..Authorship::default() };
        (by != Authorship::default() && self.mark.doubt.is_none())
            .then(|| author_of(Lineage { by, ..self.lineage() }))
    }

    /// That of the merge's own decision to leave this side's entry where it is.
    pub fn author_of_refusal(&self) -> Author {
        author_of(Lineage { by: Authorship { placed: vec![OWN], ..Authorship::default() }, ..self.lineage() })
    }

    /// Whose changes are in an entry that the merge makes.
    pub fn author_of_new(&self) -> Author {
        let mut lineage = self.lineage();
        let is_copy = self.ours.is_none() && !self.is_in_grave;
        let by = &mut lineage.by;
        if by.made.is_empty() || self.is_deleted {
            (by.made, by.placed) = (vec![OWN], vec![OWN]);
        }
        if by.content.is_empty() && is_copy {
            by.content.push(OWN);
        }
        author_of(lineage)
    }

    /// The same for the other side's version of a file that both have edited. It may come as a new name.
    pub fn author_of_conflict(&self, ours: &Ours) -> Author {
        let mut lineage = self.lineage();
        if !self.is_link {
            (lineage.entry, lineage.link_of) = (Kin { id: rand::random(), grave: None }, None);
            (lineage.by.made, lineage.by.placed) = (vec![OWN], vec![OWN]);
        }
        let content = Some(ours.mark.authors.content.clone()).filter(|content| !content.is_empty());
        // Of several names, the one that the other side knows it by, unless it has just been moved.
        let is_there = ours.node.places().iter().any(|place| place.is(&ours.parent, &ours.name));
        let path = if is_there { ours.path() } else { ours.node.path() };
        lineage.rival = path.map(|path| Rival {
            path,
            content: content.unwrap_or_else(|| vec![OWN]),
            is_linked: self.is_link || ours.attr.links > 1 || self.theirs.attr.links > 1,
        });
        author_of(lineage)
    }
}

fn author_of(mut lineage: Lineage) -> Author {
    let mut points = Vec::new();
    lineage.by.lists().into_iter().for_each(|list| add_points(&mut points, list));
    points.retain(|&point| point != OWN);
    Author { points, lineage: Some(lineage.into()) }
}

pub struct Plan {
    /// By the other side's paths.
    pub items: BTreeMap<Path, Item>,
    /// What the other side has deleted, the deepest first.
    pub removals: Vec<(Ours, Authors)>,
    /// The ids of what it has deleted and this side never had. A third side may have it.
    pub gone: Vec<(u64, Authors)>,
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
        let mut mark = self.ours.mark(path);
        if node.kind != Kind::Directory && found.attr.links > 1 {
            node.find_names(found.attr.links)?;
            let names = node.places().into_iter().filter_map(|place| place.path());
            names.for_each(|name| mark.inherit(&self.ours.marks.effective(&name)));
        }
        let (name, is_moved) = (name_of(path).into(), !mark.authors.moved.is_empty());
        Ok(Some(Ours { parent, name, node, attr: found.attr, mark, is_moved }))
    }

    /// This side's entries for one of the other's. The first may be a copy that an earlier merge has made.
    fn find_all_ours(&self, id: &Id) -> Result<Vec<(Path, Ours)>> {
        let (stand_in, mut all) = (self.ours.stand_in(id), Vec::new());
        for path in stand_in.iter().cloned().chain(self.ours.place(id)) {
            let is_it = |ours: &Ours| stand_in.as_ref() != Some(&path) || !ours.is_edited();
            all.extend(self.find_ours(&path)?.filter(is_it).map(|ours| (path, ours)));
        }
        Ok(all)
    }

    fn counterpart(&self, id: &Id, kind: Kind) -> Result<Option<Ours>> {
        let mut all: Vec<_> = self.find_all_ours(id)?.into_iter().map(|(_, ours)| ours).collect();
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
        let (mut mark, name, kind) = (self.theirs.mark(path), self.theirs.name(path), theirs.attr.kind);
        let Name { id, link_of, .. } = name.clone();
        let find = |id: &Option<Id>| id.as_ref().map_or(Ok(None), |id| self.counterpart(id, kind));
        let (mut ours, is_deleted) = (find(&id)?, id.as_ref().is_some_and(|id| self.ours.has_deleted(id)));
        for alias in &name.aliases {
            ours = if ours.is_some() { ours } else { self.counterpart(alias, kind)? };
        }
        let has_name = ours.is_some();
        ours = if has_name { ours } else { find(&link_of)? };
        // Each side has deleted one of its names, and the edit needs one.
        let is_orphan = ours.is_some() && link_of.as_ref().is_some_and(|file| self.theirs.has_deleted(file));
        if kind != Kind::Directory && theirs.attr.links > 1 {
            // What was done under one name was done to the file, which this side may have under another.
            for name in self.their_names(&theirs)? {
                mark.inherit(&self.theirs.marks.effective(name));
                ours = if ours.is_some() { ours } else { find(&self.theirs.name(name).id)? };
            }
            // An edit goes to the copy that has the version which was edited, whichever name that was made for.
            let mut ids = self.their_names(&theirs)?.iter().map(|name| self.theirs.name(name).id);
            let copied = ids.find(|id| id.as_ref().is_some_and(|id| self.ours.stand_in(id).is_some()));
            if let Some(id) = copied.filter(|_| has_name && mark.is_edited() && mark.authors.moved.is_empty())
            {
                ours = find(&id)?.or(ours);
            }
        }
        let is_moved = !mark.authors.moved.is_empty();
        let is_wanted = !has_name
            && if is_deleted {
                is_orphan && mark.is_edited()
            } else {
                mark.is_created || is_moved || mark.doubt.is_some()
            };
        let is_link = is_wanted && ours.is_some();
        let is_placed = |mark: &Mark| !mark.authors.placed.is_empty();
        let is_moved = ours.as_ref().is_some_and(|ours| {
            has_name && !ours.is_moved && (is_moved || (is_placed(&mark) && !is_placed(&ours.mark)))
        });
        let kin = id.as_ref().map_or_else(|| Kin { id: rand::random(), grave: None }, |id| self.ours.kin(id));
        let has_buried_edit = link_of.as_ref().is_some_and(|file| self.ours.has_buried_edit(file));
        let link_of = link_of.map(|file| self.ours.kin(&file));
        let is_in_grave = !has_buried_edit && link_of.as_ref().is_some_and(|file| file.grave.is_some());
        Ok(Item { theirs, kin, link_of, is_deleted, is_in_grave, mark, ours, is_moved, is_link, is_wanted })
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

    /// What the other side has deleted, unknown to this one.
    fn deletions(&self) -> Result<HashMap<Id, Authors>> {
        let mut removed = self.theirs.removed.clone();
        for (path, authors) in &self.theirs.removing {
            if self.find_theirs(path)?.is_none() {
                removed.extend(self.theirs.name(path).ids().map(|id| (id.clone(), authors.clone())));
            }
        }
        removed.retain(|_, authors| !authors.is_empty());
        Ok(removed)
    }

    fn removals(
        &self,
        deletions: &HashMap<Id, Authors>,
        items: &BTreeMap<Path, Item>,
    ) -> Result<Vec<(Ours, Authors)>> {
        let (mut removals, mut counts) = (BTreeMap::new(), HashMap::<_, u32>::default());
        for (id, authors) in deletions {
            for (path, ours) in self.find_all_ours(id)? {
                // A directory that stands for several stays for one that the other side has not seen.
                let name = self.ours.name(&path);
                if name.aliases.is_empty() || name.ids().all(|id| self.theirs.has_had(id)) {
                    removals.insert(path, (ours, authors.clone()));
                }
            }
        }
        // An edit beats a deletion, unless the file lives on under another name.
        removals.values().for_each(|(ours, _)| *counts.entry(Arc::as_ptr(&ours.node)).or_default() += 1);
        let links = items.values().filter(|item| item.is_link && !item.mark.is_edited());
        let linked: HashSet<_> =
            links.filter_map(|item| Some(Arc::as_ptr(&item.ours.as_ref()?.node))).collect();
        let is_last = |ours: &Ours| {
            let node = Arc::as_ptr(&ours.node);
            counts[&node] >= ours.attr.links && !linked.contains(&node)
        };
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
        let deletions = self.deletions()?;
        let removals = self.removals(&deletions, &items)?;
        let unknown = deletions.into_iter().filter(|(id, _)| !self.ours.has_had(id));
        let mut gone: Vec<_> = unknown.map(|(id, authors)| (self.ours.kin(&id).id, authors)).collect();
        gone.sort_by_key(|(id, _)| *id);
        Ok(Plan { items, removals, gone })
    }
}
