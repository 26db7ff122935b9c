//! Settles members that were changed apart from each other.
//!
//! Whatever the losers hold that the winners do not is first copied to the winners, beside the entry that it
//! differs from and under a suffix. An encrypt ply above shows such a name as a conflict copy.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

use plyfs_core::litter::is_litter;
use plyfs_core::{Access, Errno, Error, Found, Kind, NAME_MAX, Node, Ply, Result, tree};

use super::admin::position;
use super::chores::copy_attributes;
use super::overwrite::{WHOLE, overwrite};
use super::record::{self, Record};
use super::roster::Roster;
use super::{Group, Setup};
use crate::copy::{is_same_bytes, make_like};
use crate::health::Condition;

impl Group {
    /// Makes the member named `winner` current, with those that agree with it, in a group that is not open.
    /// Returns how many entries of the others it set aside. They catch up when the group is next opened.
    ///
    /// It can also force a member that is stale or half copied, when nothing better is left.
    pub fn prefer(setup: Setup, winner: &str) -> Result<usize> {
        let roster = Roster::gather(&setup)?;
        let (index, records) = (position(&roster, winner)?, roster.records());
        let Some(chosen) = &records[index] else {
            return Err(Error::new(
                Errno::NODEV,
                format!("`{winner}` is missing ({})", roster.slots[index].reason),
            ));
        };
        let winners = side_of(chosen, &records);
        drop(roster);
        let quiet = Setup { background: false, ..setup };
        let mut roster = Roster::gather(&quiet)?;
        // Nothing may mark the others as behind until their changes are safe, or they would be overwritten.
        let ledgers: Vec<_> =
            roster.slots.iter_mut().zip(&winners).map(|(slot, won)| slot.ledger.take_if(|_| !won)).collect();
        let group = Self::start(&quiet, roster.elect(&quiet, &winners)?)?;

        // Each side of the others that is ahead in any way, and enough to be read.
        let mut rest: Vec<_> =
            records.iter().zip(&winners).map(|(record, won)| record.clone().filter(|_| !won)).collect();
        let mut count = 0;
        while let Some(loser) =
            rest.iter().flatten().find(|record| !record.incomplete && record.accuses(chosen)).cloned()
        {
            let (side, reading) = (side_of(&loser, &rest), Setup { access: Access::Read, ..quiet.clone() });
            rest.iter_mut().zip(&side).filter(|(_, taken)| **taken).for_each(|(record, _)| *record = None);
            let other = Self::start(&reading, Roster::gather(&reading)?.elect(&reading, &side)?)?;
            count += merge(other.root(), group.root(), true)?;
            merge(other.private(Access::Read)?, group.private(Access::Write)?, false)?;
        }
        group.settle()?;

        // Taking over their lists answers their accusations, and leaves only the winners' standing.
        let shared = &group.trees.shared;
        let mut roster = shared.roster.lock();
        records
            .iter()
            .flatten()
            .flat_map(|record| &record.absences)
            .for_each(|&absence| roster.common.add_absence(absence));
        for (slot, ledger) in
            roster.slots.iter_mut().zip(ledgers).filter(|(slot, _)| slot.condition != Condition::Current)
        {
            (slot.ledger, slot.accused) = (ledger, false);
            slot.save(&Record {
                incomplete: true,
                since: i64::MIN,
                absences: Vec::new(),
                ..slot.record.clone()
            })?;
        }
        shared.publish(&mut roster)?;
        drop(roster);
        group.settle().map(|()| count)
    }
}

/// Which of `records` are at one with `chosen`.
fn side_of(chosen: &Record, records: &[Option<Record>]) -> Vec<bool> {
    let agrees = |other: &Record| {
        other == chosen || record::current(&[Some(chosen.clone()), Some(other.clone())]) == Ok(vec![true; 2])
    };
    records.iter().map(|other| other.as_ref().is_some_and(agrees)).collect()
}

/// Copies into `into` all that differs under `from`. With `mark`, what only `from` has gets a suffix too.
fn merge(from: Arc<dyn Node>, into: Arc<dyn Node>, mark: bool) -> Result<usize> {
    let (mut pending, mut count) = (vec![(from.clone(), into, mark, None)], 0);
    // Litter in the top is that store's own. Further down it may be the user's, and catching up would delete it.
    let is_own = |directory: &Arc<dyn Node>, name: &OsStr| Arc::ptr_eq(directory, &from) && is_litter(name);
    while let Some((from, into, mark, made)) = pending.pop() {
        for entry in from.list()?.into_iter().filter(|entry| !is_own(&from, &entry.name)) {
            let (theirs, mut name) = (from.lookup(&entry.name)?, entry.name.clone());
            let mut ours = tree::optional(into.lookup(&name))?;
            // An earlier run that was interrupted may have set it aside already.
            for attempt in 1.. {
                match &ours {
                    Some(ours) if same(&theirs, ours)? => break,
                    None if !mark || attempt > 1 || is_litter(&name) => break,
                    _ => name = marked(&entry.name, attempt),
                }
                ours = tree::optional(into.lookup(&name))?;
            }
            match ours {
                Some(ours) if theirs.attr.kind == Kind::Directory => {
                    pending.push((theirs.node, ours.node, mark && name == entry.name, None))
                }
                Some(_) => {}
                None => {
                    count += usize::from(made.is_none());
                    let copy = copy_node(&theirs, &*into, &name)?;
                    if theirs.attr.kind == Kind::Directory {
                        pending.push((theirs.node, copy, false, Some(theirs.attr)));
                    }
                }
            }
        }
        made.map(|attr| copy_attributes(&*from, &attr, &*into)).transpose()?;
    }
    Ok(count)
}

fn marked(name: &OsStr, attempt: u32) -> OsString {
    let suffix = format!(".conflict{attempt}");
    let kept = name.len().min(NAME_MAX - suffix.len());
    OsString::from_vec([&name.as_bytes()[..kept], suffix.as_bytes()].concat())
}

fn copy_node(Found { node, attr }: &Found, into: &dyn Node, name: &OsStr) -> Result<Arc<dyn Node>> {
    let copy = make_like(&**node, attr, into, name)?.node;
    if attr.kind == Kind::File {
        overwrite(&node.open(Access::Read)?, &*copy.open(Access::Write)?, &[WHOLE], |_| Ok(()))?;
    }
    copy_attributes(&**node, attr, &*copy).map(|()| copy)
}

fn same(a: &Found, b: &Found) -> Result<bool> {
    match a.attr.kind {
        kind if kind != b.attr.kind => Ok(false),
        Kind::File => is_same_bytes(&*a.node.open(Access::Read)?, &*b.node.open(Access::Read)?),
        Kind::Symlink => Ok(a.node.read_link()? == b.node.read_link()?),
        _ => Ok(a.attr.device == b.attr.device),
    }
}
