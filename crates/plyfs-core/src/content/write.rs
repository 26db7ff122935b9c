//! Changing a file, in an order that leaves it readable after a kill or a power cut at any step.

use std::ops::Range;

use super::block::{self, Nonce, Pending, Seal};
use super::in_order::InOrder;
use super::layout::{self, PAGE_LEN, SIZE_MAX};
use super::scan::{BATCH, WINDOW, batches, read_or_spoil};
use super::spare;
use super::state::State;
use super::survey::First;
use crate::{Errno, PAGE, Pages, Result, pool};

/// How much of block `index` a file of this size fills.
fn filled(index: u64, size: u64) -> usize {
    (size.saturating_sub(layout::start(index))).min(layout::capacity(index) as u64) as usize
}

fn checked_end(offset: u64, len: u64) -> Result<u64> {
    Ok(offset.checked_add(len).filter(|&end| end <= SIZE_MAX).ok_or(Errno::FBIG)?)
}

impl State {
    fn refuse_damage(&self) -> Result<()> {
        if self.stored.is_damaged() { Err(self.stored.damage()) } else { Ok(()) }
    }

    /// Seals and writes consecutive blocks whose payloads are in place, as those of a file of this size.
    pub(super) fn put(&mut self, first: u64, pages: &mut [u8], size: u64) -> Result<()> {
        self.put_filled(first, pages, size, |_, _, _| Ok(()))
    }

