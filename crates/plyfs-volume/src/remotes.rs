//! Reaching a volume's object stores.
//!
//! Opening a URL sends credentials, so none is opened but the one that the user named, and those in a stack that a
//! key has vouched for.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::Builder;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use plyfs_crypto::Key;
use plyfs_objects::Store;
use plyfs_objects::store::{Settings, Url, check_faithful};

use crate::document::Document;
use crate::places::Places;
use crate::record::{Listings, Record};
use crate::remote::Remote;
use crate::state::{Folders, entrances};
use crate::vacancy::refuse_strangers;
use crate::watched_store::WatchedStore;
use crate::{Error, ErrorKind, Result};

/// How long a store is tried that the volume may do without, and how long it is then left in peace.
const BRIEF: Duration = Duration::from_secs(5);
/// How long such a store is passed over when only its copy of the volume file is wanted.
const PASSED_OVER: Duration = Duration::from_secs(30);

pub(crate) fn needs_key(place: &dyn std::fmt::Display) -> Error {
    let message = format!("{place} shows nothing without a key, so the volume cannot be mounted locked");
    Error::refused(message, "mount it with its passphrase")
}

/// What a store is opened for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// To see whether it is there.
    Look,
    Use,
    /// The same, and its folder is made if need be.
    Make,
}

#[derive(Default)]
pub(crate) struct Remotes {
    /// Unset until a key has vouched for the stack.
    pub(crate) stack_key: OnceLock<Key>,
    pub(crate) listed: Listings,
    /// Unset until the volume is put to use, and it is known what its mount will hide.
    pub(crate) folders: Mutex<Option<Arc<Folders>>>,
    open: Mutex<BTreeMap<(String, bool), Arc<dyn Store>>>,
    away: Mutex<BTreeMap<String, (Instant, Error)>>,
    expendable: Mutex<BTreeMap<String, Arc<AtomicBool>>>,
}

impl Remotes {
    /// Where this device keeps its state and its cache.
    pub(crate) fn folders(&self) -> Arc<Folders> {
        self.folders.lock().clone().unwrap_or_else(|| Arc::new(Folders::locate(&[], None)))
    }

    /// Says whether the volume can do without a server, which is then given up soon if it is dead.
    pub(crate) fn set_expendable(&self, url: &Url, is_expendable: bool) {
        self.expendable(url).store(is_expendable, Ordering::Relaxed);
    }

    fn expendable(&self, url: &Url) -> Arc<AtomicBool> {
        self.expendable.lock().entry(url.to_string()).or_default().clone()
    }

    fn lately_away(&self, url: &Url, time: Duration) -> Result<()> {
        let away = self.away.lock().get(&url.to_string()).cloned();
        away.filter(|(since, _)| since.elapsed() < time).map_or(Ok(()), |(_, error)| Err(error))
    }

    pub(crate) fn open(&self, url: &Url, purpose: Purpose) -> Result<Arc<dyn Store>> {
        let key = (url.to_string(), purpose == Purpose::Look);
        if let Some(store) = self.open.lock().get(&key).filter(|_| purpose != Purpose::Make) {
            return Ok(store.clone());
        }
        let open = |mut settings: Settings| {
            settings.create = purpose == Purpose::Make;
            settings.patience = if key.1 { settings.patience.min(BRIEF) } else { settings.patience };
            settings.is_expendable = self.expendable(url);
            let own = url.clone();
            match url.local_path().filter(|_| key.1) {
                Some(folder) => WatchedStore::open(folder, move || own.open(&settings)),
                None => url.open(&settings),
            }
        };
        let store = Settings::from_env().and_then(open).map_err(|error| Error::store("open", url, &error))?;
        // A folder is found afresh each time: its disk may have come back, and must not be kept busy.
        if url.local_path().is_none() {
            self.open.lock().insert(key, store.clone());
        }
        Ok(store)
    }

    /// Makes a store if need be, and tries whether it can be entrusted with a volume.
    pub(crate) fn admit(&self, url: &Url) -> Result<()> {
        refuse_strangers(url)?;
        check_faithful(&*self.open(url, Purpose::Make)?).map_err(|error| Error::store("use", url, &error))
    }
}

impl Places {
    /// Where the store `name` is looked for.
    pub(crate) fn url_of(&self, name: &str, declared: &Url) -> Url {
        match &self.url {
            Some(named) if self.own.as_deref() == Some(name) => named.clone(),
            _ => declared.absolute(&self.origin).unwrap_or_else(|_| declared.clone()),
        }
    }

