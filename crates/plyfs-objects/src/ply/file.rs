//! An open file.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Error, File, Result, Seek, Verify};

use super::full::{Asker, is_full};
use super::node::ObjectNode;
use super::room::Effect;
use super::{Shared, State};
use crate::pack::{PIECE, compress};
use crate::tree::{Inode, span};

/// The furthest that is fetched ahead of a reader.
const WINDOW: u64 = 36 << 20;
/// A run that has read so much is long.
const LONG_RUN: u64 = 4 << 20;
/// The kernel reads a quarter of this around a fault in a mapping, and at first for a program that reads a whole file.
const LEAST_RUN: u64 = 512 << 10;
/// The kernel's own read-ahead arrives out of order by up to this much.
const SLACK: u64 = 4 << 20;
/// After so many pieces in a row that would not shrink, only one in so many is tried.
const STUBBORN: u32 = 8;
const ALL: Range<u64> = 0..u64::MAX;

pub struct ObjectFile {
    node: Arc<ObjectNode>,
    access: Access,
    /// How many pieces have been written since one shrank.
    misses: AtomicU32,
    /// How many bytes have been written through it.
    written: AtomicUsize,
    /// How many of the file's losses this handle knows of.
    losses: AtomicU32,
    stream: Mutex<Stream>,
}

/// A run of reads that follow each other.
#[derive(Default)]
struct Stream {
    run: Range<u64>,
    /// How much of the run has been read.
    read: u64,
    fetched: u64,
}

impl Stream {
    /// What to fetch ahead after this read: twice what the run has read, once that is more than a random read takes.
    fn after(&mut self, read: Range<u64>) -> Range<u64> {
        if read.start.abs_diff(self.run.end) > SLACK {
            *self = Self { run: read.clone(), read: 0, fetched: 0 };
        }
        self.read += read.end - read.start;
        if self.read < if self.run.start == 0 { LEAST_RUN / 4 } else { LEAST_RUN } {
            return 0..0;
        }
        self.run.end = self.run.end.max(read.end);
        let start = self.fetched.max(self.run.end);
        self.fetched = start.max(self.run.end + WINDOW.min(2 * self.read));
        start..self.fetched
    }
}

impl ObjectFile {
    pub fn open(node: Arc<ObjectNode>, access: Access, state: &State) -> Arc<dyn File> {
        let losses = state.losses(node.id()).into();
        node.tie.opens.fetch_add(1, Relaxed);
        Arc::new(Self {
            node,
            access,
            misses: 0.into(),
            written: 0.into(),
            losses,
            stream: Default::default(),
        })
    }

    fn shared(&self) -> &Arc<Shared> {
        self.node.shared()
    }

    /// The `len` bytes at `offset`, if they may be changed.
    fn writable(&self, offset: u64, len: u64) -> Result<Range<u64>> {
        match offset.saturating_add(len) {
            _ if self.access == Access::Read => Err(Errno::BADF.into()),
            end if end > i64::MAX as u64 => Err(Errno::FBIG.into()),
            end => Ok(offset..end),
        }
    }

    /// What `edit` leaves of the content lies outside `replaced`.
    fn modify(
        &self,
        effect: Effect,
        replaced: Range<u64>,
        edit: impl FnOnce(&mut State) -> Result<()>,
    ) -> Result<()> {
        let _gate = self.shared().enter();
        match self.shared().copy_up(self.node.id(), replaced.clone()) {
            copied if is_full(&copied) && effect == Effect::Frees => {}
            copied => copied?,
        }
        self.shared().change_within(
            effect,
            |tree| if replaced == ALL { 0 } else { tree.first_edit_bound(self.node.id()) },
            |state| {
                edit(state)?;
                state.tree.touch(self.node.id()).map(Inode::modified)
            },
        )
    }

    fn compress(&self, piece: &[u8]) -> Option<Vec<u8>> {
        let misses = self.misses.fetch_add(1, Relaxed);
        let packed =
            (misses < STUBBORN || misses.is_multiple_of(STUBBORN)).then(|| compress(piece)).flatten();
        packed.inspect(|_| self.misses.store(0, Relaxed))
    }
}

