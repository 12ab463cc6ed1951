import json
import os
import pty
import subprocess
import sys

import pytest

from support import REFERENCE, protos, python

TINY = "algorithmic_reverse_binary40_test"


def test_problems(cli):
    assert f"{TINY}  " in cli("problems").out
    assert sum(row["name"].startswith("algorithmic") for row in json.loads(cli("problems", "--json").out)) == 12


def test_generate(cli, tmp_path):
    report = json.loads(
        cli("generate", TINY, "--data-dir", tmp_path, "--set", "dev_size=7", "--set", "num_shards=2", "--json").out
    )
    assert {split: (s["examples"], len(s["files"])) for split, s in report["splits"].items()} == {
        "train": (1000, 2),
        "dev": (7, 1),
    }
    assert len(protos.parsed(*report["splits"]["dev"]["files"])) == 7


def test_feed_generates_what_is_missing(cli, tmp_path):
    shown = cli("feed", TINY, "--data-dir", tmp_path, "--max-tokens", 256).out
    for expected in ("Example 0 of 1,000", "inputs   [2 2 2 1]", "Padding: ", "Fed 1,000 examples"):
        assert expected in shown


def test_feed_reads_tensor2tensor_s_files(cli):
    report = json.loads(cli("feed", REFERENCE / "t2t_files", "--batch-size", 32, "--json").out)
    assert report["examples"] == sum(
        json.loads((REFERENCE / "problems.json").read_text())["t2t_files_record_counts"].values()
    )
    assert report["shapes"][0]["inputs"][0] == 32


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["feed", "algorithmic_reverse"], 1, "Did you mean"),
        (["feed", "no/such-*"], 1, "No files match"),
        (["feed", TINY, "--max-tokens", "0"], 1, "max_tokens must be"),
        (["feed", TINY, "--batch-size", "2", "--shapes", "4"], 1, "--shapes does not go with --batch-size"),
        (["generate", TINY, "--data-dir", "/dev/null/data"], 1, "/dev/null/data"),
        (["generate"], 2, "Missing argument"),
        (["fed"], 2, "No such command"),
    ],
)
def test_a_mistake_gets_one_line(cli, arguments, status, message):
    (line,) = cli(*arguments, status=status).err.splitlines()
    assert line.startswith("error: ")
    assert message in line


def test_data_cannot_steer_the_terminal(cli, tmp_path):
    path = protos.write(tmp_path / "data", [protos.example(**{"\x1b[2J[red]": [b"\x1b]0;title\x07"]})])
    shown = cli("feed", path).out
    assert "\x1b" not in shown
    assert r"\x1b[2J[red]" in shown


@pytest.mark.slow
def test_long_work_shows_a_bar_on_a_terminal_only(tmp_path):
    program = (
        "import sys, batchmill._progress as p; p._QUIET_SECONDS = 0; from batchmill._cli import main; "
        f"main(['generate', '{TINY}', '--overwrite', '--data-dir', sys.argv[1]])"
    )
    assert python("-c", program, tmp_path).stderr == ""
    ours, theirs = pty.openpty()
    subprocess.run(
        [sys.executable, "-c", program, tmp_path], stderr=theirs, env=os.environ | {"TERM": "xterm"}, check=True
    )
    assert b"building" in os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
