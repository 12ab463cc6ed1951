"""The `Pipeline` class, chains of pipelines, and the one function that calls a stage."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .._errors import Error, one_of
from ._ledger import current
from ._statistics import Statistic
from ._types import Signature, checked_signature, is_instance, result_fault, satisfies, spelled


class Drop(Exception):
    """Raise this in a stage to discard its item. The report counts it.

    A function stage may also return it, or yield it to discard one candidate and go on.

    Args:
        reason: Why, in a few words. Drops with the same reason are counted together.

    >>> @bm.pipelines.stage
    ... def positive(number: int) -> int:
    ...     return number if number > 0 else Drop("not positive")
    >>> bm.pipelines.load_pipeline(positive, [1, -1]).report.stages["positive"].dropped
    {'not positive': 1}
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = str(reason)


class Pipeline:
    """A stage. `@stage` makes one of a function, and a subclass defines `transform`.

    `a | b` chains two stages, and `stage["name"]` is one of several outputs, as a source in a `DAGPipeline`.

    Args:
        input_type: A class, or a dict from names to classes.
        output_type: The same, for what it gives.
        name: For reports. By default, that of the class.

    >>> class Words(Pipeline):
    ...     def transform(self, item):
    ...         self.set_stats([bm.pipelines.Counter("letters", len(item))])
    ...         return item.split()
    >>> words = Words(str, str)
    >>> words.transform("to be"), str(words.get_stats()[0])
    (['to', 'be'], 'Words_letters: 5')
    """

    _is_composite = False

    def __init__(self, input_type: Signature, output_type: Signature, name: str | None = None) -> None:
        self.name = type(self).__name__ if name is None else name
        if not self.name or not isinstance(self.name, str):
            raise Error(f"A stage's name must be a string that is not empty, not {name!r}.")
        self.input_type = checked_signature(input_type, f"The input type of {self.name!r}")
        self.output_type = checked_signature(output_type, f"The output type of {self.name!r}")
        self._stats: dict[int, list[Statistic]] = {}  # by thread, since an executor's threads share a stage

    def transform(self, item: Any) -> Any:
        """Turn one `item` into a list of items or, with several outputs, into a dict of such lists."""
        raise NotImplementedError(f"{type(self).__name__} must define transform().")

    def set_stats(self, stats: Iterable[Statistic]) -> None:
        """Report the `stats` that this call of `transform` counted. Copies are kept, each renamed STAGE_STAT."""
        if not isinstance(stats, Iterable):
            raise Error(f"Stage {self.name!r}: set_stats() takes a list of statistics, not {stats!r:.60}.")
        copies = []
        for statistic in stats:
            if not isinstance(statistic, Statistic):
                raise Error(f"Stage {self.name!r}: {statistic!r:.60} is not a Counter or a Histogram.")
            copies.append(statistic.copy())
            copies[-1].name = f"{self.name}_{statistic.name}"
        self._stats[threading.get_ident()] = copies

    def get_stats(self) -> list[Statistic]:
        """Copies of the statistics of the last call."""
        return [statistic.copy() for statistic in self._stats.get(threading.get_ident(), ())]

    def __getitem__(self, key: str) -> Selection:
        """One of several named outputs, as a source in a `DAGPipeline`."""
        return Selection(self, key)

    def __or__(self, other: Pipeline) -> Pipeline:
        """A stage that feeds this one's items to the other."""
        if not isinstance(other, Pipeline):
            raise Error(f"Only stages can be chained, and {other!r:.60} is none. Decorate a function with @stage.")
        first, second = (part.stages if isinstance(part, Chain) else [part] for part in (self, other))
        return Chain(first + second)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stats": {}}

    def __repr__(self) -> str:
        return f"<stage {self.name!r}: {spelled(self.input_type)} -> {spelled(self.output_type)}>"


@dataclass(frozen=True)
class Selection:
    source: Any
    key: str

    def __post_init__(self) -> None:
        if not isinstance(self.source.output_type, dict):
            raise Error(f"{self.source.name!r} has a single output, so it has no output {self.key!r} to select.")
        one_of(f"output of {self.source.name!r}", self.key, self.source.output_type)


def check_connection(source: str, given: Signature, stage: Pipeline) -> None:
    if not satisfies(given, stage.input_type):
        raise Error(
            f"The types differ: {source} gives {spelled(given)}, but {stage.name!r} takes {spelled(stage.input_type)}."
        )


class Chain(Pipeline):
    _is_composite = True

    def __init__(self, stages: list[Pipeline]) -> None:
        super().__init__(stages[0].input_type, stages[-1].output_type, "|".join(stage.name for stage in stages))
        for before, after in itertools.pairwise(stages):
            check_connection(repr(before.name), before.output_type, after)
        self.stages = stages
        names = [stage.name for stage in stages]
        self._labels = [
            f"{name}#{names[: i + 1].count(name)}" if name in names[:i] else name for i, name in enumerate(names)
        ]

    def transform(self, item: Any) -> Any:
        stats: list[Statistic] = []
        items = as_items(item, self.input_type)
        for stage, label in zip(self.stages, self._labels, strict=True):
            items = feed(stage, items, stats, label)
        self._stats[threading.get_ident()] = stats
        return items


def as_items(item: Any, signature: Signature) -> Any:
    """One item in the form of a stage's result."""
    if not is_instance(item, signature):
        raise Error(f"Expected an input of type {spelled(signature)}, found {item!r:.60}.")
    return {name: [value] for name, value in item.items()} if isinstance(signature, dict) else [item]


def count_items(items: Any) -> int:
    return sum(map(len, items.values())) if isinstance(items, dict) else len(items)


def feed(stage: Pipeline, items: Any, stats: list[Statistic], label: str | None = None) -> Any:
    """Call a stage on each item, or on each combination of its named inputs. Collect its results and `stats`."""
    ledger = current()
    output_type = stage.output_type
    thread = threading.get_ident()
    results: Any = {name: [] for name in output_type} if isinstance(output_type, dict) else []
    if isinstance(stage, Chain):
        label = ""
    elif label is None:
        label = stage.name
    with ledger.inside(label, stage._is_composite) as account:
        if isinstance(items, dict):
            if empty := [name for name, values in items.items() if not values]:
                ledger.drop(f"nothing came for its input {empty[0]!r}", count_items(items), is_cause=False)
            items = [dict(zip(items, values, strict=True)) for values in itertools.product(*items.values())]
        for item in items:
            account.items_in += 1
            if not is_instance(item, stage.input_type):
                raise Error(f"Stage {stage.name!r} takes {spelled(stage.input_type)}, but was given {item!r:.60}.")
            stage._stats.pop(thread, None)
            start = time.perf_counter()
            drops = ledger.drops
            try:
                result = stage.transform(item)
            except Drop as drop:
                ledger.drop(drop.reason)
                continue
            finally:
                account.seconds += time.perf_counter() - start
                stats += stage._stats.get(thread, ())
            if fault := result_fault(result, output_type):
                raise Error(f"Stage {stage.name!r} does not keep to its output type: {fault}.")
            if not (made := count_items(result)) and ledger.drops == drops and not stage._is_composite:
                ledger.drop("produced no output")
            account.items_out += made
            if isinstance(result, dict):
                for name, new in result.items():
                    results[name] += new
            else:
                results += result
    return results
