"""The small files that describe a folder. They are data too, so nothing in them is trusted."""

from __future__ import annotations

import contextlib
import json
import posixpath
from collections.abc import Iterator
from typing import Any

from .._errors import Error
from .._storage import storage
from .._storage.paths import Listing
from .._storage.storage import File

_MOST_BYTES = 1 << 30


def read_json(file: File) -> Any:
    if file.size > _MOST_BYTES:
        raise Error(f"{file.path} has {file.size:,} bytes; the limit is {_MOST_BYTES:,}.")
    with making_sense_of(file.path):
        return json.loads(file.read(0, file.size))


@contextlib.contextmanager
def making_sense_of(path: str) -> Iterator[None]:
    """Inside this, a key that is missing or a value of the wrong type is the file's fault."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise Error(f"{path} is damaged, or of a layout that is not known: {cause}.") from None


def needed_file(path: str) -> File:
    if (file := storage.stat(path)) is None:
        raise Error(f"{path} is missing.")
    return file


def named_inside(folder: str, name: object, named_by: str) -> str:
    """The path of a file that a side file names."""
    parts = name.split("/") if isinstance(name, str) else [""]
    if any(part in ("", ".", "..") or "\0" in part or "::" in part for part in parts):
        raise Error(f"{named_by} names {name!r}, which is not a file inside its folder.")
    return posixpath.join(folder, *parts)


def side_file(listing: Listing, path: str, name: str) -> File | None:
    """The file of that name in the folder `path`, or `path` itself if it names that file."""
    own = (file for file in listing.found[path].files if file.name == name)
    return next((file for file in own if path in (file.path, posixpath.dirname(file.path))), None)


def mentions(file: File | None, word: bytes) -> bool:
    """Whether a side file with a common name is of our kind, by its first page."""
    return file is not None and word in file.read(0, min(file.size, 4096))
