"""MkDocs hooks that bring the README, the changelog and the examples, which lie outside docs/, into the site."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
OUTSIDE = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"]


def on_files(files, config):
    for path in [*map(ROOT.joinpath, OUTSIDE), *ROOT.glob("examples/*.py")]:
        files.append(File.generated(config, str(path.relative_to(ROOT)), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, page, config, files):
    """In the site, docs/ is the top folder."""
    if page.file.src_uri in OUTSIDE:
        return markdown.replace("](docs/", "](")
    return markdown if "/" in page.file.src_uri else markdown.replace("](../", "](")
