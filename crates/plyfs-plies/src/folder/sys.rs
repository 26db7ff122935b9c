//! Thin wrappers of system calls. Most take an `O_PATH` descriptor, which `/proc` turns back into a path.

use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd, OwnedFd};

use libc::c_long;
use linux_raw_sys::general::{__NR_getxattrat, xattr_args};
use plyfs_core::{Attr, Errno, Kind, Owner, SetAttr, Time};
use rustix::fs::{
    self, AtFlags, FileType, Gid, Mode, OFlags, StatxFlags, StatxTimestamp, Timespec, Timestamps, Uid,
};
use rustix::io::{pwrite, retry_on_intr};
use rustix::path::Arg;

type Result<T> = std::result::Result<T, Errno>;

const FUSE: u32 = 0x6573_5546;
const BTRFS: u32 = 0x9123_683e;

/// A device and an inode number.
pub(super) type Identity = (u64, u64);

#[derive(Clone, Copy)]
pub(super) struct Stat {
    pub(super) identity: Identity,
    pub(super) attr: Attr,
}

const KINDS: [(Kind, FileType); 7] = [
    (Kind::File, FileType::RegularFile),
    (Kind::Directory, FileType::Directory),
    (Kind::Symlink, FileType::Symlink),
    (Kind::Fifo, FileType::Fifo),
    (Kind::Socket, FileType::Socket),
    (Kind::CharDevice, FileType::CharacterDevice),
    (Kind::BlockDevice, FileType::BlockDevice),
];

pub(super) fn kind(file_type: FileType) -> Option<Kind> {
    KINDS.iter().find(|pair| pair.1 == file_type).map(|pair| pair.0)
}

pub(super) fn file_type(kind: Kind) -> FileType {
    KINDS.iter().find(|pair| pair.0 == kind).map_or(FileType::Unknown, |pair| pair.1)
}

/// The entry `name` of the directory `fd`, or `fd` itself if the name is empty.
pub(super) fn stat(fd: impl AsFd, name: impl Arg) -> Result<Stat> {
    stat_with(fd, name, AtFlags::empty())
}

/// The same, from the file system itself and not from the kernel's cache.
pub(super) fn stat_afresh(fd: impl AsFd, name: impl Arg) -> Result<Stat> {
    stat_with(fd, name, AtFlags::STATX_FORCE_SYNC)
}

/// Asks no server.
pub(super) fn cached_identity(fd: &OwnedFd) -> Result<Identity> {
    stat_with(fd, "", AtFlags::STATX_DONT_SYNC).map(|stat| stat.identity)
}

fn stat_with(fd: impl AsFd, name: impl Arg, flags: AtFlags) -> Result<Stat> {
    let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
    let stat = fs::statx(fd, name, flags | AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH, wanted)?;
    let time = |time: StatxTimestamp| Time { seconds: time.tv_sec, nanos: time.tv_nsec.min(999_999_999) };
    let attr = Attr {
        serial: stat.stx_ino,
        kind: kind(FileType::from_raw_mode(stat.stx_mode.into())).ok_or(Errno::IO)?,
        mode: u32::from(stat.stx_mode) & 0o7777,
        links: stat.stx_nlink,
        owner: Owner { uid: stat.stx_uid, gid: stat.stx_gid },
        device: fs::makedev(stat.stx_rdev_major, stat.stx_rdev_minor),
        size: stat.stx_size,
        blocks: stat.stx_blocks,
        atime: time(stat.stx_atime),
        mtime: time(stat.stx_mtime),
        ctime: time(stat.stx_ctime),
        btime: (stat.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| time(stat.stx_btime)),
    };
    Ok(Stat { identity: (fs::makedev(stat.stx_dev_major, stat.stx_dev_minor), stat.stx_ino), attr })
}

pub(super) fn open_at(directory: &OwnedFd, name: impl Arg, flags: OFlags, mode: u32) -> Result<OwnedFd> {
    fs::openat(directory, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::from_raw_mode(mode))
}

pub(super) fn write_all_at(fd: &OwnedFd, offset: u64, data: &[u8]) -> Result<()> {
    let mut done = 0;
    while done < data.len() {
        match retry_on_intr(|| pwrite(fd, &data[done..], offset + done as u64))? {
            0 => return Err(Errno::IO),
            len => done += len,
        }
    }
    Ok(())
}

