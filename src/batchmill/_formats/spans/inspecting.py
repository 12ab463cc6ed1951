"""What the commands show and check of the formats that are read as spans."""

from __future__ import annotations

from collections.abc import Callable

from ..._errors import Error
from ..._planning.census import Histogram
from ..._progress import progress
from ..._sources.blocks import block_ranges, read_block
from ..._sources.mixed import census_of
from ..._sources.source import Source
from ..._storage.storage import File
from ..tfrecord.summary import PERCENTILES, FeatureSummary
from ..tfrecord.verifying import Fault, Verdict
from .source import SpanSource


def summarise_source(source: Source) -> list[FeatureSummary]:
    census = census_of(source)
    present = source.present if isinstance(source, SpanSource) else {}
    summaries = []
    for name, feature in source.schema.items():
        lengths = _percentiles(census.histogram(((name, 1),)))
        summaries.append(FeatureSummary(name, feature.dtype, present.get(name, len(source)), lengths, repr(feature)))
    return summaries


def _percentiles(histogram: Histogram) -> dict[str, int]:
    lengths, ends = histogram[0], histogram[1].cumsum()
    if not len(lengths):
        return dict.fromkeys(PERCENTILES, 0)
    return {
        label: int(lengths[ends.searchsorted((ends[-1] - 1) * at // 100, "right")]) for label, at in PERCENTILES.items()
    }


def verify_source(path: str, open_source: Callable[[], Source]) -> Verdict:
    """Read every example. Opening checks the indexes, and stops at the first that is wrong."""
    try:
        source = open_source()
    except Error as error:
        return Verdict(0, 0, [Fault(path, None, None, str(error))])
    sound, faults = 0, []
    with progress("verifying", len(source)) as advance:
        for examples in block_ranges(source, 0, len(source)):
            try:
                read_block(source, examples)
                sound += len(examples)
            except Error as error:
                faults.append(Fault(path, None, None, str(error)))
            advance(len(examples))
    return Verdict(len(files_of(source)), sound, faults)


def files_of(source: Source) -> list[File]:
    """The user's own files behind a source."""
    sizes = {
        plain.file.path: plain.file for files in source.files() for plain in files.file_set.files if plain.file.stamp
    }
    return list(sizes.values())
