"""Running a chat template in Jinja's sandbox, with the settings and functions that Transformers gives it."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from contextlib import suppress
from datetime import datetime
from typing import Any

from jinja2 import TemplateError, TemplateSyntaxError, ext, nodes
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from ..._errors import Error
from ..rows import BadRowError
from .messages import Chat, Message, RefusedError, text_of
from .reference import Span

# Unicode keeps these for a program's own use, so text does not have them.
MARK_START, MARK_END, STAND_IN = "\ufdd0", "\ufdd1", "\ufdd2"
_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_COUNTERS = frozenset(["first", "last", "index", "index0", "length"])
_CAPTURING = (nodes.Macro, nodes.AssignBlock, nodes.FilterBlock, nodes.CallBlock)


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


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Jinja reaches the key of `message.role` only after an AttributeError, which takes much of its time."""
        if type(obj) is dict and attribute in obj and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute]
        if type(obj) is LoopContext and attribute in _LOOP_COUNTERS:  # They are safe, and checking that is slow.
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)


class Renderer:
    """`tokens` are given to the template, such as `eos_token`.

    `variables` are the names that the template reads, and `words` all those in its source.
    """

    def __init__(self, source: str, tokens: dict[str, str], today: datetime) -> None:
        environment = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, ext.loopcontrols])
        environment.filters["tojson"] = _to_json
        environment.globals.update(tokens, raise_exception=_raise_exception, strftime_now=today.strftime)
        environment.globals.update(namespace=_Namespace, dict=_dict)
        try:
            tree = environment.parse(source)
            self._template = environment.from_string(tree)
        except TemplateSyntaxError as error:
            raise Error(f"Line {error.lineno} of the chat template is not valid Jinja: {error.message}") from None
        self._template.globals = dict(self._template.globals)  # Each rendering copies them, which a ChainMap slows.
        self.words = frozenset(re.findall(r"\w+", source))
        self.variables = _names(tree)
        self.has_marks = "_mark_start" in self.variables
        self._captures_marks = any("_mark_start" in _names(node) for node in tree.find_all(_CAPTURING))
        self._taken: dict[tuple[str, int], bool] = {}

    def render(self, chat: Chat, prompts: bool = False, marks: bool = False) -> str:
        """With `prompts`, the text ends where the model would answer. With `marks`, generation blocks are marked."""
        return self._run(chat._replace(messages=list(map(self._fitted, chat.messages))), prompts, marks)

    def render_marked(self, chat: Chat) -> tuple[str, list[Span]]:
        """The text, and the span of each generation block."""
        text, spans = _without_marks(self.render(chat, marks=True))
        if self._captures_marks and (plain := self.render(chat)) != text:  # A mark may stand in the way of `trim`.
            return plain, _moved(spans, text, plain)
        return text, spans

    def _run(self, chat: Chat, prompts: bool = False, marks: bool = False) -> str:
        given = {
            "messages": chat.messages,
            "tools": chat.tools,
            "documents": chat.documents,
            "add_generation_prompt": prompts,
            "_mark_start": MARK_START * marks,
            "_mark_end": MARK_END * marks,
        }
        try:
            return self._template.render(chat.variables | given)
        except Exception as error:  # A template is a program, and may raise anything.
            raise RefusedError(f"the template refuses the chat: {str(error).rstrip('.!')}") from None

    def _fitted(self, message: Message) -> Message:
        """Content is text or a list of parts. It is changed to the other only if the template does not take it."""
        role = message["role"]
        content = message["content"]
        parts = min(len(content), 2) if isinstance(content, list) else 0
        if role in ("tool", "ipython") or self._takes(role, parts):
            return message
        if not self._takes(role, 0) and self._takes(role, 1):
            return message | {"content": [{"type": "text", "text": text_of(message)}]}
        return message | {"content": text_of(message)}

    def _takes(self, role: str, parts: int) -> bool:
        """Whether the template writes that many parts, and not as Python prints a list. No parts means plain text."""
        if (role, parts) not in self._taken:
            texts = ["Sample1", "Sample2"][: max(parts, 1)]
            content = [{"type": "text", "text": text} for text in texts] if parts else texts[0]
            self._taken[role, parts] = False
            for filler in ("Other", [{"type": "text", "text": "Other"}]):
                roles = dict.fromkeys([role, "user", "assistant"] if role != "assistant" else ["user", role])
                messages = [{"role": each, "content": content if each == role else filler} for each in roles]
                with suppress(BadRowError):
                    text = self._run(Chat(messages, None, None, {}))
                    is_printed = re.search(r"""["']text["']: ?["']Sample1""", text) is not None
                    self._taken[role, parts] = all(each in text for each in texts) and not is_printed
                    break
        return self._taken[role, parts]


def _names(node: nodes.Node) -> frozenset[str]:
    return frozenset(name.name for name in node.find_all(nodes.Name) if name.ctx == "load")


def _without_marks(marked: str) -> tuple[str, list[Span]]:
    start, *blocks = marked.split(MARK_START)
    if MARK_END in start or any(block.count(MARK_END) != 1 for block in blocks):
        raise BadRowError("its {% generation %} blocks are nested, or its text has the character U+FDD0 or U+FDD1")
    spans = []
    at = len(start)
    for block in blocks:
        spans.append((at, at + block.index(MARK_END)))
        at += len(block) - len(MARK_END)
    return marked.replace(MARK_START, "").replace(MARK_END, ""), spans


def _moved(spans: list[Span], text: str, plain: str) -> list[Span]:
    """The same spans in `plain`, which may differ from `text` only in white space."""
    if "".join(text.split()) != "".join(plain.split()):
        raise BadRowError("the template changes what is inside its {% generation %} marks, so they cannot be located")
    old, new = ([match.start() for match in re.finditer(r"\S", each)] for each in (text, plain))
    new.append(len(plain))
    return [(new[bisect_left(old, start)], new[bisect_left(old, stop)]) for start, stop in spans]
