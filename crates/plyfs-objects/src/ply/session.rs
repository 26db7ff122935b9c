//! Making, opening and closing a tree.

use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Error, Result};

use super::checkpoint::{Checkpoint, Folds};
use super::commit::Ledger;
use super::follow::{Watch, build};
use super::full::{Asker, RESERVE, put_reserve};
use super::register::refuse_rivals;
use super::{Cache, Options, Shared, State};
use crate::crew::Crew;
use crate::device::beacon;
use crate::history::{self, End, Found, Layout, Step, Wanted};
use crate::tree::{Scope, Tree};
use crate::v1;
use crate::vault::{Label, Vault, random_id};

const UPLOADERS: usize = 4;
const FETCHERS: usize = 8;
/// An unmount is not held up for more compaction than this.
const SETTLING_ROUNDS: usize = 4;

pub fn create(vault: &Vault, layout: Layout) -> Result<()> {
    if history::exists(vault)? {
        return Err(Error::new(Errno::EXIST, "the store already holds a tree of this volume"));
    }
    (0..RESERVE.len()).try_for_each(|index| put_reserve(vault, index))?;
    history::create(vault, layout)
}

/// Also says whether it has migrated the tree.
fn find(vault: &Vault, options: &Options) -> Result<(Found, bool)> {
    let salvager = options.salvage.then_some(options.device.id);
    let wanted =
        Wanted { remembered: &options.remembered, salvager, threads: options.threads(vault.store.reach()) };
    let mut found = history::find(vault, wanted)?;
    let (Access::Write, Some(state)) = (options.access, &found.format_1) else { return Ok((found, false)) };
    let Some(Step::Checkpoint { records, .. }) = found.news.steps.pop() else {
        return Err(Errno::INVAL.into());
    };
    let checkpoint = history::Checkpoint { chains: found.news.chains, records };
    v1::migrate(vault, state, checkpoint, Layout { area: options.area, ..Layout::default() })?;
    let mut found = history::find(vault, wanted)?;
    found.news.has_skipped |= state.is_salvaged;
    Ok((found, true))
}

impl State {
    fn new(vault: &Vault, tree: Tree) -> Self {
        Self {
            tree,
            outbox: Default::default(),
            commit_room: Default::default(),
            held: Default::default(),
            losses: Default::default(),
            garbage: Vec::new(),
            chains: Default::default(),
            waiting: Default::default(),
            carried: Default::default(),
            format_1: None,
            watch: Watch::new(vault.store.reach()),
            collected: None,
            due: None,
            trouble: None,
            barred: None,
            wary: 0,
            copied: Default::default(),
            has_litter: false,
            is_closed: false,
            beacon: None,
        }
    }
}

impl Shared {
    pub(super) fn open(vault: Vault, mut options: Options) -> Result<Arc<Self>> {
        options.pack_size = vault.sizes.within(options.pack_size);
        let Some(group) = options.group.clone() else { return Self::load(vault, options) };
        // What seems lost may be with a member that is away.
        options.salvage &= group.is_whole();
        group.patiently(|| Self::load(vault, options))
    }

    fn load(mut vault: Vault, options: Options) -> Result<Arc<Self>> {
        let (Found { layout, listing, mut news, format_1 }, has_migrated) = find(&vault, &options)?;
        vault.cipher = layout.cipher;
        let (is_writer, writer, has_skipped) =
            (options.access == Access::Write, random_id().max(1), news.has_skipped);
        if is_writer {
            refuse_rivals(&news.chains, &options)?;
        }
        if !news.waiting.is_empty() {
            log::warn!("some changes do not show yet, since a commit that they follow is not in the store");
        }
        let mut folds = Folds::default();
        folds.note(&news);
        let mut state = State::new(&vault, build(&mut news)?);
        (folds.listed, folds.is_frail, folds.checkpoint_nodes) =
            (listing, news.needs_checkpoint, state.tree.len());
        state.learn(&vault, news);
        state.tree.set_writer(writer);
        (state.format_1, state.barred) = (format_1, (!is_writer).then(|| Errno::ROFS.into()));
        state.beacon = is_writer.then(|| beacon(writer)).transpose()?;

        let threads = |count| if options.background { count } else { 0 };
        let shared = Arc::new(Self {
            cache: Cache::new(vault.store.reach()),
            uploaders: Crew::new("plyfs-upload", threads(UPLOADERS)),
            fetchers: Crew::new("plyfs-fetch", threads(FETCHERS)),
            tidier: Crew::new("plyfs-tidy", threads(1)),
            resyncer: Crew::new("plyfs-resync", threads(1)),
            resyncs: Default::default(),
            holds_room: vault.store.room().is_some(),
            is_exclusive: options.is_exclusive.into(),
            layout: Mutex::new(layout),
            vault,
            options,
            writer,
            has_migrated,
            state: Mutex::new(state),
            dropped: Mutex::default(),
            landed: Default::default(),
            alarm: Default::default(),
            followed: Default::default(),
            following: Default::default(),
            gate: Default::default(),
            ledger: Mutex::new(Ledger::new(folds)),
            reserve: Default::default(),
            tidying: Default::default(),
            closed: Default::default(),
        });
        shared.note_lag(true);
        if is_writer {
            shared.begin(has_skipped).inspect_err(|_| shared.give_up())?;
        }
        Ok(shared)
    }

