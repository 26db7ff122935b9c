//! Which changes a member has, and the logs that lead up to them.
//!
//! Changes are made in *segments*, each with one log. A segment is open until every member that took part has
//! synced it. The segments that one process writes make an *era*. A member's segments are one line, since a merge
//! makes the other side's changes again.

use plyfs_core::Time;
use serde::{Deserialize, Serialize};

/// Eras are forgotten beyond this many. Of the oldest, only a bound on their generations stays.
const ERAS_MAX: usize = 96;

/// Names a segment. Generations only grow along a line, but two lines may use the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    pub era: u64,
    pub generation: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub point: Point,
    /// The id of its log.
    pub file: u64,
    /// The log's length, if that is known.
    pub len: Option<u64>,
    /// Drawn when it is closed. Members that closed it apart, after a crash, may have kept different parts of it.
    pub closing: Option<u64>,
    /// The member may have lost its cache while the segment was open.
    pub is_lossy: bool,
    /// Some changes have no record, since there was no room for one.
    pub has_gap: bool,
    /// A member dropped out of it.
    pub has_dropout: bool,
    /// A file that had several names may have been changed.
    pub has_linked_change: bool,
    /// Whether a crash has ended it, and the member has been looked at since.
    pub is_examined: bool,
    /// The move that the crash came in the middle of, and whether the member had made it.
    pub last_move: Option<(u64, bool)>,
}

/// What the others know of one member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Presence {
    pub member: u64,
    /// The last generation that it may have anything of.
    pub took_part: u64,
    /// The last that it has whole and durable.
    pub settled: u64,
    /// The generation at which changes of its own were last taken out of it.
    pub rewound: u64,
    /// When it was last known to be current, in seconds. It is only ever shown.
    pub time: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// The last point of each era that it has, by its own line or by a merge.
    pub eras: Vec<Point>,
    /// No era that has been forgotten ended later than this.
    pub floor: u64,
    /// The last segment that every member has had, and its closing.
    pub base: (Point, u64),
    pub segments: Vec<Segment>,
    pub members: Vec<Presence>,
    /// The latest absences that a released record listed.
    pub absences: Vec<(u64, u64)>,
}

impl History {
    pub fn new() -> Self {
        let point = Point { era: rand::random(), generation: 1 };
        Self { eras: vec![point], base: (point, 0), ..Self::default() }
    }

    pub fn head(&self) -> Point {
        self.segments.last().map_or(self.base.0, |segment| segment.point)
    }

