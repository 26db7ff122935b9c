//! Appends to the open segment, and keeps the members' states in step with the history.

use std::sync::Arc;
use std::time::{Duration, Instant};

use plyfs_core::{Access, File, Result};

use super::covers::Covers;
use super::files::{LEN_MAX, LogFiles};
use super::record::Chain;
use super::{Activity, Author, Change, History, Record, Seen, Segment};
use crate::faults::is_full;
use crate::mirror::Setup;
use crate::mirror::members::{Link, Members};

/// A cover that takes this long to sync counts twice, and so on.
const SLOW_SYNC: Duration = Duration::from_millis(20);

/// What the log has to know of the node that changes.
#[derive(Clone, Copy, Default)]
pub struct Subject {
    pub is_directory: bool,
    /// Whether it has several names.
    pub is_linked: bool,
}

pub(super) struct Writer {
    members: Arc<Members>,
    pub(super) history: History,
    pub(super) seen: Seen,
    /// Whose changes are being made.
    pub(super) author: Author,
    era: u64,
    exact_records: usize,
    background: bool,
    /// The members' version when this process last began a segment.
    begun_at: Option<u64>,
    began: Instant,
    /// The last segment, while changes go into it.
    pub(super) open: Option<Open>,
}

pub(super) struct Open {
    /// By the id of the link. None at all once there has been no room.
    files: Vec<(u64, Arc<dyn File>)>,
    chain: Chain,
    covers: Covers,
    since_checkpoint: usize,
    is_synced: bool,
    /// The last that its log names.
    author: Author,
}

impl Open {
    fn file(&self, link: &Link) -> Result<&Arc<dyn File>> {
        Ok(&self.files.iter().find(|(id, _)| *id == link.id).ok_or(plyfs_core::Errno::STALE)?.1)
    }
}

impl Writer {
    pub(super) fn new(setup: &Setup, members: Arc<Members>, history: History, seen: Seen) -> Self {
        let Setup { exact_records, background, .. } = *setup;
        let (era, began) = (rand::random(), Instant::now());
        Self {
            members,
            history,
            seen,
            author: Author::default(),
            era,
            exact_records,
            background,
            begun_at: None,
            began,
            open: None,
        }
    }

    fn has_same_members(&self) -> bool {
        self.begun_at == Some(self.members.version())
    }

    pub(super) fn is_ready(&self) -> bool {
        self.open.is_some() && self.has_same_members()
    }

    /// Whether an open segment may be one that a member has which is not current.
    pub(super) fn is_behind_members(&self) -> bool {
        !self.has_same_members() && self.history.open().next().is_some()
    }

    pub(super) fn let_go(&mut self) {
        if !self.has_same_members() {
            self.open = None;
        }
    }

    fn last(&mut self) -> &mut Segment {
        self.history.segments.last_mut().expect("a segment is open")
    }

    /// Writes the history to every current member, and goes on without one that fails.
    pub(super) fn save(&mut self) -> Result<()> {
        self.members.fit(&mut self.history);
        let history = self.history.clone();
        self.members.each_at_once(move |link| link.save(&history, None))?;
        self.seen.note(&self.history, false);
        Ok(())
    }

    /// Begins a segment with the members that are current when it returns.
    pub(super) fn begin(&mut self) -> Result<()> {
        loop {
            if self.begun_at.is_some() && !self.has_same_members() {
                let own = self.history.segments.iter_mut().filter(|segment| segment.point.era == self.era);
                own.filter(|segment| segment.closing.is_none()).for_each(|open| open.has_dropout = true);
            }
            (self.open, self.begun_at, self.began) = (None, self.begun_at.map(|_| u64::MAX), Instant::now());
            let (file, level) = (rand::random(), self.members.level());
            let begin = |link: &Link| LogFiles::of(&*link.ply, level, Access::Write)?.begin(file);
            let files: Vec<_> = match self.members.each(None, begin) {
                Err(error) if is_full(&error) => Vec::new(),
                files => files?.into_iter().map(|(link, file)| (link.id, file)).collect(),
            };
            let (version, links) = (self.members.version(), self.members.current());
            self.history.begin(self.era, file, links.iter().map(|link| link.tag)).has_gap = files.is_empty();
            self.save()?;
            self.begun_at = Some(version);
            if self.has_same_members() {
                let (chain, covers) = (Chain::start(file), Covers::new(self.exact_records));
                self.open = Some(Open {
                    files,
                    chain,
                    covers,
                    since_checkpoint: 0,
                    is_synced: true,
                    author: Author::default(),
                });
                return Ok(());
            }
        }
    }

