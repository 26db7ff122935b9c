"""Tells the user what was not extracted, and counts it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# What a store may give: an error of the system, or bytes that make no sense.
FAILURES = (OSError, ValueError)

problems = 0


def say(text: str) -> None:
    safe = (c if c.isprintable() else ascii(c)[1:-1] for c in text)
    print("".join(safe), file=sys.stderr)


def report(where: bytes | str, problem: object) -> None:
    global problems
    problems += 1
    say(f"error: {os.fsdecode(where)}: {problem}")


def reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)


@contextmanager
def going_on(path: bytes, part: str) -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        report(path, f"{part}: {reason(error)}")
