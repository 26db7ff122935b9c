//! The place in a folder store where the new stack is filled, and lifting that to the top.
//!
//! `.plyfs/next` is a whole store. It is renamed to `.plyfs/ready` once all that the old stack has left is out of the way.
//! So nothing is deleted once the lifting has begun, however often that is repeated.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::litter::is_litter;
use plyfs_core::names::is_stored_name;
use plyfs_core::{Access, Errno, Error, Found, Kind, Node, Ply, Rename, Result, SetAttr, SetXattr, tree};
use plyfs_objects::store::Name;
use plyfs_plies::folder::{self, PRIVATE, is_reserved};
use rustix::fs::{Mode, OFlags, openat};

use crate::home::Home;
use crate::objects_folder::OBJECTS;
use crate::ops::walk::{Directory, Place, Visitor, walk};

const NEXT: &str = "next";
const READY: &str = "ready";
pub(super) const LEFT_BEHIND: &str = "left-behind";
const PLIES: &str = "plies";
/// How the stored names of encrypted attributes start.
const SEALED_XATTR: &[u8] = b"user.plyfs.";

/// What the old stack may have left in the top of a store.
#[derive(Clone, Copy)]
pub(super) struct Remains {
    /// Whether its names are plain, so that any entry may be one of its own.
    pub(super) are_plain: bool,
    /// Whether its files are pieces or objects, which mean nothing once the entries have been moved.
    pub(super) are_pieces: bool,
}

impl Home {
    /// The folder in which the new stack keeps its files.
    pub(crate) fn staging(&self) -> rustix::io::Result<OwnedFd> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        openat(openat(&self.folder, PRIVATE, flags, Mode::empty())?, NEXT, flags, Mode::empty())
    }
}

/// A folder store, with nothing hidden.
pub(super) struct Staging {
    ply: Arc<dyn Ply>,
    top: Arc<dyn Node>,
    private: Arc<dyn Node>,
}

impl Staging {
    pub(super) fn open(folder: &Home) -> Result<Self> {
        let ply = folder::open_plain(
            format!("/proc/self/fd/{}", folder.folder.as_raw_fd()).as_ref(),
            Access::Write,
        )?;
        Ok(Self { top: ply.root(), private: tree::subdirectory(&*ply.root(), PRIVATE, Access::Write)?, ply })
    }

    fn find(&self, name: &str) -> Result<Option<Arc<dyn Node>>> {
        tree::optional(tree::subdirectory(&*self.private, name, Access::Read))
    }

    /// Whether an earlier rewrite has left files here.
    pub(super) fn is_taken(&self) -> Result<bool> {
        Ok(self.find(NEXT)?.or(self.find(READY)?).is_some())
    }

    pub(super) fn make(&self) -> Result<()> {
        tree::subdirectory(&*self.private, NEXT, Access::Write).map(drop)
    }

    /// Lets the owner change every directory of the old tree.
    pub(super) fn make_writable(&self) -> Result<()> {
        walk(&self.top, &Widener);
        Ok(())
    }

    /// Deletes the copies of the volume file that `recover` and sync clients have left in and beside the private folder.
    pub(super) fn remove_old_files(&self) -> Result<()> {
        for entry in self.private.list()? {
            let name = entry.name.to_string_lossy().to_ascii_lowercase();
            if name.starts_with("old-") || name.starts_with("._plyfs-") || name.contains("conflict") {
                remove(&*self.private, &entry.name, &|_, _| true)?;
            }
        }
        for entry in self.top.list()?.iter().filter(|entry| entry.kind == Kind::Directory) {
            if is_reserved(&entry.name)
                && entry.name.as_bytes().starts_with(PRIVATE.as_bytes())
                && entry.name != PRIVATE
            {
                remove(&*self.top, &entry.name, &|_, _| true)?;
            }
        }
        self.ply.settle()
    }

    /// Puts the new stack's files in the place of the old one's. Says whether anything has been left behind.
    pub(super) fn lift(&self, remains: Remains) -> Result<bool> {
        if let Some(next) = self.find(NEXT)? {
            self.clear(remains)?;
            self.take_xattrs(&*next)?;
            self.ply.settle()?;
            self.private.rename(NEXT.as_ref(), &*self.private, READY.as_ref(), Rename::NoReplace)?;
            self.private.sync_entries()?;
        }
        if let Some(ready) = self.find(READY)? {
            if let Some(inner) = tree::optional(tree::subdirectory(&*ready, PRIVATE, Access::Read))? {
                tree::optional(inner.rename(
                    PLIES.as_ref(),
                    &*self.private,
                    PLIES.as_ref(),
                    Rename::NoReplace,
                ))?;
            }
            for entry in ready.list()?.iter().filter(|entry| entry.name != PRIVATE) {
                if tree::optional(self.top.lookup(&entry.name))?.is_some() {
                    self.set_aside(&entry.name)?;
                }
                ready.rename(&entry.name, &*self.top, &entry.name, Rename::NoReplace)?;
            }
            self.ply.settle()?;
            remove(&*ready, PRIVATE.as_ref(), &|_, _| true)?;
            self.private.rmdir(READY.as_ref())?;
            self.ply.settle()?;
        }
        Ok(self.find(LEFT_BEHIND)?.is_some())
    }

