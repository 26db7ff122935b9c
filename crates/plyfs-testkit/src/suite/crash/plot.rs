//! Writes a seed's script.
//!
//! A script is a series of *lives*. In each, a process opens the stack, reads all of it, works, and ends in a kill,
//! a power cut or a clean unmount. Faults are set anywhere in it, and stores leave and return anywhere.

use super::Trial;
use crate::suite::random::dice::Dice;

#[derive(Clone, Copy)]
pub(super) enum Step {
    /// Opens the stack. So does any step that needs it open.
    Mount,
    Work,
    /// Makes a file of several blocks, for damage to meet.
    Populate,
    AppendToAll,
    /// Brings the stores at hand up to date, and settles.
    Resync,
    /// If every store is current, repairs all of the tree.
    Repair,
    Unmount,
    /// Ends the life, if no fault has.
    Kill,
    PowerCut,
    /// Sets a fault to strike within about so many steps of each store.
    Set(Fault, u64),
    Leave,
    /// All stores leave that this one can do without.
    Isolate(usize),
    Return(usize),
    ReturnAll,
    /// Damages one copy of a file.
    Spoil,
}

#[derive(Clone, Copy)]
pub(super) enum Fault {
    Kill,
    Failure,
    Full,
    Absence,
}

/// Every other seed keeps to one file and short lives, for the faults that take several crashes in a row.
pub(super) fn is_narrow(seed: u64) -> bool {
    seed % 2 == 1
}

pub(super) fn write(trial: &Trial, seed: u64) -> Vec<Step> {
    let spoils = seed % 8 < 5 && !trial.layout.copies().is_empty();
    let mut plot = Plot { trial, dice: Dice::new(seed), steps: Vec::new(), spoils };
    if spoils {
        plot.steps.extend([Step::Populate, Step::Populate, Step::Resync]);
    }
    for _ in 0..trial.lives {
        plot.before_work();
        plot.work(if is_narrow(seed) { 8 } else { 24 });
        plot.maybe(12, Step::Unmount);
        let end = if plot.dice.percent(55) { Step::PowerCut } else { Step::Kill };
        plot.steps.push(end);
    }
    plot.finale();
    plot.steps
}

struct Plot<'a> {
    trial: &'a Trial,
    dice: Dice,
    steps: Vec<Step>,
    spoils: bool,
}

impl Plot<'_> {
    fn maybe(&mut self, percent: u32, step: Step) {
        if self.dice.percent(percent) {
            self.steps.push(step);
        }
    }

    fn maybe_with_damage(&mut self, percent: u32, step: Step) {
        self.maybe(if self.spoils { percent } else { 0 }, step);
    }

    /// Perhaps sets a fault for a recovery or a resync.
    fn maybe_disturb(&mut self) {
        let faults = [(5, Fault::Kill), (1, Fault::Failure), (1, Fault::Full), (2, Fault::Absence)];
        let step = Step::Set(self.dice.weighted(&faults), self.dice.one_of([4, 12, 24]));
        self.maybe(25, step);
    }

    fn before_work(&mut self) {
        let several = self.trial.layout.stores() > 1;
        if several {
            (0..self.trial.layout.stores()).for_each(|store| self.maybe(70, Step::Return(store)));
            self.maybe_with_damage(60, Step::Spoil);
            self.maybe(25, Step::Leave);
            self.maybe(8, Step::Leave);
        }
        self.maybe_disturb();
        self.steps.push(Step::Mount);
        if several && self.dice.percent(60) {
            self.maybe_with_damage(50, Step::Populate);
            self.maybe_disturb();
            self.steps.push(Step::Resync);
            self.maybe_with_damage(40, Step::Repair);
            self.maybe_with_damage(60, Step::Spoil);
            self.maybe(15, Step::Leave);
        }
    }

    fn work(&mut self, calls: u64) {
        let mut steps = vec![Step::Work; self.dice.below(calls) as usize];
        let spare = (self.trial.layout.stores() - 1).clamp(1, 2);
        let faults = [(60, Fault::Kill), (25, Fault::Failure), (15, Fault::Full)];
        let absence = (if self.trial.layout.has_mirror() { 30 } else { 60 }, Fault::Absence);
        for (percent, fault) in faults.into_iter().chain(std::iter::repeat_n(absence, spare)) {
            if self.dice.percent(percent) {
                let at = self.dice.index(steps.len() * 2 / 3).unwrap_or(0);
                steps.insert(at, Step::Set(fault, self.dice.one_of([3, 8, 24])));
            }
        }
        let later = steps.split_off(self.dice.index(steps.len()).unwrap_or(0).max(steps.len() / 2));
        self.steps.extend(steps);
        if self.trial.layout.stores() > 1 && self.dice.percent(25) {
            self.steps.push(Step::ReturnAll);
            self.maybe_disturb();
            self.maybe(80, Step::Resync);
        }
        self.steps.extend(later);
    }

    /// With no more faults, every file must take a write, and every store must be complete.
    fn finale(&mut self) {
        use Step::{AppendToAll, Isolate, Kill, Mount, PowerCut, Repair, Resync, ReturnAll, Unmount};
        self.steps.extend([ReturnAll, Resync, Repair, AppendToAll, Unmount, PowerCut]);
        self.steps.extend([AppendToAll, Unmount, PowerCut]);
        if self.trial.layout.has_mirror() {
            let store = self.dice.below(self.trial.layout.stores() as u64) as usize;
            self.steps.extend([Isolate(store), Mount, Kill, ReturnAll, Resync]);
        } else {
            self.steps.push(Mount);
        }
    }
}
