//! Brings a file's seal, stored length and spare id up to date.
//!
//! That moves the stored file's ctime, so it happens before anyone sees the attributes after a change, and never
//! later. A failure loses nothing: with a wrong stored length the next open finds the size, and a low seal only
//! vouches for less.

use std::ops::Range;

use parking_lot::{RwLockReadGuard, RwLockWriteGuard};

use super::block::{self, Page, Seal};
use super::gaps::Gaps;
use super::layout::{self, PAGE_LEN};
use super::scan::{blank_pages, read_pages};
use super::spare;
use super::state::{OpenFile, State};
use super::survey::Survey;
use super::watch::ALL_PAGES;
use crate::{Access, PAGE, Pages, Result, Seek};

impl OpenFile {
    /// The state of a file whose stored attributes will stay as they are until its next change.
    pub(super) fn finished(&self) -> Result<RwLockReadGuard<'_, State>> {
        let state = self.shared()?;
        if !state.is_unfinished {
            return Ok(state);
        }
        drop(state);
        let mut state = self.alone()?;
        harmless(state.finish());
        if !state.in_doubt {
            return Ok(RwLockWriteGuard::downgrade(state));
        }
        drop(state);
        self.shared()
    }

    pub(super) fn close_writer(&self) {
        self.0.write().writers -= 1;
        if let Ok(mut state) = self.alone()
            && state.writers == 0
        {
            harmless(state.finish());
            state.recent.forget(ALL_PAGES);
        }
    }

    /// Leaves the stored file durable and as its last close would, though it is still open.
    pub(super) fn finish_now(&self) {
        if let Ok(mut state) = self.changeable()
            && state.access == Access::Write
        {
            harmless(state.barrier().and_then(|()| state.finish()));
        }
    }
}

fn harmless(result: Result<()>) {
    if let Err(error) = result {
        log::warn!("cannot record the length of a file: {error}");
    }
}

impl State {
    fn can_finish(&self) -> bool {
        !self.in_doubt && !self.stored.is_damaged() && self.stored.notes_error.is_none()
    }

    fn needs_seal(&self) -> bool {
        let Survey { size, seal, torn, .. } = self.stored;
        size > 0 && (size > seal.len || torn.is_some() || self.hole_flag_may_go())
    }

    fn hole_flag_may_go(&self) -> bool {
        self.stored.seal.holes && self.changed && self.is_repeatable()
    }

    /// A file that is only opened is left as it is.
    fn needs_spare(&self) -> bool {
        let Survey { codec, size, has_spare, .. } = &self.stored;
        !has_spare
            && (self.changed || !self.stored.is_clean())
            && codec.as_ref().is_some_and(|codec| spare::is_due(&**codec, *size))
    }

    pub(super) fn finish(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_unfinished) || !self.can_finish() {
            return Ok(());
        }
        let (needs_seal, needs_spare) = (self.needs_seal(), self.needs_spare());
        let finished = (needs_seal || needs_spare || !self.stored.tells_size()).then(|| {
            self.unnoticed(|state| {
                if needs_seal {
                    state.seal_whole()?;
                }
                state.tell_size(needs_spare)
            })
        });
        self.changed = false;
        self.node.remember(&self.stored);
        finished.unwrap_or(Ok(()))
    }

    fn tell_size(&mut self, needs_spare: bool) -> Result<()> {
        let size = self.stored.size;
        let has_spare = needs_spare || self.stored.has_spare;
        let len = if has_spare { layout::stored_len_with_spare(size) } else { layout::stored_len(size) };
        if needs_spare {
            self.put_spare(len)?;
        }
        if len == self.stored.len { Ok(()) } else { self.cut(len) }
    }

    fn put_spare(&mut self, len: u64) -> Result<()> {
        self.touch(len / PAGE_LEN..len / PAGE_LEN + 1);
        let Some(codec) = &self.stored.codec else { return Ok(()) };
        spare::write(&*self.file, &**codec, self.stored.size, len)?;
        (self.stored.has_spare, self.stored.len) = (true, self.stored.len.max(len));
        Ok(())
    }

    /// Sees to it that a sync leaves a spare id, and no stored length that tells a wrong size. One that tells none
    /// stays, which spares the store a commit of its journal for each small append.
    pub(super) fn prepare_to_sync(&mut self) {
        let Survey { len, size, .. } = self.stored;
        let edge = layout::blocks(size) * PAGE_LEN;
        let tells_none = len / PAGE_LEN * PAGE_LEN == edge && layout::told_size(len).is_none();
        let (is_right, needs_spare) = (self.stored.tells_size(), self.needs_spare());
        if self.can_finish() && (needs_spare || !(tells_none || is_right)) {
            harmless(self.unnoticed(|state| match tells_none {
                true => state.put_spare(edge + PAGE_LEN - 1),
                false => state.tell_size(needs_spare),
            }));
        }
        self.node.remember(&self.stored);
    }

    /// After a sync, seals a file that has gained a block, so that a cut shows even if it is never closed.
    pub(super) fn seal_new_blocks(&mut self) {
        if self.can_finish() && layout::blocks(self.stored.size) > layout::blocks(self.stored.seal.len) {
            harmless(self.unnoticed(Self::seal_whole));
        }
    }

    fn seal_whole(&mut self) -> Result<()> {
        let holes = if self.stored.seal.holes {
            !self.is_repeatable() || self.has_hole()?
        } else {
            self.has_zero_page(self.gaps.ranges())?
        };
        if self.hole_flag_may_go() && !holes {
            self.barrier()?;
        }
        let content = self.node.content.clone();
        let is_durable = self.stored.durable >= Some(self.stored.size);
        let period = if is_durable { None } else { self.enter(&content) };
        let pending = self.pending(period.as_deref().copied())?;
        self.put_seal(Seal { len: self.stored.size, holes, pending })?;
        self.gaps = Gaps::default();
        self.fill_passed()
    }

    /// Gives short earlier blocks their full length. Before the seal, one could have become the file's end.
    fn fill_passed(&mut self) -> Result<()> {
        let (last, mut page) = (layout::blocks(self.stored.size) - 1, Pages::new(PAGE));
        for index in std::mem::take(&mut self.passed).ranges().flatten().filter(|&index| index < last) {
            read_pages(&*self.file, index, &mut page)?;
            let read = self.stored.codec.as_ref().map(|codec| block::open(&**codec, index, &mut page));
            if matches!(read, Some(Page::Authentic(len)) if len < layout::capacity(index)) {
                self.put(index, &mut page, self.stored.size)?;
            }
        }
        Ok(())
    }

    /// The child usually knows of a hole, which saves reading the file. But a copy may have filled it with zeros.
    fn has_hole(&self) -> Result<bool> {
        let last = layout::blocks(self.stored.size) - 1;
        let likely = self.file.seek(0, Seek::Hole)?.map_or(last, |at| at.div_ceil(PAGE_LEN));
        self.has_zero_page([likely..last.min(likely + 1), 1..last].into_iter())
    }

    pub(super) fn has_zero_page(&self, runs: impl Iterator<Item = Range<u64>>) -> Result<bool> {
        Ok(!blank_pages(&*self.file, runs, 0)?.is_empty())
    }
}
