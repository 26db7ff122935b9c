//! An open file of a [sequential](super::sequential) store.
//!
//! Its first change copies it to a [local disk](super::local_copy), where all its handles then work. A flush, a
//! sync or the last writer's close sends that copy in order to a draft, and renames the draft over the stored file.
//! So the store always has a whole version, and a send that fails leaves the old one.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use parking_lot::RwLock;
use plyfs_core::{Access, Attr, Errno, Error, File, Result, Seek, SetAttr, Verify};
use rustix::fs::{self, AtFlags, OFlags};

use super::file::FolderFile;
use super::local_copy::LocalCopy;
use super::node::{FolderNode, Place};
use super::sequential::{Draft, drafts};
use super::sys;

const STEP: u64 = 1 << 20;

/// What the handles of one node share.
pub(super) struct Staged {
    node: Arc<FolderNode>,
    generation: u32,
    /// Taken before any directory's `entries`.
    content: RwLock<Content>,
}

#[derive(Default)]
struct Content {
    source: Source,
    /// Whether the local copy has changes that the store has not taken.
    unsent: bool,
    writers: usize,
}

#[derive(Default)]
enum Source {
    /// The file has just been made.
    #[default]
    Empty,
    Stored(FolderFile),
    Local(LocalCopy),
}

impl Source {
    fn local(&self) -> Option<&LocalCopy> {
        if let Self::Local(local) = self { Some(local) } else { None }
    }

    fn len(&self) -> Result<u64> {
        match self {
            Self::Empty => Ok(0),
            Self::Stored(file) => file.len(),
            Self::Local(local) => Ok(local.len()),
        }
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        match self {
            Self::Empty => Ok(0),
            Self::Stored(file) => file.read_at(offset, buffer),
            Self::Local(local) => local.read_at(offset, buffer),
        }
    }

    /// Gives `write` the first `len` bytes, in order.
    fn copy(&self, len: u64, mut write: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let mut buffer = vec![0; len.min(STEP) as usize];
        (0..len).step_by(STEP as usize).try_for_each(|at| {
            let part = &mut buffer[..(len - at).min(STEP) as usize];
            if self.read_at(at, part)? < part.len() {
                return Err(Error::new(Errno::IO, "a stored file ended before its length"));
            }
            write(at, part)
        })
    }
}

impl FolderNode {
    /// A handle of this file. One that `is_new` is known to be empty.
    pub(super) fn open_staged(&self, access: Access, is_new: bool) -> Result<Arc<dyn File>> {
        let staged = {
            let mut state = self.state.lock();
            let staged = state.staged.upgrade().unwrap_or_else(|| {
                let generation = self.folder.connection.generation();
                Arc::new(Staged { node: self.arc(), generation, content: RwLock::default() })
            });
            state.staged = Arc::downgrade(&staged);
            staged
        };
        self.count_as_open();
        let mut content = staged.content.write();
        staged.refuse_if_stale()?;
        if !is_new && !staged.is_unlinked() && !content.unsent {
            let stored = Arc::new(self.open_descriptor(OFlags::RDONLY)?);
            if content.writers == 0 || content.source.local().is_none() {
                content.source = Source::Stored(FolderFile::new(self.folder.clone(), stored, Access::Read));
            }
        } else if !is_new && matches!(content.source, Source::Empty) && content.writers == 0 {
            return Err(Errno::STALE.into());
        }
        content.writers += usize::from(access == Access::Write);
        drop(content);
        Ok(Arc::new(StagedFile { staged, access }))
    }

    pub(super) fn staged(&self) -> Option<Arc<Staged>> {
        self.folder.is_sequential().then(|| self.state.lock().staged.upgrade()).flatten()
    }

    /// Gets the stored file's attributes from `call`, and amends them by what has yet to be sent.
    pub(super) fn with_unsent(&self, call: impl FnOnce(Option<&LocalCopy>) -> Result<Attr>) -> Result<Attr> {
        let Some(staged) = self.staged() else { return call(None) };
        let content = staged.content.read();
        let attr = call(content.source.local())?;
        let Some(local) = content.source.local().filter(|_| content.unsent) else { return Ok(attr) };
        let Attr { size, blocks, mtime, ctime, .. } = local.attr()?;
        Ok(Attr { size, blocks, mtime, ctime, ..attr })
    }
}

impl Staged {
    fn is_unlinked(&self) -> bool {
        self.node.state.lock().places.is_empty()
    }

    /// After the store's return, the file has another node.
    fn refuse_if_stale(&self) -> Result<()> {
        if self.generation == self.node.folder.connection.generation() {
            Ok(())
        } else {
            Err(Errno::STALE.into())
        }
    }

    /// Runs `change` on the local copy, which need not have more of the stored file than its first `kept` bytes.
    fn change(&self, kept: u64, change: impl FnOnce(&mut LocalCopy) -> Result<()>) -> Result<()> {
        self.refuse_if_stale()?;
        let mut content = self.content.write();
        if content.source.local().is_none() {
            let mut local = LocalCopy::new()?;
            content.source.copy(content.source.len()?.min(kept), |at, bytes| local.write_at(at, bytes))?;
            content.source = Source::Local(local);
        }
        content.unsent = true;
        let Source::Local(local) = &mut content.source else { return Err(Errno::BADF.into()) };
        change(local)
    }

