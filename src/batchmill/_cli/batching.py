"""The options that choose a policy, for `plan` and `feed`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from .._errors import Error
from .._planning.buckets import Buckets
from .._planning.policies import Chunk, Fixed, Pack
from .._planning.policy import Policy
from .options import numbers_in, pairs

MaxTokens = Annotated[int | None, typer.Option(help="Bucket to this many tokens a batch.  [default: 4096]")]
Budgets = Annotated[list[str] | None, typer.Option("--budget", help="FEATURE=TOKENS, for a budget each. Repeatable.")]
BatchSize = Annotated[
    int | None, typer.Option(help="Fixed batches of this many examples; with --pack or --chunk, rows.")
]
PackLength = Annotated[int | None, typer.Option("--pack", help="Pack whole examples into rows of this length.")]
MaxSegments = Annotated[int | None, typer.Option(help="The most examples in a packed row.")]
ChunkLength = Annotated[int | None, typer.Option("--chunk", help="Join the examples, and cut rows of this length.")]
Overlap = Annotated[int, typer.Option(help="The tokens that neighbouring chunks share.")]
Shapes = Annotated[
    str | None, typer.Option(help="Pad buckets to at most this many shapes, or to lengths such as 64,128.")
]
By = Annotated[list[str] | None, typer.Option(help="Bucket or pack by this feature. Repeatable.")]
MaxLength = Annotated[int | None, typer.Option(help="Longer examples are too long.")]
TooLong = Annotated[str | None, typer.Option(help="error, split, crop, drop, truncate or keep.")]
BatchesPerStep = Annotated[int | None, typer.Option(help="Over all ranks.  [default: one for each]")]

DEFAULT_TOKENS, _DEFAULT_ROWS = 4096, 8


@dataclass(frozen=True, kw_only=True)
class Batching:
    max_tokens: int | None = None
    budget: list[str] | None = None
    batch_size: int | None = None
    pack: int | None = None
    max_segments: int | None = None
    chunk: int | None = None
    overlap: int = 0
    shapes: str | None = None
    by: list[str] | None = None
    max_length: int | None = None
    too_long: str | None = None
    min_length: int = 0

    def policy(self) -> Policy:
        rows = _DEFAULT_ROWS if self.batch_size is None else self.batch_size
        too_long: dict[str, Any] = {"too_long": self.too_long} if self.too_long else {}
        if self.chunk is not None:
            self._allow_only("chunk", "batch_size", "overlap")
            return Chunk(self.chunk, rows, self.overlap)
        if self.pack is not None:
            self._allow_only("pack", "batch_size", "by", "too_long", "max_segments")
            length = dict.fromkeys(self.by, self.pack) if self.by else self.pack
            return Pack(length, rows, max_segments=self.max_segments, **too_long)
        if self.batch_size is not None:
            self._allow_only("batch_size")
            return Fixed(self.batch_size)
        self._allow_only(
            "budget" if self.budget else "max_tokens", "shapes", "by", "max_length", "min_length", "too_long"
        )
        budgets = {name: numbers_in("--budget", text)[0] for name, text in pairs("--budget", self.budget).items()}
        lengths = numbers_in("--shapes", self.shapes) if self.shapes else [None]
        is_limited = self.max_length is not None or "," in (self.shapes or "")
        return Buckets(
            budgets or (DEFAULT_TOKENS if self.max_tokens is None else self.max_tokens),
            by=self.by or None,
            shapes=lengths if "," in (self.shapes or "") else lengths[0],  # type: ignore[arg-type]
            min_length=self.min_length,
            max_length=self.max_length,
            **too_long or {"too_long": "error" if is_limited else "keep"},
        )

    def _allow_only(self, chosen: str, *others: str) -> None:
        for name, value in vars(self).items():
            if value and name not in (chosen, *others):
                raise Error(f"--{name} does not go with --{chosen}.".replace("_", "-"))
