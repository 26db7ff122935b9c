//! A volume with several keys: making them, and giving them to a stack that is in use.
//!
//! A stack in use keeps the stack key, and what its encrypt ply derives from each key. It keeps no key itself.

use std::sync::Arc;

use plyfs_crypto::{Cost, Fingerprint, Key};
use plyfs_plies::encrypt::Keyring;

use crate::document::{Document, MAX_KEYS};
use crate::editions::Editions;
use crate::keys::KeyEntry;
use crate::remotes::needs_key;
use crate::secret::not_recovery_key;
use crate::site::Site;
use crate::slot::{random_key, refuse_taken};
use crate::{Assembly, Claim, Error, ErrorKind, RecoveryKey, Result, Secret, Stack, Unlocked, Volume};

impl Stack {
    /// Fails unless it [has a keyring](Self::has_keyring). The error says that it cannot `verb`.
    #[doc(hidden)]
    pub fn need_keyring(&self, verb: &str) -> Result<()> {
        if self.has_keyring() {
            return Ok(());
        }
        let message = format!("this stack cannot {verb}: {}", Self::KEYRING_RULE);
        Err(Error::refused(message, "make a volume with such a stack, and move the files to it"))
    }

    pub(crate) const KEYRING_RULE: &str = "that takes a single encrypt ply, on top and with encrypted names";
}

impl Unlocked<'_> {
    /// The name of the key that the secret opens.
    pub fn fingerprint(&self) -> Fingerprint {
        self.key.fingerprint()
    }

    /// The recovery key of the key that the secret opens.
    pub fn recovery_key(&self) -> RecoveryKey {
        RecoveryKey(self.key.clone())
    }

    /// Makes another key, which `passphrase` opens. Given a recovery key instead, it lists that key again, with no
    /// slot. The volume may be mounted meanwhile.
    pub fn new_key(&self, passphrase: &Secret, cost: Cost) -> Result<Fingerprint> {
        let known = &self.versions.main;
        known.stack.need_keyring("have further keys")?;
        let list = |document: &mut Document, key: &Key| {
            let entry = KeyEntry::new(&document.id, &document.stack, key, &document.stack_key(&self.key)?);
            match document.keys.iter().position(|old| old.fingerprint == entry.fingerprint) {
                Some(index) => document.keys[index] = entry,
                None if document.keys.len() < MAX_KEYS => document.keys.push(entry),
                None => {
                    let message = format!("a volume has at most {MAX_KEYS} keys");
                    return Err(Error::refused(message, "make another volume"));
                }
            }
            Ok(())
        };
        match Key::from_recovery(passphrase.expose()) {
            Ok(key) => self.revise_keys(|document| list(document, &key)).map(|()| key.fingerprint()),
            Err(why @ plyfs_crypto::NotRecoveryKey::Mistyped) => Err(not_recovery_key(why)),
            Err(_) => {
                refuse_taken(&self.versions.slots, &known.id, passphrase, None)?;
                let key = random_key()?;
                self.revise_with_slot(&key, passphrase, cost, |now, slot| {
                    self.changed(now, |document| list(document, &key).map(|()| document.slots.push(slot)))
                })?;
                Ok(key.fingerprint())
            }
        }
    }
}

impl Claim {
    /// Builds the stack with no key, so nothing has vouched for it until [`Assembly::add_keys`].
    pub fn assemble_locked(self, volume: &Volume) -> Result<Arc<Assembly>> {
        volume.stack().need_keyring("be mounted locked")?;
        if volume.stack().has_objects() {
            let url = volume.stack().urls().next().map(|(_, url)| url.to_string());
            return Err(needs_key(&url.unwrap_or_else(|| volume.path().display().to_string())));
        }
        self.is_on(volume)?;
        volume.refuse_unfinished(&volume.versions().main)?;
        self.need_writable(volume.stack())?;
        let site = Site::new(&self, &volume.versions().main, None)?;
        Assembly::open(site, Vec::new(), volume.versions().fingerprints())
    }
}

impl Assembly {
    /// The top ply's keys. Add to them with [`add_keys`](Self::add_keys), which checks them first.
    #[doc(hidden)]
    pub fn keyring(&self) -> Result<Arc<Keyring>> {
        self.stack().need_keyring("change its keys")?;
        Ok(self.tower.keyring().expect("it lives as long as the top"))
    }

    /// The volume's keys that are not at hand. Their entries are hidden.
    pub fn missing_keys(&self) -> Vec<Fingerprint> {
        let Some(held) = self.tower.keyring().map(|keyring| keyring.list()) else { return Vec::new() };
        self.all_keys.lock().iter().filter(|key| !held.contains(key)).copied().collect()
    }

    /// Adds keys to the ring, if every one vouches for the stack that is in use. The volume file is read again,
    /// since a key may be newer than this assembly.
    pub fn add_keys(&self, keys: &[Key]) -> Result<()> {
        let (keyring, site) = (self.keyring()?, &self.site);
        let mut all_keys = self.all_keys.lock();
        let was_locked = site.stack_key.get().is_none();
        for key in keys {
            let (stack_key, listed) = self.vouch(key)?;
            site.unlock(stack_key);
            all_keys.extend(listed);
            all_keys.sort();
            all_keys.dedup();
        }
        keyring.expect(&all_keys);
        keys.iter().for_each(|key| _ = keyring.add(key));
        if was_locked {
            site.tend();
        }
        Ok(())
    }

    /// The stack key, and the keys that the volume has now.
    fn vouch(&self, key: &Key) -> Result<(Key, Vec<Fingerprint>)> {
        let (mounted, known) = (self.site.document(), self.site.stack_key.get());
        let is_known = |found: &Key| known.is_none_or(|known| known.fingerprint() == found.fingerprint());
        let now = Editions::again(self.site.places(), &mounted);
        let newest = now.as_ref().ok().and_then(|now| now.trusted(self.site.places(), key).ok());
        let found = match newest {
            // With no key, a copy that no seal vouches for may have been taken for the newest.
            Some(newest) if known.is_none() && newest.main.stack.table != mounted.stack.table => None,
            Some(newest) => newest.stack_key(key).ok().map(|found| (found, newest.fingerprints())),
            None => known.and(mounted.vouch(key)).map(|found| (found, Vec::new())),
        };
        found.filter(|(found, _)| is_known(found) && mounted.is_authentic(found)).ok_or_else(|| {
            let message = format!(
                "the key {} does not vouch for the stack that is mounted: it is another volume's, or the volume \
                 file was altered",
                key.fingerprint()
            );
            Error::new(ErrorKind::Damaged, message, "unmount the volume, and mount it with its passphrase")
        })
    }
}