    pub fn open(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.closing.is_none())
    }

    /// Whether both are closed, at the same point and in the same way.
    pub fn is_at_one_with(&self, other: &Self) -> bool {
        let end = |history: &Self| match history.segments.last() {
            Some(last) => last.closing.map(|closing| (last.point, closing)),
            None => Some(history.base),
        };
        end(self).is_some() && end(self) == end(other)
    }

    pub fn presence(&self, member: u64) -> Option<&Presence> {
        self.members.iter().find(|presence| presence.member == member)
    }

    pub fn presence_mut(&mut self, member: u64) -> &mut Presence {
        let index = self.members.iter().position(|presence| presence.member == member).unwrap_or_else(|| {
            self.members.push(Presence { member, ..Presence::default() });
            self.members.len() - 1
        });
        &mut self.members[index]
    }

    /// Whether it has every change up to `point`. If that is the head of a `member`, it is not taken for a forgotten
    /// one unless the member has been back since.
    pub fn has(&self, point: Point, member: Option<u64>) -> bool {
        match self.eras.iter().find(|era| era.era == point.era) {
            Some(era) => era.generation >= point.generation,
            None => {
                let settled = |member| self.presence(member).map_or(0, |presence| presence.settled);
                (1..=self.floor.min(member.map_or(u64::MAX, settled))).contains(&point.generation)
            }
        }
    }

    /// The same, where a forgotten era counts as one that it has not had.
    pub fn surely_has(&self, point: Point) -> bool {
        self.eras.iter().any(|era| era.era == point.era && era.generation >= point.generation)
    }

    fn note_era(&mut self, point: Point) {
        match self.eras.iter_mut().find(|era| era.era == point.era) {
            Some(era) => era.generation = era.generation.max(point.generation),
            None => self.eras.push(point),
        }
        while self.eras.len() > ERAS_MAX && self.forget_era() {}
    }

    /// Forgets the oldest era but the head's, and says whether there was one.
    pub fn forget_era(&mut self) -> bool {
        let (head, eras) = (self.head().era, self.eras.iter().enumerate());
        let oldest = eras.filter(|(_, era)| era.era != head).min_by_key(|(_, era)| era.generation);
        let Some((index, _)) = oldest else { return false };
        self.floor = self.floor.max(self.eras.remove(index).generation);
        true
    }

    /// Adds an open segment that `members` take part in.
    pub fn begin(&mut self, era: u64, file: u64, members: impl Iterator<Item = u64>) -> &mut Segment {
        let latest = self.eras.iter().map(|era| era.generation).max().unwrap_or(0).max(self.floor);
        let point = Point { era, generation: latest.saturating_add(1) };
        self.segments.push(Segment { point, file, len: Some(0), ..Segment::default() });
        self.note_era(point);
        for member in members {
            let presence = self.presence_mut(member);
            (presence.took_part, presence.time) = (point.generation, Time::now().seconds);
        }
        self.segments.last_mut().expect("it has just been added")
    }

    /// Notes that `member` has all of `generation`, durably.
    pub fn settled(&mut self, member: u64, generation: u64) {
        let presence = self.presence_mut(member);
        (presence.settled, presence.time) = (generation, Time::now().seconds);
        presence.took_part = presence.took_part.max(generation);
    }

    /// Takes in what another line has, once its changes have been merged.
    pub fn absorb(&mut self, other: &Self) {
        other.eras.iter().for_each(|&era| self.note_era(era));
        self.floor = self.floor.max(other.floor);
        let news: Vec<_> = other.absences.iter().filter(|one| !self.absences.contains(one)).collect();
        self.absences.extend(news);
    }

    /// Notes how far a member that has returned has seen the others get. It may have passed segments on to them, and
    /// those must not be joined to later ones.
    pub fn hear(&mut self, other: &Self) {
        let head = self.head().generation;
        for heard in &other.members {
            let presence = self.presence_mut(heard.member);
            presence.took_part = presence.took_part.max(heard.took_part.min(head));
        }
    }

    /// Notes that `other` has left this line after its first `shared` segments. The members that went with it have
    /// given up what they had of the rest.
    pub fn hear_of_fork(&mut self, other: &Self, shared: usize) {
        let generation = other.segments[..shared].last().map_or(other.base.0, |last| last.point).generation;
        for heard in other.members.iter().filter(|heard| heard.took_part > generation) {
            let presence = self.presence_mut(heard.member);
            presence.settled = presence.settled.min(generation);
        }
    }

    /// Gives up the oldest segment. A member that still needs it has to be compared whole.
    pub fn drop_oldest(&mut self) {
        let oldest = self.segments.remove(0);
        self.base = (oldest.point, oldest.closing.unwrap_or_else(rand::random));
    }

    /// Drops the segments that all of `members` have.
    pub fn prune(&mut self, members: &[u64]) {
        self.members.retain(|presence| members.contains(&presence.member));
        let settled = |member: &u64| self.presence(*member).map_or(0, |presence| presence.settled);
        let shared = members.iter().map(settled).min().unwrap_or(0);
        while self
            .segments
            .first()
            .is_some_and(|first| first.closing.is_some() && first.point.generation <= shared)
        {
            self.drop_oldest();
        }
    }

    /// That of a member which has nothing that this one lacks, and from which no log leads here.
    pub fn unrelated(&self) -> Self {
        Self { base: (self.head(), rand::random()), segments: Vec::new(), ..self.clone() }
    }

    /// Makes it a line that no other starts like, so that every other member is compared whole.
    pub fn cut_loose(&mut self) {
        while self.segments.first().is_some_and(|first| first.closing.is_some()) {
            self.drop_oldest();
        }
        self.base.1 = rand::random();
        self.segments.iter_mut().for_each(|open| (open.has_gap, open.has_dropout) = (true, true));
    }
}
