//! Between the plies' types and fuser's.

use std::time::UNIX_EPOCH;

use fuser::{FileAttr, FileType, INodeNo, StatxAttr, TimeOrNow};
use plyfs_core::{Attr, Errno, Kind, Owner, PAGE, Result, Time};
use rustix::fs::OFlags;

/// Programs size their buffers by it, and each write of one is a request.
const BLOCK_SIZE: u32 = 64 << 10;

const KINDS: [(Kind, FileType, u32); 7] = [
    (Kind::File, FileType::RegularFile, 0o100_000),
    (Kind::Directory, FileType::Directory, 0o040_000),
    (Kind::Symlink, FileType::Symlink, 0o120_000),
    (Kind::Fifo, FileType::NamedPipe, 0o010_000),
    (Kind::Socket, FileType::Socket, 0o140_000),
    (Kind::CharDevice, FileType::CharDevice, 0o020_000),
    (Kind::BlockDevice, FileType::BlockDevice, 0o060_000),
];

pub(crate) fn kind_of_mode(mode: u32) -> Result<Kind> {
    Ok(KINDS.iter().find(|row| row.2 == mode & 0o170_000).ok_or(Errno::INVAL)?.0)
}

pub(crate) fn file_attr(number: u64, attr: &Attr) -> FileAttr {
    FileAttr {
        ino: INodeNo(number),
        size: attr.size,
        blocks: attr.blocks,
        atime: attr.atime.into(),
        mtime: attr.mtime.into(),
        ctime: attr.ctime.into(),
        crtime: UNIX_EPOCH,
        kind: KINDS.iter().find(|row| row.0 == attr.kind).map_or(FileType::RegularFile, |row| row.1),
        perm: attr.mode as u16,
        nlink: attr.links,
        uid: attr.owner.uid,
        gid: attr.owner.gid,
        // The kernel's device numbers are the low half of the C library's.
        rdev: attr.device as u32,
        blksize: if attr.kind == Kind::File { BLOCK_SIZE } else { PAGE as u32 },
        flags: 0,
    }
}

pub(crate) fn statx_attr(number: u64, attr: &Attr) -> StatxAttr {
    StatxAttr { btime: attr.btime.map(Into::into), ..file_attr(number, attr).into() }
}

pub(crate) fn open_flags(flags: i32) -> OFlags {
    OFlags::from_bits_retain(flags.cast_unsigned())
}

/// Attributes for a reply in which the kernel ignores all but the number and the kind.
pub(crate) fn blank_attr(number: u64, kind: Kind) -> FileAttr {
    let (never, owner) = (Time::default(), Owner { uid: 0, gid: 0 });
    let attr = Attr {
        serial: 0,
        kind,
        mode: 0,
        links: 0,
        owner,
        device: 0,
        size: 0,
        blocks: 0,
        atime: never,
        mtime: never,
        ctime: never,
        btime: None,
    };
    file_attr(number, &attr)
}

pub(crate) fn time(time: TimeOrNow) -> Time {
    match time {
        TimeOrNow::SpecificTime(time) => time.into(),
        TimeOrNow::Now => Time::NOW,
    }
}
