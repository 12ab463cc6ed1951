"""Stored examples that a user has pointed at: their format, the account of their folders, and opening them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .._errors import warn
from .._sources.source import Source
from .._storage.paths import Listing
from .folders.account import Account, account_of
from .format import Format
from .registry import format_of
from .request import Request
from .tokens import TOKENS


@dataclass(frozen=True)
class Stored:
    format: Format
    account: Account
    request: Request

    @staticmethod
    def find(listing: Listing, request: Request, format_name: str | None = None) -> Stored:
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
        return self.format.open(self.listing, self.request)
