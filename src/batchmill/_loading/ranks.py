"""A process's share of the data, and of the machine."""

from __future__ import annotations

import os

from .._errors import Error, whole_number
from .._machine import cores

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


def default_threads() -> int:
    """The cores that fall to this process, if a launcher started several on the machine."""
    return max(1, min(_MOST_THREADS, cores() // int(os.environ.get("LOCAL_WORLD_SIZE") or 1)))
