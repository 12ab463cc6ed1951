"""Shuffled batches of at most 200 s of padded float32 audio, from FLAC clips in WebDataset tars."""

import io
import json
import os
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import soundfile

from harness import DATA, in_turns, isolated, memory_mb, show, warm

FOLDER, RATE, BUDGET = DATA / "clips", 16_000, 200
CLIPS, TARS, BUCKETS = 5000, 10, 30
THREADS = len(os.sched_getaffinity(0))


def _tars(copies=1):
    """The clips are filtered noise, which FLAC halves as it does speech. Further copies are hard links."""
    paths = [FOLDER / f"clips-{number:03}.tar" for number in range(TARS * copies)]
    FOLDER.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(paths):
        if not path.exists():
            _write(path, np.random.default_rng(number)) if number < TARS else os.link(paths[number % TARS], path)
    return list(map(str, paths))


def _write(path, rng):
    noise = np.convolve(rng.normal(0, 0.02, 60 * RATE), np.hanning(9) / 2)
    with tarfile.open(path.with_suffix(".draft"), "w") as tar:
        for number in range(CLIPS // TARS):
            start, samples = rng.integers(40 * RATE), int(rng.uniform(1, 20) * RATE)
            soundfile.write(flac := io.BytesIO(), noise[start : start + samples], RATE, format="FLAC")
            members = {"flac": flac.getvalue(), "txt": b"word " * (samples // 6000)}
            for ending, data in (members | {"json": json.dumps({"duration": samples / RATE}).encode()}).items():
                (member := tarfile.TarInfo(f"{path.stem}-{number}.{ending}")).size = len(data)
                tar.addfile(member, io.BytesIO(data))
    path.with_suffix(".draft").rename(path)


def _decode(flac):
    return soundfile.read(io.BytesIO(flac), dtype="float32")[0]


def _epoch(batches):
    """`batches` yields the real and the padded samples of each."""
    start = time.perf_counter()
    real, padded = np.sum(list(batches), axis=0).tolist()
    return {"speed": real / RATE / (time.perf_counter() - start), "padding": 1 - real / padded}


def decoding_alone():
    flacs = []
    for path in _tars():
        with tarfile.open(path) as tar:
            flacs += [tar.extractfile(member).read() for member in tar if member.name.endswith(".flac")]
    with ThreadPoolExecutor(THREADS) as pool:
        return _epoch(pool.map(lambda flac: [len(_decode(flac))] * 2, flacs))


def _loader(copies):
    import batchmill as bm

    clips = bm.read(_tars(copies))
    bounds = {"audio": np.rint(clips.column("json.duration") * RATE)}
    speech = clips.map(lambda clip, rng: {"audio": _decode(clip["flac"]), "text": clip["txt"]}, lengths=bounds)
    return bm.Loader(speech, bm.Buckets(BUDGET * RATE), extras=["length"])


def batchmill():
    warm(_tars())
    return _epoch((batch["audio_length"].sum(), batch["audio"].size) for batch in _loader(1))


def private_memory(copies):
    return {"mb": max(memory_mb("RssAnon") for _ in zip(range(250), _loader(copies), strict=False))}


def _bucketed(samples):
    """Buckets of equal width, each sent off when another clip might not fit."""
    import torch

    def padded(clips):
        audio = torch.nn.utils.rnn.pad_sequence([torch.from_numpy(clip) for clip, _ in clips], batch_first=True)
        return audio, sum(len(clip) for clip, _ in clips), [text for _, text in clips]

    buckets, width = {}, 20 * RATE / BUCKETS
    for sample in samples:
        audio = _decode(sample["flac"])
        number = int(len(audio) / width)
        buckets.setdefault(number, []).append((audio, sample["txt"].decode()))
        if (len(buckets[number]) + 1) * (number + 1) * width > BUDGET * RATE:
            yield padded(buckets.pop(number))
    yield from map(padded, buckets.values())


def with_webdataset(workers):
    import torch
    import webdataset

    warm(_tars())
    clips = webdataset.WebDataset(_tars(), shardshuffle=TARS).shuffle(1000).compose(_bucketed)
    loader = torch.utils.data.DataLoader(clips, batch_size=None, num_workers=workers)
    return _epoch((real, audio.numel()) for audio, real, _ in loader)


def _shar():
    """The same FLAC bytes in Lhotse's own format of tars, which it reads fastest."""
    import lhotse.shar

    folder = FOLDER / "shar"
    if not folder.exists():
        (draft := folder.with_suffix(".draft")).mkdir(exist_ok=True)
        with lhotse.shar.SharWriter(str(draft), {"recording": "original"}, shard_size=CLIPS // TARS) as writer:
            for path in _tars():
                with tarfile.open(path) as tar:
                    for member in (member for member in tar if member.name.endswith(".flac")):
                        cut = lhotse.Recording.from_bytes(tar.extractfile(member).read(), member.name[:-5]).to_cut()
                        cut.supervisions = [
                            lhotse.SupervisionSegment(cut.id, cut.recording_id, 0, cut.duration, text="a")
                        ]
                        writer.write(cut)
        draft.rename(folder)
    return folder


class _Collate:
    def __getitem__(self, cuts):
        from lhotse.dataset.collation import collate_audio

        return (*collate_audio(cuts), [cut.supervisions[0].text for cut in cuts])


def with_lhotse(workers):
    import lhotse
    import torch
    from lhotse.dataset import DynamicBucketingSampler, IterableDatasetWrapper

    warm((folder := _shar()).iterdir())
    cuts = lhotse.CutSet.from_shar(in_dir=folder, shuffle_shards=True, split_for_dataloading=True)
    edges = np.linspace(0, 20, BUCKETS + 1)[1:-1].tolist()
    sampler = DynamicBucketingSampler(cuts, max_duration=BUDGET, duration_bins=edges, shuffle=True, buffer_size=1000)
    loader = torch.utils.data.DataLoader(
        IterableDatasetWrapper(_Collate(), sampler), batch_size=None, num_workers=workers
    )
    return _epoch((int(lengths.sum()), audio.numel()) for audio, lengths, _ in loader)


def run():
    _tars()
    calls = {
        "decoding alone": (decoding_alone,),
        "batchmill": (batchmill,),
        "`webdataset`": (with_webdataset, THREADS),  # Both peers are slower with no workers.
        "Lhotse": (with_lhotse, THREADS),
    }
    results = dict(zip(calls, in_turns(*calls.values()), strict=True))
    limit = results["decoding alone"]["speed"]
    rows = [
        [name, own["speed"], f"{own['speed'] / limit:.0%}", f"{own['padding']:.1%}"] for name, own in results.items()
    ]
    show("Speech", ["", "seconds of audio a second", "of the limit", "padding"], rows)
    memory = [isolated(private_memory, copies)["mb"] for copies in (1, 10)]
    show("Its private memory", ["", "5,000 clips", "50,000 clips"], [["MB", *memory]])
