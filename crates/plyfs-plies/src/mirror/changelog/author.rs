//! Whose changes a merge makes, and to which entries. With three members, a later merge goes by that.

use serde::{Deserialize, Serialize};

use super::{Change, Path, Point, Record};

/// Stands for the segment that holds the record.
pub const OWN: Point = Point { era: 0, generation: u64::MAX };

/// A merge makes changes that another line has made first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Author {
    /// A member that has all of these has the changes. With none, they are the segment's own.
    pub points: Vec<Point>,
    pub lineage: Option<Box<Lineage>>,
}

/// Who has changed each side of an entry. A member may have one of these changes, and lack another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Authorship {
    pub made: Vec<Point>,
    pub moved: Vec<Point>,
    /// Has moved it back, or has found it a place in a merge. That gives way to a move.
    pub placed: Vec<Point>,
    pub content: Vec<Point>,
    pub mode: Vec<Point>,
    pub xattrs: Vec<Point>,
    pub times: Vec<Point>,
}

/// The entry of the other line that the changes are made for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    pub by: Authorship,
    pub entry: Kin,
    /// The file that it was made a link of.
    pub link_of: Option<Kin>,
    /// The names of the extended attributes that were changed.
    pub xattrs: Vec<Vec<u8>>,
    pub rival: Option<Rival>,
}

/// Names an entry in a way that holds wherever two lines have parted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kin {
    pub id: u64,
    /// If this line has deleted it: the path that it had then, and how many deletions of that path have followed.
    pub grave: Option<(Path, usize)>,
}

/// This line's version of the file that a conflict copy is made for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rival {
    pub path: Path,
    pub content: Vec<Point>,
    /// Whether either version has several names.
    pub is_linked: bool,
}

impl Author {
    pub fn of(point: Point) -> Record {
        Record::bare(Change::Author(Self { points: vec![point], lineage: None }))
    }

    /// Names the segment that holds it, wherever it stands for that.
    pub(super) fn sign(&mut self, point: Point) {
        if self.points.is_empty() {
            self.points.push(point);
        }
        let Some(Lineage { by, rival, .. }) = self.lineage.as_deref_mut() else { return };
        let lists = by.lists().into_iter().chain(rival.as_mut().map(|rival| &mut rival.content));
        lists.flatten().filter(|author| **author == OWN).for_each(|author| *author = point);
    }
}

impl Authorship {
    /// That of changes which `points` have made themselves.
    pub fn of(points: &[Point]) -> Self {
        let mut all = Self::default();
        all.lists().into_iter().for_each(|list| list.extend(points));
        Self { placed: Vec::new(), ..all }
    }

    pub fn lists(&mut self) -> [&mut Vec<Point>; 7] {
        [
            &mut self.made,
            &mut self.moved,
            &mut self.placed,
            &mut self.content,
            &mut self.mode,
            &mut self.xattrs,
            &mut self.times,
        ]
    }

    /// Takes on those who have changed the node, and not its name.
    pub fn inherit(&mut self, other: &Self) {
        add_points(&mut self.content, &other.content);
        add_points(&mut self.mode, &other.mode);
        add_points(&mut self.xattrs, &other.xattrs);
        add_points(&mut self.times, &other.times);
    }
}

/// Keeps the latest point of each era.
pub fn add_points(points: &mut Vec<Point>, more: &[Point]) {
    for point in more {
        match points.iter_mut().find(|known| known.era == point.era) {
            Some(known) => known.generation = known.generation.max(point.generation),
            None => points.push(*point),
        }
    }
}
