"""Reads the newest copies of a mirror of folders: docs/mirror-format.md."""

import hmac
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from .crypto import derive
from .messages import FAILURES, reason, report, say
from .nodes import Damaged, File, Ply
from .spread import Parts, Spread, ask
from .states import Record, leading, slots, xxh3
from .wire import Wire


class State(NamedTuple):
    sequence: int
    is_whole: bool
    # The last generation that it has of each era.
    eras: dict[int, int]
    floor: int
    # Its era and its generation.
    head: list[int]
    is_clean: bool

    def has(self, other: "State") -> bool:
        era, generation = other.head
        return self.eras.get(era, self.floor) >= generation or self.head == other.head


def parse_state(wire: Wire) -> State:
    def optional() -> int | None:
        return wire.option(wire.number)

    def segment() -> tuple[list[int], bool]:
        point, _log, _length, closing = (
            wire.numbers(2),
            wire.number(),
            optional(),
            optional(),
        )
        _flags, _move = wire.numbers(5), wire.option(lambda: wire.numbers(2))
        return point, closing is not None

    sequence, _volume_and_level, _member, _cache = (
        wire.number(),
        wire.take(17),
        wire.number(),
        optional(),
    )
    resyncing = wire.option(lambda: (optional(), wire.number(), optional(), optional()))
    eras = dict(wire.many(lambda: (wire.number(), wire.number())))
    floor, base, _closing = wire.number(), wire.numbers(2), wire.number()
    segments = [(base, True), *wire.many(segment)]
    is_clean = all(is_closed for _, is_closed in segments)
    return State(sequence, not resyncing, eras, floor, segments[-1][0], is_clean)


def read_state(member: Ply, level: int, key: bytes) -> State | None:
    states = []
    for body in slots(member, level, b"pgr2"):
        state, mac = body.string(), body.string()
        if hmac.compare_digest(hmac.digest(key, state, "sha256"), mac):
            states.append(parse_state(Wire(state)))
    return max(states, key=lambda state: state.sequence, default=None)


def accuses(own: Record, other: Record) -> bool:
    news = own.absences - other.absences
    joinings = (m for m, number in other.absences - own.absences if number & 3 == 2)
    return own.accuses(other) or (
        other.member in joinings and any(m != own.member for m, _ in news)
    )


def elect(
    names: list[str], members: dict[int, Ply], level: int, stack_key: bytes
) -> tuple[list[int], list[int]]:
    """The members to read, the best first, and those that have changes which these lack."""
    states, records = {}, {}
    for index, member in members.items():
        try:
            if state := read_state(member, level, derive(stack_key, "mirror state")):
                states[index] = state
            elif (record := Record.read(member, level)).member == xxh3(
                names[index].encode()
            ):
                records[index] = record
        except FAILURES as error:
            say(f"note: going on without `{names[index]}`: {reason(error)}")
    if whole := {index: state for index, state in states.items() if state.is_whole}:
        lead = max(
            whole, key=lambda index: (whole[index].head[1], whole[index].is_clean)
        )
        # After a crash, the others may differ from the lead in anything that was not synced.
        alike = [
            i
            for i, state in whole.items()
            if state.head == whole[lead].head and state.is_clean
        ]
        peers = [index for index in alike if index != lead]
        return [lead, *peers], [
            i for i, state in whole.items() if not whole[lead].has(state)
        ]
    current = sorted(leading(records, accuses), key=lambda index: -records[index].since)
    apart = [index for index in current if accuses(records[index], records[current[0]])]
    if any(records[index].is_dirty for index in current):
        return current[:1], apart
    return [index for index in current if index not in apart], apart


class MirrorFile(File):
    def __init__(self, copies: list[File]) -> None:
        # A copy that has been cut or emptied is shorter.
        self.copies = sorted(
            copies, key=lambda copy: (copy.claimed > copy.size, -copy.size)
        )
        self.size, self.claimed = self.copies[0].size, self.copies[0].claimed

    def read(self, offset: int, length: int) -> bytes:
        try:
            return self.copies[0].read(offset, length)
        except Damaged as damage:
            start, end = (
                max(offset, damage.part.start),
                min(offset + length, damage.part.stop),
            )
            for copy in self.copies[1:]:
                with suppress(Damaged):
                    if (
                        start < end
                        and len(part := copy.read(start, end - start)) == end - start
                    ):
                        break
            else:
                raise
        before = self.copies[0].read(offset, start - offset)
        return before + part + self.read(end, offset + length - end)

    def next_data(self, offset: int) -> int:
        return min(
            copy.next_data(offset) for copy in self.copies if copy.size == self.size
        )

    def versions(self, index: int) -> Iterator[bytes]:
        for copy in self.copies:
            if copy is not self.copies[0]:
                with suppress(Damaged):
                    yield copy.page(index)
            yield from copy.versions(index)


class Mirror(Spread):
    def open(self, parts: Parts) -> File:
        return MirrorFile(list(ask(parts, lambda _, part: part.open()).values()))


def open_mirror(
    names: list[str], members: dict[int, Ply], level: int, stack_key: bytes
) -> Ply:
    """`members` are those of `names` that are there."""
    current, apart = (
        elect(names, members, level, stack_key)
        if len(names) > 1
        else (list(members), [])
    )
    if not current:
        raise ValueError("no store of a mirror is there and current")
    for index in apart:
        advice = "extract it too, with --store for the others naming an empty folder"
        report(
            f"`{names[index]}`",
            f"it has changes that `{names[current[0]]}` lacks; {advice}",
        )
    return Mirror({index: members[index] for index in current}).ply()
