"""The index of a tar. Each member is part of an example, a folder, a known companion, or named in a note."""

from __future__ import annotations

import json
import posixpath
import sys
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._columns.column import UnfitValueError, compact
from ..._columns.foreign import held_column
from ..._errors import Error
from ..container import is_rare
from ..spans.index import FileIndex, Note, Spans
from .members import Place, followed, is_companion, is_plain_file, key_and_feature, symlink_target
from .pairing import Pairing, paired

NO_CLASS = -1
DOUBTFUL = "Keys that come again with other members, so that their examples may be wrong"

_NAMELESS = "Members that are left out, since their names are not KEY.EXTENSION"
_UNFOLLOWED = "Links that are left out, since they were not followed to a file in the tar"
_SPECIAL = "Members that are left out, since they are neither files nor links"
_SHADOWED = "Members that are left out, since a value in the JSON has the name of their feature"
_DOCUMENTS = "Members that are read as examples, though they look like documentation"
_MOST_FEATURES = 4096
_NAMES_IN_A_NOTE = 3


@dataclass(slots=True)
class _ExampleMember:
    """A member whose name makes it part of an example. `content` is what a cls or json member says."""

    name: str
    key: str
    feature: str
    place: Place = (0, 0)
    content: Any = None


class Scan:
    """Gathers the members of one tar. Unless it `pairs`, links are left out and each run of a key is an example."""

    def __init__(self, path: str, read: Callable[[int, int], bytes], pairs: bool) -> None:
        self._path = path
        self._read = read
        self._pairs = pairs
        self._parts: list[_ExampleMember] = []
        self._links: dict[int, Place | str | None] = {}  # by the number of the part
        self._named: dict[str, Place | str | None] = {}
        self._features: set[str] = set()
        self._unfit: dict[str, str] = {}
        self._noted: dict[tuple[str, str | None], list[str]] = {}

    def add(self, member: tarfile.TarInfo) -> None:
        if member.isdir():
            return
        target = self._target(member)
        self._named[posixpath.normpath(member.name)] = target
        meaning = key_and_feature(member.name)
        if meaning is None:
            if not is_companion(member.name):
                self._note(_NAMELESS, None, member.name)
            return
        part = _ExampleMember(member.name, *meaning)
        if member.islnk() or member.issym():
            self._links[len(self._parts)] = target
        elif member.issparse():
            self._refuse(part.feature, f"{member.name} is stored as a sparse file, which cannot be read in place")
        elif member.isreg():
            self._load(part, (member.offset_data, member.size))
        else:
            self._note(_SPECIAL, part.feature, member.name)
            return
        self._parts.append(part)
        self._features.add(part.feature)
        if len(self._features) > _MOST_FEATURES:
            raise Error(f"{self._path} has more than {_MOST_FEATURES:,} features, which is the limit.")

    def _target(self, member: tarfile.TarInfo) -> Place | str | None:
        """A hard link is to an earlier member. A symbolic one is to a name, which may come later."""
        if is_plain_file(member):
            return member.offset_data, member.size
        if member.islnk():
            return self._named.get(posixpath.normpath(member.linkname))
        return symlink_target(member) if member.issym() else None

    def _note(self, what: str, feature: str | None, name: str) -> None:
        self._noted.setdefault((what, feature), []).append(name)

    def _refuse(self, feature: str, cause: str) -> None:
        self._unfit.setdefault(feature, f"{self._path}: {cause}")

    def _load(self, part: _ExampleMember, place: Place) -> None:
        part.place = place
        try:
            if _is_class(part.feature):
                part.content = np.int64(int(self._read(*place)))
            elif part.feature == "json":
                part.content = _scalars(json.loads(self._read(*place)))
        except (ValueError, OverflowError, RecursionError) as error:
            expected = "JSON" if part.feature == "json" else "an integer"
            self._refuse(part.feature, f"{part.name} is not {expected}: {error}")

    def _with_links_followed(self) -> list[_ExampleMember]:
        parts = []
        for number, part in enumerate(self._parts):
            if number in self._links:
                place = followed(self._links[number], self._named) if self._pairs else None
                if place is None:
                    self._note(_UNFOLLOWED, part.feature, part.name)
                    continue
                self._load(part, place)
            parts.append(part)
        return parts

    def index(self, size: int) -> FileIndex:
        parts = self._with_links_followed()
        pairing = paired([part.key for part in parts], [part.feature for part in parts], self._pairs)
        for key in pairing.doubtful:
            self._note(DOUBTFUL, None, key)
        by_feature: dict[str, dict[int, _ExampleMember]] = {}
        for part, example in zip(parts, pairing.example_of, strict=True):
            own = by_feature.setdefault(part.feature, {})
            if own.setdefault(example, part) is not part:
                self._refuse(part.feature, f"the example {part.key!r} has two members for {part.feature!r}")
            if part.feature in ("md", "rst", "txt") and is_companion(part.key):
                self._note(_DOCUMENTS, None, part.name)
        columns, present = self._columns(pairing, by_feature)
        notes = [
            Note(what, feature, len(names), names[:_NAMES_IN_A_NOTE]) for (what, feature), names in self._noted.items()
        ]
        has_links = len(parts) > len(self._parts) - len(self._links)
        is_corrected = pairing.has_joined or has_links
        return FileIndex(len(pairing.keys), size, columns, self._unfit, present, notes, is_corrected)

    def _columns(
        self, pairing: Pairing, by_feature: dict[str, dict[int, _ExampleMember]]
    ) -> tuple[dict[str, Spans], dict[str, int]]:
        """Each feature, and the number of examples that have it."""
        count = len(pairing.keys)
        columns = {"key": Spans.inlined(held_column(pairing.keys))} if count else {}
        present = {"key": count}
        for name, parts in by_feature.items():
            if not _is_class(name):
                columns[name] = _spans(name, parts, count)
                present[name] = len(parts)
        for name, values in self._values(by_feature).items():
            if name in columns:
                for part in by_feature[name].values():
                    self._note(_SHADOWED, name, part.name)
            absent = None if name.startswith("json.") else NO_CLASS
            present[name] = len(values)
            try:
                columns[name] = _inlined(values, absent, count)
            except UnfitValueError as error:
                self._refuse(name, f"the example {pairing.keys[error.position]!r}: {name}: {error.cause}")
        return columns, present

    def _values(self, by_feature: dict[str, dict[int, _ExampleMember]]) -> dict[str, dict[int, Any]]:
        """The classes and the scalars of the JSON, by feature and example, in the order in which they first come."""
        found = [
            (example, part)
            for parts in by_feature.values()
            for example, part in parts.items()
            if part.content is not None
        ]
        values: dict[str, dict[int, Any]] = {}
        for example, part in sorted(found, key=lambda each: each[1].place):
            own = part.content if part.feature == "json" else {part.feature: part.content}
            for name, value in own.items():
                values.setdefault(name, {})[example] = value
        if len(values.keys() | by_feature.keys()) > _MOST_FEATURES:
            self._refuse("json.*", f"its JSON makes more than {_MOST_FEATURES:,} features, which is the limit")
            return {name: own for name, own in values.items() if name in by_feature}
        return values


