//! Listing, adding, changing and removing slots, and opening a volume through one made for a public key.

use plyfs_crypto::{Cost, Fingerprint, Key};

use crate::copies::{Disputed, Versions};
use crate::entrance::takes_no_identity;
use crate::slot::{Slot, SlotKind, refuse_taken};
use crate::{Error, ErrorKind, Identity, Recipient, Result, Secret, Unlocked, Volume};

/// What opens a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SlotType {
    /// A passphrase.
    Passphrase,
    /// The identity of a public key.
    Recipient,
    /// Something that only a later version knows.
    Unknown,
    /// Nothing, since it is malformed.
    Damaged,
}

impl SlotType {
    /// Its word in a report.
    pub fn name(self) -> &'static str {
        match self {
            Self::Passphrase => "passphrase",
            Self::Recipient => "recipient",
            Self::Unknown => "unknown",
            Self::Damaged => "damaged",
        }
    }
}

/// What the volume file says of a slot. No key has vouched for it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SlotInfo {
    /// Its name.
    pub id: String,
    /// What opens it.
    pub kind: SlotType,
    /// The key that it opens.
    pub key: Option<Fingerprint>,
    /// What a guess at its passphrase costs.
    pub cost: Option<Cost>,
    /// The public key that it was made for.
    pub recipient: Option<String>,
}

impl Volume {
    /// Its slots, in the order in which they are tried.
    pub fn slots(&self) -> Vec<SlotInfo> {
        let describe = |slot: &Slot| SlotInfo {
            id: slot.id().to_owned(),
            kind: match slot.kind {
                SlotKind::Passphrase(_) => SlotType::Passphrase,
                SlotKind::Recipient(_) => SlotType::Recipient,
                SlotKind::Unknown => SlotType::Unknown,
                SlotKind::Damaged(_) => SlotType::Damaged,
            },
            key: slot.key(),
            cost: slot.passphrase().map(|slot| slot.cost),
            recipient: slot.recipient().map(|slot| slot.recipient.clone()),
        };
        self.versions().slots.iter().map(describe).collect()
    }

    /// Fails, with no secret, if no slot can be added or, given its `id`, if that one cannot be removed.
    pub fn check_slot_change(&self, removed: Option<&str>) -> Result<()> {
        self.check_editable()?;
        removed.map_or(Ok(()), |id| without(&self.versions().slots, id).map(drop))
    }

