"""Graphs of stages."""

from __future__ import annotations

import graphlib
from collections.abc import Iterator, Mapping
from typing import Any

from .._errors import Error
from ._pipeline import Pipeline, Selection, as_items, check_connection, feed
from ._statistics import Statistic
from ._types import Signature, checked_signature, spelled


class DagInput:
    """The input of a `DAGPipeline`, as a source.

    Args:
        type_: A class, or a dict from names to classes. With a dict, `input["name"]` is a source too.

    >>> DAGPipeline({DagOutput("same"): DagInput(int)}).transform(7)
    {'same': [7]}
    """

    name = "the input"

    def __init__(self, type_: Signature) -> None:
        self.output_type = checked_signature(type_, "The type of DagInput")

    def __getitem__(self, key: str) -> Selection:
        return Selection(self, key)


class DagOutput:
    """An output of a `DAGPipeline`, as a destination.

    Args:
        name: The output's name. Without one it takes a dict of sources, and makes an output of each key.

    >>> number = DagInput(int)
    >>> DAGPipeline({DagOutput(): {"a": number, "b": number}}).transform(7)
    {'a': [7], 'b': [7]}
    """

    def __init__(self, name: str | None = None) -> None:
        if name is not None and (not name or not isinstance(name, str)):
            raise Error(f"An output's name must be a string that is not empty, not {name!r}.")
        self.name = name


def _nodes(source: Any) -> Iterator[Pipeline | DagInput]:
    """The stages and inputs that a source draws on."""
    for part in source.values() if isinstance(source, dict) else [source]:
        node = part.source if isinstance(part, Selection) else part
        if not isinstance(node, (Pipeline, DagInput)):
            raise Error(f"A source is a stage, a selected output, the input, or a dict of those, not {_named(node)}.")
        yield node


def _named(node: Any) -> str:
    if isinstance(node, Selection):
        return f"{_named(node.source)}[{node.key!r}]"
    if isinstance(node, (DagInput, DagOutput)):
        return type(node).__name__
    return repr(node.name) if isinstance(node, Pipeline) else f"a {type(node).__name__}"


def _type_of(source: Any) -> Signature:
    if isinstance(source, Selection):
        return source.source.output_type[source.key]  # type: ignore[no-any-return]
    if not isinstance(source, dict):
        return source.output_type  # type: ignore[no-any-return]
    types = {}
    for name, part in source.items():
        if not isinstance(name, str):
            raise Error(f"The names in a dict of sources must be strings, not {name!r}.")
        if isinstance(kind := _type_of(part), dict):
            raise Error(f"{_named(part)} has several outputs, so select one for {name!r}, as in stage[key].")
        types[name] = kind
    return types


def _items_of(source: Any, made: dict[Any, Any]) -> Any:
    if isinstance(source, dict):
        return {name: _items_of(part, made) for name, part in source.items()}
    return made[source.source][source.key] if isinstance(source, Selection) else made[source]


class DAGPipeline(Pipeline):
    """A stage made of a graph of stages. Its result is always a dict of lists.

    A stage is called once for each item from upstream. One with several inputs is called on each combination of
    their items, and so not at all if one is empty.

    Args:
        dag: A dict of `destination: source`. A destination is a stage or a `DagOutput`. A source is a stage, one of its
            outputs, the `DagInput`, or a dict of those.
        name: For reports.

    >>> @bm.pipelines.stage
    ... def double(number: int) -> int:
    ...     return 2 * number
    >>> DAGPipeline({double: DagInput(int), DagOutput("even"): double}).transform(7)
    {'even': [14]}
    """

    _is_composite = True

    def __init__(self, dag: Mapping[Pipeline | DagOutput, Any], name: str | None = None) -> None:
        if not isinstance(dag, Mapping):
            raise Error(f"DAGPipeline takes a dict of destination: source, not {dag!r:.60}.")
        for destination in dag:
            if not isinstance(destination, (Pipeline, DagOutput)):
                raise Error(f"A destination is a stage or a DagOutput, not {_named(destination)}.")
        needs = {destination: list(_nodes(source)) for destination, source in dag.items()}
        self._inputs = list(dict.fromkeys(n for nodes in needs.values() for n in nodes if isinstance(n, DagInput)))
        self._outputs = _outputs(dag)
        stages = {stage: nodes for stage, nodes in needs.items() if isinstance(stage, Pipeline)}
        _check_ends(self._inputs, self._outputs)
        _check_stages(stages, [node for nodes in needs.values() for node in nodes], self._outputs)
        for stage in stages:
            check_connection(_named(dag[stage]), _type_of(dag[stage]), stage)
        try:
            order = list(graphlib.TopologicalSorter[Any](stages).static_order())
        except graphlib.CycleError as error:
            raise Error(f"The stages form a cycle: {' -> '.join(map(_named, error.args[1]))}.") from None
        self._steps = [(stage, dag[stage]) for stage in order if stage in stages]
        super().__init__(self._inputs[0].output_type, _type_of(self._outputs), name)

    def transform(self, item: Any) -> dict[str, list[Any]]:
        stats: list[Statistic] = []
        made: dict[Any, Any] = dict.fromkeys(self._inputs, as_items(item, self.input_type))
        for stage, source in self._steps:
            made[stage] = feed(stage, _items_of(source, made), stats)
        self.set_stats(stats)
        return {name: list(items) for name, items in _items_of(self._outputs, made).items()}


def _outputs(dag: Mapping[Any, Any]) -> dict[str, Any]:
    """The source of each named output."""
    outputs = {}
    for destination, source in dag.items():
        if not isinstance(destination, DagOutput):
            continue
        kind = _type_of(source)
        if destination.name is not None and isinstance(kind, dict):
            raise Error(f"The output {destination.name!r} gets a dict, {spelled(kind)}. Use DagOutput() with no name.")
        if destination.name is None and not isinstance(kind, dict):
            raise Error(f"An output with no name needs a dict, but {_named(source)} has a single output. Name it.")
        for name in kind if isinstance(kind, dict) else [str(destination.name)]:
            if name in outputs:
                raise Error(f"There are two sources for the output {name!r}.")
            outputs[name] = source[name] if isinstance(kind, dict) else source
    return outputs


def _check_ends(inputs: list[DagInput], outputs: dict[str, Any]) -> None:
    if not inputs:
        raise Error("The graph has no input: no source is a DagInput.")
    if any(each.output_type != inputs[0].output_type for each in inputs):
        raise Error(f"The graph has inputs of different types: {', '.join(spelled(i.output_type) for i in inputs)}.")
    if not outputs:
        raise Error("The graph has no output: no destination is a DagOutput.")


def _check_stages(stages: Mapping[Pipeline, Any], sources: list[Any], outputs: dict[str, Any]) -> None:
    names = set(outputs)
    for stage in stages:
        if stage.name in names:
            raise Error(f"The name {stage.name!r} is used twice. Stages and outputs each need their own.")
        names.add(stage.name)
    for source in sources:
        if isinstance(source, Pipeline) and source not in stages:
            raise Error(f"Stage {source.name!r} is not connected: it is a source, but nothing feeds it.")
    for stage in stages:
        if stage not in sources:
            raise Error(f"Stage {stage.name!r} is not connected: nothing uses its output.")
