"""The loader's option `transform`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._dataset import Dataset
from .._errors import Error, warn
from .._feeds.blend.recipe import Blend
from .._planning.policy import Form
from .._schema import Schema, is_variable
from .._sources.sharing import warn_of_sharing
from .._threads import call_user
from .run_transform import Batch, RunTransform

Transform: TypeAlias = Callable[[Batch, np.random.Generator], Any]


def transform_list(transform: Transform | Sequence[Transform] | None) -> list[Transform]:
    """The `transform=` option as a list."""
    if transform is None:
        return []
    transforms = list(transform) if isinstance(transform, Sequence) else [transform]
    if not all(map(callable, transforms)):
        raise Error(f"transform must be a function of (batch, rng), or a list of them, not {transform!r:.80}.")
    return transforms


def split_transforms(transforms: list[Transform]) -> tuple[RunTransform | None, list[Transform]]:
    """The one that is applied while batches are filled, if the first can be, and the others."""
    if transforms and isinstance(transforms[0], RunTransform):
        return transforms[0], transforms[1:]
    return None, transforms


def warn_of_hidden_padding(transforms: list[Transform], schema: Schema, form: Form, extras: tuple[str, ...]) -> None:
    """A transform of ours names in `moves` the features whose padding it must be able to tell from their values."""
    moved = [name for transform in transforms for name in getattr(transform, "moves", ())]
    padded = [name for name in moved if name in schema and is_variable(schema[name])]
    if padded and not (form.packed or {"valid", "length"} & set(extras)):
        warn(
            f"Feature {padded[0]!r} varies in length, and a transform would take its padding for data. "
            'Pass extras=["valid"].',
            stacklevel=3,
        )


def warn_of_shared_tokenizers(data: object, transforms: list[Transform], threads: int) -> None:
    """For the functions that the loader's threads run: the transforms, and those that `map` was given."""
    if threads < 2:
        return
    functions = []
    if isinstance(data, Dataset):
        functions = data._source.functions()
    elif isinstance(data, Blend):
        functions = data._joined.functions()
    warn_of_sharing([each.function for each in functions if each.runs_on_threads], "The function of map()", 3)
    warn_of_sharing(transforms, "A transform", 3)


def transformed(batch: Batch, transforms: list[Transform], rng: np.random.Generator) -> Any:
    for transform in transforms:
        batch = call_user(transform, batch, rng)
        if batch is None:
            raise Error("The transform returned None. It must return the batch.")
    return batch
