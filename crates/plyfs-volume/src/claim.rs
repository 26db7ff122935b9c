//! Exclusion.
//!
//! The lock is `flock` on each folder itself: it needs no file that a sync client would copy, works on a
//! read-only disk, and goes when its process does. It does not reach other machines. A store that holds objects
//! has a [`WriterLock`] instead.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use plyfs_core::Access;
use plyfs_crypto::Key;
use rustix::fs::{self, FlockOperation};
use rustix::io::Errno;

use crate::document::{Document, VolumeId};
use crate::home::Home;
use crate::ops::rewrite::Role;
use crate::paths::real;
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
    /// `None` if another claim of this process has the locks.
    operation: Option<FlockOperation>,
    held: Mutex<BTreeMap<(u64, u64), Weak<Home>>>,
    /// By path or URL. Of two paths that lead to one folder, one has none.
    writing: Mutex<BTreeMap<PathBuf, Option<WriterLock>>>,
}

impl Locks {
    /// Locks the home, unless other devices may write too, or a reader has no folder to be disturbed in.
    pub(crate) fn take_home(&self, stack: &Stack) -> Result<Option<Arc<Home>>> {
        let is_due =
            stack.file_folders().next().is_some() || self.access == Access::Write && !stack.is_one_tree();
        self.places.home.as_ref().filter(|_| is_due).map(|home| self.take(home)).transpose()
    }

    pub(crate) fn take(&self, folder: &Home) -> Result<Arc<Home>> {
        let failed = |errno| Error::system("lock", &folder.path, errno);
        let identity = folder.identity().ok_or_else(|| failed(Errno::IO))?;
        let (locked, mut held) = (Arc::new(folder.reopen().map_err(failed)?), self.held.lock());
        if let Some(locked) = held.get(&identity).and_then(Weak::upgrade) {
            return Ok(locked);
        }
        self.operation.map_or(Ok(()), |operation| fs::flock(&locked.folder, operation)).map_err(|errno| {
            match errno {
                Errno::WOULDBLOCK => in_use(identity, &folder.path),
                _ => failed(errno),
            }
        })?;
        held.insert(identity, Arc::downgrade(&locked));
        Ok(locked)
    }

    /// Locks the stores that hold objects for a writer: the URLs if a key has vouched for the stack, and the folders
    /// with the volume's own in any case, so that a mount is found before a secret is asked for.
    pub(crate) fn take_objects(&self, id: &VolumeId, stack: &Stack) -> Result<()> {
        if self.access == Access::Read || self.operation.is_none() {
            return Ok(());
        }
        // Whoever can read the id in one of the folders could see a `flock` too.
        let (places, by_id) = (&self.places, Key::filled(|key| key[..id.len()].copy_from_slice(id)));
        let members = stack.folders().filter(|(name, _)| stack.is_member(name));
        let origin =
            (stack.has_objects() && !places.origin.as_os_str().is_empty()).then(|| places.origin.clone());
        let folders = origin.into_iter().chain(members.map(|(name, path)| places.path_of(name, path)));
        let mut due: BTreeMap<_, _> = folders.map(|path| (path.clone(), (Some(path), &by_id))).collect();
        if let Some(stack_key) = places.remotes.stack_key.get() {
            let urls = stack.urls().map(|(name, url)| places.url_of(name, url));
            due.extend(
                urls.map(|url| (url.to_string().into(), (url.local_path().map(Into::into), stack_key))),
            );
        }
        let mut writing = self.writing.lock();
        writing.retain(|place, _| due.contains_key(place));
        let mut locked = Vec::new();
        for (place, (folder, key)) in due {
            let Entry::Vacant(entry) = writing.entry(place) else { continue };
            // The volume's own folder may be a store too, by another path.
            let identity = folder.as_deref().map(|folder| (real(folder), key.fingerprint()));
            let is_twin = identity.is_some() && locked.contains(&identity);
            let lock =
                (!is_twin).then(|| WriterLock::take(entry.key(), folder.as_deref(), key)).transpose()?;
            entry.insert(lock);
            locked.push(identity);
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
    pub(crate) role: Option<Role>,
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
        let locks =
            Arc::new(Locks { places: places.clone(), access, operation: Some(operation), held, writing });
        if access == Access::Write {
            places.refuse_copy(document)?;
            locks.take_objects(&document.id, &document.stack)?;
        }
        let (held, mut stores) = (Vec::from_iter(locks.take_home(&document.stack)?), Vec::new());
        for layer in document.stack.top().stores() {
            let (name, LayerKind::Folder { path }) = (&layer.name, &layer.kind) else {
                stores.push(Store::new(places, layer, None));
                continue;
            };
            let is_member = document.stack.is_member(name);
            let lock = |folder| if is_member { Ok(Arc::new(folder)) } else { locks.take(&folder) };
            let folder = match places.present(&document.id, name, path).map(lock) {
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
            role: None,
        })
    }

    /// A claim for one side of a rewrite, which takes no locks. This one must outlive it.
    pub(crate) fn lend(&self, places: &Arc<Places>, role: Option<Role>) -> Self {
        let ((held, writing), access) = (Default::default(), self.locks.access);
        Self {
            locks: Arc::new(Locks { places: places.clone(), access, operation: None, held, writing }),
            held: Vec::new(),
            stores: Vec::new(),
            stats: false,
            accepts_stale: self.accepts_stale,
            mountpoint: None,
            trees: Arc::default(),
            role,
        }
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

    /// Builds the stack from the stores that are there. The result keeps the locks. A stack that
    /// [needs an upgrade](Stack::needs_upgrade) is refused to a writer.
    pub fn assemble(self, unlocked: &Unlocked<'_>) -> Result<Arc<Assembly>> {
        self.need_writable(&unlocked.versions.main.stack)?;
        Assembly::open(self.site(unlocked)?, unlocked.keys(), unlocked.versions.fingerprints())
    }

    pub(crate) fn need_writable(&self, stack: &Stack) -> Result<()> {
        if self.locks.access == Access::Read { Ok(()) } else { stack.need_writable(&self.locks.places.name) }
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
