"""Columns of chats to token ids, with labels that learn only the answers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._columns.column import Block, Column
from ..._errors import Error, require
from ..._kernels.codes import IGNORED_LABEL
from ..rows import BadRowError, check_text
from .account import ARGUMENT, NO_MESSAGE, REASONING, TOOL, note, notes_of_losses
from .chat_rows import ChatRow, says_something
from .files import load_chat_settings
from .messages import Chat, RefusedError, functions_called, quotes_arguments, unwrapped, with_other_arguments, wrapped
from .tokenizing import Tokenizer

if TYPE_CHECKING:
    from .template import Rendered, Template

TOKENS, LEARNED = "tokens", "learned"  # names of counts


@dataclass(frozen=True)
class ChatOptions:
    """An example is made of the `prompts` columns followed by one of `columns`. Several of those are alternatives.

    `variables` go to the template. `kept` are the columns that are stored beside the chats.
    """

    columns: list[str]
    prompts: list[str]
    kept: list[str]
    variables: dict[str, Any]
    splits_turns: bool
    is_prompt_only: bool


@dataclass(frozen=True)
class Chats:
    """`templates` has a "default", and may have a "tool_use". `today` is the date for templates that write one."""

    options: ChatOptions
    tokenizer: Tokenizer
    templates: dict[str, str]
    tokens: dict[str, str]
    today: date

    @staticmethod
    def of(options: ChatOptions, tokenizer: Tokenizer, template_file: str | None) -> Chats:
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
        chats = Chats(options, tokenizer, templates, tokens, date.today())
        template = chats._template(has_tools=False)  # One that cannot be used is refused before any row is read.
        if not options.is_prompt_only:
            template.check(options.variables)
        return chats

    def _template(self, has_tools: bool) -> Template:
        from .template import template_of

        source = self.templates["tool_use" if has_tools and "tool_use" in self.templates else "default"]
        return template_of(source, tuple(self.tokens.items()), datetime.combine(self.today, time()))

    def render(self, cells: dict[str, Any]) -> tuple[list[list[Rendered]], list[str]]:
        """The row's examples, each with a text for each of `columns`, and the notes on what they lack."""
        options = self.options
        row = ChatRow(cells, options.columns, options.prompts)
        try:
            chats = row.chats(options.variables)
            template = self._template(has_tools=chats[0][0].tools is not None)
            if options.is_prompt_only:
                sides = [[_prompt(template, chats[0][0], row.notes)]]
            else:
                named = zip(options.columns, chats, strict=True)
                sides = [self._answered(template, name, *chat, row.notes) for name, chat in named]
        except RecursionError:
            raise BadRowError("it is nested too deeply") from None
        for chat, _ in chats:
            row.note_keys(chat.messages, template.renderer.words)
        for name in chats[0][0].variables.keys() - template.renderer.variables:
            remedy = "Check its spelling in --template-arg or the column 'chat_template_kwargs'."
            row.notes.append(note("row", f"the template has no variable {name!r:.60}. {remedy}"))
        row.note_columns(sides[0][-1].text, options.kept)
        return [list(example) for example in zip(*sides, strict=True)], row.notes

    def _answered(
        self, template: Template, name: str, chat: Chat, learned: list[int], notes: list[str]
    ) -> list[Rendered]:
        """One text for the whole chat or, when turns are split, one for each answer."""
        spoken = [number for number in learned if says_something(chat.messages[number])]
        if not spoken:
            raise BadRowError(
                f"column {name!r} has nothing to learn, since the assistant says nothing. For questions alone, "
                "pass --prompt-only"
            )
        turns = [(chat, set(learned))]
        if self.options.splits_turns:
            turns = [(chat._replace(messages=chat.messages[: number + 1]), {number}) for number in spoken]
        texts = []
        accounted = NO_MESSAGE  # The parts of the messages before this one were counted with an earlier turn.
        for turn, answers in turns:
            rendered = _in_best_form(partial(template.render, learned=answers), turn)
            notes += rendered.notes
            lost = [part for part in rendered.lost if part.message >= accounted]
            # A model is not shown the reasoning of earlier turns, so it is missed only where it is to be learned.
            lost = [part for part in lost if part.kind != REASONING or part.message in answers]
            notes += notes_of_losses(lost, turn.messages)
            accounted = len(turn.messages)
            texts.append(rendered)
        return texts

    def encode(self, rows: list[list[Rendered]], counts: Counter[str]) -> Block:
        block: Block = {}
        encoder = self.tokenizer.encoder
        by_reference = self.tokenizer.by_reference
        columns = self.options.columns
        if self.options.is_prompt_only:
            ids = encoder.encode([row[0].text for row in rows], by_reference)
            self.tokenizer.count_doubled(ids, ids.values[ids.offsets[:-1]].tolist(), counts)
            return {"input_ids": ids}
        for number, name in enumerate(columns):
            texts = [row[number].text for row in rows]
            ids, spans = encoder.encode_with_spans(texts, [row[number].learned for row in rows], by_reference)
            labels = np.full_like(ids.values, IGNORED_LABEL)
            edges = set(ids.values[ids.offsets[:-1]].tolist())
            for first, learned in zip(ids.offsets[:-1].tolist(), spans, strict=True):
                for start, stop in learned:
                    labels[first + start : first + stop] = ids.values[first + start : first + stop]
                    edges.add(int(ids.values[first + stop - 1]))
            self.tokenizer.count_doubled(ids, edges, counts)
            counts.update({TOKENS: len(labels), LEARNED: int(np.count_nonzero(labels != IGNORED_LABEL))})
            ids_name, labels_name = ("input_ids", "labels") if len(columns) == 1 else (name, f"{name}_labels")
            block |= {ids_name: ids, labels_name: Column(ids.feature, labels, ids.offsets)}
        return block


