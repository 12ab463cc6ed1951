"""Sequence data from its raw form to the training step: open a dataset, choose a policy, and iterate a `Loader`."""

import importlib
from typing import TYPE_CHECKING

from . import genomics, pipelines, problems, transforms
from ._building.write import write
from ._dataset import Dataset
from ._errors import Error
from ._feeds.blend.recipe import Blend
from ._formats.tfrecord.raw import read_records, write_records
from ._loading.loader import Loader
from ._loading.step import Step
from ._opening.blending import blend
from ._opening.from_arrays import from_arrays
from ._opening.mixing import mix
from ._opening.reading import read, read_tokens
from ._planning.buckets import Buckets
from ._planning.policies import Chunk, Fixed, Pack
from ._planning.policy import Policy
from ._planning.scheme import batching_scheme
from ._schema import Feature
from ._sources.generator import Stream, from_generator
from ._sources.per_thread import per_thread

__version__ = "0.3.0"
__all__ = [
    "Blend",
    "Buckets",
    "Chunk",
    "Dataset",
    "Error",
    "Feature",
    "Fixed",
    "Loader",
    "Pack",
    "Policy",
    "Step",
    "Stream",
    "batching_scheme",
    "blend",
    "from_arrays",
    "from_generator",
    "genomics",
    "mix",
    "per_thread",
    "pipelines",
    "problems",
    "read",
    "read_records",
    "read_tokens",
    "transforms",
    "write",
    "write_records",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        """An adapter imports its framework, so it waits until it is asked for."""
        if name in ("megatron", "torch", "torchtitan"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
