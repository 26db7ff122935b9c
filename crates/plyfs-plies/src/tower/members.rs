//! Asks the plies that have several children how those are, and changes who they are.
//!
//! A member is named as its ply is, past any traces.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use plyfs_core::{Errno, Error, Node, Result};

use super::build::Context;
use super::{Built, Shape, Tower};
use crate::health::{Condition, MemberHealth};
use crate::mirror::{self, Mirror};
use crate::switch::{Adopt, Switch};
use crate::v1::{self, Released};
use crate::watchdog::Watched;

fn not_there(name: &str) -> Error {
    Error::new(Errno::NODEV, format!("`{name}` is not there"))
}

impl Built {
    fn released(&self) -> Option<Arc<Released>> {
        if let Self::Released(ply) = self { ply.upgrade() } else { None }
    }

    fn switch(&self) -> Option<Arc<Switch>> {
        if let Self::Switch(switch) = self { switch.upgrade() } else { None }
    }

    fn mirror(&self) -> Option<Arc<Mirror>> {
        if let Self::Mirror(mirror) = self { mirror.upgrade() } else { self.switch()?.mirror() }
    }
}

impl Tower {
    fn find_built(&self, name: &str) -> Result<(Built, Context)> {
        self.built
            .lock()
            .get(name)
            .map(|(_, built, context)| (built.clone(), context.clone()))
            .ok_or_else(|| not_there(name))
    }

    /// The plies in use that have members, by name, from the bottom up.
    fn bottom_up(&self) -> Vec<(String, Built)> {
        let mut all: Vec<_> = self
            .built
            .lock()
            .iter()
            .map(|(name, (level, built, _))| (*level, name.clone(), built.clone()))
            .collect();
        all.sort_by_key(|(level, ..)| std::cmp::Reverse(*level));
        all.into_iter().map(|(_, name, built)| (name, built)).collect()
    }

    fn mirror(&self, name: &str) -> Result<Arc<Mirror>> {
        let (built, _) = self.find_built(name)?;
        built.mirror().ok_or_else(|| match (built.switch(), built.released()) {
            (Some(_), _) => Error::new(Errno::BUSY, "it is the only copy"),
            (_, Some(_)) => v1::read_only(),
            _ => not_there(name),
        })
    }

    /// The names of the plies in use that have members.
    pub fn with_members(&self) -> Vec<String> {
        let has_members = |built: &Built| built.released().is_some() || built.mirror().is_some();
        self.bottom_up().into_iter().filter(|(_, built)| has_members(built)).map(|(name, _)| name).collect()
    }

    /// How the children of the mirror, erasure or split `name` are doing, in their order, if it is in use.
    /// For a mirror it answers within about a second, even if a store hangs.
    pub fn members(&self, name: &str) -> Vec<MemberHealth> {
        let Ok((built, _)) = self.find_built(name) else { return Vec::new() };
        let only_child = || {
            let name = built.switch().and(self.locate(name).ok())?.0.over.first()?.past_traces().name.clone();
            Some(vec![MemberHealth { condition: Condition::Current, ..MemberHealth::missing(name) }])
        };
        let of_released = || built.released().map(|ply| ply.health());
        built
            .mirror()
            .map(|mirror| mirror.health())
            .or_else(of_released)
            .or_else(only_child)
            .unwrap_or_default()
    }

    /// Brings every store that is there up to date. Goes on past one that fails, and returns the first error.
    pub fn catch_up(&self) -> Result<()> {
        let mirrors = self.bottom_up().into_iter().filter_map(|(_, built)| built.mirror());
        mirrors.map(|mirror| mirror.catch_up()).fold(Ok(()), Result::and)
    }

    fn mirror_member(self: &Arc<Self>, name: &str, index: usize) -> Result<mirror::Member> {
        let members = self.mirror_members(&self.locate(name)?.0, &self.find_built(name)?.1);
        Ok(members.into_iter().nth(index).ok_or(Errno::NOENT)?)
    }

    /// Gives the mirror `name` the child that the [new plan](Self::replan) has at `index`, to be filled.
    pub fn add(self: &Arc<Self>, name: &str, index: usize) -> Result<()> {
        let ((built, context), (plan, above)) = (self.find_built(name)?, self.locate(name)?);
        let mirror = match built.switch().filter(|switch| switch.mirror().is_none()) {
            None => self.mirror(name)?,
            Some(switch) => switch.throw(|child| {
                let (setup, watched) = (self.mirror_setup(&plan, above, &context), OnceLock::new());
                let first = self.mirror_member(name, usize::from(index == 0))?;
                let mirror = Mirror::around(setup, first, |lifeline| match self.ground.background {
                    true => {
                        watched.get_or_init(|| Watched::new(child, lifeline, self.ground.patience)).clone()
                    }
                    false => child,
                })?;
                let over = mirror.clone();
                let adopt = move |node: Arc<dyn Node>| {
                    over.adopt(watched.get().map_or(node.clone(), |watched| watched.node(node)))
                };
                Ok((mirror, Box::new(adopt) as Adopt))
            })?,
        };
        mirror.add(name, self.mirror_member(name, index)?)
    }

    /// Puts the child that the plan has at `index` in the place of the member there, to be filled.
    pub fn replace(self: &Arc<Self>, name: &str, index: usize) -> Result<()> {
        let old = self.members(name).into_iter().nth(index).ok_or_else(|| not_there(name))?.name;
        self.mirror(name)?.replace(&old, self.mirror_member(name, index)?)
    }

    /// Takes a member out of the mirror `name`, and leaves its files as they are.
    pub fn remove(&self, name: &str, member: &str) -> Result<()> {
        self.mirror(name)?.remove(member)
    }

    /// Brings a member of the mirror `name` up to date, syncs it, and closes all that is open in it. The last
    /// current member gives `EBUSY`.
    pub fn eject(&self, name: &str, member: &str) -> Result<()> {
        self.mirror(name)?.eject(member)
    }

    /// Has the mirror `name` look for a member that is ejected or missing at once.
    pub fn reattach(&self, name: &str, member: &str) -> Result<()> {
        self.mirror(name)?.reattach(member)
    }

    /// In a tower that is not open, makes a member of each ply win, from the bottom up, wherever that ply's members
    /// have diverged or none is current. Gives how many conflict copies that made, or `None` if there was no choice.
    ///
    /// A released ply cannot merge, nor can a mirror above one. There the losers count as missing from then on.
    pub fn prefer(self: &Arc<Self>, winners: &[(&str, &str)]) -> Result<Option<usize>> {
        self.is_draining.store(true, Ordering::Relaxed);
        let context = Context::default();
        for (name, member) in winners {
            let (plan, above) = self.locate(name)?;
            if matches!(plan.shape, Shape::Mirror) {
                self.preferred.lock().insert((*name).into(), (*member).into());
                continue;
            }
            let setup = self.released_setup(&plan, above, &context).ok_or(Errno::INVAL)?;
            // For the mirrors under it to make their choice.
            setup.members.iter().for_each(|member| _ = (member.connect)().and_then(|ply| ply.settle()));
            if v1::prefer(&setup, member)? {
                self.conflicts.lock().get_or_insert(0);
            }
        }
        let top = self.open()?;
        for (name, _) in winners {
            let (plan, above) = self.locate(name)?;
            for (child, health) in plan.over.iter().zip(self.members(name)) {
                if health.condition == Condition::Diverged && plan.has_released(above) {
                    v1::disown(&*self.build(child, plan.below(above), &context)?, above.level)?;
                    self.conflicts.lock().get_or_insert(0);
                }
            }
        }
        top.settle().map(|()| self.conflicts.lock().take())
    }
}
