"""From a secret to the keys and the stack: docs/volume-file.md."""

import base64
import hmac
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from argon2.exceptions import HashingError
from argon2.low_level import Type, hash_secret_raw

from .crypto import derive, open_siv
from .folder import FolderNode
from .group import Label, Member
from .messages import FAILURES, say
from .stores import Store
from .vault import NOTE, Vault

Table = dict[str, Any]

LOCAL_URL = re.compile("(?:packed|album):(.*)", re.DOTALL)
# What a malformed volume file may raise.
MALFORMED = (*FAILURES, KeyError, TypeError, OverflowError, RecursionError)
# The numbers of the salt's copies, with the memory and the passes of that cost.
POINTER_COSTS = [(range(3), 262144, 4), (range(3, 6), 64, 1)]


class WrongSecret(ValueError):
    """Neither a passphrase nor the recovery key of this volume."""


class Volume(NamedTuple):
    document: Table
    key: bytes
    stack_key: bytes
    # Where relative paths start.
    base: Path
    # The store by which the volume was entered, if any, by name.
    entered: dict[str, Path]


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


def check_stack(document: Table, key: bytes) -> bytes:
    """Returns the stack key."""
    if "rewrite" in document:
        raise ValueError(
            "an upgrade or a rekey is unfinished, which only plyfs can finish"
        )
    if document["format"] != 1:
        raise ValueError("it has a format that only a newer reader knows")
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
            return stack_key
    raise WrongSecret("that key belongs to another volume")


def local_path(table: Table) -> Path | None:
    """That of a store, unless it is on a server."""
    if match := LOCAL_URL.fullmatch(table.get("url", "")):
        return Path(match[1])
    return Path(table["path"]) if "path" in table else None


def read_toml(path: Path) -> Table:
    stored = FolderNode(bytes(path.resolve())).read_small(1 << 20)
    return tomllib.loads(stored.decode("utf-8-sig"))


def entered_by(document: Table, key: bytes, folder: Path, mark: Table) -> Volume:
    """`mark` says which store the folder is, unless it is empty."""
    stack_key, folder = check_stack(document, key), folder.resolve()
    if mark.get("name") not in document["stack"]:
        return Volume(document, key, stack_key, folder, {})
    own = local_path(document["stack"][mark["name"]])
    base = Path(mark.get("origin", ""))
    if own and not own.is_absolute():
        cut = len(folder.parts) - len(own.parts)
        base = Path(*folder.parts[:cut]) if folder.parts[cut:] == own.parts else base
    return Volume(document, key, stack_key, base, {mark["name"]: folder})


def unlock_folder(folder: Path, secret: str) -> Volume:
    path, mark = folder / "plyfs.toml", {}
    with suppress(*MALFORMED):
        mark = read_toml(folder / ".plyfs/store.toml")
    try:
        document = read_toml(path)
        key = recovery_key(secret) or key_from_slots(document, secret)
        return entered_by(document, key, folder, mark)
    except WrongSecret:
        raise
    except MALFORMED as error:
        hint = "name a store of objects as packed:FOLDER; for a folder, --without-volume-file takes the recovery key alone"
        raise ValueError(f"cannot use {path} ({error}); {hint}") from error


def notes(store: Store, key: bytes, numbers: range | None = None) -> Iterator[bytes]:
    """The bodies of those with these numbers, or of all."""
    vault = Vault(Member(store, key), key)
    labels = (Label(NOTE, 0, n) for n in numbers) if numbers else vault.source.labels
    return (body for _, body in vault.whole(*labels))


def keys_in(store: Store, secret: str) -> Iterator[tuple[bytes, bytes]]:
    """The volume keys and stack keys that a secret may stand for."""
    if key := recovery_key(secret):
        yield key, derive(key, "stack key")
        return
    passphrase = unicodedata.normalize("NFC", secret).encode()
    for numbers, memory, passes in POINTER_COSTS:
        for salt in set(notes(store, bytes(32), numbers)):
            outer = hash_secret_raw(
                passphrase, salt, passes, memory, 1, 32, Type.ID, 0x13
            )
            yield from (
                (body[:32], body[32:64]) for body in notes(store, outer, range(2))
            )


def unlock_store(folder: Path, secret: str) -> Volume:
    store = Store(FolderNode(bytes(folder.resolve(strict=True))))
    for key, stack_key in keys_in(store, secret):
        found = []
        for body in notes(store, derive(stack_key, "volume record")):
            with suppress(*MALFORMED):
                record = tomllib.loads(body.decode())
                document = tomllib.loads(record["file"])
                found.append((document["revision"], record["serial"], document, record))
        if found:
            *_, document, record = max(found, key=lambda it: it[:2])
            try:
                return entered_by(document, key, folder, record)
            except WrongSecret:
                continue
            except MALFORMED as error:
                raise ValueError(
                    f"cannot use the volume file in {folder} ({error})"
                ) from error
    raise WrongSecret(f"no volume in {folder} has that passphrase or recovery key")


def unlock(place: str, secret: str) -> Volume:
    """`place` is a folder with the volume file, or the URL of a local store."""
    if match := LOCAL_URL.fullmatch(place):
        return unlock_store(Path(match[1]), secret)
    return unlock_folder(Path(place), secret)
