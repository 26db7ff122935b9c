//! A node of a group, and its *parts*: the same node in each member.
//!
//! A lookup asks only the lead. The other parts are found by name when they are first needed, which is also
//! how a node reaches a member that has returned. So before a name goes, its node finds them all.

use std::ffi::OsStr;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use plyfs_core::{Access, Errno, Error, Kind, Node, Result};
use smallvec::SmallVec;

use super::holders::is_among;
use super::slot::Link;
use super::striped::Contents;
use super::{Shared, record, striped};
use crate::faults::UNCONCERNED;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Anchor {
    Root,
    Private,
}

pub(super) struct GroupNode {
    pub(super) shared: Arc<Shared>,
    this: Weak<Self>,
    pub(super) kind: Kind,
    pub(super) anchor: Option<Anchor>,
    /// Held alone for a change, so that all members get changes in one order. Lookups share a directory's.
    pub(super) order: RwLock<()>,
    /// Only the table of nodes is locked while this is.
    pub(super) state: Mutex<State>,
    /// What is known of a regular file.
    pub(super) contents: Option<Box<Mutex<Contents>>>,
}

#[derive(Default)]
pub(super) struct State {
    /// By the id of the link. A lookup finds only the first.
    parts: SmallVec<[(u64, Arc<dyn Node>); 1]>,
    pub(super) places: Vec<Place>,
    /// No other member need have it: it has no name at all.
    pub(super) nameless: bool,
}

#[derive(Clone)]
pub(super) struct Place {
    pub(super) parent: Arc<GroupNode>,
    pub(super) name: Arc<OsStr>,
}

impl Place {
    pub(super) fn is(&self, parent: &GroupNode, name: &OsStr) -> bool {
        std::ptr::eq(&*self.parent, parent) && *self.name == *name
    }
}

pub(super) fn address(node: &Arc<dyn Node>) -> usize {
    Arc::as_ptr(node).addr()
}

impl GroupNode {
    fn new(shared: &Arc<Shared>, kind: Kind, anchor: Option<Anchor>, state: State) -> Arc<Self> {
        let contents = (kind == Kind::File).then(Box::default);
        let (shared, order, state) = (shared.clone(), RwLock::new(()), Mutex::new(state));
        Arc::new_cyclic(|this| Self { shared, this: this.clone(), kind, anchor, order, state, contents })
    }

    pub(super) fn top(shared: &Arc<Shared>, anchor: Anchor) -> Arc<Self> {
        Self::new(shared, Kind::Directory, Some(anchor), State::default())
    }

    pub(super) fn arc(&self) -> Arc<Self> {
        self.this.upgrade().expect("a node is only reached through its Arc")
    }

    /// The node whose part in `link` this directory has under `name`, or has just made without one.
    pub(super) fn intern(&self, name: Option<&OsStr>, link: &Link, part: Arc<dyn Node>) -> Arc<Self> {
        let node = {
            let mut nodes = self.shared.nodes.lock();
            let slot = nodes.entry(address(&part)).or_default();
            slot.upgrade().unwrap_or_else(|| {
                let (kind, parts) = (part.kind(), [(link.id, part.clone())].into());
                let node =
                    Self::new(&self.shared, kind, None, State { parts, nameless: true, ..State::default() });
                *slot = node.this.clone();
                node
            })
        };
        if let Some(name) = name {
            node.add_place(self, name);
        }
        node
    }

    pub(super) fn add_place(&self, parent: &Self, name: &OsStr) {
        let mut state = self.state.lock();
        state.nameless = false;
        if !state.places.iter().rev().any(|place| place.is(parent, name)) {
            let room = usize::from(state.places.is_empty());
            state.places.reserve_exact(room);
            state.places.push(Place { parent: parent.arc(), name: name.into() });
        }
    }

