"""Compiled inference for the recurrent cell, equation 1 of the paper::

    h' = LayerNorm((1 - 1 / TAU) h + ReLU(W_rec h + W_in x) / TAU)

`kineme.training.cell` is the differentiable form, and a test holds the two equal.
"""

from typing import NamedTuple, Self

import numpy as np

from kineme.arrays import Bytes, Floats, Integers
from kineme.runtime.jit import jit_compile
from kineme.runtime.simd import (
    allocate_aligned,
    load_vector,
    make_zero_vector,
    rectify_vector,
    store_vector,
    sum_lanes,
)

TAU = 2.0
"""The time constant of the state, in frames. All stored modules were trained with this value."""
LAYER_NORM_EPSILON = 1e-5
"""Added to the variance in layer normalization. It is PyTorch's default."""

# Each of the two products keeps 64 sums in registers, which hides the latency of an addition.
_INPUT_PANEL_WIDTH = 64
_PANEL_WIDTH, _BLOCK_SIZE = 16, 4
"""The units, and the states, of one block of the recurrent product."""


class PackedWeights(NamedTuple):
    """A cell's weights in the order in which they are read, with zeros for padded units.

    Parameters
    ----------
    input_panels
        Shape (panels, inputs, 64).
    recurrent_panels
        Shape (panels, source units, 16).
    unit_mask
        1 for a unit and 0 for padding, shape (padded units,).
    """

    input_panels: Floats
    recurrent_panels: Floats
    unit_mask: Floats

    @classmethod
    def from_matrices(cls, input_weights: Floats, recurrent_weights: Floats) -> Self:
        """Pack `input_weights` (inputs, units) and `recurrent_weights` (units, source units)."""
        unit_mask = _split_columns(np.ones((1, len(recurrent_weights))), _INPUT_PANEL_WIDTH)
        return cls(
            _split_columns(input_weights, _INPUT_PANEL_WIDTH),
            _split_columns(recurrent_weights.T, _PANEL_WIDTH),
            unit_mask.ravel(),
        )

    def allocate_rows(self, row_count: int) -> Floats:
        """Return zeros for `row_count` states or drives, and for the rest of their last block."""
        return allocate_aligned(row_count + _BLOCK_SIZE, len(self.unit_mask))


def run_cell(pixels: Bytes, initial_states: Floats, weights: PackedWeights) -> Floats:
    """Run the cell over a batch of binary input sequences.

    Parameters
    ----------
    pixels
        Shape (sequences, time, inputs). Any nonzero value is an active pixel.
    initial_states
        Shape (sequences, units).
    weights
        The cell's weights. An active pixel adds one row of them, and an inactive one costs nothing.

    Returns
    -------
    Floats
        The state after each frame, shape (sequences, time, units).
    """
    sequence_count, unit_count = initial_states.shape
    states, drive = weights.allocate_rows(sequence_count), weights.allocate_rows(sequence_count)
    states[:sequence_count, :unit_count] = initial_states
    output_states = np.empty((*pixels.shape[:2], unit_count), np.float32)
    input_indices = np.empty(pixels.shape[2] + 1, np.int32)
    rows = np.arange(len(states))
    _run_sequences(pixels, input_indices, states, rows, drive, *weights, output_states)
    return output_states


@jit_compile
def sum_input_weights(
    input_indices: Integers, input_count: np.int64, input_panels: Floats, drive: Floats, row: int
) -> None:
    """Compute `W_in x` for a binary input `x` that is given as a list of indices.

    Parameters
    ----------
    input_indices, input_count
        Indices of the active inputs, and how many of them to read.
    input_panels
        From `PackedWeights`.
    drive, row
        The output, from `PackedWeights.allocate_rows`, and the row of it to write.
    """
    for panel in range(len(input_panels)):
        total = make_zero_vector(_INPUT_PANEL_WIDTH)
        for index in range(input_count):
            offset = (panel * input_panels.shape[1] + input_indices[index]) * _INPUT_PANEL_WIDTH
            total += load_vector(input_panels, offset, _INPUT_PANEL_WIDTH)
        store_vector(drive, row * drive.shape[1] + panel * _INPUT_PANEL_WIDTH, total)


