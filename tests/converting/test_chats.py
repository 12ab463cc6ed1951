"""Chats as files hold them, through small templates and a tokenizer with a token for each byte."""

import json
from itertools import groupby

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers

import batchmill as bm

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
        if isinstance(rows, pa.Table):
            pq.write_table(rows, name)
        elif name.endswith(".parquet"):
            pd.DataFrame(rows).to_parquet(name)
        else:
            (tmp_path / name).write_text(json.dumps(rows) if name == "a.json" else "\n".join(map(json.dumps, rows)))
        examples = convert({name: None}, f"--tokenizer model {options}", fails)
        if fails:
            return examples
        pairs = [("input_ids", "labels"), ("chosen", "chosen_labels"), ("rejected", "rejected_labels")]
        if "--prompt-only" in options:
            return [tokenizer.decode(each.pop("input_ids"), False) for each in examples if "labels" not in each]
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


def call(name, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def answered(**answer):
    return {"messages": [*turns("Q"), {"role": "assistant", "content": "A", **answer}]}


def warnings_of(convert):
    return " ".join(convert.printed.err.split())


IN_BLOCKS = (
    "{% for m in messages %}{% if m.role != 'assistant' %}<go>{{ m.role }}<say>{{ m.content }}</s>{% else %}"
    "<go>assistant{% generation %}{% if m.thinking %} aside<say>{{ m.thinking }}<more><go>assistant{% endif %}"
    "{% for c in m.tool_calls or [] %} {{ c.function.name }}<say>{{ c.function.arguments.n }}"
    "{{ '</s>' if loop.last else '<more><go>assistant' }}{% else %} aloud<say>{{ m.content }}</s>{% endfor %}"
    "{% endgeneration %}{% endif %}{% endfor %}{% if add_generation_prompt %}<go>assistant{% endif %}"
)
LAST_THOUGHT = TAGGED.replace(
    "{{ m.content }}", "{% if loop.last %}{{ m.reasoning_content }}{% endif %}{{ m.content }}"
)


@pytest.mark.parametrize("is_marked", [True, False])
def test_every_block_of_an_answer_is_learned(chat, convert, is_marked):
    template = IN_BLOCKS if is_marked else IN_BLOCKS.replace("{% generation %}", "").replace("{% endgeneration %}", "")
    calls = {"role": "assistant", "tool_calls": [call("f", n=1), call("f", n=2)]}
    answer = {"role": "assistant", "reasoning": "Hm", "content": "A"}
    assert chat([{"messages": [*turns("Q"), calls, {"role": "tool", "content": "R"}, answer]}], template=template) == [
        "<go>user<say>Q</s><go>assistant[ f<say>1<more><go>assistant f<say>2</s>]<go>tool<say>R</s>"
        "<go>assistant[ aside<say>Hm<more><go>assistant aloud<say>A</s>]"
    ]
    assert not warnings_of(convert)


def test_marks_win_over_inference_and_what_they_leave_out_is_named(chat, convert):
    marks = "{{ m.thinking }}{% generation %}{{ m.content }}{% endgeneration %}"
    template = TAGGED.replace("{{ m.content }}", marks)
    assert chat([answered(thinking="Hm")], template=template) == ["<user>[Q]</s>\n<assistant>Hm[A]</s>\n"]
    assert "1 reasoning block: in the text but not learned" in warnings_of(convert)
    assert "1 user message: learned, being inside" in warnings_of(convert)
    assert "would not learn to stop" in warnings_of(convert)


def test_marks_are_found_in_text_that_the_template_trims(chat):
    template = (
        "{% for m in messages %}{% set own %}{% if m.role == 'user' %}{{ m.content }}{% else %}"
        "{% generation %} {{ m.content }}</s> {% endgeneration %}{% endif %}{% endset %}{{ own | trim }}{% endfor %}"
    )
    assert chat([{"messages": turns("Q", "a b", "R", "c")}], template=template) == ["Q[a b</s>]R[c</s>]"]


@pytest.mark.parametrize(
    ("row", "change", "warning"),
    [
        # What is lost is also elsewhere in the text, so that a search would find it.
        (answered(reasoning_content="A"), ("", ""), "2 reasoning blocks: left out, or cut"),
        (answered(content="<think>A</think>A"), ("m.content", "m.content.split('</think>')[-1]"), "2 reasoning blocks"),
        (answered(tool_calls=[call("f"), call("f")]), ("m.tool_calls", "(m.tool_calls or [])[:1]"), "2 tool calls"),
        (answered(tool_calls=[call("f", a="Q", b=1)]), ("call.function |", "call.function.name |"), "4 call arguments"),
        (answered(tool_calls=[call("A")]), ("m.content", "'' if m.tool_calls else m.content"), "2 tool call's texts"),
        (answered() | {"system": "Q"}, ("in messages", "in messages if m.role != 'system'"), "2 system messages"),
        (answered(content="one||two"), ("m.content", "m.content.split('||')[0]"), "2 answers: left out, or cut"),
        (answered() | {"tools": [{"name": "A"}, {"name": "Q"}]}, ("", ""), "4 tools: left out"),
        (answered() | {"documents": [{"text": "Q"}]}, ("", ""), "2 documents: left out"),
        (answered() | {"chat_template_kwargs": {"mood": 1}}, ("", ""), "2 rows: the template has no variable 'mood'"),
        (answered() | {"images": ["a.png"]}, ("", ""), "2 rows: the column 'images' is left out"),
        (answered() | {"context": "Facts"}, ("", ""), "2 rows: the column 'context' is left out"),
        (answered() | {"history": "Earlier"}, ("", ""), "2 rows: the column 'history' is left out"),
        (answered(refusal="No"), ("", ""), "2 messages: the key 'refusal' is left out"),
        ({"system": "One", "messages": [{"role": "system", "content": "Two"}, *turns("Q", "A")]}, ("", ""), "'system'"),
    ],
)
def test_each_part_that_misses_the_text_is_counted_in_one_warning(chat, convert, row, change, warning):
    assert len(chat([row, answered(), row], template=TAGGED.replace(*change))) == 3
    assert warning in warnings_of(convert)
    assert warnings_of(convert).lower().count("warning") == 1


def test_clean_chats_give_no_warning(chat, convert):
    messages = [each | {"language": "en", "refusal": None} for each in turns("Hi\r\nyou ", " Ho", "?", "", "!", "x")]
    row = {"id": 3, "prompt": "Hi", "images": [], "tools": "[]", "input": "", "messages": messages}
    chat([answered() | {"context": "Facts"}], "--chat messages --column context")
    assert not warnings_of(convert)
    chat([row], template=TAGGED.replace("m.content", "m.content.replace('\\r', '') | trim"))
    assert not warnings_of(convert)


def test_split_turns_keeps_the_reasoning_of_every_answer(chat, convert):
    messages = turns("Q", "A", "R", "B", "S", "C")
    for number in (1, 3, 5):
        messages[number] |= {"reasoning_content": f"{number}:", "weight": int(number != 3)}
    rows = [{"id": 7, "messages": messages}, {"id": 8, **answered()}]
    chat(rows, template=LAST_THOUGHT)
    assert "1 reasoning block: left out of earlier answers by the template. --split-turns" in warnings_of(convert)
    assert chat(rows, "--chat messages --split-turns --column id", template=LAST_THOUGHT) == [
        "<user>Q</s>\n<assistant>[1:A</s>]\n",
        "<user>Q</s>\n<assistant>A</s>\n<user>R</s>\n<assistant>B</s>\n<user>S</s>\n<assistant>[5:C</s>]\n",
        "<user>Q</s>\n<assistant>[A</s>]\n",
    ]
    assert not warnings_of(convert)
    assert [example["id"] for example in bm.read("out")] == [7, 7, 8]


def test_the_turns_of_a_chat_stay_in_one_split(chat, cli):
    chat([{"id": n, "messages": turns(f"Q{n}", "A", "R", "B", "S", "C")} for n in range(30)])
    options = "a.jsonl --tokenizer model --chat messages --split-turns --column id --split dev=0.5 --out parts/p"
    cli("convert", *options.split())
    dev, train = ({int(example["id"]) for example in bm.read(f"parts/p-{name}")} for name in ("dev", "train"))
    assert dev ^ train == set(range(30))
    assert 5 < len(dev) < 25


@pytest.mark.parametrize(
    ("role", "expected"),
    [
        ("<{{ m.role }}>", "<user>Q<assistant>[A<user>]R<assistant>[B<user>]"),
        ("\n{{ m.role }}:", "\nuser:Q\nassistant:[A]\nuser:R\nassistant:[B</s>]"),
    ],
)
def test_the_last_answer_gets_an_end_token_if_the_template_writes_none(chat, role, expected):
    prompt = role.replace("{{ m.role }}", "assistant")
    template = f"{{% for m in messages %}}{role}{{{{ m.content }}}}{{% endfor %}}"
    template += f"{{% if add_generation_prompt %}}{prompt}{{% endif %}}"
    assert chat([{"messages": turns("Q", "A", "R", "B")}], template=template.replace("%}\n", "%}\n\n")) == [expected]


def test_variables_and_documents_reach_the_template_and_move_the_mask(chat, convert):
    empty = "{{ '<think></think>' if think is false }}"
    template = "{{ name }}{{ documents[0].text if documents }}" + TAGGED.replace("<assistant>", "<assistant>" + empty)
    template = template.replace(
        "{{ m.content }}", f"{{% if m.role == 'assistant' %}}{empty}{{% endif %}}{{{{ m.content }}}}"
    )
    rows = [answered(), answered() | {"chat_template_kwargs": '{"think": true}', "documents": [{"text": "D"}]}]
    assert chat(rows, "--chat messages --template-arg think=false --template-arg name=a=b", template=template) == [
        "a=b<user>Q</s>\n<assistant><think></think>[A</s>]\n",
        "a=bD<user>Q</s>\n<assistant>[A</s>]\n",
    ]
    assert not warnings_of(convert)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("m.content", "<user>ab</s>\n<assistant>[A</s>]\n"),
        ("m.content if m.content is string else m.content | join('+', 'text')", "<user>a+b</s>\n<assistant>[A</s>]\n"),
        ("m.content[0].text", "<user>ab</s>\n<assistant>[A</s>]\n"),
    ],
)
def test_parts_are_joined_only_if_the_template_does_not_lay_them_out(chat, written, expected):
    rows = [{"messages": turns([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}], "A")}]
    assert chat(rows, template=TAGGED.replace("m.content", written)) == [expected]


