"""Builds the plies of a volume's stack: docs/volume-file.md, "The stack"."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from .crypto import derive
from .encrypt import Encrypt
from .folder import FolderNode, open_folder
from .group import Code, Member, Source
from .history import open_tree
from .messages import FAILURES, reason, say
from .mirror import open_mirror
from .nodes import Ply
from .released import Released
from .stores import Store
from .vault import Newer
from .volume import Table, Volume, local_path

T = TypeVar("T")


def if_there(name: str, open_it: Callable[[], T]) -> T | None:
    try:
        return open_it()
    except Newer:
        raise
    except FAILURES as error:
        say(f"note: going on without `{name}`: {reason(error)}")
        return None


class Stack:
    def __init__(self, volume: Volume, moved: dict[str, Path]) -> None:
        """`moved` has the stores that are not where the volume file says."""
        self.volume, self.tables = volume, volume.document["stack"]
        self.moved = volume.entered | moved
        if unknown := moved.keys() - self.stores():
            raise ValueError(
                f"there is no store `{min(unknown)}`, only {', '.join(self.stores())}"
            )
        below = {name for table in self.tables.values() for name in self.over(table)}
        (self.top,) = self.tables.keys() - below
        self.is_plain = all(
            table["kind"] != "encrypt" for table in self.tables.values()
        )

    def stores(self) -> list[str]:
        return [name for name, table in self.tables.items() if "over" not in table]

    def over(self, table: Table) -> list[str]:
        over = table.get("over", [])
        return [over] if isinstance(over, str) else list(over)

    def past_traces(self, name: str) -> str:
        table = self.tables[name]
        return (
            self.past_traces(self.over(table)[0]) if table["kind"] == "trace" else name
        )

    def children(self, name: str) -> list[str]:
        return [self.past_traces(child) for child in self.over(self.tables[name])]

    def path(self, name: str) -> Path | None:
        own = local_path(self.tables[name])
        return self.moved.get(name) or (own and self.volume.base / own)

    def paths(self) -> Iterable[Path]:
        return filter(None, map(self.path, self.stores()))

    def folder(self, name: str) -> Path:
        if not (path := self.path(name)):
            raise ValueError(
                f"it is no local folder; download it, and add --store {name}=FOLDER"
            )
        try:
            return path.resolve(strict=True)
        except OSError as error:
            raise ValueError(f"{path}: {reason(error)}") from error

    def open(self) -> Ply:
        return self.ply(self.past_traces(self.top), 0, is_encrypted=False, is_top=True)

    def ply(
        self, name: str, level: int, is_encrypted: bool, is_top: bool = False
    ) -> Ply:
        """It `is_encrypted` if an encrypt ply is above it, with no code or objects ply between."""
        table, children = self.tables[name], self.children(name)
        kind, volume_id = table["kind"], bytes.fromhex(self.volume.document["id"])
        if "tree" in table or kind == "objects":
            tree = table.get("tree", name)
            key = derive(self.volume.stack_key, f"objects ply {tree}")
            level += kind == "encrypt"
            return open_tree(
                tree, self.source(name, level, tree, key, is_head=True), key
            )
        match kind:
            case "folder":
                return open_folder(self.folder(name), self.is_plain)
            case "encrypt" if is_encrypted:
                member = self.encrypt(name, level + 1)
                return Released([name], {0: member}, None, volume_id, level).ply()
            case "encrypt":
                return self.encrypt(name, level, is_top)
            case "mirror":
                members = self.members(children, level + 1, is_encrypted, is_top)
                return open_mirror(children, members, level, self.volume.stack_key)
            case "erasure" | "split":
                parity = table.get("parity", 1) if kind == "erasure" else None
                members = self.members(children, level + 1, False, is_top)
                return Released(children, members, parity, volume_id, level).ply()
        raise Newer(f"`{name}` is of a kind that only a newer reader knows")

    def encrypt(self, name: str, level: int, is_top: bool = False) -> Ply:
        table, child = self.tables[name], self.ply(self.children(name)[0], level, True)
        options = table.get("names", True), table.get("transparent", False)
        return Encrypt(child, self.volume.key, *options).ply(is_top)

    def members(
        self, names: list[str], level: int, is_encrypted: bool, is_top: bool
    ) -> dict[int, Ply]:
        def member(name: str) -> Ply | None:
            return if_there(name, lambda: self.ply(name, level, is_encrypted, is_top))

        return {index: ply for index, ply in enumerate(map(member, names)) if ply}

    def store(self, name: str, level: int) -> Store:
        if self.tables[name]["kind"] == "encrypt":
            return Store(self.encrypt(name, level).root)
        folder = FolderNode(bytes(self.folder(name)))
        return Store(
            folder.child(b"plyfs.objects")
            if self.tables[name]["kind"] == "folder"
            else folder
        )

    def source(
        self,
        name: str,
        level: int,
        tree: str,
        key: bytes,
        is_head: bool,
        is_masked: bool = False,
    ) -> Source:
        """A code or a member of the group under the objects ply `tree`, whose key is `key`."""
        table = self.tables[name]
        if table["kind"] in ("mirror", "erasure", "split"):
            is_masked |= table["kind"] == "erasure" and not is_head
            children = [
                self.source(child, level + 1, tree, key, False, is_masked)
                for child in self.children(name)
            ]
            return Code(table["kind"], table.get("parity", 1), children)
        store = (
            self.store(name, level)
            if is_head
            else if_there(name, lambda: self.store(name, level))
        )
        own_key = key if name == tree else derive(key, f"member {name}")
        return Member(store, own_key, is_masked or table.get("mask", False))
