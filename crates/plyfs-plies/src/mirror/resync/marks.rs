//! Where a member may differ from the others, and how far the user's changes explain it.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use rangemap::RangeSet;

use crate::mirror::changelog::{Authorship, Change, Path, Scope};

pub const ALL: Range<u64> = 0..u64::MAX;

/// What a change is to the member that is being resynced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The others have it, and the member has not.
    Missed,
    /// Either side may have it or not, and neither is known to be the newer.
    InFlight,
    /// The member made it by itself. It has been merged, and now gives way to the result.
    Undone,
}

/// Even an empty mark has the attributes of its path compared.
#[derive(Clone, Debug, Default)]
pub struct Mark {
    /// The name has been given to something that the member has not had under it.
    pub is_created: bool,
    /// That is a new node, so all its names are marked.
    pub is_fresh: bool,
    /// The name may have come or gone.
    pub is_unsure: bool,
    /// The user has deleted what the member has here.
    pub is_expendable: bool,
    /// The log cannot say what has changed.
    pub doubt: Option<Scope>,
    /// Joins the two ends of a move that may or may not have been made.
    pub pair: Option<u64>,
    /// The bytes that the user has written.
    pub written: RangeSet<u64>,
    /// Those of them in which the member is out of date, so that it must not keep its own even if they are sound.
    pub missed: RangeSet<u64>,
    /// They may have been written to another file, which has then taken this name.
    pub is_guessed: bool,
    /// The least that the user has cut the file to.
    pub cut: Option<u64>,
    pub has_times: bool,
    pub has_mode: bool,
    pub xattrs: Vec<Vec<u8>>,
    /// For a merge: whose changes all these are.
    pub authors: Authorship,
}

impl Mark {
    pub fn doubted(scope: Scope) -> Self {
        Self { doubt: Some(scope), ..Self::default() }
    }

    /// Whether the two sides may have different nodes here, or only one of them any.
    pub fn is_in_question(&self) -> bool {
        self.is_created || self.is_unsure || self.doubt.is_some()
    }

    pub fn has_content(&self) -> bool {
        self.is_in_question() || !self.written.is_empty()
    }

    pub fn is_edited(&self) -> bool {
        self.doubt.is_some() || !self.written.is_empty()
    }

    fn write(&mut self, range: Range<u64>, role: Role) {
        if range.is_empty() {
            return;
        }
        self.written.insert(range.clone());
        match role {
            Role::InFlight => return,
            Role::Undone => self.cut_to(range.start),
            Role::Missed => {}
        }
        self.missed.insert(range);
    }

    fn cut_to(&mut self, len: u64) {
        self.cut = Some(self.cut.map_or(len, |cut| cut.min(len)));
    }

    /// Takes on what `other` says of a node's content and attributes.
    pub fn inherit(&mut self, other: &Self) {
        self.written.extend(other.written.iter().cloned());
        self.missed.extend(other.missed.iter().cloned());
        other.cut.into_iter().for_each(|len| self.cut_to(len));
        (self.has_times, self.has_mode) =
            (self.has_times || other.has_times, self.has_mode || other.has_mode);
        other.xattrs.iter().for_each(|name| self.add_xattr(name));
        self.doubt = self.doubt.max(other.doubt);
        self.is_guessed |= other.is_guessed;
        self.authors.inherit(&other.authors);
    }

    /// The same, and what `other` says of the name.
    pub fn join(&mut self, other: &Self) {
        self.inherit(other);
        self.is_created |= other.is_created;
        self.is_fresh |= other.is_fresh;
        self.is_unsure |= other.is_unsure;
        self.is_expendable |= other.is_expendable;
    }

    fn add_xattr(&mut self, name: &[u8]) {
        if !self.xattrs.iter().any(|known| known == name) {
            self.xattrs.push(name.into());
        }
    }
}

#[derive(Default)]
pub struct Marks {
    all: BTreeMap<Path, Mark>,
    has_doubt: bool,
    /// Whether an earlier resync may have given the member what it has missed.
    pub is_resumed: bool,
    /// Whether the member may lack synced changes that no mark names.
    pub has_gap: bool,
}

impl Marks {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn get(&self, path: &Path) -> Option<&Mark> {
        self.all.get(path)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Mark)> {
        self.all.iter()
    }

    pub fn at(&mut self, path: &Path) -> &mut Mark {
        if !self.all.contains_key(path) {
            self.all.insert(path.clone(), Mark::default());
        }
        self.all.get_mut(path).expect("it has just been added")
    }

    pub fn add(&mut self, path: &Path, mark: &Mark) {
        self.has_doubt |= mark.doubt.is_some();
        self.at(path).join(mark);
    }

    /// Has the mtime of the directory above `path` put right.
    pub fn add_parent(&mut self, path: &Path) {
        path.parent().into_iter().for_each(|parent| _ = self.at(&parent));
    }

