//! The log of changes, which every current member keeps a copy of.
//!
//! Three rules hold it together:
//!
//! 1. A change is made only after the members' states name an open segment, and its log has a record of the change
//!    and a durable [cover](covers) for it.
//! 2. When a member drops out, a new segment begins before any caller hears that a change or a sync is done. The
//!    member lacks that segment, and so is stale.
//! 3. A segment is closed only after every current member has synced. Its log goes once all members have it.

mod author;
mod compact;
mod covers;
mod files;
mod history;
mod path;
mod periods;
mod record;
mod seen;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};
use plyfs_core::Result;

pub(super) use self::author::{Author, Authorship, Kin, Lineage, OWN, Rival, add_points};
pub use self::covers::EXACT_RECORDS;
pub(super) use self::files::{Log, LogFiles, directory_name};
pub(super) use self::history::{History, Point, Segment};
pub(super) use self::path::{Path, Top};
pub(super) use self::record::{
    Change, How, Move, Record, Scope, authored, reliable, resolve, unfinished_move,
};
pub(super) use self::seen::Seen;
pub(super) use self::writer::Subject;
use self::writer::Writer;
use super::Setup;
use super::keeper::Keeper;
use super::members::Members;

pub(super) struct Changelog {
    members: Arc<Members>,
    keeper: Arc<Keeper>,
    writer: Mutex<Writer>,
    /// Goes up whenever records that have been written no longer stand for later changes.
    epoch: AtomicU64,
    /// Held while segments are closed or their logs are read.
    settling: ReentrantMutex<()>,
    /// The changes that have been made since a resync last looked.
    feed: Mutex<Vec<Record>>,
    is_feeding: AtomicBool,
}

/// How the open segment is doing.
pub(super) struct Activity {
    pub(super) began: Instant,
    pub(super) has_records_since_checkpoint: bool,
}

impl Changelog {
    pub(super) fn new(
        setup: &Setup,
        members: Arc<Members>,
        keeper: Arc<Keeper>,
        history: History,
        seen: Seen,
    ) -> Self {
        let writer = Mutex::new(Writer::new(setup, members.clone(), history, seen));
        let (epoch, settling, feed, is_feeding) = Default::default();
        Self { members, keeper, writer, epoch, settling, feed, is_feeding }
    }

    /// While this stays the same, a node need not log again what it has logged.
    pub(super) fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire) + self.members.version()
    }

    fn end_epoch(&self) {
        self.epoch.fetch_add(1, Ordering::AcqRel);
    }

    /// Logs changes to one node that are about to be made. Call inside the gate.
    pub(super) fn record(&self, records: &[Record], subject: Subject) -> Result<()> {
        let mut writer = self.writer.lock();
        if !writer.is_ready() {
            self.end_epoch();
            self.keeper.wake();
        }
        writer.append(records, subject)
    }

    /// Call before a change or a sync is acknowledged that a member may have missed.
    pub(super) fn confirm(&self) -> Result<()> {
        let mut writer = self.writer.lock();
        if writer.is_behind_members() {
            self.end_epoch();
            self.keeper.wake();
            writer.begin()?;
        }
        Ok(())
    }

    /// Call before a file is synced. If a member misses its changes, the log must know of all that are durable: the
    /// member may keep a page that the log does not name, where the others' is damaged.
    pub(super) fn sync_if_degraded(&self) -> Result<()> {
        if self.members.is_degraded() { self.sync() } else { Ok(()) }
    }

    /// Whether so much has been logged that it is time for a [checkpoint](Self::checkpoint).
    pub(super) fn is_checkpoint_due(&self) -> bool {
        self.writer.lock().is_checkpoint_due()
    }

    /// Spares the resync after a kill all that has been done so far. Call with the gate frozen.
    pub(super) fn checkpoint(&self) {
        self.end_epoch();
        // Without it, that resync only looks at more.
        let _ = self.writer.lock().checkpoint();
    }

    /// Says whose changes a merge makes from now on. Call with the gate frozen.
    pub(super) fn set_author(&self, author: Author) {
        self.end_epoch();
        self.writer.lock().author = author;
    }

    /// Makes the records so far durable.
    pub(super) fn sync(&self) -> Result<()> {
        self.writer.lock().sync()
    }

    /// `None` if no segment is open.
    pub(super) fn activity(&self) -> Option<Activity> {
        self.writer.lock().activity()
    }

    /// Whether a member that needs the log may lack a change to a file with several names.
    pub(super) fn has_linked_change(&self) -> bool {
        self.writer.lock().history.segments.iter().any(|segment| segment.has_linked_change)
    }

    pub(super) fn history(&self) -> History {
        self.writer.lock().history.clone()
    }

    /// Whether it has all that this device has seen.
    pub(super) fn is_fresh(&self) -> bool {
        let writer = self.writer.lock();
        writer.seen.is_within(&writer.history)
    }

    /// Makes this device give up what it has seen and the current members lack.
    pub(super) fn accept(&self, new_name: Option<&str>) {
        let Writer { seen, history, .. } = &mut *self.writer.lock();
        new_name.into_iter().for_each(|name| seen.rename(name));
        seen.note(history, true);
    }

    /// Keeps every log where it is.
    pub(super) fn hold(&self) -> ReentrantMutexGuard<'_, ()> {
        self.settling.lock()
    }

    pub(super) fn let_go(&self) {
        self.writer.lock().let_go();
    }

    /// Starts or stops to collect the changes that are made. Call with the gate frozen to start.
    pub(super) fn set_feeding(&self, is_feeding: bool) {
        self.is_feeding.store(is_feeding, Ordering::Release);
        *self.feed.lock() = Vec::new();
    }

    pub(super) fn is_feeding(&self) -> bool {
        self.is_feeding.load(Ordering::Acquire)
    }

    /// Call inside the gate, after a change has been made or tried.
    pub(super) fn feed(&self, records: impl IntoIterator<Item = Record>) {
        if self.is_feeding() {
            self.feed.lock().extend(records);
        }
    }

    pub(super) fn take_fed(&self) -> Vec<Record> {
        resolve(std::mem::take(&mut self.feed.lock()))
    }
}
