"""Compiled loops: arrays in, arrays and status codes out. None holds the GIL or allocates.

`kernels.name(...)` calls the function of that name in one of the modules below. Those modules import Numba,
so only the compiler process imports them; `runtime` loads the machine code that it leaves.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from .runtime import address_of as address_of
from .runtime import load as load

if TYPE_CHECKING:
    from .converting import convert_spans as convert_spans
    from .crc import checksum as checksum
    from .crc import checksums as checksums
    from .documents import mark_documents as mark_documents
    from .encoding import assemble as assemble
    from .encoding import delimit as delimit
    from .encoding import write_varints as write_varints
    from .files import gather_spans as gather_spans
    from .files import read_apart as read_apart
    from .files import read_spans as read_spans
    from .framing import find_header as find_header
    from .framing import frame as frame
    from .framing import walk_frames as walk_frames
    from .gathering import gather_values as gather_values
    from .gathering import join_spans as join_spans
    from .layout import copy_spans as copy_spans
    from .layout import mark_segments as mark_segments
    from .layout import pad_gaps as pad_gaps
    from .layout import place as place
    from .ordering import advance as advance
    from .ordering import draw as draw
    from .ordering import find_templates as find_templates
    from .ordering import group as group
    from .ordering import permute as permute
    from .ordering import refine as refine
    from .packing import pack as pack
    from .parsing import parse as parse
    from .searching import cut_ranges as cut_ranges
    from .searching import find_onward as find_onward
    from .searching import find_ranges as find_ranges
    from .searching import locate_records as locate_records
else:

    def __getattr__(name):
        if name.startswith("_") or name in ("codes", "compiler") or name not in load():
            raise AttributeError(name)
        return globals().setdefault(name, load()[name])
