"""XOR, and the Reed-Solomon code of docs/stacks-format-1.md."""

import struct
from collections.abc import Iterable
from functools import cache, reduce

POLYNOMIAL = 0x1002D
BASIS = struct.unpack(
    ">16H",
    bytes.fromhex(
        "0001 ACCA 3C0E 163E C582 ED2E 914C 4012 6C98 10D8 6A72 B900 FDB8 FB34 FF38 991E"
    ),
)
# The number of elements that are not zero.
ORDER = 0xFFFF


def xor(parts: Iterable[bytes]) -> bytes:
    """Of parts that are equally long."""
    first, *others = parts
    numbers = (int.from_bytes(part) for part in (first, *others))
    return reduce(int.__xor__, numbers).to_bytes(len(first)) if others else first


@cache
def logarithms() -> tuple[list[int], list[int]]:
    """The logarithm of each symbol, and the symbol of each logarithm."""
    of_polynomial, power = [0] * (ORDER + 1), 1
    for exponent in range(ORDER):
        of_polynomial[power] = exponent
        power = power << 1 ^ (POLYNOMIAL if power >> 15 else 0)
    polynomials = [0]
    for element in BASIS:
        polynomials += [polynomial ^ element for polynomial in polynomials]
    log, exp = [of_polynomial[polynomial] for polynomial in polynomials], [0] * ORDER
    for symbol in range(1, ORDER + 1):
        exp[log[symbol]] = symbol
    return log, exp


def times(a: int, b: int) -> int:
    log, exp = logarithms()
    return a and b and exp[(log[a] + log[b]) % ORDER]


def divided(a: int, b: int) -> int:
    log, exp = logarithms()
    return a and exp[(log[a] - log[b]) % ORDER]


def coefficients(data: int, parity: int, shard: int) -> list[int]:
    """What each data shard is multiplied by to give this one."""
    if shard < data:
        return [int(column == shard) for column in range(data)]
    k, m = (1 << (count - 1).bit_length() for count in (data, parity))
    j = shard - data
    if k > m or (k == m and data <= parity):
        return [divided((m + i) // m, (m + i) ^ j) for i in range(data)]
    return [divided((k + j) // k, (k + j) ^ i) for i in range(data)]


@cache
def inverse(data: int, parity: int, shards: tuple[int, ...]) -> list[list[int]]:
    """For each data shard, what each of `shards` is multiplied by to give it."""
    rows = [
        coefficients(data, parity, shard) + coefficients(data, parity, at)
        for at, shard in enumerate(shards)
    ]
    for column in range(data):
        pivot = next(at for at in range(column, data) if rows[at][column])
        rows[column], rows[pivot] = rows[pivot], rows[column]
        lead = [divided(value, rows[column][column]) for value in rows[column]]
        rows = [[a ^ times(row[column], b) for a, b in zip(row, lead)] for row in rows]
        rows[column] = lead
    return [row[data:] for row in rows]


@cache
def tables(factor: int) -> list[bytes]:
    """From a symbol's low and high byte to the product's low byte, and then to its high one."""
    halves = [[times(factor, byte << shift) for byte in range(256)] for shift in (0, 8)]
    return [
        bytes(p >> shift & 0xFF for p in half) for shift in (0, 8) for half in halves
    ]


def decode(data: int, parity: int, pages: dict[int, bytes], wanted: int) -> bytes:
    """A page of the data shard `wanted`, from the same page of `data` shards."""
    if wanted in pages:
        return pages[wanted]
    if parity == 1:
        return xor(pages.values())
    lows, highs = [], []
    for factor, page in zip(
        inverse(data, parity, tuple(pages))[wanted], pages.values()
    ):
        low, high = (
            b"".join(page[at : at + 32] for at in range(start, len(page), 64))
            for start in (0, 32)
        )
        table = tables(factor)
        lows += [low.translate(table[0]), high.translate(table[1])]
        highs += [low.translate(table[2]), high.translate(table[3])]
    low, high = xor(lows), xor(highs)
    return b"".join(
        low[at : at + 32] + high[at : at + 32] for at in range(0, len(low), 32)
    )
