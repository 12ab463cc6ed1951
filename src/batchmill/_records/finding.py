"""From a user's paths to a dataset's files and manifests."""

from __future__ import annotations

import posixpath
import warnings

from .._errors import Error
from .._files.storage import File
from .manifest import Manifest, read_manifest
from .paths import Paths, expand, located, missing_shards, prefix_of
from .stream import RecordFile


def finished_manifests(prefixes: set[str]) -> dict[str, Manifest]:
    """The manifests of those datasets that have one. One that is still being built is an error."""
    manifests = {prefix: manifest for prefix in sorted(prefixes) if (manifest := read_manifest(prefix))}
    for prefix, manifest in manifests.items():
        if not manifest.complete:
            raise Error(f"{prefix} is unfinished: its build is running or was interrupted. Run it again.")
    return manifests


def with_promises(files: list[File], manifests: dict[str, Manifest]) -> list[RecordFile]:
    def promised(file: File) -> int | None:
        manifest = manifests.get(prefix_of(file.path))
        return manifest.records.get(file.name) if manifest else None

    return [RecordFile(file.path, file.size, file.stamp, promised(file)) for file in files]


def find_dataset(paths: Paths, salvage: bool = False) -> tuple[list[RecordFile], dict[str, Manifest]]:
    """The files, and their manifests by prefix.

    A dataset named by its prefix or folder must have all the shards in its manifest, unless it is to be salvaged.
    Other gaps get a warning, unless each file was chosen by name.
    """
    files = expand(names := located(paths))
    manifests = finished_manifests({prefix_of(file.path) for file in files})
    whole = {prefix for prefix in manifests if prefix in names or posixpath.dirname(prefix) in names}
    if not salvage and (gaps := missing_shards(file for file in files if prefix_of(file.path) in whole)):
        raise Error(f'{gaps[0]} To read the rest, name them with a glob, or pass on_corrupt="skip".')
    if {file.path for file in files} != set(names):
        for gap in missing_shards(files):
            warnings.warn(gap, stacklevel=4)
    return with_promises(files, manifests), manifests
