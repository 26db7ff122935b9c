//! Writing commits and checkpoints, and noticing another writer.

use std::sync::Arc;

use plyfs_core::{Errno, Error, Result};

use super::Shared;
use super::room::CommitRoom;
use crate::history::{COMMIT_INLINE, Chain, Commit, Link, Payload, ROOT_INLINE, Root, encode};
use crate::store::Put;
use crate::tree::{Scope, Snapshot, Tree};
use crate::vault::Label;

/// A checkpoint is due after so many commits, once reading them costs as much as reading it would.
const LEAST_COMMITS: u64 = 64;
/// What a request costs, in bytes.
const REQUEST: usize = 128 << 10;
/// Records that are shorter than this are cheap to write again.
const CHEAP: usize = 1 << 20;

pub struct Ledger {
    pub chain: Chain,
    /// A commit that may or may not be in the store. No other can take its number, so it is sent until it is.
    pending: Option<Pending>,
}

struct Pending {
    snapshot: Snapshot,
    link: Link,
    body: Vec<u8>,
    room: CommitRoom,
}

/// When a commit is followed by a checkpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checkpoint {
    Never,
    IfDue,
    /// If it is due or cheap. Either way the root notes the last commit, so that its loss shows.
    Closing,
    Now,
}

impl Ledger {
    pub fn new(chain: Chain) -> Self {
        Self { chain, pending: None }
    }

    /// Whether its head is in no stored root yet.
    pub fn is_salvaged(&self) -> bool {
        self.chain.roots.iter().flatten().all(|root| root.checkpoint != self.chain.checkpoint)
    }

    pub fn wants(&self, when: Checkpoint, tree: &Tree) -> bool {
        let Chain { head, checkpoint, checkpoint_len, commits_len, checkpoint_nodes, is_frail, .. } =
            self.chain;
        let commits = head.number - checkpoint.number;
        let is_due = is_frail
            || commits >= LEAST_COMMITS && commits as usize * REQUEST >= checkpoint_len
            || commits_len > checkpoint_len + CHEAP
            || checkpoint_len > CHEAP && tree.len() < checkpoint_nodes / 4;
        match when {
            Checkpoint::Never => false,
            Checkpoint::IfDue => is_due,
            Checkpoint::Closing => is_due || checkpoint_len + commits_len < CHEAP,
            Checkpoint::Now => true,
        }
    }
}

impl Shared {
    /// A writer's first commit. It takes the number that any earlier writer would use next.
    pub(super) fn fence(self: &Arc<Self>) -> Result<()> {
        let mut ledger = self.ledger.lock();
        if ledger.is_salvaged() {
            let records = self.state.lock().tree.checkpoint();
            self.store_checkpoint(&mut ledger, &records)?;
        }
        let nothing = Payload::Inline(Vec::new());
        let body =
            encode(&Commit { previous: ledger.chain.head, session: self.session, records: nothing.clone() });
        let link = Link { head: ledger.chain.head.then(&body), payload: nothing, records: Vec::new() };
        self.store_commit(&mut ledger.chain, &link, &body, &mut CommitRoom::default())?;
        // Some stores accept the condition and overwrite all the same.
        let again = self.vault.put(Label::Commit(link.head.number), &body, Put::New);
        self.state.lock().exclusive = again.is_err_and(|error| error.is(Errno::EXIST));
        let is_frail = ledger.chain.is_frail;
        drop(ledger);
        if is_frail { self.commit(Scope::All, Checkpoint::IfDue) } else { Ok(()) }
    }

    /// Makes what `scope` covers durable. Only [`Scope::All`] can have a checkpoint.
    pub(super) fn commit(self: &Arc<Self>, scope: Scope, when: Checkpoint) -> Result<()> {
        let mut ledger = self.ledger.lock();
        let committed = self.commit_in(&mut ledger, scope, when);
        if let Err(error) = &committed {
            self.commit_later(error);
        }
        committed
    }

    fn commit_in(self: &Arc<Self>, ledger: &mut Ledger, scope: Scope, when: Checkpoint) -> Result<()> {
        let earlier = self.store_pending(ledger);
        let mut state = self.state.lock();
        // Under one lock with the snapshot, or a write in between would keep the whole file out of it.
        if let Scope::SentAnd(id) = scope {
            state.drop_unsent(id);
        }
        earlier?;
        if scope == Scope::All {
            state.due = None;
            self.dispatch_all(&mut state);
        } else if self.holds_room && state.tree.has_unsent_replacement() {
            return Err(Error::new(
                Errno::NOSPC,
                "the store has no room for a file that has replaced another",
            ));
        }
        let mut snapshot = state.tree.snapshot(scope);
        let room = std::mem::take(&mut state.commit_room);
        let checkpoint = ledger.wants(when, &state.tree).then(|| state.tree.checkpoint());
        if let Some(records) = snapshot.records.take() {
            let delivered = snapshot.fresh.iter().try_for_each(|&number| self.deliver(&mut state, number));
            let payload = match delivered.and_then(|()| Payload::plan(&records, COMMIT_INLINE)) {
                Ok(payload) => payload,
                Err(error) => {
                    state.tree.put_back(snapshot);
                    state.commit_room.put_back(room);
                    return Err(error);
                }
            };
            let previous = ledger.chain.head;
            let body = encode(&Commit { previous, session: self.session, records: payload.clone() });
            let link = Link { head: previous.then(&body), payload, records };
            ledger.pending = Some(Pending { snapshot, link, body, room });
        }
        drop(state);
        self.store_pending(ledger)?;
        let noted = match checkpoint {
            Some(records) => self.store_checkpoint(ledger, &records),
            None if when == Checkpoint::Closing => self.note_head(ledger),
            None => Ok(()),
        };
        // The commit stands without it.
        if let Some(error) = noted.as_ref().err().filter(|_| when != Checkpoint::Now) {
            log::warn!("the root was not written: {error}");
            return Ok(());
        }
        noted
    }

