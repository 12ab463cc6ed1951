"""What a format is asked, and what it answers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .._schema import Schema
from .._sources.source import Source
from .._storage.paths import Listing


@dataclass(frozen=True)
class Request:
    """The options of `read`. With `salvage`, damaged places are passed over."""

    columns: Sequence[str] | None = None
    features: Schema = field(default_factory=dict)
    salvage: bool = False
    window: int | None = None


@dataclass(frozen=True)
class Format:
    name: str
    recognises: Callable[[Listing], bool]
    open: Callable[[Listing, Request], Source]
