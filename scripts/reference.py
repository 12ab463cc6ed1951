"""Writes the API reference in docs/api from the docstrings. With --check, it only says whether that is needed."""

import importlib
import inspect
import re
import sys
from pathlib import Path

from batchmill._threads import cached_property

FOLDER = Path(__file__).parents[1] / "docs" / "api"
SUBMODULES = ("torch", "megatron", "torchtitan", "transforms", "pipelines", "problems", "genomics")
PAGES = {"batchmill": "index"} | {f"batchmill.{name}": name for name in SUBMODULES}
PROPERTIES = (property, cached_property)
NOTICE = "<!-- scripts/reference.py makes this page from the docstrings. -->"
PREAMBLE = """These names, those on the pages for {}, and the [command line](../command-line.md) are public.
Whatever starts with an underscore is not. The examples assume `import batchmill as bm` and `import numpy as np`."""


def documented(module):
    """Each public name and its value, with the methods and properties of a class and of its hidden bases."""
    public = [getattr(module, name) for name in module.__all__]
    for name, value in zip(module.__all__, public, strict=True):
        if inspect.ismodule(value):
            continue
        yield name, value
        # What the adapters for PyTorch add is there for the trainers to call.
        if inspect.isclass(value) and module.__name__ != "batchmill.torch":
            bases = [base for base in value.__mro__[1:] if base.__module__.startswith("batchmill")]
            if not any(base in public for base in bases):
                members = {key: each for kind in [*bases, value] for key, each in vars(kind).items()}
                for key, each in members.items():
                    if key[0] != "_" and (inspect.isfunction(each) or isinstance(each, PROPERTIES)):
                        yield f"{name}.{key}", each


def parameters(value):
    is_bare_exception = inspect.isclass(value) and value.__init__ is Exception.__init__
    if isinstance(value, PROPERTIES) or is_bare_exception:
        return None
    found = inspect.signature(value).parameters.values()
    public = [each for each in found if each.name != "self" and not each.name.startswith("_")]
    return [each.replace(annotation=inspect.Parameter.empty) for each in public]


def markdown(docstring):
    parts = []
    for paragraph in docstring.split("\n\n"):
        if paragraph.startswith("Args:\n"):
            paragraph = re.sub(r"^    (\w+):", r"- `\1`:", paragraph.removeprefix("Args:\n"), flags=re.MULTILINE)
            paragraph = paragraph.replace("\n        ", "\n  ")
        elif paragraph.startswith(">>>"):
            paragraph = f"```pycon\n{paragraph}\n```"
        parts.append(paragraph)
    return "\n\n".join(parts)


def page(module):
    parts = [NOTICE, f"# `{module.__name__}`", inspect.getdoc(module)]
    if module.__name__ == "batchmill":
        parts.append(PREAMBLE.format(", ".join(f"[{name}]({name}.md)" for name in SUBMODULES)))
    for name, value in documented(module):
        parts.append(f"{'###' if '.' in name else '##'} `{name}`")
        if own := parameters(value):
            parts.append(f"`{name}{inspect.Signature(own)}`")
        parts.append(markdown(inspect.getdoc(value)))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    for module_name, stem in PAGES.items():
        path, text = FOLDER / f"{stem}.md", page(importlib.import_module(module_name))
        if "--check" not in sys.argv:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path} is out of date. Run python scripts/reference.py")
