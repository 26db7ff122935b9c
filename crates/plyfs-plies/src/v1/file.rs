//! An open file, read around the members that are away or wrong.

use std::ops::Range;

use plyfs_core::{Errno, Error, File, PAGE, Pages, Result, Seek, Verify, is_zero};

use super::code::{Coder, Row};
use super::node::ReleasedNode;
use super::piece::{self, Piece};
use crate::copy::PAGE_LEN;
use crate::faults::is_fault;

pub(super) struct ReleasedFile {
    coder: Coder,
    pub(super) len: u64,
    /// Those that are whole and of this file, in the members' order.
    pub(super) pieces: Vec<Piece>,
}

impl ReleasedFile {
    /// Opens every piece, and goes by the header that the most bear out, if they are enough.
    pub(super) fn open(node: &ReleasedNode) -> Result<Self> {
        let (coder, mut pieces, mut failure) = (node.shared.coder, Vec::new(), None);
        for (link, part) in node.parts() {
            match part.and_then(|part| Piece::open(coder, link, &*part)) {
                Ok(piece) => pieces.push(piece),
                Err(error) if error.is(Errno::NOENT) || error.is_damage() => {}
                Err(error) if is_fault(&error) => _ = failure.get_or_insert(error),
                Err(error) => return Err(error),
            }
        }
        let support = |header| pieces.iter().filter(|piece| piece.is_of(coder, header)).count();
        let enough =
            pieces.iter().map(|piece| piece.header).filter(|&header| support(header) >= coder.needed);
        // Headers of one file differ only after a crash between the members, and then the longest was written last.
        let elected =
            enough.max_by_key(|&header| (header.is_some(), support(header), header.map(|header| header.len)));
        let header = match (elected, failure) {
            (Some(header), _) => header,
            (None, Some(error)) => return Err(if error.is(Errno::IO) { error } else { too_few() }),
            // It was being begun or emptied.
            (None, None) if node.was_changed_in_crash() => None,
            (None, None) => return Err(Error::damage("too few stores have a whole piece of the file")),
        };
        pieces.retain(|piece| piece.is_of(coder, header));
        Ok(Self { coder, len: header.map_or(0, |header| header.len), pieces })
    }

    /// Reads stripes, so that of the data shards at least those that are `wanted` are right.
    fn read_stripes(&self, stripes: Range<u64>, wanted: impl Fn(usize) -> bool) -> Result<Vec<Pages>> {
        let coder = self.coder;
        let is_direct = |index| index < coder.data && wanted(index) && coder.has_parity();
        let mut pieces: Vec<_> = self.pieces.iter().collect();
        pieces.sort_by_key(|piece| !is_direct(piece.index));
        let mut shards = coder.blank((stripes.end - stripes.start) as usize * PAGE);
        let (mut present, mut failure) = (vec![false; coder.width], None);
        for piece in pieces {
            match piece.read(stripes.start, &mut shards[piece.index]) {
                Ok(()) => present[piece.index] = true,
                Err(error) if is_fault(&error) => _ = failure.get_or_insert(error),
                Err(error) => return Err(error),
            }
            if coder.has_parity() && (0..coder.data).all(|index| present[index] || !is_direct(index)) {
                return Ok(shards);
            }
            if present.iter().filter(|&&present| present).count() == coder.needed {
                return coder.decode(&mut shards, &present).map(|()| shards);
            }
        }
        Err(failure.filter(|error| error.is(Errno::IO)).unwrap_or_else(too_few))
    }

    pub(super) fn row(&self, stripe: u64) -> Row {
        let mut row = vec![None; self.coder.width];
        for piece in &self.pieces {
            let mut page = vec![0; PAGE];
            row[piece.index] = piece.read(stripe, &mut page).ok().map(|()| page);
        }
        row
    }

    /// The first run of stripes from `from` on in which any piece may have data.
    pub(super) fn next_data(&self, from: u64) -> Option<Range<u64>> {
        let first = self.pieces.iter().filter_map(|piece| piece.next_data(from)).min_by_key(|run| run.start);
        first.filter(|run| run.start < self.len.div_ceil(self.coder.stripe_len()))
    }
}

fn too_few() -> Error {
    Error::new(Errno::IO, "too few stores can read the file")
}