/// Makes the kernel ask again what is under a name. This rename always fails, but only after such a lookup.
pub(super) fn look_up_afresh(directory: &OwnedFd, name: &OsStr) {
    let _ = fs::renameat_with(directory, name, directory, name, fs::RenameFlags::NOREPLACE);
}

pub(super) fn make_special(
    directory: &OwnedFd,
    name: &OsStr,
    kind: Kind,
    mode: Mode,
    device: u64,
) -> Result<()> {
    let empty_file = |stat: Stat| stat.attr.kind == Kind::File && stat.attr.size == 0;
    match fs::mknodat(directory, name, file_type(kind), mode, device) {
        // exfat-fuse makes a regular file instead, and the kernel refuses its reply.
        Err(Errno::IO) if stat(directory, name).is_ok_and(empty_file) => {
            fs::unlinkat(directory, name, AtFlags::empty()).and(Err(Errno::OPNOTSUPP))
        }
        done => done,
    }
}

/// A path that leads to the very node that `fd` is, even a symlink or an unlinked file.
pub(super) fn path_of(fd: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", fd.as_raw_fd())
}

pub(super) fn reopen(fd: &OwnedFd, flags: OFlags) -> Result<OwnedFd> {
    fs::open(path_of(fd), flags | OFlags::CLOEXEC, Mode::empty())
}

/// Tries `direct`, which an `O_PATH` descriptor refuses, and then `by_path`.
pub(super) fn either<T>(
    fd: &OwnedFd,
    direct: Result<T>,
    by_path: impl FnOnce(&str) -> Result<T>,
) -> Result<T> {
    match direct {
        Err(Errno::BADF) => by_path(&path_of(fd)),
        done => done,
    }
}

pub(super) fn chmod(fd: &OwnedFd, mode: u32) -> Result<()> {
    let mode = Mode::from_raw_mode(mode);
    either(fd, fs::fchmod(fd, mode), |path| fs::chmod(path, mode))
}

pub(super) fn apply(fd: &OwnedFd, change: &SetAttr) -> Result<()> {
    if change.uid.is_some() || change.gid.is_some() {
        let (uid, gid) = (change.uid.map(Uid::from_raw_unchecked), change.gid.map(Gid::from_raw_unchecked));
        fs::chownat(fd, "", uid, gid, AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW)?;
    }
    if let Some(mode) = change.mode {
        chmod(fd, mode)?;
    }
    if change.atime.is_some() || change.mtime.is_some() {
        let spec = |time| match time {
            None => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
            Some(Time::NOW) => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW },
            Some(Time { seconds, nanos }) => Timespec { tv_sec: seconds, tv_nsec: nanos as _ },
        };
        let times = Timestamps { last_access: spec(change.atime), last_modification: spec(change.mtime) };
        fs::utimensat(fd, "", &times, AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}

/// An extended attribute of an entry, which may be a symlink. Linux before 6.13 has no such call.
#[expect(unsafe_code, reason = "rustix has no getxattrat")]
pub(super) fn xattr_at(directory: &OwnedFd, entry: &OsStr, name: &OsStr, value: &mut [u8]) -> Result<usize> {
    let size = value.len().try_into().unwrap_or(u32::MAX);
    let buffer = xattr_args { value: value.as_mut_ptr().expose_provenance() as u64, size, flags: 0 };
    let (number, fd, flags) =
        (__NR_getxattrat as c_long, directory.as_raw_fd() as c_long, libc::AT_SYMLINK_NOFOLLOW as c_long);
    entry.into_with_c_str(|entry| {
        name.into_with_c_str(|name| {
            // SAFETY: both strings end in a zero, and `buffer` gives the place and the length of `value`.
            let len = unsafe {
                libc::syscall(
                    number,
                    fd,
                    entry.as_ptr(),
                    flags,
                    name.as_ptr(),
                    &raw const buffer,
                    size_of_val(&buffer),
                )
            };
            usize::try_from(len).map_err(|_| last_error())
        })
    })
}

fn last_error() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}

/// Reads a value of unknown length through `call`, which reports `ERANGE` if its buffer is too short.
pub(super) fn sized(call: impl Fn(&mut [u8]) -> Result<usize>) -> Result<Vec<u8>> {
    let read = |buffer: &mut [u8]| call(buffer).map(|len| buffer[..len].to_vec());
    match read(&mut [0; 256]) {
        Err(Errno::RANGE) => read(&mut vec![0; 1 << 16]),
        done => done,
    }
}

