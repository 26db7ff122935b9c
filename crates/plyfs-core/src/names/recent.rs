//! The stored forms of names that have just been sealed or opened, which are likely to be wanted again: a listing is
//! followed by a lookup of each entry, and a lookup by the call that makes or removes the entry.

use std::ffi::{OsStr, OsString};
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use parking_lot::Mutex;

use super::NameKeys;
use super::stored::{Scope, Stored};

/// Each name has one place among so many, and takes it from the name that was there.
pub(super) const PLACES: usize = 2048;

pub(super) struct Recent {
    hasher: RandomState,
    places: Box<[Mutex<Place>]>,
}

#[derive(Default)]
struct Place {
    /// The generation of the ring, and the scope.
    under: Option<(u64, Scope)>,
    name: OsString,
    entry: OsString,
}

impl Default for Recent {
    fn default() -> Self {
        Self { hasher: RandomState::default(), places: (0..PLACES).map(|_| Mutex::default()).collect() }
    }
}

impl Recent {
    fn place(&self, scope: Scope, name: &OsStr) -> &Mutex<Place> {
        &self.places[self.hasher.hash_one((scope.1, name)) as usize % PLACES]
    }

    /// `entry` must be what [`Stored::new`] gives, and need no side file.
    pub(super) fn note(&self, keys: &NameKeys, scope: Scope, name: &OsStr, entry: &OsStr) {
        let mut place = self.place(scope, name).lock();
        place.under = Some((keys.generation, scope));
        name.clone_into(&mut place.name);
        entry.clone_into(&mut place.entry);
    }

    /// The same as [`Stored::new`].
    pub(super) fn stored(&self, keys: &NameKeys, scope: Scope, name: &OsStr) -> Option<Stored> {
        let place = self.place(scope, name).lock();
        if place.under == Some((keys.generation, scope)) && place.name == name {
            return Some(Stored { entry: place.entry.clone(), scope, long: None });
        }
        drop(place);
        let stored = Stored::new(keys, scope, name)?;
        if stored.long.is_none() {
            self.note(keys, scope, name, &stored.entry);
        }
        Some(stored)
    }
}