    /// The store `name` of a stack that a key has vouched for.
    pub(crate) fn remote(&self, name: &str, declared: &Url, purpose: Purpose) -> Result<Remote> {
        self.remote_at(name, &self.url_of(name, declared), purpose)
    }

    pub(crate) fn remote_at(&self, name: &str, url: &Url, purpose: Purpose) -> Result<Remote> {
        let stack_key = self.remotes.stack_key.get().ok_or_else(|| needs_key(url))?;
        Ok(Remote::new(name, url, self.remotes.open(url, purpose)?, stack_key, &self.remotes.listed))
    }

    /// The same, with its record unless that is lost, if it answers and holds the volume.
    pub(crate) fn visit(
        &self,
        name: &str,
        declared: &Url,
        purpose: Purpose,
    ) -> Result<(Remote, Option<Record>)> {
        let url = self.url_of(name, declared);
        self.remotes.lately_away(&url, BRIEF)?;
        let start = Instant::now();
        let visit = || {
            let remote = self.remote_at(name, &url, purpose)?;
            let record = remote.read()?;
            if record.is_none() && !remote.has_tree()? {
                let message = format!("{url} holds none of the volume");
                return Err(Error::new(ErrorKind::NotFound, message, "check the URL and the credentials"));
            }
            self.remotes.away.lock().remove(&url.to_string());
            if let Some((record, stack_key)) = record.as_ref().zip(self.remotes.stack_key.get()) {
                entrances::follow(self, &remote, record, stack_key);
            }
            Ok((remote, record))
        };
        visit().inspect_err(|error| {
            // Opening a volume visits each store several times, and should wait for a dead one only once.
            if start.elapsed() > BRIEF / 10 {
                self.remotes.away.lock().insert(url.to_string(), (Instant::now(), error.clone()));
            }
        })
    }

    /// Visits each object store of `document`; or none, unless the key has vouched for it.
    pub(crate) fn visit_all(&self, document: &Document) -> Vec<Result<(Remote, Option<Record>)>> {
        let is_vouched = || self.remotes.stack_key.get().is_some_and(|key| document.is_authentic(key));
        let is_all = self.url.is_some() && document.stack.top().stores().len() == 1;
        let purpose = if is_all { Purpose::Use } else { Purpose::Look };
        let urls = document.stack.urls().filter(|(name, _)| is_vouched() && !self.is_ejected(name));
        let visit = |(name, url)| {
            self.remotes.lately_away(&self.url_of(name, url), if is_all { BRIEF } else { PASSED_OVER })?;
            self.visit(name, url, purpose)
        };
        // Side by side, since each server that is dead takes seconds.
        let (urls, visit): (Vec<_>, _) = (urls.collect(), &visit);
        let has_servers = urls.iter().filter(|(_, url)| url.local_path().is_none()).count() > 1;
        std::thread::scope(|scope| {
            let start = |&store| {
                has_servers.then(|| Builder::new().spawn_scoped(scope, move || visit(store)).ok())?
            };
            let threads: Vec<_> = urls.iter().map(start).collect();
            let visits = threads.into_iter().map(|thread| thread?.join().ok());
            visits.zip(&urls).map(|(done, &store)| done.unwrap_or_else(|| visit(store))).collect()
        })
    }

    /// Those that are there.
    pub(crate) fn remote_keepers(&self, document: &Document) -> Vec<(Remote, Option<Record>)> {
        self.visit_all(document).into_iter().flatten().collect()
    }

    /// As for a folder. Two URLs may name one store, which shows when a change by one appears at the other.
    pub(crate) fn refuse_remote_copy(&self, document: &Document) -> Result<()> {
        let own = document.stack.urls().find(|(name, _)| self.own.as_deref() == Some(name));
        let (Some(named), Some((name, declared))) = (&self.url, own) else { return Ok(()) };
        let declared = declared.absolute(&self.origin).unwrap_or_else(|_| declared.clone());
        if *named == declared || document.stack.top().stores().len() == 1 {
            return Ok(());
        }
        let has_record = |remote: &Remote| remote.read().is_ok_and(|record| record.is_some());
        match self.remote_at(name, &declared, Purpose::Look).ok().filter(has_record) {
            Some(store) if self.remote_at(name, named, Purpose::Look)?.is_apart_from(&store)? => {
                Err(self.is_copy(name, declared))
            }
            _ => Ok(()),
        }
    }
}
