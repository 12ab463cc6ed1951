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
    paths = output.paths if len(output.endings) == 1 else output.shard_paths
    can_be_direct = output.writer.stores_records and not shuffle
    job = Job(
        {_OUTPUT: output}, [], seed=whole_number("seed", seed, 0), overwrite=overwrite, access=Access(storage_options)
    )
    if not isinstance(examples, Dataset):
        job = replace(job, tasks=[_WriteExamples(examples)], direct=can_be_direct and shards == 1)
        build(job, Workers(workers, threads=True))
        return paths
    if len(examples._source.schemas()) > 1:
        raise Error("The sources of this mixture have different features, so they cannot share files.")
    tasks = range_tasks(examples._source, _add_block, shards if can_be_direct else None)
    declared = {name: replace(feature, default=None) for name, feature in examples.schema.items()}
    output = replace(output, features={**declared, **output.features})
    tokenizers = set(tokenizers_of(examples._source))
    if len(tokenizers) == 1 and format != "tfrecord":
        output = replace(output, metadata={"tokenizer": {"name": tokenizers.pop()}})
    identity = Identity(f"{examples._source.fingerprint('cache')} {dict(examples.schema)}", [])
    resumes = not examples._source.is_computed  # A mapped function may have been changed since.
    job = replace(
        job, outputs={_OUTPUT: output}, tasks=tasks, identity=identity if resumes else None, direct=can_be_direct
    )
    if len(tasks) > 1 and executor is None and (workers or cores()) > 1:
        on_threads = [each.function for each in examples._source.functions() if each.runs_on_threads]
        warn_of_sharing(on_threads, "The function of map()", stacklevel=2)
    build(job, Workers(workers, executor, threads=True))
    return paths
