//! The attributes of a node, and the descriptions of new ones.

use std::ffi::OsStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// What a node is. It never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A named pipe.
    Fifo,
    /// A Unix socket.
    Socket,
    /// A character device.
    CharDevice,
    /// A block device.
    BlockDevice,
}

/// A moment, as in a `timespec`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time {
    /// Whole seconds since 1970, rounded down.
    pub seconds: i64,
    /// Nanoseconds after them, below 10⁹.
    pub nanos: u32,
}

impl Time {
    /// In a [`SetAttr`], the store's own present, which unlike any other time needs only write permission.
    pub const NOW: Self = Self { seconds: 0, nanos: u32::MAX };

    /// The present, by this machine's clock.
    pub fn now() -> Self {
        SystemTime::now().into()
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let nanos = match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        };
        Self {
            seconds: nanos.div_euclid(1_000_000_000) as i64,
            nanos: nanos.rem_euclid(1_000_000_000) as u32,
        }
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        let whole = Duration::from_secs(time.seconds.unsigned_abs());
        let second =
            if time.seconds < 0 { UNIX_EPOCH.checked_sub(whole) } else { UNIX_EPOCH.checked_add(whole) };
        second
            .and_then(|second| second.checked_add(Duration::from_nanos(time.nanos.into())))
            .unwrap_or(UNIX_EPOCH)
    }
}

/// What `stat` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attr {
    /// A number that the store tends to keep for this node. Only a hint: a node's identity is its `Arc`.
    pub serial: u64,
    /// What the node is.
    pub kind: Kind,
    /// The twelve permission bits.
    pub mode: u32,
    /// How many names it has.
    pub links: u32,
    /// Whose it is.
    pub owner: Owner,
    /// A device's number.
    pub device: u64,
    /// The length of a file or of a symlink's target. After a crash or damage, a closed file's may be
    /// wrong until the file has been opened: [`File::len`](crate::File::len) is the truth.
    pub size: u64,
    /// The room that it takes, in units of 512 bytes.
    pub blocks: u64,
    /// When it was last read.
    pub atime: Time,
    /// When its content last changed.
    pub mtime: Time,
    /// When anything about it last changed.
    pub ctime: Time,
    /// When it was made, if the store knows.
    pub btime: Option<Time>,
}

impl Attr {
    /// What to set after a write that is not to show: the mtime, and the set-id bits that a write may clear.
    pub fn unnoticed(&self) -> SetAttr {
        let mode = (self.mode & 0o6000 != 0).then_some(self.mode);
        SetAttr { mode, mtime: Some(self.mtime), ..SetAttr::default() }
    }
}

/// A user and a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The user's id.
    pub uid: u32,
    /// The group's id.
    pub gid: u32,
}

/// Attributes to change. The owner is set first, then the mode, then the times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SetAttr {
    /// New permission bits.
    pub mode: Option<u32>,
    /// A new user.
    pub uid: Option<u32>,
    /// A new group.
    pub gid: Option<u32>,
    /// A new access time, or [`Time::NOW`].
    pub atime: Option<Time>,
    /// A new modification time, or [`Time::NOW`].
    pub mtime: Option<Time>,
}

/// A node to create.
#[derive(Clone, Copy, Debug)]
pub struct NewNode<'a> {
    /// What it is to be.
    pub kind: Kind,
    /// Its permission bits. No ply applies a umask; a folder store applies that of the process.
    pub mode: u32,
    /// Who creates it, if not the process. A set-group-id directory still passes on its group.
    pub owner: Option<Owner>,
    /// A device's number.
    pub device: u64,
    /// A symlink's target.
    pub target: &'a OsStr,
}

impl<'a> NewNode<'a> {
    /// A node of the process's own.
    pub fn new(kind: Kind, mode: u32) -> Self {
        Self { kind, mode, owner: None, device: 0, target: OsStr::new("") }
    }

    /// A copy of the node with these attributes and, if it is a symlink, this target.
    pub fn like(attr: &Attr, target: &'a OsStr) -> Self {
        Self { kind: attr.kind, mode: attr.mode, owner: Some(attr.owner), device: attr.device, target }
    }

    /// A symlink of the process's own.
    pub fn symlink(target: &'a OsStr) -> Self {
        Self { target, ..Self::new(Kind::Symlink, 0o777) }
    }
}

/// What `statfs` reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    /// Bytes in all.
    pub total: u64,
    /// Bytes unused.
    pub free: u64,
    /// Bytes that an ordinary user may still use.
    pub available: u64,
    /// How many nodes there can be.
    pub nodes: u64,
    /// How many more.
    pub free_nodes: u64,
}
