//! Changing a striped file.

use std::ops::Range;
use std::sync::Arc;

use plyfs_core::{Access, Errno, File, PAGE, Pages, Result, SetAttr, Time};

use super::entry::Entry;
use super::examined::Rewritten;
use super::header::{self, Header, LEN_MAX};
use super::{PAGE_LEN, State, Striped};
use crate::faults::if_supported;
use crate::group::quorum::WORTH_A_THREAD;
use crate::group::slot::Link;
use crate::group::touched::Extent;

/// The most stripes in one entry, so that it fits in the journal's reserve.
const ENTRY_STRIPES: u64 = 48;

impl Striped {
    pub(super) fn each_piece(&self, call: impl Fn(&Link, &dyn File) -> Result<()>) -> Result<()> {
        self.node.shared.each(None, |link| call(link, &*self.piece(link, Access::Write)?)).map(drop)
    }

    fn touch(&self, stripes: Range<u64>) {
        self.touch_bytes(header::offset(stripes.start)..header::offset(stripes.end));
    }

    /// Tells of a change to these bytes of every piece.
    pub(super) fn touch_bytes(&self, bytes: Range<u64>) {
        let tell = |rewritten: Arc<Rewritten>| rewritten.lock().push(bytes.clone());
        self.watchers.lock().retain(|watcher| watcher.upgrade().map(tell).is_some());
        self.node.touch(Extent::Bytes(bytes));
    }

    pub(super) fn set_header(&self, state: &mut State, header: Option<Header>) {
        state.header = header;
        self.remember(|contents| contents.len = Some(state.len()));
        self.touch_bytes(0..PAGE_LEN);
    }

    /// Writes the overlay to the pieces, and leaves it in place.
    pub(super) fn apply(&self) -> Result<()> {
        let overlay = self.overlay.lock().clone();
        self.each_piece(|link, piece| overlay.apply(&*self.code, link.index, piece))
    }

    /// Makes a change through the journal: a hole, then stripes from `first` on, then a header.
    pub(super) fn journal(
        self: &Arc<Self>,
        state: &mut State,
        hole: Range<u64>,
        first: u64,
        shards: &[Pages],
        header: Option<Header>,
    ) -> Result<()> {
        let (shared, id) = (&self.node.shared, header.or(state.header).ok_or(Errno::IO)?.id);
        let shards: Vec<&[u8]> = shards.iter().map(|shard| &**shard).collect();
        let (len, fresh) = (shards.first().map_or(0, |shard| shard.len() as u64), self.node.is_fresh());
        // Now, while a full disk can still be reported to the writer.
        if len > 0 && !(fresh && state.dense) {
            self.each_piece(|_, piece| if_supported(piece.allocate(header::offset(first), len)))?;
        }
        let mut journal = shared.journal.lock();
        if !fresh {
            shared.make_room_for_a_file(&mut journal, self)?;
        }
        shared.append(&mut journal, |link| {
            let serial = if fresh { 0 } else { self.serial(link).unwrap_or(0) };
            Ok(Entry::Change {
                id,
                serial,
                hole: hole.clone(),
                first,
                pages: shards.get(link.index).copied().unwrap_or_default(),
                header,
            })
        })?;
        self.overlay.lock().add(hole.clone(), first, &shards, header);
        shared.enqueue(&mut journal, self);
        self.touch(first..first + len / PAGE_LEN);
        self.touch(hole);
        if header.is_some() {
            self.set_header(state, header);
        }
        if fresh {
            self.apply()?;
            journal.discard(self);
        }
        Ok(())
    }

    /// Runs a change that may take the file to `end`, and sees to the mtime that deferred writes do not move.
    pub(super) fn changing(
        self: &Arc<Self>,
        state: &mut State,
        end: u64,
        call: impl FnOnce(&mut State) -> Result<()>,
    ) -> Result<()> {
        if end > LEN_MAX {
            return Err(Errno::FBIG.into());
        }
        let grows = end > state.len();
        if grows {
            self.clean_tail(state)?;
        }
        if let Err(error) = call(state) {
            // Pieces with no header would pass for a damaged file, not an empty one.
            if state.header.is_none() {
                self.cut_pieces(state).unwrap_or_else(|error| self.node.shared.halt(&error));
            }
            return Err(error);
        }
        state.tail_clean |= grows;
        if !self.overlay.lock().is_empty() {
            let _order = self.node.order.write();
            let now = Some(Time::now());
            if_supported(self.node.set_everywhere(&SetAttr { mtime: now, ..SetAttr::default() }))?;
        }
        Ok(())
    }

