"""Bringing together the records of each slice, with a number of reads that is in proportion to the data.

A pass loads a pile of records that fits in memory, and writes it back sorted into at most 64 groups of slices. The
next pass divides each group again. So 1,000 slices take two passes: into 32 groups, and each of those into 32 slices.
One pass would leave each slice in 1,000 tiny sections, and take a million reads.

Records keep the order that they were written in, so the result does not depend on the number of passes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from .._columns.column import as_bytes, offsets_of
from .._kernels.codes import Ints
from .._storage import writing
from . import arranging
from .arranging import Section, Sharding, load, read_into, reordered

_MOST_GROUPS = 64  # so that a section has a megabyte on average
_LABEL = np.dtype(np.uint32)  # a record's slice

Perform: TypeAlias = Callable[[str, Sequence[Any]], list[dict[str, Any]]]


def sort_by_slice(sharding: Sharding, parts: list[Section], folder: str, perform: Perform) -> list[list[Section]]:
    """The sections of each slice. `perform(name, actions)` runs the actions of a pass, and gives their results."""
    passes = 0
    while _MOST_GROUPS**passes < sharding.slice_count:
        passes += 1
    groups = {range(sharding.slice_count): parts}
    earlier_files: list[str] = []
    for number in range(passes):
        actions = []
        for slices, sections in groups.items():
            edges = _divided(slices, passes - number)
            actions += [SortPile(sharding, pile, edges, number < passes - 1) for pile in _piles(sections)]
        results = perform(f"sorting{number}-", actions)
        groups = {}
        for action, result in zip(actions, results, strict=True):
            for (low, high), section in zip(pairwise(action.edges), result["sections"], strict=True):
                groups.setdefault(range(low, high), []).append(Section(*section))
        for name in earlier_files:
            writing.remove(f"{folder}/{name}")
        earlier_files = [name for result in results for name in result["files"]]
    return list(groups.values())


def _divided(slices: range, passes_left: int) -> list[int]:
    """The edges of as few groups as let the passes that are left end with single slices."""
    count = 1
    while count**passes_left < len(slices):
        count += 1
    return [slices.start + len(slices) * number // count for number in range(count + 1)]


def _piles(sections: list[Section]) -> Iterator[list[Section]]:
    """Sections in a row that fit in memory together."""
    pile: list[Section] = []
    size = 0
    for section in sections:
        if pile and size + section.size > arranging.SLICE_BYTES:
            yield pile
            pile = []
            size = 0
        pile.append(section)
        size += section.size
    yield pile


@dataclass(frozen=True)
class SortPile:
    """Writes a section for each group of slices between the `edges`.

    For a pass to come, the section `is_labelled`: each record's slice follows its frames.
    """

    sharding: Sharding
    pile: list[Section]
    edges: list[int]
    is_labelled: bool

    def __call__(self, folder: str, name: str) -> dict[str, Any]:
        slices = np.concatenate([self._slices_in(folder, section) for section in self.pile])
        groups = np.searchsorted(self.edges[1:-1], slices, "right")
        order = np.argsort(groups, kind="stable")
        chunk = reordered(load(folder, self.pile), order)
        labels = slices[order].astype(_LABEL)
        sections = []
        written = 0
        with writing.Draft(f"{folder}/{name}") as draft:
            for low, high in pairwise(offsets_of(np.bincount(groups, minlength=len(self.edges) - 1)).tolist()):
                frames = chunk.data[chunk.offsets[low] : chunk.offsets[high]]
                sections.append(Section(name, written, len(frames), high - low))
                for data in (frames, as_bytes(labels[low:high])) if self.is_labelled else (frames,):
                    draft.write(data.data)
                    written += len(data)
            draft.finish()
        return {"files": {name: written}, "sections": sections}

    def _slices_in(self, folder: str, section: Section) -> Ints:
        if section.first is not None:
            return self.sharding.slices_of(np.arange(section.first, section.first + section.records))
        labels = np.empty(section.records, _LABEL)
        read_into(as_bytes(labels), f"{folder}/{section.file}", section.start + section.size)
        return labels.astype(np.int64)
