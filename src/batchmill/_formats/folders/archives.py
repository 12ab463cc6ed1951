"""Sorting folders of tars, MDS shards and TFRecords."""

from __future__ import annotations

import posixpath
import re

from ..._errors import Error
from ..._storage.storage import File
from ..side_files import making_sense_of, mentions, named_inside, read_json
from .contents import Folder, FolderContents, FolderRules

TAR_NAME = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz)$", re.IGNORECASE)


def download_logs(files: list[File]) -> dict[File, str]:
    """img2dataset and its like put a table of every attempted download beside each tar. Each comes with its tar."""
    tars = {TAR_NAME.sub(".parquet", file.path): file.path for file in files if TAR_NAME.search(file.name)}
    return {file: tars[file.path] for file in files if file.path in tars}


def _sort_tars(folder: Folder) -> FolderContents:
    logs = download_logs(folder.files)
    others = [file for file in folder.without_side_files() if file not in logs]
    named = [file for file in others if TAR_NAME.search(file.name)]
    contents = FolderContents(others if folder.is_glob or not named else named, former=list(logs))
    contents.companions = {file.path: "a log of the attempted downloads" for file in logs}
    return contents


def mds_indexes(files: list[File]) -> list[File]:
    """Without those below another, which has merged them."""
    indexes: dict[str, File] = {}
    for file in sorted((file for file in files if file.name == "index.json"), key=lambda file: len(file.path)):
        folder = posixpath.dirname(file.path)
        above = (folder[:at] for at, character in enumerate(folder) if character == "/")
        if not any(each in indexes for each in above) and mentions(file, b'"shards"'):
            indexes[folder] = file
    kept = set(indexes.values())
    return [file for file in files if file in kept]


def _sort_mds(folder: Folder) -> FolderContents:
    contents = FolderContents(mds_indexes(folder.files))
    for index in contents.data:
        if folder.relative(index) == "index.json":
            contents.found_below = []
        contents.add_parts(index, _mds_shards, folder.files)
    return contents


def _mds_shards(index: File) -> list[str]:
    with making_sense_of(index.path):
        stored = [each for shard in read_json(index)["shards"] for each in (shard["raw_data"], shard.get("zip_data"))]
        return [named_inside(posixpath.dirname(index.path), each["basename"], index.path) for each in stored if each]


def basenji_folder(files: list[File]) -> str | None:
    """Such a folder has its records one folder down, and tables and arrays that could be taken for data."""
    return next((posixpath.dirname(file.path) for file in files if file.name == "sequences.bed"), None)


def _sort_records(folder: Folder) -> FolderContents:
    if not folder.is_glob and (basenji := basenji_folder(folder.files)):
        advice = "Open it with genomics.read_basenji(), or name its tfrecords"
        raise Error(f"{basenji} looks like a Basenji folder. {advice}.")
    versions = [posixpath.dirname(file.path) for file in folder.files if file.name == "features.json"]
    if versions and not folder.is_glob and versions[0] != folder.root:
        raise Error(f"{folder.root} holds a TFDS dataset. Name the folder of its version, as in {versions[0]}.")
    return FolderContents(folder.without_side_files())


TARS = FolderRules(_sort_tars)
MDS_SHARDS = FolderRules(_sort_mds, joins_subfolders=True)
RECORD_FILES = FolderRules(_sort_records, counts_own_shards=True)
