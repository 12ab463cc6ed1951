import io
import json
import re

import numpy as np
import pytest

from support import ROOT, python

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]


def test_the_guide_s_model_survives_batches_whose_clips_were_all_skipped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/speech.md").read_text(), re.DOTALL))
    damaged = code.replace('"flac": flac.getvalue()', '"flac": flac.getvalue()[: None if n < 3 else 200]')
    exec(damaged, names := {})
    assert (names["loader"].stats()["examples"], names["loader"].stats()["skipped"]) == (3, 37)
    assert len(names["loader"]) > 3
    assert all(parameter.isfinite().all() for parameter in names["model"].parameters())


@pytest.mark.network
@pytest.mark.parametrize("clips", ["clips.tar", "manifest.jsonl"])
def test_the_example_trains_within_both_budgets_and_past_batches_of_damaged_clips(tmp_path, clips):
    import soundfile
    import webdataset

    rng = np.random.default_rng(0)
    with webdataset.TarWriter(str(tmp_path / "clips.tar")) as tar, open(tmp_path / "manifest.jsonl", "w") as manifest:
        for number, samples in enumerate(rng.integers(8000, 14000, 8).tolist()):
            times = 1 + number % 3  # 16, 32 and 48 kHz
            soundfile.write(flac := io.BytesIO(), rng.uniform(-0.3, 0.3, samples * times), 16000 * times, format="FLAC")
            text, duration = "a cat"[: 2 + number % 4], round(samples / 16000, 1)
            tar.write({"__key__": str(number), "flac": flac.getvalue(), "txt": text, "json": {"duration": duration}})
            (tmp_path / f"{number}.flac").write_bytes(flac.getvalue())
            print(json.dumps({"audio_filepath": f"{number}.flac", "text": text, "duration": duration}), file=manifest)
        for number in range(8, 20):  # Each of these is damaged, and so long that it has a batch to itself.
            tar.write({"__key__": str(number), "flac": b"fLaC", "txt": "a", "json": {"duration": 2.0}})
            print(json.dumps({"audio_filepath": "lost.flac", "text": "a", "duration": 2.0}), file=manifest)
    printed = python(
        ROOT / "examples/speech.py", tmp_path / clips, "--seconds", 3, "--letters", 10, "--steps", 2
    ).stdout
    steps = re.findall(r"audio (\[.*?\]), text (\[.*?\]), loss (\S+)", printed)
    assert len(steps) == 2
    assert re.search("skipped: [1-9]", printed)
    for audio, text, loss in steps:
        assert np.prod(json.loads(audio)) <= 48000
        assert np.prod(json.loads(text)) <= 10
        assert 0 < float(loss) < np.inf
