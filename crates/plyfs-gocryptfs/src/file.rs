//! File content: nothing at all, or a header and then sealed blocks of 4096 plain bytes, the last one shorter.
//!
//! A whole sealed block of zeros is a hole. The format does not record holes or the length, so a zeroed block
//! and a cut at a block's edge cannot be detected.

use std::sync::Arc;

use plyfs_core::{Errno, Error, File, Result, Seek, Verify, is_zero};

use crate::Volume;

pub(crate) const BLOCK: u64 = 4096;
/// The version, 2, in two bytes, and the file id.
const HEADER: u64 = 18;
/// The most blocks that are fetched in one call.
const BATCH: u64 = 64;

/// The plain length of a file. A stump too short to hold a byte counts as one, so that readers meet the damage.
pub(crate) fn plain_len(volume: &Volume, stored: u64) -> u64 {
    let Some(body) = stored.checked_sub(HEADER) else { return stored.min(1) };
    let overhead = volume.cipher.overhead;
    let (blocks, rest) = (body / (BLOCK + overhead), body % (BLOCK + overhead));
    blocks * BLOCK + rest.saturating_sub(overhead).max(rest.min(1))
}

pub(crate) struct PlainFile {
    volume: Arc<Volume>,
    stored: Arc<dyn File>,
    stored_len: u64,
    len: u64,
    /// The length of a whole sealed block.
    stride: u64,
    id: [u8; 16],
}

impl PlainFile {
    pub fn new(volume: Arc<Volume>, stored: Arc<dyn File>) -> Result<Self> {
        let (stored_len, mut header) = (stored.len()?, [0; HEADER as usize]);
        let got = stored.read_at(0, &mut header)?;
        let [high, low, id @ ..] = header;
        if stored_len > 0 && (got < header.len() || [high, low] != [0, 2]) {
            return Err(Error::damage("its header is damaged"));
        }
        let (len, stride) = (plain_len(&volume, stored_len), BLOCK + volume.cipher.overhead);
        Ok(Self { volume, stored, stored_len, len, stride, id })
    }

    fn start_of(&self, block: u64) -> u64 {
        HEADER + block * self.stride
    }

    fn block_at(&self, stored: u64) -> u64 {
        stored.saturating_sub(HEADER) / self.stride
    }

    fn next_stored(&self, from: u64, what: Seek) -> Result<u64> {
        Ok(self.stored.seek(from, what)?.unwrap_or(self.stored_len))
    }

    fn open_block(&self, sealed: &[u8], index: u64) -> Result<Vec<u8>> {
        if sealed.len() as u64 == self.stride && is_zero(sealed) {
            return Ok(vec![0; BLOCK as usize]);
        }
        let plain = self.volume.cipher.open_block(sealed, index, &self.id).filter(|plain| !plain.is_empty());
        plain.ok_or_else(|| {
            Error::damage(format!("the block at byte {} does not authenticate", index * BLOCK))
        })
    }
}

impl File for PlainFile {
    fn len(&self) -> Result<u64> {
        Ok(self.len)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let end = offset.saturating_add(buffer.len() as u64).min(self.len);
        let (mut at, mut sealed) = (offset, Vec::new());
        while at < end {
            let first = at / BLOCK;
            let from = self.start_of(first);
            let to = self.start_of(end.div_ceil(BLOCK).min(first + BATCH)).min(self.stored_len);
            sealed.resize((to - from) as usize, 0);
            if self.stored.read_at(from, &mut sealed)? < sealed.len() {
                return Err(Error::new(Errno::STALE, "it shrank while it was being read"));
            }
            for (index, block) in (first..).zip(sealed.chunks(self.stride as usize)) {
                let plain = self.open_block(block, index)?;
                let len = (BLOCK - at % BLOCK).min(end - at) as usize;
                buffer[(at - offset) as usize..][..len]
                    .copy_from_slice(&plain[(at % BLOCK) as usize..][..len]);
                at += len as u64;
            }
        }
        Ok((at - offset) as usize)
    }

    fn seek(&self, offset: u64, what: Seek) -> Result<Option<u64>> {
        if offset >= self.len {
            return Ok(None);
        }
        let mut from = self.start_of(offset / BLOCK);
        if what == Seek::Data {
            let data = self.block_at(self.next_stored(from, Seek::Data)?) * BLOCK;
            return Ok((data < self.len).then_some(data.max(offset)));
        }
        // Blocks straddle the store's pages, so a hole in the store counts only where it covers a whole block.
        while from < self.stored_len {
            let hole = self.next_stored(from, Seek::Hole)?;
            let data = self.next_stored(hole, Seek::Data)?;
            let block = hole.saturating_sub(HEADER).div_ceil(self.stride);
            if block < self.block_at(data) {
                return Ok(Some((block * BLOCK).clamp(offset, self.len)));
            }
            from = data.max(from + 1);
        }
        Ok(Some(self.len))
    }

    fn recover(&self, _: u64, _: &mut [u8], _: &Verify<'_>) -> Result<bool> {
        Ok(false)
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
