//! The state of a mount.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fuser::{INodeNo, Notifier};
use plyfs_core::{Found, Ply, Result, pool};
use rustix::mount::MountFlags;

use crate::chores::Chores;
use crate::handles::Handles;
use crate::inodes::Inodes;
use crate::listings::Listings;
use crate::pruning::Pruning;
use crate::reaper::Reaper;
use crate::room::Deleted;
use crate::scheduler::Scheduler;
use crate::waits::Waits;
use crate::{Monitor, Options};

/// How long the kernel trusts a name or attributes, and so how long a change beneath the mount may go unseen.
pub(crate) const TTL: Duration = Duration::from_secs(1);
/// So many take about 60 MiB.
const CACHED_FILES: usize = 60_000;

pub(crate) struct Server {
    pub(crate) ply: Arc<dyn Ply>,
    pub(crate) inodes: Inodes,
    pub(crate) files: Handles,
    pub(crate) listings: Listings,
    pub(crate) chores: Chores,
    pub(crate) pruning: Pruning,
    pub(crate) monitor: Monitor,
    pub(crate) reaper: Reaper,
    pub(crate) deleted: Deleted,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) waits: Waits,
    pub(crate) notifier: OnceLock<Notifier>,
    /// Whether other users may enter, and so own what they make.
    pub(crate) shared: bool,
    pub(crate) has_direct_writes: AtomicBool,
    /// The bits of the [`MountFlags`], which a remount changes.
    pub(crate) flags: AtomicU32,
    pub(crate) trim: Option<fn()>,
}

impl Server {
    pub(crate) fn new(ply: Arc<dyn Ply>, options: &Options) -> Result<Self> {
        let (node, monitor) = (ply.root(), Monitor::new());
        Ok(Self {
            ply,
            inodes: Inodes::new(&Found { attr: node.attr()?, node }),
            files: Handles::new(&monitor),
            listings: Listings::default(),
            chores: Chores::default(),
            pruning: Pruning::new(options.cached_files.unwrap_or(CACHED_FILES)),
            monitor,
            reaper: Reaper::default(),
            deleted: Deleted::default(),
            scheduler: Scheduler::new(pool::serving_threads(), pool::cores()),
            waits: Waits::default(),
            notifier: OnceLock::new(),
            shared: options.allow_other,
            has_direct_writes: false.into(),
            flags: options.flags().bits().into(),
            trim: options.trim,
        })
    }

    pub(crate) fn mount_flags(&self) -> MountFlags {
        MountFlags::from_bits_retain(self.flags.load(Ordering::Relaxed))
    }

    /// Makes the kernel ask for an inode's attributes before it next uses them.
    pub(crate) fn expire_attributes(&self, number: u64) {
        if let Some(notifier) = self.notifier.get() {
            // A negative offset leaves the pages alone, so this never waits for another request.
            let _ = notifier.inval_inode(INodeNo(number), -1, 0);
        }
    }

    /// Makes the kernel drop what it knows of a file that has changed after it was told of a failure.
    pub(crate) fn disown(&self, number: u64) {
        if let Ok(inode) = self.inodes.get(number) {
            inode.view.lock().disown_pages();
            self.expire_attributes(number);
        }
    }

    /// The kernel does not wait for its last `RELEASE`s, and sends none when a mount is aborted.
    pub(crate) fn close_all(&self) {
        self.files.clear();
        self.listings.clear();
        self.inodes.clear();
        self.reaper.finish();
    }
}
