"""Makes a tree of the versions and names: docs/objects-format.md, "Repair"."""

import stat
from collections import defaultdict
from itertools import count

from .inodes import PRIVATE, TOP, Tree
from .nodes import conflict_name
from .sets import Dot, Member, Name, Sets, Version

REPAIR = Dot(2**64 - 1, 0, 1, 0)


def copy_name(name: bytes, node: int) -> bytes:
    return conflict_name(name, f"{node % 1_000_000:06}")


class Repair:
    def __init__(self, sets: Sets) -> None:
        self.sets = sets
        self.alive: dict[int, Version] = {}
        # The names of each node, and those in each directory.
        self.of: defaultdict[int, set[Name]] = defaultdict(set)
        self.at: defaultdict[int, defaultdict[bytes, set[Name]]]
        self.at = defaultdict(lambda: defaultdict(set))
        self.crowded: set[tuple[int, bytes]] = set()

    def run(self, tree: Tree) -> None:
        copies = self.choose_versions()
        for name in self.sets.names:
            if name.directory not in self.alive:
                self.sets.ghosts.setdefault(name.directory, Version())
            self.add(name)
        self.drop_names()
        places = {node: min(self.of[node], default=None) for node in copies.values()}
        for node in sorted(self.alive.keys() - copies.keys()):
            if node > PRIVATE and not self.of[node]:
                self.give_name(*self.last_place(node), node)
        for copy, original in copies.items():
            place = places[original]
            directory, text = place[:2] if place else self.last_place(original)
            self.give_name(directory, copy_name(text, copy), copy)
        self.revive_directories()
        self.break_cycles()
        while self.crowded:
            self.share_out(*min(self.crowded))
        tree.inodes.update(self.alive)
        for directory, entries in self.at.items():
            named = (name for names in entries.values() for name in names)
            tree.entries[directory] = {name.name: name.node for name in named}

    def is_directory(self, node: int) -> bool:
        version = self.alive.get(node) or self.sets.ghosts.get(node)
        return bool(version and version.meta.kind == stat.S_IFDIR)

    def add(self, name: Name) -> None:
        self.of[name.node].add(name)
        self.at[name.directory][name.name].add(name)
        if len(self.at[name.directory][name.name]) > 1:
            self.crowded.add((name.directory, name.name))

    def drop(self, name: Name) -> None:
        self.of[name.node].discard(name)
        self.at[name.directory][name.name].discard(name)
        self.sets.places[name.node] = name.directory, name.name

    def give_name(
        self, directory: int, text: bytes, node: int, is_link: int = 0
    ) -> None:
        self.add(Name(directory, text, node, REPAIR._replace(is_link=is_link)))

    def last_place(self, node: int) -> tuple[int, bytes]:
        directory, text = self.sets.places.get(node) or (
            TOP,
            copy_name(b"recovered", node),
        )
        return directory if self.is_directory(directory) else TOP, text

    def parent(self, directory: int) -> int:
        return min((name.directory for name in self.of[directory]), default=TOP)

    def choose_versions(self) -> dict[int, int]:
        """Returns the original of each new conflict copy."""
        copies = {}
        for node, versions in list(self.sets.versions.items()):
            for dot in sorted(versions, key=lambda dot: dot.rank)[:-1]:
                if versions[dot].meta.kind == stat.S_IFREG:
                    self.sets.fork(Member(node, dot))
                    copies[Member(node, dot).forked().node] = node
                else:
                    del versions[dot]
        for node, versions in self.sets.versions.items():
            version = self.alive[node] = versions[
                max(versions, key=lambda dot: dot.rank)
            ]
            last = self.sets.access.get(node, version)
            if last.access > version.access:
                mode, uid, gid = last.meta.mode, last.meta.uid, last.meta.gid
                version.meta = version.meta._replace(mode=mode, uid=uid, gid=gid)
                version.xattrs = last.xattrs
        for top in TOP, PRIVATE:
            self.alive.setdefault(top, self.sets.ghosts.get(top, Version()))
        return copies

    def drop_names(self) -> None:
        """Drops the names of nothing, and those that have lost to another rename."""
        for node, names in list(self.of.items()):
            is_directory = self.is_directory(node)
            may_stay = node > PRIVATE and (node in self.alive or is_directory)
            moves = [
                n for n in names if is_directory or not may_stay or not n.dot.is_link
            ]
            moves.sort(key=lambda name: (name.dot.rank, name), reverse=True)
            for name in moves[may_stay:]:
                self.drop(name)

    def revive_directories(self) -> None:
        needed = {name.directory for node in self.alive for name in self.of[node]}
        while needed := needed - self.alive.keys():
            for node in sorted(needed):
                self.alive[node] = self.sets.ghosts[node]
                if not self.of[node]:
                    self.give_name(*self.last_place(node), node)
                needed.add(self.parent(node))
        for node in self.of.keys() - self.alive.keys():
            for name in list(self.of[node]):
                self.drop(name)

    def break_cycles(self) -> None:
        done = {TOP, PRIVATE}
        for node in filter(self.is_directory, self.alive):
            path = []
            while node not in done:
                done.add(node)
                path.append(node)
                node = self.parent(node)
            if node in path:
                name = min(self.of[min(path[path.index(node) :])])
                self.drop(name)
                self.give_name(TOP, name.name, name.node)

    def share_out(self, directory: int, text: bytes) -> None:
        """Leaves one node under a name."""

        def order(name: Name) -> tuple[int, ...]:
            is_other = not self.is_directory(name.node)
            rank = (-part for part in name.dot.rank)
            return is_other, is_other and name.dot.is_repair, name.node, *rank

        self.crowded.remove((directory, text))
        names = sorted(self.at[directory][text], key=order)
        placed = [name.node for name in names[:1]]
        for name in names[1:]:
            self.drop(name)
            if name.node in placed:
                continue
            placed.append(name.node)
            if self.is_directory(name.node):
                for inner in [n for held in self.at[name.node].values() for n in held]:
                    self.drop(inner)
                    self.give_name(placed[0], inner.name, inner.node, inner.dot.is_link)
                continue
            for attempt in count():
                free = copy_name(text, name.node + attempt)
                if all(other.node == name.node for other in self.at[directory][free]):
                    self.give_name(directory, free, name.node, name.dot.is_link)
                    break
