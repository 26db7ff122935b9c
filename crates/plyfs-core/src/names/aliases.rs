//! The entries of a directory that cannot be found by sealing the name that they are shown under.

use std::ffi::{OsStr, OsString};

use foldhash::{HashMap, HashSet};

use super::stored::{self, Scope};

#[derive(Clone)]
pub(super) struct Alias {
    pub(super) entry: OsString,
    /// What is sealed in the entry's name, or zeros and the stored name if its side file is lost.
    pub(super) scope: Scope,
    pub(super) sealed_name: OsString,
}

/// No question goes through them all, since every entry of a huge directory may have one.
#[derive(Default)]
pub(super) struct Aliases {
    by_name: HashMap<OsString, Alias>,
    entries: HashSet<OsString>,
    /// How many of them need the side file with each hash.
    side_users: HashMap<String, usize>,
}

impl Aliases {
    /// Neither the name nor the entry may have an alias yet.
    pub(super) fn insert(&mut self, name: OsString, alias: Alias) {
        if let Some(hash) = stored::long_hash(&alias.entry) {
            *self.side_users.entry(hash).or_default() += 1;
        }
        self.entries.insert(alias.entry.clone());
        self.by_name.insert(name, alias);
    }

    pub(super) fn remove(&mut self, name: &OsStr) {
        let Some(Alias { entry, .. }) = self.by_name.remove(name) else { return };
        if let Some(users) = stored::long_hash(&entry).and_then(|hash| self.side_users.get_mut(&hash)) {
            *users -= 1;
        }
        self.entries.remove(&entry);
    }

    pub(super) fn get(&self, name: &OsStr) -> Option<&Alias> {
        self.by_name.get(name)
    }

    pub(super) fn all(&self) -> Vec<(OsString, Alias)> {
        self.by_name.clone().into_iter().collect()
    }

    pub(super) fn has_entry(&self, entry: &OsStr) -> bool {
        self.entries.contains(entry)
    }

    /// Whether one other than `entry` needs the side file of `entry`, which has this hash.
    pub(super) fn share_side(&self, entry: &OsStr, hash: &str) -> bool {
        self.side_users.get(hash).is_some_and(|&users| users > usize::from(self.has_entry(entry)))
    }
}
