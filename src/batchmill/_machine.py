"""What this machine offers: cores and a cache folder."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import platformdirs


def cores() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cache_folder() -> Path:
    """Where indexes and staged files are kept. It may not exist, and may not be writable."""
    return Path(os.environ.get("BATCHMILL_CACHE") or platformdirs.user_cache_dir("batchmill")).absolute()


def kernel_folder() -> Path:
    """Where compiled kernels are kept."""
    return Path(os.environ.get("BATCHMILL_KERNEL_CACHE") or cache_folder() / "kernels")


@contextlib.contextmanager
def exclusively(lock: Path) -> Iterator[None]:
    """Keep other processes from doing the same work at once. If the lock cannot be made, each does its own."""
    import filelock

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            lock.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(lock))
        yield
