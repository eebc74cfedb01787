"""Running torch in a forked child. Free of torch, so that forks are seen from the start."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_this_thread = threading.local()


@contextmanager
def fork_safe() -> Iterator[None]:
    """Hold torch to one thread if OpenMP would wait for workers that a fork has left behind."""
    torch = sys.modules["torch"]
    if not getattr(_this_thread, "lost_workers", False) or (count := torch.get_num_threads()) == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(count)


def _note_fork() -> None:
    _this_thread.lost_workers = "torch" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
