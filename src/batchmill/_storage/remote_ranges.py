"""Reading spans of remote files where they are, with many requests in flight."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from .. import _kernels as kernels
from .._kernels.codes import Bytes, Ints
from .._threads import ThreadPool
from .later_checks import checking_at_end
from .staging import PlainFile
from .storage import check_all_unchanged, check_unchanged

_IN_FLIGHT = 32  # requests, for each thread that reads
_GAP_BYTES = 32 << 10  # Fetching so much in between costs less than another request.
_REQUEST_BYTES = 4 << 20


def read_ranges(files: Sequence[PlainFile], which: Ints, offsets: Ints, starts: Ints, sizes: Ints, out: Bytes) -> None:
    """Fill `sizes[i]` bytes of `out` from `starts[i]` on with those at `offsets[i]` in file `which[i]`."""
    order = np.lexsort([offsets, which])
    order = order[sizes[order] > 0]
    if not len(order):
        return
    which = which[order]
    offsets = offsets[order]
    starts = starts[order]
    sizes = sizes[order]
    ends = offsets + sizes
    is_apart = (
        (np.diff(which) != 0) | (offsets[1:] - ends[:-1] > _GAP_BYTES) | (np.diff(offsets // _REQUEST_BYTES) != 0)
    )
    requests = [slice(*pair) for pair in pairwise([0, *(np.flatnonzero(is_apart) + 1).tolist(), len(order)])]

    def fetch(own: slice) -> None:
        first = int(offsets[own.start])
        data = np.frombuffer(files[which[own.start]].file.read(first, int(ends[own].max())), np.uint8)
        kernels.copy_spans(out, starts[own], data, offsets[own] - first, sizes[own], 1)

    with checking_at_end(check_all_unchanged), ThreadPool(_IN_FLIGHT, "ranges") as pool:
        list(pool.map(fetch, requests))
        # Afterwards, so that no byte of another version of a file is ever handed out.
        list(pool.map(check_unchanged, [files[number].file for number in set(which.tolist())]))
