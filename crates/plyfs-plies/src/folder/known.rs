//! Keeps each stored inode to one node.

use std::ffi::OsStr;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use plyfs_core::Kind;

use super::node::{FolderNode, Place, State};
use super::sys::{Identity, Stat};

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Inode(Identity),
    /// The address of the parent, which the directory keeps alive, and the name.
    Directory(usize, Arc<OsStr>),
}

impl Key {
    fn new(kind: Kind, identity: Identity, place: Option<&Place>) -> Self {
        match place {
            Some(place) if kind == Kind::Directory => {
                Self::Directory(Arc::as_ptr(&place.parent).addr(), place.name.clone())
            }
            _ => Self::Inode(identity),
        }
    }
}

/// The live nodes of a folder. A node's `Drop` locks this, so none may be dropped while it is locked.
#[derive(Default)]
pub(super) struct Known(HashMap<Key, Weak<FolderNode>>);

impl Known {
    pub(super) fn forget(&mut self, kind: Kind, state: &State) {
        let others = state.places.iter().map(|place| place.identity).filter(|other| *other != state.identity);
        for identity in others.chain([state.identity]) {
            let key = Key::new(kind, identity, state.places.last());
            if self.0.get(&key).is_some_and(|node| node.strong_count() == 0) {
                self.0.remove(&key);
            }
        }
    }

    pub(super) fn live(&self) -> Vec<Arc<FolderNode>> {
        self.0.values().filter_map(Weak::upgrade).collect()
    }

    /// Stops finding `node` by a number that none of its `places` has.
    pub(super) fn drop_number(&mut self, node: &FolderNode, places: &[Place], identity: Identity) {
        let key = Key::Inode(identity);
        if places.iter().all(|place| place.identity != identity)
            && self.0.get(&key).is_some_and(|known| std::ptr::eq(known.as_ptr(), node))
        {
            self.0.remove(&key);
        }
    }
}

impl FolderNode {
    pub(super) fn place(&self, name: &OsStr, identity: Identity) -> Place {
        Place { parent: self.arc(), name: name.into(), identity }
    }

    /// The node that `stat` found at `place`. A `fresh` inode may have the number of one that is gone.
    pub(super) fn intern(&self, place: Option<Place>, stat: &Stat, fresh: bool) -> Arc<Self> {
        let key = Key::new(stat.attr.kind, stat.identity, place.as_ref());
        // Declared before the guard, so that it is dropped after it.
        let earlier;
        let mut known = self.folder.known.lock();
        let slot = known.0.entry(key).or_default();
        earlier = slot.upgrade();
        if let (Some(node), Some(place)) = (&earlier, &place)
            && !fresh
            && node.kind == stat.attr.kind
            && node.accept(place, stat.attr.links)
        {
            return node.clone();
        }
        let state =
            State { identity: stat.identity, places: place.into_iter().collect(), ..State::default() };
        let node = Self::new(self.folder.clone(), stat.attr.kind, state);
        *slot = Arc::downgrade(&node);
        node
    }

    /// Adds `place`, unless what has this node's number there is more likely another file that reuses it.
    fn accept(&self, place: &Place, links: u32) -> bool {
        let mut state = self.state.lock();
        if self.kind == Kind::Directory {
            state.meet_directory(place.identity);
        }
        if let Some(known) = state.places.iter_mut().rev().find(|known| known.is(&place.parent, &place.name))
        {
            known.identity = place.identity;
            return true;
        }
        let same = links > 1 || state.places.is_empty() || state.held().is_some();
        if same {
            state.places.push(place.clone());
            (state.pin, state.remains) = (None, None);
        }
        same
    }

    /// Adds a place that is known to be this file's.
    pub(super) fn take_place(&self, place: &Place) {
        let mut known = self.folder.known.lock();
        self.accept(place, u32::MAX);
        known.0.insert(Key::Inode(place.identity), self.this.clone());
    }

    /// Leaves this file's names to another node of the same file.
    pub(super) fn give_places_to(&self, other: &Self) {
        let places = std::mem::take(&mut self.state.lock().places);
        places.iter().for_each(|place| other.take_place(place));
    }

    /// Notes the number that the store now gives this file under one of its names.
    pub(super) fn renumber(&self, parent: &Self, name: &OsStr, identity: Identity) {
        let (mut known, mut state) = (self.folder.known.lock(), self.state.lock());
        let Some(place) = state.places.iter_mut().find(|place| place.is(parent, name)) else { return };
        let old = std::mem::replace(&mut place.identity, identity);
        state.identity = identity;
        known.drop_number(self, &state.places, old);
        known.0.insert(Key::Inode(identity), self.this.clone());
    }

    /// The live node of the entry that was at `name`. If its key `lapses`, it is no longer found by it.
    pub(super) fn leave(&self, name: &OsStr, stat: &Stat, lapses: bool) -> Option<Arc<Self>> {
        let key = Key::new(stat.attr.kind, stat.identity, Some(&self.place(name, stat.identity)));
        let mut known = self.folder.known.lock();
        if lapses { known.0.remove(&key)?.upgrade() } else { known.0.get(&key)?.upgrade() }
    }

    pub(super) fn arrive(&self, (parent, name): (&Self, &OsStr), place: Place) {
        if self.kind == Kind::Directory {
            let key = Key::new(self.kind, Identity::default(), Some(&place));
            self.folder.known.lock().0.insert(key, Arc::downgrade(&self.arc()));
        }
        let mut state = self.state.lock();
        state.places.retain(|old| !old.is(parent, name));
        state.places.push(place);
        (state.pin, state.remains) = (None, None);
    }
}
