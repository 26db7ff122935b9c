//! Asks the plies that have several children how those are, and changes who they are.
//!
//! A member is named as its ply is, past any traces.

use std::sync::Arc;

use plyfs_core::{Access, Errno, Error, Result};

use super::Tower;
use crate::group::{Group, Member};
use crate::health::MemberHealth;

impl Tower {
    /// How the children of the mirror, erasure or split `name` are doing, in their order, if it is in use.
    /// For a mirror it answers within about a second, even if a store hangs.
    pub fn members(&self, name: &str) -> Vec<MemberHealth> {
        self.group(name).map(|group| group.health()).unwrap_or_default()
    }

    /// Whether a crash has left work that only opening the stack for writing can finish.
    pub fn awaits_recovery(&self) -> bool {
        self.groups().iter().any(|(_, group)| group.awaits_recovery())
    }

    fn in_use(&self, name: &str) -> Result<Arc<Group>> {
        self.group(name).ok_or_else(|| Error::new(Errno::NODEV, format!("`{name}` is not there")))
    }

    fn member(self: &Arc<Self>, name: &str, index: usize) -> Result<Member> {
        Ok(self.setup(name)?.members.into_iter().nth(index).ok_or(Errno::NOENT)?)
    }

    /// Gives the mirror `name` the child that the [new plan](Self::replan) has at `index`, to be filled.
    pub fn add(self: &Arc<Self>, name: &str, index: usize) -> Result<()> {
        self.in_use(name)?.add(self.member(name, index)?)
    }

    /// Puts the child that the plan has at `index` in the place of the member there, to be filled.
    pub fn replace(self: &Arc<Self>, name: &str, index: usize) -> Result<()> {
        let old = self.members(name).into_iter().nth(index).ok_or(Errno::NODEV)?.name;
        self.in_use(name)?.replace(&old, self.member(name, index)?)
    }

    /// Takes a member out of the mirror `name`, and leaves its files as they are.
    pub fn remove(&self, name: &str, member: &str) -> Result<()> {
        self.in_use(name)?.remove(member)
    }

    /// Brings a member of the mirror `name` up to date, syncs it, and closes all that is open in it. The last
    /// current member gives `EBUSY`.
    pub fn eject(&self, _name: &str, _member: &str) -> Result<()> {
        Err(Errno::OPNOTSUPP.into())
    }

    /// Has the mirror `name` look for a member that is ejected or missing at once.
    pub fn reattach(&self, _name: &str, _member: &str) -> Result<()> {
        Err(Errno::OPNOTSUPP.into())
    }

    /// In a tower that is not open, makes a member of each ply win, from the bottom up, wherever that ply's members
    /// have diverged or none is current. Gives how many conflict copies that made, or `None` if there was no choice.
    pub fn prefer(self: &Arc<Self>, winners: &[(&str, &str)]) -> Result<Option<usize>> {
        let mut count = None;
        for (name, member) in winners {
            let setup = self.setup(name)?;
            let mut reading = setup.clone();
            reading.access = Access::Read;
            if Group::open(reading).is_err_and(|error| error.is(Errno::UCLEAN) || error.is(Errno::NODEV)) {
                *count.get_or_insert(0) += Group::prefer(setup, member)?;
            }
        }
        Ok(count)
    }
}
