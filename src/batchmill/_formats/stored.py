"""Stored examples that a user has pointed at: their format, the account of their folders, and opening them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from .._errors import Error, warn
from .._sources.blocks import Example, block_ranges, examples_in, read_block
from .._sources.source import Source
from .._storage.listings import listing_once
from .._storage.paths import Listing
from .._text import some_of
from .committed import as_committed
from .folders.account import FolderAccount, account_of
from .format import Format
from .overview import IndexedCounts, Overview
from .registry import format_of
from .request import Request
from .spans.inspecting import overview_of
from .tokens import TOKENS
from .verifying import Fault, Verdict, files_of


@dataclass(frozen=True)
class Stored:
    format: Format
    account: FolderAccount
    request: Request

    @staticmethod
    @listing_once()
    def find(listing: Listing, request: Request, format_name: str | None = None) -> Stored:
        listing, format_name = as_committed(listing, request, format_name)
        found = format_of(listing, request, format_name)
        account = account_of(listing, found.folders, request, request.tokens if found is TOKENS else None)
        return Stored(found, account, replace(request, corrections=tuple(account.corrections)))

    @property
    def listing(self) -> Listing:
        """Of the chosen files."""
        return self.account.listing

    def warned(self, stacklevel: int = 1) -> Stored:
        """Itself, once the user has been told what is joined or left out."""
        for message in self.account.warnings:
            warn(message, stacklevel + 1)
        return self

    def open(self) -> Source:
        with listing_once():
            return self.format.open(self.listing, self.request)

    @listing_once()
    def index(self) -> IndexedCounts:
        """Find or build every index, as the request says."""
        if self.format.index is not None:
            return self.format.index(self.listing, self.request)
        source = self.open()
        return IndexedCounts(files=len(files_of(source)), records=len(source))

    @listing_once()
    def inspect(self) -> Overview:
        if self.format.inspect is not None:
            return self.format.inspect(self.listing, self.request)
        return overview_of(self.open())

    def head(self, count: int) -> Iterator[Example | bytes]:
        """The first records. One that is no example comes as bytes."""
        if self.format.stream is not None:
            yield from islice(self.format.stream(self.listing), count)
            return
        source = self.open()
        for examples in block_ranges(source, 0, min(count, len(source))):
            yield from examples_in(read_block(source, examples), len(examples))

    @listing_once()
    def verify(self) -> Verdict:
        """Check each file alone, trusting no index, and then that they go together."""
        verdict = self.format.verify(self.listing, replace(self.request, indexes="distrust"))
        if not verdict.faults and not self.format.holds_any_bytes:
            try:
                self.open()
            except Error as error:
                verdict.faults.append(Fault(self.listing.paths[0], None, None, str(error)))
        columns = [f"the column {name!r}: {cause}" for name, cause in sorted(self.request.left_out.items())]
        return replace(verdict, unchecked=[*verdict.unchecked, *columns, *self._unread_files()])

    def _unread_files(self) -> list[str]:
        """Those that are, or may be, data."""
        entries = self.account.entries
        kinds = {
            "data that is not read with the rest": [e.path for e in entries if e.role == "data" and not e.is_read],
            "masks and other attachments": self.account.attachments,
            "unexplained files": [entry.path for entry in entries if entry.role == "unexplained"],
        }
        return [f"{kind}: {some_of(paths)}" for kind, paths in kinds.items() if paths]
