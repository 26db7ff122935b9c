//! One node of the reference tree: its attributes and extended attributes.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use plyfs_core::{Attr, Errno, Kind, NAME_MAX, NewNode, Owner, Result, SetAttr, SetXattr, Time};
use rustix::process::{getegid, geteuid};

use super::{Content, Id};

const SET_UID: u32 = 0o4000;
const SET_GID: u32 = 0o2000;
const GROUP_EXECUTE: u32 = 0o010;

#[derive(Clone)]
pub(crate) struct Inode {
    id: Id,
    pub kind: Kind,
    /// A directory has one, as on btrfs.
    pub(super) links: u32,
    /// Made without a name and not yet given one: the only state in which a nameless node can be linked.
    pub(super) awaits_name: bool,
    /// The directory that last named it.
    pub(super) parent: Option<Id>,
    pub(super) entries: BTreeMap<OsString, Id>,
    pub content: Content,
    pub target: OsString,
    mode: u32,
    owner: Owner,
    device: u64,
    atime: Time,
    mtime: Time,
    ctime: Time,
    /// When a change to names last touched it. That change and its stamp reach the disk together.
    named: Time,
    xattrs: BTreeMap<OsString, Vec<u8>>,
}

impl Inode {
    pub(super) fn new(id: Id, new: &NewNode<'_>, parent: Option<&Self>) -> Self {
        let mut owner = new.owner.unwrap_or(Owner { uid: geteuid().as_raw(), gid: getegid().as_raw() });
        let mut mode = new.mode;
        if let Some(parent) = parent.filter(|parent| parent.mode & SET_GID != 0) {
            owner.gid = parent.owner.gid;
            mode |= if new.kind == Kind::Directory { SET_GID } else { 0 };
        }
        let now = Time::now();
        Self {
            id,
            kind: new.kind,
            links: 1,
            awaits_name: false,
            parent: None,
            entries: BTreeMap::new(),
            content: Content::default(),
            target: new.target.to_owned(),
            mode,
            owner,
            device: new.device,
            atime: now,
            mtime: now,
            ctime: now,
            named: now,
            xattrs: BTreeMap::new(),
        }
    }

    pub fn attr(&self) -> Attr {
        Attr {
            serial: self.id,
            kind: self.kind,
            mode: self.mode,
            links: self.links,
            owner: self.owner,
            device: self.device,
            size: if self.kind == Kind::Symlink { self.target.len() as u64 } else { self.content.len() },
            blocks: self.content.room() / 512,
            atime: self.atime,
            mtime: self.mtime,
            ctime: self.ctime,
            btime: None,
        }
    }

    pub fn set_attr(&mut self, change: &SetAttr) -> Result<Attr> {
        if self.kind == Kind::Symlink && change.mode.is_some() {
            return Err(Errno::OPNOTSUPP.into());
        }
        if change.uid.or(change.gid).is_some() && self.kind != Kind::Directory {
            self.mode &= if self.mode & GROUP_EXECUTE == 0 { !SET_UID } else { !(SET_UID | SET_GID) };
        }
        self.changed();
        let resolve = |time| if time == Time::NOW { self.ctime } else { time };
        self.owner.uid = change.uid.unwrap_or(self.owner.uid);
        self.owner.gid = change.gid.unwrap_or(self.owner.gid);
        self.mode = change.mode.unwrap_or(self.mode);
        self.atime = change.atime.map_or(self.atime, resolve);
        self.mtime = change.mtime.map_or(self.mtime, resolve);
        Ok(self.attr())
    }

    /// Takes each group of attributes from any of `versions`. `pick` chooses one of so many.
    pub fn mix_attributes(&mut self, versions: &[Self], mut pick: impl FnMut(usize) -> usize) {
        let [times, access, extended] = [(); 3].map(|()| &versions[pick(versions.len())]);
        (self.mode, self.owner, self.xattrs) = (access.mode, access.owner, extended.xattrs.clone());
        if self.kind != Kind::Directory || times.ctime > self.named {
            (self.atime, self.mtime) = (times.atime, times.mtime);
        }
        self.ctime = times.ctime.max(self.named);
    }

    pub(super) fn names_changed(&mut self) {
        self.changed();
        self.named = self.ctime;
    }

    pub(super) fn entries_changed(&mut self) {
        self.names_changed();
        self.mtime = self.ctime;
    }

    fn changed(&mut self) {
        self.ctime = Time::now();
    }

    pub fn modified(&mut self) {
        self.changed();
        self.mtime = self.ctime;
    }

    pub fn xattr(&self, name: &OsStr) -> Result<Vec<u8>> {
        self.xattrs.get(name).cloned().ok_or(Errno::NODATA.into())
    }

    pub fn xattr_names(&self) -> Vec<OsString> {
        self.xattrs.keys().cloned().collect()
    }

    pub fn set_xattr(&mut self, name: &OsStr, value: &[u8], how: SetXattr) -> Result<()> {
        self.may_change_xattr(name)?;
        match (how, self.xattrs.contains_key(name)) {
            (SetXattr::Create, true) => return Err(Errno::EXIST.into()),
            (SetXattr::Replace, false) => return Err(Errno::NODATA.into()),
            _ => self.xattrs.insert(name.to_owned(), value.to_vec()),
        };
        self.changed();
        Ok(())
    }

    pub fn remove_xattr(&mut self, name: &OsStr) -> Result<()> {
        self.may_change_xattr(name)?;
        self.xattrs.remove(name).ok_or(Errno::NODATA)?;
        self.changed();
        Ok(())
    }

    fn may_change_xattr(&self, name: &OsStr) -> Result<()> {
        if name.is_empty() || name.len() > NAME_MAX {
            return Err(Errno::RANGE.into());
        }
        // Linux keeps the user namespace off the nodes whose mode guards something other than the node.
        if name.as_encoded_bytes().starts_with(b"user.") && !matches!(self.kind, Kind::File | Kind::Directory)
        {
            return Err(Errno::PERM.into());
        }
        Ok(())
    }
}
