//! Reads the record that release 0.1.0 kept in a member, as a state with no log.
//!
//! Such a record lists *absences*: a member, and a random number for one spell in which it missed changes.

use xxhash_rust::xxh3::xxh3_64;

use super::state::{Resyncing, State};
use crate::mirror::changelog::{History, Point, Segment};
use crate::v1::Record;

/// How many absences of each member are kept.
const KEPT: usize = 3;

/// What only a released record says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    /// Of members that are otherwise alike, that release read from the one where this is latest.
    pub since: i64,
}

/// The lowest bits of the absence that marks a member's joining.
fn is_joining(number: u64) -> bool {
    number & 3 == 2
}

pub(super) fn parse(slot: &[u8]) -> Option<State> {
    let Record { sequence, volume, member, dirty, incomplete, since, mut absences } = Record::parse(slot)?;
    let is_kept = |(index, (member, number)): &(usize, &(u64, u64))| {
        is_joining(*number) || absences[*index..].iter().filter(|later| later.0 == *member).count() <= KEPT
    };
    let kept = absences.iter().enumerate().filter(is_kept).map(|(_, absence)| *absence).collect();
    // Members that were settled together have the same of both, and nothing else tells that they hold the same.
    absences.sort_unstable();
    let base = Point { era: xxh3_64(&postcard::to_allocvec(&(since, absences)).ok()?), generation: 0 };
    let mut history = History { base: (base, 0), absences: kept, ..History::default() };
    if dirty {
        let point = Point { era: rand::random(), generation: 0 };
        history.segments.push(Segment { point, has_gap: true, ..Segment::default() });
    }
    let (resyncing, released) = (incomplete.then(Resyncing::default), Some(Standing { since }));
    Some(State { sequence, volume, member, resyncing, history, released, ..State::default() })
}

/// Whether the member `own` knows of changes that the member `holder`, whose history is `other`, has missed.
pub fn accuses(history: &History, own: u64, other: &History, holder: u64) -> bool {
    // It cannot name a member that joined while it was away, so any news to that one counts.
    let joined = |absence: &(u64, u64)| {
        absence.0 == holder && is_joining(absence.1) && !history.absences.contains(absence)
    };
    let is_stranger = other.absences.iter().any(joined);
    let latest = |member: u64| history.absences.iter().rfind(|absence| absence.0 == member);
    let named = history.absences.iter().map(|absence| absence.0);
    named
        .filter(|&member| member == holder || (is_stranger && member != own))
        .filter_map(latest)
        .any(|absence| !other.absences.contains(absence))
}
