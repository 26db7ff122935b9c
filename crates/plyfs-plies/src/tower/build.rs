//! Builds the plies of a plan, and joins each mirror to what stands above it.

use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Error, Ply, Result};

use super::plan::Above;
use super::{Built, Plan, Shape, Tower};
use crate::encrypt::{self, Keyring};
use crate::mirror::{self, Mirror, Nesting, Opened, VerifierSlot};
use crate::switch::Switch;
use crate::v1::{self, Released};
use crate::watchdog::{Lifeline, Watched};

/// What a ply gets from those above it.
#[derive(Clone, Default)]
pub(super) struct Context {
    /// From the nearest encrypt ply, unless a code stands between.
    verifier: Option<Verifying>,
    /// From the nearest mirror.
    lifeline: Option<Arc<Lifeline>>,
    nesting: Nesting,
}

#[derive(Clone, Default)]
struct Verifying {
    slot: VerifierSlot,
    /// The mirrors that recover once the slot has been filled.
    waiting: Arc<Mutex<Vec<Opened>>>,
}

impl Tower {
    pub(super) fn build(
        self: &Arc<Self>,
        plan: &Plan,
        above: Above,
        context: &Context,
    ) -> Result<Arc<dyn Ply>> {
        let ply = self.unmeasured(plan, above, context)?;
        Ok(match self.probe(plan) {
            Some(probe) => probe.over(ply),
            None => ply,
        })
    }

    pub(super) fn unmeasured(
        self: &Arc<Self>,
        plan: &Plan,
        above: Above,
        context: &Context,
    ) -> Result<Arc<dyn Ply>> {
        if !plan.has_level(above) {
            return self.bare(plan, above, context);
        }
        let (ply, built): (Arc<dyn Ply>, _) =
            match (self.released_setup(plan, above, context), &plan.over[..]) {
                (Some(setup), _) => Released::open(&setup)
                    .map(|ply| (ply.clone() as _, Built::Released(Arc::downgrade(&ply))))?,
                (None, [] | [_]) => {
                    let child = match plan.over.first() {
                        Some(child) => self.build(child, plan.below(above), context),
                        None => self.bare(plan, above, context),
                    };
                    let switch = Switch::new(child?, above.level);
                    (switch.clone(), Built::Switch(Arc::downgrade(&switch)))
                }
                (None, _) => {
                    let opened = Mirror::open(
                        self.mirror_setup(plan, above, context),
                        self.mirror_members(plan, context),
                    )?;
                    let mirror = opened.mirror.clone();
                    match context.verifier.as_ref().filter(|verifying| verifying.slot.get().is_none()) {
                        Some(verifying) => verifying.waiting.lock().push(opened),
                        None => self.recover(opened)?,
                    }
                    (mirror.clone(), Built::Mirror(Arc::downgrade(&mirror)))
                }
            };
        self.built.lock().insert(plan.name.clone(), (above.level, built, context.clone()));
        Ok(ply)
    }

    fn recover(&self, opened: Opened) -> Result<()> {
        if let Some(conflicts) = opened.recover()? {
            *self.conflicts.lock().get_or_insert(0) += conflicts;
        }
        Ok(())
    }

    /// A ply with one child or none, without any unsaid one on top of it.
    fn bare(self: &Arc<Self>, plan: &Plan, above: Above, context: &Context) -> Result<Arc<dyn Ply>> {
        match (&plan.shape, &plan.over[..]) {
            (Shape::Store(open), []) => Ok(self.watched(open(self.access())?, context)),
            (Shape::Tree(tree), _) => Ok(self.watched(tree.open(&self.beneath())?, context)),
            (Shape::Encrypt(options), [child]) => self.encrypt(child, plan.below(above), context, *options),
            (Shape::Trace, [child]) => self.build(child, above, context),
            _ => Err(Error::new(Errno::INVAL, format!("`{}` is over the wrong number of plies", plan.name))),
        }
    }

    fn watched(&self, store: Arc<dyn Ply>, context: &Context) -> Arc<dyn Ply> {
        match context.lifeline.clone().filter(|_| self.ground.background) {
            Some(lifeline) => Watched::new(store, lifeline, self.ground.patience),
            None => store,
        }
    }

