"""The postcard format, which objects and the state of a mirror have."""

from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")


class Wire:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def __bool__(self) -> bool:
        """Whether any bytes are left."""
        return self.at < len(self.data)

    def take(self, length: int) -> bytes:
        self.at += length
        if self.at > len(self.data):
            raise ValueError("a stored structure is cut short")
        return self.data[self.at - length : self.at]

    def number(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            (byte,) = self.take(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("a stored number is too long")

    def numbers(self, count: int) -> list[int]:
        return [self.number() for _ in range(count)]

    def signed(self) -> int:
        value = self.number()
        return ~(value >> 1) if value & 1 else value >> 1

    def time_ns(self) -> int:
        return self.signed() * 10**9 + self.number()

    def string(self) -> bytes:
        return self.take(self.number())

    def option(self, read: Callable[[], T]) -> T | None:
        return read() if self.number() else None

    def many(self, read: Callable[[], T]) -> list[T]:
        return [read() for _ in range(self.number())]


def decompress(frame: bytes, limit: int) -> bytes:
    # Here, since a volume in one folder needs no zstd.
    import zstandard

    try:
        if zstandard.frame_content_size(frame) > limit:
            raise ValueError("a compressed block is too long")
        return zstandard.ZstdDecompressor().decompress(frame, max_output_size=limit)
    except zstandard.ZstdError as error:
        raise ValueError(f"a compressed block is malformed: {error}") from error


def records(wire: Wire) -> Iterator[tuple[int, Wire]]:
    """The variant of each record, with the wire from which its fields must be read."""
    while wire:
        block = Wire(decompress(wire.string(), 2 << 20))
        while block:
            yield block.number(), block
