"""Keyed randomness. NumPy does not promise stable streams, so orders come from a hash of our own."""

from __future__ import annotations

import hashlib

import numpy as np

from .. import _kernels as kernels
from .._kernels.codes import Ints


def key_of(*parts: int | str) -> int:
    """A positive 63-bit key. Unlike with `seed + epoch`, different parts never give related keys."""
    text = "\0".join(map(str, parts)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) >> 1 | 1


def chance_key(seed: int, *parts: int | str) -> int:
    """The key of what is random about each example: where it is cropped, and what a mapped function draws."""
    return key_of(seed, "crop", *parts)


def permutation(size: int, key: int) -> Ints:
    positions = np.arange(size)
    kernels.permute(positions, size, key)
    return positions
