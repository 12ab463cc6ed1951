"""Real models' templates, against Transformers' ids and the masks that TRL's marked copies give."""

import importlib.util
import json
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

import batchmill as bm

from support import ROOT

pytestmark = [pytest.mark.frameworks, pytest.mark.network, pytest.mark.filterwarnings("ignore")]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENDS = {  # the token that ends the assistant's turn, by the name of the template in TRL's package
    None: "<|im_end|>",
    "llama3": "<|eot_id|>",
    "qwen2_5": "<|im_end|>",
    "gemma3": "<end_of_turn>",
    "phi3": "<|end|>",
    "cohere": "<|END_OF_TURN_TOKEN|>",
    "deepseekv3": "<\uff5cend\u2581of\u2581sentence\uff5c>",
}
CHATS = [["Repeat me", "Repeat me"], ["Qu'est-ce que 音符?", "Zoë 🎵", "assistant", "It is\nassistant", "2+2", "4"]]


def messages(texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def template_file(name):
    return Path(importlib.util.find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja"


def converted(cli, folder, rows, *options):
    (folder / "chats.json").write_text(json.dumps(rows))
    cli("convert", folder / "chats.json", "--out", folder / "data" / "chats", *options)
    return bm.read(folder / "data")


@pytest.mark.parametrize("name", ENDS)
def test_ids_are_those_of_transformers_and_only_answers_are_learned(cli, tmp_path, name):
    import transformers

    tokenizer, model = transformers.AutoTokenizer.from_pretrained(MODEL), MODEL
    if name:
        tokenizer.chat_template = template_file(name).read_text()
        tokenizer.add_special_tokens({"eos_token": ENDS[name]})
        tokenizer.save_pretrained(model := tmp_path / "model")
    system = [{"role": "system", "content": "Be brief."}]
    chats = [messages(CHATS[0]), system + messages(CHATS[1])]
    data = converted(cli, tmp_path, [{"messages": chat} for chat in chats], "--chat", "messages", "--tokenizer", model)
    for chat, texts, example in zip(chats, CHATS, data, strict=True):
        assert example["input_ids"].tolist() == tokenizer.apply_chat_template(chat, return_dict=False)
        runs = [list(run) for is_learned, run in groupby(example["labels"].tolist(), (-100).__ne__) if is_learned]
        expected = [answer + ENDS[name] for answer in texts[1::2]]
        if name == "phi3":  # It ends the whole chat with the tokenizer's end token, which TRL's marks cover.
            expected.append(tokenizer.eos_token)
        assert [tokenizer.decode(run) for run in runs] == expected


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3"])
def test_tool_calls_are_learned_as_the_marked_template_says(cli, tmp_path, name):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tools = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
    call = {"type": "function", "function": {"name": "add", "arguments": {"a": 1, "b": "é"}}}
    question, answer = messages(["Sum?", "Two"])
    chat = [
        question,
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "2"},
        answer,
    ]
    marked = template_file(f"{name}_training").read_text()
    expected = tokenizer.apply_chat_template(chat, tools, chat_template=marked, return_assistant_tokens_mask=True)
    (tmp_path / "plain.jinja").write_text(marked.replace("endgeneration", "endif").replace(" generation ", " if true "))
    options = ["--chat", "messages", "--tokenizer", MODEL, "--template", tmp_path / "plain.jinja"]
    (example,) = converted(cli, tmp_path, [{"messages": chat, "tools": tools}], *options)
    ids, mask = np.array(expected["input_ids"]), np.array(expected["assistant_masks"], bool)
    mask[1:] &= ids[:-1] != tokenizer.eos_token_id  # The marks also cover the line break after a turn.
    assert example["input_ids"].tolist() == ids.tolist()
    assert example["labels"].tolist() == np.where(mask, ids, -100).tolist()


def test_the_packed_dpo_loss_equals_the_unpacked_one(cli, tmp_path):
    import torch
    import transformers

    rows = [{"prompt": f"Count to {n}", "chosen": "one " * n, "rejected": "no " * (9 - n)} for n in range(1, 9)]
    options = ["--prompt", "prompt", "--chat", "chosen", "--chat", "rejected", "--tokenizer", MODEL]
    pairs = converted(cli, tmp_path, rows, *options)
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.3,
    )
    torch.manual_seed(0)
    policy, reference = (transformers.LlamaForCausalLM(config).eval() for _ in range(2))

    def log_probability(model, pair, side):
        ids, labels = (torch.tensor(pair[name], dtype=torch.int64)[None] for name in (side, f"{side}_labels"))
        return -model(input_ids=ids, labels=labels).loss * (labels != -100).sum()

    def margin(model, pair):
        return log_probability(model, pair, "chosen") - log_probability(model, pair, "rejected")

    unpacked = [-torch.nn.functional.logsigmoid(0.1 * (margin(policy, p) - margin(reference, p))).item() for p in pairs]
    (block,) = (code for code in (ROOT / "docs/fine-tuning.md").read_text().split("```") if "def dpo_loss" in code)
    manual = {"bm": bm, "torch": torch}
    exec(block.removeprefix("python"), manual)
    (batch,) = bm.torch.Loader(pairs, bm.Pack(200, 3), transform=manual["both_sides"])
    assert manual["dpo_loss"](policy, reference, batch).item() == pytest.approx(np.mean(unpacked), rel=1e-4)
