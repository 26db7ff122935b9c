//! What one side has done since the two parted: which entry is where, and which changes the other side lacks.
//!
//! The other side may have some of them already, through an earlier merge or one that was cut short.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::mirror::changelog::{
    Author, Authorship, Change, History, How, Kin, Lineage, Move, Path, Point, Record, Rival, add_points,
};
use crate::mirror::resync::{Mark, Marks, Role, doubt_move, follow};

/// Tells an entry from all others, on both sides.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Id {
    /// Where it was when the two parted.
    Base(Path),
    /// The id in the record that made it, which a merge passes on.
    Made(u64),
}

#[derive(Clone, Default)]
pub struct Name {
    /// `None` where nothing is known to be.
    pub id: Option<Id>,
    /// Another name of the same file: that which it was made a link of, or which has gone.
    pub link_of: Option<Id>,
    /// The entries that have become one with it.
    pub aliases: Vec<Id>,
    /// Whether it has been moved to a place that the other side may have it in.
    has_known_move: bool,
    /// Where a directory was when the two parted, if it has another id since.
    renews: Option<Path>,
    /// The file that it is a conflict copy of, if the other side has the copy's version of that.
    stands_for: Option<Id>,
}

impl Name {
    fn of(id: Id) -> Self {
        Self { id: Some(id), ..Self::default() }
    }

    /// Where what is in it was when the two parted.
    fn origin(&self) -> Option<&Path> {
        if let Some(Id::Base(origin)) = &self.id { Some(origin) } else { self.renews.as_ref() }
    }

    pub fn ids(&self) -> impl Iterator<Item = &Id> {
        self.id.iter().chain(&self.aliases)
    }
}

/// Who has made a change that the other side lacks. There is nobody if that has it.
pub type Authors = Vec<Point>;

/// An [`Author`], less all that the other side has.
#[derive(Default)]
struct News {
    all: Authors,
    by: Authorship,
    lineage: Option<Box<Lineage>>,
}

impl News {
    fn new(Author { points: mut all, mut lineage }: Author, other: &History) -> Self {
        let mut by = lineage.as_ref().map_or_else(|| Authorship::of(&all), |lineage| lineage.by.clone());
        let rival = lineage.as_mut().and_then(|lineage| lineage.rival.as_mut());
        for list in by.lists().into_iter().chain([&mut all]).chain(rival.map(|rival| &mut rival.content)) {
            list.retain(|&point| !other.surely_has(point));
        }
        Self { all, by, lineage }
    }
}

#[derive(Default)]
pub struct Branch {
    /// Only for the changes that the other side lacks.
    pub marks: Marks,
    /// For the entries that are not simply where their directory was.
    names: BTreeMap<Path, Name>,
    /// The entries that it has tried to delete, and whose names have not been used again.
    pub removing: BTreeMap<Path, Authors>,
    /// Those whose names have.
    pub removed: HashMap<Id, Authors>,
    /// All that has been deleted at each path, in order, with what had been done to it.
    graves: HashMap<Path, Vec<(Option<Id>, Mark)>>,
    /// The last grave of each entry, and its place in that order.
    buried: HashMap<Id, (Path, usize)>,
    /// Where the entries are now that have moved, been made, or been made as links.
    moved: BTreeMap<Path, Path>,
    made: HashMap<u64, Path>,
    aliases: HashMap<Id, Path>,
    stand_ins: HashMap<Id, Path>,
    links: Vec<(Id, Path)>,
    ever_made: HashSet<u64>,
}

