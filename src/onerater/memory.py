"""Giving back the memory of one large job before the next begins."""

import ctypes
import gc


def release_memory() -> None:
    """Takes some tens of milliseconds."""
    # An error's traceback holds its job's data in a cycle, and Python decides when to look for
    # those by counting objects, not bytes.
    gc.collect()
    # Linux's usual allocator keeps what a thread has freed for that thread alone.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
