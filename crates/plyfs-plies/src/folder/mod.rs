//! The ply at the bottom of a stack: a folder on some other file system.
//!
//! A node holds no descriptor, only its parent and its name. Every call is a `*at` call on one name, and none
//! follows a symlink, so nothing in the store can lead outside it. Descriptors are kept for open files, for
//! nodes that have lost their last name, and in a bounded cache for directories. Something else may change
//! the folder at any time; a node that is no longer under its name answers `ESTALE`.

mod cache;
mod changes;
mod entries;
mod file;
mod in_place;
mod known;
mod local_copy;
mod node;
mod numbers;
mod ops;
mod reconnect;
mod sequential;
mod staged;
mod sys;

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use plyfs_core::{Access, Errno, Kind, NewNode, Node, Owner, Ply, Result, Vitals};
use rustix::fs::{Mode, OFlags};

use self::changes::Changes;
use self::known::Known;
use self::node::FolderNode;
use self::numbers::Numbers;
use self::reconnect::Connection;
pub use self::sequential::is_sequential;
pub use self::sys::is_local;

/// The name of the volume file, in the top of a store.
pub const VOLUME_FILE: &str = "plyfs.toml";
/// The name of the directory, in the top of a store, that holds all else that plyfs keeps for itself.
pub const PRIVATE: &str = ".plyfs";
/// The part of that directory which belongs to the plies above.
const PLIES: &str = "plies";

/// What a folder needs to know of the volume whose store it is.
pub trait Volume: Send + Sync {
    /// Whether the file `name` in the top of the store, which is some `plyfs*.toml`, is a copy of the volume file.
    fn is_copy_of_file(&self, name: &OsStr) -> bool;

    /// Whether another device has begun to encrypt the volume anew, so that nothing may be changed. It is asked often.
    fn is_retired(&self) -> bool;

    /// Finds the store by its path, after its file system has died. It must fail if anything else is there, or if
    /// what is there is not wanted.
    fn find_store(&self, is_wanted: &dyn Fn(&OwnedFd) -> bool) -> Result<OwnedFd>;
}

/// Opens the folder at `path`. With [`Access::Read`], every change gives `EROFS`.
pub fn open(path: &Path, access: Access) -> Result<Arc<dyn Ply>> {
    open_as(path, access, true, None)
}

/// Opens a store of `volume`. It also hides the copies of the volume file that their names do not give away, and it
/// outlives a file system that dies and is mounted again. The first [`Ply::settle`] after that fails if
/// anything was changed between the last that succeeded and the death.
pub fn open_store(path: &Path, access: Access, volume: Weak<dyn Volume>) -> Result<Arc<dyn Ply>> {
    open_as(path, access, true, Some(volume))
}

/// Opens a folder of the user's that is no store. It reserves no names, and so has no private directory. With
/// [`Access::Read`] no mode is widened, even for a moment: what the modes forbid gives `EACCES`.
pub fn open_plain(path: &Path, access: Access) -> Result<Arc<dyn Ply>> {
    open_as(path, access, false, None)
}

fn open_as(
    path: &Path,
    access: Access,
    is_store: bool,
    volume: Option<Weak<dyn Volume>>,
) -> Result<Arc<dyn Ply>> {
    let fd = rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let is_fuse = sys::is_fuse(&fd)?;
    let folder = Arc::new(Folder {
        access,
        is_store,
        process: Owner { uid: rustix::process::geteuid().as_raw(), gid: rustix::process::getegid().as_raw() },
        pins_unlinked: sys::keeps_unlinked_nodes(&fd)?,
        is_local: sys::is_local(&fd)?,
        mount: sys::mount_identity(&fd),
        device: rustix::fs::fstat(&fd)?.st_dev,
        is_fuse,
        lacks_xattrs: is_fuse && sys::lacks_xattrs(&fd),
        is_btrfs_store: is_store && sys::is_btrfs(&fd)?,
        sequential: AtomicBool::new(false),
        numbers: Numbers::default(),
        volume,
        connection: Connection::new(&fd),
        epoch: AtomicU32::new(0),
        changes: Changes::new(),
        modes: RwLock::new(()),
        known: Mutex::default(),
    });
    folder.learn_whether_sequential(&fd);
    if folder.is_btrfs_store && access == Access::Write {
        // A disk that is full already is left for another time.
        let _ = in_place::convert(&fd);
    }
    let root = FolderNode::root(folder, fd)?;
    *root.folder.connection.root.lock() = Arc::downgrade(&root);
    Ok(Arc::new(FolderPly(root)))
}

