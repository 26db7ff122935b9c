//! Calls that find, add and remove the entries of a directory.

use std::ffi::OsStr;
use std::sync::Arc;

use foldhash::HashSet;
use plyfs_core::litter::is_litter;
use plyfs_core::{Attr, DirEntry, Errno, Error, Found, Kind, Node, Result, tree};

use super::MirrorNode;
use crate::faults::{UNCONCERNED, is_fault};
use crate::mirror::changelog::{Change, Path, Record, Subject};
use crate::mirror::members::{Answers, Link};

/// A node, with the attributes of the part by which it was found.
pub type Located = (Arc<MirrorNode>, Attr);

impl MirrorNode {
    /// The entry with this name, unless the ply above does not see it.
    pub fn child(&self, name: &OsStr) -> Result<Option<Located>> {
        let _order = self.order.read();
        if self.hides(name) { Ok(None) } else { self.find(name) }
    }

    /// Call with `order` held.
    pub(super) fn find(&self, name: &OsStr) -> Result<Option<Located>> {
        let members = &self.shared.members;
        'members_changed: loop {
            let (keyed, mut lost, mut is_answered) = (self.shared.nodes.keyed(members), None, false);
            for (index, link) in keyed.1.iter().enumerate() {
                match self.part(link).and_then(|directory| tree::optional(directory.lookup(name))) {
                    Ok(Some(found)) => {
                        keyed.1[..index].iter().for_each(|lacking| self.note_lack(lacking, name));
                        return Ok(Some(self.intern(Some(name), link, found)));
                    }
                    Ok(None) => is_answered = true,
                    Err(error) if error.is(UNCONCERNED) => {}
                    Err(error) if error.is(Errno::STALE) => lost = Some(error),
                    Err(error) if is_fault(&error) && members.exclude(link, &error) => {
                        continue 'members_changed;
                    }
                    Err(error) => return Err(error),
                }
            }
            return lost.filter(|_| !is_answered).map_or(Ok(None), Err);
        }
    }

    fn note_lack(&self, link: &Link, name: &OsStr) {
        if !is_litter(name) && !self.hides(name) {
            link.set_differs(self.path().map(|path| path.child(name)), true);
        }
    }

    /// Call with `order` held, unless the directory should be empty.
    pub(super) fn entries(&self) -> Result<Vec<DirEntry>> {
        let (members, mut lists, mut lost) = (&self.shared.members, Answers::new(), None);
        for link in members.current().iter() {
            match self.part(link).and_then(|directory| directory.list()) {
                Ok(entries) => lists.push((link.clone(), entries)),
                Err(error) if error.is(UNCONCERNED) || error.is(Errno::STALE) => lost = Some(error),
                Err(error) if is_fault(&error) && members.exclude(link, &error) => {}
                Err(error) => return Err(error),
            }
        }
        let mut all = Vec::new();
        if lists.len() > 1 {
            let names: Vec<HashSet<_>> =
                lists.iter().map(|(_, list)| list.iter().map(|entry| &entry.name).collect()).collect();
            for (index, (_, list)) in lists.iter().enumerate() {
                for entry in list
                    .iter()
                    .filter(|entry| !names[..index].iter().any(|names| names.contains(&entry.name)))
                {
                    let lacking = lists.iter().zip(&names).filter(|(_, names)| !names.contains(&entry.name));
                    lacking.for_each(|((link, _), _)| self.note_lack(link, &entry.name));
                    all.extend((index > 0).then(|| entry.clone()));
                }
            }
        }
        let (_, first) = lists.into_iter().next().ok_or_else(|| lost.unwrap_or(Errno::STALE.into()))?;
        let mut all = if all.is_empty() { first } else { [first, all].concat() };
        all.retain(|entry| !self.hides(&entry.name));
        Ok(all)
    }

    /// Where the entry `name` is. A directory that has been removed takes none.
    pub(super) fn path_of(&self, name: &OsStr) -> Result<Path> {
        plyfs_core::check_name(name)?;
        if self.hides(name) {
            return Err(Error::new(Errno::PERM, "a mirror keeps a file of its own under that name"));
        }
        let mut path = self.path().ok_or(Errno::NOENT)?;
        path.push(name);
        Ok(path)
    }

    /// Makes an entry on every member with `call`, or on none.
    pub(super) fn make<T>(
        &self,
        name: Option<&OsStr>,
        kind: Kind,
        call: impl Fn(&dyn Node) -> Result<(Found, T)>,
    ) -> Result<(Located, Answers<T>)> {
        let (shared, entered, order) = (&self.shared, self.enter()?, self.order.write());
        let undo = |link: &Link| name.map_or(Ok(()), |name| remove_from(&*self.part(link)?, name, kind));
        let make = || shared.members.each(Some(&undo), |link| call(&*self.part(link)?));
        let epoch = shared.log.epoch();
        let made = match name {
            None => make(),
            Some(name) => {
                let record = [Record::new(self.path_of(name)?, Change::Create(rand::random()))];
                // A record of it would make an old file pass for a new one.
                if shared.members.first(|link| tree::optional(self.part(link)?.lookup(name)))?.is_some() {
                    return Err(Errno::EXIST.into());
                }
                shared.logged(
                    &record,
                    Subject { is_directory: kind == Kind::Directory, is_linked: false },
                    make,
                )
            }
        };
        let (mut first, mut values): (Option<Located>, _) = (None, Answers::new());
        for (link, (found, value)) in made? {
            match &first {
                Some((node, _)) => drop(node.add_part(&link, found.node)),
                None => first = Some(self.intern(name, &link, found)),
            }
            values.push((link, value));
        }
        let first = first.ok_or(Errno::STALE)?;
        if name.is_some() && kind != Kind::Directory {
            first.0.order.write().created(epoch);
        }
        drop((order, entered));
        shared.after_change();
        Ok((first, values))
    }

    /// Finds the parts of a node that is about to lose a name.
    pub(super) fn find_parts(&self) {
        self.shared.members.current().iter().for_each(|link| _ = self.part(link));
    }

    /// One member may have an entry that the lead lacks, and would refuse when the lead had already agreed.
    pub(super) fn refuse_unless_empty(&self) -> Result<()> {
        let is_occupied = self.kind == Kind::Directory && !self.entries()?.is_empty();
        if is_occupied { Err(Errno::NOTEMPTY.into()) } else { Ok(()) }
    }

    /// Readies this node to lose one of its `links` names. Call outside the gate.
    pub(super) fn find_heir(&self, links: u32) -> Result<()> {
        let has_heir = self.kind == Kind::Directory || links <= 1 || self.state.lock().places.len() > 1;
        if has_heir || !self.shared.log.has_linked_change() { Ok(()) } else { self.find_names(links) }
    }

    /// What the log has said of the name at `path` must go on to another name of the same file.
    pub(super) fn bequest(&self, parent: &Self, name: &OsStr, path: &Path) -> Option<Record> {
        let heir = self.state.lock().places.iter().rfind(|place| !place.is(parent, name)).cloned()?.path()?;
        Some(Record::new(path.clone(), Change::Bequeath(heir)))
    }

    pub(super) fn lose_name(&self, parent: &Self, name: &OsStr, links: u32) {
        self.remove_place(parent, name);
        let mut state = self.state.lock();
        (state.is_nameless, state.is_linked) = (self.kind == Kind::Directory || links <= 1, links > 2);
        let _gone = state.is_nameless.then(|| std::mem::take(&mut state.places));
        drop(state);
    }

    pub(super) fn remove(&self, name: &OsStr, kind: Kind) -> Result<()> {
        let shared = &self.shared;
        if shared.setup.is_draining {
            return self.drain(name, kind);
        }
        shared.check_writable()?;
        let (node, attr) = self.child(name)?.ok_or(Errno::NOENT)?;
        match (kind == Kind::Directory, node.kind == Kind::Directory) {
            (true, false) => return Err(Errno::NOTDIR.into()),
            (false, true) => return Err(Errno::ISDIR.into()),
            _ => node.find_heir(attr.links)?,
        }
        let (entered, order) = (self.enter()?, self.order.write());
        let own_order = (kind != Kind::Directory).then(|| node.order.write());
        node.find_parts();
        node.refuse_unless_empty()?;
        // Another of its names may have come or gone meanwhile.
        let links = if node.subject().is_linked || attr.links > 1 { node.attr()?.links } else { attr.links };
        let path = self.path_of(name)?;
        let records: Vec<_> =
            node.bequest(self, name, &path).into_iter().chain([Record::new(path, Change::Remove)]).collect();
        let mut is_removed = false;
        let remove = |link: &Link| {
            tree::optional(remove_from(&*self.part(link)?, name, kind))
                .map(|done| is_removed |= done.is_some())
        };
        let subject = Subject { is_linked: false, ..node.subject() };
        let removed = shared.logged(&records, subject, || shared.members.each(None, remove).map(drop));
        if is_removed {
            shared.keeper.note_deletion();
            node.lose_name(self, name, links);
        }
        drop((own_order, order, entered));
        shared.after_change();
        removed
    }
}

pub(super) fn remove_from(directory: &dyn Node, name: &OsStr, kind: Kind) -> Result<()> {
    if kind == Kind::Directory { directory.rmdir(name) } else { directory.unlink(name) }
}
