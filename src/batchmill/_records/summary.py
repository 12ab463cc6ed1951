"""What files hold, from their indexes alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._columns.column import Array
from .._errors import Error
from .._schema import Feature
from .fields import KIND_NAMES, Catalogue
from .opening import Opened

_PERCENTILES = {"min": 0, "median": 50, "p99": 99, "max": 100}


@dataclass(frozen=True)
class FeatureSummary:
    """`present` counts records. `feature` is the code of a way to read it, unless its kinds differ."""

    name: str
    kind: str
    present: int
    lengths: dict[str, int]
    feature: str | None


def summarise(opened: Opened) -> list[FeatureSummary]:
    catalogue, summaries = Catalogue(opened.indexes, "record {:,}".format), []
    for name, (key, is_widths) in catalogue.names.items():
        if is_widths:
            continue
        stored = [index.features[key] for index in opened.indexes if key in index.features]
        kinds = sorted({KIND_NAMES.get(kind, "mixed") for each in stored for kind in each.kinds})
        kind = " and ".join(kinds or ["empty"]) + (" list" if key.is_list else "")
        lengths = np.sort(catalogue.per_record(key, sizes=key.is_list))
        spread = {label: int(lengths[(len(lengths) - 1) * at // 100]) for label, at in _PERCENTILES.items()}
        feature = opened.schema.get(name) or _suggested(catalogue, name, None if key.is_list else lengths)
        present = sum(each.present for each in stored)
        summaries.append(FeatureSummary(name, kind, present, spread, repr(feature) if feature else None))
    return summaries


def _suggested(catalogue: Catalogue, name: str, lengths: Array | None) -> Feature | None:
    """With a fixed shape if all the `lengths`, which are sorted, agree."""
    try:
        feature = catalogue.field(name).feature
    except Error:
        return None
    if lengths is not None and lengths[0] == lengths[-1] > 0:
        return Feature(feature.dtype, () if lengths[0] == 1 else (int(lengths[0]),))
    return feature
