"""The files in a folder, as inputs for a pipeline."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .._errors import Error
from .._storage import storage
from .._storage.paths import SIDE_FOLDER
from .._storage.storage import PathLike


class FileBytes(bytes):
    """A file's bytes, which remember its `path` so that reports can name it."""

    path: PathLike


def file_iterator(
    root: PathLike, extension: str | Sequence[str] | None = None, *, recurse: bool = True, paths: bool = False
) -> Iterator[Any]:
    """Yield each file under a folder, in sorted order. Links are followed, but no file comes twice.

    Args:
        root: The folder.
        extension: Only files with this one, or one of these. Case is ignored, and the dot is optional.
        recurse: Look in folders inside it too.
        paths: Yield each file's `Path`, and not its bytes.

    >>> _ = Path("song.MID").write_bytes(b"MThd")
    >>> list(file_iterator(".", "mid"))
    [b'MThd']
    """
    extensions = [extension] if isinstance(extension, str) else list(extension or ())
    if extension is not None and not (extensions and all(each.strip(".") for each in extensions)):
        raise Error("The extension is empty. Pass None for all files.")
    if not os.path.isdir(root):
        raise Error(f"{os.fspath(root)} is not a folder.")
    endings = tuple("." + each.removeprefix(".").lower() for each in extensions) or ("",)
    found = (path for path in _walk(Path(root), recurse, set()) if path.name.lower().endswith(endings))
    unique = _once(found)
    return unique if paths else map(contents_of, unique)


def _walk(folder: Path, recurse: bool, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.is_file():
            yield path
        elif recurse and path.is_dir() and path.name != SIDE_FOLDER and path.resolve() not in visited:
            yield from _walk(path, recurse, visited)


def _once(paths: Iterator[Path]) -> Iterator[Path]:
    seen = set()
    for path in paths:
        if (real := path.resolve()) not in seen:
            seen.add(real)
            yield path


def contents_of(path: PathLike) -> FileBytes:
    if (data := storage.read_if_present(storage.locate(path))) is None:
        raise Error(f"{path} is gone.")
    contents = FileBytes(data)
    contents.path = path
    return contents
