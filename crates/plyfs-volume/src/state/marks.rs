//! The files and folders that are kept for offline use: their list, and keeping their content in the cache.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io};

use parking_lot::Mutex;
use plyfs_core::{Errno, Error, Result};
use plyfs_crypto::Key;
use plyfs_objects::store::{Cached, Memory, Name, Put, WHOLE};
use plyfs_objects::{Objects, Store, Vault};

use super::chore::Chore;
use crate::paths::replace_durably;

type Ranges = Vec<(Name, Range<usize>)>;

/// A file that holds a note of a [`Vault`]: each path from the top of the tree, and a zero after it.
pub(super) struct List {
    file: PathBuf,
    key: Key,
}

impl List {
    pub(super) fn new(file: PathBuf, tree_key: &Key) -> Self {
        Self { file, key: tree_key.subkey("offline list") }
    }

    fn failed(&self, why: impl std::fmt::Display) -> Error {
        Error::new(Errno::IO, format!("cannot use the list in {}: {why}", self.file.display()))
    }

    pub(super) fn paths(&self) -> Result<BTreeSet<PathBuf>> {
        let sealed = match fs::read(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeSet::new()),
            read => read.map_err(|error| self.failed(error))?,
        };
        let store = Arc::new(Memory::default());
        let vault = Vault::new(store.clone(), &self.key);
        store.put(&vault.note_name(0), &sealed, Put::New)?;
        let body = vault.note(0).ok().flatten().ok_or_else(|| self.failed("it is damaged; delete it"))?;
        let paths = body.split_inclusive(|&byte| byte == 0).filter_map(|path| path.strip_suffix(&[0]));
        Ok(paths.map(|path| OsStr::from_bytes(path).into()).collect())
    }

    pub(super) fn save(&self, paths: &BTreeSet<PathBuf>) -> Result<()> {
        let body: Vec<_> =
            paths.iter().flat_map(|path| [path.as_os_str().as_bytes(), &[0]].concat()).collect();
        let store = Arc::new(Memory::default());
        let vault = Vault::new(store.clone(), &self.key);
        vault.put_note(0, &body, Put::New)?;
        let sealed = store.get(&vault.note_name(0), WHOLE)?;
        let saved =
            if paths.is_empty() { fs::remove_file(&self.file) } else { replace_durably(&self.file, &sealed) };
        saved.map_err(|error| self.failed(error))
    }
}

pub(crate) struct Marks {
    list: List,
    cache: Arc<Cached<Arc<dyn Store>>>,
    pub(super) chore: Arc<Chore>,
    /// Counts the changes of the list, since each ends the fetching that is under way.
    edition: Mutex<u64>,
    fetching: Mutex<()>,
    left: AtomicU64,
}

/// What the tree needs for a path. `None` if it has no such path.
fn content(tree: &Objects, path: &Path) -> Result<Option<Ranges>> {
    match tree.content_of(Some(path).filter(|path| !path.as_os_str().is_empty())) {
        Err(error) if error.is(Errno::NOENT) || error.is(Errno::NOTDIR) => Ok(None),
        content => content.map(Some),
    }
}

impl Marks {
    pub(super) fn new(file: PathBuf, tree_key: &Key, cache: Arc<Cached<Arc<dyn Store>>>) -> Self {
        let (chore, edition, fetching, left) = Default::default();
        Self { list: List::new(file, tree_key), cache, chore, edition, fetching, left }
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.list.file.exists()
    }

    /// Adds a path or takes it away. Says whether that has changed the list.
    pub(crate) fn set(&self, path: &Path, is_marked: bool) -> Result<bool> {
        let (mut edition, mut paths) = (self.edition.lock(), self.list.paths()?);
        if !(if is_marked { paths.insert(path.into()) } else { paths.remove(path) }) {
            return Ok(false);
        }
        self.list.save(&paths)?;
        *edition += 1;
        self.chore.wake();
        Ok(true)
    }

    /// Each path with the bytes that the cache lacks of it, unless the tree no longer has that path.
    pub(crate) fn list(&self, tree: &Objects) -> Result<Vec<(PathBuf, Option<u64>)>> {
        self.cache.rescan();
        let report =
            |path: PathBuf| content(tree, &path).map(|all| (path, all.map(|all| self.cache.lacks(&all))));
        self.list.paths()?.into_iter().map(report).collect()
    }

    /// The bytes that are still to be fetched, while that is under way.
    pub(crate) fn left(&self) -> u64 {
        self.left.load(Ordering::Relaxed)
    }

    /// Pins what the cache has of the paths, and nothing else.
    pub(crate) fn pin(&self, tree: &Objects) -> Result<Ranges> {
        let contents =
            self.list.paths()?.iter().map(|path| content(tree, path)).collect::<Result<Vec<_>>>()?;
        let wanted: Vec<_> = contents.into_iter().flatten().flatten().collect();
        self.cache.pin(&wanted);
        Ok(wanted)
    }

    /// Fetches the rest too. It is `thorough` if it first looks whether the cache has been cleared.
    pub(crate) fn fetch(&self, tree: &Objects, is_thorough: bool) -> Result<()> {
        let _alone = self.fetching.lock();
        if is_thorough && !self.is_empty() {
            self.cache.rescan();
        }
        loop {
            let edition = *self.edition.lock();
            let go_on = |left| {
                self.left.store(left, Ordering::Relaxed);
                *self.edition.lock() == edition && !self.chore.is_stopped()
            };
            let fetched = self.pin(tree).and_then(|wanted| self.cache.fetch(&wanted, &go_on));
            self.left.store(0, Ordering::Relaxed);
            if self.chore.is_stopped() {
                return Err(Error::new(Errno::CANCELED, "the volume was closed"));
            }
            if *self.edition.lock() == edition {
                return fetched;
            }
        }
    }
}
