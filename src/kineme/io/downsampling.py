"""Downsampling of images by averaging square blocks of pixels.

This module is separate from `kineme.io.video` so that it can be used without importing PyAV.
"""

from typing import Any

import numpy as np

from kineme.arrays import Array, Bytes, Floats
from kineme.runtime.jit import jit_compile


def compute_block_means(image: Bytes, block_size: int) -> Floats:
    """Return the mean of each block. Incomplete blocks at the right and bottom are dropped.

    Parameters
    ----------
    image
        uint8, shape (rows, columns).
    block_size
        Side of a block, in pixels.

    Returns
    -------
    float32, shape (rows // block_size, columns // block_size).

    Examples
    --------
    >>> compute_block_means(np.arange(10, dtype=np.uint8).reshape(2, 5), 2).tolist()
    [[3.0, 5.0]]
    """
    means = np.empty((image.shape[0] // block_size, image.shape[1] // block_size), np.float32)
    average_blocks(image, block_size, np.float64(1 / block_size**2), np.float64(0), means)
    return means


def average_blocks(
    image: Array, block_size: int, gain: np.floating[Any], offset: np.floating[Any], output: Array
) -> None:
    """Write `sum * gain + offset` of each block to `output`.

    Parameters
    ----------
    image
        uint8 or uint16, with at least `block_size` times the rows and columns of `output`.
    block_size
        Side of a block, in pixels. The kernel is compiled once per value.
    gain, offset
        The linear map from a block's sum to its output value. Their dtype sets the precision.
    output
        Shape (rows, columns), float32 or uint8. uint8 values are truncated and clipped to 0-255.
    """
    _average_blocks(image, (0,) * block_size, gain, offset, output)


@jit_compile
def _average_blocks(
    image: Array, block: tuple[int, ...], gain: np.float32, offset: np.float32, output: Array
) -> None:
    """The block size is `len(block)`: a compile-time constant, which lets the loop vectorize."""
    block_size = len(block)
    for y in range(len(output)):
        for x in range(output.shape[1]):
            total = np.int32(0)
            for dy in range(block_size):
                for dx in range(block_size):
                    row, column = np.uint64(y * block_size + dy), np.uint64(x * block_size + dx)
                    total = np.int32(total + image[row, column])
            value = np.float32(total) * gain + offset
            if output.itemsize == 1:  # Clipping as an integer is faster than as a float.
                output[y, x] = min(max(np.int32(value), np.int32(0)), np.int32(255))
            else:
                output[y, x] = value
