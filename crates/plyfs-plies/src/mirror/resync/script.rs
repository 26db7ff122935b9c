//! Works out from two histories which changes lead from one member's tree to the others'.

use plyfs_core::Result;

use super::marks::Role;
use crate::mirror::Shared;
use crate::mirror::changelog::{Change, History, Record, Segment, authored, reliable, resolve};
use crate::mirror::members::{Link, State, accuses};

/// How many segments of each history lie before the point where they part.
#[derive(Clone, Copy)]
pub struct Fork {
    pub ours: usize,
    pub theirs: usize,
}

impl Fork {
    /// `None` if no point is in both.
    pub fn find(ours: &History, theirs: &History) -> Option<Self> {
        let after = |is_it: &dyn Fn(&Segment) -> bool| Some(ours.segments.iter().position(is_it)? + 1);
        let at = |(count, segment): (usize, &Segment)| {
            let is_base = segment.closing.map(|closing| (segment.point, closing)) == Some(ours.base);
            Some(Self {
                ours: after(&|own| own.point == segment.point).or(is_base.then_some(0))?,
                theirs: count + 1,
            })
        };
        let at_base = || {
            let is_it = |own: &Segment| own.closing.map(|closing| (own.point, closing)) == Some(theirs.base);
            Some(Self { ours: after(&is_it).or((ours.base == theirs.base).then_some(0))?, theirs: 0 })
        };
        theirs.segments.iter().enumerate().rev().find_map(at).or_else(at_base)
    }

    /// What the current members have done since.
    pub fn our_changes(self, shared: &Shared, history: &History) -> Result<Vec<Record>> {
        let logs = history.segments[self.ours..]
            .iter()
            .map(|segment| Ok(authored(shared.log.changes_of(segment)?, segment.point)));
        Ok(resolve(logs.collect::<Result<Vec<_>>>()?.concat()))
    }

    /// What the member has done since.
    pub fn their_changes(self, link: &Link, history: &History) -> Result<Vec<Record>> {
        let read = |segment: &Segment| {
            Ok(authored(link.read_log(segment)?.changes(segment, segment.is_lossy), segment.point))
        };
        Ok(resolve(history.segments[self.theirs..].iter().map(read).collect::<Result<Vec<_>>>()?.concat()))
    }
}

#[derive(Default)]
pub struct Script {
    pub steps: Vec<(Role, Record)>,
    /// Whether the steps come from logs. If not, everything is in doubt.
    pub has_log: bool,
    /// Whether the member may lack changes that were acknowledged.
    pub is_stale: bool,
    /// Whether it may have changes of its own.
    pub has_own: bool,
    /// Whether it is known to have missed no deletion but those in the steps, though it is in doubt.
    pub keeps_extra: bool,
}

impl Script {
    fn without_log() -> Self {
        let steps = vec![(Role::Missed, Record::gap())];
        Self { steps, is_stale: true, has_own: true, ..Self::default() }
    }

    /// `ours` has all the changes of the member. Call with the logs held.
    pub fn write(shared: &Shared, ours: &History, link: &Link, state: &State) -> Result<Self> {
        let (theirs, links) = (&state.history, shared.members.current());
        if state.released.is_some() && state.resyncing.is_none() && ours.base.0.generation == 0 {
            let is_accused = accuses(ours, links[0].tag, theirs, link.tag);
            let is_at_base = ours.base == theirs.base && theirs.segments.is_empty();
            if !is_accused && !is_at_base {
                return Self::of_released_crash(shared, ours);
            }
        }
        // What an earlier resync gave it is only accounted for by the line that it came from.
        let is_accounted_for = state.resyncing.is_none_or(|resyncing| {
            let source = links.iter().find(|link| Some(link.tag) == resyncing.source);
            source.is_some_and(|source| {
                ours.presence(source.tag).is_none_or(|known| known.rewound <= resyncing.generation)
            })
        });
        let Some(fork) = Fork::find(ours, theirs).filter(|_| is_accounted_for) else {
            return Ok(Self::without_log());
        };

        let (own, missed) = (fork.their_changes(link, theirs)?, fork.our_changes(shared, ours)?);
        let (has_own, is_stale) = (!own.is_empty(), !missed.is_empty() || !own.is_empty());
        let mut steps: Vec<_> = own.into_iter().rev().map(|record| (Role::Undone, record)).collect();
        for held in &theirs.segments[..fork.theirs] {
            match ours.segments.iter().find(|segment| segment.point == held.point) {
                None if held.closing.is_none() => return Ok(Self::without_log()),
                Some(segment) if held.closing.is_none() || held.closing != segment.closing => {
                    let went_on = fork.theirs < theirs.segments.len();
                    let records = in_flight(shared, segment, (link, held), went_on)?;
                    steps.extend(records.into_iter().map(|record| (Role::InFlight, record)));
                }
                _ => {}
            }
        }
        steps.extend(missed.into_iter().map(|record| (Role::Missed, record)));
        let has_move = |id: u64| steps.iter().any(|(role, record)| move_id(*role, record) == Some(id));
        let resumed = state.resyncing.unwrap_or_default();
        if !resumed.moves_done.into_iter().chain(resumed.moves_begun).all(has_move) {
            return Ok(Self::without_log());
        }
        Ok(Self { steps, has_log: true, is_stale, has_own, keeps_extra: false })
    }

    /// A released member that was current until a crash, or as far as its record says.
    fn of_released_crash(shared: &Shared, ours: &History) -> Result<Self> {
        let released = ours.segments.iter().take_while(|segment| segment.point.generation == 0).count();
        let missed = Fork { ours: released, theirs: 0 }.our_changes(shared, ours)?;
        let mut steps = vec![(Role::InFlight, Record::gap())];
        let is_stale = !missed.is_empty();
        steps.extend(missed.into_iter().map(|record| (Role::Missed, record)));
        Ok(Self { steps, has_log: false, is_stale, has_own: false, keeps_extra: released > 0 })
    }
}

/// Tells a move that is repeated from the same one undone.
pub fn move_id(role: Role, record: &Record) -> Option<u64> {
    let Change::Move(moved) = &record.change else { return None };
    Some(if role == Role::Undone { !moved.id } else { moved.id })
}

/// The changes of a segment that both sides took part in, and did not close together.
fn in_flight(
    shared: &Shared,
    ours: &Segment,
    (link, theirs): (&Link, &Segment),
    went_on: bool,
) -> Result<Vec<Record>> {
    let (own, held) = (shared.log.read_from_any(ours)?, link.read_log(theirs)?);
    let is_whole = own.is_whole(ours) && held.is_whole(theirs);
    // A log that is intact has every change that any member was asked to make, until its own member dropped out.
    let is_complete = !ours.is_lossy && (!theirs.is_lossy || (!went_on && held.len <= own.len));
    let (mut longer, shorter) = if held.len > own.len { (held, own) } else { (own, held) };
    if [ours, theirs].iter().all(|segment| !segment.is_lossy && !segment.has_dropout) {
        let done = shorter.records.iter().rposition(|record| record.change == Change::Checkpoint);
        longer.records.drain(..done.unwrap_or(0).min(longer.records.len()));
    }
    longer.records.retain(|record| !(is_complete && matches!(record.change, Change::Cover(_))));
    let mut records = reliable(longer.records, true);
    records.extend((!is_whole).then(Record::gap));
    Ok(records)
}
