//! Bounds the nodes in memory. The kernel keeps an inode until memory runs short, and each holds a node of every ply.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use plyfs_core::Found;

use crate::inodes::Inode;
use crate::server::Server;

/// `FUSE_NOTIFY_PRUNE`, which fuser lacks.
const PRUNE: u32 = 9;
/// A `fuse_out_header` and a `fuse_notify_prune_out`.
const FRONT_LEN: usize = 32;

pub(crate) struct Pruning {
    kept: usize,
    /// The lookups that are left until the inodes are next counted.
    countdown: AtomicUsize,
}

impl Pruning {
    pub(crate) fn new(kept: usize) -> Self {
        Self { kept, countdown: AtomicUsize::new(0) }
    }
}

impl Server {
    /// Counts one lookup of a node that has been found in the directory `parent`.
    pub(crate) fn enter(&self, parent: u64, found: &Found) -> Arc<Inode> {
        let Pruning { kept, countdown } = &self.pruning;
        if countdown.fetch_sub(1, Ordering::Relaxed) == 0 {
            // Choosing what to keep goes through them all, and a kernel may keep far more than it is asked to.
            let len = self.inodes.len();
            countdown.store(len.max(*kept) / 8, Ordering::Relaxed);
            if len > *kept {
                self.chores.crowded();
            }
        }
        self.inodes.enter(parent, found)
    }

    /// Asks the kernel to forget the inodes that are too many. It keeps those that are in use.
    pub(crate) fn prune(&self) {
        let numbers = self.inodes.surplus(self.pruning.kept);
        let mut message = vec![0; FRONT_LEN];
        message.extend(numbers.iter().flat_map(|number| number.to_ne_bytes()));
        for (offset, field) in [(0, message.len() as u32), (4, PRUNE), (16, numbers.len() as u32)] {
            message[offset..][..4].copy_from_slice(&field.to_ne_bytes());
        }
        if let Some(device) = self.scheduler.device.get() {
            // Linux before 6.18 refuses it, and keeps them all.
            let _ = rustix::io::write(device, &message);
        }
    }
}
