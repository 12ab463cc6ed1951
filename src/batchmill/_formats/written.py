"""The files that builds wrote, and what their manifests add to them: features, a tokenizer and digests.

TFRecords have their own ways, in `tfrecord.finding`, since each of their records has a checksum.
"""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from isal.isal_zlib import crc32

from .._errors import Error
from .._schema import Feature
from .._storage import storage
from .._storage.backends import has_query
from .._storage.listings import listing_once
from .._storage.paths import Listing, files_named_after, in_order, missing_shards, prefix_of
from .._storage.storage import File
from .._storage.threads import for_each_file
from .._threads import check_stop
from .manifest import ENDINGS, Digest, Manifest, manifest_path, read_manifest
from .request import Request
from .side_files import needed_file
from .tfrecord.finding import wherever
from .verifying import Fault, Verdict

_SUMMED_BYTES = 16 << 20


def formats_at(manifest: Manifest | None) -> set[str]:
    """Those whose files belong to the dataset at a prefix. A web.bin that we did not write is no part of "web"."""
    if manifest is None:
        return {"tfrecord"}
    return {"tfrecord", manifest.format, *manifest.former_formats}


def belongs_to(name: str, prefix_name: str, formats: Iterable[str]) -> bool:
    """Whether a file has a name that a build in one of these formats could give it."""
    for format_name in formats:
        for ending in filter(name.endswith, ENDINGS[format_name]):
            stem = name.removesuffix(ending)
            if prefix_of(stem) == prefix_name != stem:
                return True
            if format_name == "megatron" and stem == prefix_name:
                return True
    return False


def files_at(prefix: str, formats: Collection[str]) -> list[File]:
    files = files_named_after(prefix)
    if "megatron" in formats:  # A single pair has no number.
        files += [file for ending in ENDINGS["megatron"] if (file := storage.stat(prefix + ending))]
    name = storage.name_of(prefix)
    return in_order(file for file in dict.fromkeys(files) if belongs_to(file.name, name, formats))


def possible_prefixes(path: str) -> list[str]:
    """Those of the datasets that a build could have written this file for, the likeliest first."""
    stem, ending = posixpath.splitext(path)
    if not any(ending in endings for endings in ENDINGS.values()):
        stem = path
    prefixes = [prefix_of(stem)] if prefix_of(stem) != stem else []
    if ending in ENDINGS["megatron"] and not has_query(path):
        prefixes.append(stem)
    return prefixes


def manifest_at(prefix: str, request: Request) -> Manifest | None:
    if prefix not in request.manifests:
        request.manifests[prefix] = read_manifest(prefix)
    return request.manifests[prefix]


class Origin(NamedTuple):
    """The dataset that a file was written for."""

    prefix: str
    manifest: Manifest


def origin_of(path: str, request: Request) -> Origin | None:
    for prefix in possible_prefixes(path):
        manifest = manifest_at(prefix, request)
        if manifest and storage.name_of(path) in manifest.digests:
            return Origin(prefix, manifest)
    return None


def located(path: str, request: Request, listed: File | None = None) -> File:
    """The file that belongs at `path`, which during a commit may still lie in the build's folder."""
    origin = origin_of(path, request)
    name = storage.name_of(path)
    if origin and origin.manifest.moving:
        return wherever(origin.prefix, origin.manifest.moving, name)
    file = listed or needed_file(path)
    if origin and file.size != origin.manifest.digests[name].size:
        cause = f"it has {file.size:,} bytes, but had {origin.manifest.digests[name].size:,}"
        raise Error(_changed(path, origin, cause))
    return file


def _changed(path: str, origin: Origin, cause: str) -> str:
    advice = f"Restore it or, if it was replaced on purpose, delete {manifest_path(origin.prefix)}"
    return f"{path} is not as it was written: {cause}. {advice}."


