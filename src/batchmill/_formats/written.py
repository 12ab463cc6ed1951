"""Finding the datasets that builds wrote, whatever their format."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable

from .._storage import storage
from .._storage.paths import in_order, prefix_of
from .._storage.storage import File
from .manifest import ENDINGS, Manifest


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


def files_at(prefix: str, formats: Iterable[str]) -> list[File]:
    files = storage.files_in(posixpath.dirname(prefix))
    name = storage.name_of(prefix)
    return in_order(file for file in files if belongs_to(file.name, name, formats))
