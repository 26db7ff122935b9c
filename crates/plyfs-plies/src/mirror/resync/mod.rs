//! Brings a member up to date while the mirror is in use. It never writes to the current members' trees.
//!
//! The logs are [replayed](replay) into [marks], and each mark is then [visited](visit). Changes that are made
//! meanwhile add marks. The last are visited with changes held back, and then the member is current.

mod content;
mod links;
mod marks;
mod replay;
mod script;
mod target;
mod visit;

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use plyfs_core::{Access, Errno, Error, Kind, Node, Result, SetAttr, Time, Verifier, downcast, tree};

pub(super) use self::content::{Hooks, Outcome, Update};
use self::links::Twins;
pub(super) use self::marks::{Mark, Marks, Role};
pub(super) use self::replay::{doubt_move, follow};
pub(super) use self::script::Fork;
use self::script::Script;
use self::target::Target;
pub(super) use self::target::{Cursor, Entry, name_of, remove_if_empty, top_of};
pub(super) use self::visit::readable;
use self::visit::{Wanted, extent};
use super::changelog::{History, LogFiles, Path, Scope};
use super::fs::{Located, MirrorNode};
use super::members::{Link, Resyncing, State};
use super::{Shared, Tops};
use crate::faults::is_full;
use crate::health::{Condition, Progress};

/// Sweeps go on until one is this short, or there have been this many.
const SHORT: Duration = Duration::from_millis(200);
const SWEEPS_MAX: usize = 12;

struct Resync<'a> {
    tops: &'a Tops,
    shared: &'a Shared,
    /// The member whose line it follows.
    lead: Arc<Link>,
    source: Cursor,
    target: Target<'a>,
    marks: Marks,
    twins: Twins,
    verifier: Option<Box<dyn Verifier>>,
    keeps_extra: bool,
    /// Whether every entry has a mark, or gets one.
    visits_all: bool,
    is_first_sweep: bool,
    has_doubtful_moves: bool,
    progress: Cell<Progress>,
}

/// Stops the feed of changes however a resync ends.
struct Feeding<'a>(&'a Shared);

impl Drop for Feeding<'_> {
    fn drop(&mut self) {
        self.0.log.set_feeding(false);
    }
}

impl Tops {
    /// Resyncs every member that is there. One that is not is no error.
    pub(super) fn resync_all(&self) -> Result<()> {
        let mut merged = self.resyncing.lock();
        let names: Vec<_> = self.shared.members.health().into_iter().map(|health| health.name).collect();
        names.iter().map(|name| self.resync(name, &mut merged)).fold(Ok(()), Result::and)
    }

    /// A new link to a member that is not current, if it is there and may be used.
    pub(super) fn reconnect(&self, name: &str) -> Result<Option<(Arc<Link>, State)>> {
        let (members, condition) = (&self.shared.members, self.shared.members.condition(name)?);
        if condition == Condition::Current {
            return Ok(None);
        }
        self.shared.let_go();
        match (members.connect(name), condition) {
            (Ok(_), Condition::Ejected) if !members.has_been_away(name) => {}
            (Ok(connected), _) => return Ok(Some(connected)),
            (Err(_), Condition::Ejected | Condition::Failed) => {}
            (Err(error), _) => members.set_condition(name, Condition::Missing, error),
        }
        Ok(None)
    }

    /// Call with `resyncing` held. It merges the member first, if that has diverged.
    pub(super) fn resync(&self, name: &str, merged: &mut Option<usize>) -> Result<()> {
        let Some((link, state)) = self.reconnect(name)? else { return Ok(()) };
        let can_merge = self.shared.setup.nesting == super::Nesting::Top;
        if let Err(error) = self.merge(&link, &state, can_merge, merged) {
            return if error.is(Errno::UCLEAN) { Ok(()) } else { Err(error) };
        }
        self.run(&link, &state).inspect_err(|error| {
            let condition = if error.is(Errno::INTR) { Condition::Stale } else { Condition::Failed };
            if condition == Condition::Failed {
                log::warn!("cannot resync store `{name}`: {error}");
            }
            if !self.shared.members.is_current(&link) {
                self.shared.members.set_condition(name, condition, error);
            }
        })
    }

