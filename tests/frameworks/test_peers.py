"""Ranks that share a model get the same batch, and evaluation counts each example once however they are arranged."""

import json
import types
from pathlib import Path

import numpy as np
import pytest

import batchmill as bm

from support import torchrun
from support.tiny_trl import PAIRS, new_model, new_trainer, stored_chats

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peers")
    torchrun(2, Path(__file__).parent / "jobs" / "with_peers.py", folder)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("name", ["lightning", "plain lightning"])
def test_under_lightning_both_halves_of_a_model_see_all_the_data(ranks, name):
    assert [rank[name] for rank in ranks] == [{"training": list(range(10)), "validation": list(range(10))}] * 2


def test_under_the_trainer_both_halves_of_a_model_see_all_the_data(ranks):
    assert [rank["trainer's examples"] for rank in ranks] == [7, 7]


def test_under_accelerate_both_halves_get_each_batch_and_it_is_gathered_once(ranks):
    batches = [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert [rank["accelerate"] for rank in ranks] == [{"seen": batches, "gathered": batches}] * 2


@pytest.mark.parametrize("name", ["data parallel", "tensor parallel"])
def test_a_language_model_s_evaluation_loss_is_the_mean_over_learned_tokens(ranks, name):
    import torch

    model = new_model(0)
    losses = []
    for chat in stored_chats()[:7]:
        logits = model(torch.tensor(chat["input_ids"])[None]).logits[0]
        labels = torch.tensor(chat["labels"]).long()[1:]
        losses += torch.nn.functional.cross_entropy(logits[:-1], labels, reduction="none")[labels != -100].tolist()
    assert [rank[name] for rank in ranks] == [{"losses": pytest.approx([np.mean(losses)] * 2, rel=1e-5), "rows": 7}] * 2


def test_the_plain_trainer_is_refused_an_uneven_step_that_would_abort_it(ranks):
    for rank in ranks:
        assert "rows in this step, which the Trainer cannot gather" in rank["uneven step"]


def test_dpo_takes_ranks_with_unlike_numbers_of_pairs(ranks, tmp_path):
    import datasets

    data = datasets.Dataset.from_list(PAIRS)
    alone = new_trainer("DPO", tmp_path, data, data, mixin=False).evaluate()["eval_loss"]
    assert [(rank["dpo loss"], rank["dpo steps"]) for rank in ranks] == [(pytest.approx(alone, rel=1e-5), 2)] * 2


@pytest.fixture
def as_rank():
    """Makes this process one of a world whose other ranks do not exist."""
    import torch
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def leave():
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()

    def join(rank, world_size):
        leave()
        torch.distributed.init_process_group("fake", FakeStore(), rank=rank, world_size=world_size)

    yield join
    leave()


def first_example():
    return int(next(iter(bm.torch.Loader(bm.from_arrays(np.arange(24)), bm.Fixed(1), shuffle=False)))["x"])


@pytest.mark.parametrize("rank", [0, 1, 2, 5, 9, 14, 23])
def test_with_no_adapter_the_share_is_that_of_accelerate_s_mesh(as_rank, monkeypatch, rank):
    import accelerate

    state = accelerate.Accelerator(cpu=True).state
    config = accelerate.ParallelismConfig(dp_replicate_size=3, dp_shard_size=2, cp_size=2, tp_size=2)
    monkeypatch.setattr(state, "parallelism_config", config)
    as_rank(rank, 24)
    assert first_example() == config.build_device_mesh("cpu")["dp"].get_local_rank()


@pytest.mark.parametrize("rank", [0, 3, 5, 10])
def test_the_stages_of_a_pipeline_in_transformers_share_their_batches(as_rank, rank):
    import accelerate
    import torch

    from batchmill._torch.parallelism import Group, Parallelism

    accelerator = accelerate.Accelerator(cpu=True)
    as_rank(rank, 12)
    mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (2, 3, 2), mesh_dim_names=("pp", "fsdp", "tp"))
    model = types.SimpleNamespace(_device_mesh=mesh, _tp_size=2)
    parallelism = Parallelism.of_trainer(types.SimpleNamespace(model=model, accelerator=accelerator))
    assert parallelism.data_group(Group(rank, 12)) == (mesh["fsdp"].get_local_rank(), 3)
    reports = mesh["tp"].get_local_rank() == 0 and mesh["pp"].get_local_rank() == 1
    assert parallelism.has_a_peer_s_results(Group(rank, 12)) != reports


@pytest.mark.parametrize("rank", [0, 3, 4, 11])
def test_with_no_adapter_the_share_is_that_of_megatron_s_groups(as_rank, rank):
    from megatron.core import parallel_state

    as_rank(rank, 12)
    parallel_state.initialize_model_parallel(2, 2, create_gloo_process_groups=False)
    try:
        assert first_example() == rank // 2 % 3
    finally:
        parallel_state.destroy_model_parallel()
