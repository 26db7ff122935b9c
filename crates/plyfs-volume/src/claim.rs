//! Exclusion.
//!
//! The lock is `flock` on each folder itself: it needs no file that a sync client would copy, works on a
//! read-only disk, and goes when its process does. It does not reach other machines. An object store has
//! a [`WriterLock`] instead.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use plyfs_core::Access;
use rustix::fs::{self, FlockOperation};
use rustix::io::Errno;

use crate::document::Document;
use crate::home::Home;
use crate::places::Places;
use crate::site::Site;
use crate::trees::Trees;
use crate::writer_lock::WriterLock;
use crate::{Assembly, Error, ErrorKind, LayerKind, ObjectOptions, Result, Stack, Store, Unlocked};

/// Whom a reader lets in. A writer is always alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sharing {
    /// Other readers.
    WithReaders,
    /// Nobody.
    Alone,
}

/// The folders that are locked. Each stays so while it is in use, and no longer, or its disk would be busy.
pub(crate) struct Locks {
    pub(crate) places: Arc<Places>,
    pub(crate) access: Access,
    operation: FlockOperation,
    held: Mutex<BTreeMap<(u64, u64), Weak<Home>>>,
    /// By URL.
    writing: Mutex<BTreeMap<String, WriterLock>>,
}

impl Locks {
    /// Locks the home, unless a reader has no folder to be disturbed in.
    pub(crate) fn take_home(&self, stack: &Stack) -> Result<Option<Arc<Home>>> {
        let is_due = self.access == Access::Write || stack.folders().next().is_some();
        self.places.home.as_ref().filter(|_| is_due).map(|home| self.take(home)).transpose()
    }

    pub(crate) fn take(&self, folder: &Home) -> Result<Arc<Home>> {
        let failed = |errno| Error::system("lock", &folder.path, errno);
        let identity = folder.identity().ok_or_else(|| failed(Errno::IO))?;
        let (locked, mut held) = (Arc::new(folder.reopen().map_err(failed)?), self.held.lock());
        if let Some(locked) = held.get(&identity).and_then(Weak::upgrade) {
            return Ok(locked);
        }
        fs::flock(&locked.folder, self.operation).map_err(|errno| match errno {
            Errno::WOULDBLOCK => in_use(identity, &folder.path),
            _ => failed(errno),
        })?;
        held.insert(identity, Arc::downgrade(&locked));
        Ok(locked)
    }

    /// Locks the object stores for a writer, if a key has vouched for the stack.
    pub(crate) fn take_objects(&self, stack: &Stack) -> Result<()> {
        let Some(stack_key) = self.places.remotes.stack_key.get().filter(|_| self.access == Access::Write)
        else {
            return Ok(());
        };
        let urls = stack.urls().map(|(name, url)| self.places.url_of(name, url));
        let (urls, mut writing): (BTreeMap<_, _>, _) =
            (urls.map(|url| (url.to_string(), url)).collect(), self.writing.lock());
        writing.retain(|name, _| urls.contains_key(name));
        for (name, url) in urls {
            if let Entry::Vacant(entry) = writing.entry(name) {
                entry.insert(WriterLock::take(&url, stack_key)?);
            }
        }
        Ok(())
    }

    /// For when their trees are closed.
    pub(crate) fn release_objects(&self) {
        self.writing.lock().clear();
    }

    /// Unlocks all but `kept`, though they are still open.
    pub(crate) fn release(&self, kept: &[Arc<Home>]) {
        let held: Vec<_> = self.held.lock().values().filter_map(Weak::upgrade).collect();
        for folder in held.iter().filter(|folder| !kept.iter().any(|kept| Arc::ptr_eq(kept, folder))) {
            let _ = fs::flock(&folder.folder, FlockOperation::Unlock);
        }
    }
}

/// The locks on a volume's folder, and on those of its stores that are there.
pub struct Claim {
    pub(crate) locks: Arc<Locks>,
    held: Vec<Arc<Home>>,
    stores: Vec<Store>,
    pub(crate) stats: bool,
    pub(crate) accepts_stale: bool,
    pub(crate) mountpoint: Option<PathBuf>,
    pub(crate) trees: Arc<Trees>,
}

