"""The commands `problems` and `generate`."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import time
from typing import Annotated, Any

import typer

from .. import problems as registry
from .._errors import Error
from . import options
from .rendering import say, show_json, show_table

Import = Annotated[list[str] | None, typer.Option("--import", help="A module that registers problems. Repeatable.")]


def import_module(name: str) -> Any:
    """Import a module of the user's, by its name or its file, looking in the current folder too."""
    folder, module = os.path.split(name.removesuffix(".py"))
    sys.path.insert(0, os.path.abspath(folder))
    try:
        return importlib.import_module(module)
    except (ImportError, ValueError, TypeError) as error:
        raise Error(f"Cannot import {name}: {error}.") from error


def problems(modules: Import = None, as_json: options.Json = False) -> None:
    """List the problems that can be generated."""
    for module in modules or ():
        import_module(module)
    found = [registry.get(name) for name in registry.names()]
    rows = [{"name": p.name, "description": (p.__doc__ or "").split("\n")[0], "settings": p.settings} for p in found]
    if as_json:
        show_json(rows)
    else:
        show_table(["problem", "description"], [(row["name"], row["description"]) for row in rows])


def generate(
    name: Annotated[str, typer.Argument(help='A problem, as listed by "batchmill problems".')],
    data_dir: Annotated[str, typer.Option(help="The folder or URL for the shards.")] = "data",
    source: Annotated[str | None, typer.Option(help="The file or URL to build from, if it needs one.")] = None,
    train_size: int | None = None,
    dev_size: int | None = None,
    train_length: int | None = None,
    dev_length: int | None = None,
    seed: int | None = None,
    settings: Annotated[list[str] | None, typer.Option("--set", help="Any other setting, as NAME=VALUE.")] = None,
    modules: Import = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Generate a problem's dataset, unless it is there already."""
    for module in modules or ():
        import_module(module)
    chosen: dict[str, Any] = options.pairs("--set", settings)
    for setting, text in chosen.items():
        chosen[setting] = {"true": True, "false": False}.get(text.lower(), text)
        for kind in (float, int):
            with contextlib.suppress(ValueError):
                chosen[setting] = kind(text)
    named = dict(train_size=train_size, dev_size=dev_size, train_length=train_length, dev_length=dev_length, seed=seed)  # noqa: C408
    problem = registry.get(name, **chosen | {setting: n for setting, n in named.items() if n is not None})
    start = time.perf_counter()
    with options.cluster(scheduler) as executor:
        paths = problem.generate(data_dir, source=source, workers=workers, executor=executor, overwrite=overwrite)
    seconds = time.perf_counter() - start
    splits = {split: {"examples": problem._count(data_dir, split), "files": files} for split, files in paths.items()}
    if as_json:
        return show_json({"problem": name, "splits": splits, "seconds": seconds})
    show_table(
        ["split", "examples", "shards", "first"], [(s, splits[s]["examples"], len(f), f[0]) for s, f in paths.items()]
    )
    return say(f"Ready in {seconds:.1f} s.")
