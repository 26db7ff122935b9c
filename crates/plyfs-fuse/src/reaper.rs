//! Drops forgotten inodes on a thread of its own. Dropping a deleted file frees its blocks, which takes as long as the
//! rest of the deletion, and the next deletion need not wait for that.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use plyfs_core::threads;

use crate::inodes::Inode;

/// Inodes are gathered for this long, since waking the thread for each would cost what it saves.
const GATHERING: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_millis(100);
/// A larger file is freed at once, so that [`Reaper::finish`] never takes long.
const SIZE_MAX: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct Reaper {
    queue: Mutex<Queue>,
    bell: Condvar,
    /// How many are in the queue, or being dropped.
    pending: AtomicUsize,
    dropping: Mutex<()>,
}

#[derive(Default)]
struct Queue {
    inodes: Vec<Arc<Inode>>,
    ended: bool,
}

impl Reaper {
    pub(crate) fn add(&self, inode: Arc<Inode>) {
        if inode.view.lock().size() > SIZE_MAX {
            return threads::at_usual_priority(|| drop(inode));
        }
        self.pending.fetch_add(1, Ordering::SeqCst);
        let mut queue = self.queue.lock();
        queue.inodes.push(inode);
        if queue.inodes.len() == 1 {
            self.bell.notify_one();
        }
    }

    /// Returns when all are dropped, unless the store hangs. It comes before whatever needs or reports their room.
    pub(crate) fn finish(&self) {
        if self.pending.load(Ordering::SeqCst) > 0
            && let Some(_dropping) = self.dropping.try_lock_for(PATIENCE)
        {
            let inodes = std::mem::take(&mut self.queue.lock().inodes);
            let count = inodes.len();
            drop(inodes);
            self.pending.fetch_sub(count, Ordering::SeqCst);
        }
    }

    /// Returns once the mount has ended.
    pub(crate) fn run(&self) {
        let mut queue = self.queue.lock();
        while !queue.ended {
            if queue.inodes.is_empty() {
                self.bell.wait(&mut queue);
            } else {
                MutexGuard::unlocked(&mut queue, || {
                    std::thread::sleep(GATHERING);
                    self.finish();
                });
            }
        }
    }

    pub(crate) fn end(&self) {
        self.queue.lock().ended = true;
        self.bell.notify_one();
    }
}