    /// The same, where `fill` puts each block's payload in place just before it is sealed.
    fn put_filled(
        &mut self,
        first: u64,
        pages: &mut [u8],
        size: u64,
        fill: impl Fn(&Self, u64, &mut [u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        let after = first + (pages.len() / PAGE) as u64;
        let mark = if after > 1 { self.cover_first_block()? } else { None };
        let Some(codec) = &self.stored.codec else { return Err(self.stored.damage()) };
        if first == 0 {
            // A page is written whole, so it can vouch for its own payload at once.
            self.stored.seal.len = self.stored.seal.len.max(filled(0, size) as u64);
        }
        self.node.touch(first..after);
        let in_order =
            (self.node.content.is_local && after - first > BATCH).then(|| InOrder::new(&*self.file, first));
        let sealed = pool::each(
            batches(first..after).zip(pages.chunks_mut(BATCH as usize * PAGE)),
            |(from, pages)| {
                let nonces = &mut [Nonce::default(); BATCH as usize][..pages.len() / PAGE];
                block::draw_nonces(&**codec, from, nonces, mark)?;
                for ((index, page), nonce) in (from..).zip(pages.chunks_mut(PAGE)).zip(&*nonces) {
                    fill(self, index, page)?;
                    if index == 0 || index + 1 == after {
                        self.recent.keep(index, block::payload(index, page));
                    }
                    block::seal(&**codec, index, page, filled(index, size), self.stored.seal, nonce);
                }
                in_order.as_ref().map_or(Ok(()), |in_order| in_order.add(from, pages))
            },
        );
        let is_stored =
            sealed.and_then(|()| in_order.map(InOrder::finish).transpose()).map(|stored| stored.is_some());
        let written =
            is_stored.and_then(
                |is_stored| if is_stored { Ok(()) } else { self.file.write_at(first * PAGE_LEN, pages) },
            );
        written.inspect_err(|_| self.recent.forget(first..after))?;
        if first == 0 {
            self.stored.unconfirmed =
                self.stored.seal.pending.map(|pending| (pending.period, block::stamp(pages)));
            (self.stored.torn, self.stored.first) = (None, First::Authentic);
        }
        // What is durable of a hole that has been filled is still the hole. Below the seal, the hole flag allows that.
        let unsealed = first.max(layout::blocks(self.stored.seal.len)).min(after)..after;
        if let Some(hole) = self.gaps.first_in(unsealed) {
            self.stored.durable = self.stored.durable.map(|durable| durable.min(layout::start(hole)));
        }
        self.stored.len = self.stored.len.max(after * PAGE_LEN);
        self.gaps.remove(first..after);
        self.passed.remove(first..after);
        Ok(())
    }

    /// Rewrites block 0 with another seal.
    pub(super) fn put_seal(&mut self, seal: Seal) -> Result<()> {
        let mut page = Pages::new(PAGE);
        self.load(0, &mut page)?;
        self.stored.seal = seal;
        self.put(0, &mut page, self.stored.size)
    }

    pub(super) fn write(&mut self, offset: u64, data: &[u8]) -> Result<()> {
        if data.is_empty() {
            return Ok(());
        }
        let end = checked_end(offset, data.len() as u64)?;
        self.refuse_damage()?;
        let (first, after) = (layout::block_of(offset), layout::blocks(end));
        let (old_blocks, size) = (layout::blocks(self.stored.size), self.stored.size.max(end));
        let (content, is_new) = (self.node.content.clone(), self.stored.codec.is_none());
        if is_new {
            self.stored.codec = Some(self.node.codec()?.create());
        }
        // The period cannot end before these pages have been written.
        let period = if end > self.stored.seal.len { self.enter(&content) } else { None };
        self.change(|state| {
            if end > state.stored.seal.len {
                state.written_in = period.as_deref().copied();
            }
            if is_new {
                state.born_in = state.written_in;
                state.stored.seal.pending = state.born_in.map(|period| Pending { period, blocks: 0 });
                // Without a period, block 0 has to be durable before any other.
                if first > 0 || (after > 1 && state.born_in.is_none()) {
                    state.put(0, &mut Pages::zeroed(PAGE), 0)?;
                }
            }
            if after > old_blocks && std::mem::take(&mut state.stored.has_spare) && first > old_blocks {
                state.touch(old_blocks..old_blocks + 1);
                spare::erase(&*state.file, old_blocks)?;
            }
            let mut pages = Pages::new((after - first).min(WINDOW) as usize * PAGE);
            // A write of one aligned page, as databases make, has a part in each of two blocks. One read gets both.
            let is_read = after == first + 2
                && after <= old_blocks
                && offset > layout::start(first)
                && end < layout::start(after).min(size)
                && !state.recent.with(first, |_| ());
            if is_read {
                read_or_spoil(&*state.file, first, &mut pages)?;
            }
            let fill = |state: &Self, index, page: &mut [u8]| {
                let at = offset.max(layout::start(index));
                let skip = (at - layout::start(index)) as usize;
                let len = (layout::capacity(index) - skip).min((end - at) as usize);
                if is_read {
                    state.open_page(index, page)?;
                } else if len < filled(index, size) {
                    state.load(index, page)?;
                } else {
                    block::payload(index, page)[len..].fill(0);
                }
                block::payload(index, page)[skip..][..len]
                    .copy_from_slice(&data[(at - offset) as usize..][..len]);
                Ok(())
            };
            for from in (first..after).step_by(WINDOW as usize) {
                state.put_filled(
                    from,
                    &mut pages[..(after - from).min(WINDOW) as usize * PAGE],
                    size,
                    fill,
                )?;
            }
            state.gaps.insert(old_blocks.max(1)..first);
            if first >= old_blocks && state.is_repeatable() {
                state.passed.insert(old_blocks.saturating_sub(1)..old_blocks);
            }
            state.stored.size = size;
            Ok(())
        })
    }

    pub(super) fn set_len(&mut self, size: u64) -> Result<()> {
        if size == 0 {
            self.change(|state| state.cut(0))
        } else if self.stored.is_headless() {
            Err(self.stored.damage())
        } else if size > self.stored.size {
            self.write(size - 1, &[0])
        } else if size < self.stored.reported_size() {
            self.ordered(|state, barrier| state.shrink(size, barrier))
        } else {
            Ok(())
        }
    }

    fn shrink(&mut self, size: u64, barrier: fn(&mut Self) -> Result<()>) -> Result<()> {
        let last = layout::blocks(size) - 1;
        let mut kept = Pages::new(PAGE);
        self.load(last, &mut kept)?;
        let lowered = Seal { len: self.stored.seal.len.min(size), ..self.stored.seal };
        if lowered != self.stored.seal || self.stored.torn.is_some() {
            self.put_seal(lowered)?;
        }
        // The new last block may be a hole, or short. After the cut it alone tells the size.
        if last + 1 < layout::blocks(self.stored.size) {
            let mut unshortened = Pages::new(PAGE);
            unshortened.copy_from_slice(&kept);
            self.put(last, &mut unshortened, self.stored.size)?;
        }
        // A cut that outlived the lower seal would read as damage.
        barrier(self)?;
        self.cut((last + 1) * PAGE_LEN)?;
        block::payload(last, &mut kept)[filled(last, size)..].fill(0);
        (self.stored.seal.len, self.stored.size, self.stored.claimed) = (lowered.len, size, 0);
        self.stored.durable = self.stored.durable.map(|durable| durable.min(size));
        self.gaps.remove(last..u64::MAX);
        self.put(last, &mut kept, size)
    }

    pub(super) fn punch_hole(&mut self, offset: u64, len: u64) -> Result<()> {
        self.refuse_damage()?;
        let end = offset.saturating_add(len).min(self.stored.size);
        if offset >= end {
            return Ok(());
        }
        // Block 0 and the last block are never holes, and a block at an edge keeps its other bytes.
        let whole =
            layout::blocks(offset).max(1)..layout::block_of(end).min(layout::blocks(self.stored.size) - 1);
        if whole.is_empty() {
            return self.zero(offset..end);
        }
        self.ordered(|state, barrier| {
            let seal = state.stored.seal;
            let holes = seal.holes || layout::start(whole.start) < seal.len;
            if holes != seal.holes || state.stored.torn.is_some() {
                state.put_seal(Seal { holes, ..seal })?;
            }
            // The flag must be durable first, and so must the last block, or the hole could take the size with it.
            barrier(state)?;
            state.gaps.insert(whole.clone());
            state.touch(whole.clone());
            state.file.punch_hole(whole.start * PAGE_LEN, (whole.end - whole.start) * PAGE_LEN)
        })?;
        self.zero(offset..layout::start(whole.start))?;
        self.zero(layout::start(whole.end)..end)
    }

    /// Writes zeros over a range of at most two blocks.
    fn zero(&mut self, range: Range<u64>) -> Result<()> {
        self.write(range.start, &[0; 2 * PAGE][..(range.end - range.start) as usize])
    }

    pub(super) fn allocate(&mut self, offset: u64, len: u64) -> Result<()> {
        let (first, after) = (layout::block_of(offset), layout::blocks(checked_end(offset, len)?));
        if len == 0 { Ok(()) } else { self.file.allocate(first * PAGE_LEN, (after - first) * PAGE_LEN) }
    }
}
