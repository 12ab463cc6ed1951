"""From the indexes of tars to a dataset, with a warning for what they leave out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ..._columns.column import constant, offsets_of
from ..._columns.foreign import held_column
from ..._errors import warn
from ..._schema import is_text
from ..._storage.staging import PlainFile
from ..request import Request
from ..spans.index import FileIndex, Note, Spans
from ..spans.joining import joined_column
from ..spans.reach import reach_of
from ..spans.scanning import files_as_indexed
from ..spans.source import SpanSource
from .indexing import DOUBTFUL, NO_CLASS

_AS_BEFORE = (
    "batchmill 0.2.0 did not pair up the members of {} that lie apart, or follow its links. To resume a state from "
    "then, add pair_members=False to the call of read()."
)


def source_of_tars(plains: list[PlainFile], indexes: list[FileIndex], request: Request, topic: str) -> SpanSource:
    originals = [plain.file for plain in plains]
    files = files_as_indexed(plains, indexes)
    known = {name: spans for index in indexes for name, spans in index.columns.items()}
    unfit = {name: cause for index in indexes for name, cause in index.unfit.items()}
    scalars = [name for name, spans in known.items() if name.startswith("json.") and spans.inline is not None]
    for whole in unfit.keys() & {"json", "json.*"}:
        unfit |= dict.fromkeys(scalars, unfit[whole])
    chosen = request.chosen_columns(dict.fromkeys([*known, *unfit]), unfit)

    completed = [_completed(index, {name: known[name] for name in chosen}) for index in indexes]
    columns = {name: joined_column(name, files, completed, topic) for name in chosen}
    _warn_of_notes([file.path for file in originals], indexes, chosen, request)

    present = Counter[str]()
    for index in indexes:
        present.update(index.present)
    corrected = [file.path for file, index in zip(originals, indexes, strict=True) if index.is_corrected]
    variant = ""
    if corrected:
        variant = "paired"
        request = replace(request, corrections=(*request.corrections, _AS_BEFORE.format(corrected[0])))
    firsts = offsets_of([index.count for index in indexes])
    return SpanSource(
        originals, firsts, columns, request, variant=variant, present=present, reach=reach_of(files, indexes)
    )


def _completed(index: FileIndex, wanted: dict[str, Spans]) -> FileIndex:
    columns = {name: index.columns.get(name) or _stand_in(name, like, index.count) for name, like in wanted.items()}
    return replace(index, columns=columns)


def _stand_in(name: str, like: Spans, count: int) -> Spans:
    """For a feature that no example of a tar has: empty, or None, NaN or -1."""
    if like.inline is None:
        return replace(like, starts=constant(0, count), lengths=constant(1, count), sizes=constant(0, count))
    one = ["", None] if is_text(like.feature) else [0, np.nan if name.startswith("json.") else NO_CLASS]
    pair = Spans.inlined(held_column(one))
    sizes = None if pair.sizes is None else constant(pair.sizes[1], count)
    return replace(pair, starts=constant(pair.starts[1], count), lengths=constant(1, count), sizes=sizes)


def _warn_of_notes(paths: list[str], indexes: list[FileIndex], chosen: Collection[str], request: Request) -> None:
    """Once for each kind, over all the tars. A member that `columns` does not ask for needs no warning."""
    kinds: dict[str, list[tuple[str, Note]]] = {}
    for path, index in zip(paths, indexes, strict=True):
        for note in index.notes:
            if request.columns is None or note.feature in chosen or note.what == DOUBTFUL:
                kinds.setdefault(note.what, []).append((path, note))
    for what, notes in kinds.items():
        first_path = notes[0][0]
        names = [name for path, note in notes if path == first_path for name in note.names]
        total = sum(note.count for _, note in notes)
        message = f"{what}: {total:,}, such as {', '.join(map(repr, names[:10]))} in {first_path}."
        if what == DOUBTFUL:
            message += " Give each example a key of its own."
            if request.option("pair_members"):
                message += " With pair_members=False, each run of members with one key is an example."
        elif request.option("columns"):
            message += f" If that is meant, name the other features with {request.option('columns')}."
        warn(message, stacklevel=7)
