"""From a Parquet file that `datasets` wrote to packed rows in a tiny Qwen2-VL, by examples/vision.py."""

import re
import runpy
from collections import Counter
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

import batchmill as bm

from support import ROOT

pytestmark = pytest.mark.frameworks
COUNT = 24


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Chats of one or two turns, with up to two images of unlike sizes. The first has none."""
    import datasets
    from PIL import Image

    rng = np.random.default_rng(0)
    rows = []
    for number in range(COUNT):
        sizes = rng.integers(50, 150, (number % 3, 2))
        images = [Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8)) for size in sizes]
        question = [{"type": "image", "text": None}] * len(images) + [{"type": "text", "text": f"What is {number}?"}]
        messages = [{"role": "user", "content": question}]
        messages += [{"role": "assistant", "content": [{"type": "text", "text": "Noise" + "!" * number}]}]
        if number % 2:
            messages += [{"role": role, "content": [{"type": "text", "text": "Ok"}]} for role in ("user", "assistant")]
        rows.append({"images": images, "messages": messages})
    path = tmp_path_factory.mktemp("vision") / "train-00000-of-00001.parquet"
    datasets.Dataset.from_list(rows).cast_column("images", datasets.List(datasets.Image())).to_parquet(path)
    return path, rows


@pytest.fixture(scope="module")
def example():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "examples/vision.py")))


@pytest.fixture
def model(example):
    """Its weights are large enough for positions to matter."""
    import torch

    torch.manual_seed(0)
    model = example.tiny_model().eval()
    for name, weights in model.named_parameters():
        if weights.ndim == 2 and "language_model" in name:
            torch.nn.init.normal_(weights, std=0.3)
    return model


def loader_of(example, data, **options):
    options |= {"concatenate": example.MEDIA, "transform": bm.transforms.hugging_face()}
    return bm.torch.Loader(data, options.pop("policy", bm.Pack(256, 2)), **options)


def summed_loss(model, batches):
    import torch

    with torch.no_grad():
        return sum(float(model(**batch).loss) * int((batch["labels"][:, 1:] != -100).sum()) for batch in batches)


def alone(example, row):
    """An original row, with no batchmill on the way and no positions: the model makes its own."""
    import torch

    ids, labels = map(torch.tensor, example.tokens_of(row["messages"], row["images"]))
    inputs = {"input_ids": ids[None], "labels": labels[None], "mm_token_type_ids": (ids == example.IMAGE).long()[None]}
    return inputs | (dict(example.image_processor(images=row["images"], return_tensors="pt")) if row["images"] else {})


def test_the_loss_is_the_same_packed_padded_and_alone(stored, example, model):
    path, rows = stored
    data = example.prepared(bm.read(path), model)
    true = summed_loss(model, [alone(example, row) for row in rows])
    packed = list(loader_of(example, data))
    assert len(packed) * 2 < COUNT / 1.5
    assert summed_loss(model, packed) == pytest.approx(true, rel=1e-5)
    padded = loader_of(example, data, policy=bm.Fixed(6), extras=["valid"])
    assert summed_loss(model, padded) == pytest.approx(true, rel=1e-5)
    for wrong in (0, slice(1, None)):  # plain positions, and the three axes without them
        batches = [batch | {"position_ids": batch["position_ids"][wrong]} for batch in packed]
        assert summed_loss(model, batches) != pytest.approx(true, rel=1e-3)


def test_every_vision_parameter_gets_a_gradient(stored, example, model):
    batch = next(iter(loader_of(example, example.prepared(bm.read(stored[0]), model))))
    assert len(batch["pixel_values"]) == batch["image_grid_thw"].prod(1).sum()
    model(**batch).loss.backward()
    has_gradient = {name: bool(each.grad.any()) for name, each in model.model.visual.named_parameters()}
    assert set(has_gradient.values()) == {True}, has_gradient


def images_in(batches):
    found = Counter()
    for batch in batches:
        if "pixel_values" in batch:
            images = batch["pixel_values"].split(batch["image_grid_thw"].prod(1).tolist())
            found.update(image.numpy().tobytes() for image in images)
    return found


def test_a_resume_on_another_world_size_sees_the_same_images(stored, example, model):
    path, rows = stored
    data = example.prepared(bm.read(path), model)

    def ranks(count):
        options = {"policy": bm.Pack(256, 1), "world_size": count, "batches_per_step": 2, "remainder": "pad"}
        return [loader_of(example, data, rank=rank, **options) for rank in range(count)]

    whole = [list(loader) for loader in ranks(2)]
    stopped = ranks(2)
    before = [batch for loader in stopped for batch in islice(loader, 2)]
    (resumed,) = ranks(1)
    resumed.load_state_dict(stopped[0].state_dict())
    after = list(resumed)
    steps = [images_in(after[first : first + 2]) for first in range(0, len(after), 2)]
    assert steps == [images_in(step) for step in list(zip(*whole, strict=True))[2:]]
    assert 0 < images_in(before).total() < images_in(before + after).total()
    assert images_in(before + after) == images_in(alone(example, row) for row in rows)


def test_the_example_learns(stored, example, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["vision.py", str(stored[0]), "--length=256", "--steps=12"])
    example.main()
    losses = [float(loss) for loss in re.findall(r"images, loss (\S+)", capsys.readouterr().out)]
    assert len(losses) == 12
    assert losses[-1] < losses[0] - 1
