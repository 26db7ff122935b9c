//! Keeping the members of a group level. The group copies and deletes, and the tree says what.
//!
//! Commits record which packs have been deleted, and a checkpoint which commits it replaces. So whatever a member
//! brings back, from an absence or from a backup, is known to be needed, known to be dead, or left alone.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use plyfs_core::{Errno, Error, Finding, Inspect, Result};

use super::Shared;
use super::checkpoint::Folds;
use super::full::RESERVE;
use crate::SIZES;
use crate::history::{self, Listing};
use crate::store::Area;
use crate::store::group::{Group, Survey, Verdict};
use crate::tree::Stage;
use crate::vault::{Entry, Label};

/// How often a writer asks whether a member has returned.
pub const LOOKOUT: Duration = Duration::from_secs(1);
/// After a resync that has left the same members behind, the next waits so long, or ten times what that has taken.
const PAUSE: Duration = Duration::from_secs(30);
/// Closing waits so long for a resync.
const CLOSING: Duration = Duration::from_secs(10);
/// A member may miss changes while it is resynced.
const PASSES: usize = 3;

#[derive(Default)]
pub struct Resyncs {
    /// Held throughout one.
    running: Mutex<()>,
    last: Mutex<Option<Outcome>>,
    /// When the one under way has to stop.
    deadline: Mutex<Option<Instant>>,
}

struct Outcome {
    /// The members that it has tried, and left behind.
    left: Vec<String>,
    took: Duration,
    ended: Instant,
}

impl Folds {
    /// Whether a checkpoint that is whole has replaced it.
    fn has_replaced(&self, entry: Entry) -> bool {
        let place = (entry.writer, entry.number);
        self.folded.covers(place.0, place.1) && (entry.slot == 0 || !self.sources.contains(&place))
    }
}

impl Shared {
    /// The group, unless that only passes calls on.
    pub(super) fn group(&self) -> Option<&Arc<Group>> {
        self.options.group.as_ref().filter(|group| !group.is_lone())
    }

    /// Whether no member is away, so that what cannot be read is lost, and what is not listed does not exist.
    pub(super) fn sees_all(&self) -> bool {
        self.options.group.as_ref().is_none_or(|group| group.is_whole())
    }

    /// Has the group mark the members whose last listings lack some of the history.
    pub(super) fn note_lag(&self, looks_again: bool) {
        let Some(group) = self.group() else { return };
        let note = || {
            let (ledger, state) = (self.ledger.lock(), self.state.lock());
            let is_needed = |entry: Entry| {
                state.chains.covers(entry.writer, entry.number) && !ledger.folds.has_replaced(entry)
            };
            group.note_lag(&|label| matches!(label, Label::Log(_, entry) if is_needed(entry)))
        };
        if note() && looks_again && group.patiently(|| Listing::read(&self.vault, self.area())).is_ok() {
            note();
        }
    }

    pub(super) fn resync_if_due(self: &Arc<Self>) {
        let Some((doubtful, is_stale)) = self.group().map(|group| group.unsynced()) else { return };
        let is_early = self.resyncs.last.lock().as_ref().is_some_and(|last| {
            let is_tried = doubtful.iter().all(|name| last.left.contains(name));
            let pause = if is_tried || !is_stale { 10 * last.took } else { Duration::ZERO };
            last.ended.elapsed() < if is_tried { pause.max(PAUSE) } else { pause }
        });
        if doubtful.is_empty() || is_early || self.resyncs.running.is_locked() || self.resyncer.has_backlog()
        {
            return;
        }
        let shared = self.clone();
        self.resyncer.run(move || match shared.resync() {
            Err(error) if !error.is(Errno::CANCELED) && !error.is_outage() => {
                log::warn!("a store was not resynced: {error}")
            }
            _ => {}
        });
    }

