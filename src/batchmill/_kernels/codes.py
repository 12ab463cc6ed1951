"""The numbers and array types that kernels and their callers agree on."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Kernel arguments are ints and C-contiguous arrays of these types. A Table has two axes.
Bytes: TypeAlias = NDArray[np.uint8]
Shorts: TypeAlias = NDArray[np.uint16]
Words: TypeAlias = NDArray[np.uint32]
Ints: TypeAlias = NDArray[np.int64]
Table: TypeAlias = NDArray[np.int64]

# A frame is: length (8 bytes), the length's CRC (4), payload, the payload's CRC (4).
HEADER, FRAMING = 12, 16

# What a kernel reports.
OK, INCOMPLETE, BAD_LENGTH, BAD_PAYLOAD, STALE, MALFORMED, NEW_NAME, OUT_OF_RANGE, UNMAPPED, LOG_FULL = range(10)

# The kinds of a feature. The first three are the field numbers in tf.train.Feature.
NO_KIND, BYTES, FLOAT, INT64, MIXED = range(5)
KIND_BITS = 7
PRESENT = 8  # added to a kind: the record has the feature
UNEVEN = 16  # added to a kind: the steps of this feature list differ in width

# What `parse` does with a feature's values.
COUNT, TO_INTS, TO_FLOATS, TO_RAW, TO_SPANS, TO_WIDTHS = range(6)

HELD = -1  # in a table of mapped files, in place of the last page of one that was read into memory
SAME_TYPE = -1  # in place of a sign bit, for values that need no converting
IGNORED_LABEL = -100  # PyTorch's losses pass over it.
MAX_NESTING = 100  # of messages and groups, as in the protobuf runtime
NAME_FACTOR = 0x9E3779B97F4A7C15 - (1 << 64)  # of the hash of feature names


class SinkRow(NamedTuple):
    """Where `parse` puts one feature, as a row of its table of sinks. Arrays are given by their addresses."""

    mode: int = COUNT
    out: int = 0
    out_bytes: int = 0
    starts: int = 0  # each record's place in `out`, in steps
    takes: int = 0  # how many of its steps go there
    element_values: int = 0
    itemsize: int = 0
    least: int = 0  # and `most`: the integers that fit
    most: int = 0
    kind: int = NO_KIND
    width: int = 0  # of every step, if this is a feature list whose steps are alike
    lengths: int = 0  # the steps that the index gives each record of the dataset
    lengths_stride: int = 0
    lengths_itemsize: int = 0
    lengths_are_gathered: int = 0  # Then `lengths` has only those of the records at hand.
    logged_at: int = 0  # While indexing a rare feature: 1 more than its latest row in the log.
