"""`Dataset`: what users hold. It is the same class over every source."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, Self

import numpy as np

from ._columns.column import Array
from ._columns.foreign import checked_column
from ._errors import Error, one_of, whole_number
from ._planning.census import MAX_LISTED_EXAMPLES, check_count
from ._planning.slices import slices_of
from ._schema import Feature, array_dtype, checked_schema, is_variable
from ._sources.arrays import Arrays
from ._sources.blocks import block_ranges, examples_in, read_block
from ._sources.bounds import Bounds, checked_bounds
from ._sources.calling import Caller, Function
from ._sources.columns import Added, WithColumns
from ._sources.mapped import Mapped, check_mappable
from ._sources.measuring import Measure, measured
from ._sources.sampling import sampled_positions
from ._sources.source import Source
from ._sources.views import View
from ._sources.weighting import checked_groups, checked_weights


class Dataset:
    """A known number of examples, each a dict of arrays. `read`, `read_tokens`, `from_arrays` and `mix` make one.

    It has a `len`, and can be indexed, sliced and iterated. It never changes, and any thread may read it. It is not
    for subclassing: to load your own files, `map` over a list of them.

    >>> data = bm.from_arrays({"ids": [[1, 2, 3], [4], [5, 6]]})
    >>> len(data), data[-1], len(data[:2])
    (3, {'ids': array([5, 6])}, 2)
    """

    _source: Source
    _columns: dict[str, Array]  # those that have been read

    def __init__(self) -> None:
        raise TypeError("A dataset comes from a function such as read() or from_arrays().")

    @classmethod
    def _over(cls, source: Source) -> Self:
        dataset = cls.__new__(cls)
        dataset._source = source
        dataset._columns = {}
        return dataset

    @property
    def schema(self) -> Mapping[str, Feature]:
        """Each feature's dtype and shape.

        >>> bm.from_arrays({"ids": [[1, 2], [3]]}).schema["ids"]
        Feature('int64', shape=(None,))
        """
        return MappingProxyType(self._source.schema)

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: Any) -> Any:
        """The example at a position, or a view of a slice."""
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        if not hasattr(index, "__index__") or np.ndim(index):
            raise TypeError(f"A dataset takes a position or a slice, not {index!r:.60}. See select() and columns=.")
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"There is no example {position:,}: the dataset has {len(self):,}.")
        block = read_block(self._source, np.array([position % len(self)]))
        return {name: column.examples()[0] for name, column in block.items()}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for examples in block_ranges(self._source, 0, len(self)):
            yield from examples_in(read_block(self._source, examples, may_skip=True), len(examples))

    def lengths(self, name: str) -> Array:
        """Each example's length in a feature, as int64. They come from the index, so no example is read.

        After `map`, they are those that it was given.

        Args:
            name: The feature.

        >>> bm.from_arrays({"ids": [[1, 2, 3], [4], [5, 6]]}).lengths("ids")
        array([3, 1, 2])
        """
        one_of("feature", name, self.schema)
        if not self.schema[name].shape:
            raise Error(f"Feature {name!r} is a scalar, so it has no lengths. column() gives its values.")
        if name in self._source.unbounded:
            raise Error(f"The lengths of {name!r} are not known, since map() was given no bounds for it.")
        check_count("The dataset", len(self), MAX_LISTED_EXAMPLES)
        lengths = self._source.lengths(name)
        result = np.empty(len(self), np.int64)
        for part in slices_of(len(self)):
            result[part] = lengths[part]
        return result

    def column(self, name: str) -> Array:
        """A scalar feature of every example, as one array. It is read once and kept, so it is read-only.

        Args:
            name: The feature.

        >>> bm.from_arrays({"ids": [[1, 2, 3], [4]], "score": [0.2, 0.9]}).column("score")
        array([0.2, 0.9])
        """
        one_of("feature", name, self.schema)
        if (feature := self.schema[name]).shape:
            raise Error(f"Feature {name!r} has the shape {feature.shape}, but a column has one value for each example.")
        if any(schema.get(name) != feature for schema in self._source.schemas()):
            raise Error(f"The sources of this mixture do not all have {name!r} as {feature}.")
        if name not in self._columns:
            check_count("The dataset", len(self), MAX_LISTED_EXAMPLES)
            values = np.empty(len(self), array_dtype(feature))
            for examples in block_ranges(self._source, 0, len(self), [name]):
                values[examples] = read_block(self._source, examples, [name])[name].values
            values.flags.writeable = False
            self._columns[name] = values
        return self._columns[name]

    def select(self, indices: Sequence[int] | Array | range) -> Dataset:
        """A view of some of the examples. It copies no data.

        Args:
            indices: Their positions, in the order wanted, or a mask that is True for them.

        >>> data = bm.from_arrays({"ids": [[1, 2, 3], [4], [5, 6]]})
        >>> list(data.select(data.lengths("ids") < 3))
        [{'ids': array([4])}, {'ids': array([5, 6])}]
        """
        if isinstance(indices, range):
            for end in (*indices[:1], *indices[-1:]):
                if not -len(self) <= end < len(self):
                    raise Error(f"There is no example {end:,} to select: the dataset has {len(self):,}.")
            check_count("The selection", len(indices))
            if len(indices) > 1:
                return Dataset._over(View(self._source, indices))
            indices = list(indices)
        chosen = np.asarray(indices)
        if chosen.dtype == bool and chosen.shape == (len(self),):
            chosen = np.flatnonzero(chosen)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
            raise Error(f"select() takes a list of positions, or a mask with {len(self):,} entries.")
        if (outside := chosen[(chosen < -len(self)) | (chosen >= len(self))]).size:
            raise Error(f"There is no example {outside[0]:,} to select: the dataset has {len(self):,}.")
        return Dataset._over(View(self._source, chosen.astype(np.int64) % max(1, len(self))))

    def repeat(self, times: int) -> Dataset:
        """A view of the dataset several times over. Unlike with several epochs, batches run across its ends.

        Args:
            times: How many times.

        >>> bm.from_arrays([1, 2]).repeat(3).column("x")
        array([1, 2, 1, 2, 1, 2])
        """
        if len(self) * whole_number("times", times, 0) > sys.maxsize:
            raise Error(f"times={times:,} makes more examples than len() can count.")
        return Dataset._over(View(self._source, None, int(times)))

    def sample(self, size: int, *, weights: Any = None, groups: Any = None, seed: int = 0) -> Dataset:
        """A view in which each example comes its expected number of times, rounded up or down, in a shuffled order.

        Like `select`, it is the same in every epoch and on every machine, and copies no data.

        Args:
            size: How many examples it has. That may be more than the dataset has.
            weights: For each example, a number in proportion to which it comes. By default all are equal.
            groups: For each example, an id such as its class or cluster. Every group gets an equal share, which
                `weights` divides among its members.
            seed: Decides the rounding and the order.

        >>> data = bm.from_arrays({"label": [0, 0, 0, 1]})
        >>> np.bincount(data.sample(6, groups=data.column("label")).column("label"))
        array([3, 3])
        """
        size = whole_number("size", size, 0)
        seed = whole_number("seed", seed, 0)
        check_count("The sample", size, MAX_LISTED_EXAMPLES)
        if size and not len(self):
            raise Error("The dataset has no examples, so there is nothing to sample.")
        if weights is not None or groups is not None:
            check_count("The dataset", len(self), MAX_LISTED_EXAMPLES)
        if weights is not None:
            weights = checked_weights(self._source, weights)
        if groups is not None:
            groups = checked_groups(self._source, groups)
        return Dataset._over(View(self._source, sampled_positions(self._source, size, weights, groups, seed)))

    def with_columns(self, columns: Mapping[str, Any]) -> Dataset:
        """A view with further features, such as labels that lie in files of their own. It copies no data.

        Args:
            columns: By the new feature's name, an array or list with an entry for each example, or a dataset with one
                feature and as many examples. A feature that has the name already is replaced.

        >>> data = bm.from_arrays({"ids": [[1, 2], [3]]})
        >>> data.with_columns({"score": [0.5, 0.9], "labels": bm.from_arrays({"x": [[-100, 2], [3]]})})[0]
        {'ids': array([1, 2]), 'score': np.float64(0.5), 'labels': array([-100,    2])}
        """
        if not isinstance(columns, Mapping) or not all(isinstance(name, str) for name in columns):
            raise Error(f"with_columns() takes a mapping from names to arrays or datasets, not {columns!r:.60}.")
        added = {}
        for name, values in columns.items():
            source = values._source if isinstance(values, Dataset) else Arrays({name: checked_column(name, values)})
            if len(source) != len(self):
                raise Error(f"Column {name!r} has {len(source):,} entries, but the dataset has {len(self):,} examples.")
            if len(source.schema) != 1:
                raise Error(f"Column {name!r} needs one feature, but has {list(source.schema)}. See columns=.")
            added[name] = Added(source, *source.schema)
        return Dataset._over(WithColumns(self._source, added))

    def map(
        self,
        fn: Function,
        *,
        lengths: Mapping[str, Any] | Measure | None = None,
        exact: bool = False,
        features: Mapping[str, Feature] | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        processes: int = 0,
        version: str = "",
    ) -> Dataset:
        """A view in which each example goes through a function when it is loaded, such as to decode and augment it.

        Batches are planned from `lengths`, and padded or packed by the real lengths. `Chunk` and `too_long="split"`
        need `exact`. Indexing and `write` give what a loader would under seed 0 in epoch 0.

        Args:
            fn: A function of `(example, rng)` that returns an example, in arrays that it does not change afterwards.
                `rng` depends on the loader's seed, the epoch and the example, and never on the rank or the thread.
                Several threads call it at once: see `per_thread`.
            lengths: For each feature to batch by, an upper bound on each example's length, or one for all. They are
                rounded up, and a longer result is an error. Or a function of an example that returns such a mapping
                for it. That runs now over all examples, in parallel, and its results are cached.
            exact: Whether `lengths` are the results' own. A result of any other length is then an error.
            features: All the features of the results. By default `fn` is tried on the first example, and every array
                is taken to vary in length.
            on_error: With "skip", an example for which `fn` raises, or whose result does not keep to `lengths`, is left
                out of its batch, named in a warning, and counted in the loader's `stats()["skipped"]`.
            processes: Run `fn` in so many worker processes, if it holds the GIL. Otherwise it runs on threads.
            version: Change this when `fn` changes, so that a loader refuses states from before. Lengths are then
                measured again, too.

        >>> data = bm.from_arrays({"count": [2, 3]})
        >>> ones = data.map(lambda example, rng: {"ids": [1] * example["count"]}, lengths={"ids": data.column("count")})
        >>> ones[1]
        {'ids': array([1, 1, 1])}
        """
        if not callable(fn):
            raise Error(f"map() takes a function of (example, rng), not {fn!r:.60}.")
        one_of("on_error", on_error, ("raise", "skip"))
        caller = Caller(fn, whole_number("processes", processes, 0))
        schema = checked_schema(features)
        skips = on_error == "skip"
        check_mappable(self._source)
        are_measured = callable(lengths)
        if lengths is None:
            lengths = {}
        elif callable(lengths) and len(self):
            lengths = measured(self._source, lengths, caller.processes, skips, str(version))
        elif callable(lengths):
            lengths = {name: 0 for name, feature in schema.items() if is_variable(feature)}
        bounds = Bounds(checked_bounds(self._source, lengths, bool(exact)), bool(exact), are_measured)
        return Dataset._over(Mapped(self._source, caller, bounds, schema, skips, str(version)))

    def __repr__(self) -> str:
        return f"<Dataset of {len(self):,} examples: {dict(self.schema)}>"
