"""The commands that look inside any TFRecord file: `inspect`, `head` and `verify`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import Annotated, Any

import numpy as np
import typer

from .._errors import Error
from .._records.fields import KIND_NAMES, Catalogue
from .._records.indexing import NotExamplesError
from .._records.manifest import find_dataset
from .._records.opening import Opened, open_files
from .._records.paths import prefix_of
from .._records.shard import Shard
from .._records.stream import read_chunks
from .._records.verifying import verify as find_faults
from .._schema import Feature
from .._sources.records import Records
from . import options
from .rendering import say, shortened, show_example, show_json, show_table


def _features(opened: Opened) -> Iterator[dict[str, Any]]:
    catalogue = Catalogue(opened.indexes, "record {:,}".format)
    for name, (key, is_widths) in catalogue.names.items():
        stored = [index.features[key] for index in opened.indexes if key in index.features]
        if is_widths:
            continue
        kinds = sorted({KIND_NAMES.get(kind, "mixed") for each in stored for kind in each.kinds})
        lengths = np.sort(catalogue.per_record(key, sizes=key.is_list))
        try:
            feature = opened.schema.get(name) or catalogue.field(name).feature
        except Error:  # Its kinds differ, as the table shows.
            feature = None
        if feature and name not in opened.schema and not key.is_list and lengths[0] == lengths[-1] > 0:
            feature = Feature(feature.dtype, () if lengths[0] == 1 else (int(lengths[0]),))
        yield {
            "name": name,
            "kind": " and ".join(kinds or ["empty"]) + " list" * key.is_list,
            "present": sum(each.present for each in stored),
            "lengths": {
                label: int(lengths[(len(lengths) - 1) * at // 100])
                for label, at in (("min", 0), ("median", 50), ("p99", 99), ("max", 100))
            },
            "feature": feature and repr(feature),
        }


def inspect(files: options.Files, as_json: options.Json = False) -> None:
    """Show compression, counts, each feature's kind, presence and lengths, and a features= snippet."""
    try:
        opened = open_files(files, stage=False)
        shards, records, features = opened.shards, sum(map(len, opened.indexes)), list(_features(opened))
        metadata = {key: value for manifest in opened.manifests.values() for key, value in manifest.metadata.items()}
    except NotExamplesError as error:
        shards, features, metadata = [Shard.of(file) for file in find_dataset(files)[0]], [], {"note": str(error)}
        records = sum(len(chunk.crcs) for shard in shards for chunk in read_chunks(shard.file))
    compression, size = (
        Counter(shard.compression or "plain" for shard in shards),
        sum(shard.file.size for shard in shards),
    )
    if as_json:
        summary = {"files": len(shards), "bytes": size, "compression": compression, "records": records}
        return show_json(summary | {"features": features, "metadata": metadata})
    say(f"{records:,} records, {size:,} bytes. Files: {', '.join(f'{n:,} {name}' for name, n in compression.items())}.")
    for key, value in metadata.items():
        say(f"{key}: {value}")
    if features:
        say()
        rows = [(f["name"], f["kind"], f["present"], *f["lengths"].values()) for f in features]
        show_table(["feature", "kind", "present in", "min", "median", "99%", "max"], rows)
        say()
        for line in ("features={", *(f"    {f['name']!r}: bm.{f['feature']}," for f in features if f["feature"]), "}"):
            say(line)
    return None


def _records(paths: list[str]) -> Iterator[Any]:
    """Decoded one by one, so that the start of a huge or damaged file can be seen."""
    files, manifests = find_dataset(paths)
    for file in files:
        manifest = manifests.get(prefix_of(file.path))
        for payload in (payload for chunk in read_chunks(file) for payload in chunk.payloads()):
            try:
                yield Records.of_payloads([payload], (manifest and manifest.schema) or {})[0]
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
        return show_json([record if full else shortened(record) for record in records])
    for number, record in enumerate(records):
        say(f"record {number:,}" + " (not an Example)" * isinstance(record, bytes))
        show_example({"bytes": record} if isinstance(record, bytes) else record, full)
    return None


def verify(files: options.Files, as_json: options.Json = False) -> None:
    """Read every byte, and list each damaged place and missing shard. Exit with 1 if there is any."""
    verdict = find_faults(files)
    if as_json:
        show_json(asdict(verdict))
    else:
        for fault in verdict.faults:
            say(fault.message)
        found = (
            f'{len(verdict.faults):,} faults. "batchmill convert --on-error skip" saves the rest'
            if verdict.faults
            else "no damage"
        )
        say(f"{verdict.records:,} sound records in {verdict.files:,} files; {found}.")
    raise typer.Exit(1 if verdict.faults else 0)
