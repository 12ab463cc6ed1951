"""A blend as the user asked for it, before any policy is known."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ..._sources.mixture import Mixture
from ..._sources.source import Source


class Stage(NamedTuple):
    """From that token of the run on, the sources have these shares, which add up to 1."""

    start: int
    shares: dict[str, float]


@dataclass(frozen=True, repr=False)
class Blend:
    """What `blend` returns: a training run, for `Loader`."""

    _sources: dict[str, Source]
    _joined: Mixture  # all the examples of the sources, end to end
    _stages: list[Stage]
    _tokens: int  # in the whole run
    _max_passes: float | None
    _by: str | None  # the feature whose tokens are counted, if the user chose one

    def _has_weight(self, name: str) -> bool:
        """Whether that source gets a share in any stage."""
        return any(stage.shares.get(name) for stage in self._stages)

    def __repr__(self) -> str:
        return f"<Blend of {self._tokens:,} tokens from {len(self._sources):,} sources in {len(self._stages):,} stages>"