    pub(super) fn send(&self) -> Result<()> {
        let mut content = self.content.write();
        let Some(local) = content.source.local().filter(|_| content.unsent && !self.is_unlinked()) else {
            return Ok(());
        };
        self.refuse_if_stale()?;
        self.node.folder.change(|| self.upload(&content.source, local.attr()?))?;
        content.unsent = false;
        Ok(())
    }

    fn upload(&self, source: &Source, local: Attr) -> Result<()> {
        let folder = &self.node.folder;
        let root = folder.connection.root.lock().upgrade().ok_or(Errno::STALE)?;
        let drafts = drafts(&*root.directory()?)?;
        // It is missing if an earlier send has failed half-way through the rename.
        let old = self.node.stored_attr().unwrap_or(local);
        let draft = Draft::create(&drafts, local.size, old.mode)?;
        let discard = || _ = fs::unlinkat(&drafts, &draft.name, AtFlags::empty());
        let written =
            source.copy(local.size, |at, bytes| sys::write_all_at(&draft.fd, at, bytes).map_err(Error::from));
        let synced = written.and_then(|()| Ok(fs::fsync(&draft.fd)?));
        synced.and(draft.close().map_err(Error::from)).inspect_err(|_| discard())?;
        // Such stores keep few attributes, and some refuse the others.
        let owner = SetAttr { uid: Some(old.owner.uid), gid: Some(old.owner.gid), ..SetAttr::default() };
        let _ = (old.owner != folder.process).then(|| sys::apply(&draft.fd, &owner));
        let _ = sys::apply(&draft.fd, &SetAttr { mtime: Some(local.mtime), ..SetAttr::default() });
        self.replace_with(&drafts, &draft.name, discard)
    }

    /// Renames the draft `name` to wherever the node is by now.
    fn replace_with(&self, drafts: &OwnedFd, draft: &str, discard: impl FnOnce()) -> Result<()> {
        loop {
            let place = self.node.state.lock().places.last().cloned();
            let Some(Place { parent, name, .. }) = place else {
                discard();
                return Ok(());
            };
            let directory = parent.directory();
            let _entries = parent.entries.write();
            if !self.node.state.lock().places.iter().any(|place| place.is(&parent, &name)) {
                continue;
            }
            let Ok(directory) = directory else {
                discard();
                return directory.map(drop);
            };
            let renamed = fs::renameat(drafts, draft, &directory, &*name);
            match renamed {
                Ok(()) => {}
                Err(_) if sys::open_at(&directory, &*name, OFlags::RDONLY | OFlags::NONBLOCK, 0).is_ok() => {
                    discard()
                }
                Err(errno) => log::error!(
                    "the store failed to replace a file ({errno}), and may have it only as {draft}"
                ),
            }
            return Ok(renamed?);
        }
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if self.content.get_mut().unsent && !self.is_unlinked() {
            self.node.folder.changes.abandon();
        }
    }
}

struct StagedFile {
    staged: Arc<Staged>,
    access: Access,
}

impl StagedFile {
    fn change(&self, kept: u64, change: impl FnOnce(&mut LocalCopy) -> Result<()>) -> Result<()> {
        if self.access == Access::Write { self.staged.change(kept, change) } else { Err(Errno::BADF.into()) }
    }
}

impl File for StagedFile {
    fn len(&self) -> Result<u64> {
        self.staged.content.read().source.len()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.staged.content.read().source.read_at(offset, buffer)
    }

    fn recover(&self, _: u64, _: &mut [u8], _: &Verify<'_>) -> Result<bool> {
        Ok(false)
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.change(u64::MAX, |file| file.write_at(offset, data))
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.change(len, |file| file.set_len(len))
    }

    /// The store would get the zeros all the same.
    fn punch_hole(&self, offset: u64, len: u64) -> Result<()> {
        self.allocate(offset, len)
    }

    /// Room in the local copy would promise nothing.
    fn allocate(&self, _: u64, _: u64) -> Result<()> {
        Err(if self.access == Access::Write { Errno::OPNOTSUPP } else { Errno::BADF }.into())
    }

    fn seek(&self, offset: u64, what: Seek) -> Result<Option<u64>> {
        let len = self.len()?;
        Ok((offset < len).then_some(if matches!(what, Seek::Data) { offset } else { len }))
    }

    fn flush(&self) -> Result<()> {
        self.staged.send()
    }

    fn needs_flush(&self) -> bool {
        true
    }

    fn sync(&self, _: bool) -> Result<()> {
        self.staged.send()
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        let mut content = self.staged.content.write();
        content.writers -= usize::from(self.access == Access::Write);
        let is_last_writer = self.access == Access::Write && content.writers == 0;
        drop(content);
        if is_last_writer && let Err(error) = self.staged.send() {
            log::error!("cannot send a closed file to the store, which keeps its earlier version: {error}");
        }
    }
}
