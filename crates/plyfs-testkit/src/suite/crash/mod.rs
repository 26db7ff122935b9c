//! The crash suite: seeded work on a stack, cut short again and again, and held to the promises.
//!
//! [`plot`] writes the steps, and a [`Run`] plays them. [`promises`] says what may be found after a crash,
//! [`standing`] when the stack may refuse, and [`wounds`] what damage to one copy may cost.

mod choose;
mod faults;
mod layout;
mod life;
mod naming;
mod plot;
mod promises;
mod standing;
mod survey;
mod work;
mod wounds;

use std::rc::Rc;
use std::sync::Arc;

use plyfs_core::{Ply, Result};

use super::script::{Cue, Player, perform};
use super::stack::{Build, Stack, Start, exact_records};
use crate::{Machine, seeds};
use choose::Open;
pub use layout::Layout;
use life::{End, Life};
use plot::Step;
use promises::Promises;
use standing::Standing;
use wounds::{Effect, Wounds};

/// What a stack is put through, and what it is excused.
#[derive(Clone, Debug)]
pub struct Trial {
    /// How it stands on its stores. With a mirror in it, any stores leave at any moment, and copies are damaged.
    pub layout: Layout,
    /// Whether the stores have no journal, or the stack is excused as if they had none: a file with nothing synced
    /// since it was empty may then give `EIO` after a power cut.
    pub no_journal: bool,
    /// Whether a call that gives `ENOSPC` may drop what is unsynced, as over a store that can hold no room for it.
    pub drops_when_full: bool,
    /// Whether files grow past 1 MiB, which is slower.
    pub large_files: bool,
    /// Whether the stores ignore syncs. No stack survives that, which shows that the suite can fail.
    pub ignore_syncs: bool,
    /// How many seeds to run, unless `PLYFS_SEEDS` is set.
    pub seeds: u64,
    /// Further seeds, which have found faults.
    pub known_seeds: &'static [u64],
    /// How many crashes each has.
    pub lives: usize,
}

impl Default for Trial {
    fn default() -> Self {
        Self {
            layout: Layout::Store,
            no_journal: false,
            drops_when_full: false,
            large_files: false,
            ignore_syncs: false,
            seeds: 20,
            known_seeds: &[],
            lives: 40,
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
    /// Those of them that a crash had just left, and that the stack had no excuse to refuse.
    pub degraded_recoveries: u64,
    /// Lives that a fault ended while the stack was being built or first read.
    pub cut_recoveries: u64,
    /// Resyncs that a fault struck.
    pub cut_resyncs: u64,
    /// How often the stack did not open, since no stores at hand were known to be complete.
    pub refusals: u64,
    /// How often a file was found unreadable, as [`Trial::no_journal`] allows.
    pub unreadable: u64,
    /// Copies that were damaged.
    pub spoilt: u64,
    /// How often such a file read right after a resync, though its good copy had been away or behind.
    pub rescued: u64,
    /// How often its good copy was found in the quarantine instead.
    pub quarantined: u64,
    /// How often a damaged page was lost, since it had been written to while its good copy was away.
    pub forfeited: u64,
}

/// Puts a stack through the crash suite. At the first broken promise it panics, with a few steps that break it.
///
/// `build` gets the stores, and whether they are new and empty. That first call meets no fault. A later one
/// may run recovery, and may fail if a fault strikes it. The stack must keep the owner that a node is created
/// with, which is how the suite tells nodes apart.
pub fn survive(trial: Trial, build: impl Fn(Vec<Arc<dyn Ply>>, bool) -> Result<Arc<dyn Ply>>) -> Tally {
    survive_stack(&trial, |start| {
        let stores = (0..trial.layout.stores()).map(|index| start.stores.open(index)).collect();
        Ok(Box::new(build(stores, start.new)?))
    })
}

/// The same, for a stack whose stores fall behind and are brought up to date. Its stored files must keep their
/// owners and modes.
pub fn survive_stack(trial: &Trial, build: impl Fn(Start) -> Result<Box<dyn Stack>>) -> Tally {
    let mut tally = Tally::default();
    for seed in seeds(trial.seeds).chain(trial.known_seeds.iter().copied()) {
        tally = perform(seed, &plot::write(trial, seed), || Run::new(trial, seed, &build, tally)).tally;
    }
    tally
}

struct Run<'a> {
    trial: &'a Trial,
    seed: u64,
    build: Build<'a>,
    tally: Tally,
    notes: Vec<String>,
    cue: Cue,
    machine: Machine,
    open: Vec<Open>,
    stack: Option<Rc<dyn Stack>>,
    life: Life,
    /// The worst that has happened since the stack was last read.
    last_end: End,
    /// Whether a store has lost power since all were last equal.
    lost_power: bool,
    /// What the present call has tried to do.
    effects: Vec<Effect>,
    promises: Promises,
    standing: Standing,
    wounds: Wounds,
}

impl<'a> Run<'a> {
    fn new(trial: &'a Trial, seed: u64, build: Build<'a>, tally: Tally) -> Self {
        let mut machine = Machine::new(trial.layout.stores(), seed);
        let new = Start { new: true, ..Start::new(&machine, seed) };
        build(new).and_then(|stack| stack.top().settle()).expect("making the stack");
        machine.restart();
        for store in 0..trial.layout.stores() {
            if trial.ignore_syncs {
                machine.ignore_syncs(store);
            }
            if trial.no_journal {
                machine.tear_emptying(store);
            }
        }
        Self {
            trial,
            seed,
            build,
            tally,
            notes: Vec::new(),
            cue: Cue::new(seed, 0, 0),
            machine,
            open: Vec::new(),
            stack: None,
            life: Life::default(),
            last_end: End::Unmount,
            lost_power: false,
            effects: Vec::new(),
            promises: Promises::new(trial),
            standing: Standing::new(&trial.layout),
            wounds: Wounds::new(exact_records(seed) != Some(usize::MAX)),
        }
    }

    fn note(&mut self, step: impl Into<String>) {
        self.notes.push(step.into());
    }
}

impl Player for Run<'_> {
    type Step = Step;

    fn play(&mut self, step: Step, cue: Cue) {
        self.cue = cue;
        match step {
            Step::Kill => self.end(false),
            Step::PowerCut => self.end(true),
            _ if self.life.is_over => {}
            Step::Mount => self.with_stack(|_, _| Some(())),
            Step::Work => self.with_stack(|run, stack| run.try_work(stack, Self::work)),
            Step::Populate => self.with_stack(|run, stack| run.try_work(stack, Self::populate)),
            Step::AppendToAll => self.with_stack(|run, stack| run.try_work(stack, Self::append_to_all)),
            Step::Resync => self.with_stack(Self::resync),
            Step::Repair => self.with_stack(Self::repair),
            Step::Unmount => self.with_stack(Self::unmount),
            Step::Set(fault, within) => self.set_fault(fault, within),
            Step::Leave => self.leave(self.any_store()),
            Step::Isolate(store) => self.isolate(store),
            Step::Return(store) => self.bring_back(store),
            Step::ReturnAll => self.stores().for_each(|store| self.bring_back(store)),
            Step::Spoil => self.spoil(),
        }
    }

    fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.machine.kill();
    }
}