impl File for ReleasedFile {
    fn len(&self) -> Result<u64> {
        Ok(self.len)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let (stripe_len, columns) = (self.coder.stripe_len(), self.coder.data as u64);
        let end = offset.saturating_add(buffer.len() as u64).min(self.len);
        // Few enough stripes at a time to stay in the processor's cache.
        let (mut at, mut batch) = (offset, (64 / columns).max(8));
        while at < end {
            let first = at / stripe_len;
            let stripes = first..end.div_ceil(stripe_len).min(first + batch);
            let pages = at / PAGE_LEN..end.div_ceil(PAGE_LEN).min(stripes.end * columns);
            let wanted =
                |column| pages.clone().take(columns as usize).any(|page| page % columns == column as u64);
            let shards = match self.read_stripes(stripes.clone(), wanted) {
                // The members may have failed in different stripes.
                Err(error) if error.is(Errno::IO) && stripes.end > first + 1 => {
                    batch = 1;
                    continue;
                }
                shards => shards?,
            };
            for page in pages {
                let shard = &shards[(page % columns) as usize];
                let part = &shard[(page / columns - first) as usize * PAGE..][(at % PAGE_LEN) as usize..PAGE];
                let len = part.len().min((end - at) as usize);
                buffer[(at - offset) as usize..][..len].copy_from_slice(&part[..len]);
                at += len as u64;
            }
        }
        Ok(end.saturating_sub(offset) as usize)
    }

    fn recover(&self, offset: u64, bytes: &mut [u8], verify: &Verify<'_>) -> Result<bool> {
        let within = (offset % PAGE_LEN) as usize..(offset % PAGE_LEN) as usize + bytes.len();
        if within.end > PAGE || offset.saturating_add(bytes.len() as u64) > self.len {
            return Ok(false);
        }
        let (stripe, column) =
            (offset / self.coder.stripe_len(), (offset / PAGE_LEN) as usize % self.coder.data);
        let accepted = |row: &Row| {
            let mut pages = self.coder.readings(row).map(|mut shards| shards.swap_remove(column));
            pages.find(|page| verify(&page[within.clone()]))
        };
        let row = self.row(stripe);
        // A member may have copies of its own.
        let from_copies = |piece: &Piece| {
            let with = |page: &[u8]| {
                let mut row = row.clone();
                row[piece.index] = Some(page.to_vec());
                accepted(&row)
            };
            let mut page = vec![0; PAGE];
            let recovered =
                piece.file.recover(piece::offset(stripe), &mut page, &|page| with(page).is_some());
            recovered.ok()?.then(|| with(&page))?
        };
        let is_hole = row.iter().flatten().all(|page| is_zero(page));
        let found = (!is_hole).then(|| accepted(&row)).flatten().or_else(|| {
            let is_as_stored = |piece: &&Piece| {
                piece.changes.as_ref().is_none_or(|changes| changes.next_page(stripe) != Some(stripe))
            };
            self.pieces.iter().filter(is_as_stored).find_map(from_copies)
        });
        Ok(found.map(|page| bytes.copy_from_slice(&page[within.clone()])).is_some())
    }

    fn write_at(&self, _: u64, _: &[u8]) -> Result<()> {
        Err(Errno::BADF.into())
    }

    fn set_len(&self, _: u64) -> Result<()> {
        Err(Errno::BADF.into())
    }

    fn punch_hole(&self, _: u64, _: u64) -> Result<()> {
        Err(Errno::BADF.into())
    }

    fn allocate(&self, _: u64, _: u64) -> Result<()> {
        Err(Errno::BADF.into())
    }

    fn seek(&self, offset: u64, what: Seek) -> Result<Option<u64>> {
        if offset >= self.len {
            return Ok(None);
        }
        let stripe_len = self.coder.stripe_len();
        let start = |stripe: u64| stripe.saturating_mul(stripe_len).clamp(offset, self.len);
        let mut stripe = offset / stripe_len;
        if what == Seek::Data {
            return Ok(self.next_data(stripe).map(|run| start(run.start)));
        }
        while let Some(run) = self.next_data(stripe).filter(|run| run.start == stripe) {
            stripe = run.end;
        }
        Ok(Some(start(stripe)))
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn needs_flush(&self) -> bool {
        false
    }

    fn sync(&self, _: bool) -> Result<()> {
        Ok(())
    }
}
