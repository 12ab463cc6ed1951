"""tensor2tensor's gene-expression problems: from DNA to binned read counts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

from .._building import places
from .._building.job import Job
from .._dataset import Dataset
from .._digest import digest
from .._errors import Error
from .._formats.tfrecord.shard import file_id_of
from .._machine import cache_folder
from .._opening.reading import read
from .._schema import Feature
from .._sources.views import Trimmed
from .._storage import storage
from .._storage.access import StorageOptions
from .._storage.backends import is_remote
from .._storage.download import download
from .._storage.identity import identify
from .._storage.paths import SIDE_FOLDER
from .._storage.storage import PathLike
from .._text import without_secrets
from .._vocabulary import EOS
from ..genomics import DNAEncoder, LogPoisson, RSquared
from ._hdf5 import SPLITS, conversion_tasks
from ._problem import Problem
from ._registry import register
from ._serving import dataset_of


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
        if origin and not is_remote(origin):
            if (file := storage.stat(origin)) is None:
                raise Error(f"There is no source file {origin}.")
            origin = file_id_of(file)
        outputs = self._outputs(data_dir, "shuffled", {"source": without_secrets(origin)} if origin else {})
        job = Job(outputs, [], seed=self.seed, heavy=True, reuse=True, overwrite=overwrite)
        if places.can_reuse(job):
            return job
        places.refuse_overwriting(job)
        path = self._local_source(storage.locate(data_dir), source)
        tasks = conversion_tasks(path, encoder)
        return replace(job, tasks=tasks, identity=identify((path, encoder)), heavy=len(tasks) > len(SPLITS))

    def _local_source(self, data_dir: str, source: str | None) -> str:
        if source and not is_remote(path := storage.locate(source)):
            return path
        advice = "Supply the HDF5 file with source= (--source FILE)."
        if (url := source or self.download_url) is None:
            raise Error(f"{self.name} has no address to download from. {advice}")
        folder = cache_folder() / "downloads" if is_remote(data_dir) else Path(data_dir, SIDE_FOLDER)
        try:
            download(url, target := folder / f"{self.name}-{digest(url)[:8]}.h5")
        except Error as error:
            raise Error(f"The download failed: {error} Run it again to resume. {advice}") from error
        return str(target)

    def _read(self, prefix: str, storage_options: StorageOptions) -> Dataset:
        shapes = read(prefix, columns=["targets_shape"], storage_options=storage_options)
        tracks = int(shapes[0]["targets_shape"][1]) if len(shapes) else self.num_output_predictions
        features = {**self.features, "targets": Feature("float32", (None, 1, tracks))}
        return read(
            prefix, features=features, columns=["inputs", "targets", "targets_mask"], storage_options=storage_options
        )

    def _view(self, stored: Dataset) -> Dataset:
        """Without EOS, the inputs stay a whole multiple of the bins."""
        return Dataset._over(Trimmed(stored._source, "inputs"))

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
