"""The manifest: a dataset's shards and schema. Writing it is what commits a build."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from .._digest import digest
from .._errors import Error
from .._files import writing
from .._schema import Feature, schema_from_json, schema_to_json
from .paths import read_side_file, side_path

VERSION = 1


@dataclass(frozen=True)
class Manifest:
    """`records` counts each shard's records, by file name. The names are compared with files, never opened.

    A manifest that is not `complete` stands in while shards are moved into place. `schema` is None for records
    that were written as bytes. `metadata` is what the builder recorded about how the dataset was made.
    """

    complete: bool
    records: dict[str, int] = field(default_factory=dict)
    schema: dict[str, Feature] | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


def manifest_path(prefix: str) -> str:
    return side_path(prefix, ".json")


def write_manifest(prefix: str, manifest: Manifest) -> None:
    body = {
        "version": VERSION,
        "complete": manifest.complete,
        "records": manifest.records,
        "schema": None if manifest.schema is None else schema_to_json(manifest.schema),
        "metadata": manifest.metadata,
    }
    writing.write_bytes(manifest_path(prefix), json.dumps({**body, "checksum": digest(body)}, indent=1).encode())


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
        return Manifest(body["complete"] is True, records, schema, dict(body["metadata"]))
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        advice = "Restore it, or delete it to read the shards without their shapes and dtypes"
        raise Error(f"the manifest is damaged ({error}). {advice}.") from None
