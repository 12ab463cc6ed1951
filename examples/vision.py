"""Train a tiny Qwen2-VL on packed rows, from Parquet files of images and chats as the Hub stores them.

python examples/vision.py 'data/train-*.parquet'

A row has "images", a list of {"bytes", "path"}, and "messages", each with a "role" and a "content" that lists parts:
{"type": "image"} or {"type": "text", "text": ...}. The model has random weights and reads bytes, so nothing is
downloaded.
"""

import argparse
import io
from itertools import islice

import numpy as np
import torch
import transformers
from PIL import Image

import batchmill as bm

TURN_START, TURN_END, VISION_START, VISION_END, IMAGE, VIDEO = range(256, 262)
MERGED = 4  # patches to a token
MEDIA = ["pixel_values", "image_grid_thw"]
BY_TOKEN = ["input_ids", "labels", "mm_token_type_ids", "position_ids"]

image_processor = bm.per_thread(transformers.Qwen2VLImageProcessorPil(min_pixels=56 * 56, max_pixels=224 * 224))


def tiny_model():
    text = {"vocab_size": VIDEO + 1, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    text |= {"num_attention_heads": 4, "num_key_value_heads": 2, "bos_token_id": None, "eos_token_id": TURN_END}
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": 10_000.0, "mrope_section": [2, 3, 3]}
    config = transformers.Qwen2VLConfig(
        text_config=text,
        vision_config={"depth": 1, "embed_dim": 32, "hidden_size": 64, "num_heads": 2},
        image_token_id=IMAGE,
        video_token_id=VIDEO,
        vision_start_token_id=VISION_START,
        vision_end_token_id=VISION_END,
    )
    return transformers.Qwen2VLForConditionalGeneration(config)


def messages_of(row):
    """The chat as it was stored. The parts of all its messages lie end to end."""
    parts = zip(row["messages.content.type"], row["messages.content.text"], strict=True)
    return [
        {"role": role, "content": [{"type": kind, "text": text} for kind, text in islice(parts, count)]}
        for role, count in zip(row["messages.role"], row["messages.content._lengths"], strict=True)
    ]


def images_of(row):
    """Pillow reads only an image's header, until its pixels are asked for."""
    return [Image.open(io.BytesIO(data)) for data in row["images.bytes"]]


def tokens_of(messages, images):
    """The ids in Qwen's form of a chat, and labels for the answers. A real model's processor does this."""
    patches = [image_processor.get_number_of_image_patches(image.height, image.width, {}) for image in images]
    places = sum(part["type"] == "image" for message in messages for part in message["content"])
    if places != len(images):
        raise ValueError(f"The chat has places for {places} images, but the row has {len(images)}.")
    ids, labels = [], []
    for message in messages:
        opening = [TURN_START, *f"{message['role']}\n".encode()]
        content = []
        for part in message["content"]:
            if part["type"] == "image":
                content += [VISION_START, *[IMAGE] * (patches.pop(0) // MERGED), VISION_END]
            else:
                content += part["text"].encode()
        content.append(TURN_END)
        ids += opening + content
        labels += [-100] * len(opening) + (content if message["role"] == "assistant" else [-100] * len(content))
    return np.array(ids), np.array(labels)


def measure(row):
    ids, _ = tokens_of(messages_of(row), images_of(row))
    return dict.fromkeys(BY_TOKEN, len(ids))


def prepared(rows, model):
    """The rows as the model's inputs, which are made as they are loaded."""
    get_rope_index = model.model.get_rope_index

    def prepare(row, rng):
        images = images_of(row)
        ids, labels = tokens_of(messages_of(row), images)
        pixels, grids = np.zeros((0, 3 * 2 * 14 * 14), np.float32), np.zeros((0, 3), np.int64)
        if images:
            processed = image_processor(images=images, return_tensors="np")
            pixels, grids = processed["pixel_values"], processed["image_grid_thw"]
        types = (ids == IMAGE).astype(np.int64)
        positions, _ = get_rope_index(torch.tensor(ids)[None], torch.tensor(types)[None], torch.tensor(grids))
        return {
            "input_ids": ids,
            "labels": labels,
            "mm_token_type_ids": types,
            "position_ids": positions[:, 0].T.numpy(),  # (tokens, 3)
            "pixel_values": pixels,
            "image_grid_thw": grids,
        }

    return rows.map(prepare, lengths=measure, exact=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files")
    parser.add_argument("--length", type=int, default=1024, help="of a packed row")
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()

    model = tiny_model()
    data = prepared(bm.read(options.files, columns=["images.bytes", "messages"]), model)
    policy = bm.Pack(options.length, rows=2, too_long="drop")
    loader = bm.torch.Loader(data, policy, concatenate=MEDIA, transform=bm.transforms.hugging_face())
    print(loader.summary())

    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for step, batch in enumerate(islice(loader.epochs(), options.steps)):
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: {len(batch.get('image_grid_thw', ()))} images, loss {loss:.3f}")


if __name__ == "__main__":
    main()
