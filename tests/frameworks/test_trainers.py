"""The adapters for the Hugging Face Trainer, Lightning and Accelerate, and what happens without them."""

import json
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import batchmill as bm

from support import python, torchrun

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("one_thread")]

JOBS = Path(__file__).parent / "jobs"
DOCUMENTS = bm.from_arrays({"input_ids": [np.full(3 + i % 11, i) for i in range(150)]})


def run(job, folder, name, processes, accumulation):
    """The examples in each step of the optimizer, and those of each evaluation."""
    launch = partial(torchrun, processes) if processes > 1 else python
    launch(JOBS / job, folder, name, accumulation)
    steps = defaultdict(list)
    for rank in range(processes):
        report = json.loads((folder / f"{name}-{rank}.json").read_text())
        for step, examples in report["seen"]:
            steps[step] += [example for example in examples if example >= 0]
    return list(steps.items()), report["evaluated"]


@pytest.mark.parametrize("job", ["with_trainer.py", "with_lightning.py", "with_accelerate.py"])
def test_a_run_saved_on_two_processes_resumes_the_same_steps_on_one_and_evaluates_each_example_once(
    tmp_path, monkeypatch, job
):
    options = {"balance": 3, "skip_steps": [1], "exclude": [7, 70]}
    monkeypatch.setenv("LOADER_OPTIONS", json.dumps(options))
    loader = bm.Loader(DOCUMENTS, bm.Pack(16, 2), batches_per_step=6, extras=["index"], **options)
    steps = [step for _ in range(2) for step in loader.steps()]
    expected = list(enumerate([i for b in step.batches for i in b["index"].flat if i >= 0] for step in steps))
    assert len(loader) > 4 * 6  # so that the checkpoint is in the middle of an epoch

    first, evaluated = run(job, tmp_path, "first", processes=2, accumulation=3)
    resumed, evaluated_alone = run(job, tmp_path, "resumed", processes=1, accumulation=6)
    first = [(step, sorted(examples)) for step, examples in first]  # The ranks take turns at a step's batches.
    assert first == [(step, sorted(examples)) for step, examples in expected]
    assert resumed == expected[4:]
    assert {tuple(sorted(each)) for each in evaluated + evaluated_alone} == {tuple(range(17))}


def test_an_adapter_refuses_a_schedule_of_the_batches_in_a_step():
    import accelerate

    run = bm.blend({"a": DOCUMENTS}, weights={"a": 1}, tokens=2000)
    loader = bm.torch.Loader(run, bm.Pack(24, 2), batches_per_step=[(0, 1), (500, 2)])
    with pytest.raises(bm.Error, match="changes on a schedule, but this trainer"):
        bm.torch.prepare(accelerate.Accelerator(cpu=True), loader)


def train(folder, rows, accumulation, checkpoint=None, mixin=True, **options):
    import transformers

    seen, layout = [], bm.transforms.hugging_face()

    class Trainer(*[bm.torch.TrainerMixin] * mixin, transformers.Trainer):
        def get_train_dataloader(self):
            transform = lambda batch, rng: layout(batch, rng) | {"index": batch["index"]}  # noqa: E731
            return bm.torch.Loader(DOCUMENTS, bm.Pack(24, rows), extras=["index"], transform=transform, **options)

        def training_step(self, model, inputs, *others):
            seen.append([i for i in inputs.pop("index").flatten().tolist() if i >= 0])
            return super().training_step(model, inputs, *others)

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True}
    arguments = transformers.TrainingArguments(
        folder, num_train_epochs=2, gradient_accumulation_steps=accumulation, save_steps=5, **quiet
    )
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=150, **sizes))
    Trainer(model, arguments).train(checkpoint and str(folder / checkpoint))
    return seen


