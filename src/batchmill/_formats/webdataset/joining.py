"""From the indexes of tars to a dataset, with a warning for what they leave out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from ..._columns.column import offsets_of
from ..._errors import warn
from ..._storage.fileset import FileSet
from ..._storage.staging import PlainFile
from ..request import Request
from ..spans.column import SpanColumn
from ..spans.index import FileIndex, Note, Spans
from ..spans.joining import joined_column
from ..spans.reach import reach_of
from ..spans.scanning import files_as_indexed
from ..spans.source import SpanSource
from .divided import first_divided
from .indexing import DOUBTFUL
from .missing import rare_columns, stand_in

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

    rare = rare_columns(chosen, files, indexes, topic)
    columns = {name: rare.get(name) or _common_column(name, known[name], files, indexes, topic) for name in chosen}
    _warn_of_notes([file.path for file in originals], indexes, columns, request)

    present = Counter[str]()
    for index in indexes:
        present.update(index.present)
    if request.pair_members:
        _warn_of_divided([file.path for file in originals], indexes, present, request)
    corrected = [file.path for file, index in zip(originals, indexes, strict=True) if index.is_corrected]
    variant = ""
    if corrected:
        variant = "paired"
        request = replace(request, corrections=(*request.corrections, _AS_BEFORE.format(corrected[0])))
    firsts = offsets_of([index.count for index in indexes])
    return SpanSource(
        originals, firsts, columns, request, variant=variant, present=present, reach=reach_of(files, indexes)
    )


def _common_column(name: str, like: Spans, files: FileSet, indexes: list[FileIndex], topic: str) -> SpanColumn:
    completed = []
    rare_in = []  # the tars that list the feature's examples, which changes where its values lie in the tables
    for number, index in enumerate(indexes):
        spans = index.columns.get(name) or stand_in(name, like, index.count)
        if spans.examples is not None:
            rare_in.append(number)
        completed.append(replace(index, columns={name: spans.spread(index.count)}))
    return joined_column(name, files, completed, f"{topic} {rare_in}" if rare_in else topic)


def _warn_of_divided(paths: list[str], indexes: list[FileIndex], present: Counter[str], request: Request) -> None:
    divided = first_divided(indexes, present)
    if divided is None:
        return
    message = (
        f"The key {divided.key!r} has some members in {paths[divided.first_tar]} and others in "
        f"{paths[divided.second_tar]}, so it comes as two examples. Keep each key's members in one tar."
    )
    if request.option("pair_members"):
        message += " If they are two examples, pass pair_members=False."
    warn(message, stacklevel=7)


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
