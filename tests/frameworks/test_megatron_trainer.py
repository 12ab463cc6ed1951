"""Megatron's own `pretrain`, with its model, optimizer, schedule of batch sizes and checkpoints, on the CPU.

That comes with Megatron-Core 0.21, which pip installs only on Python 3.12 and later. `BATCHMILL_MEGATRON` may name a
folder that has it. `examples/on_cpu/for_megatron.py` has all the shims, and `docs/frameworks.md` lists them.
"""

import importlib.metadata
import os

import pytest

import batchmill as bm

from support import ROOT, pretraining, python, torchrun

pytestmark = pytest.mark.frameworks

JOB = ROOT / "tests" / "frameworks" / "jobs" / "with_megatron.py"


@pytest.fixture(autouse=True)
def _paths(monkeypatch):
    folder = os.environ.get("BATCHMILL_MEGATRON")
    if not folder and not importlib.metadata.version("megatron-core").startswith("0.21."):
        pytest.skip("BATCHMILL_MEGATRON does not name a folder with Megatron-Core 0.21")
    paths = [str(ROOT / "examples"), str(ROOT / "tests"), *filter(None, [folder])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths), os.pathsep)


def expected_inputs():
    """Four steps of 4 rows, which fill no whole groups of balance, and then a resume with 8 rows in a step."""
    policy = bm.Chunk(17, 2, overlap=1)
    small = bm.Loader(pretraining.blend(), policy, batches_per_step=2, **pretraining.OPTIONS | {"balance": 1})
    steps = [step for _, step in zip(range(4), small.steps(), strict=False)]
    large = bm.Loader(pretraining.blend(), policy, batches_per_step=4, **pretraining.OPTIONS)
    large.load_state_dict(small.state_dict())
    return {str(count): pretraining.inputs_of(step) for count, step in enumerate([*steps, *large.steps()])}


def joined(reports, key):
    return {step: sorted(batch for report in reports for batch in report[key][step]) for step in reports[0][key]}


def state_in(folder, iteration):
    import torch

    return torch.load(folder / f"iter_{iteration:07d}" / "mp_rank_00" / "train_dataloader_dprank000.pt")


def test_a_run_saved_on_two_ranks_resumes_the_same_steps_on_one_and_ends_with_its_blend(tmp_path):
    expected = expected_inputs()
    result = torchrun(2, JOB, tmp_path, "unbroken")
    unbroken = pretraining.reports(tmp_path, "unbroken")
    assert joined(unbroken, "inputs") == expected
    assert f"The blend ends with the trainer's step {len(expected)}," in result.stderr
    saved = state_in(tmp_path / "unbroken" / "dataloader", 5)
    assert state_in(tmp_path / "unbroken-doubted", 5) == saved

    result = python(JOB, tmp_path, "resumed", "--load", tmp_path / "unbroken", "--ckpt-step", 5)
    resumed = pretraining.reports(tmp_path, "resumed")
    assert "has no loader state" not in result.stderr
    assert list(joined(resumed, "inputs").items()) == list(expected.items())[5:]
    losses = {step: sum(report["losses"][step] for report in unbroken) for step in list(expected)[5:]}
    assert resumed[0]["losses"] == pytest.approx(losses, rel=1e-4)
    assert list(joined(resumed, "validated").items()) == list(joined(unbroken, "validated").items())[1:]


def test_the_example_trains_and_saves_the_loader(tmp_path):
    python(ROOT / "examples" / "train_megatron.py", "--save", tmp_path, "--save-interval", 4)
    assert state_in(tmp_path / "dataloader", 8)["dataloader_state_dict"]["steps"] == 8
