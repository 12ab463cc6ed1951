"""Running a conversion on the build engine."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .._building.engine import build
from .._building.job import Additions, Job, Task
from .._building.output import Output
from .._building.ranges import range_tasks
from .._building.workers import Workers
from .._errors import Error, one_of
from .._formats.committed import as_committed
from .._formats.folders.account import FolderAccount
from .._formats.manifest import Manifest
from .._formats.parquet import PARQUET
from .._formats.request import Request
from .._formats.stored import Stored
from .._formats.tfrecord.finding import find_dataset
from .._formats.tfrecord.opening import open_files
from .._formats.tfrecord.source import Records
from .._formats.tfrecord.stream import RecordFile
from .._formats.verifying import files_of
from .._formats.written import origin_of
from .._machine import cores
from .._schema import Feature
from .._sources.source import Source, tokenizers_of
from .._storage.identity import Identity, identify
from .._storage.paths import Listing
from .._storage.storage import File
from . import fasta
from .attempts import ByReference, with_shortcuts
from .copying import copy_tasks
from .formats import Inputs, find_inputs
from .recipe import Recipe
from .tables import table_tasks
from .tokens.reference import Reference
from .tokens.words import WordTable

_HEAVY_BYTES, _HEAVY_BYTES_TO_TOKENISE = 32 << 20, 8 << 20
_WORTH_PROCESSES_BYTES = 1 << 30
_CORES_FOR_THREADS = 3


@dataclass(frozen=True)
class Converted:
    records: dict[str, int]  # by prefix
    skipped: list[str]
    schema: dict[str, Feature] | None
    counts: Counter[str]  # what the tokenizer counted


def _recorded_tokenizer(files: list[RecordFile], manifests: dict[str, Manifest]) -> object:
    """The tokenizer that the inputs were made with, if they are datasets that agree on one."""
    found = (manifests.get(file.prefix) for file in files)
    first, *others = (manifest and manifest.metadata.get("tokenizer") for manifest in found)
    return first if all(other == first for other in others) else None


def _record_tasks(listing: Listing, recipe: Recipe, output: Output, skipped: list[str]) -> tuple[list[Task], object]:
    """The tasks, and the tokenizer that the records were made with."""
    reading = recipe.reading
    salvage = reading.max_errors is not None
    if output.writer.stores_records and not recipe.changes_examples:
        files, manifests = find_dataset(listing, salvage)
        return copy_tasks(files, manifests, recipe.splitter.names[0], salvage), _recorded_tokenizer(files, manifests)
    opened = open_files(listing, Request(salvage=salvage, is_looking=True))
    skipped += (loss.describe(path) for path, loss in opened.losses())
    records = Records.of(opened, {}, reading.columns or None)
    declared = {}
    stored = records.schema
    for name, dtype in reading.types.items():
        one_of("column", name, stored)
        is_one_text = dtype == "str" and name not in opened.schema  # Other people's files hold it as a list of one.
        declared[name] = Feature(dtype, () if is_one_text else stored[name].shape)
    records = Records.of(opened, declared, reading.columns or None) if declared else records
    tokenizer = _recorded_tokenizer([shard.file for shard in opened.shards], opened.manifests)
    return range_tasks(records, recipe.write), tokenizer


def _stored(stored: Stored, recipe: Recipe) -> Source:
    """A format that `read` opens, other than TFRecord."""
    request = replace(stored.request, columns=recipe.reading.columns or None)
    source = replace(stored, request=request).open()
    for name in recipe.reading.types:
        one_of("column", name, source.schema)
    declared = {name: Feature(dtype, source.schema[name].shape) for name, dtype in recipe.reading.types.items()}
    return replace(stored, request=replace(request, features=declared)).open() if declared else source


def _found(inputs: list[str], kind: str | None, request: Request, recipe: Recipe) -> Stored | Inputs:
    """Parquet is read as a table, unless a build wrote it. Its manifest then has the features and the tokenizer."""
    listing, kind = as_committed(Listing(inputs), request, kind)
    found = find_inputs(listing, kind, request)
    is_table = isinstance(found, Inputs) and found.kind == PARQUET.name
    if is_table and not recipe.chats and all(origin_of(file.path, request) for file in found.listing.files()):
        return Stored(PARQUET, FolderAccount(found.listing), request)
    return found


def _outputs(output: Output, recipe: Recipe, files: list[File], recorded: object) -> dict[str, Output]:
    """With several splits, each has a prefix of its own."""
    tokenizer = recipe.tokenizer.identity() if recipe.tokenizer else recorded
    output = replace(output, metadata={"tokenizer": tokenizer} if tokenizer else {})
    names = recipe.splitter.names
    outputs = dict.fromkeys(names, output)
    if len(names) > 1:
        outputs = {name: replace(output, prefix=output.writer.split_prefix(output.prefix, name)) for name in names}
    replaced = {os.path.realpath(file.path) for each in outputs.values() for file in each.existing()}
    for file in files:
        if os.path.realpath(file.path) in replaced:
            raise Error(f"The output would replace the input {file.path}. Choose another --out.")
    return outputs


def _runs_on_threads(recipe: Recipe, is_text: bool, size: int, workers: Workers) -> bool:
    """Whether the work releases the GIL. Templates, parsers of text and the table of words are Python."""
    tokenizer = recipe.tokenizer
    if tokenizer is None or tokenizer.definition is None:
        return not is_text
    if recipe.chats:
        return False
    if tokenizer.by_reference or isinstance(tokenizer.encoder.engine, Reference):  # It uses all cores by itself.
        return True
    if isinstance(tokenizer.encoder.engine, WordTable):
        return False
    # With gigatoken, one thread tokenises while another parses. Only processes can use many more cores than that.
    return size < _WORTH_PROCESSES_BYTES or (workers.count or cores()) <= _CORES_FOR_THREADS


def _check_options_fit(recipe: Recipe, kind: str, is_text: bool, path: str) -> None:
    if recipe.chats and not is_text:
        raise Error(f"--chat reads JSON, JSONL, Parquet and CSV, but {path} is read as {kind}.")
    if recipe.reading.text_unit != "line" and kind != "text":
        raise Error(f"--per is for plain text, but {path} is read as {kind}. For text, pass --format text.")


def _with_default_texts(recipe: Recipe, kind: str) -> Recipe:
    """Aligned files and FASTA need no --tokenize, since it is clear which of their columns are meant."""
    if kind == "aligned" and recipe.tokenizer and not recipe.tokenized:
        return replace(recipe, tokenized=recipe.reading.columns or recipe.reading.names or ["inputs", "targets"])
    if kind == "fasta" and recipe.tokenizer:  # Soft-masked DNA, for one, is unknown to a vocabulary of capitals.
        tokenized = recipe.tokenized or fasta.column_names(recipe.reading)[1:]
        return replace(recipe, tokenizer=replace(recipe.tokenizer, counts_unknown=True), tokenized=tokenized)
    return recipe


def convert(
    inputs: list[str],
    kind: str | None,
    request: Request,
    recipe: Recipe,
    output: Output,
    seed: int,
    overwrite: bool,
    workers: Workers,
) -> Converted:
    found = _found(inputs, kind, request, recipe)
    # It is the same for every attempt. What differs between them is in the keys of their tasks.
    options = identify((request.split, request.tokens, recipe)).digest
    return with_shortcuts(partial(_attempt, found, options, output, seed, overwrite, workers), recipe)


def _attempt(
    found: Stored | Inputs,
    options: str,
    output: Output,
    seed: int,
    overwrite: bool,
    workers: Workers,
    recipe: Recipe,
    may_guess_types: bool,
) -> Converted:
    listing = found.listing
    kind = found.format.name if isinstance(found, Stored) else found.kind
    files = [] if isinstance(found, Stored) and kind != "tfrecord" else listing.files()
    skipped: list[str] = []
    tasks: Iterable[Task]
    recorded: object
    is_text = not isinstance(found, Stored)
    _check_options_fit(recipe, kind, is_text, listing.paths[0])
    recipe = _with_default_texts(recipe, kind)
    if isinstance(found, Stored) and kind != "tfrecord":
        source = _stored(found, recipe)
        files = files_of(source)
        tasks = range_tasks(source, recipe.write_with_gaps if kind == "arrow" else recipe.write)
        named = next(({"name": name} for name in tokenizers_of(source)), None)
        recorded = found.format.recorded_tokenizer(listing) or named
    elif kind == "tfrecord":
        tasks, recorded = _record_tasks(listing, recipe, output, skipped)
    else:
        tasks = table_tasks(listing, files, kind, recipe, workers, may_guess_types)
        recorded = None
    if recipe.tokenizer and recipe.tokenizer.by_reference:
        tasks = map(ByReference, tasks)
    outputs = _outputs(output, recipe, files, recorded)
    before = len(skipped)
    max_errors = recipe.reading.max_errors
    counts: Counter[str] = Counter()

    def on_report(report: dict[str, Any]) -> None:
        skipped.extend(report.get("skipped", ()))
        counts.update(report.get("counts"))
        if len(skipped) > (max_errors or 0):
            raise Error(f"More than --max-errors {max_errors} rows are bad. One of them: {skipped[0]}")

    def finish(reports: list[dict[str, Any]]) -> Additions:
        on_report({})
        skipped[before:] = [line for each in reports for line in each.get("skipped", ())]  # in the inputs' order
        return Additions({"skipped": len(skipped)})

    identity = Identity(identify((kind, options, [(file.path, file.size, file.stamp) for file in files])).digest, [])
    size = sum(file.size for file in files)
    heavy = size > (_HEAVY_BYTES_TO_TOKENISE if recipe.tokenizer else _HEAVY_BYTES)
    job = Job(
        outputs,
        tasks,
        identity,
        seed,
        heavy=heavy,
        overwrite=overwrite,
        on_report=on_report,
        finish=finish,
        needs_records=True,
    )
    built = build(job, replace(workers, threads=_runs_on_threads(recipe, is_text, size, workers)))
    assert built is not None
    schema = next(filter(None, built.schemas.values()), None)
    return Converted({outputs[name].prefix: count for name, count in built.records.items()}, skipped, schema, counts)
