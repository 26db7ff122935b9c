//! One caller's hold on an open file.

use std::sync::Arc;

use parking_lot::RwLockWriteGuard;

use super::state::{OpenFile, State};
use crate::{Access, Errno, File, Result, Seek, Verify, background};

pub(super) struct Handle {
    pub(super) open: Arc<OpenFile>,
    access: Access,
}

impl Handle {
    pub(super) fn new(open: Arc<OpenFile>, access: Access) -> Result<Self> {
        if access == Access::Write {
            let mut state = open.changeable()?;
            if state.access == Access::Read {
                state.file = state.node.child.open(access)?;
                state.access = access;
            }
            if state.writers == 0 {
                state.prepare_to_write()?;
            }
            state.writers += 1;
        }
        Ok(Self { open, access })
    }

    pub(super) fn header(&self) -> Result<Option<[u8; super::HEADER_LEN]>> {
        let state = self.open.shared()?;
        match &state.stored.codec {
            None if state.stored.is_damaged() => Err(state.stored.damage()),
            codec => Ok(codec.as_ref().map(|codec| *codec.header())),
        }
    }

    pub(super) fn writable(&self) -> Result<RwLockWriteGuard<'_, State>> {
        if self.access == Access::Write { self.open.changeable() } else { Err(Errno::BADF.into()) }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.access == Access::Write {
            self.open.close_writer();
        }
    }
}

impl File for Handle {
    fn len(&self) -> Result<u64> {
        Ok(self.open.shared()?.stored.reported_size())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        background::prompt_io(|| self.open.shared()?.read(offset, buffer))
    }

    fn recover(&self, _: u64, _: &mut [u8], _: &Verify<'_>) -> Result<bool> {
        Ok(false)
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.writable()?.write(offset, data)
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.writable()?.set_len(len)
    }

    fn punch_hole(&self, offset: u64, len: u64) -> Result<()> {
        self.writable()?.punch_hole(offset, len)
    }

    fn allocate(&self, offset: u64, len: u64) -> Result<()> {
        self.writable()?.allocate(offset, len)
    }

    fn seek(&self, offset: u64, what: Seek) -> Result<Option<u64>> {
        self.open.shared()?.seek(offset, what)
    }

    fn flush(&self) -> Result<()> {
        self.open.finished()?.file.flush()
    }

    fn needs_flush(&self) -> bool {
        self.open.shared().map_or(true, |state| state.file.needs_flush())
    }

    fn sync(&self, attributes: bool) -> Result<()> {
        self.open.sync(attributes)
    }
}
