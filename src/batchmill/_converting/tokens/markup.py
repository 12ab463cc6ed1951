"""What a chat template writes around the assistant's answers, found by rendering sample chats.

ChatML renders a question and its answer as

    <|im_start|>user\\nQUESTION<|im_end|>\\n<|im_start|>assistant\\nANSWER<|im_end|>\\n

Its *opening* is `<|im_start|>assistant\\n`, which it also adds when asked to prompt the model. Its *closing* is
`<|im_end|>`, the token after the answer. All that lies after an opening, to the end of the next closing, is what the
model has to write.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

from ..rows import BadRowError
from .encoder import Span
from .messages import Message
from .rendering import STAND_IN, Renderer

_TOKEN = r"<[^<>\s]+>|\[/?[A-Z_]+\]"  # how special tokens are spelled
_LEXEME = re.compile(rf"{_TOKEN}|\w+|.", re.DOTALL)
_LEADING_TOKEN = re.compile(rf"\s*(?:{_TOKEN})")


@dataclass(frozen=True)
class Markup:
    """A `closing` is learned. A `stop` also ends an answer, in a template that has no token for that, but is not."""

    openings: frozenset[str]
    closings: frozenset[str]
    stops: frozenset[str] = frozenset()

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return _any_of(self.openings | self.closings | self.stops)

    @cached_property
    def _in_data(self) -> re.Pattern[str]:
        return _any_of(text.strip() for text in self.openings | self.closings | self.stops)

    def spans(self, text: str) -> list[Span]:
        """The answers, in a text where only the template has written markup."""
        spans, start = [], None
        for match in self._pattern.finditer(text):
            if match[0] in self.openings:
                start = match.end()
            elif start is not None:
                spans.append((start, match.end() if match[0] in self.closings else match.start()))
                start = None
        if start is not None and text[start:].strip():
            spans.append((start, len(text.rstrip())))
        return spans

    def is_in(self, data: Any) -> bool:
        """Whether any string in the messages has markup of its own, as when they discuss chat formats."""
        if isinstance(data, str):
            return self._in_data.search(data) is not None
        return isinstance(data, (list, dict)) and any(map(self.is_in, data.values() if type(data) is dict else data))

    def removed_from(self, data: Any) -> Any:
        """The messages with such markup spoiled, and every length kept."""
        if isinstance(data, str):
            return self._in_data.sub(lambda match: STAND_IN + match[0][1:], data)
        if isinstance(data, dict):
            return {key: self.removed_from(value) for key, value in data.items()}
        return list(map(self.removed_from, data)) if isinstance(data, list) else data


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))))


def _common_start(*texts: str) -> str:
    """What all the texts start with, in whole words and tokens."""
    side_by_side = zip(*map(_LEXEME.findall, texts), strict=False)
    return "".join(lexemes[0] for lexemes in takewhile(lambda lexemes: len(set(lexemes)) == 1, side_by_side))


def _between(text: str, before: str, after: str | None = None) -> str:
    """Raises ValueError if the template left one of them out."""
    start = text.rindex(before) + len(before)
    return text[start : text.index(after, start) if after else None]


def _turn(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def _calling(*arguments: str) -> Message:
    calls = [
        {"id": f"call0000{n}", "type": "function", "function": {"name": "probe", "arguments": {"text": argument}}}
        for n, argument in enumerate(arguments)
    ]
    return {"role": "assistant", "content": "", "tool_calls": calls}


_CHAT = [_turn("user", "Ask1"), _turn("assistant", "Reply1"), _turn("user", "Ask2"), _turn("assistant", "Reply2")]
_RESULT = {"role": "tool", "content": "Result1", "name": "probe", "tool_call_id": "call00000"}
_TOOL_CHAT = [_CHAT[0], _calling("Argument1"), _RESULT, *_CHAT[1:]]


def _finds(markup: Markup, text: str, answers: list[str]) -> bool:
    """Whether each span holds its answer, and nothing of another turn."""
    found = [re.findall(r"(?:Ask|Reply|Result|Argument)\d", text[start:stop]) for start, stop in markup.spans(text)]
    return found == [[answer] for answer in answers]


def _openings(renderer: Renderer, leads: list[str]) -> set[str]:
    """`leads` are what stands between a question and its answer."""
    plain, prompted = (_between(renderer.render(_CHAT[:3], prompts=prompts), "Ask2") for prompts in (False, True))
    shared = _common_start(plain, prompted)
    if not (prompt := prompted[len(shared) :]).strip():  # The question's turn always ends in it, as with [/INST].
        return {_common_start(*leads).rstrip(" ")}
    # The prompt may go on to open a reasoning block, which only some of the turns have.
    usual = _common_start(prompted, *leads)
    return {usual[len(shared) :], prompt} if usual[len(shared) :].strip() else {usual, prompted}


def _plain_markup(renderer: Renderer) -> Markup:
    text = renderer.render(_CHAT)
    openings = _openings(renderer, [_between(text, "Ask1", "Reply1"), _between(text, "Ask2", "Reply2")])
    inner, last = _between(text, "Reply1", "Ask2"), _between(text, "Reply2")
    for opening in openings:
        last = last.removesuffix(opening)  # Some templates prompt whether or not they are asked to.
    if common := _common_start(inner, last).rstrip():
        return Markup(frozenset(openings), frozenset([common]))
    closings = [match[0] for tail in (inner, last) if (match := _LEADING_TOKEN.match(tail))]
    return Markup(frozenset(openings), frozenset(closings), frozenset([] if _LEADING_TOKEN.match(inner) else [inner]))


def _with_tools(renderer: Renderer, markup: Markup) -> Markup:
    """A tool call may have a closing of its own, and the answer after a tool's result an opening."""
    text = renderer.render(_TOOL_CHAT)
    openings, closings = markup.openings, markup.closings
    tail, lead = _between(text, "Argument1", "Result1"), _between(text, "Result1", "Reply1")
    if not any(closing in tail for closing in closings):
        between_calls = ""
        with suppress(BadRowError, ValueError):  # Some templates allow one call in a turn.
            both = renderer.render([_CHAT[0], _calling("Argument1", "Argument2")])
            between_calls = _between(both, "Argument1", "Argument2")
        closings |= set([token for token in re.findall(_TOKEN, tail) if token not in between_calls][:1])
    if not any(opening in lead for opening in openings):
        openings |= {lead[lead.rindex(token) :] for token in re.findall(_TOKEN, lead)[-1:]}
    extended = Markup(openings, closings, markup.stops)
    return extended if _finds(extended, text, ["Argument1", "Reply1", "Reply2"]) else markup


def find_markup(renderer: Renderer) -> tuple[Markup | None, bool]:
    """The markup, if it tells the sample's answers from its questions, and whether it does so with tools too."""
    try:
        markup = _plain_markup(renderer)
        texts = markup.openings | markup.closings | markup.stops
        if not all(map(str.strip, texts)) or not _finds(markup, renderer.render(_CHAT), ["Reply1", "Reply2"]):
            return None, False
    except ValueError:
        return None, False
    try:
        extended = _with_tools(renderer, markup)
    except (BadRowError, ValueError):
        return markup, False
    return extended, extended is not markup
