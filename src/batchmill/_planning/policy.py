"""What a batching policy decides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from .._errors import Error, one_of, whole_number
from .._kernels.codes import Ints
from .cells import Cells
from .census import Census
from .grouping import Grouping

_LARGEST = 1 << 40  # so that products with lanes and lengths fit in int64


@dataclass(frozen=True)
class Form:
    """The shape of the batches in a step, by the cell that the step starts in.

    Attributes:
        rows: Those of a full batch.
        widths: The padded lengths of some features. Any other is padded to its longest example in the batch,
            rounded up to `multiple`.
        limits: These features are cut to these lengths. If rows are `packed`, this is a row's length.
        always_full: Whether a short step gets filler rows up to `rows`, and not only up to a `row_multiple`.
        spills: Whether a step that its cell cannot fill goes on into the next cell.
        packed: Whether a row holds several examples, as under `Pack` and `Chunk`.
        fills_rows: Whether the planner chooses which share a row, as under `Pack`: at most `most_segments`.
        segment_multiple: A segment takes the room of its length, rounded up to this.
        marks_segments: Whether packed features come with segment ids and positions.
        concatenated: The features that have no rows, but are joined over a batch's examples.
        cut: The features of which a batch may hold a piece.
        by: The features whose lengths decide the batches.
        counted: The feature whose elements count as a step's tokens.
    """

    rows: Ints
    widths: dict[str, Ints] = field(default_factory=dict)
    limits: dict[str, int] = field(default_factory=dict)
    multiple: int = 1
    row_multiple: int = 1
    always_full: bool = False
    spills: bool = True
    packed: bool = False
    fills_rows: bool = False
    most_segments: int | None = None
    segment_multiple: int = 1
    marks_segments: bool = True
    concatenated: tuple[str, ...] = ()
    cut: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    counted: str | None = None

    def rows_for(self, full: Ints, used: Ints) -> Ints:
        """The rows of batches that could have `full` rows, and have examples in `used`. The rest are filler."""
        if self.always_full:
            return full
        multiples = np.maximum(1, -(-used // self.row_multiple))
        return multiples * self.row_multiple

    def drops_rows(self, keeps_shapes: bool) -> bool:
        """Whether a batch is a row shorter for each example that is left out of it."""
        return not self.packed and not (keeps_shapes and self.always_full)

    def room_for(self, lengths: Ints) -> Ints:
        """What segments of these lengths take of a packed row."""
        if self.segment_multiple == 1:
            return lengths
        return -(-lengths // self.segment_multiple) * self.segment_multiple


def check_numbers(policy: Policy, **least: int) -> None:
    """Refuse bad values, and make the rest plain ints: a hash of their JSON identifies a policy in saved states."""
    for name, minimum in least.items():
        value = getattr(policy, name)
        defaults_to_none = getattr(type(policy), name, 0) is None
        if value is None and defaults_to_none:
            continue
        number = whole_number(name, value, minimum)
        if number > _LARGEST:
            raise Error(f"{name}={number:,} is over the limit of {_LARGEST:,}.")
        object.__setattr__(policy, name, number)


class Policy(ABC):
    """How examples become batches: `Fixed`, `Buckets`, `Pack`, `Chunk` or a `batching_scheme`.

    It is for annotations: policies of one's own are not supported.

    >>> isinstance(bm.Pack(512, 8), bm.Policy)
    True
    """

    @abstractmethod
    def _grouping(self, census: Census) -> Grouping:
        """Decide on the cells, or refuse the data."""

    @abstractmethod
    def _form(self, census: Census, cells: Cells) -> Form:
        """Decide on the shape of the batches from each cell."""

    @property
    def _too_long(self) -> str | None:
        """What becomes of an example that is over its limits, if it has that option."""
        return None

    @property
    def _cuts_by(self) -> str:
        """What makes it cut examples, for a message. It is empty if it never does."""
        return f'too_long="{self._too_long}"' if self._too_long in ("split", "crop", "truncate") else ""

    def _limits(self, census: Census) -> dict[str, int]:
        """The greatest lengths of the features that it batches by, if it has such."""
        return {}

    def _as_given(self, census: Census) -> list[str]:
        """Those features, in the order in which the user named them."""
        return list(self._limits(census))

    def _counted(self, census: Census) -> str | None:
        """The feature whose elements count as tokens: "input_ids", or else the first that it batches by."""
        if census.counted:
            return census.counted
        if "input_ids" in census.schema.keys() - census.unbounded and census.schema["input_ids"].shape:
            return "input_ids"
        names = self._as_given(census) or [name for name, _ in census.sequences(None)]
        return names[0] if names else None


@dataclass(frozen=True)
class Settings:
    """What decides a plan, apart from the data. A step has a batch for each of its `lanes`.

    The lengths of the `concatenated` features play no part in it.
    """

    policy: Policy
    lanes: int = 1
    remainder: str = "keep"
    concatenated: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        one_of("remainder", self.remainder, ("keep", "drop", "pad"))
        if self.concatenated and self.policy._cuts_by:
            raise Error(
                f"{self.policy._cuts_by} may cut an example, which would part it from its {self.concatenated[0]!r}. "
                'With concatenate=, use Pack, Buckets or Fixed, and for long examples too_long="drop".'
            )
