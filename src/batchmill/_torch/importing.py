"""Importing a trainer that no extra of ours installs."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from typing import Any

from .._errors import Error


def module_with(name: str, hooks: Iterable[str], versions: str) -> Any:
    """The module of that `name`, which has all the `hooks` in those `versions`."""
    try:
        module = importlib.import_module(name)
    except ImportError as error:
        raise Error(f"This needs {name} as in {versions}, but importing it failed: {error}.") from error
    for hook in hooks:
        if not hasattr(module, hook):
            raise Error(f"The installed {name} has no {hook}, which this adapter needs. Install {versions}.")
    return module
