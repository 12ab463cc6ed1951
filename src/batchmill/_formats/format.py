"""What a format answers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .._sources.source import Source
from .._storage.paths import Listing
from .folders.contents import FolderRules
from .glance import Glance
from .request import Request
from .verifying import Verdict


@dataclass(frozen=True)
class Format:
    """`open` and `verify` get a listing that has only the files that `folders` and the user chose."""

    name: str
    recognises: Callable[[Glance], bool]
    open: Callable[[Listing, Request], Source]
    verify: Callable[[Listing, Request], Verdict]
    folders: FolderRules
    has_checksums: bool = False