    /// Gives a resync a little time if a member is known to be behind, and then ends it.
    pub(super) fn finish_resync(self: &Arc<Self>) {
        let Some(group) = self.group().filter(|_| self.is_writer()) else { return };
        group.flush();
        let is_wanted = group.unsynced().1 && self.options.background;
        *self.resyncs.deadline.lock() =
            Some(Instant::now() + if is_wanted { CLOSING } else { Duration::ZERO });
        if self.resyncs.running.try_lock_for(CLOSING).is_some() && is_wanted && group.unsynced().1 {
            // The status says who stays behind.
            let _ = self.resync();
        }
    }

    fn go_on_resyncing(&self) -> Result<()> {
        match self.resyncs.deadline.lock().is_some_and(|deadline| deadline <= Instant::now()) {
            true => Err(Error::new(Errno::CANCELED, "the volume is being closed")),
            false => Ok(()),
        }
    }

    pub(super) fn resync(self: &Arc<Self>) -> Result<()> {
        let Some(group) = self.group() else { return Ok(()) };
        let (_alone, start) = (self.resyncs.running.lock(), Instant::now());
        let (mut outcome, mut left) = (Ok(()), group.unsynced().0);
        for _ in 0..PASSES {
            outcome =
                self.go_on_resyncing().and_then(|()| self.state.lock().check_writable()).and_then(|()| {
                    group.flush();
                    self.survey(group, false)?.resync(&|| self.go_on_resyncing())
                });
            if outcome.is_err() || group.unsynced().0.is_empty() {
                break;
            }
        }
        if outcome.is_ok() && group.is_whole() {
            self.dismiss_late_chains();
        }
        let behind = group.behind();
        left.retain(|name| behind.contains(name));
        *self.resyncs.last.lock() = Some(Outcome { left, took: start.elapsed(), ended: Instant::now() });
        outcome
    }

    /// Reads every member's shards.
    pub(super) fn scrub(self: &Arc<Self>, how: Inspect) -> Result<Vec<Finding>> {
        let Some(group) = self.group() else { return Ok(Vec::new()) };
        group.flush();
        let findings = self.survey(group, true)?.scrub(how)?;
        if how == Inspect::Repair {
            // The status says who stays behind.
            let _ = self.resync();
        }
        Ok(findings)
    }

    /// How many objects the tree waits for, needs and cannot list, or may yet get the other shards of.
    pub(super) fn outstanding(&self) -> Result<usize> {
        let (mut partial, listed) = (HashSet::new(), self.vault.inventory(Area::Flat)?);
        if let Some(group) = self.group() {
            partial.extend(group.survey(self.area())?.partial());
        }
        let (ledger, listed) = (self.ledger.lock(), HashSet::<Label>::from_iter(listed));
        let state = self.state.lock();
        let owners = state.pack_owners();
        let is_over =
            |writer| writer == self.writer || state.chains.get(writer).is_some_and(|it| it.is_over());
        partial.retain(|label| match *label {
            Label::Pack(_, number) => {
                !state.tree.packs.contains_key(&number) && !owners.of(number).is_some_and(is_over)
            }
            Label::Log(_, entry) => !is_over(entry.writer) && !ledger.folds.has_replaced(entry),
            _ => false,
        });
        let needed =
            state.tree.packs.iter().filter(|(_, pack)| pack.stage == Stage::Committed && pack.live > 0);
        let unlisted = needed.filter(|&(&number, pack)| {
            state.carried_pack(number).is_none() && !listed.contains(&Label::Pack(pack.id, number))
        });
        Ok(partial.len() + unlisted.count() + state.waiting.values().sum::<usize>())
    }

