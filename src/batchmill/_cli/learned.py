"""Showing the part of an example that its labels learn."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np

from .._converting.tokens.files import load_recorded
from .._errors import Error
from .._kernels.codes import IGNORED_LABEL


def recorded_tokenizer(recorded: Any) -> Any:
    """The tokenizer that a manifest names, if the very same is on this machine. Nothing is fetched for it."""
    with suppress(Error, LookupError, TypeError, AttributeError):
        return load_recorded(recorded)
    return None


def masked_labels(example: Mapping[str, Any]) -> dict[str, list[list[int]]]:
    """For each feature of labels that ignores some tokens, the runs of those that it does not."""
    return {
        name: [list(run) for is_learned, run in groupby(value.tolist(), IGNORED_LABEL.__ne__) if is_learned]
        for name, value in example.items()
        if name.endswith("labels") and isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind == "i"
        if IGNORED_LABEL in value
    }
