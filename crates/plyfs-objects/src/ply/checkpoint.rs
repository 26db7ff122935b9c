//! Folding the history into a checkpoint, so that opening a tree costs no more as it ages.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use plyfs_core::Result;

use super::{Shared, State};
use crate::history::{self, Listing, News, Numbers, Step, mend_roots};
use crate::store::{Put, Reach};
use crate::vault::{Entry, Label};

/// A checkpoint is due after so many commits, once reading them costs as much as reading it would.
const LEAST_COMMITS: usize = 64;
/// What a request costs, in bytes.
const REQUEST: usize = 128 << 10;
/// Records that are shorter than this are cheap to write again.
const CHEAP: usize = 1 << 20;
/// After one has failed, so many commits pass before the next is tried.
const BACK_OFF: u64 = 16;
/// A sync client may delete the old history this long before it brings the checkpoint that replaces it.
const IN_TRANSIT: Duration = Duration::from_secs(30);

/// When a commit is followed by a checkpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checkpoint {
    Never,
    IfDue,
    /// If it is due or cheap.
    Closing,
    Now,
}

/// The history as it lies in the store.
#[derive(Default)]
pub struct Folds {
    /// What the last listing showed, and what has been stored since.
    pub listed: Listing,
    /// The commits that the checkpoints which were read or written here have.
    pub folded: Numbers,
    /// Those checkpoints, but for any that a later one has replaced.
    pub sources: BTreeSet<(u64, u32)>,
    /// The length of the last of those, and of the commits since.
    pub checkpoint_len: usize,
    pub commits_len: usize,
    pub checkpoint_nodes: usize,
    /// Whether the store is in a state that only a new checkpoint mends.
    pub is_frail: bool,
    /// What was listed once and is gone, though no checkpoint can have replaced it.
    vanished: BTreeSet<Entry>,
    /// Since when listings have lacked a part of the history.
    lacks_since: Option<Instant>,
    /// The clock before which none is due.
    not_before: u64,
}

impl Folds {
    pub(super) fn wants(&self, when: Checkpoint, state: &State) -> bool {
        let Self { checkpoint_len, commits_len, checkpoint_nodes, .. } = *self;
        let is_unfolded = |&(writer, number): &(u64, u32)| {
            !self.folded.covers(writer, number) && state.chains.covers(writer, number)
        };
        let is_due = || {
            let commits = self.listed.commits().filter(is_unfolded).count();
            self.is_frail
                || commits >= LEAST_COMMITS && commits * REQUEST >= checkpoint_len
                || commits_len > checkpoint_len + CHEAP
                || checkpoint_len > CHEAP && state.tree.len() < checkpoint_nodes / 4
        };
        match when {
            Checkpoint::Never => false,
            Checkpoint::IfDue => state.chains.clock() >= self.not_before && is_due(),
            Checkpoint::Closing => {
                checkpoint_len + commits_len < CHEAP || self.lacks_since.is_some() || is_due()
            }
            Checkpoint::Now => true,
        }
    }

    /// Counts what is about to be applied.
    pub(super) fn note(&mut self, news: &News) {
        news.checkpoints.iter().for_each(|(place, numbers)| self.add_source(*place, numbers));
        for step in &news.steps {
            match step {
                Step::Commit { records, .. } => self.commits_len += records.len(),
                Step::Checkpoint { theirs, records, .. } => {
                    self.folded.join(theirs);
                    (self.checkpoint_len, self.commits_len) = (records.len(), 0);
                }
            }
        }
    }

    /// Takes in a checkpoint that has been read, and the commits that it has.
    pub(super) fn add_source(&mut self, place: (u64, u32), numbers: &Numbers) {
        if !self.folded.covers(place.0, place.1) {
            self.sources.retain(|&(writer, number)| !numbers.covers(writer, number));
            self.sources.insert(place);
            self.folded.join(numbers);
        }
    }

    /// Takes a listing that began when `writer`'s chain had got to `number`.
    pub(super) fn relist(&mut self, mut listing: Listing, (writer, number): (u64, u32)) {
        if listing.checkpoints().iter().any(|new| !self.listed.checkpoints().contains(new)) {
            self.commits_len = 0;
        }
        listing
            .0
            .extend(self.listed.0.iter().filter(|entry| entry.writer == writer && entry.number > number));
        self.listed = listing;
    }
}

