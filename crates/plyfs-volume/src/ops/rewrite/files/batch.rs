//! Moves files, symlinks and special files, as many at a time as there is room for.

use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Error, File, Finding, Found, Kind, NewNode, Node, Ply, Result, pool, tree};

use super::Mover;
use crate::ops::copy::{bytes, create_like, same};

/// What even an empty entry counts for.
const LEAST: u64 = 16 << 10;

/// One name of a node, in both trees.
pub(super) struct Name {
    pub(super) old: Arc<dyn Node>,
    pub(super) new: Arc<dyn Node>,
    pub(super) name: OsString,
    pub(super) path: PathBuf,
}

/// An old node, with at least one of its names.
pub(super) struct Unit {
    pub(super) source: Found,
    pub(super) names: Vec<Name>,
}

/// The copy of a unit.
pub(super) struct Copy {
    pub(super) found: Found,
    /// The parts of a file that are still to be read back.
    pub(super) unverified: Vec<Range<u64>>,
}

impl Unit {
    pub(super) fn path(&self) -> &Path {
        &self.names[0].path
    }

    pub(super) fn has_all_names(&self) -> bool {
        self.names.len() >= self.source.attr.links as usize
    }

    /// What an earlier run has left under one of its names.
    pub(super) fn earlier_copy(&self) -> Result<Option<Found>> {
        self.names.iter().find_map(|name| tree::optional(name.new.lookup(&name.name)).transpose()).transpose()
    }

    /// Makes an empty file in the place of any earlier copy.
    pub(super) fn create(&self) -> Result<(Found, Arc<dyn File>)> {
        let first = self.vacate()?;
        first.new.create_open(Some(&first.name), &NewNode::new(Kind::File, 0o600))
    }

    fn vacate(&self) -> Result<&Name> {
        self.names.iter().try_for_each(|name| tree::optional(name.new.unlink(&name.name)).map(drop))?;
        Ok(&self.names[0])
    }

    fn link_all(&self, copy: &Found) -> Result<()> {
        for Name { new, name, .. } in self.names.iter().filter(|_| self.names.len() > 1) {
            match tree::optional(new.lookup(name))? {
                Some(there) if Arc::ptr_eq(&there.node, &copy.node) => continue,
                Some(_) => new.unlink(name)?,
                None => {}
            }
            new.link(name, &*copy.node)?;
        }
        Ok(())
    }
}

pub(super) struct Batch<'a> {
    mover: &'a Mover<'a>,
    units: Vec<Unit>,
    len: u64,
    limit: u64,
    moved: u64,
}

impl<'a> Batch<'a> {
    pub(super) fn new(mover: &'a Mover<'a>) -> Self {
        Self { mover, units: Vec::new(), len: 0, limit: mover.batch_len(), moved: 0 }
    }

    /// A file that fills a batch by itself gets one to itself.
    pub(super) fn push(&mut self, unit: Unit) {
        let len = unit.source.attr.size.max(LEAST);
        if self.len.saturating_add(len) > self.limit {
            self.flush();
        }
        self.units.push(unit);
        self.len = self.len.saturating_add(len);
    }

    /// Says how many nodes have been moved in all.
    pub(super) fn finish(mut self) -> u64 {
        self.flush();
        self.moved
    }

    fn flush(&mut self) {
        let (mover, units) = (self.mover, std::mem::take(&mut self.units));
        if units.is_empty() || mover.is_stopped() {
            return;
        }
        let stop_at = |outcome: Result<()>| {
            outcome.unwrap_or_else(|error| _ = mover.stop.lock().get_or_insert(super::nowhere(error)))
        };
        let copies = mover.each(&units, |unit| unit, |unit| Ok((unit, mover.copy(unit, self.limit)?)));
        stop_at(mover.confirm());
        let verified =
            mover.each(&copies, |(unit, _)| unit, |(unit, copy)| verify(unit, copy).map(|()| *unit));
        let unlink = |unit: &&Unit| unit.names.iter().try_for_each(|name| name.old.unlink(&name.name));
        self.moved += mover.each(&verified, |unit| unit, unlink).len() as u64;
        // A node takes up room for as long as it is held.
        drop(copies);
        drop(units);
        stop_at(mover.source.ply.settle());
        (self.len, self.limit) = (0, mover.batch_len());
    }
}

