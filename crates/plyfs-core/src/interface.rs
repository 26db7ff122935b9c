//! The traits, and their contracts.
//!
//! Calls behave like the system calls that they are named for, and fail with the same errnos, except that
//! no ply checks permissions. Any call may come from any thread. Callers do not change the same name of a
//! directory from two threads at once, as the kernel does not.

use std::any::Any;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use crate::{Attr, Errno, Finding, Inspect, Judge, Kind, NewNode, Result, SetAttr, Space};

/// The longest name of an entry or an extended attribute, in bytes.
pub const NAME_MAX: usize = 255;
/// The longest target of a symlink, in bytes.
pub const TARGET_MAX: usize = 4095;

/// One layer of a volume, with all that is under it.
pub trait Ply: Send + Sync {
    /// The top directory.
    fn root(&self) -> Arc<dyn Node>;

    /// A directory outside the user's tree, as well protected as that, where the ply above keeps its own
    /// files. With [`Access::Write`] it is made if need be; otherwise it may be absent, which is `ENOENT`.
    fn private(&self, access: Access) -> Result<Arc<dyn Node>>;

    /// Finishes all background work and makes everything durable. The ply stays usable.
    fn settle(&self) -> Result<()>;

    /// What the plies above may assume of it. It must not wait for a store. The default assumes nothing.
    fn vitals(&self) -> Vitals {
        Vitals::default()
    }
}

/// What a ply knows of the store under it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vitals {
    /// Whether its calls end in this machine's kernel, with no server or daemon to wait for.
    pub is_local: bool,
    /// Names the cache that holds its unsynced changes. While this stays the same, even a killed process has lost
    /// none that it had finished.
    pub cache: Option<u64>,
    /// The number of the block device that holds it, if it is local.
    pub device: Option<u64>,
    /// Whether several copies of it are at hand. They are all this device's, and any of them may answer a call.
    pub has_copies: bool,
    /// Whether it is being emptied, and takes no change but `unlink`, `rmdir` and `punch_hole`. A range that has been
    /// punched must not be read again.
    pub is_draining: bool,
}

/// A file, directory, symlink or special file.
///
/// While a node is held, every way to it (a second lookup, a hard link, a new name) gives the same `Arc`.
/// It stays usable when renamed or unlinked. If something else replaces it in the store, calls give `ESTALE`,
/// or `ENODATA` for an extended attribute that its successor lacks.
pub trait Node: Any + Send + Sync {
    /// What it is.
    fn kind(&self) -> Kind;

    /// Its attributes.
    fn attr(&self) -> Result<Attr>;

    /// Changes attributes, and returns them all.
    fn set_attr(&self, change: &SetAttr) -> Result<Attr>;

    /// Tells the store that a user has read this file or directory, which no other call does. The store moves the
    /// atime if its own rules say so. It never moves the ctime.
    fn mark_read(&self) -> Result<()>;

    /// The entry of this directory with this name.
    fn lookup(&self, name: &OsStr) -> Result<Found>;

    /// The entries of this directory, without `.` and `..`, in no particular order.
    fn list(&self) -> Result<Vec<DirEntry>>;

    /// Shows `visit` the entries that [`list`](Self::list) would return, so that a huge directory need not be in
    /// memory whole. `visit` must not call the ply, which may be locked. A failure may come after some entries.
    fn scan(&self, visit: &mut Visit<'_>) -> Result<()> {
        self.list()?.iter().for_each(|entry| visit(&entry.name, entry.kind));
        Ok(())
    }

