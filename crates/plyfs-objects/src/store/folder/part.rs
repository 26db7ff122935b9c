//! The file of an object that is not whole yet.
//!
//! Its temporary name is locked. So an unlocked one is a dead writer's, and the next writer removes it.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use plyfs_core::{Errno, Result};
use rustix::fs::{self, AtFlags, FallocateFlags, FlockOperation, Mode, OFlags, RenameFlags};
use rustix::io::retry_on_intr;

use super::READ;
use crate::store::{Put, is_part, part_name};

const SUFFIX: &str = ".part";
const WRITE: OFlags = OFlags::WRONLY.union(OFlags::CLOEXEC);
const MODE: Mode = Mode::from_raw_mode(0o666);

/// Dropping it removes it, unless it has become an object.
pub struct Part {
    // Declared first, so that it is closed before its name is removed. Some FUSE file systems store a file at close.
    file: File,
    entry: Entry,
    /// How much has been allocated ahead.
    len: u64,
}

/// Where a part is.
struct Entry {
    directory: Arc<OwnedFd>,
    name: Option<String>,
}

impl Part {
    pub fn named(directory: &Arc<OwnedFd>) -> Result<Self, Errno> {
        let name = part_name(SUFFIX);
        let file = fs::openat(directory, &name, WRITE | OFlags::CREATE | OFlags::EXCL, MODE)?;
        Ok(Self::locked(directory, file, Some(name)))
    }

    /// Nameless where the file system allows, so that no sync client copies it and a kill leaves no sign of a writer.
    pub fn unseen(directory: &Arc<OwnedFd>) -> Result<Self, Errno> {
        match fs::openat(directory, ".", WRITE | OFlags::TMPFILE, MODE) {
            Err(Errno::OPNOTSUPP) => Self::named(directory),
            file => Ok(Self::locked(directory, file?, None)),
        }
    }

    fn locked(directory: &Arc<OwnedFd>, file: OwnedFd, name: Option<String>) -> Self {
        // Where there are no locks, there is no sweeping either.
        let _ = fs::flock(&file, FlockOperation::NonBlockingLockExclusive);
        Self { file: file.into(), entry: Entry { directory: directory.clone(), name }, len: 0 }
    }

    pub fn is_in(&self, directory: &Arc<OwnedFd>) -> bool {
        Arc::ptr_eq(&self.entry.directory, directory)
    }

    /// Takes the disk's blocks for `len` bytes. Says whether the file system can do that.
    pub fn allocate(&mut self, len: u64) -> Result<bool, Errno> {
        match retry_on_intr(|| fs::fallocate(&self.file, FallocateFlags::empty(), 0, len)) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INVAL) => {
                // `rclone mount` stores a file that was never written only after `close`, and so after its removal.
                let _ = self.file.write_all_at(&[0], 0);
                Ok(false)
            }
            Err(errno) => {
                // It may have taken all that was left before it failed.
                let _ = fs::ftruncate(&self.file, self.len);
                Err(errno)
            }
            Ok(()) => {
                self.len = len;
                // Some file systems accept the call and allocate nothing.
                Ok(fs::fstat(&self.file)?.st_blocks as u64 >= len / 512)
            }
        }
    }

    /// Makes it the object `name` in the directory `into`, which has yet to be synced.
    pub fn publish(&mut self, into: &OwnedFd, name: &str, bytes: &[u8], how: Put) -> Result<(), Errno> {
        let written = self.file.write_all_at(bytes, 0);
        written.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
        if self.len > bytes.len() as u64 {
            fs::ftruncate(&self.file, bytes.len() as u64)?;
        }
        self.len = bytes.len() as u64;
        let part = match self.entry.name.clone() {
            Some(part) => part,
            None => self.link()?,
        };
        fs::fsync(&self.file)?;
        // Some network and FUSE file systems tell only at `close` that they have dropped the bytes.
        let duplicate = rustix::io::fcntl_dupfd_cloexec(&self.file, 0)?;
        nix::unistd::close(duplicate).map_err(|errno| Errno::from_raw_os_error(errno as i32))?;
        self.rename(&part, into, name, how)?;
        self.entry.name = None;
        Ok(())
    }

    fn link(&mut self) -> Result<String, Errno> {
        let (path, name) = (format!("/proc/self/fd/{}", self.file.as_raw_fd()), part_name(SUFFIX));
        fs::linkat(fs::CWD, path, &self.entry.directory, &name, AtFlags::SYMLINK_FOLLOW)?;
        Ok(self.entry.name.insert(name).clone())
    }

    fn rename(&self, from: &str, into: &OwnedFd, to: &str, how: Put) -> Result<(), Errno> {
        if how == Put::New {
            match fs::renameat_with(&self.entry.directory, from, into, to, RenameFlags::NOREPLACE) {
                // NFS and many FUSE file systems lack the flag. The kernel has seen that the name is free.
                Err(Errno::INVAL) => {}
                done => return done,
            }
        }
        fs::renameat(&self.entry.directory, from, into, to)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = fs::unlinkat(&self.directory, name, AtFlags::empty());
        }
    }
}

/// Removes the entry `name` if it is a part that a killed writer has left. Litter that stays does no harm.
pub fn remove_if_dead(directory: &OwnedFd, name: &str) {
    if is_part(name, SUFFIX)
        && let Ok(file) = fs::openat(directory, name, READ, Mode::empty())
        && fs::flock(&file, FlockOperation::NonBlockingLockShared).is_ok()
    {
        let _ = fs::unlinkat(directory, name, AtFlags::empty());
    }
}