impl Drop for ObjectFile {
    fn drop(&mut self) {
        self.node.tie.opens.fetch_sub(1, Relaxed);
        // So that the end of a long file lies beside the rest. A log that is opened for each line keeps its draft.
        if *self.written.get_mut() >= PIECE {
            self.shared().state.lock().pack_drafts_of(self.node.id());
        }
    }
}

impl File for ObjectFile {
    fn len(&self) -> Result<u64> {
        let state = self.shared().view();
        Ok(state.tree.get(self.node.id())?.meta.size)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let shared = self.shared();
        if shared.cache.is_on() && i64::try_from(offset).is_ok() {
            let mut stream = self.stream.lock();
            let (ahead, is_long) =
                (stream.after(offset..offset + buffer.len() as u64), stream.read >= LONG_RUN);
            drop(stream);
            shared.read_ahead(self.node.id(), ahead, is_long);
        }
        shared.read(&self.node.tie, offset, buffer)
    }

    fn recover(&self, _: u64, _: &mut [u8], _: &Verify<'_>) -> Result<bool> {
        Ok(false)
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        if data.is_empty() && self.access == Access::Write {
            return Ok(());
        }
        let (range, shared) = (self.writable(offset, data.len() as u64)?, self.shared());
        self.written.fetch_add(data.len(), Relaxed);
        let _gate = shared.enter();
        shared.write_with_room(self.node.id(), || {
            shared.copy_up(self.node.id(), range.clone())?;
            if data.len() < PIECE {
                return shared.add_small(self.node.id(), offset, data);
            }
            let mut pieces = range.clone().step_by(PIECE).zip(data.chunks(PIECE));
            pieces.try_for_each(|(at, piece)| {
                shared.add(self.node.id(), at, piece, self.compress(piece).as_deref())
            })
        })
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.writable(0, len)?;
        let effect = if len > self.len()? { Effect::Alters } else { Effect::Frees };
        self.modify(effect, len..u64::MAX, |state| state.tree.set_len(self.node.id(), len))
    }

    fn punch_hole(&self, offset: u64, len: u64) -> Result<()> {
        let range = self.writable(offset, len)?;
        self.modify(Effect::Frees, range.clone(), |state| state.tree.punch(self.node.id(), range))
    }

    /// Every write takes new room, so none can be kept for it.
    fn allocate(&self, offset: u64, len: u64) -> Result<()> {
        self.writable(offset, len)?;
        self.modify(Effect::Alters, ALL, |_| Ok(()))
    }

    fn seek(&self, offset: u64, what: Seek) -> Result<Option<u64>> {
        let state = self.shared().view();
        let inode = state.tree.get(self.node.id())?;
        if offset >= inode.meta.size {
            return Ok(None);
        }
        let mut runs = inode.extents()?.slice(offset..inode.meta.size).map(|placed| span(&placed));
        Ok(match what {
            Seek::Data => runs.next().map(|run| run.start),
            Seek::Hole => {
                let end =
                    runs.try_fold(offset, |end, run| if run.start == end { Ok(run.end) } else { Err(end) });
                Some(end.unwrap_or_else(|end| end))
            }
        })
    }

    fn flush(&self) -> Result<()> {
        if self.written.load(Relaxed) > 0 {
            self.shared().check_reachable()?;
        }
        let losses = self.shared().state.lock().losses(self.node.id());
        // The loss stays for the next sync to report as well.
        if self.losses.load(Relaxed) == losses {
            Ok(())
        } else {
            Err(Error::new(Errno::NOSPC, "the store had no room for earlier writes"))
        }
    }

    fn needs_flush(&self) -> bool {
        !self.shared().keeps_accepted()
    }

    fn sync(&self, _: bool) -> Result<()> {
        let synced = self.shared().sync(Asker::Writer(self.node.id()));
        // An outage must not hide a loss, since the next sync may succeed.
        if synced.as_ref().is_err_and(|error| !error.is(Errno::NOSPC)) {
            return synced;
        }
        let losses = self.shared().state.lock().losses(self.node.id());
        // What was written through this handle may have been dropped when another call was refused.
        let has_lost = self.losses.swap(losses, Relaxed) != losses;
        synced?;
        if has_lost {
            Err(Error::new(Errno::NOSPC, "the store had no room for earlier writes"))
        } else {
            Ok(())
        }
    }
}
