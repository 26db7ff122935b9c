"""The files of the encrypt ply: docs/format.md, "File content"."""

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESSIV, ChaCha20Poly1305

from .crypto import derive
from .nodes import PAGE, Damaged, File

# Decrypts a page, less its header, given the associated data.
Opener = Callable[[bytes, bytes], bytes]

HEADER, FILE_ID, PAYLOAD, FIRST_PAYLOAD = 32, 16, 4064, 4016
ZERO_PAGE = bytes(PAGE)


def nonce_first(
    aead: type[AESGCM | ChaCha20Poly1305],
) -> Callable[[bytes, bytes], Opener]:
    def for_file(content_key: bytes, header: bytes) -> Opener:
        cipher = aead(derive(content_key, "file", header))
        return lambda page, data: cipher.decrypt(page[:12], page[12:], data)

    return for_file


def deterministic(content_key: bytes, header: bytes) -> Opener:
    cipher = AESSIV(derive(derive(content_key, "file", header), "blocks", n=64))
    return lambda page, data: cipher.decrypt(
        page[-16:] + page[12:-16], [data, page[:12]]
    )


# By the number in a file's header: makes an Opener of the content key and that header.
CIPHERS: dict[int, Callable[[bytes, bytes], Opener]] = {
    1: nonce_first(AESGCM),
    2: nonce_first(ChaCha20Poly1305),
    3: deterministic,
}


def block_start(index: int) -> int:
    return max(0, index * PAYLOAD - (PAYLOAD - FIRST_PAYLOAD))


def block_of(offset: int) -> int:
    return (offset + PAYLOAD - FIRST_PAYLOAD) // PAYLOAD


def is_blank(page: bytes) -> bool:
    """A hole, or a spare id that the file has grown past."""
    return page[FILE_ID:] == ZERO_PAGE[FILE_ID:]


class EncryptedFile(File):
    def __init__(self, stored: File, content_key: bytes, key_id: bytes) -> None:
        self.stored, self.content_key = stored, content_key
        self.count = stored.size // PAGE
        if 0 < stored.size < PAGE:
            raise ValueError("it is cut short within its first page")
        if not any(self.used_pages()):
            return
        self.find_header(key_id)
        # With no seal, every page of zeros passes for a hole.
        first, seal, flags = self.plain(0), 0, 0
        if first:
            seal, flags = struct.unpack_from("<QQ", first, 4)
        self.first_hole = 1 if flags & 1 else max(1, block_of(seal - 1) + 1)
        self.claimed = seal
        for index in reversed(range(self.count)):
            if plain := self.plain(index):
                self.size = block_start(index) + int.from_bytes(plain[:4], "little")
                break
            if not is_blank(self.stored_page(index)):
                self.claimed = max(self.claimed, block_start(index + 1))

    def stored_page(self, index: int) -> bytes:
        """A page that cannot be read is one that does not authenticate."""
        try:
            return self.stored.page(index)
        except Damaged:
            return b"\xff" * PAGE

    def all_versions(self, index: int) -> Iterator[bytes]:
        return chain([self.stored_page(index)], self.stored.versions(index))

    def used_pages(self) -> Iterator[tuple[int, bytes]]:
        index = 0
        while index < self.count:
            for page in self.all_versions(index):
                if not is_blank(page):
                    yield index, page
                    break
            index = self.stored.next_data((index + 1) * PAGE) // PAGE

    def use(self, header: bytes) -> None:
        self.header, self.opener = header, CIPHERS[header[5]](self.content_key, header)

    def find_header(self, key_id: bytes) -> None:
        """Uses the stored header, or else one that is put together with the spare id."""
        starts = [b"plyf\1%c\0\0" % number + key_id for number in CIPHERS]
        for page in self.all_versions(0):
            if page[: HEADER - FILE_ID] in starts:
                self.use(page[:HEADER])
                if self.open_page(0, page):
                    return
        stored = self.stored_page(0)[:HEADER]
        ids = [
            stored[-FILE_ID:],
            self.stored_page(self.count)[:FILE_ID],
            bytes(FILE_ID),
        ]
        headers = [start + file_id for file_id in ids for start in starts]
        for index, page in islice(self.used_pages(), 64):
            for header in headers:
                self.use(header)
                if self.open_page(index, page):
                    return
        if stored not in headers:
            raise ValueError(
                "its header is damaged, or names an unknown version or cipher"
            )
        self.use(stored)

    def open_page(self, index: int, page: bytes) -> bytes | None:
        if index == 0 and not page.startswith(self.header):
            return None
        with suppress(InvalidTag):
            data = self.header + struct.pack("<Q", index)
            plain = self.opener(page if index else page[HEADER:], data)
            room = block_start(index + 1) - block_start(index)
            return plain if int.from_bytes(plain[:4], "little") <= room else None
        return None

    def plain(self, index: int) -> bytes | None:
        opened = (self.open_page(index, page) for page in self.all_versions(index))
        return next(filter(None, opened), None)

    def block(self, index: int) -> bytes:
        part = range(block_start(index), block_start(index + 1))
        if plain := self.plain(index):
            payload = plain[-len(part) :][: int.from_bytes(plain[:4], "little")]
            return payload.ljust(len(part), b"\0")
        if index >= self.first_hole and any(map(is_blank, self.all_versions(index))):
            return bytes(len(part))
        raise Damaged(part)

    def read(self, offset: int, length: int) -> bytes:
        end = min(offset + length, self.size)
        blocks = range(block_of(offset), block_of(end - 1) + 1) if offset < end else ()
        data = b"".join(map(self.block, blocks))
        if self.claimed > self.size and offset + length > self.size:
            raise Damaged(range(self.size, self.claimed))
        return data[offset - block_start(block_of(offset)) :][: max(0, end - offset)]

    def next_data(self, offset: int) -> int:
        if offset >= self.size or block_of(offset) < self.first_hole:
            return offset
        index = self.stored.next_data(block_of(offset) * PAGE) // PAGE
        return max(offset, block_start(min(index, block_of(self.size - 1))))