def _prompt(template: Template, chat: Chat, notes: list[str]) -> Rendered:
    if not chat.messages or chat.messages[-1]["role"] == "assistant":
        raise BadRowError("with --prompt-only, a chat must end in a question or a tool's result")
    rendered = _in_best_form(template.prompt, chat)
    notes += notes_of_losses([part for part in rendered.lost if part.kind != REASONING], chat.messages)
    return rendered


def _forms(chat: Chat) -> Iterator[Chat]:
    """Templates expect a tool bare or under "function", and arguments as an object or as JSON text."""
    tool_lists = [chat.tools]
    for change in (wrapped, unwrapped) if chat.tools else ():
        if (tools := [change(tool) for tool in chat.tools or ()]) not in tool_lists:
            tool_lists.append(tools)
    for own in tool_lists:
        yield chat._replace(tools=own)
    if any(functions_called(chat.messages)):
        for as_text in (False, True):
            if (messages := with_other_arguments(chat.messages, as_text)) != chat.messages:
                yield from (chat._replace(messages=messages, tools=own) for own in tool_lists)


def _in_best_form(render: Callable[[Chat], Rendered], chat: Chat) -> Rendered:
    """The chat as it is given, unless the template takes more of its tools and arguments in another form."""
    outcomes = []
    refusals = []
    for form in _forms(chat):
        try:
            rendered = render(form)
        except BadRowError as error:
            refusals.append(error)
            continue
        check_text(rendered.text)
        faults = len({part.kind for part in rendered.lost} & {TOOL, ARGUMENT})
        faults += quotes_arguments(rendered.text, form.messages)
        if not faults:
            return rendered
        outcomes.append((faults, form, rendered))
    if not outcomes:  # The template's own error may only be about the form.
        raise next((each for each in refusals if not isinstance(each, RefusedError)), refusals[0])
    _, form, rendered = min(outcomes, key=lambda outcome: outcome[0])
    if quotes_arguments(rendered.text, form.messages):
        raise BadRowError("a call's 'arguments' are text that is not JSON, and the template would put them in quotes")
    return rendered
