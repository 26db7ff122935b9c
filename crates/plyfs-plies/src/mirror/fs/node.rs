//! A node of a mirror, and its *parts*: the same node in each member.
//!
//! A lookup asks only the lead. The other parts are found by name when they are first needed, which is also
//! how a node reaches a member that has returned. So before a name goes, its node finds them all.

use std::ffi::OsStr;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use plyfs_core::{Access, Attr, Errno, Error, Found, Kind, Node, Result};
use smallvec::SmallVec;

use super::address;
use super::changes::Logged;
use crate::faults::UNCONCERNED;
use crate::mirror::changelog::{Path, Top};
use crate::mirror::members::Link;
use crate::mirror::{Shared, is_own};

pub struct MirrorNode {
    pub(in crate::mirror) shared: Arc<Shared>,
    this: Weak<Self>,
    pub kind: Kind,
    pub top: Option<Top>,
    /// Held alone for a change, so that all members get changes in one order. Lookups share a directory's.
    pub order: RwLock<Logged>,
    /// Only the table of nodes is locked while this is.
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// By the id of the link.
    parts: SmallVec<[(u64, Arc<dyn Node>); 2]>,
    /// The names by which it has been found.
    pub(super) places: SmallVec<[Place; 1]>,
    /// It has no name at all, so no other member need have it.
    pub(super) is_nameless: bool,
    /// Whether it had several names when it was last seen.
    pub(super) is_linked: bool,
    /// How many of its open files may write.
    pub(super) writers: u32,
    /// The link whose copy has the right length, if the lead's does not.
    pub(super) witness: Option<std::num::NonZeroU64>,
}

#[derive(Clone)]
pub struct Place {
    pub parent: Arc<MirrorNode>,
    pub name: Arc<OsStr>,
}

impl Place {
    pub fn is(&self, parent: &MirrorNode, name: &OsStr) -> bool {
        std::ptr::eq(&*self.parent, parent) && *self.name == *name
    }

    pub fn path(&self) -> Option<Path> {
        let (mut node, mut names) = (self.parent.clone(), SmallVec::<[_; 16]>::new());
        while let Some(place) = node.place() {
            names.push(place.name);
            node = place.parent;
        }
        let mut path = Path::of(node.top?);
        names.iter().rev().chain([&self.name]).for_each(|name| path.push(name));
        Some(path)
    }
}

impl MirrorNode {
    fn new(shared: &Arc<Shared>, kind: Kind, top: Option<Top>, state: State) -> Arc<Self> {
        let (shared, order, state) = (shared.clone(), RwLock::default(), Mutex::new(state));
        Arc::new_cyclic(|this| Self { shared, this: this.clone(), kind, top, order, state })
    }

    pub(in crate::mirror) fn of_top(shared: &Arc<Shared>, top: Top) -> Arc<Self> {
        let mut tops = shared.nodes.tops.lock();
        tops[top as usize].upgrade().unwrap_or_else(|| {
            let node = Self::new(shared, Kind::Directory, Some(top), State::default());
            tops[top as usize] = node.this.clone();
            node
        })
    }

    pub fn arc(&self) -> Arc<Self> {
        self.this.upgrade().expect("a node is only reached through its Arc")
    }

