"""Named datasets that generate themselves, as in tensor2tensor."""

from . import _algorithmic, _expression  # noqa: F401  (they register their problems)
from ._encoders import ByteEncoder, SymbolEncoder
from ._problem import Problem
from ._registry import get, names, register

__all__ = ["ByteEncoder", "Problem", "SymbolEncoder", "get", "names", "register"]
