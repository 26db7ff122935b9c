//! One node of the tree, and the calls that concern it alone.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use plyfs_core::{Attr, Errno, Kind, NAME_MAX, NewNode, Owner, Result, SetAttr, SetXattr, Time};
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use super::content::Edit;
use super::extents::Extents;
use super::version::{Dot, Version};
use super::{Id, acl};

const SET_UID: u32 = 0o4000;
const SET_GID: u32 = 0o2000;
const GROUP_EXECUTE: u32 = 0o010;
/// As in Linux.
const XATTR_MAX: usize = 64 << 10;
const SECOND: u64 = 1_000_000_000;

pub type Bytes = Box<[u8]>;

#[derive(Serialize, Deserialize)]
#[serde(remote = "Kind")]
enum StoredKind {
    File,
    Directory,
    Symlink,
    Fifo,
    Socket,
    CharDevice,
    BlockDevice,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Time")]
struct StoredTime {
    seconds: i64,
    nanos: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Meta {
    #[serde(with = "StoredKind")]
    pub kind: Kind,
    pub mode: u32,
    /// How many names it has. Records have 0 here.
    pub links: u32,
    pub uid: u32,
    pub gid: u32,
    pub device: u64,
    pub size: u64,
    #[serde(with = "StoredTime")]
    pub atime: Time,
    #[serde(with = "StoredTime")]
    pub mtime: Time,
    #[serde(with = "StoredTime")]
    pub ctime: Time,
    /// The birth time, in nanoseconds since 1970, or 0 for a node of format 1. Records have it beside the rest.
    #[serde(skip)]
    pub born: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    pub id: Id,
    pub dot: Dot,
}

#[derive(Default)]
pub struct Directory {
    pub name: Bytes,
    pub entries: BTreeMap<Bytes, Entry>,
    pub subdirectories: u32,
}

pub enum Body {
    File(Extents),
    Directory(Directory),
    /// Empty unless it is a symlink.
    Target(Bytes),
}

pub struct Inode {
    pub meta: Meta,
    pub version: Version,
    /// The directory in which it was last named or found. 0 until it has had a name.
    pub parent: Id,
    pub body: Body,
    pub xattrs: Xattrs,
}

/// Most nodes have none, and a tree of a million holds all its nodes in memory.
#[derive(Clone, Default)]
#[expect(clippy::box_collection, reason = "the box takes a third of an empty map's room")]
pub struct Xattrs(Option<Box<BTreeMap<Bytes, Bytes>>>);

impl Deref for Xattrs {
    type Target = BTreeMap<Bytes, Bytes>;

    fn deref(&self) -> &Self::Target {
        static NONE: BTreeMap<Bytes, Bytes> = BTreeMap::new();
        self.0.as_deref().unwrap_or(&NONE)
    }
}

impl DerefMut for Xattrs {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.0.get_or_insert_default()
    }
}

impl Inode {
    /// Made without a name and not yet given one: the only state in which a nameless node can be linked.
    pub fn awaits_name(&self) -> bool {
        self.parent == 0
    }

    pub fn bare(meta: Meta, target: &[u8]) -> Self {
        let body = match meta.kind {
            Kind::File => Body::File(Extents::default()),
            Kind::Directory => Body::Directory(Directory::default()),
            _ => Body::Target(target.into()),
        };
        Self { meta, version: Version::NEW, parent: 0, body, xattrs: Xattrs::default() }
    }

    /// A copy of a file without its xattrs. It shares the extents until either changes.
    pub fn layout_alone(&self) -> Self {
        let mut copy = Self { version: self.version, ..Self::bare(self.meta, &[]) };
        if let Ok(extents) = self.extents() {
            copy.body = Body::File(extents.clone());
        }
        copy
    }

    /// A copy of a file as it was before its latest edits.
    pub fn before(&self, edits: &[Edit]) -> Self {
        let mut copy = Self { xattrs: self.xattrs.clone(), ..self.layout_alone() };
        for edit in edits.iter().rev() {
            if let Body::File(extents) = &mut copy.body {
                extents.clear(edit.range.clone());
                edit.displaced.iter().for_each(|&placed| extents.fill(placed));
            }
            copy.meta.size = edit.size_before;
        }
        copy
    }

    pub fn set_place(&mut self, parent: Id, name: &[u8]) {
        self.parent = parent;
        if let Body::Directory(directory) = &mut self.body
            && *directory.name != *name
        {
            directory.name = name.into();
        }
    }

    pub fn count_name(&mut self, parent: Id, name: &[u8]) {
        self.meta.links = self.meta.links.saturating_add(1);
        self.set_place(parent, name);
    }

