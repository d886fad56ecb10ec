"""Show or clear the cache of compiled models."""

import argparse

from webnn.cli.reporting import Status, as_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="delete every entry")


def execute(arguments: argparse.Namespace) -> Status:
    from webnn.runtime import cache

    if arguments.clear:
        cache.evict(room=-1)
    folder, count = cache.folder(), len(cache.entries())
    size = sum(status.st_size for status in cache.files().values())
    if arguments.json:
        where = folder and str(folder)
        print(as_json({"folder": where, "entries": count, "bytes": size, "limit": cache.limit_bytes()}))
    elif folder:
        print(f"{folder}: {count} entries, {size >> 20} of at most {cache.limit_bytes() >> 20} MB")
    else:
        print("The cache is off. Set WEBNN_CACHE to a folder to turn it on.")
    return Status.SUCCESS
