//! One process: it opens the stack, tends it, and ends. Every call to the stack passes through [`Run::attempt`].

use std::rc::Rc;

use plyfs_core::{Errno, Inspect, Ply, Result};

use super::Run;
use super::layout::Set;
use super::standing::{Activity, Presence};
use super::survey::{Depth, inspect_all};
use super::wounds::Effect;
use crate::suite::script::broken;
use crate::suite::stack::{Stack, Start};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum End {
    Unmount,
    Kill,
    PowerCut,
}

#[derive(Default)]
pub(super) struct Life {
    pub has_begun: bool,
    pub is_over: bool,
    unmounted: bool,
    /// The stores that have been away or have failed since the last resync began.
    pub troubled: Set,
    /// At some moment, no stores at hand were known to be complete. The stack may fail until it is opened again.
    pub stumbled: bool,
    /// A store has lost power under this process.
    pub lost_power: bool,
}

impl Run<'_> {
    /// Runs a step on the open stack. Like the functions below, the step gives `None` if the life is over.
    pub(super) fn with_stack(&mut self, step: impl FnOnce(&mut Self, &dyn Stack) -> Option<()>) {
        let stack = self.stack.clone().or_else(|| self.mount());
        let goes_on = stack.as_deref().and_then(|stack| step(self, stack)).is_some();
        // If the store that lost power was the one to rely on, the process has lost unsynced changes too.
        if !goes_on || (self.life.stumbled && self.life.lost_power) {
            self.stop();
        }
    }

    fn mount(&mut self) -> Option<Rc<dyn Stack>> {
        self.note("open the stack");
        (self.life.has_begun, self.life.troubled) = (true, self.ailing());
        let (start, demanded) =
            (Start::new(&self.machine, self.seed), self.standing.must_serve(!self.ailing()));
        let built = self.attempt(Activity::Open, |run| (run.build)(start).map(Rc::from));
        self.stack.clone_from(&built);
        // A stack may rightly call it damage that a store is missing, or has failed.
        let depth = if self.life.troubled == 0 { Depth::Inspect } else { Depth::Read };
        let Some(stack) = built.filter(|stack| self.check(stack.top(), depth).is_some()) else {
            let is_cut = self.machine.is_dead() || demanded;
            *if is_cut { &mut self.tally.cut_recoveries } else { &mut self.tally.refusals } += 1;
            return None;
        };
        let last_end = std::mem::replace(&mut self.last_end, End::Unmount);
        self.tally.kills += u64::from(last_end == End::Kill);
        self.tally.power_cuts += u64::from(last_end == End::PowerCut);
        self.tally.degraded_recoveries += u64::from(last_end != End::Unmount && demanded && self.away() != 0);
        Some(stack)
    }

    pub(super) fn try_work(
        &mut self,
        stack: &dyn Stack,
        work: fn(&mut Self, &dyn Ply) -> Result<()>,
    ) -> Option<()> {
        self.attempt(Activity::Work, |run| work(run, stack.top())).or_else(|| self.after_failure(stack))
    }

    /// Finds out what a failed call has done.
    fn after_failure(&mut self, stack: &dyn Stack) -> Option<()> {
        // A crash before anything is read again meets other states than one after.
        (!self.machine.is_dead() && self.cue.luck.percent(85)).then_some(())?;
        self.check(stack.top(), Depth::Read)?;
        self.tally.failures += 1;
        if self.those(|store| self.machine.is_filled(store)) != 0 && self.cue.luck.percent(50) {
            self.note("  there is room again");
            self.stores().for_each(|store| self.machine.make_room(store));
        }
        Some(())
    }

    pub(super) fn resync(&mut self, stack: &dyn Stack) -> Option<()> {
        self.note("resync");
        // A stack may only now notice that what it holds of a store is dead.
        let rounds = if self.severed() == 0 { 1 } else { 2 };
        let (mut outcome, mut behind) = (Ok(()), Vec::new());
        for _ in 0..rounds {
            if !self.life.stumbled {
                self.life.troubled = self.ailing();
            }
            let troubled = self.life.troubled;
            let done = self.attempt(Activity::Resync, |run| {
                // A store that fails just stays behind.
                outcome = stack.resync();
                run.settle(stack.top()).inspect(|()| behind = stack.behind())
            });
            self.tally.cut_resyncs += u64::from(self.machine.is_dead() || self.life.troubled != troubled);
            if done.is_none() {
                return self.after_failure(stack);
            }
        }
        if !self.is_whole() {
            return if self.wounds.is_empty() { Some(()) } else { self.check(stack.top(), Depth::Read) };
        }
        if !behind.is_empty() {
            broken("a resync left a store behind", format!("{behind:?}, and gave {outcome:?}"));
        }
        if !self.wounds.is_empty() {
            // While a file is open, an encrypt ply keeps what it found when it opened it.
            self.attempt(Activity::Work, |run| {
                run.open.retain(|open| !run.wounds.is_exposed(open.id));
                Ok(())
            })?;
            let depth = if self.is_whole() { Depth::Account } else { Depth::Read };
            self.check(stack.top(), depth)?;
        }
        if self.is_whole() {
            (self.lost_power, self.life.lost_power) = (false, false);
            self.promises.all_equal();
            self.wounds.all_equal();
        }
        Some(())
    }

    pub(super) fn repair(&mut self, stack: &dyn Stack) -> Option<()> {
        if !self.is_whole() || self.wounds.is_empty() || self.wounds.any_exposed() {
            return Some(());
        }
        self.try_work(stack, Self::remove_written_off)?;
        self.note("repair");
        let ply = stack.top();
        let left = self.attempt(Activity::Work, |run| {
            run.effects.push(Effect::Inspected);
            inspect_all(&*ply.root(), Inspect::Repair)?;
            run.settle(ply)?;
            inspect_all(&*ply.root(), Inspect::Look)
        });
        let Some(left) = left else { return self.after_failure(stack) };
        if self.is_whole() && !self.promises.has_written_off() {
            let left: Vec<_> = left.iter().filter(|(id, _)| !self.promises.node(*id).forfeit).collect();
            if !left.is_empty() {
                broken("a repair left damage", format!("{left:?}"));
            }
            self.wounds.clear();
        }
        self.check(ply, Depth::Read)
    }

    pub(super) fn unmount(&mut self, stack: &dyn Stack) -> Option<()> {
        self.note("unmount");
        self.open.clear();
        self.attempt(Activity::Work, |run| run.settle(stack.top()))?;
        self.life.unmounted = true;
        None
    }

    fn stop(&mut self) {
        // First, so that closing writes nothing.
        self.machine.kill();
        self.open.clear();
        (self.stack, self.life.is_over) = (None, true);
    }

    pub(super) fn end(&mut self, power_cut: bool) {
        self.stop();
        if self.life.has_begun && !(self.life.unmounted && self.is_whole()) {
            self.standing.crashed();
        }
        if self.life.has_begun && !self.life.unmounted {
            self.last_end = self.last_end.max(End::Kill);
        }
        self.life = Life::default();
        self.note(if power_cut { "== power cut" } else { "== the process ends" });
        self.machine.restart();
        if power_cut {
            self.stores().for_each(|store| self.cut_power(store));
        }
        self.promises.crashed(self.lost_power);
        self.lost_power &= self.trial.layout.has_mirror();
    }

    fn is_whole(&self) -> bool {
        self.life.troubled == 0 && !self.life.stumbled && self.standing.is_whole()
    }

    /// Makes calls to the stack, and lets them fail only if the model can say why. What a dead process is told
    /// counts for nothing.
    pub(super) fn attempt<T>(
        &mut self,
        activity: Activity,
        calls: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Option<T> {
        let reachable = !self.away();
        let refusals: Vec<_> = self.stores().map(|store| self.machine.refusals_of(store)).collect();
        let result = calls(self);
        let failed = self.those(|store| self.machine.refusals_of(store) > refusals[store]);
        if (failed | self.ailing()) & reachable != 0 {
            self.wounds.disturbed();
        }
        self.life.troubled |= failed | self.ailing();
        let effects = std::mem::take(&mut self.effects);
        self.life.troubled |= self.hampered(&effects, reachable);
        let stores = Presence { steady: !self.life.troubled, reachable };
        let finished = result.is_ok() && !self.machine.is_dead();

        let changed = finished && effects.contains(&Effect::Stored);
        if changed || (finished && effects.contains(&Effect::Surveyed)) {
            if !self.standing.may_serve(reachable) {
                broken("a stale store was served", "every store at hand has missed an acknowledged change");
            }
            self.standing.served(reachable);
        }
        self.standing.pass(activity, stores, finished && !self.life.stumbled);
        if changed {
            self.standing.changed(stores);
        }
        self.life.stumbled |= !self.standing.must_serve(stores.steady);
        self.account_for(&effects, stores.steady);

        match result {
            _ if self.machine.is_dead() => self.note("  killed"),
            Ok(value) => return Some(value),
            Err(error) => {
                self.note(format!("  failed: {error}"));
                if self.trial.drops_when_full && error.is(Errno::NOSPC) {
                    self.promises.crashed(false);
                }
                let is_wound = [Errno::IO, Errno::NOENT, Errno::NOSPC].contains(&error.errno())
                    && self.wounds.explain(&effects);
                // A repair must not decide while a store that may have the good bytes is out of reach.
                let is_deferred = effects.contains(&Effect::Inspected) && self.life.troubled != 0;
                if !is_wound && !is_deferred && !self.may_fail() {
                    broken("a call failed with no fault to explain it", error);
                }
            }
        }
        None
    }

    pub(super) fn may_fail(&self) -> bool {
        if self.trial.layout.has_mirror() { self.life.stumbled } else { self.machine.refusals() > 0 }
    }
}
