//! Syncing, and living with a full store.
//!
//! Deleting a file takes a commit, and a commit takes room. So the tree keeps a *reserve* of objects that it can give
//! up. Until they are back, nothing may grow.

use std::sync::Arc;

use plyfs_core::{Errno, Error, Result};

use super::checkpoint::Checkpoint;
use super::{Shared, State};
use crate::store::{Put, Room};
use crate::tree::{Id, Scope};
use crate::vault::{Label, Vault};

/// In the order in which they are given up. Only a commit may have the last.
pub const RESERVE: [usize; 3] = [256 << 10, 4 << 20, 256 << 10];
/// So many writes in a row must reach a store that has been full, before it is trusted again.
const WARY_WRITES: u32 = 16;

/// Who waits for a sync, and so what becomes of content that the store has no room for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    /// A file's writer, who is told. That file's unsent content is dropped, unless it can wait.
    Writer(Id),
    /// Someone who needs only the names. It stays in memory.
    Names,
    /// It may use the reserve. If that is not enough, it stays in memory and the sync fails.
    Unmount,
}

pub fn put_reserve(vault: &Vault, index: usize) -> Result<()> {
    let len = vault.longest_body().min(RESERVE[index] - 64);
    vault.put(Label::Reserve(index as u64), &vec![0; len], Put::Replace)
}

pub fn is_full<T>(result: &Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.is(Errno::NOSPC))
}

impl State {
    pub(super) fn losses(&self, id: Id) -> u32 {
        self.losses.get(&id).copied().unwrap_or(0)
    }

    /// The ledger must be locked, since a commit that is under way holds some of the file's changes.
    pub(super) fn drop_unsent(&mut self, id: Id) {
        if self.tree.is_unsent(id) {
            self.tree.undo_unsent(id);
            *self.losses.entry(id).or_default() += 1;
        }
    }

    pub(super) fn note_failure(&mut self, error: &Error) {
        if error.is(Errno::NOSPC) {
            self.wary = WARY_WRITES;
        } else if self.trouble.replace(error.clone()).is_none() {
            log::error!("an object store fails: {error}");
        }
    }
}

impl Shared {
    /// Repeats `put` while the store is full, giving up the reserve's objects, but for the last `kept`.
    pub(super) fn with_reserve<T>(&self, kept: usize, mut put: impl FnMut() -> Result<T>) -> Result<T> {
        // From the first, since a call that failed may have left an object that counts as given up.
        let mut next = 0;
        loop {
            let result = put();
            if !is_full(&result) {
                return result;
            }
            let mut spent = self.reserve.lock();
            self.state.lock().wary = WARY_WRITES;
            let index = next.min(*spent);
            if index + kept >= RESERVE.len() {
                return result;
            }
            next = index + 1;
            *spent = next.max(*spent);
            self.vault.delete(Label::Reserve(index as u64))?;
        }
    }

    /// Stores an object that the tree cannot do without.
    pub(super) fn put_vital(&self, label: Label, body: &[u8], how: Put) -> Result<()> {
        self.put_vital_in(None, label, body, how)
    }

    /// The same in `room`. The reserve is still needed if the object's name takes room too.
    pub(super) fn put_vital_in(
        &self,
        mut room: Option<&mut Box<dyn Room>>,
        label: Label,
        body: &[u8],
        how: Put,
    ) -> Result<()> {
        self.with_reserve(0, || self.vault.put_in(room.as_deref_mut(), label, body, how))
    }

    pub(super) fn sync(self: &Arc<Self>, asker: Asker) -> Result<()> {
        if !self.is_writer() {
            return Ok(());
        }
        let all = || self.commit(Scope::All, Checkpoint::Never);
        let mut synced = all();
        if is_full(&synced) {
            // A pack that is on its way takes room, and can be released only once it has landed.
            self.await_uploads();
            synced = self.send_replacements().and_then(|()| {
                self.commit(Scope::Sent, Checkpoint::Never)?;
                self.reclaim();
                if asker == Asker::Unmount {
                    self.with_reserve(1, || self.repack().and_then(|()| all()))
                } else {
                    all()
                }
            });
        }
        match asker {
            Asker::Names if is_full(&synced) => synced = self.commit(Scope::Sent, Checkpoint::Never),
            Asker::Writer(id) if is_full(&synced) && self.keeps_accepted() => {
                let is_unsent = self.state.lock().tree.is_unsent(id);
                let committed = self.commit(Scope::Sent, Checkpoint::Never);
                synced = if is_unsent { synced } else { committed };
            }
            Asker::Writer(id) if is_full(&synced) => {
                let losses = self.state.lock().losses(id);
                let committed = self.commit(Scope::SentAnd(id), Checkpoint::Never);
                if self.state.lock().losses(id) == losses {
                    synced = committed;
                }
            }
            _ => {}
        }
        if synced.is_ok() {
            self.tidy_soon();
        }
        synced
    }

    /// Commits the deletions, frees what they leave, and puts the reserve back. `ENOSPC` if there is no room for it.
    pub(super) fn make_room(self: &Arc<Self>, asker: Asker) -> Result<()> {
        self.sync(asker)?;
        self.reclaim();
        self.restore_reserve()
    }

    pub(super) fn restore_reserve(&self) -> Result<()> {
        let mut spent = self.reserve.lock();
        while let Some(index) = spent.checked_sub(1) {
            put_reserve(&self.vault, index)?;
            *spent = index;
        }
        Ok(())
    }

    /// To be called before a change that frees nothing. It is refused while more than `spendable` of the reserve's
    /// objects are gone.
    pub(super) fn admit(self: &Arc<Self>, spendable: usize) -> Result<()> {
        let is_wary = self.state.lock().wary > 0;
        let is_short = || is_wary && *self.reserve.lock() > spendable;
        if !is_short() {
            return Ok(());
        }
        self.make_room(Asker::Names).or_else(|error| if is_short() { Err(error) } else { Ok(()) })
    }

    /// Fails in an outage, unless a spool takes what is written. It would otherwise exist only in memory.
    pub(super) fn check_reachable(&self) -> Result<()> {
        match self.options.spool.is_none() && self.vault.store.is_away() {
            true => Err(Error::new(
                Errno::IO,
                "the store is away, and this volume keeps nothing on the local disk",
            )),
            false => Ok(()),
        }
    }

    /// Runs a write to a file. While the store may be full it goes straight through, so that its writer is told.
    pub(super) fn write_with_room(self: &Arc<Self>, id: Id, write: impl Fn() -> Result<()>) -> Result<()> {
        self.check_reachable()?;
        if self.state.lock().wary == 0 {
            let written = write();
            if !is_full(&written) {
                return written;
            }
        }
        self.make_room(Asker::Writer(id))?;
        let written = write();
        if self.state.lock().wary > 0 {
            self.sync(Asker::Writer(id))?;
            let spent = self.reserve.lock();
            let mut state = self.state.lock();
            state.wary = state.wary.saturating_sub((written.is_ok() && *spent == 0).into());
        }
        written
    }
}
