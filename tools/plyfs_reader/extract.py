"""Copies a ply's tree to a new folder. It only ever creates entries, so it follows no symlink."""

import os
import stat
import tempfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .folder import at
from .messages import going_on, report, say
from .nodes import ACLS, PAGE, Damaged, File, Node

DEPTH_MAX = 10_000
CHUNK = 64 * PAGE


@contextmanager
def opened(path: bytes, flags: int) -> Iterator[int]:
    fd = os.open(path, flags | os.O_NOFOLLOW, 0o600)
    try:
        yield fd
    finally:
        os.close(fd)


def write(target: int, offset: int, data: bytes) -> None:
    """Leaves holes for the zeros at either end."""
    offset += len(data) - len(data.lstrip(b"\0"))
    data = data.strip(b"\0")
    while data:
        written = os.pwrite(target, data, offset)
        offset, data = offset + written, data[written:]


def copy_content(file: File, target: int) -> list[range]:
    """Writes all that can be read, and returns the ranges that are damaged."""
    damaged: list[range] = []

    def note(part: range) -> None:
        start = (
            damaged.pop().start
            if damaged and damaged[-1].stop >= part.start
            else part.start
        )
        damaged.append(range(start, part.stop))

    offset = 0
    while (offset := file.next_data(offset)) < file.size:
        end = min(offset + CHUNK, file.size)
        try:
            data = file.read(offset, end - offset)
        except Damaged as damage:
            start, end = (
                max(offset, damage.part.start),
                min(damage.part.stop, file.size),
            )
            data = file.read(offset, start - offset)
            note(range(start, end))
        for skip in range(0, len(data), 4 * PAGE):
            write(target, offset + skip, data[skip : skip + 4 * PAGE])
        offset = end
    os.ftruncate(target, file.size)
    if file.claimed > file.size:
        note(range(file.size, file.claimed))
    return damaged


class Extraction:
    def __init__(self, drops_privileges: bool) -> None:
        self.drops_privileges = drops_privileges
        # A folder with a further name of each file that has several, by node.
        self.links = b""
        self.linked: dict[Hashable, bytes] = {}

    def leaves_out(self, path: bytes, privilege: str) -> bool:
        if self.drops_privileges:
            name = os.fsdecode(path)
            say(f"note: {name}: left out {privilege}; --keep-privileges keeps it")
        return self.drops_privileges

    def copy_attributes(self, node: Node, target: bytes, path: bytes) -> None:
        info = node.info
        # A new owner clears capabilities and set-id bits, so it comes first.
        if os.geteuid() == 0:
            with going_on(path, "its owner"):
                os.lchown(target, info.uid, info.gid)
        keys: list[bytes] = []
        with going_on(path, "its extended attributes"):
            keys = node.xattr_keys()
        # An ACL may take away the right to set the others.
        for key in sorted(keys, key=lambda key: key in ACLS):
            with going_on(path, "an extended attribute"):
                name, value = node.xattr(key)
                if name != b"security.capability" or not self.leaves_out(
                    path, "a capability"
                ):
                    os.setxattr(target, name, value, follow_symlinks=False)
        with going_on(path, "its mode and times"):
            mode = stat.S_IMODE(info.mode)
            set_ids = 0 if stat.S_ISDIR(info.mode) else mode & 0o6000
            if set_ids and self.leaves_out(path, "a set-id bit"):
                mode ^= set_ids
            if not stat.S_ISLNK(info.mode):
                os.chmod(target, mode)
            os.utime(target, ns=(info.atime_ns, info.mtime_ns), follow_symlinks=False)

    def copy_directory(self, node: Node, target: bytes, path: bytes) -> None:
        if path.count(b"/") > DEPTH_MAX:
            raise ValueError(f"it lies more than {DEPTH_MAX} deep")
        with opened(target, os.O_DIRECTORY) as new:
            for name in node.names():
                with going_on(path + b"/" + name, "not extracted"):
                    if name in (b"", b".", b"..") or b"/" in name:
                        raise ValueError("no entry can have that name")
                    self.copy(node.child(name), at(new, name), path + b"/" + name)

    def copy(self, node: Node, target: bytes, path: bytes) -> None:
        mode, identity = node.info.mode, (node.info.store, node.info.serial)
        if identity in self.linked:
            os.link(self.linked[identity], target, follow_symlinks=False)
            return
        if stat.S_ISDIR(mode):
            os.mkdir(target, 0o700)
            self.copy_directory(node, target, path)
        elif stat.S_ISLNK(mode):
            os.symlink(node.target(), target)
        elif stat.S_ISREG(mode):
            file = node.open()
            with opened(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as new:
                for part in copy_content(file, new):
                    report(path, Damaged(part))
        else:
            is_device = stat.S_ISCHR(mode) or stat.S_ISBLK(mode)
            if is_device and self.leaves_out(path, "a device"):
                return
            os.mknod(target, stat.S_IFMT(mode) | 0o600, node.info.device)
        self.copy_attributes(node, target, path)
        if node.info.links > 1 and not stat.S_ISDIR(mode):
            with going_on(path, "its other names become copies"):
                first = b"%s/%d" % (self.links, len(self.linked))
                os.link(target, first, follow_symlinks=False)
                self.linked[identity] = first

    def run(self, root: Node, folder: Path) -> None:
        # New and private, so that nobody can have put a symlink in the way.
        folder.mkdir(0o700)
        target = bytes(folder.resolve())
        # A file's first name may be out of reach by the time of its second.
        with tempfile.TemporaryDirectory(dir=target) as self.links:
            self.copy_directory(root, target, b".")
        self.copy_attributes(root, target, b".")
