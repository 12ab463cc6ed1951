"""What the schedules share that plan an epoch one piece at a time."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any, TypeVar

from .._digest import digest
from .._errors import Error
from .._planning.policies import Buckets
from .._threads import ThreadPool
from .schedule import Options, Schedule

T = TypeVar("T")


def ahead(items: Iterator[T], background: bool) -> Generator[T, None, None]:
    """Make the next item while this one is in use. All are made on one thread, as database cursors demand."""
    if not background:
        yield from items
        return
    with ThreadPool(1, "source") as thread:
        try:
            coming = thread.submit(next, items, None)
            while (item := coming.result()) is not None:
                coming = thread.submit(next, items, None)
                yield item
        finally:
            thread.submit(getattr(items, "close", list))


class PiecewiseSchedule(Schedule):
    """Its position is just a count of steps, so it resumes only under the settings that were saved."""

    def __init__(self, options: Options, piece_size: int) -> None:
        policy = options.settings.policy
        if isinstance(policy, Buckets) and policy.shapes:
            raise Error(
                "shapes= needs one plan for all the data, which a generator or window= does not allow. Use Pack, "
                "or limit the shapes with length_multiple= and row_multiple=."
            )
        self._options, self._settings = options, digest([options.settings.key(), piece_size])
        self._epoch = self._step = 0

    def seek(self, epoch: int, step: int = 0, mark: dict[str, Any] | None = None) -> None:
        if mark and mark["settings"] != self._settings:
            raise Error(
                "The state was saved with another policy, world size, remainder, buffer or window. In the middle of "
                "an epoch, a generator or a dataset read with window= resumes only with the same ones."
            )
        self._epoch, self._step = epoch, step

    def mark(self, step: int) -> dict[str, Any]:
        return {"settings": self._settings}