    /// Makes an entry of any kind. The name must be free.
    fn create(&self, name: &OsStr, new: &NewNode<'_>) -> Result<Found>;

    /// Makes a regular file and opens it for writing, whatever its mode. The name must be free. A file
    /// without a name can be given one by [`link`](Self::link), as with `O_TMPFILE`.
    fn create_open(&self, name: Option<&OsStr>, new: &NewNode<'_>) -> Result<(Found, Arc<dyn File>)>;

    /// Gives `node`, of the same ply, another name in this directory. Returns its attributes.
    fn link(&self, name: &OsStr, node: &dyn Node) -> Result<Attr>;

    /// Removes an entry that is not a directory.
    fn unlink(&self, name: &OsStr) -> Result<()>;

    /// Removes an empty directory.
    fn rmdir(&self, name: &OsStr) -> Result<()>;

    /// Moves an entry into `directory`, of the same ply, atomically.
    fn rename(&self, name: &OsStr, directory: &dyn Node, new_name: &OsStr, how: Rename) -> Result<()>;

    /// The target of this symlink.
    fn read_link(&self) -> Result<OsString>;

    /// Opens this regular file. Dropping the result closes it.
    fn open(&self, access: Access) -> Result<Arc<dyn File>>;

    /// The value of an extended attribute, or `ENODATA`.
    fn xattr(&self, name: &OsStr) -> Result<Vec<u8>>;

    /// The names of the extended attributes.
    fn list_xattrs(&self) -> Result<Vec<OsString>>;

    /// Sets an extended attribute.
    fn set_xattr(&self, name: &OsStr, value: &[u8], how: SetXattr) -> Result<()>;

    /// Removes an extended attribute.
    fn remove_xattr(&self, name: &OsStr) -> Result<()>;

    /// Makes the entries of this directory durable.
    fn sync_entries(&self) -> Result<()>;

    /// The room in the store.
    fn space(&self) -> Result<Space>;

    /// Reads all that is stored of this one node, in this ply and those below, and reports what is amiss.
    /// A caller that passes a `judge` reads the content itself as well.
    fn inspect(&self, how: Inspect, judge: Option<&dyn Judge>) -> Result<Vec<Finding>>;
}

/// An open regular file. All handles of one node see the same bytes.
///
/// A kill, a power cut or a full disk may keep any part of the changes since the last [`sync`](Self::sync).
#[expect(clippy::len_without_is_empty, reason = "every method must be written by every ply")]
pub trait File: Send + Sync {
    /// The length in bytes.
    fn len(&self) -> Result<u64>;

    /// Fills `buffer`, or as much of it as lies before the end, and returns how much.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize>;

    /// Looks for another version of bytes that have been read and found wrong, and which lie within one page.
    /// If `verify` accepts one, leaves it in `bytes`, mends the wrong one if it may, and returns `true`.
    fn recover(&self, offset: u64, bytes: &mut [u8], verify: &Verify<'_>) -> Result<bool>;

    /// Writes all of `data`. After a failure, any leading part of it may have been written.
    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()>;

    /// Cuts the file, or extends it with a hole.
    fn set_len(&self, len: u64) -> Result<()>;

    /// Zeroes a range and frees its room. The length stays.
    fn punch_hole(&self, offset: u64, len: u64) -> Result<()>;

    /// Reserves room for a range. The length stays.
    fn allocate(&self, offset: u64, len: u64) -> Result<()>;

    /// The first byte of data or of a hole from `offset` on. The end counts as a hole, and a hole may count
    /// as data. `None` if `offset` is not before the end, or no data follows.
    fn seek(&self, offset: u64, what: Seek) -> Result<Option<u64>>;

    /// Comes before a writer's `close`, and reports the failed writes that a store reports only then, as NFS does.
    /// It makes nothing durable, and the file stays usable.
    fn flush(&self) -> Result<()>;

    /// Whether [`flush`](Self::flush) may have something to report. If not, a caller may leave it out.
    fn needs_flush(&self) -> bool;

    /// Makes the content and the length durable, and with `attributes` those too.
    fn sync(&self, attributes: bool) -> Result<()>;
}

/// Says whether some bytes are the right ones. It must not call the file, which may be locked.
pub type Verify<'a> = dyn Fn(&[u8]) -> bool + 'a;

/// Takes the name and the kind of one entry of a directory.
pub type Visit<'a> = dyn FnMut(&OsStr, Kind) + 'a;

/// A node with its attributes, which finding it usually yields for free.
#[derive(Clone)]
pub struct Found {
    /// The node.
    pub node: Arc<dyn Node>,
    /// Its attributes when it was found.
    pub attr: Attr,
}

/// One line of a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirEntry {
    /// The entry's name.
    pub name: OsString,
    /// What it is.
    pub kind: Kind,
}

impl DirEntry {
    /// [`Node::list`], for a node that has a [`Node::scan`] of its own.
    pub fn collect(directory: &dyn Node) -> Result<Vec<Self>> {
        let mut entries = Vec::new();
        directory.scan(&mut |name, kind| entries.push(Self { name: name.to_owned(), kind }))?;
        Ok(entries)
    }
}

/// What a file is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// Reading. Changes give `EBADF`.
    Read,
    /// Reading and writing.
    Write,
}

/// What a rename does when the new name is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rename {
    /// Replace that entry.
    Replace,
    /// Fail with `EEXIST`.
    NoReplace,
    /// Swap the two. The name must be taken.
    Exchange,
}

/// What [`Node::set_xattr`] expects to find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetXattr {
    /// Anything.
    Any,
    /// No such attribute, or it fails with `EEXIST`.
    Create,
    /// Such an attribute, or it fails with `ENODATA`.
    Replace,
}

/// What [`File::seek`] looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seek {
    /// As `SEEK_DATA`.
    Data,
    /// As `SEEK_HOLE`.
    Hole,
}

/// Refuses what cannot be the name of an entry, and so could lead out of its directory.
pub fn check_name(name: &OsStr) -> Result<()> {
    match name.as_bytes() {
        b"" | b"." | b".." => Err(Errno::INVAL.into()),
        bytes if bytes.len() > NAME_MAX => Err(Errno::NAMETOOLONG.into()),
        bytes if bytes.iter().any(|&byte| byte == b'/' || byte == 0) => Err(Errno::INVAL.into()),
        _ => Ok(()),
    }
}

/// Gets a ply's own type back from the second node of a link or rename. Another ply's gives `EXDEV`.
pub fn downcast<T: Node>(node: &dyn Node) -> Result<&T> {
    (node as &dyn Any).downcast_ref().ok_or_else(|| Errno::XDEV.into())
}
