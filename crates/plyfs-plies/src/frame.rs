//! The frame around everything that mirror, erasure and split store of its own: a magic word, a length, the body, a checksum.

use plyfs_core::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

/// Three letters and a version.
pub(crate) type Magic = [u8; 4];

/// Fails if `stored` starts with a whole frame of a later version, which would otherwise pass for a torn one.
pub(crate) fn refuse_newer(magic: Magic, stored: &[u8], what: &str) -> Result<()> {
    let is_newer =
        |&found: &Magic| found[..3] == magic[..3] && found > magic && Reader::open(found, stored).is_some();
    if stored.first_chunk().is_some_and(is_newer) { Err(Error::newer(what)) } else { Ok(()) }
}

pub(crate) struct Writer(Vec<u8>);

impl Writer {
    pub(crate) fn new(magic: Magic) -> Self {
        Self([magic, [0; 4]].concat())
    }

    pub(crate) fn number(&mut self, number: u64) -> &mut Self {
        self.0.extend(number.to_le_bytes());
        self
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).0.extend_from_slice(bytes);
        self
    }

    pub(crate) fn finish(&mut self) -> Vec<u8> {
        let mut frame = std::mem::take(&mut self.0);
        let len = frame.len() as u32 - 8;
        frame[4..8].copy_from_slice(&len.to_le_bytes());
        frame.extend(xxh3_64(&frame).to_le_bytes());
        frame
    }
}

pub(crate) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// The body of the whole frame that `stored` starts with, and what follows the frame.
    pub(crate) fn open(magic: Magic, stored: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let len = u32::from_le_bytes(*stored.strip_prefix(&magic)?.first_chunk()?) as usize;
        let (frame, rest) = stored.split_at_checked(len.checked_add(8)?)?;
        let (&checksum, rest) = rest.split_first_chunk()?;
        (xxh3_64(frame) == u64::from_le_bytes(checksum)).then_some((Self(&frame[8..]), rest))
    }

    pub(crate) fn number(&mut self) -> Option<u64> {
        let (&bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(u64::from_le_bytes(bytes))
    }

    pub(crate) fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = usize::try_from(self.number()?).ok()?;
        let (bytes, rest) = self.0.split_at_checked(len)?;
        self.0 = rest;
        Some(bytes)
    }
}
