"""What a build is asked to do."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from .._errors import Error, whole_number
from .._files import storage
from .._files.access import Access, current_access
from .._files.backends import is_remote
from .._records.paths import shard_path, shards_of
from .._records.writer import checked_compression
from .._schema import Schema
from .identity import Identity

if TYPE_CHECKING:
    from .sink import Sink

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


class Task(ABC):
    """A piece of a build. Given the same job and `key`, it must write the same records, in any process."""

    @abstractmethod
    def run(self, sink: Sink) -> Any:
        """Write records, and return a small report that JSON can hold."""

    def key(self) -> str:
        """Sums up this task's own inputs, if the job's identity does not cover them."""
        return ""

    def split(self) -> Sequence[Task]:
        """Tasks that together write the same records, used to find the input that a failure is due to."""
        return [self]

    def failed(self) -> Any:
        """The report of a task that cannot be split and whose worker died twice. By default, an error."""
        raise Error("A worker crashed twice on the same task. Run the build again to resume it.")


@dataclass(frozen=True)
class Summary:
    """What a job adds once all its tasks are done: metadata for the manifests, and other files to commit, by path."""

    metadata: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """`identity` sums up the code, options and inputs, so that only the same job resumes. None never does.

    With `direct`, task i writes shard i of the one output. `heavy` tasks are worth starting workers for at once.
    `on_report` sees each report as it arrives, and `finish` all of them in order before anything is committed; it
    may refuse the build. With `reuse`, outputs that have the same metadata are kept.
    """

    outputs: dict[str, Output]
    tasks: Iterable[Task]
    identity: Identity | None = None
    seed: int = 0
    direct: bool = False
    heavy: bool = False
    reuse: bool = False
    overwrite: bool = False
    needs_records: bool = False
    access: Access = field(default_factory=current_access)
    side_files: Sequence[str] = ()  # those that `finish` will add
    is_final: Callable[[Any], bool] = lambda report: True  # or else a later run tries the task again
    on_report: Callable[[Any], None] = lambda report: None
    finish: Callable[[list[Any]], Summary] = lambda reports: Summary()
