//! Pairs what the other side has changed with what this side has for it. It writes nothing.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use foldhash::HashMap;
use plyfs_core::litter::is_litter;
use plyfs_core::{Attr, Found, Kind, Node, Result, downcast};

use super::branch::{Branch, Origin};
use super::names::{attempt_of, is_conflict_of};
use super::stage;
use crate::mirror::changelog::{Change, Path, Scope, Top};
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
        self.mark.doubt.is_some() || !self.mark.written.is_empty() || self.node.is_open_for_writing()
    }
}

/// An entry of the other side that has changed, or lies on the way to one.
pub struct Item {
    pub theirs: Found,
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

    pub fn is_edited(&self) -> bool {
        self.mark.doubt.is_some() || !self.mark.written.is_empty()
    }
}

pub struct Plan {
    /// By the other side's paths.
    pub items: BTreeMap<Path, Item>,
    /// What the other side has deleted, the deepest first.
    pub removals: Vec<Ours>,
    /// The entries that this side has given conflict names, as a merge does that is then cut short.
    pub provisional: Vec<Ours>,
}

impl Plan {
    /// Those that may be waiting for the name `wanted` in `parent`.
    pub fn provisional_for(
        &self,
        parent: &Arc<MirrorNode>,
        wanted: &OsStr,
    ) -> impl Iterator<Item = &Ours> + use<'_> {
        let waiting = self
            .provisional
            .iter()
            .filter(|ours| Arc::ptr_eq(&ours.parent, parent) && is_conflict_of(&ours.name, wanted));
        waiting.collect::<Vec<_>>().into_iter()
    }
}

/// The other side's files that have several names, by their addresses.
type Linked = HashMap<usize, (Arc<dyn Node>, Vec<Path>)>;

pub struct Planner<'a> {
    pub tops: &'a Tops,
    pub link: &'a Link,
    pub ours: Branch,
    pub theirs: Branch,
    pub cursors: [Cursor; 2],
    pub linked: OnceCell<Linked>,
}