    /// Records a part, unless one is known already, and returns the one that counts.
    pub(super) fn add_part(&self, link: &Link, part: Arc<dyn Node>) -> Arc<dyn Node> {
        let mut state = self.state.lock();
        if let Some((_, known)) = state.parts.iter().find(|(id, _)| *id == link.id) {
            return known.clone();
        }
        state.parts.push((link.id, part.clone()));
        self.shared.nodes.lock().insert(address(&part), self.this.clone());
        part
    }

    /// Forgets the parts in those links that `keep` rejects.
    pub(super) fn retain_parts(&self, keep: impl Fn(u64) -> bool) {
        let mut state = self.state.lock();
        let gone;
        (state.parts, gone) = std::mem::take(&mut state.parts).into_iter().partition(|(id, _)| keep(*id));
        drop(state);
        let mut nodes = self.shared.nodes.lock();
        gone.iter().for_each(|(_, part)| _ = nodes.remove(&address(part)));
        drop(nodes);
    }

    fn known_part(&self, link: &Link) -> Option<Arc<dyn Node>> {
        self.state.lock().parts.iter().find(|(id, _)| *id == link.id).map(|(_, part)| part.clone())
    }

    pub(super) fn place(&self) -> Option<Place> {
        self.state.lock().places.last().cloned()
    }

    /// This node in one member.
    pub(super) fn part(&self, link: &Link) -> Result<Arc<dyn Node>> {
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
        let found = match (self.anchor, self.place()) {
            (Some(Anchor::Root), _) => Ok(link.ply.root()),
            (Some(Anchor::Private), _) => link.ply.private(Access::Read),
            (None, Some(place)) => {
                place.parent.part(link).and_then(|parent| Ok(parent.lookup(&place.name)?.node))
            }
            (None, None) if self.state.lock().nameless => Err(UNCONCERNED.into()),
            (None, None) => Err(Errno::NOENT.into()),
        };
        let lacking =
            || Error::new(Errno::STALE, format!("store `{}` lacks a file that another has", link.name));
        match found {
            Ok(part) if part.kind() == self.kind => Ok(self.add_part(link, part)),
            // If the name went meanwhile, whoever took it found the part first.
            Err(error) if !error.is(Errno::NOENT) => self.known_part(link).ok_or(error),
            _ => self.known_part(link).ok_or_else(lacking),
        }
    }

    /// Whether `name` is a file of the group's own, which the ply above does not see.
    pub(super) fn hides(&self, name: &OsStr) -> bool {
        let level = self.shared.level;
        self.anchor == Some(Anchor::Private)
            && [record::file_name(level), striped::journal_name(level), aside_name(level)]
                .iter()
                .any(|own| name == own.as_str())
    }

    fn release(&mut self) -> Vec<Place> {
        let state = self.state.get_mut();
        let mut nodes = self.shared.nodes.lock();
        for (_, part) in &state.parts {
            if nodes.get(&address(part)).is_some_and(|node| node.strong_count() == 0) {
                nodes.remove(&address(part));
            }
        }
        std::mem::take(&mut state.places)
    }
}

/// The directory in which a member keeps what a repair took out of its tree.
pub(super) fn aside_name(level: u8) -> String {
    format!("aside-{level}")
}

impl Drop for GroupNode {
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

impl Shared {
    /// The current members, with every live node known by its part in the lead, as a lookup needs.
    pub(super) fn keyed(&self) -> RwLockReadGuard<'_, Arc<[Arc<Link>]>> {
        let keyed = self.keyed_for.read();
        if Arc::ptr_eq(&keyed, &self.active.read()) {
            return keyed;
        }
        drop(keyed);
        let mut keyed = self.keyed_for.write();
        let active = self.active();
        if keyed.iter().any(|old| active.iter().all(|link| link.id != old.id)) {
            let live: Vec<_> = self.nodes.lock().values().filter_map(Weak::upgrade).collect();
            for node in &live {
                // A node that the lead lacks stays known by its other parts.
                let _ = active.iter().any(|link| node.part(link).is_ok());
                node.retain_parts(|id| is_among(id, &active));
            }
        }
        *keyed = active;
        parking_lot::RwLockWriteGuard::downgrade(keyed)
    }
}
