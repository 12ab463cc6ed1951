"""What a format answers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from .._sources.blocks import Example
from .._sources.source import Source
from .._storage.paths import Listing
from .folders.contents import FolderRules
from .glance import Glance
from .overview import IndexedCounts, Overview
from .request import Request
from .verifying import Verdict
from .writer import Writer


@dataclass(frozen=True)
class Format:
    """Its functions get a listing that has only the files that `folders` and the user chose.

    A format needs no `index`, `inspect` or `stream` of its own: `Stored` then works from the source that `open` gives.

    Attributes:
        index: Finds or builds each file's index, as `Request.indexes` says.
        inspect: Says what the files hold.
        stream: Gives the records from the start, with no index. One that is no example comes as bytes.
        recorded_tokenizer: Gives the description of a tokenizer that was stored with the files, or None.
        can_salvage: Whether each record has a checksum, so that damaged places can be found and passed over.
        holds_any_bytes: Whether files can be sound although their records are not examples.
    """

    name: str
    recognises: Callable[[Glance], bool]
    open: Callable[[Listing, Request], Source]
    verify: Callable[[Listing, Request], Verdict]
    folders: FolderRules
    _: KW_ONLY
    index: Callable[[Listing, Request], IndexedCounts] | None = None
    inspect: Callable[[Listing, Request], Overview] | None = None
    stream: Callable[[Listing], Iterator[Example | bytes]] | None = None
    recorded_tokenizer: Callable[[Listing], Any] = lambda _: None
    can_salvage: bool = False
    holds_any_bytes: bool = False
    writer: type[Writer] | None = None
