"""Reads the checkpoints and commits of a tree: docs/objects-format.md, "Reading"."""

from typing import NamedTuple

from . import format_1
from .crypto import sha256
from .group import Label, Source
from .inodes import Tree
from .messages import FAILURES, reason, report, say
from .nodes import Ply
from .repair import Repair
from .sets import Known, Sets
from .vault import HISTORY, PACK_CIPHERS, ROOT, Newer, Vault
from .wire import Wire

UNKNOWN = bytes(32)


class Front(NamedTuple):
    """Part 0 of a commit or of a copy of a checkpoint."""

    writer: int
    number: int
    slot: int

    def label(self, part: int = 0) -> Label:
        return Label(HISTORY, self.writer, self.number << 32 | self.slot << 16 | part)


class Commit(NamedTuple):
    clock: int
    previous: bytes
    hash: bytes
    # The commits that it waits for.
    needs: list[list[int]]
    # The number and the payload of a pack.
    carried: tuple[int, bytes] | None
    records: Wire


def skip_device(wire: Wire) -> None:
    wire.number()
    wire.string()
    wire.numbers(4)


def read_chain(wire: Wire) -> tuple[int, int, bytes]:
    """A writer, and the number and the hash of its head."""

    def detail() -> bytes:
        head = wire.take(32)
        wire.signed()
        wire.option(lambda: skip_device(wire))
        wire.many(lambda: wire.numbers(3))
        wire.many(wire.number)
        return head

    writer, number, _clock, _born, _news, _device, _end = wire.numbers(7)
    wire.option(lambda: wire.numbers(5))
    return writer, number, wire.option(detail) or UNKNOWN


class History:
    def __init__(self, tree: Tree) -> None:
        self.tree, self.vault, self.sets = tree, tree.vault, Sets()
        self.known: Known = {}
        self.heads: dict[int, bytes] = {}
        self.fronts = sorted(
            Front(label.id, label.number >> 32, label.number >> 16 & 0xFFFF)
            for label in self.vault.source.labels
            if label.kind == HISTORY and label.number & 0xFFFF == 0
        )
        self.unread: dict[Front, str] = {}

    def is_new(self, front: Front) -> bool:
        return self.known.get(front.writer, -1) < front.number

    def read_bytes(self, front: Front, wire: Wire) -> Wire:
        if wire.number() == 0:
            return Wire(wire.string())
        parts = range(1, wire.number() + 1)
        return Wire(b"".join(self.vault.get(front.label(part))[1] for part in parts))

    def read_commit(self, front: Front) -> Commit:
        body = self.vault.get(front.label())[1]
        wire = Wire(body)
        previous, clock, _time = wire.take(32), wire.number(), wire.signed()
        needs = wire.many(lambda: wire.numbers(3)[:2])
        wire.option(lambda: skip_device(wire))
        needs += wire.many(lambda: wire.numbers(3)[:2])
        needs += [[front.writer, front.number - 1]] * (front.number > 1)
        _holds, _end = wire.many(wire.number), wire.number()
        carried = wire.option(lambda: (wire.numbers(2)[0], wire.string()))
        return Commit(
            clock, previous, sha256(body), needs, carried, self.read_bytes(front, wire)
        )

    def apply_checkpoints(self) -> None:
        whole = []
        for front in self.fronts:
            try:
                if front.slot > 0:
                    wire = Wire(self.vault.get(front.label())[1])
                    whole.append((-wire.number(), front, wire))
            except Newer:
                raise
            except FAILURES as error:
                self.unread[front] = reason(error)
        for _, front, wire in sorted(whole):
            if not self.is_new(front):
                continue
            try:
                records = self.read_bytes(front, wire)
            except FAILURES as error:
                self.unread[front] = reason(error)
                continue
            chains = [read_chain(records) for _ in range(records.number())]
            self.sets.checkpoint(
                self.known, {w: number for w, number, _ in chains}, records
            )
            for writer, number, head in chains:
                if self.known.get(writer, -1) < number:
                    self.known[writer], self.heads[writer] = number, head

    def apply_commits(self) -> None:
        commits = {}
        for front in self.fronts:
            try:
                if front.slot == 0 and self.is_new(front):
                    commits[front] = self.read_commit(front)
            except Newer:
                raise
            except FAILURES as error:
                self.unread[front] = reason(error)
        for front, commit in sorted(commits.items(), key=lambda item: item[1].clock):
            hashes = {commit.previous, self.heads.get(front.writer, UNKNOWN)}
            if any(
                self.known.get(writer, -1) < number for writer, number in commit.needs
            ):
                self.unread[front] = "a commit before it is missing"
            elif len(hashes - {UNKNOWN}) > 1:
                self.unread[front] = "it is of another history"
            else:
                self.sets.commit(front.writer, commit.records)
                self.known[front.writer], self.heads[front.writer] = (
                    front.number,
                    commit.hash,
                )
                self.tree.carried.update([commit.carried] if commit.carried else [])

    def read(self, name: str) -> None:
        self.apply_checkpoints()
        if not self.known:
            raise ValueError(f"`{name}` has no checkpoint that is whole")
        self.apply_commits()
        for front in filter(self.is_new, self.unread):
            what = f"commit {front.number} of writer {front.writer:x} in `{name}`"
            if self.vault.source.has(front.label()):
                report(what, f"its changes are left out: {self.unread[front]}")
            else:
                say(f"note: {what} is left out, since too few stores have it")
        self.tree.packs = self.sets.packs
        Repair(self.sets).run(self.tree)


def open_tree(name: str, source: Source, key: bytes) -> Ply:
    """The objects ply `name`, in either version."""
    tree = Tree(Vault(source, key))
    history, roots = (
        History(tree),
        list(tree.vault.whole(Label(ROOT, 0, 0), Label(ROOT, 0, 1))),
    )
    if not roots:
        raise ValueError(f"too few stores have the root of `{name}` whole")
    layouts = [body for version, body in roots if version == 2]
    if not layouts and not any(front.slot for front in history.fronts):
        format_1.read(name, tree, [body for _, body in roots])
        return tree.ply()
    for body in layouts:
        if body[1] not in PACK_CIPHERS:
            raise Newer(f"`{name}` has an unknown cipher")
        tree.vault.pack_cipher = PACK_CIPHERS[body[1]]
    history.read(name)
    return tree.ply()
