//! Room for an object in a local folder: its file, allocated before the content is known.
//!
//! Where the file system cannot allocate ahead, room is only counted against the free space.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use plyfs_core::{Errno, Result};
use rustix::fs;

use super::part::Part;
use super::{Folder, area};
use crate::store::{Hold, Name, Put, Room, Store};

pub struct FolderRoom {
    folder: Folder,
    part: Option<Part>,
    /// The bytes that it holds, and how many of them are only counted.
    len: u64,
    counted: u64,
}

impl FolderRoom {
    pub fn new(folder: Folder) -> Self {
        Self { folder, part: None, len: 0, counted: 0 }
    }

    fn allocate(&mut self, len: u64) -> Result<bool, Errno> {
        self.folder.sweep();
        self.folder.0.directory.with(|directory| {
            let part = match &mut self.part {
                Some(part) if part.is_in(directory) => part,
                part => part.insert(Part::unseen(directory)?),
            };
            part.allocate(len)
        })
    }

    fn count(&mut self, len: u64) -> Result<(), Errno> {
        let (counted, more) = (&self.folder.0.counted, len - self.counted);
        let space = self.folder.space().filter(|space| space.total > 0);
        if space.is_some_and(|space| space.available < counted.load(Relaxed) + more) {
            return Err(Errno::NOSPC);
        }
        counted.fetch_add(more, Relaxed);
        self.counted = len;
        Ok(())
    }

    fn grow(&mut self, len: u64) -> Result<(), Errno> {
        if self.folder.0.can_allocate.load(Relaxed) && self.allocate(len)? {
            return Ok(());
        }
        self.folder.0.can_allocate.store(false, Relaxed);
        self.part = None;
        self.count(len)
    }

    fn release(&mut self) {
        self.folder.0.counted.fetch_sub(std::mem::take(&mut self.counted), Relaxed);
        (self.part, self.len) = (None, 0);
    }
}

impl Room for FolderRoom {
    fn hold(&mut self, size: usize) -> Result<Hold> {
        if size as u64 > self.len {
            self.grow(size as u64).map_err(|errno| self.folder.write_failed(errno))?;
            self.len = size as u64;
        }
        Ok(if self.part.is_some() { Hold::Allocated } else { Hold::Counted })
    }

    fn put(&mut self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        let file_name = self.folder.file_name(name);
        self.folder.sweep();
        let written = self.folder.0.directory.with(|top| {
            let directory = area::open_or_make(top, name.1)?;
            publish(&mut self.part, top, |part| part.publish(&directory, &file_name, bytes, how))?;
            self.part = None;
            // The object is there, so a failure must not be one of those that say that nothing was stored.
            fs::fsync(directory).map_err(|_| Errno::IO)
        });
        if written.is_ok() || self.part.is_none() && self.counted == 0 {
            self.release();
        }
        written.map_err(|errno| self.folder.write_failed(errno))?;
        self.folder.0.directory.note_stored(&self.folder.path(name));
        Ok(())
    }
}

/// Runs `write` on the part that is `held`, or on a new one if that is of no use.
fn publish(
    held: &mut Option<Part>,
    directory: &Arc<OwnedFd>,
    write: impl Fn(&mut Part) -> Result<(), Errno>,
) -> Result<(), Errno> {
    match held.as_mut().filter(|part| part.is_in(directory)).map(&write) {
        Some(done @ (Ok(()) | Err(Errno::NOSPC | Errno::DQUOT | Errno::EXIST))) => return done,
        _ => *held = None,
    }
    match write(&mut Part::named(directory)?) {
        // Another process swept in the moment before the lock was taken.
        Err(Errno::NOENT) => write(&mut Part::named(directory)?),
        written => written,
    }
}

impl Drop for FolderRoom {
    fn drop(&mut self) {
        self.release();
    }
}
