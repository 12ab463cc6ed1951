"""Checks that a wheel's manylinux tag is true. Run it on the wheel's own architecture, with the wheel's path.

auditwheel looks for shared libraries, and the wheel has none: its machine code is in the kernels' files. The tag is
true if that code is for the tag's processor, and needs nothing but functions that the tag's glibc already had.
"""

import base64
import ctypes
import hashlib
import io
import json
import platform
import re
import sys
import zipfile

from elftools.elf.elffile import ELFFile

MACHINES = {"x86_64": "EM_X86_64", "aarch64": "EM_AARCH64"}

libc = ctypes.CDLL("libc.so.6")
libc.dlvsym.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p]
libc.dlvsym.restype = ctypes.c_void_p


def was_in_glibc(function, minor):
    """Whether glibc 2.`minor` had it. Every glibc keeps each function under the version that added it."""
    versions = ["2.2.5", "2.3.2", "2.3.3", "2.3.4", *(f"2.{earlier}" for earlier in range(3, minor + 1))]
    return any(libc.dlvsym(libc._handle, function.encode(), f"GLIBC_{each}".encode()) for each in versions)


def object_files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            content = archive.read(name)
            if content.startswith(b"\x7fELF"):
                sys.exit(f"{wheel}: {name} is a binary, which this check does not cover. Use auditwheel on it.")
            if name.endswith(".kernels"):
                for kernel in json.loads(content[hashlib.sha256().digest_size :]):
                    yield ELFFile(io.BytesIO(base64.b64decode(kernel["code"])))


def needs(code):
    symbols = code.get_section_by_name(".symtab").iter_symbols()
    return {symbol.name for symbol in symbols if symbol.name and symbol["st_shndx"] == "SHN_UNDEF"}


def check(wheel):
    tag = re.search(rf"-py3-none-manylinux_2_(\d+)_{platform.machine()}\.whl$", wheel)
    if not tag:
        sys.exit(f"{wheel} has no manylinux tag for {platform.machine()}.")
    minor = int(tag[1])
    objects = list(object_files(wheel))
    machines = {code["e_machine"] for code in objects}
    if machines != {MACHINES[platform.machine()]}:
        sys.exit(f"{wheel} must have kernels for {platform.machine()}, but has them for {sorted(machines)}.")
    needed = sorted(set().union(*map(needs, objects)))
    if missing := [function for function in needed if not was_in_glibc(function, minor)]:
        sys.exit(f"{wheel}: glibc 2.{minor} lacks {missing}. Do without them, or raise the tag in hatch_build.py.")
    print(f"The wheel's {len(objects)} object files need only these, which glibc 2.{minor} has: {', '.join(needed)}.")


if __name__ == "__main__":
    check(sys.argv[1])
