//! A folder that is in use as a store: its lock, and what its ply asks of the volume.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Ply};
use plyfs_plies::folder;
use rustix::fs::CWD;

use crate::document::Document;
use crate::home::{Home, open_folder};
use crate::ops::rewrite::{Role, note};
use crate::site::Site;
use crate::{Error, Result, copies};

/// How often a folder that is being changed looks at its volume file.
const LOOK: Duration = Duration::from_secs(2);

pub(crate) struct FolderStore {
    site: Arc<Site>,
    name: String,
    locked: Mutex<Arc<Home>>,
    /// When the volume file was last looked at, and whether it then said that this stack is given up.
    looked: Mutex<(Instant, bool)>,
}

impl FolderStore {
    pub(crate) fn lock(site: &Arc<Site>, name: &str, path: &Path) -> Result<Arc<Self>> {
        let locked = Mutex::new(site.locks.take(&site.find(name, path)?)?);
        Ok(Arc::new(Self {
            site: site.clone(),
            name: name.into(),
            locked,
            looked: Mutex::new((Instant::now(), false)),
        }))
    }

    pub(crate) fn folder(&self) -> Arc<Home> {
        self.locked.lock().clone()
    }

    /// Opens it by descriptor, so that it is the folder that was checked and locked.
    pub(crate) fn ply(self: &Arc<Self>, access: Access) -> Result<Arc<dyn Ply>> {
        let (home, volume) = (self.folder(), Arc::downgrade(self) as Weak<dyn folder::Volume>);
        let is_staged = self.site.role == Some(Role::New);
        home.try_call(move |home| {
            let staging = is_staged.then(|| home.staging()).transpose();
            let staging = staging.map_err(|errno| Error::system("open", &home.path, errno))?;
            let top = staging.as_ref().unwrap_or(&home.folder);
            folder::open_store(format!("/proc/self/fd/{}", top.as_raw_fd()).as_ref(), access, volume)
                .map_err(|error| Error::system("open", &home.path, error))
        })
    }
}

impl folder::Volume for FolderStore {
    fn is_copy_of_file(&self, name: &OsStr) -> bool {
        copies::is_version_of(&self.site.document(), &self.folder(), name)
    }

    fn is_retired(&self) -> bool {
        let mut looked = self.looked.lock();
        if !looked.1 && looked.0.elapsed() > LOOK {
            let (own, file) = (self.site.document(), self.folder().document().ok().flatten());
            let is_rewritten = |file: Document| file.had_id(&own.id) || file.extra(note::FIELD).is_some();
            let is_part_of_it = self.site.role.is_some() || own.extra(note::FIELD).is_some();
            *looked = (Instant::now(), !is_part_of_it && file.is_some_and(is_rewritten));
            if looked.1 {
                log::warn!("the volume has a new key or format, so this mount is read-only; mount it again");
            }
        }
        looked.1
    }

    fn find_store(&self, is_wanted: &dyn Fn(&OwnedFd) -> bool) -> plyfs_core::Result<OwnedFd> {
        // One of several stores may have missed changes. Its group opens it again, and brings it up to date.
        let stack = self.site.stack();
        let Some((_, declared)) = stack.folders().next().filter(|_| stack.top().stores().len() == 1) else {
            return Err(Errno::NODEV.into());
        };
        let path = self.site.places().path_of(&self.name, declared);
        let folder = Some(open_folder(CWD, &path)?).filter(is_wanted).ok_or(Errno::NODEV)?;
        let found = self.site.recognise(&self.name, declared, Home::new(folder, path, None));
        let locked = found.and_then(|home| self.site.locks.take(&home)).map_err(|_| Errno::NODEV)?;
        let fd = open_folder(&locked.folder, ".")?;
        *self.locked.lock() = locked;
        Ok(fd)
    }
}
