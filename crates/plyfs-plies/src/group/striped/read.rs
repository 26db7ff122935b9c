//! Reading stripes, around members that are away or wrong.

use std::ops::Range;
use std::sync::Arc;

use plyfs_core::{Access, Errno, Error, PAGE, Pages, Result, Seek, Verify, is_zero};

use super::header;
use super::overlay::Overlay;
use super::{PAGE_LEN, State, Striped};
use crate::faults::{UNCONCERNED, is_fault};
use crate::group::overwrite::Piece;
use crate::group::rows::{Row, readings};
use crate::group::slot::Link;

/// Some stripes, as one shard for each member.
pub(super) struct Shards {
    pub(super) shards: Vec<Pages>,
    /// The members that are well, but could not read their shard.
    pub(super) spoilt: Vec<Arc<Link>>,
}

/// Another version of a page has been found.
pub(super) struct Recovered {
    /// The member that holds a wrong one, if that can be mended here, and what it should hold.
    pub(super) wrong: Option<(Arc<Link>, Pages)>,
}

impl Striped {
    /// How many stripes are handled at a time: few enough to stay in the processor's cache.
    pub(super) fn batch(&self) -> u64 {
        (64 / self.code.data() as u64).max(8)
    }

    pub(super) fn blank(&self, stripes: u64) -> Vec<Pages> {
        (0..self.code.width()).map(|_| Pages::new(stripes as usize * PAGE)).collect()
    }

    pub(super) fn read_shard(
        &self,
        link: &Link,
        overlay: &Overlay,
        first: u64,
        shard: &mut [u8],
    ) -> Result<()> {
        let read = self.piece(link, Access::Read)?.read_at(header::offset(first), shard)?;
        shard[read..].fill(0);
        overlay.patch(link.index, first, shard);
        Ok(())
    }

