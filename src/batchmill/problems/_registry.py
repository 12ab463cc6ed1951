"""Problems by name."""

from __future__ import annotations

from typing import Any, TypeVar

from .._errors import Error, one_of
from ._problem import Problem

P = TypeVar("P", bound=type[Problem])
_problems: dict[str, type[Problem]] = {}


def register(problem: P) -> P:
    """A class decorator that makes a problem known to `get` and to the command line.

    Args:
        problem: A subclass of `Problem`. Its name is that of the class, in snake case.

    >>> @register
    ... class SortDigits(Problem):
    ...     vocab_size = 12
    >>> get("sort_digits").vocab_size
    12
    """
    if not (isinstance(problem, type) and issubclass(problem, Problem)):
        raise Error(f"register() takes a subclass of Problem, not {problem!r}.")
    known = _problems.get(problem.name, problem)
    if (known.__module__, known.__qualname__) != (problem.__module__, problem.__qualname__):  # Cells get rerun.
        raise Error(f"The name {problem.name!r} is taken by {known.__module__}.{known.__qualname__}.")
    _problems[problem.name] = problem
    return problem


def names() -> list[str]:
    """The names of the registered problems, sorted.

    >>> "algorithmic_reverse_decimal40" in names()
    True
    """
    return sorted(_problems)


def get(name: str, **settings: Any) -> Problem:
    """A registered problem.

    Args:
        name: One of `names()`.
        settings: Override the problem's own.

    >>> get("algorithmic_reverse_decimal40", train_size=1_000_000).settings["train_size"]
    1000000
    """
    one_of("problem", name, names())
    return _problems[name](**settings)
