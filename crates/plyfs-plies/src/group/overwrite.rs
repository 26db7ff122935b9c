//! Gives one member's file the content that it should have, writing only the pages that differ.

use plyfs_core::{Error, File, PAGE, Pages, Result, Seek, is_zero};
use std::ops::Range;
use std::sync::Arc;

use crate::copy::{CHUNK, read_padded};

pub(super) const WHOLE: Range<u64> = 0..u64::MAX;

/// What one member should hold of a file.
pub(super) trait Piece {
    fn len(&self) -> Result<u64>;
    /// Fills `bytes`, which start at a page and do not pass the end.
    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()>;
    fn next_data(&self, offset: u64) -> Result<Option<u64>>;
}

impl Piece for Arc<dyn File> {
    fn len(&self) -> Result<u64> {
        File::len(&**self)
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        read_padded(&**self, offset, bytes)
    }

    fn next_data(&self, offset: u64) -> Result<Option<u64>> {
        self.seek(offset, Seek::Data)
    }
}

pub(super) enum Failed {
    Source(Error),
    Dest(Error),
}

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        Self::Dest(error)
    }
}

impl From<Failed> for Error {
    fn from(failed: Failed) -> Self {
        let (Failed::Source(error) | Failed::Dest(error)) = failed;
        error
    }
}

/// Writes to `file` the pages in `ranges` that differ from `piece`, and gives it the same length.
pub(super) fn overwrite(
    piece: &dyn Piece,
    file: &dyn File,
    ranges: &[Range<u64>],
    progress: impl Fn(usize) -> Result<()>,
) -> Result<(), Failed> {
    let (len, old_len) = (piece.len().map_err(Failed::Source)?, file.len()?);
    if len < old_len {
        file.set_len(len)?;
    }
    let (mut wanted, mut held) = (Pages::new(CHUNK), Pages::new(CHUNK));
    for range in ranges.iter().cloned().chain(std::iter::once(old_len..len)) {
        let (mut at, end) = (range.start, range.end.min(len));
        while at < end {
            let data = [piece.next_data(at).map_err(Failed::Source)?, file.seek(at, Seek::Data)?];
            let Some(start) = data.into_iter().flatten().min().filter(|&start| start < end) else { break };
            let start = start.max(at) / PAGE as u64 * PAGE as u64;
            let count = (end.next_multiple_of(PAGE as u64).min(len) - start).min(CHUNK as u64) as usize;
            piece.read(start, &mut wanted[..count]).map_err(Failed::Source)?;
            read_padded(file, start, &mut held[..count])?;
            progress(write_differing(file, start, &wanted[..count], &held[..count])?)?;
            at = start + count as u64;
        }
        if range == WHOLE {
            break;
        }
    }
    if file.len()? != len {
        file.set_len(len)?;
    }
    Ok(())
}

/// Writes at `start` the pages of `wanted` that differ from `held`, with holes for zeros. Returns how much it wrote.
fn write_differing(file: &dyn File, start: u64, wanted: &[u8], held: &[u8]) -> Result<usize> {
    let pages = wanted.chunks(PAGE).zip(held.chunks(PAGE));
    let states: Vec<_> =
        pages.map(|(wanted, held)| (wanted != held, wanted != held && is_zero(wanted))).collect();
    let (mut from, mut written) = (0, 0);
    for run in states.chunk_by(|a, b| a == b) {
        let bytes = &wanted[from..wanted.len().min(from + run.len() * PAGE)];
        let (offset, (differs, zero)) = (start + from as u64, run[0]);
        if differs && !(zero && file.punch_hole(offset, bytes.len() as u64).is_ok()) {
            file.write_at(offset, bytes)?;
            written += bytes.len();
        }
        from += bytes.len();
    }
    Ok(written)
}
