"""A process's share of the data, and of the machine."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass

from .._errors import Error, warn, whole_number
from .._machine import cores

MOST_BATCHES_PER_STEP = 1 << 20
_MOST_THREADS = 8
_ALONE = ("", "0", "1")
# What srun, Open MPI, MPICH and MVAPICH set. SLURM_NTASKS would not do: a batch script's one process has it too.
_LAUNCHED = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")


def checked_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The loader's two options as numbers. With neither, this process is the only one."""
    if rank is None and world_size is None:
        _check_launcher()
    ranks = 1 if world_size is None else whole_number("world_size", world_size)
    lacks_rank = rank is None and ranks > 1
    lacks_world_size = bool(rank) and world_size is None
    if lacks_rank or lacks_world_size:
        raise Error("Pass rank= and world_size= together.")
    own_rank = whole_number("rank", rank or 0, 0)
    if own_rank >= ranks:
        raise Error(f"rank must be below world_size={ranks}, not {rank}.")
    return own_rank, ranks


def _check_launcher() -> None:
    """If a launcher started several processes, each would train on all the data."""
    advice = "pass rank= and world_size= of its data-parallel group, or rank=0 and world_size=1 for all of it."
    world_size = os.environ.get("WORLD_SIZE", "")
    if world_size not in _ALONE:
        raise Error(f"WORLD_SIZE is {world_size}, so say which share of the data this process takes: {advice}")
    for name in reversed(_LAUNCHED):
        count = os.environ.get(name, "")
        if count not in _ALONE:
            warn(
                f"{name} is {count}, and each of those processes takes all the data. To give this one a share, {advice}"
            )
            return


@dataclass(frozen=True)
class RankShare:
    """A rank takes an equal share of the batches in each step.

    Its lanes are a run, unless ranks `take_turns`. Then batches that lie side by side in a step are trained on at once.
    """

    rank: int
    world_size: int
    take_turns: bool

    def lanes_of(self, all_lanes: int) -> range:
        if self.take_turns:
            return range(self.rank, all_lanes, self.world_size)
        own_batches = all_lanes // self.world_size
        return range(self.rank * own_batches, (self.rank + 1) * own_batches)


def check_divides(world_size: int, batches_per_step: int) -> None:
    if batches_per_step > MOST_BATCHES_PER_STEP:
        raise Error(f"batches_per_step={batches_per_step:,} is over the limit of {MOST_BATCHES_PER_STEP:,}.")
    if batches_per_step % world_size:
        small = [size for size in range(1, math.isqrt(batches_per_step) + 1) if batches_per_step % size == 0]
        large = [batches_per_step // size for size in small]
        valid = ", ".join(map(str, sorted({*small, *large})))
        raise Error(f"world_size={world_size} does not divide batches_per_step={batches_per_step}. These do: {valid}.")


def default_threads() -> int:
    """The cores that fall to this process, if a launcher started several on the machine."""
    processes = int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
    return max(1, min(_MOST_THREADS, cores() // processes))
