//! The folder's side of the [`Node`] interface.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::{Arc, Weak};

use plyfs_core::{
    Access, Attr, DirEntry, Errno, Error, File, Finding, Found, Inspect, Judge, Kind, NewNode, Node, Pages,
    Rename, Result, Seek, SetAttr, SetXattr, Space, background, check_name, downcast,
};
use rustix::fs::{self, AtFlags, OFlags, RawDir, XattrFlags};

use super::file::FolderFile;
use super::node::FolderNode;
use super::sys;

impl FolderNode {
    fn hides(&self, name: &OsStr) -> bool {
        self.is_root && self.folder.reserves(name)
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

    fn with_xattrs<T>(&self, call: impl Fn(&OwnedFd) -> Result<T, Errno>) -> Result<T> {
        self.with_descriptor(|fd| match call(fd) {
            // What rclone 1.60 answers for a file.
            Err(Errno::IO) if self.folder.lacks_xattrs => Err(Errno::OPNOTSUPP),
            done => done,
        })
    }

    fn read_xattrs(&self, call: impl Fn(&OwnedFd, &mut [u8]) -> Result<usize, Errno>) -> Result<Vec<u8>> {
        self.reconnecting(|| self.with_xattrs(|fd| sys::sized(|buffer| call(fd, buffer))))
    }

    /// A short cut past opening a file, and past `/proc`, which older kernels and some modes refuse. An absence
    /// holds for whatever is under the node's name, so only a value is checked to be this node's.
    fn xattr_by_name(&self, name: &OsStr) -> Result<Vec<u8>> {
        let read = |directory: &OwnedFd, entry: &OsStr| match sys::sized(|value| {
            sys::xattr_at(directory, entry, name, value)
        }) {
            // It may be the file's mode, which widening the directory's would not mend.
            Err(Errno::ACCESS) => Err(Errno::PERM),
            answer => answer,
        };
        if self.kind == Kind::Directory {
            return Ok(read(&*self.directory()?, ".".as_ref())?);
        }
        Ok(self
            .by_name(|directory, entry| Ok((read(directory, entry)?, self.folder.stat(directory, entry)?)))?
            .0)
    }

    /// The descriptor of a node that has lost its names through this ply, or never had one.
    fn unnamed(&self) -> Option<Arc<OwnedFd>> {
        let state = self.state.lock();
        state.held().filter(|_| state.places.is_empty())
    }

    pub(super) fn open_descriptor(&self, flags: OFlags) -> Result<OwnedFd> {
        let reopen = |fd: Arc<OwnedFd>| Ok(self.folder.permitted(&fd, || sys::reopen(&fd, flags))?);
        // Should a FIFO have taken the file's place, opening it must not wait.
        let eager = flags | OFlags::NONBLOCK | OFlags::NOCTTY;
        // By name even if it is open: what is written to a file that a sync client has replaced would be lost.
        match self.by_name(|directory, name| self.folder.open_and_stat(directory, name, eager)) {
            Ok((fd, _)) => Ok(fd),
            Err(error) if error.is(Errno::ACCESS) || error.is(Errno::AGAIN) => {
                let named = self.by_name(|directory, name| Ok(((), self.folder.stat(directory, name)?)));
                named.map(drop).or_else(|error| self.unnamed().map(drop).ok_or(error))?;
                reopen(self.descriptor()?)
            }
            Err(error) if error.is(Errno::ISDIR) => Err(Errno::STALE.into()),
            Err(error) => self.unnamed().map_or(Err(error), reopen),
        }
    }

    /// The attributes that the store has.
    pub(super) fn stored_attr(&self) -> Result<Attr> {
        let held = |fd: Arc<OwnedFd>| Ok(self.folder.permitted(&fd, || self.folder.stat(&fd, ""))?.attr);
        let named = || self.by_name(|directory, name| Ok(((), self.folder.stat(directory, name)?)));
        self.reach(held, || Ok(named()?.1.attr))
            .or_else(|error| self.state.lock().remains.as_deref().copied().ok_or(error))
    }

    fn set_stored_attr(&self, change: &SetAttr) -> Result<Attr> {
        let fd = self.descriptor()?;
        let _modes = self.folder.modes.read();
        sys::apply(&fd, change)?;
        Ok(self.folder.stat(&fd, "")?.attr)
    }

    fn open_directly(&self, access: Access) -> Result<Arc<dyn File>> {
        let fd = Arc::new(self.open_descriptor(if access == Access::Read {
            OFlags::RDONLY
        } else {
            OFlags::RDWR
        })?);
        let register = || {
            let mut state = self.state.lock();
            state.open.retain(|fd| fd.strong_count() > 0);
            state.open.push(Arc::downgrade(&fd));
            drop(state);
            self.count_as_open();
        };
        match access {
            Access::Read => register(),
            Access::Write => self.unless_open_as_another(&fd, register)?,
        }
        Ok(Arc::new(FolderFile::new(self.folder.clone(), fd, access)))
    }

    /// A sequential store gets a new file for each change, which would lose what only the old one had.
    fn refuse_if_sequential(&self, errno: Errno) -> Result<()> {
        if self.kind == Kind::File && self.folder.is_sequential() { Err(errno.into()) } else { Ok(()) }
    }
}

impl Node for FolderNode {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn attr(&self) -> Result<Attr> {
        self.with_unsent(|_| self.reconnecting(|| self.stored_attr()))
    }

