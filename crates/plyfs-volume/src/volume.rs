//! An existing volume: reading its file, and getting at its key.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use data_encoding::HEXLOWER;
use parking_lot::Mutex;
use plyfs_core::Access;
use plyfs_crypto::{Key, NotRecoveryKey};
use plyfs_objects::store::Url;
use plyfs_plies::folder::VOLUME_FILE;

use crate::copies::{self, Disputed, Versions};
use crate::editions::{self, Editions};
use crate::entrance::{Entry, no_volume};
use crate::home::Home;
use crate::places::Places;
use crate::secret::{foreign_recovery_key, not_recovery_key};
use crate::slot::{PassphraseSlot, affordable};
use crate::vacancy::scheme_of;
use crate::{Claim, Error, ErrorKind, Result, Secret, Sharing, Stack};

/// A volume file as it was read. Nothing in it is known to be authentic until it is [unlocked](Self::unlock).
pub struct Volume {
    pub(crate) places: Arc<Places>,
    editions: Editions,
    /// They take the place of those, if the key has let an object store show a newer one.
    newer: OnceLock<Editions>,
    /// Only until it is used, since a mount keeps neither passphrase nor key.
    entry: Mutex<Option<Entry>>,
    /// Its path as it was given, made absolute, with any symlinks.
    pub(crate) named: PathBuf,
    lost: bool,
}

/// A volume, and a key that has vouched for its stack.
pub struct Unlocked<'a> {
    pub(crate) volume: &'a Volume,
    /// The newest copy of the volume file that the key vouches for.
    pub(crate) versions: &'a Versions,
    pub(crate) key: Key,
    /// The passphrase and the slot that it opened, unless the recovery key or an identity was given.
    pub(crate) way_in: Option<(Secret, &'a PassphraseSlot)>,
}

impl Volume {
    /// Reads the volume file in the folder `path`, with its conflict copies, or its spare if all are lost.
    /// The folder may be any of the stores. The copies that the other folders keep are read too.
    /// A URL is opened by an [`Entrance`](crate::Entrance).
    pub fn open(path: &Path) -> Result<Self> {
        let volume = Self::read(Home::find(path)?)?;
        Ok(Self { named: std::path::absolute(path).unwrap_or(volume.named), ..volume })
    }

    /// Reads the volume file in a folder that is already open because a mount covers its absolute `path`.
    #[doc(hidden)]
    pub fn open_covered(folder: OwnedFd, path: PathBuf) -> Result<Self> {
        Self::read(Home::new(folder, path, None))
    }

    fn read(home: Home) -> Result<Self> {
        let versions = Versions::read(&home)?;
        let seed = match &versions {
            Some(versions) => versions.main.clone(),
            None => home.spare()?.ok_or_else(|| {
                let path = home.path.display();
                let hint = match scheme_of(&home.path) {
                    Some(scheme) => format!("it looks like an object store: name it as {scheme}:{path}"),
                    None => {
                        "make a volume with `plyfs init`, or run `plyfs recover` if the file was lost".into()
                    }
                };
                Error::new(
                    ErrorKind::NotFound,
                    format!("{path} is not a volume: it has no {VOLUME_FILE}"),
                    hint,
                )
            })?,
        };
        let places = Arc::new(Places::new(home, &seed));
        let mut editions = Editions::gather(&places, &seed, versions);
        let lost = editions.fall_back_on(seed);
        Ok(Self { lost, ..Self::new(places, editions, None) })
    }

    pub(crate) fn new(places: Arc<Places>, editions: Editions, entry: Option<Entry>) -> Self {
        let (named, entry) = (places.name.clone(), Mutex::new(entry));
        Self { named, places, editions, newer: OnceLock::new(), entry, lost: false }
    }

    pub(crate) fn editions(&self) -> &Editions {
        self.newer.get().unwrap_or(&self.editions)
    }

