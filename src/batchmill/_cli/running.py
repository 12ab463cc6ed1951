"""The command `run`."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from .._dataset import Dataset
from .._errors import Error
from .._formats.request import Request
from .._formats.stored import Stored
from .._formats.tfrecord.raw import read_records
from .._storage.backends import is_remote
from .._storage.paths import COMPANIONS, Listing
from ..pipelines import Pipeline, file_iterator, run_pipeline
from ..pipelines._files import contents_of
from . import options
from .importing import import_module
from .rendering import show_json


def _pipeline(reference: str) -> Pipeline:
    module, _, name = reference.rpartition(":")
    if not module:
        raise Error(f"Name the pipeline as MODULE:NAME, not {reference!r}.")
    found = getattr(import_module(module), name, None)
    found = found() if callable(found) and not inspect.signature(found).parameters else found
    if not isinstance(found, Pipeline):
        raise Error(f"{module} has no stage {name!r}, nor a function of no arguments that returns one.")
    return found


def _files_in(folder: Path, extension: str | None, out: Path) -> list[Path]:
    """Without the outputs of an earlier run."""
    if out == folder.resolve() and extension is None:
        raise Error(f"The outputs in {folder} would be taken for inputs. Choose another --out, or an --extension.")
    nested = folder.resolve() in out.parents
    found = file_iterator(folder, extension, paths=True)
    return [path for path in found if not (nested and out in path.resolve().parents)]


def _paths_at(name: str) -> list[str]:
    """Of a file, a glob or a URL. The companions in a folder, such as its README.md, are left out."""
    listing = Listing(name)
    companions = {file.path for file in listing.in_folders() if file.name.endswith(COMPANIONS)}
    paths = [file.path for file in listing.files() if file.path not in companions]
    if not paths:
        raise Error(f"No files match {name}. If its text or JSON files are the inputs, name them with a glob.")
    return paths


def _inputs(names: list[str], kind: Any, extension: str | None, records: bool, out: str) -> Iterator[Any]:
    """The items that the pipeline's input type asks for."""
    if hasattr(kind, "FromString") or (records and kind is bytes):
        return read_records(names, proto=None if kind is bytes else kind)
    if kind is dict:
        return iter(Dataset._over(Stored.find(Listing(names), Request(flags={})).warned().open()))
    if kind not in (bytes, str, Path, object):
        raise Error(
            f"From the shell, a pipeline takes Path, str (a path), bytes, dict or a protobuf message, not {kind}."
        )
    paths: list[Path | str] = []
    for name in names:
        if os.path.isdir(name):
            paths += _files_in(Path(name), extension, Path(out).resolve())
        else:
            paths += [path if is_remote(path) else Path(path) for path in _paths_at(name)]
    paths = list(dict.fromkeys(paths))
    if kind is Path and any(isinstance(path, str) for path in paths):
        raise Error("A URL is not a Path. Have the pipeline take str for the URL, or bytes for the contents.")
    if kind is bytes:
        return map(contents_of, paths)
    if kind is str:
        return map(str, paths)
    return iter(paths)


def run(
    pipeline: Annotated[
        str, typer.Argument(metavar="MODULE:PIPELINE", help="A stage, or a function that returns one.")
    ],
    inputs: Annotated[list[str], typer.Argument(help="Files, folders or globs.")],
    out: Annotated[str, typer.Option(help="The folder or URL for the outputs.")],
    extension: Annotated[str | None, typer.Option(help="In folders, take only files with this extension.")] = None,
    records: Annotated[bool, typer.Option("--records", help="Feed bytes record by record, not file by file.")] = False,
    shards: Annotated[int | None, typer.Option(help="Shards for each output.  [default: one file]")] = None,
    compression: options.Compression = None,
    shuffle: options.Shuffle = False,
    seed: options.Seed = 0,
    on_error: options.OnError = "raise",
    max_errors: options.MaxErrors = 100,
    timeout: Annotated[float | None, typer.Option(help="Seconds that one input may take.")] = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Run a pipeline into datasets, and show its report."""
    stage = _pipeline(pipeline)
    mode: Any = on_error
    with options.cluster(scheduler) as executor:
        report = run_pipeline(
            stage,
            _inputs(inputs, stage.input_type, extension, records, out),
            out,
            shards=shards,
            compression=compression,
            shuffle=shuffle,
            seed=seed,
            overwrite=overwrite,
            on_error=mode,
            max_errors=max_errors,
            timeout=timeout,
            workers=workers,
            executor=executor,
        )
    if as_json:
        show_json(report.to_json())
    else:
        print(report)
