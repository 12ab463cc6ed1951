"""The memory that converting 1 GB of JSONL takes, and tokenising beside the tokenizer and Hugging Face `datasets`."""

import contextlib
import itertools
import json
import shutil
import sys
import sysconfig
from pathlib import Path

from harness import DATA, in_turns, isolated, seconds, show

OUT, GPT2, SMOL = DATA / "scratch", "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"


def _paragraphs():
    """Each distinct paragraph of Python's standard library, once. Repeats would flatter our table of known words."""
    files = sorted(
        path for path in Path(sysconfig.get_path("stdlib")).rglob("*.py") if "site-packages" not in path.parts
    )
    texts = (path.read_text(errors="replace").replace("\0", "") for path in files)
    return list(dict.fromkeys(part.strip() for text in texts for part in text.split("\n\n") if part.strip()))


def _jsonl(name, row_of, megabytes=0):
    """Rows of six paragraphs each. They repeat until the file has that size."""
    path = DATA / f"{name}.jsonl"
    if not path.exists():
        paragraphs = _paragraphs()
        rows = "".join(json.dumps(row_of(paragraphs[i : i + 6])) + "\n" for i in range(0, len(paragraphs) - 5, 6))
        with path.open("w") as file:
            file.writelines(itertools.repeat(rows, 1 + megabytes * 10**6 // len(rows)))
    return str(path)


def _document(paragraphs):
    return {"text": "\n\n".join(paragraphs)}


def _chat(paragraphs):
    return {"messages": [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(paragraphs)]}


def convert(path, *options):
    from batchmill._cli import main

    def command():
        if main(["convert", path, "--out", str(OUT / "converted"), "--shards", "8", "--overwrite", *options]):
            raise RuntimeError("the conversion failed")

    with contextlib.redirect_stdout(sys.stderr):
        return {"seconds": seconds(command)}


def tokenizer_alone(path):
    """Its fastest batch call, on all cores, with the texts already in memory and the results thrown away."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_pretrained(GPT2)
    texts = [json.loads(line)["text"] for line in Path(path).read_text().splitlines()]
    return {
        "seconds": seconds(
            lambda: [len(tokenizer.encode_batch_fast(texts[i : i + 1000])) for i in range(0, len(texts), 1000)]
        )
    }


def datasets_map(path, processes):
    """Batched, with the tokenizer loaded beforehand. It makes no mask, and keeps only the ids."""
    import datasets
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)

    def encode(rows):
        return {"input_ids": tokenizer.apply_chat_template(rows["messages"], return_dict=False)}

    def job():
        chats = datasets.Dataset.from_json(path, cache_dir=str(OUT / "datasets"))
        chats.map(encode, batched=True, num_proc=processes, remove_columns="messages")

    shutil.rmtree(OUT / "datasets", ignore_errors=True)
    return {"seconds": seconds(job)}


def run():
    texts, chats = _jsonl("documents", _document), _jsonl("chats", _chat)
    large = isolated(convert, _jsonl("gigabyte", _document, 1000), "--tokenizer", "bytes", "--shuffle")
    own, alone = in_turns((convert, texts, "--tokenizer", GPT2), (tokenizer_alone, texts))
    own_chats, *mapped = in_turns(
        (convert, chats, "--chat", "messages", "--tokenizer", SMOL),
        (datasets_map, chats, None),
        (datasets_map, chats, 2),
    )
    best = min(each["seconds"] for each in mapped)
    rows = [
        ["1 GB of JSONL to shuffled byte ids", f"{large['seconds']:.0f} s, peak {large['peak_mb']:.0f} MB"],
        [
            f"{_size(texts)} of JSONL to GPT-2 ids",
            f"{own['seconds']:.1f} s; the tokenizer alone {alone['seconds']:.1f} s",
        ],
        [f"{_size(chats)} of chats to ids and labels", f"{own_chats['seconds']:.1f} s; `datasets.map` {best:.1f} s"],
    ]
    show("Converting", ["", ""], rows)
    shutil.rmtree(OUT)


def _size(path):
    return f"{Path(path).stat().st_size / 1e6:.0f} MB"
