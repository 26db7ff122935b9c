//! What is known to be durable of an open file, and the two ways to order its writes: a period, or a sync.

use parking_lot::{RwLockUpgradableReadGuard, RwLockWriteGuard};

use super::Content;
use super::block::{PENDING_BLOCKS_MAX, Pending};
use super::layout;
use super::note::Period;
use super::notes::{Entered, Standing};
use super::state::{OpenFile, State};
use crate::{Access, Result};

impl OpenFile {
    pub(super) fn sync(&self, attributes: bool) -> Result<()> {
        let mut state = self.alone()?;
        state.born_in = None;
        if state.is_unfinished {
            state.prepare_to_sync();
        }
        let state = RwLockWriteGuard::downgrade_to_upgradable(state);
        state.file.sync(attributes)?;
        let mut state = RwLockUpgradableReadGuard::upgrade(state);
        // A failed sync of plyfs's own has used up the child's report, so this success proves nothing.
        state.node.content.lost_syncs.report(&state.node.child)?;
        if !state.in_doubt && state.stored.notes_error.is_none() {
            state.confirm();
            state.has_become_durable();
            if state.access == Access::Write && state.is_unfinished {
                state.seal_new_blocks();
            }
        }
        Ok(())
    }
}

impl State {
    pub(super) fn is_repeatable(&self) -> bool {
        self.stored.codec.as_ref().is_some_and(|codec| codec.is_repeatable())
    }

    /// Enters the current period, if one can be had. A repeatable file must not show when it was written.
    pub(super) fn enter<'a>(&self, content: &'a Content) -> Option<Entered<'a>> {
        content.enter(self.node.key().ok().filter(|_| !self.is_repeatable())?)
    }

    /// Makes earlier writes durable before later ones.
    pub(super) fn barrier(&mut self) -> Result<()> {
        self.file
            .sync(false)
            .inspect_err(|error| self.node.content.lost_syncs.add(&self.node.child, error))?;
        self.has_become_durable();
        Ok(())
    }

    /// Runs a change that calls its second argument where it needs a barrier. A file that was begun in the current
    /// period, and never synced, needs none: after a power cut, no version of its seal holds it to anything.
    pub(super) fn ordered(
        &mut self,
        call: impl FnOnce(&mut Self, fn(&mut Self) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let (content, key) = (self.node.content.clone(), self.node.key()?);
        let birth = content.notes.current(key).filter(|period| Some(**period) == self.born_in);
        self.change(|state| call(state, if birth.is_some() { |_| Ok(()) } else { Self::barrier }))
    }

    fn has_become_durable(&mut self) {
        if self.stored.codec.is_some() {
            (self.stored.durable, self.stored.seal.pending) = (Some(self.stored.size), None);
        }
        (self.born_in, self.written_in) = (None, None);
    }

    /// Says in the note that the stored seal binds. Writing block 0 again instead would move the ctime.
    fn confirm(&mut self) {
        let Some((period, stamp)) = self.stored.unconfirmed.take() else { return };
        // A writer syncs often and would pay twice each time. Its latest seal may lag until the next sync.
        let durably = self.writers == 0 && layout::blocks(self.stored.size) > 1;
        let confirmed = self.standing(period).and_then(|standing| match standing {
            Standing::Open(note) => note.confirm(stamp, durably),
            _ => Ok(()),
        });
        if let Err(error) = confirmed {
            log::debug!("cannot note that a file is durable: {error}");
        }
    }

    fn standing(&self, period: Period) -> Result<Standing> {
        self.node.content.notes.standing(self.node.key()?, period)
    }

    /// Takes in what the end of a period has made durable.
    fn follow_periods(&mut self) -> Result<()> {
        if let Some(period) = self.written_in
            && matches!(self.standing(period)?, Standing::Ended)
        {
            self.has_become_durable();
        }
        if let Some(pending) = self.stored.seal.pending
            && matches!(self.standing(pending.period)?, Standing::Ended)
        {
            self.stored.durable = self.stored.durable.max(Some(self.stored.seal.len));
            self.stored.seal.pending = None;
        }
        Ok(())
    }

    /// Sees to it that the pages about to be written can be explained, should a power cut keep them and lose
    /// block 0. Returns the period whose mark they have to carry, unless block 0 is durable.
    pub(super) fn cover_first_block(&mut self) -> Result<Option<Period>> {
        if self.stored.durable.is_some() {
            return Ok(None);
        }
        match self.stored.seal.pending.map(|pending| self.standing(pending.period)).transpose()? {
            Some(Standing::Open(note)) => Ok(Some(note.period)),
            Some(Standing::Ended) => self.follow_periods().map(|()| None),
            _ => self.barrier().map(|()| None),
        }
    }

    /// What a seal of the whole size has to wait for. If no period can cover it, the file is synced instead.
    pub(super) fn pending(&mut self, period: Option<Period>) -> Result<Option<Pending>> {
        self.follow_periods()?;
        let (durable, size) = (self.stored.durable.unwrap_or(0), self.stored.size);
        let blocks = layout::blocks(durable);
        match period {
            _ if durable >= size => Ok(None),
            Some(period) if layout::blocks(size) - blocks <= PENDING_BLOCKS_MAX => {
                Ok(Some(Pending { period, blocks }))
            }
            _ => self.barrier().map(|()| None),
        }
    }
}
