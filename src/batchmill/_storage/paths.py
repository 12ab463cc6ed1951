"""The names of shards and their side files, and the files that a user's path stands for."""

from __future__ import annotations

import contextlib
import glob
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from .._errors import Error
from .._text import some_of
from . import storage
from .backends import DeniedError, has_query, is_remote, without_query
from .braces import expand_braces
from .listings import listing_once
from .storage import File, PathLike

Paths: TypeAlias = PathLike | Iterable[PathLike]

SIDE_FOLDER = "_batchmill"
_SHARD = re.compile(r"(?P<name>.*)-(?P<number>\d{5,9})-of-(?P<count>\d{5,9})(?P<suffix>(?:\.[^/]*)?)", re.DOTALL)
# What lies beside records in a published folder. A glob or a full name still reads these.
COMPANIONS = (".json", ".txt", ".md", ".yaml", ".yml", ".idx", ".index", ".crc", ".pbtxt", ".py", "LICENSE")


def shard_path(prefix: str, number: int, count: int) -> str:
    """A prefix such as "train-.tfr" gives its shards that extension."""
    match = re.fullmatch(r"(.*)-(\.[^/]*)", prefix, re.DOTALL)
    name, suffix = match.groups() if match else (prefix, "")
    return f"{name}-{number:05d}-of-{count:05d}{suffix}"


def prefix_of(path: str) -> str:
    """The dataset that a file belongs to: its path without the shard number."""
    if has_query(path) or not (match := _SHARD.fullmatch(path)):
        return path
    return f"{match['name']}-{match['suffix']}" if match["suffix"] else match["name"]


def side_path(path: str, ending: str) -> str:
    folder, name = posixpath.split(path)
    return posixpath.join(folder, SIDE_FOLDER, name + ending)


def read_side_file(path: str, ending: str, as_listed: bool = False) -> bytes | None:
    """None if there is none, or none that can be reached: a signed URL grants only the one file."""
    if has_query(path):
        return None
    try:
        return storage.read_if_present(side_path(path, ending), as_listed)
    except DeniedError:
        return None


def shards_of(prefix: str) -> list[File]:
    if has_query(prefix):
        return []
    name = storage.name_of(prefix)
    return in_order(file for file in files_named_after(prefix) if prefix_of(file.name) == name != file.name)


def files_named_after(prefix: str) -> list[File]:
    """Those whose names begin as its shards' do."""
    start = storage.name_of(prefix).partition("-.")[0] + "-"
    return storage.files_starting_with(posixpath.dirname(prefix), start)


def in_order(files: Iterable[File]) -> list[File]:
    """Sorted with numbers as numbers, so that train-2 comes before train-10."""

    def key(file: File) -> tuple[list[int | str], str]:
        parts = re.split(r"([0-9]+)", file.path)
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], file.path

    return sorted(files, key=key)


def as_pattern(path: str) -> str | None:
    """The path as a glob, if it has wildcards. Those in the name of a local folder that exists are plain text."""
    folder = "" if is_remote(path) else path
    while folder and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    rest = without_query(path)[len(folder) :]
    return glob.escape(folder) + rest if re.search(r"[*?[]", rest) else None


def _is_aside(file: File) -> bool:
    return (
        file.name.startswith(".")
        or re.search(rf"/{SIDE_FOLDER}/([^/]*|[^/]*\.build/.*|tables/.*)$", file.path) is not None
    )


class Found(NamedTuple):
    """The files that one path names. For a folder, they are those directly in it, companions included."""

    files: list[File]
    is_folder: bool = False
    is_glob: bool = False


def _find(path: str) -> Found:
    pattern = as_pattern(path)
    if not (pattern and is_remote(path) and "*" in path) and (file := storage.stat(path)):
        return Found([file])
    if pattern and (files := storage.glob(pattern)):
        return Found(in_order(file for file in files if not _is_aside(file)), is_glob=True)
    files = in_order(file for file in storage.files_in(path) if not is_hidden(file.name))
    return Found(files, is_folder=True) if files else Found(shards_of(path))


def is_hidden(name: str) -> bool:
    return name.startswith((".", "_"))


