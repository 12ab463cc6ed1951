"""Building an index from records as they are read or written."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ... import _kernels as kernels
from ..._columns.column import Array, compact, concatenated_compact, offsets_of
from ..._errors import Error, place
from ..._kernels import codes
from ..._kernels.codes import Ints, Table, Words
from ..container import is_rare
from ..frames import RecordChunk
from .index import Index, IndexedFeature
from .names import Key, Names
from .stream import Loss

MAX_FEATURES = 4096
NOT_AN_EXAMPLE = "not an Example or SequenceExample"
_TABLE_CELLS = 1 << 18
_TABLED_FEATURES = 32  # A file's first features get a cell for every record. The others are logged where they occur.
_LOG_ROWS = 8 * MAX_FEATURES
_NO_NUMBERS = np.zeros(0, np.int64)
_NO_CRCS = np.zeros(0, np.uint32)


class NotExamplesError(Error):
    """The frames are sound, but hold another kind of message."""


class Indexer:
    """Parses every record of one file. One that is no Example is an error, unless `losses` can take it."""

    def __init__(self, path: str, losses: list[Loss] | None = None) -> None:
        self._path = path
        self._losses = losses
        self._names = Names()
        self._spans: list[Array] = []
        self._crcs: list[Words] = []
        self._tables: list[Array] = []
        self._logs: list[tuple[Array, Array, Array]] = []  # records, features, and their (flags, count, size)
        self._last_start = self._end = self._records = 0

    def add(self, chunk: RecordChunk) -> None:
        new_names = np.empty((MAX_FEATURES, 3), np.int64)
        log = np.empty((_LOG_ROWS, 5), np.int64)
        done = 0
        while done < len(chunk.crcs):
            features = len(self._names.keys)
            table_rows = 3 * min(features, _TABLED_FEATURES)
            count = min(len(chunk.crcs) - done, max(1, _TABLE_CELLS // (table_rows + 1)))
            offsets = chunk.offsets[done : done + count + 1]
            found = np.zeros((table_rows, count), np.int64)
            report = np.zeros(4, np.int64)
            sinks = np.zeros((features, len(codes.SinkRow._fields)), np.int64)
            frames = chunk.data, offsets[:-1], offsets[1:], _NO_NUMBERS, _NO_CRCS
            status = kernels.parse(*frames, self._names.words, self._names.slots, sinks, found, log, new_names, report)
            count = count if status == codes.OK else int(report[0])
            if count:
                self._keep_log(log[: log[: report[3], 0].searchsorted(count)])
                self._keep(offsets[: count + 1] + chunk.byte, chunk.crcs[done : done + count], found[:, :count])
            done += count
            if status not in (codes.OK, codes.LOG_FULL) and not (
                status == codes.NEW_NAME and self._learn(chunk, done, new_names[: report[2]])
            ):
                self._refuse(chunk, done)
                done += 1

    def _keep(self, offsets: Ints, crcs: Words, found: Array) -> None:
        self._spans.append(compact(np.diff(offsets[:-1], prepend=self._last_start)))
        self._last_start = int(offsets[-2])
        self._end = int(offsets[-1])
        self._crcs.append(crcs.copy())
        self._tables.append(_small(found))
        self._records += len(crcs)

    def _keep_log(self, log: Table) -> None:
        if len(log):
            self._logs.append((_small(log[:, 0] + self._records), _small(log[:, 1]), _small(log[:, 2:])))

    def _where(self, chunk: RecordChunk, record: int) -> tuple[int, int]:
        return chunk.record + record, chunk.byte + int(chunk.offsets[record])

    def _learn(self, chunk: RecordChunk, record: int, names: Table) -> bool:
        try:
            keys = [
                Key(chunk.data[start:end].tobytes().decode(), bool(is_list)) for start, end, is_list in names.tolist()
            ]
        except UnicodeDecodeError:
            return False
        for key in dict.fromkeys(keys):
            if len(self._names.keys) == MAX_FEATURES:
                where = place(self._path, *self._where(chunk, record))
                raise Error(f"{where}: the file has more than {MAX_FEATURES:,} features, which is the limit.")
            self._names.add(key)
        return True

    def _refuse(self, chunk: RecordChunk, record: int) -> None:
        if self._losses is None:
            where = place(self._path, *self._where(chunk, record))
            raise NotExamplesError(f"{where}: {NOT_AN_EXAMPLE}. read_records() reads records of any kind.")
        size = int(chunk.offsets[record + 1] - chunk.offsets[record])
        self._losses.append(Loss(*self._where(chunk, record), size, NOT_AN_EXAMPLE))

    def finish(self) -> Index:
        spans = concatenated_compact([*self._spans, compact(np.array([self._end - self._last_start]))])
        features = {
            key: _stored(key, self._records, *found)
            for key, found in zip(self._names.keys, self._found(), strict=False)
        }
        features = {key: stored for key, stored in features.items() if stored.present}
        crcs = np.concatenate([_NO_CRCS, *self._crcs])
        unread = any(loss.cause == NOT_AN_EXAMPLE for loss in self._losses or ())
        if not features and (unread or spans.max() > codes.FRAMING + 4):  # Most messages parse as empty Examples.
            raise NotExamplesError(
                f"{self._path}: its records are not Examples. read_records() reads records of any kind."
            )
        return Index(spans, crcs, features, self._losses or [])

    def _found(self) -> Iterator[tuple[Array | None, Array]]:
        """For each feature, the records that have it (None for all), and rows of their flags, counts and sizes."""
        for first in range(0, 3 * min(len(self._names.keys), _TABLED_FEATURES), 3):
            parts = [
                t[first : first + 3] if len(t) > first else np.zeros((3, t.shape[1]), np.uint8) for t in self._tables
            ]
            yield None, np.concatenate([np.zeros((3, 0), np.uint8), *parts], axis=1)
        if self._logs:
            records, features, entries = map(np.concatenate, zip(*self._logs, strict=True))
            order = np.argsort(features, kind="stable")
            edges = offsets_of(np.bincount(features))
            for start, stop in pairwise(edges[_TABLED_FEATURES:].tolist()):
                yield records[order[start:stop]], entries[order[start:stop]].T


def _small(values: Table) -> Array:
    return values.astype(np.min_scalar_type(values.max(initial=0)))


def _stored(key: Key, total: int, records: Array | None, found: Array) -> IndexedFeature:
    """A feature that few of the `total` records have is stored for just those."""
    present = int(np.count_nonzero(found[0]))
    if is_rare(present, total) and records is None:
        records = np.flatnonzero(found[0])
        found = found[:, records]
    elif not is_rare(present, total) and records is not None:
        table = np.zeros((3, total), found.dtype)
        table[:, records] = found
        records = None
        found = table
    flags, counts, sizes = found
    kinds = flags & codes.KIND_BITS
    kinds = np.where(counts > 0, kinds, 0) if counts.any() else kinds
    firsts = {kind: int(match.argmax()) for kind in range(1, 5) if (match := kinds == kind).any()}
    if records is not None:
        firsts = {kind: int(records[at]) for kind, at in firsts.items()}
        records = compact(records)
    width = None
    if key.is_list and sizes.any():
        width = int(counts[sizes.argmax()]) // int(sizes.max())
        if (flags & codes.UNEVEN).any() or (counts != sizes * np.int64(width)).any():
            width = 0
    return IndexedFeature(firsts, present, width, compact(counts.copy()), compact(sizes.copy()), records)
