"""One feature of a dataset whose values lie in files, and copying it into batches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from ..._columns.column import Array, Target, UnfitValueError, compact, offsets_of
from ..._columns.conforming import wrong_size
from ..._columns.lengths import Lengths, lengths_at
from ..._errors import Error
from ..._kernels.codes import Bytes, Ints
from ..._schema import Feature, array_dtype, element_shape, element_values, is_text
from ..._sources.gathering import FileSpans
from ..._storage.fileset import FileSet, ShrunkError
from .index import FRAME

_READ_BYTES = 16 << 20  # at once
_BLOB_BYTES = 8 << 10  # on average. For shorter strings, a system call each costs more than copying them twice.


class Starts(Protocol):
    """Where examples start in their files, in bytes."""

    def __getitem__(self, examples: Ints, /) -> Array: ...


@dataclass(frozen=True)
class SpanColumn:
    """As `Spans`, but over all files. File f stores its numbers as `dtypes[dtype_of[f]]`.

    `key` sums up the files and the indexes of ours that it was made from.
    """

    feature: Feature
    files: FileSet
    dtypes: list[np.dtype[Any]]
    dtype_of: Ints
    starts: Starts
    lengths: Lengths
    sizes: Lengths | None = None
    is_framed: bool = False
    key: str = ""

    def declared(self, name: str, feature: Feature) -> SpanColumn:
        """As the user says to read it. An `UnfitValueError` gives the example that cannot be."""
        own = self.feature
        if is_text(own) and feature.raw and self.sizes is not None and not self.is_framed:
            dtype = array_dtype(feature)
            column = replace(self, dtypes=[dtype], dtype_of=np.zeros_like(self.dtype_of), sizes=None)
            return column._reshaped(feature, self.sizes[:], dtype.itemsize)
        if is_text(own) != is_text(feature) or (is_text(own) and own.shape != feature.shape):
            could_be_raw = is_text(own) and not is_text(feature) and not self.is_framed
            advice = " Numbers stored as bytes need raw=True." if could_be_raw else ""
            raise Error(f"Feature {name!r} is stored as {own}, so it cannot be read as {feature}.{advice}")
        if own.shape == feature.shape:
            return replace(self, feature=feature)
        return self._reshaped(feature, self.lengths[:] * np.int64(element_values(own)), 1)

    def viewed(self, feature: Feature) -> SpanColumn:
        """The bytes of its numbers, taken as those of another dtype and shape."""
        dtype = array_dtype(feature)
        element_bytes = element_values(self.feature) * array_dtype(self.feature).itemsize
        column = replace(self, dtypes=[dtype], dtype_of=np.zeros_like(self.dtype_of))
        return column._reshaped(feature, self.lengths[:] * np.int64(element_bytes), dtype.itemsize)

    def _reshaped(self, feature: Feature, items: Array, unit: int) -> SpanColumn:
        if (wrong := wrong_size(items, replace(feature, default=None), unit)) is not None:
            raise UnfitValueError(
                wrong, f"its {items[wrong]:,} {'bytes' if unit > 1 else 'values'} do not make {feature}"
            )
        return replace(self, feature=feature, lengths=compact(items // np.int64(unit * element_values(feature))))

    def _place(self, examples: Ints, file_of: Ints, takes: Ints, skips: Ints | None) -> tuple[Ints, Ints]:
        """Where in its file each example's part starts, and its bytes. Text is read whole."""
        starts = self.starts[examples].astype(np.int64, copy=False)
        if self.sizes is None:
            itemsizes = np.array([dtype.itemsize for dtype in self.dtypes]) * element_values(self.feature)
            element_bytes = itemsizes[0] if len(itemsizes) == 1 else itemsizes[self.dtype_of[file_of]]
            sizes = takes * element_bytes
            starts = starts if skips is None else starts + skips * element_bytes
        else:
            sizes = lengths_at(self.sizes, examples)
        if (outside := (starts < 0) | (sizes > self.files.sizes[file_of] - starts)).any():
            raise UnfitValueError(int(outside.argmax()), "it lies outside its file, so the index is damaged")
        return starts, sizes

    @property
    def can_be_gathered(self) -> bool:
        return self.sizes is None and len(self.dtypes) == 1 and self.files.is_in_memory

    def spans(self, examples: Ints, file_of: Ints, takes: Ints, skips: Ints | None) -> FileSpans | None:
        """None where only `fill` can read them, or say what is wrong."""
        try:
            starts, sizes = self._place(examples, file_of, takes, skips)
            self.files.check(file_of, starts, starts + sizes)
        except (UnfitValueError, ShrunkError):
            return None
        if not self.files.is_in_memory:  # The check found damage, and the file was staged again.
            return None
        return FileSpans(self.files, self.dtypes[0], slice(None), file_of, starts)

    def fill(self, examples: Ints, file_of: Ints, target: Target) -> None:
        """An `UnfitValueError` gives the place in `examples` of one that is at fault."""
        starts, sizes = self._place(examples, file_of, target.takes, target.skips)
        if not self._fill_with_blobs(file_of, starts, sizes, target):
            for own in self._portions(examples, file_of, sizes):
                try:
                    data, origins = self._fetch(file_of[own], starts[own], sizes[own])
                    self._copy(data, origins, sizes[own], self.dtypes[self.dtype_of[file_of[own][0]]], target.only(own))
                except UnfitValueError as error:
                    raise UnfitValueError(int(np.arange(len(examples))[own][error.position]), error.cause) from None
        self.files.check_unchanged(file_of)

    def _fill_with_blobs(self, file_of: Ints, starts: Ints, sizes: Ints, target: Target) -> bool:
        """Long `bytes`, such as images, are read straight into their objects. Return whether these were."""
        are_blobs = self.feature.dtype == "bytes" and not self.feature.shape and not self.is_framed
        if not are_blobs or self.files.held is not None or sizes.sum() < _BLOB_BYTES * len(sizes):
            return False
        try:
            blobs = self.files.read_apart(file_of, starts, sizes)
        except ShrunkError:
            return False
        if blobs is None:
            return False
        target.copy_from(np.fromiter(blobs, object, len(blobs)), np.arange(len(blobs)))
        return True

    def _portions(self, examples: Ints, file_of: Ints, sizes: Ints) -> Sequence[Ints | slice]:
        """Examples to read together: of one dtype and, from disk, in the files' order and of moderate size."""
        is_large = self.files.held is None and sizes.sum() > _READ_BYTES
        if not (is_large or self.files.prefers_file_order or len(self.dtypes) > 1):
            return [slice(None)]
        order = np.argsort(examples, kind="stable") if self.files.prefers_file_order else np.arange(len(examples))
        breaks = np.zeros(len(order) - 1, bool)
        if len(self.dtypes) > 1:
            order = order[np.argsort(self.dtype_of[file_of[order]], kind="stable")]
            breaks |= np.diff(self.dtype_of[file_of[order]]) != 0
        if is_large:
            breaks |= np.diff(sizes[order].cumsum() // _READ_BYTES) != 0
        return [order[a:b] for a, b in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(order)])]

    def _fetch(self, file_of: Ints, starts: Ints, sizes: Ints) -> tuple[Bytes, Ints]:
        if (held := self.files.held) is not None:
            return held, self.files.held_starts[file_of] + starts
        bounds = offsets_of(sizes)
        try:
            return self.files.read(file_of, starts, bounds), bounds[:-1]
        except ShrunkError as error:
            is_cut = (file_of == error.file) & (starts + sizes > error.byte)
            raise UnfitValueError(int(is_cut.argmax()), "the file was truncated after it was opened") from None

    def _copy(self, data: Bytes, origins: Ints, sizes: Ints, dtype: np.dtype[Any], target: Target) -> None:
        if self.sizes is None:
            target.copy_from_bytes(data, origins, dtype, exactly=True)
            return
        view = data.data
        strings = list[Any]()
        counts = list[int]()
        convert = bytes if self.feature.dtype == "bytes" else lambda text: str(text, "utf-8")
        for number, (start, stop) in enumerate(zip(origins.tolist(), (origins + sizes).tolist(), strict=True)):
            own = _unframed(view[start:stop]) if self.is_framed else [view[start:stop]]
            try:
                strings += [None if text is None else convert(text) for text in own]
            except UnicodeDecodeError:
                raise UnfitValueError(number, "the text is not UTF-8; read it as 'bytes'") from None
            counts.append(len(own))
        elements, rests = np.divmod(counts, element_values(self.feature))
        needed = target.takes if target.skips is None else target.takes + target.skips
        is_wrong = (rests != 0) | (elements < needed)
        if is_wrong.any():
            cause = 'its copy in the cache is damaged. Run "batchmill cache --clear"'
            raise UnfitValueError(int(is_wrong.argmax()), cause)
        values = np.array(strings, object).reshape(-1, *element_shape(self.feature))
        target.copy_from(values, offsets_of(elements)[:-1])


def _unframed(data: memoryview) -> list[memoryview | None]:
    strings = list[memoryview | None]()
    at = 0
    while at + FRAME.size <= len(data):
        (size,) = FRAME.unpack_from(data, at)
        at += FRAME.size
        strings.append(None if size < 0 else data[at : at + size])
        at += max(0, size)
    return strings