    /// The node whose part in `link` this is. If it is new, its names are not known.
    pub(in crate::mirror) fn over(shared: &Arc<Shared>, link: &Link, part: Arc<dyn Node>) -> Arc<Self> {
        let mut table = shared.nodes.table.lock();
        let slot = table.entry(address(&part)).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let (kind, parts) = (part.kind(), [(link.id, part)].into_iter().collect());
            let node = Self::new(shared, kind, None, State { parts, ..State::default() });
            *slot = node.this.clone();
            node
        })
    }

    /// The node that this directory has in `link` under `name`, or has just made without one.
    pub(super) fn intern(
        &self,
        name: Option<&OsStr>,
        link: &Link,
        Found { node, attr }: Found,
    ) -> (Arc<Self>, Attr) {
        let node = Self::over(&self.shared, link, node);
        match name {
            Some(name) => node.add_place(self, name, Some(attr.links)),
            None => node.state.lock().is_nameless = true,
        }
        (node, attr)
    }

    pub(super) fn add_place(&self, parent: &Self, name: &OsStr, links: Option<u32>) {
        let mut state = self.state.lock();
        state.is_nameless = false;
        state.is_linked = links.map_or(state.is_linked, |links| links > 1 && self.kind != Kind::Directory);
        if !state.places.iter().rev().any(|place| place.is(parent, name)) {
            state.places.push(Place { parent: parent.arc(), name: name.into() });
        }
    }

    pub(super) fn remove_place(&self, parent: &Self, name: &OsStr) {
        let mut state = self.state.lock();
        let index = state.places.iter().position(|place| place.is(parent, name));
        let _gone = index.map(|index| state.places.remove(index));
        drop(state);
    }

    pub fn place(&self) -> Option<Place> {
        self.state.lock().places.last().cloned()
    }

    pub fn places(&self) -> Vec<Place> {
        self.state.lock().places.to_vec()
    }

    /// `None` if it has no name, or none that is known.
    pub fn path(&self) -> Option<Path> {
        self.top.map(Path::of).or_else(|| self.place()?.path())
    }

    pub fn is_open_for_writing(&self) -> bool {
        self.state.lock().writers > 0
    }

    pub fn is_within(&self, other: &Self) -> bool {
        std::iter::successors(Some(self.arc()), |node| node.place().map(|place| place.parent))
            .any(|node| std::ptr::eq(&*node, other))
    }

    /// Records a part, unless one is known already, and returns the one that counts.
    pub fn add_part(&self, link: &Link, part: Arc<dyn Node>) -> Arc<dyn Node> {
        let mut state = self.state.lock();
        if let Some((_, known)) = state.parts.iter().find(|(id, _)| *id == link.id) {
            return known.clone();
        }
        state.parts.push((link.id, part.clone()));
        self.shared.nodes.table.lock().insert(address(&part), self.this.clone());
        part
    }

    /// Forgets the parts in those links that `keep` rejects.
    pub fn retain_parts(&self, keep: impl Fn(u64) -> bool) {
        let mut state = self.state.lock();
        let gone: SmallVec<[_; 2]>;
        (state.parts, gone) = std::mem::take(&mut state.parts).into_iter().partition(|(id, _)| keep(*id));
        state.witness.take_if(|witness| !keep(witness.get()));
        drop(state);
        let mut table = self.shared.nodes.table.lock();
        gone.iter().for_each(|(_, part)| _ = table.remove(&address(part)));
        drop(table);
    }

    fn known_part(&self, link: &Link) -> Option<Arc<dyn Node>> {
        self.state.lock().parts.iter().find(|(id, _)| *id == link.id).map(|(_, part)| part.clone())
    }

    /// This node in one member.
    pub fn part(&self, link: &Link) -> Result<Arc<dyn Node>> {
        if let Some(part) = self.known_part(link) {
            return Ok(part);
        }
        // From the top down and without recursion, because a tree may be deeper than the stack.
        let parents =
            std::iter::successors(self.place(), |place| place.parent.place()).map(|place| place.parent);
        let unknown: Vec<_> = parents.take_while(|parent| parent.known_part(link).is_none()).collect();
        unknown.iter().rev().try_for_each(|parent| parent.find_part(link).map(drop))?;
        self.find_part(link)
    }

    fn find_part(&self, link: &Link) -> Result<Arc<dyn Node>> {
        let found = match (self.top, self.place()) {
            (Some(Top::Root), _) => Ok(link.ply.root()),
            (Some(Top::Private), _) => link.ply.private(Access::Read),
            (None, Some(place)) => {
                place.parent.part(link).and_then(|parent| Ok(parent.lookup(&place.name)?.node))
            }
            (None, None) if self.state.lock().is_nameless => Err(UNCONCERNED.into()),
            (None, None) => Err(Errno::NOENT.into()),
        };
        let lacking =
            || Error::new(Errno::STALE, format!("store `{}` lacks a file that another has", link.name));
        match found {
            // The link may have been let go of meanwhile, and then nothing of it is to be kept.
            Ok(part) if part.kind() == self.kind && !self.shared.members.is_current(link) => Ok(part),
            Ok(part) if part.kind() == self.kind => Ok(self.add_part(link, part)),
            // If the name went meanwhile, whoever took it found the part first.
            Err(error) if !error.is(Errno::NOENT) => self.known_part(link).ok_or(error),
            _ => self.known_part(link).ok_or_else(lacking),
        }
    }

    /// Whether `name` is a file of the mirror's own, which the ply above does not see.
    pub fn hides(&self, name: &OsStr) -> bool {
        self.top == Some(Top::Private) && is_own(name, self.shared.setup.level)
    }

    fn release(&mut self) -> SmallVec<[Place; 1]> {
        let state = self.state.get_mut();
        let mut table = self.shared.nodes.table.lock();
        for (_, part) in &state.parts {
            if table.get(&address(part)).is_some_and(|node| node.strong_count() == 0) {
                table.remove(&address(part));
            }
        }
        std::mem::take(&mut state.places)
    }
}

impl Drop for MirrorNode {
    fn drop(&mut self) {
        let mut places = self.release();
        // Let go of the ancestors in a loop: nested drops of a deep tree would overflow the stack.
        while let Some(place) = places.pop() {
            if let Some(mut parent) = Arc::into_inner(place.parent) {
                places.append(&mut parent.release());
            }
        }
    }
}
