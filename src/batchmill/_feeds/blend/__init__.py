"""The feed of a blend: a run of so many tokens, taken from several sources in given shares.

Each source is planned by itself, as a row of *units*: rows under `Fixed`, `Pack` and `Chunk`, batches under `Buckets`,
and whole steps if those have `shapes`.

    recipe      what the user asked for
    sources     each source's plan
    passes      a source's units, pass after pass
    schedule    which source each unit of the run comes from
    units       putting units together into batches
    course      the run from some place on
    contents    its tokens and shares, without drawing it
    feed        what the loader holds
"""
