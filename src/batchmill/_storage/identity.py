"""A fingerprint of code, options and inputs that is the same in every run, so that only the same work is reused.

A pickle would not do: it names importable functions without their code, and differs from run to run.
"""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import os
import sys
import sysconfig
import types
from typing import Any, NamedTuple

import numpy as np

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_OWN = os.path.dirname(os.path.dirname(__file__))
_CLASS_MACHINERY = ("__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl")


class Identity(NamedTuple):
    """A hash of a value, and the local files that strings and paths in it name."""

    digest: str
    files: list[str]


def identify(value: object) -> Identity:
    """Follows functions into the globals that they use, except in installed libraries."""
    walk = _Walk()
    walk.add(value)
    return Identity(walk.hash.hexdigest()[:32], sorted(walk.files))


def stamps(files: list[str]) -> dict[str, list[int]]:
    """The size and time of each file that is there."""
    found = {}
    for path in files:
        with contextlib.suppress(OSError):
            found[path] = [(status := os.stat(path)).st_size, status.st_mtime_ns]
    return found


def is_installed(module_name: str | None) -> bool:
    """Whether a module is a library's, and not the user's own."""
    module = sys.modules.get(module_name or "")
    path = getattr(module, "__file__", None)
    if path is None:
        return module is not None and module_name != "__main__"
    return module_name != "__main__" and str(path).startswith((*_INSTALLED, _OWN))


def _user_modules() -> list[str]:
    own = [module for name, module in list(sys.modules.items()) if name != "__main__" and not is_installed(name)]
    return [path for module in own if (path := getattr(module, "__file__", None))]


def _names(code: types.CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]


class _Walk:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.files: set[str] = set()
        self._seen: dict[int, tuple[int, object]] = {}  # Keeping each object keeps its id from being reused.

    def _text(self, *parts: object) -> None:
        self.hash.update(repr(parts).encode(errors="backslashreplace"))

    def add(self, value: Any) -> None:
        if value is None or type(value) in (bool, float, complex):
            self._text(value)
        elif type(value) is int:
            self._text(hex(value))
        elif isinstance(value, (bytes, bytearray)):
            self._text(len(value))
            self.hash.update(value)
        elif isinstance(value, (str, os.PathLike)):
            self._text(str(value))
            if len(str(value)) < 4096 and os.path.isfile(value):
                self.files.add(os.path.abspath(value))
        elif type(value) is tuple:
            self._each(value)
        elif id(value) in self._seen:
            self._text("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._add_object(value)

    def _each(self, values: Any) -> None:
        self._text(type(values).__name__, len(values))
        for value in values:
            self.add(value)

    def _add_object(self, value: Any) -> None:
        if type(value) in (list, dict):
            self._each(value if type(value) is list else list(value.items()))
        elif type(value) in (set, frozenset):
            members = sorted(map(identify, value))
            self._text([member.digest for member in members])
            self.files.update(path for member in members for path in member.files)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self._text(value.dtype.str, value.shape)
            self.hash.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif isinstance(value, types.CodeType):
            self._each((value.co_code, value.co_consts, value.co_names))
        elif isinstance(value, types.ModuleType):
            self._text(value.__name__)
            if not is_installed(value.__name__):  # It may lead to any other module of the user's.
                self.files.update(_user_modules())
        elif isinstance(value, (property, staticmethod, classmethod)):
            self.add(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, (type, types.FunctionType)):
            self._text(value.__qualname__)
            self._each(self._definition(value))
        else:
            self._add_instance(value)

    def _definition(self, value: type | types.FunctionType) -> list[Any]:
        installed = is_installed(value.__module__)
        if isinstance(value, type):
            members = [item for item in vars(value).items() if item[0] not in _CLASS_MACHINERY]
            return [value.__module__] if installed else [value.__bases__, members]
        cells = []
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):
                cells.append(cell.cell_contents)
        used = [] if installed else [value.__globals__.get(name) for name in _names(value.__code__)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]

    def _add_instance(self, value: Any) -> None:
        self.add(type(value))
        self.add(inspect.getattr_static(value, "__wrapped__", None))  # as under functools.cache
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:  # Locks, files and connections: nothing that a result should depend on.
            return
        self._each([reduced] if isinstance(reduced, str) else [*reduced[1:3], *(list(i or ()) for i in reduced[3:5])])
