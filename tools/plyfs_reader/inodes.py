"""The nodes of a tree in an object store, and what their extents hold."""

import stat
from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from .group import Label
from .nodes import Damaged, File, Info, Node, Ply, absent
from .vault import PACK, PAYLOAD, Vault
from .wire import Wire, decompress

TOP, PRIVATE = 1, 2
KINDS = [
    stat.S_IFREG,
    stat.S_IFDIR,
    stat.S_IFLNK,
    stat.S_IFIFO,
    stat.S_IFSOCK,
    stat.S_IFCHR,
    stat.S_IFBLK,
]


class Meta(NamedTuple):
    kind: int = stat.S_IFDIR
    mode: int = 0o700
    uid: int = 0
    gid: int = 0
    device: int = 0
    size: int = 0
    atime_ns: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0

    @staticmethod
    def read(wire: Wire) -> "Meta":
        kind, mode, _links, uid, gid, device, size = wire.numbers(7)
        if kind >= len(KINDS):
            raise ValueError("a node is of an unknown kind")
        times = wire.time_ns(), wire.time_ns(), wire.time_ns()
        return Meta(KINDS[kind], mode & 0o7777, uid, gid, device, size, *times)


class Extent(NamedTuple):
    offset: int
    pack: int
    at: int
    packed: int
    skip: int
    length: int

    @property
    def end(self) -> int:
        return self.offset + self.length

    def within(self, start: int, end: int) -> "Extent":
        """Its part in a range that it overlaps."""
        start, end = max(start, self.offset), min(end, self.end)
        part, cut = self._replace(offset=start, length=end - start), start - self.offset
        if self.packed:
            return part._replace(skip=self.skip + cut)
        return part._replace(at=self.at + cut)


@dataclass
class Inode:
    meta: Meta = field(default_factory=Meta)
    target: bytes = b""
    xattrs: dict[bytes, bytes] = field(default_factory=dict)
    # In order, and none overlaps another.
    extents: list[Extent] = field(default_factory=list)

    def touching(self, start: int, end: int) -> slice:
        return slice(
            bisect_right(self.extents, start, key=lambda extent: extent.end),
            bisect_left(self.extents, end, key=lambda extent: extent.offset),
        )

    def cover(self, start: int, end: int, *new: Extent) -> None:
        """Makes a range a hole, or the new extent."""
        if start < end:
            where = self.touching(start, end)
            old = self.extents[where]
            before = [e.within(0, start) for e in old[:1] if e.offset < start]
            after = [e.within(end, e.end) for e in old[-1:] if e.end > end]
            self.extents[where] = [*before, *new, *after]

    def read_hole(self, wire: Wire) -> None:
        self.cover(wire.number(), wire.number())

    def read_extent(self, wire: Wire) -> None:
        extent = Extent(*wire.numbers(6))
        self.cover(extent.offset, extent.end, extent)


class Tree:
    def __init__(self, vault: Vault) -> None:
        self.vault = vault
        self.inodes: dict[int, Inode] = {}
        # The nodes in each directory, by name.
        self.entries: dict[int, dict[bytes, int]] = {}
        self.links: Counter[int] = Counter()
        # The id of each pack, and the payloads that commits carry, by number.
        self.packs: dict[int, int] = {}
        self.carried: dict[int, bytes] = {}
        self.unpacked = lru_cache(maxsize=16)(self.unpack)

    def ply(self) -> Ply:
        self.links.update(
            node for names in self.entries.values() for node in names.values()
        )
        return Ply(ObjectNode(self, TOP), lambda: ObjectNode(self, PRIVATE))

    def payload(self, pack: int, at: int, length: int) -> bytes:
        """Damage is given as offsets in the payload."""
        if pack in self.carried and at + length <= len(self.carried[pack]):
            return self.carried[pack][at : at + length]
        frames = []
        for index in range(at // PAYLOAD, (at + length - 1) // PAYLOAD + 1):
            frame = self.vault.frame(Label(PACK, self.packs.get(pack, 0), pack), index)
            if frame is None:
                raise Damaged(range(index * PAYLOAD, (index + 1) * PAYLOAD))
            frames.append(frame)
        return b"".join(frames)[at % PAYLOAD :][:length]

    def unpack(self, pack: int, at: int, packed: int) -> bytes:
        return decompress(self.payload(pack, at, packed), 64 << 10)

    def content(self, extent: Extent) -> bytes:
        lost = range(extent.offset, extent.end)
        try:
            if not extent.packed:
                return self.payload(extent.pack, extent.at, extent.length)
            data = self.unpacked(extent.pack, extent.at, extent.packed)[extent.skip :]
            if len(data) >= extent.length:
                return data[: extent.length]
        except Damaged as damage:
            if not extent.packed:
                start, stop = (
                    damage.part.start - extent.at,
                    damage.part.stop - extent.at,
                )
                lost = lost[max(0, start) : stop]
        raise Damaged(lost)


class ObjectFile(File):
    def __init__(self, tree: Tree, inode: Inode) -> None:
        self.tree, self.inode, self.size = tree, inode, inode.meta.size

    def read(self, offset: int, length: int) -> bytes:
        end = min(offset + length, self.size)
        if offset >= end:
            return b""
        data = bytearray(end - offset)
        for extent in self.inode.extents[self.inode.touching(offset, end)]:
            part = extent.within(offset, end)
            data[part.offset - offset : part.end - offset] = self.tree.content(part)
        return bytes(data)

    def next_data(self, offset: int) -> int:
        first = self.inode.touching(offset, offset).start
        starts = [extent.offset for extent in self.inode.extents[first : first + 1]]
        return max(offset, min([self.size, *starts]))


class ObjectNode(Node):
    def __init__(self, tree: Tree, node: int) -> None:
        if node not in tree.inodes:
            raise absent()
        self.tree, self.inode, self.entries = (
            tree,
            tree.inodes[node],
            tree.entries.get(node, {}),
        )
        kind, mode, uid, gid, device, _size, atime, mtime, ctime = self.inode.meta
        links = tree.links[node]
        self.info = Info(
            kind | mode, uid, gid, device, atime, mtime, ctime, links, node, tree
        )

    def names(self) -> list[bytes]:
        return sorted(self.entries)

    def child(self, name: bytes) -> Node:
        return ObjectNode(self.tree, self.entries.get(name, 0))

    def target(self) -> bytes:
        return self.inode.target

    def open(self) -> File:
        return ObjectFile(self.tree, self.inode)

    def xattr_keys(self) -> list[bytes]:
        return list(self.inode.xattrs)

    def xattr(self, key: bytes) -> tuple[bytes, bytes]:
        if key not in self.inode.xattrs:
            raise absent()
        return key, self.inode.xattrs[key]
