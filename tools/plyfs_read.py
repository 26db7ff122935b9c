#!/usr/bin/env python3
"""Extracts a plyfs volume to a new folder, without plyfs or FUSE.

It follows docs/volume-file.md and docs/format.md, and shares no code with plyfs. It
needs Linux, Python 3.11, and the packages cryptography and argon2-cffi. The volume
must not change meanwhile. Damage is reported, and damaged bytes come out as zeros.

Exit status: 0 if all was extracted, 1 if not, 2 for bad usage, 12 for a wrong secret.
"""

import argparse
import base64
import errno
import getpass
import hashlib
import hmac
import os
import re
import resource
import stat
import struct
import sys
import tempfile
import tomllib
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from argon2.exceptions import HashingError
from argon2.low_level import Type, hash_secret_raw
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESSIV, ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

Table = dict[str, Any]
# Decrypts a page, less its header, given the associated data.
Opener = Callable[[bytes, bytes], bytes]

PAGE, HEADER, PAYLOAD, FIRST_PAYLOAD = 4096, 32, 4064, 4016
FILE_ID = 16
ZERO_PAGE = bytes(PAGE)
DEPTH_MAX = 10_000
ACLS = ("system.posix_acl_access", "system.posix_acl_default")
RESERVED = re.compile(
    rb"plyfs\.toml([^a-z0-9].*)?|\.plyfs(.*conflict.*)?|plyfs.*conflict.*\.toml",
    re.IGNORECASE | re.DOTALL,
)
STORED_NAME = re.compile(rb"([01]?)([a-z2-7]*)(.*)", re.DOTALL)


class WrongSecret(ValueError):
    """Neither a passphrase nor the recovery key of this volume."""


def derive(key: bytes, purpose: str, context: bytes = b"", n: int = 32) -> bytes:
    info = f"plyfs 1 {purpose}\0".encode() + context
    return HKDF(SHA256(), n, None, info).derive(key)


def nonce_first(
    aead: type[AESGCM | ChaCha20Poly1305],
) -> Callable[[bytes, bytes], Opener]:
    def for_file(content_key: bytes, header: bytes) -> Opener:
        cipher = aead(derive(content_key, "file", header))
        return lambda page, data: cipher.decrypt(page[:12], page[12:], data)

    return for_file


def deterministic(content_key: bytes, header: bytes) -> Opener:
    cipher = AESSIV(derive(derive(content_key, "file", header), "blocks", n=64))
    return lambda page, data: cipher.decrypt(
        page[-16:] + page[12:-16], [data, page[:12]]
    )


# By the number in a file's header: makes an Opener of the content key and that header.
CIPHERS: dict[int, Callable[[bytes, bytes], Opener]] = {
    1: nonce_first(AESGCM),
    2: nonce_first(ChaCha20Poly1305),
    3: deterministic,
}


def open_siv(key: bytes, sealed: bytes, *data: bytes) -> bytes:
    if len(sealed) > 16:
        with suppress(InvalidTag):
            return AESSIV(key).decrypt(sealed, list(data))
    raise ValueError("it does not authenticate")


def open_value(key: bytes, sealed: bytes) -> bytes:
    plain = open_siv(key, sealed[9:], sealed[:9])
    if sealed[0] != 1:
        raise ValueError("it has a newer format")
    return plain


def base32(data: bytes) -> bytes:
    return base64.b32encode(data).rstrip(b"=").lower()


def from_base32(text: bytes) -> bytes:
    data = base64.b32decode(text.upper() + b"=" * (-len(text) % 8))
    if base32(data) != text.lower():
        raise ValueError("its base 32 has stray bits")
    return data


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def at(directory: int, name: bytes) -> bytes:
    """A short path to an entry at any depth, which no symlink above it can divert."""
    return b"/proc/self/fd/%d/%s" % (directory, name)


@contextmanager
def opened(path: bytes, flags: int = os.O_RDONLY) -> Iterator[int]:
    # Without O_NONBLOCK, a FIFO in a file's place would hang the reader.
    fd = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    try:
        yield fd
    finally:
        os.close(fd)


def read_small(path: bytes, limit: int) -> bytes:
    with opened(path) as fd:
        data = os.pread(fd, limit + 1, 0)
    if len(data) > limit:
        raise ValueError(f"it is longer than {limit} bytes")
    return data


