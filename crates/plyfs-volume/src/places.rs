//! Where a volume's folders are, seen from the one that the user named.
//!
//! That one is the *home*. Relative paths start at the *origin*, the folder that was given to `init`. A home that
//! bears a store's mark is that store, wherever the stack expects it, and the mark leads to the origin. A volume
//! that is entered by a URL has no home, and its record there does as the mark.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use plyfs_crypto::Key;
use plyfs_objects::store::Url;
use plyfs_plies::folder::VOLUME_FILE;
use rustix::fs::CWD;

use crate::document::{Document, VolumeId};
use crate::eject::Seat;
use crate::home::{Home, open_folder};
use crate::mark::Mark;
use crate::remotes::Remotes;
use crate::{Error, Layer, LayerKind, Result, Stack, watchdog};

pub(crate) struct Places {
    pub(crate) home: Option<Home>,
    /// What the user named, if that was no folder.
    pub(crate) url: Option<Url>,
    /// The home's path, or the URL.
    pub(crate) name: PathBuf,
    /// Empty if the volume was made by its URL.
    pub(crate) origin: PathBuf,
    /// The store that the home says it is.
    pub(crate) own: Option<String>,
    pub(crate) remotes: Remotes,
    /// The stores that are left alone until their disks have been away.
    pub(crate) ejected: Mutex<BTreeMap<String, Seat>>,
    /// Whether a folder that hangs is given up.
    is_watched: AtomicBool,
}

impl Places {
    /// For a home that is the origin.
    pub(crate) fn at_origin(home: Home) -> Self {
        let (name, origin) = (home.path.clone(), home.path.clone());
        let (remotes, ejected, is_watched) = Default::default();
        Self { home: Some(home), url: None, name, origin, own: None, remotes, ejected, is_watched }
    }

    /// For the URL of the store `own`.
    pub(crate) fn at_url(url: Url, own: &str, origin: PathBuf, remotes: Remotes) -> Self {
        Self {
            home: None,
            name: url.to_string().into(),
            url: Some(url),
            origin,
            own: Some(own.into()),
            remotes,
            ejected: Mutex::default(),
            is_watched: AtomicBool::default(),
        }
    }

    pub(crate) fn new(home: Home, document: &Document) -> Self {
        // Near the end of a rekey, a store has its new volume file before its new mark.
        let Some(mark) = Mark::read(&home).filter(|mark| mark.id == document.id || document.had_id(&mark.id))
        else {
            return Self::at_origin(home);
        };
        // A store inside the origin shows where that is now, even if both were moved.
        let around = document.stack.folders().find(|(name, _)| *name == mark.name).and_then(|(_, path)| {
            let inner: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
            let around = home.path.ancestors().nth(inner.components().count());
            around.filter(|_| inner.is_relative() && home.path.ends_with(&inner))
        });
        Self {
            origin: around.map_or(mark.origin, Path::to_owned),
            own: Some(mark.name),
            ..Self::at_origin(home)
        }
    }

    /// The same places, for a volume with that stack key.
    pub(crate) fn under(&self, stack_key: &Key, stack: &Stack) -> Result<Self> {
        let home = self.home.as_ref().map(Home::reopen).transpose();
        let (remotes, ejected, is_watched): (Remotes, _, _) = Default::default();
        remotes.stack_key.get_or_init(|| stack_key.clone());
        let places = Self {
            home: home.map_err(|errno| Error::system("open", &self.name, errno))?,
            url: self.url.clone(),
            name: self.name.clone(),
            origin: self.origin.clone(),
            own: self.own.clone(),
            remotes,
            ejected,
            is_watched,
        };
        places.watch(stack);
        Ok(places)
    }

    /// From now on, gives up a folder that hangs, if `stack` has other stores. A lone store is waited for.
    pub(crate) fn watch(&self, stack: &Stack) {
        if stack.top().stores().len() > 1 {
            self.is_watched.store(true, Ordering::Relaxed);
            self.home.iter().for_each(|home| home.watch(true));
        }
    }

    pub(crate) fn is_home(&self, folder: &Home) -> bool {
        self.home.as_ref().is_some_and(|home| home.is(folder))
    }

    /// What messages call the volume file.
    pub(crate) fn file_path(&self) -> PathBuf {
        self.home.as_ref().map_or_else(|| self.name.join(VOLUME_FILE), Home::file_path)
    }

    /// The path or the URL at which a store is looked for.
    pub(crate) fn address(&self, store: &Layer) -> PathBuf {
        match &store.kind {
            LayerKind::Objects { url } => self.url_of(&store.name, url).to_string().into(),
            LayerKind::Folder { path } => self.path_of(&store.name, path),
            _ => PathBuf::new(),
        }
    }

    /// The folder of a store, if it is on this machine.
    pub(crate) fn local_path(&self, store: &Layer) -> Option<PathBuf> {
        match &store.kind {
            LayerKind::Objects { url } => self.url_of(&store.name, url).local_path().map(Into::into),
            LayerKind::Folder { path } => Some(self.path_of(&store.name, path)),
            _ => None,
        }
    }

