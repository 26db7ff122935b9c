//! Reads a whole stack, and holds it to the promises.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;

use plyfs_core::{Access, Error, Inspect, Kind, Node, Ply, Result, Severity};

use super::Run;
use super::promises::{Id, Names, PIECE, ROOT, Reading};
use super::standing::Activity;
use super::wounds::{Effect, Wounds};
use crate::suite::script::broken;

/// No file is this long. A damaged one may say so, and is read no further.
const LEN_MAX: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    Read,
    /// Inspect what the suite has not damaged, too.
    Inspect,
    /// All stores have just been resynced, so no wound excuses anything any more.
    Account,
}

#[derive(Default)]
struct Found {
    names: Names,
    readings: BTreeMap<Id, Reading>,
    /// What is wrong whatever was promised.
    faults: Vec<String>,
    /// Whether a file with a damaged copy read right by one name, and then gave `EIO` by another.
    has_lost_copy: bool,
}

struct Survey<'a> {
    inspect: bool,
    wounds: &'a Wounds,
    found: Found,
}

impl Run<'_> {
    /// Reads everything. Gives `None` if faults prevent that.
    pub(super) fn check(&mut self, ply: &dyn Ply, depth: Depth) -> Option<()> {
        let (refusals, troubled) = (self.machine.refusals(), self.life.troubled);
        let found = self.attempt(Activity::Work, |run| {
            run.effects.push(Effect::Surveyed);
            let inspect = depth == Depth::Inspect;
            let mut survey = Survey { inspect, wounds: &run.wounds, found: Found::default() };
            let found = survey.directory(&*ply.root(), ROOT).map(|()| survey.found);
            if run.machine.refusals() > refusals {
                // The call that failed may have been for the only good copy of a file.
                run.effects.extend(run.wounds.ids().map(Effect::Used));
            }
            found
        })?;
        let is_damaged = |reading: &Reading| reading.damage.is_some();
        let struck = self.machine.refusals() > refusals || self.life.troubled != troubled;
        if struck
            && (self.may_fail() || depth == Depth::Inspect || found.has_lost_copy && found.faults.len() == 1)
            && (!found.faults.is_empty() || found.readings.values().any(is_damaged))
        {
            self.note("  a fault struck while reading");
            return None;
        }
        let lengths = found.readings.iter().map(|(id, reading)| {
            format!(" {id}: {}{}", reading.len, if is_damaged(reading) { " (EIO)" } else { "" })
        });
        self.note(format!("  found the lengths [{}]", lengths.collect::<Vec<_>>().join(",").trim_start()));
        if !found.faults.is_empty() {
            broken("the tree is unsound", found.faults.join("; "));
        }
        let (elusive, equal) = (self.judge_elusive(&found.names), depth == Depth::Account && !struck);
        self.promises.judge_names(found.names, &elusive);
        for (id, reading) in found.readings {
            if let Some(reading) = self.judge_wounded(id, reading, equal) {
                self.tally.unreadable += u64::from(is_damaged(&reading) && self.promises.node(id).forfeit);
                self.promises.judge(id, reading);
            }
        }
        if equal {
            self.settle_accounts();
        }
        self.open.retain(|open| self.promises.is_named(open.id) && self.promises.node(open.id).is_workable());
        self.tally.degraded += u64::from(self.away() != 0);
        Some(())
    }
}

/// Inspects a node and all under it, and gives the damage that is not said to be repaired.
pub(super) fn inspect_all(node: &dyn Node, how: Inspect) -> Result<Vec<(Id, String)>> {
    let findings = node.inspect(how, None)?.into_iter();
    let left = findings.filter(|finding| finding.severity == Severity::Damage && finding.repair.is_none());
    let id = if node.kind() == Kind::File { node.attr()?.owner.uid as Id } else { ROOT };
    let mut damage: Vec<_> = left.map(|finding| (id, finding.problem)).collect();
    if node.kind() == Kind::Directory {
        for entry in node.list()? {
            damage.extend(inspect_all(&*node.lookup(&entry.name)?.node, how)?);
        }
    }
    Ok(damage)
}

impl Survey<'_> {
    fn directory(&mut self, directory: &dyn Node, id: Id) -> Result<()> {
        if let Some(damage) = self.damage(directory, !self.wounds.is_empty()) {
            self.found.faults.push(format!("directory {id} is damaged: {damage}"));
        }
        for entry in directory.list()? {
            let found = directory.lookup(&entry.name)?;
            let child = found.attr.owner.uid as Id;
            self.found.names.insert((id, entry.name), child);
            let reading = match found.attr.kind {
                Kind::Directory => {
                    self.directory(&*found.node, child)?;
                    continue;
                }
                Kind::Symlink => whole(found.node.read_link()?.into_vec()),
                _ => match self.file(&*found.node, child) {
                    Err(error) if error.is_damage() => {
                        Reading { damage: Some(error.to_string()), ..Reading::default() }
                    }
                    read => read?,
                },
            };
            if let Some(other) = self.found.readings.get(&child).filter(|other| other.parts != reading.parts)
            {
                let is_wounded = self.wounds.ids().any(|id| id == child);
                self.found.has_lost_copy |= is_wounded && other.damage.is_none() && reading.damage.is_some();
                self.found.faults.push(format!("the links of node {child} differ"));
            }
            self.found.readings.insert(child, reading);
        }
        Ok(())
    }

    fn file(&mut self, node: &dyn Node, id: Id) -> Result<Reading> {
        let file = node.open(Access::Read)?;
        let len = file.len()?;
        let read = |offset: usize, len: usize| {
            let mut bytes = vec![0xa5; len];
            let len = file.read_at(offset as u64, &mut bytes)?;
            bytes.truncate(len);
            Ok::<_, Error>(bytes)
        };
        let end = len.min(LEN_MAX) as usize;
        match read(0, end + 1) {
            Ok(bytes) => {
                let size = node.attr()?.size;
                if [size, bytes.len() as u64] != [len; 2] && !self.wounds.has(id) {
                    self.found
                        .faults
                        .push(format!("node {id} has length {len}, size {size} and {} bytes", bytes.len()));
                }
                Ok(Reading { damage: self.damage(node, self.wounds.has(id)), ..whole(bytes) })
            }
            Err(error) if error.is_damage() => {
                let parts = (0..end).step_by(PIECE).filter_map(|at| Some((at, read(at, PIECE).ok()?)));
                Ok(Reading { len, parts: parts.collect(), damage: Some(error.to_string()) })
            }
            Err(error) => Err(error),
        }
    }

    fn damage(&self, node: &dyn Node, is_spoilt: bool) -> Option<String> {
        let findings = match (self.inspect && !is_spoilt).then(|| node.inspect(Inspect::Look, None))? {
            Ok(findings) => findings,
            Err(error) => return Some(format!("it cannot be inspected: {error}")),
        };
        let damage = findings.into_iter().find(|finding| finding.severity == Severity::Damage);
        damage.map(|finding| format!("inspecting it finds that {}", finding.problem))
    }
}

fn whole(bytes: Vec<u8>) -> Reading {
    Reading { len: bytes.len() as u64, parts: vec![(0, bytes)], damage: None }
}
