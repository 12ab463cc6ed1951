"""`write`: examples or a dataset to shards."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, Literal

from .._columns.column import Block
from .._dataset import Dataset
from .._errors import Error, whole_number
from .._machine import cores
from .._schema import Feature, checked_schema
from .._sources.sharing import warn_of_sharing
from .._sources.source import tokenizers_of
from .._storage.access import Access, StorageOptions
from .._storage.identity import Identity
from .._storage.storage import PathLike
from .engine import build
from .job import Job, Task
from .output import Output
from .ranges import range_tasks
from .sink import Sink
from .workers import Workers

_OUTPUT = "dataset"


@dataclass(frozen=True)
class _WriteExamples(Task):
    examples: Iterable[Any]

    def run(self, sink: Sink) -> None:
        for example in self.examples:
            sink.add_example(_OUTPUT, example)


def _add_block(block: Block, sink: Sink) -> None:
    sink.add_block(_OUTPUT, block)


def write(
    prefix: PathLike,
    examples: Iterable[Mapping[str, Any]] | Dataset,
    *,
    format: Literal["tfrecord", "megatron", "parquet"] = "tfrecord",
    shards: int = 1,
    compression: str | None = None,
    shuffle: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    features: Mapping[str, Feature] | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    storage_options: StorageOptions = None,
) -> list[str]:
    """Store examples as shards, whole or not at all, and return the shards' paths.

    Scalars, shapes, dtypes and strings are read back as they went in. Megatron's files hold only one feature, a
    sequence of ids, as uint16 or int32.

    Args:
        prefix: A path or URL. The shards are named `PREFIX-00000-of-0000N`, and then the format's ending.
        examples: An iterable of dicts, which is read once, in this process. Or a dataset, whose writing can run on an
            `executor`, and resumes if it was killed, unless it comes from `map`.
        format: "tfrecord", "megatron" or "parquet". A shard of Megatron's is a .bin and an .idx, and its path is
            given without these, as Megatron takes it. If there is only one, that is `PREFIX`.
        shards: The number of them. They hold equally many examples, unless `map` skips some.
        compression: "gzip" or "zlib" for TFRecords. For Parquet, "zstd", which is the default, "snappy" or "gzip".
        shuffle: Shuffle the examples across all shards. Otherwise they keep their order.
        seed: Decides that shuffle.
        overwrite: Replace a dataset that is there.
        features: The dtypes and shapes of some features, where those of the values should not decide.
        workers: How many work at once; by default, one for each core.
        executor: A `concurrent.futures.Executor` to run on, such as a Dask cluster's.
        storage_options: For fsspec, if the prefix is a URL.

    >>> paths = bm.write("data/train", ({"ids": range(n)} for n in range(100)), shards=2)
    >>> [path.split("/")[-1] for path in paths]
    ['train-00000-of-00002', 'train-00001-of-00002']
    """
    holds_columns = isinstance(examples, Mapping) or hasattr(examples, "columns")
    if holds_columns or isinstance(examples, (str, bytes)) or not isinstance(examples, Iterable):
        raise Error("write() takes an iterable of dicts, or a dataset. from_arrays() makes one from columns.")
    if not isinstance(prefix, (str, os.PathLike)):
        raise Error(f"Expected a path or URL, found {prefix!r:.80}.")
    order: Any = "shuffled" if shuffle else "runs"
    shards = whole_number("shards", shards)
    output = Output(os.fspath(prefix), shards, order, compression, checked_schema(features), format=format)
    seed = whole_number("seed", seed, 0)
    job = Job({_OUTPUT: output}, [], seed=seed, overwrite=overwrite, access=Access(storage_options))
    can_be_direct = output.writer.stores_records and not shuffle
    if isinstance(examples, Dataset):
        _write_dataset(examples, replace(job, direct=can_be_direct), Workers(workers, executor, threads=True))
    else:
        job = replace(job, tasks=[_WriteExamples(examples)], direct=can_be_direct and shards == 1)
        build(job, Workers(workers, threads=True))
    if len(output.endings) > 1:  # Such a shard goes by the name that its files share.
        return output.shard_paths
    return output.paths


def _write_dataset(dataset: Dataset, job: Job, workers: Workers) -> None:
    """`job` has the user's options, and no tasks yet."""
    source = dataset._source
    if len(source.schemas()) > 1:
        raise Error("The sources of this mixture have different features, so they cannot share files.")
    output = job.outputs[_OUTPUT]
    tasks = range_tasks(source, _add_block, output.shards if job.direct else None)
    declared = {name: replace(feature, default=None) for name, feature in dataset.schema.items()}
    output = replace(output, features={**declared, **output.features})
    tokenizers = set(tokenizers_of(source))
    if len(tokenizers) == 1:
        output = replace(output, metadata={"tokenizer": {"name": tokenizers.pop()}})
    identity = None
    if not source.is_computed:  # A mapped function may have been changed since, so its build never resumes.
        identity = Identity(f"{source.fingerprint('cache')} {dict(dataset.schema)}", [])
    if len(tasks) > 1 and workers.executor is None and (workers.count or cores()) > 1:
        on_threads = [each.function for each in source.functions() if each.runs_on_threads]
        warn_of_sharing(on_threads, "The function of map()", stacklevel=3)
    build(replace(job, outputs={_OUTPUT: output}, tasks=tasks, identity=identity), workers)
