//! A volume's files by path, in the manner of `std::fs`.
//!
//! A ply leaves two things to its caller that the kernel does for a mount: following a path, and keeping two threads
//! from changing names at once.

mod file;
mod resolve;
#[cfg(test)]
mod tests;

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::{RwLock, RwLockWriteGuard};
use plyfs_core::{Access, Attr, DirEntry, Errno, Kind, NewNode, Node, Ply, Rename, tree};

pub use self::file::File;
use crate::Assembly;

/// The files of a volume that has been [opened](crate::open). Threads may share it.
///
/// A path starts at the top of the volume, with or without a slash in front. Symlinks are followed, but neither they
/// nor `..` lead out of the volume. Modes are not checked. Errors are those of [`std::fs`], and stored bytes that have
/// been changed give an error, never wrong content.
///
/// Changes are durable after [`sync`](Self::sync) or [`close`](Self::close). Dropping it closes it too, but can only
/// log a failure.
pub struct Files(Arc<Shared>);

/// Open files hold it too, so that the volume stays locked while they can write.
struct Shared {
    ply: Arc<Assembly>,
    /// Held alone while names change.
    names: RwLock<()>,
    closed: bool,
}

/// What [`Files::metadata`] tells of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// What it is.
    pub kind: Kind,
    /// A file's length in bytes. Like `stat`'s, it is not authenticated, as [`File::len`] is.
    pub len: u64,
    /// The twelve permission bits.
    pub mode: u32,
    /// When its content last changed.
    pub modified: SystemTime,
}

impl Files {
    pub(crate) fn new(ply: Arc<Assembly>) -> Self {
        Self(Arc::new(Shared { ply, names: RwLock::default(), closed: false }))
    }

