"""Opening a dataset: from paths to shards, their indexes and the schema they were written with."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

from .._errors import DamageError, Error
from .._schema import Feature, merge
from . import cache, storage
from .index import Index
from .manifest import Manifest, find_dataset, finished_manifests
from .paths import Paths, prefix_of
from .shard import Shard, for_each_file
from .stream import Loss

TRUNCATED = "the file is truncated; it was written with {:,} records"


@dataclass(frozen=True)
class Opened:
    shards: list[Shard]
    indexes: list[Index]
    schema: dict[str, Feature]
    manifests: dict[str, Manifest]


def open_files(paths: Paths, *, salvage: bool = False, stage: bool = True) -> Opened:
    """With `stage`, a compressed or remote file that has to be read for its index is kept in the cache."""
    files, manifests = find_dataset(paths)
    prefixes = {prefix_of(file.path) for file in files}
    allowance = cache.Allowance() if stage else None

    def look(number: int) -> tuple[Shard, Index | None]:
        shard = Shard.of(files[number], salvage)
        return shard, shard.stored_index()

    looked = for_each_file("opening", files, look, light=True)
    shards, lacking = [shard for shard, _ in looked], [shard for shard, index in looked if index is None]
    built = iter(
        for_each_file("indexing", [shard.file for shard in lacking], lambda i: lacking[i].build_index(allowance))
    )
    indexes = [next(built) if index is None else index for _, index in looked]
    if finished_manifests(prefixes) != manifests:
        raise Error(f"{storage.locate(min(prefixes))} was rewritten while it was being opened. Read it again.")
    for shard, index in zip(shards, indexes, strict=True):
        _check_whole(shard, index, manifests.get(prefix_of(shard.file.path)))
    if damaged := [(s.file.path, loss) for s, index in zip(shards, indexes, strict=True) for loss in index.losses]:
        first = damaged[0][1].describe(damaged[0][0])
        size = sum(loss.size for _, loss in damaged)
        warnings.warn(f"Skipped {len(damaged):,} damaged places ({size:,} bytes). The first: {first}", stacklevel=3)
    return Opened(shards, indexes, _written_schema(manifests), manifests)


def _check_whole(shard: Shard, index: Index, manifest: Manifest | None) -> None:
    """A file that was cut between two records looks sound. Only the manifest can tell."""
    expected = manifest.records.get(shard.file.name, 0) if manifest else 0
    if len(index) < expected and not index.losses:
        cause = TRUNCATED.format(expected)
        if not shard.salvage:
            raise DamageError(shard.file.path, len(index), index.plain_size, cause)
        index.losses.extend(Loss(record, index.plain_size, 0, cause) for record in range(len(index), expected))


def _written_schema(manifests: dict[str, Manifest]) -> dict[str, Feature]:
    schema: dict[str, Feature] = {}
    for prefix, manifest in manifests.items():
        for name, feature in (manifest.schema or {}).items():
            if (both := merge(schema.get(name, feature), feature)) is None:
                raise Error(
                    f"{prefix} has feature {name!r} as {feature}, but earlier files have it as {schema[name]}. "
                    "Read them apart, and combine them with mix()."
                )
            schema[name] = both
    return schema
