"""Stages from annotated functions."""

from __future__ import annotations

import collections.abc
import inspect
import types
import typing
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, overload

from .._errors import Error
from ._ledger import current
from ._pipeline import Drop, Pipeline
from ._statistics import Counter, Histogram, Statistic, merge_into

_MANY = (collections.abc.Iterator, collections.abc.Iterable, collections.abc.Generator)
_counted: ContextVar[dict[str, Statistic]] = ContextVar("counted")


def _record(statistic: Statistic) -> None:
    if (counted := _counted.get(None)) is None:
        raise Error("count() and observe() work only inside a function decorated with @stage.")
    merge_into(counted, [statistic])


def count(name: str, amount: float = 1) -> None:
    """Inside a function stage, add to one of its counters.

    Args:
        name: The counter. In the report it is called STAGE_NAME.
        amount: What to add.

    >>> @stage
    ... def read(line: str) -> str:
    ...     count("letters", len(line))
    ...     return line
    >>> print(bm.pipelines.load_pipeline(read, ["to", "be"]).report.statistics["read_letters"])
    read_letters: 4
    """
    _record(Counter(name, amount))


def observe(name: str, value: float, edges: Iterable[float]) -> None:
    """Inside a function stage, add a value to one of its histograms.

    Args:
        name: The histogram. In the report it is called STAGE_NAME.
        value: What was seen.
        edges: Where its buckets part. They must be the same in every call.

    >>> @stage
    ... def read(line: str) -> str:
    ...     observe("letters", len(line), edges=[3])
    ...     return line
    >>> bm.pipelines.load_pipeline(read, ["to", "be", "sure"]).report.statistics["read_letters"].counts
    [2, 1]
    """
    histogram = Histogram(name, edges)
    histogram.increment(value)
    _record(histogram)


def _members(annotation: Any) -> list[Any]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    members = typing.get_args(annotation) if is_union else [annotation]
    return [kind for kind in members if kind not in (type(None), Drop)]


def _class_of(annotation: Any) -> type:
    """The class that items can be checked against: `dict` for `dict[str, Any]`, `object` where there is none."""
    members = _members(annotation)
    kind = typing.get_origin(members[0]) or members[0] if len(members) == 1 else object
    if typing.is_typeddict(kind):
        return dict
    return kind if isinstance(kind, type) and kind is not Any and not getattr(kind, "_is_protocol", False) else object


class FunctionStage(Pipeline):
    def __init__(self, function: Callable[..., Any], name: str | None) -> None:
        name = name or getattr(function, "__name__", None)
        try:
            signature = inspect.signature(function, eval_str=True)
            (parameter,) = signature.bind(None).arguments
        except (TypeError, ValueError, NameError) as error:
            raise Error(
                f"@stage needs a function of one item, with types that can be resolved: {name}: {error}."
            ) from error
        taken = signature.parameters[parameter].annotation
        returned = signature.return_annotation
        if inspect.Signature.empty in (taken, returned):
            raise Error(f"@stage reads a function's types from its annotations, but {name} lacks one.")
        self._yields_many = _class_of(returned) in _MANY or inspect.isgeneratorfunction(function)
        if _class_of(returned) in _MANY:
            returned = (*typing.get_args(_members(returned)[0]), object)[0]
        super().__init__(_class_of(taken), _class_of(returned), name or "stage")
        self._function = function
        self.__doc__ = function.__doc__

    def _results(self, item: Any) -> Iterable[Any]:
        if (returned := self._function(item)) is None:
            return ()
        return returned if self._yields_many and not isinstance(returned, Drop) else [returned]

    def transform(self, item: Any) -> list[Any]:
        counted: dict[str, Statistic] = {}
        token = _counted.set(counted)
        results = []
        try:
            for result in self._results(item):
                if isinstance(result, Drop):
                    current().drop(result.reason)
                else:
                    results.append(result)
        except Drop as drop:  # What a generator yielded before this is kept.
            current().drop(drop.reason)
        finally:
            _counted.reset(token)
            self.set_stats(counted.values())
        return results


@overload
def stage(function: Callable[..., Any], *, name: str | None = None) -> Pipeline: ...
@overload
def stage(*, name: str) -> Callable[[Callable[..., Any]], Pipeline]: ...
def stage(function: Callable[..., Any] | None = None, *, name: str | None = None) -> Any:
    """A decorator that makes a stage of a function.

    Args:
        function: Takes one item, and returns one or None, or yields any number. Its annotations give its types.
        name: For reports. By default, that of the function.

    >>> @stage
    ... def words(line: str) -> Iterable[str]:
    ...     yield from line.split()
    >>> (words | words).transform("to be")
    ['to', 'be']
    """
    return FunctionStage(function, name) if function else lambda later: FunctionStage(later, name)