    /// The key of the first slot that `identity` opens, in a volume whose fingerprint is the known one.
    pub(crate) fn key_of(&self, identity: &Identity) -> Result<(Key, &Versions)> {
        let (mut tried, mut failure) = (Vec::new(), None);
        for slot in self.editions().all().flat_map(|versions| &versions.slots) {
            let Some(wrapped) = slot.recipient().filter(|_| !tried.contains(&slot)) else { continue };
            tried.push(slot);
            let open = || {
                let Some(key) = wrapped.open(&self.versions().main.id, identity)? else { return Ok(None) };
                let versions = self.editions().trusted(&self.places, &key)?;
                // A store that was away may still have a slot that has been removed.
                if !versions.slots.contains(slot) {
                    return Ok(None);
                }
                crate::state::pins::admit(identity, self, versions.stack_key(&key)?.fingerprint())
                    .map(|()| Some((key, versions)))
            };
            match open() {
                Ok(Some(found)) => return Ok(found),
                Ok(None) => {}
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(failure.or_else(|| self.versions().main.slot_damage.clone()).unwrap_or_else(|| {
            if self.is_file_lost() {
                let file = self.places.file_path();
                return Error::damaged(format!("{} is missing, so no identity works", file.display()));
            }
            let message =
                format!("wrong identity: {} opens no slot of {}", identity.name, self.path().display());
            Error::new(
                ErrorKind::WrongSecret,
                message,
                "`plyfs slot list` shows the public keys that have one",
            )
        }))
    }
}

impl Unlocked<'_> {
    /// Lets another passphrase open this key, and gives the new slot's id. The volume may be mounted meanwhile.
    pub fn add_passphrase(&self, passphrase: &Secret, cost: Cost) -> Result<String> {
        refuse_taken(&self.versions.slots, &self.versions.main.id, passphrase, None)?;
        self.revise_with_slot(&self.key, passphrase, cost, |now, slot| {
            self.changed(now, |document| {
                document.slots.push(slot);
                Ok(())
            })
        })
    }

    /// Replaces every slot of this key that the old passphrase opens. The volume may be mounted meanwhile.
    ///
    /// After a recovery key or an identity, it replaces the key's passphrase slot if there is just one, and otherwise
    /// adds a slot. Returns how many it replaced.
    ///
    /// The old passphrase would live on in conflict copies of the volume file, so they are merged and removed.
    /// If their slots differ, `disputed` must say how.
    pub fn change_passphrase(
        &self,
        passphrase: &Secret,
        cost: Cost,
        disputed: Option<Disputed>,
    ) -> Result<usize> {
        let Self { volume, versions, key, way_in } = self;
        let (id, fingerprint) = (&versions.main.id, key.fingerprint());
        refuse_taken(&versions.slots, id, passphrase, Some(key))?;
        let own: Vec<_> = versions.passphrase_slots().filter(|slot| slot.key == fingerprint).collect();
        let mut old = Vec::new();
        for &slot in &own {
            if match way_in {
                Some((secret, opened)) => slot == *opened || slot.open(id, secret)?.is_some(),
                None => own.len() == 1,
            } {
                old.push(slot);
            }
        }
        // From the file as it is under the lock, so that another's change since is kept.
        self.revise_with_slot(key, passphrase, cost, |now, new| {
            now.check(&volume.places, disputed)?;
            if !old.iter().all(|&old| now.slots.iter().any(|slot| slot.passphrase() == Some(old))) {
                let message = format!("the passphrase of {} was changed meanwhile", volume.path().display());
                return Err(Error::refused(message, "try again, with the current passphrase"));
            }
            let mut document = now.merged(key, disputed);
            document.slots.retain(|slot| !slot.passphrase().is_some_and(|slot| old.contains(&slot)));
            document.slots.insert(0, new);
            Ok(document)
        })?;
        Ok(old.len())
    }

    /// Lets each public key open this key, in one write, and gives the ids. One that has a slot of this key already gets it anew.
    pub fn add_recipients(&self, recipients: &[Recipient]) -> Result<Vec<String>> {
        if self.volume.places.keepers(&self.versions.main).is_empty() {
            return Err(takes_no_identity());
        }
        let slot = |recipient| Slot::for_recipient(&self.versions.main.id, &self.key, recipient);
        let slots: Vec<_> = recipients.iter().map(slot).collect::<Result<_>>()?;
        let ids = slots.iter().map(|slot| slot.id().to_owned()).collect();
        let whose = |slot: &Slot| slot.recipient().map(|slot| slot.recipient.clone());
        self.revise_keys(|document| {
            for new in slots {
                let is_same = |old: &mut Slot| whose(old) == whose(&new);
                let mut keys =
                    document.slots.extract_if(.., is_same).filter_map(|old| old.key()).collect::<Vec<_>>();
                keys.retain(|&key| key != self.fingerprint() && document.has_key(key));
                if let Some(key) = keys.first() {
                    let message = format!("that recipient already opens the key {key}");
                    return Err(Error::refused(message, "link the keys with `plyfs chain add`"));
                }
                document.slots.push(new);
            }
            Ok(())
        })?;
        Ok(ids)
    }

    /// Removes the slot `id`, unless it is the last of its key. Whoever has copied the key keeps it.
    pub fn remove_slot(&self, id: &str) -> Result<()> {
        let held: Vec<_> = self.keys().iter().map(Key::fingerprint).collect();
        self.revise_keys(|document| {
            let mut removed = document.slots.iter().filter(|slot| slot.is_called(id)).filter_map(Slot::key);
            if let Some(key) = removed.find(|&key| !held.contains(&key) && document.has_key(key)) {
                let message = format!("the slot {id} belongs to another key, {key}");
                return Err(Error::refused(message, "give a secret of that key"));
            }
            without(&document.slots, id).map(|slots| document.slots = slots)
        })
    }
}

/// A slot that is damaged or unknown does not count as another way in.
fn without(slots: &[Slot], id: &str) -> Result<Vec<Slot>> {
    let refuse = |message: String, hint| Err(Error::refused(message, hint));
    let (removed, kept): (Vec<_>, Vec<_>) = slots.iter().cloned().partition(|slot| slot.is_called(id));
    let is_last = |key| !kept.iter().any(|slot| slot.key() == Some(key));
    if removed.is_empty() {
        return refuse(format!("the volume has no slot {id}"), "`plyfs slot list` shows its slots");
    }
    if kept.is_empty() || removed.iter().filter_map(Slot::key).any(is_last) {
        return refuse(
            format!("{id} is the last slot of its key"),
            "add another first, with `plyfs slot add`",
        );
    }
    Ok(kept)
}
