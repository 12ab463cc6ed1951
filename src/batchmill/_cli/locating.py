"""The parts of `plan` that say what a step holds, and in which steps an example comes."""

from __future__ import annotations

from typing import Any

from .._dataset import Dataset
from .._errors import Error
from .._feeds.blend.recipe import Blend
from .._loading.loader import Loader
from .._sources.source import Source
from .options import one_number
from .rendering import say, show_json, show_table


def show_step(data: Dataset | Blend, loader: Loader, step: int, as_json: bool) -> None:
    sources = list(_sources_of(data).items())
    rows: list[dict[str, Any]] = []
    for piece in loader.locate(step):
        name, source = sources[piece["source"]]
        rows.append(piece | {"name": name, "where": source.describe(piece["index"])})
    if as_json:
        show_json(rows)
        return
    keys = ["index", "offset", "length", "where"]
    if isinstance(data, Blend):
        keys.insert(0, "name")
    show_table([key.replace("name", "source") for key in keys], [[row[key] for key in keys] for row in rows])


def show_example_steps(data: Dataset | Blend, loader: Loader, example: str, as_json: bool) -> None:
    """`example` is a position, or a source's name and a position with a colon between them."""
    sources = _sources_of(data)
    name, _, position = example.rpartition(":")
    index = one_number("--find", position)
    if name and not isinstance(data, Blend):
        raise Error(f"--find takes a source's name only in a blend. Pass --find {index}.")
    if not name and len(sources) > 1:
        raise Error(f"Say which source the example is from, as in --find {next(iter(sources))}:{index}.")
    pieces = loader.find(index, source=name or None)
    where = sources[name or next(iter(sources))].describe(index)
    if as_json:
        show_json([piece | {"where": where} for piece in pieces])
    elif pieces:
        keys = ["step", "offset", "length"]
        show_table([*keys, "where"], [[*(piece[key] for key in keys), where] for piece in pieces])
    else:
        say(f"No step holds {where}.")


def _sources_of(data: Dataset | Blend) -> dict[str, Source]:
    if isinstance(data, Blend):
        return dict(data._sources)
    return {"": data._source}
