"""The feed of a source that is read a few files at a time.

In each epoch the files are shuffled, and their examples, end to end, are divided evenly among the lanes. A lane goes
through its share a window at a time. The indexes let every rank work out the steps of all lanes with no reading.

    shares      which examples a lane has, and the plan of a window of them
    window      one lane's batches of one window
    separate    a schedule in which each lane plans on its own
    together    a schedule in which all lanes have one shape in a step
    epochs      the schedule of each epoch, such that all have one length
    course      an epoch: staging its windows, and lining up their batches
    feed        what the loader holds
"""

from .feed import WindowFeed

__all__ = ["WindowFeed"]
