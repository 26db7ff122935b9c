"""The folder ply. It follows no symlink below its top."""

import errno
import os
import re
import stat
import tomllib
import weakref
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from .messages import FAILURES
from .nodes import PAGE, Damaged, File, Info, Node, Ply, absent

RESERVED = re.compile(
    rb"plyfs\.toml([^a-z0-9].*)?|\.plyfs(.*conflict.*)?|plyfs.*conflict.*\.toml",
    re.IGNORECASE | re.DOTALL,
)


def at(directory: int, name: bytes) -> bytes:
    """A short path to an entry at any depth, which no symlink above it can divert."""
    return b"/proc/self/fd/%d/%s" % (directory, name)


def open_for(owner: object, path: bytes, flags: int) -> int:
    """A descriptor that is closed when its owner goes."""
    # Without O_NONBLOCK, a FIFO in a file's place would hang the reader.
    fd = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
    weakref.finalize(owner, os.close, fd)
    return fd


class FolderFile(File):
    def __init__(self, path: bytes) -> None:
        self.fd = open_for(self, path, os.O_RDONLY)
        self.size = os.fstat(self.fd).st_size

    def read(self, offset: int, length: int) -> bytes:
        data, end = b"", min(offset + length, self.size)
        while (start := offset + len(data)) < end:
            try:
                more = os.pread(self.fd, end - start, start)
            except OSError as error:
                if error.errno != errno.EIO:
                    raise
                raise Damaged(range(start, start // PAGE * PAGE + PAGE)) from error
            if not more:
                raise ValueError("it has shrunk while it was read")
            data += more
        return data

    def next_data(self, offset: int) -> int:
        try:
            return os.lseek(self.fd, offset, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return max(offset, self.size)


class FolderNode(Node):
    def __init__(self, path: bytes, parent: "FolderNode | None" = None) -> None:
        # The path holds the parent's descriptor.
        self.path, self.parent = path, parent
        s = os.lstat(path)
        times = s.st_atime_ns, s.st_mtime_ns, s.st_ctime_ns
        owner = s.st_uid, s.st_gid
        self.info = Info(
            s.st_mode, *owner, s.st_rdev, *times, s.st_nlink, s.st_ino, s.st_dev
        )

    @cached_property
    def fd(self) -> int:
        return open_for(self, self.path, os.O_DIRECTORY)

    def names(self) -> list[bytes]:
        return sorted(map(os.fsencode, os.listdir(self.fd)))

    def child(self, name: bytes) -> Node:
        if name in (b"", b".", b"..") or b"/" in name:
            raise absent()
        return FolderNode(at(self.fd, name), self)

    def target(self) -> bytes:
        return os.readlink(self.path)

    def open(self) -> File:
        if not stat.S_ISREG(self.info.mode):
            raise ValueError("it is no regular file")
        return FolderFile(self.path)

    def xattr_keys(self) -> list[bytes]:
        try:
            names = map(os.fsencode, os.listxattr(self.path, follow_symlinks=False))
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:
                raise
            return []
        return [n for n in names if not n.startswith((b"security.selinux", b"btrfs."))]

    def xattr(self, key: bytes) -> tuple[bytes, bytes]:
        return key, os.getxattr(self.path, key, follow_symlinks=False)


class Top(FolderNode):
    """The top of a store, without plyfs's own files."""

    def __init__(self, path: Path, is_plain: bool) -> None:
        super().__init__(bytes(path.resolve(strict=True)))
        self.is_plain = is_plain

    def is_own(self, name: bytes) -> bool:
        is_toml = re.fullmatch(rb"plyfs.*\.toml", name, re.IGNORECASE | re.DOTALL)
        if is_toml and not self.is_plain:
            with suppress(*FAILURES, RecursionError):
                text = self.child(name).read_small(1 << 20).decode("utf-8-sig")
                if "stack" in tomllib.loads(text):
                    return True
        return bool(RESERVED.fullmatch(name))

    def names(self) -> list[bytes]:
        return [name for name in super().names() if not self.is_own(name)]


def open_folder(path: Path, is_plain: bool = False) -> Ply:
    """It `is_plain` if the stack stores names and contents as they are."""
    top = Top(path, is_plain)
    return Ply(top, lambda: top.walk([b".plyfs", b"plies"]))
