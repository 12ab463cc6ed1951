"""What a format makes of the files in a folder, and the companions that may lie beside any data."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from ..._errors import Error
from ..._storage.storage import File

_KINDS = {
    "documentation": r"\.(md|txt|rst|pdf|html|cff)|^(readme|licen[cs]e|notice|citation|changelog)",
    "settings or statistics": r"\.(json|ya?ml|toml|cfg|ini|pbtxt)",
    "code": r"\.(py|pyc|sh|ipynb)",
    "an index": r"\.(idx|index)",
    "checksums": r"\.(crc|md5|sha1|sha256)|^(md5|sha\d+)sums",
    "a log or a lock": r"\.(log|out|err|lock)",
    "a pickle, which is never loaded": r"\.(pkl|pickle)",
    "a picture": r"\.(png|jpe?g|gif|svg)|^thumbs\.db",
    "a tokenizer": r"\.(model|vocab|tiktoken)|^tokenizer\.bin",
}
_PATTERNS = {kind: re.compile(f"(?:{pattern})$", re.IGNORECASE) for kind, pattern in _KINDS.items()}


def side_kind(file: File) -> str | None:
    """What the file is, if its name says that it holds no examples."""
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.search(file.name)), None)


@dataclass(frozen=True)
class Folder:
    """The `files` in or below the folder `root`, or those of them that a glob matched."""

    root: str
    files: list[File]
    is_glob: bool = False

    def relative(self, file: File) -> str:
        return file.path[len(self.root) :].lstrip("/")

    def without_side_files(self) -> list[File]:
        """What may be data, by its name. A glob that matches nothing else means what it matches."""
        files = [file for file in self.files if side_kind(file) is None]
        return self.files if self.is_glob and not files else files


@dataclass
class FolderContents:
    """`data` has the files that the format opens. The mappings go by path.

    Attributes:
        parts: Files that are read through one of `data`, such as a .bin through its .idx, each with that one's path.
        companions: What each of the format's own companions is. Those that `side_kind` knows need no entry.
        splits: The split of each of `data`, where a side file states it.
        attachments: By the feature that it would be, each mask or the like, with the path of the data it belongs to.
        doubts: Warnings about data that is read all the same.
        former: What release 0.2.0 took for the data, if that was something else.
        found_below: Files in subfolders that side files led to. If it is not None, the side files list all the data.
    """

    data: list[File]
    parts: dict[str, str] = field(default_factory=dict)
    companions: dict[str, str] = field(default_factory=dict)
    splits: dict[str, str] = field(default_factory=dict)
    attachments: dict[str, list[tuple[File, str]]] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    former: list[File] | None = None
    found_below: list[File] | None = None

    def add_parts(self, owner: File, listed_by: Callable[[File], list[str]], files: list[File]) -> None:
        """Those that a side file lists. If it is damaged, it gets all beside it, and is reported if it is chosen."""
        try:
            paths = listed_by(owner)
        except Error:
            paths = [file.path for file in files if posixpath.dirname(file.path) == posixpath.dirname(owner.path)]
        self.parts |= dict.fromkeys(paths, owner.path)


@dataclass(frozen=True)
class FolderRules:
    """How a format's folders are read.

    Attributes:
        sort: Tells data from companions.
        is_nested: Whether subfolders are always part of the data, as the partitions of a table are.
        joins_subfolders: Whether several subfolders make one dataset, in a folder with no data of its own.
        refuses_joined_splits: Whether a folder with several splits, as the Hub names them, is an error with no choice.
        markers: The names of files that stand for their folder.
        counts_own_shards: Whether the format itself reports missing shards.
    """

    sort: Callable[[Folder], FolderContents]
    is_nested: bool = False
    joins_subfolders: bool = False
    refuses_joined_splits: bool = False
    markers: tuple[str, ...] = ()
    counts_own_shards: bool = False
