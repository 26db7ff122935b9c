//! Moves the files from the old stack to the new one.
//!
//! First all but directories are moved, in batches: a batch is copied, made durable, read back, and only then deleted.
//! Then the directories get their attributes, and last the old ones go. So an old entry counts for as long as it is there,
//! and a run after a kill simply starts again.

mod batch;
mod directories;
mod leaves;
mod ledger;
mod pieces;
mod survey;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use plyfs_core::litter::is_litter;
use plyfs_core::{Errno, Error, Finding, Found, Kind, Node, Ply, Result};
use plyfs_crypto::Key;
use plyfs_objects::Store;

pub(super) use self::directories::finish_top;
use self::ledger::Ledger;
use super::{Observer, Step};
use crate::ops::copy::Metadata;
use crate::ops::walk::Place;
use crate::{Assembly, Keyring, Protection};

/// The most and the least that is in both stacks at once.
const BATCH: std::ops::RangeInclusive<u64> = 256 << 10..=64 << 20;

/// What a batch leaves free of its last pack, for the blocks that are written twice.
const PACK_MARGIN: u64 = 64 << 10;

/// The old stack.
pub(super) struct Source<'a> {
    ply: &'a Assembly,
    keyring: Option<Arc<Keyring>>,
    shows_litter: bool,
}

impl<'a> Source<'a> {
    pub(super) fn new(ply: &'a Assembly) -> Self {
        let shows_litter = ply.stack().exposure().iter().any(|seen| seen.names);
        Self { ply, keyring: ply.keyring().ok(), shows_litter }
    }

    fn protection(&self, found: &Found) -> Option<Protection> {
        self.keyring.as_ref()?.protection_of(&*found.node).ok()
    }

    fn is_plain(&self, found: &Found) -> bool {
        self.protection(found) == Some(Protection::Plain)
    }

    /// Whether another program has put it in the top of the store, as `lost+found` or `.stfolder`.
    fn stays<S>(&self, place: &Place<S>, found: &Found) -> bool {
        let is_bare =
            || found.attr.kind == Kind::Directory && found.node.list().map_or(true, |all| all.is_empty());
        place.parent.as_ref().is_some_and(|parent| parent.place.parent.is_none())
            && is_litter(&place.name)
            && (self.is_plain(found) || self.shows_litter && is_bare())
    }
}

/// Why a move has stopped, and at which entry. The path is empty if it is at none.
pub(super) type Stop = (PathBuf, Error);

pub(super) struct Mover<'a> {
    source: Source<'a>,
    target: &'a Assembly,
    ledger: Ledger<'a>,
    /// Each old key with its new one.
    keys: &'a [(Key, Key)],
    /// Whether to go on without what is damaged.
    salvages: bool,
    observer: &'a dyn Observer,
    stop: Mutex<Option<Stop>>,
    /// Held while a directory is put under a key.
    keying: Mutex<()>,
}

/// Notes the directories of `old` in `new`. It must come before the first move.
pub(super) fn prepare(old: &Assembly, new: &Assembly) -> Result<()> {
    Ledger::open(new)?.save_directories(&Source::new(old).survey(None).directories.lock())
}