    /// Takes out the first mark after `path`.
    pub fn pop_after(&mut self, path: Option<&Path>) -> Option<(Path, Mark)> {
        let next = self
            .all
            .range((path.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
            .next()?
            .0
            .clone();
        self.all.remove_entry(&next)
    }

    /// Takes out the marks within `path`, in order.
    pub fn take_within(&mut self, path: &Path) -> Vec<(Path, Mark)> {
        let within: Vec<_> = self.all.range(path.subtree()).map(|(path, _)| path.clone()).collect();
        within.iter().filter_map(|path| self.all.remove_entry(path)).collect()
    }

    /// The doubt that `path` is under, by its own mark or by one above.
    pub fn doubt_at(&self, path: &Path) -> Option<Scope> {
        let doubt = |(levels, above): (usize, Path)| match (levels, self.all.get(&above)?.doubt?) {
            (0, scope) | (_, scope @ Scope::Tree) => Some(scope),
            (1, Scope::Entries) => Some(Scope::Entry),
            _ => None,
        };
        self.has_doubt.then(|| path.ancestors().enumerate().filter_map(doubt).max())?
    }

    /// The mark of `path`, with any doubt from above.
    pub fn effective(&self, path: &Path) -> Mark {
        Mark { doubt: self.doubt_at(path), ..self.get(path).cloned().unwrap_or_default() }
    }

    /// With `is_moved`, the member may have something else there than the marks so far suppose.
    pub fn doubt(&mut self, path: &Path, scope: Scope, is_moved: bool) {
        self.add(path, &Mark::doubted(scope));
        self.add_parent(path);
        let is_in_scope = |other: &Path| {
            scope == Scope::Tree || other == path || (scope == Scope::Entries && other.is_child_of(path))
        };
        for (_, mark) in
            self.all.range_mut(path.subtree()).filter(|(other, _)| is_moved && is_in_scope(other))
        {
            (mark.is_expendable, mark.cut) = (false, None);
        }
    }

    pub fn remove(&mut self, path: &Path) {
        let (is_clear, is_resumed) = (self.doubt_at(path).is_none(), self.is_resumed);
        let mark = self.at(path);
        // After a creation, what the member has here is not what the user deleted, but something the others had lost.
        mark.is_expendable |= is_clear && (!mark.is_created || is_resumed);
        mark.is_unsure = true;
        self.add_parent(path);
    }

    /// Moves the marks within `from`, as a rename does. Those within `to` must have been taken.
    pub fn rename(&mut self, from: &Path, to: &Path, is_exchange: bool) {
        let ends = [(from, to), (to, from)].map(|(from, to)| {
            let doubt = self.doubt_at(from);
            (from, to, doubt, self.take_within(from))
        });
        for (from, to, doubt, marks) in ends.into_iter().take(1 + usize::from(is_exchange)) {
            self.all.extend(marks.into_iter().map(|(path, mark)| (path.moved(from, to), mark)));
            self.add(to, &Mark { doubt, ..Mark::default() });
        }
        [from, to].into_iter().for_each(|path| self.add_parent(path));
    }

    /// Notes any change but a move.
    pub fn note(&mut self, path: &Path, change: &Change, role: Role) {
        match (change, role) {
            (Change::Create(_), Role::Missed) | (Change::Remove, Role::Undone) => {
                let mark = self.at(path);
                (mark.is_created, mark.is_fresh) = (true, role == Role::Missed);
                mark.write(ALL, Role::Missed);
                self.add_parent(path);
            }
            (Change::Create(_), _) => {
                let mark = self.at(path);
                mark.write(ALL, role);
                mark.is_unsure = true;
                mark.is_expendable |= role == Role::Undone;
                self.add_parent(path);
            }
            (Change::Remove, _) => self.remove(path),
            (&Change::Write(start, end), _) => self.at(path).write(start..end, role),
            (&Change::Cut(len), _) => {
                let mark = self.at(path);
                mark.write(len..u64::MAX, role);
                mark.cut_to(len);
            }
            (Change::Times, _) => self.at(path).has_times = true,
            (Change::Mode, _) => self.at(path).has_mode = true,
            (Change::Xattr(name), _) => self.at(path).add_xattr(name),
            // What was done under the name before it went is undone after this, and so cannot be passed on.
            (Change::Bequeath(heir), Role::Undone) => {
                self.at(heir).write(ALL, role);
                self.at(heir).is_unsure = true;
            }
            (Change::Bequeath(heir), _) => self.pass_on(path, heir),
            (Change::Gap, _) => {
                self.has_gap |= role != Role::InFlight;
                Path::tops().iter().for_each(|top| self.doubt(top, Scope::Tree, role != Role::Missed));
            }

            (&Change::Doubt(scope), _) => self.doubt(path, scope, role != Role::Missed),
            (
                Change::Move(_)
                | Change::Moved(_)
                | Change::Refused(_)
                | Change::Cover(_)
                | Change::Author(_)
                | Change::Merged
                | Change::Renewed
                | Change::Gone(_)
                | Change::Checkpoint,
                _,
            ) => {}
        }
    }

    /// Says of `to` what has been said of the same file under the name `from`.
    pub fn pass_on(&mut self, from: &Path, to: &Path) {
        let mark = self.effective(from);
        self.at(to).inherit(&mark);
    }

    /// Says within `to` what has been written within `from`.
    pub fn copy_writes(&mut self, from: &Path, to: &Path) {
        let written = self.all.range(from.subtree()).filter(|(_, mark)| !mark.written.is_empty());
        let written: Vec<_> = written
            .map(|(path, mark)| (path.moved(from, to), Mark { cut: None, is_guessed: true, ..mark.clone() }))
            .collect();
        written.iter().for_each(|(path, mark)| self.at(path).inherit(mark));
    }
}
