//! Logs a change, makes it, and tells a resync that is under way.

use std::ops::Range;

use plyfs_core::{Kind, Result};
use rangemap::RangeSet;

use super::MirrorNode;
use crate::mirror::changelog::{Change, Record, Subject};
use crate::mirror::gate::Entered;
use crate::mirror::{Shared, scrub};

/// What the log has said of one node in the present epoch, and need not say again.
#[derive(Default)]
pub struct Logged {
    epoch: u64,
    /// A resync compares all of a new node.
    is_created: bool,
    has_times: bool,
    has_mode: bool,
    cut: Option<u64>,
    written: RangeSet<u64>,
    /// No copy of a file is longer than this, if it has been opened.
    pub(super) len: u64,
    /// Counts the node's changes.
    pub changes: u64,
}

impl Logged {
    fn begin(&mut self, epoch: u64) {
        if self.epoch != epoch {
            *self = Self { epoch, len: self.len, changes: self.changes, ..Self::default() };
        }
    }

    pub(super) fn created(&mut self, epoch: u64) {
        self.begin(epoch);
        self.is_created = true;
    }

    fn says(&self, change: &Change, epoch: u64) -> bool {
        let says = || match *change {
            Change::Times => self.has_times,
            Change::Mode => self.has_mode,
            Change::Cut(len) => self.cut.is_some_and(|cut| cut <= len),
            Change::Write(start, _) if self.cut.is_some_and(|cut| cut <= start) => true,
            Change::Write(start, end) => self.written.get(&start).is_some_and(|written| end <= written.end),
            _ => false,
        };
        self.epoch == epoch && (self.is_created || says())
    }

    fn note(&mut self, change: &Change, epoch: u64) {
        self.begin(epoch);
        match *change {
            Change::Times => self.has_times = true,
            Change::Mode => self.has_mode = true,
            Change::Cut(len) => self.cut = Some(len),
            Change::Write(start, end) if start < end => self.written.insert(start..end),
            _ => {}
        }
    }

    /// The record of a new length. Growth explains no loss of bytes, in case the copies at hand had been cut.
    pub(super) fn set_len(&mut self, len: u64) -> Change {
        if len <= self.len {
            return Change::Cut(len);
        }
        self.len = len;
        Change::Write(len, u64::MAX)
    }

    /// The record of a write. One that reaches the last page stands for all that will be appended.
    pub(super) fn write(&mut self, range: Range<u64>) -> Change {
        let is_at_end = range.end.saturating_add(plyfs_core::PAGE as u64) > self.len;
        self.len = self.len.max(range.end);
        Change::Write(range.start, if is_at_end { u64::MAX } else { range.end })
    }
}

impl Shared {
    /// Makes a change that `records` describe. Call inside the gate.
    pub(super) fn logged<T>(
        &self,
        records: &[Record],
        subject: Subject,
        call: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let version = self.members.version();
        self.log.record(records, subject)?;
        let result = call();
        self.log.feed(records.iter().cloned());
        // Again, in a segment that the member which has dropped out lacks.
        if self.members.version() != version {
            self.log.record(records, subject)?;
        }
        result
    }

    /// Runs a sync or a flush, in which a member may drop out.
    pub(super) fn confirmed(&self, call: impl FnOnce() -> Result<()>) -> Result<()> {
        call()?;
        // A locked mirror has taken no change.
        if self.check_writable().and_then(|()| self.members.key()).is_ok() {
            self.log.confirm()
        } else {
            Ok(())
        }
    }

    /// Call after a change, with no lock held.
    pub(super) fn after_change(&self) {
        if self.log.is_checkpoint_due() {
            let _frozen = self.gate.freeze();
            self.log.checkpoint();
        }
    }
}

impl MirrorNode {
    pub fn subject(&self) -> Subject {
        Subject { is_directory: self.kind == Kind::Directory, is_linked: self.state.lock().is_linked }
    }

    /// Readies it for a change: a name of it is known if it has any, and every member has it. Call outside the gate.
    pub(super) fn prepare(&self) -> Result<()> {
        self.shared.check_writable().and_then(|()| self.find_a_name())?;
        scrub::restore_names(self);
        Ok(())
    }

    pub(super) fn enter(&self) -> Result<Entered<'_>> {
        self.prepare().map(|()| self.shared.gate.enter())
    }

    /// Changes this node's content or attributes.
    pub(super) fn alter<T>(
        &self,
        describe: impl FnOnce(&mut Logged) -> Change,
        call: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let shared = &self.shared;
        let (entered, mut logged) = loop {
            let (entered, logged) = (self.enter()?, self.order.write());
            // Its one known name may have gone while this waited.
            if self.is_placed() {
                break (entered, logged);
            }
        };
        let (change, epoch) = (describe(&mut logged), shared.log.epoch());
        logged.changes += 1;
        let record = || self.path().map(|path| [Record::new(path, change.clone())]);
        if logged.says(&change, epoch) && !shared.log.is_feeding() {
            let result = call();
            let again = (shared.log.epoch() != epoch).then(record).flatten();
            return again.map_or(Ok(()), |record| shared.log.record(&record, self.subject())).and(result);
        }
        let Some(record) = record() else { return call() };
        let result = shared.logged(&record, self.subject(), call);
        if result.is_ok() {
            logged.note(&change, epoch);
        }
        drop((logged, entered));
        shared.after_change();
        result
    }
}