def test_a_part_may_be_reasoning_but_not_an_image(chat):
    parts = [{"type": "thinking", "thinking": "Hm "}, {"type": "text", "text": "A"}]
    assert "[Hm A</s>]" in chat([answered(content=parts)], template=LAST_THOUGHT)[0]
    parts[0] = {"type": "image_url", "image_url": "a.png", "text": ""}
    assert "a part of the type 'image_url'" in chat([answered(content=parts)], fails=True)


def test_arrow_json_is_read_at_any_depth(chat):
    def as_json(*values):
        return pa.array([json.dumps(value) for value in values]).cast(pa.json_())

    messages = pa.StructArray.from_arrays([pa.array(["user", "assistant"]), as_json("Q", "A")], ["role", "content"])
    table = pa.table(
        {
            "messages": pa.ListArray.from_arrays([0, 2], messages),
            "tools": pa.ListArray.from_arrays([0, 1], as_json({"name": "f", "default": None})),
        }
    )
    assert chat(table, template="{{ tools | tojson }}" + TAGGED, name="a.parquet") == [
        '[{"name": "f", "default": null}]<user>Q</s>\n<assistant>[A</s>]\n'
    ]


def test_alpacas_history_is_learned_except_beside_a_pair(chat):
    row = {"system": "S", "history": [["Q", "A"]], "instruction": "R", "output": "B", "worse": "C"}
    start = "<system>S</s>\n<user>Q</s>\n<assistant>{}\n<user>R</s>\n<assistant>[B</s>]\n"
    assert chat([row], "--prompt instruction --completion output") == [start.format("[A</s>]")]
    assert chat(
        [row],
        "--prompt instruction --chat output --chat worse --rename output=chosen --rename output_labels=chosen_labels",
    ) == [start.format("A</s>")]