    fn set_attr(&self, change: &SetAttr) -> Result<Attr> {
        self.folder.check_writable()?;
        if self.kind == Kind::Symlink && change.mode.is_some() {
            return Err(Errno::OPNOTSUPP.into());
        }
        self.with_unsent(|local| {
            if let Some(local) = local {
                local.set_mtime(change.mtime)?;
                if self.state.lock().places.is_empty() {
                    return self.stored_attr();
                }
            }
            self.changing(|| self.set_stored_attr(change))
        })
    }

    fn lookup(&self, name: &OsStr) -> Result<Found> {
        let (node, attr) = self.reconnecting(|| self.find(self.existing(name)?))?;
        let attr = if node.staged().is_some() { node.attr()? } else { attr };
        Ok(Found { node, attr })
    }

    fn list(&self) -> Result<Vec<DirEntry>> {
        DirEntry::collect(self)
    }

    fn scan(&self, visit: &mut plyfs_core::Visit<'_>) -> Result<()> {
        let fd = self.reconnecting(|| self.open_directory())?;
        sys::keep_atime(&fd);
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let mut stream = RawDir::new(&fd, &mut buffer);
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
            let stat = || self.folder.permitted(&fd, || self.folder.stat(&fd, name));
            match sys::kind(entry.file_type()).map_or_else(|| stat().map(|stat| stat.attr.kind), Ok) {
                Err(Errno::NOENT) => {}
                kind => visit(name, kind?),
            }
        }
        Ok(())
    }

    fn create(&self, name: &OsStr, new: &NewNode<'_>) -> Result<Found> {
        if new.kind == Kind::File {
            return Ok(self.create_open(Some(name), new)?.0);
        }
        let (node, attr) = self.changing(|| self.make(self.vacant(name)?, new))?;
        Ok(Found { node, attr })
    }

    fn create_open(&self, name: Option<&OsStr>, new: &NewNode<'_>) -> Result<(Found, Arc<dyn File>)> {
        let name = name.map(|name| self.vacant(name)).transpose()?;
        let (node, attr, fd) = self.changing(|| self.make_file(name, new))?;
        let file = if self.folder.is_sequential() {
            node.open_staged(Access::Write, true)?
        } else {
            node.count_as_open();
            Arc::new(FolderFile::new(self.folder.clone(), fd, Access::Write))
        };
        Ok((Found { node, attr }, file))
    }

    fn link(&self, name: &OsStr, node: &dyn Node) -> Result<Attr> {
        let (name, node) = (self.vacant(name)?, self.sibling(node)?);
        node.refuse_if_sequential(Errno::PERM)?;
        self.changing(|| self.add_link(name, node))
    }

    fn unlink(&self, name: &OsStr) -> Result<()> {
        self.changing(|| self.remove(self.existing(name)?, AtFlags::empty()))
    }

    fn rmdir(&self, name: &OsStr) -> Result<()> {
        self.changing(|| self.remove(self.existing(name)?, AtFlags::REMOVEDIR))
    }

    fn rename(&self, name: &OsStr, directory: &dyn Node, new_name: &OsStr, how: Rename) -> Result<()> {
        let directory = self.sibling(directory)?;
        self.changing(|| self.move_entry(self.existing(name)?, directory, directory.vacant(new_name)?, how))
    }