impl Shared {
    /// Has the history written again if a listing lacks some of it, up to this writer's commit `number`.
    pub(super) fn notice_loss(&self, folds: &mut Folds, listing: &Listing, state: &State, number: u32) {
        let reach = self.vault.store.reach();
        // Photo services list what is new only after a while.
        if reach == Reach::Objects
            || self.vault.store.is_away()
            || folds.folded.of(self.writer) > Some(number)
        {
            return;
        }
        let (checkpoints, Folds { listed, folded, vanished, .. }) = (listing.checkpoints(), &mut *folds);
        let may_fold = |(writer, last): (u64, u32), entry: &Entry| match () {
            () if writer == entry.writer => last >= entry.number,
            () if folded.covers(writer, last) => folded.covers(entry.writer, entry.number),
            () => {
                !state.chains.covers(writer, last)
                    || state.chains.may_have_seen(writer, (entry.writer, entry.number))
            }
        };
        let was_needed = |entry: &Entry| match entry.writer == self.writer {
            true => entry.number <= number,
            false => state.chains.covers(entry.writer, entry.number),
        };
        vanished.extend(listed.fronts().filter(|entry| !listing.0.contains(entry) && was_needed(entry)));
        vanished
            .retain(|entry| !listing.0.contains(entry) && !checkpoints.iter().any(|&it| may_fold(it, entry)));
        let lacks = !vanished.is_empty() || !listing.has_sound_checkpoint();
        folds.lacks_since = lacks.then(|| folds.lacks_since.unwrap_or_else(Instant::now));
        let may_be_late = reach == Reach::Local && self.options.background;
        let is_lost = folds.lacks_since.is_some_and(|since| !may_be_late || since.elapsed() > IN_TRANSIT);
        if is_lost && !std::mem::replace(&mut folds.is_frail, true) && !folds.vanished.is_empty() {
            log::error!(
                "the store has lost recent commits, as after a restore from a backup; they are stored again, and \
                 `plyfs check` shows the files whose content is lost"
            );
        }
    }

    /// It must be of the state that this writer's last commit has left.
    pub(super) fn store_checkpoint(&self, folds: &mut Folds, checkpoint: history::Checkpoint) -> Result<()> {
        folds.not_before = checkpoint.chains.clock().saturating_add(BACK_OFF);
        self.store_carried()?;
        let (folded, envelope) = (checkpoint.chains.numbers(), checkpoint.seal(&self.vault, self.writer)?);
        let label = |entry| Label::Log(self.area(), entry);
        for copy in 1..=2 {
            let mut parts = Vec::new();
            let stored = envelope.store(copy, |entry, body| {
                parts.extend((entry.part > 0).then_some(entry));
                self.vault.put(label(entry), body, Put::Replace).map(|()| _ = folds.listed.0.insert(entry))
            });
            // After any other failure the copy may be whole, and another writer may rely on it.
            if super::full::is_full(&stored) {
                self.state.lock().garbage.extend(parts.into_iter().map(label));
            }
            stored?;
        }
        if folds.is_frail || folds.lacks_since.take().is_some() {
            mend_roots(&self.vault, self.layout(), |label, body| self.put_vital(label, body, Put::Replace))?;
        }
        let mut state = self.state.lock();
        let is_obsolete = |entry: &Entry| match (entry.writer, entry.number) {
            own if own == (self.writer, envelope.number) => entry.slot == 0,
            (writer, number) if folded.covers(writer, number) => true,
            // The parts of a commit that its writer did not live to finish.
            (writer, _) => {
                state.chains.get(writer).is_some_and(|chain| chain.is_over())
                    && !state.waiting.contains_key(&writer)
            }
        };
        folds.vanished.clear();
        folds.sources = BTreeSet::from([(self.writer, envelope.number)]);
        let obsolete: BTreeSet<_>;
        (obsolete, folds.listed.0) = folds.listed.0.iter().copied().partition(is_obsolete);
        state.garbage.extend(obsolete.into_iter().map(label));
        (folds.checkpoint_len, folds.checkpoint_nodes) = (envelope.len(), state.tree.len());
        (folds.folded, folds.commits_len, folds.is_frail, folds.not_before) = (folded, 0, false, 0);
        Ok(())
    }

    /// Stores the packs that other writers' last commits carry, since they may have died before they could.
    fn store_carried(&self) -> Result<()> {
        let state = self.state.lock();
        let needed = state.carried.values().filter(|(number, _)| state.tree.packs.contains_key(number));
        let needed: Vec<_> = needed.cloned().collect();
        drop(state);
        for (number, pack) in needed {
            // A group may have the start of a pack, and not the rest.
            if self.group().is_some() || !self.vault.has(Label::Pack(pack.id, number))? {
                self.vault.store.put(&pack.seal.name, pack.object(), Put::Replace)?;
            }
        }
        self.state.lock().carried.clear();
        Ok(())
    }
}
