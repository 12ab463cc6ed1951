"""Opening a dataset: from paths to shards, their indexes and the schema they were written with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..._columns.nested import outer_names
from ..._errors import Error, warn
from ..._schema import Feature, merge
from ..._storage import cache
from ..._storage.listings import listing_once
from ..._storage.paths import Listing
from ..._storage.threads import for_each_file
from ..._text import counted
from ..indexing import indexes_from
from ..manifest import Manifest
from ..request import Request
from .finding import find_dataset, manifests_of
from .index import Index
from .shard import Shard, ShardIndexing
from .stream import Loss


@dataclass(frozen=True)
class Opened:
    shards: list[Shard]
    indexes: list[Index]
    schema: dict[str, Feature]
    manifests: dict[str, Manifest]

    @property
    def tokenizer(self) -> str | None:
        recorded = (manifest.metadata.get("tokenizer") for manifest in self.manifests.values())
        return next((str(each.get("name")) for each in recorded if isinstance(each, dict)), None)

    def losses(self) -> list[tuple[str, Loss]]:
        """The damaged places that were passed over, each with its file."""
        pairs = zip(self.shards, self.indexes, strict=True)
        return [(shard.file.path, loss) for shard, index in pairs for loss in index.losses]


def open_files(listing: Listing, request: Request) -> Opened:
    files, manifests = find_dataset(listing, request.salvage, request.manifests)
    stage = request.stages(files)
    prefixes = {file.prefix for file in files}
    allowance = cache.Allowance() if request.keeps_copies else None

    shards = for_each_file("opening", files, lambda i: Shard.of(files[i], request.salvage, stage), light=True)
    indexes = indexes_from([ShardIndexing(shard, allowance) for shard in shards], request)
    with listing_once(anew=True):
        manifests_now = manifests_of(prefixes, known={})
    if manifests_now != manifests:
        raise Error(f"{min(prefixes)} was rewritten while it was being opened. Read it again.")
    opened = Opened(shards, indexes, _written_schema(manifests, request.columns), manifests)
    if losses := opened.losses():
        path, first = losses[0]
        size = sum(loss.size for _, loss in losses)
        message = f"Skipped {counted(len(losses), 'damaged place')} ({size:,} bytes). The first: {first.describe(path)}"
        warn(message, stacklevel=3)
    return opened


def _written_schema(manifests: dict[str, Manifest], columns: Sequence[str] | None) -> dict[str, Feature]:
    schema: dict[str, Feature] = {}
    for prefix, manifest in manifests.items():
        for name, feature in (manifest.schema or {}).items():
            both = merge(schema.get(name, feature), feature)
            if both is None and columns is not None and {name, *outer_names(name)}.isdisjoint(columns):
                continue
            if both is None:
                raise Error(
                    f"{prefix} has feature {name!r} as {feature}, but earlier files have it as {schema[name]}. "
                    "Read them apart, and combine them with mix()."
                )
            schema[name] = both
    return schema
