"""Matching local paths. fsspec would pass over all that lies in a folder that is a symbolic link."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator


def local_matches(pattern: str) -> list[str]:
    """A folder that can be reached in two ways, such as v2 and latest, counts once, and by its own name if possible."""
    found: dict[tuple[str, str], str] = {}
    by_folder: dict[str, list[str]] = {}
    for path in _matches(pattern):
        by_folder.setdefault(os.path.dirname(path), []).append(path)
    for folder in sorted(by_folder, key=lambda folder: (os.path.realpath(folder) != folder, folder)):
        real = os.path.realpath(folder)
        for path in by_folder[folder]:
            found.setdefault((real, os.path.basename(path)), path)
    return list(found.values())


def _matches(pattern: str) -> Iterator[str]:
    head, any_depth, tail = pattern.partition("/**")
    if not any_depth or tail[:1] not in ("", "/"):
        yield from glob.iglob(pattern, include_hidden=True)
        return
    for top in glob.iglob(f"{head}/", include_hidden=True):
        for folder in _folders_below(top.rstrip("/")):
            yield from _matches(glob.escape(folder) + (tail or "/*"))


def _folders_below(top: str) -> Iterator[str]:
    """Each link is followed once, and none that leads upwards."""
    followed: set[str] = set()
    for folder, names, _ in os.walk(top, followlinks=True):
        yield folder
        for name in sorted(names):
            if os.path.islink(link := os.path.join(folder, name)):
                target = os.path.realpath(link)
                if target in followed or os.path.commonpath([target, os.path.realpath(folder)]) == target:
                    names.remove(name)
                followed.add(target)