    fn clear(&self, remains: Remains) -> Result<()> {
        let is_void = |parent: &dyn Node, name: &OsStr| match name.as_bytes() {
            _ if remains.are_pieces && name.to_str().and_then(Name::parse).is_some() => true,
            _ if !is_stored_name(name) => is_litter(name),
            // The side file of a long name that no entry has.
            [b'1', hash @ ..] => parent.lookup(OsStr::from_bytes(&[b"0", hash].concat())).is_err(),
            _ => remains.are_pieces,
        };
        let is_own = |name: &OsStr| is_reserved(name) || is_litter(name) || name == OBJECTS;
        for entry in self.top.list()? {
            if (is_stored_name(&entry.name) || remains.are_plain && !is_own(&entry.name))
                && !remove(&*self.top, &entry.name, &is_void)?
            {
                self.set_aside(&entry.name)?;
            }
        }
        remove(&*self.private, PLIES.as_ref(), &|_, _| true).map(drop)
    }

    fn set_aside(&self, name: &OsStr) -> Result<()> {
        let aside = tree::subdirectory(&*self.private, LEFT_BEHIND, Access::Write)?;
        match self.top.rename(name, &*aside, name, Rename::NoReplace) {
            Err(error) if error.is(Errno::EXIST) => {
                let other = OsString::from(format!("{:016x}", rand::random::<u64>()));
                self.top.rename(name, &*aside, &other, Rename::NoReplace)
            }
            moved => moved,
        }
    }

    fn take_xattrs(&self, next: &dyn Node) -> Result<()> {
        let sealed = |node: &dyn Node| match node.list_xattrs() {
            Err(error) if error.is(Errno::OPNOTSUPP) => Ok(Vec::new()),
            names => Ok::<_, Error>(
                names?.into_iter().filter(|name| name.as_bytes().starts_with(SEALED_XATTR)).collect(),
            ),
        };
        sealed(&*self.top)?.iter().try_for_each(|name| self.top.remove_xattr(name))?;
        sealed(next)?.iter().try_for_each(|name| self.top.set_xattr(name, &next.xattr(name)?, SetXattr::Any))
    }
}

type IsVoid<'a> = dyn Fn(&dyn Node, &OsStr) -> bool + Sync + 'a;

/// Deletes the files at and under an entry that are void, and the directories that are empty then. Says whether it is gone.
fn remove(parent: &dyn Node, name: &OsStr, is_void: &IsVoid<'_>) -> Result<bool> {
    let Some(found) = tree::optional(parent.lookup(name))? else { return Ok(true) };
    if found.attr.kind != Kind::Directory {
        return if is_void(parent, name) { parent.unlink(name).map(|()| true) } else { Ok(false) };
    }
    let pruner = Pruner { is_void, failure: Mutex::default() };
    walk(&found.node, &pruner);
    pruner.failure.into_inner().map_or_else(|| remove_if_empty(parent, name), Err)
}

fn remove_if_empty(parent: &dyn Node, name: &OsStr) -> Result<bool> {
    match parent.rmdir(name) {
        Err(error) if error.is(Errno::NOTEMPTY) => Ok(false),
        removed => removed.map(|()| true),
    }
}

struct Widener;

impl Visitor for Widener {
    type State = ();

    fn visit(&self, place: &Place<()>, found: &Found) -> Result<Option<()>> {
        let is_in_top = place.parent.as_ref().is_some_and(|parent| parent.place.parent.is_none());
        if found.attr.kind != Kind::Directory || is_in_top && place.name == PRIVATE {
            return Ok(None);
        }
        if found.attr.mode & 0o700 != 0o700 {
            found.node.set_attr(&SetAttr { mode: Some(found.attr.mode | 0o700), ..SetAttr::default() })?;
        }
        Ok(Some(()))
    }

    /// The first deletion that this stands in the way of says so.
    fn fail(&self, _: &Place<()>, _: Error) {}
}

struct Pruner<'a> {
    is_void: &'a IsVoid<'a>,
    failure: Mutex<Option<Error>>,
}

impl Visitor for Pruner<'_> {
    type State = ();

    fn visit(&self, place: &Place<()>, found: &Found) -> Result<Option<()>> {
        if let Some(parent) = place.parent.as_ref().filter(|_| found.attr.kind != Kind::Directory)
            && (self.is_void)(&*parent.found.node, &place.name)
        {
            parent.found.node.unlink(&place.name)?;
        }
        Ok(Some(()))
    }

    fn leave(&self, Directory { place, .. }: &Directory<()>) {
        if let Some(Err(error)) =
            place.parent.as_ref().map(|parent| remove_if_empty(&*parent.found.node, &place.name))
        {
            self.fail(place, error);
        }
    }

    fn fail(&self, _: &Place<()>, error: Error) {
        self.failure.lock().get_or_insert(error);
    }
}
