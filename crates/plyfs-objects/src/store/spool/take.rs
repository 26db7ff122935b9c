//! Taking a put or a delete: it goes straight to the store, lines up, or is refused.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use plyfs_core::{Access, Errno, Error, Result};

use super::queue::{Action, Entry};
use super::{Shared, State};
use crate::store::{Name, Put, Role, disk};

/// How long a commit waits behind what an outage has left. Then none waits until the spool has caught up, or an
/// editor would hang for as long as a day's work takes to upload.
const CATCHING_UP: Duration = Duration::from_secs(10);

impl Shared {
    /// Whether a call that the store has failed belongs in the spool. Credentials that are refused from the start are
    /// a mistake, whereas later they have expired.
    fn takes_over(&self, error: &Error) -> bool {
        let state = self.state.lock();
        match error.errno() {
            Errno::IO | Errno::AGAIN => true,
            Errno::ACCESS => state.is_started,
            Errno::NOSPC => state.taking_all > 0,
            _ => false,
        }
    }

    /// Whether the spool's disk takes the object. A commit has more right to it, since it frees room.
    fn has_room(&self, state: &State, role: Role, len: usize) -> bool {
        state.taking_all > 0 || disk::has_room(&self.folder, len, if role == Role::History { 1 } else { 2 })
    }

    fn no_room(&self) -> Error {
        Error::new(Errno::NOSPC, format!("the disk of the spool, {:?}, is nearly full", self.folder))
    }

    /// Refuses what cannot be taken now, and says whether the call may go straight to the store.
    fn admit(&self, entry: &Entry) -> Result<bool> {
        let mut state = self.state.lock();
        loop {
            if state.lock.is_none() {
                return Err(Error::new(Errno::ROFS, "the spool is closed"));
            }
            if state.damaged.is_some() {
                return Err(Error::new(Errno::IO, "the spool is damaged; mount the volume again"));
            }
            if entry.action == Action::Put(Put::New)
                && state.queue.named(&entry.name).next_back().is_some_and(|it| it.action != Action::Delete)
            {
                return Err(Errno::EXIST.into());
            }
            // Commits and deletes are the way out of a full store.
            let is_refused = entry.is_pack() || entry.action != Action::Delete && state.needs_reserve;
            if let Some(error) = state.trouble.clone().filter(|_| state.is_full() && is_refused)
                && state.taking_all == 0
            {
                return Err(error);
            }
            let is_free = state.queue.is_empty() && !state.is_distrusted && !self.store.is_away();
            if is_free && (!state.is_hurried() || entry.action == Action::Delete) {
                return Ok(true);
            }
            if entry.action == Action::Delete || self.has_room(&state, entry.role, entry.len) {
                return Ok(false);
            }
            if is_free {
                return Ok(true);
            }
            if !self.is_draining(&state) {
                return Err(self.no_room());
            }
            self.changed.wait(&mut state);
        }
    }

    /// Whether what waits is on its way.
    fn is_draining(&self, state: &State) -> bool {
        let is_sending = state.is_started && state.lock.is_some();
        is_sending && !state.queue.is_empty() && state.trouble.is_none() && !self.store.is_away()
    }

    /// Makes a call to the store, or lines it up.
    pub(super) fn call(self: &Arc<Self>, action: Action, name: &Name, bytes: &[u8]) -> Result<()> {
        let direct = || match action {
            Action::Put(how) => self.store.put(name, bytes, how),
            Action::Delete => self.store.delete(name),
        };
        let role = match self.roles.role(name) {
            _ if self.access == Access::Read => return Err(Errno::ROFS.into()),
            Some(Role::Reserve) => return self.call_for_reserve(action, bytes.len(), direct),
            Some(role @ (Role::Content | Role::History)) if !self.is_bypassed() => role,
            // A root is replaced, which must not happen days later.
            _ => return self.send().and_then(|()| direct()),
        };
        let is_bare = action == Action::Put(Put::New) && self.state.lock().bare == Some(*name);
        let entry = Entry { number: 0, action, is_bare, name: *name, role, len: bytes.len() };
        if !self.admit(&entry)? {
            return self.append(entry, bytes, None).map(|number| self.wait_for(&Entry { number, ..entry }));
        }
        let outcome = match action {
            Action::Put(how) if entry.is_pack() => self.upload(name, bytes, how),
            _ => Some(direct()),
        };
        let error = match outcome {
            None => return self.append(entry, bytes, None).map(drop),
            Some(Err(error)) if self.takes_over(&error) => error,
            Some(done) => return done,
        };
        let has_room = self.has_room(&self.state.lock(), role, bytes.len());
        let appended = if has_room { self.append(entry, bytes, Some(&error)) } else { Err(self.no_room()) };
        // `ENOSPC` would promise that the store does not have the commit.
        appended.map(drop).map_err(|refusal| if entry.is_pack() { refusal } else { error })
    }

