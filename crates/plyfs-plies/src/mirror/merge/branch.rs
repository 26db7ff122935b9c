//! What one side has done since the two parted: which entry is where, and which changes the other side lacks.
//!
//! The other side may have some of them already, through an earlier merge or one that was cut short.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::mirror::changelog::{Author, Change, History, How, Move, Path, Point, Record};
use crate::mirror::resync::{Marks, Role, doubt_move, follow};

/// Tells an entry from all others, on both sides.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Id {
    /// Where it was when the two parted.
    Base(Path),
    /// The id in the record that made it, which a merge passes on.
    Made(u64),
}

impl Id {
    /// That of a conflict copy of this entry.
    pub fn of_conflict(&self) -> u64 {
        match self {
            Self::Base(path) => path.checksum(),
            Self::Made(id) => !id,
        }
    }
}

#[derive(Clone, Default)]
pub struct Name {
    /// `None` where nothing is known to be.
    pub id: Option<Id>,
    /// The entry that it was made a link of.
    pub link_of: Option<Id>,
}

/// Who has made a change that the other side lacks. There is nobody if that has it.
pub type Authors = Vec<Point>;

#[derive(Default)]
pub struct Branch {
    /// Only for the changes that the other side lacks.
    pub marks: Marks,
    /// For the entries that are not simply where their directory was.
    names: BTreeMap<Path, Name>,
    /// The entries that it has tried to delete, and whose names have not been used again.
    pub removing: BTreeMap<Path, Authors>,
    /// Those whose names have.
    pub removed: Vec<(Id, Authors)>,
    /// Where the entries are now that have moved, been made, or been made as links.
    moved: BTreeMap<Path, Path>,
    made: HashMap<u64, Vec<Path>>,
    links: Vec<(Id, Path)>,
    ever_made: HashSet<u64>,
}

impl Branch {
    /// Nothing within `stage` is the user's.
    pub fn new(records: Vec<Record>, other: &History, stage: &Path) -> Self {
        let (mut branch, mut authors, mut given_id) = (Self::default(), Authors::new(), None);
        for Record { path, change } in records {
            match change {
                Change::Author(Author { points, id }) => {
                    (authors, given_id) = (points, id);
                    authors.retain(|&point| !other.surely_has(point));
                }
                Change::Move(moved) if path.is_within(stage) && !moved.to.is_within(stage) => {
                    branch.create(&moved.to, given_id.unwrap_or(moved.id), &authors);
                }
                _ if path.is_within(stage) => {}
                Change::Move(moved) => branch.follow(&path, &moved, given_id.unwrap_or(moved.id), &authors),
                Change::Create(id) => branch.create(&path, given_id.unwrap_or(id), &authors),
                Change::Remove => _ = branch.removing.insert(path, authors.clone()),
                Change::Bequeath(heir) => branch.marks.pass_on(&path, &heir),
                change => branch.note(&path, &change, &authors),
            }
        }
        for (path, Name { id, link_of }) in &branch.names {
            match id {
                Some(Id::Base(origin)) => _ = branch.moved.insert(origin.clone(), path.clone()),
                Some(Id::Made(id)) => branch.made.entry(*id).or_default().push(path.clone()),
                None => {}
            }
            branch.links.extend(link_of.clone().map(|file| (file, path.clone())));
        }
        branch
    }

    pub fn name(&self, path: &Path) -> Name {
        let id = match path.ancestors().find_map(|above| Some((self.names.get(&above)?, above))) {
            None => Some(Id::Base(path.clone())),
            Some((name, above)) if above == *path => return name.clone(),
            Some((Name { id: Some(Id::Base(origin)), .. }, above)) => {
                Some(Id::Base(path.moved(&above, origin)))
            }
            Some(_) => None,
        };
        Name { id, link_of: None }
    }

    /// Whether the other side lacks a move of the entry at `path` itself, and not just of its directory.
    pub fn is_moved(&self, path: &Path) -> bool {
        let Some((parent, name)) =
            path.split().filter(|_| self.marks.get(path).is_some_and(|mark| mark.is_moved))
        else {
            return false;
        };
        !matches!((self.name(&parent).id, self.name(path).id), (Some(Id::Base(above)), Some(Id::Base(origin))) if above.child(name) == origin)
    }

