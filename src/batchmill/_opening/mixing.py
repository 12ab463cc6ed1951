"""`mix`: a dataset of examples from several others."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping

from .._dataset import Dataset
from .._errors import Error, one_of, whole_number
from .._planning.census import MAX_LISTED_EXAMPLES, check_count
from .._sources.mixture import Mixture, with_one_schema
from .._sources.shares import Share, apportion

MAX_SOURCES = 4096


def mix(
    sources: Mapping[str, Dataset], *, weights: Mapping[str, float] | None = None, size: int | None = None
) -> Dataset:
    """A dataset whose examples are taken from several others, in given proportions. For shares of tokens, use `blend`.

    If a source's share is three times its size, each of its examples appears three times in an epoch, at random
    places: one may come twice before another has come at all. A source with more examples than its share is gone
    through over several epochs, and no example returns in a later epoch before all have had their turn. Indexing
    shows the first epoch.

    Args:
        sources: Datasets by name. The extra "source" numbers them in this order. If their features differ, each step
            is from one source.
        weights: Each source's share of the examples. By default, its size.
        size: The examples in an epoch. By default, as many as the sources have together.

    >>> few, many = bm.from_arrays([1]), bm.from_arrays([2, 2, 2, 2, 2])
    >>> bm.mix({"few": few, "many": many}, weights={"few": 1, "many": 1}).column("x")
    array([1, 1, 1, 2, 2, 2])
    """
    if not isinstance(sources, Mapping) or not 0 < len(sources) <= MAX_SOURCES:
        raise Error(f"mix() takes a mapping from names to datasets, with 1 to {MAX_SOURCES:,} entries.")
    for name, source in sources.items():
        if not isinstance(source, Dataset) or len(with_one_schema(source._source).schemas()) > 1:
            raise Error(f"Source {name!r} must be a dataset with a length and one schema, not {source!r:.60}.")
    weights = {name: len(source) for name, source in sources.items()} if weights is None else weights
    if not isinstance(weights, Mapping):
        raise Error(f"weights= takes a mapping from the sources' names to numbers, not {weights!r:.60}.")
    for name in weights:
        one_of("source in weights", name, sources)
    for name, source in sources.items():
        weight = weights.get(name)
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
            raise Error(f"Source {name!r} needs a weight of 0 or more, not {weight!r}.")
        check_count(f"Source {name!r}", len(source) if weight else 0, MAX_LISTED_EXAMPLES)
        if weight and not len(source):
            raise Error(f"Source {name!r} has a weight but no examples.")
    size = sum(map(len, sources.values())) if size is None else whole_number("size", size, 0)
    check_count("The mixture", size, MAX_LISTED_EXAMPLES)
    if size and not any(weights.values()):
        raise Error("All weights are 0.")
    shares = apportion(size, [weights[name] for name in sources])
    for name, share in zip(sources, shares, strict=True):
        if weights[name] and size and not share:
            raise Error(f"Source {name!r} would get none of the {size:,} examples. Raise size= or its weight.")
        if share and share % len(sources[name]) and sources[name]._source.changes_by_epoch:
            raise Error(
                f"Source {name!r} is a mixture that changes by epoch, so part of it could be missed. "
                "Mix its sources here."
            )
    pairs = zip(sources.values(), shares, strict=True)
    return Dataset._over(
        Mixture(list(sources), [Share.of(with_one_schema(dataset._source), share) for dataset, share in pairs])
    )
