//! A second copy of every side file, in the private directory.
//!
//! When one device deletes or moves an entry and another edits it, a sync client brings the entry back, but not
//! its side file, which nobody edited. The spare outlasts that. It is never relied on otherwise, so no failure
//! here fails a call, and nothing here is synced.

use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use super::listing::read_side;
use super::stored::{self, side_file};
use crate::{Access, Node, Ply, Rename, Result, Time, tree};

const DIRECTORY: &str = "long-names";
/// Holds the names that entries have. Each other subdirectory holds those that went in one period.
const USED: &str = "used";
const PERIOD_SECONDS: i64 = 30 * 24 * 3600;
/// A name that has gone is kept for this many whole periods, for a device that has been offline.
const PERIODS_KEPT: i64 = 3;

pub(super) struct Spares {
    child: Arc<dyn Ply>,
    /// The period in which old names were last deleted.
    expired_in: AtomicI64,
}

fn period() -> i64 {
    Time::now().seconds / PERIOD_SECONDS
}

impl Spares {
    pub(super) fn new(child: Arc<dyn Ply>) -> Self {
        Self { child, expired_in: AtomicI64::new(0) }
    }

    fn top(&self, access: Access) -> Result<Arc<dyn Node>> {
        tree::subdirectory(&*self.child.private(access)?, DIRECTORY, access)
    }

    fn subdirectory(&self, name: &str, access: Access) -> Result<Arc<dyn Node>> {
        tree::subdirectory(&*self.top(access)?, name, access)
    }

    /// Keeps a sealed name that an entry has.
    pub(super) fn keep(&self, sealed: &[u8]) {
        let hash = stored::hash(sealed);
        let _ = self.subdirectory(USED, Access::Write).and_then(|used| {
            if read_side(&*used, side_file(&hash).as_ref(), &hash)?.is_some() {
                return Ok(());
            }
            let file = tree::open_or_create(&*used, side_file(&hash))?;
            file.write_at(0, sealed).and_then(|()| file.set_len(sealed.len() as u64))
        });
    }

    /// Takes the file `side` out of `directory`, where no entry needs it any more, and keeps it for some months.
    pub(super) fn retire(&self, directory: &dyn Node, side: &OsStr, hash: &str) -> Result<()> {
        let name = side_file(hash);
        let gone = self.subdirectory(&period().to_string(), Access::Write);
        let take = |from: &dyn Node, side: &OsStr| {
            gone.as_ref().is_ok_and(|gone| from.rename(side, &**gone, name.as_ref(), Rename::Replace).is_ok())
        };
        let used = self.subdirectory(USED, Access::Read);
        // The spare rather than the side file, which a sync client should see deleted and not moved. A name
        // may have no spare, though. Deleting must work on a full disk, even if that costs the spare.
        if !used.as_ref().is_ok_and(|used| take(&**used, name.as_ref())) {
            let _ = used.and_then(|used| used.unlink(name.as_ref()));
            if take(directory, side) {
                return Ok(());
            }
        }
        tree::optional(directory.unlink(side)).map(drop)
    }

    /// The sealed name with this hash.
    pub(super) fn find(&self, hash: &str) -> Option<Vec<u8>> {
        let top = self.top(Access::Read).ok()?;
        top.list().ok()?.iter().find_map(|entry| {
            read_side(&*top.lookup(&entry.name).ok()?.node, side_file(hash).as_ref(), hash).ok()?
        })
    }

    /// Deletes the names that went long enough ago.
    pub(super) fn expire(&self) {
        let now = period();
        if self.expired_in.swap(now, Ordering::Relaxed) == now {
            return;
        }
        let Ok(top) = self.top(Access::Read) else { return };
        for entry in top.list().unwrap_or_default() {
            let period = entry.name.to_str().and_then(|name| name.parse::<i64>().ok());
            if period.is_some_and(|period| period < now - PERIODS_KEPT) {
                let _ = top.lookup(&entry.name).and_then(|old| {
                    old.node.list()?.iter().try_for_each(|side| old.node.unlink(&side.name))?;
                    top.rmdir(&entry.name)
                });
            }
        }
    }
}
