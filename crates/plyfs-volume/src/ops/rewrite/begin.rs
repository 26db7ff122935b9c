//! Starting a rewrite, or taking one up again. All that can be refused is refused before the volume file changes.

use std::sync::Arc;

use plyfs_core::Finding;
use plyfs_core::Ply;
use plyfs_crypto::{Cost, Key};

use super::files::Source;
use super::note::{Note, Stage};
use super::{Observer, Purpose, Rewrite, Side, Step, successor};
use crate::copies::{Disputed, Versions};
use crate::document::Document;
use crate::editions::Editions;
use crate::pointers::door;
use crate::{Assembly, Claim, Error, ErrorKind, Result, Secret, Unlocked, Volume, remotes};

const LEAST_ROOM: u64 = 4 << 20;
/// A new tree takes its reserve, and an old one frees nothing until a whole pack is empty.
const LEAST_ROOM_FOR_TREES: u64 = 32 << 20;

impl Side {
    fn new(volume: &Volume, document: &Document, keys: Vec<Key>) -> Result<Self> {
        let stack_key = document.stack_key(&keys[0])?;
        Ok(Self { places: Arc::new(volume.places.under(&stack_key, &document.stack)?), stack_key, keys })
    }
}

impl Volume {
    /// Whether [`Rewrite::upgrade`] has anything to do, by the volume file as it was read.
    #[doc(hidden)]
    pub fn can_be_upgraded(&self) -> bool {
        self.unfinished().is_some() || self.stack().upgraded().table != self.stack().table
    }
}

impl Unlocked<'_> {
    /// Fails unless the secret leads to every key, so that a rewrite would leave nothing out.
    #[doc(hidden)]
    pub fn check_rewrite(&self, purpose: Purpose) -> Result<()> {
        let (verb, path) = (purpose.name(), self.volume.path().display());
        if purpose == Purpose::Rekey && self.versions.main.stack.needs_upgrade() {
            let message =
                format!("cannot rekey {path}: it has the format of plyfs 0.1.0, which can only be read");
            return Err(Error::refused(message, "run `plyfs upgrade` first"));
        }
        let held: Vec<_> = self.keys().iter().map(Key::fingerprint).collect();
        if let Some(key) = self.versions.fingerprints().into_iter().find(|key| !held.contains(key)) {
            let message = format!("cannot {verb} {path}: the secret does not lead to its key {key}");
            return Err(Error::refused(message, "let one key open all the others, with `plyfs chain add`"));
        }
        match purpose {
            Purpose::Upgrade => self.volume.check_editable(),
            Purpose::Rekey => self.volume.check_conflicts(Some(Disputed::Keep)),
        }
    }

    fn whole_file(&self) -> Document {
        self.versions.merged(&self.key, Some(Disputed::Keep))
    }
}

impl Rewrite {
    /// To today's format, under the same keys. `None` if the volume has that format.
    pub fn upgrade(claim: Claim, unlocked: &Unlocked<'_>) -> Result<Option<Self>> {
        let old = unlocked.whole_file();
        let Some(stack) = successor::upgraded(&old.stack)? else { return Ok(None) };
        unlocked.check_rewrite(Purpose::Upgrade)?;
        let new = old.clone().restacked(&stack, &old.stack_key(&unlocked.key)?);
        Self::begin(claim, unlocked, (old, new), unlocked.keys()).map(Some)
    }

    /// To new keys, which only `passphrase` and their recovery keys open.
    pub fn rekey(claim: Claim, unlocked: &Unlocked<'_>, passphrase: &Secret, cost: Cost) -> Result<Self> {
        unlocked.check_rewrite(Purpose::Rekey)?;
        let old = unlocked.whole_file();
        let (new, keys) = successor::rekeyed(unlocked, &old, (passphrase, cost))?;
        let rewrite = Self::begin(claim, unlocked, (old, new), keys)?;
        for (name, url) in rewrite.note.new.stack.urls() {
            let remote = rewrite.new.places.remote(name, url, remotes::Purpose::Use)?;
            remote.refuse_taken(&mut door(&remote, passphrase))?;
        }
        Ok(Self { way_in: Some((passphrase.clone(), cost)), ..rewrite })
    }

