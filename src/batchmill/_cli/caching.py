"""The commands `index` and `cache`."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

import typer

from .._machine import cache_folder
from .._planning.plan import Plan
from .._planning.policy import Settings
from .._sources.table_cache import cached_census
from .._storage import cache as store
from .._text import counted
from . import batching, options, stored
from .groups import with_groups
from .rendering import say, show_json, show_table


@with_groups
def index(
    *,
    files: options.Files,
    force: Annotated[bool, typer.Option("--force", help="Rebuild indexes that look current.")] = False,
    reading: stored.StoredOptions,
    columns: options.Columns = None,
    max_tokens: Annotated[int | None, typer.Option(help="Also make the tables for buckets of this budget.")] = None,
    pack: Annotated[int | None, typer.Option(help="Also make the tables for packed rows of this length.")] = None,
    by: batching.By = None,
    max_length: batching.MaxLength = None,
    too_long: batching.TooLong = None,
    as_json: options.Json = False,
) -> None:
    """Build indexes once, and keep them beside the data.

    Given a policy, it does the same for the planner's tables of a large local dataset.
    """
    data = reading.find(files, is_looking=True, takes_all=True, indexes="replace" if force else "beside").warned()
    counts = data.index()
    built = len(data.request.built)
    if max_tokens or pack:
        policy = batching.PolicyOptions(
            max_tokens=max_tokens, pack=pack, by=by, max_length=max_length, too_long=too_long
        ).policy()
        source = replace(data, request=replace(data.request, columns=columns or None, indexes="trust")).open()
        Plan.of(cached_census(source, beside=True), Settings(policy))
    if as_json:
        show_json({"files": counts.files, "records": counts.records, "built": built})
    else:
        say(f"{counted(counts.records, 'record')} in {counted(counts.files, 'file')}; built {counted(built, 'index')}.")


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete all that is in it.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show, or clear, the cache of indexes, staged files and kernels."""
    if clear:
        store.clear()
    sizes = {kind: [size for _, size, _ in store.entries(kind)] for kind in store.KINDS}
    contents = {kind: {"files": len(each), "bytes": sum(each)} for kind, each in sizes.items()}
    folder = cache_folder()
    limit = store.limit()
    if as_json:
        show_json({"folder": str(folder), "limit": limit, **contents})
    else:
        say(f"{folder} (BATCHMILL_CACHE), with room for {limit:,} bytes (BATCHMILL_CACHE_LIMIT)")
        show_table(["", "files", "bytes"], [(kind, *each.values()) for kind, each in contents.items()])
