"""The child's side of `child.py`. Requests and replies are pickled.

It and the services are started by path, possibly in another interpreter (3.9 or newer), so they
import nothing of decompose.
"""

from __future__ import annotations

import os
import sys

if __name__ == "__main__":
    del sys.path[0]  # this folder's modules would shadow others of their names

import pickle
import runpy
import signal
import threading
import time
import warnings

PROTOCOL = 5


def _end_with_parent(parent: int) -> None:
    """In a session of its own, the child gets no signal that was meant for its parent."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)


def _serve(service: str, *arguments: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not reach the pipe
    warnings.simplefilter("ignore")
    if sys.platform != "win32":
        threading.Thread(target=_end_with_parent, args=[os.getppid()], daemon=True).start()
    answer = runpy.run_path(service)["service"](*arguments)
    while True:
        try:
            request = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            reply = "done", answer(request)
        except ChildProcessError as error:
            reply = "crashed", str(error)
        except Exception as error:
            reply = "refused", str(error) or type(error).__name__
        pickle.dump(reply, replies, PROTOCOL)
        replies.flush()
        del request, reply


if __name__ == "__main__":
    _serve(*sys.argv[1:])
