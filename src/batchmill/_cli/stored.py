"""The options that point a command at stored examples, whatever their format."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from .._dataset import Dataset
from .._formats.registry import FORMATS
from .._formats.request import Request
from .._formats.stored import Stored
from .._opening.reading import token_options
from .._storage.paths import Listing

_NAMES = ", ".join(each.name for each in FORMATS)
FLAGS = {"split": "--split", "config": "--config", "columns": "--column"}

FormatName = Annotated[str | None, typer.Option("--format", help=f"{_NAMES}.  [default: recognised]")]
Split = Annotated[str | None, typer.Option(help="Of a folder that has several, or all.")]
Config = Annotated[str | None, typer.Option(help="Of a dataset from the Hub that has several.")]
Dtype = Annotated[str | None, typer.Option(help="Of files that are only tokens, as in uint16.")]
End = Annotated[int | None, typer.Option(help="The token that closes a document in such files.")]
Begin = Annotated[int | None, typer.Option(help="The token that opens one.")]


def find(
    paths: list[str],
    name: str | None,
    choice: tuple[str | None, str | None],
    tokens: tuple[str | None, int | None, int | None],
    **more: Any,
) -> Stored:
    """`choice` is the split and the configuration, and `tokens` the dtype, the end and the begin."""
    split, config = choice
    request = Request(split=split, config=config, tokens=token_options(*tokens), flags=FLAGS, **more)
    return Stored.find(Listing(paths), request, name)


def dataset_of(found: Stored) -> Dataset:
    return Dataset._over(found.warned().open())
