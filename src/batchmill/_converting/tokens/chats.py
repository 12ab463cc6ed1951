"""Columns of chats to token ids, with labels that learn only the answers."""

from __future__ import annotations

import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..._columns.column import Block, Column
from ..._errors import Error, require
from ..._kernels.codes import IGNORED_LABEL
from ..rows import SYSTEM, TOOLS, BadRowError, check_text
from .files import load_chat_settings
from .messages import REASONING_KEYS, Message, calls_with_text_arguments, messages_of, parsed, tidied
from .tokenizing import Tokenizer, column_of_ids

if TYPE_CHECKING:
    from .template import Template

TOKENS, LEARNED = "tokens", "learned"  # names of counts


class Rendered(NamedTuple):
    text: str
    learned: list[tuple[int, int]]


@dataclass(frozen=True)
class Chats:
    """An example is made of the `prompts` columns followed by one of `columns`. Several of those are alternatives.

    `templates` has a "default", and may have a "tool_use". `today` is the date for templates that write one.
    """

    columns: list[str]
    prompts: list[str]
    tokenizer: Tokenizer
    templates: dict[str, str]
    tokens: dict[str, str]
    today: date

    @staticmethod
    def of(columns: list[str], prompts: list[str], tokenizer: Tokenizer, template_file: str | None) -> Chats:
        require("jinja2", "convert")
        if tokenizer.definition is None:
            raise Error("--chat needs a Hugging Face --tokenizer.")
        templates, tokens = load_chat_settings(tokenizer.name)
        if template_file is not None:
            templates = {"default": Path(template_file).read_text("utf-8-sig")}
        if "default" not in templates:
            raise Error(f"The tokenizer {tokenizer.name!r} has no chat template. Pass one with --template FILE.")
        for name in ("bos_token", "eos_token"):
            if name in templates["default"] and not tokens:
                raise Error(
                    f"The template uses {name}, but no tokenizer_config.json beside {tokenizer.name!r} says what it "
                    "is. Give --tokenizer the model's name or folder, or write the token into the --template."
                )
        chats = Chats(columns, prompts, tokenizer, templates, tokens, date.today())
        chats._template(has_tools=False)  # A template that cannot be used is refused before any row is read.
        return chats

    def _template(self, has_tools: bool) -> Template:
        from .template import template_of

        source = self.templates["tool_use" if has_tools and "tool_use" in self.templates else "default"]
        return template_of(source, tuple(self.tokens.items()), datetime.combine(self.today, time()))

    def render(self, row: dict[str, Any]) -> list[Rendered]:
        """The row's example for each of `columns`."""
        row = {name: tidied(cell) for name, cell in row.items()}
        prompt = self._prompt(row)
        chats = [self._messages(row, name, "assistant" if self.prompts else None) for name in self.columns]
        if self.prompts and all(each["role"] in ("system", "assistant") for each in prompt + chats[0]):
            raise BadRowError(f"it has no question, since the column {self.prompts[0]!r} is missing or empty")
        if len(chats) > 1 and (question := _question(chats)):
            # Whole chats that differ in their last answers. A prompt column beside them only repeats their start.
            prompt, chats = [each for each in prompt if each["role"] == "system"], [c[len(question) :] for c in chats]
            prompt = question if question[0]["role"] == "system" else prompt + question
        tools = parsed(row.get(TOOLS) or None, f"column {TOOLS!r}") or None
        return [self._example(prompt, chat, tools, name) for name, chat in zip(self.columns, chats, strict=True)]

    def _messages(self, row: dict[str, Any], name: str, role: str | None) -> list[Message]:
        try:
            return messages_of(row[name], role)
        except BadRowError as error:
            raise BadRowError(f"column {name!r}: {error}") from None

    def _prompt(self, row: dict[str, Any]) -> list[Message]:
        """Several columns of text, such as an instruction and its input, make one message."""
        messages: list[Message] = []
        if row.get(SYSTEM) and SYSTEM not in (*self.prompts, *self.columns):
            messages += self._messages(row, SYSTEM, "system")
        for name in self.prompts:
            own = self._messages(row, name, "user") if row[name] not in (None, "") else []
            if own and own[0]["role"] == "system" and [each["role"] for each in messages] == ["system"]:
                messages = []  # The prompt's own system message wins over the column's.
            if own and messages and not isinstance(row[name], list) and messages[-1]["role"] == "user":
                messages[-1]["content"] += "\n\n" + own[0]["content"]
            else:
                messages += own
        return messages

    def _example(self, prompt: list[Message], chat: list[Message], tools: Any, name: str) -> Rendered:
        if chat and chat[0]["role"] == "system" and [each["role"] for each in prompt] == ["system"]:
            prompt = []  # The chat's own system message wins over the column's.
        is_learned = [False for each in prompt if each["role"] == "assistant"]
        answers = [each for each in chat if each["role"] == "assistant"]
        is_learned += [answer.get("weight") != 0 for answer in answers]
        if not any(answer.get("weight") != 0 and _says_something(answer) for answer in answers):
            raise BadRowError(f"column {name!r} has nothing to learn, since the assistant says nothing")
        text, spans = self._render(prompt + chat, tools)
        check_text(text)
        return Rendered(text, [span for span, learns in zip(spans, is_learned, strict=True) if learns])

    def _render(self, messages: list[Message], tools: Any) -> tuple[str, list[tuple[int, int]]]:
        """Arguments that are JSON text are parsed if the template would refuse them, or quote them a second time."""
        template = self._template(tools is not None)
        if calls := calls_with_text_arguments(messages):
            with suppress(BadRowError):
                text, spans = template.render(messages, tools)
                if not any(json.dumps(call["arguments"], ensure_ascii=False) in text for call in calls):
                    return text, spans
            for call in calls:
                call["arguments"] = parsed(call["arguments"] or "{}", "a call's 'arguments'")
        return template.render(messages, tools)

    def encode(self, rows: list[list[Rendered]], counts: Counter[str]) -> Block:
        block: Block = {}
        encoder = self.tokenizer.encoder
        for number, name in enumerate(self.columns):
            encoded = [encoder.encode_with_spans(*row[number]) for row in rows]
            ids = column_of_ids([own for own, _ in encoded])
            labels, edges = np.full_like(ids.values, IGNORED_LABEL), set(ids.values[ids.offsets[:-1]].tolist())
            for first, (_, learned) in zip(ids.offsets[:-1].tolist(), encoded, strict=True):
                for start, stop in learned:
                    labels[first + start : first + stop] = ids.values[first + start : first + stop]
                    edges.add(int(ids.values[first + stop - 1]))
            self.tokenizer.count_doubled(ids, edges, counts)
            counts.update({TOKENS: len(labels), LEARNED: int(np.count_nonzero(labels != IGNORED_LABEL))})
            ids_name, labels_name = ("input_ids", "labels") if len(self.columns) == 1 else (name, f"{name}_labels")
            block |= {ids_name: ids, labels_name: Column(ids.feature, labels, ids.offsets)}
        return block


def _question(chats: list[list[Message]]) -> list[Message]:
    """The messages that all the chats start with, if they are whole chats and not only answers."""
    if not all(chats) or chats[0][0]["role"] == "assistant":
        return []
    shared = 0
    while all(len(chat) > shared + 1 and chat[shared] == chats[0][shared] for chat in chats):
        shared += 1
    return chats[0][:shared]


def _says_something(answer: Message) -> bool:
    return bool(answer["content"].strip()) or any(answer.get(key) for key in ("tool_calls", *REASONING_KEYS))
