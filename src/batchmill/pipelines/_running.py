"""The two runners: into memory, and into datasets."""

from __future__ import annotations

import json
import logging
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sized
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Literal

from .._building.engine import build
from .._building.job import Additions, Job
from .._building.output import Output
from .._building.workers import Workers
from .._errors import Error, one_of, whole_number
from .._progress import progress
from .._schema import Feature, checked_schema
from .._storage import storage
from .._storage.access import Access, StorageOptions
from .._storage.identity import identify
from .._storage.storage import PathLike
from .._text import for_people
from ._pipeline import Pipeline
from ._processing import ProcessInputs, Processor, output_types, this_process
from ._report import Report

_TASK_INPUTS, _TASK_BYTES = 8192, 16 << 20
_log = logging.getLogger("batchmill")


class Loaded(dict[str, list[Any]]):
    report: Report


def _check_arguments(pipeline: object, inputs: object) -> None:
    if not isinstance(pipeline, Pipeline) or not hasattr(pipeline, "_stats"):
        raise Error(f"Expected a stage, found a {type(pipeline).__name__}. A subclass must call Pipeline.__init__.")
    if isinstance(inputs, (str, bytes)) or not isinstance(inputs, Iterable):
        raise Error(f"The inputs must be a list or iterator of items, not {inputs!r:.60}. See file_iterator().")


def load_pipeline(pipeline: Pipeline, inputs: Iterable[Any]) -> Loaded:
    """Run a pipeline in this process, and return a dict with a list for each output. Its `report` is a `Report`.

    Args:
        pipeline: A stage, a chain or a graph. If it has one output, that is named "dataset".
        inputs: The items to give it.

    >>> @bm.pipelines.stage
    ... def double(number: int) -> int:
    ...     return 2 * number
    >>> load_pipeline(double, [1, 2])
    {'dataset': [2, 4]}
    """
    _check_arguments(pipeline, inputs)
    loaded = Loaded({name: [] for name in output_types(pipeline)})
    loaded.report = Report()
    with progress(pipeline.name, len(inputs) if isinstance(inputs, Sized) else None) as advance:
        for _, outputs in Processor(pipeline).results(inputs, 0, loaded.report):
            for name, items in outputs.items():
                loaded[name] += items
            advance(1)
    return loaded


