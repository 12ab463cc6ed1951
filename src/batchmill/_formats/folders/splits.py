"""The splits that files have by their names and those of their folders, as Hugging Face's `datasets` finds them."""

from __future__ import annotations

import re
from collections.abc import Sequence

TRAIN = "train"
_KEYWORDS = {
    TRAIN: ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_SPLIT_OF = {keyword: split for split, keywords in _KEYWORDS.items() for keyword in keywords}
_SEPARATORS = re.compile(r"[-._ 0-9/]+")
_SHARD_ON_THE_HUB = re.compile(r"data/([^/]+)-[0-9]{5}-of-[0-9]{5}[^/]*\.[^/]*")

_USUAL_SPLIT = r"(?:train|test|validation|valid|val|dev)(?:_[a-z]\w*)?|unsupervised"
_SHARD_ENDING = r"-\d+(?:-\d+)?-of-\w+(?:-\w+)?\.\w+"
_SPELLED_OUT = re.compile(rf"(?:^|/|-)({_USUAL_SPLIT})(?:/.*|{_SHARD_ENDING}|\.\w+)$|^/data/(\w+){_SHARD_ENDING}$")


def keywords_in(text: str) -> list[str]:
    return [word for word in _SEPARATORS.split(text) if word in _SPLIT_OF]


def split_named(name: str) -> str | None:
    """The split that a folder is, if its whole name is a keyword."""
    return _SPLIT_OF.get(name.lower())


def splits_by_name(paths: Sequence[str]) -> list[tuple[str, ...]]:
    """The splits of each of a folder's files, given by their paths below it. A file may have none, or several.

    The first rule that finds any split decides for all the files: shards such as data/NAME-00000-of-00002.parquet, then
    keywords in the folders' names, then in the files'. Unlike `datasets`, we then try again without letter case.
    """
    shards = [_SHARD_ON_THE_HUB.fullmatch(path) for path in paths]
    if any(shards):
        return [(shard[1],) if shard else () for shard in shards]
    for spelled in (paths, [path.lower() for path in paths]):
        folders = [path.rpartition("/")[0] for path in spelled]
        names = [path.rpartition("/")[2] for path in spelled]
        for texts in (folders, names):
            splits = [tuple(dict.fromkeys(_SPLIT_OF[word] for word in keywords_in(text))) for text in texts]
            if any(splits):
                return splits
    return [()] * len(paths)


def spelled_split(path: str) -> str | None:
    """The split as a file's path spells it out in full, such as "dev" or "train_sft". `split=` takes these too."""
    match = _SPELLED_OUT.search(f"/{path}")
    return (match[1] or match[2]) if match else None
