"""Running a job: its tasks write parts, the parts are arranged into shards, and the shards are committed."""

from __future__ import annotations

import os
import posixpath
from collections import deque
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from .. import _kernels as kernels
from .._digest import digest
from .._errors import Error
from .._formats.manifest import Digest, Manifest
from .._formats.tfrecord.encoding import as_stored
from .._planning.keys import key_of
from .._progress import progress
from .._schema import Feature, Schema, merge_schemas, schema_from_json
from .._storage import storage, writing
from . import commit, places
from .arranging import Sharding, sections_of, shard_writers
from .job import Job
from .output import Output
from .sink import PartFile
from .sorting import sort_by_slice
from .work import RunTask, Work
from .workers import Crash, Workers


@dataclass(frozen=True)
class Built:
    records: dict[str, int]
    schemas: dict[str, dict[str, Feature] | None]


@dataclass(frozen=True)
class _WrittenShards:
    """The shards of one output, while they lie in the build's folder."""

    files: list[str]  # their names there, in the order of `Output.paths`
    records: list[int]  # of each shard
    digests: dict[str, Digest]  # by those names, if the format needs any


def build(job: Job, workers: Workers) -> Built | None:
    """Build the job's outputs, or return None if they can be reused as they are."""
    with job.access.applied():
        if places.can_reuse(job):  # A finished folder may be read-only.
            return None
        kernels.load()
        with places.after_other_builds(job):
            if places.can_reuse(job):  # The build that was waited for made the same.
                return None
            return _build(job, workers)


def _build(job: Job, workers: Workers) -> Built | None:
    run = _Build(job, workers)
    try:
        places.refuse_overwriting(job)
        return run.to_the_end()
    except BaseException as error:
        if job.identity is None:  # Nothing can resume it.
            with suppress(Error):
                if storage.files_in(run.folder) and run.folder not in places.folders_in_use(job):
                    writing.remove_folder(run.folder)
        if isinstance(error, Error) and places.can_reuse(job):  # Another machine, with no lock in common, was faster.
            return None
        raise


def _folder_name(job: Job) -> str:
    """A later run of the very same job gets the same name, and so finds the finished work."""
    if job.identity is None:
        return digest(os.urandom(16).hex())
    options = [
        [name, each.format, each.shards, each.order, each.compression, each.writer.vocabulary, repr(each.features)]
        for name, each in job.outputs.items()
    ]
    return digest([job.identity.digest, job.seed, job.direct, options])