@jit_compile
def update_states(
    states: Floats,
    rows: Integers,
    row_count: int | np.int64,
    drive: Floats,
    recurrent_panels: Floats,
    unit_mask: Floats,
) -> None:
    """Advance some states by one frame, in place.

    Parameters
    ----------
    states
        From `PackedWeights.allocate_rows`.
    rows, row_count
        The first `row_count` of `rows` are the states to advance. The next three must be valid too.
    drive
        `W_in x` for each of `rows`, in that order. It is overwritten.
    recurrent_panels, unit_mask
        From `PackedWeights`.
    """
    panel_count, unit_count, _ = recurrent_panels.shape
    stride = states.shape[1]
    for panel in range(panel_count):
        for block in range(0, row_count, _BLOCK_SIZE):
            row0, row1 = np.uint64(rows[block]), np.uint64(rows[block + 1])
            row2, row3 = np.uint64(rows[block + 2]), np.uint64(rows[block + 3])
            offset = block * stride + panel * _PANEL_WIDTH
            sum0 = load_vector(drive, offset, _PANEL_WIDTH)
            sum1 = load_vector(drive, offset + stride, _PANEL_WIDTH)
            sum2 = load_vector(drive, offset + 2 * stride, _PANEL_WIDTH)
            sum3 = load_vector(drive, offset + 3 * stride, _PANEL_WIDTH)
            for source in range(unit_count):
                weight_offset = (panel * unit_count + source) * _PANEL_WIDTH
                weights = load_vector(recurrent_panels, weight_offset, _PANEL_WIDTH)
                sum0 += weights * states[row0, source]
                sum1 += weights * states[row1, source]
                sum2 += weights * states[row2, source]
                sum3 += weights * states[row3, source]
            store_vector(drive, offset, sum0)
            store_vector(drive, offset + stride, sum1)
            store_vector(drive, offset + 2 * stride, sum2)
            store_vector(drive, offset + 3 * stride, sum3)

    used_width = panel_count * _PANEL_WIDTH
    for index in range(row_count):
        start, sums = rows[index] * stride, make_zero_vector(_PANEL_WIDTH)
        for unit in range(0, used_width, _PANEL_WIDTH):
            activation = rectify_vector(load_vector(drive, index * stride + unit, _PANEL_WIDTH))
            state = load_vector(states, start + unit, _PANEL_WIDTH)
            state = state * (1 - 1 / TAU) + activation * (1 / TAU)
            store_vector(states, start + unit, state)
            sums += state
        mean, squares = sum_lanes(sums) / unit_count, make_zero_vector(_PANEL_WIDTH)
        for unit in range(0, used_width, _PANEL_WIDTH):
            state = load_vector(states, start + unit, _PANEL_WIDTH) - mean
            state *= load_vector(unit_mask, unit, _PANEL_WIDTH)
            store_vector(states, start + unit, state)
            squares += state * state
        inverse_sd = 1 / np.sqrt(sum_lanes(squares) / unit_count + LAYER_NORM_EPSILON)
        for unit in range(start, start + used_width, _PANEL_WIDTH):
            store_vector(states, unit, load_vector(states, unit, _PANEL_WIDTH) * inverse_sd)


@jit_compile
def _run_sequences(
    pixels: Bytes,
    input_indices: Integers,
    states: Floats,
    rows: Integers,
    drive: Floats,
    input_panels: Floats,
    recurrent_panels: Floats,
    unit_mask: Floats,
    output_states: Floats,
) -> None:
    sequence_count, frame_count, unit_count = output_states.shape
    for frame in range(frame_count):
        for row in range(sequence_count):
            # Branch-free compaction: an inactive pixel's index is overwritten by the next.
            input_count = np.int64(0)
            for pixel in range(pixels.shape[2]):
                input_indices[np.uint64(input_count)] = pixel
                input_count += pixels[row, frame, pixel] != 0
            sum_input_weights(input_indices, input_count, input_panels, drive, row)
        update_states(states, rows, sequence_count, drive, recurrent_panels, unit_mask)
        for row in range(sequence_count):
            for unit in range(unit_count):
                output_states[row, frame, unit] = states[row, unit]


def _split_columns(matrix: Floats, width: int) -> Floats:
    """Return panels (panels, rows, `width`) of the columns of `matrix`, padded with zeros."""
    starts = range(0, matrix.shape[1], width)
    panels = allocate_aligned(len(starts), len(matrix), width)
    for panel, start in zip(panels, starts, strict=True):
        columns = matrix[:, start : start + width]
        panel[:, : columns.shape[1]] = columns
    return panels
