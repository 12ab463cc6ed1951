"""The program that a worker process runs. `_processes.py` starts it by its path, as the leader of a new process group.

It forks at once. The child does the work. The leader only watches, since a thread could not while the user's code
holds the GIL. When the worker or the process that it works for has ended, the leader kills the group, and with it any
program that the user's code started.
"""

from __future__ import annotations

import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable
from io import BufferedRWPair
from traceback import format_exception

_POLL_SECONDS = 0.1


def _watch(parent: int, worker: int) -> None:
    waiting = threading.Thread(target=os.waitpid, args=(worker, 0), daemon=True)
    waiting.start()
    while waiting.is_alive() and os.getppid() == parent:
        waiting.join(_POLL_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


def _serve(stream: BufferedRWPair) -> None:
    """Answer each request until the other side has no more. Both are pickles, sent as pickled `bytes`."""
    while stream.peek(1):
        reply = _reply(pickle.load(stream))
        sys.stdout.flush()  # What the work printed would be lost when the worker is killed.
        pickle.dump(reply, stream)
        stream.flush()
        del reply  # It may be large, and the wait for the next request long.


def _reply(request: bytes) -> bytes:
    """The result and None, or an exception and its traceback."""
    import cloudpickle  # The parent's module path is not yet in place when this file starts.

    try:
        result = _work_in(request)()
        trace = None
    except BaseException as error:
        result = error
        trace = "".join(format_exception(error))
    try:
        return bytes(cloudpickle.dumps((result, trace)))
    except Exception as error:  # Any object may refuse in its own way.
        refusal = pickle.PicklingError(f"{result!r:.100} cannot be sent back: {error}")
        return pickle.dumps((refusal, trace or "".join(format_exception(error))))


def _work_in(request: bytes) -> Callable[[], object]:
    try:
        work: Callable[[], object] = pickle.loads(request)
    except Exception as error:
        raise pickle.PicklingError(f"the worker cannot load it: {error!r}") from error
    return work


def _main(parent: int, descriptor: int) -> None:
    worker = os.fork()
    if worker:
        _watch(parent, worker)
    os.set_inheritable(descriptor, False)
    with socket.socket(fileno=descriptor) as connection, connection.makefile("rwb") as stream:
        sys.path[:], sys.argv[:] = pickle.load(stream)
        _serve(stream)


if __name__ == "__main__":
    _main(int(sys.argv[1]), int(sys.argv[2]))
