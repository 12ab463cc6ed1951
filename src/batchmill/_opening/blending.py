"""`blend`: a training run from several datasets, by tokens."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from .._dataset import Dataset
from .._errors import Error, one_of, warn
from .._feeds.blend.recipe import Blend, Stage, checked_stages, token_count
from .._schema import merge_as_read
from .._sources.mixture import Mixture, with_one_schema
from .._sources.shares import Share
from .._sources.source import Source, tokenizers_of
from .mixing import MAX_SOURCES

Weights = Mapping[str, float]


def blend(
    sources: Mapping[str, Dataset],
    *,
    weights: Weights | Sequence[tuple[int, Weights]],
    tokens: int,
    max_passes: float | None = None,
    pool: int | None = None,
    by: str | None = None,
) -> Blend:
    """A training run of so many tokens, taken from the sources in given shares. Its one epoch is the run.

    Each source goes through whole passes, shuffled anew each time: nothing of it comes again before all of it has
    come. A loader's state keeps a place for each source by name, so it loads under other weights, stages or `tokens`,
    and with sources added or removed.

    Args:
        sources: Datasets with the same features, by name. They may be of different formats and integer widths,
            whether `raw` or not.
        weights: Each source's share of the real tokens. A list of `(token, weights)` gives stages, each starting at
            that token of the run. A source that a stage leaves out rests.
        tokens: The length of the run. It is rounded up to whole steps.
        max_passes: Refuse a run that would go through a source more often.
        pool: Shuffle about so many tokens of the run together, and plan only those at a time. Rows are then cut anew in
            each pass, and their length may change in mid-run.
        by: The feature whose tokens the weights and `tokens` count. By default that is "input_ids", or else the first
            that the policy batches by.

    >>> web, code = bm.from_arrays({"input_ids": [[1] * 90] * 50}), bm.from_arrays({"input_ids": [[2] * 5] * 50})
    >>> run = bm.blend({"web": web, "code": code}, weights={"web": 3, "code": 1}, tokens=4000)
    >>> loader = bm.Loader(run, bm.Chunk(10, 4))
    >>> len(list(loader)), loader.stats()["tokens/web"], loader.stats()["tokens/code"]
    (100, 3000, 1000)
    """
    if not isinstance(sources, Mapping) or not 0 < len(sources) <= MAX_SOURCES:
        raise Error(f"blend() takes a mapping from names to datasets, with 1 to {MAX_SOURCES:,} entries.")
    checked = {name: _checked_source(name, dataset) for name, dataset in sources.items()}
    _check_features(checked)
    _warn_of_tokenizers(checked)
    tokens = token_count("tokens", tokens)
    if pool is not None:
        pool = token_count("pool", pool)
    if max_passes is not None and not (_is_number(max_passes) and max_passes > 0):
        raise Error(f"max_passes must be a number above 0, not {max_passes!r}.")
    stages = _stages([(0, weights)] if isinstance(weights, Mapping) else weights, checked)
    joined = Mixture(list(checked), [Share(source, len(source), None) for source in checked.values()], merge_as_read)
    if by is not None:
        sequences = [name for name, feature in joined.schema.items() if feature.shape and name not in joined.unbounded]
        one_of("sequence feature with known lengths, for by=,", by, sequences)
    return Blend(checked, joined, stages, tokens, max_passes, pool, by)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _checked_source(name: object, dataset: object) -> Source:
    if not isinstance(name, str):
        raise Error(f"A source's name must be a string, not {name!r}.")
    if not isinstance(dataset, Dataset) or len(with_one_schema(dataset._source).schemas()) > 1:
        raise Error(f"Source {name!r} must be a dataset with a length and one schema, not {dataset!r:.60}.")
    if dataset._source.changes_by_epoch:
        raise Error(f"Source {name!r} is a mixture that changes by epoch, so it has no whole pass. Blend its sources.")
    if dataset._source.windows() is not None:
        raise _window_error(name, dataset._source)
    if not len(dataset):
        raise Error(f"Source {name!r} has no examples.")
    return with_one_schema(dataset._source)


def _window_error(name: str, source: Source) -> Error:
    copies = [file for files in source.file_sets() for file in files.files if file.staging]
    advice = "Read it without window="
    if copies and all(file.is_mere_copy for file in copies):
        advice += ", and with stage=False to keep it out of the cache"
    elif copies:
        advice += (
            f". It then takes {sum(file.size for file in copies):,} bytes of the cache, so BATCHMILL_CACHE_LIMIT must "
            "hold that beside the other sources"
        )
    return Error(f"Source {name!r} was read with window=, but a blend reads in any order. {advice}.")


def _check_features(sources: dict[str, Source]) -> None:
    schema = next(iter(sources.values())).schema
    for name, source in sources.items():
        try:
            schema = merge_as_read(schema, source.schema)
        except Error as error:
            advice = "Read them alike with features=, or convert one with map()"
            if schema.keys() != source.schema.keys():
                advice = "Leave some out with columns=, or give them the same names with map()"
            raise Error(f"Source {name!r} {error}. {advice}.") from None


def _warn_of_tokenizers(sources: dict[str, Source]) -> None:
    users = {tokenizer: name for name, source in sources.items() for tokenizer in tokenizers_of(source)}
    if len(users) > 1:
        listed = ", ".join(f"{name!r} with {tokenizer}" for tokenizer, name in users.items())
        warn(f"The sources were made with different tokenizers: {listed}.", stacklevel=3)


def _stages(given: Any, sources: dict[str, Source]) -> list[Stage]:
    are_pairs = isinstance(given, Sequence) and all(isinstance(s, Sequence) and len(s) == 2 for s in given)
    if not (are_pairs and given and all(isinstance(weights, Mapping) for _, weights in given)):
        raise Error(
            f"weights= takes a mapping from names to numbers, or a list of (token, mapping), not {given!r:.60}."
        )
    stages: list[Stage] = []
    for start, weights in checked_stages("weights=", given):
        for name, weight in weights.items():
            one_of("source in weights", name, sources)
            if not (_is_number(weight) and weight >= 0):
                raise Error(f"Source {name!r} needs a weight of 0 or more, not {weight!r}.")
        if not (total := math.fsum(weights.values())):
            raise Error(f"All weights are 0 in the stage from token {start:,}.")
        stages.append(Stage(start, {name: float(weight) / total for name, weight in weights.items()}))
    for name in sources:
        if not any(name in stage.shares for stage in stages):
            raise Error(f"Source {name!r} has no weight, so it would get nothing.")
    return stages
