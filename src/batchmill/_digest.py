"""Short hashes that are the same on every machine. Stored formats hold them, so they must never change."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import Any


def digest(value: Any) -> str:
    """Of anything that JSON can hold."""
    return digest_of_bytes(json.dumps(value, sort_keys=True).encode())


def digest_of_bytes(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def digest_of_parts(parts: Iterable[bytes | memoryview]) -> str:
    """The same as that of the parts joined."""
    total = hashlib.sha256()
    for part in parts:
        total.update(part)
    return total.hexdigest()[:32]