def check_whole(listing: Listing, shards: Sequence[File], request: Request) -> None:
    """A dataset that is named by its prefix or folder must have all the shards in its manifest."""
    named = set(listing.paths)
    of_whole = []
    for file in shards:
        origin = origin_of(file.path, request)
        if origin and {origin.prefix, posixpath.dirname(origin.prefix)} & named:
            of_whole.append(file)
    if gaps := missing_shards(of_whole):
        raise Error(f"{gaps[0]} To read the rest, name them with a glob.")


@listing_once(anew=True)
def check_not_replaced(shards: Sequence[File], request: Request) -> None:
    """For the end of opening. A commit that began meanwhile may have left some shards old, and others new."""
    if request.indexes == "distrust":  # `verify` opens each file alone, and compares it with its digest.
        return
    manifests = dict(origin for file in shards if (origin := origin_of(file.path, request)))
    for prefix, manifest in manifests.items():
        if read_manifest(prefix) != manifest:
            raise Error(f"{prefix} was rewritten while it was being opened. Read it again.")


def _agreed(values: list[Any]) -> Any:
    return values[0] if values and all(value == values[0] for value in values) else None


def recorded_schema(shards: Sequence[File], request: Request) -> dict[str, Feature]:
    """It is empty unless all the files were written with the same."""
    origins = [origin_of(file.path, request) for file in shards]
    return _agreed([origin and origin.manifest.schema for origin in origins]) or {}


def recorded_names(shards: Sequence[File], request: Request) -> list[str]:
    """Those of the features, if all the files were written with the same, whatever their dtypes."""
    return _agreed([list(recorded_schema([file], request)) for file in shards]) or []


def recorded_tokenizer(shards: Sequence[File], request: Request) -> Any:
    """The description of the one that all the files were written with, or None."""
    origins = [origin_of(file.path, request) for file in shards]
    return _agreed([origin and origin.manifest.metadata.get("tokenizer") for origin in origins])


def tokenizer_name(shards: Sequence[File], request: Request) -> str | None:
    """That of the first file that records one."""
    recorded = (recorded_tokenizer([file], request) for file in shards)
    return next((str(each.get("name")) for each in recorded if isinstance(each, dict)), None)


def _digest_of(file: File) -> Digest:
    crc = 0
    for start in range(0, file.size, _SUMMED_BYTES):
        check_stop()
        crc = crc32(file.read(start, min(file.size, start + _SUMMED_BYTES)), crc)
    return Digest(file.size, crc)


def _digest_faults(shard: File, request: Request) -> list[Fault] | None:
    """None if the shard has no digests."""
    try:
        origin = origin_of(shard.path, request)
        if origin is None:
            return None
        faults = []
        for ending in ENDINGS[origin.manifest.format]:
            path = posixpath.splitext(shard.path)[0] + ending
            if _digest_of(located(path, request)) != origin.manifest.digests.get(storage.name_of(path)):
                faults.append(Fault(path, None, None, _changed(path, origin, "its checksum differs")))
    except Error as error:
        return [Fault(shard.path, None, None, str(error))]
    return faults


def with_digests_checked(verdict: Verdict, shards: Sequence[File], request: Request) -> Verdict:
    """Add to what reading the shards has shown. No record of a file that has changed counts as sound."""
    unread = {fault.file for fault in verdict.faults}
    read = [shard for shard in shards if shard.path not in unread]
    found = for_each_file("checking digests", read, lambda number: _digest_faults(read[number], request))
    if all(faults is None for faults in found):
        return verdict
    records = verdict.records
    for shard, faults in zip(read, found, strict=True):
        if faults and (origin := origin_of(shard.path, request)):
            records -= origin.manifest.records.get(shard.name, 0)
    return replace(
        verdict,
        records=records,
        faults=[*verdict.faults, *(fault for faults in found for fault in faults or ())],
        checked=f"{verdict.checked}, and the manifest's digests",
        unchecked=verdict.unchecked if None in found else [],
    )
