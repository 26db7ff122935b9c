"""Objects as files or pictures in a directory: docs/object-stores.md."""

import re
import struct
from contextlib import suppress
from functools import lru_cache

from .nodes import PAGE, File, Node

SIZES = [kib << 10 for kib in (4, 16, 64, 256, 1024, 2048, 4096, 8192)]
OBJECT = re.compile(rb"([0-9a-f]{64})(\.png)?")
# The bytes in a row of an album's picture.
ROW = 6 * 512


@lru_cache(maxsize=64)
def opened(directory: Node, name: bytes) -> File:
    return directory.child(name).open()


class Store:
    def __init__(self, top: Node) -> None:
        directories = [top]
        with suppress(FileNotFoundError, NotADirectoryError):
            log = top.child(b"log")
            log.names()
            directories.append(log)
        # By the object's name.
        self.files = {
            bytes.fromhex(match[1].decode()): (directory, name)
            for directory in directories
            for name in directory.names()
            if (match := OBJECT.fullmatch(name))
        }

    def size(self, name: bytes) -> int:
        file = opened(*self.files[name])
        if not self.files[name][1].endswith(b".png"):
            return file.size
        (height,) = struct.unpack(">I", file.read(20, 4).ljust(4))
        for size in SIZES:
            if -(-size // ROW) == height:
                return size
        raise ValueError("a picture has the size of no object")

    def page(self, name: bytes, index: int) -> bytes:
        """It is empty beyond the object's end."""
        file, start = opened(*self.files[name]), index * PAGE
        if not self.files[name][1].endswith(b".png"):
            return file.read(start, PAGE)
        if start >= self.size(name):
            return b""
        rows = range(start // ROW, (start + PAGE - 1) // ROW + 1)
        pixels = b"".join(
            file.read(43 + 6 * (row + 1) + row * ROW, ROW) for row in rows
        )
        return pixels[start % ROW :][:PAGE]