def _is_class(feature: str) -> bool:
    return feature.rpartition(".")[2] == "cls"


def _scalars(content: Any) -> dict[str, Any]:
    if not isinstance(content, dict):
        return {}
    return {
        sys.intern(f"json.{name}".encode(errors="replace").decode()): value
        for name, value in content.items()
        if isinstance(value, (str, int, float))
    }


def _inlined(values: dict[int, Any], absent: Any, count: int) -> Spans:
    """`values` go by example. So does the position of an `UnfitValueError`."""
    if not is_rare(len(values), count):
        return Spans.inlined(held_column([values.get(example, absent) for example in range(count)]))
    examples = sorted(values)
    try:
        column = held_column([*(values[example] for example in examples), absent])
    except UnfitValueError as error:
        raise UnfitValueError(examples[error.position], error.cause) from None
    return replace(Spans.inlined(column), examples=compact(np.array(examples)))


def _spans(name: str, parts: dict[int, _ExampleMember], count: int) -> Spans:
    dtype = "str" if name.rpartition(".")[2] == "txt" else "bytes"
    if is_rare(len(parts), count):
        examples = sorted(parts)
        places = np.array([*(parts[example].place for example in examples), (0, 0)])
        return replace(Spans.of_strings(dtype, places[:, 0], places[:, 1]), examples=compact(np.array(examples)))
    places = np.zeros((count, 2), np.int64)
    places[list(parts)] = [part.place for part in parts.values()]
    return Spans.of_strings(dtype, places[:, 0].copy(), places[:, 1].copy())
