//! A node, and its *parts*: the same node in each member.
//!
//! A directory shows what any current member has, so that a file which too many have lost stays in sight. Only
//! where a kill may have come between two members is an entry hidden that too few of them have.

use std::ffi::{OsStr, OsString};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use plyfs_core::litter::is_litter;
use plyfs_core::{
    Access, Attr, DirEntry, Errno, File, Finding, Found, Inspect, Judge, Kind, NewNode, Node, Rename, Result,
    SetAttr, SetXattr, Space, draining,
};

use super::file::ReleasedFile;
use super::link::Link;
use super::{Shared, Top, journal, piece, read_only, record};
use crate::faults::{if_supported, is_fault};

/// Where a folder keeps the objects that the volume is upgraded to.
const OBJECTS: &str = "plyfs.objects";

/// `ENOENT` if the member lacks the node, and any other error if it has not said.
type Part = Result<Arc<dyn Node>>;

pub(super) struct ReleasedNode {
    pub(super) shared: Arc<Shared>,
    top: Option<Top>,
    /// The first of its parts, by which the table knows it.
    first: Arc<dyn Node>,
    /// In the order of the links.
    parts: Mutex<Vec<Part>>,
    len: OnceLock<u64>,
    /// Whether it has a name that a desktop or a sync client gives to its own files, which one member alone may have.
    pub(super) is_litter: bool,
}

pub(super) fn is_absent<T>(result: &Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.is(Errno::NOENT))
}

/// The first of the values that occur most often.
pub(super) fn commonest<T: PartialEq>(mut values: Vec<T>) -> Option<T> {
    let count = |at: &usize| values.iter().filter(|value| **value == values[*at]).count();
    (0..values.len()).rev().max_by_key(count).map(|at| values.swap_remove(at))
}

impl ReleasedNode {
    pub(super) fn of_top(shared: &Arc<Shared>, top: Top) -> Result<Arc<Self>> {
        let parts: Vec<_> = shared.links.iter().map(|link| link.top(top)).collect();
        let first = parts.iter().flatten().next().ok_or(Errno::NODEV)?.clone();
        let (shared, parts) = (shared.clone(), parts.into());
        Ok(Arc::new(Self { shared, top: Some(top), first, parts, len: OnceLock::new(), is_litter: false }))
    }

    fn all_parts(&self) -> impl Iterator<Item = (&Link, Part)> {
        self.shared.links.iter().zip(self.parts.lock().clone())
    }

    /// Its parts in the current members.
    pub(super) fn parts(&self) -> impl Iterator<Item = (&Link, Part)> {
        self.all_parts().filter(|(link, _)| link.is_current)
    }

    /// The answers of the members that give one, or else the error that says most.
    fn ask<T>(&self, call: impl Fn(&Link, &Arc<dyn Node>) -> Result<T>) -> Result<Vec<T>> {
        let (mut answers, mut errors) = (Vec::new(), Vec::new());
        for (link, part) in self.parts() {
            match part.and_then(|part| call(link, &part)) {
                Ok(answer) => answers.push(answer),
                Err(error) => errors.push(error),
            }
        }
        let error = errors.into_iter().min_by_key(|error| (error.is(Errno::NOENT), is_fault(error)));
        error.filter(|_| answers.is_empty()).map_or(Ok(answers), Err)
    }

    /// What most members say, since nothing mends a part that has rotted.
    fn vote<T: PartialEq>(&self, call: impl Fn(&dyn Node) -> Result<T>) -> Result<T> {
        Ok(commonest(self.ask(|_, part| call(&**part))?).ok_or(Errno::NOENT)?)
    }

    /// Whether the members were left by a crash, and any part has changed since they were last in step.
    pub(super) fn was_changed_in_crash(&self) -> bool {
        self.shared.crashed_after.is_some_and(|second| {
            let attrs = self.ask(|_, part| part.attr()).unwrap_or_default();
            attrs.iter().any(|attr| attr.ctime.seconds >= second)
        })
    }

    /// Whether an entry of this directory that so many current members lack was half made or half removed.
    fn is_fragment(&self, lacking: usize) -> bool {
        let current = self.shared.links.iter().filter(|link| link.is_current).count();
        current.saturating_sub(lacking) < self.shared.coder.needed
            && (self.shared.is_draining || self.was_changed_in_crash())
    }

    /// Whether `name` is not the business of the ply above.
    fn hides(&self, name: &OsStr) -> bool {
        let level = self.shared.level;
        match self.top {
            Some(Top::Root) => name == OBJECTS,
            Some(Top::Private) => {
                let own = [record::file_name(level), journal::file_name(level), format!("aside-{level}")];
                own.iter().any(|own| name == own.as_str())
            }
            None => false,
        }
    }

