"""What a chat template writes around the assistant's answers, found by rendering sample chats.

ChatML renders a question and its answer as

    <|im_start|>user\\nQUESTION<|im_end|>\\n<|im_start|>assistant\\nANSWER<|im_end|>\\n

Its *opening* is `<|im_start|>assistant\\n`, which it also adds when asked to prompt the model. Its *closing* is
`<|im_end|>`, the token after the answer. All that lies after an opening, to the end of the next closing, is what the
model has to write.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from ..rows import BadRowError
from .messages import Chat, Message, with_other_arguments
from .rendering import STAND_IN, Renderer

TOKEN = r"<[^<>\s]+>|\[/?[A-Z_]+\]"  # how special tokens are spelled
_LEXEME = re.compile(rf"{TOKEN}|\w+|.", re.DOTALL)
_LEADING_TOKEN = re.compile(rf"\s*(?:{TOKEN})")


_Render = Callable[..., str]  # takes messages, and whether to prompt


class Block(NamedTuple):
    """A stretch of text after an opening. If it is not closed, another opening or the text's end cut it short."""

    start: int
    stop: int
    is_closed: bool


@dataclass(frozen=True)
class Markup:
    """A `closing` is learned. A `stop` also ends an answer, in a template that has no token for that, but is not.

    `answer_closing` and `call_closing` are those that come before a question and before a tool's result. If the
    generation prompt `skips_reasoning`, it closes the reasoning block before the model can write any.
    """

    openings: frozenset[str]
    closings: frozenset[str]
    stops: frozenset[str] = frozenset()
    answer_closing: str | None = None
    call_closing: str | None = None
    skips_reasoning: bool = False

    def ending(self, after_call: bool) -> str | None:
        """The closing that the last answer would have if the chat went on."""
        return (self.call_closing if after_call else None) or self.answer_closing

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return _any_of(self.openings | self.closings | self.stops)

    @cached_property
    def _in_data(self) -> re.Pattern[str]:
        return _any_of(text.strip() for text in self.openings | self.closings | self.stops)

    def blocks(self, text: str) -> list[Block]:
        """What follows each opening, in a text where only the template has written markup."""
        blocks = []
        start = None
        for match in self._pattern.finditer(text):
            is_opening = match[0] in self.openings
            if start is not None:
                stop = match.end() if match[0] in self.closings and not is_opening else match.start()
                blocks.append(Block(start, stop, not is_opening))
            start = match.end() if is_opening else None
        if start is not None and text[start:].strip():
            blocks.append(Block(start, len(text), False))
        return blocks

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
    """Whether each block that ends holds its answer, and nothing of another turn."""
    ended = [block for block in markup.blocks(text) if block.is_closed or block.stop == len(text)]
    found = [re.findall(r"(?:Ask|Reply|Result|Argument)\d", text[block.start : block.stop]) for block in ended]
    return found == [[answer] for answer in answers]


def _openings(render: _Render, leads: list[str]) -> set[str]:
    """`leads` are what stands between a question and its answer."""
    plain, prompted = (_between(render(_CHAT[:3], prompts=prompts), "Ask2") for prompts in (False, True))
    shared = _common_start(plain, prompted)
    if not (prompt := prompted[len(shared) :]).strip():  # The question's turn always ends in it, as with [/INST].
        return {_common_start(*leads).rstrip(" ")}
    # The prompt may go on to open a reasoning block, which only some of the turns have.
    usual = _common_start(prompted, *leads)
    if not usual[len(shared) :].strip():
        return {usual, prompted}
    opening = usual[len(shared) :].partition("<think>")[0] or usual[len(shared) :]
    openings = {opening, prompt}
    if leads[0][len(shared) :] == opening + "</think>":
        # An answer right after another lacks the tag if it is the question's turn that writes it, as DeepSeek's does.
        with suppress(BadRowError, ValueError):
            if "</think>" not in _between(render([*_CHAT[:2], _CHAT[3], _CHAT[2]]), "Reply1", "Reply2"):
                openings.add(opening + "</think>")
    return openings


def _plain_markup(render: _Render) -> Markup:
    text = render(_CHAT)
    openings = _openings(render, [_between(text, "Ask1", "Reply1"), _between(text, "Ask2", "Reply2")])
    inner = _between(text, "Reply1", "Ask2")
    last = _between(text, "Reply2")
    if last in openings and (match := _LEADING_TOKEN.match(inner)):  # The question's closing was taken for part of it.
        openings = {opening.removeprefix(match[0]) for opening in openings}
    for opening in openings:
        last = last.removesuffix(opening)  # Some templates prompt whether or not they are asked to.
    if common := _common_start(inner, last).rstrip():
        return Markup(frozenset(openings), frozenset([common]), answer_closing=common)
    closings = [match[0] for tail in (inner, last) if (match := _LEADING_TOKEN.match(tail))]
    if match := _LEADING_TOKEN.match(inner):
        return Markup(frozenset(openings), frozenset(closings), answer_closing=match[0])
    return Markup(frozenset(openings), frozenset(closings), frozenset([inner]))


def _with_tools(render: _Render, markup: Markup) -> Markup:
    """A tool call may have a closing of its own, and the answer after a tool's result an opening."""
    text = render(_TOOL_CHAT)
    openings = markup.openings
    closings = markup.closings
    tail = _between(text, "Argument1", "Result1")
    lead = _between(text, "Result1", "Reply1")
    call_closing = None
    if not any(closing in tail for closing in closings):
        between_calls = ""
        with suppress(BadRowError, ValueError):  # Some templates allow one call in a turn.
            both = render([_CHAT[0], _calling("Argument1", "Argument2")])
            between_calls = _between(both, "Argument1", "Argument2")
        call_closing = next((token for token in re.findall(TOKEN, tail) if token not in between_calls), None)
        closings |= {call_closing} if call_closing else set()
    if not any(opening in lead for opening in openings):
        openings |= {lead[lead.rindex(token) :] for token in re.findall(TOKEN, lead)[-1:]}
    extended = replace(markup, openings=openings, closings=closings, call_closing=call_closing)
    return extended if _finds(extended, text, ["Argument1", "Reply1", "Reply2"]) else markup


def find_markup(renderer: Renderer, variables: dict[str, Any]) -> Markup | None:
    """The markup, if it tells the sample's answers from its questions."""

    def render(messages: list[Message], prompts: bool = False) -> str:
        try:
            return renderer.render(Chat(messages, None, None, variables), prompts)
        except BadRowError:  # Some templates take a call's arguments only as text.
            return renderer.render(Chat(with_other_arguments(messages, as_text=True), None, None, variables), prompts)

    try:
        markup = _plain_markup(render)
        texts = markup.openings | markup.closings | markup.stops
        if not all(map(str.strip, texts)) or not _finds(markup, render(_CHAT), ["Reply1", "Reply2"]):
            return None
    except ValueError:
        return None
    markup = replace(markup, skips_reasoning="</think>" in _between(render(_CHAT[:3], prompts=True), "Ask2"))
    try:
        return _with_tools(render, markup)
    except (BadRowError, ValueError):
        return markup
