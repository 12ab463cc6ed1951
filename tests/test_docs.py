"""The docs' code runs and prints what they say, their links lead somewhere, and every public name is explained."""

import ast
import doctest
import importlib
import inspect
import os
import re
import runpy
import sys

import numpy as np
import pytest

import batchmill as bm

from support import ROOT, python
from support.surface import ADAPTERS, MODULES

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```output\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
FRAMEWORKS, NETWORK = pytest.mark.frameworks, pytest.mark.network
MARKS = dict.fromkeys(["frameworks", "from-datasets", "genomics", "music", "speech", "vision"], (FRAMEWORKS,))
MARKS |= dict.fromkeys(["fine-tuning", "pretraining", "translation"], (FRAMEWORKS, NETWORK))
RUNNABLE = [page for page in PAGES if page.name != "CONTRIBUTING.md" and BLOCK.search(page.read_text())]
WITH_EXAMPLES = [path for path in sorted(ROOT.glob("src/**/*.py")) if ">>> " in path.read_text()]
REFERENCE = runpy.run_path(str(ROOT / "scripts" / "reference.py"))
USES_ADAPTER = re.compile(r"bm\.(torch|torchtitan|megatron)\.")
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def printed_by(blocks, folder):
    """The blocks run in one process, in order. What each printed is returned."""
    steps = [
        code if kind == "python" else f"subprocess.run(['bash', '-ec', {code!r}], check=True)\n"
        for kind, code, _ in blocks
    ]
    (folder / "page.py").write_text("import subprocess\n" + "print(end='\\f')\n".join(steps))
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    (folder / "examples").symlink_to(ROOT / "examples")
    return python("-u", "page.py", cwd=folder, env={"PATH": path}).stdout.split("\f")


@pytest.mark.parametrize(
    "page", [pytest.param(page, id=page.name, marks=MARKS.get(page.stem, ())) for page in RUNNABLE]
)
def test_code_blocks_run_and_print_what_the_page_shows(page, tmp_path):
    blocks = [block for block in BLOCK.findall(page.read_text()) if "venv" not in block[1]]  # CI runs those.
    assert sum(bool(shown) for _, _, shown in blocks) == page.read_text().count("```output")
    for (_, code, shown), printed in zip(blocks, printed_by(blocks, tmp_path), strict=True):
        assert not shown or doctest.OutputChecker().check_output(shown, printed, LOOSELY), f"{code}\n{printed}"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=FRAMEWORKS if USES_ADAPTER.search(path.read_text()) else ())
        for path in WITH_EXAMPLES
    ],
)
def test_docstring_examples_run(path, tmp_path_factory, monkeypatch):
    monkeypatch.setattr("batchmill.problems._registry._problems", dict(bm.problems._registry._problems))
    module = importlib.import_module(".".join(path.relative_to(ROOT / "src").with_suffix("").parts))
    runner = doctest.DocTestRunner(verbose=False)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef)) and ">>> " in (ast.get_docstring(node) or ""):
            monkeypatch.chdir(tmp_path_factory.mktemp("example"))
            names = vars(module) | {"bm": bm, "np": np}
            runner.run(doctest.DocTestParser().get_doctest(ast.get_docstring(node), names, path.name, str(path), 0))
    assert (runner.failures, runner.tries) == (0, path.read_text().count(">>> "))


@pytest.mark.parametrize(
    "name", [*(module.__name__ for module in MODULES), *(pytest.param(name, marks=FRAMEWORKS) for name in ADAPTERS)]
)
def test_every_public_name_explains_its_arguments_and_has_an_example(name):
    for own_name, value in REFERENCE["documented"](importlib.import_module(name)):
        docstring = inspect.getdoc(value) or ""
        unexplained = [
            p.name for p in REFERENCE["parameters"](value) or () if not re.search(f" {p.name}: |`{p.name}`", docstring)
        ]
        assert (own_name, bool(docstring), unexplained) == (own_name, True, [])
        assert ">>> " in docstring or "." in own_name, own_name  # A class's example may serve its methods.


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", re.sub("```.*?```", "", page.read_text(), flags=re.DOTALL)
        ):
            assert (page.parent / target).exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target if target else page).read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page.name, anchor)
