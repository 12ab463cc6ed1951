"""tensor2tensor's batching scheme."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .._errors import Error, one_of, whole_number
from .._schema import is_variable
from .cells import Cells
from .census import By, Census, by_feature
from .grouping import Grouping
from .labelling import MAX_CELLS
from .policy import Form, Policy

_NO_LIMIT = 10**9
_HIGHLY_COMPOSITE = (
    *(1, 2, 4, 6, 12, 24, 36, 48, 60, 120, 180, 240, 360, 720, 840, 1260, 1680, 2520, 5040, 7560, 10080),
    *(15120, 20160, 25200, 27720, 45360, 50400, 55440, 83160, 110880, 166320, 221760, 277200, 332640),
    *(498960, 554400, 665280, 720720, 1081080, 1441440, 2162160, 2882880, 3603600, 4324320, 6486480),
    *(7207200, 8648640, 10810800, 14414400, 17297280, 21621600, 32432400, 36756720, 43243200, 61261200),
    *(73513440, 110270160),
)


@dataclass(frozen=True)
class BatchingScheme(Policy):
    """Bucket i holds the lengths from `boundaries[i - 1]` up to, but not including, `boundaries[i]`.

    `window_size` and `shuffle_queue_size` are what tensor2tensor would use; planning has no need of them.
    """

    boundaries: list[int]
    batch_sizes: list[int]
    min_length: int
    max_length: int
    window_size: int
    shuffle_queue_size: int | None
    padded_shapes: dict[str, int]

    def _grouping(self, census: Census) -> Grouping:
        if not census.schema:
            return Grouping()
        census.require_bounds(census.schema)
        by = _measured_by(census)
        varying = [name for name, feature in census.schema.items() if is_variable(feature)]
        for name, length in self.padded_shapes.items():
            one_of("feature of variable length", name, varying)
            if length < self.max_length:
                census.refuse_longer(by_feature(name), length, "Raise its padded shape, or drop long sequences")
        return Grouping(by, "cuts", tuple(self.boundaries), self.min_length, limits=((by, self.max_length),))

    def _form(self, census: Census, cells: Cells) -> Form:
        bucket_of_cell = np.searchsorted(self.boundaries, cells.longest(), "right")
        rows = np.array(self.batch_sizes)[bucket_of_cell]
        widths = {name: np.full(len(cells), length) for name, length in self.padded_shapes.items()}
        return Form(rows, widths, spills=False)


def _measured_by(census: Census) -> By:
    """As in tensor2tensor, every feature but the scalars counts, and an image by its height times its width."""
    by = []
    for name, feature in census.schema.items():
        if len(feature.shape) > 2:
            by.append((name, feature.shape[1] or 1))
        elif feature.shape:
            by.append((name, 1))
    return tuple(by)


def batching_scheme(
    batch_size: int | None = None,
    max_length: int | None = None,
    min_length_bucket: int = 8,
    length_bucket_step: float = 1.1,
    *,
    drop_long_sequences: bool = False,
    shard_multiplier: int = 1,
    length_multiplier: int = 1,
    min_length: int = 0,
    constant: bool = False,
    boundaries: Sequence[int] | None = None,
    batch_sizes: Sequence[int] | None = None,
    padded_shapes: Mapping[str, int | Sequence[int | None]] | None = None,
) -> BatchingScheme:
    """The buckets and batch sizes that tensor2tensor derives from these options, as a policy for `Loader`.

    The result has the attributes `boundaries`, `batch_sizes`, `min_length`, `max_length`, `padded_shapes`,
    `window_size` and `shuffle_queue_size`.

    Args:
        batch_size: The tokens in a batch or, if `constant`, the sequences.
        max_length: The length at which the boundaries stop. By default `batch_size`, or 1,024 if `constant`.
        min_length_bucket: The first boundary.
        length_bucket_step: Each boundary is this many times the one before.
        drop_long_sequences: Drop examples over `max_length`. Otherwise they go into the last bucket.
        shard_multiplier: Multiplies the batch sizes.
        length_multiplier: Multiplies the boundaries and `max_length`.
        min_length: Shorter examples are dropped.
        constant: Give every bucket the same number of rows.
        boundaries: Ascending lengths, in place of the derived ones.
        batch_sizes: One for each bucket, so one more than `boundaries`, in place of `batch_size`.
        padded_shapes: A fixed padded length for some features.

    >>> scheme = bm.batching_scheme(64, 16, 4, 1.5)
    >>> scheme.boundaries, scheme.batch_sizes
    ([4, 6, 9, 13], [16, 8, 6, 4, 4])
    """
    shards = whole_number("shard_multiplier", shard_multiplier)
    multiplier = whole_number("length_multiplier", length_multiplier)
    has_one_kind_of_size = (batch_size is None) != (batch_sizes is None)
    lacks_boundaries = batch_sizes is not None and boundaries is None
    if lacks_boundaries or not has_one_kind_of_size:
        raise Error("Give either batch_size, or both boundaries and batch_sizes.")
    budget = _NO_LIMIT if batch_size is None else whole_number("batch_size", batch_size, 0)
    default_length = 1024 if constant else budget
    longest = whole_number("max_length", max_length or default_length)
    if whole_number("min_length", min_length, 0) > longest:
        raise Error(f"min_length={min_length} is above max_length={longest}.")
    if boundaries is None:
        boundaries = _boundaries(longest, whole_number("min_length_bucket", min_length_bucket), length_bucket_step)
    edges = [whole_number("a boundary", boundary) * multiplier for boundary in boundaries]
    if any(lower >= upper for lower, upper in pairwise(edges)):
        raise Error(f"The boundaries must ascend, but are {list(boundaries)}.")
    longest *= multiplier

    queue = None
    if batch_sizes is None and not constant:
        sizes, window = _dividing_one_window([max(1, budget // length) for length in (*edges, longest)])
        queue = 3 * (window // min(sizes))
    else:
        given = [budget] * (len(edges) + 1) if batch_sizes is None else batch_sizes
        sizes = [whole_number("a batch size", size) for size in given]
        if len(sizes) != len(edges) + 1:
            raise Error(f"{len(edges)} boundaries need {len(edges) + 1} batch sizes, not {len(sizes)}.")
        window = math.lcm(*sizes)
    return BatchingScheme(
        boundaries=edges,
        batch_sizes=[size * shards for size in sizes],
        min_length=int(min_length),
        max_length=longest if drop_long_sequences else _NO_LIMIT,
        window_size=window * shards,
        shuffle_queue_size=queue,
        padded_shapes=_padded_lengths(padded_shapes or {}),
    )


def _dividing_one_window(sizes: list[int]) -> tuple[list[int], int]:
    """Each size lowered to a divisor of one highly composite number, and that number."""
    window = max(number for number in _HIGHLY_COMPOSITE if number <= 3 * max(sizes))
    small = [divisor for divisor in range(1, math.isqrt(window) + 1) if window % divisor == 0]
    divisors = small + [window // divisor for divisor in small]
    return [max(divisor for divisor in divisors if divisor <= size) for size in sizes], window


def _padded_lengths(shapes: Mapping[str, int | Sequence[int | None]]) -> dict[str, int]:
    """The first axis of each shape that fixes it."""
    lengths = {}
    for name, shape in shapes.items():
        length = next(iter(shape), None) if isinstance(shape, Iterable) else shape
        if length not in (None, -1):
            lengths[name] = whole_number(f"padded_shapes[{name!r}]", length)
    return lengths


def _boundaries(max_length: int, first: int, step: float) -> list[int]:
    if not step > 1:
        raise Error(f"length_bucket_step must be above 1, not {step!r}.")
    boundaries = []
    boundary = first
    while boundary < max_length:
        boundaries.append(boundary)
        boundary = max(boundary + 1, int(boundary * step))
        if len(boundaries) >= MAX_CELLS:
            raise Error(f"length_bucket_step={step} makes more than {MAX_CELLS:,} buckets, which is the limit.")
    return boundaries