    fn store_pending(&self, ledger: &mut Ledger) -> Result<()> {
        let Some(Pending { snapshot, link, body, room }) = &mut ledger.pending else { return Ok(()) };
        link.payload.store(&link.records, |index, label, part| {
            self.put_vital_in(room.part(index), label, part, Put::Replace)
        })?;
        self.store_commit(&mut ledger.chain, link, body, room)?;
        let mut state = self.state.lock();
        let released = state.tree.confirm(snapshot);
        state.garbage.extend(released.iter().map(|(number, pack)| Label::Pack(pack.id, *number)));
        ledger.pending = None;
        Ok(())
    }

    fn store_commit(&self, chain: &mut Chain, link: &Link, body: &[u8], room: &mut CommitRoom) -> Result<()> {
        let label = Label::Commit(link.head.number);
        let is_ours = || self.vault.get(label).map(|stored| stored.map(|stored| **stored == *body));
        let exclusive = self.state.lock().exclusive;
        let put = match exclusive || is_ours()?.is_none() {
            true => self.put_vital_in(room.commit(), label, body, Put::New),
            false => Err(Errno::EXIST.into()),
        };
        let is_stored = match put {
            // An attempt that failed may have stored it, though not durably.
            Err(error) if error.is(Errno::EXIST) && is_ours()? == Some(true) => {
                self.put_vital(label, body, Put::Replace).map(|()| true)?
            }
            Err(error) if error.is(Errno::EXIST) => false,
            put => put.map(|()| true)?,
        };
        // The number may have been free only because a later writer has used it and deleted it.
        let reach = self.vault.root_reach(chain.is_frail)?;
        if !is_stored || reach >= Some(link.head.number) {
            return Err(self.fenced());
        }
        chain.is_frail |= reach.is_none();
        chain.extend(link);
        let mut state = self.state.lock();
        (state.head, state.trouble) = (link.head, None);
        Ok(())
    }

    /// Fails if another writer has committed.
    pub(super) fn check_sole(&self, ledger: &Ledger) -> Result<()> {
        let next = ledger.chain.head.next_number();
        let is_foreign = |stored: &[u8]| ledger.pending.as_ref().is_none_or(|pending| pending.body != stored);
        let is_taken = self.vault.get(Label::Commit(next))?.is_some_and(|stored| is_foreign(&stored));
        if is_taken || self.vault.root_reach(true)? >= Some(next) { Err(self.fenced()) } else { Ok(()) }
    }

    fn fenced(&self) -> Error {
        let error = Error::new(Errno::ROFS, "another writer has taken the volume over");
        let mut state = self.state.lock();
        (state.barred, state.trouble) = (Some(error.clone()), Some(error.clone()));
        error
    }

    fn store_checkpoint(&self, ledger: &mut Ledger, records: &[u8]) -> Result<()> {
        let (head, mut replaced) = (ledger.chain.head, Vec::new());
        ledger.chain.is_frail = true;
        // Some stores remove an object before they replace it, so a copy that is lost or behind goes first.
        let [first, second] =
            ledger.chain.roots.each_ref().map(|root| Some(root.as_ref()?.checkpoint.number));
        for copy in if second < first { [1, 0] } else { [0, 1] } {
            let root = Root { head, checkpoint: head, records: Payload::plan(records, ROOT_INLINE)? };
            let stored =
                root.records.store(records, |_, label, part| self.vault.put(label, part, Put::Replace));
            stored.inspect_err(|_| self.state.lock().garbage.extend(root.records.parts()))?;
            // Until both are written, either the old parts or the new may be in use.
            ledger.chain.objects.extend(root.records.parts());
            replaced.extend(root.records.parts());
            let old = self.store_root(ledger, copy, root)?;
            ledger.chain.objects.extend(old.iter().flat_map(|old| old.records.parts()));
        }
        let chain = &mut ledger.chain;
        (chain.checkpoint, chain.checkpoint_len, chain.commits_len, chain.is_frail) =
            (head, records.len(), 0, false);
        let mut state = self.state.lock();
        chain.checkpoint_nodes = state.tree.len();
        state.garbage.extend(chain.objects.drain(..).filter(|label| !replaced.contains(label)));
        Ok(())
    }

    fn note_head(&self, ledger: &mut Ledger) -> Result<()> {
        // It stays so if a copy is not written.
        let was_frail = std::mem::replace(&mut ledger.chain.is_frail, true);
        for copy in 0..2 {
            if let Some(root) = ledger.chain.roots[copy].clone() {
                self.store_root(ledger, copy, Root { head: ledger.chain.head, ..root })?;
            }
        }
        ledger.chain.is_frail = was_frail;
        Ok(())
    }

    /// Returns the copy that it replaced.
    fn store_root(&self, ledger: &mut Ledger, copy: usize, root: Root) -> Result<Option<Root>> {
        // Before each copy, so that a writer that stalls here can spoil only one.
        self.check_sole(ledger)?;
        self.put_vital(Label::Root(copy as u64), &encode(&root), Put::Replace)?;
        Ok(ledger.chain.roots[copy].replace(root))
    }
}
