"""Show or clear the cache of compiled models."""

import argparse

from webnn.cli.reporting import Status, as_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="delete every entry")


def execute(arguments: argparse.Namespace) -> Status:
    from webnn.runtime import cache

    if arguments.clear:
        cache.evict(room=-1)
    folder, sizes = cache.folder(), [status.st_size for status in cache.entries().values()]
    if arguments.json:
        where = folder and str(folder)
        print(as_json({"folder": where, "entries": len(sizes), "bytes": sum(sizes), "limit": cache.limit_bytes()}))
    elif folder:
        print(f"{folder}: {len(sizes)} entries, {sum(sizes) >> 20} of at most {cache.limit_bytes() >> 20} MB")
    else:
        print("The cache is off. Set WEBNN_CACHE to a folder to turn it on.")
    return Status.SUCCESS
