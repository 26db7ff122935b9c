//! Where a folder keeps its objects as a member of a group. The volume file and the mark lie beside them.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use plyfs_objects::Store;
use plyfs_objects::store::packed_in;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use crate::editor::{give_to_owner_of, sync_folder};
use crate::home::Home;
use crate::{Error, Result};

pub(crate) const OBJECTS: &str = "plyfs.objects";

/// Opens them by descriptor, since the volume's own mount may cover their path. If it `makes` a subfolder that is
/// missing, the group fills that again.
pub(crate) fn open(folder: &Home, makes: bool) -> Result<Arc<dyn Store>> {
    folder.try_call(move |Home { folder, path, .. }| {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let (open, path) = (|| fs::openat(folder, OBJECTS, flags, Mode::empty()), path.join(OBJECTS));
        let make = || {
            match fs::mkdirat(folder, OBJECTS, Mode::from(0o777)) {
                Ok(()) | Err(Errno::EXIST) => sync_folder(folder)?,
                failed => failed?,
            }
            let made = open()?;
            give_to_owner_of(&fs::fstat(folder)?, &made);
            Ok(made)
        };
        let opened = open().or_else(|errno| if errno == Errno::NOENT && makes { make() } else { Err(errno) });
        Ok(packed_in(opened.map_err(|errno| Error::system("open", &path, errno))?, path))
    })
}

/// Deletes them all.
pub(crate) fn remove(folder: &Home) -> Result<()> {
    match std::fs::remove_dir_all(format!("/proc/self/fd/{}/{OBJECTS}", folder.folder.as_raw_fd())) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Error::system("empty", &folder.path.join(OBJECTS), error))
        }
        _ => Ok(()),
    }
}
