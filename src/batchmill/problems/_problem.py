"""The `Problem` class."""

from __future__ import annotations

import inspect
import numbers
import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from .._building.engine import build
from .._building.job import Job, Task
from .._building.output import Output
from .._building.sink import Sink
from .._building.workers import Workers
from .._columns.column import UnfitValueError, cast
from .._dataset import Dataset
from .._errors import Error, one_of, whole_number
from .._formats.manifest import read_manifest
from .._loading.loader import Loader
from .._loading.run_transform import Batch
from .._loading.transforming import transform_list
from .._opening.reading import read
from .._planning.policies import Fixed
from .._planning.policy import Policy
from .._schema import Feature
from .._storage import storage
from .._storage.access import Access, StorageOptions
from .._storage.identity import identify
from .._storage.paths import shards_of
from .._storage.storage import PathLike
from .._vocabulary import RESERVED
from ._encoders import SymbolEncoder
from ._metrics import symbol_metrics
from ._serving import dataset_of

TASK_EXAMPLES = 100_000


def snake_case(name: str) -> str:
    """Digits stay with what precedes them: Foo32K becomes foo32_k."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower()


class Problem:
    """A named dataset that generates itself, with its splits, its features and what a model needs to know of them.

    A subclass sets `vocab_size` and writes `examples`. Id 0 is padding and id 1 ends a sequence.

    Args:
        settings: Values for the class's annotated attributes. All problems have `train_size`, `dev_size`,
            `num_shards` and `seed`.

    >>> class Copy(Problem):
    ...     vocab_size = 10
    ...     def examples(self, split, count, rng):
    ...         for ids in rng.randint(2, 10, (count, 4)):
    ...             yield {"inputs": ids, "targets": ids}
    >>> problem = Copy(train_size=100, dev_size=10)
    >>> _ = problem.generate("data")
    >>> len(problem.dataset("data", "dev"))
    10
    """

    name: ClassVar[str] = "problem"
    features: ClassVar[Mapping[str, Feature]] = {"inputs": Feature("int32"), "targets": Feature("int32")}
    input_space_id: ClassVar[int] = 0
    target_space_id: ClassVar[int] = 0
    _pad: ClassVar[Any] = 0

    train_size: int = 100_000
    dev_size: int = 10_000
    num_shards: int = 10
    seed: int = 429459  # tensor2tensor's

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", snake_case(cls.__name__))

    def __init__(self, **settings: Any) -> None:
        known = self.settings
        for name, value in settings.items():
            one_of(f"setting of {self.name}", name, known)
            if type(known[name]) is int:
                value = whole_number(name, value, 0 if name in ("seed", "train_size", "dev_size") else 1)
            elif type(known[name]) is float and not isinstance(value, numbers.Real):
                raise Error(f"{name} must be a number, not {value!r}.")
            setattr(self, name, value)
        if self.seed >> 32:
            raise Error(f"seed must be below 2**32, not {self.seed}.")

    @property
    def settings(self) -> dict[str, Any]:
        """The options that decide what is generated."""
        annotated = {n: a for cls in reversed(type(self).__mro__) for n, a in inspect.get_annotations(cls).items()}
        return {name: getattr(self, name) for name, kind in annotated.items() if "ClassVar" not in str(kind)}

    @property
    def splits(self) -> dict[str, int]:
        """Each split, with its number of shards."""
        return {"train": self.num_shards, "dev": 1}

    @property
    def vocab_size(self) -> int:
        """The number of ids, with the two reserved ones."""
        raise NotImplementedError(f"{type(self).__name__} must set vocab_size.")

    @property
    def hparams(self) -> SimpleNamespace:
        """The vocabulary size, and the modality and space id of inputs and targets."""
        symbols = ("symbol", self.vocab_size)
        return SimpleNamespace(
            vocab_size=self.vocab_size,
            input_modality=symbols if "inputs" in self.features else None,
            target_modality=symbols,
            input_space_id=self.input_space_id,
            target_space_id=self.target_space_id,
        )

    def examples(self, split: str, count: int, rng: np.random.RandomState) -> Iterable[Mapping[str, Any]]:
        """Yield `count` examples of a `split`, with all randomness from `rng`. A large split takes several calls."""
        raise NotImplementedError(f"{type(self).__name__} must define examples().")

    @property
    def encoders(self) -> dict[str, Any]:
        """For each feature, an object with `encode(text)`, `decode(ids)` and `vocab_size`."""
        return dict.fromkeys(self.features, SymbolEncoder(self.vocab_size - RESERVED))

    def metrics(self) -> dict[str, Any]:
        """New accumulators by name, each with `update(predictions, targets, weights=None)` and `result()`."""
        return symbol_metrics()

    def preprocess(self, batch: Batch, mode: str) -> Batch:
        """Override it to change each `batch` of `loader` and `serving_input`. `mode` is train, eval or predict."""
        return batch

    def _prefix(self, data_dir: PathLike, split: str) -> str:
        one_of("split", split, self.splits)
        return posixpath.join(storage.locate(data_dir), f"{self.name}-{split}")

    def _outputs(self, data_dir: PathLike, order: Any, metadata: dict[str, str]) -> dict[str, Output]:
        made = {
            "problem": self.name,
            "settings": {name: repr(value) for name, value in self.settings.items()},
            **metadata,
        }
        return {
            split: Output(self._prefix(data_dir, split), n, order, None, self.features, made)
            for split, n in self.splits.items()
        }

    def _job(self, data_dir: PathLike, source: str | None, overwrite: bool) -> Job:
        if source is not None:
            raise Error(f"{self.name} is generated from random numbers, so it takes no source.")
        outputs = self._outputs(data_dir, "dealt", {})
        sizes = {split: getattr(self, f"{split}_size") for split in self.splits}
        # The first task draws the start of every split from one stream, as tensor2tensor does.
        tasks = [_Generate(self, self.seed, {split: (0, min(size, TASK_EXAMPLES)) for split, size in sizes.items()})]
        for number, (split, size) in enumerate(sizes.items()):
            for first in range(TASK_EXAMPLES, size, TASK_EXAMPLES):
                seed = [self.seed, number, first // TASK_EXAMPLES]
                tasks.append(_Generate(self, seed, {split: (first, min(size - first, TASK_EXAMPLES))}))
        return Job(outputs, tasks, identify(self), heavy=True, reuse=True, overwrite=overwrite)

    def generate(
        self,
        data_dir: PathLike,
        *,
        source: PathLike | None = None,
        workers: int | None = None,
        executor: Executor | None = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> dict[str, list[str]]:
        """Write every split as `NAME-SPLIT-00000-of-0000N`, and return the paths by split.

        Data that was made with the same settings is left as it is, so every process of a job may call this.

        Args:
            data_dir: The folder, or a URL.
            source: The file or URL that a gene-expression problem is made from.
            workers: Local processes; by default, one for each core.
            executor: A `concurrent.futures.Executor` to run on instead.
            overwrite: Replace data that was made with other settings.
            storage_options: For fsspec, if the folder is a URL.
        """
        with Access(storage_options).applied():
            job = self._job(data_dir, None if source is None else os.fspath(source), overwrite)
        build(job, Workers(workers, executor))
        return {split: output.paths for split, output in job.outputs.items()}

    def dataset(self, data_dir: PathLike, split: str = "train", *, storage_options: StorageOptions = None) -> Dataset:
        """A generated split, with ids as int32. Files that tensor2tensor wrote serve as well.

        Args:
            data_dir: Where it was generated.
            split: One of `splits`.
            storage_options: For fsspec, if the folder is a URL.
        """
        prefix = self._prefix(data_dir, split)
        with Access(storage_options).applied():
            is_there = bool(shards_of(prefix))
        if not is_there:
            raise Error(f'There is no {prefix}. Call generate() first, or run "batchmill generate {self.name}".')
        return self._view(self._read(prefix, storage_options))

    def loader(self, data_dir: PathLike, split: str, policy: Policy, **options: Any) -> Loader:
        """A `Loader` of a split that applies `preprocess` before any `transform`. Only "train" is shuffled.

        Args:
            data_dir: Where it was generated.
            split: One of `splits`.
            policy: As for `Loader`.
            options: Those of `Loader`, and `storage_options`.
        """
        mode = "train" if split == "train" else "eval"
        if type(self).preprocess is not Problem.preprocess:
            options["transform"] = [
                lambda batch, rng: self.preprocess(batch, mode),
                *transform_list(options.get("transform")),
            ]
        defaults = {"shuffle": mode == "train", "pad": self._pad}
        reaching = {"storage_options": options.pop("storage_options")} if "storage_options" in options else {}
        return Loader(self.dataset(data_dir, split, **reaching), policy, **defaults | options)

    def serving_input(self, examples: Iterable[Any]) -> dict[str, Any]:
        """A model's input for dicts or serialised `Example`s, preprocessed as in training.

        It has int32 `inputs` of shape [batch, length, 1, 1], `input_space_id`, `target_space_id` and
        `problem_choice`. A problem without inputs gives `targets` instead, and no input space id.

        Args:
            examples: Dicts, or the bytes of `tf.train.Example` messages.
        """
        name = "inputs" if "inputs" in self.features else "targets"
        dataset = self._view(dataset_of(examples, self.features, name))
        (batch,) = Loader(dataset, Fixed(len(dataset)), shuffle=False, rank=0, world_size=1, threads=0)
        try:
            ids = cast(np.asarray(self.preprocess(batch, "predict")[name]), np.dtype(np.int32))
        except UnfitValueError as error:
            raise error.at(f"example {error.position:,}", name) from None
        spaces = {"input_space_id": self.input_space_id} if name == "inputs" else {}
        scalars = spaces | {"target_space_id": self.target_space_id, "problem_choice": 0}
        return {name: ids.reshape(ids.shape + (1,) * (4 - ids.ndim)), **{k: np.int32(v) for k, v in scalars.items()}}

    def _count(self, data_dir: PathLike, split: str) -> int | None:
        """The examples in a split, 0 if another program wrote it, or None if its build is unfinished."""
        manifest = read_manifest(self._prefix(data_dir, split))
        if manifest is None:
            return 0
        return sum(manifest.records.values()) if manifest.complete else None

    def _read(self, prefix: str, storage_options: StorageOptions) -> Dataset:
        return read(prefix, features=self.features, storage_options=storage_options)

    def _view(self, stored: Dataset) -> Dataset:
        """What a model sees of the stored examples."""
        return stored

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.settings.items())})"


@dataclass(frozen=True)
class _Generate(Task):
    problem: Problem
    seed: int | list[int]
    ranges: dict[str, tuple[int, int]]  # the first example and the count, by split

    def run(self, sink: Sink) -> None:
        sink.describe = lambda split, n: f"{self.problem.name}: {split} example {self.ranges[split][0] + n:,}"
        rng = np.random.RandomState(self.seed)  # Unlike a Generator's, its stream is frozen.
        for split, (_, count) in self.ranges.items():
            for example in self.problem.examples(split, count, rng):
                sink.add_example(split, example)