def say(text: str) -> None:
    safe = (c if c.isprintable() else ascii(c)[1:-1] for c in text)
    print("".join(safe), file=sys.stderr)


# The volume file


def recovery_key(secret: str) -> bytes | None:
    text = re.sub("[^A-Z0-9]", "", secret.upper()).translate(
        str.maketrans("OIL", "011")
    )
    if not re.fullmatch("P1YFS1[^U]{56}", text):
        return None
    alphabets = "0123456789ABCDEFGHJKMNPQRSTVWXYZ", "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
    data = base64.b32decode(text[6:].translate(str.maketrans(*alphabets)))
    key = data[:32]
    return key if derive(key, "recovery checksum", n=3) == data[32:] else None


def unwrap(document: Table, key: bytes, purpose: str, wrapped: str) -> bytes:
    volume_id = bytes.fromhex(document["id"])
    return open_siv(derive(key, purpose, n=64), bytes.fromhex(wrapped), volume_id)


def key_from_slots(document: Table, passphrase: str) -> bytes:
    secret = unicodedata.normalize("NFC", passphrase).encode()
    budget = 128 << 20
    for slot in document.get("slot", [])[:64]:
        with suppress(KeyError, TypeError, ValueError, OverflowError, HashingError):
            if (slot["kind"], slot["kdf"]) != ("passphrase", "argon2id"):
                continue
            m, t, p = (int(slot[name]) for name in ("memory_kib", "passes", "lanes"))
            in_range = 0 < m <= 2 << 20 and 0 < t <= 64 and 0 < p <= 16
            if not in_range or m * t > min(budget, 16 << 20):
                say("note: skipped a slot whose cost is beyond the limits")
                continue
            budget -= m * t
            salt = bytes.fromhex(slot["salt"])
            outer = hash_secret_raw(secret, salt, t, m, p, 32, Type.ID, 0x13)
            key = unwrap(document, outer, "passphrase slot", slot["wrapped"])
            if derive(key, "fingerprint", n=16) == bytes.fromhex(slot["key"]):
                return key
    raise WrongSecret("wrong passphrase, or a mistyped recovery key")


def encode(value: object) -> bytes:
    match value:
        case bool() | int():
            tag = b"b" if isinstance(value, bool) else b"i"
            return tag + value.to_bytes(8, "big", signed=True)
        case str():
            return b"s" + len(value.encode()).to_bytes(8, "big") + value.encode()
        case list():
            return b"a" + len(value).to_bytes(8, "big") + b"".join(map(encode, value))
        case dict():
            pairs = (encode(key) + encode(value[key]) for key in sorted(value))
            return b"t" + len(value).to_bytes(8, "big") + b"".join(pairs)
    raise ValueError("the stack holds a value of an unknown type")


def check_stack(document: Table, key: bytes) -> None:
    fingerprint = derive(key, "fingerprint", n=16)
    for entry in document["key"]:
        if bytes.fromhex(entry["fingerprint"]) == fingerprint:
            stack_key = unwrap(document, key, "stack key wrap", entry["stack_key"])
            message = (1).to_bytes(4, "big") + bytes.fromhex(document["id"])
            message += fingerprint + encode(document["stack"])
            if "deniable" in document:
                message += encode(document["deniable"])
            mac = hmac.digest(derive(stack_key, "stack mac"), message, "sha256")
            if not hmac.compare_digest(mac, bytes.fromhex(entry["mac"])):
                raise ValueError("its stack was changed without a key")
            return
    raise WrongSecret("that key belongs to another volume")


def unlock(folder: Path, secret: str) -> tuple[bytes, Path, bool, bool]:
    """The volume key, the store, and whether names are sealed and plain entries count."""
    path = folder / "plyfs.toml"
    try:
        text = read_small(bytes(path.resolve()), 1 << 20).decode("utf-8-sig")
        document = tomllib.loads(text)
        if document["format"] != 1:
            raise ValueError("its format is not 1")
        key = recovery_key(secret) or key_from_slots(document, secret)
        check_stack(document, key)
    except WrongSecret:
        raise
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        OverflowError,
        RecursionError,
    ) as error:
        hint = "with the recovery key, --without-volume-file does not need it"
        raise ValueError(f"cannot use {path} ({error}); {hint}") from error
    plies = sorted(document["stack"].values(), key=lambda ply: ply["kind"])
    plies = [ply for ply in plies if ply["kind"] != "trace"]
    if [ply["kind"] for ply in plies] != ["encrypt", "folder"]:
        raise ValueError("only an encrypt ply over one folder can be read")
    names, transparent = plies[0].get("names", True), plies[0].get("transparent", False)
    return key, folder / plies[1]["path"], names, transparent


