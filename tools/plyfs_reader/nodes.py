"""What every ply offers to the one above it: a tree of nodes."""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

PAGE = 4096
ACLS = (b"system.posix_acl_access", b"system.posix_acl_default")


class Damaged(ValueError):
    """The first bytes of a read that cannot be had."""

    def __init__(self, part: range) -> None:
        super().__init__(f"bytes {part.start}..{part.stop} are damaged")
        self.part = part


def absent() -> OSError:
    return OSError(errno.ENOENT, os.strerror(errno.ENOENT))


class Info(NamedTuple):
    # With the kind, as in `st_mode`.
    mode: int
    uid: int
    gid: int
    device: int
    atime_ns: int
    mtime_ns: int
    ctime_ns: int
    links: int
    serial: int
    # Together with the serial, it is the same for all names of one node.
    store: Hashable


class File(ABC):
    size = 0
    # How long it should be, if its end is lost.
    claimed = 0

    @abstractmethod
    def read(self, offset: int, length: int) -> bytes:
        """So many bytes, or those before the end."""

    @abstractmethod
    def next_data(self, offset: int) -> int:
        """Where the hole at `offset` ends. A hole may count as data."""

    def versions(self, index: int) -> Iterator[bytes]:
        """What else that page may be, if it does not authenticate."""
        return iter(())

    def page(self, index: int) -> bytes:
        return self.read(index * PAGE, PAGE).ljust(PAGE, b"\0")


class Node(ABC):
    info: Info

    @abstractmethod
    def names(self) -> list[bytes]: ...

    @abstractmethod
    def child(self, name: bytes) -> "Node": ...

    @abstractmethod
    def target(self) -> bytes: ...

    @abstractmethod
    def open(self) -> File: ...

    @abstractmethod
    def xattr_keys(self) -> list[bytes]:
        """One for each extended attribute, whose name may be sealed and damaged."""

    @abstractmethod
    def xattr(self, key: bytes) -> tuple[bytes, bytes]:
        """Its name and its value."""

    def walk(self, names: Iterable[bytes]) -> "Node":
        node = self
        for name in names:
            node = node.child(name)
        return node

    def read_small(self, limit: int) -> bytes:
        data = self.open().read(0, limit + 1)
        if len(data) > limit:
            raise ValueError(f"it is longer than {limit} bytes")
        return data


class Ply(NamedTuple):
    root: Node
    # Finds the directory in which the plies above keep their own files.
    private: Callable[[], Node]


def conflict_name(name: bytes, number: str) -> bytes:
    dot = name.rfind(b".")
    if dot <= 0 or len(name) - dot > 16:
        dot = len(name)
    ending = f" (conflict {number})".encode() + name[dot:]
    cut = min(dot, 255 - len(ending))
    while 0 < cut < dot and name[cut] & 0xC0 == 0x80:
        cut -= 1
    return name[:cut] + ending
