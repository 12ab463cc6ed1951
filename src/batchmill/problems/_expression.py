"""tensor2tensor's gene-expression problems: from DNA to binned read counts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from .._building import commit
from .._building.identity import identify
from .._building.job import Job, Task
from .._building.sink import Sink
from .._errors import Error, require
from .._machine import cache_folder
from .._records import storage
from .._records.download import download
from .._records.manifest import digest
from .._records.paths import SIDE_FOLDER
from .._records.shard import Shard
from .._records.storage import PathLike
from .._schema import Feature
from .._sources.dataset import Dataset
from .._sources.records import read
from .._sources.trimmed import Trimmed
from .._vocabulary import EOS
from ..genomics import DNAEncoder, LogPoisson, RSquared
from ._problem import Problem
from ._registry import register
from ._serving import dataset_of

_SPLITS = {"train": "train", "dev": "valid", "test": "test"}  # and their names in the HDF5 file
_TASK_BYTES, _READ_BYTES = 256 << 20, 16 << 20


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    h5py = require("h5py", "genomics")
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except OSError as error:
        raise Error(f"{path} cannot be read as HDF5: {error}") from error


def _layouts(path: str) -> dict[str, tuple[int, int, int, int]]:
    """Each split's records, bases, bins and tracks."""
    layouts = {}
    with _opened(path) as file:
        for split, stem in _SPLITS.items():
            for name in (names := [f"{stem}_{part}" for part in ("in", "na", "out")]):
                if not hasattr(file.get(name), "shape"):
                    raise Error(f"{path} has no dataset {name!r}. It has: {', '.join(file) or 'none'}.")
            dna, missing, counts = (file[name].shape for name in names)
            if (
                dna[2:] != (4,)
                or len(counts) != 3
                or missing != counts[:2]
                or dna[0] != counts[0]
                or not all(counts[1:])
                or dna[1] % counts[1]
            ):
                raise Error(
                    f"{path}: the shapes of {', '.join(names)} disagree: {dna}, {missing} and {counts}. Expected "
                    "[N, bases, 4], [N, bins] and [N, bins, tracks], with a whole number of bases in a bin."
                )
            layouts[split] = (*dna[:2], *counts[1:])
    if len({(bases // bins, tracks) for _, bases, bins, tracks in layouts.values()}) > 1:
        raise Error(f"{path}: the splits disagree on the bin width or the tracks: {layouts}.")
    return layouts


@dataclass(frozen=True)
class _Convert(Task):
    path: str
    encoder: DNAEncoder
    output: str
    records: range
    at_once: int

    def run(self, sink: Sink) -> None:
        stem = _SPLITS[self.output]
        with _opened(self.path) as file:
            for first in self.records[:: self.at_once]:
                part = slice(first, min(first + self.at_once, self.records.stop))
                rows = zip(*(file[f"{stem}_{name}"][part] for name in ("in", "na", "out")), strict=True)
                for number, (dna, missing, counts) in enumerate(rows, first):
                    try:
                        ids = self.encoder.encode(dna)
                    except Error as error:
                        raise Error(f"{self.path}: {stem}_in: record {number:,}: {error}") from None
                    if len(bad := np.argwhere(~np.isfinite(counts := counts.astype(np.float32)))):
                        where = f"record {number:,}, bin {bad[0, 0]:,}, track {bad[0, 1]}"
                        raise Error(
                            f"{self.path}: {stem}_out: {where} is {'NaN' if np.isnan(counts[*bad[0]]) else 'infinite'}."
                        )
                    example = {"inputs": np.append(ids, EOS), "targets": counts.ravel(), "targets_mask": missing != 0}
                    sink.add_example(self.output, example | {"targets_shape": np.array(counts.shape)})


class GeneExpression(Problem):
    """`base_order` names the one-hot columns. ACTG gives tensor2tensor's ids; Basenji's own files are ACGT."""

    features: ClassVar[Mapping[str, Feature]] = {
        "inputs": Feature("int32"),
        "targets": Feature("float32"),
        "targets_mask": Feature("float32"),
        "targets_shape": Feature("int64", (2,)),
    }
    input_space_id: ClassVar[int] = 23
    target_space_id: ClassVar[int] = 24
    download_url: ClassVar[str | None] = None
    num_output_predictions: ClassVar[int] = 10
    _pad: ClassVar[Any] = {"targets_mask": 1}  # so that padded bins count as missing

    num_shards = 100
    chunk_size: int = 4
    base_order: str = "ACTG"

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings.items() if name not in ("train_size", "dev_size")}

    @property
    def splits(self) -> dict[str, int]:
        return {"train": self.num_shards, "dev": 10, "test": 10}

    @property
    def encoders(self) -> dict[str, Any]:
        return {"inputs": DNAEncoder(self.chunk_size, order=self.base_order)}

    @property
    def vocab_size(self) -> int:
        return DNAEncoder(self.chunk_size).vocab_size

    @property
    def hparams(self) -> SimpleNamespace:
        hparams = super().hparams
        hparams.target_modality = ("real:log_poisson_loss", self.num_output_predictions)
        return hparams

    def metrics(self) -> dict[str, Any]:
        return {"log_poisson": LogPoisson(), "r_squared": RSquared()}

    def _job(self, data_dir: PathLike, source: str | None, overwrite: bool) -> Job:
        encoder, origin = self.encoders["inputs"], source and storage.locate(source)
        if origin and not storage.is_remote(origin):
            if (file := storage.stat(origin)) is None:
                raise Error(f"There is no source file {origin}.")
            origin = Shard.of(file).file_id
        outputs = self._outputs(data_dir, "shuffled", {"source": origin} if origin else {})
        job = Job(outputs, [], seed=self.seed, heavy=True, reuse=True, overwrite=overwrite)
        if not overwrite and commit.is_built(job):
            return job
        commit.refuse_overwriting(job)
        path, tasks = self._local_source(storage.locate(data_dir), source), []
        for split, (count, bases, bins, tracks) in _layouts(path).items():
            size = 4 * bases + 4 * bins * tracks
            step, at_once = max(1, _TASK_BYTES // size), max(1, _READ_BYTES // size)
            tasks += [
                _Convert(path, encoder, split, range(i, min(count, i + step)), at_once) for i in range(0, count, step)
            ]
        return replace(job, tasks=tasks, identity=identify((path, encoder)), heavy=len(tasks) > len(_SPLITS))

    def _local_source(self, data_dir: str, source: str | None) -> str:
        if source and not storage.is_remote(path := storage.locate(source)):
            return path
        advice = "Supply the HDF5 file with source= (--source FILE)."
        if (url := source or self.download_url) is None:
            raise Error(f"{self.name} has no address to download from. {advice}")
        folder = cache_folder() / "downloads" if storage.is_remote(data_dir) else Path(data_dir, SIDE_FOLDER)
        try:
            download(url, target := folder / f"{self.name}-{digest(url)[:8]}.h5")
        except Error as error:
            raise Error(f"The download failed: {error} Run it again to resume. {advice}") from error
        return str(target)

    def _read(self, prefix: str) -> Dataset:
        shapes = read(prefix, columns=["targets_shape"])
        tracks = int(shapes[0]["targets_shape"][1]) if len(shapes) else self.num_output_predictions
        features = {**self.features, "targets": Feature("float32", (None, 1, tracks))}
        return read(prefix, features=features, columns=["inputs", "targets", "targets_mask"])

    def _view(self, stored: Dataset) -> Dataset:
        """Without EOS, the inputs stay a whole multiple of the bins."""
        return Trimmed(stored, "inputs")

    def serving_input(self, examples: Any) -> dict[str, Any]:
        given = list(examples) if not isinstance(examples, (Mapping, bytes, str)) else examples
        for number, example in enumerate(dataset_of(given, {"inputs": self.features["inputs"]}, "inputs")):
            if example["inputs"][-1:].tolist() != [EOS]:
                raise Error(f"example {number:,}: 'inputs' must end in EOS (id {EOS}), as stored examples do.")
        return super().serving_input(given)


@register
class GenomicsExpressionCage10(GeneExpression):
    """Predict ten CAGE tracks from 262,144 bases."""

    download_url = "https://storage.googleapis.com/262k_binned/cage10_l262k_w128.h5"


@register
class GenomicsExpressionGm12878(GeneExpression):
    """Predict ten tracks of the GM12878 cell line from 262,144 bases."""

    download_url = "https://storage.googleapis.com/262k_binned/gm12878_l262k_w128.h5"


@register
class GenomicsExpressionL262k(GeneExpression):
    """Predict binned counts from DNA, given your own HDF5 file as the source."""
