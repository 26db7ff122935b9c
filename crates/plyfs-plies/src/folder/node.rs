//! A node of the folder, and the way from it to a descriptor.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use plyfs_core::{Attr, Errno, Kind, Result};
use rustix::fs::OFlags;
use smallvec::SmallVec;

use super::staged::Staged;
use super::sys::{self, Identity, Stat};
use super::{Folder, cache};

pub(super) struct FolderNode {
    pub(super) folder: Arc<Folder>,
    pub(super) this: Weak<Self>,
    pub(super) kind: Kind,
    pub(super) is_root: bool,
    /// Held for writing while entries of this directory go or move, so that no call by name meets a node
    /// whose `places` lag behind the store. Never resolve a descriptor while holding it.
    pub(super) entries: RwLock<()>,
    /// No other lock is taken while this is held.
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// That of a file with no place. Not relied on for directories, which are known by their place: some stores
    /// renumber what is not open.
    pub(super) identity: Identity,
    /// The names by which the node has been reached. It may have others.
    pub(super) places: Places,
    /// Keeps the root, and a node that has no place left.
    pub(super) pin: Option<Arc<OwnedFd>>,
    /// The last attributes of an unlinked node, in a store where it cannot be pinned.
    pub(super) remains: Option<Box<Attr>>,
    pub(super) cached: Option<Arc<OwnedFd>>,
    /// The folder's epoch in which `cached` was opened.
    pub(super) cached_in: u32,
    /// That in which the node was last reached by name.
    pub(super) reached_in: u32,
    pub(super) open: Vec<Weak<OwnedFd>>,
    pub(super) staged: Weak<Staged>,
}

/// Most nodes have one, which then needs no allocation.
type Places = SmallVec<[Place; 1]>;

#[derive(Clone)]
pub(super) struct Place {
    pub(super) parent: Arc<FolderNode>,
    pub(super) name: Arc<OsStr>,
    /// What a file is known by here. Some stores give each of its names another.
    pub(super) identity: Identity,
}

impl Place {
    pub(super) fn is(&self, parent: &FolderNode, name: &OsStr) -> bool {
        std::ptr::eq(&*self.parent, parent) && *self.name == *name
    }
}

impl State {
    /// Takes whatever directory is at this one's place for this one.
    pub(super) fn meet_directory(&mut self, identity: Identity) {
        if self.identity != identity {
            (self.identity, self.cached) = (identity, None);
        }
    }

    /// A descriptor that is this node whatever happens to its names.
    pub(super) fn held(&self) -> Option<Arc<OwnedFd>> {
        self.open.iter().find_map(Weak::upgrade).or_else(|| self.pin.clone())
    }
}

impl FolderNode {
    pub(super) fn new(folder: Arc<Folder>, kind: Kind, state: State) -> Arc<Self> {
        let is_root = kind == Kind::Directory && state.places.is_empty();
        let (entries, state) = (RwLock::new(()), Mutex::new(state));
        Arc::new_cyclic(|this| Self { folder, this: this.clone(), kind, is_root, entries, state })
    }

    pub(super) fn root(folder: Arc<Folder>, fd: OwnedFd) -> Result<Arc<Self>> {
        let state =
            State { identity: sys::stat(&fd, "")?.identity, pin: Some(Arc::new(fd)), ..State::default() };
        Ok(Self::new(folder, Kind::Directory, state))
    }

    pub(super) fn arc(&self) -> Arc<Self> {
        self.this.upgrade().expect("a node is only reached through its Arc")
    }

    /// Runs `call` on a directory and a name under which this node is, and checks that it met this node.
    pub(super) fn by_name<T>(
        &self,
        call: impl Fn(&OwnedFd, &OsStr) -> Result<(T, Stat), Errno>,
    ) -> Result<(T, Stat)> {
        let mut tried = 0;
        loop {
            let place = self.state.lock().places.iter().rev().nth(tried).cloned();
            let Some(Place { parent, name, .. }) = place else { return Err(Errno::STALE.into()) };
            let directory = parent.directory();
            let _entries = parent.entries.read();
            if !self.state.lock().places.iter().rev().any(|place| place.is(&parent, &name)) {
                tried = 0;
                continue;
            }
            if self.folder.is_fuse
                && let (Ok(fd), epoch) = (&directory, self.folder.epoch())
                && std::mem::replace(&mut self.state.lock().reached_in, epoch) != epoch
            {
                sys::look_up_afresh(fd, &name);
            }
            match directory.and_then(|fd| Ok(self.folder.permitted(&fd, || call(&fd, &name))?)) {
                Ok((value, stat)) if self.recognise(&parent, &name, &parent.identified(&name, stat)) => {
                    return Ok((value, stat));
                }
                Err(error) if ![Errno::NOENT, Errno::STALE, Errno::LOOP].contains(&error.errno()) => {
                    return Err(error);
                }
                _ => tried += 1,
            }
        }
    }

