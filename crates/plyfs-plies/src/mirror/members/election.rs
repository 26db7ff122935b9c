//! Connects to the members when a mirror is opened, and finds out which of them are current.

use std::cmp::Reverse;
use std::sync::Arc;

use plyfs_core::{Access, Errno, Error, Result, Time};

use super::{Link, Members, State, tag_of};
use crate::health::Condition;
use crate::mirror::changelog::{History, Seen};
use crate::mirror::{Nesting, Setup};

pub struct Elected {
    pub history: History,
    /// The members that a crash has set apart from the lead, and perhaps nothing else.
    pub crashed: Vec<String>,
    /// Those that have changes which the lead lacks.
    pub diverged: Vec<String>,
    /// Whether the lead would have been refused, had it not been preferred or accepted.
    pub is_forced: bool,
    /// Whether the lead holds more than its head says, until a new segment has begun.
    pub must_advance: bool,
}

struct Found {
    link: Arc<Link>,
    state: State,
}

impl Found {
    fn is_within(&self, other: &Self) -> bool {
        self.state.is_within(&other.state.history, other.link.tag)
    }

    fn is_behind(&self, other: &Self) -> bool {
        self.is_within(other) && !other.is_within(self)
    }

    fn is_whole(&self) -> bool {
        self.state.resyncing.is_none()
    }
}

fn gather(members: &Members) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    for name in members.health().into_iter().map(|health| health.name) {
        // Twice, since going without the only current member would bring back old data.
        let connect = || members.connect(&name);
        match connect().or_else(|error| if error.is(Errno::IO) { connect() } else { Err(error) }) {
            Ok((link, state)) => found.push(Found { link, state }),
            // Going on without it would make the stores diverge.
            Err(error) if error.is(Errno::PROTO) => return Err(error),
            Err(error) => members.set_condition(&name, Condition::Missing, error),
        }
    }
    Ok(found)
}

/// Says of every member that is missing why, and of the others what `present` does.
fn describe(members: &Members, present: &str) -> String {
    let describe = |health: crate::health::MemberHealth| match health.reason.as_str() {
        "" => format!("`{}` {present}", health.name),
        reason => format!("`{}` is missing ({reason})", health.name),
    };
    members.health().into_iter().map(describe).collect::<Vec<_>>().join(", and ")
}

/// Admits the current members, and says what the others are.
pub fn elect(setup: &Setup, members: &Members, seen: &Seen) -> Result<Elected> {
    let found = gather(members)?;
    let is_preferred = |one: &Found| setup.preferred.as_ref() == Some(&one.link.name);
    if let Some(name) = setup.preferred.as_ref().filter(|_| !found.iter().any(is_preferred)) {
        return Err(Error::new(
            Errno::NODEV,
            format!("`{name}` cannot be preferred: {}", describe(members, "is there")),
        ));
    }
    let is_outdone = |one: &Found| found.iter().any(|other| other.is_whole() && one.is_behind(other));
    let rank = |(index, one): &(usize, &Found)| {
        let history = &one.state.history;
        (
            one.is_whole(),
            !is_outdone(one),
            is_preferred(one),
            seen.heads.last().is_none_or(|&head| history.has(head, None)),
            (history.head().generation, one.state.released.map(|standing| standing.since)),
            Reverse((history.open().count(), history.open().any(|open| open.is_lossy))),
            one.link.vitals.is_local,
            Reverse(*index),
        )
    };
    let Some((_, lead)) = found.iter().enumerate().max_by_key(rank) else {
        return Err(Error::new(
            Errno::NODEV,
            format!("one store must be current, but {}", describe(members, "is stale")),
        ));
    };

    let is_diverged = |one: &&Found| !one.is_within(lead);
    let diverged: Vec<_> = found.iter().filter(is_diverged).map(|one| one.link.name.clone()).collect();
    if let Some(other) = diverged.first().filter(|_| setup.is_draining && setup.preferred.is_none()) {
        let message = format!("`{}` and `{other}` were changed apart from each other", lead.link.name);
        return Err(Error::new(Errno::UCLEAN, message));
    }
    let can_merge = setup.access == Access::Write && setup.nesting != Nesting::UnderCode;
    let has = |head| found.iter().any(|one| one.is_whole() && one.state.history.has(head, None));
    let is_fresh = if can_merge {
        seen.heads.iter().all(|&head| has(head))
    } else {
        seen.is_within(&lead.state.history)
    };
    let is_forced = !is_fresh || !lead.is_whole() || found.iter().any(|other| lead.is_behind(other));
    if is_forced && !setup.accepts_stale && setup.preferred.is_none() {
        let present = match () {
            () if !lead.is_whole() => "is stale, and may be half copied",
            () if !diverged.is_empty() => "has changes that another lacks",
            () => "is stale",
        };
        let message = format!(
            "no store at hand has all that the volume is known to hold: {}",
            describe(members, present)
        );
        return Err(Error::new(Errno::STALE, message));
    }

    let mut history = lead.state.history.clone();
    let must_advance = !lead.state.forks.is_empty();
    if !lead.is_whole() {
        history.cut_loose();
    }
    let mut crashed = Vec::new();
    for one in &found {
        let (name, is_alike) = (&one.link.name, one.is_within(lead) && lead.is_within(one) && one.is_whole());
        if Arc::ptr_eq(&one.link, &lead.link) || (is_alike && one.state.history.is_at_one_with(&history)) {
            members.admit(one.link.clone());
        } else if diverged.contains(name) {
            members.set_condition(name, Condition::Diverged, "it was changed apart from the others");
        } else if is_alike
            || [&one.state.history, &history].iter().any(|history| history.open().next().is_some())
        {
            members.set_condition(name, Condition::Stale, "it has not been compared since a crash");
            crashed.push(name.clone());
        } else {
            members.set_condition(name, Condition::Stale, "it has missed changes");
        }
    }
    for health in members.health().into_iter().filter(|health| health.condition != Condition::Current) {
        let time =
            history.presence(tag_of(&health.name)).map(|presence| presence.time).filter(|&time| time != 0);
        members.report(&health.name, |health| {
            health.last_current = time.map(|seconds| Time { seconds, nanos: 0 })
        });
    }
    Ok(Elected { history, crashed, diverged, is_forced, must_advance })
}
