"""What `verify` finds, and how it goes through a format's files one at a time, so that no fault hides another."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from .._errors import Error
from .._sources.blocks import block_ranges, read_block
from .._sources.source import Source
from .._storage.paths import Found, Listing, missing_shards, prefix_of, shards_of
from .._storage.storage import File
from .._storage.threads import for_each_file
from .request import Request

Open = Callable[[Listing, Request], Source]


@dataclass(frozen=True)
class Fault:
    file: str
    record: int | None
    byte: int | None
    message: str


@dataclass(frozen=True)
class Verdict:
    """`records` are the sound ones. `checked` says what was looked at, and `unchecked` names what was not."""

    files: int
    records: int
    faults: list[Fault]
    checked: str = ""
    unchecked: list[str] = field(default_factory=list)


class FileToVerify(NamedTuple):
    """A file of a dataset, and how to open it alone."""

    file: File
    open: Callable[[], Source]


def files_of(source: Source) -> list[File]:
    """The user's own files behind a source."""
    files = [plain.file for file_set in source.file_sets() for plain in file_set.files]
    by_path = {file.path: file for file in files if file.stamp}
    return list(by_path.values())


def gaps_among(files: Iterable[File]) -> list[Fault]:
    """For each set of `-of-N` shards that these files belong to, if it is not all there."""
    prefixes = {prefix_of(file.path) for file in files if prefix_of(file.path) != file.path}
    return [Fault(prefix, None, None, gap) for prefix in sorted(prefixes) for gap in missing_shards(shards_of(prefix))]


def parts_of(files: Iterable[File], open_files: Open, request: Request) -> list[FileToVerify]:
    return [FileToVerify(file, partial(open_files, Listing.of({file.path: Found([file])}), request)) for file in files]


def unreadable(file: File, error: Error) -> FileToVerify:
    """Stands for the parts that a file should have listed."""

    def fail() -> Source:
        raise error

    return FileToVerify(file, fail)


def verify_parts(parts: Sequence[FileToVerify], request: Request, checked: str) -> Verdict:
    """Read every example. `checked` says what that shows in this format."""
    with warnings.catch_warnings(action="ignore"):  # They come once, when the parts are opened together.
        verdicts = for_each_file("verifying", [part.file for part in parts], lambda number: _read(parts[number]))
    faults = [fault for verdict in verdicts for fault in verdict.faults]
    faults += [Fault(path, None, None, message) for path, message in sorted(request.index_faults)]
    return Verdict(
        files=sum(verdict.files for verdict in verdicts),
        records=sum(verdict.records for verdict in verdicts),
        faults=list(dict.fromkeys(faults)),
        checked=checked,
        unchecked=["values that have no checksum, where a flipped bit cannot be seen"],
    )


def verify_each(files: Sequence[File], open_files: Open, request: Request, checked: str) -> Verdict:
    """For a format whose files stand alone."""
    verdict = verify_parts(parts_of(files, open_files, request), request, checked)
    verdict.faults.extend(gaps_among(files))
    return verdict


def _read(part: FileToVerify) -> Verdict:
    try:
        source = part.open()
    except Error as error:
        return Verdict(1, 0, [Fault(part.file.path, None, None, str(error))])
    sound = 0
    faults = []
    for examples in block_ranges(source, 0, len(source)):
        try:
            read_block(source, examples)
            sound += len(examples)
        except Error as error:
            faults.append(Fault(part.file.path, None, None, str(error)))
    return Verdict(max(1, len(files_of(source))), sound, faults)
