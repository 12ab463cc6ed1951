"""Every template in TRL's package, against Transformers' text and the mask of the template's marked copy.

Run with `-s` to see how many chats had each outcome.
"""

import importlib.util
import json
import re
from collections import Counter
from datetime import date
from pathlib import Path

import pytest

from batchmill._converting.rows import BadRowError
from batchmill._converting.tokens.chats import ChatOptions, Chats

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
PARAMETERS = {"type": "object", "properties": {"port": {"type": "string", "description": "A town."}}, "required": []}
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "Looks it up.", "parameters": PARAMETERS}}]
WORD = re.compile(r"(?:ASKED|TOLD|SAID|THOUGHT|PORT|RESULT)\d")  # The chats below are made of these.


def user(number):
    return {"role": "user", "content": f"Well, ASKED{number}?"}


def answer(number, thinks=False):
    keys = ("reasoning_content", "thinking", "reasoning") if thinks else ()
    return {"role": "assistant", "content": f"Yes, SAID{number}."} | dict.fromkeys(keys, f"Hm, THOUGHT{number}.")


def calling(*numbers, text=""):
    """An answer with calls, and their results."""
    calls = [
        {"id": f"call0000{n}", "type": "function", "function": {"name": "tide", "arguments": {"port": f"PORT{n}"}}}
        for n in numbers
    ]
    results = [
        {"role": "tool", "content": f"RESULT{n}", "name": "tide", "tool_call_id": f"call0000{n}"} for n in numbers
    ]
    return [{"role": "assistant", "content": text, "tool_calls": calls}, *results]


CHATS = {
    "turns": [{"role": "system", "content": "TOLD1"}, user(1), answer(1), user(2), answer(2)],
    "reasoning": [user(1), answer(1, thinks=True)],
    "reasoning in the text": [user(1), {"role": "assistant", "content": "<think>\nTHOUGHT1\n</think>\n\nSAID1"}],
    "reasoning in each turn": [user(1), answer(1, thinks=True), user(2), answer(2, thinks=True)],
    "two calls": [user(1), *calling(1, 2), answer(1)],
    "text beside a call": [user(1), *calling(1, text="SAID1"), answer(2)],
    "a call at the end": [user(1), calling(1)[0]],
}


def other_forms(messages):
    """As given, then for templates that take only lists of parts, and for those that take only JSON text."""
    yield messages
    yield [
        each if each["role"] == "tool" else each | {"content": [{"type": "text", "text": each["content"]}]}
        for each in messages
    ]
    copy = json.loads(json.dumps(messages))
    for call in (call for each in copy for call in each.get("tool_calls", [])):
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    yield copy


def by_transformers(source, messages, tools):
    """The text and the marked spans, for each form of the chat that the template takes."""
    from transformers.utils.chat_template_utils import render_jinja_template

    for form in other_forms(messages):
        try:
            texts, spans = render_jinja_template(
                [form], tools, chat_template=source, return_assistant_tokens_mask=True, **TOKENS
            )
        except Exception:  # A template may raise anything.
            continue
        yield texts[0], spans[0]


def covered(text, spans):
    """The places of the characters in the spans, other than white space."""
    return {place for start, stop in spans for place in range(start, stop) if not text[place].isspace()}


def outcome(source, marked_source, messages):
    tools = TOOLS if any("tool_calls" in each for each in messages) else None
    options = ChatOptions(["messages"], [], [], {}, splits_turns=False, is_prompt_only=False)
    chats = Chats(options, None, {"default": source}, TOKENS, date.today())
    try:
        ((rendered,),), notes = chats.render({"messages": messages, "tools": tools})
    except BadRowError as error:
        return "refused" if "template" in str(error) else pytest.fail(f"The refusal has no cause: {error}")
    text = rendered.text
    added = next((text[len(own) :] for own, _ in by_transformers(source, messages, tools) if is_start(own, text)), None)
    assert added is not None, "the text is not that of Transformers"
    words = set(WORD.findall(json.dumps(messages)))
    to_learn = {word for word in words if word.startswith(("SAID", "THOUGHT", "PORT"))}
    learned = set(WORD.findall(" ".join(text[start:stop] for start, stop in rendered.learned)))
    is_whole = set(WORD.findall(text)) == words and learned == to_learn
    assert is_whole or notes, "something is lost in silence"
    for marked_text, spans in by_transformers(marked_source, messages, tools) if marked_source else ():
        if marked_text == text and (marked_source is source or not notes):
            assert covered(text, rendered.learned) == covered(text, spans), "the mask is not the marked template's"
            return "warned" if notes else "equal in text and mask"
    return "warned" if notes else "equal in text, with no marked copy of that text"


def is_start(own, text):
    """Whether the text is `own`, perhaps with an end token added."""
    return own == text or re.fullmatch(re.escape(own.rstrip()) + r"\s*<[^<>\s]+>", text) is not None


def test_each_template_gives_the_text_and_mask_of_transformers_or_says_why_not():
    folder = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
    sources = {path.stem: path.read_text("utf-8") for path in sorted(folder.glob("*.jinja"))}
    counts = Counter()
    wrong = []
    for name, source in sources.items():
        marked = source if re.search(r"\{%-?\s*endgeneration", source) else sources.get(f"{name}_training")
        for kind, messages in CHATS.items():
            try:
                counts[kind, outcome(source, marked, messages)] += 1
            except AssertionError as error:
                wrong.append(f"{name}, {kind}: {str(error).splitlines()[0]}")
    totals = Counter()
    for (_, result), count in counts.items():
        totals[result] += count
    print(f"{len(sources)} templates", totals, *sorted(counts.items()), sep="\n")
    assert not wrong, "\n".join(wrong)
    assert counts["turns", "refused"] + counts["turns", "warned"] <= len(sources) // 20
    assert totals["equal in text and mask"] > totals.total() // 2
