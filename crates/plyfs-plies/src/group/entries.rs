//! Calls that find, add and remove the entries of a group's directory.
//!
//! A directory shows what any current member has, so that a file which one of them has lost stays in sight.

use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashSet;
use plyfs_core::{Attr, DirEntry, Errno, Error, File, Found, Kind, NewNode, Node, Result, tree};

use super::node::GroupNode;
use super::quorum::Answers;
use super::slot::Link;
use super::touched::Extent;
use crate::faults::{UNCONCERNED, is_fault};

/// A node, with the attributes of the part by which it was found.
pub(super) type Located = (Arc<GroupNode>, Attr);

impl GroupNode {
    /// Call with `order` held.
    pub(super) fn find(&self, name: &OsStr) -> Result<Option<Located>> {
        'members_changed: loop {
            let (links, mut lost) = (self.shared.keyed(), None);
            let mut answered = false;
            for link in links.iter() {
                match self.part(link).and_then(|directory| tree::optional(directory.lookup(name))) {
                    Ok(Some(found)) => {
                        return Ok(Some((self.intern(Some(name), link, found.node), found.attr)));
                    }
                    Ok(None) => answered = true,
                    Err(error) if error.is(UNCONCERNED) => {}
                    Err(error) if error.is(Errno::STALE) => lost = Some(error),
                    Err(error) if is_fault(&error) && self.shared.exclude(link, &error) => {
                        continue 'members_changed;
                    }
                    Err(error) => return Err(error),
                }
            }
            return lost.filter(|_| !answered).map_or(Ok(None), Err);
        }
    }

    pub(super) fn entries(&self) -> Result<Vec<DirEntry>> {
        let (mut all, mut lost): (Option<Vec<DirEntry>>, _) = (None, None);
        for link in self.shared.active().iter() {
            match (self.part(link).and_then(|directory| directory.list()), &mut all) {
                (Ok(more), Some(all)) => {
                    let known: HashSet<_> = all.iter().map(|entry| &entry.name).collect();
                    let new: Vec<_> = more.into_iter().filter(|entry| !known.contains(&entry.name)).collect();
                    all.extend(new);
                }
                (Ok(first), None) => all = Some(first),
                (Err(error), _) if error.is(UNCONCERNED) || error.is(Errno::STALE) => lost = Some(error),
                (Err(error), _) if is_fault(&error) && self.shared.exclude(link, &error) => {}
                (Err(error), _) => return Err(error),
            }
        }
        let mut all = all.ok_or_else(|| lost.unwrap_or(Errno::STALE.into()))?;
        all.retain(|entry| !self.hides(&entry.name));
        Ok(all)
    }

    pub(super) fn vacant(&self, name: &OsStr) -> Result<()> {
        if self.hides(name) {
            Err(Error::new(Errno::PERM, "a group keeps a file of its own under that name"))
        } else {
            Ok(())
        }
    }

    /// Makes an entry on every member with `call`, or on none.
    fn make<T>(
        &self,
        name: Option<&OsStr>,
        kind: Kind,
        call: impl Fn(&dyn Node) -> Result<(Found, T)>,
    ) -> Result<(Located, Answers<T>)> {
        name.map(|name| self.vacant(name)).transpose()?;
        self.shared.change(|| {
            let _order = self.order.write();
            let undo = |link: &Link| name.map_or(Ok(()), |name| remove_from(&*self.part(link)?, name, kind));
            let made = self.shared.each(Some(&undo), |link| call(&*self.part(link)?));
            if let Some(name) = name {
                self.touch_entry(name);
            }
            let (mut first, mut values): (Option<Located>, _) = (None, Answers::new());
            for (link, (found, value)) in made? {
                match &first {
                    Some((node, _)) => drop(node.add_part(&link, found.node)),
                    None => first = Some((self.intern(name, &link, found.node), found.attr)),
                }
                values.push((link, value));
            }
            Ok((first.ok_or(Errno::STALE)?, values))
        })
    }

    pub(super) fn make_node(&self, name: &OsStr, new: &NewNode<'_>) -> Result<Located> {
        Ok(self.make(Some(name), new.kind, |directory| Ok((directory.create(name, new)?, ())))?.0)
    }

    pub(super) fn make_file(
        &self,
        name: Option<&OsStr>,
        new: &NewNode<'_>,
    ) -> Result<(Located, Answers<Arc<dyn File>>)> {
        self.make(name, Kind::File, |directory| directory.create_open(name, new))
    }

    pub(super) fn add_link(&self, name: &OsStr, node: &Self) -> Result<Attr> {
        self.vacant(name)?;
        self.shared.change(|| {
            let _order = self.order.write();
            if self.shared.name_freed.swap(false, Ordering::AcqRel) {
                // So that a power cut never leaves two files with several names each under one name.
                let synced = self.shared.each_at_once(|link| self.part(link)?.sync_entries());
                synced.inspect_err(|_| self.shared.name_freed.store(true, Ordering::Release))?;
            }
            let undo = |link: &Link| self.part(link)?.unlink(name);
            // A member that returned after a nameless file was made has to catch up again.
            let part = |link: &Link| {
                node.part(link)
                    .map_err(|error| if error.is(UNCONCERNED) { Errno::STALE.into() } else { error })
            };
            let linked = self.shared.each(Some(&undo), |link| self.part(link)?.link(name, &*part(link)?));
            // Under its old name too, which shows a member that is catching up that the two are one file.
            if node.place().is_some() {
                node.touch(Extent::Everything);
            }
            self.touch_entry(name);
            let attr = linked?.first().ok_or(Errno::STALE)?.1;
            node.add_place(self, name);
            // Or a power cut could leave the old name on some members, the new on others, and neither on enough.
            self.shared.each_at_once(|link| self.part(link)?.sync_entries())?;
            Ok(attr)
        })
    }

    /// The node of an entry that is about to lose its name, with all its parts found.
    pub(super) fn seize(&self, name: &OsStr) -> Result<Option<Located>> {
        let found = if self.hides(name) { None } else { self.find(name)? };
        if let Some((node, _)) = &found {
            self.shared.active().iter().for_each(|link| _ = node.part(link));
        }
        Ok(found)
    }

    /// One member may have an entry that the lead lacks, and would refuse when the lead had already agreed.
    pub(super) fn refuse_unless_empty(&self) -> Result<()> {
        let occupied =
            self.kind == Kind::Directory && self.shared.active().len() > 1 && !self.entries()?.is_empty();
        if occupied { Err(Errno::NOTEMPTY.into()) } else { Ok(()) }
    }

    pub(super) fn lose_name(&self, parent: &Self, name: &OsStr, was: &Attr) {
        let mut state = self.state.lock();
        state.nameless = self.kind == Kind::Directory || was.links <= 1;
        let nameless = state.nameless;
        let _gone: Vec<_> = state.places.extract_if(.., |place| nameless || place.is(parent, name)).collect();
        drop(state);
        // Changes that were marked under the lost name would be missed under the others.
        if self.place().is_some() {
            self.touch(Extent::Everything);
        }
        self.release_contents();
    }

    pub(super) fn remove(&self, name: &OsStr, kind: Kind) -> Result<()> {
        self.shared.change(|| {
            let _order = self.order.write();
            let (node, attr) = self.seize(name)?.ok_or(Errno::NOENT)?;
            if kind == Kind::Directory {
                node.refuse_unless_empty()?;
            }
            let mut any = false;
            let removed = self.shared.each(None, |link| {
                tree::optional(remove_from(&*self.part(link)?, name, kind)).map(|done| any |= done.is_some())
            });
            self.touch_entry(name);
            if any {
                self.shared.name_freed.store(true, Ordering::Release);
                if let Err(error) = &removed {
                    self.shared.halt(error);
                }
                node.lose_name(self, name, &attr);
            }
            removed.map(drop)
        })
    }
}

pub(super) fn remove_from(directory: &dyn Node, name: &OsStr, kind: Kind) -> Result<()> {
    if kind == Kind::Directory { directory.rmdir(name) } else { directory.unlink(name) }
}
