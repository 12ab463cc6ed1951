"""Opening a dataset: from paths to shards, their indexes and the schema they were written with."""

from __future__ import annotations

from dataclasses import dataclass

from ..._errors import Error, warn
from ..._schema import Feature, merge
from ..._storage import cache
from ..._storage.paths import Listing
from ..._storage.threads import for_each_file
from ..._text import counted
from ..request import Request
from .finding import find_dataset, manifests_of
from .index import Index
from .manifest import Manifest
from .shard import Shard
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
    files, manifests = find_dataset(listing, request.salvage)
    stage = request.stages(files)
    prefixes = {file.prefix for file in files}
    allowance = cache.Allowance() if request.keeps_copies else None

    def look(number: int) -> tuple[Shard, Index | None]:
        shard = Shard.of(files[number], request.salvage, stage)
        return shard, shard.stored_index()

    looked = for_each_file("opening", files, look, light=True)
    shards, lacking = [shard for shard, _ in looked], [shard for shard, index in looked if index is None]
    built = for_each_file("indexing", [shard.file for shard in lacking], lambda i: lacking[i].build_index(allowance))
    newly_built = iter(built)
    indexes = [next(newly_built) if index is None else index for _, index in looked]
    if manifests_of(prefixes) != manifests:
        raise Error(f"{min(prefixes)} was rewritten while it was being opened. Read it again.")
    opened = Opened(shards, indexes, _written_schema(manifests), manifests)
    if losses := opened.losses():
        (path, first), size = losses[0], sum(loss.size for _, loss in losses)
        message = f"Skipped {counted(len(losses), 'damaged place')} ({size:,} bytes). The first: {first.describe(path)}"
        warn(message, stacklevel=3)
    return opened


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
