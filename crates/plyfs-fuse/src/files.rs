//! Requests that open, read and close regular files.

use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use fuser::{FileAttr, FileHandle, FopenFlags};
use plyfs_core::{Access, Attr, Errno, File, NewNode, Result, Seek};
use rustix::fs::OFlags;

use crate::convert::file_attr;
use crate::file_flags::FileFlags;
use crate::handles::OpenFile;
use crate::inodes::Inode;
use crate::server::Server;

/// A handle, and how the kernel is to use it.
pub(crate) type Opened = (FileHandle, FopenFlags);

impl Server {
    pub(crate) fn open(&self, number: u64, flags: OFlags) -> Result<Opened> {
        let inode = self.inodes.get(number)?;
        let access = if flags & OFlags::RWMODE == OFlags::RDONLY { Access::Read } else { Access::Write };
        if access == Access::Write {
            if flags.contains(OFlags::APPEND) {
                inode.flags().allow_adding()?;
            } else {
                inode.flags().allow_changing()?;
            }
        }
        let file = inode.node.open(access)?;
        // After a crash or a change beneath the mount, only opening a file tells its size.
        let attr = inode.node.attr()?;
        let mut view = inode.view.lock();
        view.doubt_privileges();
        let is_resized = view.tell_size(attr.size);
        let is_unchanged = view.revisit(&attr);
        drop(view);
        if is_resized {
            self.expire_attributes(number);
        }
        Ok(self.add_handle(inode, file, access, flags, &attr, is_unchanged))
    }

    pub(crate) fn create(
        &self,
        parent: u64,
        name: Option<&OsStr>,
        new: &NewNode<'_>,
        flags: OFlags,
    ) -> Result<(FileAttr, Opened)> {
        let directory = self.directory_to_add_to(parent)?;
        let (found, file) = match self.with_room(|| directory.node.create_open(name, new)) {
            // It has appeared in the store since the kernel last looked. This makes it look again, and open it.
            Err(error) if error.is(Errno::EXIST) && !flags.contains(OFlags::EXCL) => Err(Errno::STALE.into()),
            made => made,
        }?;
        self.entries_changed(parent)?;
        let (inode, attr) = (self.enter(parent, &found), found.attr);
        let mut view = inode.view.lock();
        view.revisit(&attr);
        // A new file inherits neither flags nor capabilities.
        view.flags = Some((FileFlags::default(), Instant::now()));
        (view.lacks_set_ids, view.lacks_capability) = (attr.mode & 0o6000 == 0, true);
        drop(view);
        Ok((file_attr(inode.number, &attr), self.add_handle(inode, file, Access::Write, flags, &attr, true)))
    }

    fn add_handle(
        &self,
        inode: Arc<Inode>,
        file: Arc<dyn File>,
        access: Access,
        flags: OFlags,
        attr: &Attr,
        is_unchanged: bool,
    ) -> Opened {
        let only_writes = flags & OFlags::RWMODE == OFlags::WRONLY;
        let only_appends = access == Access::Write && inode.flags().append_only;
        // A handle that only writes has no use for the cache. One that may only append must not be mapped shared,
        // which the kernel refuses for a direct handle.
        let is_direct =
            if only_writes { self.has_direct_writes.load(Ordering::Relaxed) } else { only_appends };
        let atime_is_due = !only_writes && self.atime_is_due(&inode, attr);
        let can_map = access == Access::Write && !only_writes && !only_appends;
        inode.view.lock().mappers += u32::from(can_map);
        let mut how = FopenFlags::empty();
        how.set(FopenFlags::FOPEN_DIRECT_IO, is_direct);
        // A read that is to move the atime has to get past the cache.
        how.set(FopenFlags::FOPEN_KEEP_CACHE, is_unchanged && !atime_is_due);
        how.set(FopenFlags::FOPEN_NOFLUSH, access == Access::Read || !file.needs_flush());
        let open = OpenFile {
            inode,
            file,
            access,
            can_map,
            is_direct,
            only_appends,
            atime_is_due: atime_is_due.into(),
            cut_short: None.into(),
            untold: None.into(),
        };
        (FileHandle(self.files.add(open)), how)
    }

    pub(crate) fn read(&self, handle: u64, offset: u64, buffer: &mut [u8], flags: OFlags) -> Result<usize> {
        let open = self.files.get(handle)?;
        let len = open.file.read_at(offset, buffer)?;
        open.inode.view.lock().note_read(offset..offset + len as u64);
        if !flags.contains(OFlags::NOATIME)
            && (open.atime_is_due.swap(false, Ordering::Relaxed) || self.marks_every_read())
        {
            self.mark_read(&open.inode);
        }
        Ok(len)
    }

    pub(crate) fn seek(&self, handle: u64, offset: i64, what: Seek) -> Result<i64> {
        let offset = u64::try_from(offset).map_err(|_| Errno::NXIO)?;
        let open = self.files.get(handle)?;
        let (found, len) = (open.file.seek(offset, what)?, open.file.len()?);
        let unwritten = open.inode.view.lock().maybe_unwritten();
        let unwritten = unwritten.start.max(offset)..unwritten.end.min(len);
        let found = match what {
            _ if unwritten.is_empty() => found,
            Seek::Data => Some(found.map_or(unwritten.start, |data| data.min(unwritten.start))),
            Seek::Hole if found.is_some_and(|hole| unwritten.contains(&hole)) => {
                open.file.seek(unwritten.end, what)?.or(Some(len))
            }
            Seek::Hole => found,
        };
        Ok(found.ok_or(Errno::NXIO)? as i64)
    }

    pub(crate) fn sync(&self, handle: u64, with_attributes: bool) -> Result<()> {
        let open = self.files.get(handle)?;
        open.file.sync(with_attributes)?;
        open.untold.lock().take().map_or(Ok(()), Err)
    }

    /// Keeps the failure of a request whose caller has been let go, unless it is one that loses nothing.
    pub(crate) fn keep_untold<T>(&self, handle: u64, result: Result<T>) {
        if let (Ok(open), Err(error)) = (self.files.get(handle), result)
            && !error.is_outage()
        {
            *open.untold.lock() = Some(error);
        }
    }

    /// Linux before 5.16 asks at every `close`, whatever it was told at `open`.
    pub(crate) fn flush(&self, handle: u64) -> Result<()> {
        let open = self.files.get(handle)?;
        if open.access == Access::Write { open.file.flush() } else { Ok(()) }
    }

    pub(crate) fn release(&self, handle: u64) {
        if let Some(open) = self.files.remove(handle) {
            let mut view = open.inode.view.lock();
            view.mappers -= u32::from(open.can_map);
            view.doubt_privileges();
        }
    }
}
