//! Finding a volume by a store's URL and a secret.

use std::sync::Arc;

use plyfs_crypto::{Key, NotRecoveryKey};
use plyfs_objects::Store;
use plyfs_objects::door::Door;
use plyfs_objects::store::Url;

use crate::document::Document;
use crate::editions::Editions;
use crate::places::Places;
use crate::record::Record;
use crate::remote::{Remote, follow};
use crate::remotes::{Purpose, Remotes};
use crate::secret::not_recovery_key;
use crate::state::entrances::{self, Recorder};
use crate::vacancy::refuse_strangers;
use crate::{Error, ErrorKind, RecoveryKey, Result, Secret, Stack, Volume};

/// A passphrase that has been stretched once already, with its key and the ids that its slot may have.
pub(crate) struct Entry {
    pub(crate) secret: Secret,
    pub(crate) key: Key,
    pub(crate) slots: Vec<String>,
}

/// An object store that has been opened, but in which no volume is chosen yet.
pub struct Entrance {
    url: Url,
    store: Arc<dyn Store>,
    remotes: Remotes,
}

/// The same words whether the store is empty or full of other volumes.
pub(crate) fn no_volume(url: &Url) -> Error {
    Error::new(
        ErrorKind::WrongSecret,
        format!("wrong passphrase for {url}, or there is no such volume"),
        "try again, and check the URL; if the passphrase is forgotten, run `plyfs recover` with the recovery key",
    )
}

pub(crate) fn takes_no_identity() -> Error {
    let message = "a public key cannot open a volume by its URL: whoever knew the key could find the volume";
    Error::refused(message, "use a passphrase, or make the volume with a folder as VOLUME")
}

impl Entrance {
    /// Opens the store, with credentials from the environment. It needs no secret.
    pub fn new(url: &Url) -> Result<Self> {
        let remotes = Remotes::default();
        Ok(Self { url: url.clone(), store: remotes.open(url, Purpose::Use)?, remotes })
    }

    /// The volume that a passphrase or a recovery key opens in this store. While the store is away, only a volume that
    /// this device has used is found.
    pub fn enter(self, secret: &Secret) -> Result<Volume> {
        if secret.1.is_some() {
            return Err(takes_no_identity());
        }
        let (folders, recorder) = (self.remotes.folders(), Arc::new(Recorder::new(self.store.clone())));
        let found = match self.find(&(recorder.clone() as _), secret) {
            Err(error) if self.store.is_away() => {
                let kept = entrances::stand_ins(&folders, &self.url);
                let hint = "this device has not used a volume there with that passphrase; try again, or check the network";
                let error = if kept.is_empty() { error } else { error.with_hint(hint) };
                kept.iter().find_map(|store| self.find(store, secret).ok()).ok_or(error)
            }
            found => found.inspect_err(|error| {
                if error.kind() == ErrorKind::WrongSecret {
                    recorder.drop_absent(&folders, &self.url);
                }
            }),
        };
        let (key, record, entry) = found?;
        self.volume(&key, record, entry)
    }

    /// Looks in `store`, which is the real one or this device's copy of the way in.
    fn find(&self, store: &Arc<dyn Store>, secret: &Secret) -> Result<(Key, Record, Option<Entry>)> {
        let recovery = Key::from_recovery(secret.expose());
        if let Ok(key) = &recovery
            && let Some(record) = self.search(store, key)?
        {
            return Ok((key.clone(), record, None));
        }
        let found = Door::new(store.clone(), secret.expose().as_bytes()).find();
        let found = found.map_err(|error| match Error::store("open", &self.url, &error) {
            failure if error.is_damage() => failure.with_hint(RECOVER),
            failure => failure,
        })?;
        let Some((pointer, (key, stack_key, name))) =
            found.as_ref().and_then(|found| Some((found, follow(found)?)))
        else {
            return Err(match recovery {
                Err(why @ NotRecoveryKey::Mistyped) => not_recovery_key(why),
                _ => no_volume(&self.url),
            });
        };
        let record = self.remote(store, name, &stack_key).read_for(pointer)?.ok_or_else(|| {
            let message = format!("the volume's record in {} is damaged or lost", self.url);
            Error::new(ErrorKind::DamagedStore, message, RECOVER)
        })?;
        let own = record.pointers.iter().filter(|(_, receipt)| receipt.is_for(pointer));
        let slots = own.map(|(slot, _)| slot.clone()).collect();
        Ok((key.clone(), record, Some(Entry { secret: secret.clone(), key, slots })))
    }

    /// The volume that a recovery key opens in this store.
    pub fn recover(self, key: &RecoveryKey) -> Result<Volume> {
        let record = self.search(&self.store, &key.0)?.ok_or_else(|| no_volume(&self.url))?;
        self.volume(&key.0, record, None)
    }

    fn remote(&self, store: &Arc<dyn Store>, name: &str, stack_key: &Key) -> Remote {
        Remote::new(name, &self.url, store.clone(), stack_key, &self.remotes.listed)
    }

    /// The record of the volume of `key`, which needs neither salt nor pointer.
    fn search(&self, store: &Arc<dyn Store>, key: &Key) -> Result<Option<Record>> {
        let (mut records, stack_key) = (Vec::new(), &Document::first_stack_key(key));
        for name in Remote::search(&self.url, store, stack_key)? {
            records.extend(self.remote(store, &name, stack_key).read_everywhere()?);
        }
        let is_named = |record: &Record| record.document.stack.layer(&record.name).is_ok();
        if let Some(best) =
            records.into_iter().max_by_key(|record| (record.document.revision, is_named(record)))
        {
            return Ok(Some(best));
        }
        // The tree of the usual stack can be found with no record.
        let (stack, name) = (Stack::objects(&self.url), Stack::LONE_STORE);
        let assumed = || Record::new(name, "".as_ref(), &Document::new(key, stack));
        Ok(self.remote(store, name, stack_key).has_tree()?.then(assumed))
    }

    fn volume(self, key: &Key, record: Record, entry: Option<Entry>) -> Result<Volume> {
        let versions = record.versions(&self.url);
        let stack_key = versions.stack_key(key)?;
        self.remotes.stack_key.get_or_init(|| stack_key);
        let places = Arc::new(Places::at_url(self.url, &record.name, record.origin, self.remotes));
        let editions = Editions::gather(&places, &record.document, Some(versions));
        Ok(Volume::new(places, editions, entry))
    }
}

const RECOVER: &str = "run `plyfs recover` with the recovery key, or name another of the volume's stores";

/// Adds about `amount` bytes of objects that belong to no volume, and tells `progress` of each. It makes the
/// store's folder if need be.
pub fn add_chaff(url: &Url, amount: u64, progress: &(dyn Fn(u64) + Sync)) -> Result<()> {
    refuse_strangers(url)?;
    let store = Remotes::default().open(url, Purpose::Make)?;
    if store.space().is_some_and(|space| space.available < amount) {
        let message = format!("{url} has no room for that much chaff");
        return Err(Error::refused(message, "give a smaller --size"));
    }
    plyfs_objects::add_chaff(&*store, amount, progress).map_err(|error| Error::store("write to", url, &error))
}
