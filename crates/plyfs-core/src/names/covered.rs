//! The calls in which it matters what an entry is sealed under. The content adapter above makes them, since the
//! key of an entry's name is that of its content too.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use parking_lot::Mutex;

use super::DirId;
use super::catalog::Catalog;
use super::directory::Directory;
use super::stored::Stored;
use crate::{Attr, Cover, Errno, Found, KeyId, Kind, Node, Rename, Result, downcast};

impl Directory {
    /// This adapter's directory, if `node` is one.
    pub(crate) fn of(node: &dyn Node) -> Option<&Self> {
        downcast(node).ok()
    }

    /// The adapter's private directory as the holder of one key sees it, so that each key has files of its own there.
    pub(crate) fn only_for(&self, key: KeyId) -> Arc<dyn Node> {
        let catalog = Mutex::new(Catalog::new((Cover::Key(key), DirId::default()), super::PRIVATE));
        let (names, child) = (self.names.clone(), self.child.clone());
        Arc::new(Self { names, child, only: Some(key), changing: Default::default(), catalog })
    }

    pub(crate) fn find(&self, name: &OsStr) -> Result<(Found, Cover)> {
        self.existing(name, |stored| {
            let Found { node, attr } = self.child.lookup(&stored.entry)?;
            let node = if attr.kind == Kind::Directory { self.wrap(node, name, stored) } else { node };
            Ok((Found { node, attr }, stored.scope.0))
        })
    }

    pub(crate) fn stored_name(&self, name: &OsStr) -> Result<OsString> {
        self.existing(name, |stored| self.child.lookup(&stored.entry).map(|_| stored.entry.clone()))
    }

    /// Gives another name to a node that is under `cover`, which new entries here must be too.
    pub(crate) fn link_covered(&self, name: &OsStr, node: &dyn Node, cover: Cover) -> Result<Attr> {
        if cover != self.new_cover()? && node.kind() != Kind::Directory {
            return Err(Errno::XDEV.into());
        }
        let _changing = self.changing();
        let node = Self::of(node).map_or(node, |directory| &*directory.child);
        self.claiming(name, self.new_cover()?, |stored| self.child.link(&stored.entry, node))
    }

    /// An entry keeps its key. So it may only go to another directory if new entries there have that key.
    pub(super) fn move_entry(
        &self,
        name: &OsStr,
        from: &Stored,
        target: &Self,
        new_name: &OsStr,
        how: Rename,
    ) -> Result<()> {
        let (cover, same) = (from.scope.0, Arc::ptr_eq(&self.child, &target.child));
        let kind = |directory: &Self, stored: &Stored| {
            directory.child.lookup(&stored.entry).map(|found| found.attr.kind)
        };
        let crosses = |directory: &Self| Ok::<_, crate::Error>(!same && directory.new_cover()? != cover);
        if crosses(target)? || (how == Rename::Exchange && crosses(self)?) {
            return kind(self, from).and(Err(Errno::XDEV.into()));
        }
        let (to, other) = target.vacancy(new_name, cover)?;
        if let Some(other) = &other {
            match how {
                Rename::Replace if ![kind(self, from)?, kind(target, other)?].contains(&Kind::Directory) => {}
                Rename::NoReplace => return kind(self, from).and(Err(Errno::EXIST.into())),
                _ => return Err(Errno::XDEV.into()),
            }
        }
        target.taking(new_name, &to, |to| {
            let rename = || self.child.rename(&from.entry, &*target.child, &to.entry, how);
            if how == Rename::Replace { target.needing_empty(&to.entry, rename) } else { rename() }
        })?;
        self.vacated(name, from);
        // Saving a file by renaming a new one over it must work whatever the old one was under. In two steps, then:
        // a crash between them leaves both, one of them as a conflict copy.
        other.map_or(Ok(()), |other| {
            target.child.sync_entries()?;
            target.child.unlink(&other.entry).map(|()| target.vacated(new_name, &other))
        })
    }

    /// Seals the name of an entry under another key.
    pub(crate) fn cover_anew(&self, name: &OsStr, key: KeyId) -> Result<()> {
        let _changing = self.changing();
        let (to, Some(from)) = self.vacancy(name, Cover::Key(key))? else { return Ok(()) };
        self.taking(name, &to, |to| {
            self.child.rename(&from.entry, &*self.child, &to.entry, Rename::NoReplace)
        })?;
        self.vacated(name, &from);
        self.child.sync_entries()
    }
}
