"""What a batching policy decides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from .._kernels.codes import Ints
from .cells import Cells
from .census import Census
from .grouping import Grouping


@dataclass(frozen=True)
class Form:
    """The shape of the batches in a step, by the cell that the step starts in.

    `rows` is a full batch's. A feature without `widths` is padded to its longest member, rounded up to `multiple`.
    Features are cut to their `limits`. With `packed`, rows hold several examples, up to the `limits`.
    """

    rows: Ints
    widths: dict[str, Ints] = field(default_factory=dict)
    limits: dict[str, int] = field(default_factory=dict)
    multiple: int = 1
    row_multiple: int = 1
    always_full: bool = False  # a short step gets filler rows
    spills: bool = True  # a step continues into the next cell
    packed: bool = False
    by: tuple[str, ...] = ()  # the features whose lengths decide the batches

    def rows_for(self, full: Ints, used: Ints) -> Ints:
        """The rows of batches that could have `full` rows, and have examples in `used`. The rest are filler."""
        return full if self.always_full else np.maximum(1, -(-used // self.row_multiple)) * self.row_multiple


class Policy(ABC):
    """How examples become batches: `Fixed`, `Buckets`, `Pack` or a `batching_scheme`."""

    @abstractmethod
    def _grouping(self, census: Census) -> Grouping:
        """Decide on the cells, or refuse the data."""

    @abstractmethod
    def _form(self, census: Census, cells: Cells) -> Form: ...
