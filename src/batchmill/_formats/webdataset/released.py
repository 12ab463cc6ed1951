"""The indexes that release 0.2.0 left beside tars.

It passed over links and odd names in silence, and did not pair members that lie apart. So its index is taken only if
no key comes twice, and it lists as many members as the tar has headers. Any other is built anew.
"""

from __future__ import annotations

import tarfile
from dataclasses import replace

import numpy as np

from ..._columns.column import Array
from ..._digest import digest
from ..._storage import storage
from ..._storage.paths import read_side_file
from ..._storage.storage import File
from ..spans.index import FileIndex, Spans, load_index
from ..spans.scanning import sample_digest
from .indexing import NO_CLASS
from .members import BLOCK, Place, is_header

_ENDING = f".{digest('webdataset')[:8]}.spans"
_MOST_BYTES_BETWEEN = 1 << 16
_NOT_MEMBERS = (tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.DIRTYPE)


def released_index(file: File) -> FileIndex | None:
    """That of a tar that is not compressed, if there is one and it is right."""
    data = read_side_file(file.path, _ENDING)
    if data is None:
        return None
    index = load_index(np.frombuffer(data, np.uint8), sample_digest(file))
    if index is None or index.unfit or "key" not in index.columns or _repeats_a_key(index.columns["key"]):
        return None

    present = {}
    places: list[Place] = []
    for name, spans in index.columns.items():
        if name == "key":
            continue
        if spans.inline is None and spans.sizes is not None:
            is_there = spans.starts > 0
            present[name] = int(is_there.sum())
            places += zip(spans.starts[is_there].tolist(), spans.sizes[is_there].tolist(), strict=True)
        elif spans.feature.dtype == "int64" and not name.startswith("json."):
            present[name] = int((_inline(spans).view(np.int64) != NO_CLASS).sum())
        else:  # It does not say which examples lack a scalar of the JSON.
            return None
    if _headers_between(file, places) != sum(present.values()):
        return None
    return replace(index, present=present | {"key": index.count})


def _headers_between(file: File, places: list[Place]) -> int | None:
    """The number of members, by the headers that lie outside these places. None if much else lies there."""
    count = 0
    end = 0
    with storage.open_file(file) as stream:
        for start, size in [*sorted(places), (file.size, 0)]:
            if not 0 <= start - end <= _MOST_BYTES_BETWEEN:
                return None
            stream.seek(end)
            gap = stream.read(start - end)
            blocks = (gap[at : at + BLOCK] for at in range(0, len(gap), BLOCK))
            count += sum(is_header(block) and block[156:157] not in _NOT_MEMBERS for block in blocks)
            end = start + size + -size % BLOCK
    return count


def _inline(spans: Spans) -> Array:
    return np.zeros(0, np.uint8) if spans.inline is None else spans.inline


def _repeats_a_key(keys: Spans) -> bool:
    data = _inline(keys).tobytes()
    starts = keys.starts.tolist()
    stops = [*starts[1:], len(data)]
    return len({data[start:stop] for start, stop in zip(starts, stops, strict=True)}) < len(starts)
