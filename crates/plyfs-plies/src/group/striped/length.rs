//! Growing and shrinking a striped file, so that nothing which was cut off comes back.

use super::header::{self, Header};
use super::{PAGE_LEN, State, Striped};
use plyfs_core::{Result, is_zero};
use std::sync::Arc;
use std::sync::atomic::Ordering;

impl Striped {
    /// Gives the file a length whose stripes are all in place, or are holes.
    pub(super) fn set_length(self: &Arc<Self>, state: &mut State, header: Header) -> Result<()> {
        if !self.node.is_fresh() {
            return self.journal(state, 0..0, 0, &[], Some(header));
        }
        let bytes = header.to_bytes();
        self.each_piece(|_, piece| piece.write_at(0, &bytes))?;
        self.set_header(state, Some(header));
        Ok(())
    }

    /// The header that the file has or, if it is empty, that it is about to get.
    pub(super) fn begin(&self, state: &State) -> Header {
        state.header.unwrap_or_else(|| {
            self.remember(|contents| contents.fresh_in = self.node.shared.settled.load(Ordering::Relaxed));
            Header::new()
        })
    }

    pub(super) fn cut_pieces(&self, state: &State) -> Result<()> {
        let len = state.len();
        let (len, durably) = (header::piece_len(&*self.code, len), len > 0 && !self.node.is_fresh());
        self.touch_bytes(len..u64::MAX);
        self.each_piece(|_, piece| {
            if piece.len()? <= len {
                return Ok(());
            }
            // A change that failed half-way may have left it a header that promises more.
            state.header.map_or(Ok(()), |header| piece.write_at(0, &header.to_bytes()))?;
            piece.set_len(len)?;
            // Or what was cut off could come back inside a later hole.
            if durably { piece.sync(false) } else { Ok(()) }
        })
    }

    /// Zeroes what a shrink, a failure or a crash has left beyond the end, before the file grows over it.
    pub(super) fn clean_tail(self: &Arc<Self>, state: &mut State) -> Result<()> {
        let (len, stripe) = (state.len(), state.len() / self.stripe_len());
        if std::mem::take(&mut state.tail_clean) {
            return Ok(());
        }
        self.cut_pieces(state)?;
        if len % self.stripe_len() != 0 {
            let mut shards = self.read_stripes(stripe..stripe + 1, |_| true)?.shards;
            let mut clean = true;
            for (column, page) in (0..).zip(&mut shards[..self.code.data()]) {
                let used = (len % self.stripe_len()).saturating_sub(column * PAGE_LEN).min(PAGE_LEN);
                let tail = &mut page[used as usize..];
                clean &= is_zero(tail);
                tail.fill(0);
            }
            if !clean {
                self.code.encode(&mut shards)?;
                self.journal(state, 0..0, stripe, &shards, None)?;
            }
        }
        Ok(())
    }

    pub(super) fn set_len(self: &Arc<Self>, state: &mut State, len: u64) -> Result<()> {
        let (shared, old_len) = (&self.node.shared, state.len());
        if len == 0 {
            shared.journal.lock().discard(self);
            let cut = self.each_piece(|_, piece| piece.set_len(0));
            cut.as_ref().inspect_err(|error| shared.halt(error)).ok();
            self.set_header(state, None);
            (state.tail_clean, state.dense) = (cut.is_ok(), true);
            self.touch_bytes(0..u64::MAX);
            return cut;
        }
        let header = Header { len, ..self.begin(state) };
        if len >= old_len {
            let stored = header::piece_len(&*self.code, len);
            if stored > header::piece_len(&*self.code, old_len) {
                state.dense = false;
                self.each_piece(|_, piece| piece.set_len(stored))?;
            }
            return if len > old_len { self.set_length(state, header) } else { Ok(()) };
        }
        state.tail_clean = false;
        self.set_length(state, header)?;
        // An entry from before the cut must not be applied again after it.
        let mut journal = shared.journal.lock();
        if journal.has_entries_of(header.id) {
            shared.checkpoint(&mut journal, false)?;
        }
        drop(journal);
        self.cut_pieces(state)
    }
}
