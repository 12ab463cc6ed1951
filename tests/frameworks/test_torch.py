"""batchmill.torch with the real PyTorch, Lightning, Accelerate and Transformers."""

import collections
import contextlib
import gc
import json
import socket
import threading
import types

import numpy as np
import pytest

import batchmill as bm

from support import DATA, ROOT, python, surface, torchrun

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("one_thread")]


@pytest.fixture
def torch():
    import torch

    import batchmill.torch  # noqa: F401

    return torch


def documents(count=40):
    rng = np.random.default_rng(0)
    return bm.from_arrays({"input_ids": [rng.integers(1, 50, 3 + i % 11, np.int32) for i in range(count)]})


def expected_epochs(policy, epochs):
    return [batch["index"].tolist() for batch in bm.Loader(documents(), policy, extras=["index"]).epochs(epochs)]


def tiny_model(torch, attention="sdpa"):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, initializer_range=0.5, attn_implementation=attention, **sizes)
    return transformers.LlamaForCausalLM(config)


def test_tensors_share_the_arrays_memory_and_suit_losses(torch):
    arrays = []
    dataset = bm.from_arrays({"ids": np.int32([[1, 2]]), "bases": np.uint8([[3]]), "name": ["a"]})
    (batch,) = bm.torch.Loader(dataset, bm.Fixed(1), transform=lambda batch, rng: arrays.append(batch) or batch)
    assert batch["ids"].data_ptr() == arrays[0]["ids"].ctypes.data
    assert (batch["ids"].dtype, batch["bases"].dtype, batch["name"]) == (torch.int64, torch.uint8, ["a"])


def test_int_dtype_for_one_feature_leaves_the_others_widened(torch):
    dataset = bm.from_arrays({"a": np.int32([1]), "b": np.int32([2])})
    (batch,) = bm.torch.Loader(dataset, bm.Fixed(1), int_dtype={"a": "int16"})
    assert (batch["a"].dtype, batch["b"].dtype) == (torch.int16, torch.int64)


def test_mistakes_with_devices_and_tensors_are_named(torch, tmp_path):
    with pytest.raises(bm.Error, match="device='gpu'"):
        bm.torch.Loader(documents(), bm.Fixed(1), device="gpu")
    with pytest.raises(bm.Error, match="example 0: feature 'x'"):
        bm.write(tmp_path / "data", [{"x": torch.ones(2, dtype=torch.bfloat16)}])


def test_batches_are_moved_to_the_device_after_the_transform(torch):
    options = {"device": "meta", "pin_memory": True, "transform": lambda batch, rng: (batch["input_ids"][::-1], 7)}
    (tensor, number), *_ = bm.torch.Loader(documents(), bm.Fixed(4), **options)
    assert (tensor.device.type, len(tensor), number) == ("meta", 4, 7)


def test_breaking_out_of_a_loop_stops_the_threads_at_once(torch):
    loader = bm.torch.Loader(documents(4000), bm.Fixed(1), threads=2, prefetch=1)
    before = set(threading.enumerate())
    gc.disable()
    try:
        for _ in loader:
            started = set(threading.enumerate()) - before
            break
        for thread in started:
            thread.join(30)
        assert {thread.is_alive() for thread in started} == {False}
    finally:
        gc.enable()


def test_misuse_inside_a_data_loader_raises(torch):
    loader = bm.torch.Loader(documents(), bm.Fixed(4))

    class Wrapped(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(loader)

    for dataset, message in ((loader, "batch and shard the batches again"), (Wrapped(), "2 workers would repeat")):
        with pytest.raises(bm.Error, match=message):
            next(
                iter(
                    torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context="fork")
                )
            )


def test_in_a_worker_a_loader_works_if_told_its_share_and_epoch_and_otherwise_raises(torch):
    def epoch_of(make, workers):
        class Wrapped(torch.utils.data.IterableDataset):
            def __iter__(self):
                return iter(make())

        outer = torch.utils.data.DataLoader(Wrapped(), None, num_workers=workers, multiprocessing_context="fork")
        return sorted(x for batch in outer for x in batch["x"].tolist())

    def own_share():
        return bm.Loader(data, bm.Fixed(2), rank=torch.utils.data.get_worker_info().id, world_size=2)

    data = bm.from_arrays(range(12))
    arrays, tensors = bm.Loader(data, bm.Fixed(4)), bm.torch.Loader(data, bm.Fixed(4))
    with pytest.raises(bm.Error, match="2 workers would repeat"):
        epoch_of(lambda: arrays, 2)
    with pytest.raises(bm.Error, match="every epoch has the same order"):
        epoch_of(lambda: tensors, 1)
    tensors.set_epoch(0)
    assert epoch_of(lambda: tensors, 1) == epoch_of(own_share, 2) == list(range(12))