    fn directory(&self) -> Result<&Self> {
        if self.kind() == Kind::Directory { Ok(self) } else { Err(Errno::NOTDIR.into()) }
    }

    /// The node of an entry, with the attributes of its first part.
    fn find(&self, name: &OsStr) -> Result<(Arc<Self>, Attr)> {
        if self.directory()?.hides(name) {
            return Err(Errno::NOENT.into());
        }
        let mut found: Vec<_> = self.all_parts().map(|(link, part)| link.lookup(&part?, name)).collect();
        let current = |found: &[Result<Found>]| -> Vec<_> {
            let all = self.shared.links.iter().zip(found);
            all.filter(|(link, _)| link.is_current).map(|(_, found)| found.clone()).collect()
        };
        let kind = commonest(current(&found).iter().flatten().map(|found| found.attr.kind).collect());
        for other in
            found.iter_mut().filter(|found| found.as_ref().is_ok_and(|it| Some(it.attr.kind) != kind))
        {
            *other = Err(Errno::NOENT.into());
        }
        let current = current(&found);
        let mut errors = current.iter().filter_map(|found| found.as_ref().err());
        let refusal = errors.clone().find(|error| !error.is(Errno::NOENT) && !is_fault(error));
        let lacking = current.iter().filter(|found| is_absent(found)).count();
        let first = match (refusal, current.iter().flatten().next()) {
            (Some(refusal), _) => return Err(refusal.clone()),
            (None, Some(first)) if !self.is_fragment(lacking) => first.clone(),
            _ => return Err(errors.next().filter(|_| lacking == 0).cloned().unwrap_or(Errno::NOENT.into())),
        };
        let parts: Vec<_> = found.into_iter().map(|found| Ok(found?.node)).collect();
        let node = self.shared.nodes.intern(first.node, |_, first| {
            let (shared, parts) = (self.shared.clone(), parts.clone().into());
            Self { shared, top: None, first, parts, len: OnceLock::new(), is_litter: is_litter(name) }
        });
        // A member that failed before may have answered now.
        for (known, new) in node.parts.lock().iter_mut().zip(&parts).filter(|(_, new)| new.is_ok()) {
            known.clone_from(new);
        }
        Ok((node, first.attr))
    }

    fn open_file(&self) -> Result<ReleasedFile> {
        ReleasedFile::open(self).inspect(|file| _ = self.len.set(file.len))
    }

    /// The attributes of the node, from those of a part. If a file's length cannot be had, opening it will say why.
    fn whole(&self, attr: Attr) -> Attr {
        if attr.kind != Kind::File {
            return attr;
        }
        let size = self.len.get().copied().or_else(|| Some(self.open_file().ok()?.len)).unwrap_or(attr.size);
        Attr { size, blocks: attr.blocks.saturating_mul(self.shared.coder.data as u64), ..attr }
    }

    /// Each member loses the entry in one step, and the entry is whole until too few have it.
    fn remove(&self, name: &OsStr, kind: Kind) -> Result<()> {
        if !self.shared.is_draining {
            return Err(read_only());
        }
        let (node, _) = self.find(name)?;
        match (kind, node.kind()) {
            (Kind::Directory, _) if !node.list()?.is_empty() => return Err(Errno::NOTEMPTY.into()),
            (Kind::File, Kind::Directory) => return Err(Errno::ISDIR.into()),
            _ => {}
        }
        let mut parts = self.all_parts().filter(|(_, part)| !is_absent(part));
        parts.try_for_each(|(link, part)| link.excuse(part.and_then(|part| link.remove(&part, name, kind))))
    }

    /// Opens the file so that it can be punched. Headers and lengths stay as they are, so it opens as before.
    fn open_to_drain(&self) -> Result<Arc<dyn File>> {
        let (file, shared, parts) = (self.open_file()?, self.shared.clone(), self.parts.lock().clone());
        let (file_len, stripe_len) = (file.len, shared.coder.stripe_len());
        Ok(draining::punch_only(Arc::new(file), move |offset, len| {
            let start = piece::offset(offset.div_ceil(stripe_len));
            let end = piece::offset(offset.saturating_add(len).min(file_len) / stripe_len);
            let punch = |part: &Part| part.clone()?.open(Access::Write)?.punch_hole(start, end - start);
            let mut held =
                shared.links.iter().zip(&parts).filter(|(_, part)| start < end && !is_absent(part));
            // A piece that its member finds damaged has to wait for its removal.
            held.try_for_each(|(link, part)| match if_supported(punch(part)) {
                Err(error) if error.is_damage() => Ok(()),
                punched => link.excuse(punched),
            })
        }))
    }
}

