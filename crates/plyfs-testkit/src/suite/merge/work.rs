//! What the user does on one side. There are few names, so that the sides often meet on one.

use std::ffi::OsString;
use std::sync::Arc;

use plyfs_core::{Access, Kind, NewNode, Node, Owner, Rename, Result, SetAttr, SetXattr};

use super::judge::{Aspect, Change};
use super::view::{Entry, Id, View, XATTR, hash, show};
use super::{Run, sure};
use crate::noise;
use crate::suite::script::mix;

type Path = Vec<OsString>;

/// Each is a letter and how often it is repeated. One name serves both kinds.
const FILE_NAMES: [(&str, usize); 4] = [("a", 1), ("b", 1), ("d", 255), ("w", 1)];
const DIRECTORY_NAMES: [(&str, usize); 4] = [("x", 1), ("x", 1), ("y", 200), ("w", 1)];
const DEPTH_MAX: usize = 3;

/// A step gives `None` if it does not apply.
type Step<'a> = fn(&mut Run<'a>) -> Option<Result<Change>>;

impl<'a> Run<'a> {
    pub(super) fn work(&mut self) {
        let steps: [(u32, Step<'a>); 11] = [
            (16, |run| run.create(Kind::File)),
            (9, |run| run.create(Kind::Directory)),
            (2, |run| run.create(Kind::Symlink)),
            (18, Self::write),
            (6, Self::truncate),
            (7, Self::replace),
            (10, Self::remove),
            (3, Self::link),
            (7, Self::change_attribute),
            (10, |run| run.rename(&[Kind::File, Kind::Symlink])),
            (10, |run| run.rename(&[Kind::Directory])),
        ];
        if let Some(change) = self.cue.dice.weighted(&steps)(self) {
            self.changed(sure(change));
        }
    }

    fn changed(&mut self, change: Change) {
        let mut side = self.side().clone();
        side.view = sure(View::of(self.stack().top()));
        self.record(&mut side, change);
        self.set_side(&side);
    }

    /// Once all stores are equal, gives each conflict copy an owner of its own, so that later merges tell it from
    /// its original.
    pub(super) fn tell_copies_apart(&mut self) {
        let view = self.side().view.clone();
        let is_copy = |entry: &&Entry| view.entries(entry.id).any(|other| other.inode < entry.inode);
        let copies: Vec<_> = view.0.iter().filter(is_copy).collect();
        if self.present.len() == self.sides.len() && !copies.is_empty() {
            let first = self.new_id() * 1000;
            let owner = |entry: &Entry| first + entry.inode as Id;
            for entry in &copies {
                let change = SetAttr { uid: Some(owner(entry)), ..SetAttr::default() };
                sure(self.node(&entry.path).and_then(|node| node.set_attr(&change)));
            }
            self.changed(Change::of(Aspect::Name, copies.iter().map(|entry| owner(entry))));
            self.notes.push(format!("  told apart as {}", self.side().view));
        }
    }

    fn new_id(&self) -> Id {
        self.cue.index as Id + 1
    }

    fn node(&self, path: &[OsString]) -> Result<Arc<dyn Node>> {
        path.iter().try_fold(self.stack().top().root(), |node, name| Ok(node.lookup(name)?.node))
    }

    fn parent<'p>(&self, path: &'p [OsString]) -> Result<(Arc<dyn Node>, &'p OsString)> {
        let (name, above) = path.split_last().expect("no step works on the root");
        Ok((self.node(above)?, name))
    }

    fn at(&self, path: &Path) -> Option<Entry> {
        self.side().view.0.iter().find(|entry| entry.path == *path).cloned()
    }

    fn pick(&self, salt: u64, test: impl Fn(&Entry) -> bool) -> Option<Entry> {
        let fitting = self.side().view.0.iter().filter(|entry| test(entry));
        let rank = |entry: &&Entry| {
            [entry.id.into(), entry.place.1.into()].map(|key| mix(self.cue.salt + salt, key))
        };
        fitting.min_by_key(rank).cloned()
    }

