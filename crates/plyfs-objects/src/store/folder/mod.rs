//! `packed:` and `album:`: a file for each object, in one local folder.

mod area;
mod directory;
mod part;
mod room;

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Once};

use plyfs_core::{Errno, Error, Result, Space};
use rustix::buffer::spare_capacity;
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::{pread, retry_on_intr};

use self::directory::Directory;
use self::room::FolderRoom;
use super::{Area, Carrier, LONGEST, Name, Put, Reach, Room, Settings, Store, Url, Variables, clip};

/// Opens neither a planted symlink nor, with waiting, a planted FIFO.
const READ: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);
/// Up to this length, room for the whole range costs less than asking for the file's size.
const SMALL: usize = 2 << 20;

pub(super) fn packed(url: &Url, settings: &Settings, _: Variables<'_>) -> Result<Arc<dyn Store>> {
    Ok(Arc::new(Folder::open(url, "", settings)?))
}

/// The `packed:` store in a folder that is open already. `path` is only for messages.
pub fn packed_in(folder: OwnedFd, path: PathBuf) -> Arc<dyn Store> {
    Arc::new(Folder::new(Directory::opened(folder, path), ""))
}

pub(super) fn album(url: &Url, settings: &Settings, _: Variables<'_>) -> Result<Arc<dyn Store>> {
    Ok(Arc::new(Carrier::new(Folder::open(url, ".png", settings)?)))
}

#[derive(Clone)]
struct Folder(Arc<Shared>);

/// What a folder shares with its rooms.
struct Shared {
    directory: Directory,
    suffix: &'static str,
    swept: Once,
    /// True until the file system has shown that it cannot.
    can_allocate: AtomicBool,
    /// The bytes of the rooms that are not allocated.
    counted: AtomicU64,
}

impl Folder {
    fn open(url: &Url, suffix: &'static str, settings: &Settings) -> Result<Self> {
        Ok(Self::new(Directory::open(url.local_path().ok_or(Errno::INVAL)?, settings.create)?, suffix))
    }

    fn new(directory: Directory, suffix: &'static str) -> Self {
        let (can_allocate, counted) = (true.into(), 0.into());
        Self(Arc::new(Shared { directory, suffix, swept: Once::new(), can_allocate, counted }))
    }

    fn file_name(&self, name: &Name) -> String {
        format!("{name}{}", self.0.suffix)
    }

    fn path(&self, name: &Name) -> String {
        name.path() + self.0.suffix
    }

    fn names_in(&self, area: Area) -> Result<Vec<Name>> {
        let listed = self.0.directory.with(|top| {
            let mut names = Vec::new();
            let parse = |name: &str| Name::parse_in(area, name.strip_suffix(self.0.suffix)?);
            match area::open(top, area) {
                Err(Errno::NOENT) => {}
                directory => entries(&*directory?, |name| names.extend(parse(name)))?,
            }
            Ok(names)
        });
        listed.map_err(|errno| self.failed(Errno::IO, "list", errno))
    }

    fn failed(&self, errno: Errno, verb: &str, why: Errno) -> Error {
        Error::new(errno, format!("cannot {verb} {:?}: {}", self.0.directory.path, Error::from(why)))
    }

    fn write_failed(&self, errno: Errno) -> Error {
        match errno {
            Errno::EXIST => errno.into(),
            Errno::NOSPC | Errno::DQUOT => self.failed(Errno::NOSPC, "write to", errno),
            Errno::ACCESS | Errno::PERM | Errno::ROFS => self.failed(Errno::ACCESS, "write to", errno),
            _ => self.failed(Errno::IO, "write to", errno),
        }
    }

    /// Removes what killed writers left, the first time.
    fn sweep(&self) {
        let sweep =
            |directory: &Arc<OwnedFd>| entries(directory, |name| part::remove_if_dead(directory, name));
        self.0.swept.call_once(|| _ = self.0.directory.with(sweep));
    }
}

fn entries(directory: &OwnedFd, mut visit: impl FnMut(&str)) -> Result<(), Errno> {
    for entry in fs::Dir::read_from(directory)? {
        if let Ok(name) = entry?.file_name().to_str() {
            visit(name);
        }
    }
    Ok(())
}

fn read(directory: &OwnedFd, name: &str, range: Range<usize>) -> Result<Vec<u8>, Errno> {
    let file = fs::openat(directory, name, READ, Mode::empty())?;
    let mut range = clip(range, LONGEST);
    if range.len() > SMALL {
        range = clip(range, usize::try_from(fs::fstat(&file)?.st_size).unwrap_or(LONGEST));
    }
    let mut bytes = Vec::with_capacity(range.len());
    while bytes.len() < range.len() {
        let at = (range.start + bytes.len()) as u64;
        if retry_on_intr(|| pread(&file, spare_capacity(&mut bytes), at))? == 0 {
            break;
        }
    }
    bytes.truncate(range.len());
    Ok(bytes)
}

impl Store for Folder {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        FolderRoom::new(self.clone()).put(name, bytes, how)
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        let (file_name, directory) = (self.file_name(name), &self.0.directory);
        let bytes = directory.with(|top| read(&*area::open(top, name.1)?, &file_name, range.clone()));
        bytes.inspect(|_| directory.note_read(&self.path(name))).map_err(|errno| match errno {
            Errno::NOENT => errno.into(),
            Errno::LOOP | Errno::ISDIR | Errno::SPIPE | Errno::NXIO => {
                Error::damage(format!("the object {name} is not a regular file"))
            }
            Errno::ACCESS => self.failed(errno, "read from", errno),
            _ => self.failed(Errno::IO, "read from", errno),
        })
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.0.directory.forget(&self.path(name));
        let deleted = self.0.directory.with(|top| {
            let directory = area::open(top, name.1)?;
            fs::unlinkat(&directory, self.file_name(name), AtFlags::empty())?;
            // Synced, or a power cut could bring back a key slot that was removed.
            fs::fsync(directory)
        });
        match deleted {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(errno) => Err(self.failed(Errno::IO, "delete from", errno)),
        }
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.names_in(Area::Flat)
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.names_in(Area::Log)
    }

    fn space(&self) -> Option<Space> {
        let stat = self.0.directory.with(|directory| fs::fstatvfs(directory)).ok()?;
        let bytes = |blocks: u64| blocks.saturating_mul(stat.f_frsize);
        Some(Space {
            total: bytes(stat.f_blocks),
            free: bytes(stat.f_bfree),
            available: bytes(stat.f_bavail),
            nodes: stat.f_files,
            free_nodes: stat.f_ffree,
        })
    }

    fn reach(&self) -> Reach {
        Reach::Local
    }

    fn room(&self) -> Option<Box<dyn Room>> {
        Some(Box::new(FolderRoom::new(self.clone())))
    }
}
