"""The feed of a blend: a run of so many tokens, taken from several sources in given shares.

Each source is planned by itself, as a row of *units*: rows under `Fixed`, `Pack` and `Chunk`, batches under `Buckets`,
and whole steps if those have `shapes`. `passes` goes through a source's units again and again. `schedule` turns shares
of tokens into shares of units, by each source's tokens a unit, and deals the run's units among the sources.
"""
