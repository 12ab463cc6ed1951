"""The commands that look inside stored files: `inspect`, `head` and `verify`."""

from __future__ import annotations

import os
from dataclasses import asdict
from functools import cache
from typing import Annotated

import numpy as np
import typer

from .._formats.folders.account import Entry
from .._formats.overview import FeatureSummary
from .._formats.verifying import Verdict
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
    overview = found.inspect()
    if as_json:
        fields = vars(overview) | {"features": list(map(asdict, overview.features))}
        show_json({"format": found.format.name, **fields, "account": list(map(asdict, account))})
        return
    kinds = ", ".join(f"{count:,} {name}" for name, count in overview.compression.items()) or f"{overview.files:,}"
    say(f"{overview.records:,} records, {overview.bytes:,} bytes. Files: {kinds}. Format: {found.format.name}.")
    for key, value in overview.metadata.items():
        say(f"{key}: {value}")
    if overview.features:
        _show_features(overview.features)


def _show_account(entries: list[Entry]) -> None:
    """Files that are alike share a row."""
    groups: dict[tuple[str, ...], list[Entry]] = {}
    for entry in entries:
        groups.setdefault((_what(entry), ", ".join(entry.splits), ", ".join(entry.configs)), []).append(entry)
    start = len(os.path.commonprefix([entry.path for entry in entries]).rpartition("/")[0]) + 1  # noqa: RUF071
    rows = []
    for labels, group in sorted(groups.items(), key=lambda item: (item[1][0].role != "data", item[0])):
        names = some_of((entry.path[start:] for entry in group), most=2)
        rows.append((*labels, len(group), sum(entry.bytes for entry in group), names))
    show_table(["what", "split", "config", "files", "bytes", "names"], rows)
    say()


def _what(entry: Entry) -> str:
    if entry.note:
        return entry.note
    if entry.is_read:
        return "data"
    if entry.role == "data":
        return "data, not read"
    return entry.role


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
    records = found.head(count)
    if as_json:
        show_json([record if full else shortened(record) for record in records])
        return
    tokenizer = cache(lambda: recorded_tokenizer(found.format.recorded_tokenizer(found.listing)))
    for number, record in enumerate(records):
        if isinstance(record, bytes):
            say(f"record {number:,} (not an Example)")
            show_example({"bytes": record}, full)
            continue
        say(f"record {number:,}")
        show_example(record, full)
        for name, runs in masked_labels(record).items():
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
        _show_verdict(verdict, can_salvage=data.format.can_salvage)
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
