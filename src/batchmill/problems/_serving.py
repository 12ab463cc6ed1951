"""Turning a request's examples into a dataset."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._columns.column import concatenated
from .._columns.examples import Collector, blocks_of
from .._dataset import Dataset
from .._errors import Error
from .._formats.tfrecord.encoding import payload_of
from .._formats.tfrecord.source import Records
from .._schema import Schema
from .._sources.arrays import Arrays


def dataset_of(examples: Iterable[Any], features: Schema, needed: str) -> Dataset:
    """Those `features` that the examples have, which must include the `needed` one."""
    given = [] if isinstance(examples, (Mapping, bytes, str)) else list(examples)
    if not given:
        raise Error("serving_input() takes a list of one or more examples: dicts, or serialised Examples.")
    payloads = [payload for example in given if (payload := payload_of(example)) is not None]
    if len(payloads) == len(given):
        dataset = Dataset._over(Records.of_payloads(payloads, features))
        if not (lengths := dataset._source.lengths(needed)[:] if needed in dataset.schema else np.zeros(1)).all():
            raise Error(f"example {int(lengths.argmin()):,} lacks the feature {needed!r}.")
        return dataset
    for number, example in enumerate(given):
        if not isinstance(example, Mapping) or needed not in example:
            raise Error(f"example {number:,}: expected a dict with {needed!r}, found {example!r:.60}.")
    present = {name: feature for name, feature in features.items() if all(name in example for example in given)}
    chosen = ({name: example[name] for name in present} for example in given)
    return Dataset._over(Arrays.of(concatenated(list(blocks_of(chosen, Collector(present))))))
