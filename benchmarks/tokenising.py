"""Tokenising text and chats, beside gigatoken alone, Hugging Face `datasets` and another checkout of batchmill.

    python benchmarks/tokenising.py --manuals FOLDER --against CHECKOUT

FOLDER holds Debian's linux-doc, python3-doc and perl-doc, installed or unpacked with `dpkg -x`. Imports are not
timed, except those of worker processes. The larger inputs repeat the manuals, which flatters every tokenizer that
remembers words. So that memory is not flattered too, the 4 GB has its letters exchanged anew every eight copies.
"""

import argparse
import contextlib
import importlib
import json
import math
import os
import random
import shutil
import statistics
import string
import sys
from pathlib import Path

from harness import DATA, in_turns, isolated, seconds, show, warm

OUT = DATA / "scratch"
GPT2 = "openai-community/gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # gigatoken refuses it.
END = "<|endoftext|>"
PARTS = ("text", "memory", "chats")
CHAT_BYTES = 30e6


def _made(name, chunks):
    """The path of an input, which is written from those chunks of bytes unless it is there."""
    path = DATA / name
    if not path.exists():
        DATA.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".part").open("wb") as file:
            file.writelines(chunks)
        path.with_suffix(".part").rename(path)
    return str(path)


def _line(row):
    return json.dumps(row, ensure_ascii=False).encode() + b"\n"


def _manuals(folder):
    paths = sorted(path for path in Path(folder).rglob("*") if path.name.endswith((".rst.txt", ".pod")))
    if not paths:
        raise SystemExit(f"{folder} has no manuals. See --help.")
    for path in paths:
        yield _line({"text": path.read_text(errors="replace")})


def _texts(path):
    with open(path, encoding="utf-8") as file:
        return [json.loads(line)["text"] for line in file]


def _with_new_words(manuals, size):
    """Copies of the manuals, of that size in all. Every eighth has another order of the alphabet, and so new words."""
    texts = [text.encode() for text in _texts(manuals)]
    chance = random.Random(0)
    letters = string.ascii_lowercase.encode()
    while size > 0:
        exchange = bytes.maketrans(letters, bytes(chance.sample(letters, len(letters))))
        copy = b"".join(_line({"text": text.translate(exchange).decode()}) for text in texts)
        repeats = min(8, math.ceil(size / len(copy)))
        size -= repeats * len(copy)
        yield from [copy] * repeats


def _chats(manuals):
    """Three questions and answers each, of the manuals' distinct paragraphs, joined to about 500 characters."""
    paragraphs = dict.fromkeys(part.strip() for text in _texts(manuals) for part in text.split("\n\n"))
    messages = []
    content = ""
    size = 0
    for paragraph in paragraphs:
        content = f"{content}\n\n{paragraph}".strip()
        if len(content) < 400:
            continue
        messages.append({"role": ("user", "assistant")[len(messages) % 2], "content": content})
        content = ""
        if len(messages) == 6:
            line = _line({"messages": messages})
            yield line
            messages = []
            size += len(line)
            if size > CHAT_BYTES:
                return


def _gpt2_for_chats():
    """GPT-2's tokenizer, which gigatoken takes, with the chat template and special tokens of SmolLM2."""
    folder = DATA / "gpt2-chat"
    if not folder.exists():
        import transformers

        tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
        tokenizer.add_special_tokens({"bos_token": "<|im_start|>", "eos_token": "<|im_end|>"})
        tokenizer.chat_template = transformers.AutoTokenizer.from_pretrained(SMOL).chat_template
        tokenizer.save_pretrained(folder)
    return str(folder)


def _local(name):
    """A model's folder in the Hub's cache, so that no contender waits for the network."""
    import huggingface_hub

    for file in ("config.json", "tokenizer_config.json", "tokenizer.json"):
        path = huggingface_hub.hf_hub_download(name, file)
    return str(Path(path).parent)


def convert(checkout, path, *options):
    """With the batchmill of that checkout, or else the one that is installed. Workers inherit the module path."""
    if checkout:
        sys.path.insert(0, str(Path(checkout, "src")))
    import awkward  # noqa: F401
    import gigatoken  # noqa: F401
    import jinja2  # noqa: F401
    import tokenizers  # noqa: F401

    import batchmill._converting.convert
    from batchmill._cli import main

    if checkout and not Path(batchmill.__file__).is_relative_to(checkout):
        raise RuntimeError(f"batchmill came from {batchmill.__file__}")

    def command(*arguments):
        if main(["convert", *arguments]):
            raise RuntimeError("the conversion failed")

    shutil.rmtree(OUT, ignore_errors=True)
    with contextlib.redirect_stdout(sys.stderr):
        # The command imports much only when it first runs.
        command(_made("one-row.jsonl", [_line({"n": 1})]), "--out", str(OUT / "first" / "data"))
        return {"seconds": seconds(lambda: command(path, "--out", str(OUT / "converted"), *options))}


