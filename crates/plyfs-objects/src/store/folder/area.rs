//! The directory of an area. The log's is opened for each call, since a sync client may replace it.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use plyfs_core::Errno;
use rustix::fs::{self, Mode, OFlags};

use crate::store::{Area, LOG};

/// Gives `ENOENT` if the area has not been made. It follows no planted symlink.
pub fn open(top: &Arc<OwnedFd>, area: Area) -> Result<Arc<OwnedFd>, Errno> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match area {
        Area::Flat => Ok(top.clone()),
        Area::Log => fs::openat(top, LOG, flags, Mode::empty()).map(Arc::new),
    }
}

pub fn open_or_make(top: &Arc<OwnedFd>, area: Area) -> Result<Arc<OwnedFd>, Errno> {
    match open(top, area) {
        Err(Errno::NOENT) => {}
        opened => return opened,
    }
    match fs::mkdirat(top, LOG, Mode::from_raw_mode(0o777)) {
        Ok(()) | Err(Errno::EXIST) => fs::fsync(top)?,
        Err(errno) => return Err(errno),
    }
    open(top, area)
}
