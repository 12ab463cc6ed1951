"""Refusing local files that were written to since they were opened."""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np

from .._kernels.codes import Ints
from .storage import File, check_unchanged_now

_FILES_CHECKED_AT_EVERY_READ = 64  # A check costs as much as reading a row.
_SECONDS_BETWEEN_CHECKS = 1.0


class ChangeWatcher:
    """The `files` go by their numbers. None stands for one that needs no watching."""

    def __init__(self, files: Sequence[File | None]) -> None:
        self.files = files
        self._looked_at = np.zeros(len(files))

    def check(self, numbers: Ints) -> None:
        """These distinct files have just been read. Of very many, each is looked at seldom."""
        now = time.monotonic()
        if len(numbers) > _FILES_CHECKED_AT_EVERY_READ:
            numbers = numbers[now - self._looked_at[numbers] > _SECONDS_BETWEEN_CHECKS]
        for number in numbers.tolist():
            file = self.files[number]
            if file is not None:
                check_unchanged_now(file)
        self._looked_at[numbers] = now
