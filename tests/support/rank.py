"""Runs a script as one rank, and leaves without shutting the interpreter down.

Gloo's threads take the GIL to free the tensors of the last collective. If Python is shutting down by then, the process
aborts after its work is done. `destroy_process_group` does not end those threads while a model still holds the group.
"""

import os
import runpy
import sys

if __name__ == "__main__":
    del sys.argv[0]
    sys.path[0] = os.path.dirname(sys.argv[0])
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
