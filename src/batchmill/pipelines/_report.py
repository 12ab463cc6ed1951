"""The report of a run."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from .._text import printable, table
from ._ledger import Account
from ._statistics import Statistic, merge_into, statistic_from_json

_SHOWN_INPUTS = 20


@dataclass(frozen=True)
class Dropped:
    """An input that gave no output: its position, its path or a sketch of it, and where and why it ended."""

    index: int
    input: str
    stage: str
    reason: str
    failed: bool = False


@dataclass
class Report:
    """What became of every input of a run: each gave some outputs, or is among the dropped. Print it as a table.

    Args:
        inputs: How many there were.
        outputs: The number of items in each.
        stages: Each one's `items_in`, `items_out`, `seconds`, and `dropped` items by reason.
        statistics: The stages' counters and histograms, merged.
        dropped: Each input that gave nothing: its `index`, a sketch of the `input`, the `stage` where it ended, the
            `reason`, and whether it `failed`.

    >>> @bm.pipelines.stage
    ... def odd(number: int) -> int | None:
    ...     return number if number % 2 else None
    >>> report = bm.pipelines.load_pipeline(odd, [1, 2, 3]).report
    >>> report.inputs, report.outputs, report.dropped[0].reason
    (3, {'dataset': 2}, 'produced no output')
    """

    inputs: int = 0
    outputs: dict[str, int] = field(default_factory=dict)
    stages: dict[str, Account] = field(default_factory=dict)
    statistics: dict[str, Statistic] = field(default_factory=dict)
    dropped: list[Dropped] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """The report as JSON values, as it is saved in report.json."""
        return {
            "version": 1,
            "inputs": self.inputs,
            "outputs": self.outputs,
            "stages": {name: asdict(account) for name, account in self.stages.items()},
            "statistics": {name: statistic._to_json() for name, statistic in self.statistics.items()},
            "dropped": [vars(dropped) for dropped in self.dropped],
        }

    def _add(self, part: dict[str, Any]) -> None:
        """Add the JSON of the report on later inputs."""
        self.inputs += part["inputs"]
        _add_counts(self.outputs, part["outputs"])
        for name, other in part["stages"].items():
            account = self.stages.setdefault(name, Account())
            account.items_in += other["items_in"]
            account.items_out += other["items_out"]
            account.seconds += other["seconds"]
            _add_counts(account.dropped, other["dropped"])
        merge_into(self.statistics, (statistic_from_json(*item) for item in part["statistics"].items()))
        self.dropped += (Dropped(**dropped) for dropped in part["dropped"])

    def __str__(self) -> str:
        outputs = ", ".join(f"{count:,} in {name}" for name, count in self.outputs.items())
        failed = sum(dropped.failed for dropped in self.dropped)
        summary = f"{self.inputs:,} inputs gave {outputs}. "
        summary += f"{len(self.dropped) - failed:,} gave nothing and {failed:,} failed."
        rows = [_row(name, account) for name, account in self.stages.items()]
        parts = [printable(summary), table(["stage", "in", "out", "time", "dropped"], rows)]
        if self.statistics:
            parts.append("\n".join(str(self.statistics[name]).rstrip() for name in sorted(self.statistics)))
        if self.dropped:
            first = sorted(self.dropped, key=lambda dropped: not dropped.failed)[:_SHOWN_INPUTS]
            more = f"\nand {len(self.dropped) - len(first):,} more" if len(self.dropped) > len(first) else ""
            parts.append(table(["input", "ended in", "because"], [(d.input, d.stage, d.reason) for d in first]) + more)
        return "\n\n".join(parts)


def _row(stage: str, account: Account) -> tuple[Any, ...]:
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in account.dropped.items())
    return stage, account.items_in, account.items_out, f"{account.seconds:.2f} s", reasons


def _add_counts(totals: dict[str, int], counts: dict[str, int]) -> None:
    for name, count in counts.items():
        totals[name] = totals.get(name, 0) + count
