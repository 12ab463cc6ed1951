"""What an epoch will hold, as it is told to people."""

from __future__ import annotations

from dataclasses import dataclass, field

from .._text import counted, for_people, table

_LOSSES = {
    "dropped_too_short": "dropped as too short",
    "dropped_too_long": "dropped as too long",
    "truncated": "cut short",
    "dropped_remainder": "dropped with the last step",
    "damaged_records": "skipped as damaged",
}


@dataclass(frozen=True)
class SourceShare:
    """What a source gives in one stage of a blend, which starts at that token of the run."""

    stage: int
    source: str
    tokens: int
    share: float
    passes: float


@dataclass(frozen=True)
class Contents:
    """The tokens in some steps, and the room for them. Those of a blend are divided into `shares`."""

    tokens: int
    positions: int
    shares: list[SourceShare] = field(default_factory=list)


@dataclass(frozen=True)
class Summary:
    """`tokens` are the elements of `feature`, and `positions` the room for them."""

    steps: int
    batches_per_step: int
    feature: str | None
    tokens: int
    positions: int
    counts: dict[str, int]
    shares: list[SourceShare] = field(default_factory=list)
    balance: int | None = None

    @property
    def padding(self) -> float:
        return max(0.0, 1 - self.tokens / self.positions) if self.positions else 0.0

    def __str__(self) -> str:
        what = (
            counted(self.tokens, "token") + f" of {self.feature}" if self.feature else counted(self.tokens, "example")
        )
        batches = "1 batch" if self.batches_per_step == 1 else f"{self.batches_per_step:,} batches"
        lines = [for_people(f"{counted(self.steps, 'step')} of {batches}: {what}, with {self.padding:.1%} padding.")]
        losses = [f"{count:,} {_LOSSES[name]}" for name, count in self.counts.items() if count and name in _LOSSES]
        where = " in a pass through each source" * bool(self.shares)
        lines.append(
            f"Lost{where}: {counted(self.counts['lost_tokens'], 'token')}; {', '.join(losses)}."
            if losses
            else "No token is lost."
        )
        if self.balance:
            among = "within each step" if self.balance == 1 else f"among each {self.balance:,} steps"
            lines.append(f"Rows are balanced {among}, by the cost of attention within their segments.")
        if self.shares:
            rows = [(s.stage, s.source, s.tokens, f"{s.share:.2%}", f"{s.passes:,.2f}") for s in self.shares]
            lines += ["", table(["from token", "source", "tokens", "share", "passes"], rows)]
        return "\n".join(lines)