    /// Whether `stat`, taken at one of this node's places, is of this node.
    fn recognise(&self, parent: &Self, name: &OsStr, stat: &Stat) -> bool {
        if stat.attr.kind != self.kind {
            return false;
        }
        let mut state = self.state.lock();
        if self.kind == Kind::Directory {
            state.meet_directory(stat.identity);
            return true;
        }
        state.places.iter().rev().any(|place| place.identity == stat.identity && place.is(parent, name))
    }

    /// Runs `by_name`, or `on_held` if the node is open or has lost its names, even in the meantime.
    pub(super) fn reach<T>(
        &self,
        on_held: impl Fn(Arc<OwnedFd>) -> Result<T>,
        by_name: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let held = || self.state.lock().held();
        match held() {
            Some(fd) => on_held(fd),
            None => by_name().or_else(|error| held().map_or(Err(error), on_held)),
        }
    }

    /// A descriptor of this node, perhaps only an `O_PATH` one.
    pub(super) fn descriptor(&self) -> Result<Arc<OwnedFd>> {
        if self.kind == Kind::Directory { self.directory() } else { self.reach(Ok, || self.open_path()) }
    }

    fn open_path(&self) -> Result<Arc<OwnedFd>> {
        let (fd, _) =
            self.by_name(|directory, name| self.folder.open_and_stat(directory, name, OFlags::PATH))?;
        Ok(Arc::new(fd))
    }

    /// The descriptor of this directory.
    pub(super) fn directory(&self) -> Result<Arc<OwnedFd>> {
        if self.kind != Kind::Directory {
            return Err(Errno::NOTDIR.into());
        }
        if let Some(fd) = self.ready() {
            return Ok(fd);
        }
        // From the top down and without recursion, because a tree may be deeper than the stack.
        let mut closed = Vec::new();
        let mut next = self.parent();
        while let Some(ancestor) = next.filter(|ancestor| ancestor.ready().is_none()) {
            next = ancestor.parent();
            closed.push(ancestor);
        }
        for ancestor in closed.iter().rev() {
            ancestor.open_into_cache()?;
        }
        self.open_into_cache()
    }

    pub(super) fn parent(&self) -> Option<Arc<Self>> {
        self.state.lock().places.last().map(|place| place.parent.clone())
    }

    fn ready(&self) -> Option<Arc<OwnedFd>> {
        let state = self.state.lock();
        let is_current = state.cached_in == self.folder.epoch();
        state.cached.clone().filter(|_| is_current).or_else(|| state.pin.clone())
    }

    fn open_into_cache(&self) -> Result<Arc<OwnedFd>> {
        let epoch = self.folder.epoch();
        let fd = self.reach(Ok, || self.open_path())?;
        let mut state = self.state.lock();
        (state.cached, state.cached_in) = (Some(fd.clone()), epoch);
        drop(state);
        cache::admit(&self.arc());
        Ok(fd)
    }

    /// A descriptor of this directory that can be read and synced.
    pub(super) fn open_directory(&self) -> Result<OwnedFd> {
        let fd = self.directory()?;
        Ok(self.folder.permitted(&fd, || sys::open_at(&fd, ".", OFlags::RDONLY | OFlags::DIRECTORY, 0))?)
    }
}

impl Folder {
    pub(super) fn open_and_stat(
        &self,
        directory: &OwnedFd,
        name: &OsStr,
        flags: OFlags,
    ) -> Result<(OwnedFd, Stat), Errno> {
        let fd = sys::open_at(directory, name, flags, 0)?;
        let stat = self.stat(&fd, "")?;
        Ok((fd, stat))
    }
}

impl Drop for FolderNode {
    fn drop(&mut self) {
        let mut places = self.release();
        // Let go of the ancestors in a loop: nested drops of a deep tree would overflow the stack.
        while let Some(place) = places.pop() {
            if let Some(mut parent) = Arc::into_inner(place.parent) {
                places.append(&mut parent.release());
            }
        }
    }
}

impl FolderNode {
    fn release(&mut self) -> Places {
        let state = self.state.get_mut();
        self.folder.known.lock().forget(self.kind, state);
        std::mem::take(&mut state.places)
    }
}
