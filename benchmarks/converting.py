"""The memory that converting 1 GB of JSONL takes, and tokenising beside the tokenizer on its own."""

import contextlib
import json
import shutil
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from harness import DATA, in_turns, isolated, seconds, show

OUT, GPT2 = DATA / "scratch", "openai-community/gpt2"


def _jsonl(megabytes):
    """Documents of random paragraphs from Python's own help text."""
    path, rng = DATA / f"text{megabytes}.jsonl", np.random.default_rng(0)
    paragraphs = [" ".join(paragraph.split()) for topic in topics.values() for paragraph in topic.split("\n\n")]
    if not path.exists():
        with path.open("w") as file:
            size = 0
            while size < megabytes * 1e6:
                size += file.write(
                    json.dumps({"text": "\n".join(paragraphs[i] for i in rng.integers(0, len(paragraphs), 16))}) + "\n"
                )
    return str(path)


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


def run():
    large = isolated(convert, _jsonl(1000), "--tokenizer", "bytes", "--shuffle")
    own, peer = in_turns((convert, _jsonl(100), "--tokenizer", GPT2), (tokenizer_alone, _jsonl(100)))
    rows = [
        ["1 GB of JSONL to shuffled byte ids", f"{large['seconds']:.0f} s, peak {large['peak_mb']:.0f} MB"],
        ["100 MB of JSONL to GPT-2 ids", f"{own['seconds']:.0f} s, peak {own['peak_mb']:.0f} MB"],
        ["the same, against the tokenizer alone", f"{peer['seconds'] / own['seconds']:.0%} of its speed"],
    ]
    show("Converting", ["", ""], rows)
    shutil.rmtree(OUT)
