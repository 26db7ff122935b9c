//! What one member holds of a file: a page with a header, and then one page of each stripe.

use std::ops::Range;
use std::sync::Arc;

use plyfs_core::{Access, File, Node, PAGE, Result, Seek};

use super::code::Coder;
use super::journal::Changes;
use super::link::Link;
use crate::copy::{PAGE_LEN, read_padded};
use crate::frame::{Magic, Reader, refuse_newer};

const MAGIC: Magic = *b"pgp1";
const HEADER_LEN: usize = 40;
/// Leaves room for the header and the rounding in an `off_t`.
pub(super) const LEN_MAX: u64 = i64::MAX as u64 - 64 * PAGE_LEN;

#[derive(Clone, Copy)]
pub(super) struct Header {
    /// Random, and drawn again whenever the file had been emptied.
    pub(super) id: u64,
    pub(super) len: u64,
}

impl Header {
    pub(super) fn parse(stored: &[u8]) -> Option<Self> {
        let (mut body, _) = Reader::open(MAGIC, stored)?;
        let (id, _born, len) = (body.number()?, body.number()?, body.number()?);
        (len <= LEN_MAX).then_some(Self { id, len })
    }

    pub(super) fn read(file: &dyn File) -> Result<Option<Self>> {
        let mut stored = [0; HEADER_LEN];
        let len = file.read_at(0, &mut stored)?;
        if let header @ Some(_) = Self::parse(&stored[..len]) {
            return Ok(header);
        }
        // A later release may add fields.
        let mut page = [0; PAGE];
        let len = file.read_at(0, &mut page).unwrap_or(0);
        refuse_newer(MAGIC, &page[..len], "the file")?;
        match Self::parse(&page[..len]) {
            // The member may have a copy of its own.
            None if len > 0 && file.recover(0, &mut stored, &|stored| Self::parse(stored).is_some())? => {
                Ok(Self::parse(&stored))
            }
            header => Ok(header),
        }
    }
}

/// Where a stripe's page lies in a piece.
pub(super) fn offset(stripe: u64) -> u64 {
    stripe.saturating_add(1).saturating_mul(PAGE_LEN)
}

/// A piece, as it would be with the journal applied.
pub(super) struct Piece {
    /// Its member's.
    pub(super) index: usize,
    pub(super) file: Arc<dyn File>,
    pub(super) header: Option<Header>,
    pub(super) changes: Option<Arc<Changes>>,
    stored_len: u64,
}

impl Piece {
    pub(super) fn open(coder: Coder, link: &Link, part: &dyn Node) -> Result<Self> {
        let file = part.open(Access::Read)?;
        let (mut header, mut stored_len) = (Header::read(&*file)?, file.len()?);
        let changes = header.and_then(|header| link.changes.get(&header.id)).cloned();
        if let Some(newer) = changes.as_ref().and_then(|changes| changes.header) {
            (header, stored_len) = (Some(newer), stored_len.max(Self::len_for(coder, newer)));
        }
        Ok(Self { index: link.index, file, header, changes, stored_len })
    }

    fn len_for(coder: Coder, header: Header) -> u64 {
        if header.len == 0 { 0 } else { offset(header.len.div_ceil(coder.stripe_len())) }
    }

    /// Whether it is a whole piece of the file with this header, or of an empty one.
    pub(super) fn is_of(&self, coder: Coder, file: Option<Header>) -> bool {
        file.map_or(self.stored_len == 0, |file| {
            self.header.is_some_and(|own| own.id == file.id) && self.stored_len >= Self::len_for(coder, file)
        })
    }

    /// Fills `shard` with its pages from stripe `first` on.
    pub(super) fn read(&self, first: u64, shard: &mut [u8]) -> Result<()> {
        read_padded(&*self.file, offset(first), shard)?;
        self.changes.iter().for_each(|changes| changes.patch(first, shard));
        Ok(())
    }

    /// The first run of stripes from `from` on that may not be a hole. Its end is only a hint.
    pub(super) fn next_data(&self, from: u64) -> Option<Range<u64>> {
        let stripe_at = |at: u64| (at / PAGE_LEN).saturating_sub(1).max(from);
        let stored = match self.file.seek(offset(from), Seek::Data) {
            Ok(found) => found.map(|at| {
                let end = self.file.seek(at, Seek::Hole).ok().flatten().unwrap_or(u64::MAX);
                stripe_at(at)..stripe_at(end).max(stripe_at(at) + 1)
            }),
            Err(_) => Some(from..u64::MAX),
        };
        let journalled = self.changes.as_ref().and_then(|changes| changes.next_page(from));
        stored.into_iter().chain(journalled.map(|stripe| stripe..stripe + 1)).min_by_key(|run| run.start)
    }
}
