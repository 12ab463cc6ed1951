"""Reading examples with no padding, for indexing, iterating and writing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from .._columns.column import Block, Column, Target, UnfitValueError, offsets_of
from .._errors import Error
from .._kernels.codes import Ints
from .._planning.keys import chance_key
from .._schema import Schema, array_dtype, element_shape, element_values
from .fetched import Fetched, NoExamples, Unskipped, errors_in_order, warn_of_skipped
from .source import Source, StoredSource

Example: TypeAlias = dict[str, Any]
Outcome: TypeAlias = Example | Error  # An error stands for an example that is skipped.

FIRST_KEY = chance_key(0, 0)  # Outside a loader, a mapped dataset is as under seed 0 in epoch 0.
_BLOCK_BYTES = 8 << 20
_BLOCK_EXAMPLES = 1 << 14
_COMPUTED_BLOCK_EXAMPLES = 64  # Each may be slow to make, and may come from a large stored one.
_STRING_BYTES = 1024  # a guess, since lengths count strings and not their bytes


def read_block(source: Source, examples: Ints, columns: list[str] | None = None, may_skip: bool = False) -> Block:
    """These examples, which must have one schema. If it `may_skip`, a mapped dataset may give fewer."""
    variants = source.variants()
    variant = 0 if variants is None else variants[examples[:1]][0]
    schema = source.schemas()[variant]
    keys = np.full(len(examples), FIRST_KEY) if source.is_computed else None
    fetched = source.fetch(examples, keys) if len(examples) else NoExamples()
    if fetched.errors:
        for error in errors_in_order(fetched):
            if not may_skip:
                raise error
            warn_of_skipped(error)
        fetched = Unskipped(fetched, len(examples))
    names = schema if columns is None else columns
    return _block_of(fetched, schema, names)


def _block_of(fetched: Fetched, schema: Schema, names: Iterable[str]) -> Block:
    block = {}
    targets = {}
    for name in names:
        feature = schema[name]
        lengths = fetched.lengths(name)
        offsets = offsets_of(lengths)
        values = np.empty((offsets[-1], *element_shape(feature)), array_dtype(feature))
        block[name] = Column(feature, values, offsets)
        targets[name] = Target(values, offsets[:-1], lengths)
    if targets:
        fetched.fill(targets)
    return block


def examples_in(block: Block, count: int) -> list[Example]:
    """A block's examples as dicts. `count` says how many there are, which a block with no features does not show."""
    if not block:
        return [{} for _ in range(count)]
    columns = [column.examples() for column in block.values()]
    return [dict(zip(block, row, strict=True)) for row in zip(*columns, strict=True)]


def outcomes_of(source: Source, examples: Ints, keys: Ints) -> list[Outcome]:
    """These examples as dicts, whether they are stored or computed."""
    fetched = source.fetch(examples, keys if source.is_computed else None)
    kept = Unskipped(fetched, len(examples)) if fetched.errors else fetched
    block = _block_of(kept, source.schema, source.schema)
    values = iter(examples_in(block, len(examples) - len(fetched.errors)))
    return [fetched.errors.get(place) or next(values) for place in range(len(examples))]


def block_ranges(source: Source, start: int, stop: int, columns: list[str] | None = None) -> Iterator[Ints]:
    """The positions from `start` to `stop`, in ranges that make blocks of moderate size."""
    most = _COMPUTED_BLOCK_EXAMPLES if source.is_computed else _BLOCK_EXAMPLES
    for first in range(start, stop, most):
        yield from _in_blocks(source, np.arange(first, min(stop, first + most)), columns)


def _in_blocks(source: Source, examples: Ints, columns: list[str] | None) -> list[Ints]:
    """These examples in parts that each have one schema, and about `_BLOCK_BYTES` at most."""
    names = source.schema if columns is None else columns
    sizes = np.zeros_like(examples)
    for name in names:
        feature = source.schema[name]
        dtype = array_dtype(feature)
        value_bytes = _STRING_BYTES if dtype.hasobject else dtype.itemsize
        sizes += source.lengths_of(name, examples) * (value_bytes * element_values(feature))
    ends_a_block = np.diff(sizes.cumsum() // _BLOCK_BYTES) != 0
    variants = source.variants()
    if variants is not None:
        ends_a_block |= np.diff(variants[examples]) != 0
    return np.split(examples, np.flatnonzero(ends_a_block) + 1)


def fill_from_whole(source: Source, examples: Ints, targets: Mapping[str, Target]) -> None:
    """Fill pieces for a source that can read only whole examples. Each is read once, however many pieces it gives."""
    distinct, place_in_distinct = np.unique(examples, return_inverse=True)
    first = 0  # of the part, in `distinct`
    for part in _in_blocks(source, distinct, list(targets)):
        pieces = np.flatnonzero((place_in_distinct >= first) & (place_in_distinct < first + len(part)))
        place_in_part = place_in_distinct[pieces] - first
        for name, column in read_block(source, part, list(targets)).items():
            try:
                targets[name].only(pieces).copy_from(column.values, column.offsets[place_in_part])
            except UnfitValueError as error:
                example = int(examples[pieces[error.position]])
                raise error.at(source.describe(example), name) from None
        first += len(part)


def read_pieces(source: StoredSource, examples: Ints, cut: tuple[str, ...], skips: Ints, lengths: Ints) -> Block:
    """These examples with only a piece of the features that are `cut`, which then vary in length."""
    block = read_block(source, examples, [name for name in source.schema if name not in cut])
    for name in cut:
        feature = source.schema[name]
        offsets = offsets_of(lengths)
        values = np.empty((offsets[-1], *element_shape(feature)), array_dtype(feature))
        source.fill(examples, {name: Target(values, offsets[:-1], lengths, skips)})
        varying = replace(feature, shape=(None, *feature.shape[1:]), default=None)
        block[name] = Column(varying, values, offsets)
    return {name: block[name] for name in source.schema}
