"""A listing as its manifests have it, before its format is known.

While a build commits, a prefix has some old files and some new, perhaps of two formats, and the rest of the new lie in
the build's folder. The listing is given the new files alone, under their final names. Each format then asks where they
are. Where all the files are TFRecords, `tfrecord.finding` does all of this.
"""

from __future__ import annotations

import posixpath
from contextlib import suppress
from dataclasses import replace

from .._errors import Error
from .._storage.backends import has_query
from .._storage.paths import Found, Listing, in_order
from .._storage.storage import File
from .._storage.threads import for_each_file
from .folders.contents import side_kind
from .manifest import ENDINGS, Manifest
from .request import Request, TokenOptions
from .tfrecord.finding import unfinished, wherever
from .written import belongs_to, files_at, formats_at, manifest_at, possible_prefixes


def as_committed(listing: Listing, request: Request, format_name: str | None) -> tuple[Listing, str | None]:
    """The listing to read, and its format if that was given or if only a manifest can tell it."""
    if format_name not in (None, *ENDINGS) or request.tokens != TokenOptions():
        return listing, format_name
    listing = listing.copy()
    for path, found in list(listing.found.items()):
        if has_query(path):
            continue
        if not (found.is_folder or found.is_glob or path in [file.path for file in found.files]):
            manifest = _sound_manifest(path, request)
            if manifest and _needs_new_files(manifest):
                listing.replace(path, Found(_new_files(path, manifest)))
                format_name = format_name or manifest.format
                continue
            if not found.files and (shards := _shards_with_endings(listing, path, manifest)):
                listing.replace(path, Found(shards))
                continue
        looks_below = not found.is_glob and all(map(side_kind, found.files))
        files, first_format = _with_new_files(listing.below(path) if looks_below else found.files, request)
        if files is not None and found.is_folder and not looks_below:  # Some formats list the subfolders too.
            looks_below = True
            files, _ = _with_new_files(listing.below(path), request)
        if files is not None:
            top = [file for file in files if not looks_below or posixpath.dirname(file.path) == path]
            listing.replace(path, found._replace(files=top), files if looks_below else None)
            format_name = format_name or first_format
    return listing, format_name


def _sound_manifest(prefix: str, request: Request) -> Manifest | None:
    with suppress(Error):  # The format reports it, which for `verify` is as one fault among others.
        return manifest_at(prefix, request)
    return None


def _needs_new_files(manifest: Manifest) -> bool:
    return manifest.moving is not None and formats_at(manifest) != {"tfrecord"}


def _new_files(prefix: str, manifest: Manifest) -> list[File]:
    moving = manifest.moving
    assert moving is not None
    folder = posixpath.dirname(prefix)
    return [replace(wherever(prefix, moving, name), path=posixpath.join(folder, name)) for name in moving.shards]


def _shards_with_endings(listing: Listing, prefix: str, manifest: Manifest | None) -> list[File]:
    """A listing finds only the shards that have none. Megatron's format finds a single pair by itself."""
    if manifest is None and listing.below(prefix):
        return []
    files = files_at(prefix, formats_at(manifest) if manifest else ENDINGS)
    return [file for file in files if posixpath.splitext(file.path)[0] != prefix]


def _with_new_files(files: list[File], request: Request) -> tuple[list[File] | None, str | None]:
    """None if no commit is under way. The format is that of the first data file, if that is a new one."""
    examples = {prefixes[0]: file for file in files if (prefixes := possible_prefixes(file.path))}
    prefixes = list(examples)
    manifests = for_each_file(
        "opening", list(examples.values()), lambda number: _sound_manifest(prefixes[number], request), light=True
    )
    formats: dict[str, str] = {}
    for prefix, manifest in zip(prefixes, manifests, strict=True):
        if manifest and _needs_new_files(manifest):
            beside = [file for file in files if posixpath.dirname(file.path) == posixpath.dirname(prefix)]
            name = posixpath.basename(prefix)
            own = {file.path for file in beside if belongs_to(file.name, name, formats_at(manifest))}
            new = _in_place_of(own, prefix, manifest)
            files = in_order([*(file for file in files if file.path not in own), *new])
            formats |= dict.fromkeys((file.path for file in new), manifest.format)
    if not formats:
        return None, None
    data = [file for file in files if file.path in formats or side_kind(file) is None]
    return files, formats.get(data[0].path)


def _in_place_of(chosen: set[str], prefix: str, manifest: Manifest) -> list[File]:
    """All the new files if all that lie there were chosen, and otherwise those with the chosen names."""
    new = _new_files(prefix, manifest)
    present = files_at(prefix, formats_at(manifest))
    if _shards_among(chosen) >= _shards_among({file.path for file in present}):
        return new
    if chosen <= {file.path for file in new}:
        return [file for file in new if file.path in chosen]
    raise unfinished(prefix)


def _shards_among(paths: set[str]) -> set[str]:
    """Either file of a pair stands for both."""
    return {path.removesuffix(".bin").removesuffix(".idx") for path in paths}
