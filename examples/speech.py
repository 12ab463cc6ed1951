"""Fine-tune wav2vec2 for a few steps on speech that is decoded, and perturbed in speed, as it is loaded.

python examples/speech.py 'clips-{000..099}.tar'    # WebDataset: NAME.flac, NAME.txt, and NAME.json with "duration"
python examples/speech.py manifest.jsonl            # NeMo: "audio_filepath", "text", "duration", perhaps "offset"
"""

import argparse
import io
import json
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile
import torch
import transformers

import batchmill as bm

MODEL, RATE = "facebook/wav2vec2-base-960h", 16_000
SPEEDS = (0.9, 1.0, 1.1)
ROUNDING = 0.1  # seconds by which a listed duration may fall short of the real one

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("clips")
parser.add_argument("--seconds", type=int, default=40, help="of padded audio in a batch")
parser.add_argument("--letters", type=int, default=600, help="of padded text in a batch")
parser.add_argument("--steps", type=int, default=3)
options = parser.parse_args()


def from_tars(pattern):
    """The clips, their durations, and a function that gives a clip's samples and their rate."""
    clips = bm.read(pattern)
    return clips, clips.column("json.duration"), lambda clip: soundfile.read(io.BytesIO(clip["flac"]), dtype="float32")


def from_manifest(path):
    rows = [json.loads(line) for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    columns = {
        "file": [str(path.parent / row["audio_filepath"]) for row in rows],
        "txt": [row["text"] for row in rows],
        "offset": [row.get("offset", np.nan) for row in rows],
        "duration": [row["duration"] for row in rows],
    }

    def read(clip):
        """With an offset, the clip is a part of a longer recording."""
        with soundfile.SoundFile(clip["file"]) as file:
            frames = -1
            if not np.isnan(clip["offset"]):
                file.seek(round(clip["offset"] * file.samplerate))
                frames = round(clip["duration"] * file.samplerate)
            return file.read(frames, dtype="float32"), file.samplerate

    clips = bm.from_arrays(columns)
    return clips, clips.column("duration"), read


is_manifest = options.clips.endswith((".json", ".jsonl"))
clips, seconds, read = from_manifest(Path(options.clips)) if is_manifest else from_tars(options.clips)
vocabulary = transformers.AutoTokenizer.from_pretrained(MODEL).get_vocab()


def spelled(text):
    """The model has a token for each capital letter, and | for a space."""
    return np.array([vocabulary[letter] for letter in "|".join(text.upper().split()) if letter in vocabulary], np.int64)


def decode(clip, rng):
    samples, rate = read(clip)
    samples, speed = samples.reshape(len(samples), -1).mean(axis=1), rng.choice(SPEEDS)
    # Interpolating is crude, but needs no further library. For real work, use a resampler such as soxr.
    audio = np.interp(np.arange(0, len(samples), speed * rate / RATE), np.arange(len(samples)), samples)
    return {"audio": ((audio - audio.mean()) / (audio.std() + 1e-7)).astype(np.float32), "text": spelled(clip["txt"])}


def real_rows(batches):
    """Skipped clips can leave filler, or nothing. On several ranks, see docs/speech.md: none may pass a batch over."""
    for batch in batches:
        is_real = batch["index"] >= 0
        if is_real.any():
            yield {key: values[is_real] for key, values in batch.items()}


bounds = {"audio": (seconds + ROUNDING) * RATE / min(SPEEDS), "text": [len(spelled(t)) for t in clips.column("txt")]}
speech = clips.map(decode, lengths=bounds, on_error="skip")
policy = bm.Buckets({"audio": options.seconds * RATE, "text": options.letters}, too_long="drop")
loader = bm.torch.Loader(speech, policy, pad={"text": -100}, extras=["index"])
print(loader.summary())

model = transformers.Wav2Vec2ForCTC.from_pretrained(MODEL, mask_time_prob=0, ctc_loss_reduction="mean").train()
model.freeze_feature_encoder()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
for step, batch in enumerate(islice(real_rows(loader.epochs()), options.steps)):
    # This model was trained with zeros for padding, and no attention mask.
    loss = model(batch["audio"], labels=batch["text"]).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: audio {list(batch['audio'].shape)}, text {list(batch['text'].shape)}, loss {loss:.3f}")
print(f"skipped: {loader.stats()['skipped']}")
