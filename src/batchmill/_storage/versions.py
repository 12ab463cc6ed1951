"""Telling the versions of a remote file apart, however its server spells them."""

from __future__ import annotations

import contextlib
import datetime
import email.utils
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import Error

# The fields in which backends and servers give each kind of mark. The surest kind comes first.
_TAG_FIELDS = {
    "etag": ("etag", "e_tag"),
    "generation": ("generation",),
    "blob": ("blob_id", "sha"),
    "md5": ("content-md5", "md5hash"),
}
_TIME_FIELDS = {
    "modified": ("last-modified", "lastmodified", "last_modified", "mtime", "updated", "modified"),
    "created": ("created",),
}
_SAMPLE_BYTES = 16 << 10


def changed(path: str) -> Error:
    return Error(f"{path} has changed since it was opened. Read it again.")


@dataclass(frozen=True)
class Sample:
    """Some bytes of a file, by their place and checksum."""

    start: int
    stop: int
    checksum: int

    @staticmethod
    def of(start: int, data: bytes) -> Sample:
        data = data[:_SAMPLE_BYTES]
        return Sample(start, start + len(data), zlib.crc32(data))


@dataclass
class Version:
    """What a server said of a file. Where that decides nothing, `sample` does: the first bytes that were read.

    It `is_confirmed` while every reply has named the very hash that the file was listed with. None is before any reply.
    """

    tags: dict[str, str]
    times: dict[str, float | str]
    sample: Sample | None = None
    is_confirmed: bool | None = None

    @staticmethod
    def of(fields: Mapping[str, Any]) -> Version:
        """From an entry of a listing, the description of one file, or the headers of a reply."""
        given = {name.lower(): value for name, value in fields.items()}
        tags = {kind: _bare(value) for kind, value in _by_kind(given, _TAG_FIELDS).items() if _bare(value)}
        if large := given.get("lfs"):  # Replies from the Hub name a large file by this, and not by its blob.
            tags["lfs"] = _bare(large["sha256"])
        times = {kind: _seconds(value) for kind, value in _by_kind(given, _TIME_FIELDS).items()}
        return Version(tags, times)

    @property
    def is_known(self) -> bool:
        return bool(self.tags or self.times)

    def has_tag(self, tag: str | None) -> bool:
        return tag is not None and _bare(tag) in self.tags.values()

    def note_reply(self, tag: str | None) -> None:
        if not self.has_tag(tag):
            self.is_confirmed = False
        elif self.is_confirmed is None:
            self.is_confirmed = True

    def matches(self, other: Version) -> bool | None:
        """By the surest kind of mark that both have. None if they have none in common."""
        for kind, tag in self.tags.items():
            if kind in other.tags:
                return tag == other.tags[kind]
        for kind, time in self.times.items():
            if kind in other.times:
                return _is_same_time(time, other.times[kind])
        return None


def _by_kind(given: dict[str, Any], fields: Mapping[str, tuple[str, ...]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for kind, names in fields.items():
        for name in names:
            if given.get(name):  # Backends fill in None, 0 or "" for what they were not told.
                found.setdefault(kind, given[name])
    return found


def _bare(tag: object) -> str:
    """Azure quotes a tag for one file but not in a listing, and proxies mark tags as weak."""
    return str(tag).strip().removeprefix("W/").strip('"').lower()


def _seconds(time: object) -> float | str:
    """Seconds since 1970. A spelling that is not understood stays text."""
    if isinstance(time, (int, float)):
        return float(time)
    for parse in (datetime.datetime.fromisoformat, email.utils.parsedate_to_datetime):
        with contextlib.suppress(ValueError):
            moment = parse(str(time))
            return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    return str(time)


def _is_same_time(one: float | str, other: float | str) -> bool:
    if isinstance(one, str) or isinstance(other, str):
        return one == other
    if one.is_integer() or other.is_integer():  # A header has whole seconds, where a listing may have more.
        return int(one) == int(other)
    return round(one, 6) == round(other, 6)
