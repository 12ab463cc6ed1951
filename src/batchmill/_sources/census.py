"""What the planner is told of a source."""

from __future__ import annotations

from functools import cache

from .._columns.lengths import Lengths
from .._planning.census import MAX_LISTED_EXAMPLES, Census, check_count
from .source import Source


def census_of(source: Source, *, any_epoch: bool = True) -> Census:
    """With `any_epoch`, it has bounds that hold in every epoch. Without, it has the lengths in the source's own."""

    @cache
    def bounds(name: str) -> tuple[Lengths, Lengths]:
        if any_epoch:
            return source.bounds(name)
        lengths = source.lengths(name)
        return lengths, lengths

    check_count("The dataset", len(source))
    variants = source.variants()
    if variants is not None:
        check_count("The mixture", len(source), MAX_LISTED_EXAMPLES)
    inexact = ""
    if not source.has_exact_lengths:
        inexact = "map() gives only upper bounds. If they are exact, pass exact=True. Or store its results with write()"
    elif any_epoch and source.changes_by_epoch:
        inexact = "this mixture holds other examples in each epoch. Use blend()"
    return Census(
        source.schema,
        len(source),
        bounds,
        source.describe,
        variants=None if variants is None else variants[:],
        inexact=inexact,
        is_computed=source.is_computed,
        unbounded=source.unbounded,
    )
