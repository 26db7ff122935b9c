//! One caller's hold on a striped file.

use std::sync::Arc;

use plyfs_core::{Access, Errno, File, Pages, Result, Seek, Verify, background};

use super::header;
use super::read::Recovered;
use super::{State, Striped};
use crate::group::quorum::reserve;
use crate::group::slot::Link;

pub(super) struct Handle {
    pub(super) striped: Arc<Striped>,
    pub(super) access: Access,
}

impl Handle {
    fn change(&self, end: u64, call: impl FnOnce(&Arc<Striped>, &mut State) -> Result<()>) -> Result<()> {
        if self.access == Access::Read {
            return Err(Errno::BADF.into());
        }
        let striped = &self.striped;
        striped
            .node
            .shared
            .change(|| striped.changing(&mut striped.state.write(), end, |state| call(striped, state)))
    }

    fn read_and_heal(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let (striped, mut spoilt) = (&self.striped, Vec::new());
        let len = striped.read(&striped.state.read(), offset, buffer, &mut spoilt)?;
        for (link, stripes) in spoilt {
            self.heal(&link, |state, piece| {
                // With a page to either side: a child with blocks of its own can only overwrite a spoilt one whole.
                let start = header::offset(stripes.start) - super::PAGE_LEN;
                let end = header::offset(stripes.end + 1).min(header::piece_len(&*striped.code, state.len()));
                let mut bytes = Pages::new(end.saturating_sub(start) as usize);
                striped.expected(state, link.index, start, &mut bytes)?;
                piece.write_at(start, &bytes)
            });
        }
        Ok(len)
    }

    /// Has the members cache some bytes, at the caller's priority and with no lock that a writer could wait for.
    fn prefetch(&self, offset: u64, len: u64) {
        let striped = &self.striped;
        let stripes =
            offset / striped.stripe_len()..offset.saturating_add(len).div_ceil(striped.stripe_len());
        let mut shard = Pages::new(((stripes.end - stripes.start) * super::PAGE_LEN) as usize);
        for link in striped.node.shared.active().iter().filter(|link| link.index < striped.code.needed()) {
            let piece = background::prompt_io(|| striped.piece(link, Access::Read));
            // The read that follows meets any error again.
            let _ = piece.and_then(|piece| piece.read_at(header::offset(stripes.start), &mut shard));
        }
    }

    /// Lets `call` write to one member's piece what it should hold anyway. It is only a courtesy: a failure is logged.
    fn heal(&self, link: &Link, call: impl FnOnce(&State, &dyn File) -> Result<()>) {
        let (striped, node) = (&self.striped, &self.striped.node);
        if node.shared.access == Access::Read || !background::may_mend() {
            return;
        }
        let healed = node.shared.change(|| {
            let state = striped.state.write();
            if !striped.overlay.lock().is_empty() {
                node.shared.flush(&mut node.shared.journal.lock(), striped)?;
            }
            let (_order, part) = (node.order.write(), node.part(link)?);
            let before = part.attr()?;
            call(&state, &*striped.piece(link, Access::Write)?)?;
            part.set_attr(&before.unnoticed()).map(drop)
        });
        match healed {
            Ok(()) => log::warn!("mended a file in store `{}` from the others", link.name),
            Err(error) => log::warn!("cannot mend a file in store `{}`: {error}", link.name),
        }
    }
}

impl File for Handle {
    fn len(&self) -> Result<u64> {
        Ok(self.striped.state.read().len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        if background::is_on() {
            self.prefetch(offset, buffer.len() as u64);
        }
        background::prompt_io(|| self.read_and_heal(offset, buffer))
    }

    fn recover(&self, offset: u64, bytes: &mut [u8], verify: &Verify<'_>) -> Result<bool> {
        let striped = &self.striped;
        let found = {
            let state = striped.state.read();
            if offset.saturating_add(bytes.len() as u64) > state.len() {
                None
            } else {
                striped.recover(offset, bytes, verify)?
            }
        };
        if let Some(Recovered { wrong: Some((link, _)) }) = &found {
            // Again, since a writer may have come in between.
            self.heal(link, |_, piece| match striped.recover(offset, &mut bytes.to_vec(), verify)? {
                Some(Recovered { wrong: Some((_, page)) }) => {
                    piece.write_at(header::offset(offset / striped.stripe_len()), &page)
                }
                _ => Ok(()),
            });
        }
        Ok(found.is_some())
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        let end = if data.is_empty() { 0 } else { offset.saturating_add(data.len() as u64) };
        self.change(
            end,
            |striped, state| if data.is_empty() { Ok(()) } else { striped.write(state, offset, data) },
        )
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.change(len, |striped, state| striped.set_len(state, len))
    }

    fn punch_hole(&self, offset: u64, len: u64) -> Result<()> {
        self.change(0, |striped, state| striped.punch_hole(state, offset, len))
    }

    fn allocate(&self, offset: u64, len: u64) -> Result<()> {
        self.change(0, |striped, _| {
            offset.checked_add(len).filter(|&end| end <= header::LEN_MAX).ok_or(Errno::FBIG)?;
            let start = header::offset(offset / striped.stripe_len());
            let room = if len == 0 { 0 } else { header::piece_len(&*striped.code, offset + len) - start };
            reserve(&striped.node.shared.active(), |link| {
                striped.piece(link, Access::Write)?.allocate(start, room)
            })
        })
    }

    fn seek(&self, offset: u64, what: Seek) -> Result<Option<u64>> {
        self.striped.seek(&self.striped.state.read(), offset, what)
    }

    fn flush(&self) -> Result<()> {
        if self.access == Access::Read || !self.needs_flush() {
            return Ok(());
        }
        let (striped, shared) = (&self.striped, &self.striped.node.shared);
        shared.change(|| {
            let _state = striped.state.read();
            if striped.overlay.lock().is_empty() {
                striped.each_piece(|_, piece| piece.flush())
            } else {
                // Such a store refuses the changes that wait in the journal only when it gets them.
                shared.flush(&mut shared.journal.lock(), striped)
            }
        })
    }

    fn needs_flush(&self) -> bool {
        self.striped
            .pieces
            .lock()
            .iter()
            .filter_map(|piece| piece.file.as_ref())
            .any(|file| file.needs_flush())
    }

    fn sync(&self, attributes: bool) -> Result<()> {
        let (striped, shared) = (&self.striped, &self.striped.node.shared);
        if shared.access == Access::Read {
            return Ok(());
        }
        shared.change(|| {
            let _state = striped.state.read();
            striped.sync(attributes)
        })
    }
}