# File content


def block_start(index: int) -> int:
    return max(0, index * PAYLOAD - (PAYLOAD - FIRST_PAYLOAD))


def read_page(fd: int, index: int) -> bytes:
    """A page on a bad sector reads as one that does not authenticate."""
    try:
        return os.pread(fd, PAGE, index * PAGE)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return b"\xff" * PAGE


def nonzero_pages(fd: int, count: int) -> Iterator[tuple[int, bytes]]:
    """Leaves out holes, and spare ids that the file has grown past."""
    index = 0
    while index < count:
        page = read_page(fd, index)
        if page[FILE_ID:] != ZERO_PAGE[FILE_ID:]:
            yield index, page
        try:
            index = os.lseek(fd, (index + 1) * PAGE, os.SEEK_DATA) // PAGE
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return


def open_page(opener: Opener, header: bytes, index: int, page: bytes) -> bytes:
    return opener(page if index else page[HEADER:], header + struct.pack("<Q", index))


def find_header(content_key: bytes, key_id: bytes, source: int, count: int) -> bytes:
    """The stored header, or else one that is put together again with the spare id."""
    stored = read_page(source, 0)[:HEADER]
    ids = [stored[-FILE_ID:], read_page(source, count)[:FILE_ID], bytes(FILE_ID)]
    headers = [b"plyf\1%c\0\0" % n + key_id + file for file in ids for n in CIPHERS]
    for index, page in islice(nonzero_pages(source, count), 64):
        for header in headers:
            with suppress(InvalidTag):
                open_page(CIPHERS[header[5]](content_key, header), header, index, page)
                return header
    if stored not in headers:
        raise ValueError("its header is damaged, or names an unknown version or cipher")
    return stored


