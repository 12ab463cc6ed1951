"""What a build is asked to do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._errors import Error
from .._storage.access import Access, current_access
from .._storage.identity import Identity
from .output import Output
from .sink import Sink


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
class Additions:
    """What a job adds once all its tasks are done: metadata for the manifests, and other files to commit, by path."""

    metadata: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """`identity` sums up the code, options and inputs, so that only the same job resumes. None never does.

    With `direct`, task i writes shard i of the one output, whose format must store records as they are. `heavy` tasks
    are worth starting workers for at once.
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
    finish: Callable[[list[Any]], Additions] = lambda reports: Additions()
