"""Reading examples with no padding, for indexing, iterating and writing."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .._columns.column import Block, Column, Target, offsets_of
from .._kernels.codes import Ints
from .._schema import array_dtype, element_shape, element_values
from .mixed import schemas, variants
from .source import Source, lengths_of

_BLOCK_BYTES = 8 << 20
_BLOCK_EXAMPLES = 1 << 14
_STRING_BYTES = 1024  # a guess, since lengths count strings and not their bytes


def read_block(source: Source, examples: Ints, columns: list[str] | None = None) -> Block:
    """These examples, which must have one schema."""
    own = variants(source)
    schema = schemas(source)[0 if own is None else own[examples[:1]][0]]
    block, targets = {}, {}
    for name in schema if columns is None else columns:
        feature = schema[name]
        lengths = lengths_of(source, name, feature, examples)
        offsets = offsets_of(lengths)
        block[name] = Column(feature, np.empty((offsets[-1], *element_shape(feature)), array_dtype(feature)), offsets)
        targets[name] = Target(block[name].values, offsets[:-1], lengths)
    if len(examples) and targets:
        source.fill(examples, targets)
    return block


def block_ranges(source: Source, start: int, stop: int, columns: list[str] | None = None) -> Iterator[Ints]:
    """The positions from `start` to `stop`, in ranges that make blocks of moderate size."""
    own = variants(source)
    for first in range(start, stop, _BLOCK_EXAMPLES):
        examples = np.arange(first, min(stop, first + _BLOCK_EXAMPLES))
        sizes = np.zeros_like(examples)
        for name in source.schema if columns is None else columns:
            feature = source.schema[name]
            value_bytes = _STRING_BYTES if array_dtype(feature).hasobject else array_dtype(feature).itemsize
            sizes += lengths_of(source, name, feature, examples) * (value_bytes * element_values(feature))
        breaks = np.diff(sizes.cumsum() // _BLOCK_BYTES) != 0
        if own is not None:
            breaks |= np.diff(own[examples]) != 0
        yield from np.split(examples, np.flatnonzero(breaks) + 1)
