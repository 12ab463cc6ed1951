"""The command `feed`."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Annotated, Any

import typer

from .. import problems
from .._dataset import Dataset
from .._errors import Error, one_of
from .._formats.stored import Stored
from .._opening.reading import read
from .._progress import progress
from .._storage import storage
from .._storage.fileset import open_together
from .._storage.paths import shards_of
from . import options, stored
from .groups import with_groups
from .importing import import_modules
from .loading import LoaderOptions
from .rendering import brief, say, show_example, show_json

_SHOWN_BATCHES, _SHOWN_FEATURES, _DECODED_IDS = 3, 6, 80


def _open(
    names: list[str], data_dir: str, split: str, columns: list[str] | None, files: Callable[[list[str]], Stored]
) -> Dataset:
    if len(names) == 1 and names[0] in problems.names():
        problem = problems.get(names[0])
        if not shards_of(problem._prefix(data_dir, split)) or problem._count(data_dir, split) is None:
            problem.generate(data_dir)
        return read(problem._prefix(data_dir, split), columns=columns) if columns else problem.dataset(data_dir, split)
    try:
        return stored.dataset_of(files(names))
    except Error as error:
        if str(error) == f"No files match {storage.locate(names[0])}." and names[0].isidentifier():
            one_of("file or problem", names[0], problems.names())
        raise


@with_groups
def feed(
    *,
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME_OR_FILES...", help="A problem, or files.")] = None,
    data_dir: Annotated[str, typer.Option(help="Where a problem's data is, or is to be generated.")] = "data",
    split: Annotated[
        str | None, typer.Option(help="Of a problem, by default train, or of a folder that has splits.")
    ] = None,
    loading: LoaderOptions,
    threads: Annotated[int | None, typer.Option(help="That fill batches.  [default: one a core, up to 8]")] = None,
    modules: options.Import = None,
    reading: stored.StoredOptions,
    as_json: options.Json = False,
) -> None:
    """Run one shuffled epoch.

    Shows an example, batch shapes, padding and throughput. A problem's data is generated if it is missing.
    """
    import_modules(modules)
    stages = loading.stages()

    def found(paths: list[str]) -> Stored:
        return reading.find(paths, columns=loading.columns or None)

    run = loading.blending.blend(names, lambda paths: stored.dataset_of(found(paths)))
    names = names or [""]
    dataset = Dataset._over(run._joined) if run else _open(names, data_dir, split or "train", loading.columns, found)
    loader = loading.loader(run or dataset, stages, world_size=1, threads=threads)
    first_shapes: list[dict[str, Any]] = []
    open_together(dataset._source.file_sets())
    start = time.perf_counter()
    with progress("feeding", len(loader)) as advance:
        for batch in loader:
            if len(first_shapes) < _SHOWN_BATCHES:
                first_shapes.append({name: array.shape for name, array in batch.items()})
            advance(1)
    seconds = time.perf_counter() - start
    stats = loader.stats()
    example = dataset[0] if len(dataset) else {}
    speed = {"seconds": seconds, "examples_per_second": stats["examples"] / seconds}
    if as_json:
        show_json({"example": example, "shapes": first_shapes, **stats, **speed})
        return
    say(f"Example 0 of {len(dataset):,}:" if example else "The dataset is empty.")
    show_example(example)
    if names[0] in problems.names():
        _show_decoded(example, problems.get(names[0]))
    _show_epoch(first_shapes, stats | speed)


def _show_decoded(example: dict[str, Any], problem: problems.Problem) -> None:
    for name, encoder in problem.encoders.items():
        if name in example:
            say(f"  {name} decoded: {brief(encoder.decode(example[name][:_DECODED_IDS]))}")


def _show_epoch(first_shapes: list[dict[str, Any]], figures: dict[str, float]) -> None:
    say(f"First batches of {figures['batches']:,}:")
    for shapes in first_shapes:
        shown = [f"{name} {shape}" for name, shape in shapes.items()]
        say("  " + "  ".join(shown[:_SHOWN_FEATURES]) + (" ..." if len(shown) > _SHOWN_FEATURES else ""))
    for reason, count in figures.items():
        if count and reason.startswith(("dropped", "truncated", "lost", "damaged", "tokens/")):
            say(f"{_heading(reason)}: {count:,}")
    say(f"Padding: {figures['padding']:.1%}")
    say("Fed {examples:,} examples in {seconds:.2f} s: {examples_per_second:,.0f} a second.".format(**figures))


def _heading(key: str) -> str:
    return key.replace("tokens/", "Tokens from ", 1) if "/" in key else key.replace("_", " ").capitalize()
