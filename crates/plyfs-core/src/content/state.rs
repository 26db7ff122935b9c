//! What is known of an open file. All its handles share one of these.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::block::ID_LEN;
use super::gaps::Gaps;
use super::layout::{self, PAGE_LEN};
use super::node::ContentNode;
use super::note::Period;
use super::recent::Recent;
use super::scan::is_local;
use super::survey::{First, Survey};
use super::watch::ALL_PAGES;
use crate::{Access, Error, File, PAGE, Result, is_zero};

/// Reads and syncs share the lock and changes hold it alone, so no page changes during the file's sync.
/// It is boxed, since the node's weak pointer keeps this much allocated after the last close.
pub(super) struct OpenFile(pub(super) Box<RwLock<State>>);

pub(super) struct State {
    pub(super) node: Arc<ContentNode>,
    pub(super) file: Arc<dyn File>,
    pub(super) access: Access,
    pub(super) writers: usize,
    pub(super) stored: Survey,
    /// A change failed part-way, so `stored` must be read again.
    pub(super) in_doubt: bool,
    /// The period in which the file got its id, unless it has been synced since.
    pub(super) born_in: Option<Period>,
    /// The period of the last write beyond the seal.
    pub(super) written_in: Option<Period>,
    /// The blocks above the seal that may be holes.
    pub(super) gaps: Gaps,
    /// The blocks that a write further on has passed over, whose payloads may be short.
    pub(super) passed: Gaps,
    pub(super) recent: Recent,
    /// Whether anything has changed since the file was last finished.
    pub(super) changed: bool,
    /// Whether the seal or the stored length may have to be brought up to date.
    pub(super) is_unfinished: bool,
}

impl OpenFile {
    pub(super) fn new(
        node: Arc<ContentNode>,
        file: Arc<dyn File>,
        access: Access,
        stored: Survey,
    ) -> Arc<Self> {
        let mut state = State {
            node,
            file,
            access,
            writers: 0,
            stored: Survey::default(),
            in_doubt: false,
            born_in: None,
            written_in: None,
            gaps: Gaps::default(),
            passed: Gaps::default(),
            recent: Recent::default(),
            changed: false,
            is_unfinished: false,
        };
        state.adopt(stored);
        Arc::new(Self(Box::new(RwLock::new(state))))
    }

    pub(super) fn shared(&self) -> Result<RwLockReadGuard<'_, State>> {
        let state = self.0.read();
        if !state.in_doubt {
            return Ok(state);
        }
        drop(state);
        self.alone().map(RwLockWriteGuard::downgrade)
    }

    /// Catches up with a sync client that has rewritten the file in place while nobody here was writing to it.
    pub(super) fn recheck(&self) -> Result<()> {
        if !self.shared()?.is_outdated()? {
            return Ok(());
        }
        let mut state = self.0.write();
        (state.in_doubt, state.born_in) = (true, None);
        Ok(())
    }

    /// Drops the file's key. Every call then needs a new survey, and so the ring.
    pub(super) fn forget(&self) {
        let mut state = self.0.write();
        (state.stored, state.in_doubt) = (Survey::default(), true);
        state.recent.forget(ALL_PAGES);
    }

    pub(super) fn alone(&self) -> Result<RwLockWriteGuard<'_, State>> {
        let mut state = self.0.write();
        if state.in_doubt {
            let stored = state.node.survey(&*state.file)?;
            state.adopt(stored);
        }
        Ok(state)
    }

    /// The same, for a change. Only the notes can tell whether the file's seal may be built on.
    pub(super) fn changeable(&self) -> Result<RwLockWriteGuard<'_, State>> {
        let mut state = self.alone()?;
        if state.stored.notes_error.is_some() {
            let stored = state.node.survey(&*state.file)?;
            state.adopt(stored);
        }
        state.stored.notes_error.clone().map_or(Ok(state), Err)
    }
}

impl State {
    fn is_outdated(&self) -> Result<bool> {
        let facts = |stored: &Survey| {
            let header = stored.codec.as_ref().map(|codec| *codec.header());
            let seal = (stored.seal.len, stored.seal.holes, stored.torn, stored.first);
            (stored.len, stored.size, stored.claimed, stored.has_spare, seal, header)
        };
        Ok(self.writers == 0 && facts(&self.node.survey(&*self.file)?) != facts(&self.stored))
    }

    fn adopt(&mut self, stored: Survey) {
        self.recent.forget(ALL_PAGES);
        self.gaps = Gaps::default();
        self.gaps.insert(
            layout::blocks(stored.seal.len.min(stored.size))..layout::blocks(stored.size).saturating_sub(1),
        );
        self.node.remember(&stored);
        (self.stored, self.in_doubt, self.written_in) = (stored, false, None);
    }

    /// Runs a change to the stored file, which keeps `stored` true only if it succeeds.
    pub(super) fn change(&mut self, call: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let result = call(self);
        (self.changed, self.is_unfinished) = (true, true);
        self.in_doubt |= result.is_err();
        result
    }

    /// Runs housekeeping, which must not show in the mtime, nor cost the file its set-id bits.
    pub(super) fn unnoticed(&mut self, call: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let before = self.node.child.attr()?;
        let result = call(self);
        self.in_doubt |= result.is_err();
        // Only a file's owner may set its times, and others may write to it all the same.
        if let Err(error) = self.node.child.set_attr(&before.unnoticed()) {
            log::debug!("cannot keep the time of stored file {}: {error}", before.serial);
        }
        result
    }

    /// Notes that these stored pages are about to change, other than by [`put`](Self::put).
    pub(super) fn touch(&mut self, pages: Range<u64>) {
        self.recent.forget(pages.clone());
        self.node.touch(pages);
    }

    pub(super) fn cut(&mut self, stored_len: u64) -> Result<()> {
        self.touch(stored_len / PAGE_LEN..u64::MAX);
        self.file.set_len(stored_len)?;
        self.stored.has_spare &= stored_len > layout::blocks(self.stored.size) * PAGE_LEN;
        self.stored.len = stored_len;
        if stored_len == 0 {
            (self.stored, self.gaps, self.written_in) = (Survey::default(), Gaps::default(), None);
        }
        Ok(())
    }

    /// Clears away what a crash left after the last block, before a write could bring it inside the file.
    pub(super) fn prepare_to_write(&mut self) -> Result<()> {
        self.is_unfinished = true;
        if self.stored.is_damaged() || self.stored.len == 0 {
            return Ok(());
        }
        if self.stored.first == First::Unwritten {
            self.unnoticed(|state| state.put_seal(state.stored.seal))?;
        }
        let edge = layout::blocks(self.stored.size) * PAGE_LEN;
        if self.stored.tells_size() {
            let mut rest = [0; PAGE];
            match self.file.read_at(edge, &mut rest) {
                // The child will go on refusing that page until it is overwritten, so it cannot pass for data.
                Err(error) if error.is_damage() => return Ok(()),
                Err(error) if !is_local(&error) => return Err(error),
                Ok(_) if is_zero(&rest[if self.stored.has_spare { ID_LEN } else { 0 }..]) => return Ok(()),
                _ => {}
            }
        }
        let cut = self.unnoticed(|state| state.cut(edge).and_then(|()| state.barrier()));
        if cut.as_ref().is_err_and(Error::is_damage) {
            // It must still open, so that it can be emptied.
            (self.stored, self.in_doubt) = (Survey::unreadable(self.stored.len), false);
            return Ok(());
        }
        cut
    }
}
