"""What a format answers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .._sources.source import Source
from .._storage.paths import Listing
from .folders.contents import FolderRules
from .glance import Glance
from .request import Request


@dataclass(frozen=True)
class Format:
    """`open` gets a listing that has, of each folder and glob, only the files that `folders` and the user chose."""

    name: str
    recognises: Callable[[Glance], bool]
    open: Callable[[Listing, Request], Source]
    folders: FolderRules
    has_checksums: bool = False