    fn run(&self, link: &Arc<Link>, state: &State) -> Result<()> {
        let (shared, members) = (&*self.shared, &self.shared.members);
        members.probe_all()?;
        let verifier = shared.verifier().map(Verifier::with_notes).transpose()?;
        members.report(&link.name, |health| (health.condition, health.copied) = (Condition::CatchingUp, 0));
        let logs = shared.log.hold();
        if shared.log.history().head().generation == 0 {
            // A released state says too little for another member's to refer to it.
            shared.log.advance(|_| {})?;
        }
        let (ours, lead, _feeding) = {
            let _frozen = shared.gate.freeze();
            shared.log.set_feeding(true);
            (shared.log.history(), members.current()[0].clone(), Feeding(shared))
        };
        let Script { steps, has_log, is_stale, has_own, keeps_extra } =
            Script::write(shared, &ours, link, state)?;
        drop(logs);

        let (earlier, generation) = (state.resyncing.filter(|_| has_log), ours.head().generation);
        let resyncing =
            Resyncing { source: has_log.then_some(lead.tag), generation, ..earlier.unwrap_or_default() };
        let history = if state.released.is_some() || !state.forks.is_empty() {
            ours.unrelated()
        } else {
            state.history.clone()
        };
        let mut resync = Resync {
            tops: self,
            shared,
            lead,
            source: Cursor::default(),
            target: Target::new(shared, link, history, resyncing),
            marks: Marks::default(),
            twins: Twins::default(),
            verifier,
            keeps_extra,
            visits_all: false,
            is_first_sweep: true,
            has_doubtful_moves: false,
            progress: Cell::default(),
        };
        resync.marks.is_resumed = state.resyncing.is_some();
        if is_stale {
            // Then it is not believed on another device either.
            resync.target.disturb()?;
        }
        resync.replay(steps, earlier.unwrap_or_default())?;
        resync.visits_all = Path::tops().iter().all(|top| resync.marks.doubt_at(top) == Some(Scope::Tree));
        resync.catch_up(link, state, has_own)
    }
}

