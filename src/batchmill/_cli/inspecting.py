"""The commands that look inside any TFRecord file: `inspect`, `head` and `verify`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import Annotated, Any

import typer

from .._dataset import Dataset
from .._errors import Error
from .._formats.tfrecord.finding import find_dataset
from .._formats.tfrecord.indexing import NotExamplesError
from .._formats.tfrecord.opening import open_files
from .._formats.tfrecord.shard import Shard
from .._formats.tfrecord.source import Records
from .._formats.tfrecord.stream import read_chunks
from .._formats.tfrecord.summary import FeatureSummary, summarise
from .._formats.tfrecord.verifying import verify as find_faults
from .._storage.paths import Listing
from .._text import counted
from . import options
from .rendering import say, shortened, show_example, show_json, show_table


def inspect(files: options.Files, as_json: options.Json = False) -> None:
    """Show what TFRecord files hold.

    That is compression, counts, each feature's kind, presence and lengths, and a features= snippet.
    """
    try:
        opened = open_files(Listing(files), stage=False)
        shards, records, features = opened.shards, sum(map(len, opened.indexes)), summarise(opened)
        metadata = {key: value for manifest in opened.manifests.values() for key, value in manifest.metadata.items()}
    except NotExamplesError as error:
        shards, features, metadata = (
            [Shard.of(file) for file in find_dataset(Listing(files))[0]],
            [],
            {"note": str(error)},
        )
        records = sum(len(chunk.crcs) for shard in shards for chunk in read_chunks(shard.file))
    compression = Counter(shard.compression or "plain" for shard in shards)
    size = sum(shard.file.size for shard in shards)
    if as_json:
        summary = {"files": len(shards), "bytes": size, "compression": compression, "records": records}
        show_json(summary | {"features": list(map(asdict, features)), "metadata": metadata})
        return
    say(f"{records:,} records, {size:,} bytes. Files: {', '.join(f'{n:,} {name}' for name, n in compression.items())}.")
    for key, value in metadata.items():
        say(f"{key}: {value}")
    if features:
        _show_features(features)


def _show_features(features: list[FeatureSummary]) -> None:
    say()
    rows = [(each.name, each.kind, each.present, *each.lengths.values()) for each in features]
    show_table(["feature", "kind", "present in", "min", "median", "99%", "max"], rows)
    say()
    say("features={")
    for each in features:
        if each.feature:
            say(f"    {each.name!r}: bm.{each.feature},")
    say("}")


def _records(paths: list[str]) -> Iterator[Any]:
    """Decoded one by one, so that the start of a huge or damaged file can be seen."""
    files, manifests = find_dataset(Listing(paths))
    for file in files:
        manifest = manifests.get(file.prefix)
        for payload in (payload for chunk in read_chunks(file) for payload in chunk.payloads()):
            try:
                yield Dataset._over(Records.of_payloads([payload], (manifest and manifest.schema) or {}))[0]
            except Error:
                yield payload


def head(
    files: options.Files,
    count: Annotated[int, typer.Option("--count", "-n", min=0, help="How many records.")] = 3,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten long values.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list of the records.")] = False,
) -> None:
    """Show the first records."""
    records = islice(_records(files), count)
    if as_json:
        show_json([record if full else shortened(record) for record in records])
        return
    for number, record in enumerate(records):
        is_example = not isinstance(record, bytes)
        say(f"record {number:,}" + ("" if is_example else " (not an Example)"))
        show_example(record if is_example else {"bytes": record}, full)


def verify(files: options.Files, as_json: options.Json = False) -> None:
    """Read every byte, and list each damaged place and missing shard. Exit with 1 if there is any."""
    verdict = find_faults(Listing(files))
    if as_json:
        show_json(asdict(verdict))
    else:
        for fault in verdict.faults:
            say(fault.message)
        advice = '"batchmill convert --on-error skip" saves the rest'
        found = f"{counted(len(verdict.faults), 'fault')}. {advice}" if verdict.faults else "no damage"
        say(f"{counted(verdict.records, 'sound record')} in {counted(verdict.files, 'file')}; {found}.")
    raise typer.Exit(1 if verdict.faults else 0)
