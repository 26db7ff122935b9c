//! An open file of the store in memory.

use std::ops::Range;
use std::sync::Arc;

use plyfs_core::{Access, Errno, File, Result, Seek, Verify};

use super::State;
use super::node::MemoryNode;
use crate::reference::{Content, pieces};

pub(super) struct MemoryFile {
    node: Arc<MemoryNode>,
    access: Access,
}

impl MemoryFile {
    pub fn open(node: Arc<MemoryNode>, access: Access) -> Arc<dyn File> {
        Arc::new(Self { node, access })
    }

    /// The `len` bytes at `offset`, if they may be changed.
    fn writable(&self, offset: u64, len: u64) -> Result<Range<u64>> {
        if self.access == Access::Read {
            return Err(Errno::BADF.into());
        }
        let end = offset.saturating_add(len);
        if end > i64::MAX as u64 { Err(Errno::FBIG.into()) } else { Ok(offset..end) }
    }

    /// Makes one change that no fault can tear. It needs room for the pages of `filled`.
    fn step(&self, state: &mut State, filled: Range<u64>, change: impl FnOnce(&mut Content)) -> Result<()> {
        state.faults.step()?;
        let missing = state.tree.inode(self.node.id).content.missing(filled);
        state.need(missing)?;
        let inode = state.tree.inode(self.node.id);
        change(&mut inode.content);
        inode.modified();
        state.disk.content_changed(self.node.id, inode);
        Ok(())
    }

    fn change(&self, filled: Range<u64>, change: impl FnOnce(&mut Content)) -> Result<()> {
        self.node.store.call(|state| self.step(state, filled, change))
    }
}

impl File for MemoryFile {
    fn len(&self) -> Result<u64> {
        self.node.call(|inode| Ok(inode.content.len()))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let state = self.node.store.0.lock();
        let is_bad = |(index, _, _)| Some(index) == state.faults.bad_page;
        if state.faults.unreadable
            || (state.faults.bad_page.is_some() && pieces(offset, buffer.len()).any(is_bad))
        {
            return Err(Errno::IO.into());
        }
        drop(state);
        self.node.call(|inode| Ok(inode.content.read(offset, buffer)))
    }

    fn recover(&self, _: u64, _: &mut [u8], _: &Verify<'_>) -> Result<bool> {
        Ok(false)
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        if data.is_empty() && self.access == Access::Write {
            return Ok(());
        }
        self.writable(offset, data.len() as u64)?;
        self.node.store.call(|state| {
            pieces(offset, data.len()).try_for_each(|(index, _, part)| {
                state.faults.bad_page.take_if(|bad| *bad == index);
                let at = offset + part.start as u64;
                self.step(state, at..at + 1, |content| content.write(at, &data[part]))
            })
        })
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.writable(0, len)?;
        self.change(0..0, |content| content.set_len(len))
    }

    fn punch_hole(&self, offset: u64, len: u64) -> Result<()> {
        let range = self.writable(offset, len)?;
        self.change(0..0, |content| content.punch(range))
    }

    /// Checks that there is room, but keeps none.
    fn allocate(&self, offset: u64, len: u64) -> Result<()> {
        self.change(self.writable(offset, len)?, |_| ())
    }

    fn seek(&self, offset: u64, what: Seek) -> Result<Option<u64>> {
        self.node.call(|inode| Ok(inode.content.seek(offset, what)))
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn needs_flush(&self) -> bool {
        false
    }

    fn sync(&self, attributes: bool) -> Result<()> {
        self.node.store.change(|state| {
            state.disk.sync(self.node.id, attributes);
            Ok(())
        })
    }
}
