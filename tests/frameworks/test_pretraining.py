"""Real models, trained through stops and changes of layout."""

import ast
import re

import numpy as np
import pytest

import batchmill as bm

from support import ROOT, python, torchrun

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]

JOB = """
import itertools, os, sys, torch, transformers, batchmill as bm, batchmill.torch
folder, start, end, count = sys.argv[1:]
if is_distributed := "WORLD_SIZE" in os.environ:
    torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, initializer_range=0.3, **sizes))
policy, layout = bm.Pack(24, 2, too_long="split"), bm.transforms.hugging_face()
loader = bm.torch.Loader(bm.read(f"{folder}/data"), policy, batches_per_step=4, transform=layout)
if os.path.exists(f"{folder}/{start}"):
    for part, state in zip((model, loader), torch.load(f"{folder}/{start}")):
        part.load_state_dict(state)
optimizer = torch.optim.SGD(model.parameters(), 0.3)
for step in itertools.islice(loader.steps(), int(count)):
    for batch in step.batches:
        model(**batch, num_items_in_batch=step.tokens - step.examples).loss.backward()
    for parameter in model.parameters() if is_distributed else ():
        torch.distributed.all_reduce(parameter.grad)
    optimizer.step()
    optimizer.zero_grad()
if os.environ.get("RANK", "0") == "0":
    torch.save([model.state_dict(), loader.state_dict()], f"{folder}/{end}")
if is_distributed:
    torch.distributed.destroy_process_group()
"""


def test_a_run_on_two_processes_that_resumes_on_one_ends_with_the_weights_of_an_unbroken_one(tmp_path):
    import torch

    rng = np.random.default_rng(0)
    bm.write(tmp_path / "data", ({"input_ids": rng.integers(1, 50, rng.integers(2, 60))} for _ in range(100)))
    (job := tmp_path / "job.py").write_text(JOB)
    torchrun(2, job, tmp_path, "none", "half", 4)
    python(job, tmp_path, "half", "resumed", 5)
    python(job, tmp_path, "none", "unbroken", 9)
    half, resumed, unbroken = (torch.load(tmp_path / name)[0] for name in ("half", "resumed", "unbroken"))
    torch.testing.assert_close(resumed, unbroken, rtol=1e-4, atol=1e-5)
    assert (half["lm_head.weight"] - unbroken["lm_head.weight"]).abs().max() > 1e-2


def test_the_example_learns_on_its_schedule_and_goes_on_under_new_weights(tmp_path):
    printed = python(ROOT / "examples" / "pretrain.py", tmp_path / "run").stdout
    steps, losses = zip(*re.findall(r"step (\d+): loss (\S+)", printed), strict=True)
    assert (list(map(int, steps)), float(losses[-1]) < float(losses[0]) / 3) == (list(range(0, 151, 25)), True)
    assert re.findall(r"on (.*) tokens", printed) == ["1 x 4 x 65"] * 2 + ["2 x 4 x 65"] * 4 + ["2 x 2 x 129"]
    before_stop = 39 * 260 + 21 * 520
    half_of_rest = (60_000 - before_stop) / 2
    first, second = map(ast.literal_eval, re.findall(r"^{.*}", printed, re.MULTILINE))
    two_rows = 130  # Sources are dealt whole rows, and a pool ends in a short one.
    assert first == pytest.approx({"web": 0.8 * before_stop, "code": 0.2 * before_stop}, abs=two_rows)
    assert second == pytest.approx({"web": half_of_rest + 2000, "code": half_of_rest + 18_000}, rel=0.02)
