"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from fractions import Fraction
from typing import Annotated

import typer

from .._errors import Error, require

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


def numbers_in(option: str, text: str) -> list[int]:
    """Whole numbers with commas between them. They may be written as 1e12."""
    try:
        values = [Fraction(part) for part in text.rstrip(",").split(",")]
    except (ValueError, ZeroDivisionError):
        values = []
    if not values or any(value.denominator != 1 for value in values):
        raise Error(f"{option} takes whole numbers, such as 4096 or 1e9, not {text!r}.")
    return list(map(int, values))


def one_number(option: str, text: str) -> int:
    number, *others = numbers_in(option, text)
    if others:
        raise Error(f"{option} takes one whole number, without commas, not {text!r}.")
    return number
