"""Sorting folders of Parquet and Arrow files, as the Hub, Spark and Hugging Face's `datasets` leave them."""

from __future__ import annotations

import posixpath
import re
from contextlib import suppress

from ..._errors import Error
from ..._storage import storage
from ..._storage.paths import files_below
from ..._storage.storage import File
from ..side_files import making_sense_of, mentions, named_inside, read_json
from .archives import download_logs
from .contents import Folder, FolderContents, FolderRules

PARQUET_MAGIC = b"PAR1"
PARQUET_NAME = re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE)
STATE, SPLITS = "state.json", "dataset_dict.json"  # of a saved dataset, and of a saved dict of them
_CACHED_RESULT = "a result that datasets cached"


def _starts_as_parquet(file: File) -> bool:
    return file.read(0, min(len(PARQUET_MAGIC), file.size)) == PARQUET_MAGIC


def parquet_among(files: list[File]) -> list[File]:
    """Some writers give their files no extension."""
    named = [file for file in files if PARQUET_NAME.search(file.name)]
    if named:
        return named
    return [file for file in files if "." not in file.name and _starts_as_parquet(file)]


def _sort_parquet(folder: Folder) -> FolderContents:
    files = parquet_among(folder.files)
    if folder.is_glob:  # It means all that it matches, unless that is plainly of another format.
        named = set(files)
        matched = folder.without_side_files()
        files = [file for file in matched if file in named or _starts_as_parquet(file)] or matched
    logs = download_logs(folder.files)
    return FolderContents(files, companions=dict.fromkeys(logs.values(), "the downloads that succeeded"))


def saved_states(files: list[File]) -> list[File]:
    return [file for file in files if file.name == STATE and mentions(file, b"_data_files")]


def saved_files(state: File) -> list[str]:
    """The paths of a saved dataset's files, in order."""
    folder = posixpath.dirname(state.path)
    with making_sense_of(state.path):
        stored = read_json(state)
        if stored.get("_indices_data_files"):
            raise Error(f"{folder} has its order in a file of indices. Load it with datasets, and save it again.")
        return [named_inside(folder, entry["filename"], state.path) for entry in stored["_data_files"]]


def _sort_saved_dict(folder: Folder, listed: File) -> FolderContents:
    contents = FolderContents([], found_below=files_below(folder.root))
    with making_sense_of(listed.path):
        for split in read_json(listed)["splits"]:
            path = f"{named_inside(folder.root, split, listed.path)}/{STATE}"
            contents.data.append(storage.stat(path) or File(path, 0, ""))  # It is missed only if it is chosen.
            contents.splits[path] = split
    if not contents.data:
        raise Error(f"{folder.root} has no splits.")
    return contents


def _sort_saved(folder: Folder, states: list[File]) -> FolderContents:
    contents = FolderContents(states)
    if len(states) == 1 and folder.relative(states[0]) == STATE:
        contents.found_below = []
        with making_sense_of(states[0].path):
            if split := read_json(states[0]).get("_split"):
                contents.splits[states[0].path] = str(split)
    return contents


def _sort_loose(folder: Folder) -> FolderContents:
    """As in the cache of `load_dataset`, whose files end in their splits' names."""
    files = folder.without_side_files()
    contents = FolderContents([file for file in files if not file.name.startswith("cache-")])
    if folder.is_glob:  # One that matches only cached results means those.
        contents.data = contents.data or files
        contents.former = files
    for info in (file for file in folder.files if folder.relative(file) == "dataset_info.json"):
        names: list[str] = []
        with suppress(Error), making_sense_of(info.path):  # The data does not depend on it.
            names = sorted(read_json(info)["splits"], key=len)
        for name in names:
            ending = re.compile(rf"-{re.escape(name)}(-\d+(-\d+)?-of-\w+)?\.arrow$")
            contents.splits |= {file.path: name for file in contents.data if ending.search(file.name)}
    return contents


def _sort_arrow(folder: Folder) -> FolderContents:
    listed = [file for file in folder.files if folder.relative(file) == SPLITS]
    states = saved_states(folder.files)
    if listed:
        contents = _sort_saved_dict(folder, listed[0])
    elif states:
        contents = _sort_saved(folder, states)
    else:
        contents = _sort_loose(folder)
    files = [*folder.files, *(contents.found_below or ())]
    if listed or states:
        for state in contents.data:
            contents.add_parts(state, saved_files, files)
    for file in files:
        if file.name.startswith("cache-"):
            contents.companions[file.path] = _CACHED_RESULT
    return contents


PARQUET_FILES = FolderRules(_sort_parquet, is_nested=True, refuses_joined_splits=True)
ARROW_FILES = FolderRules(_sort_arrow, refuses_joined_splits=True, markers=(STATE, SPLITS))
