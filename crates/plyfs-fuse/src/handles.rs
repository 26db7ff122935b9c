//! The files that the kernel has open.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use plyfs_core::{Access, Errno, Error, File, Result};

use crate::Monitor;
use crate::inodes::Inode;

pub(crate) struct OpenFile {
    pub(crate) inode: Arc<Inode>,
    pub(crate) file: Arc<dyn File>,
    pub(crate) access: Access,
    /// Whether it can have a shared mapping that changes the file.
    pub(crate) can_map: bool,
    /// Whether its writes bypass the kernel's cache. The kernel then neither syncs them nor drops capabilities.
    pub(crate) is_direct: bool,
    /// Whether the file was append-only when it was opened.
    pub(crate) only_appends: bool,
    /// Whether the next read moves the atime.
    pub(crate) atime_is_due: AtomicBool,
    /// Where a short write stopped, and why. The write that goes on from there is told, since the store may have
    /// been speaking of earlier bytes too, and may say so only once.
    pub(crate) cut_short: Mutex<Option<(u64, Error)>>,
    /// The failure of a sync whose caller had been let go. The next is told, for the same reason.
    pub(crate) untold: Mutex<Option<Error>>,
}

/// What the kernel has open, by the numbers that it was given.
pub(crate) struct Handles {
    open: RwLock<HashMap<u64, Arc<OpenFile>>>,
    next: AtomicU64,
    monitor: Monitor,
}

impl Handles {
    pub(crate) fn new(monitor: &Monitor) -> Self {
        Self { open: RwLock::default(), next: AtomicU64::new(1), monitor: monitor.clone() }
    }

    pub(crate) fn add(&self, handle: OpenFile) -> u64 {
        let number = self.next.fetch_add(1, Ordering::Relaxed);
        self.open.write().insert(number, Arc::new(handle));
        self.monitor.handles().fetch_add(1, Ordering::Relaxed);
        number
    }

    pub(crate) fn get(&self, number: u64) -> Result<Arc<OpenFile>> {
        Ok(self.open.read().get(&number).ok_or(Errno::BADF)?.clone())
    }

    pub(crate) fn remove(&self, number: u64) -> Option<Arc<OpenFile>> {
        let handle = self.open.write().remove(&number)?;
        self.monitor.handles().fetch_sub(1, Ordering::Relaxed);
        Some(handle)
    }

    pub(crate) fn has_writers(&self) -> bool {
        self.open.read().values().any(|open| open.access == Access::Write)
    }

    pub(crate) fn clear(&self) {
        self.open.write().clear();
    }
}
