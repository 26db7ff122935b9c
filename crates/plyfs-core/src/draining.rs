//! The open file of a ply that [is draining](crate::Vitals::is_draining).

use std::sync::Arc;

use crate::{Errno, File, Result, Seek, Verify};

struct PunchOnly<P> {
    reader: Arc<dyn File>,
    punch: P,
}

/// A file that reads as `reader` does, hands the offset and length of a hole to `punch`, and refuses other changes.
pub fn punch_only(
    reader: Arc<dyn File>,
    punch: impl Fn(u64, u64) -> Result<()> + Send + Sync + 'static,
) -> Arc<dyn File> {
    Arc::new(PunchOnly { reader, punch })
}

impl<P: Fn(u64, u64) -> Result<()> + Send + Sync> File for PunchOnly<P> {
    fn len(&self) -> Result<u64> {
        self.reader.len()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.reader.read_at(offset, buffer)
    }

    fn recover(&self, offset: u64, bytes: &mut [u8], verify: &Verify<'_>) -> Result<bool> {
        self.reader.recover(offset, bytes, verify)
    }

    fn write_at(&self, _: u64, _: &[u8]) -> Result<()> {
        Err(Errno::ROFS.into())
    }

    fn set_len(&self, _: u64) -> Result<()> {
        Err(Errno::ROFS.into())
    }

    fn punch_hole(&self, offset: u64, len: u64) -> Result<()> {
        (self.punch)(offset, len)
    }

    fn allocate(&self, _: u64, _: u64) -> Result<()> {
        Err(Errno::ROFS.into())
    }

    fn seek(&self, offset: u64, what: Seek) -> Result<Option<u64>> {
        self.reader.seek(offset, what)
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn needs_flush(&self) -> bool {
        false
    }

    /// A hole that a power cut takes back only costs room.
    fn sync(&self, _: bool) -> Result<()> {
        Ok(())
    }
}