    /// Where the entries with this id are now, unless their names have been used again.
    pub fn places(&self, id: &Id) -> Vec<Path> {
        match id {
            Id::Made(id) => self.made.get(id).cloned().unwrap_or_default(),
            Id::Base(origin) => {
                let moved =
                    origin.ancestors().find_map(|above| Some(origin.moved(&above, self.moved.get(&above)?)));
                Some(moved.unwrap_or_else(|| origin.clone()))
                    .filter(|now| self.name(now).id.as_ref() == Some(id))
                    .into_iter()
                    .collect()
            }
        }
    }

    /// Whether this side has had the entry, and has tried to delete it.
    pub fn has_deleted(&self, id: &Id) -> bool {
        !matches!(id, Id::Made(id) if !self.ever_made.contains(id))
            && self.places(id).iter().all(|now| self.removing.contains_key(now))
    }

    /// The new names that it has given to a file.
    pub fn links_to(&self, id: &Id) -> impl Iterator<Item = &Path> {
        self.links.iter().filter(move |(file, _)| file == id).map(|(_, path)| path)
    }

    fn note(&mut self, path: &Path, change: &Change, authors: &Authors) {
        if !authors.is_empty() {
            self.marks.note(path, change, Role::Missed);
            let marked = if *change == Change::Gap { Path::tops().into() } else { vec![path.clone()] };
            marked.iter().for_each(|path| self.marks.at(path).add_authors(authors));
        }
    }

    fn create(&mut self, path: &Path, id: u64, authors: &Authors) {
        self.vacate(path, None);
        self.names.insert(path.clone(), Name { id: Some(Id::Made(id)), link_of: None });
        self.ever_made.insert(id);
        self.note(path, &Change::Create(id), authors);
    }

    /// Readies `path` for something new. What was there has been deleted if a record has said so, or is `replaced`.
    fn vacate(&mut self, path: &Path, replaced: Option<&Authors>) {
        let replaced = replaced.map(|authors| (path.clone(), authors.clone()));
        for (gone, authors) in take_within(&mut self.removing, path).into_iter().chain(replaced) {
            self.removed.extend(self.name(&gone).id.map(|id| (id, authors)));
        }
        take_within(&mut self.names, path);
        self.names.insert(path.clone(), Name::default());
        self.marks.take_within(path);
    }

    fn follow(&mut self, from: &Path, moved: &Move, id: u64, authors: &Authors) {
        let Move { to, how, .. } = moved;
        let ends = [(from, to), (to, from)].into_iter().take(1 + usize::from(*how == How::Exchange));
        if !moved.is_sure {
            if !authors.is_empty() {
                doubt_move(&mut self.marks, from, moved);
                [from, to].iter().for_each(|end| self.marks.at(end).add_authors(authors));
            }
            return;
        }
        // It is still there, so any deletion has failed.
        ends.clone().for_each(|(from, _)| _ = self.removing.remove(from));
        if *how != How::Exchange {
            self.vacate(to, (*how == How::Replace).then_some(authors));
        }
        follow(&mut self.marks, (from, to), *how);
        if *how == How::Link {
            let file = self.name(from);
            self.names.insert(to.clone(), Name { id: Some(Id::Made(id)), link_of: file.link_of.or(file.id) });
            self.ever_made.insert(id);
            self.marks.at(to).is_created = !authors.is_empty();
            return self.marks.at(to).add_authors(authors);
        }
        let named: Vec<_> = ends.map(|(from, to)| (from, to, self.name(from))).collect();
        let take = |(from, to, name)| {
            (from, to, name, take_within(&mut self.names, from), take_within(&mut self.removing, from))
        };
        let taken: Vec<_> = named.into_iter().map(take).collect();
        self.names.insert(from.clone(), Name::default());
        for (from, to, name, within, removing) in taken {
            self.names.extend(within.into_iter().map(|(path, name)| (path.moved(from, to), name)));
            self.removing.extend(removing.into_iter().map(|(path, authors)| (path.moved(from, to), authors)));
            self.names.insert(to.clone(), name);
            self.marks.at(to).is_moved |= !authors.is_empty();
            self.marks.at(to).add_authors(authors);
        }
    }
}

fn take_within<T>(map: &mut BTreeMap<Path, T>, path: &Path) -> Vec<(Path, T)> {
    let within: Vec<_> = map.range(path.subtree()).map(|(path, _)| path.clone()).collect();
    within.iter().filter_map(|path| map.remove_entry(path)).collect()
}
