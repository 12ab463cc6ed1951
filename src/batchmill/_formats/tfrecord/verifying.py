"""Finding every damaged place in a dataset."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..._errors import Error
from ..._kernels.codes import Words
from ..._storage.paths import Listing, missing_shards, prefix_of, shards_of
from ..._storage.threads import for_each_file
from .finding import unfinished, with_promise
from .indexing import Indexer
from .manifest import Manifest, read_manifest
from .shard import Shard, ShardIndexing
from .stream import Loss, RecordFile, read_chunks

_MOST_UNPARSED = 1000


@dataclass(frozen=True)
class Fault:
    file: str
    record: int | None
    byte: int | None
    message: str


@dataclass(frozen=True)
class Verdict:
    files: int
    records: int
    faults: list[Fault]


def verify(listing: Listing) -> Verdict:
    """Read every byte, trusting no index and changing nothing."""
    files, faults, manifests = listing.files(), [], dict[str, Manifest]()
    numbered = {prefix_of(file.path) for file in files if prefix_of(file.path) != file.path}
    for prefix in sorted({prefix_of(file.path) for file in files}):
        if prefix in numbered:
            faults += [Fault(prefix, None, None, gap) for gap in missing_shards(shards_of(prefix))]
        try:
            if (manifest := read_manifest(prefix)) and not manifest.complete:
                raise unfinished(prefix)
            manifests |= {prefix: manifest} if manifest else {}
        except Error as error:
            faults.append(Fault(prefix, None, None, str(error)))
    promised = [with_promise(file, prefix_of(file.path), manifests.get(prefix_of(file.path))) for file in files]
    checked = for_each_file("verifying", files, lambda i: _check(promised[i]))
    return Verdict(len(files), sum(count for count, _ in checked), faults + [f for _, found in checked for f in found])


def losses_in(file: RecordFile) -> tuple[Words, list[Loss]]:
    """The CRCs of a file's sound frames, and its damaged places.

    Among Examples, a sound frame that does not parse counts as damage. Among other messages it does not.
    """
    losses: list[Loss] = []
    unparsed: list[Loss] = []
    indexer, parts = Indexer(file.path, unparsed), [np.zeros(0, np.uint32)]
    for chunk in read_chunks(file, losses):
        parts.append(chunk.crcs)
        if len(unparsed) <= _MOST_UNPARSED:
            indexer.add(chunk)
    crcs = np.concatenate(parts)
    if 2 * len(unparsed) < len(crcs) and len(unparsed) <= _MOST_UNPARSED:
        losses += unparsed
    return crcs, sorted(losses, key=lambda loss: loss.byte)


def _check(file: RecordFile) -> tuple[int, list[Fault]]:
    try:
        crcs, losses = losses_in(file)
        index = ShardIndexing(Shard.of(file)).beside()
    except Error as error:
        return 0, [Fault(file.path, None, None, str(error))]
    faults = [Fault(file.path, loss.record, loss.byte, loss.describe(file.path)) for loss in losses]
    if not faults and index is not None and not np.array_equal(index.crcs, crcs):
        stale = f'{file.path} has changed since it was indexed. Run "batchmill index --force".'
        faults.append(Fault(file.path, None, None, stale))
    return len(crcs), faults
