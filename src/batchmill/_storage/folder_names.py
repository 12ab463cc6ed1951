"""The names in local folders, kept between calls.

A blend may name a thousand prefixes in one folder, each in a call of its own. Listing the folder for each would take
quadratic time. So its names are kept for as long as its time shows that none was added or removed.
"""

from __future__ import annotations

import bisect
import os
import time
from dataclasses import dataclass

from .._threads import ProcessLock
from .file_systems import has_timed_folders

_KEPT_FROM = 64  # names. Fewer are as quickly listed again.
_MOST_FOLDERS = 64
_FINE_TICK_SECONDS = 0.025  # Linux stamps files by a clock that moves at least every 10 ms.
_COARSE_TICK_SECONDS = 2.0  # where times have no fractions


@dataclass(frozen=True)
class _Kept:
    """The folder was first seen with this `stamp` at `seen_at`.

    A change within one tick of its file system's clock may leave the stamp as it is. So `names` is None until the
    folder has been listed over a tick later. That holds however far the clock is from ours.
    """

    stamp: tuple[int, ...]
    seen_at: float
    names: list[str] | None


_kept: dict[str, _Kept] = {}  # the folder that was used last comes last
_lock = ProcessLock()


def names_starting_with(folder: str, start: str) -> list[str]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)  # Unlike `stat`, this makes NFS ask its server.
    try:
        names = _sorted_names(folder, descriptor)
    finally:
        os.close(descriptor)
    first = bisect.bisect_left(names, start)
    stop = bisect.bisect_right(names, start, first, key=lambda name: name[: len(start)])
    return names[first:stop]


def _sorted_names(folder: str, descriptor: int) -> list[str]:
    status = os.fstat(descriptor)
    stamp = (status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    now = time.monotonic()
    kept = _kept.get(folder)
    if kept is None or kept.stamp != stamp:
        kept = _Kept(stamp, now, None)
    names = kept.names
    if names is None:
        names = sorted(os.listdir(descriptor))
        if len(names) < _KEPT_FROM or not has_timed_folders(descriptor):
            return names
        tick = _FINE_TICK_SECONDS if status.st_ctime_ns % 10**9 else _COARSE_TICK_SECONDS
        if now > kept.seen_at + tick:
            kept = _Kept(stamp, kept.seen_at, names)
    with _lock:
        _kept.pop(folder, None)
        _kept[folder] = kept
        if len(_kept) > _MOST_FOLDERS:
            del _kept[next(iter(_kept))]
    return names
