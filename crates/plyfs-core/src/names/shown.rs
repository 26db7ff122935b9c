//! The user's entries in one listing, and the name of its own that each gets.
//!
//! Nearly all are spelt as plyfs spells them. Of those only the plain name is kept, since sealing gives the stored one.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use foldhash::HashMap;

use super::aliases::{Alias, Aliases};
use super::stored::{self, Scope, Stored, Variant};
use super::{DirId, NameKeys};
use crate::name_list::NameList;
use crate::{Cover, DirEntry, Kind, Visit};

/// An entry that may need an alias.
struct Odd {
    stored: DirEntry,
    scope: Scope,
    name: OsString,
    variant: Variant,
}

#[derive(Default)]
pub(super) struct Shown {
    /// The entries that are spelt exactly. It has a list for the scope of every entry, exact or not.
    exact: BTreeMap<Scope, NameList<Kind>>,
    /// How many more of those are kept, or `None` once one has been left out.
    room: Option<usize>,
    odd: Vec<Odd>,
    /// Long names whose side file is missing, spoilt or unreadable.
    nameless: Vec<DirEntry>,
    /// The names that the last two kinds have been given.
    given: HashMap<OsString, Kind>,
}

fn holds(sorted: &NameList<Kind>, name: &OsStr) -> bool {
    sorted.skipping(|other, _| other < name).next().is_some_and(|(other, _)| other == name)
}

impl Shown {
    /// It keeps the names of at most `room` exact entries.
    pub(super) fn new(room: usize) -> Self {
        Self { room: Some(room), ..Self::default() }
    }

    pub(super) fn add(&mut self, entry: &OsStr, kind: Kind, scope: Scope, name: &OsStr, variant: Variant) {
        let exact = self.exact.entry(scope).or_default();
        if variant != Variant::Exact {
            let stored = DirEntry { name: entry.to_owned(), kind };
            return self.odd.push(Odd { stored, scope, name: name.to_owned(), variant });
        }
        self.room = self.room.and_then(|room| room.checked_sub(1));
        if self.room.is_some() {
            exact.push(name, kind);
        }
    }

    pub(super) fn add_nameless(&mut self, stored: DirEntry) {
        self.nameless.push(stored);
    }

    /// Those of the entries that have names, in order.
    pub(super) fn scopes(&self) -> Vec<Scope> {
        self.exact.keys().copied().collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.exact.is_empty() && self.nameless.is_empty()
    }

    fn needs_no_alias(&self) -> bool {
        self.exact.len() <= 1 && self.odd.is_empty() && self.nameless.is_empty()
    }

    /// Whether it has kept all that [`give_names`](Self::give_names) needs.
    pub(super) fn can_give_names(&self) -> bool {
        self.room.is_some() || self.needs_no_alias()
    }

    /// Of two entries with one name, that under the earlier of `scopes` keeps it.
    pub(super) fn give_names(&mut self, keys: &NameKeys, scopes: &[Scope]) -> Aliases {
        let mut aliases = Aliases::default();
        if self.needs_no_alias() {
            return aliases;
        }
        self.set_duplicates_aside(keys, scopes);
        let (mut odd, mut nameless) = (std::mem::take(&mut self.odd), std::mem::take(&mut self.nameless));
        let rank: HashMap<_, _> = scopes.iter().zip(0..).collect();
        odd.sort_by_cached_key(|entry| {
            (entry.variant, rank.get(&entry.scope).copied(), entry.stored.name.clone())
        });
        nameless.sort_by_cached_key(|stored| {
            (stored.name.len(), stored.name.to_ascii_lowercase() != stored.name, stored.name.clone())
        });
        // Its key is lost with its name. Most likely it is that of the others.
        let scope = (scopes.first().map_or(Cover::Unknown, |scope| scope.0), DirId::default());
        let nameless = nameless.into_iter().map(|stored| {
            let name = stored::long_hash(&stored.name).unwrap_or_default().into();
            Odd { stored, scope, name, variant: Variant::OtherCase }
        });

        let mut copies = Vec::new();
        for Odd { stored, scope, name, variant } in odd.into_iter().chain(nameless) {
            let alias = Alias { entry: stored.name, scope, sealed_name: name.clone() };
            if variant == Variant::Suffixed || self.is_taken(&name) {
                copies.push((alias, stored.kind));
                continue;
            }
            if variant == Variant::OtherCase {
                aliases.insert(name.clone(), alias);
            }
            self.given.insert(name, stored.kind);
        }
        // Last, so that a made-up name never takes the place of a real one.
        for (alias, kind) in copies {
            let mut names = (stored::number(&alias.entry)..)
                .map(|number| stored::conflict_name(alias.sealed_name.as_encoded_bytes(), number));
            if let Some(name) = names.find(|name| !self.is_taken(name)) {
                self.given.insert(name.clone(), kind);
                aliases.insert(name, alias);
            }
        }
        aliases
    }

    /// Sorts the exact entries, and makes odd ones of those whose name an earlier scope has too.
    fn set_duplicates_aside(&mut self, keys: &NameKeys, scopes: &[Scope]) {
        let mut earlier = BTreeMap::new();
        for &scope in scopes {
            let Some(mut list) = self.exact.remove(&scope) else { continue };
            list.sort(|_| ());
            list.retain(|name, &mut kind| {
                let is_duplicate = earlier.values().any(|list| holds(list, name));
                let Some(stored) = is_duplicate.then(|| Stored::new(keys, scope, name)).flatten() else {
                    return true;
                };
                let stored = DirEntry { name: stored.entry, kind };
                self.odd.push(Odd { stored, scope, name: name.to_owned(), variant: Variant::Exact });
                false
            });
            earlier.insert(scope, list);
        }
        self.exact.append(&mut earlier);
    }

    fn is_taken(&self, name: &OsStr) -> bool {
        self.given.contains_key(name) || self.exact.values().any(|list| holds(list, name))
    }

    /// Hands over the entries, once they have been given names.
    pub(super) fn drain(self, visit: &mut Visit<'_>) {
        self.exact.into_values().for_each(|list| list.drain(&mut *visit));
        self.given.into_iter().for_each(|(name, kind)| visit(&name, kind));
    }
}
