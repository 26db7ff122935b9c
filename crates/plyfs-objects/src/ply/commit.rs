//! Writing this writer's chain of commits.

use std::sync::Arc;

use plyfs_core::{Errno, Error, Result};

use super::checkpoint::{Checkpoint, Folds};
use super::room::CommitRoom;
use super::{Shared, State};
use crate::history::{self, Carried, Dismiss, End, Envelope, Header};
use crate::store::{Put, Reach};
use crate::tree::{Moment, Scope, Snapshot};
use crate::vault::{Entry, Label};

/// A pack with so much payload makes a commit no larger than 64 KiB.
const MOST_CARRIED: u32 = 56 << 10;

pub struct Ledger {
    pub folds: Folds,
    /// A commit that may or may not be in the store. No other can take its number, so it is sent until it is.
    pending: Option<Pending>,
    /// What the next commit is to say, if only for that.
    pub dismissals: Vec<(u64, Dismiss)>,
    pub end: End,
    /// Whether a commit is due though it says nothing new.
    pub is_owed: bool,
    /// Why this chain cannot go on.
    pub fenced: Option<Error>,
    was_away: bool,
}

struct Pending {
    snapshot: Snapshot,
    header: Header,
    has_records: bool,
    envelope: Envelope,
    room: CommitRoom,
    is_stored: bool,
}

impl Ledger {
    pub fn new(folds: Folds) -> Self {
        let (pending, dismissals, is_owed, fenced, was_away) = Default::default();
        Self { folds, pending, dismissals, end: End::Open, is_owed, fenced, was_away }
    }

    pub fn has_pending(&self) -> bool {
        self.pending.is_some()
    }
}

impl Shared {
    /// Makes what `scope` covers durable. Only [`Scope::All`] can have a checkpoint.
    pub(super) fn commit(self: &Arc<Self>, scope: Scope, when: Checkpoint) -> Result<()> {
        self.commit_with(&mut self.ledger.lock(), scope, when)
    }

    pub(super) fn commit_with(
        self: &Arc<Self>,
        ledger: &mut Ledger,
        scope: Scope,
        when: Checkpoint,
    ) -> Result<()> {
        self.commit_in(ledger, scope, when).inspect_err(|error| self.commit_later(error))
    }

    fn commit_in(self: &Arc<Self>, ledger: &mut Ledger, scope: Scope, when: Checkpoint) -> Result<()> {
        let earlier = self.store_pending(ledger);
        let is_away = self.vault.store.is_away();
        let mut state = self.state.lock();
        // Under one lock with the snapshot, or a write in between would keep the whole file out of it.
        if let Scope::SentAnd(id) = scope {
            state.drop_unsent(id);
        }
        earlier?;
        if scope == Scope::All {
            state.due = None;
            self.dispatch_all(&mut state);
        } else if self.keeps_accepted() && state.tree.has_unsent_replacement() {
            return Err(Error::new(
                Errno::NOSPC,
                "the store has no room for a file that has replaced another",
            ));
        }
        if !std::mem::replace(&mut ledger.was_away, is_away) && is_away {
            // These commits may arrive when the others have given this chain up.
            state.tree.forget_bases();
        }
        let number = state.chains.number(self.writer).unwrap_or(0).checked_add(1).ok_or(Errno::OVERFLOW)?;
        let moment = Moment { writer: self.writer, number, clock: state.chains.clock().saturating_add(1) };
        let mut snapshot = state.tree.snapshot(scope, moment, ledger.end != End::Open);
        let room = std::mem::take(&mut state.commit_room);
        let may_fold = !is_away || when == Checkpoint::Now;
        let folds = may_fold && ledger.folds.wants(when, &state);
        if !folds && !self.has_to_tell(ledger, &state, &snapshot) {
            state.tree.confirm(&snapshot);
            return Ok(());
        }
        let mut header = self.header(ledger, &state, &snapshot);
        let folded = folds.then(|| state.tree.checkpoint());
        header.carried = self.carried(&state, &snapshot);
        let carried = header.carried.as_ref().map(|carried| carried.number);
        let mut awaited = snapshot.fresh.iter().filter(|&&number| Some(number) != carried);
        let delivered = awaited.try_for_each(|&number| self.deliver(&mut state, number));
        let records = std::mem::take(&mut snapshot.records);
        let has_records = !records.is_empty();
        match delivered.and_then(|()| Envelope::new(&self.vault, (self.writer, number), &header, records)) {
            Ok(envelope) => {
                ledger.pending =
                    Some(Pending { snapshot, header, has_records, envelope, room, is_stored: false });
                (ledger.dismissals, ledger.is_owed) = (Vec::new(), false);
            }
            Err(error) => {
                state.tree.put_back(snapshot);
                state.commit_room.put_back(room);
                return Err(error);
            }
        }
        drop(state);
        self.store_pending(ledger)?;
        let Some(records) = folded else { return Ok(()) };
        let chains = self.state.lock().chains.clone();
        match self.store_checkpoint(&mut ledger.folds, history::Checkpoint { chains, records }) {
            // The commit stands without it.
            Err(error) if when != Checkpoint::Now => {
                log::warn!("a checkpoint was not written: {error}");
                Ok(())
            }
            stored => stored,
        }
    }

