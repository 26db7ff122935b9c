//! Making, opening and closing a tree.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Error, Result};

use super::commit::{Checkpoint, Ledger};
use super::full::{Asker, RESERVE, put_reserve};
use super::outbox::Outbox;
use super::{Cache, Options, Shared, State};
use crate::crew::Crew;
use crate::history::{Chain, Expected, Head, Payload, Root, encode};
use crate::lease::{Lease, beacon};
use crate::store::Put;
use crate::tree::{ROOT, Scope, Tree};
use crate::vault::{Label, Vault, random_id};

const UPLOADERS: usize = 4;
const FETCHERS: usize = 6;
/// An unmount is not held up for more compaction than this.
const SETTLING_ROUNDS: usize = 4;

pub fn exists(vault: &Vault) -> Result<bool> {
    for copy in 0..2 {
        match vault.root(copy) {
            Ok(None) => {}
            Err(error) if !error.is_damage() => return Err(error),
            _ => return Ok(true),
        }
    }
    Ok(false)
}

pub fn create(vault: &Vault) -> Result<()> {
    if exists(vault)? {
        return Err(Error::new(Errno::EXIST, "the store already holds a tree of this volume"));
    }
    (0..RESERVE.len()).try_for_each(|index| put_reserve(vault, index))?;
    let (head, mut tree) = (Head::first(0), Tree::default());
    tree.add_top(ROOT);
    let root = Root { head, checkpoint: head, records: Payload::Inline(tree.checkpoint()) };
    (0..2).try_for_each(|copy| vault.put_root(copy, &root, Put::New))
}

impl Shared {
    pub(super) fn open(vault: Vault, options: Options) -> Result<Arc<Self>> {
        let lease = Lease::read(&vault)?;
        let is_writer = options.access == Access::Write;
        lease.iter().filter(|_| is_writer).try_for_each(Lease::check_free)?;
        // Listed before this writer's first commit, so nothing in it can be a later writer's.
        let inventory = (lease.is_some() || options.salvage).then(|| vault.inventory()).transpose()?;
        let commits = inventory.iter().flatten().filter_map(|label| match label {
            Label::Commit(number) => Some(*number),
            _ => None,
        });
        let expected = Expected {
            remembered: options.remembered,
            listed: commits.max().unwrap_or(0),
            salvage: options.salvage,
        };
        let (chain, tree) = Chain::load(&vault, expected)?;

        let session = random_id();
        let threads = |count| if options.background { count } else { 0 };
        let state = State {
            outbox: Outbox::default(),
            commit_room: Default::default(),
            tree,
            held: Default::default(),
            losses: Default::default(),
            garbage: Vec::new(),
            head: chain.head,
            due: None,
            trouble: None,
            barred: (!is_writer).then(|| Errno::ROFS.into()),
            wary: 0,
            exclusive: false,
            beacon: is_writer.then(|| beacon(session)).transpose()?,
        };
        let shared = Arc::new(Self {
            cache: Cache::new(vault.store.reach()),
            uploaders: Crew::new("plyfs-upload", threads(UPLOADERS)),
            fetchers: Crew::new("plyfs-fetch", threads(FETCHERS)),
            tidier: Crew::new("plyfs-tidy", threads(1)),
            holds_room: vault.store.room().is_some(),
            vault,
            options,
            session,
            state: Mutex::new(state),
            dropped: Mutex::default(),
            landed: Default::default(),
            alarm: Default::default(),
            ledger: Mutex::new(Ledger::new(chain)),
            reserve: Default::default(),
            tidying: Default::default(),
            closed: Default::default(),
        });
        if is_writer {
            shared.take_over(if lease.is_some() { Put::Replace } else { Put::New }, inventory)?;
        } else {
            shared.followed();
        }
        Ok(shared)
    }

