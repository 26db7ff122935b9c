//! The merge suite: the stores of a mirror are changed apart, and come together again.
//!
//! The suite does not predict a merged tree. It knows what each store held and which changes it had seen, and
//! [`judge`] holds the result to the promises.

mod judge;
mod view;
mod work;

use std::collections::BTreeSet;

use plyfs_core::{Access, Result};

use super::random::dice::Dice;
use super::script::{Cue, Player, broken, perform};
use super::stack::{Build, Stack, Start};
use crate::{Machine, seeds};
use judge::{Change, Meeting, Side};
use view::{Version, View};

/// What the merge suite has seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Merges {
    /// Meetings of stores that each had changes that another lacked.
    pub merges: u64,
    /// Those of them that took place under a running stack.
    pub live: u64,
    /// Kills that struck a merge.
    pub kills: u64,
    /// Conflict copies that were made.
    pub conflicts: u64,
    /// Merges that needed none.
    pub clean: u64,
}

#[derive(Clone, Copy)]
enum Step {
    Work,
    /// Goes on with this store alone.
    Part(usize),
    /// Goes on with all stores but this one.
    MeetWithout(usize),
    MeetAll,
}

/// Puts a mirror of so many stores through the merge suite. At the first broken promise it panics, with a few steps
/// that break it.
///
/// The stack must keep the owner that a node is created with, and put the word `conflict` in a conflict copy's name.
pub fn merge(stores: usize, count: u64, build: impl Fn(Start) -> Result<Box<dyn Stack>>) -> Merges {
    merge_seeds(stores, seeds(count), build)
}

/// The same, with just these seeds.
pub fn merge_seeds(
    stores: usize,
    seeds: impl IntoIterator<Item = u64>,
    build: impl Fn(Start) -> Result<Box<dyn Stack>>,
) -> Merges {
    let mut tally = Merges::default();
    for seed in seeds {
        tally = perform(seed, &plot(stores, seed), || Run::new(stores, seed, &build, tally)).tally;
    }
    tally
}

fn plot(stores: usize, seed: u64) -> Vec<Step> {
    let mut dice = Dice::new(seed);
    let mut steps = vec![Step::Work; 20];
    for _ in 0..4 {
        let (first, calls) = (dice.below(stores as u64) as usize, dice.one_of([2, 5, 12]));
        for turn in first..first + stores + dice.below(3) as usize {
            steps.push(Step::Part(turn % stores));
            steps.extend((0..=dice.below(calls)).map(|_| Step::Work));
            if stores > 2 && dice.percent(35) {
                steps.push(Step::MeetWithout(dice.below(stores as u64) as usize));
                steps.extend((0..dice.below(calls)).map(|_| Step::Work));
            }
        }
        steps.push(Step::MeetAll);
        steps.extend((0..dice.below(5)).map(|_| Step::Work));
    }
    steps
}

struct Run<'a> {
    seed: u64,
    build: Build<'a>,
    tally: Merges,
    notes: Vec<String>,
    cue: Cue,
    machine: Machine,
    stack: Option<Box<dyn Stack>>,
    /// The stores that the stack is open on. They are equal.
    present: Vec<usize>,
    sides: Vec<Side>,
    changes: Vec<Change>,
    /// No change makes a version twice, so a version tells which change made it.
    versions: BTreeSet<Version>,
}

impl<'a> Run<'a> {
    fn new(stores: usize, seed: u64, build: Build<'a>, tally: Merges) -> Self {
        let machine = Machine::new(stores, seed);
        let stack = build(Start { new: true, ..Start::new(&machine, seed) }).expect("making the stack");
        Self {
            seed,
            build,
            tally,
            notes: Vec::new(),
            cue: Cue::new(seed, 0, 0),
            machine,
            stack: Some(stack),
            present: (0..stores).collect(),
            sides: vec![Side::default(); stores],
            changes: Vec::new(),
            versions: BTreeSet::new(),
        }
    }

    fn stack(&self) -> &dyn Stack {
        self.stack.as_deref().expect("it is open between steps")
    }

    fn side(&self) -> &Side {
        &self.sides[self.present[0]]
    }

    fn set_side(&mut self, side: &Side) {
        self.present.iter().for_each(|&store| self.sides[store].clone_from(side));
    }

    /// Odd seeds have a device for each store. The others have one, which is told to accept stale stores.
    fn open(&mut self, stores: &[usize], access: Access) -> Result<()> {
        for store in 0..self.sides.len() {
            if stores.contains(&store) { self.machine.plug(store) } else { self.machine.unplug(store) }
        }
        let has_own = self.seed % 2 == 1;
        let device = self.machine.device(if has_own { stores[0] } else { 0 });
        let start = Start { device, access, accepts_stale: !has_own, ..Start::new(&self.machine, self.seed) };
        self.stack = Some((self.build)(start)?);
        Ok(())
    }

