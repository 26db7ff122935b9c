"""The names, symlinks and extended attributes of the encrypt ply: docs/format.md."""

import base64
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from .content import EncryptedFile
from .crypto import base32, derive, from_base32, open_siv, sha256
from .messages import FAILURES, report, say
from .nodes import ACLS, File, Node, Ply, absent, conflict_name

STORED_NAME = re.compile(rb"([01]?)([a-z2-7]*)(.*)", re.DOTALL)
SEALED_XATTRS = (b"user.plyfs.", b"trusted.plyfs.")


class Entry(NamedTuple):
    stored: bytes
    name: bytes
    # The directory id that is sealed with the name.
    parent_id: bytes = bytes(8)
    # Whether a sync client has added to the stored name.
    is_copy: bool = False


def open_value(key: bytes, sealed: bytes) -> bytes:
    plain = open_siv(key, sealed[9:], sealed[:9])
    if sealed[0] != 1:
        raise ValueError("it has a newer format")
    return plain


def settle_names(entries: list[Entry], own_id: bytes) -> dict[bytes, Entry]:
    """Gives every entry a name of its own."""
    shown: dict[bytes, Entry] = {}
    copies = []
    for entry in sorted(
        entries,
        key=lambda e: (
            e.stored != e.stored.lower(),
            e.parent_id != own_id,
            e.parent_id,
            e.stored,
        ),
    ):
        if entry.is_copy or shown.setdefault(entry.name, entry) is not entry:
            copies.append(entry)
    for entry in sorted(copies):
        number = int.from_bytes(sha256(entry.stored)[:4], "little") % 1_000_000
        while conflict_name(entry.name, str(number)) in shown:
            number += 1
        shown[conflict_name(entry.name, str(number))] = entry
    return shown


class Encrypt:
    def __init__(
        self, child: Ply, key: bytes, sealed_names: bool, transparent: bool = False
    ) -> None:
        self.child, self.sealed_names, self.transparent = (
            child,
            sealed_names,
            transparent,
        )
        self.content_key = derive(key, "content")
        self.key_id = derive(key, "fingerprint", n=16)[:8]
        self.name_key = derive(key, "names", n=64)
        self.directory_key = derive(key, "directories")
        self.symlink_key = derive(derive(key, "symlinks"), "values", n=64)
        self.xattr_key = derive(derive(key, "xattrs"), "values", n=64)
        self.label_key = derive(derive(key, "xattrs"), "labels")

    def ply(self, is_top: bool) -> Ply:
        """Only the top ply reports the names that it leaves out."""
        root = EncryptedNode(
            self, self.child.root, Entry(b"", b""), b"." if is_top else None
        )
        return Ply(root, lambda: self.own.child(b"content"))

    @cached_property
    def own(self) -> "EncryptedNode":
        private = self.child.private()
        stored = private.child(b"names") if self.sealed_names else private
        return EncryptedNode(self, stored, Entry(b"", b"/"), None)

    @cached_property
    def long_targets(self) -> "EncryptedNode":
        return self.own.child(b"symlinks")

    def spare_name(self, text: bytes) -> bytes:
        """The sealed name with this hash, for an entry that has no good side file."""
        spares = self.child.private().child(b"long-names")
        for folder in spares.names():
            with suppress(*FAILURES):
                content = spares.walk([folder, b"1" + text]).read_small(512)
                if base32(sha256(content)[:20]) == text:
                    return content
        raise ValueError("the side file is missing or wrong")


class EncryptedNode(Node):
    def __init__(
        self, ply: Encrypt, stored: Node, entry: Entry, path: bytes | None
    ) -> None:
        self.ply, self.stored, self.entry, self.path = ply, stored, entry, path
        self.info = stored.info

    def report(self, name: bytes, problem: str) -> None:
        if self.path:
            report(self.path + b"/" + name, problem)

    def sealed_entries(self) -> Iterator[Entry]:
        names = self.stored.names()
        # The side files, by hash. A sync client may have renamed one, so any copy will do.
        sides: dict[bytes, bytes] = {}
        for side in names:
            if side.startswith(b"1"):
                with suppress(*FAILURES):
                    content = self.stored.child(side).read_small(512)
                    sides[base32(sha256(content)[:20])] = content
        for stored in names:
            ((mark, text, suffix),) = STORED_NAME.findall(stored.lower())[:1]
            if suffix.endswith(b".partial") or (mark == b"1" and len(text) == 32):
                continue
            try:
                if mark:
                    sealed = sides.get(text) or self.ply.spare_name(text)
                else:
                    sealed = from_base32(text)
                plain = open_siv(self.ply.name_key, sealed)
            except FAILURES:
                if mark and len(text) == 32:
                    self.report(text, "its long name is lost")
                    yield Entry(stored, text, is_copy=bool(suffix))
                elif len(text) >= 64:
                    self.report(stored, "its name is damaged, or under another key")
                elif self.ply.transparent:
                    self.report(stored, "it is plain, and left out with all under it")
                elif self.path:
                    where = os.fsdecode(self.path + b"/" + stored)
                    say(f"note: {where}: skipped, as plyfs did not write it")
                continue
            yield Entry(stored, plain[8:].rstrip(b"\0"), plain[:8], bool(suffix))

    @cached_property
    def entries(self) -> dict[bytes, Entry]:
        if not self.ply.sealed_names:
            return {name: Entry(name, name) for name in self.stored.names()}
        context = self.entry.parent_id + self.entry.name
        own_id = derive(self.ply.directory_key, "directory", context, 8)
        return settle_names(list(self.sealed_entries()), own_id)

    def names(self) -> list[bytes]:
        return list(self.entries)

    def child(self, name: bytes) -> "EncryptedNode":
        if name not in self.entries:
            raise absent()
        entry, path = self.entries[name], self.path and self.path + b"/" + name
        return EncryptedNode(self.ply, self.stored.child(entry.stored), entry, path)

    def target(self) -> bytes:
        stored = self.stored.target()
        if not stored.startswith(b"."):
            return open_value(
                self.ply.symlink_key, base64.urlsafe_b64decode(stored + b"==")
            )
        try:
            sealed = self.ply.long_targets.child(stored[1:]).stored.read_small(8192)
        except FileNotFoundError as error:
            raise ValueError("the file that holds its target is missing") from error
        if base32(sha256(sealed)) != stored[1:]:
            raise ValueError("the file that holds its target is damaged")
        return open_value(self.ply.symlink_key, sealed)

    def open(self) -> File:
        return EncryptedFile(self.stored.open(), self.ply.content_key, self.ply.key_id)

    def xattr_keys(self) -> list[bytes]:
        keys = self.stored.xattr_keys()
        return [key for key in keys if key in ACLS or key.startswith(SEALED_XATTRS)]

    def xattr(self, key: bytes) -> tuple[bytes, bytes]:
        stored, sealed = self.stored.xattr(key)
        if stored in ACLS:
            return stored, sealed
        name, _, value = open_value(self.ply.xattr_key, sealed).partition(b"\0")
        if (
            base32(derive(self.ply.label_key, "label", name, 16))
            != stored.split(b".", 2)[-1]
        ):
            raise ValueError("it is stored under another's label")
        return name, value
