//! A copy of a tree's roots and history on this device, so that the tree opens while its store is away.
//!
//! Each object is a summed file named `AREA-NAME`. The folder is its own index, so several processes can share it. An
//! object is dropped only when all that the store lists in its place is here, so the copy always holds a whole state.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;
use plyfs_core::{Error, Result, Space, background};

use super::{Area, Name, Put, Reach, Role, Roles, Store, WHOLE, disk};

/// With more files than this to sync, the whole disk is synced.
const MOST_SYNCS: usize = 64;

/// When the copy is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Serving {
    /// Before the store is asked for a commit or a checkpoint, and in an outage.
    First,
    /// In an outage.
    InOutage,
    /// Never, as a check needs. It is still kept up to date.
    Never,
}

/// Keeps the roots and the history that pass through it.
pub struct Kept {
    store: Arc<dyn Store>,
    roles: Arc<dyn Roles>,
    folder: PathBuf,
    serving: Mutex<Serving>,
    unsynced: Mutex<Vec<Name>>,
    differences: Mutex<BTreeMap<Area, Difference>>,
}

/// How the copy differed from the last listing.
struct Difference {
    missing: Vec<Name>,
    obsolete: Vec<Name>,
}

impl Kept {
    /// Makes the folder if need be.
    pub fn new(
        store: Arc<dyn Store>,
        roles: Arc<dyn Roles>,
        folder: &Path,
        serving: Serving,
    ) -> Result<Self> {
        disk::make_folder(folder).map_err(Error::from).map_err(|why| {
            Error::new(why.errno(), format!("cannot keep the volume's history in {folder:?}: {why}"))
        })?;
        fs::read_dir(folder)?.flatten().for_each(|file| disk::remove_if_dead(&file));
        let (serving, unsynced, differences) = (Mutex::new(serving), Mutex::default(), Mutex::default());
        Ok(Self { store, roles, folder: folder.into(), serving, unsynced, differences })
    }

    /// Changes when the copy is read.
    pub fn serve(&self, serving: Serving) {
        *self.serving.lock() = serving;
    }

    /// Drops what the store no longer lists, once all that it does list is here. If it `may_fetch`, it sees to that.
    pub fn tidy(&self, may_fetch: bool) {
        let differences = std::mem::take(&mut *self.differences.lock());
        for Difference { missing, obsolete } in differences.into_values() {
            let fetch = |name: &Name| self.store.get(name, WHOLE).is_ok_and(|bytes| self.save(name, &bytes));
            if missing.iter().all(|name| self.path(name).exists() || may_fetch && fetch(name)) {
                self.sync();
                obsolete.iter().for_each(|name| _ = fs::remove_file(self.path(name)));
            }
        }
        self.sync();
    }

    /// Makes the copy durable. That is put off, since the store has it all, and a sync should not wait for two disks.
    pub fn sync(&self) {
        let names = std::mem::take(&mut *self.unsynced.lock());
        if names.len() > MOST_SYNCS {
            let _ = disk::open(&self.folder).map(rustix::fs::syncfs);
        } else if !names.is_empty() {
            let paths = names.iter().map(|name| self.path(name)).chain([self.folder.clone()]);
            paths.for_each(|path| _ = disk::sync(&path));
        }
    }

    fn path(&self, name: &Name) -> PathBuf {
        self.folder.join(disk::spell(name))
    }

    fn is_wanted(&self, name: &Name) -> bool {
        matches!(self.roles.role(name), Some(Role::History | Role::Root))
    }

    /// A check of a mounted volume runs in the background.
    fn serving(&self) -> Serving {
        if background::is_on() { Serving::Never } else { *self.serving.lock() }
    }

    fn stands_in(&self, error: &Error) -> bool {
        self.serving() != Serving::Never && error.is_outage()
    }

    fn load(&self, name: &Name) -> Option<Vec<u8>> {
        let (bytes, is_whole) = disk::read_summed(&self.path(name), &disk::spell(name)).ok()?;
        is_whole.then_some(bytes)
    }

    /// Says whether the object is here now.
    fn save(&self, name: &Name, bytes: &[u8]) -> bool {
        if self.load(name).is_some_and(|kept| kept == bytes) {
            return true;
        }
        let write = || -> io::Result<()> {
            let part = disk::write_part(&self.folder, &[bytes, &disk::checksum(&disk::spell(name), bytes)])?;
            part.persist(self.path(name))?;
            self.unsynced.lock().push(*name);
            Ok(())
        };
        write().inspect_err(|error| log::debug!("a part of the history is not kept: {error}")).is_ok()
    }

    fn names(&self, area: Area) -> BTreeSet<Name> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let names = files.filter_map(|file| disk::parse_spelt(file.file_name().to_str()?));
        names.filter(|name| name.1 == area && self.roles.role(name) == Some(Role::History)).collect()
    }

    fn list_in(&self, area: Area, list: impl FnOnce() -> Result<Vec<Name>>) -> Result<Vec<Name>> {
        // First, or a commit that is stored in between would count as obsolete.
        let kept = self.names(area);
        let listed = match list() {
            // The packs are not known, so the flat names are given only to a tree that keeps its history there.
            Err(error) if self.stands_in(&error) && (area == Area::Log || !kept.is_empty()) => {
                return Ok(self.names(area).into_iter().collect());
            }
            listed => listed?,
        };
        let own: Vec<_> = listed.iter().filter_map(|name| Some((*name, self.roles.role(name)?))).collect();
        // A server that has lost its disk lists nothing of the tree.
        if !own.is_empty() {
            let history = own.iter().filter(|(_, role)| *role == Role::History);
            let history: BTreeSet<_> = history.map(|(name, _)| *name).collect();
            let [missing, obsolete] = [&history - &kept, &kept - &history].map(Vec::from_iter);
            self.differences.lock().insert(area, Difference { missing, obsolete });
        }
        Ok(listed)
    }
}

impl Store for Kept {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.store.put(name, bytes, how)?;
        if self.is_wanted(name) {
            self.save(name, bytes);
        }
        Ok(())
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        if range != WHOLE || !self.is_wanted(name) {
            return self.store.get(name, range);
        }
        let is_first = self.serving() == Serving::First && self.roles.role(name) == Some(Role::History);
        if let Some(bytes) = is_first.then(|| self.load(name)).flatten() {
            return Ok(bytes);
        }
        match self.store.get(name, range) {
            Err(error) if self.stands_in(&error) => self.load(name).ok_or(error),
            read => read.inspect(|bytes| _ = self.save(name, bytes)),
        }
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.store.delete(name)?;
        if self.is_wanted(name) {
            // What replaces it must be durable first.
            self.sync();
            let _ = fs::remove_file(self.path(name));
        }
        Ok(())
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.list_in(Area::Flat, || self.store.list())
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.list_in(Area::Log, || self.store.list_log())
    }

    fn is_away(&self) -> bool {
        self.store.is_away()
    }

    fn space(&self) -> Option<Space> {
        self.store.space()
    }

    fn reach(&self) -> Reach {
        self.store.reach()
    }

    fn sizes(&self) -> crate::Sizes {
        self.store.sizes()
    }
}
