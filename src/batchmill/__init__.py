"""Sequence data from its raw form to the training step."""

from . import problems
from ._building.write import write
from ._errors import Error
from ._loading.loader import Loader
from ._planning.policies import Buckets, Fixed, Pack
from ._planning.scheme import batching_scheme
from ._records.raw import read_records, write_records
from ._schema import Feature
from ._sources.dataset import Dataset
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
    "problems",
    "read",
    "read_records",
    "write",
    "write_records",
]