impl Claim {
    pub(crate) fn take(
        places: &Arc<Places>,
        document: &Document,
        access: Access,
        sharing: Sharing,
    ) -> Result<Self> {
        if document.stack.is_kernel() {
            return Err(crate::kernel::has_no_plies(&places.name));
        }
        let operation = match (access, sharing) {
            (Access::Read, Sharing::WithReaders) => FlockOperation::NonBlockingLockShared,
            _ => FlockOperation::NonBlockingLockExclusive,
        };
        let (held, writing) = Default::default();
        let locks = Arc::new(Locks { places: places.clone(), access, operation, held, writing });
        if access == Access::Write {
            places.refuse_copy(document)?;
            locks.take_objects(&document.stack)?;
        }
        let (held, mut stores) = (Vec::from_iter(locks.take_home(&document.stack)?), Vec::new());
        for layer in document.stack.top().stores() {
            let (name, LayerKind::Folder { path }) = (&layer.name, &layer.kind) else {
                stores.push(Store::new(places, layer, None));
                continue;
            };
            let folder = match places.present(&document.id, name, path).map(|folder| locks.take(&folder)) {
                Some(Err(error)) if is_taken(&error, &document.stack, name) => return Err(error),
                folder => folder.and_then(Result::ok),
            };
            stores.push(Store::new(places, layer, folder));
        }
        Ok(Self {
            locks,
            held,
            stores,
            stats: false,
            accepts_stale: false,
            mountpoint: None,
            trees: Arc::default(),
        })
    }

    pub(crate) fn and(mut self, folder: &Home) -> Result<Self> {
        self.held.push(self.locks.take(folder)?);
        Ok(self)
    }

    /// The stores, whether they are there or not, in the order of the stack.
    pub fn stores(&self) -> &[Store] {
        &self.stores
    }

    /// Has every ply measured, for [`Assembly::figures`], and not only the traces.
    pub fn measure(&mut self) {
        self.stats = true;
    }

    /// Says whether a mirror opens with stores that this device knows to be stale.
    pub fn accept_stale(&mut self, accepts: bool) {
        self.accepts_stale = accepts;
    }

    /// Says that the volume will be mounted on this real path, which may hide the device's state folder.
    pub fn will_cover(&mut self, mountpoint: &Path) {
        self.mountpoint = Some(mountpoint.into());
    }

    /// Says how the object stores are to be used. It reads the file that remembers their commits.
    pub fn use_objects(&mut self, options: &ObjectOptions) -> Result<()> {
        self.trees = Arc::new(Trees::new(options)?);
        Ok(())
    }

    /// Builds the stack from the stores that are there. The result keeps the locks.
    pub fn assemble(self, unlocked: &Unlocked<'_>) -> Result<Arc<Assembly>> {
        Assembly::open(self.site(unlocked)?, unlocked.keys(), unlocked.versions.fingerprints())
    }

    pub(crate) fn site(&self, unlocked: &Unlocked<'_>) -> Result<Arc<Site>> {
        self.is_on(unlocked.volume)?;
        let stack_key = unlocked.versions.stack_key(&unlocked.key)?;
        Site::new(self, &unlocked.versions.in_force(&stack_key), Some(&stack_key))
    }

    pub(crate) fn is_on(&self, volume: &crate::Volume) -> Result<()> {
        if !Arc::ptr_eq(&self.locks.places, &volume.places) {
            let message = "the key vouches for another volume than the one that was claimed";
            return Err(Error::refused(message, "claim and unlock the same `Volume`"));
        }
        Ok(())
    }
}

/// A process that has ended keeps its lock on a store that hangs. A mirror can do without that store meanwhile.
fn is_taken(error: &Error, stack: &Stack, name: &str) -> bool {
    let ErrorKind::InUse { process } = error.kind() else { return false };
    !(stack.is_mirrored(name) && process.is_some_and(is_exiting))
}

/// By `PF_EXITING`, in the ninth field of proc_pid_stat(5).
fn is_exiting(process: u32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    let flags = stat.rsplit_once(") ").and_then(|(_, rest)| rest.split(' ').nth(6)?.parse::<u32>().ok());
    flags.is_some_and(|flags| flags & 4 != 0)
}

fn in_use(folder: (u64, u64), path: &Path) -> Error {
    let process = holder(folder);
    let who = process.map_or("another process".into(), |process| format!("process {process}"));
    let message = format!("{} is in use by {who}", path.display());
    Error::new(ErrorKind::InUse { process }, message, "unmount the volume, or let that process finish")
}

/// Finds the folder in lines such as `1: FLOCK  ADVISORY  WRITE 4182 fe:01:131074 0 EOF`.
fn holder((device, inode): (u64, u64)) -> Option<u32> {
    let wanted = format!("{:02x}:{:02x}:{inode}", fs::major(device), fs::minor(device));
    let locks = std::fs::read_to_string("/proc/locks").ok()?;
    locks.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "FLOCK", _, _, process, inode, ..] if inode == wanted => {
            process.parse().ok().filter(|&id| id != 0)
        }
        _ => None,
    })
}
