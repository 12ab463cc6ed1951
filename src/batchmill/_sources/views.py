"""Views: sources that take their examples from another, and copy nothing."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .._columns.column import Array, Target, constant
from .._columns.lengths import DerivedLengths, Lengths, common_length, lengths_at, sliced
from .._digest import digest, digest_of_parts
from .._kernels.codes import Ints
from .._planning.slices import slices_of
from .._schema import Schema
from .._storage.fileset import FileSet
from .._threads import cached_property
from .copies import key_shifts, later_copies
from .fetched import Fetched
from .source import MappedFunction, Provenance, Purpose, Source, StoredSource, Windows, refuse_windows


class View(Source):
    """The examples of `base` at `positions`, or else all of them `times` over."""

    def __init__(self, base: Source, positions: Array | range | None, times: int = 1) -> None:
        self.schema = base.schema
        self._base = base
        self._positions = positions
        self._times = times
        self._slices: dict[str, tuple[Lengths, Lengths]] = {}  # by feature, the base's lengths and these
        self._is_later_copy = None
        if positions is not None and base.is_computed:
            self._is_later_copy = later_copies(positions, len(base))

    def __len__(self) -> int:
        if self._positions is None:
            return len(self._base) * self._times
        return len(self._positions)

    def _in_base(self, examples: Ints) -> Ints:
        if self._positions is None:
            return examples % len(self._base)
        if isinstance(self._positions, range):
            return (self._positions.start + examples * self._positions.step) % max(1, len(self._base))
        return self._positions.take(examples).astype(np.int64, copy=False)

    def _own(self, lengths: Lengths) -> Lengths:
        """Those of this view's examples, among a number for each of the base's."""
        length = common_length(lengths)
        if length is not None:
            return constant(length, len(self))
        if isinstance(self._positions, range) and self._positions.step == 1 and self._positions.start >= 0:
            return sliced(lengths, self._positions)
        return DerivedLengths(len(self), lambda examples: lengths_at(lengths, self._in_base(examples)))

    def lengths(self, name: str) -> Lengths:
        """Features that share their lengths in the base do so here too, which saves the planner comparing them."""
        if name not in self._slices:
            whole = self._base.lengths(name)
            shared = [own for other, own in list(self._slices.values()) if other is whole]
            self._slices[name] = (whole, shared[0] if shared else self._own(whole))
        return self._slices[name][1]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_slices": {}}

    def fetch(self, examples: Ints, keys: Ints | None) -> Fetched:
        in_base = self._in_base(examples)
        if keys is not None and self._positions is None:
            repeat_starts = examples - in_base
            keys = keys + repeat_starts  # so that each repeat gets other random numbers
        if keys is not None and self._is_later_copy is not None:
            keys = keys + key_shifts(examples, self._base.copying_depth) * self._is_later_copy[examples]
        return self._base.fetch(in_base, keys)

    def fingerprint(self, purpose: Purpose = "state") -> str:
        base = self._base.fingerprint(purpose)
        evenly_spaced = self._as_range
        if evenly_spaced is None or purpose == "old state":
            return digest([base, self._times, self._digest_of_positions])
        return digest([base, evenly_spaced.start, len(evenly_spaced), evenly_spaced.step])

    @cached_property
    def _as_range(self) -> range | None:
        """The positions, if there are several and they are evenly spaced, however they were given."""
        if self._positions is None or len(self) < 2:
            return None
        first, second, last = self._in_base(np.array([0, 1, len(self) - 1])).tolist()
        step = second - first
        if step == 0 or last != first + step * (len(self) - 1):
            return None
        if not isinstance(self._positions, range) and (np.diff(self._positions) != step).any():
            return None
        return range(first, last + step, step)

    @cached_property
    def _digest_of_positions(self) -> str | None:
        if self._positions is None:
            return None
        return digest_of_parts(self._in_base(np.arange(part.start, part.stop)).data for part in slices_of(len(self)))

    def describe(self, example: int) -> str:
        return self._base.describe(int(self._in_base(np.array([example]))[0]))

    def file_sets(self) -> list[FileSet]:
        return self._base.file_sets()

    def windows(self) -> None:
        refuse_windows(self._base)

    def provenance(self) -> list[Provenance]:
        return self._base.provenance()

    @property
    def is_computed(self) -> bool:
        return self._base.is_computed

    def functions(self) -> list[MappedFunction]:
        return self._base.functions()

    @property
    def has_exact_lengths(self) -> bool:
        return self._base.has_exact_lengths

    @property
    def copying_depth(self) -> int:
        return self._base.copying_depth + (self._is_later_copy is not None)

    @property
    def unbounded(self) -> frozenset[str]:
        return self._base.unbounded

    def in_epoch(self, epoch: int) -> Source:
        base = self._base.in_epoch(epoch)
        if base is self._base:
            return self
        moved = copy.copy(self)  # It keeps what is known of the positions, and `__getstate__` leaves out the lengths.
        moved._base = base
        return moved

    def bounds(self, name: str) -> tuple[Lengths, Lengths]:
        if not self._base.changes_by_epoch:
            return self.lengths(name), self.lengths(name)
        least, greatest = self._base.bounds(name)
        return self._own(least), self._own(greatest)

    def origins(self) -> Lengths | None:
        origins = self._base.origins()
        return None if origins is None else self._own(origins)

    def schemas(self) -> list[Schema]:
        return self._base.schemas()


class SameExamples(Source):
    """The examples of `base`, each in its place, with other features. `base` is the same in every epoch."""

    def __init__(self, base: Source) -> None:
        self._base = base

    def __len__(self) -> int:
        return len(self._base)

    def describe(self, example: int) -> str:
        return self._base.describe(example)

    def file_sets(self) -> list[FileSet]:
        return self._base.file_sets()

    def windows(self) -> Windows | None:
        return self._base.windows()

    def provenance(self) -> list[Provenance]:
        return self._base.provenance()

    def in_epoch(self, epoch: int) -> Source:
        return self

    def bounds(self, name: str) -> tuple[Lengths, Lengths]:
        lengths = self.lengths(name)
        return lengths, lengths

    def origins(self) -> Lengths | None:
        return self._base.origins()

    def schemas(self) -> list[Schema]:
        return [self.schema]


class Trimmed(SameExamples, StoredSource):
    """Stored examples without the last element of one feature.

    Sources fill only as many elements as they are asked for, so reporting a shorter length is all it takes.
    """

    def __init__(self, base: Source, name: str) -> None:
        super().__init__(base)
        self._name = name
        feature = base.schema[name]
        self.schema = {**base.schema, name: replace(feature, shape=(None, *feature.shape[1:]))}

    def lengths(self, name: str) -> Lengths:
        whole = self._base.lengths(name)
        if name != self._name:
            return whole
        return DerivedLengths(len(self), lambda examples: np.maximum(whole[examples], 1) - 1)

    def fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        self._base.fetch(examples, None).fill(targets)

    def string_bytes(self, examples: Ints, name: str) -> Ints | int:
        return self._base.fetch(examples, None).string_bytes(name)

    def fingerprint(self, purpose: Purpose = "state") -> str:
        return f"{self._base.fingerprint(purpose)}-{self._name}"
