"""Checking that a framework has the members that its adapter extends, most of which are private."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from typing import Any

from .._errors import Error

# From the first version that has an adapter's hooks to the last that was tested
ACCELERATE = "accelerate 1.0 to 1.16"
LIGHTNING = "lightning 2.5.3 to 2.6"
MEGATRON_CORE = "megatron-core 0.16 to 0.21"
MEGATRON_TRAINER = "megatron-core 0.21"
TORCHTITAN = "torchtitan 0.4"
TRANSFORMERS = "transformers 5.3 to 5.27"
TRL = "trl 0.29 to 1.21"


def check_hooks(owner: object, hooks: Iterable[str], versions: str) -> None:
    """Refuse to go on unless the `owner` has all the `hooks`, as it does in those `versions`."""
    if missing := [name for name in hooks if not hasattr(owner, name)]:
        raise Error(f"batchmill's adapter needs {', '.join(missing)}, which this version lacks. Install {versions}.")


def module_with(name: str, hooks: Iterable[str], versions: str) -> Any:
    """A module of a trainer that no extra of ours installs."""
    try:
        module = importlib.import_module(name)
    except ImportError as error:
        raise Error(f"batchmill's adapter cannot import {name}: {error}. Install {versions}.") from error
    check_hooks(module, hooks, versions)
    return module
