"""The versions and names that commits and checkpoints give: docs/objects-format.md, "Applying records"."""

import stat
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from .crypto import sha256
from .inodes import Extent, Inode, Meta
from .messages import report
from .wire import Wire, records

# The number of each writer's newest commit.
Known = dict[int, int]

VERSION, UPDATE, REMINDER, BASE = range(4)
ABSENT, WHOLE, NEW_BASE, CHANGES = range(4)


class Dot(NamedTuple):
    writer: int
    number: int
    is_repair: int
    is_link: int

    @property
    def rank(self) -> tuple[int, ...]:
        return not self.is_repair, self.writer, self.number, self.is_link

    def is_in(self, known: Known) -> bool:
        return known.get(self.writer, -1) >= self.number


class Name(NamedTuple):
    directory: int
    name: bytes
    node: int
    dot: Dot


class Member(NamedTuple):
    """What tells a version from all others."""

    node: int
    dot: Dot

    def forked(self) -> "Member":
        digest = sha256(
            struct.pack("<QQQ", self.node, self.dot.writer, self.dot.number)
        )
        node = (1 << 40) + (int.from_bytes(digest[:8], "little") >> 12)
        return Member(node, self.dot._replace(is_repair=1))


@dataclass
class Version(Inode):
    layout: int = 0
    access: int = 0
    attributes: int = 0


@dataclass
class Stated:
    """A node record, with those that belong to it."""

    member: Member
    role: int
    # The writer of a base.
    writer: int
    layout: int
    version: Version
    is_baseless: bool = False


@dataclass
class Comparison:
    """What a checkpoint has of the commits that were known before it."""

    ours: Known
    theirs: Known
    versions: set[Member] = field(default_factory=set)
    names: set[Name] = field(default_factory=set)
    forks: dict[Member, Version] = field(default_factory=dict)


def read_member(wire: Wire) -> Member:
    return Member(wire.number(), Dot(*wire.numbers(4)))


