"""The build hook: it compiles the kernels for each level of this platform, and tags the wheel for the platform."""

import importlib
import shutil
import sys
import tempfile
import types
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

# The kernels are object code that is linked as it is loaded, so the glibc that they were built with does not matter.
# They call only a few of its functions, by name. The newest is process_vm_writev, from 2.15, and 2.17 is the first
# glibc for ARM. auditwheel does not see inside their files, so .ci/check_wheel.py checks this claim.
MANYLINUX = "manylinux_2_17_"


def platform_tag():
    """The manylinux tag on Linux with glibc, and elsewhere that of this very system."""
    tags = list(platform_tags())
    portable = [tag for tag in tags if tag.startswith(MANYLINUX)]
    return (portable or tags)[0]


class KernelsHook(BuildHookInterface):
    def initialize(self, version, build_data):
        # Importing batchmill itself would need its dependencies, so the kernels' folder becomes a package of its own.
        sys.modules["kernels"] = types.ModuleType("kernels")
        sys.modules["kernels"].__path__ = [str(Path(self.root, "src", "batchmill", "_kernels"))]
        building, levels = importlib.import_module("kernels.building"), importlib.import_module("kernels.levels")

        self._scratch = tempfile.mkdtemp()
        folder = building.PACKAGED if version == "editable" else Path(self._scratch)
        folder.mkdir(exist_ok=True)
        builds = {build.file_name: build for build in map(building.Build, levels.levels())}
        for outdated in folder.iterdir():
            if outdated.name not in builds:
                outdated.unlink()
        for name, build in builds.items():
            # An editable install in this checkout may have compiled these very sources.
            building.save(building.saved(building.PACKAGED / name) or build.compile(), folder / name)
            if version != "editable":
                build_data["force_include"][str(folder / name)] = f"batchmill/_kernels/compiled/{name}"

        # The code does not depend on Python's version.
        build_data |= {"pure_python": False, "tag": f"py3-none-{platform_tag()}"}

    def finalize(self, version, build_data, artifact_path):
        shutil.rmtree(self._scratch)
