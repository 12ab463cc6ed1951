"""The memory that converting 1 GB of JSONL takes."""

import contextlib
import itertools
import json
import shutil
import sys
import sysconfig
from pathlib import Path

from harness import DATA, isolated, seconds, show

OUT = DATA / "scratch"


def _paragraphs():
    """Each distinct paragraph of Python's standard library, once."""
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


def convert(path, *options):
    from batchmill._cli import main

    def command():
        if main(["convert", path, "--out", str(OUT / "converted"), "--shards", "8", "--overwrite", *options]):
            raise RuntimeError("the conversion failed")

    with contextlib.redirect_stdout(sys.stderr):
        return {"seconds": seconds(command)}


def run():
    large = isolated(convert, _jsonl("gigabyte", _document, 1000), "--tokenizer", "bytes", "--shuffle")
    rows = [["1 GB of JSONL to shuffled byte ids", f"{large['seconds']:.0f} s, peak {large['peak_mb']:.0f} MB"]]
    show("Converting", ["", ""], rows)
    shutil.rmtree(OUT)
