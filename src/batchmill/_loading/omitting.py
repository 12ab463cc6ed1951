"""Checking the loader's options `skip_steps` and `exclude`, and the examples that `find` is asked for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from .._dataset import Dataset
from .._errors import Error, one_of, whole_number
from .._feeds.blend.recipe import Blend
from .._feeds.leaving_out import NOTHING, LeftOut, SkippedSteps
from .._kernels.codes import Ints

_MOST_LISTED_STEPS = 1 << 22  # A range with no gaps may have any number.


def left_out_of(data: object, skip_steps: Any, exclude: Any) -> LeftOut:
    if skip_steps is None and exclude is None:
        return NOTHING
    steps = SkippedSteps() if skip_steps is None else _skipped_steps(skip_steps)
    return LeftOut(steps, NOTHING.examples if exclude is None else _excluded(data, exclude))


def _skipped_steps(given: Any) -> SkippedSteps:
    if isinstance(given, range) and given.step == 1 and 0 <= given.start < given.stop:
        return SkippedSteps([given.start], [given.stop])
    if not np.iterable(given) or isinstance(given, (str, bytes, Mapping)):
        raise Error(f"skip_steps takes step numbers, such as range(100, 120), not {given!r:.60}.")
    listed = list(islice(given, _MOST_LISTED_STEPS + 1))
    if len(listed) > _MOST_LISTED_STEPS:
        raise Error(f"skip_steps lists more than {_MOST_LISTED_STEPS:,} steps, which is the limit.")
    steps = {whole_number("A step in skip_steps", step, 0) for step in listed}
    starts = sorted(step for step in steps if step - 1 not in steps)
    stops = sorted(step + 1 for step in steps if step + 1 not in steps)
    return SkippedSteps(starts, stops)


def _excluded(data: object, given: Any) -> Ints:
    """As positions among the examples of all the sources."""
    if isinstance(data, Blend) != isinstance(given, Mapping):
        raise Error('exclude takes positions for a dataset, and a mapping such as {"web": positions} for a blend.')
    by_source = given if isinstance(given, Mapping) else {None: given}
    found = [NOTHING.examples]
    for name, positions in by_source.items():
        examples = _examples_of(data, name, "exclude")
        found.append(examples.start + _positions(positions, len(examples), name))
    return np.unique(np.concatenate(found))


def _examples_of(data: object, source: str | None, option: str) -> range:
    """Where a source's examples lie among those of all."""
    if isinstance(data, Blend):
        one_of(f"source for {option}", source, data._sources)
        first = 0
        for name, each in data._sources.items():
            if name == source:
                return range(first, first + len(each))
            first += len(each)
    if not isinstance(data, Dataset):
        raise Error(f"{option} goes by positions, so it needs a dataset or a blend.")
    if source is not None:
        raise Error(f"source={source!r} is for a blend. In a dataset, give the position alone.")
    if data._source.changes_by_epoch:
        raise Error(f"{option} goes by positions, but this mixture holds other examples in each epoch. Use blend().")
    return range(len(data))


def _positions(given: Any, count: int, source: str | None) -> Ints:
    where = "the dataset" if source is None else f"source {source!r}"
    is_unordered = isinstance(given, Iterable) and not hasattr(given, "__getitem__")
    expectation = f"For {where}, exclude takes a list of positions, or a mask with {count:,} entries."
    try:
        positions = np.asarray(list(given) if is_unordered else given)
    except ValueError:
        raise Error(expectation) from None
    if positions.dtype == bool and positions.shape == (count,):
        return np.flatnonzero(positions)
    if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
        raise Error(expectation)
    if len(positions) == count > 2 and np.isin(positions, (0, 1)).all():
        raise Error(f"For {where}, exclude has a 0 or a 1 for each example. If that is a mask, give it as booleans.")
    outside = positions[(positions < 0) | (positions >= count)]
    if outside.size:
        raise Error(f"There is no example {outside[0]:,} to exclude: {where} has {count:,}.")
    return positions.astype(np.int64)


def example_to_find(data: object, index: Any, source: str | None) -> int:
    """Its position among the examples of all the sources."""
    if isinstance(data, Blend) and source is None:
        if len(data._sources) > 1:
            raise Error(f"Say which source the example is from, with source=. They are {', '.join(data._sources)}.")
        (source,) = data._sources
    examples = _examples_of(data, source, "find")
    if whole_number("index", index, 0) >= len(examples):
        where = "the dataset" if source is None else f"source {source!r}"
        raise Error(f"There is no example {index:,} to find: {where} has {len(examples):,}.")
    return examples[int(index)]
