"""All that is worked out for some batches before any example is read: where each goes, and what that will take."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .._columns.column import offsets_of
from .._kernels.codes import Ints
from .._planning.draw import Draw
from .._schema import element_values, is_text
from .._sources.fetched import Fetched
from .._sources.gathering import FilesInMemory, Gathering
from .layout import Layout
from .outputs import FeatureOutput
from .stats import SourceTokens

_BATCH_BYTES = 1024  # of Python objects
_STRING_BYTES = 64  # beside its characters


@dataclass(frozen=True)
class Arrangement:
    """The batches of a `draw`, which have one schema.

    Attributes:
        layouts: Of each feature. Those of computed examples go by their bounds.
        counts: A row for each batch, as `batch_counts` gives them.
        source_tokens: For a blend.
        bytes_before: About how much memory the batches before each one will take, and then all of them.
        gatherings: For the features that can be filled in the quick way.
    """

    draw: Draw
    layouts: dict[str, Layout]
    counts: list[list[int]]
    source_tokens: SourceTokens | None
    bytes_before: list[int]
    gatherings: dict[str, Gathering]


def bytes_before(
    draw: Draw, layouts: Mapping[str, Layout], element_bytes: Mapping[str, int], string_bytes: list[Ints | int]
) -> list[int]:
    """`string_bytes` has an entry for each feature of text, as `Fetched.string_bytes` gives it."""
    before = np.arange(len(draw) + 1) * _BATCH_BYTES
    for name, layout in layouts.items():
        before += layout.edges * element_bytes[name]
    for sizes in string_bytes:
        before += offsets_of(np.broadcast_to(sizes, len(draw.examples)))[draw.bounds]
    return list(before.tolist())


def element_bytes_of(output: FeatureOutput) -> int:
    value_bytes = _STRING_BYTES if is_text(output.feature) else output.dtype.itemsize
    return value_bytes * element_values(output.feature)


def gathering_of(
    files: FilesInMemory, fetched: Fetched, draw: Draw, name: str, layout: Layout, output: FeatureOutput
) -> Gathering | None:
    parts = fetched.spans(name, layout.takes, layout.skips)
    if parts is None:
        return None
    values = element_values(output.feature)
    if values == 1:
        return Gathering.of(files, parts, output.dtype, layout.starts, layout.takes, draw.bounds)
    return Gathering.of(files, parts, output.dtype, layout.starts * values, layout.takes * values, draw.bounds)
