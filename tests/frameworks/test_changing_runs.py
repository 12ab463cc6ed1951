"""A blend with a schedule, `balance` and `skip_steps` through each adapter, resumed from every kind of step."""

import pytest

import batchmill as bm

from support import pretraining

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]

ACCUMULATION = 2
SCHEDULE = [(0, bm.Chunk(16, 2)), (300, bm.Pack(48, 3, too_long="split"))]


def new_loader(kind, skip_steps, **options):
    return kind(pretraining.blend(2000), SCHEDULE, balance=3, skip_steps=skip_steps, threads=0, **options)


def with_trainer(loader, folder, resume_step):
    """Each of these saves after every step, and gives the step of the optimizer and the tokens of every batch."""
    import torch
    import transformers

    seen = []

    class Model(torch.nn.Linear):
        def forward(self, input_ids, **others):
            seen.append((trainer.state.global_step, input_ids.tolist()))
            return {"loss": self.weight.sum()}

    class Trainer(bm.torch.TrainerMixin, transformers.Trainer):
        pass

    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True}
    arguments = transformers.TrainingArguments(
        folder, num_train_epochs=1, gradient_accumulation_steps=ACCUMULATION, save_steps=1, **quiet
    )
    trainer = Trainer(Model(1, 1), arguments, train_dataset=loader)
    trainer.train(str(folder / f"checkpoint-{resume_step}") if resume_step else None)
    assert trainer.state.global_step == trainer.state.max_steps  # which the learning rate goes by
    return seen


def with_lightning(loader, folder, resume_step):
    import lightning
    import torch

    seen = []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch):
            seen.append((self.global_step, batch["input_ids"].tolist()))
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    saving = {"every_n_train_steps": 1, "save_top_k": -1, "enable_version_counter": False}
    callbacks = [lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", **saving), bm.torch.lightning_callback()]
    quiet = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=1, accumulate_grad_batches=ACCUMULATION, callbacks=callbacks, **quiet)
    checkpoint = folder / f"step={resume_step}.ckpt" if resume_step else None
    trainer.fit(Module(), loader, ckpt_path=checkpoint)
    return seen


def with_accelerate(loader, folder, resume_step):
    import accelerate
    import torch

    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=ACCUMULATION)
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model, optimizer, loader = bm.torch.prepare(accelerator, model, optimizer, loader)
    if resume_step:
        accelerator.load_state(folder / str(resume_step))
    seen = []
    step = resume_step
    while loader.epoch < 1:
        for batch in loader:
            seen.append((step, batch["input_ids"].tolist()))
            with accelerator.accumulate(model):
                accelerator.backward(model.weight.sum())
                optimizer.step()
            if accelerator.sync_gradients:
                step += 1
                accelerator.save_state(folder / str(step))
    return seen


def plain_batches(skip_steps):
    steps = new_loader(bm.Loader, skip_steps, batches_per_step=ACCUMULATION).steps()
    return [(count, batch["input_ids"].tolist()) for count, step in enumerate(steps) for batch in step.batches]


@pytest.mark.parametrize("train", [with_trainer, with_lightning, with_accelerate])
def test_it_has_the_steps_of_a_plain_loop_from_any_checkpoint(tmp_path, train):
    last = plain_batches([])[-1][0]
    skip_steps = [0, 7, last]
    expected = plain_batches(skip_steps)
    assert {len(rows[0]) for _, rows in expected} == {16, 48}
    for step in range(len(expected) // ACCUMULATION + 1):
        seen = train(new_loader(bm.torch.Loader, skip_steps), tmp_path, step)
        assert seen == expected[ACCUMULATION * step :], step


@pytest.mark.parametrize("train", [with_trainer, with_lightning, with_accelerate])
def test_steps_are_skipped_that_are_named_only_at_the_resume(tmp_path, train):
    train(new_loader(bm.torch.Loader, [1]), tmp_path, 0)
    seen = train(new_loader(bm.torch.Loader, [5, 6]), tmp_path, 3)
    assert seen == plain_batches([1, 5, 6])[ACCUMULATION * 3 :]
