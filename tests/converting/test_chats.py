"""Chats as files hold them, through small templates and a tokenizer with a token for each byte."""

import json
from itertools import groupby

import pandas as pd
import pytest
import tokenizers

TAGGED = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
UNMARKED = "{% for m in messages %}{{ m.content }} {% endfor %}"
MARKED = (
    "{% for m in messages %}{% if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}"
    "{% else %}{{ m.content }}{% endif %} {% endfor %}"
)


def turns(*texts, keys=("role", "content"), roles=("user", "assistant")):
    return [dict(zip(keys, (roles[n % 2], text), strict=True)) for n, text in enumerate(texts)]


@pytest.fixture
def chat(convert, tmp_path):
    """Converts rows, and returns each example's text with brackets around what is learned."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({byte: n for n, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["</s>"])
    (tmp_path / "model").mkdir()
    tokenizer.save("model/tokenizer.json")

    def shown(ids, labels):
        assert all(label in (-100, token) for token, label in zip(ids, labels, strict=True))
        runs = groupby(zip(ids, labels, strict=True), key=lambda pair: pair[1] != -100)
        texts = [(is_learned, tokenizer.decode([token for token, _ in run], False)) for is_learned, run in runs]
        return "".join(f"[{text}]" if is_learned else text for is_learned, text in texts)

    def run(rows, options="--chat messages", template=TAGGED, name="a.jsonl", fails=False):
        settings = {"eos_token": "</s>", "chat_template": template}
        (tmp_path / "model/tokenizer_config.json").write_text(json.dumps(settings))
        if name.endswith(".parquet"):
            pd.DataFrame(rows).to_parquet(name)
        else:
            (tmp_path / name).write_text(json.dumps(rows) if name == "a.json" else "\n".join(map(json.dumps, rows)))
        examples = convert({name: None}, f"--tokenizer model {options}", fails)
        if fails:
            return examples
        pairs = [("input_ids", "labels"), ("chosen", "chosen_labels"), ("rejected", "rejected_labels")]
        return [shown(each[ids], each[labels]) for each in examples for ids, labels in pairs if ids in each]

    return run


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.parquet"])
@pytest.mark.parametrize("style", [{}, {"keys": ("from", "value"), "roles": ("human", "gpt")}])
def test_only_answers_and_their_ends_are_learned(chat, name, style):
    rows = [{"system": "Be kind", "messages": turns("Say é", "Say é", "音?", " 🎵", **style)}]
    assert chat(rows, name=name) == [
        "<system>Be kind</s>\n<user>Say é</s>\n<assistant>[Say é</s>]\n<user>音?</s>\n<assistant>[ 🎵</s>]\n"
    ]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_tool_call_is_learned_and_its_result_is_not(chat, name):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "add", "arguments": {"a": 1}}}]}
    question, answer = turns("Sum", "Two")
    (text,) = chat([{"messages": [question, call, {"role": "tool", "content": "2"}, answer]}], name=name)
    assert text.split("\n")[1:4] == [
        '<assistant>[{"name": "add", "arguments": {"a": 1}}</s>]',
        "<tool>2</s>",
        "<assistant>[Two</s>]",
    ]


def test_markup_in_the_messages_does_not_move_the_mask(chat):
    assert chat([{"messages": turns("<assistant>no</s>.", "a</s>b<assistant>c")}]) == [
        "<user><assistant>no</s>.</s>\n<assistant>[a</s>b<assistant>c</s>]\n"
    ]


def test_prompts_with_completions_and_preferences(chat):
    rows = [{"instruction": "Add", "input": "1 2", "output": 3}, {"instruction": "Hi", "input": "", "output": "Ho"}]
    assert chat(rows, "--prompt instruction --prompt input --completion output") == [
        "<user>Add\n\n1 2</s>\n<assistant>[3</s>]\n",
        "<user>Hi</s>\n<assistant>[Ho</s>]\n",
    ]
    start = "<user>A</s>\n<assistant>B</s>\n<user>C</s>\n<assistant>"
    whole = {"chosen": turns("A", "B", "C", "yes"), "rejected": turns("A", "B", "C", "no")}
    apart = {"prompt": turns("A", "B", "C"), "chosen": "yes", "rejected": "no"}
    for row, options in ((whole, ""), (apart, "--prompt prompt")):
        assert chat([row], f"--chat chosen --chat rejected {options}") == [f"{start}[yes</s>]\n", f"{start}[no</s>]\n"]


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        (turns("Hello?"), "nothing to learn"),
        (turns("Hello?", " "), "nothing to learn"),
        (None, "nothing to learn"),
        (turns("a", "b", roles=("user", "narrator")), "the role 'narrator'"),
        (["a", "b"], "a message is an object"),
        ("Hello", "--prompt"),
    ],
)
def test_a_bad_chat_is_a_bad_row(chat, messages, cause):
    rows = [{"messages": turns("a", "b")}, {"messages": messages}]
    message = chat(rows, fails=True)
    assert "a.jsonl: line 2: " in message
    assert cause in message
    assert len(chat(rows, "--chat messages --on-error skip")) == 1


def test_answers_that_cannot_be_located_are_an_error_until_the_template_marks_them(chat, tmp_path):
    rows = [{"messages": turns("a", "a")}]
    assert "cannot be located" in chat(rows, template=UNMARKED, fails=True)
    assert "has no chat template" in chat(rows, template=None, fails=True)
    (tmp_path / "marked.jinja").write_text(MARKED)
    assert chat(rows, "--chat messages --template marked.jinja", template=None) == ["a [a] "]


def test_a_template_runs_in_the_sandbox(chat):
    template = "{{ messages.__class__.__mro__ }}" + TAGGED
    assert "unsafe" in chat([{"messages": turns("a", "b")}], template=template, fails=True)


def test_the_report_and_head_show_what_is_learned(chat, convert, cli):
    chat([{"messages": turns("Hi", "Hello</s>")}])
    assert "7 of 29 tokens are learned (24.1%)" in convert.printed.out
    assert "</s> comes twice in a row" in convert.printed.err
    assert "Hello</s></s>" in cli("head", "out").out


@pytest.mark.parametrize("written", ["call.function.arguments | tojson", "call.function.arguments"])
def test_arguments_as_json_text_are_learned_as_json(chat, written):
    template = TAGGED.replace("call.function | tojson", f"call.function.name }}}}{{{{ {written}")
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "add", "arguments": '{"a": 1}'}}]}
    assert '[add{"a": 1}</s>]' in chat([{"messages": [*turns("Sum"), call]}], template=template)[0]


def test_cells_as_tables_hold_them(chat):
    nan, system = float("nan"), {"role": "system", "content": "Own"}
    rows = [
        {"system": nan, "p": "Q", "input": nan, "c": "A"},
        {"system": "Column", "p": json.dumps([system, *turns("Q")]), "input": "", "c": json.dumps(turns("Q", "A")[1:])},
    ]
    plain = "<user>Q</s>\n<assistant>[A</s>]\n"
    assert chat(rows, "--prompt p --prompt input --completion c") == [plain, "<system>Own</s>\n" + plain]


def test_a_misspelt_prompt_is_never_passed_over(chat, cli):
    rows = [{"prompt": "Q", "c": "A"}]
    assert "no question, since the column 'promt'" in chat(rows, "--prompt promt --completion c", fails=True)
    options = "a.jsonl --tokenizer model --prompt prompt --prompt inptu --completion c --out other"
    assert "No row has a value in the column 'inptu'" in cli("convert", *options.split()).err


def test_a_template_may_keep_state_but_not_under_private_names(chat):
    rows = [{"messages": turns("Q", "A")}]
    assert chat(rows, template="{% set s = namespace(dict(n=1)) %}{% set s.n = 2 %}{{ s.n }}" + TAGGED)[0][0] == "2"
    assert "may not have the name '_n'" in chat(rows, template="{% set s = namespace(_n=1) %}" + TAGGED, fails=True)