impl Branch {
    /// Nothing within `stage` is the user's.
    pub fn new(records: Vec<Record>, other: &History, stage: &Path) -> Self {
        let (mut branch, mut news) = (Self::default(), News::default());
        for Record { path, change } in records {
            match change {
                Change::Author(author) => news = News::new(author, other),
                Change::Move(moved) if path.is_within(stage) && !moved.to.is_within(stage) => {
                    branch.create(&moved.to, moved.id, &news);
                }
                _ if path.is_within(stage) => {}
                Change::Move(moved) => branch.follow(&path, &moved, &news),
                Change::Create(id) => branch.create(&path, id, &news),
                Change::Remove => {
                    branch.bury(&path);
                    branch.removing.insert(path, news.all.clone());
                }
                Change::Gone(id) => {
                    branch.ever_made.insert(id);
                    branch.removed.insert(Id::Made(id), news.all.clone());
                }
                Change::Merged => branch.unite(&path, &news),
                Change::Renewed => {
                    branch.retire(&path, &news);
                    branch.unite(&path, &news);
                }
                Change::Bequeath(heir) => branch.bequeath(&path, heir),
                change => branch.note(&path, &change, &news),
            }
        }
        for (path, name) in &branch.names {
            branch.aliases.extend(name.aliases.iter().map(|alias| (alias.clone(), path.clone())));
            branch.moved.extend(name.origin().map(|origin| (origin.clone(), path.clone())));
            if let Some(Id::Made(id)) = name.id {
                branch.made.insert(id, path.clone());
            }
            branch.stand_ins.extend(name.stands_for.clone().map(|file| (file, path.clone())));
            branch.links.extend(name.link_of.clone().map(|file| (file, path.clone())));
        }
        branch
    }

    pub fn name(&self, path: &Path) -> Name {
        let id = match path.ancestors().find_map(|above| Some((self.names.get(&above)?, above))) {
            None => Some(Id::Base(path.clone())),
            Some((name, above)) if above == *path => return name.clone(),
            Some((name, above)) => name.origin().map(|origin| Id::Base(path.moved(&above, origin))),
        };
        Name { id, ..Name::default() }
    }

    /// Who has changed the entry at `path`. A move that has led back to where the other side has it is no move.
    pub fn mark(&self, path: &Path) -> Mark {
        let (mut mark, name) = (self.marks.effective(path), self.name(path));
        if let (Some((parent, last)), Some(Id::Base(origin))) = (path.split(), name.id)
            && !name.has_known_move
            && matches!(self.name(&parent).id, Some(Id::Base(above)) if above.child(last) == origin)
        {
            let moved = std::mem::take(&mut mark.authors.moved);
            add_points(&mut mark.authors.placed, &moved);
        }
        mark
    }

    /// Where the entry with this id is now, unless its name has been used again.
    pub fn place(&self, id: &Id) -> Option<Path> {
        self.aliases.get(id).cloned().or_else(|| match id {
            Id::Made(id) => self.made.get(id).cloned(),
            Id::Base(origin) => {
                let moved =
                    origin.ancestors().find_map(|above| Some(origin.moved(&above, self.moved.get(&above)?)));
                Some(moved.unwrap_or_else(|| origin.clone()))
                    .filter(|now| self.name(now).id.as_ref() == Some(id))
            }
        })
    }

    /// Where a conflict copy is that has the other side's version of a file with several names.
    pub fn stand_in(&self, id: &Id) -> Option<Path> {
        self.stand_ins.get(id).cloned()
    }

    /// Whether this side has had the entry, and has tried to delete it.
    pub fn has_deleted(&self, id: &Id) -> bool {
        self.removed.contains_key(id)
            || (self.has_had(id) && self.place(id).is_none_or(|now| self.removing.contains_key(&now)))
    }

    pub fn has_had(&self, id: &Id) -> bool {
        !matches!(id, Id::Made(id) if !self.ever_made.contains(id))
    }

    /// How this side's log names an entry that it does not hold.
    pub fn kin(&self, id: &Id) -> Kin {
        let grave =
            self.buried.get(id).map(|(path, index)| (path.clone(), self.graves[path].len() - 1 - index));
        Kin { id: if let Id::Made(id) = id { *id } else { rand::random() }, grave }
    }

    /// Whether this side has deleted a version of the file that the other side lacks.
    pub fn has_buried_edit(&self, id: &Id) -> bool {
        self.buried.get(id).is_some_and(|(path, index)| self.graves[path][*index].1.is_edited())
    }

    /// The new names that it has given to a file.
    pub fn links_to(&self, id: &Id) -> impl Iterator<Item = &Path> {
        self.links.iter().filter(move |(file, _)| file == id).map(|(_, path)| path)
    }

    fn bequeath(&mut self, path: &Path, heir: Path) {
        self.marks.pass_on(path, &heir);
        let (file, name) = (self.name(path), self.name(&heir));
        self.names.insert(heir, Name { link_of: name.link_of.or(file.id), ..name });
    }

    fn bury(&mut self, path: &Path) {
        let (name, mark) = (self.name(path), self.marks.effective(path));
        let graves = self.graves.entry(path.clone()).or_default();
        self.buried.extend(name.ids().map(|id| (id.clone(), (path.clone(), graves.len()))));
        graves.push((name.id, mark));
    }