impl Planner<'_> {
    fn find_theirs(&self, path: &Path) -> Result<Option<Found>> {
        Ok(self.cursors[0].find(path, |top| top_of(self.link, top))?.map(|entry| entry.found))
    }

    fn find_ours(&self, path: &Path) -> Result<Option<Ours>> {
        let Some(Entry { parent, found }) =
            self.cursors[1].find(path, |_| Ok(self.tops.top(path).clone()))?
        else {
            return Ok(None);
        };
        let (parent, node) =
            (downcast::<MirrorNode>(&*parent)?.arc(), downcast::<MirrorNode>(&*found.node)?.arc());
        let mut mark = self.ours.marks.effective(path);
        if node.kind != Kind::Directory && found.attr.links > 1 {
            node.find_names(found.attr.links)?;
            node.places()
                .iter()
                .filter_map(|place| place.path())
                .for_each(|name| mark.inherit(&self.ours.marks.effective(&name)));
        }
        let (name, is_moved) = (name_of(path).into(), self.ours.is_moved(path));
        Ok(Some(Ours { parent, name, node, attr: found.attr, mark, is_moved }))
    }

    /// What this side has of the entry that was at `origin`, and whether it has deleted that.
    fn counterpart(&self, origin: &Path) -> Result<(Option<Ours>, bool)> {
        let Some(now) = self.ours.destination(origin) else { return Ok((None, true)) };
        Ok((self.find_ours(&now)?, self.ours.removing.contains(&now)))
    }

    /// The same for an entry of the other side, where a link and then a deletion count as a move.
    fn counterpart_of(&self, path: &Path, kind: Kind) -> Result<(Option<Ours>, bool)> {
        let (Origin::At(from) | Origin::LinkTo(from)) = &self.theirs.origin(path) else {
            return Ok((None, false));
        };
        let (mut ours, is_deleted) = self.counterpart(from)?;
        for name in self.ours.links_to(from) {
            if ours.is_none() && is_deleted {
                ours = self.find_ours(name)?.map(|ours| Ours { is_moved: true, ..ours });
            }
        }
        Ok((ours.filter(|ours| ours.node.kind == kind), is_deleted))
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
        let (mut mark, origin, kind) =
            (self.theirs.marks.effective(path), self.theirs.origin(path), theirs.attr.kind);
        let (mut is_moved, is_link) = (self.theirs.is_moved(path), matches!(origin, Origin::LinkTo(_)));
        let (mut ours, is_deleted) = self.counterpart_of(path, kind)?;
        if kind != Kind::Directory && theirs.attr.links > 1 && origin != Origin::New {
            // What was done under one name was done to the file, which this side may have under another.
            for name in self.their_names(&theirs)? {
                mark.inherit(&self.theirs.marks.effective(name));
                if ours.is_none() {
                    ours = self.counterpart_of(name, kind)?.0;
                    is_moved &= ours.is_none();
                }
            }
        }
        let is_wanted =
            origin == Origin::New || is_link || (!is_deleted && (is_moved || mark.doubt.is_some()));
        Ok(Item { theirs, mark, ours, is_moved, is_link, is_wanted })
    }

    pub fn plan(&self) -> Result<Plan> {
        let (mut items, level) = (BTreeMap::new(), self.tops.shared.setup.level);
        let mut pending: Vec<_> = self.theirs.marks.iter().map(|(path, _)| path.clone()).collect();
        let stage = Path::of(Top::Private).child(&stage::directory_name(self.tops));
        pending.retain(|path| !path.is_within(&stage));
        pending.reverse();
        while let Some(path) = pending.pop() {
            self.tops.shared.keeper.go_on()?;
            let Some(theirs) =
                (!items.contains_key(&path)).then(|| self.find_theirs(&path)).transpose()?.flatten()
            else {
                continue;
            };
            let item = self.item(&path, theirs)?;
            if let Some(scope) = item
                .mark
                .doubt
                .filter(|&scope| scope > Scope::Entry && item.theirs.attr.kind == Kind::Directory)
            {
                let is_hidden = |name: &OsString| match path.split() {
                    None if path.top() == Top::Root => is_litter(name),
                    None => is_own(name, level) || name == name_of(&stage),
                    Some(_) => false,
                };
                let entries = item.theirs.node.list()?.into_iter().filter(|entry| !is_hidden(&entry.name));
                pending.extend(
                    entries
                        .filter(|entry| scope == Scope::Tree || entry.kind != Kind::Directory)
                        .map(|entry| path.child(&entry.name)),
                );
            }
            pending.extend(path.parent());
            items.insert(path, item);
        }

        let mut origins = self.theirs.removed.clone();
        for path in &self.theirs.removing {
            if let (None, Origin::At(origin)) = (self.find_theirs(path)?, self.theirs.origin(path)) {
                origins.push(origin);
            }
        }
        let (mut removals, mut counts) = (BTreeMap::new(), HashMap::<_, u32>::default());
        for origin in &origins {
            let ours = self.counterpart(origin)?.0;
            removals.extend(ours.and_then(|ours| Some((ours.parent.path()?.child(&ours.name), ours))));
        }
        // An edit beats a deletion, unless the file lives on under another name.
        removals.values().for_each(|ours| *counts.entry(Arc::as_ptr(&ours.node)).or_default() += 1);
        let is_last = |ours: &Ours| counts[&Arc::as_ptr(&ours.node)] >= ours.attr.links;
        removals.retain(|_, ours| ours.node.kind == Kind::Directory || !(ours.is_edited() && is_last(ours)));
        let mut provisional = Vec::new();
        for (path, mark) in self.ours.marks.iter().filter(|(path, _)| attempt_of(name_of(path)).is_some()) {
            if mark.is_created || self.ours.is_moved(path) {
                provisional.extend(self.find_ours(path)?);
            }
        }
        Ok(Plan { items, removals: removals.into_values().rev().collect(), provisional })
    }
}
