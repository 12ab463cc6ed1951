"""The manifest: a dataset's shards and schema. Writing it is what commits a build."""

from __future__ import annotations

import json
import posixpath
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from .._digest import digest
from .._errors import Error
from .._schema import Feature, schema_from_json, schema_to_json
from .._storage import storage, writing
from .._storage.paths import SIDE_FOLDER, read_side_file, side_path

VERSION = 2  # It added formats and digests. A manifest that needs neither has version 1, so that any release reads it.

# The files of a shard, in each format that can be written. The last is the one that a reader starts from.
ENDINGS = {"tfrecord": ("",), "megatron": (".bin", ".idx"), "parquet": (".parquet",)}

_NAME = r"(?!\.\.?$)[^/]+"
_BUILD_FOLDER = r"[^/]+\.build/[0-9a-f]+"


class Digest(NamedTuple):
    """Of a whole file. The CRC is that of gzip and zlib."""

    size: int
    crc32: int


@dataclass(frozen=True)
class Moving:
    """Finished shards in a build's `folder`, which is given from the side folder on.

    `shards` has, by its final name, each one's name in that folder and its file id. `replaces` is whether there was
    a dataset here before.
    """

    folder: str
    shards: dict[str, tuple[str, str]]
    replaces: bool

    def __post_init__(self) -> None:
        names = [*self.shards, *(name for name, _ in self.shards.values())]
        if not re.fullmatch(_BUILD_FOLDER, self.folder) or not all(re.fullmatch(_NAME, name) for name in names):
            raise ValueError("a name leads out of the dataset's folder")

    def folder_beside(self, prefix: str) -> str:
        return posixpath.join(posixpath.dirname(prefix), SIDE_FOLDER, self.folder)

    def file_ids(self) -> dict[str, str]:
        return {name: file_id for name, (_, file_id) in self.shards.items()}


@dataclass(frozen=True)
class Manifest:
    """`records` counts each shard's records, by file name.

    `schema` is None for records that were written as bytes. `metadata` is what the builder recorded about how the
    dataset was made. `digests` has each file by its name, unless the format's records have checksums.

    A manifest that is not `complete` stands while the shards are moved into place. `moving` then says where each
    comes from, so that the new dataset can be read whole however far the moves have got. Until then, files of
    the `former_formats` that the prefix was written in may still lie there.
    """

    complete: bool
    records: dict[str, int] = field(default_factory=dict)
    schema: dict[str, Feature] | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    moving: Moving | None = None
    format: str = "tfrecord"
    digests: dict[str, Digest] = field(default_factory=dict)
    former_formats: tuple[str, ...] = ()


def manifest_path(prefix: str) -> str:
    return side_path(prefix, ".json")


def write_manifest(prefix: str, manifest: Manifest) -> None:
    body = {
        "version": 1,
        "complete": manifest.complete,
        "records": manifest.records,
        "schema": None if manifest.schema is None else schema_to_json(manifest.schema),
        "metadata": manifest.metadata,
    }
    if manifest.format != "tfrecord" or manifest.former_formats:
        body["version"] = VERSION
        body["format"] = manifest.format
        body["digests"] = {name: each._asdict() for name, each in manifest.digests.items()}
        body["former_formats"] = manifest.former_formats
    if manifest.moving:
        body["moving"] = asdict(manifest.moving)
    text = json.dumps({**body, "checksum": digest(body)}, indent=1)
    writing.write_bytes(manifest_path(prefix), text.encode(), durable=True)


def read_manifest(prefix: str) -> Manifest | None:
    data = read_side_file(prefix, ".json")
    try:
        return None if data is None else parse_manifest(data)
    except Error as error:
        raise Error(f"{manifest_path(prefix)}: {error}") from None


def parse_manifest(data: bytes) -> Manifest:
    try:
        body = json.loads(data)
        if body["version"] > VERSION:
            raise Error(f"the manifest has version {body['version']}. Upgrade batchmill to read it.")
        if body.pop("checksum") != digest(body):
            raise ValueError("checksum mismatch")
        records = {name: int(count) for name, count in body["records"].items()}
        schema = None if body["schema"] is None else schema_from_json(body["schema"])
        moving = Moving(**body["moving"]) if "moving" in body else None
        manifest = Manifest(body["complete"] is True, records, schema, dict(body["metadata"]), moving)
        return manifest if body["version"] < 2 else _with_formats(manifest, body)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        advice = "Restore it, or delete it to read the shards without their shapes and dtypes"
        raise Error(f"the manifest is damaged ({error}). {advice}.") from None


def _with_formats(manifest: Manifest, body: dict[str, Any]) -> Manifest:
    digests = {name: Digest(int(each["size"]), int(each["crc32"])) for name, each in body["digests"].items()}
    if not ENDINGS.keys() >= {body["format"], *body["former_formats"]}:
        raise ValueError("it names an unknown format")
    return replace(manifest, format=body["format"], digests=digests, former_formats=tuple(body["former_formats"]))


def manifest_unless_damaged(prefix: str) -> Manifest | None:
    """A request that fails is an error here, since taking it for "none" could cost a dataset."""
    data = storage.read_if_present(manifest_path(prefix))
    with suppress(Error):
        return None if data is None else parse_manifest(data)
    return None
