//! Decides which records are synced.
//!
//! A change must not reach the disk before some record of it has, but a sync for each would be slow. So a synced
//! *cover* stands for all later changes in its scope. The first covers of a period are exact, and then they widen.

use super::{Change, Path, Record, Scope};

/// How many covers of a period name just the entry that changes.
pub const EXACT_RECORDS: usize = 6;
/// How many more take in its directory, before they take in whole trees.
const DIRECTORY_COVERS: usize = 3;

pub(super) struct Covers {
    exact: usize,
    all: Vec<(Path, Scope)>,
    /// How many there would be, if each had been quick.
    cost: usize,
}

impl Covers {
    pub(super) fn new(exact: usize) -> Self {
        Self { exact, all: Vec::new(), cost: 0 }
    }

    /// The cover that is still needed for a change at `path`. A directory that comes or goes needs its `tree` covered.
    pub(super) fn needed(&self, path: &Path, is_tree: bool, is_directory: bool) -> Option<Record> {
        let covers = |(top, scope): &(Path, Scope)| match scope {
            Scope::Entry => !is_tree && path == top,
            Scope::Entries => !is_directory && path.is_child_of(top),
            Scope::Tree => path.is_within(top),
        };
        if self.all.iter().any(covers) {
            return None;
        }
        let above = |levels: usize| path.ancestors().take(levels + 1).last().unwrap_or_default();
        let (top, scope) = match self.cost.checked_sub(self.exact) {
            None => (path.clone(), if is_tree { Scope::Tree } else { Scope::Entry }),
            Some(0..DIRECTORY_COVERS) if is_directory => (path.clone(), Scope::Tree),
            Some(0..DIRECTORY_COVERS) => (above(1), Scope::Entries),
            Some(wide) => (above(1 + (wide - DIRECTORY_COVERS) / 2), Scope::Tree),
        };
        Some(Record::new(top, Change::Cover(scope)))
    }

    /// Notes a cover that is durable. One that was slow to sync counts for several.
    pub(super) fn add(&mut self, cover: Record, cost: usize) {
        if let Change::Cover(scope) = cover.change {
            self.all.push((cover.path, scope));
            self.cost = self.cost.saturating_add(cost);
        }
    }
}