impl Resync<'_> {
    fn go_on(&self) -> Result<()> {
        self.shared.keeper.go_on()?;
        if self.shared.members.is_current(&self.lead) {
            Ok(())
        } else {
            Err(Error::new(Errno::INTR, "its source has dropped out"))
        }
    }

    fn advance(&self, compared: u64, written: u64) -> Result<()> {
        let Progress { done, total } = self.progress.get();
        let done = done.saturating_add(compared);
        self.progress.set(Progress { done, total: total.max(done) });
        let progress = Some(self.progress.get());
        self.shared.members.report(&self.target.link.name, |health| {
            (health.progress, health.copied) = (progress, health.copied + written)
        });
        self.go_on()
    }

    fn find_source(&self, path: &Path) -> Result<Option<Located>> {
        let entry = self.source.find(path, |_| Ok(self.tops.top(path).clone()))?;
        entry
            .map(|Entry { found, .. }| Ok((downcast::<MirrorNode>(&*found.node)?.arc(), found.attr)))
            .transpose()
    }

    /// Adds up what there is to compare. It is only shown, so entries that move meanwhile do not matter.
    fn estimate(&self) -> Result<u64> {
        let (mut total, mut tree) = (0u64, None);
        let mut pending: Vec<(Arc<dyn Node>, Scope)> = Vec::new();
        for (path, mark) in self.marks.iter().filter(|(_, mark)| mark.has_content()) {
            self.go_on()?;
            if tree.is_some_and(|tree| path.is_within(tree)) {
                continue;
            }
            match (self.find_source(path).ok().flatten(), mark.doubt) {
                (Some((_, attr)), _) if attr.kind == Kind::File => {
                    total = total.saturating_add(extent(mark, attr.size))
                }
                (Some((node, _)), Some(scope)) if node.kind == Kind::Directory && scope > Scope::Entry => {
                    tree = tree.filter(|_| scope != Scope::Tree).or((scope == Scope::Tree).then_some(path));
                    pending.push((node, scope));
                }
                _ => {}
            }
        }
        while let Some((directory, scope)) = pending.pop() {
            for found in directory
                .list()
                .unwrap_or_default()
                .iter()
                .filter_map(|entry| directory.lookup(&entry.name).ok())
            {
                self.go_on()?;
                match found.attr.kind {
                    Kind::File => total = total.saturating_add(found.attr.size),
                    Kind::Directory if scope == Scope::Tree => pending.push((found.node, scope)),
                    _ => {}
                }
            }
        }
        Ok(total)
    }

    fn take_fed(&mut self) -> Result<()> {
        let fed = self.shared.log.take_fed();
        self.replay(fed.into_iter().map(|record| (Role::Missed, record)).collect(), Resyncing::default())
    }

    /// The next mark, and what the current members have there at a moment when the marks are up to date.
    fn next(&mut self, after: Option<&Path>) -> Result<Option<(Path, Mark, Option<Wanted>)>> {
        let _names = self.shared.gate.hold_names();
        self.take_fed()?;
        let frozen = self.shared.gate.freeze();
        self.take_fed()?;
        let Some((path, mark)) = self.marks.pop_after(after) else { return Ok(None) };
        let Some((node, attr)) = self.find_source(&path)? else { return Ok(Some((path, mark, None))) };
        let changes = node.order.read().changes;
        let is_known = attr.kind != Kind::Directory && attr.links > 1 && node.knows_names(attr.links);
        let names = is_known.then(|| node.places().iter().filter_map(|place| place.path()).collect());
        drop(frozen);
        let is_listed = attr.kind == Kind::Directory && mark.doubt > Some(Scope::Entry);
        let entries = match is_listed.then(|| node.list()) {
            Some(Err(error)) if error.is(Errno::STALE) && node.path().is_none() => Vec::new(),
            listed => listed.map_or(Ok(None), tree::optional)?.unwrap_or_default(),
        };
        Ok(Some((path, mark, Some(Wanted { node, attr, changes, entries, names }))))
    }

    /// Visits the marks in order. A lack of room is only reported at the end, since what is still to be deleted may
    /// free it.
    fn sweep(&mut self) -> Result<()> {
        let (mut after, mut room) = (None, Ok(()));
        while let Some((path, mark, wanted)) = self.next(after.as_ref())? {
            self.go_on()?;
            if let Err(error) = self.visit(&path, &mark, wanted.as_ref()) {
                let has_gone = wanted.is_some_and(|wanted| wanted.node.path().is_none());
                if is_full(&error) {
                    room = Err(error);
                } else if !error.is(Errno::AGAIN) && !has_gone {
                    return Err(error);
                }
                // It may have been begun, so next time all of it is compared.
                self.marks.add(&path, &Mark { is_unsure: mark.has_content(), ..mark });
            }
            after = Some(path);
        }
        room
    }

    fn catch_up(&mut self, link: &Arc<Link>, state: &State, has_own: bool) -> Result<()> {
        let shared = self.shared;
        {
            let _names = shared.gate.hold_names();
            self.take_fed().and_then(|()| self.guess_moves())?;
        }
        self.progress.set(Progress { done: 0, total: self.estimate()? });
        self.advance(0, 0)?;
        self.sweep().or_else(|error| if is_full(&error) { self.sweep() } else { Err(error) })?;
        self.is_first_sweep = false;
        // A store syncs only what this process has changed, and a killed one may have left more.
        let touch = SetAttr { mtime: Some(Time::NOW), ..SetAttr::default() };
        crate::faults::if_supported(link.ply.private(Access::Write)?.set_attr(&touch))?;
        for round in 0..SWEEPS_MAX {
            link.ply.settle()?;
            if round == 0 {
                // So that little is left to sync while changes wait.
                shared.members.each_at_once(|link| link.ply.settle())?;
            }
            let started = Instant::now();
            self.sweep()?;
            if started.elapsed() < SHORT {
                break;
            }
        }
        let (_logs, _names, _frozen) = (shared.log.hold(), shared.gate.hold_names(), shared.gate.freeze());
        self.take_fed()?;
        while !self.marks.is_empty() {
            self.sweep()?;
        }
        shared.settle()?;
        shared.members.probe_all()?;
        self.go_on()?;
        self.admit(link, &state.history, has_own)
    }

    /// Makes the member current. Call with every segment closed, and changes held back.
    fn admit(&self, link: &Arc<Link>, earlier: &History, has_own: bool) -> Result<()> {
        // First, so that no logs are joined across the point that it is about to have.
        self.shared.log.amend(|history| history.presence_mut(link.tag).took_part = history.head().generation);
        self.shared.log.trim()?;
        let (Shared { members, log, setup, .. }, mut history) = (self.shared, self.shared.log.history());
        let (generation, tags): (_, Vec<_>) =
            (history.head().generation, members.current().iter().map(|link| link.tag).collect());
        let admitted = |history: &mut History| {
            tags.iter().chain([&link.tag]).for_each(|&tag| history.settled(tag, generation));
            if has_own {
                history.presence_mut(link.tag).rewound = generation;
            }
        };
        admitted(&mut history);
        history.prune(&members.tags());
        // The logs that other members are still to get.
        for segment in history.segments.iter().filter(|segment| !earlier.segments.contains(segment)) {
            let from = tree::optional(LogFiles::of(&*self.lead.ply, setup.level, Access::Read))?;
            from.map_or(Ok(()), |from| {
                LogFiles::of(&*link.ply, setup.level, Access::Write)?.copy_from(&from, segment.file)
            })?;
        }
        link.ply.settle()?;
        link.save(&history, None)?;
        members.admit(link.clone());
        log::info!("store `{}` is current again", link.name);
        log.amend(admitted);
        log.trim()?;
        // A member that is a mirror itself has just been changed again.
        members.each_at_once(|link| link.ply.settle())
    }
}
