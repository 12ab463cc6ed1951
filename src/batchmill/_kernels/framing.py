"""The TFRecord frame around each record."""

from __future__ import annotations

from .codes import BAD_LENGTH, BAD_PAYLOAD, FRAMING, HEADER, INCOMPLETE, OK, Bytes, Ints, Words
from .crc import length_crc, masked_crc, payload_length
from .intrinsics import copy, helper, kernel, load32, store32, store64


@kernel
def walk_frames(data: Bytes, start: int, offsets: Ints, crcs: Words, status: Ints) -> int:
    """Check frames from `start` on, and return how many are whole and sound.

    `offsets` gets each one's start and then the end of the last; it is one longer than `crcs`.
    `status[0]` says why the walk stopped: OK means that `crcs` is full.
    """
    count = 0
    status[0] = OK
    while count < len(crcs):
        room = len(data) - start
        length = payload_length(data, start) if room >= HEADER else room
        if length < 0 or length > room - FRAMING:
            status[0] = BAD_LENGTH if length < 0 else INCOMPLETE
            break
        stop = start + HEADER + length
        crc = load32(data, stop)
        if crc != masked_crc(data, start + HEADER, stop):
            status[0] = BAD_PAYLOAD
            break
        offsets[count] = start
        crcs[count] = crc
        count += 1
        start += FRAMING + length
    offsets[count] = start
    return count


@kernel
def find_header(data: Bytes, start: int) -> int:
    """The first place from `start` on that holds a sound header, or that is too near the end to tell."""
    while start + HEADER <= len(data) and payload_length(data, start) < 0:
        start += 1
    return start


@helper
def seal(out: Bytes, start: int, length: int) -> int:
    """Write the frame at `start` around a payload that is already in place, and return its end."""
    stop = start + HEADER + length
    store64(out, start, length)
    store32(out, start + 8, length_crc(length))
    store32(out, stop, masked_crc(out, start + HEADER, stop))
    return start + FRAMING + length


@kernel
def frame(payloads: Bytes, offsets: Ints, out: Bytes) -> int:
    """Frame each payload. `out` must have room for them all."""
    at = 0
    for i in range(len(offsets) - 1):
        length = offsets[i + 1] - offsets[i]
        copy(out, at + HEADER, payloads, offsets[i], length)
        at = seal(out, at, length)
    return at