    /// Where the stack expects a store.
    pub(crate) fn declared(&self, path: &Path) -> PathBuf {
        self.origin.join(path).components().collect()
    }

    /// Where the store `name` is looked for.
    pub(crate) fn path_of(&self, name: &str, path: &Path) -> PathBuf {
        let home = self.home.as_ref().filter(|_| self.own.as_deref() == Some(name));
        home.map_or_else(|| self.declared(path), |home| home.path.clone())
    }

    /// What is in the home is reached by descriptor, since the volume's own mount may cover it. But a disk
    /// that has gone and come back is only found by its path.
    pub(crate) fn open(&self, path: &Path) -> Result<Home> {
        let (start, way) = match (&self.home, path.strip_prefix(&self.name)) {
            (Some(home), Ok(inner)) if home.is_alive() => {
                (Some(home.folder.clone()), Path::new(".").join(inner))
            }
            _ => (None, path.to_owned()),
        };
        let open = move || start.map_or_else(|| open_folder(CWD, &way), |start| open_folder(start, &way));
        let is_watched = self.is_watched.load(Ordering::Relaxed);
        let folder =
            if is_watched { watchdog::run(path, open).ok_or_else(|| Error::silent(path))? } else { open() };
        let folder =
            Home::new(folder.map_err(|errno| Error::system("open", path, errno))?, path.into(), None);
        folder.watch(is_watched);
        Ok(folder)
    }

    /// The folder of a store, if that seems to be there, and not another that takes turns with it.
    pub(crate) fn present(&self, id: &VolumeId, name: &str, path: &Path) -> Option<Home> {
        let is_other = |mark: Mark| mark.id == *id && mark.name != name;
        self.any_store(id, &self.path_of(name, path))
            .filter(|folder| !Mark::read(folder).is_some_and(is_other))
    }

    /// The folder at `path`, if it seems to be one of the stores. An unmounted disk looks like an empty folder.
    fn any_store(&self, id: &VolumeId, path: &Path) -> Option<Home> {
        let folder = self.open(path).ok()?;
        let marked = || Mark::read(&folder).is_some_and(|mark| mark.id == *id);
        (self.is_home(&folder) && folder.is_alive() || marked() || folder.holds(id)).then_some(folder)
    }

    pub(crate) fn is_ejected(&self, name: &str) -> bool {
        self.ejected.lock().contains_key(name)
    }

    /// Every folder that is there and keeps a copy of the volume file, each once, the home first.
    pub(crate) fn keepers(&self, document: &Document) -> Vec<Home> {
        let attached = document.stack.folders().filter(|(name, _)| !self.is_ejected(name));
        let stores =
            attached.filter_map(|(name, path)| self.any_store(&document.id, &self.path_of(name, path)));
        let origin = self.open(&self.origin).ok().filter(|origin| origin.holds(&document.id));
        let mut keepers: Vec<Home> = Vec::new();
        let home = self.home.iter().flat_map(Home::reopen).filter(Home::is_alive);
        for folder in home.chain(origin).chain(stores) {
            if !keepers.iter().any(|known| known.is(&folder)) {
                keepers.push(folder);
            }
        }
        keepers
    }

    /// Takes the volume file from a former store, or an old passphrase would live on there. The folders that the
    /// user knows the volume by keep it.
    pub(crate) fn release(&self, folder: &Home) -> Result<()> {
        match (self.open(&self.origin).is_ok_and(|origin| origin.is(folder)), self.is_home(folder)) {
            (false, true) => Ok(()),
            (is_origin, _) => folder.edit()?.release(is_origin),
        }
    }

    /// Whether the home is the only store, which then needs no mark.
    pub(crate) fn is_all(&self, stack: &Stack) -> bool {
        stack.is_in_place() && self.origin == self.name
    }

    /// If a copy of a store took part in changes, the store itself would be behind with nothing to show it.
    pub(crate) fn refuse_copy(&self, document: &Document) -> Result<()> {
        self.refuse_remote_copy(document)?;
        let own = document.stack.folders().find(|(name, _)| self.own.as_deref() == Some(name));
        let Some((name, Ok(declared))) = own.map(|(name, path)| (name, self.open(&self.declared(path))))
        else {
            return Ok(());
        };
        let marked = Mark::read(&declared).is_some_and(|mark| mark.id == document.id && mark.name == name);
        if !marked || self.is_home(&declared) {
            Ok(())
        } else {
            Err(self.is_copy(name, declared.path.display()))
        }
    }

    pub(crate) fn is_copy(&self, name: &str, declared: impl std::fmt::Display) -> Error {
        let message =
            format!("{} is a copy of the store `{name}`, which is at {declared}", self.name.display());
        Error::refused(message, "name the store itself; a copy can only be read")
    }
}
