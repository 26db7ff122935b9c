//! The folder's side of the [`Node`] interface.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

use plyfs_core::{
    Access, Attr, DirEntry, Errno, Error, File, Finding, Found, Inspect, Judge, Kind, NewNode, Node, Pages,
    Rename, Result, Seek, SetAttr, SetXattr, Space, check_name, downcast,
};
use rustix::fs::{self, AtFlags, OFlags, RawDir, XattrFlags};

use super::file::FolderFile;
use super::node::{FolderNode, open_and_stat};
use super::{is_reserved, sys};

impl FolderNode {
    fn hides(&self, name: &OsStr) -> bool {
        self.is_root && self.folder.is_store && is_reserved(name)
    }

    fn existing<'a>(&self, name: &'a OsStr) -> Result<&'a OsStr> {
        check_name(name)?;
        if self.hides(name) { Err(Errno::NOENT.into()) } else { Ok(name) }
    }

    fn vacant<'a>(&self, name: &'a OsStr) -> Result<&'a OsStr> {
        check_name(name)?;
        if self.hides(name) {
            return Err(Error::new(
                Errno::PERM,
                "plyfs keeps its own files under that name in the top of the store",
            ));
        }
        Ok(name)
    }

    fn sibling<'a>(&self, node: &'a dyn Node) -> Result<&'a Self> {
        // First, because the names adapter hands out this ply's files but not its directories.
        if self.kind != Kind::Directory {
            return Err(Errno::NOTDIR.into());
        }
        let node = downcast::<Self>(node)?;
        if Arc::ptr_eq(&node.folder, &self.folder) { Ok(node) } else { Err(Errno::XDEV.into()) }
    }

    fn with_descriptor<T>(&self, call: impl Fn(&OwnedFd) -> Result<T, Errno>) -> Result<T> {
        let fd = self.descriptor()?;
        Ok(self.folder.permitted(&fd, || call(&fd))?)
    }

    /// The descriptor of a node that has lost its names through this ply, or never had one.
    fn unnamed(&self) -> Option<Arc<OwnedFd>> {
        let state = self.state.lock();
        state.held().filter(|_| state.places.is_empty())
    }

    fn open_descriptor(&self, flags: OFlags) -> Result<OwnedFd> {
        let reopen = |fd: Arc<OwnedFd>| Ok(self.folder.permitted(&fd, || sys::reopen(&fd, flags))?);
        // Should a FIFO have taken the file's place, opening it must not wait.
        let eager = flags | OFlags::NONBLOCK | OFlags::NOCTTY;
        // By name even if it is open: what is written to a file that a sync client has replaced would be lost.
        match self.by_name(|directory, name| open_and_stat(directory, name, eager)) {
            Ok((fd, _)) => Ok(fd),
            Err(error) if error.is(Errno::ACCESS) || error.is(Errno::AGAIN) => {
                let named = self.by_name(|directory, name| Ok(((), sys::stat(directory, name)?)));
                named.map(drop).or_else(|error| self.unnamed().map(drop).ok_or(error))?;
                reopen(self.descriptor()?)
            }
            Err(error) if error.is(Errno::ISDIR) => Err(Errno::STALE.into()),
            Err(error) => self.unnamed().map_or(Err(error), reopen),
        }
    }
}

impl Node for FolderNode {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn attr(&self) -> Result<Attr> {
        let held = |fd: Arc<OwnedFd>| Ok(self.folder.permitted(&fd, || sys::stat(&fd, ""))?.attr);
        self.reach(held, || Ok(self.by_name(|directory, name| Ok(((), sys::stat(directory, name)?)))?.1.attr))
            .or_else(|error| self.state.lock().remains.as_deref().copied().ok_or(error))
    }

    fn set_attr(&self, change: &SetAttr) -> Result<Attr> {
        let _change = self.folder.begin_change()?;
        if self.kind == Kind::Symlink && change.mode.is_some() {
            return Err(Errno::OPNOTSUPP.into());
        }
        let fd = self.descriptor()?;
        let _modes = self.folder.modes.read();
        sys::apply(&fd, change)?;
        Ok(sys::stat(&fd, "")?.attr)
    }

    fn lookup(&self, name: &OsStr) -> Result<Found> {
        let (node, attr) = self.find(self.existing(name)?)?;
        Ok(Found { node, attr })
    }

    fn list(&self) -> Result<Vec<DirEntry>> {
        let fd = self.open_directory()?;
        sys::keep_atime(&fd);
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let mut stream = RawDir::new(&fd, &mut buffer);
        let mut entries = Vec::new();
        while let Some(entry) = stream.next() {
            let entry = match entry {
                // The directory has been removed.
                Err(Errno::NOENT) => break,
                entry => entry?,
            };
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if self.existing(name).is_err() {
                continue;
            }
            let stat = || self.folder.permitted(&fd, || sys::stat(&fd, name));
            match sys::kind(entry.file_type()).map_or_else(|| stat().map(|stat| stat.attr.kind), Ok) {
                Err(Errno::NOENT) => {}
                kind => entries.push(DirEntry { name: name.to_owned(), kind: kind? }),
            }
        }
        Ok(entries)
    }

    fn create(&self, name: &OsStr, new: &NewNode<'_>) -> Result<Found> {
        if new.kind == Kind::File {
            return Ok(self.create_open(Some(name), new)?.0);
        }
        let (node, attr) = self.make(self.vacant(name)?, new)?;
        Ok(Found { node, attr })
    }

    fn create_open(&self, name: Option<&OsStr>, new: &NewNode<'_>) -> Result<(Found, Arc<dyn File>)> {
        let (node, attr, fd) = self.make_file(name.map(|name| self.vacant(name)).transpose()?, new)?;
        Ok((Found { node, attr }, Arc::new(FolderFile::new(self.folder.clone(), fd, Access::Write))))
    }