    /// The shards of `stripes`, once `data` at `offset` has been laid over what they hold.
    fn compose(&self, state: &State, stripes: Range<u64>, offset: u64, data: &[u8]) -> Result<Vec<Pages>> {
        let (columns, end) = (self.code.data(), offset + data.len() as u64);
        let mut shards = self.blank(stripes.end - stripes.start);
        for (row, stripe) in stripes.enumerate() {
            let start = stripe * self.stripe_len();
            let covered = |page: u64| offset <= page && page + PAGE_LEN <= end;
            let kept = |column: usize| {
                let page = start + column as u64 * PAGE_LEN;
                !covered(page) && page < state.len()
            };
            let old =
                (0..columns).any(kept).then(|| self.read_stripes(stripe..stripe + 1, kept)).transpose()?;
            for (column, shard) in shards[..columns].iter_mut().enumerate() {
                let (page, at) = (&mut shard[row * PAGE..][..PAGE], start + column as u64 * PAGE_LEN);
                match &old {
                    Some(old) if kept(column) => page.copy_from_slice(&old.shards[column]),
                    _ if !covered(at) => page.fill(0),
                    _ => {}
                }
                let (from, to) = (offset.max(at), end.min(at + PAGE_LEN));
                if from < to {
                    page[(from - at) as usize..(to - at) as usize]
                        .copy_from_slice(&data[(from - offset) as usize..(to - offset) as usize]);
                }
            }
        }
        self.code.encode(&mut shards).map(|()| shards)
    }

    pub(super) fn write(self: &Arc<Self>, state: &mut State, offset: u64, data: &[u8]) -> Result<()> {
        let (shared, header, end) = (&self.node.shared, self.begin(state), offset + data.len() as u64);
        let (mut first, after) = (offset / self.stripe_len(), end.div_ceil(self.stripe_len()));
        let (held, fresh) = (header.len.div_ceil(self.stripe_len()), self.node.is_fresh());
        state.dense &= first <= held;
        while first < after {
            let direct = fresh && first >= held;
            let limit = if direct { first + self.batch() } else { first + ENTRY_STRIPES };
            let stripes = first..after.min(limit).min(if fresh && !direct { held } else { after });
            let shards = self.compose(state, stripes.clone(), offset, data)?;
            if direct {
                let links = shared.active();
                let write = |link: &Link| {
                    self.piece(link, Access::Write)?.write_at(header::offset(first), &shards[link.index])
                };
                let results = shared.at_once(&links, shards[0].len() >= WORTH_A_THREAD, write);
                self.touch(stripes.clone());
                shared.judge(None, links.iter().cloned().zip(results))?;
            } else {
                let len = end.min(stripes.end * self.stripe_len());
                self.journal(
                    state,
                    0..0,
                    first,
                    &shards,
                    (!fresh && len > state.len()).then_some(Header { len, ..header }),
                )?;
            }
            first = stripes.end;
        }
        if end > state.len() { self.set_length(state, Header { len: end, ..header }) } else { Ok(()) }
    }

    pub(super) fn punch_hole(self: &Arc<Self>, state: &mut State, offset: u64, len: u64) -> Result<()> {
        let end = offset.saturating_add(len).min(state.len());
        if offset >= end {
            return Ok(());
        }
        let whole = offset.div_ceil(self.stripe_len())..end / self.stripe_len();
        let inner = if whole.is_empty() {
            end..end
        } else {
            whole.start * self.stripe_len()..whole.end * self.stripe_len()
        };
        for edge in [offset..inner.start, inner.end..end].into_iter().filter(|edge| !edge.is_empty()) {
            self.write(state, edge.start, &Pages::zeroed((edge.end - edge.start) as usize))?;
        }
        if whole.is_empty() {
            return Ok(());
        }
        state.dense = false;
        self.journal(state, whole, 0, &[], None)?;
        if self.overlay.lock().is_empty() {
            Ok(())
        } else {
            self.node.shared.flush(&mut self.node.shared.journal.lock(), self)
        }
    }

    /// Makes the file durable. Call with `state` held, so that nothing changes meanwhile.
    pub(super) fn sync(&self, attributes: bool) -> Result<()> {
        let shared = &self.node.shared;
        self.remember(|contents| (contents.fresh_in, contents.made_in) = (0, 0));
        let mut journal = shared.journal.lock();
        if !self.overlay.lock().is_empty() {
            return shared.flush(&mut journal, self);
        }
        shared.sync_journal(&mut journal)?;
        drop(journal);
        let attributes = attributes || shared.is_degraded();
        shared.each_at_once(|link| self.piece(link, Access::Read)?.sync(attributes))
    }
}
