"""The commands `problems` and `generate`."""

from __future__ import annotations

import contextlib
import time
from typing import Annotated, Any

import typer

from .. import problems as registry
from . import options
from .importing import import_modules
from .rendering import say, show_json, show_table


def problems(modules: options.Import = None, as_json: options.Json = False) -> None:
    """List the problems that can be generated."""
    import_modules(modules)
    found = [registry.get(name) for name in registry.names()]
    rows = [{"name": p.name, "description": (p.__doc__ or "").split("\n")[0], "settings": p.settings} for p in found]
    if as_json:
        show_json(rows)
    else:
        show_table(["problem", "description"], [(row["name"], row["description"]) for row in rows])


def _value(text: str) -> Any:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def generate(
    name: Annotated[str, typer.Argument(help='A problem, as listed by "batchmill problems".')],
    data_dir: Annotated[str, typer.Option(help="The folder or URL for the shards.")] = "data",
    source: Annotated[str | None, typer.Option(help="The file or URL to build from, if it needs one.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", help="A setting, as in train_size=1000000 or seed=7. Repeatable.")
    ] = None,
    modules: options.Import = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Generate a problem's dataset, unless it is there already."""
    import_modules(modules)
    problem = registry.get(name, **{key: _value(text) for key, text in options.pairs("--set", settings).items()})
    start = time.perf_counter()
    with options.cluster(scheduler) as executor:
        paths = problem.generate(data_dir, source=source, workers=workers, executor=executor, overwrite=overwrite)
    seconds = time.perf_counter() - start
    splits = {split: {"examples": problem._count(data_dir, split), "files": files} for split, files in paths.items()}
    if as_json:
        show_json({"problem": name, "splits": splits, "seconds": seconds})
    else:
        rows = [(split, splits[split]["examples"], len(files), files[0]) for split, files in paths.items()]
        show_table(["split", "examples", "shards", "first"], rows)
        say(f"Ready in {seconds:.1f} s.")
