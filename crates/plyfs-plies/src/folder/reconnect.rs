//! Picks a folder up again when the file system that holds it has died, and has been mounted anew.
//!
//! Until then every call goes to the dead one by descriptor, and fails. So nothing reaches the bare mount point.
//! Afterwards directories are found again by their names. Files are stale, and their handles keep failing.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use plyfs_core::{Errno, Result, threads};
use rustix::fs::{OFlags, RawDir};

use super::node::FolderNode;
use super::{VOLUME_FILE, sys};

/// How long a call waits for the search. The path may hang, or lead into the mount that is being served.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Connection {
    pub(super) root: Mutex<Weak<FolderNode>>,
    /// How far the folder lies below the top of its file system.
    depth: usize,
    /// Counts the returns. A descriptor from an earlier generation is dead.
    generation: AtomicU32,
    searching: Mutex<bool>,
    searched: Condvar,
}

impl Connection {
    pub(super) fn new(root: &OwnedFd) -> Self {
        Self { depth: depth(root), ..Self::default() }
    }

    pub(super) fn generation(&self) -> u32 {
        self.generation.load(Ordering::Acquire)
    }
}

fn depth(folder: &OwnedFd) -> usize {
    let parent = |fd: &OwnedFd| {
        let parent = sys::open_at(fd, "..", OFlags::PATH | OFlags::DIRECTORY, 0).ok()?;
        let (own, above) = (sys::cached_identity(fd).ok()?, sys::cached_identity(&parent).ok()?);
        (own.0 == above.0 && own != above).then_some(parent)
    };
    std::iter::successors(parent(folder), parent).count()
}

fn may_mean_dead(errno: Errno) -> bool {
    use Errno as E;
    matches!(errno, E::NOTCONN | E::CONNABORTED | E::STALE | E::IO | E::NODEV | E::NXIO | E::SHUTDOWN)
}

/// Asks for what no cache of the kernel's answers.
fn is_dead(root: &OwnedFd) -> bool {
    let ask = || {
        let listed = sys::open_at(root, ".", OFlags::RDONLY | OFlags::DIRECTORY, 0)?;
        RawDir::new(listed, &mut [MaybeUninit::uninit(); 512]).next().transpose()?;
        sys::open_at(root, VOLUME_FILE, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY, 0)
    };
    ask().is_err_and(may_mean_dead)
}

impl FolderNode {
    /// Runs `call`, and again if it has failed on a dead file system that has returned.
    pub(super) fn reconnecting<T>(&self, call: impl Fn() -> Result<T>) -> Result<T> {
        let generation = self.folder.connection.generation();
        match call() {
            Err(error) if may_mean_dead(error.errno()) && self.has_returned_since(generation) => call(),
            done => done,
        }
    }

    fn has_returned_since(&self, generation: u32) -> bool {
        let connection = &self.folder.connection;
        let root = connection.root.lock().upgrade().filter(|_| self.folder.volume.is_some());
        if let Some(root) = root.filter(|root| root.directory().is_ok_and(|fd| is_dead(&fd))) {
            let mut searching = connection.searching.lock();
            if !*searching && connection.generation() == generation {
                let search = move || {
                    let _ = root.search();
                    *root.folder.connection.searching.lock() = false;
                    root.folder.connection.searched.notify_all();
                };
                *searching = threads::spawn("reconnect", search).is_ok();
            }
            connection.searched.wait_while_for(&mut searching, |searching| *searching, PATIENCE);
        }
        connection.generation() != generation
    }

    /// Moves this node, the root, to where the store is now.
    fn search(&self) -> Result<()> {
        let folder = &self.folder;
        let dead = self.state.lock().identity;
        // At another depth it lies in the bare mount point, which may hold an old copy of the volume.
        let is_wanted = |fd: &OwnedFd| {
            sys::cached_identity(fd).is_ok_and(|found| found.0 != dead.0)
                && depth(fd) == folder.connection.depth
        };
        let fd = folder.volume().ok_or(Errno::NODEV)?.find_store(&is_wanted)?;
        let identity = sys::cached_identity(&fd)?;
        folder.learn_whether_sequential(&fd);
        let nodes = folder.known.lock().live();
        {
            let mut state = self.state.lock();
            (state.identity, state.pin) = (identity, Some(Arc::new(fd)));
        }
        folder.begin_epoch();
        folder.connection.generation.fetch_add(1, Ordering::AcqRel);
        for node in nodes {
            let mut state = node.state.lock();
            (state.cached, state.pin) = (None, None);
            state.open.clear();
        }
        let loss = if folder.changes.are_settled() {
            ""
        } else {
            "; what was not synced before it died may be lost"
        };
        log::warn!("the store's file system has returned{loss}");
        Ok(())
    }
}