@pytest.mark.parametrize("written", ["tool.function.name", "tool.name"])
@pytest.mark.parametrize("style", [{}, {"keys": ("from", "value"), "roles": ("human", "gpt")}])
def test_tools_are_given_bare_or_wrapped_as_the_template_expects(chat, convert, written, style):
    template = f"{{% for tool in tools or [] %}}{{{{ {written} }}}}{{% endfor %}}" + TAGGED
    tools = [{"name": "f"}, {"type": "function", "function": {"name": "g"}}]
    (text,) = chat([{"tools": json.dumps(tools), "messages": turns("Q", "A", **style)}], template=template)
    assert text.startswith("fg<user>")
    assert not warnings_of(convert)


def test_prompts_alone_end_in_the_generation_prompt(chat):
    expected = ["<user>Q</s>\n<assistant>A</s>\n<user>R</s>\n<assistant>"]
    assert chat([{"messages": turns("Q", "A", "R")}], "--chat messages --prompt-only") == expected
    assert chat([{"history": [["Q", "A"]], "p": "R"}], "--prompt p --prompt-only") == expected
    assert "must end in a question" in chat([answered()], "--chat messages --prompt-only", fails=True)
    assert "either --prompt or one --chat" in chat([answered()], "--prompt p --chat c --prompt-only", fails=True)
