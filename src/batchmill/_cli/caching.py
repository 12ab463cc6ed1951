"""The commands `index` and `cache`."""

from __future__ import annotations

from typing import Annotated

import typer

from .._formats.tfrecord.finding import find_dataset
from .._formats.tfrecord.shard import Shard
from .._machine import cache_folder
from .._storage import cache as store
from .._storage.paths import Listing
from .._storage.threads import for_each_file
from .._text import counted
from . import options
from .rendering import say, show_json, show_table


def index(
    files: options.Files,
    force: Annotated[bool, typer.Option("--force", help="Rebuild indexes that look current.")] = False,
    as_json: options.Json = False,
) -> None:
    """Build indexes once, and keep them beside the data."""
    found, _ = find_dataset(Listing(files))
    results = for_each_file("indexing", found, lambda i: Shard.of(found[i]).keep_index_beside(force))
    records, built = sum(count for count, _ in results), sum(new for _, new in results)
    if as_json:
        show_json({"files": len(found), "records": records, "built": built})
    else:
        say(f"{counted(records, 'record')} in {counted(len(found), 'file')}; built {counted(built, 'index')}.")


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete all that is in it.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show, or clear, the cache of indexes, staged files and kernels."""
    if clear:
        store.clear()
    sizes = {kind: [size for _, size, _ in store.entries(kind)] for kind in store.KINDS}
    contents = {kind: {"files": len(each), "bytes": sum(each)} for kind, each in sizes.items()}
    folder, limit = cache_folder(), store.limit()
    if as_json:
        show_json({"folder": str(folder), "limit": limit, **contents})
    else:
        say(f"{folder} (BATCHMILL_CACHE), with room for {limit:,} staged bytes (BATCHMILL_CACHE_LIMIT)")
        show_table(["", "files", "bytes"], [(kind, *each.values()) for kind, each in contents.items()])
