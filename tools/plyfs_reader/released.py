"""Erasure and split as plyfs 0.1.0 wrote them: docs/stacks-format-1.md."""

import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, islice

from . import codes
from .journal import Changes, Header, read_header, replay
from .messages import FAILURES, reason, say
from .nodes import PAGE, Damaged, File, Node, Ply
from .spread import Parts, Spread, SpreadNode
from .states import Record, leading

READINGS_MAX = 700
CLOCK_SLACK = 300


class Piece:
    def __init__(self, part: Node, journal: dict[int, Changes]) -> None:
        self.file = part.open()
        self.header, self.changes = read_header(self.file), Changes()
        if self.header:
            self.changes = journal.get(self.header.id, self.changes)
            self.header = self.changes.header or self.header

    def is_of(self, file: Header | None, stripe_len: int) -> bool:
        if not file or not self.header:
            return not file and self.file.size == 0
        # The journal's header brings the length with it.
        held = self.changes.header.length if self.changes.header else 0
        stripes = max(
            max(self.file.size, self.file.claimed) // PAGE - 1, -(-held // stripe_len)
        )
        return self.header.id == file.id and stripes * stripe_len >= file.length

    def page(self, stripe: int) -> bytes:
        if stripe in self.changes.pages:
            return self.changes.pages[stripe]
        if any(stripe in hole for hole in self.changes.holes):
            return bytes(PAGE)
        return self.file.page(stripe + 1)


class CodedFile(File):
    def __init__(self, ply: "Released", pieces: dict[int, Piece], size: int) -> None:
        self.ply, self.pieces, self.size = ply, pieces, size

    def decodings(self, row: dict[int, bytes], column: int) -> Iterator[bytes]:
        for indices in islice(combinations(row, self.ply.needed), READINGS_MAX):
            pages = {index: row[index] for index in indices}
            if self.ply.parity is None:
                yield codes.xor(pages.values())
            else:
                yield codes.decode(self.ply.data, self.ply.parity, pages, column)

    def versions(self, index: int) -> Iterator[bytes]:
        stripe, column = divmod(index, self.ply.data)
        row = {}
        for at, piece in self.pieces.items():
            with suppress(*FAILURES):
                row[at] = piece.page(stripe)
        yield from self.decodings(row, column)
        # A member may have copies of its own.
        for at, piece in self.pieces.items():
            if stripe not in piece.changes.pages:
                for page in piece.file.versions(stripe + 1):
                    yield from self.decodings(row | {at: page}, column)

    def whole_page(self, index: int) -> bytes:
        stripe, column = divmod(index, self.ply.data)
        if self.ply.parity is not None and column in self.pieces:
            with suppress(*FAILURES):
                return self.pieces[column].page(stripe)
        for page in self.versions(index):
            return page
        raise Damaged(range(index * PAGE, (index + 1) * PAGE))

    def read(self, offset: int, length: int) -> bytes:
        end = min(offset + length, self.size)
        if offset >= end:
            return b""
        pages = map(self.whole_page, range(offset // PAGE, -(-end // PAGE)))
        return b"".join(pages)[offset % PAGE :][: end - offset]

    def next_data(self, offset: int) -> int:
        stripe_len = self.ply.data * PAGE
        if any(piece.changes.pages for piece in self.pieces.values()):
            return offset
        start = (offset // stripe_len + 1) * PAGE
        first = min((p.file.next_data(start) for p in self.pieces.values()), default=0)
        return max(offset, (first // PAGE - 1) * stripe_len)


class Released(Spread):
    def __init__(
        self,
        names: list[str],
        members: dict[int, Ply],
        parity: int | None,
        volume: bytes,
        level: int,
    ) -> None:
        """`members` are those of `names` that are there. A split has no parity."""
        self.parity, self.data = parity, 1 if parity is None else len(names) - parity
        self.needed = len(names) if parity is None else self.data
        records = {}
        for index, member in members.items():
            try:
                record = Record.read(member, level)
                if (record.volume, record.member) != (volume, index):
                    raise ValueError("another store is in its place")
                records[index] = record
            except FAILURES as error:
                say(f"note: going on without `{names[index]}`: {reason(error)}")
        current = {index: records[index] for index in leading(records)}
        for index in records.keys() - current.keys():
            say(f"note: going on without `{names[index]}`: it is stale")
        for a, b in combinations(current, 2):
            if current[a].accuses(current[b]):
                advice = (
                    "choose a side, with --store for the others naming an empty folder"
                )
                raise ValueError(
                    f"`{names[a]}` and `{names[b]}` were changed apart; {advice}"
                )
        if len(current) < self.needed:
            raise ValueError(
                f"{self.needed} of {', '.join(names)} must be there and current"
            )
        super().__init__({index: members[index] for index in current})
        dirty = (
            record.since - CLOCK_SLACK for record in current.values() if record.is_dirty
        )
        self.crashed_after = min(dirty, default=None)
        self.journals = {} if self.crashed_after is None else replay(self, level)

    def was_changed_in_crash(self, parts: Parts) -> bool:
        latest = max(part.info.ctime_ns for part in parts.values())
        return self.crashed_after is not None and latest >= self.crashed_after * 10**9

    def hides(self, directory: SpreadNode, name: bytes, holders: int) -> bool:
        is_fragment = holders < self.needed and self.was_changed_in_crash(
            directory.parts
        )
        return is_fragment or (directory.path, name) == ((0, ()), b"plyfs.objects")

    def open(self, parts: Parts) -> File:
        pieces, stripe_len = {}, self.data * PAGE
        for index, part in parts.items():
            with suppress(*FAILURES):
                if stat.S_ISREG(part.info.mode):
                    pieces[index] = Piece(part, self.journals.get(index, {}))
        choices = []
        for header in {piece.header for piece in pieces.values()}:
            sound = {i: p for i, p in pieces.items() if p.is_of(header, stripe_len)}
            if len(sound) >= self.needed:
                choices.append(
                    (bool(header), len(sound), header.length if header else 0, sound)
                )
        if choices:
            *_, size, sound = max(choices, key=lambda choice: choice[:3])
            return CodedFile(self, sound, size)
        if self.was_changed_in_crash(parts):
            return CodedFile(self, {}, 0)
        raise ValueError("too few stores have a whole piece of it")
