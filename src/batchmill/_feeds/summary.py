"""What an epoch will hold, as it is told to people."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from .._text import counted, for_people, table

_NAMED_SOURCES = 5
_LOSSES = {
    "dropped_too_short": "dropped as too short",
    "dropped_too_long": "dropped as too long",
    "truncated": "cut short",
    "dropped_remainder": "dropped with the last step",
    "damaged_records": "skipped as damaged",
}
_LEFT_OUT = {"skipped_steps": "step", "excluded": "example"}


@dataclass(frozen=True)
class SourceShare:
    """What a source gives in one stage of a blend, which starts at that token of the run."""

    stage: int
    source: str
    tokens: int
    share: float
    passes: float


@dataclass(frozen=True)
class StageSteps:
    """The steps of the stage of a loader's schedule that was given for that `token`."""

    token: int
    first_step: int
    steps: int
    policy: str
    batches_per_step: int
    tokens: int


@dataclass(frozen=True)
class Contents:
    """The tokens in some steps, and the room for them. Those of a blend are divided into `shares`, and into `stages`.

    `unfinished` has each source that is still in its first pass after them, with the share of it that has come.
    """

    tokens: int
    positions: int
    shares: list[SourceShare] = field(default_factory=list)
    stages: list[StageSteps] = field(default_factory=list)
    unfinished: dict[str, float] = field(default_factory=dict)

    @staticmethod
    def sum_of(parts: list[Contents]) -> Contents:
        """Of steps that follow each other."""
        by_stage: dict[int, list[SourceShare]] = {}
        for part in parts:
            for share in part.shares:
                by_stage.setdefault(share.stage, []).append(share)
        shares = []
        for stage, own in by_stage.items():
            total = sum(share.tokens for share in own)
            for source in dict.fromkeys(share.source for share in own):
                tokens = sum(share.tokens for share in own if share.source == source)
                passes = sum(share.passes for share in own if share.source == source)
                shares.append(SourceShare(stage, source, tokens, tokens / max(1, total), passes))
        tokens = sum(part.tokens for part in parts)
        positions = sum(part.positions for part in parts)
        return Contents(tokens, positions, shares, unfinished=parts[-1].unfinished)

    def times(self, factor: float) -> Contents:
        """Its sources still go through as many passes."""
        shares = [replace(share, tokens=round(share.tokens * factor)) for share in self.shares]
        return replace(
            self, tokens=round(self.tokens * factor), positions=round(self.positions * factor), shares=shares
        )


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
    stages: list[StageSteps] = field(default_factory=list)
    unfinished: dict[str, float] = field(default_factory=dict)

    @property
    def padding(self) -> float:
        return max(0.0, 1 - self.tokens / self.positions) if self.positions else 0.0

    def __str__(self) -> str:
        lines = [for_people(self._totals()), *self._losses()]
        if self.balance:
            among = "within each step" if self.balance == 1 else f"among each {self.balance:,} steps"
            lines.append(f"Rows are balanced {among}, by the cost of attention within their segments.")
        if self.stages:
            stages = [(s.token, s.first_step, s.steps, s.batches_per_step, s.tokens, s.policy) for s in self.stages]
            lines += ["", table(["from token", "from step", "steps", "batches", "tokens", "policy"], stages)]
        if self.shares:
            rows = [(s.stage, s.source, s.tokens, f"{s.share:.2%}", f"{s.passes:,.2f}") for s in self.shares]
            lines += ["", table(["from token", "source", "tokens", "share", "passes"], rows)]
        return "\n".join(lines)

    def _totals(self) -> str:
        what = counted(self.tokens, "example")
        if self.feature:
            what = f"{counted(self.tokens, 'token')} of {self.feature}"
        sizes = {self.batches_per_step, *(stage.batches_per_step for stage in self.stages)}
        batches = f"{min(sizes):,} to {max(sizes):,} batches"
        if len(sizes) == 1:
            batches = "1 batch" if self.batches_per_step == 1 else f"{self.batches_per_step:,} batches"
        return f"{counted(self.steps, 'step')} of {batches}: {what}, with {self.padding:.1%} padding."

    def _losses(self) -> list[str]:
        lines = []
        left_out = [counted(self.counts[name], what) for name, what in _LEFT_OUT.items() if self.counts.get(name)]
        if left_out:
            lines.append(f"Left out as asked: {' and '.join(left_out)}.")
        if self.unfinished:
            named = [f"{passes:.0%} of {name}" for name, passes in list(self.unfinished.items())[:_NAMED_SOURCES]]
            others = len(self.unfinished) - len(named)
            more = f", and a part of {counted(others, 'more source')}" if others else ""
            lines.append(for_people(f"The run ends in mid-pass, when it has had {', '.join(named)}{more}."))
        losses = [f"{count:,} {_LOSSES[name]}" for name, count in self.counts.items() if count and name in _LOSSES]
        if losses:
            where = " in a pass through each source" if self.shares else ""
            lines.append(f"Lost{where}: {counted(self.counts['lost_tokens'], 'token')}; {', '.join(losses)}.")
        else:
            lines.append("Beyond that, nothing is dropped or cut short." if lines else "No token is lost.")
        return lines
