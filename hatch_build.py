"""The build hook: it compiles the kernels for each level of this platform, and tags the wheel for the platform."""

import importlib
import shutil
import sys
import tempfile
import types
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags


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

        # The code does not depend on Python's version. Only an audit may claim "manylinux".
        platform = next(tag for tag in platform_tags() if not tag.startswith(("manylinux", "musllinux")))
        build_data |= {"pure_python": False, "tag": f"py3-none-{platform}"}

    def finalize(self, version, build_data, artifact_path):
        shutil.rmtree(self._scratch)
