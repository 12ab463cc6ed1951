"""Worker processes run under every way of starting ranks, and end when their parent does."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import batchmill as bm

TRAINING = """
import dataclasses, functools, multiprocessing, os, sys
import numpy as np
import batchmill as bm

@dataclasses.dataclass
class Scale:
    factor: int

@functools.cache
def triangle(n):
    return n + triangle(n - 1) if n else 0

def decode(example, rng):
    return {"value": triangle(int(example["n"])) * Scale(3).factor, "pid": os.getpid()}

def dataset():
    return bm.from_arrays({"n": np.arange(6)}).map(decode, processes=1)

kept = [dataset()] if sys.argv[2] == "at import" else []

def train(rank=0):
    try:
        if not kept:
            kept.append(dataset())
        (batch,) = bm.Loader(kept[0], bm.Fixed(6), shuffle=False)
        assert os.getpid() not in batch["pid"]
        print(batch["value"].tolist())
    except bm.Error as error:
        print(error)

if __name__ == "__main__":
    if sys.argv[1] == "plain":
        train()
    elif sys.argv[1] == "torch":
        import torch.multiprocessing
        torch.multiprocessing.spawn(train)
    else:
        rank = multiprocessing.get_context(sys.argv[1]).Process(target=train, daemon=sys.argv[2] == "daemon")
        rank.start()
        rank.join()
        sys.exit(rank.exitcode)
"""
VALUES = "[0, 3, 9, 18, 30, 45]\n"

# The work starts a program of its own, and then holds the GIL for ever.
STUCK = """
import itertools, os, signal, subprocess, sys, threading
import numpy as np
import batchmill as bm
from batchmill._building.workers import Workers
from collections import deque

signal.signal(signal.SIGINT, signal.default_int_handler)

def stuck(*_):
    subprocess.Popen(["sleep", "600"])
    print("stuck", flush=True)
    sum(itertools.repeat(0))

def mapping():
    bm.from_arrays({"n": np.arange(6)}).map(stuck, processes=1)

def building():
    list(Workers(1, isolate=True).run([stuck], deque(), heavy=True))

work = globals()[sys.argv[1]]
if sys.argv[2] == "exception":
    threading.Thread(target=work, daemon=True).start()
    input()
    raise RuntimeError("the step failed")
work()
"""


@contextmanager
def started(folder, script, *arguments, launcher=()):
    (folder / "train.py").write_text(script)
    command = [sys.executable, *launcher, "train.py", *arguments]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, cwd=folder, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "when"),
    [
        ("plain", "in the rank"),
        ("spawn", "in the rank"),
        ("spawn", "at import"),
        ("fork", "at import"),
        ("forkserver", "in the rank"),
    ],
)
def test_a_rank_maps_with_what_its_script_defines_and_ends(tmp_path, method, when):
    with started(tmp_path, TRAINING, method, when) as process:
        assert process.communicate(timeout=120) == (VALUES, "")
        assert process.returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "launcher"),
    [("torch", []), ("plain", ["-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"])],
)
def test_so_does_a_rank_that_torch_started(tmp_path, method, launcher):
    pytest.importorskip("torch")
    with started(tmp_path, TRAINING, method, "in the rank", launcher=launcher) as process:
        assert process.communicate(timeout=120)[0] == VALUES
        assert process.returncode == 0


@pytest.mark.slow
def test_a_daemon_process_is_refused(tmp_path):
    with started(tmp_path, TRAINING, "fork", "daemon") as process:
        assert "cannot start workers in a daemon process" in process.communicate(timeout=120)[0]


@pytest.mark.slow
@pytest.mark.parametrize("work", ["mapping", "building"])
@pytest.mark.parametrize("ending", ["exception", "SIGINT", "SIGKILL"])
def test_a_stuck_worker_and_its_programs_end_with_their_parent(tmp_path, work, ending):
    with started(tmp_path, STUCK, work, ending) as process:
        assert process.stdout.readline() == "stuck\n"
        if ending != "exception":
            process.send_signal(getattr(signal, ending))
        # They all inherit the pipes, so the output ends only when the last of them has.
        _, errors = process.communicate("\n", timeout=30)
        assert errors.count("Traceback") == (ending != "SIGKILL")
        assert process.returncode != 0


def test_a_result_that_cannot_be_sent_back_is_a_clear_error():
    with pytest.raises(bm.Error, match=r"cannot be sent back.*generator.*processes=0"):
        bm.from_arrays({"n": np.arange(2)}).map(lambda example, rng: {"x": (n for n in "ab")}, processes=1)
