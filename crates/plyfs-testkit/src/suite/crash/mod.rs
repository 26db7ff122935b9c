//! The crash suite: seeded work on a stack, cut short again and again, and held to the promises.
//!
//! A seed is a series of *lives*. Each builds the stack, reads all of it, works, and ends in a kill, a power
//! cut or a clean unmount. Faults may strike in any part of it. [`promises`] says what may then be found.

mod choose;
mod naming;
mod promises;
mod survey;
mod work;

use std::collections::BTreeSet;
use std::sync::Arc;

use plyfs_core::{Ply, Result};

use super::random::dice::Dice;
use crate::{Machine, seeds};
use choose::Open;
use promises::Promises;

const LIVES: usize = 40;

/// What a stack is put through, and what it is excused.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    /// How many stores it stands on.
    pub stores: usize,
    /// How many of them may be away at once, with no call failing for it. A store that has been away or has
    /// failed a call counts until the stack has been built and settled with all its stores.
    pub away: usize,
    /// Whether a store may also leave after a crash, before the stack has been built and settled again.
    pub away_after_crash: bool,
    /// Whether the stores have no journal, or the stack is excused as if they had none: a file with nothing synced
    /// since it was empty may then give `EIO` after a power cut.
    pub no_journal: bool,
    /// Whether such a file may also hold any bytes.
    pub arbitrary_bytes: bool,
    /// Whether a power cut may keep a later change of names and lose an earlier one, as when each of several
    /// stores decides for some. Otherwise the names must be those of one earlier moment.
    pub mixed_names: bool,
    /// Whether a store can catch up on a file that gives `EIO`. Above encryption it cannot, so while there is
    /// such a file the others are not complete, and no store leaves.
    pub copies_unreadable: bool,
    /// Whether files grow past 1 MiB, which is slower.
    pub large_files: bool,
    /// Whether single calls fail.
    pub failures: bool,
    /// Whether stores fill up.
    pub full: bool,
    /// Whether the stores ignore syncs. No stack survives that, which shows that the suite can fail.
    pub ignore_syncs: bool,
    /// How many seeds to run, unless `PLYFS_SEEDS` is set. Each has about 40 crashes.
    pub seeds: u64,
}

impl Default for Trial {
    fn default() -> Self {
        Self {
            stores: 1,
            away: 0,
            away_after_crash: false,
            no_journal: false,
            arbitrary_bytes: false,
            mixed_names: false,
            copies_unreadable: true,
            large_files: false,
            failures: true,
            full: true,
            ignore_syncs: false,
            seeds: 20,
        }
    }
}

/// What a stack has survived.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// States read and checked after a kill alone.
    pub kills: u64,
    /// States read and checked after a power cut.
    pub power_cuts: u64,
    /// States read and checked in the running stack, after a failed call or a full store.
    pub failures: u64,
    /// States of any kind that were checked while a store was away.
    pub degraded: u64,
    /// Lives that ended while the stack was being built or first read.
    pub cut_recoveries: u64,
    /// How often a file was found unreadable, as [`Trial::no_journal`] allows.
    pub unreadable: u64,
}

type Build<'a> = &'a dyn Fn(Vec<Arc<dyn Ply>>, bool) -> Result<Arc<dyn Ply>>;

/// Puts a stack through the crash suite, and panics at the first broken promise.
///
/// `build` gets the stores, and whether they are new and empty. That first call meets no fault. A later one
/// may run recovery, and may fail if a fault strikes it. A store that is away fails every call. The stack
/// must keep the owner that a node is created with, which is how the suite tells nodes apart.
pub fn survive(trial: Trial, build: impl Fn(Vec<Arc<dyn Ply>>, bool) -> Result<Arc<dyn Ply>>) -> Tally {
    let mut tally = Tally::default();
    for seed in seeds(trial.seeds) {
        let mut run = Run {
            trial,
            seed,
            tally: &mut tally,
            dice: Dice::new(seed),
            machine: Machine::new(trial.stores, !seed),
            promises: Promises::new(trial),
            open: Vec::new(),
            behind: BTreeSet::new(),
            last_end: End::Unmount,
            steps: Vec::new(),
        };
        run.all(&build);
    }
    tally
}

