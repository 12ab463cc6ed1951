"""The warning for a loader that cuts long TFRecords, or long results of a function, into short pieces.

A record's checksum covers all of it, so each piece costs a read of the whole record. A document of 100 rows is read
100 times.
"""

from __future__ import annotations

import shlex

import numpy as np

from .._dataset import Dataset
from .._errors import warn
from .._feeds.blend.recipe import Blend
from .._planning.policies import Chunk
from .._planning.policy import Policy
from .._schema import array_dtype
from .._sources.census import census_of
from .._sources.source import Source
from .._storage.backends import without_query

_LEAST_TOKENS = 1 << 24  # Fewer are read in about a second however they are cut.
_LEAST_TIMES = 4
_SAMPLED_EXAMPLES = 1 << 17
_MOST_NAMED = 3


def warn_of_rereading(data: object, policy: Policy, stacklevel: int) -> None:
    """One warning, for the source that is read most often."""
    sources: list[Source] = []
    if isinstance(data, Dataset):
        sources = [data._source]
    elif isinstance(data, Blend):
        sources = [source for name, source in data._sources.items() if data._has_weight(name)]
    times = [_times_read(source, policy) for source in sources]
    if max(times, default=0) < _LEAST_TIMES:
        return
    source = sources[times.index(max(times))]
    if source.is_computed:
        warn(
            f"The function of map() will make about {max(times):,.0f} tokens for each that is delivered, since every "
            "piece of a long example costs a whole call. Make the examples shorter, or store the results with write().",
            stacklevel + 1,
        )
        return
    warn(
        f"The loader will read about {max(times):,.0f} tokens for each that it delivers, since every piece of a long "
        f'TFRecord costs the whole record. Other formats give a piece alone. Run "{_command(source)}", and read that.',
        stacklevel + 1,
    )


def _times_read(source: Source, policy: Policy) -> float:
    """The tokens that are read for each that is delivered, or 0 where that does not matter."""
    provenance = source.provenance()
    is_read_whole = bool(provenance) and all(each.read_whole for each in provenance)
    if not len(source) or not (is_read_whole or source.is_computed):
        return 0
    if source.is_computed and policy._too_long == "crop":  # Cropping a function's result is what was asked for.
        return 0
    if not isinstance(policy, Chunk) and policy._too_long not in ("split", "crop"):
        return 0
    limits = policy._limits(census_of(source))
    if not limits:
        return 0
    name, limit = next(iter(limits.items()))
    step = -(-len(source) // _SAMPLED_EXAMPLES)
    lengths = source.lengths_of(name, np.arange(0, len(source), step)).astype(np.float64)
    if lengths.sum() * step < _LEAST_TOKENS:
        return 0
    if isinstance(policy, Chunk):
        pieces = 1 + (lengths - 1) / limit  # on average, over the places in a row where it may start
    elif policy._too_long == "split":
        pieces = np.ceil(lengths / limit)
    else:
        return float(lengths.sum() / np.minimum(lengths, limit).sum())
    return float((lengths * pieces).sum() / lengths.sum())


def _command(source: Source) -> str:
    paths = list(dict.fromkeys(without_query(path) for each in source.provenance() for path in each.read_whole))
    if len(paths) > _MOST_NAMED:
        paths = [*paths[:_MOST_NAMED], "..."]
    (name, feature), *others = source.schema.items()
    is_only_ids = not others and len(feature.shape) == 1 and array_dtype(feature).kind in "iu"
    options = ["--to", "megatron", "--column", name] if is_only_ids else ["--to", "parquet"]
    return shlex.join(["batchmill", "convert", *paths, *options, "--out", "NEW_PREFIX"])
