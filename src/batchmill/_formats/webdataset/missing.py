"""Features that examples lack: what stands in for them, and columns that take memory only for those that have them."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ..._columns.column import Array, as_bytes, compact, constant, offsets_of
from ..._columns.foreign import held_column
from ..._columns.inferring import LARGEST_EXACT_FLOAT
from ..._columns.lengths import DerivedLengths
from ..._digest import digest
from ..._kernels.codes import Bytes, Ints
from ..._schema import array_dtype, is_text
from ..._storage.fileset import FileSet
from ..._storage.storage import File
from ..container import is_rare
from ..joined_tables import joined_table
from ..spans.column import SpanColumn
from ..spans.index import FileIndex, Spans, looked_up
from ..spans.joining import inline_files, origin_of_tables
from .indexing import NO_CLASS


def stand_in(name: str, like: Spans, count: int) -> Spans:
    """For so many examples that lack a feature: empty, or None, NaN or -1."""
    if like.inline is None:
        return Spans(like.feature, constant(0, count), constant(1, count), constant(0, count))
    pair = _inline_pair(is_text(like.feature), name.startswith("json."))
    sizes = None if pair.sizes is None else constant(pair.sizes[1], count)
    return replace(pair, starts=constant(pair.starts[1], count), lengths=constant(1, count), sizes=sizes)


@functools.cache
def _inline_pair(holds_text: bool, is_of_json: bool) -> Spans:
    """A value, which gives the dtype, and then the missing one."""
    if holds_text:
        return Spans.inlined(held_column(["", None]))
    return Spans.inlined(held_column([0, np.nan if is_of_json else NO_CLASS]))


def rare_columns(
    chosen: Collection[str], files: FileSet, indexes: Sequence[FileIndex], topic: str
) -> dict[str, SpanColumn]:
    """Those of the `chosen` that few examples have. A tar that lacks one costs it nothing."""
    firsts = offsets_of([index.count for index in indexes])
    total = int(firsts[-1])
    rare = _rare_parts(set(chosen), indexes, total)
    if not rare:
        return {}
    originals = [plain.file for plain in files.files]
    key = digest(origin_of_tables(originals, indexes, topic))
    missing = {name: stand_in(name, next(iter(parts.values())), 1) for name, parts in rare.items()}
    inline = _InlineValues(len(indexes), list(missing.values()))

    starts = {}
    for name, parts in rare.items():
        own = [spans.starts[: _listed_count(spans)] + inline.add(number, spans) for number, spans in parts.items()]
        starts[name] = compact(np.concatenate([*own, missing[name].starts + inline.place_of(missing[name])]))
    held = inline.as_files(originals, digest([key, list(rare), [index.checksum for index in indexes]]))

    columns = {}
    dtype_of = np.zeros(len(indexes), np.int64)
    for name, parts in rare.items():
        absent = missing[name]
        examples = np.concatenate([firsts[number] + _listed(spans) for number, spans in parts.items()])
        sizes = None
        if absent.sizes is not None:
            own = [np.asarray(spans.sizes)[: _listed_count(spans)] for spans in parts.values()]
            sizes = _sparse(total, examples, np.concatenate([*own, absent.sizes]))
        columns[name] = SpanColumn(
            absent.feature,
            files if absent.inline is None else held,
            [array_dtype(absent.feature)],
            dtype_of,
            _sparse(total, examples, starts[name]),
            constant(1, total),
            sizes,
            absent.is_framed,
            digest([key, name]),
        )
    return columns


def _sparse(count: int, examples: Ints, values: Array) -> DerivedLengths:
    return DerivedLengths(count, functools.partial(looked_up, examples, values))


def _listed_count(spans: Spans) -> int:
    return len(spans.starts if spans.examples is None else spans.examples)


def _listed(spans: Spans) -> Ints:
    return np.arange(len(spans.starts)) if spans.examples is None else spans.examples.astype(np.int64)


def _rare_parts(chosen: set[str], indexes: Sequence[FileIndex], total: int) -> dict[str, dict[int, Spans]]:
    """By feature and tar, each stored as its stand-in is. Where tars disagree, the usual joining says how."""
    by_name: dict[str, dict[int, Spans]] = {}
    for number, index in enumerate(indexes):
        for name, spans in index.columns.items():
            if name in chosen:
                by_name.setdefault(name, {})[number] = spans
    rare = {}
    for name, parts in by_name.items():
        if is_rare(sum(map(_listed_count, parts.values())), total):
            absent = stand_in(name, next(iter(parts.values())), 1)
            alike = {number: own for number, spans in parts.items() if (own := _stored_as(absent, spans))}
            if len(alike) == len(parts):
                rare[name] = alike
    return rare


def _stored_as(absent: Spans, spans: Spans) -> Spans | None:
    """A tar in which every example has a whole number holds that as an integer, where NaN needs floats."""
    if (spans.inline is None) != (absent.inline is None):
        return None
    if spans.feature == absent.feature:
        return spans
    if spans.inline is None or is_text(spans.feature) or absent.feature.dtype != "float64":
        return None
    values = spans.inline.view(array_dtype(spans.feature)).astype(np.float64)
    if (abs(values) >= LARGEST_EXACT_FLOAT).any():
        return None
    return replace(spans, feature=absent.feature, starts=np.arange(len(values)) * 8, inline=as_bytes(values))


class _InlineValues:
    """The values that the indexes hold of all rare features, by tar. Those of each tar begin with the stand-ins."""

    def __init__(self, tars: int, stand_ins: list[Spans]) -> None:
        distinct = {each.feature: each.inline for each in stand_ins if each.inline is not None}
        edges = offsets_of([len(data) for data in distinct.values()])
        self._places = dict(zip(distinct, edges, strict=False))
        self._parts: list[list[Bytes]] = [list(distinct.values()) for _ in range(tars)]
        self._sizes = np.full(tars, edges[-1])

    def place_of(self, absent: Spans) -> np.int64:
        return np.int64(0 if absent.inline is None else self._places[absent.feature])

    def add(self, tar: int, spans: Spans) -> np.int64:
        """Return what has to be added to its starts."""
        if spans.inline is None:
            return np.int64(0)
        place = np.int64(self._sizes[tar])
        self._parts[tar].append(spans.inline)
        self._sizes[tar] += len(spans.inline)
        return place

    def as_files(self, originals: list[File], key: str) -> FileSet:
        held = joined_table(key, [part for parts in self._parts for part in parts])
        return inline_files(originals, self._sizes.tolist(), held)
