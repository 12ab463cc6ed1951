"""Short hashes that are the same on every machine. Stored formats hold them, so they must never change."""

from __future__ import annotations

import hashlib
import json
from typing import Any


def digest(value: Any) -> str:
    """Of anything that JSON can hold."""
    return digest_of_bytes(json.dumps(value, sort_keys=True).encode())


def digest_of_bytes(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
