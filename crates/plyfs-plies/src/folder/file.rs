//! An open file of the folder.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use plyfs_core::{Access, Errno, File, PAGE, Result, Seek, Verify};
use rustix::fs::{self, FallocateFlags, SeekFrom};
use rustix::io::{pread, retry_on_intr};

use super::{Folder, sys};

/// A long write goes to the disk in steps of this size, so that the disk works while the writer does.
const WRITEBACK_STEP: u64 = 8 << 20;
/// The steps stay this far behind the writer: a page must not change while the disk is writing it.
const WRITEBACK_LAG: u64 = 4 << 20;

pub(super) struct FolderFile {
    folder: Arc<Folder>,
    fd: Arc<OwnedFd>,
    access: Access,
    /// How much has been written in large calls since the last step.
    streamed: AtomicU64,
    /// Whether the store may have a failed write to report at `close`.
    unflushed: AtomicBool,
}

impl FolderFile {
    pub(super) fn new(folder: Arc<Folder>, fd: Arc<OwnedFd>, access: Access) -> Self {
        sys::keep_atime(&fd);
        Self { folder, fd, access, streamed: AtomicU64::new(0), unflushed: AtomicBool::new(false) }
    }

    fn change(&self, call: impl FnOnce() -> Result<(), Errno>) -> Result<()> {
        if self.access == Access::Write {
            self.folder.change(|| Ok(call()?))
        } else {
            Err(Errno::BADF.into())
        }
    }

    fn write_behind(&self, end: u64, len: u64) {
        if len < 16 * PAGE as u64 || self.streamed.fetch_add(len, Ordering::Relaxed) + len < WRITEBACK_STEP {
            return;
        }
        let streamed = self.streamed.swap(0, Ordering::Relaxed);
        let to = end.saturating_sub(WRITEBACK_LAG);
        // The first page is left out, since formats rewrite their headers.
        let from = to.saturating_sub(streamed + WRITEBACK_LAG).max(PAGE as u64);
        if from < to {
            sys::start_writeback(&self.fd, from, to - from);
        }
    }

    fn fallocate(&self, flags: FallocateFlags, offset: u64, len: u64) -> Result<()> {
        let call = || fs::fallocate(&self.fd, flags | FallocateFlags::KEEP_SIZE, offset, len);
        self.change(|| if len > 0 { retry_on_intr(call) } else { Ok(()) })
    }
}

impl File for FolderFile {
    fn len(&self) -> Result<u64> {
        Ok(fs::fstat(&self.fd)?.st_size as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < buffer.len() {
            match retry_on_intr(|| pread(&self.fd, &mut buffer[done..], offset + done as u64))? {
                0 => break,
                len => done += len,
            }
        }
        Ok(done)
    }

    fn recover(&self, _: u64, _: &mut [u8], _: &Verify<'_>) -> Result<bool> {
        Ok(false)
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.change(|| sys::write_all_at(&self.fd, offset, data))?;
        self.unflushed.store(self.needs_flush(), Ordering::Release);
        self.write_behind(offset + data.len() as u64, data.len() as u64);
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.change(|| retry_on_intr(|| fs::ftruncate(&self.fd, len)))
    }

    fn punch_hole(&self, offset: u64, len: u64) -> Result<()> {
        self.fallocate(FallocateFlags::PUNCH_HOLE, offset, len)
    }

    fn allocate(&self, offset: u64, len: u64) -> Result<()> {
        self.fallocate(FallocateFlags::empty(), offset, len)
    }

    fn seek(&self, offset: u64, what: Seek) -> Result<Option<u64>> {
        let from = match what {
            Seek::Data => SeekFrom::Data(offset),
            Seek::Hole => SeekFrom::Hole(offset),
        };
        match fs::seek(&self.fd, from) {
            Err(Errno::NXIO) => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    fn flush(&self) -> Result<()> {
        if self.unflushed.swap(false, Ordering::AcqRel) {
            sys::close_duplicate(&self.fd)?;
        }
        Ok(())
    }

    fn needs_flush(&self) -> bool {
        !self.folder.is_local
    }

    fn sync(&self, attributes: bool) -> Result<()> {
        Ok(retry_on_intr(|| if attributes { fs::fsync(&self.fd) } else { fs::fdatasync(&self.fd) })?)
    }
}