class _Build:
    def __init__(self, job: Job, workers: Workers) -> None:
        self._job = job
        self._workers = workers
        self.folder = f"{places.builds_folder(job)}/{_folder_name(job)}"
        self._present: dict[str, int] = {}
        self._label = posixpath.basename(next(iter(job.outputs.values())).prefix)

    def to_the_end(self) -> Built:
        job = self._job
        places.remove_other_builds(job, self.folder)
        self._present = {file.name: file.size for file in storage.files_in(self.folder)}
        files = job.identity.files if job.identity else []
        works = (
            Work(self.folder, f"task{i}-{digest(task.key())}", (i,), RunTask(task, job.outputs, job.direct), files)
            for i, task in enumerate(job.tasks)
        )
        total = len(job.tasks) if isinstance(job.tasks, Sized) else None
        results = self._complete(f"building {self._label}", works, total, self._workers)
        written = {name: [r["outputs"][name] for r in results if name in r["outputs"]] for name in job.outputs}
        parts = {name: [PartFile(*part) for each in written[name] for part in each["parts"]] for name in job.outputs}
        schemas = {name: _schema(job.outputs[name], written[name]) for name in job.outputs}
        records = {name: sum(part.records for part in parts[name]) for name in job.outputs}
        additions = job.finish([result["report"] for result in results])
        if job.needs_records and not any(records.values()):
            raise Error("The inputs have no rows that could be used, so nothing was written.")
        attempts = [result.get("attempt") for result in results]
        finished = []
        for name, output in job.outputs.items():
            stem = digest([name, attempts])  # If a task is redone, so are the shards.
            shards = self._shards(name, stem, parts[name], schemas[name])
            manifest = _manifest(output, shards, schemas[name], additions.metadata)
            finished.append(commit.Finished(output, shards.files, manifest))
        commit.commit(job, self.folder, finished, additions.files)
        return Built(records, schemas)

    def _shards(self, name: str, stem: str, parts: list[PartFile], schema: Schema | None) -> _WrittenShards:
        if self._job.direct:
            return _WrittenShards([part.name for part in parts], [part.records for part in parts], {})
        output = self._job.outputs[name]
        records = sum(part.records for part in parts)
        size = sum(part.size for part in parts)
        sharding = Sharding(output, records, size, key_of(self._job.seed, "shuffle", name))
        workers = replace(self._workers, isolate=False, threads=True)

        def perform(step: str, actions: Sequence[Any]) -> list[dict[str, Any]]:
            works = [Work(self.folder, f"{step}{i}-{stem}", (i,), action) for i, action in enumerate(actions)]
            return self._complete(f"arranging {posixpath.basename(output.prefix)}", works, len(works), workers)

        if output.order == "runs":
            sources = [[section] for section in sections_of(parts)]
        else:
            sources = sort_by_slice(sharding, sections_of(parts), self.folder, perform)
        results = perform("sharding", shard_writers(sharding, sources, schema))
        files = [file for result in results for file in result["files"]]
        digests = {file: Digest(*each) for result in results for file, each in result.get("digests", {}).items()}
        return _WrittenShards(files, np.diff(sharding.shard_edges).tolist(), digests)

    def _complete(self, label: str, works: Iterable[Work], total: int | None, workers: Workers) -> list[Any]:
        """The results of the works in order, doing those that no earlier run finished."""
        results: dict[tuple[int, ...], Any] = {}
        again: deque[Work] = deque()

        def accept(work: Work, result: dict[str, Any]) -> None:
            results[work.place] = result
            advance(len(work.place) == 1)
            if "report" in result:
                self._job.on_report(result["report"])

        def unfinished(candidates: Iterable[Work]) -> Iterator[Work]:
            for work in candidates:
                result = work.earlier_result(self._present)
                if result is None or ("report" in result and not self._job.is_final(result["report"])):
                    yield work
                else:
                    accept(work, result)

        outcomes = workers.run(unfinished(works), again, self._job.heavy)
        with progress(label, total) as advance, closing(outcomes):
            for work, outcome in outcomes:
                if not isinstance(outcome, Crash):
                    accept(work, outcome)
                elif len(work.place) == 1:  # It may have been bad luck; if not, only one input is to blame.
                    again.extend(unfinished(_split(work)))
                    advance(1)
                elif isinstance(work.action, RunTask):
                    accept(work, {"outputs": {}, "report": work.action.task.failed()})
                else:
                    raise Error(f"A worker crashed twice while {label}. Run the build again to resume it.")
        return [results[place] for place in sorted(results)]


def _manifest(
    output: Output, shards: _WrittenShards, schema: dict[str, Feature] | None, metadata: dict[str, Any]
) -> Manifest:
    final_names = dict(zip(shards.files, map(posixpath.basename, output.paths), strict=True))
    shard_names = [posixpath.basename(path) + output.endings[-1] for path in output.shard_paths]
    return Manifest(
        complete=True,
        records=dict(zip(shard_names, shards.records, strict=True)),
        schema=schema,
        metadata=output.metadata | metadata,
        format=output.format,
        digests={final_names[file]: each for file, each in shards.digests.items()},
    )


def _split(work: Work) -> list[Work]:
    actions: list[Any] = [work.action]
    if isinstance(work.action, RunTask):
        actions = [replace(work.action, task=task) for task in work.action.task.split()]
    return [replace(work, name=f"{work.name}.{i}", place=(*work.place, i), action=a) for i, a in enumerate(actions)]


def _schema(output: Output, written: list[dict[str, Any]]) -> dict[str, Feature] | None:
    """What the tasks wrote, or None for records that were given as bytes."""
    schemas = [each["schema"] for each in written if each["schema"] is not None]
    if any(each["opaque"] for each in written):
        if schemas:
            raise Error(f"{output.prefix}: some records are dicts and some are bytes or messages. Use one kind.")
        return None
    if not schemas:
        return {name: as_stored(feature) for name, feature in output.features.items()}
    try:
        return reduce(merge_schemas, map(schema_from_json, schemas))
    except Error as error:
        raise Error(f"{output.prefix}: an example {error}. Declare it with features= (--type).") from None