    /// A store that is alone may be left by a kill. Several are settled, or they would be changed apart by their recoveries.
    fn close(&mut self) {
        if self.present.len() == 1 && self.cue.dice.percent(25) {
            self.notes.push("kill".into());
        } else {
            sure(self.stack().top().settle());
        }
        self.kill();
    }

    fn kill(&mut self) {
        self.machine.restart();
        self.stack = None;
    }

    fn part(&mut self, store: usize) {
        if self.present != [store] {
            self.close();
            self.notes.push(format!("== store {store} alone"));
            self.present = vec![store];
            sure(self.open(&[store], Access::Write));
            self.expect(&self.side().view, "a store has changed by itself");
        }
    }

    fn meet(&mut self, mut stores: Vec<usize>) {
        if stores.iter().all(|store| self.present.contains(store)) {
            return;
        }
        let is_live = self.cue.dice.percent(40) && self.present.iter().all(|store| stores.contains(store));
        let first = self.cue.dice.below(stores.len() as u64) as usize;
        stores.rotate_left(first);
        let sides: Vec<_> = stores.iter().map(|&store| self.sides[store].clone()).collect();
        let kills = self.come_together(&stores, is_live);
        self.present = stores;
        let behind = self.stack().behind();
        if behind.len() + self.present.len() > self.sides.len() {
            broken("a merge left a store behind", format!("{behind:?}"));
        }

        let view = sure(View::of(self.stack().top()));
        let meeting = Meeting::new(&sides, &view, &self.changes);
        let (conflicts, has_diverged, moves) = (meeting.judge(), meeting.has_diverged(), meeting.moves());
        self.notes.push(format!("  found {view}"));
        let mut side = Side::union(&sides, view);
        if has_diverged {
            self.record(&mut side, moves);
            self.tally.merges += 1;
            self.tally.live += u64::from(is_live);
            self.tally.kills += kills;
            self.tally.conflicts += conflicts;
            self.tally.clean += u64::from(conflicts == 0);
        }
        self.set_side(&side);
        self.compare_stores();
        self.tell_copies_apart();
    }

    /// Gives how many kills struck.
    fn come_together(&mut self, stores: &[usize], is_live: bool) -> u64 {
        if !is_live {
            self.close();
        }
        self.notes.push(format!("== stores {stores:?} meet {}", if is_live { "live" } else { "at open" }));
        let (tries, mut kills) = (self.cue.dice.one_of([0, 0, 1, 3]), 0);
        loop {
            if kills < tries {
                let within = self.cue.luck.one_of([10, 30, 100]);
                self.machine.kill_after(self.cue.luck.below(within) as u32);
            }
            stores.iter().for_each(|&store| self.machine.plug(store));
            let opened = if self.stack.is_some() { Ok(()) } else { self.open(stores, Access::Write) };
            let done = opened.and_then(|()| {
                // It may report the stores that are away.
                let _ = self.stack().resync();
                self.stack().top().settle()
            });
            if !self.machine.is_dead() {
                self.machine.spare();
                sure(done);
                return kills;
            }
            self.notes.push("  killed".into());
            self.kill();
            kills += 1;
        }
    }

    /// Reads each store alone, and opens them together again.
    fn compare_stores(&mut self) {
        let stores = self.present.clone();
        for &store in &stores {
            self.kill();
            sure(self.open(&[store], Access::Read));
            self.expect(&self.side().view, "the stores differ after a merge");
        }
        self.kill();
        sure(self.open(&stores, Access::Write));
    }

    fn expect(&self, expected: &View, promise: &'static str) {
        let found = sure(View::of(self.stack().top()));
        if found != *expected {
            broken(promise, format!("found\n{found:#}\nin place of\n{expected:#}"));
        }
    }

    fn record(&mut self, side: &mut Side, change: Change) {
        side.changes.insert(self.changes.len());
        self.changes.push(change);
        side.seen.extend(side.view.versions());
        side.seen_names.extend(side.view.0.iter().map(|entry| (entry.id, entry.place)));
        self.versions.extend(side.view.versions());
    }
}

/// No fault but a kill is ever set.
fn sure<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| broken("a call failed with no fault to explain it", error))
}

impl Player for Run<'_> {
    type Step = Step;

    fn play(&mut self, step: Step, cue: Cue) {
        self.cue = cue;
        let stores = 0..self.sides.len();
        match step {
            Step::Work => self.work(),
            Step::Part(store) => self.part(store),
            Step::MeetWithout(absent) => self.meet(stores.filter(|&store| store != absent).collect()),
            Step::MeetAll => self.meet(stores.collect()),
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
