//! The folder that holds a volume file, reached by descriptor, since a mount may cover its path.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use plyfs_core::{Access, Ply};
use plyfs_plies::folder::{self, PRIVATE, VOLUME_FILE};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::document::{self, Document, MAX_SIZE, VolumeId};
use crate::mark::MARK;
use crate::{Error, ErrorKind, Result, watchdog};

pub(crate) const SPARE: &str = "spare.toml";

pub(crate) fn open_folder(parent: impl AsFd, path: impl AsRef<Path>) -> rustix::io::Result<OwnedFd> {
    fs::openat(parent, path.as_ref(), OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}

#[derive(Debug)]
pub(crate) struct Home {
    pub(crate) folder: Arc<OwnedFd>,
    /// Absolute. That of the folder which the user named has no symlinks.
    pub(crate) path: PathBuf,
    /// For the kernel engine, the last name of `path`. Then `folder` is the one around it.
    pub(crate) kernel: Option<OsString>,
    /// Whether its calls have a deadline, since the volume has other folders to go on with.
    is_watched: AtomicBool,
}

impl Home {
    pub(crate) fn new(folder: impl Into<Arc<OwnedFd>>, path: PathBuf, kernel: Option<OsString>) -> Self {
        Self { folder: folder.into(), path, kernel, is_watched: AtomicBool::new(false) }
    }

    pub(crate) fn watch(&self, is_watched: bool) {
        self.is_watched.store(is_watched, Ordering::Relaxed);
    }

    /// Runs `work` on this folder, under the watchdog if it is watched. `None` if the folder does not answer.
    pub(crate) fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Option<T> {
        if !self.is_watched.load(Ordering::Relaxed) {
            return Some(work(self));
        }
        let unwatched = Self::new(self.folder.clone(), self.path.clone(), self.kernel.clone());
        watchdog::run(&self.path, move || work(&unwatched))
    }

    /// The same, for work that may fail.
    pub(crate) fn try_call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.call(work).unwrap_or_else(|| Err(Error::silent(&self.path)))
    }

    pub(crate) fn open(path: &Path) -> Result<Self> {
        let folder = open_folder(CWD, path).map_err(|errno| {
            let (why, hint) = match errno {
                Errno::NOENT => ("does not exist", "check the path, or make a volume with `plyfs init`"),
                Errno::NOTDIR => ("is not a folder", "name the folder that holds plyfs.toml"),
                _ => return Error::system("open", path, errno),
            };
            Error::new(ErrorKind::NotFound, format!("{} {why}", path.display()), hint)
        })?;
        let path = path.canonicalize().map_err(|error| Error::system("resolve", path, error))?;
        Ok(Self::new(folder, path, None))
    }

    /// Another descriptor, which has locks of its own.
    pub(crate) fn reopen(&self) -> rustix::io::Result<Self> {
        let folder = self.call(|home| open_folder(&home.folder, ".")).ok_or(Errno::TIMEDOUT)??;
        let home = Self::new(folder, self.path.clone(), self.kernel.clone());
        home.watch(self.is_watched.load(Ordering::Relaxed));
        Ok(home)
    }

    /// Opens it as a store. By descriptor, so that it is the folder that was checked and locked.
    pub(crate) fn ply(&self, access: Access) -> plyfs_core::Result<Arc<dyn Ply>> {
        folder::open(format!("/proc/self/fd/{}", self.folder.as_raw_fd()).as_ref(), access)
    }

    pub(crate) fn identity(&self) -> Option<(u64, u64)> {
        self.call(|home| fs::fstat(&home.folder))?.ok().map(|stat| (stat.st_dev, stat.st_ino))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        self.identity().is_some_and(|own| other.identity() == Some(own))
    }

    /// Whether it has anything of plyfs's. It has not once its disk has gone, or it has been emptied.
    pub(crate) fn is_alive(&self) -> bool {
        self.has_file() || self.has(self.private_name()) || !crate::copies::names(self).is_empty()
    }

    /// Whether it has a volume file or a spare of this volume.
    pub(crate) fn holds(&self, id: &VolumeId) -> bool {
        self.has_copy(|copy| copy.id == *id)
    }

    /// Whether its volume file or its spare is `wanted`.
    pub(crate) fn has_copy(&self, wanted: impl Fn(&Document) -> bool) -> bool {
        let is_wanted =
            |read: Result<Option<Document>>| read.ok().flatten().is_some_and(|copy| wanted(&copy));
        is_wanted(self.document()) || is_wanted(self.spare())
    }

    /// Fails if a later version has written here. Then the folder is neither used nor changed.
    pub(crate) fn refuse_newer(&self) -> Result<()> {
        let mark = self.private_name().join(MARK);
        if let Ok(Some(bytes)) = self.read(&mark) {
            document::refuse_newer(&bytes, &self.path_to(mark))?;
        }
        match [self.document().err(), self.spare().err()] {
            [Some(error), _] | [_, Some(error)] if error.kind() == ErrorKind::TooNew => Err(error),
            // In only one of the two, it is damage.
            [Some(error), Some(other)] if [error.kind(), other.kind()] == [ErrorKind::UnknownPly; 2] => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn file_path(&self) -> PathBuf {
        self.path_to(self.file_name())
    }

    pub(crate) fn file_name(&self) -> OsString {
        let beside = |name: &OsString| [name.as_os_str(), VOLUME_FILE.as_ref()].join(".".as_ref());
        self.kernel.as_ref().map_or(VOLUME_FILE.into(), beside)
    }

    pub(crate) fn private_name(&self) -> PathBuf {
        let beside =
            |name: &OsString| OsString::from_iter([".".as_ref(), name.as_os_str(), PRIVATE.as_ref()]).into();
        self.kernel.as_ref().map_or(PRIVATE.into(), beside)
    }

    /// The path of an entry of `folder`.
    pub(crate) fn path_to(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.parent().filter(|_| self.kernel.is_some()).unwrap_or(&self.path).join(name)
    }

    pub(crate) fn has_file(&self) -> bool {
        self.has(self.file_name().into())
    }

    fn has(&self, name: PathBuf) -> bool {
        self.call(|home| fs::statat(&home.folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()) == Some(true)
    }

    pub(crate) fn document(&self) -> Result<Option<Document>> {
        self.parse(self.file_name().as_ref())
    }

    pub(crate) fn spare(&self) -> Result<Option<Document>> {
        self.parse(&self.private_name().join(SPARE))
    }

    pub(crate) fn parse(&self, name: &Path) -> Result<Option<Document>> {
        let path = self.path_to(name);
        match self.read(name)?.map(|bytes| Document::parse(&bytes, &path)).transpose()? {
            Some(document) if document.stack.is_kernel() != self.kernel.is_some() => {
                Err(Error::damaged(format!("{} is of a volume of the other engine", path.display())))
            }
            document => Ok(document),
        }
    }

    pub(crate) fn read(&self, name: &Path) -> Result<Option<Vec<u8>>> {
        self.read_from(name, OFlags::empty())
    }

    pub(crate) fn read_from(&self, name: &Path, flags: OFlags) -> Result<Option<Vec<u8>>> {
        let name = name.to_owned();
        self.try_call(move |home| home.read_unwatched(&name, flags))
    }

    fn read_unwatched(&self, name: &Path, flags: OFlags) -> Result<Option<Vec<u8>>> {
        let path = self.path_to(name);
        let failed = |error: io::Error| match Errno::from_io_error(&error) {
            Some(Errno::IO) => Error::damaged(format!("cannot read {}: {error}", path.display())),
            _ => Error::system("read", &path, error),
        };
        let irregular = || Error::damaged(format!("{} is not a regular file", path.display()));
        // A symlink may lead to a device, which merely opening can set off.
        let kind = fs::statat(&self.folder, name, AtFlags::empty())
            .map(|stat| FileType::from_raw_mode(stat.st_mode));
        if kind.is_ok_and(|kind| kind != FileType::RegularFile) {
            return Err(irregular());
        }
        // Without NONBLOCK, a FIFO that has taken its place since would hang.
        let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = match fs::openat(&self.folder, name, flags, Mode::empty()) {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
            Err(Errno::LOOP | Errno::NXIO) => return Err(irregular()),
            opened => File::from(opened.map_err(|errno| failed(errno.into()))?),
        };
        if !file.metadata().map_err(failed)?.is_file() {
            return Err(irregular());
        }
        let mut bytes = Vec::new();
        file.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes).map_err(failed)?;
        if bytes.len() > MAX_SIZE {
            return Err(Error::damaged(format!("{} is larger than {} MiB", path.display(), MAX_SIZE >> 20)));
        }
        Ok(Some(bytes))
    }
}
