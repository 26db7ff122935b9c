//! Unpacks each of the kernel's requests for the [`Server`], and packs the reply.
//!
//! Each takes its turn first, so that all else is dropped before the thread can be parked. Those that may wait for
//! a store go through the [`waits`](crate::waits). A change of names does not, since nothing could keep its order.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use fuser::{
    BsdFileFlags, FileAttr, FileHandle, Filesystem, Generation, INodeNo, IoctlFlags, KernelConfig, LockOwner,
    OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectoryPlus, ReplyEmpty,
    ReplyEntry, ReplyIoctl, ReplyLseek, ReplyOpen, ReplyStatfs, ReplyStatx, ReplyWrite, ReplyXattr, Request,
    StatxMask, TimeOrNow, WriteFlags,
};
use plyfs_core::threads::at_usual_priority;
use plyfs_core::{Attr, Errno, Error, Kind, NAME_MAX, NewNode, PAGE, Pages, Rename, Result, Seek, SetAttr};
use rustix::fs::OFlags;

use crate::attributes::Change;
use crate::convert::{self, file_attr, open_flags, statx_attr};
use crate::directories::Wanted;
use crate::files::Opened;
use crate::inodes::ROOT;
use crate::scheduler::{Turn, Work};
use crate::server::{Server, TTL};
use crate::waits::{Call, Deed};
use crate::writes::Write;

const SEEK_DATA: i32 = 3;

pub(crate) struct Requests(pub(crate) Arc<Server>);

/// Sends `$result` to the kernel: its error, or its value through `$ok`.
macro_rules! answer {
    ($server:expr, $inode:expr, $reply:ident, $result:expr, |$value:pat_param| $ok:expr) => {{
        $server.monitor.touch();
        match $result {
            Ok($value) => $ok,
            Err(error) => $reply.error(errno(&$server, $inode, &error)),
        }
    }};
}

/// Gives the reply and the result of `$work`, or returns if the caller has been let go. Then `$undo` has had the result.
macro_rules! serve {
    ($server:expr, $call:expr, $reply:expr, $work:expr) => {
        serve!($server, $call, $reply, $work, drop)
    };
    ($server:expr, $call:expr, $reply:expr, $work:expr, $undo:expr) => {
        match $server.waits.serve($call, $reply, || $work, $undo) {
            Some(served) => served,
            None => return,
        }
    };
}

fn call(request: &Request, inode: INodeNo, deed: Deed) -> Call {
    let (id, caller) = (request.request_id().0, request.pid());
    Call { id, caller, inode: inode.0, deed, is_repeatable: deed == Deed::Sync }
}

fn errno(server: &Server, inode: INodeNo, error: &Error) -> fuser::Errno {
    server.monitor.report(inode.0, error);
    // From a store this means that it lacks one feature. The kernel would never send the request again,
    // and would take every later open or fsync for a success.
    let errno = if error.is(Errno::NOSYS) { Errno::OPNOTSUPP } else { error.errno() };
    fuser::Errno::from_i32(errno.raw_os_error())
}

impl Requests {
    fn turn(&self, request: &Request, work: Work) -> Turn<'_> {
        // The kernel's own requests have 0.
        self.0.scheduler.begin(Some(request.pid()).filter(|&caller| caller != 0), work)
    }

    fn done(&self, inode: INodeNo, reply: ReplyEmpty, result: Result<()>) {
        answer!(self.0, inode, reply, result, |()| reply.ok());
    }

    fn entry(&self, inode: INodeNo, reply: ReplyEntry, result: Result<FileAttr>) {
        answer!(self.0, inode, reply, result, |attr| reply.entry(&TTL, &attr, Generation(0)));
    }

    fn attr(&self, inode: INodeNo, reply: ReplyAttr, result: Result<Attr>) {
        answer!(self.0, inode, reply, result, |attr| reply.attr(&TTL, &file_attr(inode.0, &attr)));
    }

    fn sized(&self, inode: INodeNo, reply: ReplyXattr, room: u32, result: Result<Vec<u8>>) {
        answer!(self.0, inode, reply, result, |value| match room as usize {
            0 => reply.size(value.len() as u32),
            room if room < value.len() => reply.error(fuser::Errno::ERANGE),
            _ => reply.data(&value),
        });
    }

    fn create_file(
        &self,
        parent: INodeNo,
        name: Option<&OsStr>,
        wanted: &Wanted,
        flags: i32,
        reply: ReplyCreate,
    ) {
        let made = self
            .0
            .new_node(parent.0, Kind::File, wanted)
            .and_then(|new| self.0.create(parent.0, name, &new, open_flags(flags)));
        answer!(self.0, parent, reply, made, |(attr, (handle, how))| {
            reply.created(&TTL, &attr, Generation(0), handle, how);
        });
    }
}

