//! A directory whose entries have sealed names.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::catalog::Catalog;
use super::stored::Stored;
use super::{NameKeys, Names, listing};
use crate::{
    Access, Attr, DirEntry, Errno, Error, File, Finding, Found, Inspect, Judge, KeyId, Kind, NewNode, Node,
    Rename, Result, SetAttr, SetXattr, Space, Visit, background, tree,
};

pub(crate) struct Directory {
    pub(super) names: Arc<Names>,
    pub(super) child: Arc<dyn Node>,
    /// The one key by which it is seen, if not the whole ring.
    pub(super) only: Option<KeyId>,
    /// Shared by changes to the entries, which may take several steps. A check holds it alone while it lists or
    /// renames them, since the kernel keeps only its own requests apart.
    pub(super) changing: RwLock<()>,
    pub(super) catalog: Mutex<Catalog>,
}

impl Directory {
    /// It passes a check that is still waiting, or two renames could wait for each other through two checks.
    pub(super) fn changing(&self) -> RwLockReadGuard<'_, ()> {
        self.changing.read_recursive()
    }

    pub(super) fn keys(&self) -> NameKeys {
        let mut keys = self.names.ring.keys();
        if let Some(only) = self.only {
            keys.list = keys.list.iter().filter(|(id, _)| *id == only).cloned().collect();
        }
        keys
    }

    pub(super) fn wrap(&self, child: Arc<dyn Node>, name: &OsStr, stored: &Stored) -> Arc<Self> {
        self.names.wrap(child, stored.scope, &self.sealed_name(name))
    }

    /// Runs `call`, which needs the directory `entry` to be empty. If only litter is in the way, clears it first.
    pub(super) fn needing_empty(&self, entry: &OsStr, call: impl Fn() -> Result<()>) -> Result<()> {
        let refusal = match call() {
            Err(error) if error.is(Errno::NOTEMPTY) || error.is(Errno::EXIST) => error,
            done => return done,
        };
        let directory = self.child.lookup(entry)?.node;
        let listing = listing::read(&*directory, &self.keys(), None, 0)?;
        if !listing.shown.is_empty() {
            return Err(refusal);
        }
        let unknown = listing.unopened.len() + listing.foreign.len();
        if unknown > 0 {
            let message = format!(
                "a directory that looks empty holds {unknown} entries of other keys or unknown files, which `plyfs check` lists"
            );
            return Err(Error::new(Errno::NOTEMPTY, message));
        }
        for litter in &listing.litter {
            // A sync client's archive or a trash can may hold the user's files, so it goes only if it is empty.
            let remove = if litter.kind == Kind::Directory { Node::rmdir } else { Node::unlink };
            tree::optional(remove(&*directory, &litter.name))?;
        }
        for (side, hash) in &listing.sides {
            self.names.spares.retire(&*directory, side, hash)?;
        }
        call()
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.names.directories.forget(&self.child);
    }
}

impl Node for Directory {
    fn kind(&self) -> Kind {
        Kind::Directory
    }

    fn attr(&self) -> Result<Attr> {
        self.child.attr()
    }

    fn set_attr(&self, change: &SetAttr) -> Result<Attr> {
        self.child.set_attr(change)
    }

    fn lookup(&self, name: &OsStr) -> Result<Found> {
        self.find(name).map(|(found, _)| found)
    }

    fn list(&self) -> Result<Vec<DirEntry>> {
        DirEntry::collect(self)
    }

    fn scan(&self, visit: &mut Visit<'_>) -> Result<()> {
        let _alone = background::is_on().then(|| self.changing.write());
        self.relist_keeping(usize::MAX)?.shown.drain(visit);
        Ok(())
    }

    fn create(&self, name: &OsStr, new: &NewNode<'_>) -> Result<Found> {
        let _changing = self.changing();
        self.claiming(name, self.new_cover()?, |stored| {
            let mut found = self.child.create(&stored.entry, new)?;
            if new.kind == Kind::Directory {
                let directory = self.wrap(found.node, name, stored);
                directory.catalog().0.assume_empty();
                found.node = directory;
            }
            Ok(found)
        })
    }

    fn create_open(&self, name: Option<&OsStr>, new: &NewNode<'_>) -> Result<(Found, Arc<dyn File>)> {
        let _changing = self.changing();
        match name {
            Some(name) => self
                .claiming(name, self.new_cover()?, |stored| self.child.create_open(Some(&stored.entry), new)),
            None => self.child.create_open(None, new),
        }
    }

    fn link(&self, name: &OsStr, node: &dyn Node) -> Result<Attr> {
        self.link_covered(name, node, self.new_cover()?)
    }

    fn unlink(&self, name: &OsStr) -> Result<()> {
        let _changing = self.changing();
        self.existing(name, |stored| self.child.unlink(&stored.entry).map(|()| self.vacated(name, stored)))
    }

    fn rmdir(&self, name: &OsStr) -> Result<()> {
        let _changing = self.changing();
        self.existing(name, |stored| {
            self.needing_empty(&stored.entry, || self.child.rmdir(&stored.entry))?;
            self.vacated(name, stored);
            Ok(())
        })
    }

    fn rename(&self, name: &OsStr, directory: &dyn Node, new_name: &OsStr, how: Rename) -> Result<()> {
        let Some(target) = Self::of(directory) else {
            return Err(if directory.kind() == Kind::Directory { Errno::XDEV } else { Errno::NOTDIR }.into());
        };
        let _changing = (self.changing(), target.changing());
        self.existing(name, |from| self.move_entry(name, from, target, new_name, how))
    }

    fn read_link(&self) -> Result<OsString> {
        Err(Errno::INVAL.into())
    }

    fn open(&self, _: Access) -> Result<Arc<dyn File>> {
        Err(Errno::ISDIR.into())
    }

    fn xattr(&self, name: &OsStr) -> Result<Vec<u8>> {
        self.child.xattr(name)
    }

    fn list_xattrs(&self) -> Result<Vec<OsString>> {
        self.child.list_xattrs()
    }

    fn set_xattr(&self, name: &OsStr, value: &[u8], how: SetXattr) -> Result<()> {
        self.child.set_xattr(name, value, how)
    }

    fn remove_xattr(&self, name: &OsStr) -> Result<()> {
        self.child.remove_xattr(name)
    }

    fn mark_read(&self) -> Result<()> {
        self.child.mark_read()
    }

    fn sync_entries(&self) -> Result<()> {
        self.child.sync_entries()
    }

    fn space(&self) -> Result<Space> {
        self.child.space()
    }

    fn inspect(&self, how: Inspect, judge: Option<&dyn Judge>) -> Result<Vec<Finding>> {
        let mut findings = self.child.inspect(how, judge)?;
        findings.extend(self.inspect_entries(how)?);
        Ok(findings)
    }
}
