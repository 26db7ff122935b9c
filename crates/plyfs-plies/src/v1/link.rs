//! A member that is there, with its entries as they would be after a recovery.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use plyfs_core::{Access, DirEntry, Errno, Error, Found, Kind, Node, Ply, Result, tree};

use super::journal::Changes;
use super::record::{self, Record};
use super::{Setup, Top};

pub(super) struct Link {
    /// Which piece of each file it holds.
    pub(super) index: usize,
    pub(super) name: String,
    pub(super) ply: Arc<dyn Ply>,
    pub(super) record: Record,
    pub(super) is_current: bool,
    /// What its journal holds for each file, by the file's id.
    pub(super) changes: HashMap<u64, Arc<Changes>>,
    state_file: Arc<dyn Node>,
    /// By the address of a directory.
    redirects: Mutex<HashMap<usize, Redirects>>,
}

/// A directory, which is held so that it keeps its address, and its names that are redirected.
type Redirects = (Arc<dyn Node>, HashMap<OsString, Redirect>);

/// A directory of a member, and a name in it.
pub(super) type Place = (Arc<dyn Node>, OsString);

/// What a name stands for, if not for the member's entry of that name.
#[derive(Clone)]
pub(super) enum Redirect {
    Nothing,
    /// The entry that was about to be renamed to it. The member may still have the one that was to be replaced.
    Replaced(Place),
    /// The entry that it was about to change places with.
    Exchanged(Place),
}

fn remove_from(directory: &dyn Node, name: &OsStr, kind: Kind) -> Result<()> {
    tree::optional(if kind == Kind::Directory { directory.rmdir(name) } else { directory.unlink(name) })
        .map(drop)
}

impl Link {
    /// No record means missing, never empty: an unmounted disk looks like an empty folder.
    pub(super) fn connect(setup: &Setup, index: usize) -> Result<Self> {
        let (name, ply) = (setup.members[index].name.clone(), (setup.members[index].connect)()?);
        let find = || ply.private(Access::Read)?.lookup(record::file_name(setup.level).as_ref());
        let missing = |why| Error::new(Errno::NOENT, why);
        let state_file = tree::optional(find())?.ok_or_else(|| missing("it holds none of the volume"))?.node;
        let record = Record::read(&*state_file.open(Access::Read)?)?;
        let record = record.ok_or_else(|| missing("its state file is damaged"))?;
        if (record.volume, record.member) != (setup.volume, index as u64) {
            return Err(Error::new(Errno::XDEV, "another store is in its place"));
        }
        let (changes, redirects) = Default::default();
        Ok(Self { index, name, ply, record, is_current: false, changes, state_file, redirects })
    }

    /// Fails if the member has gone since it was connected.
    pub(super) fn probe(&self) -> Result<()> {
        if self.state_file.attr()?.links == 0 {
            return Err(Error::new(Errno::NODEV, "its files have been deleted"));
        }
        Record::read(&*self.state_file.open(Access::Read)?).map(drop)
    }

    /// A stale member is only drained for its room, and may hold anything.
    pub(super) fn excuse(&self, result: Result<()>) -> Result<()> {
        if self.is_current { result } else { Ok(()) }
    }

    pub(super) fn top(&self, top: Top) -> Result<Arc<dyn Node>> {
        if top == Top::Root { Ok(self.ply.root()) } else { self.ply.private(Access::Read) }
    }

    pub(super) fn redirect(&self, (directory, name): Place, redirect: Redirect) {
        let mut all = self.redirects.lock();
        let known = all.entry(Arc::as_ptr(&directory).addr()).or_insert((directory, HashMap::default()));
        known.1.insert(name, redirect);
    }

    fn redirect_of(&self, directory: &Arc<dyn Node>, name: &OsStr) -> Option<Redirect> {
        self.redirects.lock().get(&Arc::as_ptr(directory).addr())?.1.get(name).cloned()
    }

    pub(super) fn lookup(&self, directory: &Arc<dyn Node>, name: &OsStr) -> Result<Found> {
        match self.redirect_of(directory, name) {
            None => directory.lookup(name),
            Some(Redirect::Nothing) => Err(Errno::NOENT.into()),
            Some(Redirect::Replaced(place) | Redirect::Exchanged(place)) => place.0.lookup(&place.1),
        }
    }

    pub(super) fn list(&self, directory: &Arc<dyn Node>) -> Result<Vec<DirEntry>> {
        let mut entries = directory.list()?;
        let redirects = self.redirects.lock().get(&Arc::as_ptr(directory).addr()).cloned();
        if let Some((_, redirects)) = redirects {
            entries.retain(|entry| !redirects.contains_key(&entry.name));
            for name in redirects.into_keys() {
                let found = tree::optional(self.lookup(directory, &name))?;
                entries.extend(found.map(|found| DirEntry { name, kind: found.attr.kind }));
            }
        }
        Ok(entries)
    }

    /// Removes an entry, if the member has it. A directory that holds what the ply does not show is only hidden.
    pub(super) fn remove(&self, directory: &Arc<dyn Node>, name: &OsStr, kind: Kind) -> Result<()> {
        let removed = match self.redirect_of(directory, name) {
            None => remove_from(&**directory, name, kind),
            Some(Redirect::Nothing) => Ok(()),
            // The replaced entry first, or it would come back after a kill.
            Some(Redirect::Replaced(place)) => {
                remove_from(&**directory, name, kind).and_then(|()| remove_from(&*place.0, &place.1, kind))
            }
            Some(Redirect::Exchanged(place)) => remove_from(&*place.0, &place.1, kind),
        };
        removed.or_else(|error| match error.errno() {
            Errno::NOTEMPTY | Errno::EXIST => {
                self.redirect((directory.clone(), name.into()), Redirect::Nothing);
                Ok(())
            }
            _ => Err(error),
        })
    }
}
