import shutil

import pytest

import batchmill as bm

from support import plain


@pytest.fixture
def convert(cli, tmp_path, monkeypatch):
    """Saves files, converts them, and returns the examples or, if it must fail, the message.

    `convert.printed` is what the last run printed.
    """
    monkeypatch.chdir(tmp_path)

    def run(files, options="", fails=False):
        for name, content in files.items():
            if content is not None:
                (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        run.printed = cli("convert", *files, "--out", "out/data", *options.split(), status=int(fails))
        assert not (fails and list(tmp_path.glob("out/data*")))
        return run.printed.err if fails else plain(bm.read("out", split="all"))

    return run
