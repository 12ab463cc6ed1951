"""A view that leaves out the last step of one feature."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .._columns.column import Array, Target, narrowed
from .._kernels.codes import Ints
from .dataset import Dataset


class Trimmed(Dataset):
    """Sources fill only as many steps as they are asked for, so reporting a shorter length is all it takes."""

    def __init__(self, base: Dataset, name: str) -> None:
        self._base, self._name = base, name
        self._schema = {**base.schema, name: replace(base.schema[name], shape=(None, *base.schema[name].shape[1:]))}
        self._shorter = narrowed(np.maximum(base._lengths(name), 1) - 1)

    def __len__(self) -> int:
        return len(self._base)

    def _lengths(self, name: str) -> Array:
        return self._shorter if name == self._name else self._base._lengths(name)

    def _fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        self._base._fill(examples, targets)

    def _fingerprint(self, thorough: bool = False) -> str:
        return f"{self._base._fingerprint(thorough)}-{self._name}"

    def _open(self) -> None:
        self._base._open()

    def _describe(self, example: int) -> str:
        return self._base._describe(example)
