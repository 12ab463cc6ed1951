"""Prints requirements from pyproject.toml, one on a line, so that no script lists them again.

`lowest` pins each dependency at its lower bound. `all` gives the dependencies and what building needs.
"""

import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet


def lowest(dependency):
    requirement = Requirement(dependency)
    bounds = [each.version for each in requirement.specifier if each.operator == ">="]
    if len(bounds) != 1:
        sys.exit(f'pyproject.toml: the dependency "{dependency}" needs one lower bound, written with >=.')
    requirement.specifier = SpecifierSet(f"=={bounds[0]}")
    return str(requirement)


project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
dependencies = project["project"]["dependencies"]
if sys.argv[1:] == ["lowest"]:
    print(*map(lowest, dependencies), sep="\n")
elif sys.argv[1:] == ["all"]:
    print(*dependencies, *project["build-system"]["requires"], sep="\n")
else:
    sys.exit(__doc__)