/// The worst that has happened since the stack was last read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    Unmount,
    Kill,
    PowerCut,
}

struct Run<'a> {
    trial: Trial,
    seed: u64,
    tally: &'a mut Tally,
    dice: Dice,
    machine: Machine,
    promises: Promises,
    open: Vec<Open>,
    /// The stores that may have missed something.
    behind: BTreeSet<usize>,
    last_end: End,
    steps: Vec<String>,
}

impl Run<'_> {
    fn all(&mut self, build: Build<'_>) {
        build(self.machine.stores(), true).and_then(|ply| ply.settle()).expect("making the stack");
        self.machine.restart();
        if self.trial.ignore_syncs {
            (0..self.trial.stores).for_each(|store| self.machine.ignore_syncs(store));
        }
        if self.trial.no_journal {
            (0..self.trial.stores).for_each(|store| self.machine.tear_emptying(store));
        }
        for _ in 0..LIVES {
            self.live(build);
        }

        self.note("without faults: append to every file, and unmount");
        (0..self.trial.stores).for_each(|store| self.machine.plug(store));
        for _ in 0..2 {
            let ply = self.boot(build).expect("no fault is set");
            self.append_to_all(&*ply).and_then(|()| self.settle(&*ply)).expect("writing after the crashes");
            self.machine.cut_power(0..self.trial.stores);
        }
    }

    fn live(&mut self, build: Build<'_>) {
        if self.last_end == End::Unmount || self.trial.away_after_crash {
            self.maybe_leave(20, None);
        }
        // With one store too many out of sight at the start, no stack could know that those left are stale.
        if self.dice.percent(15) && (self.trial.away == 0 || self.behind.len() < self.trial.away) {
            self.set_faults(12);
        } else if self.dice.percent(10) {
            self.machine.kill_after(self.dice.below(12 * self.trial.stores as u64) as u32);
        }
        let ply = self.boot(build);
        let unmounted = ply.as_deref().is_some_and(|ply| self.serve(ply).is_some());
        // First, so that closing writes nothing.
        self.machine.kill();
        self.open.clear();
        drop(ply);
        self.last_end = self.last_end.max(if unmounted { End::Unmount } else { End::Kill });

        let mut cut = BTreeSet::new();
        if self.dice.percent(55) {
            cut.extend(0..self.trial.stores);
        }
        for store in self.away() {
            if self.behind.len() > self.trial.away || self.dice.percent(50) {
                self.note(format!("store {store} comes back"));
                self.machine.plug(store);
                cut.extend(self.dice.percent(50).then_some(store));
            }
        }
        self.note(format!("== the process ends; power is cut to stores {cut:?}"));
        self.promises.crashed(!cut.is_empty());
        if !cut.is_empty() && !unmounted {
            self.last_end = End::PowerCut;
        }
        self.machine.cut_power(cut);
    }

    /// Builds the stack and checks all of it. Like the functions below, it gives `None` if the life is over.
    fn boot(&mut self, build: Build<'_>) -> Option<Arc<dyn Ply>> {
        let built = build(self.machine.stores(), false);
        let Some(ply) = self.excuse(built).filter(|ply| self.check(&**ply, true).is_some()) else {
            self.tally.cut_recoveries += 1;
            return None;
        };
        match std::mem::replace(&mut self.last_end, End::Unmount) {
            End::Unmount => {}
            End::Kill => self.tally.kills += 1,
            End::PowerCut => self.tally.power_cuts += 1,
        }
        Some(ply)
    }

    /// Works until a fault ends the life, or perhaps unmounts.
    fn serve(&mut self, ply: &dyn Ply) -> Option<()> {
        let settled = self.trial.away > 0 && self.dice.percent(50);
        if settled {
            let result = self.settle(ply);
            self.excuse(result)?;
            if self.away().is_empty() && self.machine.refusals() == 0 {
                self.behind.clear();
            }
        }
        if settled || self.trial.away_after_crash {
            (0..self.trial.away).for_each(|_| self.maybe_leave(60, Some(40)));
        }
        let calls = if self.is_narrow() { 8 } else { 24 };
        self.set_faults(3 * calls);
        for _ in 0..self.dice.below(calls) {
            let result = self.work(ply);
            if self.excuse(result).is_none() {
                self.after_failure(ply)?;
            }
            if let Some(&store) = self.away().first().filter(|_| self.dice.percent(3)) {
                self.note(format!("store {store} comes back under the running stack"));
                self.machine.plug(store);
            }
        }
        self.dice.percent(10).then_some(())?;
        self.open.clear();
        let result = self.settle(ply);
        self.excuse(result)
    }

    /// Finds out what a failed call has done.
    fn after_failure(&mut self, ply: &dyn Ply) -> Option<()> {
        // A crash before anything is read again meets other states than one after.
        (!self.machine.is_dead() && self.dice.percent(85)).then_some(())?;
        self.check(ply, false)?;
        self.tally.failures += 1;
        self.open.retain(|open| self.promises.is_named(open.id));
        if self.dice.percent(50) {
            self.note("there is room again");
            (0..self.trial.stores).for_each(|store| self.machine.make_room(store));
        }
        Some(())
    }

    /// Sets faults to strike within about so many steps for each store.
    fn set_faults(&mut self, steps: u64) {
        if self.dice.percent(60) {
            let steps = self.dice.below(steps * self.trial.stores as u64);
            self.note(format!("a kill is due after {steps} steps"));
            self.machine.kill_after(steps as u32);
        }
        let store = self.dice.below(self.trial.stores as u64) as usize;
        if self.trial.failures && self.dice.percent(20) {
            let calls = self.dice.below(2 * steps);
            self.note(format!("store {store} will fail once, after {calls} calls"));
            self.machine.fail_after(store, calls);
            self.behind.insert(store);
        } else if self.trial.full && self.dice.percent(15) {
            for store in if self.dice.percent(30) { 0..self.trial.stores } else { store..store + 1 } {
                let room = self.dice.below(steps / 8 + 1);
                self.note(format!("store {store} has room for {room} pages"));
                self.machine.fill(store, room);
                self.behind.insert(store);
            }
        }
    }

    /// Sends away a store that the stack can spare: now, or within so many steps.
    fn maybe_leave(&mut self, percent: u32, within: Option<u64>) {
        let store = self.dice.below(self.trial.stores as u64) as usize;
        let behind = self.behind.len() + usize::from(!self.behind.contains(&store));
        let unreadable = self.promises.names().values().any(|&id| self.promises.nodes[id].forfeit);
        if behind > self.trial.away
            || !self.dice.percent(percent)
            || (unreadable && !self.trial.copies_unreadable)
        {
            return;
        }
        self.behind.insert(store);
        let steps = within.map(|steps| self.dice.below(steps));
        self.note(format!("store {store} leaves after {} steps", steps.unwrap_or(0)));
        match steps {
            Some(steps) => self.machine.unplug_after(store, steps),
            None => self.machine.unplug(store),
        }
    }

    /// Every other seed keeps to one file and short lives, for the faults that take several crashes in a row.
    fn is_narrow(&self) -> bool {
        self.seed % 2 == 1
    }

    fn away(&self) -> Vec<usize> {
        (0..self.trial.stores).filter(|&store| self.machine.is_away(store)).collect()
    }

    /// Lets a call fail only if a fault explains it. What a dead process is told counts for nothing.
    #[track_caller]
    fn excuse<T>(&mut self, result: Result<T>) -> Option<T> {
        match result {
            _ if self.machine.is_dead() => self.note("  killed"),
            Ok(value) => return Some(value),
            Err(error) => {
                assert!(self.machine.refusals() > 0, "a call failed with no fault to explain it: {error}");
                self.note(format!("  failed: {error}"));
            }
        }
        None
    }

    fn note(&mut self, step: impl Into<String>) {
        self.steps.push(step.into());
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.machine.kill();
        if std::thread::panicking() {
            let steps = self.steps[self.steps.len().saturating_sub(80)..].join("\n");
            eprintln!("the last steps:\n{steps}\nrepeat with PLYFS_SEEDS={}", self.seed);
        }
    }
}
