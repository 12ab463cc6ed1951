"""The commands that look inside stored files: `inspect`, `head` and `verify`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache
from itertools import islice
from typing import Annotated, Any

import numpy as np
import typer

from .._dataset import Dataset
from .._errors import Error
from .._formats.folders.account import Entry
from .._formats.spans.inspecting import summarise_source
from .._formats.stored import Stored
from .._formats.tfrecord.finding import find_dataset
from .._formats.tfrecord.indexing import NotExamplesError
from .._formats.tfrecord.opening import open_files
from .._formats.tfrecord.shard import Shard
from .._formats.tfrecord.source import TFRECORD, Records
from .._formats.tfrecord.stream import read_chunks
from .._formats.tfrecord.summary import FeatureSummary, summarise
from .._formats.verifying import Verdict, files_of
from .._sources.source import tokenizers_of
from .._storage.paths import Listing
from .._text import counted, some_of
from . import options, stored
from .groups import with_groups
from .learned import masked_labels, recorded_tokenizer
from .rendering import say, shortened, show_example, show_json, show_table


@with_groups
def inspect(
    *,
    files: options.Files,
    reading: stored.StoredOptions,
    as_json: options.Json = False,
) -> None:
    """Show what files hold.

    That is what each file in a folder is, and then their format, counts, each feature's kind, presence and lengths,
    and a features= snippet.
    """
    found = reading.find(files, is_looking=True, takes_all=True)
    account = found.account.entries
    if account and not as_json:  # It comes first, since it explains files that cannot be read together.
        _show_account(account)
    contents = _tfrecord_contents(found) if found.format is TFRECORD else _contents(found)
    features, metadata = contents["features"], contents["metadata"]
    if as_json:
        listed = {"features": list(map(asdict, features)), "account": list(map(asdict, account))}
        show_json({"format": found.format.name} | contents | listed)
        return
    kinds = (
        ", ".join(f"{count:,} {name}" for name, count in contents["compression"].items()) or f"{contents['files']:,}"
    )
    say(f"{contents['records']:,} records, {contents['bytes']:,} bytes. Files: {kinds}. Format: {found.format.name}.")
    for key, value in metadata.items():
        say(f"{key}: {value}")
    if features:
        _show_features(features)


def _show_account(entries: list[Entry]) -> None:
    """Files that are alike share a row."""
    groups: dict[tuple[str, ...], list[Entry]] = {}
    for entry in entries:
        what = entry.note or ("data" if entry.is_read else "data, not read" if entry.role == "data" else entry.role)
        groups.setdefault((what, ", ".join(entry.splits), ", ".join(entry.configs)), []).append(entry)
    start = len(os.path.commonprefix([entry.path for entry in entries]).rpartition("/")[0]) + 1  # noqa: RUF071
    rows = []
    for labels, group in sorted(groups.items(), key=lambda item: (item[1][0].role != "data", item[0])):
        names = some_of((entry.path[start:] for entry in group), most=2)
        rows.append((*labels, len(group), sum(entry.bytes for entry in group), names))
    show_table(["what", "split", "config", "files", "bytes", "names"], rows)
    say()


def _tfrecord_contents(found: Stored) -> dict[str, Any]:
    try:
        opened = open_files(found.listing, found.request)
        shards, records, features = opened.shards, sum(map(len, opened.indexes)), summarise(opened)
        metadata = {key: value for manifest in opened.manifests.values() for key, value in manifest.metadata.items()}
    except NotExamplesError as error:
        shards, features, metadata = (
            [Shard.of(file) for file in find_dataset(found.listing)[0]],
            [],
            {"note": str(error)},
        )
        records = sum(len(chunk.crcs) for shard in shards for chunk in read_chunks(shard.file))
    return {
        "files": len(shards),
        "bytes": sum(shard.file.size for shard in shards),
        "compression": Counter(shard.compression or "plain" for shard in shards),
        "records": records,
        "features": features,
        "metadata": metadata,
    }


def _contents(found: Stored) -> dict[str, Any]:
    source = found.open()
    files = files_of(source)
    return {
        "files": len(files),
        "bytes": sum(file.size for file in files),
        "compression": {},
        "records": len(source),
        "features": summarise_source(source),
        "metadata": next(({"tokenizer": name} for name in tokenizers_of(source)), {}),
    }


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


def _records(listing: Listing) -> Iterator[Any]:
    """Decoded one by one, so that the start of a huge or damaged file can be seen."""
    files, manifests = find_dataset(listing)
    for file in files:
        manifest = manifests.get(file.prefix)
        for payload in (payload for chunk in read_chunks(file) for payload in chunk.payloads()):
            try:
                yield Dataset._over(Records.of_payloads([payload], (manifest and manifest.schema) or {}))[0]
            except Error:
                yield payload


def _tokenizer_of(found: Stored) -> Any:
    manifests = find_dataset(found.listing)[1].values() if found.format is TFRECORD else ()
    return next((recorded_tokenizer(manifest.metadata.get("tokenizer")) for manifest in manifests), None)


@with_groups
def head(
    *,
    files: options.Files,
    count: Annotated[int, typer.Option("--count", "-n", min=0, help="How many records.")] = 3,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten long values.")] = False,
    reading: stored.StoredOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list of the records.")] = False,
) -> None:
    """Show the first records and, where labels are masked, the parts that are learned."""
    found = reading.find(files, is_looking=True).warned()
    records = (
        islice(_records(found.listing), count) if found.format is TFRECORD else Dataset._over(found.open())[:count]
    )
    if as_json:
        show_json([record if full else shortened(record) for record in records])
        return
    tokenizer = cache(lambda: _tokenizer_of(found))
    for number, record in enumerate(records):
        is_example = not isinstance(record, bytes)
        say(f"record {number:,}" + ("" if is_example else " (not an Example)"))
        show_example(record if is_example else {"bytes": record}, full)
        for name, runs in masked_labels(record).items() if is_example else ():
            for run in runs:
                learned = tokenizer().decode(run, skip_special_tokens=False) if tokenizer() else np.array(run)
                show_example({f"{name} learn": learned}, full)


@with_groups
def verify(
    *,
    files: options.Files,
    reading: stored.StoredOptions,
    as_json: options.Json = False,
) -> None:
    """List each damaged place, missing shard and stale index, and what could not be checked.

    Exit with 1 if there is any fault.
    """
    data = reading.find(files, is_looking=True, takes_all=True).warned()
    verdict = data.verify()
    if as_json:
        show_json(asdict(verdict))
    else:
        _show_verdict(verdict, can_salvage=data.format.has_checksums)
    raise typer.Exit(1 if verdict.faults else 0)


def _show_verdict(verdict: Verdict, can_salvage: bool) -> None:
    for fault in verdict.faults:
        say(fault.message)
    if verdict.faults:
        found = counted(len(verdict.faults), "fault")
        if can_salvage and any(fault.record is not None for fault in verdict.faults):
            found += '. "batchmill convert --on-error skip" saves the rest'
    elif verdict.unchecked:
        found = "no fault in what was checked"
    else:
        found = "no damage"
    say(f"{counted(verdict.records, 'sound record')} in {counted(verdict.files, 'file')}; {found}.")
    if verdict.unchecked:
        say(f"Checked: {verdict.checked}.")
    for what in verdict.unchecked:
        say(f"Not checked: {what}.")
