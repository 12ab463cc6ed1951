"""What a loader lets a framework decide."""

from __future__ import annotations

from typing import Any

from .run_transform import Batch


class Framework:
    """As it stands, this is plain NumPy. An adapter overrides what it needs to, and must stay picklable."""

    widens = False  # whether integers that the framework's losses refuse come as int64
    replaces_data_loader = False  # whether use inside one is refused, where otherwise it would get a warning

    def group(self) -> tuple[int, int] | None:
        """The rank and world size to follow now, if they can change after the loader is made."""
        return None

    def start_epoch(self) -> None:
        """Get ready, or refuse to start in a place where it would go wrong. This runs on the loop's own thread."""

    def convert(self, batch: Batch) -> Any:
        """What the training loop gets for a batch. This runs on the loop's own thread."""
        return batch
