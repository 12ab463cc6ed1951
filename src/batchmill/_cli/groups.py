"""Groups of options, which are declared once and taken by several commands.

A group is a dataclass that inherits `OptionGroup`. Its fields are annotated as the parameters of a Typer command are,
or are groups themselves. A command takes the whole group as one parameter.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, get_origin


class OptionGroup:
    """Only fields that are `Annotated`, or are groups, appear on the command line."""


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer must see it, with each group's options in place of the group.

    A command may declare an option of a group again, to give it other help. Both then get its value.
    """

    @functools.wraps(command)
    def flat(**values: Any) -> None:
        command(**_arguments(command, values))

    own = {each.name: each for each in _parameters(command)}
    options = {option.name: own.get(option.name, option) for option in _options(command)}
    flat.__signature__ = Signature(list(options.values()))  # type: ignore[attr-defined]
    flat.__annotations__ = {name: option.annotation for name, option in options.items()}
    return flat


def _is_group(parameter: Parameter) -> bool:
    return isinstance(parameter.annotation, type) and issubclass(parameter.annotation, OptionGroup)


@functools.cache
def _parameters(taker: Callable[..., Any]) -> list[Parameter]:
    """The options and the groups that a command or a group takes."""
    parameters = signature(taker, eval_str=True).parameters.values()
    taken = [each for each in parameters if _is_group(each) or get_origin(each.annotation) is Annotated]
    return [each.replace(kind=Parameter.KEYWORD_ONLY) for each in taken]


def _options(taker: Callable[..., Any]) -> Iterator[Parameter]:
    for parameter in _parameters(taker):
        if _is_group(parameter):
            yield from _options(parameter.annotation)
        else:
            yield parameter


def _arguments(taker: Callable[..., Any], values: dict[str, Any]) -> dict[str, Any]:
    arguments = {}
    for parameter in _parameters(taker):
        if _is_group(parameter):
            group = parameter.annotation
            arguments[parameter.name] = group(**_arguments(group, values))
        else:
            arguments[parameter.name] = values.get(parameter.name, parameter.default)
    return arguments
