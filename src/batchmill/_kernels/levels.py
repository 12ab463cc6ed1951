"""The levels of processor that the kernels are compiled for, and which of them this one is."""

from __future__ import annotations

import os
import platform
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Level:
    """Code for LLVM's processor `cpu`, which may use the instructions in `features`, and so needs them all."""

    cpu: str
    features: tuple[str, ...] = ()


_X86_V3 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "popcnt", "sse4.2")
_X86 = (Level("x86-64-v3", (*_X86_V3, "crc32", "pclmul")), Level("x86-64"))
_ARM = (Level("generic", ("crc",)), Level("generic"))
_BY_MACHINE = {"x86_64": _X86, "aarch64": _ARM, "arm64": _ARM}


def levels() -> tuple[Level, ...]:
    """Those of this architecture, from the fastest to the one that runs everywhere."""
    return _BY_MACHINE.get(platform.machine(), (Level("generic"),))


def best_level() -> Level:
    available = _available_features()
    return next(level for level in levels() if available.issuperset(level.features))


def _available_features() -> set[str]:
    """Those of this processor. Numba's variables can rule some out, as they do for Numba."""
    import llvmlite.binding as llvm

    if (sys.platform, platform.machine()) == ("darwin", "arm64"):
        features = {"crc"}  # LLVM reports no features on Apple silicon, all of which has this one.
    else:
        features = {name for name, is_there in llvm.get_host_cpu_features().items() if is_there}
    if (listed := os.environ.get("NUMBA_CPU_FEATURES")) is not None:
        return {name for name in features if f"+{name}" in listed.split(",")}
    return set() if os.environ.get("NUMBA_CPU_NAME") == "generic" else features
