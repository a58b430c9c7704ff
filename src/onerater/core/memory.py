"""Giving back the memory of one large job before the next begins."""

import ctypes
import gc

_LARGE_BYTES = 5_000_000


def release_memory() -> None:
    """Takes some tens of milliseconds."""
    # An error's traceback keeps its job's data in a cycle, and Python decides when to look for
    # those by counting objects, not bytes.
    gc.collect()
    # Linux's usual allocator keeps what a thread has freed for that thread alone.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def release_memory_after(input_bytes: int) -> None:
    """Releases memory between the steps of a job, if its input is large enough to matter."""
    if input_bytes > _LARGE_BYTES:
        release_memory()
