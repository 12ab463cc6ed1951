"""Other random numbers for each copy of a computed example that a selection takes several times."""

from __future__ import annotations

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array
from .._kernels.codes import Ints
from .._planning.keys import key_of
from .._planning.slices import slices_of

_TABLED_RATIO = 4  # A table with an entry for each example of the base is faster than sorting, unless it is far larger.


def later_copies(positions: Array | range, count: int) -> Array | None:
    """A mask of the `positions`, among `count`, that have come before. None if none has."""
    if isinstance(positions, range):
        if not positions or abs(positions[-1] - positions[0]) < count:
            return None
        positions = np.arange(positions.start, positions.stop, positions.step) % count  # Negative ones wrap around.
    if count > _TABLED_RATIO * len(positions):
        _, firsts = np.unique(positions, return_index=True)
    else:
        firsts = np.full(count, len(positions))
        for part in slices_of(len(positions)):
            np.minimum.at(firsts, positions[part], np.arange(part.start, part.stop))
    is_later = np.ones(len(positions) + 1, bool)  # The last entry takes the examples that never come.
    is_later[firsts] = False
    return is_later[:-1] if is_later[:-1].any() else None


def key_shifts(places: Ints, depth: int) -> Ints:
    """What to add to the keys of the later copies at these places in a selection.

    `depth` counts the selections with copies that lie under it. Without that, a copy that one selection makes could get
    the key of a copy that another makes.
    """
    shifts = places.astype(np.int64)
    kernels.permute(shifts, 1 << 62, key_of("copies", depth))
    return shifts
