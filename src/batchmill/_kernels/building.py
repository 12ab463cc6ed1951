"""Having the kernels compiled, and the file that keeps their machine code.

The package's build hook uses this before batchmill's dependencies are installed. So nothing that it or the compiler
imports may lie outside this folder.
"""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from .levels import Level

Compiled: TypeAlias = list[dict[str, Any]]  # each kernel's name, parameters, symbol and object code

SOURCES = Path(__file__).parent
PACKAGED = SOURCES / "compiled"
NUMBA = "0.68"  # The compiler relies on its calling convention, which is not a public interface.

# Each group of modules gets a process, and they take about the same time.
_GROUPS = (
    ("parsing", "converting", "documents", "searching"),
    ("crc", "files", "gathering", "framing", "encoding", "layout", "ordering", "packing"),
)
# This folder becomes a package by itself. Collecting garbage and loading SciPy would only add to the wait.
_COMPILER = """
import gc, sys, types
gc.disable()
sys.modules["scipy"] = None
sys.modules["kernels"] = types.ModuleType("kernels")
sys.modules["kernels"].__path__ = [sys.argv[1]]
from kernels.compiler import main
main(sys.argv[2:])
"""


class CompilerError(Exception):
    pass


def has_compiler() -> bool:
    try:
        return importlib.metadata.version("numba").startswith(f"{NUMBA}.")
    except importlib.metadata.PackageNotFoundError:
        return False


@dataclass(frozen=True)
class Build:
    """The kernels for one level of processor, with or without checks on every access to memory."""

    level: Level
    checks_bounds: bool = False

    @property
    def file_name(self) -> str:
        """It sums up all the sources, so the code of a kernel that has since been edited is never found."""
        key = hashlib.sha256(repr((sys.platform, platform.machine(), self)).encode())
        for source in sorted(SOURCES.glob("*.py")):
            key.update(source.read_bytes())
        return f"{key.hexdigest()[:32]}.kernels"

    def compile(self) -> Compiled:
        with ThreadPoolExecutor(len(_GROUPS)) as pool:
            return [kernel for group in pool.map(self._compile_group, _GROUPS) for kernel in group]

    def _compile_group(self, modules: tuple[str, ...]) -> Compiled:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        environment |= {
            "NUMBA_CPU_NAME": self.level.cpu,
            "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in self.level.features),
            "NUMBA_BOUNDSCHECK": str(int(self.checks_bounds)),
            "NUMBA_OPT": "0",  # Numba would optimise a helper again in each caller; `compiler` does it once.
            "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path if entry),
        }
        command = [sys.executable, "-P", "-c", _COMPILER, str(SOURCES), *modules]
        # Numba would read further settings from the working folder.
        result = subprocess.run(command, stdout=subprocess.PIPE, env=environment, cwd="/", check=False)
        if result.returncode:
            raise CompilerError("The kernels did not compile; the compiler's message is above.")
        return list(json.loads(result.stdout))


def save(compiled: Compiled, path: Path) -> None:
    """The file is a SHA-256 digest, and then the JSON that it is of."""
    body, draft = json.dumps(compiled).encode(), path.with_suffix(f".{os.urandom(8).hex()}")
    draft.write_bytes(hashlib.sha256(body).digest() + body)
    draft.replace(path)


def saved(path: Path) -> Compiled | None:
    """None if the file is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    return list(json.loads(stored[32:])) if stored[:32] == hashlib.sha256(stored[32:]).digest() else None
