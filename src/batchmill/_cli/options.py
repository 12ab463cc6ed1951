"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from .._errors import Error, require
from .._planning.policies import Buckets, Fixed, Pack
from .._planning.policy import Policy

Files = Annotated[list[str], typer.Argument(help="Files, folders, globs, prefixes or URLs.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is there.")]
Workers = Annotated[int | None, typer.Option(help="Processes to build with.  [default: all cores]")]
Scheduler = Annotated[str | None, typer.Option(help="Build on the Dask cluster at this address.")]
Compression = Annotated[str | None, typer.Option(help="gzip or zlib.")]
Shuffle = Annotated[bool, typer.Option("--shuffle", help="Shuffle records across all shards.")]
OnError = Annotated[str, typer.Option(help="raise, or skip to count bad inputs and go on.")]
MaxErrors = Annotated[int, typer.Option(help="The most inputs to skip.")]
Import = Annotated[list[str] | None, typer.Option("--import", help="A module that registers problems. Repeatable.")]
Seed = Annotated[int, typer.Option(help="Decides every random choice.")]
Columns = Annotated[list[str] | None, typer.Option("--column", help="Read only this feature. Repeatable.")]

MaxTokens = Annotated[int | None, typer.Option(help="Bucket to this many tokens a batch.  [default: 4096]")]
BatchSize = Annotated[int | None, typer.Option(help="Fixed batches of this many examples; with --pack, rows.")]
PackLength = Annotated[int | None, typer.Option("--pack", help="Pack rows of this length.")]
Shapes = Annotated[int | None, typer.Option(help="Pad buckets to at most this many shapes.")]
By = Annotated[list[str] | None, typer.Option(help="Bucket or pack by this feature. Repeatable.")]
MaxLength = Annotated[int | None, typer.Option(help="Longer examples are too long.")]
TooLong = Annotated[str | None, typer.Option(help="error, drop, truncate or keep.")]

DEFAULT_TOKENS = 4096


def policy_from(
    max_tokens: int | None,
    batch_size: int | None,
    pack: int | None,
    shapes: int | None,
    by: list[str] | None,
    max_length: int | None,
    too_long: str | None,
    min_length: int = 0,
) -> Policy:
    options: dict[str, Any] = {"too_long": too_long} if too_long else {}
    if pack is None and batch_size is None:
        budget = DEFAULT_TOKENS if max_tokens is None else max_tokens
        options = options or {"too_long": "keep" if max_length is None else "error"}
        return Buckets(budget, by=by or None, shapes=shapes, min_length=min_length, max_length=max_length, **options)
    bucketing = {"max-tokens": max_tokens, "shapes": shapes, "max-length": max_length, "min-length": min_length}
    for name, value in (bucketing | ({} if pack else {"by": by, "too-long": too_long})).items():
        if value:
            raise Error(f"--{name} is for buckets, so it does not go with --{'pack' if pack else 'batch-size'}.")
    if pack is None:
        return Fixed(batch_size or 0)
    return Pack(dict.fromkeys(by, pack) if by else pack, 8 if batch_size is None else batch_size, **options)


@contextmanager
def cluster(scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is None:
        yield None
        return
    try:
        client = require("distributed", "dask").Client(scheduler)
    except (OSError, ValueError) as error:
        raise Error(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error
    with client:
        yield client.get_executor(pure=False)


def pairs(option: str, items: list[str] | None) -> dict[str, str]:
    """Repeated NAME=VALUE options as a dict."""
    for item in items or ():
        if "=" not in item:
            raise Error(f"{option} takes NAME=VALUE, not {item!r}.")
    return dict(item.split("=", 1) for item in items or ())
