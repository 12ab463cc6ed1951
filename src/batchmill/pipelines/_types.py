"""A stage's input or output type: a class, or a dict from names to classes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

from .._errors import Error

Signature: TypeAlias = type | dict[str, type]


def checked_signature(signature: Any, what: str) -> Signature:
    if isinstance(signature, type):
        return signature
    if not isinstance(signature, Mapping) or not signature:
        raise Error(f"{what} must be a class, or a dict from names to classes, not {signature!r}.")
    for name, kind in signature.items():
        if not isinstance(name, str) or not isinstance(kind, type):
            raise Error(f"{what} must map names to classes, but has {name!r}: {kind!r}.")
    return dict(signature)


def spelled(signature: Signature) -> str:
    if isinstance(signature, dict):
        return "{" + ", ".join(f"{name!r}: {kind.__name__}" for name, kind in signature.items()) + "}"
    return signature.__name__


def satisfies(given: Signature, wanted: Signature) -> bool:
    """A subclass satisfies its base. `object` promises nothing, so its items are checked as they come."""
    if isinstance(given, dict) and isinstance(wanted, dict):
        return given.keys() == wanted.keys() and all(satisfies(given[name], wanted[name]) for name in given)
    return isinstance(given, type) and isinstance(wanted, type) and (given is object or issubclass(given, wanted))


def is_instance(item: Any, signature: Signature) -> bool:
    if isinstance(signature, dict):
        named = isinstance(item, dict) and item.keys() == signature.keys()
        return named and all(isinstance(item[name], kind) for name, kind in signature.items())
    return isinstance(item, signature)


def result_fault(result: Any, signature: Signature) -> str | None:
    """What is wrong with what a stage's `transform` returned, if anything."""
    if isinstance(signature, dict):
        if not isinstance(result, dict):
            return f"it returned a {type(result).__name__}, not a dict of lists"
        if result.keys() != signature.keys():
            return f"it returned the outputs {list(result)}, not {list(signature)}"
        faults = ((name, result_fault(result[name], kind)) for name, kind in signature.items())
        return next((f"for {name!r} {fault}" for name, fault in faults if fault), None)
    if not isinstance(result, list):
        return f"it returned a {type(result).__name__}, not a list"
    for item in result:
        if not isinstance(item, signature):
            return f"it returned an item of type {type(item).__name__}, not {signature.__name__}"
    return None