def gigatoken_alone(path, model, reads_file):
    """All in memory, on all cores. If it `reads_file`, its own parser takes the place of Python's."""
    import awkward
    import gigatoken
    import numpy as np

    def job():
        tokenizer = gigatoken.Tokenizer(Path(model, "tokenizer.json"))
        if reads_file:
            documents = tokenizer.encode_files(gigatoken.JsonlFileSource([path]))
        else:
            documents = tokenizer.encode_batch(_texts(path))
        ends = np.cumsum(awkward.to_numpy(awkward.num(documents)))
        ids = awkward.to_numpy(awkward.flatten(documents)).astype(np.uint16)
        np.insert(ids, ends, tokenizer.encode(END)[0]).tofile(OUT / "ids.bin")
        ends.tofile(OUT / "ends.bin")

    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    return {"seconds": seconds(job)}


def datasets_map(path, model, processes):
    """Batched, with the tokenizer loaded beforehand. It makes no mask, and keeps only the ids."""
    import datasets
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)

    def encode(rows):
        return {"input_ids": tokenizer.apply_chat_template(rows["messages"], return_dict=False)}

    def job():
        chats = datasets.Dataset.from_json(path, cache_dir=str(OUT / "datasets"))
        chats.map(encode, batched=True, num_proc=processes, remove_columns="messages")

    shutil.rmtree(OUT, ignore_errors=True)
    return {"seconds": seconds(job)}


def _compare(title, path, contenders):
    """`contenders` has each one's call and number of rounds, by its name. The first is ours."""
    times = {name: [] for name in contenders}
    for number in range(max(rounds for _, rounds in contenders.values())):
        calls = {name: call for name, (call, rounds) in contenders.items() if number < rounds}
        for name, result in zip(calls, in_turns(*calls.values(), rounds=1, files=[path]), strict=True):
            times[name].append(result["seconds"])
    medians = {name: statistics.median(own) for name, own in times.items()}
    ours = next(iter(medians.values()))
    megabytes = Path(path).stat().st_size / 1e6
    rows = [
        [name, len(times[name]), f"{median:.2f}", f"{megabytes / median:.1f}", f"{median / ours:.2f}"]
        for name, median in medians.items()
    ]
    show(f"{title}, {megabytes:,.0f} MB", ["", "rounds", "seconds", "MB a second", "our speed over its"], rows)


def _text(manuals, other):
    model = _local(GPT2)
    options = ("--tokenizer", model, "--append", END)
    tenfold = _made("manuals-10.jsonl", (Path(manuals).read_bytes() for _ in range(10)))
    for title, path, rounds, others_rounds in (("Manuals", manuals, 3, 3), ("Manuals, ten times over", tenfold, 2, 1)):
        contenders = {
            "`convert --to megatron`": ((convert, None, path, *options, "--to", "megatron"), 3),
            "gigatoken, with `json.loads`": ((gigatoken_alone, path, model, False), rounds),
            "gigatoken, with its own parser": ((gigatoken_alone, path, model, True), rounds),
        }
        if other:
            contenders["the other checkout's `convert`"] = ((convert, other, path, *options), others_rounds)
        _compare(title, path, contenders)


def _memory(manuals):
    path = _made("manuals-4-gb.jsonl", _with_new_words(manuals, 4e9))
    warm([path])
    result = isolated(convert, None, path, "--tokenizer", _local(GPT2), "--append", END, "--to", "megatron")
    row = ["`convert --to megatron`", result["seconds"], result["peak_mb"]]
    show("4 GB, with new words every 360 MB", ["", "seconds", "peak MB of any process"], [row])


def _chat(manuals, other):
    path = _made("manual-chats.jsonl", _chats(manuals))
    options = (path, "--chat", "messages", "--tokenizer")
    taken = _gpt2_for_chats()
    contenders = {
        "`convert`": ((convert, None, *options, taken), 2),
        "`datasets.map`, a process for each core": ((datasets_map, path, taken, os.cpu_count()), 1),
        "`datasets.map`, on the tokenizer's threads": ((datasets_map, path, taken, None), 1),
    }
    _compare("Chats, with a tokenizer that gigatoken takes", path, contenders)
    refused = _local(SMOL)
    contenders = {
        "`convert`": ((convert, None, *options, refused), 2),
        "`datasets.map`, a process for each core": ((datasets_map, path, refused, os.cpu_count()), 1),
    }
    if other:
        contenders["the other checkout's `convert`"] = ((convert, other, *options, refused), 2)
    _compare("Chats, with a tokenizer that gigatoken refuses", path, contenders)


def run(folder="/usr/share", other=None, parts=PARTS):
    manuals = _made("manuals.jsonl", _manuals(folder))
    if "text" in parts:
        _text(manuals, other)
    if "memory" in parts:
        _memory(manuals)
    if "chats" in parts:
        _chat(manuals, other)
    shutil.rmtree(OUT)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--manuals", default="/usr/share", metavar="FOLDER")
    parser.add_argument("--against", type=os.path.abspath, metavar="CHECKOUT")
    parser.add_argument("--only", choices=PARTS, action="append")
    arguments = parser.parse_args()
    # Contenders are found by the name of their module, which must not be __main__.
    importlib.import_module("tokenising").run(arguments.manuals, arguments.against, arguments.only or PARTS)
