//! Asks the plies that have several children how those are, and changes who they are.
//!
//! A member is named as its ply is, past any traces.

use std::sync::{Arc, OnceLock};

use plyfs_core::{Access, Errno, Error, Node, Result};

use super::build::Context;
use super::{Built, Shape, Tower};
use crate::group::{Group, Setup};
use crate::health::{Condition, MemberHealth};
use crate::mirror::{self, Mirror};
use crate::switch::{Adopt, Switch};
use crate::watchdog::Watched;

fn not_there(name: &str) -> Error {
    Error::new(Errno::NODEV, format!("`{name}` is not there"))
}

impl Built {
    fn group(&self) -> Option<Arc<Group>> {
        if let Self::Group(group) = self { group.upgrade() } else { None }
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
        built.mirror().ok_or_else(|| match (built.switch(), built.group()) {
            (Some(_), _) => Error::new(Errno::BUSY, "it is the only copy"),
            (_, Some(_)) => Error::new(Errno::INVAL, "only a mirror can do that"),
            _ => not_there(name),
        })
    }

    /// The names of the plies in use that have members.
    pub fn with_members(&self) -> Vec<String> {
        let has_members = |built: &Built| built.group().is_some() || built.mirror().is_some();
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
        let of_group = || built.group().map(|group| group.health());
        built.mirror().map(|mirror| mirror.health()).or_else(of_group).or_else(only_child).unwrap_or_default()
    }

    /// Whether a crash has left work that only opening the stack for writing can finish.
    pub fn awaits_recovery(&self) -> bool {
        self.bottom_up().iter().filter_map(|(_, built)| built.group()).any(|group| group.awaits_recovery())
    }

    /// Brings every store that is there up to date. Goes on past one that fails, and returns the first error.
    pub fn catch_up(&self) -> Result<()> {
        let catch_up = |(_, built): &(String, Built)| match built.group() {
            Some(group) => group.catch_up(),
            None => built.mirror().map_or(Ok(()), |mirror| mirror.catch_up()),
        };
        self.bottom_up().iter().map(catch_up).fold(Ok(()), Result::and)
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
        let Some(group) = self.find_built(name)?.0.group() else {
            return self.mirror(name)?.replace(&old, self.mirror_member(name, index)?);
        };
        group.replace(&old, self.setup(name)?.members.into_iter().nth(index).ok_or(Errno::NOENT)?)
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

    fn setup(self: &Arc<Self>, name: &str) -> Result<Setup> {
        let ((plan, above), context) =
            (self.locate(name)?, self.find_built(name).map(|(_, context)| context));
        Ok(self.group_setup(&plan, above, &context.unwrap_or_default()).ok_or(Errno::INVAL)?)
    }

    /// In a tower that is not open, makes a member of each ply win, from the bottom up, wherever that ply's members
    /// have diverged or none is current. Gives how many conflict copies that made, or `None` if there was no choice.
    pub fn prefer(self: &Arc<Self>, winners: &[(&str, &str)]) -> Result<Option<usize>> {
        for (name, member) in winners {
            if matches!(self.locate(name)?.0.shape, Shape::Mirror) {
                self.preferred.lock().insert((*name).into(), (*member).into());
                continue;
            }
            let setup = self.setup(name)?;
            // For the mirrors under it to make their choice.
            setup.members.iter().for_each(|member| _ = member.connect().and_then(|ply| ply.settle()));
            let reading = Setup { access: Access::Read, ..setup.clone() };
            if Group::open(reading).is_err_and(|error| error.is(Errno::UCLEAN) || error.is(Errno::NODEV)) {
                let conflicts = Group::prefer(setup, member)?;
                *self.conflicts.lock().get_or_insert(0) += conflicts;
            }
        }
        self.open()?.settle().map(|()| self.conflicts.lock().take())
    }
}