def _tasks(processor: Processor, inputs: Iterable[Any], share: int) -> Iterator[ProcessInputs]:
    """Each task is about 1/`share` of the inputs before it: the first show the cost, and the last is no long wait."""
    first, size, items = 0, 0, []
    for item in inputs:
        items.append(item)
        size += len(item) if isinstance(item, (bytes, str)) else getattr(item, "nbytes", 0)
        if len(items) >= min(first // share, _TASK_INPUTS) or size >= _TASK_BYTES:
            yield ProcessInputs(processor, first, items)
            first += len(items)
            size = 0
            items = []
    if items:
        yield ProcessInputs(processor, first, items)


def _output(model: Output, stem: str, name: str, kind: type) -> Output:
    """One of the pipeline's outputs, with the options of `model`."""
    holds_dicts = kind is object or issubclass(kind, Mapping)
    if not (holds_dicts or issubclass(kind, bytes) or hasattr(kind, "SerializeToString")):
        raise Error(
            f"The output {name!r} is of type {kind.__name__}, but only dicts, bytes and messages can be stored."
        )
    if "/" in name or name[0] in "._":
        raise Error(f"The output {name!r} cannot name a file. Leave out '/', and any '.' or '_' at the start.")
    single = Output(f"{stem}{name}.tfrecord", None)
    sharded = Output(stem + name)
    own, twin = (single, sharded) if model.shards is None else (sharded, single)
    return replace(model, prefix=own.prefix, features=model.features if holds_dicts else {}, twin=twin)


def _nothing_produced(report: Report) -> Error:
    if not report.inputs:
        return Error("The pipeline produced nothing, since there were no inputs.")
    (stage, reason), count = Counter((d.stage, d.reason) for d in report.dropped).most_common(1)[0]
    return Error(
        f"The pipeline produced nothing: {count:,} of {report.inputs:,} inputs ended in stage {stage!r} ({reason}).",
        *str(report).split("\n"),
    )


def run_pipeline(
    pipeline: Pipeline,
    inputs: Iterable[Any],
    output_dir: PathLike,
    *,
    base_name: str | None = None,
    shards: int | None = None,
    compression: str | None = None,
    shuffle: bool = False,
    seed: int = 0,
    features: Mapping[str, Feature] | None = None,
    overwrite: bool = False,
    on_error: Literal["raise", "skip"] = "raise",
    max_errors: int = 100,
    timeout: float | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    storage_options: StorageOptions = None,
) -> Report:
    """Run a pipeline in parallel, write each output as a dataset, and return the `Report`.

    The report is also saved, as report.json. Running a killed job again resumes it.

    Args:
        pipeline: A stage, a chain or a graph, which gives dicts, bytes or protobuf messages. If it has one output,
            that is named "dataset".
        inputs: The items to give it.
        output_dir: The folder, or a URL. An output goes to `NAME.tfrecord` there.
        base_name: Goes before the name of every file.
        shards: Write each output as so many files, named `NAME-00000-of-0000N`.
        compression: "gzip" or "zlib".
        shuffle: Shuffle each output across all its shards.
        seed: Decides that shuffle.
        features: The dtypes and shapes of some features, where those of the values should not decide.
        overwrite: Replace outputs that are there.
        on_error: With "skip", an input that raises, crashes its worker or takes too long is reported and passed over.
        max_errors: The most inputs to skip before giving up.
        timeout: The seconds that one input may take.
        workers: Local processes; by default, one for each core.
        executor: A `concurrent.futures.Executor` to run on instead, such as a Dask cluster's.
        storage_options: For fsspec, if the folder is a URL.

    >>> @bm.pipelines.stage
    ... def encode(word: str) -> dict:
    ...     return {"ids": list(word.encode())}
    >>> run_pipeline(encode, ["to", "be"], "words").outputs
    {'dataset': 2}
    >>> bm.read("words")[0]
    {'ids': array([116, 111])}
    """
    _check_arguments(pipeline, inputs)
    one_of("on_error", on_error, ("raise", "skip"))
    if timeout is not None and not timeout > 0:
        raise Error(f"timeout must be a positive number of seconds, not {timeout!r}.")
    stem = posixpath.join(storage.locate(output_dir), f"{base_name}_" if base_name else "")
    model = Output(stem + "*", shards, "shuffled" if shuffle else "runs", compression, checked_schema(features))
    outputs = {name: _output(model, stem, name, kind) for name, kind in output_types(pipeline).items()}
    report = Report(outputs=dict.fromkeys(outputs, 0))
    errors_left = whole_number("max_errors", max_errors, 0)

    def on_report(part: dict[str, Any]) -> None:
        nonlocal errors_left
        for failure in (dropped for dropped in part["dropped"] if dropped["failed"]):
            message = for_people("input {index:,} ({input}) failed in stage {stage!r}: {reason}".format(**failure))
            if (errors_left := errors_left - 1) < 0:
                raise Error(f"More than max_errors={max_errors} inputs failed. The last: {message}")
            _log.warning("Skipped: %s", message)

    def finish(parts: list[Any]) -> Additions:
        for part in parts:
            report._add(part)
        if not any(report.outputs.values()):
            raise _nothing_produced(report)
        return Additions(files={f"{stem}report.json": json.dumps(report.to_json(), indent=1).encode()})

    processor = Processor(pipeline, on_error == "skip", timeout, this_process())
    tasks = _tasks(processor, inputs, share=32 if executor is None else 512)
    identity = identify((pipeline, on_error))
    job = Job(
        outputs,
        tasks,
        identity,
        whole_number("seed", seed, 0),
        overwrite=overwrite,
        access=Access(storage_options),
        side_files=[f"{stem}report.json"],
        is_final=lambda part: not any(dropped["failed"] for dropped in part["dropped"]),
        on_report=on_report,
        finish=finish,
    )
    build(job, Workers(workers, executor, isolate=processor.skip or timeout is not None))
    return report
