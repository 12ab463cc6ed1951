import io
import json
import re

import numpy as np
import pytest

from support import ROOT, python

pytestmark = [pytest.mark.frameworks, pytest.mark.network, pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize("clips", ["clips.tar", "manifest.jsonl"])
def test_the_example_trains_within_both_budgets(tmp_path, clips):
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
    printed = python(
        ROOT / "examples/speech.py", tmp_path / clips, "--seconds", 3, "--letters", 10, "--steps", 2
    ).stdout
    steps = re.findall(r"audio (\[.*?\]), text (\[.*?\]), loss (\S+)", printed)
    assert len(steps) == 2
    for audio, text, loss in steps:
        assert np.prod(json.loads(audio)) <= 48000
        assert np.prod(json.loads(text)) <= 10
        assert 0 < float(loss) < np.inf
