"""Noticing that a loader runs in a worker of PyTorch's DataLoader, where it would repeat the data or the order."""

from __future__ import annotations

import sys

from .._errors import Error, warn

_ADVICE = "Use batchmill.torch.Loader in the DataLoader's place."


def check_data_loader_worker(world_size: int, is_copy: bool, has_set_epoch: bool, replaces_data_loader: bool) -> None:
    """A DataLoader gives each of its workers a new copy of its dataset in each epoch."""
    workers = _workers()
    if not workers:
        return
    if workers > 1 and (is_copy or replaces_data_loader):
        raise Error(f"Each of the DataLoader's {workers} workers would repeat all the data. {_ADVICE}")
    if workers > world_size:
        warn(f"The DataLoader's {workers} workers repeat the data, unless each reads its own part. {_ADVICE}")
    if not has_set_epoch:
        message = f"In a DataLoader's worker, every epoch has the same order unless set_epoch is called. {_ADVICE}"
        if replaces_data_loader:
            raise Error(message)
        warn(message)


def _workers() -> int:
    """How many the DataLoader has, if this process is one of them, and otherwise 0."""
    module = sys.modules.get("torch.utils.data")  # If that is not imported, there is no DataLoader.
    get_worker_info = getattr(module, "get_worker_info", None)
    if get_worker_info is None:
        return 0
    worker = get_worker_info()
    return worker.num_workers if worker else 0
