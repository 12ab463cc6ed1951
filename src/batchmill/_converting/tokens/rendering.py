"""Running a chat template in Jinja's sandbox, with the settings and functions that Transformers gives it."""

from __future__ import annotations

import json
from datetime import datetime
from typing import Any

from jinja2 import TemplateError, TemplateSyntaxError, ext, nodes
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from ..._errors import Error
from ..rows import BadRowError
from .messages import Message

# Unicode keeps these for a program's own use, so text does not have them.
MARK_START, MARK_END, STAND_IN = "\ufdd0", "\ufdd1", "\ufdd2"


class _Generation(ext.Extension):
    """`{% generation %}` puts two of the template's variables around its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        start, end = (nodes.Output([nodes.Name(name, "load")]) for name in ("_mark_start", "_mark_end"))
        return [start, nodes.Scope(body), end]


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Unlike Jinja's own filter, it escapes no HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _raise_exception(message: str) -> None:
    raise TemplateError(message)


class _Namespace(Namespace):
    """It takes no names with a leading underscore, through which a template could reach Python's internals."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        Namespace.__init__(self)
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise TemplateError(f"a namespace may not have the name {name!r}")
        Namespace.__setitem__(self, name, value)


def _dict(*args: Any, **kwargs: Any) -> dict[Any, Any]:
    """A template gets this function, and not the class itself."""
    return dict(*args, **kwargs)


class Renderer:
    """`tokens` are the template's variables, such as `eos_token`."""

    def __init__(self, source: str, tokens: dict[str, str], today: datetime) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, ext.loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(tokens, raise_exception=_raise_exception, strftime_now=today.strftime)
        environment.globals.update(namespace=_Namespace, dict=_dict)
        try:
            self._template = environment.from_string(source)
        except TemplateSyntaxError as error:
            raise Error(f"Line {error.lineno} of the chat template is not valid Jinja: {error.message}") from None
        self.has_marks = "endgeneration" in source

    def render(self, messages: list[Message], tools: Any = None, prompts: bool = False, marks: bool = False) -> str:
        """With `prompts`, the text ends where the model would answer. With `marks`, generation blocks are marked."""
        try:
            return self._template.render(
                messages=messages,
                tools=tools,
                documents=None,
                add_generation_prompt=prompts,
                _mark_start=MARK_START * marks,
                _mark_end=MARK_END * marks,
            )
        except Exception as error:  # A template is a program, and may raise anything.
            raise BadRowError(f"the template refuses the chat: {str(error).rstrip('.!')}") from None