def root_of(path: str) -> str:
    """The folder in which a glob's wildcards begin, or the path itself if it has none."""
    if as_pattern(path) is None:
        return path
    root = path
    while as_pattern(root) is not None:
        root = posixpath.dirname(root)
    return root


def files_below(folder: str) -> list[File]:
    """The files in a folder, or in those that a glob matches, and in all their folders that are not hidden."""
    pattern = as_pattern(folder) or (folder if is_remote(folder) else glob.escape(folder))
    start = len(root_of(folder))
    files = storage.glob(f"{pattern}/**")
    return in_order(file for file in files if not any(map(is_hidden, file.path[start:].split("/"))))


class Listing:
    """What a user's paths stand for: files, folders, globs, brace patterns, and prefixes. Each is listed once."""

    @listing_once()
    def __init__(self, paths: Paths) -> None:
        given = [paths] if isinstance(paths, (str, os.PathLike)) or not isinstance(paths, Iterable) else list(paths)
        if not given:
            raise Error("No paths were given.")
        self.found: dict[str, Found] = {}
        for path in map(storage.locate, given):
            found = _find(path)
            spellings = [path] if found.files else expand_braces(path)
            for each in spellings:
                self.found[each] = found if each == path else _find(each)
        self._below: dict[str, list[File]] = {}

    @staticmethod
    def of(found: dict[str, Found]) -> Listing:
        """Of what has been found already."""
        listing = Listing.__new__(Listing)
        listing.found = found
        listing._below = {}
        return listing

    def copy(self) -> Listing:
        listing = Listing.of(dict(self.found))
        listing._below = dict(self._below)
        return listing

    def replace(self, path: str, found: Found, below: list[File] | None = None) -> None:
        """Have one path stand for other files, and perhaps have others `below` it."""
        self.found[path] = found
        self._below.pop(path, None)
        if below is not None:
            self._below[path] = below

    @property
    def paths(self) -> list[str]:
        return list(self.found)

    def below(self, path: str) -> list[File]:
        """All the files in and below one of its folders."""
        own_files = self.found[path].files
        if path in (file.path for file in own_files):  # It names a file, and the user may have no right to list.
            return own_files
        if path not in self._below:
            has_folders = as_pattern(path) is not None or (not has_query(path) and storage.folders_in(path))
            self._below[path] = files_below(path) if has_folders else own_files
        return self._below[path]

    def in_folders(self) -> list[File]:
        return [file for found in self.found.values() if found.is_folder for file in found.files]

    def files(self) -> list[File]:
        """Each file once."""
        chosen: dict[str, File] = {}
        for path, found in self.found.items():
            files = found.files
            if found.is_folder and not files:
                files = shards_of(path)
            if not files:
                raise no_files(path)
            chosen.update((file.path, file) for file in files)
        return list(chosen.values())


def no_files(path: str) -> Error:
    """For a path that stands for no data. It names what the user may have meant."""
    message = f"No files match {path}."
    if as_pattern(path) is not None or has_query(path):
        return Error(message)
    with contextlib.suppress(Error):
        inside = [file.name for file in in_order(storage.files_in(path)) if not is_hidden(file.name)]
        if inside:
            return Error(f"{message} It has only {some_of(inside)}. If those are data, name them, as with {path}/*.")
        longer = dict.fromkeys(prefix_of(file.path) for file in in_order(files_named_after(path)))
        if longer:
            return Error(f"{message} Did you mean one of {some_of(longer)}?")
    return Error(message)


def missing_shards(files: Iterable[File]) -> list[str]:
    """A sentence for each set of `-of-N` shards that is not all there."""
    sets: dict[tuple[str, int, str], set[int]] = defaultdict(set)
    for file in files:
        if match := _SHARD.fullmatch(file.path):
            sets[match["name"], int(match["count"]), match["suffix"]].add(int(match["number"]))
    gaps = []
    for (name, count, suffix), numbers in sets.items():
        if len(numbers) < count:
            first = next(number for number in range(count) if number not in numbers)
            example = shard_path(name, first, count) + suffix
            gaps.append(f"{count - len(numbers):,} of {count:,} shards are missing, the first being {example}.")
    return gaps
