"""The `Dataset` interface."""

from __future__ import annotations

import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from types import MappingProxyType
from typing import Any

import numpy as np

from .._columns.column import Array, Block, Column, Target, offsets_of
from .._errors import Error, whole_number
from .._files.fileset import FileSet
from .._kernels.codes import Ints
from .._planning.census import Census, check_count
from .._records.store import Store
from .._schema import Feature, Schema, array_dtype, fixed_length, step_items, step_shape

_BLOCK_BYTES = 8 << 20
_BLOCK_EXAMPLES = 1 << 14


class Dataset(ABC):
    """Examples with a known length, each a dict of arrays. `read`, `from_arrays` and `mix` make them.

    A dataset never changes, and any thread may read it. The members with an underscore are what the loader needs
    of a source.
    """

    _schema: dict[str, Feature]

    @property
    def schema(self) -> Mapping[str, Feature]:
        """Each feature's dtype and shape."""
        return MappingProxyType(self._schema)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _lengths(self, name: str) -> Array:
        """Every example's steps in one feature, as non-negative integers of any dtype."""

    @abstractmethod
    def _fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        """Write these examples, of which there is at least one, to their places. Touch nothing else."""

    @abstractmethod
    def _fingerprint(self, thorough: bool = False) -> str:
        """Identifies the examples and their order, wherever they are kept. Unless `thorough`, it may sample them."""

    def _files(self) -> list[FileSet]:
        """What to open before many calls of `_fill`."""
        return []

    def _describe(self, example: int) -> str:
        return f"example {example:,}"

    def _windowed(self) -> Store | None:
        """The files behind the examples, if they are to be read a few at a time."""
        return None

    def _damage(self) -> dict[str, int]:
        """What `on_corrupt="skip"` passed over."""
        return {"damaged_records": 0, "damaged_bytes": 0}

    # Only mixtures, and views of them, override the next four.

    def _in_epoch(self, epoch: int) -> Dataset:
        return self

    def _bounds(self, name: str) -> tuple[Array, Array]:
        """The least and greatest length at each position, over all epochs."""
        return self._lengths(name), self._lengths(name)

    def _origins(self) -> Array | None:
        """The source of each example."""
        return None

    def _schemas(self) -> list[Schema]:
        """The one schema, or if sources differ in theirs, that of each source."""
        return [self._schema]

    # The rest builds on the members above.

    def _kinds(self) -> Array | None:
        """Which of the `_schemas` each example has, if there are several."""
        return self._origins() if len(self._schemas()) > 1 else None

    def _census(self, *, any_epoch: bool = True) -> Census:
        check_count("The dataset", len(self))
        bounds = self._bounds if any_epoch else lambda name: (self._lengths(name),) * 2
        return Census(self._schema, len(self), cache(bounds), self._describe, self._kinds())

    def _lengths_of(self, name: str, feature: Feature, examples: Ints) -> Ints:
        length = fixed_length(feature)
        if length is not None:
            return np.full(len(examples), length)
        lengths = self._lengths(name)  # `take` is the faster, but would first copy an array that is broadcast.
        return (lengths.take(examples) if lengths.flags.c_contiguous else lengths[examples]).astype(np.int64)

    def _block(self, examples: Ints) -> Block:
        """These examples, which have one schema, with no padding."""
        kinds = self._kinds()
        schema = self._schemas()[0 if kinds is None else kinds[examples[0]]]
        block, targets = {}, {}
        for name, feature in schema.items():
            lengths = self._lengths_of(name, feature, examples)
            offsets = offsets_of(lengths)
            block[name] = Column(feature, np.empty((offsets[-1], *step_shape(feature)), array_dtype(feature)), offsets)
            targets[name] = Target(block[name].values, offsets[:-1], lengths)
        if len(examples) and targets:
            self._fill(examples, targets)
        return block

    def _spans(self, start: int, stop: int) -> Iterator[Ints]:
        """The positions from `start` to `stop`, in runs that make blocks of moderate size."""
        kinds = self._kinds()
        for first in range(start, stop, _BLOCK_EXAMPLES):
            examples = np.arange(first, min(stop, first + _BLOCK_EXAMPLES))
            sizes = np.zeros_like(examples)
            for name, feature in self._schema.items():
                step_size = 1024 if array_dtype(feature).hasobject else array_dtype(feature).itemsize
                sizes += self._lengths_of(name, feature, examples) * (step_size * step_items(feature))
            breaks = np.diff(sizes.cumsum() // _BLOCK_BYTES) != 0
            if kinds is not None:
                breaks |= np.diff(kinds[examples]) != 0
            yield from np.split(examples, np.flatnonzero(breaks) + 1)

    def __getitem__(self, index: Any) -> Any:
        """The example at a position, or a view of a slice."""
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        if not hasattr(index, "__index__") or np.ndim(index):
            raise TypeError(f"A dataset takes a position or a slice, not {index!r:.60}. See select() and columns=.")
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"There is no example {position:,}: the dataset has {len(self):,}.")
        return {name: column.examples()[0] for name, column in self._block(np.array([position % len(self)])).items()}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for examples in self._spans(0, len(self)):
            block = self._block(examples)
            rows = zip(examples, *(column.examples() for column in block.values()), strict=True)
            yield from (dict(zip(block, row[1:], strict=True)) for row in rows)

    def select(self, indices: Sequence[int] | Array | range) -> Dataset:
        """A view of the examples at these positions, in this order, or of those where a mask is True."""
        from .views import View  # which builds on this module

        if isinstance(indices, range):
            for end in (*indices[:1], *indices[-1:]):
                if not -len(self) <= end < len(self):
                    raise Error(f"There is no example {end:,} to select: the dataset has {len(self):,}.")
            check_count("The selection", len(indices))
            indices = np.arange(indices.start, indices.stop, indices.step)
        chosen = np.asarray(indices)
        if chosen.dtype == bool and chosen.shape == (len(self),):
            chosen = np.flatnonzero(chosen)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
            raise Error(f"select() takes a list of positions, or a mask with {len(self):,} entries.")
        if (outside := chosen[(chosen < -len(self)) | (chosen >= len(self))]).size:
            raise Error(f"There is no example {outside[0]:,} to select: the dataset has {len(self):,}.")
        return View(self, chosen.astype(np.int64) % max(1, len(self)))

    def repeat(self, times: int) -> Dataset:
        """A view of the dataset that many times over, so that batches run across its ends."""
        from .views import View

        if len(self) * whole_number("times", times, 0) > sys.maxsize:
            raise Error(f"times={times:,} makes more examples than len() can count.")
        return View(self, None, int(times))

    def __repr__(self) -> str:
        return f"<Dataset of {len(self):,} examples: {self._schema}>"