impl<'a> Mover<'a> {
    pub(super) fn run(
        [old, target]: [&'a Assembly; 2],
        keys: &'a [(Key, Key)],
        salvages: bool,
        observer: &'a dyn Observer,
    ) -> Result<(), Stop> {
        let (ledger, (stop, keying)) = (Ledger::open(target).map_err(nowhere)?, Default::default());
        let mover = Self { source: Source::new(old), target, ledger, keys, salvages, observer, stop, keying };
        observer.step(Step::Files { bytes: mover.source.survey(None).bytes.load(Relaxed) });
        // A sync client may still bring entries.
        while mover.move_all_leaves()? > 0 {}
        mover.move_directories()
    }

    /// A new entry takes the key of its directory, or in the top the first of the ring. So the keys take turns.
    fn move_all_leaves(&self) -> Result<u64, Stop> {
        let Some(keyring) = self.several_keys() else { return self.move_leaves(None) };
        let mut moved = 0;
        // The first key comes last, which leaves it first in the ring.
        for (_, key) in self.keys.iter().rev() {
            for (_, other) in self.keys.iter().filter(|(_, other)| other.fingerprint() != key.fingerprint()) {
                keyring.remove(other.fingerprint());
                keyring.add(other);
            }
            moved += self.move_leaves(Some(key))?;
        }
        Ok(moved)
    }

    fn several_keys(&self) -> Option<Arc<Keyring>> {
        self.target.keyring().ok().filter(|_| self.keys.len() > 1)
    }

    /// The new key of an old entry.
    fn key_for(&self, found: &Found) -> &Key {
        let protection = self.source.protection(found);
        let pair = self.keys.iter().find(|(old, _)| protection == Some(Protection::Key(old.fingerprint())));
        &pair.unwrap_or(&self.keys[0]).1
    }

    fn put_under(&self, path: &Path, directory: &dyn Node, key: &Key) -> Result<()> {
        let Some(keyring) = self.several_keys().filter(|_| path.file_name().is_some()) else { return Ok(()) };
        let _alone = self.keying.lock();
        if keyring.protection_of(directory)? == Protection::Key(key.fingerprint()) {
            return Ok(());
        }
        keyring.set_key(path, key.fingerprint())
    }

    /// How many bytes to have in both stacks. Copies and padding may take several times as much room.
    fn batch_len(&self) -> u64 {
        let room = self.target.root().space().ok().filter(|space| space.total > 0);
        let len = room.map_or(u64::MAX, |space| space.available / 8).clamp(*BATCH.start(), *BATCH.end());
        let Some(open) = self.target.site.trees.some(|_| true).pop() else { return len };
        // Each batch ends a pack, whose padding would take room for good. An encrypt ply adds a little.
        let sizes = open.group.sizes().all().map(|size| size as u64);
        let pack = sizes.filter(|&size| size <= len).max().unwrap_or(len);
        (len / pack * pack).max(*BATCH.start()) / 32 * 31 - PACK_MARGIN
    }

    /// Makes the new stack durable in every one of its stores.
    fn confirm(&self) -> Result<()> {
        super::settle_everywhere(self.target)
    }

    fn is_stopped(&self) -> bool {
        self.stop.lock().is_some()
    }

    fn outcome(&self) -> Result<(), Stop> {
        self.stop.lock().clone().map_or(Ok(()), Err)
    }

    /// An entry cannot be moved. Says whether the others still may.
    fn fail(&self, path: PathBuf, error: Error) -> bool {
        let goes_on = self.salvages && error.is_damage();
        if goes_on {
            self.observer.found(path, Finding::damage(format!("cannot move it: {error}")));
        } else {
            self.stop.lock().get_or_insert((path, error));
        }
        goes_on
    }

    /// Fails, unless the user has accepted that a copy lacks something.
    fn lose(&self, path: &Path, finding: Finding) -> Result<()> {
        if !self.salvages {
            return Err(Error::damage(finding.problem));
        }
        self.observer.found(path.into(), finding);
        Ok(())
    }

    fn copy_metadata(&self, path: &Path, source: &Found, copy: &dyn Node) -> Result<()> {
        let (metadata, problems) = (Metadata::of(source), Mutex::new(Vec::new()));
        metadata.drop_inherited(copy)?;
        metadata.apply(copy, |problem| problems.lock().push(problem));
        if path.file_name().is_some() && copy.attr()?.owner != source.attr.owner {
            return Err(Error::new(Errno::PERM, "only root can keep its owner and group"));
        }
        problems.into_inner().into_iter().try_for_each(|problem| self.lose(path, Finding::damage(problem)))
    }
}

fn nowhere(error: Error) -> Stop {
    (PathBuf::new(), error)
}
