"""Key derivation and encodings, as docs/format.md gives them."""

import base64
import hashlib
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF


def derive(key: bytes, purpose: str, context: bytes = b"", n: int = 32) -> bytes:
    info = f"plyfs 1 {purpose}\0".encode() + context
    return HKDF(SHA256(), n, None, info).derive(key)


def open_siv(key: bytes, sealed: bytes, *data: bytes) -> bytes:
    if len(sealed) > 16:
        with suppress(InvalidTag):
            return AESSIV(key).decrypt(sealed, list(data))
    raise ValueError("it does not authenticate")


def base32(data: bytes) -> bytes:
    return base64.b32encode(data).rstrip(b"=").lower()


def from_base32(text: bytes) -> bytes:
    data = base64.b32decode(text.upper() + b"=" * (-len(text) % 8))
    if base32(data) != text.lower():
        raise ValueError("its base 32 has stray bits")
    return data


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
