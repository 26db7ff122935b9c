"""What mirrors and released codes have in common: a node that has a part in each member."""

import stat
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable
from typing import TypeVar

from .messages import FAILURES
from .nodes import File, Node, Ply, absent

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)

# By the member's index.
Parts = dict[int, Node]
# 0 for the user's tree or 1 for the private one, and the names from there.
Path = tuple[int, tuple[bytes, ...]]


def ask(parts: dict[int, T], call: Callable[[int, T], H]) -> dict[int, H]:
    """The answers of the members that give one. If none does, it raises an error of theirs."""
    answers, failure = {}, None
    for index, part in parts.items():
        try:
            answers[index] = call(index, part)
        except FileNotFoundError:
            continue
        except FAILURES as error:
            failure = error
    if not answers:
        raise failure or absent()
    return answers


def commonest(answers: dict[int, H]) -> H:
    return Counter(answers.values()).most_common(1)[0][0]


class Spread(ABC):
    def __init__(self, members: dict[int, Ply]) -> None:
        self.members = members
        # What a member has at a path, if not its own entry there.
        self.redirects: dict[Path, dict[int, Node | None]] = {}

    def ply(self) -> Ply:
        def private() -> Node:
            return SpreadNode(
                self, (1, ()), ask(self.members, lambda _, m: m.private())
            )

        roots = {index: member.root for index, member in self.members.items()}
        return Ply(SpreadNode(self, (0, ()), roots), private)

    @abstractmethod
    def open(self, parts: Parts) -> File: ...

    def hides(self, directory: "SpreadNode", name: bytes, holders: int) -> bool:
        """Whether an entry that so many members have is not the user's."""
        return False


class SpreadNode(Node):
    def __init__(self, spread: Spread, path: Path, parts: Parts) -> None:
        kind = commonest({i: stat.S_IFMT(part.info.mode) for i, part in parts.items()})
        self.parts = {
            i: p for i, p in parts.items() if stat.S_IFMT(p.info.mode) == kind
        }
        self.spread, self.path = spread, path
        self.info = next(iter(self.parts.values())).info

    def names(self) -> list[bytes]:
        listings = ask(self.parts, lambda _, part: tuple(part.names()))
        holders = Counter(name for names in listings.values() for name in names)
        for (top, names), redirect in self.spread.redirects.items():
            if (top, names[:-1]) == self.path:
                for index, node in redirect.items():
                    holders[names[-1]] += bool(node) - (
                        names[-1] in listings.get(index, ())
                    )
        return sorted(
            n
            for n, count in holders.items()
            if count and not self.spread.hides(self, n, count)
        )

    def child(self, name: bytes) -> Node:
        path = self.path[0], (*self.path[1], name)
        redirect = self.spread.redirects.get(path, {})

        def find(index: int, part: Node) -> Node:
            if not (node := redirect[index] if index in redirect else part.child(name)):
                raise absent()
            return node

        return SpreadNode(self.spread, path, ask(self.parts, find))

    def target(self) -> bytes:
        return commonest(ask(self.parts, lambda _, part: part.target()))

    def open(self) -> File:
        return self.spread.open(self.parts)

    def xattr_keys(self) -> list[bytes]:
        # Each member may seal the names in its own way.
        return next(iter(self.parts.values())).xattr_keys()

    def xattr(self, key: bytes) -> tuple[bytes, bytes]:
        return commonest(ask(self.parts, lambda _, part: part.xattr(key)))
