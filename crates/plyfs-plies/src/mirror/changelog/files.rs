//! The log files in one member.
//!
//! A few spare files keep their room, so that a full disk can still log the deletion that frees it.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use plyfs_core::{Access, File, Kind, NewNode, Node, PAGE, Ply, Rename, Result, tree};
use plyfs_crypto::Key;

use super::record::Chain;
use super::{Record, Segment};
use crate::faults::is_unreadable;

const SPARES: [&str; 2] = ["spare-0", "spare-1"];
const SPARE_LEN: usize = 4 * PAGE;
/// All the logs together may have this many bytes.
pub(super) const LEN_MAX: u64 = 128 << 20;

pub fn directory_name(level: u8) -> String {
    format!("changes-{level}")
}

fn name(file: u64) -> OsString {
    format!("{file:016x}").into()
}

/// As much of a log as authenticates.
#[derive(Default)]
pub struct Log {
    pub records: Vec<Record>,
    pub len: u64,
}

pub struct LogFiles(Arc<dyn Node>);

impl LogFiles {
    pub fn of(member: &dyn Ply, level: u8, access: Access) -> Result<Self> {
        tree::subdirectory(&*member.private(access)?, directory_name(level), access).map(Self)
    }

    fn make(&self, name: &OsStr) -> Result<Arc<dyn File>> {
        // Root may be the first to write to a user's volume.
        let new = NewNode { owner: Some(self.0.attr()?.owner), ..NewNode::new(Kind::File, 0o600) };
        Ok(self.0.create_open(Some(name), &new)?.1)
    }

    /// A file for a new log, under a durable name.
    pub(super) fn begin(&self, file: u64) -> Result<Arc<dyn File>> {
        let (name, mut is_spare) = (name(file), false);
        for spare in SPARES {
            let take = || self.0.rename(spare.as_ref(), &*self.0, &name, Rename::Replace);
            is_spare = is_spare || tree::optional(take())?.is_some();
        }
        let file = if is_spare { self.0.lookup(&name)?.node.open(Access::Write) } else { self.make(&name) }?;
        self.0.sync_entries().map(|()| file)
    }

    /// Writes a whole log, durably.
    pub(super) fn write(&self, file: u64, bytes: &[u8]) -> Result<()> {
        let file = self.make(&name(file))?;
        file.write_at(0, bytes).and_then(|()| file.sync(false)).and_then(|()| self.0.sync_entries())
    }

    /// Gives this member the log that another has. It is not synced.
    pub fn copy_from(&self, other: &Self, file: u64) -> Result<()> {
        let Some(found) = tree::optional(other.0.lookup(&name(file)))? else { return Ok(()) };
        tree::optional(self.0.unlink(&name(file)))?;
        self.make(&name(file))?.write_at(0, &readable(&*found.node.open(Access::Read)?, u64::MAX)?)
    }

    /// A log that is missing is empty, and one with a bad sector ends there.
    pub fn read(&self, key: &Key, segment: &Segment) -> Result<Log> {
        let (mut chain, mut records, mut bytes) = (Chain::start(segment.file), Vec::new(), Vec::new());
        if let Some(found) = tree::optional(self.0.lookup(&name(segment.file)))? {
            bytes = readable(&*found.node.open(Access::Read)?, segment.len.unwrap_or(u64::MAX))?;
        }
        while let Some(record) = chain.decode(key, &bytes[chain.len as usize..]) {
            records.push(record);
        }
        Ok(Log { records, len: chain.len })
    }

    /// Makes spares of the files that `segments` do not need, deletes the rest, and makes the spares that are missing.
    pub fn sweep(&self, segments: &[Segment]) -> Result<()> {
        let names: Vec<_> = self.0.list()?.into_iter().map(|entry| entry.name).collect();
        let mut missing: Vec<_> = SPARES.map(OsString::from).into();
        missing.retain(|spare| !names.contains(spare));
        let is_needed = |own: &OsString| {
            SPARES.iter().any(|spare| own == spare)
                || segments.iter().any(|segment| name(segment.file) == *own)
        };
        // Zeros, since the names of deleted files should not linger.
        let wipe = |file: Arc<dyn File>| {
            file.set_len(SPARE_LEN as u64)
                .and_then(|()| file.write_at(0, &[0; SPARE_LEN]))
                .and_then(|()| file.sync(false))
        };
        for unused in names.iter().filter(|name| !is_needed(name)) {
            let recycle = |spare: &OsString| {
                wipe(self.0.lookup(unused)?.node.open(Access::Write)?)?;
                self.0.rename(unused, &*self.0, spare, Rename::NoReplace)
            };
            if missing.pop_if(|spare| recycle(spare).is_ok()).is_none() {
                self.0.unlink(unused)?;
            }
        }
        missing.iter().try_for_each(|spare| wipe(self.make(spare)?).inspect_err(|_| _ = self.0.unlink(spare)))
    }
}

/// The start of a log, with zeros where it cannot be read.
fn readable(file: &dyn File, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = vec![0; file.len()?.min(limit).min(2 * LEN_MAX) as usize];
    let read = |(index, part): (usize, &mut [u8])| {
        let mut read = || file.read_at((index * PAGE) as u64, part);
        // Twice, so that a passing fault hides no record.
        read()
            .or_else(|_| read())
            .map(drop)
            .or_else(|error| if is_unreadable(&error) { Ok(()) } else { Err(error) })
    };
    if file.read_at(0, &mut bytes).is_err() {
        bytes.chunks_mut(PAGE).enumerate().try_for_each(read)?;
    }
    Ok(bytes)
}
