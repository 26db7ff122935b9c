//! Keeps a tree out of its store once `plyfs rekey` has given its key up.
//!
//! A look that finds no [marker](crate::rekey::retire) is good for a [`lease`] from when it began, and whoever stores
//! the marker waits so long. So a put that ends within a lease is moved with all the rest. Any other looks again, and
//! is taken back if the marker is there. A look goes beside a put or a listing, so it seldom costs a round trip.
//!
//! From then on the store counts as away, so that changes wait on this device until they are handed in.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use plyfs_core::{Access, Error, Result, Space};
use plyfs_crypto::Key;

use super::group::Group;
use super::{Await, Hold, Name, Put, Reach, Room, Spool, Store};
use crate::rekey::MARKER;
use crate::{Sizes, Vault};

/// How long a look for the marker is good for.
pub fn lease(reach: Reach) -> Duration {
    if reach == Reach::Local { Duration::from_millis(200) } else { Duration::from_secs(10) }
}

fn retired() -> Error {
    Error::outage("the volume has a new key or format; mount it again, with its new passphrase if it has one")
}

/// A store that is away for good.
pub struct Retired;

impl Store for Retired {
    fn put(&self, _: &Name, _: &[u8], _: Put) -> Result<()> {
        Err(retired())
    }

    fn get(&self, _: &Name, _: Range<usize>) -> Result<Vec<u8>> {
        Err(retired())
    }

    fn delete(&self, _: &Name) -> Result<()> {
        Err(retired())
    }

    fn list(&self) -> Result<Vec<Name>> {
        Err(retired())
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        Err(retired())
    }

    fn is_away(&self) -> bool {
        true
    }

    fn space(&self) -> Option<Space> {
        None
    }

    fn reach(&self) -> Reach {
        Reach::Ranges
    }
}

/// One tree's store, for as long as its key is not given up.
#[derive(Clone)]
pub struct Fence(Arc<Shared>);

struct Shared {
    group: Arc<Group>,
    vault: Arc<Vault>,
    /// When the last look began that found no marker. Only the second clock goes on while the machine sleeps.
    looked: Mutex<Option<(Instant, SystemTime)>>,
    /// Held during a look.
    looking: Mutex<()>,
    is_retired: AtomicBool,
    refuge: Option<PathBuf>,
    spool: OnceLock<Result<Arc<Spool>>>,
}

impl Fence {
    /// `refuge` is the folder of a spool for a writer that has none. It takes what that has accepted when it is shut out.
    pub fn new(group: Arc<Group>, key: &Key, refuge: Option<PathBuf>) -> Self {
        let (looked, looking, is_retired, spool) = Default::default();
        let vault = Arc::new(Vault::new(group.clone(), key));
        Self(Arc::new(Shared { group, vault, looked, looking, is_retired, refuge, spool }))
    }

    /// The spool in the refuge, once that is in use.
    pub fn spool(&self) -> Option<Arc<Spool>> {
        self.0.spool.get()?.clone().ok()
    }

    fn store(&self) -> Result<&dyn Store> {
        if self.is_retired() { Err(retired()) } else { Ok(&*self.0.vault.store) }
    }

    fn is_retired(&self) -> bool {
        self.0.is_retired.load(Ordering::Relaxed)
    }

    fn has_looked_within(&self, time: Duration) -> bool {
        let is_recent = |(steady, wall): (Instant, SystemTime)| {
            steady.elapsed() < time && wall.elapsed().is_ok_and(|age| age < time)
        };
        self.0.looked.lock().is_some_and(is_recent)
    }

    /// Fails if the marker was there so long ago.
    fn look(&self, time: Duration) -> Result<()> {
        if !self.has_looked_within(time) {
            let _alone = self.0.looking.lock();
            let start = (Instant::now(), SystemTime::now());
            if !self.is_retired() && !self.has_looked_within(time) {
                match self.0.group.has_anywhere(&self.0.vault.name(MARKER))? {
                    true => self.0.is_retired.store(true, Ordering::Relaxed),
                    false => *self.0.looked.lock() = Some(start),
                }
            }
        }
        self.store().map(drop)
    }

    fn check(&self) -> Result<()> {
        self.look(lease(self.reach()))
    }

    fn look_ahead(&self) {
        let (fence, half) = (self.clone(), lease(self.reach()) / 2);
        if self.reach() != Reach::Local && !self.has_looked_within(half) && !self.0.looking.is_locked() {
            // Whoever needs the outcome looks again.
            let _ = plyfs_core::threads::spawn("plyfs-fence", move || _ = fence.look(half));
        }
    }

    fn listing(&self, list: impl FnOnce(&dyn Store) -> Result<Vec<Name>>) -> Result<Vec<Name>> {
        let store = self.store()?;
        self.look_ahead();
        // One of a tree that is half moved would pass for a loss.
        list(store).and_then(|names| self.check().map(|()| names))
    }

    fn put_by(&self, put: impl FnOnce() -> Result<()>, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        let outcome = self.check().and_then(|()| {
            self.look_ahead();
            put()?;
            self.check().inspect_err(|_| _ = self.is_retired().then(|| self.0.vault.store.delete(name)))
        });
        match &self.0.refuge {
            Some(folder) if outcome.is_err() && self.is_retired() => {
                let open = || {
                    Spool::open(Arc::new(Retired), self.0.vault.clone(), folder, Access::Write, Await::Spool)
                };
                let spool = self.0.spool.get_or_init(|| open().map(Arc::new)).clone()?;
                spool.taking_all(|| spool.put(name, bytes, how))
            }
            _ => outcome,
        }
    }
}

impl Store for Fence {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.put_by(|| self.store()?.put(name, bytes, how), name, bytes, how)
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        self.spool()
            .map_or_else(|| self.store()?.get(name, range.clone()), |spool| spool.get(name, range.clone()))
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.check().and_then(|()| self.store()?.delete(name))
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.listing(|store| store.list())
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.listing(|store| store.list_log())
    }

    fn is_away(&self) -> bool {
        self.store().map_or(true, Store::is_away)
    }

    fn space(&self) -> Option<Space> {
        self.0.vault.store.space()
    }

    fn reach(&self) -> Reach {
        self.0.vault.store.reach()
    }

    fn sizes(&self) -> Sizes {
        self.0.group.sizes()
    }

    fn room(&self) -> Option<Box<dyn Room>> {
        Some(Box::new(FencedRoom { room: self.0.vault.store.room()?, fence: self.clone() }))
    }
}

struct FencedRoom {
    room: Box<dyn Room>,
    fence: Fence,
}

impl Room for FencedRoom {
    fn hold(&mut self, size: usize) -> Result<Hold> {
        self.room.hold(size)
    }

    fn put(&mut self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.fence.put_by(|| self.room.put(name, bytes, how), name, bytes, how)
    }
}