class Sets:
    def __init__(self) -> None:
        self.versions: dict[int, dict[Dot, Version]] = {}
        self.names: set[Name] = set()
        self.packs: dict[int, int] = {}
        # By writer and node: the stamp and the extents.
        self.bases: dict[tuple[int, int], tuple[int, list[Extent]]] = {}
        # What is remembered of each node.
        self.places: dict[int, tuple[int, bytes]] = {}
        self.access: dict[int, Version] = {}
        self.ghosts: dict[int, Version] = {}

    def get(self, member: Member) -> Version | None:
        return self.versions.get(member.node, {}).get(member.dot)

    def locate(self, member: Member) -> Member | None:
        if self.get(member):
            return member
        return forked if self.get(forked := member.forked()) else None

    def add(self, member: Member, version: Version) -> None:
        if member.node in self.ghosts and member.node not in self.versions:
            self.keep_access(member.node, self.ghosts[member.node])
        self.versions.setdefault(member.node, {})[member.dot] = version

    def keep_access(self, node: int, version: Version) -> None:
        if version.access > self.access.get(node, Version()).access:
            self.access[node] = replace(version, extents=[])

    def remove(self, member: Member) -> Version:
        version = self.versions[member.node].pop(member.dot)
        if not self.versions[member.node]:
            del self.versions[member.node]
        self.keep_access(member.node, version)
        if version.meta.kind == stat.S_IFDIR:
            self.ghosts[member.node] = version
        return version

    def retire(self, member: Member) -> None:
        if found := self.locate(member):
            self.remove(found)

    def fork(self, member: Member) -> None:
        if (version := self.get(member)) and version.meta.kind == stat.S_IFREG:
            self.add(member.forked(), self.remove(member))

    def unname(self, name: Name) -> None:
        if name in self.names:
            self.names.remove(name)
            self.places[name.node] = name.directory, name.name

    def remind(self, node: int, version: Version) -> None:
        if version.meta.kind != stat.S_IFDIR:
            self.keep_access(node, version)
        elif version.attributes >= self.ghosts.get(node, version).attributes:
            self.ghosts[node] = version

    def update(self, member: Member, new: Version, has_layout: bool) -> None:
        if new.meta.kind == stat.S_IFREG and not self.get(member):
            self.keep_access(member.node, new)
            member = member.forked()
        if not (known := self.get(member)):
            self.remind(member.node, new)
            return
        if (new.access, new.attributes) > (known.access, known.attributes):
            known.meta, known.xattrs = (
                new.meta._replace(size=known.meta.size),
                new.xattrs,
            )
            known.access, known.attributes = new.access, new.attributes
        if has_layout and new.layout > known.layout:
            known.extents, known.layout = new.extents, new.layout

    def read_node(self, wire: Wire, writer: int | None) -> Stated:
        node, role = wire.number(), wire.number()
        owner = wire.number() if role == BASE else 0
        layout = wire.number()
        stamp = wire.number() if layout == CHANGES else 0
        member, stamps, meta = (
            Member(node, Dot(*wire.numbers(4))),
            wire.numbers(3),
            Meta.read(wire),
        )
        _born, target = wire.number(), wire.string()
        stated = Stated(
            member, role, owner, layout, Version(meta, target, {}, [], *stamps)
        )
        if layout == CHANGES and writer is not None:
            base = self.bases.get((writer, node))
            stated.is_baseless = not base or base[0] != stamp
            stated.version.extents = list(base[1]) if base else []
        return stated

    def read(self, stored: Wire, writer: int | None) -> Iterator[Stated | Name]:
        """Applies the records that mean the same wherever they are, and yields the others."""
        stated = None
        for variant, wire in records(stored):
            if stated and variant not in (0, 7, 8, 9):
                yield stated
                stated = None
            match variant:
                case 0:
                    number, self.packs[number], _used, _logical = wire.numbers(4)
                    wire.option(wire.number)
                case 1:
                    wire.number()
                case 2:
                    self.retire(read_member(wire))
                case 3:
                    self.unname(Name(wire.number(), wire.string(), *read_member(wire)))
                case 4:
                    yield Name(wire.number(), wire.string(), *read_member(wire))
                case 5:
                    place = wire.number(), wire.string()
                    self.places[wire.number()] = place
                case 6:
                    stated = self.read_node(wire, writer)
                case 7 if stated:
                    name = wire.string()
                    stated.version.xattrs[name] = wire.string()
                case 8 if stated:
                    stated.version.read_hole(wire)
                case 9 if stated:
                    stated.version.read_extent(wire)
                case 10:
                    self.fork(read_member(wire))
                case _:
                    raise ValueError("a commit or a checkpoint is malformed")
        if stated:
            yield stated

    def commit(self, writer: int, stored: Wire) -> None:
        for item in self.read(stored, writer):
            if isinstance(item, Name):
                self.names.add(item)
                continue
            member, version = item.member, item.version
            if item.is_baseless:
                report(
                    f"node {member.node}",
                    "a change to it is lost with what it built on",
                )
                continue
            if item.layout >= NEW_BASE:
                self.bases[writer, member.node] = version.layout, version.extents
            if item.role == VERSION:
                self.add(member, version)
            elif item.role == UPDATE:
                self.update(member, version, item.layout != ABSENT)
            else:
                self.remind(member.node, version)

    def checkpoint(self, ours: Known, theirs: Known, stored: Wire) -> None:
        has = Comparison(ours, theirs)
        for item in self.read(stored, None):
            if not isinstance(item, Name):
                self.take_node(item, has)
            elif not item.dot.is_in(ours):
                self.names.add(item)
            elif item in self.names:
                has.names.add(item)
            else:
                self.places[item.node] = item.directory, item.name

        def is_shared(dot: Dot) -> bool:
            return dot.is_in(ours) and dot.is_in(theirs)

        members = [Member(n, dot) for n, dots in self.versions.items() for dot in dots]
        for member in members:
            if not is_shared(member.dot) or member in has.versions:
                continue
            if copy := has.forks.get(member.forked()):
                self.fork(member)
                self.update(member.forked(), copy, True)
            else:
                self.retire(member)
        for name in sorted(n for n in self.names - has.names if is_shared(n.dot)):
            self.unname(name)

    def take_node(self, item: Stated, has: Comparison) -> None:
        member, version = item.member, item.version
        if item.role == REMINDER:
            self.remind(member.node, version)
        elif item.role == BASE:
            if has.ours.get(item.writer, -1) < has.theirs.get(item.writer, -1):
                self.bases[item.writer, member.node] = version.layout, version.extents
        elif not member.dot.is_in(has.ours):
            self.add(member, version)
        elif found := self.locate(member):
            has.versions.add(found)
            self.update(member, version, True)
        elif member.dot.is_repair and version.meta.kind == stat.S_IFREG:
            has.forks[member] = version
        else:
            self.update(member, version, True)
