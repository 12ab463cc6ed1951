"""Taking inputs through a pipeline, one at a time, and accounting for each."""

from __future__ import annotations

import faulthandler
import os
import socket
import traceback
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from .._building.job import Task
from .._building.sink import Sink
from .._errors import Error
from .._storage.identity import identify, stamps
from .._text import without_secrets
from ._files import FileBytes
from ._ledger import Ledger
from ._pipeline import Pipeline, as_items, count_items, feed
from ._report import Dropped, Report
from ._statistics import Statistic, merge_into

LONE_OUTPUT = "dataset"


def output_types(pipeline: Pipeline) -> dict[str, type]:
    return pipeline.output_type if isinstance(pipeline.output_type, dict) else {LONE_OUTPUT: pipeline.output_type}


def this_process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


def _label(item: Any) -> str:
    if isinstance(item, (FileBytes, os.PathLike)):
        return without_secrets(str(item.path if isinstance(item, FileBytes) else item))
    label = repr(item[:200]) if isinstance(item, (str, bytes)) else " ".join(repr(item)[:100].split())
    return without_secrets(label)


@dataclass(frozen=True)
class Processor:
    """With `skip`, an input that fails is reported and not raised. `timeout` ends a process other than the `driver`."""

    pipeline: Pipeline
    skip: bool = False
    timeout: float | None = None
    driver: tuple[str, int] | None = None

    def results(self, inputs: Iterable[Any], first: int, report: Report) -> Iterator[tuple[int, dict[str, list[Any]]]]:
        """Each input's index and outputs. One that fails gives none, not even those made before the failure."""
        ledger = Ledger()
        pipeline = self.pipeline
        report.stages = ledger.accounts
        report.outputs = dict.fromkeys(output_types(pipeline), 0)
        for index, item in enumerate(inputs, first):
            report.inputs += 1
            stats: list[Statistic] = []
            ledger.path, ledger.last_drop = [], None
            with self._deadline():
                try:
                    with ledger.open():
                        label = "" if pipeline._is_composite else None
                        items = feed(pipeline, as_items(item, pipeline.input_type), stats, label)
                except Exception as error:
                    report.dropped.append(self._failure(index, item, ledger, error))
                    continue
            merge_into(report.statistics, stats)
            if not count_items(items):
                ended = ledger.last_drop or (pipeline.name, "its items went to no output")
                report.dropped.append(Dropped(index, _label(item), *ended))
            outputs = items if isinstance(items, dict) else {LONE_OUTPUT: items}
            for name, made in outputs.items():
                report.outputs[name] += len(made)
            yield index, outputs

    def _failure(self, index: int, item: Any, ledger: Ledger, error: Exception) -> Dropped:
        stage = ledger.stage or self.pipeline.name
        cause = without_secrets(f"{type(error).__name__}: {error}"[:300])
        if not self.skip:
            frames = traceback.extract_tb(error.__traceback__)
            frames[:] = [frame for frame in frames if os.path.dirname(__file__) not in frame.filename]
            trace = ["Traceback:", *"".join(traceback.format_list(frames)).splitlines()] if frames else []
            raise Error(f"Stage {stage!r} failed on input {index:,} ({_label(item)}): {cause}", *trace) from error
        ledger.drop("failed")
        return Dropped(index, _label(item), stage, cause, failed=True)

    @contextmanager
    def _deadline(self) -> Iterator[None]:
        """The watchdog is not a Python thread, so it also ends native code that holds the GIL."""
        if self.timeout is None:
            yield
            return
        if this_process() == self.driver:
            raise Error("timeout= ends the worker's process, so it needs an executor of processes, not threads.")
        faulthandler.dump_traceback_later(self.timeout, exit=True, file=2)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()


@dataclass(frozen=True)
class ProcessInputs(Task):
    processor: Processor
    first: int
    inputs: list[Any]

    def key(self) -> str:
        inputs = identify((self.first, self.inputs))
        return f"{inputs.digest} {stamps(inputs.files)}"

    def split(self) -> Sequence[Task]:
        return [replace(self, first=index, inputs=[item]) for index, item in enumerate(self.inputs, self.first)]

    def run(self, sink: Sink) -> Any:
        report = Report()
        ends: dict[str, list[int]] = {name: [0] for name in output_types(self.processor.pipeline)}
        indices: list[int] = []

        def describe(output: str, number: int) -> str:
            index = indices[min(len(indices), bisect_right(ends[output], number)) - 1]
            return f"an item of {output!r} from input {index:,} ({_label(self.inputs[index - self.first])})"

        sink.describe = describe
        for index, outputs in self.processor.results(self.inputs, self.first, report):
            indices.append(index)
            for name, items in outputs.items():
                ends[name].append(ends[name][-1] + len(items))
                for item in items:
                    sink.add(name, item)
        return report.to_json()

    def failed(self) -> Any:
        timeout = self.processor.timeout
        cause = "its worker crashed" + (f", or ran past the timeout of {timeout:g} s" if timeout else "")
        dropped = Dropped(self.first, _label(self.inputs[0]), self.processor.pipeline.name, cause, failed=True)
        if not self.processor.skip:
            raise Error(
                f'Input {self.first:,} ({dropped.input}) failed twice: {cause}. on_error="skip" passes it over.'
            )
        return Report(inputs=1, dropped=[dropped]).to_json()
