"""The commands `index` and `cache`."""

from __future__ import annotations

import contextlib
from typing import Annotated

import typer

from .._machine import cache_folder
from .._records import cache as store
from .._records.manifest import find_dataset
from .._records.shard import Shard, for_each_file
from . import options
from .rendering import say, show_json, show_table


def index(
    files: options.Files,
    force: Annotated[bool, typer.Option("--force", help="Rebuild indexes that look current.")] = False,
    as_json: options.Json = False,
) -> None:
    """Build the indexes once and keep them beside the data, so that no reader has to."""
    found, _ = find_dataset(files)
    results = for_each_file("indexing", found, lambda i: Shard.of(found[i]).keep_index_beside(force))
    report = {
        "files": len(found),
        "records": sum(count for count, _ in results),
        "built": sum(new for _, new in results),
    }
    show_json(report) if as_json else say(
        "{records:,} records in {files:,} files; built {built:,} indexes.".format(**report)
    )


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete all that is in it.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show, or clear, the cache of indexes, staged files and kernels."""
    for _, _, path in (entry for kind in store.KINDS for entry in store.entries(kind)) if clear else ():
        with contextlib.suppress(FileNotFoundError):
            path.unlink()
    sizes = {kind: [size for _, size, _ in store.entries(kind)] for kind in store.KINDS}
    contents = {kind: {"files": len(each), "bytes": sum(each)} for kind, each in sizes.items()}
    if as_json:
        return show_json({"folder": str(cache_folder()), "limit": store.limit(), **contents})
    say(f"{cache_folder()} (BATCHMILL_CACHE), with room for {store.limit():,} staged bytes (BATCHMILL_CACHE_LIMIT)")
    return show_table(["", "files", "bytes"], [(kind, *each.values()) for kind, each in contents.items()])
