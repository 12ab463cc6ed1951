"""The options that point a command at stored examples, whatever their format."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from .._dataset import Dataset
from .._formats.registry import FORMATS
from .._formats.request import Request
from .._formats.stored import Stored
from .._opening.reading import token_options
from .._storage.paths import Listing
from .groups import OptionGroup

_NAMES = ", ".join(each.name for each in FORMATS)
FLAGS = {"split": "--split", "config": "--config", "columns": "--column"}

FormatName = Annotated[str | None, typer.Option("--format", help=f"{_NAMES}.  [default: recognised]")]
Split = Annotated[str | None, typer.Option(help="Of a folder that has several, or all.")]
Config = Annotated[str | None, typer.Option(help="Of a dataset from the Hub that has several.")]
Dtype = Annotated[str | None, typer.Option(help="Of files that are only tokens, as in uint16.")]
End = Annotated[int | None, typer.Option(help="The token that closes a document in such files.")]
Begin = Annotated[int | None, typer.Option(help="The token that opens one.")]


@dataclass(frozen=True, kw_only=True)
class StoredOptions(OptionGroup):
    format: FormatName = None
    split: Split = None
    config: Config = None
    dtype: Dtype = None
    end: End = None
    begin: Begin = None

    def find(self, paths: list[str], **more: Any) -> Stored:
        """`more` are further fields of the `Request`."""
        tokens = token_options(self.dtype, self.end, self.begin)
        request = Request(split=self.split, config=self.config, tokens=tokens, flags=FLAGS, **more)
        return Stored.find(Listing(paths), request, self.format)


def dataset_of(found: Stored) -> Dataset:
    return Dataset._over(found.warned().open())
