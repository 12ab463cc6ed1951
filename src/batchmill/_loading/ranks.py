"""A process's share of the data, and of the machine."""

from __future__ import annotations

import math
import os

from .._errors import Error, whole_number
from .._machine import cores

MOST_BATCHES_PER_STEP = 1 << 20
_MOST_THREADS = 8


def checked_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None and world_size is None and os.environ.get("WORLD_SIZE", "1") not in ("", "0", "1"):
        raise Error(
            f"WORLD_SIZE is {os.environ['WORLD_SIZE']}, so say which share of the data this process takes: pass rank= "
            "and world_size= of its data-parallel group, or rank=0 and world_size=1 for all of it."
        )
    ranks = 1 if world_size is None else whole_number("world_size", world_size)
    if (rank is None and ranks > 1) or (rank and world_size is None):
        raise Error("Pass rank= and world_size= together.")
    if whole_number("rank", rank or 0, 0) >= ranks:
        raise Error(f"rank must be below world_size={ranks}, not {rank}.")
    return int(rank or 0), ranks


def lanes_of(rank: int, world_size: int, batches_per_step: int | None) -> range:
    """A rank's equal run of the batches in a step."""
    if batches_per_step is None:
        return range(rank, rank + 1)
    if batches_per_step % world_size:
        small = [size for size in range(1, math.isqrt(batches_per_step) + 1) if batches_per_step % size == 0]
        valid = ", ".join(map(str, sorted({*small, *(batches_per_step // size for size in small)})))
        raise Error(f"world_size={world_size} does not divide batches_per_step={batches_per_step}. These do: {valid}.")
    return range(rank * batches_per_step // world_size, (rank + 1) * batches_per_step // world_size)


def default_threads() -> int:
    """The cores that fall to this process, if a launcher started several on the machine."""
    return max(1, min(_MOST_THREADS, cores() // int(os.environ.get("LOCAL_WORLD_SIZE") or 1)))
