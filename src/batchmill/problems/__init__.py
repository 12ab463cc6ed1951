"""Named datasets that generate themselves, as in tensor2tensor."""

from . import _algorithmic  # noqa: F401  (registers its problems)
from ._problem import Problem
from ._registry import get, names, register

__all__ = ["Problem", "get", "names", "register"]
