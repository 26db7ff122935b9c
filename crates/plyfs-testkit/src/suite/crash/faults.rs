//! The steps that set faults, and take stores away and bring them back.

use std::ops::Range;

use super::Run;
use super::layout::Set;
use super::life::End;
use super::plot::Fault;
use crate::suite::script::mix;

impl Run<'_> {
    pub(super) fn stores(&self) -> Range<usize> {
        0..self.trial.layout.stores()
    }

    pub(super) fn any_store(&self) -> usize {
        self.cue.salt as usize % self.stores().len()
    }

    pub(super) fn those(&self, test: impl Fn(usize) -> bool) -> Set {
        self.stores().map(|store| Set::from(test(store)) << store).sum()
    }

    pub(super) fn away(&self) -> Set {
        self.those(|store| self.machine.is_away(store))
    }

    /// The stores that have lost power, and that the process has not opened since.
    pub(super) fn severed(&self) -> Set {
        self.those(|store| self.machine.ports().is_severed(store))
    }

    /// The stores that a stack cannot rely on now.
    pub(super) fn ailing(&self) -> Set {
        self.away() | self.severed() | self.those(|store| self.machine.is_filled(store))
    }

    pub(super) fn set_fault(&mut self, fault: Fault, within: u64) {
        let (store, stores) = (self.any_store(), self.stores());
        match fault {
            Fault::Kill => {
                let steps = self.cue.luck.below(within * stores.len() as u64);
                self.note(format!("a kill is due after {steps} steps"));
                self.machine.kill_after(steps as u32);
            }
            Fault::Failure => {
                let calls = self.cue.luck.below(4 * within);
                self.note(format!("store {store} will fail once, after {calls} calls"));
                self.machine.fail_after(store, calls);
            }
            Fault::Full => {
                for store in if self.cue.dice.percent(30) { stores } else { store..store + 1 } {
                    let room = self.cue.luck.below(within / 3 + 1);
                    self.note(format!("store {store} has room for {room} pages"));
                    self.machine.fill(store, room);
                }
            }
            Fault::Absence if self.may_leave(store) => {
                let steps = self.cue.luck.below(within);
                self.note(format!("store {store} leaves after {steps} steps"));
                self.machine.unplug_after(store, steps);
            }
            Fault::Absence => {}
        }
    }

    fn may_leave(&self, store: usize) -> bool {
        self.trial.layout.has_mirror() && !self.machine.is_away(store)
    }

    pub(super) fn leave(&mut self, store: usize) {
        if self.may_leave(store) {
            self.note(format!("store {store} leaves"));
            self.machine.unplug(store);
            if self.life.has_begun {
                self.life.troubled |= 1 << store;
                self.wounds.disturbed();
            }
        }
    }

    pub(super) fn isolate(&mut self, kept: usize) {
        for store in self.stores().filter(|&store| store != kept) {
            if self.standing.must_serve(!(self.away() | 1 << store)) {
                self.leave(store);
            }
        }
    }

    pub(super) fn bring_back(&mut self, store: usize) {
        if !self.machine.is_away(store) {
            return;
        }
        let is_spare = !self.life.stumbled && self.standing.must_serve(!self.life.troubled);
        let may_lose = !self.life.has_begun || is_spare;
        if may_lose && mix(self.cue.salt, store as u64).is_multiple_of(2) {
            self.note(format!("store {store} returns, after a power cut of its own"));
            self.cut_power(store);
            if self.life.has_begun {
                self.life.lost_power = true;
            } else {
                self.promises.crashed(true);
                self.lost_power = true;
            }
        } else {
            self.note(format!("store {store} returns"));
        }
        self.machine.plug(store);
    }

    pub(super) fn cut_power(&mut self, store: usize) {
        self.machine.reseed(self.cue.luck.below(u64::MAX));
        self.machine.power_cycle(store);
        self.lost_power = true;
        self.wounds.disturbed();
        if self.last_end == End::Kill {
            self.last_end = End::PowerCut;
        }
    }
}