    fn begin(
        claim: Claim,
        unlocked: &Unlocked<'_>,
        (old, new): (Document, Document),
        keys: Vec<Key>,
    ) -> Result<Self> {
        let volume = unlocked.volume;
        let sides = (Side::new(volume, &old, unlocked.keys())?, Side::new(volume, &new, keys)?);
        Self::new(claim, volume, (Note { stage: Stage::Begun, old, new }, false), sides)
    }

    fn new(
        claim: Claim,
        volume: &Volume,
        (note, is_noted): (Note, bool),
        (old, new): (Side, Side),
    ) -> Result<Self> {
        claim.is_on(volume)?;
        let found = if is_noted { volume.versions().main.clone() } else { note.old.clone() };
        volume.places.remotes.stack_key.get_or_init(|| old.stack_key.clone());
        claim.locks.take_objects(&found.id, &found.stack)?;
        let rewrite = Self { claim, note, found: (found, is_noted), old, new, way_in: None, salvages: false };
        // The claim has passed over those that have the other side's volume file.
        let folders: Vec<_> = rewrite.folders()?.into_iter().map(|(_, folder)| folder).collect();
        Ok(Self { claim: folders.iter().try_fold(rewrite.claim, Claim::and)?, ..rewrite })
    }

    /// Goes on with the rewrite that is [unfinished](Volume::unfinished). `secret` must open the volume that it leads to.
    /// The claim comes back if it does not.
    pub fn resume(
        claim: Claim,
        volume: &Volume,
        secret: &Secret,
    ) -> Result<Result<Self, (Box<Claim>, Error)>> {
        let found = &volume.versions().main;
        let forged =
            || Error::damaged(format!("the note of a rewrite of {} was altered", volume.path().display()));
        let only = Editions::only(Versions::alone(Note::read(found, None).ok_or_else(forged)?.new));
        let next = Volume::new(volume.places.clone(), only, None);
        let unlocked = match next.unlock_as_read(secret) {
            Err(error) if error.kind() == ErrorKind::WrongSecret => return Ok(Err((claim.into(), error))),
            unlocked => unlocked?,
        };
        let new = Side::new(volume, &unlocked.versions.main, unlocked.keys())?;
        let mut note = Note::read(found, Some(&new.stack_key)).ok_or_else(forged)?;
        if new.keys.len() != note.new.keys.len() {
            let message = "the secret does not lead to all the keys of the volume";
            return Err(Error::refused(message, "give the passphrase that the first run was given"));
        }
        let old_keys = match note.purpose() {
            Purpose::Upgrade => new.keys.clone(),
            Purpose::Rekey => {
                let former = note.new.formers(&new.stack_key, &new.keys).into_iter().next();
                let former =
                    former.filter(|former| former.keys.len() == new.keys.len()).ok_or_else(forged)?;
                former.keys.into_iter().map(|(old, _)| old).collect()
            }
        };
        let old = Side::new(volume, &note.old, old_keys)?;
        // The new passphrase leads to a record that was written at the start.
        let newest = Editions::again(&old.places, &note.old).ok();
        let newest = newest.as_ref().and_then(|all| all.trusted(&old.places, &old.stack_key).ok());
        let later = newest.and_then(|newest| Note::read(&newest.main, Some(&new.stack_key)));
        note.stage = later.map_or(note.stage, |later| later.stage.max(note.stage));
        let way_in = unlocked.way_in.map(|(passphrase, slot)| (passphrase, slot.cost));
        Ok(Ok(Self { way_in, ..Self::new(claim, volume, (note, true), (old, new))? }))
    }

