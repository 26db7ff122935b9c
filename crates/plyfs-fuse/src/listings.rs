//! Listing directories, with no request to open or close one.
//!
//! The kernel then caches listings, and a reader may pass from that cache to us, or from one of our snapshots to a
//! later one, at any entry. So an entry's offset is a hash of its name, which stays true whatever else has changed.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use fuser::{Generation, ReplyDirectoryPlus};
use parking_lot::Mutex;
use plyfs_core::{Errno, Result};

use crate::convert::blank_attr;
use crate::inodes::{Inode, ROOT};
use crate::server::{Server, TTL};
use crate::snapshot::{END, Snapshot};

/// What an entry takes in a `READDIRPLUS` reply, before its name.
const ENTRY_LEN: usize = 152;
/// So many snapshots are kept for readers that have not finished, and for so long.
const KEPT: usize = 32;
const KEPT_FOR: Duration = Duration::from_secs(30);
/// Listing so many entries takes megabytes.
const LONG: usize = 10_000;

/// When it was last used, its directory, and the snapshot.
type Unfinished = (Instant, Weak<Inode>, Arc<Snapshot>);

#[derive(Default)]
pub(crate) struct Listings {
    hasher: RandomState,
    /// The one that was used longest ago comes first.
    unfinished: Mutex<VecDeque<Unfinished>>,
}

impl Listings {
    fn find(&self, directory: &Arc<Inode>) -> Option<Arc<Snapshot>> {
        let mut unfinished = self.unfinished.lock();
        let place = unfinished.iter().position(|(_, other, _)| other.as_ptr() == Arc::as_ptr(directory))?;
        let (_, inode, snapshot) = unfinished.remove(place)?;
        unfinished.push_back((Instant::now(), inode, snapshot.clone()));
        Some(snapshot)
    }

    fn keep(&self, directory: &Arc<Inode>, snapshot: Option<Arc<Snapshot>>) {
        let mut unfinished = self.unfinished.lock();
        unfinished.retain(|(_, other, _)| other.as_ptr() != Arc::as_ptr(directory));
        unfinished.extend(snapshot.map(|snapshot| (Instant::now(), Arc::downgrade(directory), snapshot)));
        if unfinished.len() > KEPT {
            unfinished.pop_front();
        }
    }

    /// Drops the snapshots that have long been unused, and says when the next will have been.
    pub(crate) fn expire(&self) -> Option<Instant> {
        let mut unfinished = self.unfinished.lock();
        unfinished.retain(|(used, ..)| used.elapsed() < KEPT_FOR);
        unfinished.front().map(|(used, ..)| *used + KEPT_FOR)
    }

    pub(crate) fn clear(&self) {
        self.unfinished.lock().clear();
    }
}

impl Server {
    pub(crate) fn list(&self, number: u64, offset: u64, reply: &mut ReplyDirectoryPlus) -> Result<()> {
        if offset >= END {
            return Ok(());
        }
        let directory = self.inodes.get(number)?;
        let snapshot = match self.listings.find(&directory).filter(|_| offset > 0) {
            Some(snapshot) => snapshot,
            None => {
                // Held so that an older snapshot cannot take the place of a newer one.
                let _alone = directory.order.write();
                let size = directory.view.lock().size();
                let make = || Snapshot::new(|visit| directory.node.scan(visit), &self.listings.hasher);
                let snapshot = Arc::new(plyfs_core::threads::listing(size, make)?);
                self.listings.keep(&directory, Some(snapshot.clone()));
                self.chores.listed(number);
                self.mark_read_if_due(&directory);
                snapshot
            }
        };
        for (own, kind, name) in snapshot.after(offset) {
            // Checked first, since a lookup that the kernel never hears of would never be forgotten.
            if reply.remaining_capacity() < (ENTRY_LEN + name.len()).next_multiple_of(8) {
                return Ok(());
            }
            let attr = match name.as_encoded_bytes() {
                b"." => blank_attr(number, kind),
                b".." => blank_attr(directory.parent.load(Ordering::Relaxed), kind),
                _ => match directory.node.lookup(name).map(|found| self.entry(number, &found)) {
                    Ok(attr) => attr,
                    Err(error) if error.is(Errno::NOENT) => continue,
                    // Listed all the same, so that it can be deleted. Its own lookup will report the error.
                    // The kernel caches no entry with the root's number, and glibc would hide one with 0.
                    Err(_) => blank_attr(ROOT, kind),
                },
            };
            reply.add(attr.ino, own, name, &TTL, &attr, Generation(0));
        }
        self.listings.keep(&directory, None);
        if let Some(trim) = self.trim.filter(|_| snapshot.len() >= LONG) {
            drop(snapshot);
            trim();
        }
        Ok(())
    }
}