    /// The entry that `kin` names, and what this side had done to it if it has deleted it.
    fn identify(&self, kin: &Kin) -> (Id, Mark) {
        match kin.grave.as_ref().and_then(|(path, later)| self.graves.get(path)?.iter().nth_back(*later)) {
            Some((Some(id), mark)) => (id.clone(), mark.clone()),
            _ => (Id::Made(kin.id), Mark::default()),
        }
    }

    /// Takes back the deletion of an entry, since a merge has kept it.
    fn revive(&mut self, id: &Id) {
        let grave = self.buried.remove(id).map(|(path, _)| path);
        let is_it = |path: &&Path| self.name(path).ids().any(|held| held == id);
        // Its directory may have moved since.
        let now = grave.and_then(|grave| {
            let unmoved = Some(&grave).filter(|grave| self.removing.contains_key(*grave));
            unmoved.into_iter().chain(self.removing.keys()).find(is_it).cloned()
        });
        now.iter().for_each(|path| self.vacate(path, None));
        self.removed.remove(id);
        if let Id::Made(id) = id {
            self.ever_made.insert(*id);
        }
    }

    fn note(&mut self, path: &Path, change: &Change, News { all, by, .. }: &News) {
        let (authors, mut noted) = (Authorship::of(all), Authorship::default());
        match change {
            Change::Write(..) | Change::Cut(..) => noted.content.clone_from(&by.content),
            Change::Mode => noted.mode.clone_from(&by.mode),
            Change::Xattr(_) => noted.xattrs.clone_from(&by.xattrs),
            Change::Times => noted.times.clone_from(all),
            _ => noted = authors,
        }
        if noted != Authorship::default() {
            self.marks.note(path, change, Role::Missed);
            if *change != Change::Gap {
                self.marks.at(path).authors.inherit(&noted);
            }
        } else if *change == Change::Mode && !all.is_empty() {
            // One record stands for a change of both mode and times.
            self.marks.note(path, &Change::Times, Role::Missed);
            add_points(&mut self.marks.at(path).authors.times, all);
        }
    }

    /// Notes that `authors` have left a file such that none of the other side's bytes can be taken for its own.
    fn rewrite(&mut self, path: &Path, authors: &Authors) {
        if !authors.is_empty() {
            self.marks.note(path, &Change::Cut(0), Role::Missed);
            add_points(&mut self.marks.at(path).authors.content, authors);
        }
    }

    fn note_move(&mut self, path: &Path, by: &Authorship) {
        if !by.moved.is_empty() || !by.placed.is_empty() {
            let authors = &mut self.marks.at(path).authors;
            add_points(&mut authors.moved, &by.moved);
            add_points(&mut authors.placed, &by.placed);
        }
    }

    fn note_made(&mut self, path: &Path, authors: &Authors) {
        if !authors.is_empty() {
            let mark = self.marks.at(path);
            mark.is_created = true;
            add_points(&mut mark.authors.made, authors);
            self.marks.add_parent(path);
        }
    }

    /// Notes all that the other line has done to the entry, but for making it.
    fn note_lineage(&mut self, path: &Path, lineage: &Lineage, news: &News) {
        self.note_move(path, &news.by);
        self.rewrite(path, &news.by.content);
        if !news.by.mode.is_empty() {
            self.note(path, &Change::Mode, news);
        }
        lineage.xattrs.iter().for_each(|name| self.note(path, &Change::Xattr(name.clone()), news));
    }

    fn create(&mut self, path: &Path, id: u64, news: &News) {
        self.vacate(path, None);
        let Some(lineage) = &news.lineage else {
            self.names.insert(path.clone(), Name::of(Id::Made(id)));
            self.ever_made.insert(id);
            self.note_made(path, &news.all);
            return self.rewrite(path, &news.all);
        };
        let ((id, own), file) =
            (self.identify(&lineage.entry), lineage.link_of.as_ref().map(|kin| self.identify(kin)));
        self.revive(&id);
        for past in [&own].into_iter().chain(file.as_ref().map(|(_, mark)| mark)) {
            if lineage.by.content.is_empty() && past.authors != Authorship::default() {
                self.marks.at(path).inherit(past);
            }
        }
        self.names.insert(path.clone(), Name { link_of: file.map(|(id, _)| id), ..Name::of(id) });
        self.note_made(path, &news.by.made);
        self.note_lineage(path, lineage, news);
        lineage.rival.iter().for_each(|rival| self.part_from(rival, path, news));
    }

