"""What only mixtures, and views of them, have. The functions here answer for any source."""

from __future__ import annotations

from functools import cache
from typing import Protocol, TypeGuard

from .._columns.lengths import Lengths
from .._planning.census import MAX_LISTED_EXAMPLES, Census, check_count
from .._schema import Schema
from .computed import is_computed, unbounded
from .source import Source


class Mixed(Source, Protocol):
    """A source whose positions may hold other examples in each epoch, from sources that may differ in schema."""

    def in_epoch(self, epoch: int) -> Source:
        """The source itself if it is the same in every epoch."""

    def bounds(self, name: str) -> tuple[Lengths, Lengths]:
        """The least and the greatest length at each position, over all epochs."""

    def origins(self) -> Lengths | None:
        """The number of each example's source."""

    def schemas(self) -> list[Schema]:
        """The one schema or, if the sources differ in theirs, that of each source."""


def _is_mixed(source: Source) -> TypeGuard[Mixed]:
    return hasattr(source, "origins")  # `isinstance` with a protocol is too slow to call for every batch.


def in_epoch(source: Source, epoch: int) -> Source:
    return source.in_epoch(epoch) if _is_mixed(source) else source


def changes_by_epoch(source: Source) -> bool:
    return in_epoch(source, 1) is not source


def bounds(source: Source, name: str) -> tuple[Lengths, Lengths]:
    return source.bounds(name) if _is_mixed(source) else (source.lengths(name),) * 2


def origins(source: Source) -> Lengths | None:
    return source.origins() if _is_mixed(source) else None


def schemas(source: Source) -> list[Schema]:
    return source.schemas() if _is_mixed(source) else [source.schema]


def variants(source: Source) -> Lengths | None:
    """Which of the `schemas` each example has, if there are several."""
    return origins(source) if len(schemas(source)) > 1 else None


def census_of(source: Source, *, any_epoch: bool = True) -> Census:
    """What the planner knows of a source: in any epoch, or as it is now."""

    @cache
    def bounds_of(name: str) -> tuple[Lengths, Lengths]:
        return bounds(source, name) if any_epoch else (source.lengths(name),) * 2

    check_count("The dataset", len(source))
    if (own := variants(source)) is not None:
        check_count("The mixture", len(source), MAX_LISTED_EXAMPLES)
    inexact = ""
    if is_computed(source):
        inexact = "map() gives only upper bounds. Store its results with write()"
    elif any_epoch and changes_by_epoch(source):
        inexact = "this mixture holds other examples in each epoch. Use blend()"
    return Census(
        source.schema,
        len(source),
        bounds_of,
        source.describe,
        None if own is None else own[:],
        inexact=inexact,
        is_computed=is_computed(source),
        unbounded=unbounded(source),
    )