    /// The members are listed first, so the tree has heard of every commit that can name what they hold.
    fn survey(self: &Arc<Self>, group: &Group, judges_all: bool) -> Result<Survey> {
        let mut survey = group.survey(self.area())?;
        if survey.is_level() && survey.is_whole() && !judges_all {
            return Ok(survey);
        }
        self.go_on_resyncing()?;
        match group.patiently(|| self.follow()) {
            // It cannot merge until there is room, or a pause in the writing.
            Err(error)
                if judges_all
                    && (error.is(Errno::AGAIN) || error.is(Errno::NOSPC) || error.is(Errno::ROFS)) => {}
            followed => followed?,
        }
        self.read_new_checkpoints()?;
        // A pack that compaction has stored is in the tree before this is free.
        let _tidying = self.tidying.lock();
        let (ledger, is_reserved, is_whole) =
            (self.ledger.lock(), *self.reserve.lock() == 0, survey.is_whole());
        let state = self.state.lock();
        let (owners, keeps_dead) = (state.pack_owners(), state.keeps_dead_packs(self.writer));
        // The stores must have what has replaced an object, and the tree all that may need it.
        let is_known =
            |entry: Entry| entry.writer == self.writer || state.chains.covers(entry.writer, entry.number);
        let may_delete = self.options.spool.as_ref().is_none_or(|spool| spool.is_drained());
        let knows_all = state.waiting.is_empty() && survey.fronts().all(is_known);
        let unnamed = |writer: Option<u64>| {
            let is_over =
                |writer| writer == self.writer || state.chains.get(writer).is_some_and(|it| it.is_over());
            if may_delete && knows_all && writer.is_some_and(is_over) {
                Verdict::Delete
            } else {
                Verdict::Leave
            }
        };
        let needed = state
            .tree
            .packs
            .iter()
            .filter(|(_, pack)| pack.stage == Stage::Committed && pack.dead_since.is_none());
        survey.expect(
            needed.filter(|_| may_delete && !is_whole).map(|(&number, pack)| Label::Pack(pack.id, number)),
        );
        survey.judge(|label| match label {
            Label::Root(_) => Verdict::Keep(SIZES[0]),
            Label::Reserve(index) if is_reserved => {
                Verdict::Keep(RESERVE.get(index as usize).copied().unwrap_or(0))
            }
            Label::Pack(id, number) => match state.tree.packs.get(&number).filter(|pack| pack.id == id) {
                // A scrub would never catch up with a writer that keeps rewriting a file.
                Some(pack) if judges_all && pack.live == 0 && !keeps_dead => Verdict::Leave,
                Some(pack) if pack.dead_since.is_none() || keeps_dead => {
                    Verdict::Keep(pack.size(self.vault.sizes) as usize)
                }
                Some(_) => Verdict::Leave,
                None => unnamed(owners.of(number)),
            },
            Label::Log(_, entry) if ledger.folds.has_replaced(entry) => {
                if may_delete {
                    Verdict::Delete
                } else {
                    Verdict::Leave
                }
            }
            Label::Log(_, entry) if state.chains.covers(entry.writer, entry.number) => {
                Verdict::Keep(SIZES[0])
            }
            Label::Log(_, entry) if entry.writer == self.writer => Verdict::Keep(SIZES[0]),
            // The start of a commit that its writer did not live to finish.
            Label::Log(_, entry) if is_whole => unnamed(Some(entry.writer)),
            _ => Verdict::Leave,
        });
        Ok(survey)
    }

    /// Another writer's checkpoint is not read while its commits lead as far. But only it says what it has replaced.
    fn read_new_checkpoints(&self) -> Result<()> {
        let ledger = self.ledger.lock();
        let (chains, folds) = (self.state.lock().chains.numbers(), &ledger.folds);
        let is_new = |&(writer, number): &(u64, u32)| {
            chains.covers(writer, number) && !folds.folded.covers(writer, number)
        };
        let new = folds.listed.checkpoints().into_iter().filter(is_new);
        let new: Vec<_> = new.filter(|&it| folds.listed.has(it, 1) && folds.listed.has(it, 2)).collect();
        drop(ledger);
        for place @ (writer, number) in new {
            let entry = Entry { writer, number, slot: 2, part: 0 };
            if let Ok(Some(read)) =
                history::with_damage(history::Checkpoint::read(&self.vault, self.area(), entry))?
            {
                self.ledger.lock().folds.add_source(place, &read.chains.numbers());
            }
        }
        Ok(())
    }
}