    /// Puts a pack in the store, which on a thin line takes minutes. `None` if the spool is hurried meanwhile.
    fn upload(self: &Arc<Self>, name: &Name, bytes: &[u8], how: Put) -> Option<Result<()>> {
        let outcome = Arc::new(OnceLock::new());
        let (shared, told, own_name, own_bytes) = (self.clone(), outcome.clone(), *name, bytes.to_vec());
        let put = move || {
            told.get_or_init(|| shared.store.put(&own_name, &own_bytes, how));
            let _state = shared.state.lock();
            shared.changed.notify_all();
        };
        if plyfs_core::threads::spawn("plyfs-put", put).is_err() {
            return Some(self.store.put(name, bytes, how));
        }
        let mut state = self.state.lock();
        while outcome.get().is_none() {
            match state.hurried {
                Some(when) if !state.is_hurried() => _ = self.changed.wait_until(&mut state, when),
                Some(_) if self.has_room(&state, Role::History, bytes.len()) => return None,
                _ => self.changed.wait(&mut state),
            }
        }
        outcome.get().cloned()
    }

    /// The reserve holds nothing, so it never waits here.
    fn call_for_reserve(&self, action: Action, len: usize, direct: impl Fn() -> Result<()>) -> Result<()> {
        let state = self.state.lock();
        match &state.trouble {
            _ if action == Action::Delete => {}
            Some(error) if state.is_full() => return Err(error.clone()),
            _ if self.store.is_away() && !self.has_room(&state, Role::Content, len) => {
                return Err(self.no_room());
            }
            _ => {}
        }
        drop(state);
        match direct() {
            Err(error) if error.is_outage() && !self.is_bypassed() => return Ok(()),
            done => done?,
        }
        if action == Action::Delete {
            let mut state = self.state.lock();
            (state.needs_reserve, state.is_urged) = (false, true);
            self.changed.notify_all();
        }
        Ok(())
    }

    /// Returns the entry's number, once it is durable. `failure` is what the store has just said to it.
    fn append(&self, entry: Entry, bytes: &[u8], failure: Option<&Error>) -> Result<u64> {
        let part = entry.write(&self.folder, bytes).map_err(|error| self.failed(error))?;
        let mut state = self.state.lock();
        if state.lock.is_none() {
            return Err(Error::new(Errno::ROFS, "the spool is closed"));
        }
        let entry = Entry { number: state.queue.next, ..entry };
        part.persist(entry.path(&self.folder)).map_err(|refusal| self.failed(refusal.error))?;
        state.queue.insert(entry);
        failure.into_iter().for_each(|error| state.note_failure(error));
        state.is_urged |= state.is_full() && entry.action == Action::Delete;
        self.changed.notify_all();
        drop(state);
        // It is lined up by now, which `ENOSPC` would deny.
        let unsynced = |error| Error::new(Errno::IO, self.failed(error).to_string());
        disk::sync(&self.folder).map(|()| entry.number).map_err(unsynced)
    }

    /// A sync ends in a commit, so that is what waits for the store.
    fn wait_for(&self, entry: &Entry) {
        if entry.role != Role::History || entry.action == Action::Delete {
            return;
        }
        let mut state = self.state.lock();
        let waits = |state: &mut State| {
            state.queue.contains(entry.number)
                && !state.is_behind
                && !state.is_hurried()
                && self.is_draining(state)
        };
        if self.changed.wait_while_for(&mut state, waits, CATCHING_UP).timed_out() {
            state.is_behind = !state.queue.is_empty();
        }
    }
}