    fn begin(self: &Arc<Self>, has_skipped: bool) -> Result<()> {
        self.count_reserve()?;
        let has_litter = self.register()? || self.options.salvage;
        // The packs of a commit that is lost may be all that is left of some files.
        if has_litter && !has_skipped {
            let has_looked = self
                .adopt_litter()
                .or_else(|error| if error.is(Errno::IO) { Ok(false) } else { Err(error) })?;
            self.state.lock().has_litter = !has_looked;
        }
        self.start_keeper()
    }

    /// Finds how much of the reserve an earlier writer has given up. Its first object is the last to be put back.
    fn count_reserve(&self) -> Result<()> {
        let has = |index: usize| match self.vault.has(Label::Reserve(index as u64)) {
            Err(error) if error.is_outage() || error.is_damage() => Ok(true),
            has => has,
        };
        if self.vault.store.is_away() || has(0)? {
            return Ok(());
        }
        let mut spent = 1;
        for index in 1..RESERVE.len() {
            spent = if has(index)? { spent } else { index + 1 };
        }
        *self.reserve.lock() = spent;
        self.state.lock().wary = 1;
        Ok(())
    }

    /// Ends a chain whose opening has failed, so that it keeps nobody out.
    fn give_up(self: &Arc<Self>) {
        let mut ledger = self.ledger.lock();
        if self.state.lock().chains.number(self.writer).is_some() {
            (ledger.fenced, ledger.end) = (None, End::Untidy);
            self.is_exclusive.store(false, std::sync::atomic::Ordering::Relaxed);
            let _ = self.commit_with(&mut ledger, Scope::All, Checkpoint::Never);
        }
        let mut state = self.state.lock();
        (state.beacon, state.is_closed, state.barred) = (None, true, Some(Errno::ROFS.into()));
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
        self.tidy(SETTLING_ROUNDS, true);
        self.group().into_iter().for_each(|group| group.flush());
        Ok(())
    }

    pub(super) fn close(self: &Arc<Self>) -> Result<()> {
        let close = || {
            self.finish_resync();
            let left = self.leave();
            self.group().into_iter().for_each(|group| group.flush());
            left
        };
        self.closed.get_or_init(close).clone()
    }

    fn leave(self: &Arc<Self>) -> Result<()> {
        self.state.lock().is_closed = true;
        // A merge that is under way may leave repairs to commit.
        let _following = self.is_writer().then(|| self.following.lock());
        if self.is_writer() && (!self.options.background || self.state.lock().watch.is_due()) {
            // The spool hears of it if the server has lost its disk while the tree was idle.
            let _ = self.check_recognised();
        }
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
        // Holding this, no compaction is under way, and none starts once the tree is barred.
        let _tidying = self.tidying.lock();
        // What was written while the rest was stored.
        self.commit(Scope::All, Checkpoint::Never)?;
        // Everything is stored by now. A chain that does not end only makes the next writer look for litter.
        self.end_chain().unwrap_or_else(|error| log::warn!("the volume was not marked as closed: {error}"));
        if self.holds_room {
            // Others may fill the disk before the next writer comes. If this fails, that writer tries again.
            let _ = self.restore_reserve();
        }
        Ok(())
    }

    fn end_chain(self: &Arc<Self>) -> Result<()> {
        let is_tidy = self.delete_garbage().is_ok() && !self.state.lock().has_litter;
        self.ledger.lock().end = if is_tidy { End::Clean } else { End::Untidy };
        self.commit(Scope::All, Checkpoint::Closing)?;
        self.delete_garbage()
    }
}
