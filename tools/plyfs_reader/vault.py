"""Opens the objects under one key: docs/objects-format.md, "Objects"."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESSIV, ChaCha20Poly1305

from .crypto import derive
from .group import READINGS_MAX, Label, Reading, Source
from .messages import FAILURES
from .nodes import PAGE, absent

NOTE, ROOT, COMMIT_1, PACK, PART_1, HISTORY = 0, 1, 4, 5, 6, 7
PAYLOAD = 4080
PACK_CIPHERS: dict[int, type[AESGCM | ChaCha20Poly1305]] = {
    1: AESGCM,
    2: ChaCha20Poly1305,
}


class Newer(ValueError):
    """Nothing may pass over such an object, as it may over a damaged one."""


class Vault:
    def __init__(self, source: Source, key: bytes) -> None:
        self.source = source
        self.names = AESSIV(derive(key, "object names", n=64))
        self.content_key = derive(key, "object content")
        self.pack_cipher = PACK_CIPHERS[1]
        self.opener = lru_cache(maxsize=64)(self.pack_opener)
        self.frame = lru_cache(maxsize=64)(self.read_frame)

    def key(self, label: Label, stamp: bytes = b"") -> bytes:
        plain = bytes([label.kind]) + label.id.to_bytes(7) + label.number.to_bytes(8)
        return derive(
            self.content_key, "object", self.names.encrypt(plain, None) + stamp
        )

    def readings(self, label: Label) -> Iterator[Reading]:
        return islice(self.source.readings(label), READINGS_MAX)

    def get(self, label: Label) -> tuple[int, bytes]:
        """The version and the body of an object that is no pack."""
        if not self.source.has(label):
            raise absent()
        for reading in self.readings(label):
            try:
                pages = list(
                    map(reading.page, range(min(reading.count_pages(), 1 << 16)))
                )
                while pages and pages[-1] == bytes(PAGE):
                    pages.pop()
                stored = b"".join(pages)
                cipher = AESGCM(self.key(label, stored[:16]))
                plain = cipher.decrypt(bytes(12), stored[16:], None)
            except (*FAILURES, InvalidTag):
                continue
            if plain[0] > (1 if label.kind == NOTE else 2):
                raise Newer("it has a format that only a newer reader knows")
            return plain[0], plain[5:][: int.from_bytes(plain[1:5], "little")]
        raise ValueError("it does not authenticate")

    def whole(self, *labels: Label) -> Iterator[tuple[int, bytes]]:
        """The same for each of these that is there and authentic."""
        for label in labels:
            try:
                yield self.get(label)
            except Newer:
                raise
            except FAILURES:
                continue

    def pack_opener(self, label: Label) -> AESGCM | ChaCha20Poly1305:
        return self.pack_cipher(self.key(label))

    def read_frame(self, label: Label, index: int) -> bytes | None:
        """The payload of one frame of a pack, unless it is lost."""
        for reading in self.readings(label):
            with suppress(*FAILURES, InvalidTag):
                nonce = index.to_bytes(12, "little")
                return self.opener(label).decrypt(nonce, reading.page(index), None)
        return None
