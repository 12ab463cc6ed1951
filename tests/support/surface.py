"""The public names and signatures, as lines of text."""

import dataclasses
import importlib
import inspect
import re

import typer.main

import batchmill as bm
from batchmill import _cli

MODULES = [bm, bm.genomics, bm.pipelines, bm.problems, bm.transforms]
ADAPTERS = ["batchmill.torch", "batchmill.megatron", "batchmill.torchtitan"]  # These import PyTorch.


def _signature(value):
    if not callable(value):
        return ""
    parameters = inspect.signature(value).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=inspect.Parameter.empty) for parameter in parameters]))


def members(name, kind):
    """Those that the class, or a base of ours, defines."""
    names = {member for base in kind.__mro__ if base.__module__.startswith("batchmill") for member in vars(base)}
    names |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    return [f"{name}.{each}{_signature(getattr(kind, each, None))}" for each in sorted(names) if each[0] != "_"]


def of_module(module):
    for name in module.__all__:
        value, full_name = getattr(module, name), f"{module.__name__}.{name}"
        yield full_name if value is bm.Error else full_name + _signature(value)
        if inspect.isclass(value):
            yield from members(full_name, value)


def of_adapters():
    for name in ADAPTERS:
        yield from of_module(importlib.import_module(name))


def _options(command, name):
    yield from (f"{name} {option}" for parameter in command.params for option in parameter.opts)
    for child, each in getattr(command, "commands", {}).items():
        yield from _options(each, f"{name} {child}")


def _of_results():
    """What has no public name of its own, but is handed to users."""
    from batchmill._loading.loader import Step
    from batchmill.genomics._basenji import Basenji
    from batchmill.genomics._tables import Track
    from batchmill.pipelines._ledger import Account
    from batchmill.pipelines._report import Dropped

    yield from members("Loader.steps()[]", Step)
    yield from members("batching_scheme()", type(bm.batching_scheme(64)))
    yield from members("read_basenji()", Basenji)
    yield from members("read_basenji().tracks[]", Track)
    yield from members("Report.stages[]", Account)
    yield from members("Report.dropped[]", Dropped)
    yield from (f"Loader.stats()[{key!r}]" for key in bm.Loader(bm.from_arrays([1]), bm.Fixed(1)).stats())


def surface():
    for module in MODULES:
        yield from of_module(module)
    yield from _of_results()
    yield from _options(typer.main.get_command(_cli.app), "batchmill")


def broken_promises(released, current):
    """The released lines that a program can no longer rely on. A call may only gain keywords that have defaults."""
    signatures = dict(map(_split, current))
    broken = []
    for name, before in map(_split, released):
        now = signatures.get(name)
        added = [each for each in now or () if each not in before]
        keywords = now[now.index("*") :] if now and "*" in now else []
        is_kept = now is not None and [each for each in now if each in before] == before
        gained = [each for each in added if not each.startswith("*")]  # `*`, `*args` and `**options` break no call.
        if not (is_kept and all(each in keywords and "=" in each for each in gained)):
            broken.append(name)
    return broken


def _split(line):
    name, parameters = re.fullmatch(r"(.*?)(?:\((.*)\))?", line.replace("().", ".").replace("()[", "[")).groups()
    return name, re.split(r", (?![^(]*\))", parameters) if parameters else []