/// Its failure is never damage, which the user may have accepted.
pub(super) fn verify(unit: &Unit, copy: &Copy) -> Result<()> {
    let compare = || {
        if unit.source.attr.kind != Kind::File {
            return same(&unit.source, &copy.found);
        }
        let (old, new) = (unit.source.node.open(Access::Read)?, copy.found.node.open(Access::Read)?);
        let mut parts = copy.unverified.iter().map(|part| bytes::same_in([&*old, &*new], part.clone()));
        parts.find(|is_same| !matches!(is_same, Ok(true))).unwrap_or(Ok(true))
    };
    match compare() {
        Ok(true) => Ok(()),
        Ok(false) => Err(Error::new(Errno::IO, "its copy does not read back as it was written")),
        Err(error) => Err(Error::new(error.errno(), format!("cannot read its copy back: {error}"))),
    }
}

impl Mover<'_> {
    /// Does `work` on several threads, and gives the outcomes of the items that have not failed.
    fn each<'i, T: Sync, R: Send>(
        &self,
        items: &'i [T],
        unit: impl Fn(&'i T) -> &'i Unit + Sync,
        work: impl Fn(&'i T) -> Result<R> + Sync,
    ) -> Vec<R> {
        let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        let run = || {
            while let Some(item) = items.get(next.fetch_add(1, Relaxed)).filter(|_| !self.is_stopped()) {
                match work(item) {
                    Ok(outcome) => done.lock().push(outcome),
                    Err(error) => _ = self.fail(unit(item).path().into(), error),
                }
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..pool::waiting_threads().min(items.len()) {
                // Fewer threads will do.
                let _ = std::thread::Builder::new().spawn_scoped(scope, run);
            }
            run();
        });
        done.into_inner()
    }

    fn copy(&self, unit: &Unit, limit: u64) -> Result<Copy> {
        let (mut source, arrived) = (unit.source.clone(), self.arrived(unit)?);
        source.attr = arrived.map_or(source.attr, |(_, stamp)| stamp.restore(source.attr));
        // It may have names whose old ones are gone already.
        let is_alike = |earlier: &Found| arrived.is_none() && same(&source, earlier).unwrap_or(false);
        let copy = match unit.earlier_copy()?.filter(is_alike) {
            Some(found) => Copy { unverified: Vec::new(), found },
            None if source.attr.kind != Kind::File => {
                let first = unit.vacate()?;
                Copy { found: create_like(&*first.new, &first.name, &source)?, unverified: Vec::new() }
            }
            None if arrived.is_some() || source.attr.size > limit => {
                self.move_in_pieces(unit, arrived, limit)?
            }
            None => {
                let (old, (found, new)) = (source.node.open(Access::Read)?, unit.create()?);
                let unverified = self.copy_part(unit, [&*old, &*new], 0..old.len()?)?;
                Copy { found, unverified }
            }
        };
        unit.link_all(&copy.found)?;
        self.copy_metadata(unit.path(), &source, &*copy.found.node)?;
        self.observer.advanced(1, 0);
        Ok(copy)
    }

    /// Makes the new file end with that part of the old one. Gives the ranges that could be read.
    pub(super) fn copy_part(
        &self,
        unit: &Unit,
        [old, new]: [&dyn File; 2],
        part: Range<u64>,
    ) -> Result<Vec<Range<u64>>> {
        let (mut read, mut start) = (Vec::new(), part.start);
        for lost in bytes::read(old, part.clone(), |at, piece| new.write_at(at, piece))? {
            // A store that does not answer has lost nothing.
            if !lost.error.is_damage() && lost.error.message().is_some() {
                return Err(lost.error);
            }
            read.push(std::mem::replace(&mut start, lost.range.end)..lost.range.start);
            self.lose(unit.path(), Finding::damage(lost.cause()).at(lost.range))?;
        }
        read.push(start..part.end);
        if new.len()? != part.end {
            new.set_len(part.end)?;
        }
        self.observer.advanced(0, part.end - part.start);
        new.flush().map(|()| read)
    }
}
