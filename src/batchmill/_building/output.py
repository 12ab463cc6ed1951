"""One dataset that a build writes."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from .._errors import Error, one_of, whole_number
from .._formats.manifest import ENDINGS, manifest_unless_damaged
from .._formats.registry import WRITERS
from .._formats.writer import Writer
from .._formats.written import files_at, formats_at
from .._schema import Schema
from .._storage import storage
from .._storage.backends import is_remote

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
    format: str = "tfrecord"

    def __post_init__(self) -> None:
        if self.shards is not None and whole_number("shards", self.shards) > MAX_SHARDS:
            raise Error(f"shards={self.shards:,} is over the limit of {MAX_SHARDS:,}.")
        if str(self.prefix).endswith("/"):
            raise Error(f"{self.prefix} names a folder. Add a name for the shards, as in {self.prefix}train.")
        object.__setattr__(self, "prefix", storage.locate(self.prefix))
        if is_remote(self.prefix) and not re.fullmatch(r"/?[^/]+(/[^/]+)+", self.prefix.rpartition("://")[2]):
            raise Error(f"{self.prefix} must have a bucket or folder and then a name, apart by single slashes.")
        one_of("format to write", self.format, WRITERS)
        object.__setattr__(self, "compression", WRITERS[self.format].checked_compression(self.compression))

    @property
    def writer(self) -> Writer:
        tokenizer = self.metadata.get("tokenizer")
        vocabulary = tokenizer.get("vocab_size") if isinstance(tokenizer, dict) else None
        return WRITERS[self.format](self.compression, vocabulary)

    @property
    def endings(self) -> tuple[str, ...]:
        return ENDINGS[self.format]

    def existing(self) -> list[storage.File]:
        """The files that the output would replace, which may be of another format."""
        if self.shards is None:
            own = list(filter(None, [storage.stat(self.prefix)]))
        else:
            own = files_at(self.prefix, {self.format} | formats_at(manifest_unless_damaged(self.prefix)))
        return own + (self.twin.existing() if self.twin else [])

    @property
    def shard_paths(self) -> list[str]:
        """Without their endings."""
        if self.shards is None:
            return [self.prefix]
        writer = self.writer
        return [writer.shard_path(self.prefix, number, self.shards) for number in range(self.shards)]

    @property
    def paths(self) -> list[str]:
        """Of all the shards' files."""
        return [path + ending for path in self.shard_paths for ending in self.endings]