    fn entry(&self, kinds: &[Kind]) -> Option<Entry> {
        self.pick(0, |entry| kinds.contains(&entry.kind))
    }

    /// A path for such a node, which may be taken.
    fn path(&mut self, kind: Kind) -> Path {
        let (letter, len) =
            self.cue.dice.one_of(if kind == Kind::Directory { DIRECTORY_NAMES } else { FILE_NAMES });
        let is_inner = self.cue.dice.percent(55);
        let inner =
            self.pick(1, |entry| is_inner && entry.kind == Kind::Directory && entry.path.len() < DEPTH_MAX);
        [inner.map(|entry| entry.path).unwrap_or_default(), vec![letter.repeat(len).into()]].concat()
    }

    fn free_path(&mut self, kind: Kind) -> Option<Path> {
        Some(self.path(kind)).filter(|path| self.at(path).is_none())
    }

    fn bytes(&mut self) -> Vec<u8> {
        let most = self.cue.dice.one_of([100, 5000, 10_000]);
        noise(self.cue.salt, 8 + self.cue.dice.below(most) as usize)
    }

    fn make(&mut self, path: &Path, kind: Kind) -> Result<()> {
        let (parent, name) = self.parent(path)?;
        let (owner, target) = (Some(Owner { uid: self.new_id(), gid: 0 }), OsString::from("target"));
        match kind {
            Kind::File => {
                let (_, file) =
                    parent.create_open(Some(name), &NewNode { owner, ..NewNode::new(kind, 0o644) })?;
                file.write_at(0, &self.bytes())
            }
            Kind::Symlink => parent.create(name, &NewNode { owner, ..NewNode::symlink(&target) }).map(drop),
            _ => parent.create(name, &NewNode { owner, ..NewNode::new(kind, 0o755) }).map(drop),
        }
    }

    fn create(&mut self, kind: Kind) -> Option<Result<Change>> {
        let path = self.free_path(kind)?;
        self.notes.push(format!("create {kind:?} {} as {}", self.new_id(), show(&path)));
        Some(self.make(&path, kind).map(|()| Change::of(Aspect::Name, [self.new_id()])))
    }

    fn is_new(&self, id: Id, bytes: &[u8]) -> Option<()> {
        (!self.versions.contains(&(id, hash(bytes)))).then_some(())
    }

    fn write(&mut self) -> Option<Result<Change>> {
        let (entry, data) = (self.entry(&[Kind::File])?, self.bytes());
        let offset = self.cue.dice.below(2 * entry.bytes.len() as u64 + 1).min(entry.bytes.len() as u64);
        self.notes.push(format!("write {offset}..{} of {}", offset + data.len() as u64, show(&entry.path)));
        let file = self.node(&entry.path).and_then(|node| node.open(Access::Write));
        Some(
            file.and_then(|file| file.write_at(offset, &data))
                .map(|()| Change::of(Aspect::Content, [entry.id])),
        )
    }

    fn truncate(&mut self) -> Option<Result<Change>> {
        let entry = self.entry(&[Kind::File])?;
        let len =
            if self.cue.dice.percent(25) { 0 } else { self.cue.dice.below(entry.bytes.len() as u64 + 3000) };
        let mut bytes = entry.bytes.to_vec();
        bytes.resize(len as usize, 0);
        self.is_new(entry.id, &bytes)?;
        self.notes.push(format!("set the length of {} to {len}", show(&entry.path)));
        let file = self.node(&entry.path).and_then(|node| node.open(Access::Write));
        Some(file.and_then(|file| file.set_len(len)).map(|()| Change::of(Aspect::Content, [entry.id])))
    }

    /// Saves a file as editors do.
    fn replace(&mut self) -> Option<Result<Change>> {
        let entry = self.entry(&[Kind::File])?;
        let draft = [&entry.path[..entry.path.len() - 1], &["tmp".into()]].concat();
        self.notes.push(format!("replace {} with the new file {}", show(&entry.path), self.new_id()));
        let done =
            self.make(&draft, Kind::File).and_then(|()| self.move_to(&draft, &entry.path, Rename::Replace));
        let ids = [self.new_id(), entry.id];
        Some(done.map(|()| Change { heir: Some((ids[0], ids[1])), ..Change::of(Aspect::Name, ids) }))
    }

