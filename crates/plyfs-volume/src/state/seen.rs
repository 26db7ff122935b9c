//! What this device has seen of one tree, by which a store that has gone back is refused.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use plyfs_crypto::Fingerprint;
use plyfs_objects::Head;

use crate::Result;
use crate::heads::Heads;

pub(super) struct Seen {
    key: Fingerprint,
    /// The file in the state folder.
    own: Option<Heads>,
    /// That of `--remember`.
    named: Option<Heads>,
    state: Mutex<State>,
    saving: Mutex<()>,
}

#[derive(Default)]
struct State {
    heads: Vec<Head>,
    /// The newest number of each writer that the tree has reached, also if it has no head for that writer any more.
    passed: BTreeMap<u64, u64>,
    is_unsaved: bool,
    /// A reader that has accepted an old state remembers nothing of it.
    is_off: bool,
    has_failed: bool,
}

impl Seen {
    pub(super) fn new(key: Fingerprint, own: Option<Heads>, named: Option<Heads>) -> Self {
        Self { key, own, named, state: Mutex::default(), saving: Mutex::default() }
    }

    fn files(&self) -> impl Iterator<Item = &Heads> {
        self.own.iter().chain(&self.named)
    }

    /// The commits that the store must still have, or have passed.
    pub(super) fn remembered(&self) -> Result<Vec<Head>> {
        let mut heads = self.files().map(|file| file.get(self.key)).collect::<Result<Vec<_>>>()?.concat();
        heads.sort_by_key(|head| (head.writer, head.number));
        heads.dedup();
        Ok(heads)
    }

    /// The tree has been opened against `remembered`.
    pub(super) fn passed(&self, remembered: &[Head]) {
        let passed = &mut self.state.lock().passed;
        for head in remembered {
            let number = passed.entry(head.writer).or_default();
            *number = head.number.max(*number);
        }
    }

    /// To be called before the tree shows these heads.
    pub(super) fn note(&self, heads: &[Head]) {
        let mut state = self.state.lock();
        let is_new = |head: &&Head| state.passed.get(&head.writer) < Some(&head.number);
        let new: Vec<_> = heads.iter().filter(is_new).copied().collect();
        if state.is_off || state.heads == heads {
            return;
        }
        state.passed.extend(new.iter().map(|head| (head.writer, head.number)));
        (state.heads, state.is_unsaved) = (heads.into(), true);
        drop(state);
        if let Some(own) = self.own.as_ref().filter(|_| !new.is_empty()) {
            self.warn_once(own.append(self.key, &new));
        }
    }

    /// Makes what has been noted durable. It fails only for the file that the user has named.
    pub(super) fn save(&self) -> Result<()> {
        let (_alone, mut state) = (self.saving.lock(), self.state.lock());
        if !std::mem::take(&mut state.is_unsaved) {
            return Ok(());
        }
        let (heads, passed) = (state.heads.clone(), state.passed.clone());
        drop(state);
        let update = |file: &Heads| {
            let updated =
                file.update(self.key, &heads, |head| passed.get(&head.writer) >= Some(&head.number));
            updated.inspect_err(|_| self.state.lock().is_unsaved = true)
        };
        self.warn_once(self.own.iter().try_for_each(update));
        self.named.iter().try_for_each(update)
    }

    /// Accepts an older state for good.
    pub(super) fn forget(&self) -> Result<()> {
        *self.state.lock() = State::default();
        self.files().try_for_each(|file| file.update(self.key, &[], |_| true))
    }

    pub(super) fn switch_off(&self) {
        let mut state = self.state.lock();
        (state.is_off, state.is_unsaved) = (true, false);
    }

    pub(super) fn is_off(&self) -> bool {
        self.state.lock().is_off
    }

    /// The files are stored all the same.
    pub(super) fn warn_once(&self, outcome: Result<()>) {
        if let Err(error) = outcome
            && !std::mem::replace(&mut self.state.lock().has_failed, true)
        {
            log::warn!("a rollback may go unnoticed: {error}");
        }
    }
}
