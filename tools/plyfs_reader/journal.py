"""What a crash has left in a released erasure or split: docs/stacks-format-1.md, "The journal"."""

import stat
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from .messages import FAILURES
from .nodes import PAGE, Damaged, File, Node, Ply
from .spread import Path, Spread
from .states import Body, frames_in, read_frame

REPLACE, NO_REPLACE, EXCHANGE = range(3)


class Header(NamedTuple):
    id: int
    length: int


def parse_header(body: Body) -> Header:
    file_id, _born, length = body.number(), body.number(), body.number()
    return Header(file_id, length)


def read_header(piece: File) -> Header | None:
    return next(map(parse_header, frames_in(piece, 0, b"pgp1")), None)


@dataclass
class Changes:
    """Those to one piece."""

    holes: list[range] = field(default_factory=list)
    pages: dict[int, bytes] = field(default_factory=dict)
    header: Header | None = None

    def read(self, body: Body) -> None:
        _serial, hole, first = (
            body.number(),
            range(body.number(), body.number()),
            body.number(),
        )
        header, pages = read_frame(b"pgp1", body.string()), body.string()
        if hole:
            self.holes.append(hole)
            self.pages = {at: page for at, page in self.pages.items() if at not in hole}
        for at in range(len(pages) // PAGE):
            self.pages[first + at] = pages[at * PAGE : (at + 1) * PAGE]
        self.header = parse_header(header) if header else self.header


def entries(member: Ply, level: int) -> Iterator[tuple[int, Body]]:
    """Each with its tag."""
    try:
        file = member.private().child(b"journal-%d" % level).open()
    except FileNotFoundError:
        return
    try:
        stored = file.read(0, 12 << 20)
    except Damaged as damage:
        stored = file.read(0, damage.part.start)
    if not (start := read_frame(b"pgj1", stored)):
        return
    tag, at = start.number(), PAGE
    while (body := read_frame(b"pge1", stored, at)) and body.number() == tag:
        tag, at = body.number(), at + len(body.data) + 16
        yield tag, body


def looks(node: Node) -> Hashable:
    """What is alike in all the parts of a node, and mostly tells it from another."""
    kind = stat.S_IFMT(node.info.mode)
    if kind == stat.S_IFREG:
        return (read_header(node.open()) or Header(0, 0)).id
    if kind == stat.S_IFDIR:
        return tuple(sorted(node.names()))
    return node.target() if kind == stat.S_IFLNK else (kind,)


def find(member: Ply, path: Path) -> Node | None:
    with suppress(*FAILURES):
        return (member.private() if path[0] else member.root).walk(path[1])
    return None


def finish_rename(ply: Spread, bodies: dict[int, Body]) -> None:
    """Has the members that have not made the rename read as if they had."""
    model = None
    for index, body in bodies.items():
        how, serial = body.number(), body.number()
        source, goal = (
            (body.number(), tuple(body.string().split(b"/"))) for _ in range(2)
        )
        moving, target = (find(ply.members[index], path) for path in (source, goal))
        is_nested = source[0] == goal[0] and all(
            a == b for a, b in zip(source[1], goal[1])
        )
        if not moving or is_nested or (how == EXCHANGE and not target):
            continue
        if not target:
            is_due = True
        elif how == EXCHANGE:
            is_due = moving.info.serial == serial
            if not is_due and target.info.serial != serial:
                is_due = looks(moving) != model and looks(target) == model
            model = looks(target if is_due else moving) if model is None else model
        else:
            kinds = {stat.S_ISDIR(node.info.mode) for node in (moving, target)}
            is_due = how == REPLACE and (
                kinds == {False} or (kinds == {True} and not target.names())
            )
        if is_due:
            ply.redirects.setdefault(goal, {})[index] = moving
            ply.redirects.setdefault(source, {})[index] = (
                target if how == EXCHANGE else None
            )


def replay(ply: Spread, level: int) -> dict[int, dict[int, Changes]]:
    """The changes that every member has, by member and by the file's id."""
    changes: dict[int, dict[int, Changes]] = {index: {} for index in ply.members}
    rename: dict[int, Body] = {}
    for versions in zip(*(entries(member, level) for member in ply.members.values())):
        if len({tag for tag, _ in versions}) > 1:
            break
        rename = {}
        for index, (_, body) in zip(ply.members, versions):
            match body.number():
                case 1:
                    changes[index].setdefault(body.number(), Changes()).read(body)
                case 2:
                    rename[index] = body
    finish_rename(ply, rename)
    return changes
