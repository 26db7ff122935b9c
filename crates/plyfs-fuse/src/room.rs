//! Sees to it that the room of a deleted file is there for the next request.
//!
//! A deleted file keeps its room until the kernel has forgotten its inode. The kernel says so before `unlink` returns,
//! but lets later requests overtake that message.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use plyfs_core::{Errno, Found, Kind, Result};

use crate::server::Server;

/// A deleted file that is still open is not forgotten at all.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Deleted {
    /// Each deleted inode holds a clone.
    token: Arc<()>,
    /// Whether there is one that no request has waited for.
    is_news: AtomicBool,
}

impl Server {
    /// Notes that an entry has just been removed or replaced.
    pub(crate) fn note_removed(&self, entry: Option<Found>) {
        let last = entry.filter(|found| found.attr.links == 1 || found.attr.kind == Kind::Directory);
        if let Some(inode) = last.and_then(|found| self.inodes.of(&found.node)) {
            inode.deleted.get_or_init(|| self.deleted.token.clone());
            self.deleted.is_news.store(true, Ordering::Relaxed);
        }
    }

    /// Runs a call that takes room, and again if it has lacked room that deleted files have given up since. Only a local
    /// store is tried again: another may be speaking of earlier bytes, and may say so only once.
    pub(crate) fn with_room<T>(&self, call: impl Fn() -> Result<T>) -> Result<T> {
        self.reaper.finish();
        let Deleted { token, is_news } = &self.deleted;
        let outcome = call();
        let is_full = outcome.as_ref().is_err_and(|error| error.is(Errno::NOSPC) || error.is(Errno::DQUOT));
        if !is_full || !is_news.load(Ordering::Relaxed) || !self.ply.vitals().is_local {
            return outcome;
        }
        let started = Instant::now();
        while Arc::strong_count(token) > 1 && started.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
        }
        is_news.store(false, Ordering::Relaxed);
        call()
    }
}
