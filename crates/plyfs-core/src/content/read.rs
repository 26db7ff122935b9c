//! Reading a file, and finding its holes.

use super::block::{self, Page};
use super::layout::{self, PAGE_LEN};
use super::scan::{BATCH, UNREADABLE, batches, open_any, read_or_spoil};
use super::state::State;
use super::survey::First;
use crate::{Error, PAGE, Pages, Result, Seek, is_zero, pool};

impl State {
    pub(super) fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let end = offset.saturating_add(buffer.len() as u64).min(self.stored.reported_size());
        if offset >= end {
            return Ok(0);
        }
        // Not a short read, which the kernel would take for the end of the file.
        if end > self.stored.size {
            return Err(self.stored.damage());
        }
        let mut rest = &mut buffer[..(end - offset) as usize];
        let parts = batches(layout::block_of(offset)..layout::blocks(end)).map(|from| {
            let at = offset.max(layout::start(from));
            let part;
            (part, rest) =
                std::mem::take(&mut rest).split_at_mut((end.min(layout::start(from + BATCH)) - at) as usize);
            (at, part)
        });
        pool::each(parts, |(at, part)| self.read_batch(at, part))?;
        Ok((end - offset) as usize)
    }

    fn read_batch(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let (first, end) = (layout::block_of(offset), offset + buffer.len() as u64);
        let (mut pages, mut at) = (Pages::new((layout::blocks(end) - first) as usize * PAGE), offset);
        read_or_spoil(&*self.file, first, &mut pages)?;
        for (index, page) in (first..).zip(pages.chunks_mut(PAGE)) {
            self.open_page(index, page)?;
            let part = &block::payload(index, page)[(at - layout::start(index)) as usize..];
            let len = part.len().min((end - at) as usize);
            buffer[(at - offset) as usize..][..len].copy_from_slice(&part[..len]);
            at += len as u64;
        }
        Ok(())
    }

    /// Opens a page that has been read. A hole stays as it is, all zeros.
    pub(super) fn open_page(&self, index: u64, page: &mut [u8]) -> Result<()> {
        let Some(codec) = &self.stored.codec else { return Err(self.stored.damage()) };
        let is_unreadable = page.starts_with(&[UNREADABLE; 32]);
        let problem = match open_any(&*self.file, &**codec, index, page) {
            _ if index == 0 && self.stored.is_headless() => "are spoilt, or belong to another file",
            Page::Authentic(_) => return Ok(()),
            Page::Zero if index == 0 && self.stored.first == First::Unwritten => return Ok(()),
            Page::Zero if self.may_be_hole(index) => return Ok(()),
            Page::Zero => match &self.stored.notes_error {
                Some(error) => return Err(error.clone()),
                None if self.stored.is_headless() => {
                    "may have been zeroed, which only the first block could tell"
                }
                None => "have been zeroed",
            },
            // Another copy may have the hole that this one has lost.
            Page::Spoilt
                if self.may_be_hole(index) && self.file.recover(index * PAGE_LEN, page, &is_zero)? =>
            {
                return Ok(());
            }
            Page::Spoilt if is_unreadable => "cannot be read from the store",
            Page::Spoilt => "fail authentication",
        };
        Err(Error::damage(format!(
            "bytes {} to {} {problem}",
            layout::start(index),
            layout::start(index + 1) - 1
        )))
    }

    fn may_be_hole(&self, index: u64) -> bool {
        index >= self.stored.first_hole() && index + 1 < layout::blocks(self.stored.size)
    }

    /// Puts the payload of block `index` in `page`, to be changed and sealed again.
    pub(super) fn load(&self, index: u64, page: &mut [u8]) -> Result<()> {
        if index >= layout::blocks(self.stored.size) {
            page.fill(0);
            return Ok(());
        }
        if self.recent.with(index, |payload| block::payload(index, page).copy_from_slice(payload)) {
            return Ok(());
        }
        read_or_spoil(&*self.file, index, page)?;
        self.open_page(index, page)
    }

    /// A hole where none may be counts as data, so that a copy reads it and meets the error. Without block 0 a copy
    /// meets one there, and need not read through holes of any size.
    pub(super) fn seek(&self, offset: u64, what: Seek) -> Result<Option<u64>> {
        let size = self.stored.reported_size();
        if offset >= size {
            return Ok(None);
        }
        let (index, last) = (layout::block_of(offset), layout::blocks(self.stored.size).saturating_sub(1));
        let first_hole = if self.stored.is_headless() { 1 } else { self.stored.first_hole() };
        let found = match what {
            Seek::Data if (first_hole..last).contains(&index) => {
                let page = self.file.seek(index * PAGE_LEN, what)?.map_or(last, |at| at / PAGE_LEN);
                layout::start(page.min(last))
            }
            Seek::Data => offset,
            Seek::Hole => {
                let mut from = index.max(first_hole);
                loop {
                    let hole = if from < last { self.file.seek(from * PAGE_LEN, what)? } else { None };
                    let Some(page) =
                        hole.map(|at| at.div_ceil(PAGE_LEN).max(from)).filter(|&page| page < last)
                    else {
                        break size;
                    };
                    // The child's holes need not be whole pages.
                    if self.file.seek(page * PAGE_LEN, Seek::Data)?.is_none_or(|at| at / PAGE_LEN > page) {
                        break layout::start(page);
                    }
                    from = page + 1;
                }
            }
        };
        Ok(Some(found.max(offset)))
    }
}