    fn link(&self, name: &OsStr, node: &dyn Node) -> Result<Attr> {
        self.add_link(self.vacant(name)?, self.sibling(node)?)
    }

    fn unlink(&self, name: &OsStr) -> Result<()> {
        self.remove(self.existing(name)?, AtFlags::empty())
    }

    fn rmdir(&self, name: &OsStr) -> Result<()> {
        self.remove(self.existing(name)?, AtFlags::REMOVEDIR)
    }

    fn rename(&self, name: &OsStr, directory: &dyn Node, new_name: &OsStr, how: Rename) -> Result<()> {
        let directory = self.sibling(directory)?;
        self.move_entry(self.existing(name)?, directory, directory.vacant(new_name)?, how)
    }

    fn read_link(&self) -> Result<OsString> {
        if self.kind != Kind::Symlink {
            return Err(Errno::INVAL.into());
        }
        Ok(OsString::from_vec(self.with_descriptor(|fd| fs::readlinkat(fd, "", Vec::new()))?.into_bytes()))
    }

    fn open(&self, access: Access) -> Result<Arc<dyn File>> {
        match self.kind {
            Kind::File => {}
            Kind::Directory => return Err(Errno::ISDIR.into()),
            _ => return Err(Errno::INVAL.into()),
        }
        let flags = match access {
            Access::Read => OFlags::RDONLY,
            Access::Write => self.folder.begin_change().map(|_| OFlags::RDWR)?,
        };
        let fd = Arc::new(self.open_descriptor(flags)?);
        let mut state = self.state.lock();
        state.open.retain(|fd| fd.strong_count() > 0);
        state.open.push(Arc::downgrade(&fd));
        Ok(Arc::new(FolderFile::new(self.folder.clone(), fd, access)))
    }

    fn xattr(&self, name: &OsStr) -> Result<Vec<u8>> {
        self.with_descriptor(|fd| {
            sys::sized(|value| {
                sys::either(fd, fs::fgetxattr(fd, name, &mut *value), |path| fs::getxattr(path, name, value))
            })
        })
    }

    fn list_xattrs(&self) -> Result<Vec<OsString>> {
        let list = self.with_descriptor(|fd| {
            sys::sized(|list| {
                sys::either(fd, fs::flistxattr(fd, &mut *list), |path| fs::listxattr(path, list))
            })
        });
        let list =
            list.or_else(|error| if error.is(Errno::OPNOTSUPP) { Ok(Vec::new()) } else { Err(error) })?;
        let names = list.split(|&byte| byte == 0).filter(|name| !name.is_empty());
        Ok(names.map(|name| OsStr::from_bytes(name).to_owned()).collect())
    }

    fn set_xattr(&self, name: &OsStr, value: &[u8], how: SetXattr) -> Result<()> {
        let _change = self.folder.begin_change()?;
        let flags = match how {
            SetXattr::Any => XattrFlags::empty(),
            SetXattr::Create => XattrFlags::CREATE,
            SetXattr::Replace => XattrFlags::REPLACE,
        };
        self.with_descriptor(|fd| {
            sys::either(fd, fs::fsetxattr(fd, name, value, flags), |path| {
                fs::setxattr(path, name, value, flags)
            })
        })
    }

    fn remove_xattr(&self, name: &OsStr) -> Result<()> {
        let _change = self.folder.begin_change()?;
        self.with_descriptor(|fd| {
            sys::either(fd, fs::fremovexattr(fd, name), |path| fs::removexattr(path, name))
        })
    }

    fn mark_read(&self) -> Result<()> {
        // A server goes by the reads that it has served, and another would cost a round trip.
        if !self.folder.is_local {
            return Ok(());
        }
        // Only a read moves the atime and not the ctime.
        match self.kind {
            Kind::File => {
                let fd = self.open_descriptor(OFlags::RDONLY)?;
                rustix::io::pread(&fd, &mut [0], fs::fstat(&fd)?.st_size as u64)?;
            }
            Kind::Directory => {
                RawDir::new(self.open_directory()?, &mut [MaybeUninit::uninit(); 512]).next().transpose()?;
            }
            _ => {}
        }
        Ok(())
    }

    fn sync_entries(&self) -> Result<()> {
        match fs::fsync(self.open_directory()?) {
            // The store has no way to sync a directory.
            Err(Errno::INVAL) => Ok(()),
            done => Ok(done?),
        }
    }

    fn space(&self) -> Result<Space> {
        let stat = fs::fstatvfs(self.descriptor()?)?;
        let bytes = |blocks: u64| blocks.saturating_mul(stat.f_frsize);
        Ok(Space {
            total: bytes(stat.f_blocks),
            free: bytes(stat.f_bfree),
            available: bytes(stat.f_bavail),
            nodes: stat.f_files,
            free_nodes: stat.f_ffree,
        })
    }

    fn inspect(&self, how: Inspect, judge: Option<&dyn Judge>) -> Result<Vec<Finding>> {
        const STEP: usize = 1 << 20;
        let mut findings = Vec::new();
        if self.kind == Kind::File && how != Inspect::Glance && judge.is_none() {
            let (file, mut buffer, mut from) = (self.open(Access::Read)?, Pages::new(STEP), 0);
            while let Some(at) = file.seek(from, Seek::Data)? {
                from = at.saturating_add(STEP as u64);
                if let Err(error) = file.read_at(at, &mut buffer) {
                    findings.push(Finding::damage(format!("the store cannot read it: {error}")).at(at..from));
                }
            }
        }
        Ok(findings)
    }
}
