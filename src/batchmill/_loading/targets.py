"""Counting the tokens that a step has a causal model learn, over all ranks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from .._errors import Error, Warnings, one_of
from .._feeds.feed import StepRange
from .._kernels.codes import IGNORED_LABEL
from .._planning.draw import Draw
from .._schema import array_dtype, element_shape, is_text
from .._sources.source import Source
from .extras import Extras
from .layout import layout_of
from .learning import Learning, companion
from .run_transform import Batch, RunTransform
from .token_rows import DOCUMENT_LENGTHS, POSITIONS, TokenRows, starts_of

_TOKENS_AT_ONCE = 1 << 20


def target_counter(step_range: StepRange, step: int, layout: RunTransform | None) -> Callable[[], int]:
    """`layout` is the loader's, which may name other tokens and labels than the usual ones."""
    return partial(_count_step, step_range, step, layout)


def _count_step(step_range: StepRange, step: int, layout: RunTransform | None) -> int:
    source = step_range.source
    if source.is_computed:
        raise Error(
            "step.targets is not known after map(), since only its own rank computes an example. Count each batch's "
            "labels, and add those up over the ranks."
        )
    if source.windows() is not None:
        raise Error(
            "step.targets is not known with window=, since a rank has only its own files. Count each batch's labels, "
            "and add those up over the ranks."
        )
    draw = step_range.draw(range(step, step + 1), range(step_range.lanes))
    if not len(draw.examples):
        return 0
    schema = source.schemas()[draw.shapes.variants[0]]
    counted = draw.shapes.form.counted
    if layout is not None:
        learning = layout.learning(schema)
    elif counted is not None:
        learning = Learning.of(counted, None, schema)
    else:
        raise Error("step.targets counts tokens, but the data has no sequence.")
    tokens = learning.tokens
    one_of("feature", tokens, schema)
    if is_text(schema[tokens]) or array_dtype(schema[tokens]).kind not in "iu" or len(schema[tokens].shape) != 1:
        raise Error(f"step.targets counts tokens, but feature {tokens!r} is not a sequence of token ids.")

    stored = learning.features | {companion(tokens, POSITIONS, schema), DOCUMENT_LENGTHS}
    names = [name for name in schema if name in stored and name != tokens and not is_text(schema[name])]
    takes = draw.takes(tokens, lambda name: source.lengths_of(name, draw.examples))
    if not names and draw.shapes.form.marks_segments:
        return int(np.maximum(takes - 1, 0).sum())
    batches_at_once = max(1, _TOKENS_AT_ONCE * len(draw) // max(1, int(takes.sum())))
    parts = (draw[first : first + batches_at_once] for first in range(0, len(draw), batches_at_once))
    return sum(_count_batch(batch, learning) for part in parts for batch in _batches(source, part, tokens, names))


def _batches(source: Source, draw: Draw, tokens: str, names: list[str]) -> list[Batch]:
    """With only the named features. The tokens are zeros, since their values decide nothing."""
    if not len(draw.examples):
        return []
    schema = source.schemas()[draw.shapes.variants[0]]
    fetched = source.fetch(draw.examples, None)
    layouts = {}
    targets = {}
    for name in [tokens, *names]:
        dtype = array_dtype(schema[name])
        layouts[name] = layout_of(draw, name, schema[name], draw.takes(name, fetched.lengths))
        targets[name] = layouts[name].padded(dtype, np.zeros(1, dtype), element_shape(schema[name]))
    targets[tokens].out[:] = 0
    if names:
        fetched.fill({name: targets[name] for name in names})
    columns = {name: layouts[name].split(target.out) for name, target in targets.items()}
    columns |= Extras(source, ("valid",), draw.shapes.form).columns(draw, layouts)
    return [dict(zip(columns, arrays, strict=True)) for arrays in zip(*columns.values(), strict=True)]


def _count_batch(batch: Batch, learning: Learning) -> int:
    """Nothing comes before a row's first token, or in packed rows before a document's, so those are never learned."""
    is_usual = learning.labels == Learning.of(learning.tokens, None, batch).labels
    rows = TokenRows(batch, learning.tokens, None if is_usual else learning.labels, _Unheard())
    is_learned = rows.targets != IGNORED_LABEL
    if rows.is_packed:
        is_learned &= ~starts_of(rows.documents)
    return int(is_learned[:, 1:].sum())


class _Unheard(Warnings):
    """The layout names what is odd in a batch. Counting need not do so again for every step."""

    def give(self, topic: str, message: str) -> None:
        pass
