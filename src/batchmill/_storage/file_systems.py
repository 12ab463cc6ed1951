"""The kinds of file system that an open file may lie on, as far as they matter here."""

from __future__ import annotations

import ctypes
import sys

# By their magic numbers on Linux. On any others, and above all over a network, a page fault is slow.
_LOCAL = {
    0xEF53: "ext4",
    0x58465342: "XFS",
    0x9123683E: "Btrfs",
    0xF2F52010: "F2FS",
    0x01021994: "tmpfs",
    0x794C7630: "overlay",
}
_WITH_TIMED_FOLDERS = _LOCAL | {
    0x2FC12FC1: "ZFS",
    0x6969: "NFS",
    0x0BD00BD0: "Lustre",
    0x47504653: "GPFS",
}

_libc = ctypes.CDLL(None)


def maps_quickly(descriptor: int) -> bool:
    return _magic_number(descriptor) in _LOCAL


def has_timed_folders(descriptor: int) -> bool:
    """Whether a folder's time changes with its names. On a bucket that is mounted with FUSE, it does not."""
    return _magic_number(descriptor) in _WITH_TIMED_FOLDERS


def _magic_number(descriptor: int) -> int | None:
    """The first field of Linux's `struct statfs`."""
    if sys.platform != "linux":
        return None
    status = (ctypes.c_uint32 * 64)()
    _libc.fstatfs(descriptor, status)
    return int(status[0])
