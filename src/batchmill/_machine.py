"""What this machine offers: cores, a cache folder and file locks."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import filelock
import loky
import platformdirs

from ._threads import check_stop

_LOCK_TRY_SECONDS = 0.2  # between looks at whether the thread was told to stop


def cores() -> int:
    """The cores that this process may use, by its affinity and its container's quota."""
    return int(loky.cpu_count())


def cache_folder() -> Path:
    """Where indexes and staged files are kept. It may not exist, and may not be writable."""
    return Path(os.environ.get("BATCHMILL_CACHE") or platformdirs.user_cache_dir("batchmill")).absolute()


def kernel_folder() -> Path:
    """Where kernels are kept that did not come with the package."""
    return Path(os.environ.get("BATCHMILL_KERNEL_CACHE") or cache_folder() / "kernels")


@contextlib.contextmanager
def taking_turns(lock_file: Path) -> Iterator[None]:
    """Wait while another process does the same work, so that it is done only once.

    This saves work, and must never be needed for a right result: on Lustre and NFS a lock may be missing, or may hold
    only among the processes of one node.
    """
    lock = filelock.FileLock(lock_file)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):
            lock_file.parent.mkdir(parents=True, exist_ok=True)
            while not lock.is_locked:
                check_stop()
                with contextlib.suppress(filelock.Timeout):
                    stack.enter_context(lock.acquire(_LOCK_TRY_SECONDS))
        yield
