//! A mirror's side of the [`Node`] interface.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use plyfs_core::{
    Access, Attr, DirEntry, Errno, File, Finding, Found, Inspect, Judge, Kind, NewNode, Node, Rename, Result,
    SetAttr, SetXattr, Space, Time, downcast,
};

use super::file::if_held;
use super::{Located, MirrorFile, MirrorNode};
use crate::faults::{is_fault, is_unsupported};
use crate::mirror::changelog::Change;
use crate::mirror::members::Link;
use crate::mirror::scrub;

impl MirrorNode {
    fn sibling<'a>(&self, node: &'a dyn Node) -> Result<&'a Self> {
        let node = downcast::<Self>(node)?;
        if Arc::ptr_eq(&node.shared, &self.shared) { Ok(node) } else { Err(Errno::XDEV.into()) }
    }

    fn directory(&self) -> Result<&Self> {
        if self.kind == Kind::Directory { Ok(self) } else { Err(Errno::NOTDIR.into()) }
    }

    fn ask<T>(&self, call: impl Fn(&dyn Node) -> Result<T>) -> Result<T> {
        self.shared.members.first(|link| call(&*self.part(link)?))
    }
}

fn found((node, attr): Located) -> Found {
    Found { attr: node.witnessed(attr), node }
}

fn xattr_change(name: &OsStr) -> Change {
    Change::Xattr(name.as_encoded_bytes().into())
}

impl Node for MirrorNode {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn attr(&self) -> Result<Attr> {
        self.ask(|part| part.attr()).map(|attr| self.witnessed(attr))
    }

    fn set_attr(&self, change: &SetAttr) -> Result<Attr> {
        // One present for all the members, unless there is only one.
        let now = (self.shared.members.current().len() > 1).then(Time::now);
        let fix = |time: Option<Time>| time.map(|time| now.filter(|_| time == Time::NOW).unwrap_or(time));
        let change = SetAttr { atime: fix(change.atime), mtime: fix(change.mtime), ..*change };
        let is_mode = change.mode.or(change.uid).or(change.gid).is_some();
        let mut first = None;
        // A member that cannot keep owners or modes, like exFAT, does not stop it.
        let set = |link: &Link| match self.part(link)?.set_attr(&change) {
            Err(error) if first.is_some() && is_unsupported(&error) => Ok(()),
            set => set.map(|attr| _ = first.get_or_insert(attr)),
        };
        self.alter(
            |_| if is_mode { Change::Mode } else { Change::Times },
            || self.shared.members.each(None, set),
        )?;
        Ok(self.witnessed(first.ok_or(Errno::STALE)?))
    }

    fn mark_read(&self) -> Result<()> {
        self.ask(|part| part.mark_read())
    }

    fn lookup(&self, name: &OsStr) -> Result<Found> {
        Ok(found(self.directory()?.child(name)?.ok_or(Errno::NOENT)?))
    }

    fn list(&self) -> Result<Vec<DirEntry>> {
        let _order = self.directory()?.order.read();
        self.entries()
    }

    fn create(&self, name: &OsStr, new: &NewNode<'_>) -> Result<Found> {
        let make = |directory: &dyn Node| Ok((directory.create(name, new)?, ()));
        Ok(found(self.directory()?.make(Some(name), new.kind, make)?.0))
    }

    fn create_open(&self, name: Option<&OsStr>, new: &NewNode<'_>) -> Result<(Found, Arc<dyn File>)> {
        let make = |directory: &dyn Node| directory.create_open(name, new);
        let ((node, attr), files) = self.directory()?.make(name, Kind::File, make)?;
        Ok((Found { node: node.clone(), attr }, Arc::new(MirrorFile::of_new(node, files))))
    }

    fn link(&self, name: &OsStr, node: &dyn Node) -> Result<Attr> {
        let (directory, node) = (self.directory()?, self.sibling(node)?);
        directory.add_link(name, node).map(|attr| node.witnessed(attr))
    }

    fn unlink(&self, name: &OsStr) -> Result<()> {
        self.directory()?.remove(name, Kind::File)
    }

    fn rmdir(&self, name: &OsStr) -> Result<()> {
        self.directory()?.remove(name, Kind::Directory)
    }