def test_a_transform_s_containers_keep_their_types_and_their_arrays_are_moved(torch):
    pair = collections.namedtuple("Pair", "first second")

    def nest(batch, rng):
        x = batch["input_ids"]
        inner = types.MappingProxyType({"x": collections.deque([x])})
        return collections.UserDict(pair=pair(x, "text"), inner=inner, total=x.sum())

    batch = next(iter(bm.torch.Loader(documents(), bm.Fixed(4), transform=nest, device="meta")))
    kinds = [type(each) for each in (batch, batch["pair"], batch["inner"], batch["inner"]["x"])]
    assert kinds == [collections.UserDict, pair, types.MappingProxyType, collections.deque]
    assert [each.is_meta for each in (batch["pair"].first, batch["inner"]["x"][0], batch["total"])] == [True] * 3
    assert batch["pair"].second == "text"


def test_the_device_to_pin_for_is_asked_when_an_epoch_starts(torch, monkeypatch):
    pinned_for = set()
    loader = bm.torch.Loader(documents(), bm.Fixed(4), pin_memory=True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(torch.cuda, "device", lambda index: contextlib.nullcontext(pinned_for.add(index)))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor * 0)
    assert not any(batch["input_ids"].any() for batch in loader)
    assert pinned_for == {3}


def test_cuda_is_untouched_until_an_epoch_starts_and_all_epochs_share_a_stream(torch, monkeypatch):
    calls = []
    stream = types.SimpleNamespace(device="cpu", synchronize=lambda: None)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: calls.append("asked") or True)
    monkeypatch.setattr(torch.cuda, "Stream", lambda index: calls.append(index) or stream)
    for name in ("device", "stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, contextlib.nullcontext)
    for name in ("pin_memory", "record_stream"):
        monkeypatch.setattr(torch.Tensor, name, lambda tensor, *others: tensor)
    loader = bm.torch.Loader(documents(), bm.Fixed(4), device="cuda:1")
    assert (len(loader), calls) == (10, [])
    assert len(list(loader.epochs(3))) == 30
    assert [call for call in calls if call != "asked"] == [1]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(bm.Error, match="finds no CUDA device"):
        next(iter(loader))


JOB = """
import itertools, json, sys, accelerate, torch, batchmill as bm, batchmill.torch
folder, steps = sys.argv[1], json.loads(sys.argv[2])
accelerator = accelerate.Accelerator(cpu=True)
assert torch.distributed.get_backend() == "gloo"
loader = accelerator.prepare(bm.torch.Loader(bm.read(f"{folder}/data"), bm.Buckets(64), extras=["index"]))
if steps is None:
    loader.load_state_dict(torch.load(f"{folder}/state.pt", weights_only=True))
seen = []
for batch in itertools.islice(loader, steps):
    torch.distributed.all_reduce(torch.ones(1))  # This would hang if ranks were out of step.
    seen += batch["index"].tolist()
json.dump(seen, open(f"{folder}/seen-{steps}-{accelerator.process_index}", "w"))
if steps and accelerator.is_main_process:
    torch.save(loader.state_dict(), f"{folder}/state.pt")
torch.distributed.destroy_process_group()
"""


def test_a_job_stopped_on_two_processes_and_resumed_on_three_sees_each_example_once(tmp_path):
    bm.write(tmp_path / "data", documents(500), shards=3)
    (tmp_path / "job.py").write_text(JOB)
    for processes, steps in ((2, "9"), (3, "null")):
        torchrun(processes, tmp_path / "job.py", tmp_path, steps)
    shares = [json.loads(path.read_text()) for path in tmp_path.glob("seen-*")]
    assert [len(share) > 50 for share in shares] == [True] * 5
    assert sorted(i for share in shares for i in share if i >= 0) == list(range(500))


@pytest.mark.parametrize("stop", [13, 10], ids=["mid-epoch", "at the end of an epoch"])
def test_lightning_gets_a_new_order_each_epoch_and_resumes_on_the_same_batches(torch, tmp_path, stop):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

        def training_step(self, batch):
            self.seen.append(batch["index"].tolist())
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(checkpoint=None):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=stop, save_top_k=-1)
        trainer = lightning.Trainer(
            max_epochs=3, callbacks=[saver], logger=False, enable_progress_bar=False, accelerator="cpu"
        )
        trainer.fit(
            module := Module(), bm.torch.Loader(documents(), bm.Fixed(4), extras=["index"]), ckpt_path=checkpoint
        )
        return module.seen

    expected = expected_epochs(bm.Fixed(4), 3)
    assert expected[:10] != expected[10:20]
    assert fit() == expected
    assert fit(tmp_path / f"step={stop}.ckpt") == expected[stop:]


LIGHTNING_JOB = """
import json, sys, lightning, torch, batchmill as bm, batchmill.torch

class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.seen += batch["x"].tolist()
        return self.weight.sum()

    def on_train_end(self):
        json.dump(self.seen, open(f"{sys.argv[1]}/seen-{self.global_rank}", "w"))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

if __name__ == "__main__":
    loader = bm.torch.Loader(bm.from_arrays(range(40)), bm.Fixed(4))
    options = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, accelerator="cpu")
    lightning.Trainer(max_epochs=1, devices=2, strategy=sys.argv[2], **options).fit(Module(), loader)
"""


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_a_loader_made_before_lightning_starts_its_processes_is_divided_among_them(tmp_path, strategy):
    (tmp_path / "job.py").write_text(LIGHTNING_JOB)
    loopback = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    python(tmp_path / "job.py", tmp_path, strategy, env=loopback)
    first, second = (json.loads((tmp_path / f"seen-{rank}").read_text()) for rank in range(2))
    assert (len(first), sorted(first + second)) == (20, list(range(40)))