impl Filesystem for Requests {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        self.0.negotiate(config)
    }

    fn destroy(&self) {
        self.0.close_all();
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let _turn = self.turn(request, Work::Quick);
        let forget = |found: Result<FileAttr>| drop(found.map(|attr| self.0.inodes.forget(attr.ino.0, 1)));
        let (reply, found) =
            serve!(self.0, call(request, parent, Deed::Look), reply, self.0.lookup(parent.0, name), forget);
        self.entry(parent, reply, found);
    }

    fn forget(&self, request: &Request, inode: INodeNo, count: u64) {
        let _turn = self.turn(request, Work::Quick);
        if let Some(inode) = self.0.inodes.forget(inode.0, count) {
            self.0.reaper.add(inode);
        }
    }

    fn batch_forget(&self, request: &Request, inodes: &[fuser::Forget]) {
        let _turn = self.turn(request, Work::Quick);
        inodes.iter().for_each(|inode| drop(self.0.inodes.forget(inode.ino().0, inode.nlookup())));
    }

    fn getattr(&self, request: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let _turn = self.turn(request, Work::Quick);
        let (reply, attr) = serve!(self.0, call(request, inode, Deed::Look), reply, self.0.attr(inode.0));
        self.attr(inode, reply, attr);
    }

    fn statx(
        &self,
        request: &Request,
        inode: INodeNo,
        _: Option<FileHandle>,
        _: u32,
        _: StatxMask,
        reply: ReplyStatx,
    ) {
        let _turn = self.turn(request, Work::Quick);
        let (reply, attr) = serve!(self.0, call(request, inode, Deed::Look), reply, self.0.attr(inode.0));
        answer!(self.0, inode, reply, attr, |attr| reply.statx(&TTL, &statx_attr(inode.0, &attr)));
    }

    fn setattr(
        &self,
        request: &Request,
        inode: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        atime: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        _: Option<SystemTime>,
        handle: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        unprivileged: bool,
        reply: ReplyAttr,
    ) {
        let _turn = self.turn(request, Work::Quick);
        let (atime, mtime) = (atime.map(convert::time), mtime.map(convert::time));
        let attr = SetAttr { mode: mode.map(|mode| mode & 0o7777), uid, gid, atime, mtime };
        // An empty request is how the kernel asks for this before a write, and for `chown(-1, -1)`.
        // A real change of owner has the store drop the bits.
        let drop_set_ids = if size.is_some() { unprivileged } else { attr == SetAttr::default() };
        let change = Change { attr, size, handle: handle.map(|handle| handle.0), drop_set_ids };
        let (call, disown) = (call(request, inode, Deed::Change), |_| self.0.disown(inode.0));
        let (reply, attr) = serve!(self.0, call, reply, self.0.set_attr(inode.0, &change), disown);
        self.attr(inode, reply, attr);
    }

    fn readlink(&self, request: &Request, inode: INodeNo, reply: ReplyData) {
        let _turn = self.turn(request, Work::Quick);
        let target = self
            .0
            .inodes
            .get(inode.0)
            .and_then(|inode| inode.node.read_link().inspect(|_| self.0.mark_read_if_due(&inode)));
        answer!(self.0, inode, reply, target, |target| reply.data(target.as_encoded_bytes()));
    }

    fn mknod(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        device: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        let _turn = self.turn(request, Work::Quick);
        let new = convert::kind_of_mode(mode)
            .and_then(|kind| self.0.new_node(parent.0, kind, &Wanted { mode, umask, owner }));
        self.entry(
            parent,
            reply,
            new.and_then(|new| self.0.make(parent.0, name, &NewNode { device: device.into(), ..new })),
        );
    }

    fn mkdir(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        let _turn = self.turn(request, Work::Quick);
        let new = self.0.new_node(parent.0, Kind::Directory, &Wanted { mode, umask, owner });
        self.entry(parent, reply, new.and_then(|new| self.0.make(parent.0, name, &new)));
    }

    fn symlink(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        let _turn = self.turn(request, Work::Quick);
        let new = self.0.new_node(parent.0, Kind::Symlink, &Wanted { mode: 0o777, umask: 0, owner });
        let target = target.as_os_str();
        self.entry(
            parent,
            reply,
            new.and_then(|new| self.0.make(parent.0, name, &NewNode { target, ..new })),
        );
    }

    fn link(&self, request: &Request, inode: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let _turn = self.turn(request, Work::Quick);
        self.entry(inode, reply, self.0.link(inode.0, parent.0, name));
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _turn = self.turn(request, Work::Quick);
        self.done(parent, reply, self.0.unlink(parent.0, name));
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _turn = self.turn(request, Work::Quick);
        self.done(parent, reply, self.0.rmdir(parent.0, name));
    }

    fn rename(
        &self,
        request: &Request,
        from: INodeNo,
        name: &OsStr,
        to: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        whiteout: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let _turn = self.turn(request, Work::Quick);
        let how = match flags - RenameFlags::RENAME_WHITEOUT {
            RenameFlags::RENAME_NOREPLACE => Rename::NoReplace,
            RenameFlags::RENAME_EXCHANGE => Rename::Exchange,
            rest if rest.is_empty() => Rename::Replace,
            _ => return reply.error(fuser::Errno::EINVAL),
        };
        self.done(from, reply, self.0.rename((from.0, name), (to.0, new_name), how, whiteout));
    }

    fn create(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        let _turn = self.turn(request, Work::Quick);
        self.create_file(parent, Some(name), &Wanted { mode, umask, owner }, flags, reply);
    }

    fn tmpfile(
        &self,
        request: &Request,
        parent: INodeNo,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        let _turn = self.turn(request, Work::Quick);
        self.create_file(parent, None, &Wanted { mode, umask, owner }, flags, reply);
    }

    fn open(&self, request: &Request, inode: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let _turn = self.turn(request, Work::Quick);
        let release = |opened: Result<Opened>| {
            opened.into_iter().for_each(|(handle, _)| self.0.release(handle.0));
            // The kernel has not heard whether to keep its pages.
            self.0.disown(inode.0);
        };
        let call = call(request, inode, Deed::Look);
        let (reply, opened) = serve!(self.0, call, reply, self.0.open(inode.0, open_flags(flags.0)), release);
        answer!(self.0, inode, reply, opened, |(handle, how)| reply.opened(handle, how));
    }

    fn read(
        &self,
        request: &Request,
        inode: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        flags: OpenFlags,
        owner: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let _turn = self.turn(request, Work::moving(inode.0, size as usize));
        let mut buffer = Pages::new(size as usize);
        // Only a direct read has an owner. Any other may be for a mapping, where an error raises SIGBUS.
        let call = Call { is_repeatable: owner.is_some(), ..call(request, inode, Deed::Read) };
        let (reply, read) =
            serve!(self.0, call, reply, self.0.read(handle.0, offset, &mut buffer, open_flags(flags.0)));
        answer!(self.0, inode, reply, read, |len| reply.data(&buffer[..len]));
    }

    fn write(
        &self,
        request: &Request,
        inode: INodeNo,
        handle: FileHandle,
        offset: u64,
        data: &[u8],
        how: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let _turn = self.turn(request, Work::moving(inode.0, data.len()));
        let write = Write { offset, data, how, flags: open_flags(flags.0) };
        let call = Call {
            // Nobody would send the pages of a mapping again.
            caller: if how.contains(WriteFlags::FUSE_WRITE_CACHE) { 0 } else { request.pid() },
            is_repeatable: !write.flags.contains(OFlags::APPEND),
            ..call(request, inode, Deed::Change)
        };
        let undo = |written| {
            self.0.keep_untold(handle.0, written);
            self.0.disown(inode.0);
        };
        let (reply, written) = serve!(self.0, call, reply, self.0.write(handle.0, &write), undo);
        answer!(self.0, inode, reply, written, |len| reply.written(len as u32));
    }

    fn flush(&self, request: &Request, inode: INodeNo, handle: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        let _turn = self.turn(request, Work::Quick);
        let (reply, flushed) =
            serve!(self.0, call(request, inode, Deed::Look), reply, self.0.flush(handle.0));
        self.done(inode, reply, flushed);
    }

    fn release(
        &self,
        request: &Request,
        inode: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        let _turn = self.turn(request, Work::Quick);
        self.0.release(handle.0);
        self.done(inode, reply, Ok(()));
    }

    fn fsync(
        &self,
        request: &Request,
        inode: INodeNo,
        handle: FileHandle,
        data_only: bool,
        reply: ReplyEmpty,
    ) {
        let _turn = self.turn(request, Work::Long);
        let (call, keep) = (call(request, inode, Deed::Sync), |synced| self.0.keep_untold(handle.0, synced));
        let (reply, synced) =
            serve!(self.0, call, reply, at_usual_priority(|| self.0.sync(handle.0, !data_only)), keep);
        self.done(inode, reply, synced);
    }

    fn syncfs(&self, request: &Request, inode: INodeNo, reply: ReplyEmpty) {
        let _turn = self.turn(request, Work::Long);
        // Not counted as use, since `sync` reaches every mount.
        self.0.reaper.finish();
        let call = call(request, inode, Deed::Sync);
        let (reply, settled) = serve!(self.0, call, reply, at_usual_priority(|| self.0.ply.settle()));
        match settled {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(errno(&self.0, inode, &error)),
        }
    }

    fn ioctl(
        &self,
        request: &Request,
        inode: INodeNo,
        _: FileHandle,
        _: IoctlFlags,
        command: u32,
        argument: &[u8],
        room: u32,
        reply: ReplyIoctl,
    ) {
        let _turn = self.turn(request, Work::Quick);
        let result = self.0.ioctl(inode.0, command, argument, request.uid() == Some(0));
        answer!(self.0, inode, reply, result, |bytes| reply
            .ioctl(0, &bytes[..bytes.len().min(room as usize)]));
    }

    fn fallocate(
        &self,
        request: &Request,
        inode: INodeNo,
        handle: FileHandle,
        offset: u64,
        len: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let _turn = self.turn(request, Work::Long);
        let allocate = || self.0.with_room(|| self.0.fallocate(handle.0, offset, len, mode));
        let (call, disown) = (call(request, inode, Deed::Change), |_| self.0.disown(inode.0));
        let (reply, allocated) = serve!(self.0, call, reply, at_usual_priority(allocate), disown);
        self.done(inode, reply, allocated);
    }

    fn lseek(
        &self,
        request: &Request,
        inode: INodeNo,
        handle: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        let _turn = self.turn(request, Work::Quick);
        let what = if whence == SEEK_DATA { Seek::Data } else { Seek::Hole };
        answer!(self.0, inode, reply, self.0.seek(handle.0, offset, what), |found| reply.offset(found));
    }

    fn opendir(&self, request: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let _turn = self.turn(request, Work::Quick);
        // The kernel stops asking, and caches listings.
        reply.error(fuser::Errno::ENOSYS);
    }

    fn readdirplus(
        &self,
        request: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let _turn = self.turn(request, Work::Quick);
        answer!(self.0, inode, reply, self.0.list(inode.0, offset, &mut reply), |()| reply.ok());
    }

    fn fsyncdir(&self, request: &Request, inode: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        let _turn = self.turn(request, Work::Long);
        let sync = || self.0.inodes.get(inode.0)?.node.sync_entries();
        let (reply, synced) =
            serve!(self.0, call(request, inode, Deed::Sync), reply, at_usual_priority(sync));
        self.done(inode, reply, synced);
    }

    fn statfs(&self, request: &Request, inode: INodeNo, reply: ReplyStatfs) {
        let _turn = self.turn(request, Work::Quick);
        self.0.reaper.finish();
        match self.0.inodes.get(ROOT).and_then(|root| root.node.space()) {
            Ok(space) => {
                let [total, free, available] =
                    [space.total, space.free, space.available].map(|bytes| bytes / PAGE as u64);
                reply.statfs(
                    total,
                    free,
                    available,
                    space.nodes,
                    space.free_nodes,
                    PAGE as u32,
                    NAME_MAX as u32,
                    PAGE as u32,
                );
            }
            Err(error) => reply.error(errno(&self.0, inode, &error)),
        }
    }

    fn getxattr(&self, request: &Request, inode: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        let _turn = self.turn(request, Work::Quick);
        self.sized(inode, reply, room, self.0.xattr(inode.0, name));
    }

    fn listxattr(&self, request: &Request, inode: INodeNo, room: u32, reply: ReplyXattr) {
        let _turn = self.turn(request, Work::Quick);
        self.sized(inode, reply, room, self.0.list_xattrs(inode.0, request.uid() == Some(0)));
    }

    fn setxattr(
        &self,
        request: &Request,
        inode: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        let _turn = self.turn(request, Work::Quick);
        self.done(inode, reply, self.0.with_room(|| self.0.set_xattr(request, inode.0, name, value, flags)));
    }

    fn removexattr(&self, request: &Request, inode: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _turn = self.turn(request, Work::Quick);
        self.done(inode, reply, self.0.remove_xattr(inode.0, name));
    }
}
