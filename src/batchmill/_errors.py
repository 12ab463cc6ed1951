"""The exceptions that bad input can cause, and the checks of options that raise them."""

from __future__ import annotations

import difflib
import importlib
import numbers
import warnings
from collections.abc import Iterable
from typing import Any

from ._text import for_people


class Error(Exception):
    """Bad data or a bad option. The message names the place and the cause.

    >>> bm.Fixed(0)
    Traceback (most recent call last):
    batchmill.Error: size must be a whole number of at least 1, not 0.
    """

    __module__ = "batchmill"  # Tracebacks show the name to catch.

    def __str__(self) -> str:
        """Each argument is a line. Names and values in it cannot start another, or steer a terminal."""
        return "\n".join(for_people(str(line)) for line in self.args)


class DamageError(Error):
    """A file's bytes are not what was written."""

    def __init__(self, path: str, record: int, byte: int, cause: str) -> None:
        super().__init__(path, record, byte, cause)

    def __str__(self) -> str:
        return for_people(f'{place(*self.args[:3])}: {self.args[3]}. Run "batchmill verify" to list the damage.')


def warn(message: str, stacklevel: int = 1) -> None:
    warnings.warn(for_people(message), stacklevel=stacklevel + 1)


class Warnings:
    """Gives a warning on each topic only once, also if several threads have cause for it."""

    def __init__(self) -> None:
        self._given: dict[str, object] = {}

    def has_given(self, topic: str) -> bool:
        return topic in self._given

    def give(self, topic: str, message: str) -> None:
        claim = object()
        if self._given.setdefault(topic, claim) is not claim:
            return
        try:
            warn(message, stacklevel=2)
        except Warning:  # The program makes warnings errors, and an error must come every time.
            del self._given[topic]
            raise


def place(path: str, record: int, byte: int) -> str:
    return f"{path}: record {record:,} (byte {byte:,})"


def whole_number(name: str, value: object, least: int = 1) -> int:
    """Return the option `name` as an int, or say what is wrong with it."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise Error(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def one_of(what: str, value: object, known: Iterable[object]) -> None:
    """Refuse a `value` that is not `known`, suggesting the nearest one."""
    choices = list(known)
    if value in choices:
        return
    close = difflib.get_close_matches(str(value), [str(choice) for choice in choices], n=1)
    listed = ", ".join(map(repr, choices[:20])) + (", ..." if len(choices) > 20 else "")
    hint = f"Did you mean {close[0]!r}?" if close else f"The choices are: {listed or 'none'}."
    raise Error(f"Unknown {what} {value!r}. {hint}")


def names_in(option: str, value: object) -> list[str]:
    """An option that takes one name or several, as a list."""
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in names):
        raise Error(f"{option} takes a name or a list of names, not {value!r:.60}.")
    return [str(name) for name in names]


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or name the extra that provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(f"This needs {module}: install batchmill with its [{extra}] extra.") from error
