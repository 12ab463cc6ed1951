"""The account of a chat: each part that is meant for the model reaches the text, or is counted in a warning.

Searching a text for a part proves little. A short answer may be found in the question, and each template escapes a
call's arguments in its own way. So the template also renders a *stand-in*: the same chat with a numbered word in place
of each part. Where those words land shows what the template leaves out, and which answer each stretch of text is.
"""

from __future__ import annotations

import json
import re
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from .messages import REASONING_KEYS, Chat, Message, function_of

NOTE = "note "  # The name of a count with this prefix is the noun that is counted, "|", and the rest of a warning.

TEXT, REASONING, CALL, ARGUMENT, TOOL, DOCUMENT = "text", "reasoning", "tool call", "call argument", "tool", "document"
NO_MESSAGE = -1

_WORD = re.compile(r"Zq(\d+)qZ", re.IGNORECASE)
_TAGS = re.compile(r"(</?(?:think|tool_response)>)")  # Templates look for these in a message's text.


def note(noun: str, rest: str) -> str:
    """The name of a count that becomes a warning such as "2 tools: the template leaves them out"."""
    return f"{NOTE}{noun}|{rest}"


class Part(NamedTuple):
    """`message` is the number of the one that it is in. `text` is given if templates write it as it is."""

    kind: str
    message: int
    text: str | None = None


class StandIn:
    """`chat` has word n in place of `parts[n]`. A message keeps the other keys that the template `mentions`."""

    def __init__(self, real: Chat, mentions: Container[str]) -> None:
        self.parts: list[Part] = []
        self._mentions = mentions
        messages = [self._message(message, number) for number, message in enumerate(real.messages)]
        tools = real.tools and [self._tool(tool) for tool in real.tools]
        documents = real.documents and [self._data(each, DOCUMENT, NO_MESSAGE) for each in real.documents]
        self.chat = Chat(messages, tools, documents, real.variables)

    def _word(self, kind: str, message: int, text: str | None = None) -> str:
        self.parts.append(Part(kind, message, text))
        return f"Zq{len(self.parts) - 1}qZ"

    def _message(self, real: Message, number: int) -> Message:
        message = {"role": real["role"]}
        if len(real) > 2:
            message |= {key: value for key, value in real.items() if key in self._mentions}
            message |= self._reasoning(real, number)
        content = real["content"]
        if not isinstance(content, str):
            message["content"] = self._content(real, number)
        elif content.strip() or not says_more_than_text(real):
            message["content"] = self._text(content, real["role"], number)
        else:
            message["content"] = content
        if "tool_calls" in real:
            message["tool_calls"] = [self._call(call, number) for call in real["tool_calls"]]
        return message

    def _content(self, real: Message, number: int) -> Any:
        if real["role"] in ("tool", "ipython"):
            return self._data(real["content"], TEXT, number)
        return [part | {"text": self._text(part["text"], real["role"], number)} for part in real["content"]]

    def _text(self, text: str, role: str, number: int) -> str:
        """The tags stay. In an answer, what comes before the last </think> is reasoning."""
        if "</" not in text:
            return self._word(TEXT, number, text)
        pieces = _TAGS.split(text)
        last_reasoning = -1
        if role == "assistant" and "</think>" in pieces:
            last_reasoning = len(pieces) - 1 - pieces[::-1].index("</think>")
        for place in range(0, len(pieces), 2):
            if words := pieces[place].strip():
                kind = REASONING if place < last_reasoning else TEXT
                pieces[place] = pieces[place].replace(words, self._word(kind, number, words))
        return "".join(pieces)

    def _reasoning(self, real: Message, number: int) -> Message:
        """The same reasoning under several keys is one part."""
        words: dict[str, Any] = {}
        replaced = {}
        for key in REASONING_KEYS:
            if value := real.get(key):
                if str(value) not in words:
                    words[str(value)] = self._data(value, REASONING, number)
                replaced[key] = words[str(value)]
        return replaced

    def _call(self, call: dict[str, Any], number: int) -> dict[str, Any]:
        function = function_of(call) | {"name": self._word(CALL, number)}
        arguments = function.get("arguments")
        if isinstance(arguments, dict):
            function["arguments"] = {name: self._word(ARGUMENT, number) for name in arguments}
        elif isinstance(arguments, list):
            function["arguments"] = self._data(arguments, ARGUMENT, number)
        elif isinstance(arguments, str) and arguments.strip() not in ("", "{}"):
            function["arguments"] = json.dumps({"text": self._word(ARGUMENT, number)})
        for key in function.keys() & {"parameters", "args", "input"}:  # Few templates look for the arguments here.
            function[key] = self._data(function[key], ARGUMENT, number)
        return call | {"function": function} if "function" in call else function

    def _tool(self, tool: Any) -> Any:
        if not isinstance(tool, dict) or "name" not in function_of(tool):
            return self._data(tool, TOOL, NO_MESSAGE)
        function = function_of(tool) | {"name": self._word(TOOL, NO_MESSAGE)}
        return tool | {"function": function} if "function" in tool else function

    def _data(self, data: Any, kind: str, number: int) -> Any:
        """Nested data is one part, for which its longest text stands."""
        longest = max(_texts_in(data), key=len, default="")
        if not longest.strip():
            return data
        is_written_as_is = isinstance(data, str) and kind == REASONING
        return _replaced(data, longest, self._word(kind, number, longest if is_written_as_is else None))


