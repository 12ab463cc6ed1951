"""What files hold, from their indexes alone."""

from __future__ import annotations

import numpy as np

from ..._columns.column import Array
from ..._columns.lengths import SparseLengths
from ..._errors import Error
from ..._schema import Feature
from ..overview import PERCENTILES, FeatureSummary
from .fields import KIND_NAMES, Catalogue
from .opening import Opened


def summarise(opened: Opened) -> list[FeatureSummary]:
    catalogue = Catalogue(opened.indexes, "record {:,}".format)
    summaries = []
    for name, (key, is_widths) in catalogue.names.items():
        if is_widths:
            continue
        stored = [index.features[key] for index in opened.indexes if key in index.features]
        kinds = sorted({KIND_NAMES.get(kind, "mixed") for each in stored for kind in each.kinds})
        kind = " and ".join(kinds or ["empty"]) + (" list" if key.is_list else "")
        spread = _percentiles(catalogue.per_record(key, sizes=key.is_list))
        length = spread["min"] if spread["min"] == spread["max"] and not key.is_list else 0
        feature = opened.schema.get(name) or _suggested(catalogue, name, length)
        present = sum(each.present for each in stored)
        summaries.append(FeatureSummary(name, kind, present, spread, repr(feature) if feature else None))
    return summaries


def _percentiles(lengths: Array | SparseLengths) -> dict[str, int]:
    listed = np.sort(lengths.values if isinstance(lengths, SparseLengths) else lengths)
    zeros = len(lengths) - len(listed)
    places = {label: (len(lengths) - 1) * at // 100 - zeros for label, at in PERCENTILES.items()}
    return {label: int(listed[place]) if place >= 0 else 0 for label, place in places.items()}


def _suggested(catalogue: Catalogue, name: str, length: int) -> Feature | None:
    """With a fixed shape if every record has this `length`."""
    try:
        feature = catalogue.field(name).feature
    except Error:
        return None
    return Feature(feature.dtype, () if length == 1 else (length,)) if length else feature