    fn encrypt(
        self: &Arc<Self>,
        child: &Plan,
        above: Above,
        context: &Context,
        options: encrypt::Options,
    ) -> Result<Arc<dyn Ply>> {
        let verifying = Verifying::default();
        let child =
            self.build(child, above, &Context { verifier: Some(verifying.clone()), ..context.clone() });
        let waiting = std::mem::take(&mut *verifying.waiting.lock());
        let keyring = Keyring::new(child?, options);
        keyring.expect(&self.ground.all_keys);
        let mut keys = self.keys.lock();
        keys.iter().for_each(|key| _ = keyring.add(key));
        if self.plan.lock().has_keyring() {
            keys.clear();
            *self.keyring.lock() = Arc::downgrade(&keyring);
        } else if keys.len() != 1 || options.transparent {
            return Err(Error::new(
                Errno::INVAL,
                "this stack takes exactly one key, and cannot be transparent",
            ));
        }
        drop(keys);
        verifying.slot.get_or_init(|| keyring.verifier());
        // One that a mirror above has let go of is opened again when it is resynced.
        waiting
            .into_iter()
            .filter(|opened| Arc::strong_count(&opened.mirror) > 1)
            .try_for_each(|opened| self.recover(opened))?;
        Ok(keyring)
    }

    /// What a released erasure or split is made of, or the unsaid one over an encrypt ply.
    pub(super) fn released_setup(
        self: &Arc<Self>,
        plan: &Plan,
        above: Above,
        context: &Context,
    ) -> Option<v1::Setup> {
        let context = Context { verifier: None, nesting: Nesting::UnderCode, ..context.clone() };
        let member = |own: &Plan, above, build: fn(&Arc<Self>, &Plan, Above, &Context) -> _| {
            let (name, tower, own, context) =
                (own.past_traces().name.clone(), self.clone(), own.clone(), context.clone());
            v1::Member { name, connect: Box::new(move || build(&tower, &own, above, &context)) }
        };
        let (code, members) = match plan.shape {
            Shape::Encrypt(_) => (v1::Code::Split, vec![member(plan, above, Self::bare)]),
            Shape::Released(code) => {
                (code, plan.over.iter().map(|child| member(child, plan.below(above), Self::build)).collect())
            }
            _ => return None,
        };
        let (volume, level, is_draining) = (self.ground.volume, above.level, self.is_draining());
        Some(v1::Setup { code, members, volume, level, is_draining })
    }

    pub(super) fn mirror_setup(&self, plan: &Plan, above: Above, context: &Context) -> mirror::Setup {
        // A released ply takes no log.
        let (ground, is_over_released) = (self.ground.clone(), plan.has_released(above));
        mirror::Setup {
            name: plan.name.clone(),
            volume: ground.volume,
            level: above.level,
            nesting: context.nesting,
            access: if is_over_released { Access::Read } else { self.access() },
            is_draining: is_over_released && self.is_draining(),
            background: ground.background,
            stack_key: ground.stack_key,
            memory: ground.memory,
            accepts_stale: ground.accepts_stale,
            preferred: self.preferred.lock().get(&plan.name).cloned(),
            exact_records: ground.exact_records,
            verifier: context.verifier.as_ref().map(|verifying| verifying.slot.clone()),
            lifeline: context.lifeline.clone(),
        }
    }

    /// Each goes by the plan of the moment, in which its mirror may have another name.
    pub(super) fn mirror_members(self: &Arc<Self>, plan: &Plan, context: &Context) -> Vec<mirror::Member> {
        let member = |child: &Plan| {
            let (tower, outermost) = (self.clone(), child.name.clone());
            let context = Context { nesting: context.nesting.max(Nesting::UnderMirror), ..context.clone() };
            let connect = move |lifeline| {
                let (child, above) = tower.locate(&outermost)?;
                tower.build(&child, above, &Context { lifeline: Some(lifeline), ..context.clone() })
            };
            mirror::Member { name: child.past_traces().name.clone(), connect: Arc::new(connect) }
        };
        plan.over.iter().map(member).collect()
    }
}
