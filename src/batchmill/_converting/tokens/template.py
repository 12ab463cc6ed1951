"""A chat's text, where in it the answers are, and what did not reach it."""

from __future__ import annotations

import re
from collections.abc import Container
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from ..._errors import Error
from ..rows import BadRowError
from .account import CALL, REASONING, Part, StandIn, after_last_part, left_out, note, noun_of, parts_in
from .markup import TOKEN, Block, Markup, find_markup
from .messages import Chat, function_of
from .placing import Placement, inferred_runs, marked_runs
from .reference import Span
from .rendering import Renderer

_REMEDY = "Pass --template with a copy that has {% generation %} and {% endgeneration %} around each answer"
_UNLOCATED = f"its answers cannot be located in what the template writes. {_REMEDY}"
_REMEMBERED_CHARACTERS = 1 << 21  # of stand-ins


class Rendered(NamedTuple):
    """`lost` are the parts that the text lacks, and `notes` name whatever else is amiss."""

    text: str
    learned: list[Span]
    lost: list[Part]
    notes: list[str]


class Template:
    """Answers are located by the template's `{% generation %}` marks or, if it has none, by its markup."""

    def __init__(self, source: str, tokens: dict[str, str], today: datetime) -> None:
        self.renderer = Renderer(source, tokens, today)
        self._eos = tokens.get("eos_token")
        self._markups: dict[str, Markup | None] = {}
        self._placements: dict[str, Placement] = {}
        self._remembered = 0

    def check(self, variables: dict[str, Any]) -> None:
        """Refuse a template in which no answer could be located."""
        try:
            markup = self._markup(variables)
        except BadRowError as error:
            raise Error(f"On two questions with their answers, {error}. Pass another --template.") from None
        if markup is None and not self.renderer.has_marks:
            raise Error(f"The assistant's answers cannot be located in what the chat template writes. {_REMEDY}.")

    def _markup(self, variables: dict[str, Any]) -> Markup | None:
        """It depends on the variables: with thinking turned off, the opening may hold an empty reasoning block."""
        key = repr(variables)
        if key not in self._markups:
            try:
                self._markups[key] = find_markup(self.renderer, variables)
            except BadRowError:
                if not self.renderer.has_marks:
                    raise
                self._markups[key] = None
        return self._markups[key]

    def prompt(self, chat: Chat) -> Rendered:
        """The text up to where the model would answer."""
        stand_in = StandIn(chat, self.renderer.words)
        text = self.renderer.render(chat, prompts=True)
        written = parts_in(self.renderer.render(stand_in.chat, prompts=True))
        return Rendered(text, [], left_out(stand_in.parts, written, text), [])

    def render(self, chat: Chat, learned: Container[int]) -> Rendered:
        """`learned` are the numbers of the messages to learn."""
        stand_in = StandIn(chat, self.renderer.words)
        placement = self._placement(stand_in)
        text, blocks = self._blocks(chat, placement.by_marks)
        _check_calls(chat, stand_in.parts, placement.written)
        if len(blocks) != placement.block_count:
            raise BadRowError(_UNLOCATED)
        spans = []
        for first, last, answers in placement.runs:
            if len({answer in learned for answer in answers}) > 1:
                raise BadRowError(f"the template joins an answer that is learned to one that is not. {_REMEDY}")
            start = blocks[first].start
            stop = start + len(text[start : blocks[last].stop].rstrip())
            if min(answers) in learned and stop > start:
                spans.append((start, stop))
        if not spans:
            raise BadRowError(_UNLOCATED)
        notes = self._notes_on_mask(chat, stand_in.parts, placement, learned)
        rendered = Rendered(text, spans, left_out(stand_in.parts, placement.written, text), notes)
        return self._ended(rendered, chat, placement) if max(placement.runs[-1].answers) in learned else rendered

    def _blocks(self, chat: Chat, by_marks: bool) -> tuple[str, list[Block]]:
        if by_marks:
            text, spans = self.renderer.render_marked(chat)
            return text, [Block(start, stop, True) for start, stop in spans]
        text = self.renderer.render(chat)
        markup = self._markup(chat.variables)
        if markup is None:
            return text, []
        if not markup.is_in(list(chat)):
            return text, markup.blocks(text)
        unambiguous = self.renderer.render(Chat(*markup.removed_from(list(chat))))
        return text, markup.blocks(unambiguous) if len(unambiguous) == len(text) else []

    def _placement(self, stand_in: StandIn) -> Placement:
        """Chats with the same roles have the same stand-in, so it is seldom rendered."""
        key = repr(stand_in.chat)
        if key not in self._placements:
            if self._remembered > _REMEMBERED_CHARACTERS:
                self._placements.clear()
                self._markups.clear()
                self._remembered = 0
            self._remembered += len(key)
            self._placements[key] = self._place(stand_in)
        return self._placements[key]

    def _place(self, stand_in: StandIn) -> Placement:
        chat = stand_in.chat
        answers = {number for number, message in enumerate(chat.messages) if message["role"] == "assistant"}
        answer_of = {number: part.message for number, part in enumerate(stand_in.parts) if part.message in answers}
        markup = self._markup(chat.variables)
        by_marks = self.renderer.has_marks
        text, blocks = self._blocks(chat, by_marks)
        if by_marks:
            runs = marked_runs(text, blocks, answer_of)
        else:
            runs = inferred_runs(text, blocks, answer_of, markup.openings) if markup else []
        texts = [text[blocks[run.first].start : blocks[run.last].stop] for run in runs]
        learned = "\n".join(texts)
        lacks_end = not self._has_end(after_last_part(learned), markup)
        return Placement(by_marks, len(blocks), runs, parts_in(text), parts_in(learned), lacks_end)

    def _has_end(self, tail: str, markup: Markup | None) -> bool:
        if self._eos and self._eos in tail:
            return True
        if markup is None:
            return re.search(TOKEN, tail) is not None
        return any(closing.strip() in tail for closing in markup.closings)

    def _notes_on_mask(self, chat: Chat, parts: list[Part], placement: Placement, learned: Container[int]) -> list[str]:
        """Marks are obeyed even where they look wrong. A mask that was only inferred must be right."""
        notes = []
        markup = self._markup(chat.variables)
        for number, part in enumerate(parts):
            is_in_run = number in placement.learned
            if part.message in learned and not is_in_run and number in placement.written:
                if not placement.by_marks:
                    raise BadRowError(_UNLOCATED)
                remedy = "Move the marks in a --template, or turn thinking on with --template-arg."
                if part.kind != REASONING:
                    remedy = "Move the marks in a --template."
                cause = "in the text but not learned, being outside the template's {% generation %} marks."
                notes.append(note(noun_of(part, chat.messages), f"{cause} {remedy}"))
            elif is_in_run and (part.message < 0 or chat.messages[part.message]["role"] != "assistant"):
                cause = "learned, being inside the template's {% generation %} marks. Move the marks in a --template."
                notes.append(note(noun_of(part, chat.messages), cause))
            elif is_in_run and part.kind == REASONING and part.message in learned and markup and markup.skips_reasoning:
                cause = "learned, although the template's generation prompt lets the model write none."
                remedy = "Turn thinking on, as with --template-arg enable_thinking=true."
                notes.append(note("reasoning block", f"{cause} {remedy}"))
        return notes

    def _ended(self, rendered: Rendered, chat: Chat, placement: Placement) -> Rendered:
        """A model learns to stop only if the last answer has an end token, so one is added where it is missing."""
        text = rendered.text
        spans = rendered.learned
        start, stop = spans[-1]
        rest = text[stop:].strip()
        if not placement.by_marks and rest == self._eos:  # Phi ends a whole chat with a second token.
            return rendered._replace(learned=[*spans, (text.rindex(rest), len(text.rstrip()))])
        if not placement.lacks_end:
            return rendered
        ending = None
        if (markup := self._markup(chat.variables)) and not rest:
            ending = markup.ending("tool_calls" in chat.messages[-1]) or self._eos
        if ending:
            text = text[:stop] + ending
            return rendered._replace(text=text, learned=[*spans[:-1], (start, len(text))])
        cause = "no token that ends the last answer is learned, so a model would not learn to stop."
        remedy = "Pass a --template that writes one after each answer, inside any {% generation %} marks."
        return rendered._replace(notes=[*rendered.notes, note("example", f"{cause} {remedy}")])


def _check_calls(chat: Chat, parts: list[Part], written: set[int]) -> None:
    """An answer that has lost all of its calls would teach a model to say nothing."""
    calls = {number: part.message for number, part in enumerate(parts) if part.kind == CALL}
    if calls and (lost := set(calls.values()) - {calls[number] for number in calls.keys() & written}):
        name = function_of(chat.messages[min(lost)]["tool_calls"][0])["name"]
        raise BadRowError(f"the template leaves out the call of {name!r:.60}. Pass a --template that has tools")


@lru_cache(maxsize=2)
def template_of(source: str, tokens: tuple[tuple[str, str], ...], today: datetime) -> Template:
    return Template(source, dict(tokens), today)
