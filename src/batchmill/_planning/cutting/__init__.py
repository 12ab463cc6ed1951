"""Cutting examples into pieces: for `too_long="split"` and `"crop"`, and for `Chunk`.

The planner knows nothing of this. It plans the *items* of a cutter as if they were examples, and the cutter then turns
a draw of items into one of pieces. With a limit of 4, examples of the lengths 3 and 10 make these items:

    uncut    example 0 | example 1
    crop     3 of example 0 | some 4 of example 1
    split    3 of example 0 | the last 2 of example 1 | 1's first 4 | 1's next 4
    chunk    3 of example 0 and 1 of example 1 | 1's next 4 | its next 4 | its last 1
"""
