"""bigWig tracks, pooled into bins and transformed as Basenji's tools do."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._columns.column import Array
from .._errors import Error, require
from ._tables import Track

STATISTICS = ("sum", "mean", "max", "sum_sqrt", "mean_sqrt")
TRANSFORMS = ("current", "borzoi")


@contextmanager
def open_track(track: Track) -> Iterator[Any]:
    pybigtools = require("pybigtools", "genomics")
    try:
        with open(track.file, "rb") as file:  # Given a name, the library insists on a known extension.
            reader = pybigtools.open(track.file if track.file.endswith((".bw", ".bigWig", ".bigwig")) else file)
            if not reader.is_bigwig:
                raise ValueError("it is a bigBed file")
            yield reader
            reader.close()
    except Error:
        raise
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":  # as a damaged block raises
            raise
        raise Error(f"{track.file} cannot be read as bigWig: {error}") from error


def chromosomes_of(track: Track) -> dict[str, int]:
    """Each one's length."""
    with open_track(track) as reader:
        return dict(reader.chroms())


def binned(reader: Any, track: Track, chrom: str, start: int, end: int, pool_width: int, transform: str) -> Array:
    """Bases are read one by one, since a bigWig's own summaries are approximate. Those with no value count as 0."""
    bases = reader.values(chrom, start, end, fillna=0.0, oob=0.0).reshape(-1, pool_width)
    is_borzoi = transform == "borzoi"
    pool = getattr(np, track.sum_stat.removesuffix("_sqrt"))
    values: Array = pool(bases if is_borzoi or track.scale == 1 else bases * track.scale, axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        if track.sum_stat.endswith("_sqrt"):
            values = values**0.75 if is_borzoi else np.sqrt(1 + values) - 1
        if track.clip_soft is not None:
            knee = track.clip_soft if is_borzoi else track.clip_soft - 1
            values = np.where(values > track.clip_soft, knee + np.sqrt(values - knee), values)
        if track.clip is not None:
            values = values.clip(-track.clip, track.clip)
        stored = (values * track.scale if is_borzoi else values).astype(np.float16)
    if not np.isfinite(stored).all():
        at = int(np.isfinite(stored).argmin())
        cause = "is too large for float16. Set a clip or a scale"
        if np.isnan(stored[at]):
            cause = "is NaN, as roots of negative values are"
        raise Error(f"{track.file}: the bin at {chrom}:{start + at * pool_width:,} {cause}.")
    return stored
