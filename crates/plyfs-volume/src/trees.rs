//! The trees in a volume's object stores, while it is in use.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use plyfs_core::{Access, Ply};
use plyfs_crypto::Fingerprint;
use plyfs_objects::store::{Area, Cached, Name, Url};
use plyfs_objects::{Objects, Options, Store};

use crate::heads::Heads;
use crate::places::Places;
use crate::remote::Remote;
use crate::remotes::Purpose;
use crate::watchdog::{self, PATIENCE};
use crate::{Error, Result};

/// How a volume's object stores are used. By default nothing is kept on the local disk.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ObjectOptions {
    /// A folder in which to keep what is read, and the most bytes that each store may keep there.
    pub cache: Option<(PathBuf, u64)>,
    /// A file that remembers the newest commit of each store, so that an older state is refused.
    pub remember: Option<PathBuf>,
    /// Whether to delete what crashes have left and, in a lone store, to go on from the last whole state.
    pub salvage: bool,
}

#[derive(Default)]
pub(crate) struct Trees {
    options: ObjectOptions,
    heads: Option<Heads>,
    /// A tree stays open while its group does without it, since it may hold what is not sent yet.
    open: Mutex<BTreeMap<String, (Fingerprint, Arc<Objects>)>>,
    /// Why a tree could not be opened.
    failures: Mutex<BTreeMap<String, Error>>,
    /// The damage that made a lone store go on from an earlier state.
    pub(crate) salvaged: OnceLock<String>,
    /// Each is held while the tree of that name is opened.
    opening: Mutex<BTreeMap<String, Arc<Mutex<()>>>>,
    /// It is set under the lock on `open`.
    closed: AtomicBool,
}

impl Trees {
    pub(crate) fn new(options: &ObjectOptions) -> Result<Self> {
        let heads = options.remember.as_deref().map(Heads::read).transpose()?;
        Ok(Self { options: options.clone(), heads, ..Self::default() })
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Objects>> {
        Some(self.open.lock().get(name)?.1.clone())
    }

    pub(crate) fn failures(&self) -> Vec<Error> {
        self.failures.lock().values().cloned().collect()
    }

    /// The trees that are open and `wanted`. Asking one whose disk hangs may hang too.
    fn some(&self, wanted: impl Fn(&str) -> bool) -> Vec<(Fingerprint, Arc<Objects>)> {
        self.open.lock().iter().filter(|(name, _)| wanted(name)).map(|(_, open)| open.clone()).collect()
    }

    pub(crate) fn unsent(&self, wanted: impl Fn(&str) -> bool) -> u64 {
        self.some(wanted).iter().map(|(_, tree)| tree.status().unsent).sum()
    }

    /// The tree of the store `name`. If it is not `alone`, a group can do without it.
    pub(crate) fn connect(
        &self,
        places: &Places,
        (name, url): (&str, &Url),
        access: Access,
        alone: bool,
    ) -> Result<Arc<Objects>> {
        // First, since the tree itself cannot be asked while its disk hangs.
        if !alone {
            let (remote, _) = places.visit(name, url, Purpose::Look)?;
            // A frozen disk still reads. Loading a tree may rightly take long, so it has no deadline of its own.
            if access == Access::Write && url.local_path().is_some() {
                remote
                    .store
                    .delete(&Name(rand::random(), Area::Flat))
                    .map_err(|error| remote.failed("write to", &error))?;
            }
        }
        let is_well = |tree: &Arc<Objects>| alone || tree.status().trouble.is_none() || tree.settle().is_ok();
        if let Some(tree) = self.get(name).filter(is_well) {
            return Ok(tree);
        }
        let opening = self.opening.lock().entry(name.into()).or_default().clone();
        let (_opening, closed) = (opening.lock(), || Error::refused("the volume is closed", "open it again"));
        if self.closed.load(Ordering::Relaxed) {
            return Err(closed());
        }
        self.disconnect(name);
        let open = |remote: Remote| match self.open_tree(&remote, access, alone) {
            Ok(tree) => Ok((remote.key.fingerprint(), tree)),
            Err(error) => Err(remote.failed("open", &error)),
        };
        let opened = places.remote(name, url, Purpose::Use).and_then(open);
        let (key, tree) =
            opened.inspect_err(|error| _ = self.failures.lock().insert(name.into(), error.clone()))?;
        let mut open = self.open.lock();
        if self.closed.load(Ordering::Relaxed) {
            drop(open);
            return Err(closed());
        }
        open.insert(name.into(), (key, tree.clone()));
        Ok(tree)
    }

    fn open_tree(&self, remote: &Remote, access: Access, alone: bool) -> plyfs_core::Result<Arc<Objects>> {
        let fingerprint = remote.key.fingerprint();
        let open = |access, salvage| {
            let mut options = Options::default();
            (options.access, options.salvage) = (access, salvage);
            options.remembered = self.heads.as_ref().and_then(|heads| heads.get(fingerprint));
            if let Some((folder, size)) = &self.options.cache {
                let cached = Cached::new(remote.store.clone(), folder.join(fingerprint.to_string()), *size)?;
                options.cache = Some(Arc::new(cached) as Arc<dyn Store>);
            }
            Objects::open(remote.store.clone(), &remote.key, options)
        };
        match self.options.salvage.then(|| open(Access::Read, false)) {
            // A member that went back to an older state would still pass for current in its group.
            Some(Err(error)) if !alone || !error.is_damage() => Err(error),
            Some(Err(damage)) => open(access, true).inspect(|_| {
                self.salvaged.get_or_init(|| format!("{}: {damage}", remote.url));
            }),
            _ => open(access, self.options.salvage),
        }
    }

    /// Lets go of a store, whatever it has not sent.
    pub(crate) fn disconnect(&self, name: &str) {
        self.failures.lock().remove(name);
        let tree = self.open.lock().remove(name);
        tree.into_iter().for_each(|(_, tree)| abandon(tree, PATIENCE));
    }

    /// Closes all. `patience` gives how long to wait for a store that the volume can do without, and `None` for any
    /// other, whose failure is returned.
    pub(crate) fn close(&self, patience: impl Fn(&str) -> Option<Duration>) -> plyfs_core::Result<()> {
        let open = {
            let open = self.open.lock();
            self.closed.store(true, Ordering::Relaxed);
            open.clone()
        };
        let close = |(name, (_, tree)): (String, (_, Arc<Objects>))| match patience(&name) {
            None => tree.close(),
            Some(patience) => {
                abandon(tree, patience);
                Ok(())
            }
        };
        open.into_iter().map(close).fold(Ok(()), Result::and)
    }

    pub(crate) fn remembers(&self) -> bool {
        self.heads.is_some()
    }

    pub(crate) fn remember(&self, wanted: impl Fn(&str) -> bool) -> Result<()> {
        let Some(heads) = &self.heads else { return Ok(()) };
        let now: Vec<_> = self.some(wanted).iter().map(|(key, tree)| (*key, tree.status().head)).collect();
        heads.update(&now)
    }
}

/// Closes a tree, but does not wait for a store that is in trouble.
fn abandon(tree: Arc<Objects>, patience: Duration) {
    watchdog::aside(patience, move || {
        let is_well = tree.status().trouble.is_none();
        let close =
            move || tree.close().unwrap_or_else(|error| log::warn!("a store was not closed: {error}"));
        if is_well { close() } else { drop(std::thread::Builder::new().spawn(close)) }
    });
}