def decrypt_file(
    content_key: bytes, key_id: bytes, source: int, target: int
) -> list[range]:
    """Writes every authentic block, and returns the ranges that are damaged."""
    length = os.fstat(source).st_size
    if 0 < length < PAGE:
        raise ValueError("it is cut short within its first page")
    if not any(nonzero_pages(source, length // PAGE)):
        return []
    header = find_header(content_key, key_id, source, length // PAGE)
    opener = CIPHERS[header[5]](content_key, header)

    size = seal = flags = end = 0
    is_headed = read_page(source, 0).startswith(header)
    damaged = [] if is_headed else [range(FIRST_PAYLOAD)]
    holes: list[range] = []
    for index, page in nonzero_pages(source, length // PAGE):
        start = block_start(index)
        if end < start:
            holes.append(range(end, start))
        end = block_start(index + 1)
        try:
            plain = open_page(opener, header, index, page)
            count = int.from_bytes(plain[:4], "little")
            if count > end - start:
                raise InvalidTag
        except InvalidTag:
            damaged.append(range(start, end))
            continue
        if index == 0:
            seal, flags = struct.unpack_from("<QQ", plain, 4)
        payload = plain[-(end - start) :][:count]
        size = start + count
        while payload:
            payload = payload[os.pwrite(target, payload, size - len(payload)) :]
    os.ftruncate(target, size)

    if not flags & 1:
        for hole in holes:
            # To the end of the block that holds the last sealed byte.
            sealed_end = block_start(
                (seal + PAYLOAD - FIRST_PAYLOAD - 1) // PAYLOAD + 1
            )
            if hole.start < seal:
                damaged.append(range(hole.start, min(hole.stop, sealed_end)))
    if seal > size or any(part.start >= size for part in damaged):
        damaged.append(range(size, max([seal, *(part.stop for part in damaged)])))
    merged: list[range] = []
    for part in sorted(damaged, key=lambda part: part.start):
        if merged and part.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, part.stop))
        else:
            merged.append(part)
    return merged


# Names


class Entry(NamedTuple):
    stored: bytes
    name: bytes
    # The directory id that is sealed with the name.
    parent_id: bytes = bytes(8)
    # Whether a sync client has added to the stored name.
    is_copy: bool = False


def is_own(path: bytes, name: bytes) -> bool:
    """Whether an entry in the top of a store is plyfs's, or a copy of the volume file."""
    if re.fullmatch(rb"plyfs.*\.toml", name, re.IGNORECASE | re.DOTALL):
        with suppress(OSError, ValueError, RecursionError):
            if "stack" in tomllib.loads(read_small(path, 1 << 20).decode("utf-8-sig")):
                return True
    return bool(RESERVED.fullmatch(name))


def conflict_name(name: bytes, number: int) -> bytes:
    dot = name.rfind(b".")
    if dot <= 0 or len(name) - dot > 16:
        dot = len(name)
    ending = b" (conflict %d)%s" % (number, name[dot:])
    cut = min(dot, 255 - len(ending))
    while 0 < cut < dot and name[cut] & 0xC0 == 0x80:
        cut -= 1
    return name[:cut] + ending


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
        while conflict_name(entry.name, number) in shown:
            number += 1
        shown[conflict_name(entry.name, number)] = entry
    return shown


class Reader:
    """Copies a store's tree. It only ever creates entries, so it follows no symlink."""

    def __init__(
        self, key: bytes, store: Path, sealed_names: bool, transparent: bool = False
    ) -> None:
        self.store, self.sealed_names = store, sealed_names
        self.transparent = transparent
        self.content_key = derive(key, "content")
        self.key_id = derive(key, "fingerprint", n=16)[:8]
        self.name_key = derive(key, "names", n=64)
        self.directory_key = derive(key, "directories")
        self.symlink_key = derive(derive(key, "symlinks"), "values", n=64)
        self.xattr_key = derive(derive(key, "xattrs"), "values", n=64)
        self.label_key = derive(derive(key, "xattrs"), "labels")
        # Whoever can write to the store can set its modes and owners.
        self.drops_privileges = os.geteuid() == 0
        self.problems = 0
        self.long_targets: dict[bytes, bytes] = {}
        self.links = b""

    def report(self, path: bytes, problem: object) -> None:
        self.problems += 1
        say(f"error: {os.fsdecode(path)}: {problem}")

    def leaves_out(self, path: bytes, privilege: str) -> bool:
        if self.drops_privileges:
            name = os.fsdecode(path)
            say(f"note: {name}: left out {privilege}; --keep-privileges keeps it")
        return self.drops_privileges

    @contextmanager
    def going_on(self, path: bytes, part: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            self.report(path, f"{part}: {getattr(error, 'strerror', None) or error}")

    def spare_name(self, text: bytes) -> bytes:
        """The sealed name with this hash, for an entry that has no good side file."""
        spares = bytes(self.store / ".plyfs/plies/long-names")
        for folder in os.listdir(spares):
            with suppress(OSError, ValueError):
                content = read_small(b"/".join([spares, folder, b"1" + text]), 512)
                if base32(sha256(content)[:20]) == text:
                    return content
        raise ValueError("the side file is missing or wrong")

    def entries(self, directory: int, path: bytes) -> Iterator[Entry]:
        names = sorted(map(os.fsencode, os.listdir(directory)))
        # The side files, by hash. A sync client may have renamed one, so any copy will do.
        sides: dict[bytes, bytes] = {}
        for side in names:
            if self.sealed_names and side.startswith(b"1"):
                with suppress(OSError, ValueError):
                    content = read_small(at(directory, side), 512)
                    sides[base32(sha256(content)[:20])] = content
        for stored in names:
            if path == b"." and is_own(at(directory, stored), stored):
                continue
            if not self.sealed_names:
                yield Entry(stored, stored)
                continue
            ((mark, text, suffix),) = STORED_NAME.findall(stored.lower())[:1]
            if suffix.endswith(b".partial") or (mark == b"1" and len(text) == 32):
                continue
            try:
                if mark:
                    sealed = sides.get(text) or self.spare_name(text)
                else:
                    sealed = from_base32(text)
                plain = open_siv(self.name_key, sealed)
            except (OSError, ValueError):
                where = path + b"/" + stored
                if mark and len(text) == 32:
                    self.report(path + b"/" + text, "its long name is lost")
                    yield Entry(stored, text, is_copy=bool(suffix))
                elif len(text) >= 64:
                    self.report(where, "its name is damaged, or under another key")
                elif self.transparent:
                    self.report(where, "it is plain, and left out with all under it")
                else:
                    say(
                        f"note: {os.fsdecode(where)}: skipped, as plyfs did not write it"
                    )
                continue
            yield Entry(stored, plain[8:].rstrip(b"\0"), plain[:8], bool(suffix))

    def find_long_targets(self) -> None:
        """Notes where each file of the `symlinks` directory is stored."""

        def listing(folder: bytes) -> list[tuple[bytes, bytes]]:
            with opened(folder, os.O_DIRECTORY) as fd:
                return [
                    (e.name, folder + b"/" + e.stored)
                    for e in self.entries(fd, b".plyfs")
                ]

        own = self.store / ".plyfs/plies" / ("names" if self.sealed_names else "")
        with self.going_on(b".plyfs", "cannot list it"), suppress(FileNotFoundError):
            for name, folder in listing(bytes(own)):
                if name == b"symlinks":
                    self.long_targets.update(listing(folder))

    def link_target(self, stored: bytes) -> bytes:
        if not stored.startswith(b"."):
            sealed = base64.urlsafe_b64decode(stored + b"==")
        elif stored[1:] in self.long_targets:
            sealed = read_small(self.long_targets[stored[1:]], 8192)
            if base32(sha256(sealed)) != stored[1:]:
                raise ValueError("the file that holds its target is damaged")
        else:
            raise ValueError("the file that holds its target is missing")
        return open_value(self.symlink_key, sealed)

    def copy_xattr(
        self, source: bytes, target: bytes, path: bytes, stored: str
    ) -> None:
        if stored in ACLS:
            name, value = (
                stored.encode(),
                os.getxattr(source, stored, follow_symlinks=False),
            )
        elif stored.startswith(("user.plyfs.", "trusted.plyfs.")):
            sealed = os.getxattr(source, stored, follow_symlinks=False)
            name, _, value = open_value(self.xattr_key, sealed).partition(b"\0")
            label = base32(derive(self.label_key, "label", name, 16))
            if label.decode() != stored.split(".", 2)[2]:
                raise ValueError("it is stored under another's label")
        else:
            return
        if name == b"security.capability" and self.leaves_out(path, "a capability"):
            return
        os.setxattr(target, name, value, follow_symlinks=False)

    def copy_attributes(
        self, source: bytes, target: bytes, path: bytes, info: os.stat_result
    ) -> None:
        # A new owner clears capabilities and set-id bits, so it comes first.
        if os.geteuid() == 0:
            with self.going_on(path, "its owner"):
                os.lchown(target, info.st_uid, info.st_gid)
        names: list[str] = []
        with self.going_on(path, "its extended attributes"):
            try:
                names = os.listxattr(source, follow_symlinks=False)
            except OSError as error:
                if error.errno != errno.EOPNOTSUPP:
                    raise
        # An ACL may take away the right to set the others.
        for name in sorted(names, key=lambda name: name in ACLS):
            with self.going_on(path, "an extended attribute"):
                self.copy_xattr(source, target, path, name)
        with self.going_on(path, "its mode and times"):
            mode = stat.S_IMODE(info.st_mode)
            set_ids = 0 if stat.S_ISDIR(info.st_mode) else mode & 0o6000
            if set_ids and self.leaves_out(path, "a set-id bit"):
                mode ^= set_ids
            if not stat.S_ISLNK(info.st_mode):
                os.chmod(target, mode)
            os.utime(
                target, ns=(info.st_atime_ns, info.st_mtime_ns), follow_symlinks=False
            )

    def copy_directory(
        self, source: bytes, target: bytes, path: bytes, entry: Entry
    ) -> None:
        if path.count(b"/") > DEPTH_MAX:
            raise ValueError(f"it lies more than {DEPTH_MAX} deep")
        own_id = derive(
            self.directory_key, "directory", entry.parent_id + entry.name, 8
        )
        with (
            opened(source, os.O_DIRECTORY) as old,
            opened(target, os.O_DIRECTORY) as new,
        ):
            for name, child in settle_names(
                list(self.entries(old, path)), own_id
            ).items():
                with self.going_on(path + b"/" + name, "not extracted"):
                    if name in (b"", b".", b"..") or b"/" in name:
                        raise ValueError("no entry can have that name")
                    self.copy(
                        at(old, child.stored), at(new, name), path + b"/" + name, child
                    )

    def copy(self, source: bytes, target: bytes, path: bytes, entry: Entry) -> None:
        info = os.lstat(source)
        linked = info.st_nlink > 1 and not stat.S_ISDIR(info.st_mode)
        first = b"%s/%d-%d" % (self.links, info.st_dev, info.st_ino)
        if linked and os.path.lexists(first):
            os.link(first, target, follow_symlinks=False)
            return
        if stat.S_ISDIR(info.st_mode):
            os.mkdir(target, 0o700)
            self.copy_directory(source, target, path, entry)
        elif stat.S_ISLNK(info.st_mode):
            os.symlink(self.link_target(os.readlink(source)), target)
        elif stat.S_ISREG(info.st_mode):
            with (
                opened(source) as old,
                opened(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as new,
            ):
                try:
                    damaged = decrypt_file(self.content_key, self.key_id, old, new)
                except ValueError:
                    os.unlink(target)
                    raise
            for part in damaged:
                self.report(path, f"bytes {part.start}..{part.stop} are damaged")
        else:
            is_device = stat.S_ISCHR(info.st_mode) or stat.S_ISBLK(info.st_mode)
            if is_device and self.leaves_out(path, "a device"):
                return
            os.mknod(target, stat.S_IFMT(info.st_mode) | 0o600, info.st_rdev)
        self.copy_attributes(source, target, path, info)
        if linked:
            with self.going_on(path, "its other names become copies"):
                os.link(target, first, follow_symlinks=False)

    def extract(self, folder: Path) -> None:
        source, target = self.store.resolve(strict=True), folder.resolve()
        if target.is_relative_to(source):
            raise ValueError(f"{folder} is inside the store; name a folder elsewhere")
        info = source.stat()
        # New and private, so that nobody can have put a symlink in the way.
        folder.mkdir(0o700)
        self.find_long_targets()
        # A file's first name may be out of reach by the time of its second.
        with tempfile.TemporaryDirectory(dir=bytes(target)) as self.links:
            self.copy_directory(bytes(source), bytes(target), b".", Entry(b"", b""))
        self.copy_attributes(bytes(source), bytes(target), b".", info)


def read_secret(path: str) -> str:
    if path == "-" and sys.stdin.isatty():
        return getpass.getpass("Passphrase or recovery key: ")
    with open(0 if path == "-" else path, "rb") as file:
        line = file.readline(8192)
    return line.decode("utf-8-sig").removesuffix("\n").removesuffix("\r")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("volume", type=Path, help="the folder that holds plyfs.toml")
    parser.add_argument("target", type=Path, help="the folder to make")
    parser.add_argument(
        "--passphrase-file",
        default="-",
        metavar="FILE",
        help="its first line is a passphrase or the recovery key (default: standard input)",
    )
    parser.add_argument(
        "--without-volume-file",
        choices=["sealed-names", "plain-names"],
        help="read the folder as a store of this kind, with the recovery key alone",
    )
    parser.add_argument(
        "--keep-privileges",
        action="store_true",
        help="as root, also make set-id files, capabilities and devices",
    )
    arguments = parser.parse_args()
    try:
        secret = read_secret(arguments.passphrase_file)
        if not arguments.without_volume_file:
            reader = Reader(*unlock(arguments.volume, secret))
        elif key := recovery_key(secret):
            reader = Reader(
                key, arguments.volume, arguments.without_volume_file == "sealed-names"
            )
        else:
            raise WrongSecret("that is no recovery key, or it is mistyped")
        reader.drops_privileges &= not arguments.keep_privileges
        # Each level of the tree takes two descriptors and two calls.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        sys.setrecursionlimit(3 * DEPTH_MAX)
        reader.extract(arguments.target)
    except (OSError, ValueError) as error:
        say(f"error: {error}")
        return 12 if isinstance(error, WrongSecret) else 1
    return 1 if reader.problems else 0


if __name__ == "__main__":
    sys.exit(main())
