"""TRL's trainers on a loader, against the same trainers on a dataset of their own."""

import json

import numpy as np
import pytest

import batchmill as bm

from support.tiny_trl import (
    PAIRS,
    TEXTS,
    new_model,
    new_tokenizer,
    new_trainer,
    settings_of,
    stored_chats,
    stored_pairs,
)

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("one_thread")]

AS_PAIRS = {"extras": ["valid"], "transform": bm.transforms.preference()}


def losses_of(trainer, checkpoint=None):
    trainer.train(checkpoint)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def weights_of(trainer):
    return np.concatenate([weight.detach().flatten() for weight in trainer.model.parameters()])


def pair_loader(**options):
    return bm.torch.Loader(stored_pairs(), bm.Fixed(3), shuffle=False, **AS_PAIRS, **options)


@pytest.mark.parametrize("policy", [bm.Fixed(4), bm.Pack(40, 1)], ids=["padded", "packed"])
def test_sft_has_the_losses_of_trl_s_own_loader(tmp_path, policy):
    import datasets

    def new_loader():
        return bm.torch.Loader(stored_chats(), policy, extras=["valid"], transform=bm.transforms.hugging_face())

    assert len(new_loader()) == 2
    # Each step holds all the examples, however they are batched.
    settings = {"gradient_accumulation_steps": 2, "num_train_epochs": 3}
    own_data = datasets.Dataset.from_dict(
        {name: [row[name].tolist() for row in stored_chats()] for name in ("input_ids", "labels")}
    )
    own = new_trainer("SFT", tmp_path, own_data, own_data, mixin=False, per_device_train_batch_size=4, **settings)
    ours = new_trainer("SFT", tmp_path, new_loader(), new_loader(), **settings)
    expected = losses_of(own)
    assert expected[-1] < expected[0] - 0.01
    assert losses_of(ours) == pytest.approx(expected, rel=1e-4)
    assert weights_of(ours) == pytest.approx(weights_of(own), abs=1e-5)
    assert ours.evaluate()["eval_loss"] == pytest.approx(own.evaluate()["eval_loss"], rel=1e-4)


@pytest.mark.parametrize("remainder", ["keep", "pad"])
def test_dpo_has_the_losses_of_trl_s_own_loader(tmp_path, remainder):
    import datasets

    own_data = datasets.Dataset.from_list(PAIRS)
    in_order = {"per_device_train_batch_size": 3, "train_sampling_strategy": "sequential"}
    own = new_trainer("DPO", tmp_path, own_data, own_data, mixin=False, num_train_epochs=2, **in_order)
    loaders = [pair_loader(remainder=remainder) for _ in range(2)]
    ours = new_trainer("DPO", tmp_path, *loaders, num_train_epochs=2)
    expected = losses_of(own)
    assert len({round(loss, 3) for loss in expected}) == 6
    assert losses_of(ours) == pytest.approx(expected, rel=1e-4)
    assert weights_of(ours) == pytest.approx(weights_of(own), abs=1e-5)
    assert ours.evaluate()["eval_loss"] == pytest.approx(own.evaluate()["eval_loss"], rel=1e-4)


def test_dpo_takes_what_convert_writes_and_resumes_from_its_checkpoint(tmp_path, cli):
    import trl

    new_tokenizer().save_pretrained(tmp_path / "tokenizer")
    (tmp_path / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in PAIRS))
    columns = ["--prompt", "prompt", "--chat", "chosen", "--chat", "rejected"]
    cli(
        "convert", tmp_path / "pairs.jsonl", *columns, "--tokenizer", tmp_path / "tokenizer", "--out", tmp_path / "data"
    )

    class Trainer(bm.torch.TrainerMixin, trl.DPOTrainer):
        def get_train_dataloader(self):
            return bm.torch.Loader(bm.read(tmp_path / "data"), bm.Fixed(2), **AS_PAIRS)

    def trained(checkpoint=None):
        config = trl.DPOConfig(tmp_path / "run", **settings_of(num_train_epochs=2, save_strategy="steps", save_steps=3))
        trainer = Trainer(new_model(0), new_model(1), config, processing_class=new_tokenizer())
        assert trainer.train_dataset is None
        return losses_of(trainer, checkpoint)

    whole = trained()
    assert len(set(whole)) == 8
    assert trained(str(tmp_path / "run" / "checkpoint-3")) == pytest.approx(whole)


def test_with_the_mixin_trl_still_prepares_a_dataset_of_its_own(tmp_path):
    import datasets

    data = datasets.Dataset.from_dict({"text": TEXTS})
    plain, mixed = (new_trainer("SFT", tmp_path, data, mixin=mixin, max_steps=2) for mixin in (False, True))
    assert losses_of(mixed) == losses_of(plain)


def test_settings_of_trl_that_cannot_act_on_a_loader_are_named(tmp_path, recwarn):
    loader = bm.torch.Loader(stored_chats(), bm.Pack(24, 2), transform=bm.transforms.hugging_face())
    new_trainer("SFT", tmp_path, loader, loader, max_length=None, dataset_kwargs={"skip_prepare_dataset": True})
    assert not [each for each in recwarn if "batchmill" in str(each.message)]
    with pytest.warns(UserWarning, match="TRL's max_length, packing will not act on a batchmill loader"):
        new_trainer("SFT", tmp_path, loader, packing=True, max_length=8)
    with pytest.raises(bm.Error, match="Leave out assistant_only_loss"):
        new_trainer("SFT", tmp_path, loader, assistant_only_loss=True)
    with pytest.raises(bm.Error, match="precompute_ref_log_probs cannot add to a loader's data"):
        new_trainer("DPO", tmp_path, pair_loader(), precompute_ref_log_probs=True).train()
    with pytest.raises(bm.Error, match=r"transform=bm.transforms.preference\(\)"):
        new_trainer("DPO", tmp_path, loader).train()
    for data in (stored_chats(), bm.Loader(stored_chats(), bm.Fixed(1))):
        with pytest.raises(bm.Error, match="Use batchmill.torch.Loader"):
            new_trainer("SFT", tmp_path, data).train()
