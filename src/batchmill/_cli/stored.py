"""The stored examples that a command is pointed at, whatever their format."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from .._dataset import Dataset
from .._formats.format import Format, Request
from .._formats.registry import FORMATS, format_of
from .._opening.reading import token_options
from .._storage.paths import Listing

_NAMES = ", ".join(each.name for each in FORMATS)

FormatName = Annotated[str | None, typer.Option("--format", help=f"{_NAMES}.  [default: recognised]")]
Split = Annotated[str | None, typer.Option(help="Of a Hugging Face or TFDS folder.")]
Dtype = Annotated[str | None, typer.Option(help="Of files that are only tokens, as in uint16.")]
End = Annotated[int | None, typer.Option(help="The token that closes a document in such files.")]
Begin = Annotated[int | None, typer.Option(help="The token that opens one.")]


@dataclass(frozen=True)
class Stored:
    listing: Listing
    request: Request
    format: Format

    @staticmethod
    def at(
        paths: list[str],
        name: str | None,
        split: str | None,
        tokens: tuple[str | None, int | None, int | None],
        **more: Any,
    ) -> Stored:
        """`tokens` is the dtype, the end and the begin, and `more` the rest of the request."""
        listing, request = Listing(paths), Request(split=split, tokens=token_options(*tokens), **more)
        return Stored(listing, request, format_of(listing, request, name))

    def open(self) -> Dataset:
        return Dataset._over(self.format.open(self.listing, self.request))
