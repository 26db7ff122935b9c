"""Reads a tree as plyfs 0.1.0 wrote it: docs/objects-format-1.md."""

from itertools import count

from .crypto import sha256
from .group import Label
from .inodes import Inode, Meta, Tree
from .messages import FAILURES, reason, report
from .vault import COMMIT_1, PART_1, Vault
from .wire import Wire, records

Head = tuple[int, bytes]
LEASE = Label(2, 0, 0)


def read_head(wire: Wire) -> Head:
    return wire.number(), wire.take(32)


def read_records(vault: Vault, wire: Wire) -> Wire:
    if wire.number() == 0:
        return Wire(wire.string())
    part_id, parts = wire.numbers(2)
    return Wire(b"".join(vault.get(Label(PART_1, part_id, n))[1] for n in range(parts)))


def apply(tree: Tree, stored: Wire) -> None:
    def inode() -> Inode:
        return tree.inodes.setdefault(wire.number(), Inode())

    for variant, wire in records(stored):
        match variant:
            case 0:
                wire.numbers(2)
            case 1:
                number, tree.packs[number], _used, _logical = wire.numbers(4)
            case 2:
                wire.number()
            case 3:
                node = inode()
                node.meta, node.target = Meta.read(wire), wire.string()
            case 4:
                gone = wire.number()
                tree.inodes.pop(gone, None)
                tree.entries.pop(gone, None)
            case 5:
                entries, name = (
                    tree.entries.setdefault(wire.number(), {}),
                    wire.string(),
                )
                entries.pop(name, None)
                if wire.number():
                    entries[name] = wire.number()
            case 6:
                xattrs, name = inode().xattrs, wire.string()
                xattrs.pop(name, None)
                if wire.number():
                    xattrs[name] = wire.string()
            case 7:
                inode().read_hole(wire)
            case 8:
                inode().read_extent(wire)
            case _:
                raise ValueError("a commit or a checkpoint is malformed")


def read(name: str, tree: Tree, roots: list[bytes]) -> None:
    vault, copies = tree.vault, []
    for wire in map(Wire, roots):
        copies.append((read_head(wire)[0], read_head(wire), wire))
    for _, head, wire in sorted(copies, key=lambda copy: copy[1], reverse=True):
        try:
            checkpoint = read_records(vault, wire)
        except FAILURES:
            continue
        apply(tree, checkpoint)
        break
    else:
        raise ValueError(f"`{name}` has no checkpoint that is whole")

    last = max(copy[0] for copy in copies)
    if LEASE in vault.source.labels:
        last = max(
            [last, *(n for kind, _, n in vault.source.labels if kind == COMMIT_1)]
        )
    for number in count(head[0] + 1):
        label = Label(COMMIT_1, 0, number)
        if number > last and label not in vault.source.labels:
            return
        try:
            version, body = vault.get(label)
            # A migration has begun.
            if version > 1:
                return
            wire = Wire(body)
            if read_head(wire) != head:
                raise ValueError("it is of another history")
            _session, changes = wire.number(), read_records(vault, wire)
        except FAILURES as error:
            what = f"commit {number} in `{name}`"
            report(
                what, f"its changes and all later ones are left out: {reason(error)}"
            )
            return
        apply(tree, changes)
        head = number, sha256(body)
