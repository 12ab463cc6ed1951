"""Rotary positions of three axes, which Qwen2-VL and its like take: time, height and width.

Each model has its own rule for them, and other models with the same inputs take plain positions. So they are carried
from the examples, and not made here.
"""

from __future__ import annotations

import numpy as np

from .._errors import Warnings
from .._loading.run_transform import Batch
from .._loading.token_rows import POSITIONS, TokenRows

_GRIDS = ("image_grid_thw", "video_grid_thw")


def rotary_positions(rows: TokenRows, arguments: Batch, media: Batch, warnings: Warnings) -> Batch:
    """What replaces the plain positions among a model's `arguments`, if the examples have positions of three axes.

    Padded rows get the shape (3, rows, length). Packed ones get (4, rows, length), with the plain positions first: the
    model tells the documents apart by those.
    """
    if rows.position_axes is None:
        if rows.is_packed and rows.positions is None and any(name in media for name in _GRIDS):
            warnings.give(
                "rotary",
                "These packed rows have grids of images or video, but plain positions. Qwen2-VL and its like then "
                f"give a wrong loss, since theirs have three axes. Give each example {POSITIONS!r} of shape "
                "(tokens, 3), from the model's get_rope_index(). If the model takes plain ones, give it "
                "np.arange(tokens).",
            )
        return {}
    axes = np.moveaxis(rows.position_axes, 2, 0)
    if not rows.is_packed:
        return {POSITIONS: np.ascontiguousarray(axes)}
    plain = arguments[POSITIONS]
    return {POSITIONS: np.stack([plain, *np.where(rows.documents > 0, axes, plain)])}
