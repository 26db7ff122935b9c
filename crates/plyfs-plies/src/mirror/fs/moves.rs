//! Renames and links, which a resync repeats as they were made.

use std::ffi::OsStr;
use std::sync::Arc;

use plyfs_core::{Attr, Errno, Kind, Node, Rename, Result};

use super::MirrorNode;
use crate::faults::{UNCONCERNED, is_fault};
use crate::mirror::Shared;
use crate::mirror::changelog::{Change, How, Move, Path, Record, Subject};
use crate::mirror::members::Link;

impl Shared {
    /// Logs a move, after the `bequest` of what it replaces; makes it; and logs how that went.
    fn logged_move<T>(
        &self,
        bequest: Option<Record>,
        (from, to): (Path, Path),
        (how, is_directory): (How, bool),
        call: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (id, subject) = (rand::random(), Subject { is_directory, is_linked: false });
        let moved = Move { id, to, how, is_directory, is_sure: false };
        let records: Vec<_> =
            bequest.into_iter().chain([Record::new(from, Change::Move(moved.into()))]).collect();
        let result =
            self.log.record(&records, subject).and_then(|()| self.log.confirm()).and_then(|()| call());
        let outcome = match &result {
            Ok(_) => Some(Record::bare(Change::Moved(id))),
            // A member that has failed may have made it all the same.
            Err(error) if is_fault(error) => None,
            Err(_) => Some(Record::bare(Change::Refused(id))),
        };
        self.log.feed(records.into_iter().chain(outcome.clone()));
        self.log.record(outcome.as_slice(), subject).and(result)
    }
}

impl MirrorNode {
    pub(super) fn add_link(&self, name: &OsStr, node: &Self) -> Result<Attr> {
        let (shared, _names) = (&self.shared, self.shared.gate.hold_names());
        if node.kind == Kind::Directory {
            return Err(if self.child(name)?.is_some() { Errno::EXIST } else { Errno::PERM }.into());
        }
        let (entered, order, own_order) = loop {
            node.prepare()?;
            let held = (self.enter()?, self.order.write(), node.order.write());
            if node.is_placed() {
                break held;
            }
        };
        let to = self.path_of(name)?;
        if self.find(name)?.is_some() {
            return Err(Errno::EXIST.into());
        }
        let undo = |link: &Link| self.part(link)?.unlink(name);
        // A member that returned after a nameless file was made has to be resynced again.
        let part = |link: &Link| {
            node.part(link).map_err(|error| if error.is(UNCONCERNED) { Errno::STALE.into() } else { error })
        };
        let link = || {
            let linked =
                shared.members.each(Some(&undo), |link| self.part(link)?.link(name, &*part(link)?))?;
            let attr = linked.first().ok_or(Errno::STALE)?.1;
            node.add_place(self, name, Some(attr.links));
            Ok(attr)
        };
        let linked = match node.path() {
            Some(from) => shared.logged_move(None, (from, to), (How::Link, false), link),
            None => {
                shared.logged(&[Record::new(to, Change::Create(rand::random()))], Subject::default(), link)
            }
        };
        drop((own_order, order, entered));
        shared.after_change();
        linked
    }