/// Whether plyfs uses this name in the top of a store: the volume file, the private directory, or a sync
/// client's conflict copy of either. The user's tree neither shows nor takes such a name there.
pub fn is_reserved(name: &OsStr) -> bool {
    let name = name.as_bytes().to_ascii_lowercase();
    let conflict = || name.windows(8).any(|part| part == b"conflict");
    let extends = |own: &str| name.strip_prefix(own.as_bytes());
    extends(VOLUME_FILE).is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_alphanumeric))
        || extends(PRIVATE).is_some_and(|rest| rest.is_empty() || conflict())
        || extends("plyfs").is_some_and(|rest| rest.ends_with(b".toml") && conflict())
}

/// What the nodes of one folder share.
struct Folder {
    access: Access,
    is_store: bool,
    process: Owner,
    pins_unlinked: bool,
    is_local: bool,
    /// Tells this mount of its file system from every other.
    mount: Option<u64>,
    device: u64,
    is_fuse: bool,
    lacks_xattrs: bool,
    is_btrfs_store: bool,
    /// Whether the store takes only whole files, written in order.
    sequential: AtomicBool,
    numbers: Numbers,
    volume: Option<Weak<dyn Volume>>,
    connection: Connection,
    /// Goes up whenever what the kernel holds of the folder's directories may have become wrong: when the store has
    /// returned, and in a FUSE store when a directory has moved, since rclone leaves those below at their old paths.
    epoch: AtomicU32,
    changes: Changes,
    /// Held for writing while a mode is widened, so that nobody sees or overwrites the wider one.
    modes: RwLock<()>,
    known: Mutex<Known>,
}

impl Folder {
    fn epoch(&self) -> u32 {
        self.epoch.load(Ordering::Acquire)
    }

    fn begin_epoch(&self) {
        self.epoch.fetch_add(1, Ordering::AcqRel);
    }

    fn volume(&self) -> Option<Arc<dyn Volume>> {
        self.volume.as_ref()?.upgrade()
    }

    /// Whether `name`, in the top of the folder, is plyfs's own. A user may have a `plyfs-notes.toml` there.
    fn reserves(&self, name: &OsStr) -> bool {
        let lower = name.as_bytes().to_ascii_lowercase();
        let may_be_copy = lower.starts_with(b"plyfs") && lower.ends_with(b".toml");
        let is_copy = || self.volume().is_some_and(|volume| volume.is_copy_of_file(name));
        self.is_store && (is_reserved(name) || (may_be_copy && is_copy()))
    }

    /// Runs the system call `call`. If the mode of `node` forbids it, gives the owner every right for a moment:
    /// an unprivileged daemon still has to read a write-only file and list a directory of mode 0300.
    fn permitted<T>(&self, node: &OwnedFd, call: impl Fn() -> Result<T, Errno>) -> Result<T, Errno> {
        let first = {
            let _modes = self.modes.read();
            call()
        };
        if !matches!(first, Err(Errno::ACCESS)) || (!self.is_store && self.access == Access::Read) {
            return first;
        }
        let _modes = self.modes.write();
        let attr = sys::stat(node, "")?.attr;
        let wide = attr.mode | if attr.kind == Kind::Directory { 0o700 } else { 0o600 };
        if wide == attr.mode || sys::chmod(node, wide).is_err() {
            return first;
        }
        let result = call();
        sys::chmod(node, attr.mode)?;
        result
    }
}

struct FolderPly(Arc<FolderNode>);

impl FolderPly {
    fn own_directory(&self, access: Access) -> Result<Arc<FolderNode>> {
        let name = OsStr::new(PRIVATE);
        let mut found = self.0.find(name);
        if access == Access::Write && found.as_ref().is_err_and(|error| error.is(Errno::NOENT)) {
            match self.0.folder.change(|| self.0.make(name, &NewNode::new(Kind::Directory, 0o755))) {
                Err(error) if !error.is(Errno::EXIST) => return Err(error),
                _ => self.0.sync_entries()?,
            }
            found = self.0.find(name);
        }
        Ok(found?.0)
    }
}

impl Ply for FolderPly {
    fn root(&self) -> Arc<dyn Node> {
        self.0.clone()
    }

    fn private(&self, access: Access) -> Result<Arc<dyn Node>> {
        if !self.0.folder.is_store {
            return Err(Errno::OPNOTSUPP.into());
        }
        // The rest of it belongs to the volume file, and to this store alone.
        plyfs_core::tree::subdirectory(&*self.0.reconnecting(|| self.own_directory(access))?, PLIES, access)
    }

    fn settle(&self) -> Result<()> {
        self.0.settle()
    }

    fn vitals(&self) -> Vitals {
        let Folder { is_local, mount, device, .. } = *self.0.folder;
        Vitals {
            is_local,
            cache: mount.filter(|_| is_local),
            device: is_local.then_some(device),
            ..Vitals::default()
        }
    }
}