    /// It has no name yet.
    pub fn new(new: &NewNode<'_>, parent: Option<&Self>) -> Self {
        let Owner { uid, mut gid } =
            new.owner.unwrap_or_else(|| Owner { uid: geteuid().as_raw(), gid: getegid().as_raw() });
        let (kind, mut mode, now) = (new.kind, new.mode & 0o7777, Time::now());
        if let Some(parent) = parent.filter(|parent| parent.meta.mode & SET_GID != 0) {
            gid = parent.meta.gid;
            mode |= if kind == Kind::Directory { SET_GID } else { 0 };
        }
        let target = if kind == Kind::Symlink { new.target.as_encoded_bytes() } else { &[] };
        let (links, device, size) = (0, new.device, target.len() as u64);
        let born = u64::try_from(now.seconds).ok().and_then(|seconds| seconds.checked_mul(SECOND));
        let born = born.map_or(0, |born| born.saturating_add(now.nanos.into()));
        let meta =
            Meta { kind, mode, links, uid, gid, device, size, atime: now, mtime: now, ctime: now, born };
        let mut inode = Self::bare(meta, target);
        if let Some(default) = parent.and_then(|parent| parent.xattrs.get(acl::DEFAULT)) {
            inode.inherit(default);
        }
        inode
    }

    fn inherit(&mut self, default: &Bytes) {
        match self.meta.kind {
            Kind::Symlink => return,
            Kind::Directory => drop(self.xattrs.insert(acl::DEFAULT.into(), default.clone())),
            _ => {}
        }
        let mut access = default.clone();
        self.meta.mode &= acl::mode_of(default, self.meta.mode);
        acl::set_mode(&mut access, self.meta.mode);
        if !acl::is_plain(&access) {
            self.xattrs.insert(acl::ACCESS.into(), access);
        }
    }

    pub fn attr(&self, serial: Id) -> Attr {
        let Meta { kind, mode, links, uid, gid, device, size, atime, mtime, ctime, born } = self.meta;
        let links = match self.directory() {
            Ok(directory) if links > 0 => directory.subdirectories.saturating_add(2),
            _ => links,
        };
        let blocks = self.extents().map_or(0, |extents| extents.room.div_ceil(512));
        Attr {
            serial,
            kind,
            mode,
            links,
            owner: Owner { uid, gid },
            device,
            size,
            blocks,
            atime,
            mtime,
            ctime,
            btime: (born > 0)
                .then_some(Time { seconds: (born / SECOND) as i64, nanos: (born % SECOND) as u32 }),
        }
    }

    pub fn extents(&self) -> Result<&Extents> {
        match &self.body {
            Body::File(extents) => Ok(extents),
            Body::Directory(_) => Err(Errno::ISDIR.into()),
            Body::Target(_) => Err(Errno::INVAL.into()),
        }
    }

    pub fn directory(&self) -> Result<&Directory> {
        if let Body::Directory(directory) = &self.body { Ok(directory) } else { Err(Errno::NOTDIR.into()) }
    }

    pub fn target(&self) -> &[u8] {
        if let Body::Target(target) = &self.body { target } else { &[] }
    }

    pub fn changed(&mut self) {
        self.meta.ctime = Time::now();
    }

    pub fn modified(&mut self) {
        self.changed();
        self.meta.mtime = self.meta.ctime;
    }

    pub fn set_attr(&mut self, change: &SetAttr) -> Result<()> {
        if self.meta.kind == Kind::Symlink && change.mode.is_some() {
            return Err(Errno::OPNOTSUPP.into());
        }
        self.changed();
        let meta = &mut self.meta;
        if change.uid.or(change.gid).is_some() && meta.kind != Kind::Directory {
            meta.mode &= if meta.mode & GROUP_EXECUTE == 0 { !SET_UID } else { !(SET_UID | SET_GID) };
        }
        (meta.uid, meta.gid) = (change.uid.unwrap_or(meta.uid), change.gid.unwrap_or(meta.gid));
        meta.mode = change.mode.unwrap_or(meta.mode) & 0o7777;
        let [atime, mtime] = [change.atime, change.mtime]
            .map(|time| time.map(|time| if time == Time::NOW { meta.ctime } else { time }));
        (meta.atime, meta.mtime) = (atime.unwrap_or(meta.atime), mtime.unwrap_or(meta.mtime));
        if let Some(access) = self.xattrs.0.as_mut().and_then(|xattrs| xattrs.get_mut(acl::ACCESS)) {
            acl::set_mode(access, meta.mode);
        }
        Ok(())
    }

    /// Without a value, it removes the attribute.
    pub fn set_xattr(&mut self, name: &[u8], mut value: Option<&[u8]>, how: SetXattr) -> Result<()> {
        // Linux keeps the user namespace off the nodes whose mode guards something other than the node.
        let barred = name.starts_with(b"user.") && !matches!(self.meta.kind, Kind::File | Kind::Directory);
        match (how, self.xattrs.contains_key(name)) {
            _ if name.is_empty() || name.len() > NAME_MAX => return Err(Errno::RANGE.into()),
            _ if value.is_some_and(|value| value.len() > XATTR_MAX) => return Err(Errno::TOOBIG.into()),
            _ if barred => return Err(Errno::PERM.into()),
            _ if name == acl::ACCESS || name == acl::DEFAULT => {}
            (SetXattr::Create, true) => return Err(Errno::EXIST.into()),
            (SetXattr::Replace, false) => return Err(Errno::NODATA.into()),
            _ => {}
        }
        if let Some(access) = value.filter(|_| name == acl::ACCESS) {
            self.meta.mode = acl::mode_of(access, self.meta.mode);
            value = value.filter(|access| !acl::is_plain(access));
        }
        match value {
            Some(value) => self.xattrs.insert(name.into(), value.into()),
            None => self.xattrs.remove(name),
        };
        self.changed();
        Ok(())
    }
}