    /// All the bytes of a file.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let (mut file, mut bytes) = (self.open(path)?, Vec::new());
        // A store can make a file seem to be of any length.
        bytes.try_reserve_exact(file.len()?.try_into().unwrap_or(usize::MAX))?;
        file.read_to_end(&mut bytes).map(|_| bytes)
    }

    /// Makes or empties a file, and writes `contents` to it. To keep the old contents through a crash, write another
    /// file, [`sync`](Self::sync), and [`rename`](Self::rename) it.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
        self.create(path)?.write_all(contents.as_ref())
    }

    /// Opens a file for reading.
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        let _still = self.0.names.read();
        let file = open_node(&*self.0.ply.find(path.as_ref(), true)?, Access::Read)?;
        Ok(File::new(file, None, self.0.clone()))
    }

    /// Makes or empties a file, and opens it for reading and writing.
    pub fn create(&self, path: impl AsRef<Path>) -> io::Result<File> {
        let file = self.open_or_create(path)?;
        file.set_len(0).map(|()| file)
    }

    /// Opens a file for reading and writing, with all that it holds. One that is missing is made, with mode 0644.
    pub fn open_or_create(&self, path: impl AsRef<Path>) -> io::Result<File> {
        let (path, ply, _alone) = (path.as_ref(), &self.0.ply, self.change()?);
        if path.as_os_str().as_bytes().ends_with(b"/") {
            return Err(Errno::ISDIR.into());
        }
        let (parent, name) = ply.entry(path)?;
        let file = match tree::optional(parent.lookup(name))? {
            Some(found) if found.attr.kind == Kind::Symlink => {
                open_node(&*ply.find(path, true)?, Access::Write)?
            }
            Some(found) => open_node(&*found.node, Access::Write)?,
            None => parent.create_open(Some(name), &NewNode::new(Kind::File, 0o644))?.1,
        };
        Ok(File::new(file, Some(parent), self.0.clone()))
    }

    /// The entries of a directory, in the order of their names' bytes.
    pub fn read_dir(&self, path: impl AsRef<Path>) -> io::Result<Vec<DirEntry>> {
        let _still = self.0.names.read();
        let mut entries = self.0.ply.find(&path.as_ref().join("."), true)?.list()?;
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// The kind, length, mode and time of an entry, or of what a symlink leads to.
    pub fn metadata(&self, path: impl AsRef<Path>) -> io::Result<Metadata> {
        let _still = self.0.names.read();
        let Attr { kind, size, mode, mtime, .. } = self.0.ply.find(path.as_ref(), true)?.attr()?;
        Ok(Metadata { kind, len: size, mode, modified: mtime.into() })
    }

    /// The target of a symlink.
    pub fn read_link(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let _still = self.0.names.read();
        Ok(self.0.ply.find(path.as_ref(), false)?.read_link()?.into())
    }

    /// Makes a directory, with mode 0755.
    pub fn create_dir(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let _alone = self.change()?;
        let (parent, name) = self.0.ply.entry(path.as_ref())?;
        Ok(parent.create(name, &NewNode::new(Kind::Directory, 0o755)).map(drop)?)
    }

    /// Makes a directory and its parents, as far as they are missing.
    pub fn create_dir_all(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let mut way = PathBuf::new();
        for part in path.as_ref() {
            way.push(part);
            if let Err(error) = self.create_dir(&way) {
                match self.metadata(&way).map(|found| found.kind) {
                    Ok(Kind::Directory) => {}
                    Ok(_) if way != path.as_ref() => return Err(Errno::NOTDIR.into()),
                    _ => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// Removes an entry that is no directory. A [`File`] that is open on it stays usable.
    pub fn remove_file(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let _alone = self.change()?;
        let (parent, name) = self.0.ply.entry(path.as_ref())?;
        Ok(parent.unlink(name)?)
    }

    /// Removes an empty directory.
    pub fn remove_dir(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let _alone = self.change()?;
        let (parent, name) = self.0.ply.entry(path.as_ref())?;
        Ok(parent.rmdir(name)?)
    }

    /// Moves an entry in one step, and replaces a file or an empty directory at `to`.
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        let _alone = self.change()?;
        let (parent, name) = self.0.ply.entry(from.as_ref())?;
        let (new_parent, new_name) = self.0.ply.entry(to.as_ref())?;
        Ok(parent.rename(name, &*new_parent, new_name, Rename::Replace)?)
    }

    /// Whether a store is missing or behind, so that there are fewer copies than the stack asks for.
    pub fn is_degraded(&self) -> bool {
        !self.0.ply.lagging().is_empty()
    }

    /// Makes every change so far durable. For an object store, it waits until all is sent.
    pub fn sync(&self) -> io::Result<()> {
        Ok(self.0.ply.settle()?)
    }

    /// Makes every change durable, and lets others open the volume.
    ///
    /// If a [`File`] is still open, it syncs and fails with [`ResourceBusy`](io::ErrorKind::ResourceBusy). The volume
    /// then closes when the last is dropped. If changes wait in this device's spool, since the store is away or full,
    /// it fails with [`NotConnected`](io::ErrorKind::NotConnected). The next writer on this device sends them.
    pub fn close(self) -> io::Result<()> {
        match Arc::try_unwrap(self.0) {
            Ok(mut shared) => {
                shared.closed = true;
                shared.ply.close()?;
                shared.ply.backlog().map_or(Ok(()), |backlog| {
                    let why = backlog.trouble.unwrap_or_else(|| "the store has not taken them".into());
                    Err(io::Error::new(
                        io::ErrorKind::NotConnected,
                        format!("changes wait on this device: {why}"),
                    ))
                })
            }
            Err(shared) => {
                shared.ply.settle()?;
                Err(io::Error::new(io::ErrorKind::ResourceBusy, "a file of the volume is still open"))
            }
        }
    }

    fn change(&self) -> io::Result<RwLockWriteGuard<'_, ()>> {
        match self.0.ply.site.locks.access {
            Access::Read => Err(Errno::ROFS.into()),
            Access::Write => Ok(self.0.names.write()),
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !self.closed
            && let Err(error) = self.ply.close()
        {
            log::error!("not all of a volume may be stored: {error}");
        }
    }
}

fn open_node(node: &dyn Node, access: Access) -> plyfs_core::Result<Arc<dyn plyfs_core::File>> {
    match node.kind() {
        Kind::File => node.open(access),
        Kind::Directory => Err(Errno::ISDIR.into()),
        _ => Err(plyfs_core::Error::new(Errno::INVAL, "it is not a regular file")),
    }
}
