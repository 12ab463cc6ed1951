"""Importing the user's own code."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

from .._errors import Error


def import_module(name: str) -> Any:
    """Import a module of the user's, by its name or its file, looking in the current folder too."""
    folder, module = os.path.split(name.removesuffix(".py"))
    sys.path.insert(0, os.path.abspath(folder))
    try:
        return importlib.import_module(module)
    except (ImportError, ValueError, TypeError) as error:
        raise Error(f"Cannot import {name}: {error}.") from error


def import_modules(names: list[str] | None) -> None:
    for name in names or ():
        import_module(name)
