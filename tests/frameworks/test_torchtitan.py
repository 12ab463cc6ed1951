"""torchtitan's own Trainer, checkpointer and validator, on the CPU.

`examples/on_cpu/for_torchtitan.py` has all the shims, and `docs/frameworks.md` lists them.
"""

import os

import pytest

import batchmill as bm

from support import ROOT, pretraining, python, torchrun

pytestmark = pytest.mark.frameworks

JOB = ROOT / "tests" / "frameworks" / "jobs" / "with_torchtitan.py"


def test_a_run_saved_on_two_ranks_resumes_the_same_steps_on_one_and_ends_with_its_blend(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT / "examples"), str(ROOT / "tests")]), os.pathsep)
    loader = bm.Loader(pretraining.blend(), bm.Chunk(17, 2, overlap=1), batches_per_step=4, **pretraining.OPTIONS)
    expected = {str(count): pretraining.inputs_of(step) for count, step in enumerate(loader.steps())}

    result = torchrun(2, JOB, tmp_path, "unbroken", -1)
    first, second = pretraining.reports(tmp_path, "unbroken")
    assert {step: sorted(first["inputs"][step] + second["inputs"][step]) for step in first["inputs"]} == expected
    assert f"The blend ends with the trainer's step {len(expected)}," in result.stderr
    assert (tmp_path / "checkpoint" / f"step-{len(expected)}").exists()
    assert len(expected) % 4  # So that is no checkpoint of the interval.

    python(JOB, tmp_path, "resumed", 4)  # which is inside a group of balance
    (resumed,) = pretraining.reports(tmp_path, "resumed")
    assert [(step, sorted(inputs)) for step, inputs in resumed["inputs"].items()] == list(expected.items())[4:]
    assert resumed["losses"] == pytest.approx(first["losses"][4:], rel=1e-4)
    assert len(resumed["validation"]) == 2
    assert resumed["validation"] == pytest.approx(first["validation"][-2:], rel=1e-4)


@pytest.mark.parametrize(
    "policy", [[(0, bm.Chunk(17, 2, overlap=1)), (500, bm.Chunk(17, 4, overlap=1))], bm.Pack(32, 1), bm.Pack(17, 2)]
)
def test_rows_that_do_not_make_up_a_microbatch_are_refused(policy):
    sizes = {"tokens": 32, "context_length": 16, "most_documents": None}
    with pytest.raises(bm.Error, match="add up to num_tokens_per_microbatch_per_dp_rank=32 throughout a run"):
        bm.torchtitan._loader(pretraining.blend(), policy, "input_ids", None, transform=[], **sizes)
