//! The calls that change names. Where several errors apply, the order of the checks is Linux's.

use std::ffi::OsStr;

use plyfs_core::{Errno, Kind, NewNode, Rename, Result, TARGET_MAX, check_name};

use super::{Body, Dot, Entry, Id, Inode, Tree};

/// A name in a directory.
type Place<'a> = (Id, &'a OsStr);

impl Tree {
    pub fn lookup(&self, place: Place<'_>) -> Result<Id> {
        Ok(self.find(place)?.ok_or(Errno::NOENT)?.id)
    }

    /// The same, and the node remembers the directory. One of its other names may have gone since.
    pub fn visit(&mut self, place: Place<'_>) -> Result<Id> {
        let id = self.lookup(place)?;
        self.inodes.entry(id).and_modify(|inode| inode.parent = place.0);
        Ok(id)
    }

    pub fn create(&mut self, directory: Id, name: Option<&OsStr>, new: &NewNode<'_>) -> Result<Id> {
        let parent = self.get(directory)?;
        match new.target.len() {
            0 if new.kind == Kind::Symlink => return Err(Errno::NOENT.into()),
            len if len > TARGET_MAX => return Err(Errno::NAMETOOLONG.into()),
            _ => parent.directory()?,
        };
        name.map_or(Ok(()), |name| self.vacant((directory, name)))?;
        let inode = Inode::new(new, Some(parent));
        let id = self.new_id();
        self.inodes.insert(id, Box::new(inode));
        match name {
            Some(name) => self.add_name((directory, name), id)?,
            None => drop(self.nameless.insert(id)),
        }
        Ok(id)
    }

    pub fn link(&mut self, place: Place<'_>, id: Id) -> Result<()> {
        self.vacant(place)?;
        let inode = self.get(id)?;
        match inode.meta.links {
            _ if inode.meta.kind == Kind::Directory => Err(Errno::PERM.into()),
            0 if !inode.awaits_name() => Err(Errno::NOENT.into()),
            u32::MAX => Err(Errno::MLINK.into()),
            _ => {
                self.nameless.remove(&id);
                self.add_name(place, id)
            }
        }
    }

    /// `rmdir` if `a_directory`, else `unlink`. Returns the node that lost a name.
    pub fn remove(&mut self, place: Place<'_>, a_directory: bool) -> Result<Id> {
        let id = self.lookup(place)?;
        self.drop_name(id, a_directory)?;
        self.put(place, None)?;
        Ok(id)
    }

    /// Returns the node that was replaced.
    pub fn rename(&mut self, from: Place<'_>, to: Place<'_>, how: Rename) -> Result<Option<Id>> {
        let (moving, displaced) = (self.find(from)?, self.find(to)?);
        let (source, target) = (moving.ok_or(Errno::NOENT)?.id, displaced.map(|entry| entry.id));
        match (how, target) {
            (Rename::NoReplace, Some(_)) => return Err(Errno::EXIST.into()),
            (Rename::Exchange, None) => return Err(Errno::NOENT.into()),
            _ if self.holds(source, to.0) => return Err(Errno::INVAL.into()),
            (Rename::Exchange, Some(id)) if self.holds(id, from.0) => return Err(Errno::INVAL.into()),
            (Rename::Replace, Some(id)) if self.holds(id, from.0) => return Err(Errno::NOTEMPTY.into()),
            (_, Some(id)) if id == source => return Ok(None),
            (Rename::Replace, Some(id)) => {
                self.drop_name(id, self.is_directory(source))?;
                self.changes.replacing.insert(source);
                self.changes.replacing_len += self.get(source)?.extents().map_or(0, |extents| extents.room);
            }
            _ => {}
        }
        let renewed = |entry: Entry| Entry { dot: Dot { is_link: entry.dot.is_link, ..Dot::NEW }, ..entry };
        self.put(from, displaced.filter(|_| how == Rename::Exchange).map(renewed))?;
        self.put(to, moving.map(renewed))?;
        Ok(target.filter(|_| how == Rename::Replace))
    }

    fn find(&self, (directory, name): Place<'_>) -> Result<Option<Entry>> {
        let inode = self.get(directory)?;
        let entries = &inode.directory()?.entries;
        check_name(name)?;
        if inode.meta.links == 0 {
            return Err(Errno::NOENT.into());
        }
        Ok(entries.get(name.as_encoded_bytes()).copied())
    }

    fn vacant(&self, place: Place<'_>) -> Result<()> {
        self.find(place)?.map_or(Ok(()), |_| Err(Errno::EXIST.into()))
    }

    fn is_directory(&self, id: Id) -> bool {
        self.get(id).is_ok_and(|inode| inode.meta.kind == Kind::Directory)
    }

    /// Whether `directory` is `top` or lies under it.
    fn holds(&self, top: Id, directory: Id) -> bool {
        let parent = |&id: &Id| Some(self.get(id).ok()?.parent);
        std::iter::successors(Some(directory), parent).take(self.inodes.len()).any(|id| id == top)
    }

    fn add_name(&mut self, place: Place<'_>, id: Id) -> Result<()> {
        let inode = self.inodes.get_mut(&id).ok_or(Errno::STALE)?;
        inode.meta.links += 1;
        let dot = Dot { is_link: inode.meta.links > 1, ..Dot::NEW };
        if inode.awaits_name() {
            self.changes.bound += inode.xattrs_bound() + inode.extents_bound();
        }
        self.put(place, Some(Entry { id, dot }))
    }

    fn drop_name(&mut self, id: Id, a_directory: bool) -> Result<()> {
        match (a_directory, self.get(id)?.directory()) {
            (true, Err(error)) => return Err(error),
            (false, Ok(_)) => return Err(Errno::ISDIR.into()),
            (true, Ok(directory)) if !directory.entries.is_empty() => return Err(Errno::NOTEMPTY.into()),
            _ => {}
        }
        let inode = self.touch(id)?;
        inode.meta.links = if a_directory { 0 } else { inode.meta.links.saturating_sub(1) };
        inode.changed();
        if inode.meta.links == 0 {
            self.nameless.insert(id);
        }
        Ok(())
    }

    /// Sets or clears one entry, with the times and the count of subdirectories.
    fn put(&mut self, (directory, name): Place<'_>, entry: Option<Entry>) -> Result<()> {
        let name = name.as_encoded_bytes();
        let entries = self.entries_mut(directory).ok_or(Errno::NOTDIR)?;
        let old = match entry {
            Some(entry) => entries.insert(name.into(), entry),
            None => entries.remove(name),
        };
        old.into_iter().for_each(|old| self.changes.unname(directory, name, old));
        let [lost, gained] =
            [old, entry].map(|entry| u32::from(entry.is_some_and(|entry| self.is_directory(entry.id))));
        let parent = self.touch(directory)?;
        parent.modified();
        if let Body::Directory(parent) = &mut parent.body {
            parent.subdirectories = parent.subdirectories.saturating_add(gained).saturating_sub(lost);
        }
        let Some(entry) = entry else { return Ok(()) };
        self.changes.name(directory, name);
        self.add_reminders(directory);
        let inode = self.touch(entry.id)?;
        inode.changed();
        inode.set_place(directory, name);
        Ok(())
    }
}