@pytest.mark.parametrize(("rows", "accumulation"), [(2, 2), (1, 1), (5, 3)])
def test_the_trainer_resumes_under_another_layout_with_each_example_once_an_epoch(tmp_path, rows, accumulation):
    seen = train(tmp_path, 4, 1)[:5] + train(tmp_path, rows, accumulation, "checkpoint-5")
    examples = [example for batch in seen for example in batch]
    assert sorted(examples[:150]) == sorted(examples[150:]) == list(range(150))


def test_the_trainer_says_what_it_cannot_resume_or_accumulate(tmp_path):
    train(tmp_path, 4, 1, mixin=False)
    with pytest.raises(bm.Error, match="without TrainerMixin"):
        train(tmp_path, 4, 1, "checkpoint-5")
    with pytest.warns(UserWarning, match="Resuming after 5 batches"):
        train(tmp_path, 4, 1, "checkpoint-5", mixin=False)
    with pytest.raises(bm.Error, match="batches_per_step=3, but the trainer accumulates 2"):
        train(tmp_path, 4, 2, batches_per_step=3)


def fit(folder, rows, accumulation, checkpoint=None, callback=True, max_steps=-1, **saving):
    import lightning
    import torch

    seen = []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch):
            seen.extend(i for i in batch["index"].tolist() if i >= 0)
            return self.weight.sum()

        def configure_optimizers(self):
            assert self.trainer.estimated_stepping_batches
            return torch.optim.SGD(self.parameters(), 0.1)

    callbacks = [lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, **saving)]
    callbacks += [bm.torch.lightning_callback()] * callback
    quiet = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False}
    limits = {"max_epochs": 3, "max_steps": max_steps}
    trainer = lightning.Trainer(accumulate_grad_batches=accumulation, callbacks=callbacks, **limits, **quiet)
    loader = bm.torch.Loader(DOCUMENTS, bm.Fixed(rows), extras=["index"])
    trainer.fit(Module(), loader, ckpt_path=checkpoint and folder / checkpoint)
    trainer.save_checkpoint(folder / "after.ckpt")
    return seen


@pytest.mark.parametrize("steps", [5, 20])
@pytest.mark.parametrize("checkpoint", ["step={}.ckpt", "after.ckpt"])
def test_lightning_takes_up_an_epoch_that_max_steps_cut_short(tmp_path, steps, checkpoint):
    seen = fit(tmp_path, 10, 1, max_steps=steps) + fit(tmp_path, 5, 2, checkpoint.format(steps))
    assert [sorted(seen[start : start + 150]) for start in range(0, len(seen), 150)] == [list(range(150))] * 3


@pytest.mark.parametrize(("step", "saving"), [(5, 5), (15, 5), (20, 5), (15, None)])
@pytest.mark.parametrize(("rows", "accumulation"), [(10, 1), (4, 3), (30, 1)])
def test_lightning_resumes_under_another_layout_at_any_checkpoint(tmp_path, step, saving, rows, accumulation):
    seen = fit(tmp_path, 10, 1, every_n_train_steps=saving)[: 10 * step]
    seen += fit(tmp_path, rows, accumulation, f"step={step}.ckpt")
    assert [sorted(seen[start : start + 150]) for start in range(0, len(seen), 150)] == [list(range(150))] * 3


def test_lightning_without_the_callback_warns_when_it_starts_the_loader_too_early(tmp_path):
    fit(tmp_path, 10, 1, callback=False, every_n_train_steps=5)
    with pytest.warns(UserWarning, match="estimated_stepping_batches"):
        fit(tmp_path, 10, 1, "step=5.ckpt", callback=False)


def test_lightning_s_deepspeed_strategy_finds_a_batch_size():
    assert bm.torch.Loader(DOCUMENTS, bm.Fixed(4)).batch_sampler.batch_size == 1


def test_a_distributed_checkpoint_loads_into_a_new_loader(tmp_path):
    import torch.distributed.checkpoint as dcp

    saved, resumed = (bm.torch.Loader(DOCUMENTS, bm.Pack(24, 2), extras=["index"]) for _ in range(2))
    next(batches := iter(saved))
    dcp.save({"loader": saved}, checkpoint_id=tmp_path)
    dcp.load({"loader": resumed}, checkpoint_id=tmp_path)
    assert [batch["index"].tolist() for batch in resumed] == [batch["index"].tolist() for batch in batches]


