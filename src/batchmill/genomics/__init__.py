"""Regulatory genomics: DNA encodings, Basenji-format folders, augmentations and metrics."""

from ._build import build
from ._dna import DNAEncoder
from ._folder import read_basenji
from ._metrics import LogPoisson, RSquared
from ._reading import read_windows
from ._transforms import one_hot, reverse_complement, shift

__all__ = [
    "DNAEncoder",
    "LogPoisson",
    "RSquared",
    "build",
    "one_hot",
    "read_basenji",
    "read_windows",
    "reverse_complement",
    "shift",
]