    /// Logs `records`, in a segment that exactly the current members take part in.
    pub(super) fn append(&mut self, records: &[Record], subject: Subject) -> Result<()> {
        loop {
            if !self.is_ready() {
                self.begin()?;
            }
            self.last().has_linked_change |= subject.is_linked;
            match self.write(records, subject) {
                Err(error) if is_full(&error) => self.leave_gap()?,
                written => written?,
            }
            // A move stays where it is, as one that the member which dropped out may have made.
            if self.has_same_members()
                || records.iter().any(|record| matches!(record.change, Change::Move(_)))
            {
                return Ok(());
            }
        }
    }

    /// Goes on without a log. A resync that needs this segment then compares everything.
    fn leave_gap(&mut self) -> Result<()> {
        self.last().has_gap = true;
        let mut open = self.open.take();
        self.save()?;
        open.iter_mut().for_each(|open| open.files.clear());
        self.open = open;
        Ok(())
    }

    fn write(&mut self, records: &[Record], subject: Subject) -> Result<()> {
        let Some(open) = self.open.as_mut().filter(|open| !open.files.is_empty()) else { return Ok(()) };
        let mut covers = Vec::new();
        for Record { path, change } in records {
            let (is_name, other) = match change {
                Change::Moved(_) | Change::Refused(_) | Change::Checkpoint => continue,
                Change::Merged | Change::Renewed | Change::Gone(_) => continue,
                Change::Move(moved) => (true, Some(&moved.to)),
                Change::Bequeath(heir) => (false, Some(heir)),
                change => (matches!(change, Change::Create(_) | Change::Remove), None),
            };
            let needed =
                |path| open.covers.needed(path, is_name && subject.is_directory, subject.is_directory);
            covers.extend([path].into_iter().chain(other).filter_map(needed));
        }
        covers.dedup();
        if open.chain.len > LEN_MAX {
            return Err(plyfs_core::Errno::NOSPC.into());
        }
        let (key, mut chain, mut bytes) = (self.members.key()?, open.chain.clone(), Vec::with_capacity(256));
        let author = (open.author != self.author).then(|| Record::bare(Change::Author(self.author.clone())));
        author.iter().chain(&covers).chain(records).for_each(|record| chain.encode(key, record, &mut bytes));
        let written = self.members.each(None, |link| open.file(link)?.write_at(open.chain.len, &bytes));
        if let Err(error) = written {
            // Some of it may have been written, and nothing that follows that would authenticate.
            self.open.take_if(|_| !is_full(&error));
            return Err(error);
        }
        (open.chain, open.since_checkpoint, open.is_synced) =
            (chain, open.since_checkpoint + records.len(), false);
        open.author.clone_from(&self.author);
        self.last().len = self.open.as_ref().map(|open| open.chain.len);
        if !covers.is_empty() {
            let started = Instant::now();
            self.sync()?;
            let slowness =
                if self.background { started.elapsed().div_duration_f32(SLOW_SYNC) as usize } else { 0 };
            if let Some(open) = &mut self.open {
                covers.into_iter().for_each(|cover| open.covers.add(cover, 1 + slowness));
            }
        }
        Ok(())
    }

    pub(super) fn sync(&mut self) -> Result<()> {
        let Some(open) = self.open.as_mut().filter(|open| !open.is_synced) else { return Ok(()) };
        let files = open.files.clone();
        open.is_synced = true;
        let sync = move |link: &Link| {
            files.iter().filter(|(id, _)| *id == link.id).try_for_each(|(_, file)| file.sync(false))
        };
        // What a failed sync was to write may be lost even to the cache.
        self.members.each_at_once(sync).inspect_err(|_| {
            self.last().is_lossy = true;
            self.open = None;
        })
    }

    pub(super) fn is_checkpoint_due(&self) -> bool {
        // With threads, the keeper makes one each second too.
        let most = if self.background { 4096 } else { 8 };
        self.open.as_ref().is_some_and(|open| open.since_checkpoint >= most)
    }

    pub(super) fn checkpoint(&mut self) -> Result<()> {
        let written = if self.is_ready() {
            self.write(&[Record::bare(Change::Checkpoint)], Subject::default())
        } else {
            Ok(())
        };
        self.open.iter_mut().for_each(|open| open.since_checkpoint = 0);
        written
    }

    pub(super) fn activity(&self) -> Option<Activity> {
        let has_records_since_checkpoint = self.open.as_ref().is_some_and(|open| open.since_checkpoint > 0);
        self.history.open().next().map(|_| Activity { began: self.began, has_records_since_checkpoint })
    }
}
