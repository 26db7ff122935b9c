//! Recovers one file that was in flight in a crash, by sealing it as it is now.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::node::ContentNode;
use super::note::Note;
use super::scan::{blank_pages, search_back};
use super::state::State;
use super::{block, layout, spare};
use crate::{Access, Attr, Error, File, PAGE, Pages, Result};

/// A file with more pages of zeros than this is taken to be sparse.
const FILLED_MAX: usize = 16_384;

impl ContentNode {
    /// While a recovery is due, recovers this file ahead of it, and returns its attributes then. Otherwise its
    /// ctime could move after it has been seen, and its stored length tell too much to a program that maps it.
    pub(super) fn recovered_attr(&self) -> Option<Attr> {
        if !self.content.recovery.is_due.load(Ordering::Relaxed) {
            return None;
        }
        // If this fails, as in a read-only store, the file reads correctly all the same.
        let _ = self.content.own_notes().and_then(|notes| recover_file(self, &notes));
        let size = self.handle(Access::Read).and_then(|file| file.len()).ok()?;
        Some(Attr { size, ..self.child.attr().ok()? })
    }
}

pub(super) fn recover_file(node: &ContentNode, notes: &[Arc<Note>]) -> Result<()> {
    let reader = node.handle(Access::Read)?;
    let state = reader.open.changeable()?;
    let is_torn = state.stored.torn.is_some_and(|torn| notes.iter().any(|note| note.period == torn.period));
    // A file with no sign of the crash may have been growing in it.
    let is_ours = is_torn || (state.stored.torn.is_none() && state.writers == 0);
    if !is_ours || state.stored.is_damaged() || state.is_whole()? {
        return Ok(());
    }
    drop(state);
    let finished = node.handle(Access::Write).and_then(|writer| {
        let mut state = writer.writable()?;
        state.fill_gaps()?;
        state.erase_spares()?;
        state.is_unfinished = true;
        state.finish()
    });
    // Only a torn file depends on the note.
    if is_torn { finished } else { Ok(()) }
}

impl State {
    /// Whether the file is as a close leaves it, and all that its stored seal says is true.
    fn is_whole(&self) -> Result<bool> {
        let has_no_gap = || Ok::<_, Error>(!self.has_zero_page(self.gaps.ranges())?);
        let is_sparse = || Ok::<_, Error>(self.stored.seal.holes && self.stray_spares()?.is_empty());
        Ok(self.stored.is_clean()
            && !spare::is_overwritten(&*self.file, &self.stored)?
            && (has_no_gap()? || is_sparse()?))
    }

    /// The pages where a power cut has kept a spare id that the file had grown past.
    fn stray_spares(&self) -> Result<Vec<u64>> {
        let mut strays = Vec::new();
        let blocks = layout::blocks(self.stored.seal.len).max(1)..layout::blocks(self.stored.size);
        search_back(&*self.file, blocks, |index, page| {
            strays.extend(block::is_blank(page).then_some(index));
            None::<()>
        })?;
        Ok(strays)
    }

    /// Writes blocks of zeros where the crash has left holes. The hole flag would do too, but it would hide
    /// every block of the file that is zeroed, before or after.
    fn fill_gaps(&mut self) -> Result<()> {
        if self.stored.seal.holes {
            return Ok(());
        }
        let holes = blank_pages(&*self.file, self.gaps.ranges(), FILLED_MAX)?;
        if holes.len() > FILLED_MAX {
            let sealed = 1..layout::blocks(self.stored.seal.len);
            let is_damaged = self.has_zero_page([sealed].into_iter())?;
            return if is_damaged { Err(Error::damage("a durable block has been zeroed")) } else { Ok(()) };
        }
        let size = self.stored.size;
        self.unnoticed(|state| {
            holes.into_iter().try_for_each(|index| state.put(index, &mut Pages::zeroed(PAGE), size))
        })
    }

    fn erase_spares(&mut self) -> Result<()> {
        for index in self.stray_spares()? {
            self.node.touch(index..index + 1);
            self.unnoticed(|state| spare::erase(&*state.file, index))?;
        }
        Ok(())
    }
}
