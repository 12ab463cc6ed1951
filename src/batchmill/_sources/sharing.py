"""The warning for a function that would use one tokenizer of Transformers on several threads.

Such a tokenizer keeps the options of a call, such as its length limit or its language, in itself. So calls that overlap
get each other's options, and nothing fails. Only what a function plainly holds is looked at, and none of it is run.
"""

from __future__ import annotations

import contextlib
import dis
import sys
import threading
import types
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from .._errors import warn
from .._storage.identity import is_installed
from .per_thread import PerThread

_UNSAFE_CLASSES = {"PreTrainedTokenizerBase", "ProcessorMixin"}
_MOST_OBJECTS = 20_000
_MOST_MEMBERS = 256  # of one list or dict, which may be all of a dataset


def warn_of_sharing(functions: Iterable[object], what: str, stacklevel: int) -> bool:
    """For functions that are about to run on several threads. Return whether there was cause."""
    distinct = {id(function): function for function in functions}  # Thousands of sources may have the same.
    for function in distinct.values():
        shared = _unsafe_class_in(function)
        if shared is not None:
            warn(
                f"{what} runs on several threads, and holds a {shared.__name__}, which is not safe to share: one call "
                "can get the options of another. Use batchmill.per_thread(tokenizer) in its place.",
                stacklevel + 1,
            )
            return True
    return False


def _unsafe_class_in(function: object) -> type | None:
    if "transformers" not in sys.modules:
        return None
    seen = {id(function): function}  # Keeping each object keeps its id from being reused.
    waiting = deque([function])
    while waiting:
        value = waiting.popleft()
        if _is_unsafe(type(value)):
            return type(value)
        for held in _held_by(value):
            if id(held) not in seen and len(seen) < _MOST_OBJECTS and type(held) not in (str, bytes, int, float):
                seen[id(held)] = held
                waiting.append(held)
    return None


def _is_unsafe(kind: type) -> bool:
    """By name, since importing these classes takes seconds."""
    return any(
        base.__name__ in _UNSAFE_CLASSES and base.__module__.startswith("transformers.") for base in kind.__mro__
    )


def _held_by(value: Any) -> Iterable[object]:
    kind = type(value)
    if issubclass(kind, (PerThread, threading.local, types.ModuleType)):
        return ()
    if issubclass(kind, dict):
        return list(islice(dict.values(value), _MOST_MEMBERS))
    if issubclass(kind, (list, tuple)):
        return list(islice(value, _MOST_MEMBERS))
    if issubclass(kind, partial):
        return value.func, value.args, value.keywords
    if issubclass(kind, (types.MethodType, staticmethod, classmethod)):
        return value.__func__, getattr(value, "__self__", None)
    if issubclass(kind, types.FunctionType):
        return _used_by(value)
    if issubclass(kind, type):
        return () if is_installed(value.__module__) else (*value.__bases__, *vars(value).values())
    return _attributes_of(value)


def _attributes_of(value: object) -> Iterator[object]:
    yield type(value)
    with contextlib.suppress(AttributeError):
        yield object.__getattribute__(value, "__dict__")
    for base in type(value).__mro__:
        for slot in vars(base).get("__slots__", ()):
            with contextlib.suppress(AttributeError):
                yield object.__getattribute__(value, slot)


def _used_by(function: types.FunctionType) -> Iterator[object]:
    yield function.__defaults__
    yield function.__kwdefaults__
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            yield cell.cell_contents
    if not is_installed(function.__module__):
        yield from _globals_in(function.__code__, function.__globals__)


def _globals_in(code: types.CodeType, names: dict[str, Any]) -> Iterator[object]:
    """Those that the code reads, and what it reads from those that are modules, as in `common.tokenizer`."""
    value = None
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            value = names.get(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and issubclass(type(value), types.ModuleType):
            value = vars(value).get(instruction.argval)
        else:
            value = None
        yield value
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _globals_in(constant, names)
