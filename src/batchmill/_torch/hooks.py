"""Checking that a framework has the members that its adapter extends, most of which are private."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from .._errors import Error

_LAST_TESTED = {
    "accelerate": "1.16",
    "lightning": "2.6",
    "pytorch_lightning": "2.6",
    "transformers": "5.27",
    "trl": "1.21",
}


def check_hooks(adapter: str, owner: object, hooks: Iterable[str], package: str, first_version: str) -> None:
    """Refuse to go on unless the `owner` has all the `hooks`, which came with that version of the `package`."""
    missing = [name for name in hooks if not hasattr(owner, name)]
    if not missing:
        return
    version = sys.modules[package].__version__
    raise Error(
        f"batchmill.torch.{adapter} needs {', '.join(missing)}, which {package} {version} does not have. The versions "
        f"from {first_version} to {_LAST_TESTED[package]} have that: install one of those."
    )
