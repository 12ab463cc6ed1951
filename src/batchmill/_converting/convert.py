"""Choosing a reader for the inputs, and running the conversion on the build engine."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from .._building.engine import build
from .._building.identity import Identity, identify
from .._building.job import Job, Output, Summary, Task
from .._building.workers import Workers
from .._errors import Error, one_of
from .._records import storage
from .._records.manifest import find_dataset, read_manifest
from .._records.opening import open_files
from .._records.paths import COMPANIONS, expand, in_order, located, prefix_of
from .._records.storage import File
from .._schema import Feature
from .._sources.records import Records
from .delimited import delimited_pieces
from .lines import aligned_pieces, jsonl_pieces, text_pieces
from .parquet import parquet_pieces
from .rows import Piece, Reading
from .tasks import ConvertExamples, ConvertPiece, CopyRecords, Recipe

_READERS: dict[str, Callable[[list[File], Reading], Iterator[Piece]]] = {
    "jsonl": jsonl_pieces,
    "csv": delimited_pieces,
    "tsv": partial(delimited_pieces, is_tsv=True),
    "parquet": parquet_pieces,
    "text": text_pieces,
    "aligned": aligned_pieces,
}
_EXTENSIONS = {
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "jsonl",
    "csv": "csv",
    "tsv": "tsv",
    "parquet": "parquet",
    "txt": "text",
}
_HEAVY_BYTES = 32 << 20
_TASK_EXAMPLES = 1 << 18


@dataclass(frozen=True)
class Converted:
    records: dict[str, int]  # by prefix
    skipped: list[str]
    schema: dict[str, Feature] | None


def _files(path: str, kind: str | None) -> list[File]:
    """A folder's .txt and .json files are passed over beside TFRecords, but anywhere else they are data."""
    if kind == "tfrecord" or storage.stat(path) or re.search(r"[*?[]", path):
        return expand(path)
    files = [file for file in storage.files_in(path) if file.name[0] not in "._" and not file.name.endswith(".md")]
    formats = {_format(file) for file in files if not file.name.endswith(COMPANIONS)}
    return expand(path) if not files or (kind is None and formats == {"tfrecord"}) else in_order(files)


def _format(file: File) -> str:
    name = re.sub(r"\.(gz|bz2|xz|zst)$", "", file.name.lower())
    return _EXTENSIONS.get(name.rpartition(".")[2], "tfrecord")


def _recorded_tokenizer(files: list[File]) -> object:
    """The tokenizer that the inputs were made with, if they are datasets that agree on one."""
    manifests = map(read_manifest, {prefix_of(file.path) for file in files})
    first, *others = (manifest and manifest.metadata.get("tokenizer") for manifest in manifests)
    return first if all(other == first for other in others) else None


def _record_tasks(paths: list[str], recipe: Recipe, skipped: list[str]) -> Iterable[Task]:
    """Records are copied as they are unless something is to be done to their features."""
    reading, salvage = recipe.reading, recipe.max_errors is not None
    if not (reading.columns or reading.types or recipe.renames or recipe.tokenizer or len(recipe.splitter.names) > 1):
        files, manifests = find_dataset(paths)
        known = [manifests.get(prefix_of(file.path)) for file in files]
        typed = all(manifest and manifest.schema for manifest in known)
        return [
            CopyRecords(
                file,
                recipe.splitter.names[0],
                m.schema if m and typed else None,
                m.records.get(file.name, 0) if m else 0,
                salvage,
            )
            for file, m in zip(files, known, strict=True)
        ]
    opened = open_files(paths, salvage=salvage, stage=False)
    skipped += (
        loss.describe(s.file.path) for s, i in zip(opened.shards, opened.indexes, strict=True) for loss in i.losses
    )
    stored = Records.of(opened, {}, reading.columns or None).schema
    for name in reading.types:
        one_of("column", name, stored)
    declared = {
        n: Feature(t, () if t == "str" and n not in opened.schema else stored[n].shape)
        for n, t in reading.types.items()
    }
    dataset = Records.of(opened, declared, reading.columns or None)
    starts = range(0, len(dataset), _TASK_EXAMPLES)
    return [ConvertExamples(recipe, dataset, start, min(len(dataset), start + _TASK_EXAMPLES)) for start in starts]


def convert(
    inputs: list[str], kind: str | None, recipe: Recipe, output: Output, seed: int, overwrite: bool, workers: Workers
) -> Converted:
    """With several splits, each is written to `PREFIX-SPLIT`."""
    paths = located(inputs)
    files = list({file.path: file for path in paths for file in _files(path, kind)}.values())
    if kind is None and len(kinds := {_format(file): file.path for file in files}) > 1:
        raise Error(
            f"The inputs are of different formats: {', '.join(kinds.values())}. Convert them apart, or pass --format."
        )
    kind = kind or _format(files[0])
    one_of("format", kind, [*_READERS, "tfrecord"])
    names = recipe.splitter.names
    tokenizer = recipe.tokenizer.identity() if recipe.tokenizer else _recorded_tokenizer(files)
    output = replace(output, metadata={"tokenizer": tokenizer} if tokenizer else {})
    outputs = {name: replace(output, prefix=f"{output.prefix}-{name}") if len(names) > 1 else output for name in names}
    replaced = {os.path.realpath(file.path) for each in outputs.values() for file in each.existing()}
    for file in (file for file in files if os.path.realpath(file.path) in replaced):
        raise Error(f"The output would replace the input {file.path}. Choose another --out.")

    skipped: list[str] = []
    if kind == "aligned" and recipe.tokenizer and not recipe.tokenized:
        recipe = replace(recipe, tokenized=recipe.reading.columns or recipe.reading.names or ["inputs", "targets"])
    if kind == "tfrecord":
        tasks = _record_tasks(paths, recipe, skipped)
    else:
        tasks = (ConvertPiece(recipe, piece) for piece in _READERS[kind](files, recipe.reading))
    before = len(skipped)

    def on_report(report: list[str]) -> None:
        skipped.extend(report)
        if len(skipped) > (recipe.max_errors or 0):
            raise Error(f"More than --max-errors {recipe.max_errors} rows are bad. One of them: {skipped[0]}")

    def finish(reports: list[list[str]]) -> Summary:
        on_report([])
        skipped[before:] = [line for report in reports for line in report]
        return Summary({"skipped": len(skipped)})

    identity = Identity(identify((kind, recipe, files)).digest, [])
    heavy = sum(file.size for file in files) > _HEAVY_BYTES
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
    # A Hugging Face tokenizer uses all cores without the GIL, so more processes would only each load it again.
    built = build(
        job, replace(workers, threads=kind == "tfrecord" or bool(recipe.tokenizer and recipe.tokenizer.definition))
    )
    assert built is not None
    schema = next(filter(None, built.schemas.values()), None)
    return Converted({outputs[name].prefix: count for name, count in built.records.items()}, skipped, schema)
