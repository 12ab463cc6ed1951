"""From a user's paths to a dataset's files and manifests."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Mapping

from ..._errors import Error, warn
from ..._storage import storage
from ..._storage.listings import listing_once
from ..._storage.paths import Listing, missing_shards, prefix_of, shards_of
from ..._storage.storage import File
from ..manifest import Manifest, Moving, read_manifest
from .shard import file_id_of
from .stream import RecordFile


def unfinished(prefix: str) -> Error:
    return Error(f"{prefix} is unfinished: its build is running or was interrupted. Run it again.")


def manifests_of(prefixes: set[str], known: Mapping[str, Manifest | None]) -> dict[str, Manifest]:
    """The manifests of those datasets that have one. Those that are `known` are not fetched again."""
    found = {prefix: known[prefix] if prefix in known else read_manifest(prefix) for prefix in sorted(prefixes)}
    return {prefix: manifest for prefix, manifest in found.items() if manifest}


def with_promise(file: File, prefix: str, manifest: Manifest | None, name: str | None = None) -> RecordFile:
    """`name` is the shard's in the manifest, if the file has another."""
    promised = manifest.records.get(name or file.name) if manifest else None
    return RecordFile(file.path, file.size, file.stamp, promised, prefix, access=file.access, version=file.version)


def find_dataset(
    listing: Listing, salvage: bool = False, known: Mapping[str, Manifest | None] | None = None
) -> tuple[list[RecordFile], dict[str, Manifest]]:
    """The files, and their manifests by prefix.

    A dataset named by its prefix or folder must have all the shards in its manifest, unless it is to be salvaged.
    Other gaps get a warning, unless each file was chosen by name.
    """
    files = listing.files()
    names = set(listing.paths)
    manifests = manifests_of({prefix_of(file.path) for file in files}, known or {})
    replaced = _with_moving_shards(files, manifests)
    settled = [file for file in files if file.path not in replaced]
    whole = {prefix for prefix in manifests if prefix in names or posixpath.dirname(prefix) in names}
    if not salvage and (gaps := missing_shards(file for file in settled if prefix_of(file.path) in whole)):
        raise Error(f'{gaps[0]} To read the rest, name them with a glob, or pass on_corrupt="skip".')
    if {file.path for file in files} != names:
        for gap in missing_shards(settled):
            warn(gap, stacklevel=4)
    found = []
    for file in files:
        prefix = prefix_of(file.path)
        found += replaced.get(file.path, [with_promise(file, prefix, manifests.get(prefix))])
    return list({file.path: file for file in found}.values()), manifests


def _with_moving_shards(files: list[File], manifests: dict[str, Manifest]) -> dict[str, list[RecordFile]]:
    """What to read in place of each file whose dataset is in the middle of a commit: it may be an old shard."""
    chosen: dict[str, list[File]] = defaultdict(list)
    for file in files:
        if (manifest := manifests.get(prefix := prefix_of(file.path))) and not manifest.complete:
            chosen[prefix].append(file)
    replaced: dict[str, list[RecordFile]] = {}
    for prefix, own in chosen.items():
        manifest = manifests[prefix]
        if (moving := manifest.moving) is None or manifest.format != "tfrecord":
            raise unfinished(prefix)
        new = {name: with_promise(wherever(prefix, moving, name), prefix, manifest, name) for name in moving.shards}
        if {file.path for file in own} >= {file.path for file in shards_of(prefix)}:
            replaced |= {file.path: [] for file in own} | {own[0].path: list(new.values())}
        elif all(file.name in new for file in own):
            replaced |= {file.path: [new[file.name]] for file in own}
        else:
            raise unfinished(prefix)
    return replaced


@listing_once(anew=True)
def wherever(prefix: str, moving: Moving, name: str) -> File:
    """A new shard, whether it has been moved yet or not."""
    unmoved, file_id = moving.shards[name]
    for path in (f"{moving.folder_beside(prefix)}/{unmoved}", posixpath.join(posixpath.dirname(prefix), name)):
        if (file := storage.stat(path)) and file_id_of(file) == file_id:
            return file
    raise unfinished(prefix)
