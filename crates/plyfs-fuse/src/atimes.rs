//! Moves atimes as the mount's options say. The kernel does not, and it tells of no read that its cache answers.

use std::time::{Duration, Instant};

use plyfs_core::{Attr, Kind, Result, SetAttr, Time};
use rustix::mount::MountFlags;

use crate::inodes::Inode;
use crate::server::Server;

/// Under `relatime`, an atime that is this old moves even if the file has not changed.
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Whether the atime is behind the last change of the content, or a day old.
fn is_old(attr: &Attr) -> bool {
    attr.atime <= attr.mtime || Time::now().seconds.saturating_sub(attr.atime.seconds) >= DAY.as_secs() as i64
}

impl Server {
    pub(crate) fn marks_every_read(&self) -> bool {
        let flags = self.mount_flags();
        flags.contains(MountFlags::STRICTATIME) && !flags.contains(MountFlags::RDONLY)
    }

    fn keeps_atimes(&self, kind: Kind) -> bool {
        let flags = self.mount_flags();
        let never = flags.contains(MountFlags::NOATIME) && !flags.contains(MountFlags::STRICTATIME);
        let not_here = kind == Kind::Directory && flags.contains(MountFlags::NODIRATIME);
        !(never || not_here || flags.contains(MountFlags::RDONLY))
    }

    /// Whether the next read should move the atime in `attr`, which the inode's view has just revisited.
    pub(crate) fn atime_is_due(&self, inode: &Inode, attr: &Attr) -> bool {
        // A store that does not move the atime is not asked again and again.
        let is_unmarked = || inode.view.lock().marked_read.is_none_or(|marked| marked.elapsed() >= DAY);
        self.keeps_atimes(attr.kind)
            && (self.marks_every_read() || ((is_old(attr) || attr.atime <= attr.ctime) && is_unmarked()))
    }

    /// For a directory or a symlink that has just been read.
    pub(crate) fn mark_read_if_due(&self, inode: &Inode) {
        if self.keeps_atimes(inode.node.kind())
            && let Ok(attr) = inode.node.attr()
        {
            inode.view.lock().revisit(&attr);
            if self.atime_is_due(inode, &attr) {
                self.mark_read(inode);
            }
        }
    }

    /// As on any file system, a read does not fail for its atime.
    pub(crate) fn mark_read(&self, inode: &Inode) {
        inode.view.lock().marked_read = Some(Instant::now());
        if self.keeps_atimes(inode.node.kind()) {
            let _ = self.move_atime(inode);
        }
    }

    fn move_atime(&self, inode: &Inode) -> Result<()> {
        let node = &inode.node;
        if !self.mount_flags().intersects(MountFlags::RELATIME | MountFlags::STRICTATIME) {
            return node.mark_read();
        }
        // Setting the atime moves the ctime and writes to the store, so it is done only if an option asks for atimes.
        let before = node.attr()?;
        node.mark_read()?;
        if node.attr()?.atime == before.atime && (self.marks_every_read() || is_old(&before)) {
            node.set_attr(&SetAttr { atime: Some(Time::NOW), ..SetAttr::default() })?;
            self.expire_attributes(inode.number);
        }
        Ok(())
    }
}
