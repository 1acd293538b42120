"""Tuning of the C allocator for the temporary arrays of a clip."""

import functools

import numpy as np

_MAX_REUSED_BYTES = 31 * 2**20
"""Just under the most that glibc allows. It holds the frames of 3 s of 640x480 video."""


@functools.cache
def enable_memory_reuse() -> None:
    """Make glibc reuse freed blocks of up to 31 MiB. Other allocators are not affected.

    By default it returns each large block to the system, and the page faults on the next one slow
    down a short clip. It raises that threshold to the size of any larger block
    that is freed. This block is never written, so it takes no memory.
    """
    np.empty(_MAX_REUSED_BYTES, np.uint8)
