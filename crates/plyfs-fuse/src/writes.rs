//! Requests that change a file's content. Each is answered only when the stack has taken it.

use fuser::WriteFlags;
use plyfs_core::{Errno, Error, Pages, Result};
use rustix::fs::{FallocateFlags, OFlags};
use rustix::mount::MountFlags;

use crate::attributes::drop_set_ids;
use crate::handles::OpenFile;
use crate::server::Server;
use crate::xattrs::CAPABILITY;

/// A `WRITE` request.
pub(crate) struct Write<'a> {
    pub(crate) offset: u64,
    pub(crate) data: &'a [u8],
    pub(crate) how: WriteFlags,
    /// Those of the descriptor, as they are now.
    pub(crate) flags: OFlags,
}

impl Server {
    /// Returns how much has been written, which is less than all only if the room has run out.
    pub(crate) fn write(&self, handle: u64, write: &Write<'_>) -> Result<usize> {
        let open = self.files.get(handle)?;
        let is_mapped = write.how.contains(WriteFlags::FUSE_WRITE_CACHE);
        if !is_mapped {
            // As they were last read, since asking the store for every write would be slow.
            open.inode.view.lock().flags.map_or(Ok(()), |(flags, _)| flags.allow_adding())?;
        }
        if open.drop_privileges(write.how)? {
            // The kernel would go on running the program with them.
            self.expire_attributes(open.inode.number);
        }
        let written = if is_mapped { open.write_mapped_pages(self, write) } else { open.write(self, write) };
        if !is_mapped && !open.is_direct && !matches!(written, Ok(len) if len == write.data.len()) {
            open.inode.view.lock().disown_pages();
            self.expire_attributes(open.inode.number);
        }
        let written = written?;
        // `O_SYNC` includes the bit of `O_DSYNC`.
        let is_synchronous =
            write.flags.intersects(OFlags::SYNC) || self.mount_flags().contains(MountFlags::SYNCHRONOUS);
        if open.is_direct && is_synchronous {
            open.file.sync(write.flags.contains(OFlags::SYNC))?;
        }
        Ok(written)
    }

    pub(crate) fn fallocate(&self, handle: u64, offset: u64, len: u64, mode: i32) -> Result<()> {
        let open = self.files.get(handle)?;
        let mode = FallocateFlags::from_bits_retain(mode as u32);
        let action = mode - FallocateFlags::KEEP_SIZE;
        match action {
            FallocateFlags::PUNCH_HOLE | FallocateFlags::ZERO_RANGE => open.inode.flags().allow_changing()?,
            _ if action.is_empty() => open.inode.flags().allow_adding()?,
            _ => return Err(Errno::OPNOTSUPP.into()),
        }
        let _order = open.inode.order.write();
        if !action.is_empty() {
            open.file.punch_hole(offset, len)?;
        }
        if action != FallocateFlags::PUNCH_HOLE {
            open.file.allocate(offset, len)?;
        }
        let end = offset.saturating_add(len);
        if !mode.contains(FallocateFlags::KEEP_SIZE) && end > open.file.len()? {
            open.file.set_len(end)?;
            open.inode.view.lock().extend(end);
        }
        Ok(())
    }
}

impl OpenFile {
    /// The kernel takes any answer but an error to mean that all of them are stored.
    fn write_mapped_pages(&self, server: &Server, write: &Write<'_>) -> Result<usize> {
        let _order = self.inode.order.read();
        server.with_room(|| self.file.write_at(write.offset, write.data)).map(|()| write.data.len())
    }

    fn write(&self, server: &Server, &Write { offset, data, flags, .. }: &Write<'_>) -> Result<usize> {
        if !flags.contains(OFlags::APPEND) && !self.only_appends {
            let _order = self.inode.order.read();
            return self.write_what_fits(server, offset, data);
        }
        let _order = self.inode.order.write();
        let len = self.file.len()?;
        let offset = self.inode.view.lock().append_offset(offset, len);
        if self.only_appends && offset != len {
            return Err(Errno::PERM.into());
        }
        self.write_what_fits(server, offset, data)
    }

    fn write_what_fits(&self, server: &Server, offset: u64, data: &[u8]) -> Result<usize> {
        if let Some((_, error)) = self.cut_short.lock().take().filter(|(end, _)| *end == offset) {
            return Err(error);
        }
        let written = match server.with_room(|| self.file.write_at(offset, data)) {
            Ok(()) => data.len(),
            Err(error) => {
                let written = self.part_written(offset, data, &error).ok_or_else(|| error.clone())?;
                *self.cut_short.lock() = Some((offset + written as u64, error));
                written
            }
        };
        self.inode.view.lock().extend(offset + written as u64);
        Ok(written)
    }

    /// How much of `data` a write has stored before it ran out of room. A writer that was told of none would append
    /// that part again, or take the old bytes to be still there.
    fn part_written(&self, offset: u64, data: &[u8], error: &Error) -> Option<usize> {
        if ![Errno::NOSPC, Errno::DQUOT, Errno::FBIG].contains(&error.errno()) {
            return None;
        }
        let mut stored = Pages::new(data.len());
        let read = self.file.read_at(offset, &mut stored).ok()?;
        let len = stored[..read].iter().zip(data).take_while(|(stored, wanted)| stored == wanted).count();
        (1..data.len()).contains(&len).then_some(len)
    }

    /// Returns whether the mode may have changed.
    fn drop_privileges(&self, how: WriteFlags) -> Result<bool> {
        let is_unprivileged = how.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID);
        let view = self.inode.view.lock();
        let (set_ids, capability) =
            (is_unprivileged && !view.lacks_set_ids, self.is_direct && !view.lacks_capability);
        drop(view);
        if set_ids {
            drop_set_ids(&self.inode)?;
            self.inode.view.lock().lacks_set_ids = true;
        }
        if capability {
            // Looked for first, since removing it needs rights that writing does not.
            if self.inode.node.xattr(CAPABILITY.as_ref()).is_ok() {
                self.inode.node.remove_xattr(CAPABILITY.as_ref())?;
            }
            self.inode.view.lock().lacks_capability = true;
        }
        Ok(set_ids)
    }
}