    fn has_to_tell(&self, ledger: &Ledger, state: &State, snapshot: &Snapshot) -> bool {
        let own = state.chains.get(self.writer);
        if ledger.fenced.is_some() || own.is_some_and(|own| own.end != End::Open) {
            return !snapshot.records.is_empty();
        }
        let lets_go =
            own.is_some_and(|own| own.holds().iter().any(|pack| snapshot.holds.binary_search(pack).is_err()));
        snapshot.is_needed()
            || lets_go
            || ledger.is_owed
            || ledger.end != End::Open
            || !ledger.dismissals.is_empty()
    }

    fn header(&self, ledger: &Ledger, state: &State, snapshot: &Snapshot) -> Header {
        let known = |&(writer, why): &(u64, Dismiss)| Some((writer, state.chains.number(writer)?, why));
        Header {
            dismisses: ledger.dismissals.iter().filter_map(known).collect(),
            holds: if ledger.end == End::Open { snapshot.holds.clone() } else { Vec::new() },
            end: ledger.end,
            ..state.chains.next_header(self.writer, &self.options.device)
        }
    }

    /// The one small pack that a commit would have to wait a round trip for.
    fn carried(&self, state: &State, snapshot: &Snapshot) -> Option<Carried> {
        let mut unsent =
            snapshot.fresh.iter().filter_map(|number| Some((*number, state.outbox.parcels.get(number)?)));
        let ((number, parcel), None) = (unsent.next()?, unsent.next()) else { return None };
        let used = state.tree.packs.get(&number)?.used;
        if used > MOST_CARRIED || state.wary > 0 || self.vault.store.reach() != Reach::Ranges {
            return None;
        }
        // Whoever folds the commit may store the pack too, and the shares of two splits do not go together.
        if self.group().is_some_and(|group| !group.is_repeatable()) {
            return None;
        }
        let mut payload = vec![0; used as usize];
        parcel.pack.read(0, &mut payload).ok()?;
        Some(Carried { number, id: parcel.pack.id, payload })
    }

    fn store_pending(&self, ledger: &mut Ledger) -> Result<()> {
        if !ledger.has_pending() {
            return Ok(());
        }
        ledger.fenced.clone().map_or_else(|| self.check_sole(ledger), Err)?;
        let Some(Pending { snapshot, header, has_records, envelope, room, is_stored }) = &mut ledger.pending
        else {
            return Ok(());
        };
        if !*is_stored {
            let (listed, spool) =
                (&mut ledger.folds.listed.0, self.options.spool.as_ref().filter(|_| !*has_records));
            let put = |entry, body: &[u8]| {
                spool.inspect(|spool| spool.expect_bare(self.vault.name(Label::Log(self.area(), entry))));
                self.put_once(room, entry, body).map(|()| _ = listed.insert(entry))
            };
            match envelope.store(0, put) {
                Err(error) if error.is(Errno::EXIST) => return Err(self.fence(ledger, CLONED)),
                stored => *is_stored = stored.map(|()| true)?,
            }
        }
        if let Some(Carried { number, .. }) = header.carried {
            self.with_reserve(0, || self.deliver(&mut self.state.lock(), number))?;
        }
        ledger.folds.commits_len += envelope.len();
        let mut state = self.state.lock();
        state.chains.extend((self.writer, envelope.number), envelope.hash(), header, *has_records);
        let unnamed = state.tree.confirm(snapshot);
        state.garbage.extend(unnamed.iter().map(|(number, pack)| Label::Pack(pack.id, *number)));
        (state.trouble, ledger.pending) = (None, None);
        let heads = state.chains.heads();
        drop(state);
        self.tell_witness(&heads);
        Ok(())
    }

    /// Nothing depends on the condition. Where a store heeds it, it shows a copy of this process at once.
    fn put_once(&self, room: &mut CommitRoom, entry: Entry, body: &[u8]) -> Result<()> {
        let label = Label::Log(self.area(), entry);
        match self.put_vital_in(room.part(entry.part), label, body, Put::New) {
            // An attempt that failed may have stored it, though not durably.
            Err(error)
                if error.is(Errno::EXIST)
                    && self.vault.get(label)?.is_none_or(|stored| **stored == *body) =>
            {
                self.put_vital(label, body, Put::Replace)
            }
            put => put,
        }
    }

    /// Ends this chain for good.
    pub(super) fn fence(&self, ledger: &mut Ledger, why: &str) -> Error {
        let error = ledger.fenced.get_or_insert_with(|| Error::new(Errno::ROFS, why)).clone();
        let mut state = self.state.lock();
        (state.barred, state.trouble) = (Some(error.clone()), Some(error.clone()));
        error
    }
}

pub const CLONED: &str = "a copy of this running mount, as in a restored virtual machine, has written to the volume; \
                          copy out what is unsent, and mount it again";
