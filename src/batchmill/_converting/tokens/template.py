"""A chat's text, and where in it the answers are."""

from __future__ import annotations

import re
from datetime import datetime
from functools import lru_cache
from typing import Any

from ..._errors import Error
from ..rows import BadRowError
from .encoder import Span
from .markup import find_markup
from .messages import Message, called_function
from .rendering import MARK_END, MARK_START, Renderer

_REMEDY = "Pass --template with a copy that has {% generation %} and {% endgeneration %} around each answer"
_MARKED = re.compile(f"{MARK_START}([^{MARK_START}{MARK_END}]*){MARK_END}")


class Template:
    """Answers are located by the template's markup or, where that fails, by its `{% generation %}` marks."""

    def __init__(self, source: str, tokens: dict[str, str], today: datetime) -> None:
        self._renderer = Renderer(source, tokens, today)
        try:
            self._markup, self._knows_tools = find_markup(self._renderer)
        except BadRowError as error:
            if not self._renderer.has_marks:
                raise Error(f"On two questions with their answers, {error}. Pass another --template.") from None
            self._markup, self._knows_tools = None, False
        if self._markup is None and not self._renderer.has_marks:
            raise Error(f"The assistant's answers cannot be located in what the chat template writes. {_REMEDY}.")

    def render(self, messages: list[Message], tools: Any) -> tuple[str, list[Span]]:
        """The text, and a span of it for each message of the assistant."""
        text = self._renderer.render(messages, tools)
        answers = [message for message in messages if message["role"] == "assistant"]
        for answer in answers:
            if (name := called_function(answer)) and name not in text:
                raise BadRowError(f"the template leaves out the call of {name!r:.60}. Pass a --template that has tools")
        for locate in (self._by_markup, self._by_marks):
            spans = locate(messages, tools, text)
            for candidates in (spans, self._joined(spans, text)):
                if len(candidates) == len(answers) and all(map(_holds, [text] * len(answers), candidates, answers)):
                    return text, candidates
        raise BadRowError(f"its answers cannot be located in what the template writes. {_REMEDY}")

    def _by_markup(self, messages: list[Message], tools: Any, text: str) -> list[Span]:
        if self._markup is None or (not self._knows_tools and any("tool_calls" in each for each in messages)):
            return []
        if not self._markup.is_in([messages, tools]):
            return self._markup.spans(text)
        unambiguous = self._renderer.render(*self._markup.removed_from([messages, tools]))
        return self._markup.spans(unambiguous) if len(unambiguous) == len(text) else []

    def _by_marks(self, messages: list[Message], tools: Any, text: str) -> list[Span]:
        marked = self._renderer.render(messages, tools, marks=True) if self._renderer.has_marks else text
        if _MARKED.sub(r"\1", marked) != text:
            return []
        found = [(match.start() - 2 * number, match[1]) for number, match in enumerate(_MARKED.finditer(marked))]
        return [(start, start + len(block.rstrip())) for start, block in found if block.strip()]

    def _joined(self, spans: list[Span], text: str) -> list[Span]:
        """One message may have several spans, such as its reasoning and its reply, with only an opening between."""
        gaps = {"", *(opening.strip() for opening in (self._markup.openings if self._markup else ()))}
        joined = spans[:1]
        for start, stop in spans[1:]:
            if text[joined[-1][1] : start].strip() in gaps:
                start = joined.pop()[0]
            joined.append((start, stop))
        return joined


def _holds(text: str, span: Span, answer: Message) -> bool:
    """Whether the span has the answer's call or last word. Templates may trim or drop what comes before those."""
    last_words = answer["content"].rpartition("</think>")[2].rsplit(None, 1)
    return text.find(called_function(answer) or "".join(last_words[-1:]), *span) >= 0


@lru_cache(maxsize=2)
def template_of(source: str, tokens: tuple[tuple[str, str], ...], today: datetime) -> Template:
    return Template(source, dict(tokens), today)
