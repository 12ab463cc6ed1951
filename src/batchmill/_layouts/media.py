"""Images, video and audio, as Transformers' multimodal models take them."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from .._columns.column import Array
from .._errors import Warnings
from .._loading.run_transform import Batch
from .._loading.token_rows import TokenRows, marks_of

# A processor gives each of these a first axis that counts images, videos, clips or patches, and a model takes them
# joined along it. An example that was stored without that axis has the number of axes given here.
_AXES_OF_ONE_ITEM = {
    **dict.fromkeys(["pixel_values", "pixel_values_local", "pixel_values_images", "image_pixel_values"], 3),
    **dict.fromkeys(["high_res_pixel_values"], 3),
    **dict.fromkeys(["pixel_values_videos"], 4),
    **dict.fromkeys(["pixel_mask", "pixel_attention_mask", "image_attention_mask", "aspect_ratio_mask"], 2),
    **dict.fromkeys(["image_position_ids", "video_position_ids", "image_patches", "flattened_patches"], 2),
    **dict.fromkeys(["input_features", "audio_input_features"], 2),
    **dict.fromkeys(["image_grid_thw", "video_grid_thw", "image_grids", "video_grids", "patches_grid"], 1),
    **dict.fromkeys(["image_sizes", "image_sizes_videos", "target_sizes", "target_sizes_videos", "spatial_shapes"], 1),
    **dict.fromkeys(["image_token_pooling", "video_token_pooling", "aspect_ratio_ids"], 1),
    **dict.fromkeys(["input_values", "input_values_mask", "input_features_mask", "feature_attention_mask"], 1),
    **dict.fromkeys(["audio_attention_mask"], 1),
    **dict.fromkeys(["second_per_grid_ts", "video_second_per_grid", "num_frames_per_video", "batch_num_images"], 0),
    **dict.fromkeys(["image_num_crops", "num_local_patches", "image_merge_sizes", "video_merge_sizes"], 0),
    **dict.fromkeys(["audio_feature_lengths", "audio_embed_sizes"], 0),
}
# These have an entry for each token, and keep the tokens' rows. A text's token_type_ids are no model's input.
_BY_TOKEN = ("mm_token_type_ids", "moe_mm_token_type_ids", "cross_attention_mask", "image_embeds_position_mask")
_BY_TOKEN_BESIDE_MEDIA = ("token_type_ids",)
# Beside one of these, pixel values of three axes are images, patches and values, and not the channels of one image.
_SIGNS_OF_PATCHES = {"spatial_shapes", "image_position_ids", "image_token_pooling"}


def media_among(names: Collection[str]) -> list[str]:
    media = [name for name in names if name in _AXES_OF_ONE_ITEM or name in _BY_TOKEN]
    return media + [name for name in _BY_TOKEN_BESIDE_MEDIA if media and name in names]


def warn_of_media(layout: str, names: Collection[str], warnings: Warnings) -> None:
    """For a `layout` that passes none on."""
    if media := media_among(names):
        warnings.give("media", f"{layout} is for text, and leaves out {media}. See columns=.")


def media_inputs(batch: Batch, rows: TokenRows, leave_out: Collection[str] = ()) -> Batch:
    """Without their padding, and in the order of their tokens. What no example of the batch has is left out."""
    inputs = {}
    for name in media_among(batch):
        if name in leave_out:
            continue
        if name not in _AXES_OF_ONE_ITEM:
            inputs[name] = _by_token(batch[name], rows)
            continue
        values = [value for value in _by_example(batch, name, rows) if value.size]
        if not values:
            continue
        is_patches = name == "pixel_values" and not _SIGNS_OF_PATCHES.isdisjoint(batch)
        if values[0].ndim == _AXES_OF_ONE_ITEM[name] and not is_patches:
            inputs[name] = _stacked(values)
        else:
            inputs[name] = np.concatenate(values) if values[0].ndim else np.array(values)
    return inputs


def _by_token(values: Array, rows: TokenRows) -> Array:
    """The loader's `pad=` is meant for tokens, and would mark padding as an image here."""
    values = values.copy()
    if values.shape[:2] == rows.examples.shape:
        values[rows.examples == 0] = 0
    return values


def _by_example(batch: Batch, name: str, rows: TokenRows) -> list[Array]:
    """A feature's value in each example, row by row."""
    marks = marks_of(batch, name)
    has_rows_of_its_own = f"{name}_segment_ids" in batch or (not rows.is_packed and batch[name].ndim > 1)
    values = []
    for row, count in enumerate(rows.examples.max(axis=1, initial=0).tolist()):
        for number in range(count):
            if has_rows_of_its_own and marks is not None:
                values.append(batch[name][row][marks[row] == number + 1])
            elif rows.is_packed:
                values.append(np.asarray(batch[name][row, number]))
            else:
                values.append(np.asarray(batch[name][row]))
    return values


def _stacked(items: list[Array]) -> Array:
    """Clips of unlike lengths are padded with zeros, as their masks are."""
    if not items[0].ndim:
        return np.array(items)
    stacked = np.zeros((len(items), max(map(len, items)), *items[0].shape[1:]), items[0].dtype)
    for place, item in zip(stacked, items, strict=True):
        place[: len(item)] = item
    return stacked
