"""Which files of a Hugging Face folder hold its data."""

from __future__ import annotations

import posixpath
import re

from ..._errors import Error, warn
from ..._storage import storage
from ..._storage.paths import COMPANIONS, Listing, missing_shards
from ..._storage.storage import File
from ..format import Request
from ..side_files import making_sense_of, mentions, named_inside, needed_file, read_json, side_file

_USUAL_SPLIT = r"(?:train|test|validation|valid|val|dev)(?:_[a-z]\w*)?|unsupervised"
_SHARD_ENDING = r"-\d+(?:-\d+)?-of-\w+(?:-\w+)?\.\w+"
# As the Hub names its files and folders, and as `load_dataset` names those in its cache. In the Hub's folder "data",
# a split may have any name.
_NAMED_SPLIT = re.compile(rf"(?:^|/|-)({_USUAL_SPLIT})(?:/.*|{_SHARD_ENDING}|\.\w+)$|^/data/(\w+){_SHARD_ENDING}$")


def is_saved_folder(listing: Listing, path: str) -> bool:
    state = side_file(listing, path, "state.json")
    return side_file(listing, path, "dataset_dict.json") is not None or mentions(state, b"_data_files")


def arrow_files(listing: Listing, request: Request) -> list[File]:
    files: list[File] = []
    for path, (found, is_folder) in listing.found.items():
        if is_saved_folder(listing, path):
            files += _saved(path if is_folder else posixpath.dirname(path), request)
        elif is_folder:  # `map`, `filter` and `shuffle` leave their results beside the data.
            data = [
                file
                for file in found
                if not file.name.startswith("cache-") and not file.name.endswith((*COMPANIONS, ".lock"))
            ]
            files += of_split(path, data, request)
        else:
            files += of_split(path, found, request, may_mix=True)
    return list({file.path: file for file in files}.values())


def _saved(folder: str, request: Request) -> list[File]:
    has_splits = False
    if splits := storage.stat(f"{folder}/dataset_dict.json"):
        with making_sense_of(splits.path):
            split, has_splits = request.chosen_split(folder, list(read_json(splits)["splits"])), True
        folder = named_inside(folder, split, splits.path)
    file = needed_file(f"{folder}/state.json")
    with making_sense_of(file.path):
        state = read_json(file)
        if state.get("_indices_data_files"):
            raise Error(f"{folder} has its order in a file of indices. Load it with datasets, and save it again.")
        if request.split is not None and not has_splits:
            request.chosen_split(folder, [str(state["_split"])] if state.get("_split") else [])
        return [needed_file(named_inside(folder, entry["filename"], file.path)) for entry in state["_data_files"]]


def of_split(path: str, files: list[File], request: Request, may_mix: bool = False) -> list[File]:
    """Those of the chosen split, if the files' names say what theirs are. Only a glob `may_mix` several."""
    if not files:
        raise Error(f"No files match {path}.")
    matches = [_NAMED_SPLIT.search(file.name if may_mix else file.path[len(path) :]) for file in files]
    splits = [(match[1] or match[2]) if match else "" for match in matches]
    if request.split is not None or (not may_mix and (all(splits) or len(set(splits) - {""}) > 1)):
        chosen = request.chosen_split(path, sorted(set(splits) - {""}))
        files = [file for file, split in zip(files, splits, strict=True) if split == chosen]
    for gap in missing_shards(files) if files[0].path != path else ():
        warn(gap)
    return files
