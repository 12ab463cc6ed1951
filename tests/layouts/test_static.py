"""`hugging_face(static=True)`."""

import numpy as np
import pytest

import batchmill as bm

RNG = np.random.default_rng(5)
TOKENS = [RNG.integers(1, 99, length) for length in RNG.integers(1, 12, 60)]
DATA = bm.from_arrays({"input_ids": TOKENS, "score": np.arange(60)})
BOUNDARIES = ("cu_seq_lens_q", "cu_seq_lens_k")


def loader(policy, data=DATA, remainder="pad", concatenate=(), before=(), **options):
    transform = [*before, bm.transforms.hugging_face(**options)]
    return bm.Loader(data, policy, remainder=remainder, concatenate=concatenate, transform=transform)


@pytest.mark.parametrize("before", [[], [lambda batch, rng: batch]])
@pytest.mark.parametrize(
    ("policy", "options", "documents"),
    [
        (bm.Chunk(16, 2), {}, 32),
        (bm.Chunk(16, 2), {"max_documents": 15}, 15),
        (bm.Pack(16, 3), {"keep": ["score"]}, 48),
        (bm.Pack(16, 3, max_segments=2), {}, 9),
        (bm.Pack(16, 3, segment_multiple=4), {}, 12),
    ],
)
def test_only_the_boundaries_are_padded_and_every_array_has_one_shape(policy, options, documents, before):
    batches = list(loader(policy, before=before, static=True, **options))
    assert len({str({key: np.shape(value) for key, value in batch.items()}) for batch in batches}) == 1
    usual = list(loader(policy, keep=options.get("keep", ())))
    assert len({len(batch["cu_seq_lens_q"]) for batch in usual}) > 1
    for batch, expected in zip(batches, usual, strict=True):
        for key in BOUNDARIES:
            assert batch[key].dtype == np.int32
            expected[key] = np.pad(expected[key], (0, documents + 1 - len(expected[key])), "edge")
        np.testing.assert_equal(batch, expected | {"max_length_q": 16, "max_length_k": 16})


def test_by_default_there_is_room_for_documents_that_were_packed_before():
    data = bm.from_arrays({"input_ids": [[1] * 8] * 2, "position_ids": [[0] * 8] * 2})
    (batch,) = loader(bm.Pack(8, 2, max_segments=1), data, static=True)
    assert batch["cu_seq_lens_q"].tolist() == list(range(17))


PICTURES = bm.from_arrays({"input_ids": [[1, 2]] * 4, "pixel_values": np.ones((4, 3, 2, 2))})


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (bm.Buckets(32), {}, "needs Pack or Chunk, since Buckets"),
        (bm.Chunk(16, 7), {"remainder": "keep"}, 'all its rows. Pass remainder="drop" or "pad"'),
        (bm.Chunk(16, 2), {"max_documents": 3}, r"has \d+ documents, over max_documents=3"),
        (bm.Chunk(16, 2), {"keep": ["score"]}, r"cannot give 'score' one shape.*Pack\(max_segments=\)"),
        (bm.Pack(4, 1), {"data": PICTURES}, "cannot give 'pixel_values' one shape"),
        (bm.Pack(4, 1), {"data": PICTURES, "concatenate": ["pixel_values"]}, "concatenate= leaves it with no padding"),
    ],
)
def test_what_cannot_have_one_shape_is_refused(policy, options, message):
    with pytest.raises(bm.Error, match=message):
        list(loader(policy, static=True, **options))


def test_a_bound_on_documents_means_nothing_without_it():
    with pytest.raises(bm.Error, match="needs static=True"):
        bm.transforms.hugging_face(max_documents=4)


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
def test_a_compiled_model_compiles_once():
    import torch
    import transformers

    def compilations(static):
        graphs = []
        config = transformers.LlamaConfig(
            vocab_size=99, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1
        )
        model = transformers.LlamaForCausalLM(config)

        def loss(batch):
            # On the CPU no kernel takes the boundaries, so they are made to count here, as they would on a GPU.
            return model(**batch).loss + 0 * batch["cu_seq_lens_q"].diff().max() * batch["max_length_q"]

        torch.compiler.reset()
        compiled = torch.compile(loss, backend=lambda graph, inputs: graphs.append(graph) or graph, fullgraph=True)
        layout = bm.transforms.hugging_face(static=static)
        for batch in bm.torch.Loader(DATA, bm.Pack(16, 3), remainder="drop", transform=layout):
            assert torch.isclose(compiled(batch), model(**batch).loss)
            if len(graphs) > 1:
                break
        return len(graphs)

    assert compilations(static=True) == 1
    assert compilations(static=False) > 1


@pytest.mark.parametrize("before", [[], [lambda batch, rng: batch]])
def test_a_short_step_that_a_resume_brings_is_named(before):
    data = bm.from_arrays({"input_ids": [[1] * 8] * 8})
    transform = [*before, bm.transforms.hugging_face(static=True)]
    first, resumed = (bm.Loader(data, bm.Chunk(8, 2), transform=transform, batches_per_step=n) for n in (1, 2))
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    with pytest.warns(UserWarning, match="has 1 of its 2 rows"):
        assert [len(batch["input_ids"]) for batch in resumed] == [2, 2, 1, 1]