def test_under_a_launcher_with_no_group_the_length_is_known_but_iterating_raises(torch, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = bm.torch.Loader(documents(), bm.Fixed(4))
    assert len(loader) == 5
    with pytest.raises(bm.Error, match="WORLD_SIZE is 2"):
        next(iter(loader))


def test_the_public_surface_is_the_pinned_one(torch):
    assert list(surface.of_adapters()) == (DATA / "api_torch.txt").read_text().splitlines()
    for release in ("v1", "v2"):
        released = (DATA / release / "api_torch.txt").read_text().splitlines()
        assert surface.broken_promises(released, list(surface.of_adapters())) == []


@pytest.mark.parametrize(("streams", "stop"), [(False, 7), (True, 3)], ids=["dataset", "generator"])
def test_the_trainer_gets_a_new_order_each_epoch_and_resumes_on_the_same_batches(torch, tmp_path, streams, stop):
    import transformers

    layout = bm.transforms.hugging_face()
    source = bm.from_generator(documents().__iter__) if streams else documents()
    expected = [batch["index"].tolist() for batch in bm.Loader(source, bm.Pack(32, 2), extras=["index"]).epochs(3)]

    def train(checkpoint=None):
        seen = []

        class Trainer(transformers.Trainer):
            def get_train_dataloader(self):
                options = {
                    "extras": ["index"],
                    "transform": lambda batch, rng: layout(batch, rng) | {"index": batch["index"]},
                }
                return bm.torch.Loader(source, bm.Pack(32, 2), **options)

            def compute_loss(self, model, inputs, **options):
                seen.append(inputs.pop("index").tolist())
                return super().compute_loss(model, inputs, **options)

        arguments = transformers.TrainingArguments(
            tmp_path, max_steps=len(expected), save_steps=stop, use_cpu=True, report_to=[], disable_tqdm=True
        )
        Trainer(model := tiny_model(torch), arguments).train(checkpoint)
        return seen, model.lm_head.weight

    assert stop % (len(expected) // 3)  # so that it is in the middle of an epoch
    (whole, weights), (resumed, resumed_weights) = train(), train(str(tmp_path / f"checkpoint-{stop}"))
    assert (whole, resumed) == (expected, expected[stop:])
    assert torch.allclose(weights, resumed_weights)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_model_has_the_same_loss_packed_as_unpacked(torch, attention):
    model, options = tiny_model(torch, attention), {"extras": ["valid"], "transform": bm.transforms.hugging_face()}
    (padded,) = bm.torch.Loader(documents(), bm.Fixed(40), **options)
    (packed,) = bm.torch.Loader(documents(), bm.Pack(48, 8), remainder="pad", **options)
    loss = model(**padded).loss.item()
    assert model(**packed).loss.item() == pytest.approx(loss, rel=1e-5)
    leaky = {name: packed[name] for name in ("input_ids", "labels")}
    assert model(**leaky).loss.item() != pytest.approx(loss, rel=1e-3)


def test_the_pytorch_example_learns_and_predicts(tmp_path):
    lines = dict(
        line.split(": ") for line in python(ROOT / "examples/train_torch.py", tmp_path).stdout.splitlines()[1:]
    )
    assert float(lines["accuracy_per_sequence"]) > 0.9
    assert lines["3 1 4 1 5 9 2 6 reversed"] == "6 2 9 5 1 4 1 3 <EOS>"


def test_the_jax_example_compiles_once_for_each_listed_shape(tmp_path):
    lines = dict(line.split(": ") for line in python(ROOT / "examples/train_jax.py", tmp_path).stdout.splitlines())
    assert lines["compiled"] == lines["listed"]
    assert (lines["listed"].count("("), float(lines["loss"]) < 0.05) == (4, True)


def test_a_hugging_face_dataset_is_read_as_selected():
    import datasets

    dataset = datasets.Dataset.from_dict({"ids": [[1], [2, 3], []], "text": ["a", "b", "c"]}).select([2, 1])
    assert [(e["ids"].tolist(), e["text"]) for e in bm.from_arrays(dataset)] == [([], "c"), ([2, 3], "b")]
    assert [b["ids"].shape for b in bm.Loader(bm.from_generator(dataset.to_iterable_dataset), bm.Fixed(2))] == [(2, 2)]
    with pytest.raises(bm.Error, match=r"Choose one, as in data\['train'\]"):
        bm.from_arrays(datasets.DatasetDict({"train": dataset}))


def test_the_basenji_example_beats_predicting_the_mean(corpus):
    shown = python(ROOT / "examples/train_basenji.py", corpus / "basenji_hg38").stdout
    assert float(dict(line.split(": ") for line in shown.splitlines())["r_squared"]) > 0
