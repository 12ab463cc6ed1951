"""The members of a tar: walking through them, what their names mean, and where their links lead."""

from __future__ import annotations

import io
import posixpath
import re
import tarfile
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from ..._errors import Error
from ..._threads import check_stop

BLOCK = 512

_MEMBER_NAME = re.compile(r"(?!__[^/]*__(?:$|/))((?:.*/)?[^./]+)\.([^/]*)", re.DOTALL)
_METADATA = re.compile(r"__[^/]*__(?:$|/)")
_COMPANION = re.compile(r"\._.*|\.DS_Store|\.gitignore|\.gitattributes|\.gitkeep|README|LICEN[CS]E|COPYING|NOTICE")
_MOST_LINKS_IN_A_ROW = 40


class _Bounded:
    """A file that is never asked for more than it has, whatever a damaged header says."""

    def __init__(self, stream: io.BufferedReader, size: int) -> None:
        self._stream = stream
        self._size = size
        self.seek = stream.seek
        self.tell = stream.tell

    def read(self, size: int) -> bytes:
        return self._stream.read(max(0, min(size, self._size - self.tell())))


def members_of(stream: io.BufferedReader, size: int, path: str) -> Iterator[tarfile.TarInfo]:
    """Those of every type. `tarfile` takes a damaged header for the end, so that end is checked here."""
    end = 0
    try:
        archive: Any = tarfile.open(fileobj=_Bounded(stream, size), mode="r:", errors="backslashreplace")  # type: ignore[call-overload]  # noqa: SIM115
        while (member := archive.next()) is not None:
            check_stop()
            if not end < archive.offset <= size or member.size < 0:
                break
            if is_plain_file(member) and member.offset_data + member.size > size:
                break
            end = archive.offset
            archive.members.clear()
            yield member
    except (tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError) as error:
        raise Error(f"{path} is cut short or damaged at byte {end:,}: {error}.") from None
    stream.seek(end)
    if size - end < 2 * BLOCK or any(block.strip(b"\0") for block in iter(partial(stream.read, 1 << 20), b"")):
        raise Error(f"{path} is cut short or damaged at byte {end:,}: there is neither a member nor the archive's end.")


def is_header(block: bytes) -> bool:
    return block[257:262] == b"ustar"


def is_plain_file(member: tarfile.TarInfo) -> bool:
    """Whether its bytes lie in the tar as they are."""
    return member.isreg() and not member.issparse()


def key_and_feature(name: str) -> tuple[str, str] | None:
    """The key is the path up to the first dot of its last part, and the rest names the feature."""
    match = _MEMBER_NAME.fullmatch(name)
    if match is None:
        return None
    feature = match[2].lower()
    return match[1], "key_" if feature == "key" else feature


def is_companion(name: str) -> bool:
    """Whether it is what archivers and publishers add beside the examples."""
    return bool(_METADATA.match(name) or _COMPANION.fullmatch(posixpath.basename(name)))


def symlink_target(link: tarfile.TarInfo) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(link.name), link.linkname))


Place = tuple[int, int]  # the start and size of a member's bytes


def followed(target: Place | str | None, named: Mapping[str, Place | str | None]) -> Place | None:
    """Where a link ends, if that is at a file of the tar. `named` has each name's place, or the name it links to."""
    for _ in range(_MOST_LINKS_IN_A_ROW):
        if not isinstance(target, str):
            return target
        target = named.get(target)
    return None