    /// The other side may have either version of a file that a merge has made a conflict `copy` of, or an earlier one.
    fn part_from(&mut self, rival: &Rival, copy: &Path, news: &News) {
        self.rewrite(&rival.path, &rival.content);
        if !news.by.content.is_empty() || rival.content.is_empty() {
            return;
        }
        if rival.is_linked {
            let (file, name) = (self.name(&rival.path).id, self.name(copy));
            self.names
                .insert(copy.clone(), Name { stands_for: file.filter(|_| name.link_of.is_none()), ..name });
        } else {
            // What it has is the copy, so the version that has kept the name is new to it.
            let names = [copy, &rival.path].map(|path| self.name(path));
            self.names.extend([rival.path.clone(), copy.clone()].into_iter().zip(names));
            self.note_made(&rival.path, &rival.content);
            self.marks.at(copy).is_created = false;
        }
    }

    /// Leaves a directory with no id, as if it had been deleted.
    fn retire(&mut self, path: &Path, news: &News) {
        let name = self.name(path);
        self.bury(path);
        self.removed.extend(name.ids().map(|id| (id.clone(), news.all.clone())));
        self.names.insert(path.clone(), Name { renews: name.origin().cloned(), ..Name::default() });
    }

    fn unite(&mut self, path: &Path, news: &News) {
        let Some(lineage) = &news.lineage else { return };
        // Otherwise the entry is the author's already.
        if !lineage.by.made.is_empty() {
            let (mut name, (id, _)) = (self.name(path), self.identify(&lineage.entry));
            if name.ids().all(|held| *held != id) {
                self.revive(&id);
                match name.id {
                    Some(_) => name.aliases.push(id),
                    None => name.id = Some(id),
                }
                self.names.insert(path.clone(), name);
                self.note_made(path, &news.by.made);
            }
        }
        self.note_lineage(path, lineage, news);
    }

    /// Readies `path` for something new. What was there has been deleted if a record has said so, or is `replaced`.
    fn vacate(&mut self, path: &Path, replaced: Option<&Authors>) {
        replaced.iter().for_each(|_| self.bury(path));
        let replaced = replaced.map(|authors| (path.clone(), authors.clone()));
        for (gone, authors) in take_within(&mut self.removing, path).into_iter().chain(replaced) {
            self.removed.extend(self.name(&gone).ids().map(|id| (id.clone(), authors.clone())));
        }
        take_within(&mut self.names, path);
        self.names.insert(path.clone(), Name::default());
        self.marks.take_within(path);
    }

    fn follow(&mut self, from: &Path, moved: &Move, news: &News) {
        let Move { to, how, .. } = moved;
        let ends = [(from, to), (to, from)].into_iter().take(1 + usize::from(*how == How::Exchange));
        if !moved.is_sure {
            if !news.all.is_empty() {
                doubt_move(&mut self.marks, from, moved);
            }
            return;
        }
        // It is still there, so any deletion has failed.
        ends.clone().for_each(|(from, _)| _ = self.removing.remove(from));
        if *how != How::Exchange {
            self.vacate(to, (*how == How::Replace).then_some(&news.all));
        }
        follow(&mut self.marks, (from, to), *how);
        if *how == How::Link {
            let id =
                news.lineage.as_ref().map_or(Id::Made(moved.id), |lineage| self.identify(&lineage.entry).0);
            let file = self.name(from);
            self.revive(&id);
            self.names.insert(to.clone(), Name { link_of: file.link_of.or(file.id), ..Name::of(id) });
            news.lineage.iter().for_each(|_| self.note_move(to, &news.by));
            return self.note_made(to, &news.by.made);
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
            let has_known_move = name.has_known_move || news.all.is_empty();
            self.names.insert(to.clone(), Name { has_known_move, ..name });
            self.note_move(to, &news.by);
        }
    }
}

fn take_within<T>(map: &mut BTreeMap<Path, T>, path: &Path) -> Vec<(Path, T)> {
    let within: Vec<_> = map.range(path.subtree()).map(|(path, _)| path.clone()).collect();
    within.iter().filter_map(|path| map.remove_entry(path)).collect()
}
