"""The docs' code runs, page by page, and their links lead somewhere."""

import doctest
import importlib
import os
import re
import sys

import pytest

from support import ROOT, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
MARKS = {"frameworks": [pytest.mark.frameworks], "fine-tuning": [pytest.mark.frameworks, pytest.mark.network]}
RUNNABLE = [page for page in PAGES if BLOCK.search(page.read_text())]


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, id=page.name, marks=MARKS.get(page.stem, ())) for page in RUNNABLE],
)
def test_code_blocks_run(page, tmp_path):
    blocks = [block for block in BLOCK.findall(page.read_text()) if "venv" not in block[1]]  # CI runs those.
    steps = [
        code if kind == "python" else f"subprocess.run(['bash', '-ec', {code!r}], check=True)\n"
        for kind, code in blocks
    ]
    (tmp_path / "page.py").write_text("import subprocess\n" + "".join(steps))
    python(
        "page.py", cwd=tmp_path, env={"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
    )


def test_docstring_examples_run():
    sources = [path for path in (ROOT / "src").rglob("*.py") if ">>> " in path.read_text()]
    for path in sources:
        module = importlib.import_module(".".join(path.relative_to(ROOT / "src").with_suffix("").parts))
        failed, attempted = doctest.testmod(module)
        assert (failed, attempted > 0) == (0, True), path


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target if target else page).read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                    page.name,
                    anchor,
                )
