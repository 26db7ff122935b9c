//! The open directory of a local store, which is opened again when its file system has died and returned.
//!
//! By then the path may lead to an empty mount point, or to an old copy of the store. So a directory is taken only if
//! it has the objects that were stored last.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Errno, Error, Result};
use rustix::fs::{self, AtFlags, Mode, OFlags};

/// So many names are remembered, of objects that were stored and of objects that were read.
const WITNESSES: usize = 8;

pub struct Directory {
    pub path: PathBuf,
    /// Whether the path may be followed. A mount may cover that of a directory which was handed over open.
    is_by_path: bool,
    state: Mutex<State>,
}

#[derive(Clone)]
struct State {
    fd: Arc<OwnedFd>,
    /// Oldest first.
    stored: VecDeque<String>,
    read: VecDeque<String>,
}

fn open(path: &Path) -> Result<OwnedFd, Errno> {
    fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}

fn remember(names: &mut VecDeque<String>, name: &str) {
    if !names.iter().any(|known| known == name) {
        names.drain(..names.len().saturating_sub(WITNESSES - 1));
        names.push_back(name.into());
    }
}

impl Directory {
    pub fn open(path: &Path, create: bool) -> Result<Self> {
        if create {
            make(path).map_err(|why| Error::new(why.errno(), format!("cannot make {path:?}: {why}")))?;
        }
        let fd = open(path).map_err(|errno| match errno {
            Errno::NOENT => Error::new(errno, format!("the folder {path:?} does not exist")),
            _ => Error::new(errno, format!("cannot open the folder {path:?}: {errno}")),
        })?;
        Ok(Self { is_by_path: true, ..Self::opened(fd, std::path::absolute(path)?) })
    }

    pub fn opened(fd: OwnedFd, path: PathBuf) -> Self {
        let state = State { fd: Arc::new(fd), stored: VecDeque::new(), read: VecDeque::new() };
        Self { path, is_by_path: false, state: Mutex::new(state) }
    }

    pub fn note_stored(&self, name: &str) {
        remember(&mut self.state.lock().stored, name);
    }

    pub fn note_read(&self, name: &str) {
        remember(&mut self.state.lock().read, name);
    }

    pub fn forget(&self, name: &str) {
        self.state.lock().stored.retain(|known| known != name);
    }

    /// Runs `call`, and runs it again if it has failed on a file system that is back.
    pub fn with<T>(&self, mut call: impl FnMut(&Arc<OwnedFd>) -> Result<T, Errno>) -> Result<T, Errno> {
        let fd = self.state.lock().fd.clone();
        match call(&fd) {
            Err(errno @ (Errno::NOENT | Errno::EXIST | Errno::NOSPC | Errno::DQUOT)) => Err(errno),
            // A name that is taken by now may have been taken by the first attempt.
            Err(errno) => call(&self.reopen(&fd).ok_or(errno)?)
                .map_err(|again| if again == Errno::EXIST { errno } else { again }),
            done => done,
        }
    }

    fn reopen(&self, failed: &Arc<OwnedFd>) -> Option<Arc<OwnedFd>> {
        let State { fd, stored, read } = self.state.lock().clone();
        if !Arc::ptr_eq(&fd, failed) {
            return Some(fd);
        }
        let new = Arc::new(self.is_by_path.then(|| open(&self.path))?.ok()?);
        let identity = |fd: &OwnedFd| fs::fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino));
        let has = |name: &String| fs::statat(&new, name, AtFlags::SYMLINK_NOFOLLOW).is_ok();
        // A reader has stored nothing, and the writer may have deleted some of what it has read.
        let is_same_store = if stored.is_empty() { read.iter().any(has) } else { stored.iter().all(has) };
        if !is_same_store || identity(&new) == identity(&fd) {
            return None;
        }
        log::info!("the folder {:?} is back", self.path);
        self.state.lock().fd = new.clone();
        Some(new)
    }
}

/// Makes a folder and its parents, durably.
fn make(path: &Path) -> Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    if missing > 0 {
        std::fs::create_dir_all(&path)?;
    }
    let mut parents = path.ancestors().skip(1).take(missing);
    parents.try_for_each(|parent| Ok(std::fs::File::open(parent)?.sync_all()?))
}
