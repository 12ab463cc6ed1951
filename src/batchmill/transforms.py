"""Ready batch layouts, to pass to `Loader` as `transform=`."""

from __future__ import annotations

from collections.abc import Iterable

from ._errors import Error, names_in, whole_number
from ._layouts.hugging_face import HuggingFace
from ._layouts.maxtext import MaxText
from ._layouts.megatron import megatron
from ._layouts.preference import preference
from ._layouts.static import StaticShapes
from ._loading.transforming import Transform

__all__ = ["hugging_face", "maxtext", "megatron", "preference"]


def hugging_face(
    feature: str = "input_ids",
    *,
    labels: str | None = None,
    keep: Iterable[str] = (),
    static: bool = False,
    max_documents: int | None = None,
) -> Transform:
    """A transform that turns a batch into the keyword arguments of a Hugging Face causal language model.

    Padded batches need `extras=["valid"]`, and get `input_ids`, `attention_mask` and `labels`. Packed ones get no
    mask, but `position_ids`, `seq_idx`, the `cu_seq_lens_*` and `max_length_*` of FlashAttention, and
    `use_cache=False`, which keep documents apart in the models that heed them. The inputs of multimodal models, such
    as `pixel_values`, are passed on without their padding, and stored `position_ids` of the shape (tokens, 3) as
    Qwen2-VL takes them. It is fastest as the first transform.

    Args:
        feature: The tokens.
        labels: The feature to learn. By default that is "labels", or else the tokens. A token is not learned where
            its label is -100, or where one of the usual masks, such as "loss_mask", is 0.
        keep: Further features or extras to pass on, as the batch has them.
        static: Give every array one shape, and make `max_length_*` the row's length, so that a compiled model compiles
            once. It needs `Pack` or `Chunk`, with full batches.
        max_documents: With `static`, `cu_seq_lens_*` repeat their last value up to so many documents. By default, that
            is the most that a batch could hold. The padding in a row counts as one, and more are an error.

    >>> data = bm.from_arrays({"input_ids": [[5, 6, 7], [8, 9]]})
    >>> (batch,) = bm.Loader(data, bm.Pack(5, 1), shuffle=False, transform=bm.transforms.hugging_face())
    >>> batch["labels"].tolist(), batch["position_ids"].tolist()
    ([[-100, 6, 7, -100, 9]], [[0, 1, 2, 0, 1]])
    """
    if max_documents is not None:
        max_documents = whole_number("max_documents", max_documents)
        if not static:
            raise Error("max_documents= sets the size of static shapes, so it needs static=True.")
    return HuggingFace(feature, labels, tuple(names_in("keep", keep)), StaticShapes(max_documents) if static else None)


def maxtext(feature: str = "inputs", *, labels: str | None = None) -> Transform:
    """A transform that gives MaxText's int32 `inputs` and `targets`, each with `_position` and `_segmentation`.

    The targets are shifted left. A position whose next token is not learned, such as a document's last, has segment 0.

    Args:
        feature: The tokens.
        labels: The feature to learn, unshifted, as for `hugging_face`.

    >>> data = bm.from_arrays({"inputs": [[5, 6, 7], [8, 9]]})
    >>> (batch,) = bm.Loader(data, bm.Pack(5, 1), shuffle=False, transform=bm.transforms.maxtext())
    >>> batch["targets"].tolist()
    [[6, 7, 0, 9, 0]]
    """
    return MaxText(feature, labels)
