"""The state files of members, and what they say of who is current: docs/stacks-format-1.md, "Records"."""

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from .messages import FAILURES
from .nodes import PAGE, File, Ply


class Body:
    """The numbers and strings of a frame."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, length: int) -> bytes:
        self.at += length
        if self.at > len(self.data):
            raise ValueError("a stored structure is cut short")
        return self.data[self.at - length : self.at]

    def number(self) -> int:
        return int.from_bytes(self.take(8), "little")

    def string(self) -> bytes:
        return self.take(self.number())


def xxh3(data: bytes) -> int:
    # Here, since a volume in one folder needs no XXH3.
    import xxhash

    return xxhash.xxh3_64_intdigest(data)


def read_frame(magic: bytes, stored: bytes, at: int = 0) -> Body | None:
    end = at + 8 + int.from_bytes(stored[at + 4 : at + 8], "little")
    if (
        stored[at : at + 4] == magic
        and struct.pack("<Q", xxh3(stored[at:end])) == stored[end : end + 8]
    ):
        return Body(stored[at + 8 : end])
    return None


def frames_in(file: File, index: int, magic: bytes) -> Iterator[Body]:
    """The frame that starts a page, in each version of that page that has it whole."""
    with suppress(*FAILURES):
        yield from filter(None, [read_frame(magic, file.read(index * PAGE, PAGE))])
    yield from filter(None, (read_frame(magic, page) for page in file.versions(index)))


def slots(member: Ply, level: int, magic: bytes) -> list[Body]:
    file = member.private().child(b"state-%d" % level).open()
    found = (next(frames_in(file, index, magic), None) for index in (0, 2))
    return [body for body in found if body]


class Record(NamedTuple):
    sequence: int
    volume: bytes
    member: int
    is_dirty: bool
    is_behind: bool
    since: int
    absences: frozenset[tuple[int, int]]

    @staticmethod
    def read(member: Ply, level: int) -> "Record":
        records = []
        for body in slots(member, level, b"pgr1"):
            sequence, volume, tag, flags = (
                body.number(),
                body.string(),
                body.number(),
                body.number(),
            )
            since = int.from_bytes(body.take(8), "little", signed=True)
            absences = frozenset(
                (body.number(), body.number()) for _ in range(body.number())
            )
            records.append(
                Record(
                    sequence, volume, tag, flags & 1 > 0, flags & 2 > 0, since, absences
                )
            )
        if not records:
            raise ValueError("its state file is damaged, or of a newer format")
        return max(records, key=lambda record: record.sequence)

    def accuses(self, other: "Record") -> bool:
        return any(
            member == other.member for member, _ in self.absences - other.absences
        )


def leading(
    records: dict[int, Record],
    accuses: Callable[[Record, Record], bool] = Record.accuses,
) -> list[int]:
    """The members that are not stale. They have diverged if any accuses another."""
    return [
        index
        for index, own in records.items()
        if not own.is_behind
        and not any(
            accuses(other, own) and not accuses(own, other)
            for other in records.values()
        )
    ]
