//! What one side has done since the two parted: where its entries came from, and what it has deleted.

use std::collections::{BTreeMap, BTreeSet};

use crate::mirror::changelog::{Change, How, Path, Record};
use crate::mirror::resync::{Marks, Role, doubt_move, follow};

/// Paths in it are those of the tree that both sides started from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It was there, or here if it has not moved.
    At(Path),
    /// It is a new name of the file that was there.
    LinkTo(Path),
    New,
}

#[derive(Default)]
pub struct Branch {
    pub marks: Marks,
    /// For the entries that are not simply where their directory's origin has them.
    origins: BTreeMap<Path, Origin>,
    /// The entries that it has tried to delete, and whose names have not been used again.
    pub removing: BTreeSet<Path>,
    /// The origins of those whose names have.
    pub removed: Vec<Path>,
    /// Where each entry that has moved is now, by its origin.
    destinations: BTreeMap<Path, Path>,
}

impl Branch {
    pub fn new(records: Vec<Record>) -> Self {
        let mut branch = Self::default();
        for Record { path, change } in records {
            match &change {
                Change::Move(moved) if !moved.is_sure => doubt_move(&mut branch.marks, &path, moved),
                Change::Move(moved) => branch.follow(&path, &moved.to, moved.how),
                Change::Create => {
                    branch.vacate(&path, false);
                    branch.marks.note(&path, &change, Role::Missed);
                }
                Change::Remove => _ = branch.removing.insert(path),
                _ => branch.marks.note(&path, &change, Role::Missed),
            }
        }
        let moved = branch.origins.iter().filter_map(|(now, origin)| match origin {
            Origin::At(origin) => Some((origin.clone(), now.clone())),
            _ => None,
        });
        branch.destinations = moved.collect();
        branch
    }

    pub fn origin(&self, path: &Path) -> Origin {
        match path.ancestors().find_map(|above| Some((self.origins.get(&above)?, above))) {
            None => Origin::At(path.clone()),
            Some((Origin::At(origin), above)) => Origin::At(path.moved(&above, origin)),
            Some((origin, above)) if above == *path => origin.clone(),
            Some(_) => Origin::New,
        }
    }

    /// Whether the entry that is at `path` now has itself been moved, and not just its directory.
    pub fn is_moved(&self, path: &Path) -> bool {
        let (Some(Origin::At(origin)), Some((parent, name))) = (self.origins.get(path), path.split()) else {
            return false;
        };
        !matches!(self.origin(&parent), Origin::At(above) if above.child(name) == *origin)
    }

    /// Where what was at `origin` is now, unless its name has been used again.
    pub fn destination(&self, origin: &Path) -> Option<Path> {
        let moved =
            origin.ancestors().find_map(|above| Some(origin.moved(&above, self.destinations.get(&above)?)));
        Some(moved.unwrap_or_else(|| origin.clone()))
            .filter(|now| self.origin(now) == Origin::At(origin.clone()))
    }

    /// The new names that it has given to the file that was at `origin`.
    pub fn links_to<'a>(&'a self, origin: &'a Path) -> impl Iterator<Item = &'a Path> {
        self.origins
            .iter()
            .filter(move |(_, from)| matches!(from, Origin::LinkTo(from) if from == origin))
            .map(|(now, _)| now)
    }

    /// Readies `path` for something new. What was there has been deleted, if it `is_replaced` or a record has said so.
    fn vacate(&mut self, path: &Path, is_replaced: bool) {
        let mut gone: Vec<_> = self.removing.range(path.subtree()).cloned().collect();
        gone.iter().for_each(|gone| _ = self.removing.remove(gone));
        gone.extend(is_replaced.then(|| path.clone()));
        for gone in gone {
            if let Origin::At(origin) = self.origin(&gone) {
                self.removed.push(origin);
            }
        }
        take_within(&mut self.origins, path);
        self.origins.insert(path.clone(), Origin::New);
        self.marks.take_within(path);
    }

    fn follow(&mut self, from: &Path, to: &Path, how: How) {
        // It is still there, so any deletion has failed.
        self.removing.remove(from);
        if how == How::Exchange {
            self.removing.remove(to);
        } else {
            self.vacate(to, how == How::Replace);
        }
        follow(&mut self.marks, (from, to), how);
        if how == How::Link {
            let origin = match self.origin(from) {
                Origin::At(origin) => Origin::LinkTo(origin),
                origin => origin,
            };
            self.origins.insert(to.clone(), origin);
            return;
        }
        let ends = [(from, to), (to, from)].map(|(from, to)| (from, to, self.origin(from)));
        let ends = ends.map(|(from, to, origin)| {
            let removing: Vec<_> = self.removing.range(from.subtree()).cloned().collect();
            removing.iter().for_each(|path| _ = self.removing.remove(path));
            (from, to, origin, take_within(&mut self.origins, from), removing)
        });
        self.origins.insert(from.clone(), Origin::New);
        for (from, to, origin, within, removing) in
            ends.into_iter().take(1 + usize::from(how == How::Exchange))
        {
            self.origins.extend(within.into_iter().map(|(path, origin)| (path.moved(from, to), origin)));
            self.removing.extend(removing.iter().map(|path| path.moved(from, to)));
            self.origins.insert(to.clone(), origin);
        }
    }
}

fn take_within(origins: &mut BTreeMap<Path, Origin>, path: &Path) -> Vec<(Path, Origin)> {
    let within: Vec<_> = origins.range(path.subtree()).map(|(path, _)| path.clone()).collect();
    within.iter().filter_map(|path| origins.remove_entry(path)).collect()
}
