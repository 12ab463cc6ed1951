"""Cutting cells into steps. A step is a template, such as "n examples from cell c", and serves every rank."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array, offsets_of, spread
from .._kernels.codes import Ints
from .cells import Cells
from .keys import key_of, permutation
from .policy import Form

_PACKED_AT_ONCE = 1 << 18  # examples; a larger dataset packs a share of each cell, and repeats those rows


@dataclass(frozen=True)
class Steps:
    """Steps are made of units, and units of pieces: `count[p]` examples from `cell[p]`.

    A unit is a packed row, or else the whole step. `lead` is the cell whose form a step takes, and `used` its rows
    over all ranks.
    """

    cell: Array
    count: Ints
    unit_edges: Ints
    step_edges: Ints
    lead: Ints
    used: Ints

    def __len__(self) -> int:
        return len(self.lead)


def cut(form: Form, cells: Cells, cursors: Ints, ranks: int) -> Steps:
    """The steps that take what lies beyond the `cursors`."""
    counts = cells.counts - cursors
    if form.packed:
        return _packed(form, cells, counts, ranks)
    edges = offsets_of(counts)
    # Where a step that starts in each cell must end at the latest.
    walls = edges[np.searchsorted(cells.kinds, cells.kinds, "right")] if form.spills else edges[1:]
    ends, at = [np.zeros(1, np.int64)], 0
    for end, wall, size in zip(edges[1:].tolist(), walls.tolist(), (form.rows * ranks).tolist(), strict=True):
        if at < end:
            ends.append(np.minimum(np.arange(at + size, end + size, size), wall))
            at = int(ends[-1][-1])
    step_ends = np.concatenate(ends)
    piece_ends = np.union1d(step_ends, edges)
    cell = np.searchsorted(edges, piece_ends[:-1], "right") - 1
    unit_edges, used = np.searchsorted(piece_ends, step_ends), np.diff(step_ends)
    if form.spills:
        return Steps(cell, np.diff(piece_ends), unit_edges, np.arange(len(used) + 1), cell[unit_edges[:-1]], used)
    # As in a streaming loader, a batch leaves when its bucket fills, and partial ones leave last, shortest first.
    last = cells.examples(step_ends[1:] - 1 - edges[cell] + cells.edges[cell] + cursors[cell])
    order = np.argsort(np.where(used == form.rows[cell] * ranks, last, (1 << 40) - cell))
    return Steps(cell[order], used[order], unit_edges, unit_edges, cell[order], used[order])


def _packed(form: Form, cells: Cells, counts: Ints, ranks: int) -> Steps:
    capacity = np.array(list(form.limits.values()), np.int64)
    scale = 16 * capacity.max(initial=1) // capacity  # so that each feature's room counts alike
    pieces, row_sizes, leads, used = [np.zeros(0, np.uint16)], [np.zeros(0, np.int64)], list[int](), list[int]()
    for kind in np.unique(cells.kinds):
        own = np.flatnonzero(cells.kinds == kind)
        sizes = np.minimum(np.stack([cells.maxima[name][own] for name in form.limits], axis=1), capacity)
        sizes[~sizes.any(axis=1)] = 1  # or one row would take every empty example
        order = np.argsort(-(sizes @ scale), kind="stable")
        left, rows = counts[own[order]], 0
        while left.any():
            repeats = max(1, min(int(left.sum()) // _PACKED_AT_ONCE, int(left.max())))
            cell, size = _pack(sizes[order] * scale, left // repeats, capacity * scale)
            pieces.append(np.tile(own[order].astype(np.uint16)[cell], repeats))
            row_sizes.append(np.tile(size, repeats))
            left, rows = left % repeats, rows + len(size) * repeats
        full, rest = divmod(rows, int(form.rows[own[0]]) * ranks)
        used += [int(form.rows[own[0]]) * ranks] * full + [rest] * (rest > 0)
        leads += [own[0]] * (len(used) - len(leads))
    cell = np.concatenate(pieces)
    ones, unit_edges = np.broadcast_to(np.int64(1), len(cell)), offsets_of(np.concatenate(row_sizes))
    return Steps(cell, ones, unit_edges, offsets_of(used), np.array(leads, np.int64), np.array(used, np.int64))


def _pack(sizes: Ints, counts: Ints, capacity: Ints) -> tuple[Array, Ints]:
    """The cells in each row, row after row, and how many each row has."""
    deck = np.repeat(np.arange(len(counts)), counts)
    deck = deck[permutation(len(deck), key_of("deck"))]
    cell, ends = np.empty(len(deck), np.uint16), np.empty(len(deck), np.int64)
    rows = kernels.pack(sizes, sizes.sum(axis=1), counts, deck, capacity, np.empty_like(capacity), cell, ends)
    return cell, np.diff(ends[:rows], prepend=0)


def select(edges: Ints, chosen: Ints) -> tuple[Ints, Ints]:
    """The members of the chosen ranges, in that order, and the ranges' edges among those."""
    sizes = edges[chosen + 1] - edges[chosen]
    return spread(edges[chosen], sizes), offsets_of(sizes)