    fn take_over(self: &Arc<Self>, lease: Put, inventory: Option<Vec<Label>>) -> Result<()> {
        let taken = self.put_vital(Label::Lease, &encode(&Lease::new(self.session)), lease);
        let is_salvaged = self.ledger.lock().is_salvaged();
        taken.and_then(|()| self.fence()).map_err(|error| match self.state.lock().barred.is_some() {
            false if !error.is(Errno::EXIST) => error,
            _ => Error::new(Errno::BUSY, "another writer has just opened it"),
        })?;
        // What lies beyond a break in the history may be all that is left of some files.
        if let Some(inventory) = inventory.filter(|_| !is_salvaged) {
            self.adopt_litter(&inventory);
        }
        self.start_keeper()
    }

    /// Marks for deletion what an earlier writer stored and never committed, or released and never deleted.
    fn adopt_litter(&self, inventory: &[Label]) {
        let mut ledger = self.ledger.lock();
        let mut spent = self.reserve.lock();
        let mut state = self.state.lock();
        let packs = state.tree.packs.iter().map(|(&number, pack)| Label::Pack(pack.id, number));
        let needed: HashSet<_> = ledger.chain.needs().chain(packs).collect();
        let is_litter = |label: &&Label| !needed.contains(label) && !matches!(label, Label::Reserve(_));
        for &label in inventory.iter().filter(is_litter) {
            // The older copy of the root may need it until the next checkpoint.
            let is_kept = ledger.chain.is_frail && !matches!(label, Label::Pack(..));
            if is_kept { &mut ledger.chain.objects } else { &mut state.garbage }.push(label);
        }
        let lacks = |index: &usize| !inventory.contains(&Label::Reserve(*index as u64));
        *spent = (0..RESERVE.len()).rfind(lacks).map_or(0, |index| index + 1).max(*spent);
        state.wary = state.wary.max((*spent > 0).into());
        self.commit_soon(&mut state);
    }

    pub(super) fn settle(self: &Arc<Self>) -> Result<()> {
        let is_closing = self.is_writer() && self.state.lock().beacon.is_none();
        if is_closing { self.close() } else { self.store_all() }
    }

    fn store_all(self: &Arc<Self>) -> Result<()> {
        if !self.is_writer() {
            return Ok(());
        }
        self.await_uploads();
        self.sync(Asker::Unmount).map_err(|error| {
            let unsent = match self.state.lock().unsent() {
                0 => "the latest changes of names and attributes are".into(),
                bytes => format!("{:.1} MiB of files ({bytes} bytes) are", bytes as f64 / f64::from(1 << 20)),
            };
            Error::new(error.errno(), format!("{unsent} unsent: {error}"))
        })?;
        self.tidy(SETTLING_ROUNDS);
        Ok(())
    }

    pub(super) fn close(self: &Arc<Self>) -> Result<()> {
        self.closed.get_or_init(|| self.leave()).clone()
    }

    fn leave(self: &Arc<Self>) -> Result<()> {
        let settled = self.store_all();
        let mut state = self.state.lock();
        let Some(_beacon) = state.beacon.take() else { return settled };
        self.alarm.notify_all();
        let was_fenced = state.barred.replace(Error::new(Errno::ROFS, "the volume is closed")).is_some();
        drop(state);
        settled?;
        if was_fenced {
            return Ok(());
        }
        // Holding this, no compaction is under way, and none starts once the beacon is gone.
        let _tidying = self.tidying.lock();
        self.commit(Scope::All, Checkpoint::Closing)?;
        // Everything is stored by now. A lease that stays only makes the next writer look for litter.
        let is_swept = self.sweep().is_ok();
        if self.holds_room {
            // Others may fill the disk before the next writer comes. If this fails, that writer tries again.
            let _ = self.restore_reserve();
        }
        let ledger = self.ledger.lock();
        let is_tidy = is_swept && !ledger.chain.is_frail && *self.reserve.lock() == 0;
        let released = Lease::read(&self.vault).and_then(|lease| match lease {
            Some(lease) if lease.session != self.session => Ok(()),
            _ if is_tidy => self.vault.delete(Label::Lease),
            _ => self.vault.put(Label::Lease, &encode(&Lease::default()), Put::Replace),
        });
        released.unwrap_or_else(|error| log::warn!("a lease was not given up: {error}"));
        Ok(())
    }
}
