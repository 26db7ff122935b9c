//! A group's side of the [`Node`] interface.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use plyfs_core::{
    Access, Attr, DirEntry, Errno, File, Finding, Found, Inspect, Judge, Kind, NewNode, Node, Rename, Result,
    SetAttr, SetXattr, Space, Time, downcast,
};

use super::entries::Located;
use super::node::GroupNode;
use super::slot::Link;
use super::touched::Extent;
use crate::faults::is_unsupported;

impl GroupNode {
    fn sibling<'a>(&self, node: &'a dyn Node) -> Result<&'a Self> {
        let node = downcast::<Self>(node)?;
        if Arc::ptr_eq(&node.shared, &self.shared) { Ok(node) } else { Err(Errno::XDEV.into()) }
    }

    fn directory(&self) -> Result<&Self> {
        if self.kind == Kind::Directory { Ok(self) } else { Err(Errno::NOTDIR.into()) }
    }

    fn ask<T>(&self, call: impl Fn(&dyn Node) -> Result<T>) -> Result<T> {
        self.shared.first(|link| call(&*self.part(link)?))
    }

    /// Changes this node's attributes, extended or not.
    fn alter<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.shared.change(|| {
            let _order = self.order.write();
            let result = call();
            self.touch(Extent::Attributes);
            result
        })
    }

    /// Sets attributes on every member. One that cannot keep owners or modes, like exFAT, does not stop it.
    pub(super) fn set_everywhere(&self, change: &SetAttr) -> Result<Attr> {
        let mut first = None;
        self.shared.each(None, |link| match self.part(link)?.set_attr(change) {
            Err(error) if first.is_some() && is_unsupported(&error) => Ok(()),
            set => set.map(|attr| _ = first.get_or_insert(attr)),
        })?;
        Ok(first.ok_or(Errno::STALE)?)
    }
}

fn found((node, attr): Located) -> Result<Found> {
    Ok(Found { attr: node.whole(attr), node })
}

impl Node for GroupNode {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn attr(&self) -> Result<Attr> {
        let attr = {
            // Not while the journal is being applied, which moves the mtime for a moment.
            let _order = self.contents.as_ref().map(|_| self.order.read());
            self.ask(|part| part.attr())?
        };
        Ok(self.whole(attr))
    }

    fn set_attr(&self, change: &SetAttr) -> Result<Attr> {
        // One present for all the members, unless there is only one.
        let now = (self.shared.active().len() > 1).then(Time::now);
        let fix = |time: Option<Time>| time.map(|time| now.filter(|_| time == Time::NOW).unwrap_or(time));
        let change = SetAttr { atime: fix(change.atime), mtime: fix(change.mtime), ..*change };
        self.alter(|| self.set_everywhere(&change)).map(|attr| self.whole(attr))
    }

    fn lookup(&self, name: &OsStr) -> Result<Found> {
        let located = {
            let _order = self.directory()?.order.read();
            let hidden = || self.hides(name) || (self.shared.is_unsettled() && self.is_fragment(name));
            self.find(name)?.filter(|_| !hidden()).ok_or(Errno::NOENT)?
        };
        found(located)
    }

    fn list(&self) -> Result<Vec<DirEntry>> {
        let _order = self.directory()?.order.read();
        let mut entries = self.entries()?;
        if self.shared.is_unsettled() {
            entries.retain(|entry| !self.is_fragment(&entry.name));
        }
        Ok(entries)
    }

    fn create(&self, name: &OsStr, new: &NewNode<'_>) -> Result<Found> {
        found(self.directory()?.make_node(name, new)?)
    }

    fn create_open(&self, name: Option<&OsStr>, new: &NewNode<'_>) -> Result<(Found, Arc<dyn File>)> {
        let ((node, attr), files) = self.directory()?.make_file(name, new)?;
        let file = node.open_new_striped(files)?;
        Ok((Found { node, attr }, file))
    }

    fn link(&self, name: &OsStr, node: &dyn Node) -> Result<Attr> {
        let (directory, node) = (self.directory()?, self.sibling(node)?);
        directory.add_link(name, node).map(|attr| node.whole(attr))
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
        self.ask(|part| part.read_link())
    }

    fn open(&self, access: Access) -> Result<Arc<dyn File>> {
        match self.kind {
            Kind::File if access > self.shared.access => Err(Errno::ROFS.into()),
            Kind::File => self.open_striped(access),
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
        self.alter(|| {
            let old = (self.shared.active().len() > 1).then(|| self.xattr(name).ok()).flatten();
            let undo = |link: &Link| match &old {
                Some(old) => self.part(link)?.set_xattr(name, old, SetXattr::Any),
                None => self.part(link)?.remove_xattr(name),
            };
            // Only the first to answer judges what was there before.
            let mut how = how;
            self.shared
                .each(Some(&undo), |link| {
                    self.part(link)?.set_xattr(name, value, how).map(|()| how = SetXattr::Any)
                })
                .map(drop)
        })
    }

    fn remove_xattr(&self, name: &OsStr) -> Result<()> {
        self.alter(|| {
            let mut any = false;
            let remove = |link: &Link| match self.part(link)?.remove_xattr(name) {
                Err(error) if any && (error.is(Errno::NODATA) || is_unsupported(&error)) => Ok(()),
                removed => removed.map(|()| any = true),
            };
            self.shared.each(None, remove).map(drop)
        })
    }

    fn mark_read(&self) -> Result<()> {
        self.ask(|part| part.mark_read())
    }

    fn sync_entries(&self) -> Result<()> {
        if self.shared.access == Access::Read || self.kind != Kind::Directory {
            return self.ask(|part| part.sync_entries());
        }
        self.shared.change(|| {
            self.shared.names_synced.fetch_add(1, Ordering::Relaxed);
            self.shared.sync_journal(&mut self.shared.journal.lock())?;
            self.shared.each_at_once(|link| self.part(link)?.sync_entries())
        })
    }

    fn space(&self) -> Result<Space> {
        let spaces = self.shared.active().iter().map(|link| link.ply.root().space()).collect::<Vec<_>>();
        let least = spaces.iter().flatten().copied().reduce(|a, b| Space {
            total: a.total.min(b.total),
            free: a.free.min(b.free),
            available: a.available.min(b.available),
            nodes: a.nodes.min(b.nodes),
            free_nodes: a.free_nodes.min(b.free_nodes),
        });
        let Some(least) = least else { return self.ask(|part| part.space()) };
        let times = |bytes: u64| bytes.saturating_mul(self.shared.scheme.code().data() as u64);
        Ok(Space {
            total: times(least.total),
            free: times(least.free),
            available: times(least.available),
            ..least
        })
    }

    fn inspect(&self, how: Inspect, judge: Option<&dyn Judge>) -> Result<Vec<Finding>> {
        self.scrub(how, judge)
    }
}