    /// Reads stripes, so that of the data shards at least those that are `wanted` are right.
    pub(super) fn read_stripes(&self, stripes: Range<u64>, wanted: impl Fn(usize) -> bool) -> Result<Shards> {
        let (shared, code) = (&self.node.shared, &self.code);
        let overlay = self.overlay.lock().excerpt(stripes.clone());
        let mut read = Shards { shards: self.blank(stripes.end - stripes.start), spoilt: Vec::new() };
        let direct = |index| index < code.data() && wanted(index) && code.has_parity();
        let mut links = shared.active().to_vec();
        links.sort_by_key(|link| (!direct(link.index), link.index));
        let (mut present, mut count, mut first_error) = (vec![false; code.width()], 0, None);
        for link in links {
            match self.read_shard(&link, &overlay, stripes.start, &mut read.shards[link.index]) {
                Ok(()) => (present[link.index], count) = (true, count + 1),
                Err(error) if error.is(UNCONCERNED) => {}
                Err(error) if is_fault(&error) => {
                    match shared.probe(&link) {
                        Ok(()) => read.spoilt.extend(error.is(Errno::IO).then_some(link)),
                        Err(error) => _ = shared.exclude(&link, &error),
                    }
                    first_error.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
            if code.has_parity() && (0..code.data()).all(|index| present[index] || !direct(index)) {
                return Ok(read);
            }
            if count == code.needed() {
                return code.decode(&mut read.shards, &present).map(|()| read);
            }
        }
        Err(first_error
            .filter(|error| error.is(Errno::IO))
            .unwrap_or_else(|| Error::new(Errno::IO, "too few stores can read the file")))
    }

    /// Returns how much was read, and notes in `spoilt` the stripes that a member could not read.
    pub(super) fn read(
        &self,
        state: &State,
        offset: u64,
        buffer: &mut [u8],
        spoilt: &mut Vec<(Arc<Link>, Range<u64>)>,
    ) -> Result<usize> {
        let (end, columns) =
            (offset.saturating_add(buffer.len() as u64).min(state.len()), self.code.data() as u64);
        let (mut at, mut batch) = (offset, self.batch());
        while at < end {
            let first = at / self.stripe_len();
            let stripes = first..end.div_ceil(self.stripe_len()).min(first + batch);
            let pages = at / PAGE_LEN..end.div_ceil(PAGE_LEN).min(stripes.end * columns);
            let wanted =
                |column| pages.clone().take(columns as usize).any(|page| page % columns == column as u64);
            let read = match self.read_stripes(stripes.clone(), wanted) {
                // The members may have failed in different stripes.
                Err(error) if error.is(Errno::IO) && stripes.end > first + 1 => {
                    batch = 1;
                    continue;
                }
                read => read?,
            };
            spoilt.extend(read.spoilt.into_iter().map(|link| (link, stripes.clone())));
            for page in pages {
                let shard = &read.shards[(page % columns) as usize];
                let part = &shard[(page / columns - first) as usize * PAGE..][(at % PAGE_LEN) as usize..PAGE];
                let len = part.len().min((end - at) as usize);
                buffer[(at - offset) as usize..][..len].copy_from_slice(&part[..len]);
                at += len as u64;
            }
        }
        Ok(end.saturating_sub(offset) as usize)
    }

    /// Looks for another version of the bytes at `offset` that `verify` accepts.
    pub(super) fn recover(
        &self,
        offset: u64,
        bytes: &mut [u8],
        verify: &Verify<'_>,
    ) -> Result<Option<Recovered>> {
        let (code, links) = (&*self.code, self.node.shared.active());
        let (stripe, column) = (offset / self.stripe_len(), (offset / PAGE_LEN) as usize % code.data());
        let within = (offset % PAGE_LEN) as usize..(offset % PAGE_LEN) as usize + bytes.len();
        if within.end > PAGE {
            return Ok(None);
        }
        let overlay = self.overlay.lock().excerpt(stripe..stripe + 1);
        let mut row: Row = vec![None; code.width()];
        for link in links.iter() {
            let mut page = vec![0; PAGE];
            row[link.index] = self.read_shard(link, &overlay, stripe, &mut page).ok().map(|()| page);
        }
        let accepted = |row: &Row| {
            readings(code, row)
                .find(|shards| verify(&shards[column][within.clone()]))
                .map(|mut shards| shards.swap_remove(column))
        };
        let all_holes = row.iter().flatten().all(|page| is_zero(page));
        if let Some(page) = (!all_holes).then(|| accepted(&row)).flatten() {
            bytes.copy_from_slice(&page[within]);
            let wrong = |link: &&Arc<Link>| {
                link.index == column && code.has_parity() && row[column].as_deref() != Some(&page)
            };
            let wrong = links.iter().find(wrong).filter(|_| overlay.is_empty());
            return Ok(Some(Recovered { wrong: wrong.map(|link| (link.clone(), page)) }));
        }
        // A member may have copies of its own.
        for link in links.iter().filter(|_| overlay.is_empty()) {
            let with = |page: &[u8]| {
                let mut row = row.clone();
                row[link.index] = Some(page.to_vec());
                accepted(&row)
            };
            let mut page = vec![0; PAGE];
            let recovered = self.piece(link, Access::Read).and_then(|piece| {
                piece.recover(header::offset(stripe), &mut page, &|page| with(page).is_some())
            });
            if let Some(found) = recovered.is_ok_and(|found| found).then(|| with(&page)).flatten() {
                bytes.copy_from_slice(&found[within]);
                return Ok(Some(Recovered { wrong: None }));
            }
        }
        Ok(None)
    }

    /// The first stripe from `from` on that is data on any member, or a hole on some member after that on all others.
    fn seek_stripe(&self, from: u64, what: Seek) -> Result<Option<u64>> {
        if !self.overlay.lock().is_empty() {
            return Ok((what == Seek::Data).then_some(from));
        }
        let seek = |link: &Arc<Link>| {
            self.piece(link, Access::Read).and_then(|piece| piece.seek(header::offset(from), what)).ok()
        };
        let found: Vec<_> = self.node.shared.active().iter().filter_map(seek).collect();
        Ok(match what {
            _ if found.len() < self.code.needed() => (what == Seek::Data).then_some(from),
            Seek::Data => {
                found.into_iter().flatten().min().map(|at| (at / PAGE_LEN).saturating_sub(1).max(from))
            }
            Seek::Hole => {
                found.into_iter().flatten().max().map(|at| at.div_ceil(PAGE_LEN).saturating_sub(1).max(from))
            }
        })
    }

    /// The first offset from `offset` on at which any piece has data.
    pub(super) fn next_in_pieces(&self, offset: u64) -> Result<Option<u64>> {
        let Some(stripe) = (offset / PAGE_LEN).checked_sub(1) else { return Ok(Some(offset)) };
        Ok(self.seek_stripe(stripe, Seek::Data)?.map(header::offset))
    }

    pub(super) fn seek(&self, state: &State, offset: u64, what: Seek) -> Result<Option<u64>> {
        let (len, mut from) = (state.len(), offset / self.stripe_len());
        if offset >= len {
            return Ok(None);
        }
        let start = |stripe: u64| stripe.saturating_mul(self.stripe_len()).max(offset);
        if what == Seek::Data {
            return Ok(self.seek_stripe(from, what)?.map(start).filter(|&at| at < len));
        }
        while let Some(stripe) = self.seek_stripe(from, what)?.filter(|&stripe| start(stripe) < len) {
            if self.seek_stripe(stripe, Seek::Data)? != Some(stripe) {
                return Ok(Some(start(stripe)));
            }
            from = stripe + 1;
        }
        Ok(Some(len))
    }

    /// Fills `bytes`, from the page at `offset`, with what the member at `index` should hold there.
    pub(super) fn expected(
        &self,
        state: &State,
        index: usize,
        offset: u64,
        mut bytes: &mut [u8],
    ) -> Result<()> {
        if offset == 0 {
            let (page, stored) = (
                bytes.split_off_mut(..PAGE.min(bytes.len())).unwrap_or_default(),
                state.header.map(|header| header.to_bytes()),
            );
            page.iter_mut()
                .zip(stored.into_iter().flatten().chain(std::iter::repeat(0)))
                .for_each(|(byte, stored)| *byte = stored);
        }
        let first = (offset / PAGE_LEN).saturating_sub(1);
        let stripes = first..first + bytes.len().div_ceil(PAGE) as u64;
        if stripes.is_empty() {
            return Ok(());
        }
        if !self.code.has_parity() {
            // Such a share cannot be made again, so it is right as it is.
            let (links, overlay) = (self.node.shared.active(), self.overlay.lock().excerpt(stripes));
            return self.read_shard(
                links.iter().find(|link| link.index == index).ok_or(Errno::IO)?,
                &overlay,
                first,
                bytes,
            );
        }
        let parity = index >= self.code.data();
        let mut shards = match self.read_stripes(stripes.clone(), |column| parity || column == index) {
            // The members may have failed in different stripes.
            Err(error) if error.is(Errno::IO) && bytes.len() > PAGE => {
                let mut pages = stripes.zip(bytes.chunks_mut(PAGE));
                return pages.try_for_each(|(stripe, page)| {
                    self.expected(state, index, header::offset(stripe), page)
                });
            }
            read => read?.shards,
        };
        if parity {
            self.code.encode(&mut shards)?;
        }
        bytes.copy_from_slice(&shards[index][..bytes.len()]);
        Ok(())
    }
}

/// What the member at `index` should hold of a file.
pub(super) struct Expected {
    pub(super) striped: Arc<Striped>,
    pub(super) index: usize,
}

impl Piece for Expected {
    fn len(&self) -> Result<u64> {
        Ok(header::piece_len(&*self.striped.code, self.striped.state.read().len()))
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.striped.expected(&self.striped.state.read(), self.index, offset, bytes)
    }

    fn next_data(&self, offset: u64) -> Result<Option<u64>> {
        self.striped.next_in_pieces(offset)
    }
}
