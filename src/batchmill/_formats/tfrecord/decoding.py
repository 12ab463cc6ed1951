"""Decoding fetched frames into the places that a batch has for them."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from ... import _kernels as kernels
from ..._columns.column import Array, Target, UnfitValueError, offsets_of
from ..._columns.conforming import default_of
from ..._errors import DamageError, Error
from ..._kernels import codes
from ..._kernels.codes import Bytes, Ints
from ..._schema import array_dtype, element_shape, element_values, is_text
from .fields import Field
from .indexing import NOT_AN_EXAMPLE
from .names import Key, Names
from .store import Frames, StaleError, Store
from .stream import CAUSES

_SPAN = np.dtype((np.void, 16))  # where a string starts and stops
_NO_ROWS = np.zeros((0, 3), np.int64)
_INT64 = np.iinfo(np.int64)


@lru_cache(maxsize=64)
def _names(keys: tuple[Key, ...]) -> Names:
    return Names(keys)


@lru_cache(maxsize=64)
def _range(dtype: np.dtype[Any]) -> tuple[int, int]:
    """The stored int64 values that fit. Times and uint64 are stored bit for bit."""
    if dtype.itemsize == 8:
        return _INT64.min, _INT64.max
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _mode(field: Field, wanted: np.dtype[Any]) -> tuple[int, np.dtype[Any]]:
    """How the kernel stores a field, and as which dtype. It narrows integers itself."""
    own = array_dtype(field.feature)
    if is_text(field.feature):
        return codes.TO_SPANS, _SPAN
    if field.feature.raw:
        return codes.TO_RAW, own
    if field.kind == codes.FLOAT:
        return codes.TO_FLOATS, np.dtype(np.float32)
    if field.widths or own.kind in "fc":
        return codes.TO_WIDTHS if field.widths else codes.TO_INTS, np.dtype(np.int64)
    narrows = own.kind in "iub" and wanted.kind in "iub" and np.uint64 not in (own, wanted)
    return codes.TO_INTS, wanted if narrows else own


def _sink(mode: int, field: Field, target: Target, lengths: Array) -> codes.SinkRow:
    items = element_values(field.feature)
    itemsize = target.out.itemsize
    least, most = _range(target.out.dtype) if mode == codes.TO_INTS else (0, 0)
    return codes.SinkRow(
        mode=mode,
        out=kernels.address_of(target.out),
        out_bytes=target.out.nbytes,
        starts=kernels.address_of(target.starts),
        takes=kernels.address_of(target.takes),
        element_values=items * itemsize if mode == codes.TO_RAW else items,
        itemsize=1 if mode == codes.TO_RAW else itemsize,
        least=least,
        most=most,
        kind=field.kind,
        width=field.width,
        lengths=kernels.address_of(lengths),
        lengths_stride=lengths.strides[0],
        lengths_itemsize=lengths.itemsize,
        lengths_are_gathered=lengths is not field.lengths,
    )


class Decoder:
    """Fills targets from the given records of a store."""

    def __init__(self, store: Store, records: Ints) -> None:
        self._store = store
        self._records = records
        self._frames: Frames = store.fetch(records)

    def fill(self, fields: Mapping[str, Field], targets: Mapping[str, Target]) -> None:
        for widths in (False, True):  # A pass of the kernel has one sink for each key.
            chosen = {name: target for name, target in targets.items() if fields[name].widths == widths}
            if chosen:
                self._fill(fields, chosen)

    def _fill(self, fields: Mapping[str, Field], targets: dict[str, Target]) -> None:
        targets = {name: self._without_defaults(name, fields[name], t) for name, t in targets.items()}
        decoded = self._decode({name: fields[name] for name in targets}, targets)
        for name, target in targets.items():
            if (flat := decoded[name]) is not target:
                try:
                    text = fields[name].feature.dtype if is_text(fields[name].feature) else None
                    target.copy_from(self._strings(flat, text) if text else flat.out, flat.starts)
                except UnfitValueError as error:
                    raise self._error(error.position, name, error.cause) from None

    def _without_defaults(self, name: str, field: Field, target: Target) -> Target:
        if field.feature.default is None:
            return target
        missing = field.lengths[self._records] == 0
        target.only(missing).copy_from(default_of(name, field.feature, target.out.dtype), np.zeros(missing.sum(), int))
        return Target(target.out, target.starts, np.where(missing, 0, target.takes))

    def _decode(self, fields: Mapping[str, Field], targets: Mapping[str, Target]) -> dict[str, Target]:
        """Run the kernel. Where it cannot write a target's dtype, the result has a stand-in to convert."""
        sinks = []
        results = {}
        lengths = {}
        for name, field in fields.items():
            target = targets[name]
            mode, dtype = _mode(field, target.out.dtype)
            if dtype != target.out.dtype:
                offsets = offsets_of(target.takes)
                target = Target(
                    np.empty((offsets[-1], *element_shape(field.feature)), dtype), offsets[:-1], target.takes
                )
            lengths[name] = field.lengths if isinstance(field.lengths, np.ndarray) else field.lengths[self._records]
            sinks.append(_sink(mode, field, target, lengths[name]))
            results[name] = target
        names = _names(tuple(field.key for field in fields.values()))
        frames = self._frames
        found = np.zeros((3 * len(sinks), 1), np.int64)
        report = np.zeros(4, np.int64)
        records = frames.data, frames.starts, frames.stops, self._records, frames.crcs
        status = kernels.parse(*records, names.words, names.slots, np.array(sinks), found, _NO_ROWS, _NO_ROWS, report)
        record = int(self._records[report[0]]) if status else 0
        if status == codes.OUT_OF_RANGE:
            name = list(fields)[report[1]]
            raise self._error(int(report[0]), name, f"a value does not fit in {results[name].out.dtype}")
        if status == codes.STALE:
            raise StaleError(*self._store.locate(record), "the file has changed since it was indexed")
        if status != codes.OK:
            raise DamageError(*self._store.locate(record), CAUSES.get(status, NOT_AN_EXAMPLE))
        return results

    def views(self, fields: Mapping[str, Field]) -> dict[str, list[Bytes]]:
        """For features that are one string in each record, those strings where they lie in the frames."""
        count = len(self._records)
        targets = {name: Target(np.empty(count, _SPAN), np.arange(count), np.ones(count, np.int64)) for name in fields}
        spans = {name: target.out.tobytes() for name, target in self._decode(fields, targets).items()}
        return {
            name: [self._frames.data[a:b] for a, b in struct.iter_unpack("qq", each)] for name, each in spans.items()
        }

    def _strings(self, spans: Target, dtype: str) -> Array:
        view = self._frames.data.data
        strings = np.empty(spans.out.size, object)
        for i, (start, stop) in enumerate(spans.out.reshape(-1).view(np.int64).reshape(-1, 2).tolist()):
            try:
                strings[i] = str(view[start:stop], "utf-8") if dtype == "str" else bytes(view[start:stop])
            except UnicodeDecodeError:
                step = i * len(spans.out) // spans.out.size
                example = int(np.searchsorted(spans.starts, step, "right")) - 1
                raise UnfitValueError(example, "the text is not UTF-8; read it as 'bytes'") from None
        return strings.reshape(spans.out.shape)

    def _error(self, example: int, name: str, cause: str) -> Error:
        return Error(f"{self._store.describe(int(self._records[example]))}: feature {name!r}: {cause}.")
