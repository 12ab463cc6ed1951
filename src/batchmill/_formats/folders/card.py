"""The configurations that a Hub dataset lists at the top of its README.md."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..._errors import Error
from ..._storage.storage import File
from ..side_files import making_sense_of
from .splits import TRAIN, splits_by_name

_MOST_BYTES = 16 << 20
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\r?\n(.*?)^---", re.DOTALL | re.MULTILINE)
# The key, and the lines below it that are indented, items of its list, comments or empty.
_CONFIGS = re.compile(r"^configs:.*\n(?:[-\s#].*\n|\n)*", re.MULTILINE)


@dataclass(frozen=True)
class Config:
    """`patterns` has the globs of each split, below `folder`. With none, splits go by the names of the files there."""

    name: str
    folder: str
    patterns: dict[str, list[str]]

    def splits_of(self, paths: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """Those of the `paths` that belong to it, each with its splits."""
        if not self.patterns:
            prefix = f"{self.folder}/" if self.folder else ""
            inside = [path for path in paths if path.startswith(prefix)]
            splits = splits_by_name([path.removeprefix(prefix) for path in inside])
            return dict(zip(inside, splits if any(splits) else [(TRAIN,)] * len(inside), strict=True))
        found: dict[str, tuple[str, ...]] = {}
        for split, patterns in self.patterns.items():
            globs = [posixpath.normpath(posixpath.join(self.folder, pattern)) for pattern in patterns]
            matches = _compiled(globs).match
            for path in filter(matches, paths):
                found[path] = (*found.get(path, ()), split)
        return found


def _compiled(globs: list[str]) -> re.Pattern[str]:
    from fsspec.utils import glob_translate

    return re.compile("|".join(map(glob_translate, globs)) or "(?!)")


def configs_in(card: File) -> list[Config]:
    text = card.read(0, min(card.size, _MOST_BYTES)).decode("utf-8-sig", errors="replace")
    front_matter = _FRONT_MATTER.match(text)
    block = _CONFIGS.search(front_matter[1]) if front_matter else None
    if block is None:
        return []
    import yaml  # It takes a while, and few folders have a card.

    with making_sense_of(card.path):
        try:
            return [_config(entry) for entry in yaml.safe_load(block[0])["configs"] or ()]
        except (yaml.YAMLError, re.error) as error:
            raise Error(f"{card.path}: its configs are not valid: {' '.join(str(error).split())}.") from None


def _config(entry: dict[str, Any]) -> Config:
    files = entry.get("data_files") or []
    patterns: dict[str, list[str]] = {}
    if isinstance(files, dict):
        patterns = {str(split): _as_list(own) for split, own in files.items()}
    elif all(isinstance(item, dict) for item in files):
        patterns = {str(item["split"]): _as_list(item["path"]) for item in files}
    else:
        patterns = {TRAIN: _as_list(files)}
    for own in patterns.values():
        _compiled(own)  # A pattern that is not valid is the card's fault.
    folder = posixpath.normpath(entry.get("data_dir") or ".").strip("/")
    return Config(str(entry.get("config_name", "default")), "" if folder == "." else folder, patterns)


def _as_list(patterns: Any) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)