impl Drop for ReleasedNode {
    fn drop(&mut self) {
        self.shared.nodes.forget(&self.first);
    }
}

impl Node for ReleasedNode {
    fn kind(&self) -> Kind {
        self.first.kind()
    }

    fn attr(&self) -> Result<Attr> {
        let first = self.parts().find_map(|(_, part)| part.and_then(|part| part.attr()).ok());
        first.map_or_else(|| self.first.attr(), Ok).map(|attr| self.whole(attr))
    }

    fn set_attr(&self, _: &SetAttr) -> Result<Attr> {
        Err(read_only())
    }

    fn mark_read(&self) -> Result<()> {
        Ok(())
    }

    fn lookup(&self, name: &OsStr) -> Result<Found> {
        self.find(name).map(|(node, attr)| Found { attr: node.whole(attr), node })
    }

    fn list(&self) -> Result<Vec<DirEntry>> {
        let listings = self.directory()?.ask(|link, part| link.list(part))?;
        let answers = listings.len() + self.parts().filter(|(_, part)| is_absent(part)).count();
        let mut kinds = HashMap::<OsString, Vec<Kind>>::default();
        for entry in listings.into_iter().flatten().filter(|entry| !self.hides(&entry.name)) {
            kinds.entry(entry.name).or_default().push(entry.kind);
        }
        let shown = |(name, kinds): (OsString, Vec<Kind>)| {
            let kind = commonest(kinds.clone())?;
            let lacking = answers.saturating_sub(kinds.iter().filter(|own| **own == kind).count());
            (!self.is_fragment(lacking)).then_some(DirEntry { name, kind })
        };
        Ok(kinds.into_iter().filter_map(shown).collect())
    }

    fn create(&self, _: &OsStr, _: &NewNode<'_>) -> Result<Found> {
        Err(read_only())
    }

    fn create_open(&self, _: Option<&OsStr>, _: &NewNode<'_>) -> Result<(Found, Arc<dyn File>)> {
        Err(read_only())
    }

    fn link(&self, _: &OsStr, _: &dyn Node) -> Result<Attr> {
        Err(read_only())
    }

    fn unlink(&self, name: &OsStr) -> Result<()> {
        self.remove(name, Kind::File)
    }

    fn rmdir(&self, name: &OsStr) -> Result<()> {
        self.remove(name, Kind::Directory)
    }

    fn rename(&self, _: &OsStr, _: &dyn Node, _: &OsStr, _: Rename) -> Result<()> {
        Err(read_only())
    }

    fn read_link(&self) -> Result<OsString> {
        self.vote(|part| part.read_link())
    }

    fn open(&self, access: Access) -> Result<Arc<dyn File>> {
        match self.kind() {
            Kind::File if access == Access::Read => Ok(Arc::new(self.open_file()?)),
            Kind::File if self.shared.is_draining => self.open_to_drain(),
            Kind::File => Err(read_only()),
            Kind::Directory => Err(Errno::ISDIR.into()),
            _ => Err(Errno::INVAL.into()),
        }
    }

    fn xattr(&self, name: &OsStr) -> Result<Vec<u8>> {
        self.vote(|part| part.xattr(name))
    }

    fn list_xattrs(&self) -> Result<Vec<OsString>> {
        let mut names = self.ask(|_, part| part.list_xattrs())?.concat();
        names.sort();
        names.dedup();
        Ok(names)
    }

    fn set_xattr(&self, _: &OsStr, _: &[u8], _: SetXattr) -> Result<()> {
        Err(read_only())
    }

    fn remove_xattr(&self, _: &OsStr) -> Result<()> {
        Err(read_only())
    }

    fn sync_entries(&self) -> Result<()> {
        let mut changed = self.parts().filter(|(_, part)| self.shared.is_draining && !is_absent(part));
        changed.try_for_each(|(_, part)| part?.sync_entries())
    }

    fn space(&self) -> Result<Space> {
        let spaces = self.ask(|link, _| link.ply.root().space())?;
        let least = |field: fn(&Space) -> u64| spaces.iter().map(field).min().unwrap_or(0);
        let bytes = |field| least(field).saturating_mul(self.shared.coder.data as u64);
        Ok(Space {
            total: bytes(|space| space.total),
            free: bytes(|space| space.free),
            available: bytes(|space| space.available),
            nodes: least(|space| space.nodes),
            free_nodes: least(|space| space.free_nodes),
        })
    }

    fn inspect(&self, how: Inspect, judge: Option<&dyn Judge>) -> Result<Vec<Finding>> {
        self.findings(how, judge)
    }
}
