"""Assigning items to splits by a hash of their values, which is the same on every machine and in every run."""

from __future__ import annotations

import dataclasses
import hashlib
import numbers
import os
from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from .._errors import Error, whole_number
from .._formats.tfrecord.encoding import payload_of


class SplitChooser:
    """The last of the `names` gets the share that the `shares` of the others leave."""

    def __init__(self, names: list[str], shares: list[float], seed: int) -> None:
        if len(set(names)) != len(names):
            raise Error(f"The names of the splits must differ, but are {names}.")
        if not all(isinstance(share, numbers.Real) and share >= 0 for share in shares) or sum(shares) > 1 + 1e-9:
            raise Error(f"Probabilities must be 0 or more, and add up to at most 1, not {shares}.")
        self.names = names
        self._edges = list(accumulate(shares))
        self._seed = b"%d:" % whole_number("seed", seed, 0)

    def draw(self, key: Any) -> float:
        return int.from_bytes(hashlib.blake2b(self._seed + _canonical(key), digest_size=6).digest()) / (1 << 48)

    def choose(self, key: Any) -> str:
        return self.names[bisect_right(self._edges, self.draw(key))]


def _canonical(value: Any) -> bytes:
    if isinstance(value, (str, os.PathLike)):
        return str(value).encode(errors="surrogatepass")
    if (payload := payload_of(value)) is not None:
        return payload
    if isinstance(value, (np.ndarray, np.generic)):
        return _canonical(value.astype(str).tolist() if value.dtype.kind in "mM" else value.tolist())
    if value is None or isinstance(value, numbers.Number):
        return repr(int(value) if isinstance(value, float) and value.is_integer() else value).encode()
    if isinstance(value, (list, tuple)):
        parts = list(map(_canonical, value))
    elif isinstance(value, (Mapping, set, frozenset)):
        parts = sorted(map(_canonical, value.items() if isinstance(value, Mapping) else value))
    elif dataclasses.is_dataclass(value):
        parts = [_canonical(getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif getattr(value, "__dict__", None):
        return _canonical(vars(value))
    else:
        raise Error(f"A {type(value).__name__} has no value that is the same in every run. Split by a key=.")
    return b"".join(b"%d:%b" % (len(part), part) for part in parts)