    pub(super) fn move_entry(&self, name: &OsStr, to: &Self, new_name: &OsStr, how: Rename) -> Result<()> {
        let (shared, _names) = (&self.shared, self.shared.gate.hold_names());
        shared.check_writable()?;
        let (moving, target) = match (self.child(name), to.child(new_name)) {
            (Ok(Some((moving, _))), Ok(target)) => (moving, target),
            // Of several faults, the one that a file system would report.
            (_, Err(error)) if error.is(Errno::NOTDIR) => return Err(error),
            (Err(error), _) | (_, Err(error)) => return Err(error),
            (Ok(None), _) => return Err(Errno::NOENT.into()),
        };
        let kind = match (&target, how) {
            (Some(_), Rename::NoReplace) => return Err(Errno::EXIST.into()),
            (None, Rename::Exchange) => return Err(Errno::NOENT.into()),
            (Some((target, _)), _) if Arc::ptr_eq(target, &moving) => return Ok(()),
            (Some(_), Rename::Exchange) => How::Exchange,
            (Some((target, attr)), _) => target.find_heir(attr.links).map(|()| How::Replace)?,
            (None, _) => How::Rename,
        };
        let exchanged = target.as_ref().filter(|_| kind == How::Exchange).map(|(target, _)| &**target);
        [self, to, &moving].into_iter().chain(exchanged).try_for_each(Self::prepare)?;
        let nodes = || [&moving].into_iter().chain(target.as_ref().map(|(target, _)| target));
        let is_directory = nodes().any(|node| node.kind == Kind::Directory);
        // Every path under a directory changes with its own, so no other change may be between its record and its end.
        let gate =
            if is_directory { (Some(shared.gate.freeze()), None) } else { (None, shared.gate.enter()) };
        let directories = (self.order.write(), (!std::ptr::eq(self, to)).then(|| to.order.write()));
        let own: Vec<_> =
            nodes().filter(|node| node.kind != Kind::Directory).map(|node| node.order.write()).collect();
        nodes().for_each(|node| node.find_parts());
        let replaced = target.as_ref().map(|(target, _)| target).filter(|_| kind == How::Replace);
        if moving.kind == Kind::Directory && !to.is_within(&moving) {
            replaced.map_or(Ok(()), |replaced| replaced.refuse_unless_empty())?;
        }

        let paths = (self.path_of(name)?, to.path_of(new_name)?);
        let bequest = replaced.and_then(|replaced| replaced.bequest(to, new_name, &paths.1));
        let links = replaced.map(|replaced| replaced.attr().map(|attr| attr.links)).transpose()?;
        let rename = |link: &Link| {
            // Not the member's refusal, but its fault, if it lacks an entry.
            moving.part(link)?;
            target
                .iter()
                .filter(|_| kind == How::Exchange)
                .try_for_each(|(target, _)| target.part(link).map(drop))?;
            self.part(link)?.rename(name, &*to.part(link)?, new_name, how)
        };
        let undo = |link: &Link| to.part(link)?.rename(new_name, &*self.part(link)?, name, how);
        let moved = shared.logged_move(bequest, paths, (kind, is_directory), || {
            shared.members.each(if kind == How::Replace { None } else { Some(&undo) }, rename)?;
            match (&target, links) {
                (Some((target, _)), Some(links)) => target.lose_name(to, new_name, links),
                (Some((target, _)), None) => target.shift((to, new_name), (self, name)),
                (None, _) => {}
            }
            moving.shift((self, name), (to, new_name));
            Ok(())
        });
        if is_directory {
            shared.log.checkpoint();
        }
        drop((own, directories, gate));
        shared.after_change();
        moved
    }

    /// Puts the file `staged` of `stage` in the place of the file `name`. The log calls that an edit of the old file,
    /// made of `edits`, so that a later merge still knows the two for one.
    pub fn rewrite(&self, name: &OsStr, (stage, staged): (&Self, &OsStr), edits: Vec<Change>) -> Result<()> {
        let (shared, _names) = (&self.shared, self.shared.gate.hold_names());
        let ((old, _), (new, _)) = self.child(name)?.zip(stage.child(staged)?).ok_or(Errno::NOENT)?;
        let _held = (self.enter()?, self.order.write(), stage.order.write(), old.order.write());
        [&old, &new].iter().for_each(|node| node.find_parts());
        let (path, taken) = (self.path_of(name)?, Record::new(stage.path_of(staged)?, Change::Remove));
        let records: Vec<_> =
            edits.into_iter().map(|edit| Record::new(path.clone(), edit)).chain([taken]).collect();
        let rename =
            |link: &Link| stage.part(link)?.rename(staged, &*self.part(link)?, name, Rename::Replace);
        shared.logged(&records, Subject::default(), || shared.members.each(None, rename))?;
        old.lose_name(self, name, 1);
        new.shift((stage, staged), (self, name));
        Ok(())
    }

    fn shift(&self, (parent, name): (&Self, &OsStr), (new_parent, new_name): (&Self, &OsStr)) {
        self.add_place(new_parent, new_name, None);
        self.remove_place(parent, name);
    }
}
