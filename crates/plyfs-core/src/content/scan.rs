//! Reads a stored file's pages, and searches among them.

use std::ops::Range;

use super::FileCodec;
use super::block::{self, Page};
use super::layout::PAGE_LEN;
use crate::{Error, File, PAGE, Pages, Result, Seek, is_zero};

/// How many pages are read at a time: few enough to stay in the processor's cache.
pub(super) const BATCH: u64 = 64;
/// How many pages are shared out among threads at a time: those of the kernel's largest request.
pub(super) const WINDOW: u64 = 5 * BATCH;

/// Fills a page that the child cannot read.
pub(super) const UNREADABLE: u8 = 0xff;

/// The first block of each batch.
pub(super) fn batches(blocks: Range<u64>) -> impl ExactSizeIterator<Item = u64> {
    (0..(blocks.end - blocks.start).div_ceil(BATCH) as usize)
        .map(move |index| blocks.start + index as u64 * BATCH)
}

/// Reads whole pages from block `first` on. A page that is not all there reads as zeros.
pub(super) fn read_pages(file: &dyn File, first: u64, pages: &mut [u8]) -> Result<()> {
    let read = file.read_at(first * PAGE_LEN, pages)?;
    pages[read - read % PAGE..].fill(0);
    Ok(())
}

/// The same, where a page that the child cannot read becomes one that fails authentication.
pub(super) fn read_or_spoil(file: &dyn File, first: u64, pages: &mut [u8]) -> Result<()> {
    match read_pages(file, first, pages) {
        Err(error) if is_local(&error) => {}
        read => return read,
    }
    // Each once more, so that a passing fault spoils none.
    for (index, page) in (first..).zip(pages.chunks_mut(PAGE)) {
        match read_pages(file, index, page) {
            Err(error) if is_local(&error) => page.fill(UNREADABLE),
            read => read?,
        }
    }
    Ok(())
}

/// Whether a read failed for the place that it was at.
pub(super) fn is_local(error: &Error) -> bool {
    error.is_damage() || error.is_bad_sector()
}

pub(super) fn is_authentic(codec: &dyn FileCodec, index: u64, page: &[u8]) -> bool {
    let headed = index > 0 || page.starts_with(codec.header());
    page.len() == PAGE
        && headed
        && matches!(block::open(codec, index, &mut page.to_vec()), Page::Authentic(_))
}

/// Opens a page that has been read or, if it fails or is zero, another version of it that the child has.
pub(super) fn open_any(file: &dyn File, codec: &dyn FileCodec, index: u64, page: &mut [u8]) -> Page {
    let read = block::open(codec, index, page);
    if matches!(read, Page::Authentic(_)) {
        return read;
    }
    open_other(file, codec, index, page).unwrap_or_else(|| {
        page.fill(0);
        read
    })
}

/// Opens an authentic version of a page that has failed, if the child has one.
pub(super) fn open_other(
    file: &dyn File,
    codec: &dyn FileCodec,
    index: u64,
    page: &mut [u8],
) -> Option<Page> {
    let found = file.recover(index * PAGE_LEN, page, &|page| is_authentic(codec, index, page));
    found.is_ok_and(|found| found).then(|| block::open(codec, index, page))
}

/// The pages of `runs` that are blank, in order. It stops reading once it has found more than `most`.
pub(super) fn blank_pages(
    file: &dyn File,
    runs: impl Iterator<Item = Range<u64>>,
    most: usize,
) -> Result<Vec<u64>> {
    let mut found = Vec::new();
    for run in runs {
        for from in run.clone().step_by(BATCH as usize) {
            let mut pages = Pages::new((run.end - from).min(BATCH) as usize * PAGE);
            read_or_spoil(file, from, &mut pages)?;
            let blank = (from..).zip(pages.chunks(PAGE)).filter(|(_, page)| block::is_blank(page));
            found.extend(blank.map(|(index, _)| index));
            if found.len() > most {
                return Ok(found);
            }
        }
    }
    Ok(found)
}

/// Shows `visit` the pages in `range` that are not zero, from the last, until it returns something.
pub(super) fn search_back<T>(
    file: &dyn File,
    mut range: Range<u64>,
    mut visit: impl FnMut(u64, &mut [u8]) -> Option<T>,
) -> Result<Option<T>> {
    while !range.is_empty() {
        let from = range.end.saturating_sub(BATCH).max(range.start);
        let mut pages = Pages::new((range.end - from) as usize * PAGE);
        read_or_spoil(file, from, &mut pages)?;
        let mut all_zero = true;
        for (index, page) in
            (from..range.end).rev().zip(pages.rchunks_mut(PAGE)).filter(|(_, page)| !is_zero(page))
        {
            all_zero = false;
            if let Some(found) = visit(index, page) {
                return Ok(Some(found));
            }
        }
        range.end = if all_zero { data_end(file, range.start..from)? } else { from };
    }
    Ok(None)
}

/// Where the hole at the end of these pages starts. By bisection, since a hole may span terabytes.
fn data_end(file: &dyn File, pages: Range<u64>) -> Result<u64> {
    let (mut low, mut high) = (pages.start, pages.end);
    let mut probe = high.saturating_sub(1);
    while low < high {
        match file.seek(probe * PAGE_LEN, Seek::Data)?.map(|at| at / PAGE_LEN) {
            Some(page) if page < high => low = page.max(probe) + 1,
            _ => high = probe,
        }
        probe = low + (high - low) / 2;
    }
    Ok(low)
}
