"""One dataset that a build writes."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from .._errors import Error, whole_number
from .._formats.tfrecord.writer import checked_compression
from .._schema import Schema
from .._storage import storage
from .._storage.backends import is_remote
from .._storage.paths import shard_path, shards_of

MAX_SHARDS = 99_999


@dataclass(frozen=True)
class Output:
    """One dataset of a build. With `shards=None` it is a single file named `prefix`.

    Records are divided among shards in runs, or dealt in turn, or shuffled. `features` are the declared ones.
    """

    prefix: str
    shards: int | None = 1
    order: Literal["runs", "dealt", "shuffled"] = "runs"
    compression: str | None = None
    features: Schema = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    twin: Output | None = None  # the same dataset under another name, which this one replaces

    def __post_init__(self) -> None:
        if self.shards is not None and whole_number("shards", self.shards) > MAX_SHARDS:
            raise Error(f"shards={self.shards:,} is over the limit of {MAX_SHARDS:,}.")
        if str(self.prefix).endswith("/"):
            raise Error(f"{self.prefix} names a folder. Add a name for the shards, as in {self.prefix}train.")
        object.__setattr__(self, "prefix", storage.locate(self.prefix))
        if is_remote(self.prefix) and not re.fullmatch(r"/?[^/]+(/[^/]+)+", self.prefix.rpartition("://")[2]):
            raise Error(f"{self.prefix} must have a bucket or folder and then a name, apart by single slashes.")
        object.__setattr__(self, "compression", checked_compression(self.compression))

    def existing(self) -> list[storage.File]:
        """The files that the output would replace."""
        own = list(filter(None, [storage.stat(self.prefix)])) if self.shards is None else shards_of(self.prefix)
        return own + (self.twin.existing() if self.twin else [])

    @property
    def paths(self) -> list[str]:
        if self.shards is None:
            return [self.prefix]
        return [shard_path(self.prefix, number, self.shards) for number in range(self.shards)]
