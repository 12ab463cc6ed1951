"""Work that is done once: its result is saved in the build's folder, and found there by a later run."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._storage import storage, writing
from .._storage.access import Access, current_access
from .._storage.identity import stamps
from .job import Task
from .output import Output
from .sink import Sink


@dataclass(frozen=True)
class Work:
    """`action(folder, name)` returns a result whose "files" maps the names of those it wrote to their sizes.

    The job's code may name files. One that changes while the work runs, such as a log, is taken to be written by
    it. The others may have been read, so the result holds only while they stay as they are.
    """

    folder: str
    name: str
    place: tuple[int, ...]  # results are used in this order
    action: Callable[[str, str], dict[str, Any]]
    named_files: list[str] = field(default_factory=list)
    access: Access = field(default_factory=current_access)

    def __call__(self) -> dict[str, Any]:
        with self.access.applied():
            return self._run()

    def _run(self) -> dict[str, Any]:
        before = stamps(self.named_files)
        result = self.action(self.folder, self.name)
        steady = {path: stamp for path, stamp in stamps(self.named_files).items() if stamp == before.get(path)}
        text = json.dumps(result | {"steady": steady, "attempt": os.urandom(8).hex()})
        writing.write_bytes(f"{self.folder}/{self.name}.done", text.encode())
        return dict(json.loads(text))

    def earlier_result(self, present: dict[str, int]) -> dict[str, Any] | None:
        """What an earlier run made of this work, if its files are all among those `present`."""
        if f"{self.name}.done" not in present:
            return None
        try:
            result = dict(json.loads(storage.read_if_present(f"{self.folder}/{self.name}.done") or b""))
            whole = result["files"].items() <= present.items()
            return result if whole and stamps(list(result["steady"])) == result["steady"] else None
        except (ValueError, KeyError):
            return None


@dataclass(frozen=True)
class RunTask:
    task: Task
    outputs: dict[str, Output]
    direct: bool

    def __call__(self, folder: str, name: str) -> dict[str, Any]:
        with Sink(folder, name, self.outputs, self.direct) as sink:
            report = self.task.run(sink)
            return {**sink.finish(), "report": report}
