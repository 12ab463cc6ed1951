"""What the commands show of the formats that are read as spans."""

from __future__ import annotations

from ..._planning.census import Histogram
from ..._sources.census import census_of
from ..._sources.source import Source, tokenizers_of
from ..overview import PERCENTILES, FeatureSummary, Overview
from ..verifying import files_of
from .source import SpanSource


def overview_of(source: Source) -> Overview:
    files = files_of(source)
    return Overview(
        files=len(files),
        bytes=sum(file.size for file in files),
        compression={},
        records=len(source),
        features=summarise_source(source),
        metadata=next(({"tokenizer": name} for name in tokenizers_of(source)), {}),
    )


def summarise_source(source: Source) -> list[FeatureSummary]:
    census = census_of(source)
    present = source.present if isinstance(source, SpanSource) else {}
    summaries = []
    for name, feature in source.schema.items():
        lengths = _percentiles(census.histogram(((name, 1),)))
        summaries.append(FeatureSummary(name, feature.dtype, present.get(name, len(source)), lengths, repr(feature)))
    return summaries


def _percentiles(histogram: Histogram) -> dict[str, int]:
    lengths = histogram[0]
    ends = histogram[1].cumsum()
    if not len(lengths):
        return dict.fromkeys(PERCENTILES, 0)
    return {
        label: int(lengths[ends.searchsorted((ends[-1] - 1) * at // 100, "right")]) for label, at in PERCENTILES.items()
    }
