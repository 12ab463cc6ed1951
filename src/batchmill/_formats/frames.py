"""Records in frames, which have their lengths and checksums. TFRecord files hold them, and so do a build's parts."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Target, offsets_of
from .._errors import Error
from .._kernels.codes import FRAMING, HEADER, Bytes, Ints, Words

MAX_RECORD_BYTES = 1 << 30


@dataclass(frozen=True)
class RecordChunk:
    """Sound frames, end to end, at `offsets` in `data`. The next chunk may reuse the memory."""

    data: Bytes
    offsets: Ints
    crcs: Words
    record: int = 0  # the first one's number in the file
    byte: int = 0  # where `data` starts in the file, once inflated

    def payloads(self) -> list[bytes]:
        view = self.data.data
        edges = self.offsets.tolist()
        return [bytes(view[start + HEADER : stop - 4]) for start, stop in pairwise(edges)]

    def joined_payloads(self) -> tuple[Bytes, Ints]:
        """The payloads end to end, and the size of each."""
        sizes = np.diff(self.offsets) - FRAMING
        edges = offsets_of(sizes)
        target = Target(np.empty(edges[-1], np.uint8), edges[:-1], sizes)
        target.copy_from(self.data, self.offsets[:-1] + HEADER)
        return target.out, sizes


def check_sizes(sizes: Any) -> None:
    if (largest := int(np.max(sizes, initial=0))) > MAX_RECORD_BYTES:
        raise Error(f"A record would have {largest:,} bytes; the limit is {MAX_RECORD_BYTES:,}.")


def frames_in(data: Bytes, count: int) -> RecordChunk:
    """The `count` frames that make up `data`, which this program wrote."""
    offsets = np.empty(count + 1, np.int64)
    crcs = np.empty(count, np.uint32)
    if kernels.walk_frames(data, 0, offsets, crcs, np.empty(1, np.int64)) != count or offsets[-1] != len(data):
        raise Error("A temporary file of this build was damaged. Delete the unfinished build and run it again.")
    return RecordChunk(data, offsets, crcs)


def framed(data: Bytes, offsets: Ints) -> RecordChunk:
    """A record for each of the payloads that lie end to end in `data`."""
    check_sizes(np.diff(offsets))
    count = len(offsets) - 1
    out = np.empty(len(data) + FRAMING * count, np.uint8)
    kernels.frame(data, offsets, out)
    return frames_in(out, count)