def says_more_than_text(message: Message) -> bool:
    return any(message.get(key) for key in ("tool_calls", *REASONING_KEYS))


def _texts_in(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict):
        yield from _texts_in([value for key, value in data.items() if key != "type"])
    elif isinstance(data, list):
        for each in data:
            yield from _texts_in(each)


def _replaced(data: Any, old: str, new: str) -> Any:
    if isinstance(data, dict):
        return {key: value if key == "type" else _replaced(value, old, new) for key, value in data.items()}
    if isinstance(data, list):
        return [_replaced(each, old, new) for each in data]
    return new if data == old else data


def parts_in(text: str) -> set[int]:
    """The numbers of the parts in some of a stand-in's text."""
    return set(map(int, _WORD.findall(text)))


def after_last_part(text: str) -> str:
    return _WORD.split(text)[-1]


def left_out(parts: list[Part], written: Container[int], text: str) -> list[Part]:
    """The parts that the stand-in's text lacks, or the real `text`: a template may cut a message for what it says."""
    lost = []
    at = 0  # Most parts come in order, so that a long chat is searched once.
    words = None
    for number, part in enumerate(parts):
        own = part.text and part.text.strip()
        if number not in written:
            if own != "":
                lost.append(part)
        elif own and (found := text.find(own, at)) >= 0:
            at = found
        elif own and own not in text and json.dumps(own, ensure_ascii=False)[1:-1] not in text:
            words = words or set(re.findall(r"\w+", text))  # A template may well change white space.
            if not words.issuperset(re.findall(r"\w+", own)):
                lost.append(part)
    return lost


def noun_of(part: Part, messages: list[Message]) -> str:
    """What a warning calls the part."""
    if part.kind == REASONING:
        return "reasoning block"
    if part.kind != TEXT:
        return part.kind
    message = messages[part.message]
    if "tool_calls" in message:
        return "tool call's text"
    names = {"assistant": "answer", "tool": "tool result", "ipython": "tool result"}
    return names.get(message["role"], f"{message['role']} message")


def notes_of_losses(lost: list[Part], messages: list[Message]) -> list[str]:
    notes = []
    keeps_last_reasoning = not any(part.kind == REASONING and part.message == len(messages) - 1 for part in lost)
    for part in lost:
        cause = "left out, or cut, by the template."
        remedy = "Pass a --template that writes them."
        if part.kind == REASONING and keeps_last_reasoning:
            cause = "left out of earlier answers by the template."
            remedy = "--split-turns renders each answer as the last of its chat, whose reasoning most templates keep."
        elif part.kind == REASONING:
            remedy = "Pass a --template that writes reasoning, or the --template-arg that turns it on."
        elif part.kind == CALL:
            remedy = "Give each call a message of its own, or pass a --template that writes them all."
        notes.append(note(noun_of(part, messages), f"{cause} {remedy}"))
    return notes
