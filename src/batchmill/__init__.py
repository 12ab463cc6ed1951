"""Sequence data from its raw form to the training step."""

import importlib
from typing import TYPE_CHECKING

from . import genomics, pipelines, problems, transforms
from ._building.write import write
from ._errors import Error
from ._loading.loader import Loader
from ._planning.policies import Buckets, Fixed, Pack
from ._planning.scheme import batching_scheme
from ._records.raw import read_records, write_records
from ._schema import Feature
from ._sources.arrays import from_arrays
from ._sources.dataset import Dataset
from ._sources.generator import from_generator
from ._sources.mixture import mix
from ._sources.records import read

__version__ = "0.1.0"
__all__ = [
    "Buckets",
    "Dataset",
    "Error",
    "Feature",
    "Fixed",
    "Loader",
    "Pack",
    "batching_scheme",
    "from_arrays",
    "from_generator",
    "genomics",
    "mix",
    "pipelines",
    "problems",
    "read",
    "read_records",
    "transforms",
    "write",
    "write_records",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        """`batchmill.torch` imports PyTorch, so it waits until it is asked for."""
        if name == "torch":
            return importlib.import_module(".torch", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