def test_a_scheduler_that_goes_with_a_data_loader_is_left_as_accelerate_has_it():
    import accelerate
    import torch

    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), 0.1)
    schedule, accelerator = torch.optim.lr_scheduler.StepLR(optimizer, 1), accelerate.Accelerator(cpu=True)
    assert not bm.torch.prepare(accelerator, schedule, torch.utils.data.DataLoader(range(4)))[0].split_batches


@pytest.mark.parametrize("remainder", ["keep", "pad"])
def test_the_trainer_s_evaluation_loss_is_the_mean_over_examples(tmp_path, remainder):
    import torch
    import transformers

    class Mean(torch.nn.Linear):
        def forward(self, labels):
            return {"loss": labels.mean(), "logits": labels}

    class Trainer(bm.torch.TrainerMixin, transformers.Trainer):
        def get_eval_dataloader(self, eval_dataset=None):
            data = bm.from_arrays({"labels": [1.0, 1, 1, 1, 11]})
            return bm.torch.Loader(data, bm.Fixed(4), shuffle=False, remainder=remainder)

    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, report_to=[])
    assert Trainer(Mean(1, 1), arguments).evaluate()["eval_loss"] == 3


def test_the_trainer_resumes_in_place_where_it_has_no_hook_for_that(tmp_path, monkeypatch, recwarn):
    """Before 5.25 it always wraps the loader, to skip batches."""
    import accelerate

    first = train(tmp_path, 4, 1)[:5]
    skip = staticmethod(accelerate.skip_first_batches)
    monkeypatch.setattr(bm.torch.TrainerMixin, "get_resumed_dataloader", skip)
    examples = [example for batch in first + train(tmp_path, 2, 3, "checkpoint-5") for example in batch]
    assert sorted(examples[:150]) == sorted(examples[150:]) == list(range(150))
    assert not [each for each in recwarn if "Resuming after" in str(each.message)]


def test_an_adapter_names_the_hook_that_is_missing_and_the_versions_that_have_it(tmp_path, monkeypatch):
    import accelerate
    import lightning
    import transformers

    monkeypatch.delattr(transformers.Trainer, "_init_training_state")
    with pytest.raises(bm.Error, match=r"needs _init_training_state, .* Install transformers 5.3 to"):
        train(tmp_path, 4, 1)
    monkeypatch.delattr(lightning.pytorch.loops._Loop, "is_resuming")
    with pytest.raises(bm.Error, match=r"needs is_resuming, .* Install lightning 2.5.3 to"):
        fit(tmp_path, 10, 1)
    monkeypatch.delattr(accelerate.state.GradientState, "_add_dataloader")
    with pytest.raises(bm.Error, match=r"needs _add_dataloader, .* Install accelerate 1.0 to"):
        bm.torch.prepare(accelerate.Accelerator(cpu=True))


def test_deepspeed_is_told_a_batch_size_and_the_steps_of_its_scheduler():
    """With Accelerate's own plugin, up to where it would import DeepSpeed."""
    import accelerate

    accelerator = accelerate.Accelerator(cpu=True)
    plugin = accelerate.DeepSpeedPlugin(zero_stage=0)
    scheduler = accelerate.utils.deepspeed.DummyScheduler(None, total_num_steps=100)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(accelerator.state), "deepspeed_plugin", plugin)
        patch.setattr(type(accelerator), "num_processes", 4)
        _, passed = bm.torch.prepare(accelerator, bm.torch.Loader(DOCUMENTS, bm.Pack(24, 3)), scheduler)
    assert plugin.get_value("train_micro_batch_size_per_gpu") == 3
    assert (passed.total_num_steps, scheduler.total_num_steps) == (400, 100)