    /// Goes on without what is damaged. Each loss is reported.
    pub fn salvage(&mut self, salvages: bool) {
        self.salvages = salvages;
    }

    /// Sends what waits, brings every store up to date, and fails if anything would stop the rewrite halfway. Gives the
    /// names of the other devices that may have the volume mounted. Once a rewrite has begun, it does nothing.
    pub fn examine(&self, observer: &dyn Observer) -> Result<Vec<String>> {
        let (file, false) = &self.found else { return Ok(Vec::new()) };
        self.check_stores()?;
        self.with_usual(&self.old, file, |ply| {
            if file.stack.is_one_tree() && !file.stack.needs_upgrade() {
                ply.sync()?;
            }
            self.bring_up_to_date(ply)?;
            self.check_room(ply)?;
            if !self.moves_objects() {
                observer.step(Step::Reading);
                let survey = Source::new(ply).examine(observer);
                self.judge([survey.plain, survey.foreign, survey.damaged].map(|count| count.into_inner()))?;
            }
            self.refuse_outstanding(ply, observer)?;
            let devices = ply.devices().into_iter().flatten();
            Ok(devices.filter(|it| it.is_mounted && it.is_counted && !it.is_this).map(|it| it.name).collect())
        })
    }

    /// Once a rewrite has begun, no file of the volume can be deleted to make room.
    fn check_room(&self, ply: &Assembly) -> Result<()> {
        let makes_trees = !self.moves_objects() && self.note.new.stack.has_objects();
        let least = if makes_trees { LEAST_ROOM_FOR_TREES } else { LEAST_ROOM };
        if ply.root().space().is_ok_and(|space| space.total > 0 && space.available < least) {
            let (verb, path) = (self.purpose().name(), self.old.places.name.display());
            let message = format!("cannot {verb} {path}: it needs {} MiB of spare room", least >> 20);
            return Err(Error::refused(message, "make some room in the stores"));
        }
        Ok(())
    }

    /// What has arrived only in part cannot be moved.
    fn refuse_outstanding(&self, ply: &Assembly, observer: &dyn Observer) -> Result<()> {
        // A released code can do without what one of its trees lacks, and has been read whole.
        let trees = ply.site.trees.some(|_| !ply.stack().needs_upgrade());
        let count: plyfs_core::Result<usize> = trees.iter().map(|open| open.tree.outstanding()).sum();
        let why = match count.map_err(|error| self.stopped(&error))? {
            0 => return Ok(()),
            count => format!("{count} of its objects are lost, or have not arrived whole"),
        };
        if self.salvages {
            observer.found(Default::default(), Finding::damage(why));
            return Ok(());
        }
        let (verb, path) = (self.purpose().name(), self.old.places.name.display());
        let hint = "let every sync client finish, or add --salvage to go on without them";
        Err(Error::refused(format!("cannot {verb} {path}: {why}"), hint))
    }

    fn judge(&self, [plain, foreign, damaged]: [u64; 3]) -> Result<()> {
        let (why, hint) = match (plain, foreign, damaged) {
            (1.., ..) => ("some of its files are stored plain", "encrypt them first, with `plyfs adopt`"),
            (_, 1.., _) => ("it has devices, or entries of other users or groups", "run this as root"),
            (.., 1..) if self.salvages => return Ok(()),
            (.., 1..) if self.note.old.stack.needs_upgrade() => (
                "it is damaged, as listed above",
                "add --salvage to go on without what is damaged: bytes that are lost become zeros",
            ),
            (.., 1..) => (
                "it is damaged, as listed above",
                "run `plyfs check --repair` first, or add --salvage to go on without what is damaged",
            ),
            _ => return Ok(()),
        };
        let (verb, path) = (self.purpose().name(), self.old.places.name.display());
        Err(Error::refused(format!("cannot {verb} {path}: {why}"), hint))
    }
}