    fn rename(&self, name: &OsStr, directory: &dyn Node, new_name: &OsStr, how: Rename) -> Result<()> {
        self.directory()?.move_entry(name, self.sibling(directory)?.directory()?, new_name, how)
    }

    fn read_link(&self) -> Result<OsString> {
        let (first, verifier) = (self.ask(|part| part.read_link())?, self.shared.verifier());
        let Some(verifier) = verifier.filter(|verifier| !verifier.target(&first)) else { return Ok(first) };
        let links = self.shared.members.current();
        let mut others =
            links.iter().filter_map(|link| self.part(link).and_then(|part| part.read_link()).ok());
        Ok(others.find(|target| verifier.target(target)).unwrap_or(first))
    }

    fn open(&self, access: Access) -> Result<Arc<dyn File>> {
        match self.kind {
            Kind::File if access == Access::Write && self.shared.setup.is_draining => self.open_to_drain(),
            Kind::File if access > self.shared.setup.access => Err(Errno::ROFS.into()),
            Kind::File => {
                let file = MirrorFile::open(self.arc(), access)?;
                if access == Access::Write && file.has_outvoted() {
                    scrub::restore_lengths(self, &file);
                }
                Ok(Arc::new(file))
            }
            Kind::Directory => Err(Errno::ISDIR.into()),
            _ => Err(Errno::INVAL.into()),
        }
    }

    fn xattr(&self, name: &OsStr) -> Result<Vec<u8>> {
        self.ask(|part| part.xattr(name))
    }

    fn list_xattrs(&self) -> Result<Vec<OsString>> {
        self.ask(|part| part.list_xattrs())
    }

    fn set_xattr(&self, name: &OsStr, value: &[u8], how: SetXattr) -> Result<()> {
        let set = || {
            let old = self.xattr(name).ok();
            let undo = |link: &Link| match &old {
                Some(old) => self.part(link)?.set_xattr(name, old, SetXattr::Any),
                None => self.part(link)?.remove_xattr(name),
            };
            // Only the first to answer judges what was there before.
            let mut how = how;
            let set =
                |link: &Link| self.part(link)?.set_xattr(name, value, how).map(|()| how = SetXattr::Any);
            self.shared.members.each(Some(&undo), set).map(drop)
        };
        self.alter(|_| xattr_change(name), set)
    }

    fn remove_xattr(&self, name: &OsStr) -> Result<()> {
        let mut is_removed = false;
        let remove = |link: &Link| match self.part(link)?.remove_xattr(name) {
            Err(error) if is_removed && (error.is(Errno::NODATA) || is_unsupported(&error)) => Ok(()),
            removed => removed.map(|()| is_removed = true),
        };
        self.alter(|_| xattr_change(name), || self.shared.members.each(None, remove).map(drop))
    }

    fn sync_entries(&self) -> Result<()> {
        if self.shared.setup.access == Access::Read || self.kind != Kind::Directory {
            return self.ask(|part| part.sync_entries());
        }
        let node = self.arc();
        self.shared.confirmed(|| {
            self.shared.members.each_at_once(move |link| if_held(node.part(link), |part| part.sync_entries()))
        })
    }

    fn space(&self) -> Result<Space> {
        let links = self.shared.members.current();
        let least = links.iter().filter_map(|link| link.ply.root().space().ok()).reduce(|a, b| Space {
            total: a.total.min(b.total),
            free: a.free.min(b.free),
            available: a.available.min(b.available),
            nodes: a.nodes.min(b.nodes),
            free_nodes: a.free_nodes.min(b.free_nodes),
        });
        least.map_or_else(|| self.ask(|part| part.space()), Ok)
    }

    fn inspect(&self, how: Inspect, judge: Option<&dyn Judge>) -> Result<Vec<Finding>> {
        scrub::inspect(self, how, judge).or_else(|error| {
            if !is_fault(&error) {
                return Err(error);
            }
            // Once more, without any member that has gone.
            self.shared.members.current().iter().for_each(|link| _ = self.shared.members.suspect(link));
            scrub::inspect(self, how, judge)
        })
    }
}