    fn read_link(&self) -> Result<OsString> {
        if self.kind != Kind::Symlink {
            return Err(Errno::INVAL.into());
        }
        let target = self.reconnecting(|| self.with_descriptor(|fd| fs::readlinkat(fd, "", Vec::new())))?;
        Ok(OsString::from_vec(target.into_bytes()))
    }

    fn open(&self, access: Access) -> Result<Arc<dyn File>> {
        match self.kind {
            Kind::File => {}
            Kind::Directory => return Err(Errno::ISDIR.into()),
            _ => return Err(Errno::INVAL.into()),
        }
        if access == Access::Write {
            self.folder.check_writable()?;
        }
        self.reconnecting(|| {
            if self.folder.is_sequential() {
                self.open_staged(access, false)
            } else {
                self.open_directly(access)
            }
        })
    }

    fn xattr(&self, name: &OsStr) -> Result<Vec<u8>> {
        let is_held = self.kind != Kind::Directory && self.state.lock().held().is_some();
        let answer = (!is_held).then(|| self.xattr_by_name(name));
        if let Some(answer) =
            answer.filter(|answer| answer.as_ref().err().is_none_or(|error| error.is(Errno::NODATA)))
        {
            return answer;
        }
        self.read_xattrs(|fd, value| {
            sys::either(fd, fs::fgetxattr(fd, name, &mut *value), |path| fs::getxattr(path, name, value))
        })
    }

    fn list_xattrs(&self) -> Result<Vec<OsString>> {
        let list = self.read_xattrs(|fd, list| {
            sys::either(fd, fs::flistxattr(fd, &mut *list), |path| fs::listxattr(path, list))
        });
        let list =
            list.or_else(|error| if error.is(Errno::OPNOTSUPP) { Ok(Vec::new()) } else { Err(error) })?;
        let names = list.split(|&byte| byte == 0).filter(|name| !name.is_empty());
        Ok(names.map(|name| OsStr::from_bytes(name).to_owned()).collect())
    }

    fn set_xattr(&self, name: &OsStr, value: &[u8], how: SetXattr) -> Result<()> {
        self.folder.check_writable()?;
        self.refuse_if_sequential(Errno::OPNOTSUPP)?;
        let flags = match how {
            SetXattr::Any => XattrFlags::empty(),
            SetXattr::Create => XattrFlags::CREATE,
            SetXattr::Replace => XattrFlags::REPLACE,
        };
        let set = |fd: &OwnedFd| {
            sys::either(fd, fs::fsetxattr(fd, name, value, flags), |path| {
                fs::setxattr(path, name, value, flags)
            })
        };
        self.changing(|| self.with_xattrs(set))
    }

    fn remove_xattr(&self, name: &OsStr) -> Result<()> {
        let remove =
            |fd: &OwnedFd| sys::either(fd, fs::fremovexattr(fd, name), |path| fs::removexattr(path, name));
        self.changing(|| self.with_xattrs(remove))
    }

    fn mark_read(&self) -> Result<()> {
        // A server goes by the reads that it has served, and another would cost a round trip.
        if !self.folder.is_local {
            return Ok(());
        }
        match self.kind {
            Kind::File => {
                let open = self.state.lock().open.iter().find_map(Weak::upgrade);
                sys::mark_read(
                    &*open.map_or_else(|| self.open_descriptor(OFlags::RDONLY).map(Arc::new), Ok)?,
                )?;
            }
            Kind::Directory => {
                RawDir::new(self.open_directory()?, &mut [MaybeUninit::uninit(); 512]).next().transpose()?;
            }
            _ => {}
        }
        Ok(())
    }

    fn sync_entries(&self) -> Result<()> {
        match fs::fsync(self.reconnecting(|| self.open_directory())?) {
            // The store has no way to sync a directory.
            Err(Errno::INVAL) => Ok(()),
            done => Ok(done?),
        }
    }

    fn space(&self) -> Result<Space> {
        let stat = self.reconnecting(|| Ok(fs::fstatvfs(self.descriptor()?)?))?;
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
                background::pause()?;
                from = at.saturating_add(STEP as u64);
                if let Err(error) = background::idle_io(|| file.read_at(at, &mut buffer)) {
                    findings.push(Finding::damage(format!("the store cannot read it: {error}")).at(at..from));
                }
            }
        }
        Ok(findings)
    }
}
