"""What programs and stored data may rely on in every later release."""

import inspect
import json
import re
import shutil

import pytest
import typer.main

import batchmill as bm
from batchmill import _cli
from batchmill._records.shard import Shard

from support import DATA, ROOT, plain

MODULES = [bm, bm.genomics, bm.pipelines, bm.problems, bm.transforms]


def signature(value):
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return ""
    return str(inspect.Signature([parameter.replace(annotation=inspect.Parameter.empty) for parameter in parameters]))


def commands(command, name):
    yield from (f"{name} {option}" for parameter in command.params for option in parameter.opts)
    for child, each in getattr(command, "commands", {}).items():
        yield from commands(each, f"{name} {child}")


def surface():
    for module in MODULES:
        for name in module.__all__:
            yield f"{module.__name__}.{name}{signature(value := getattr(module, name))}"
            for member, item in (
                inspect.getmembers(value) if inspect.isclass(value) and not issubclass(value, Exception) else ()
            ):
                if not member.startswith("_"):
                    yield f"{module.__name__}.{name}.{member}{signature(item)}"
    yield from commands(typer.main.get_command(_cli.app), "batchmill")


def test_the_public_surface_is_the_pinned_one():
    assert list(surface()) == (DATA / "api.txt").read_text().splitlines()


def test_the_reference_names_everything_public():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for module in MODULES for name in module.__all__ if not re.search(rf"[`.]{name}\b", page)] == []


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A dataset written by version 1 of the formats. Its index must load, and not be rebuilt."""
    monkeypatch.delattr(Shard, "scan")
    return bm.read(shutil.copytree(DATA / "v1" / "dataset", tmp_path / "dataset"))


def test_a_version_1_dataset_opens_whole(stored):
    assert plain(stored) == [
        {"ids": [i] * (i % 7), "grid": [[i, 0.5]], "name": f"n{i}", "third": i / 3} for i in range(40)
    ]
    assert stored.schema["grid"] == bm.Feature("float16", (1, 2))


@pytest.mark.parametrize("name", ["buckets", "pack", "windows", "generator"])
def test_a_version_1_state_resumes_on_the_same_batches(stored, tmp_path, name):
    saved = json.loads((DATA / "v1" / "states.json").read_text())[name]
    source = {
        "windows": bm.read(tmp_path / "dataset", window=1),
        "generator": bm.from_generator(stored.__iter__, buffer=9),
    }
    loader = bm.Loader(
        source.get(name, stored), bm.Pack(8, 2) if name == "pack" else bm.Buckets(16), seed=5, extras=["index"]
    )
    loader.load_state_dict(saved["state"])
    assert [plain(batch["index"]) for batch in loader] == saved["rest"]
