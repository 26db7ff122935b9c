"""Gets an object back from the stores that hold it: docs/stacks-format.md.

A lone store is a group of one member. Nothing here can tell good shards from bad ones,
so it offers each *reading* of an object: what one choice of enough members gives.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import combinations, islice, pairwise, product
from typing import NamedTuple

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from . import codes
from .crypto import derive, open_siv
from .nodes import PAGE
from .stores import SIZES, Store

READINGS_MAX = 4096
# In pages.
EDGES = [0] + [size // PAGE for size in SIZES]


class Label(NamedTuple):
    kind: int
    id: int
    number: int


class Reading(NamedTuple):
    # How many pages it has. Those at the end may be padding.
    count_pages: Callable[[], int]
    page: Callable[[int], bytes]


class Source(ABC):
    # The objects of which any member has a shard.
    labels: set[Label]

    @abstractmethod
    def readings(self, label: Label) -> Iterator[Reading]: ...

    def has(self, label: Label) -> bool:
        """Whether enough members have a shard."""
        return any(self.readings(label))


class Member(Source):
    def __init__(
        self, store: Store | None, key: bytes, is_masked: bool = False
    ) -> None:
        """A member that is away has no store."""
        self.store, self.is_masked = store, is_masked
        self.content_key = derive(key, "object content")
        self.names: dict[Label, bytes] = {}
        name_key = derive(key, "object names", n=64)
        for name in store.files if store else ():
            with suppress(ValueError):
                label = open_siv(name_key, name)
                fields = label[0], int.from_bytes(label[1:8]), int.from_bytes(label[8:])
                self.names[Label(*fields)] = name
        self.labels = set(self.names)

    def readings(self, label: Label) -> Iterator[Reading]:
        store, name = self.store, self.names.get(label)
        if not store or not name:
            return

        def page(index: int) -> bytes:
            stored = store.page(name, index)
            if self.is_masked:
                key = derive(self.content_key, "mask", name)
                counter = modes.CTR((index * PAGE // 16).to_bytes(16))
                stored = Cipher(algorithms.AES(key), counter).decryptor().update(stored)
            return stored.ljust(PAGE, b"\0")

        yield Reading(lambda: store.size(name) // PAGE, page)


class Code(Source):
    def __init__(self, kind: str, parity: int, children: list[Source]) -> None:
        self.kind, self.parity, self.children = kind, parity, children
        self.data = len(children) - parity if kind == "erasure" else 1
        self.needed = len(children) if kind == "split" else self.data
        self.labels = {label for child in children for label in child.labels}

    def readings(self, label: Label) -> Iterator[Reading]:
        offers = [list(islice(c.readings(label), READINGS_MAX)) for c in self.children]
        there = [index for index, offer in enumerate(offers) if offer]
        for indices in combinations(there, self.needed):
            for shards in product(*(offers[index] for index in indices)):
                yield self.decoded(dict(zip(indices, shards)))

    def decoded(self, shards: dict[int, Reading]) -> Reading:
        def count_pages() -> int:
            least = min(shard.count_pages() for shard in shards.values())
            return self.data * max(edge for edge in EDGES if edge <= least)

        def page(index: int) -> bytes:
            if self.kind != "erasure":
                return codes.xor(shard.page(index) for shard in shards.values())
            for start, end in pairwise(EDGES):
                if index < self.data * end:
                    wanted, within = divmod(index - self.data * start, end - start)
                    used = [wanted] if wanted in shards else shards
                    pages = {at: shards[at].page(start + within) for at in used}
                    return codes.decode(self.data, self.parity, pages, wanted)
            return bytes(PAGE)

        return Reading(count_pages, page)