/// Whether a descriptor keeps an unlinked node usable and unseen. Network file systems instead leave a
/// placeholder that blocks `rmdir`, and FUSE daemons tend to forget the node.
pub(super) fn keeps_unlinked_nodes(fd: &OwnedFd) -> Result<bool> {
    const NFS_FUSE_SMB2_CIFS: [u32; 4] = [0x6969, FUSE, 0xfe53_4d42, 0xff53_4d42];
    Ok(!NFS_FUSE_SMB2_CIFS.contains(&(fs::fstatfs(fd)?.f_type as u32)))
}

pub(super) fn is_fuse(fd: &OwnedFd) -> Result<bool> {
    Ok(fs::fstatfs(fd)?.f_type as u32 == FUSE)
}

pub(super) fn lacks_xattrs(fd: &OwnedFd) -> bool {
    fs::listxattr(path_of(fd), &mut [0u8; 0]) == Err(Errno::OPNOTSUPP)
}

pub(super) fn is_btrfs(fd: &OwnedFd) -> Result<bool> {
    Ok(fs::fstatfs(fd)?.f_type as u32 == BTRFS)
}

/// Whether the file system is known to be on this machine, and so to refuse a write at once rather than at `close`.
pub fn is_local(fd: &OwnedFd) -> Result<bool> {
    const LOCAL: [u32; 9] = [
        BTRFS,
        0xef53,      // ext2, ext3 and ext4
        0x5846_5342, // XFS
        0xf2f5_2010, // F2FS
        0x2fc1_2fc1, // ZFS
        0xca45_1a4e, // bcachefs
        0x0102_1994, // tmpfs
        0x4d44,      // FAT
        0x2011_bab0, // exFAT
    ];
    Ok(LOCAL.contains(&(fs::fstatfs(fd)?.f_type as u32)))
}

/// Stops reads through `fd` from moving the atime. Only the owner and root may, and others do without.
pub(super) fn keep_atime(fd: &OwnedFd) {
    let _ = fs::fcntl_setfl(fd, OFlags::NOATIME);
}

/// Moves the atime of an open file as the mount's options say. Only a read does that and leaves the ctime.
pub(super) fn mark_read(fd: &OwnedFd) -> Result<()> {
    fs::fcntl_setfl(fd, OFlags::empty())?;
    let read = rustix::io::pread(fd, &mut [0], 0);
    keep_atime(fd);
    read.map(drop)
}

/// Hears what the file system has to say at `close`, and leaves `fd` open.
#[expect(unsafe_code, reason = "dropping a descriptor discards the result of close")]
pub(super) fn close_duplicate(fd: &OwnedFd) -> Result<()> {
    let duplicate = rustix::io::fcntl_dupfd_cloexec(fd, 0)?.into_raw_fd();
    // SAFETY: the duplicate is open, and nothing else owns it.
    if unsafe { libc::close(duplicate) } == 0 {
        return Ok(());
    }
    Err(last_error())
}

/// Starts writing a range to the disk, without waiting for it.
#[expect(unsafe_code, reason = "rustix has no sync_file_range")]
pub(super) fn start_writeback(fd: &OwnedFd, offset: u64, len: u64) {
    // SAFETY: the call takes no pointer, and the descriptor is open. It is a hint, so its result is of no use.
    unsafe { libc::sync_file_range(fd.as_raw_fd(), offset as _, len as _, libc::SYNC_FILE_RANGE_WRITE) };
}

/// A number that no other mount has, in this boot or another. Before Linux 6.8 there is none.
pub(super) fn mount_identity(fd: &OwnedFd) -> Option<u64> {
    const MNT_ID_UNIQUE: StatxFlags = StatxFlags::from_bits_retain(libc::STATX_MNT_ID_UNIQUE);
    let stat = fs::statx(fd, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, MNT_ID_UNIQUE).ok()?;
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").ok()?;
    (stat.stx_mask & MNT_ID_UNIQUE.bits() != 0)
        .then(|| xxhash_rust::xxh3::xxh3_64_with_seed(&boot, stat.stx_mnt_id))
}
