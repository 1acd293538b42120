import numpy as np
import pytest

from kineme.io.downsampling import average_blocks, compute_block_means

IMAGE = np.random.default_rng(0).integers(256, size=(23, 38), dtype=np.uint8)


def compute_reference_sums(block_size):
    row_count, column_count = (side // block_size for side in IMAGE.shape)
    cropped = IMAGE[: row_count * block_size, : column_count * block_size]
    return cropped.reshape(row_count, block_size, column_count, block_size).sum(axis=(1, 3))


@pytest.mark.parametrize("block_size", [1, 4])
def test_block_means_match_numpy_and_drop_incomplete_blocks(block_size):
    expected = compute_reference_sums(block_size) / block_size**2
    np.testing.assert_array_equal(compute_block_means(IMAGE, block_size), expected)


def test_uint8_output_is_truncated_and_clipped():
    unclipped = compute_reference_sums(2) * 0.75 - 250
    assert unclipped.min() < 0 < 255 < unclipped.max()
    output = np.empty(unclipped.shape, np.uint8)
    average_blocks(IMAGE, 2, np.float32(0.75), np.float32(-250), output)
    np.testing.assert_array_equal(output, np.floor(unclipped.clip(0, 255)))
