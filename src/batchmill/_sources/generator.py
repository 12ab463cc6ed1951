"""Examples from a function, read one buffer at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .._columns.column import Block
from .._columns.examples import Collector
from .._errors import Error, whole_number
from .._schema import Feature, Schema, checked_schema
from .._threads import Stop


@dataclass(frozen=True)
class Stream:
    """What `from_generator` returns: a source for `Loader` that has no length.

    >>> list(bm.from_generator(lambda: [{"ids": [1, 2]}]))
    [{'ids': [1, 2]}]
    """

    _function: Callable[[], Iterable[Mapping[str, Any]]]
    _buffer: int
    _declared: Schema

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        rows = self._function()
        if not isinstance(rows, Iterable) or isinstance(rows, Mapping):
            raise Error(f"The function given to from_generator() must return an iterable of dicts, not {rows!r:.60}.")
        return iter(rows)

    def _buffers(self, stop: Stop) -> Iterator[tuple[list[Block], bool]]:
        """One pass over the rows: each buffer's blocks, and whether it is the last."""
        collector = Collector(self._declared, "row {:,}".format)
        blocks: list[Block] = []

        def take_buffer() -> list[Block]:
            """Nothing of it stays here, so that it is freed as soon as its batches are out."""
            if collector.rows:
                blocks.append(collector.flush())
            taken = blocks.copy()
            blocks.clear()
            return taken

        for number, row in enumerate(self):
            if number and number % self._buffer == 0:  # Only this row shows that the full buffer is not the last.
                yield take_buffer(), False
            if stop.is_set():
                return
            has_a_block = collector.add(row)
            if has_a_block:
                blocks.append(collector.flush())
        yield take_buffer(), True


def from_generator(
    function: Callable[[], Iterable[Mapping[str, Any]]],
    *,
    buffer: int = 10_000,
    features: Mapping[str, Feature] | None = None,
) -> Stream:
    """A source for `Loader` whose examples come from a function. It has no length.

    Every rank runs the whole function and keeps its share, and resuming replays it. So it must give the same rows
    each time.

    Args:
        function: Returns an iterable of dicts. It is called anew for each epoch.
        buffer: So many rows are shuffled and batched at a time.
        features: Dtypes and shapes that the first rows would not show.

    >>> stream = bm.from_generator(lambda: ({"ids": [n] * n} for n in (1, 2)))
    >>> [batch["ids"].tolist() for batch in bm.Loader(stream, bm.Fixed(2), shuffle=False)]
    [[[1, 0], [2, 2]]]
    """
    if not callable(function):
        raise Error(f"from_generator() takes a function, so that each epoch can start anew, not {function!r:.60}.")
    return Stream(function, whole_number("buffer", buffer), checked_schema(features))
