"""Megatron-Core's dataset as the layout's oracle, and the loader under its calculator of microbatches.

Ranks are played one after the other, by setting the data-parallel rank and size that Megatron reports.
"""

import inspect
import json
from types import SimpleNamespace

import numpy as np
import pytest

import batchmill as bm

from support import pretraining

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]

END = 99
SWITCHES = ["reset_position_ids", "eod_mask_loss", "reset_attention_mask"]
POLICY = bm.Chunk(17, 2, overlap=1)


@pytest.mark.parametrize("on", [SWITCHES, [], *([name] for name in SWITCHES)], ids=str)
def test_the_layout_equals_gpt_dataset(tmp_path, on):
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from megatron.core.datasets.utils import Split

    rng = np.random.default_rng(0)
    documents = [[*rng.integers(1, END, length), END] for length in rng.integers(0, 30, 60)]
    bm.write(tmp_path / "web", ({"input_ids": ids} for ids in documents), format="megatron")
    (index,) = tmp_path.rglob("*.idx")
    switches = {name: name in on for name in SWITCHES} | {"create_attention_mask": True}
    tokenizer = SimpleNamespace(eod=END, pad=-1, vocab_size=100, unique_identifiers={}, special_tokens_dict={})
    prefix = str(index.with_suffix(""))
    files = {"blend": ([prefix], None), "split": "0,1,0", "drop_last_partial_validation_sequence": False}
    config = GPTDatasetConfig(random_seed=0, sequence_length=12, tokenizer=tokenizer, **files, **switches)
    stored = IndexedDataset(prefix)
    theirs = GPTDataset(stored, None, np.arange(60, dtype=np.int32), None, Split.valid, config)

    data = bm.read(prefix).select(theirs.document_index)
    layout = bm.transforms.megatron(inter_document_masking=False, **switches)
    ours = list(bm.Loader(data, bm.Chunk(13, 1, overlap=1), shuffle=False, transform=layout))
    assert len(ours) == len(theirs)
    assert ours[-1]["tokens"][0, -1] == 0  # The last row is padded.
    # Megatron keeps the first loss mask that it makes, and some versions then clear the padding in that copy.
    for number in np.argsort(theirs.shuffle_index):
        expected = theirs[number]
        batch = ours[theirs.shuffle_index[number]]
        assert batch.keys() == expected.keys()
        for name, tensor in expected.items():
            np.testing.assert_array_equal(batch[name][0], tensor.numpy(), name, strict=True)


@pytest.fixture
def as_rank(monkeypatch):
    """Sets Megatron up as one rank. A step has 4 rows, from sample 20 on 8, and from sample 40 on 12."""
    from megatron.core import num_microbatches_calculator as calculators
    from megatron.core import parallel_state

    ramp = {"rampup_batch_size": [4, 4, 40], "global_batch_size": 12}
    if "step_batch_size_schedule" in inspect.signature(calculators.init_num_microbatches_calculator).parameters:
        ramp = {"step_batch_size_schedule": "0:4 20:8 40:12"}

    def set_up(rank, world_size):
        monkeypatch.setattr(parallel_state, "_MPU_DATA_PARALLEL_RANK", rank)
        monkeypatch.setattr(parallel_state, "_MPU_DATA_PARALLEL_WORLD_SIZE", world_size)
        monkeypatch.setattr(calculators, "_GLOBAL_NUM_MICROBATCHES_CALCULATOR", None)
        calculators.init_num_microbatches_calculator(rank, micro_batch_size=2, data_parallel_size=world_size, **ramp)

    return set_up


def steps_of(loader, samples, most):
    """As Megatron's loop takes them: each step's samples before it, its state, and its batches."""
    from megatron.core import num_microbatches_calculator as calculators

    steps = []
    while len(steps) < most:
        calculators.update_num_microbatches(samples)
        state = json.loads(json.dumps(loader.save_state()))
        batches = []
        for _ in range(calculators.get_num_microbatches()):
            if batches:  # No state is ahead of the weights.
                assert loader.save_state()["steps"] == state["steps"]
                state = loader.save_state()
            if (batch := next(loader, None)) is None:
                return steps
            batches.append(batch["tokens"].tolist())
        steps.append(SimpleNamespace(samples=samples, state=state, batches=batches))
        samples += calculators.get_current_global_batch_size()
    loader.close()
    return steps


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (pretraining.blend(1800), {}),
        (pretraining.blend(2200), {"balance": 3, "skip_steps": [0, 6, 7, 10]}),
        (pretraining.documents(3, 55, 40), {"balance": 2, "skip_steps": [3]}),
    ],
    ids=["blend", "reduced blend", "dataset"],
)
def test_a_ramp_goes_on_from_any_step_on_another_number_of_ranks(as_rank, data, options):
    ranks = []
    for rank in range(2):
        as_rank(rank, 2)
        ranks.append(steps_of(bm.megatron.Loader(data, POLICY, **options), 0, most=15))
    expected = [sorted(first.batches + second.batches) for first, second in zip(*ranks, strict=True)]
    assert [len(batches) for batches in expected[:9]] == [2, 2, 2, 2, 2, 4, 4, 4, 6]

    for count, step in enumerate(ranks[0]):
        assert step.state == ranks[1][count].state
        as_rank(0, 1)
        resumed = bm.megatron.Loader(data, POLICY, **options)
        resumed.load_state(step.state)
        counted = bm.megatron.Loader(data, POLICY, **options)
        counted._steps.catch_up(count)  # as when a checkpoint has no state
        for loader in (resumed, counted):
            assert loader._steps.last_count() in (None, len(expected), len(expected) - (count < 8))
            steps = steps_of(loader, step.samples, most=min(3, 15 - count))
            assert [sorted(each.batches) for each in steps] == expected[count : count + 3]


def test_a_ramp_under_balance_gives_each_example_once(as_rank):
    as_rank(0, 1)
    data = bm.from_arrays({"input_ids": [np.full(2 + number % 9, number + 1) for number in range(200)]})
    steps = steps_of(bm.megatron.Loader(data, bm.Pack(16, 2), balance=2), 0, most=20)
    first_epoch = [step.batches for step in steps if step.state["loader"]["epoch"] == 0]
    assert 8 < len(first_epoch) < 20
    tokens = np.concatenate([np.ravel(batches) for batches in first_epoch])
    assert np.bincount(tokens)[1:].tolist() == [2 + number % 9 for number in range(200)]


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (bm.Chunk(17, 3, overlap=1), {}, "takes 2 rows of 16 tokens"),
        ([(0, POLICY), (500, bm.Chunk(33, 2, overlap=1))], {}, "16 tokens throughout a run"),
        (bm.Buckets(64), {}, "must be Pack or Chunk"),
        (POLICY, {"batches_per_step": [(0, 2), (500, 4)]}, "Megatron decides batches_per_step"),
        (POLICY, {"remainder": "keep"}, "takes no short batch"),
    ],
)
def test_what_megatron_cannot_follow_is_refused(as_rank, policy, options, message):
    as_rank(0, 1)
    with pytest.raises(bm.Error, match=message):
        bm.megatron.Loader(pretraining.blend(), policy, **options)


def test_a_missing_hook_names_the_versions_that_have_it(as_rank, monkeypatch):
    as_rank(0, 1)
    monkeypatch.delattr("megatron.core.parallel_state.get_data_parallel_rank")
    with pytest.raises(bm.Error, match="needs get_data_parallel_rank, .* Install megatron-core 0.16 to 0.21"):
        bm.megatron.Loader(pretraining.blend(), POLICY)