    /// The newest copy that counts or, until a key has vouched for one, the copy that claims to be the newest.
    pub(crate) fn versions(&self) -> &Versions {
        let trusted = self
            .places
            .remotes
            .stack_key
            .get()
            .and_then(|key| self.editions().trusted(&self.places, key).ok());
        trusted.or_else(|| self.editions().all().next()).expect("the spare stands in if there is no other")
    }

    /// Its folder, as an absolute path, or else its [URL](Self::url).
    pub fn path(&self) -> &Path {
        &self.places.name
    }

    /// The URL by which it was entered.
    pub fn url(&self) -> Option<&Url> {
        self.places.url.as_ref()
    }

    /// Its folder, even while a mount covers the path, unless it was entered by a URL.
    #[doc(hidden)]
    pub fn folder(&self) -> Option<BorrowedFd<'_>> {
        self.places.home.as_ref().map(|home| home.folder.as_fd())
    }

    /// Its id, in hexadecimal.
    pub fn id(&self) -> String {
        HEXLOWER.encode(&self.versions().main.id)
    }

    /// Its stack.
    pub fn stack(&self) -> &Stack {
        &self.versions().main.stack
    }

    /// Whether the volume file is lost, so that only the recovery key will do.
    pub fn is_file_lost(&self) -> bool {
        self.lost
    }

    /// What the user should know of the volume file as it is now: that it has conflict copies, or has been
    /// lost, spoilt or replaced. The lines quote paths, so escape them for a terminal.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = copies::notices(&self.places, &self.versions().main);
        // The store is asked again only if it had a conflict, which may have been settled since.
        notices.extend(self.versions().record_notice().and_then(|_| self.current()?.record_notice()));
        notices
    }

    /// Fails, with no secret, if conflict copies would make [`Unlocked::change_passphrase`] fail.
    pub fn check_conflicts(&self, disputed: Option<Disputed>) -> Result<()> {
        self.versions().check(&self.places, disputed)
    }

    /// Fails if the volume file is lost, or its conflict copies disagree.
    pub(crate) fn check_editable(&self) -> Result<()> {
        if self.lost {
            return Err(Error::damaged(format!("{} is missing", self.places.file_path().display())));
        }
        self.check_conflicts(None)
            .map_err(|error| error.with_hint("settle that first, with `plyfs passwd --conflicts`"))
    }

    /// Locks the stores, or fails at once with [`ErrorKind::InUse`]. It needs no secret.
    pub fn claim(&self, access: Access, sharing: Sharing) -> Result<Claim> {
        Claim::take(&self.places, &self.versions().main, access, sharing)
    }

    /// Gets the key from a passphrase, a recovery key or an identity, and checks the stack's MAC with it.
    pub fn unlock(&self, secret: &Secret) -> Result<Unlocked<'_>> {
        match self.unlock_newest(secret) {
            Ok(unlocked) => self.refuse_unfinished(&unlocked.versions.main).map(|()| unlocked),
            // The secret may be that of the other side.
            Err(error) => self.refuse_unfinished(&self.versions().main).and(Err(error)),
        }
    }

    fn unlock_newest(&self, secret: &Secret) -> Result<Unlocked<'_>> {
        let unlocked = self.unlock_as_read(secret)?;
        let (known, stack_key) = (&unlocked.versions.main, unlocked.versions.stack_key(&unlocked.key));
        let Ok(stack_key) = stack_key.or_else(|_| known.stack_key(&unlocked.key)) else {
            return Ok(unlocked);
        };
        let stack_key = self.places.remotes.stack_key.get_or_init(|| stack_key);
        if self.url().is_some() || !known.stack.has_urls() {
            return Ok(unlocked);
        }
        // Only now may the object stores be asked, and the volume file may have been changed by way of one.
        let now = Editions::again(&self.places, known)?;
        let age = |versions: &Versions| (versions.main.revision, versions.copies.len());
        if age(now.trusted(&self.places, stack_key)?) <= age(unlocked.versions) {
            return Ok(unlocked);
        }
        self.newer.get_or_init(|| now);
        self.unlock_as_read(secret).map_err(|error| {
            // Or the new passphrase would never open this folder.
            editions::spread(&self.places, known, stack_key);
            error.with_hint("it was changed by way of a URL; give the new one")
        })
    }

    pub(crate) fn unlock_as_read(&self, secret: &Secret) -> Result<Unlocked<'_>> {
        // The pointer has given the key already, which saves stretching the passphrase again.
        if let Some(Entry { key, slots, .. }) =
            self.entry.lock().take().filter(|entry| entry.secret == *secret)
        {
            let versions = self.editions().trusted(&self.places, &key)?;
            let own = versions.slots.iter().filter(|slot| slots.iter().any(|id| slot.is_called(id)));
            if let Some(slot) =
                own.filter_map(|slot| slot.passphrase()).find(|slot| slot.key == key.fingerprint())
            {
                return Ok(Unlocked { volume: self, versions, key, way_in: Some((secret.clone(), slot)) });
            }
        }
        if let Some(identity) = &secret.1 {
            let (key, versions) = self.key_of(identity)?;
            return Ok(Unlocked { volume: self, versions, key, way_in: None });
        }
        let (key, opened) = match Key::from_recovery(secret.expose()) {
            Ok(key)
                if self
                    .editions()
                    .all()
                    .any(|versions| versions.fingerprints().contains(&key.fingerprint())) =>
            {
                (key, None)
            }
            recovery => {
                let found = self.try_slots(self.editions().own_first(), secret)?;
                found.map(|(key, slot)| (key, Some(slot))).ok_or_else(|| self.why_not(recovery.err()))?
            }
        };
        let versions = self.editions().trusted(&self.places, &key)?;
        let (key, opened) = match opened {
            // A store that was away may still have a slot that is gone, and its passphrase be another key's now.
            Some(slot) if !versions.passphrase_slots().any(|current| current == slot) => {
                let found = self.try_slots([versions].into_iter(), secret)?;
                let (key, slot) = found.ok_or_else(|| self.why_not(Some(NotRecoveryKey::Unlike)))?;
                versions.stack_key(&key).map(|_| (key, Some(slot)))?
            }
            opened => (key, opened),
        };
        Ok(Unlocked { volume: self, versions, key, way_in: opened.map(|slot| (secret.clone(), slot)) })
    }

    fn try_slots<'a>(
        &self,
        editions: impl Iterator<Item = &'a Versions>,
        secret: &Secret,
    ) -> Result<Option<(Key, &'a PassphraseSlot)>> {
        // A slot that needs too much memory must not hide a later one.
        let mut outcome = Ok(None);
        for slot in affordable(editions.flat_map(Versions::passphrase_slots)) {
            match slot.open(&self.versions().main.id, secret) {
                Ok(Some(key)) => return Ok(Some((key, slot))),
                Ok(None) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    fn why_not(&self, recovery: Option<NotRecoveryKey>) -> Error {
        if let Some(url) = self.url() {
            return no_volume(url);
        }
        let file = self.places.file_path();
        match (recovery, &self.versions().main.slot_damage) {
            (None, _) => foreign_recovery_key(),
            (Some(why @ NotRecoveryKey::Mistyped), _) => not_recovery_key(why),
            (_, Some(damage)) => damage.clone(),
            _ if self.lost => {
                Error::damaged(format!("{} is missing, so no passphrase works", file.display()))
            }
            _ if self.versions().slots.iter().all(|slot| slot.key().is_none()) => {
                Error::damaged(format!("{} has no passphrase slot", file.display()))
            }
            _ if self.versions().passphrase_slots().next().is_none() => Error::new(
                ErrorKind::WrongSecret,
                format!("no passphrase opens {}", self.path().display()),
                "give --identity, or the recovery key",
            ),
            _ => Error::new(
                ErrorKind::WrongSecret,
                format!("wrong passphrase for {}", self.path().display()),
                "try again; if it is forgotten, run `plyfs recover` with the recovery key",
            ),
        }
    }
}