    /// Removes a file, or a directory with all that is in it.
    fn remove(&mut self) -> Option<Result<Change>> {
        let top = self.entry(&[Kind::File, Kind::Symlink, Kind::Directory])?;
        self.notes.push(format!("remove {}", show(&top.path)));
        let view = self.side().view.clone();
        let doomed = || view.0.iter().rev().filter(|entry| entry.path.starts_with(&top.path));
        // Of two entries with one name, the second takes it once the first has gone.
        let mut order: Vec<_> = doomed().collect();
        order.sort_by_key(|entry| std::cmp::Reverse((entry.path.len(), entry.is_conflict())));
        let done = order.into_iter().try_for_each(|entry| {
            let (parent, name) = self.parent(&entry.path)?;
            if entry.kind == Kind::Directory { parent.rmdir(name) } else { parent.unlink(name) }
        });
        Some(done.map(|()| Change::of(Aspect::Name, doomed().map(|entry| entry.id))))
    }

    fn link(&mut self) -> Option<Result<Change>> {
        let (entry, path) = (self.entry(&[Kind::File])?, self.free_path(Kind::File)?);
        self.notes.push(format!("link {} as {}", show(&entry.path), show(&path)));
        let done = self.parent(&path).and_then(|(parent, name)| parent.link(name, &*self.node(&entry.path)?));
        Some(done.map(|_| Change::of(Aspect::Name, [entry.id])))
    }

    fn change_attribute(&mut self) -> Option<Result<Change>> {
        let entry = self.entry(&[Kind::File, Kind::Directory])?;
        let (node, value) = (self.node(&entry.path), self.cue.dice.below(0o100) as u8);
        let (aspect, done) = if self.cue.dice.percent(50) {
            let mode = 0o700 | u32::from(value);
            self.notes.push(format!("set the mode of {} to {mode:o}", show(&entry.path)));
            let change = SetAttr { mode: Some(mode), ..SetAttr::default() };
            (Aspect::Mode, node.and_then(|node| node.set_attr(&change).map(drop)))
        } else {
            self.notes.push(format!("set an attribute of {} to {value}", show(&entry.path)));
            (Aspect::Xattr, node.and_then(|node| node.set_xattr(XATTR.as_ref(), &[value], SetXattr::Any)))
        };
        Some(done.map(|()| Change::of(aspect, [entry.id])))
    }

    fn rename(&mut self, kinds: &[Kind]) -> Option<Result<Change>> {
        let entry = self.entry(kinds)?;
        let path = Some(self.path(entry.kind)).filter(|path| !path.starts_with(&entry.path))?;
        let other = self.at(&path);
        let how = match &other {
            None => Rename::NoReplace,
            Some(other) if other.inode == entry.inode || entry.path.starts_with(&path) => return None,
            Some(other) if [entry.kind, other.kind].contains(&Kind::Directory) => Rename::Exchange,
            Some(_) => self.cue.dice.one_of([Rename::Replace, Rename::Replace, Rename::Exchange]),
        };
        self.notes.push(format!("rename {} to {}: {how:?}", show(&entry.path), show(&path)));
        let other = other.map(|other| other.id);
        let heir = other.filter(|_| how == Rename::Replace).map(|other| (entry.id, other));
        let change = Change { heir, ..Change::of(Aspect::Name, other.into_iter().chain([entry.id])) };
        Some(self.move_to(&entry.path, &path, how).map(|()| change))
    }

    fn move_to(&self, from: &Path, to: &Path, how: Rename) -> Result<()> {
        let ((source, name), (target, new_name)) = (self.parent(from)?, self.parent(to)?);
        source.rename(name, &*target, new_name, how)
    }
}
