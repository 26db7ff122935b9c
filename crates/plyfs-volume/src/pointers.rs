//! Keeping a pointer for each passphrase slot in each object store, so that any of their URLs opens the volume.
//!
//! A pointer can only be made while its passphrase is at hand. So a store that is new, or was away when a passphrase
//! was set, gets that one's pointer when it is next used to write.

use plyfs_crypto::Key;
use plyfs_objects::door::Door;
use plyfs_objects::rekey;
use plyfs_objects::store::Url;

use crate::copies::Versions;
use crate::document::Document;
use crate::editions::Editions;
use crate::places::Places;
use crate::record::Record;
use crate::remote::Remote;
use crate::remotes::Purpose;
use crate::slot::Slot;
use crate::{Error, ErrorKind, Result, Secret, Stack, Unlocked, Volume};

pub(crate) fn door<'a>(remote: &Remote, passphrase: &'a Secret) -> Door<'a> {
    Door::new(remote.store.clone(), passphrase.expose().as_bytes())
}

/// Fails if a rewrite has given up the keys that `stack` has in that store, so that nothing may lead to them again.
pub(crate) fn refuse_retired(remote: &Remote, stack: &Stack, stack_key: &Key) -> Result<()> {
    let Some(tree) = stack.tree_of(&remote.name) else { return Ok(()) };
    let key = rekey::member_key(tree.name, &Remote::tree_key(tree.name, stack_key), &remote.name);
    if rekey::is_retired(remote.store.clone(), &key).map_err(|error| remote.failed("read", &error))? {
        let message = format!("the volume in {} has a new key or format", remote.url);
        return Err(Error::refused(message, "open it by that URL, with its new passphrase if it has one"));
    }
    Ok(())
}

/// Leads the passphrase of `slot` to `key` in each object store that is there. Goes on past one that fails.
pub(crate) fn point(
    places: &Places,
    document: &Document,
    slot: &Slot,
    passphrase: &Secret,
    key: &Key,
) -> Result<()> {
    let Some(cost) = slot.passphrase().map(|slot| slot.cost) else { return Ok(()) };
    let point = |(remote, record): (Remote, Option<Record>)| {
        let mut record = record.unwrap_or_else(|| Record::new(&remote.name, &places.origin, document));
        if remote.has_sound_pointer(&record, slot.id()) {
            return Ok(());
        }
        if let Some(stack_key) = places.remotes.stack_key.get() {
            refuse_retired(&remote, &document.stack, stack_key)?;
        }
        remote.point(&mut record, &mut door(&remote, passphrase), (slot.id(), cost), key)
    };
    places.remote_keepers(document).into_iter().map(point).fold(Ok(()), Result::and)
}

impl Unlocked<'_> {
    /// Lets the passphrase that was given open the volume by each of its URLs: a store may be new, have been away
    /// when the passphrase was set, or have lost an object.
    pub fn mend_pointers(&self) -> Result<()> {
        let Some((passphrase, opened)) = &self.way_in else { return Ok(()) };
        let Some(now) = self.volume.current() else { return Ok(()) };
        let slot = now.slots.iter().find(|slot| slot.passphrase() == Some(opened));
        slot.map_or(Ok(()), |slot| point(&self.volume.places, &now.main, slot, passphrase, &self.key))
    }

    /// Takes the pointers and the record from a former store, or an old passphrase would live on there.
    pub(crate) fn release_remote(&self, url: &Url) -> Result<()> {
        let (places, stack_key) = (&self.volume.places, self.versions.stack_key(&self.key)?);
        let now = self.volume.current().unwrap_or_else(|| self.versions.clone()).main;
        let mut names = Remote::search(url, &places.remotes.open(url, Purpose::Look)?, &stack_key)?;
        names.retain(|name| now.stack.layer(name).is_err());
        if names.is_empty() {
            let message = format!("{url} holds no former store of the volume");
            return Err(Error::new(ErrorKind::NotFound, message, "`plyfs check --json` shows its stores"));
        }
        let records: Vec<_> =
            places.remote_keepers(&now).into_iter().filter_map(|(_, record)| record).collect();
        let is_stranded = |slot: &&Slot| records.iter().all(|record| record.receipts(slot.id()).is_empty());
        for name in names {
            let former = places.remote_at(&name, url, Purpose::Look)?;
            let record = former.read()?.filter(|_| places.keepers(&now).is_empty());
            let is_there =
                |slot: &&Slot| record.as_ref().is_some_and(|record| !record.receipts(slot.id()).is_empty());
            if let Some(slot) = now.slots.iter().filter(is_there).find(is_stranded) {
                let message =
                    format!("{url} still leads to the volume, as the only way in for the slot {}", slot.id());
                let hint =
                    "mount by that URL once with that slot's passphrase, then run `plyfs store remove` on it";
                return Err(Error::refused(message, hint));
            }
            former.release()?;
        }
        Ok(())
    }
}

impl Volume {
    /// The newest volume file as it is now, once a key has vouched for the stack.
    pub(crate) fn current(&self) -> Option<Versions> {
        let (places, stack_key) = (&self.places, self.places.remotes.stack_key.get()?);
        let known = &self.editions().trusted(places, stack_key).ok()?.main;
        Some(Editions::again(places, known).ok()?.trusted(places, stack_key).ok()?.clone())
    }

    /// What is amiss with the ways in by the volume's URLs, once it has been unlocked. None of it is a loss yet.
    pub fn url_notices(&self) -> Vec<String> {
        let Some(now) = self.current() else { return Vec::new() };
        let notices = |visit: Result<(Remote, Option<Record>)>| {
            let (remote, record) = match visit {
                Ok(found) => found,
                Err(error) => {
                    return vec![format!("{error}; it keeps its passphrases until a mount finds it")];
                }
            };
            let url = &remote.url;
            let Some(record) = record.filter(|record| record.is_current(&record.origin, &now.main)) else {
                return vec![format!(
                    "the volume file in {url} is out of date or damaged; a mount renews it"
                )];
            };
            let notice = |slot: &Slot| {
                let what = match record.receipts(slot.id())[..] {
                    [] => "has no pointer",
                    _ if remote.has_sound_pointer(&record, slot.id()) => return None,
                    _ => "has lost a copy of the salt or of the pointer",
                };
                Some(format!(
                    "{url} {what} for the slot {}; a mount with its passphrase mends that",
                    slot.id()
                ))
            };
            now.slots.iter().filter(|slot| slot.passphrase().is_some()).filter_map(notice).collect()
        };
        self.places.visit_all(&now.main).into_iter().flat_map(notices).chain(now.record_notice()).collect()
    }
}
