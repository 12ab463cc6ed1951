"""The options that choose a policy, for `plan` and `feed`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from .._errors import Error
from .._planning.buckets import Buckets
from .._planning.policies import Chunk, Fixed, Pack
from .._planning.policy import Policy
from .groups import OptionGroup
from .options import numbers_in, pairs

By = Annotated[list[str] | None, typer.Option(help="Bucket or pack by this feature. Repeatable.")]
MaxLength = Annotated[int | None, typer.Option(help="Longer examples are too long.")]
TooLong = Annotated[str | None, typer.Option(help="error, split, crop, drop, truncate or keep.")]

DEFAULT_TOKENS = 4096
_DEFAULT_ROWS = 8


@dataclass(frozen=True, kw_only=True)
class PolicyOptions(OptionGroup):
    max_tokens: Annotated[int | None, typer.Option(help="Bucket to this many tokens a batch.  [default: 4096]")] = None
    budget: Annotated[list[str] | None, typer.Option(help="FEATURE=TOKENS, for a budget each. Repeatable.")] = None
    batch_size: Annotated[
        int | None, typer.Option(help="Fixed batches of this many examples; with --pack or --chunk, rows.")
    ] = None
    pack: Annotated[int | None, typer.Option(help="Pack whole examples into rows of this length.")] = None
    max_segments: Annotated[int | None, typer.Option(help="The most examples in a packed row.")] = None
    segment_multiple: Annotated[int | None, typer.Option(help="Pad each packed example to a multiple of this.")] = None
    chunk: Annotated[int | None, typer.Option(help="Join the examples, and cut rows of this length.")] = None
    overlap: Annotated[int, typer.Option(help="The tokens that neighbouring chunks share.")] = 0
    shapes: Annotated[
        str | None, typer.Option(help="Pad buckets to at most this many shapes, or to lengths such as 64,128.")
    ] = None
    by: By = None
    max_length: MaxLength = None
    too_long: TooLong = None
    min_length: int = 0  # Only `plan` has this option.

    def policy(self) -> Policy:
        rows = _DEFAULT_ROWS if self.batch_size is None else self.batch_size
        too_long: dict[str, Any] = {"too_long": self.too_long} if self.too_long else {}
        if self.chunk is not None:
            self._allow_only("chunk", "batch_size", "overlap")
            return Chunk(self.chunk, rows, self.overlap)
        if self.pack is not None:
            self._allow_only("pack", "batch_size", "by", "too_long", "max_segments", "segment_multiple")
            length = dict.fromkeys(self.by, self.pack) if self.by else self.pack
            multiple = 1 if self.segment_multiple is None else self.segment_multiple
            return Pack(length, rows, max_segments=self.max_segments, segment_multiple=multiple, **too_long)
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
