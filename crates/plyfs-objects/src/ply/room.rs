//! Room that is held for what has been accepted, in a store that can hold any.
//!
//! Before a change is made, the store sets aside room for the commit that will record it, and for the pack that will
//! hold its bytes. If it cannot, the change is refused. So a disk that fills afterwards takes nothing away.
//!
//! Only a change that frees something goes ahead without room, since the reserve is there for its commit. It never
//! shares a commit with changes that have room, for it could make that commit too long.

use std::sync::Arc;

use parking_lot::RwLockReadGuard;
use plyfs_core::Result;

use super::full::{Asker, is_full};
use super::{Locked, Shared, State};
use crate::history::INLINE;
use crate::store::{Hold, Room};
use crate::tree::Tree;
use crate::vault::Vault;

/// A commit's fields, but for its records.
const COMMIT_FIELDS: usize = 2 << 10;

/// What a change does to the room that the tree takes, and so how hard room is looked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// It must leave the reserve alone.
    Grows,
    /// It may use the reserve, but for the last object.
    Alters,
    /// It is never refused for lack of room.
    Frees,
}

/// The room for one commit.
#[derive(Default)]
pub struct CommitRoom {
    /// For the commit itself, and then for each of its parts.
    rooms: Vec<Box<dyn Room>>,
    /// The longest records that they take.
    len: usize,
    hold: Option<Hold>,
}

impl CommitRoom {
    pub fn part(&mut self, part: u16) -> Option<&mut Box<dyn Room>> {
        self.rooms.get_mut(usize::from(part))
    }

    /// Whether changes have been accepted for it, and nobody can take it away.
    pub fn is_allocated(&self) -> bool {
        self.hold == Some(Hold::Allocated)
    }

    /// Takes back the room of a commit that has failed, whose changes are among this one's again.
    pub fn put_back(&mut self, older: Self) {
        if older.len > self.len {
            *self = older;
        }
    }

    fn hold(&mut self, vault: &Vault, len: usize) -> Result<()> {
        if len <= self.len {
            return Ok(());
        }
        let parts = (0..len).step_by(vault.longest_body()).filter(|_| len > INLINE);
        let parts = parts.map(|start| vault.longest_body().min(len - start));
        let (known, mut hold) = (self.rooms.len(), None);
        let mut bodies = [len.min(INLINE) + COMMIT_FIELDS].into_iter().chain(parts).enumerate();
        let held = bodies.try_for_each(|(index, body)| {
            if index == self.rooms.len() {
                self.rooms.extend(vault.store.room());
            }
            hold = self.rooms.get_mut(index).map(|room| room.hold(vault.size_of(body)?)).transpose()?;
            Ok(())
        });
        match held {
            Ok(()) => (self.len, self.hold) = (len, hold),
            Err(_) => self.rooms.truncate(known),
        }
        held
    }
}

impl Shared {
    /// Holds room for the next commit, with changes whose records take up to `more` bytes.
    pub(super) fn hold_commit(&self, state: &mut State, more: usize) -> Result<()> {
        if !self.holds_room {
            return Ok(());
        }
        state.commit_room.hold(&self.vault, state.tree.commit_bound(more))
    }

    /// The same for a change that frees something. It fails only if the next commit has other changes to protect.
    pub(super) fn hold_commit_to_free(&self, state: &mut State, more: usize) -> Result<()> {
        match self.hold_commit(state, more) {
            held if is_full(&held) && !state.commit_room.is_allocated() => Ok(()),
            held => held,
        }
    }

    /// Keeps merges out until a change has been made. It first sees to it that the tree is current.
    pub(super) fn enter(self: &Arc<Self>) -> RwLockReadGuard<'_, ()> {
        drop(self.view());
        self.gate.read()
    }

    /// Runs a call that changes the tree, once there is room to commit it. `more` bounds what it adds to the
    /// records, beyond [`Tree::CALL_BOUND`].
    pub(super) fn change<T>(
        self: &Arc<Self>,
        effect: Effect,
        more: impl Fn(&Tree) -> usize,
        call: impl FnOnce(&mut State) -> Result<T>,
    ) -> Result<T> {
        let _gate = self.enter();
        self.change_within(effect, more, call)
    }

    /// The same for a caller that has [entered](Self::enter).
    pub(super) fn change_within<T>(
        self: &Arc<Self>,
        effect: Effect,
        more: impl Fn(&Tree) -> usize,
        call: impl FnOnce(&mut State) -> Result<T>,
    ) -> Result<T> {
        let attempt = || -> Result<Locked<'_>> {
            let mut state = self.state.lock();
            state.check_writable()?;
            // Also after a refusal, which may leave room to give back.
            self.commit_soon(&mut state);
            let more = Tree::CALL_BOUND + if self.holds_room { more(&state.tree) } else { 0 };
            match effect {
                Effect::Frees => self.hold_commit_to_free(&mut state, more)?,
                _ => self.hold_commit(&mut state, more)?,
            }
            Ok(state)
        };
        let mut state = attempt();
        match effect {
            _ if !is_full(&state) => {}
            Effect::Grows => state = self.make_room(Asker::Names).and_then(|()| attempt()),
            Effect::Alters => {
                self.sync(Asker::Names)?;
                self.reclaim();
                state = self.with_reserve(1, attempt);
            }
            Effect::Frees => {
                while is_full(&state) {
                    self.sync(Asker::Names)?;
                    state = attempt();
                }
            }
        }
        call(&mut *state?)
    }
}
