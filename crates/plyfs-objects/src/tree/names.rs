//! The calls that change names. Where several errors apply, the order of the checks is Linux's.

use std::ffi::OsStr;

use plyfs_core::{Errno, Kind, NewNode, Rename, Result, TARGET_MAX, check_name};

use super::inode::Body;
use super::{Id, Inode, Tree, bound};

/// A name in a directory.
type Place<'a> = (Id, &'a OsStr);

impl Tree {
    pub fn lookup(&self, place: Place<'_>) -> Result<Id> {
        Ok(self.find(place)?.ok_or(Errno::NOENT)?)
    }

    pub fn create(&mut self, directory: Id, name: Option<&OsStr>, new: &NewNode<'_>) -> Result<Id> {
        let parent = self.get(directory)?;
        match new.target.len() {
            0 if new.kind == Kind::Symlink => return Err(Errno::NOENT.into()),
            len if len > TARGET_MAX => return Err(Errno::NAMETOOLONG.into()),
            _ => parent.directory()?,
        };
        name.map_or(Ok(()), |name| self.vacant((directory, name)))?;
        let inode = Inode { awaits_name: true, ..Inode::new(new, Some(parent)) };
        let id = self.last.checked_add(1).ok_or(Errno::NOSPC)?;
        self.last = id;
        self.inodes.insert(id, Box::new(inode));
        name.map_or(Ok(()), |name| self.add_name((directory, name), id))?;
        Ok(id)
    }

    pub fn link(&mut self, place: Place<'_>, id: Id) -> Result<()> {
        self.vacant(place)?;
        let inode = self.get(id)?;
        match inode.meta.links {
            _ if inode.meta.kind == Kind::Directory => Err(Errno::PERM.into()),
            0 if !inode.awaits_name => Err(Errno::NOENT.into()),
            u32::MAX => Err(Errno::MLINK.into()),
            links => {
                self.changes.named.extend((links == 0).then_some(id));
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
        let (source, target) = (self.find(from)?, self.find(to)?);
        let source = source.ok_or(Errno::NOENT)?;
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
        self.put(from, target.filter(|_| how == Rename::Exchange))?;
        self.put(to, Some(source))?;
        Ok(target.filter(|_| how == Rename::Replace))
    }

    fn find(&self, (directory, name): Place<'_>) -> Result<Option<Id>> {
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
        let parent = |&id: &Id| self.get(id).ok()?.directory().ok()?.parent;
        std::iter::successors(Some(directory), parent).take(self.inodes.len()).any(|id| id == top)
    }

    fn add_name(&mut self, place: Place<'_>, id: Id) -> Result<()> {
        let inode = self.inodes.get_mut(&id).ok_or(Errno::STALE)?;
        inode.meta.links += 1;
        if std::mem::take(&mut inode.awaits_name) {
            self.changes.xattrs.extend(inode.xattrs.keys().map(|name| (id, name.clone())));
            self.changes.bound += inode.xattrs_bound() + inode.extents_bound();
        }
        self.put(place, Some(id))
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
        Ok(())
    }

    /// Sets or clears one entry, with the times and the count of subdirectories.
    fn put(&mut self, (directory, name): Place<'_>, id: Option<Id>) -> Result<()> {
        let name = name.as_encoded_bytes();
        let old = self.set_entry(directory, name, id);
        if self.changes.entries.insert((directory, name.into())) {
            self.changes.bound += bound::ENTRY + name.len();
        }
        let [lost, gained] = [old, id].map(|id| u32::from(id.is_some_and(|id| self.is_directory(id))));
        let parent = self.touch(directory)?;
        parent.meta.links = parent.meta.links.saturating_add(gained).saturating_sub(lost);
        parent.modified();
        id.map_or(Ok(()), |id| self.touch(id).map(Inode::changed))
    }

    /// Returns what the entry named before.
    pub(super) fn set_entry(&mut self, directory: Id, name: &[u8], id: Option<Id>) -> Option<Id> {
        if let Some(Body::Directory(child)) = id.and_then(|id| Some(&mut self.inodes.get_mut(&id)?.body)) {
            child.parent = Some(directory);
        }
        let Body::Directory(parent) = &mut self.inodes.get_mut(&directory)?.body else { return None };
        match id {
            Some(id) => parent.entries.insert(name.into(), id),
            None => parent.entries.remove(name),
        }
    }
}
