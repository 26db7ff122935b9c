#!/usr/bin/env python3
"""Extracts a plyfs volume to a new folder, without plyfs or FUSE.

It follows the format's pages under docs/, and shares no code with plyfs. It needs the
folder plyfs_reader beside it, Linux, Python 3.11, and the packages cryptography and
argon2-cffi; for a volume that is not in one plain folder, also zstandard and xxhash.
The volume must not change meanwhile. Damage is reported, and damaged bytes come out as
zeros.

Exit status: 0 if all was extracted, 1 if not, 2 for bad usage, 12 for a wrong secret.
"""

import argparse
import getpass
import os
import resource
import sys
from pathlib import Path

from plyfs_reader import messages
from plyfs_reader.encrypt import Encrypt
from plyfs_reader.extract import DEPTH_MAX, Extraction
from plyfs_reader.folder import open_folder
from plyfs_reader.nodes import Ply
from plyfs_reader.stack import Stack
from plyfs_reader.volume import WrongSecret, recovery_key, unlock


def read_secret(path: str) -> str:
    if path == "-" and sys.stdin.isatty():
        return getpass.getpass("Passphrase or recovery key: ")
    with open(0 if path == "-" else path, "rb") as file:
        line = file.readline(8192)
    return line.decode("utf-8-sig").removesuffix("\n").removesuffix("\r")


def moved_store(text: str) -> tuple[str, Path]:
    name, folder = text.split("=", 1)
    return name, Path(folder)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "volume",
        help="a folder that holds plyfs.toml, or packed:FOLDER or album:FOLDER",
    )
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
    parser.add_argument(
        "--store",
        type=moved_store,
        action="append",
        default=[],
        metavar="NAME=FOLDER",
        help="find this store there, rather than where the volume file says",
    )
    return parser.parse_args()


def open_volume(arguments: argparse.Namespace) -> tuple[Ply, list[Path]]:
    """The top ply, and the folders of its stores."""
    secret = read_secret(arguments.passphrase_file)
    if not arguments.without_volume_file:
        stack = Stack(unlock(arguments.volume, secret), dict(arguments.store))
        return stack.open(), list(stack.paths())
    if not (key := recovery_key(secret)):
        raise WrongSecret("that is no recovery key, or it is mistyped")
    store, sealed_names = (
        Path(arguments.volume),
        arguments.without_volume_file == "sealed-names",
    )
    return Encrypt(open_folder(store), key, sealed_names).ply(is_top=True), [store]


def main() -> int:
    arguments = parse_arguments()
    # Each level of the tree takes a descriptor in every store, and two calls.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    sys.setrecursionlimit(3 * DEPTH_MAX)
    try:
        top, stores = open_volume(arguments)
        if any(arguments.target.resolve().is_relative_to(s.resolve()) for s in stores):
            raise ValueError(
                f"{arguments.target} is inside the store; name a folder elsewhere"
            )
        # Whoever can write to a store can set its modes and owners.
        drops_privileges = os.geteuid() == 0 and not arguments.keep_privileges
        Extraction(drops_privileges).run(top.root, arguments.target)
    except ModuleNotFoundError as error:
        messages.say(
            f"error: this volume needs the Python package {error.name}; install it"
        )
        return 1
    except messages.FAILURES as error:
        messages.say(f"error: {error}")
        return 12 if isinstance(error, WrongSecret) else 1
    return 1 if messages.problems else 0


if __name__ == "__main__":
    sys.exit(main())
