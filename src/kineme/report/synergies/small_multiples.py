"""Small multiples drawn within one Axes, which is many times faster than one Axes per cell.

Row n has its baseline at y = -n, and column n is centred on x = n.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection

from kineme.arrays import Array, Floats
from kineme.report.html import COLORS, shorten_label

# Layout choices: more labels than this are thinned out, and a peak fills this much of its row.
_MAX_COLUMN_LABELS = 40
_ROW_FILL_FRACTION = 0.85
# Points per row, beyond which a long recording is decimated: twice the width in pixels.
_MAX_POINTS_PER_ROW = 4000


def get_color(index: int) -> str:
    """Return the palette colour for `index`, cycling through the palette."""
    return COLORS[index % len(COLORS)]


def shorten_labels(names: Sequence[object] | Array) -> list[str]:
    """Convert `names` to strings that are short enough for tick labels."""
    return list(map(shorten_label, names))


def label_rows(axes: Axes, names: Sequence[object] | Array) -> None:
    """Set up the y axis of `axes`, with a baseline and a label for each of `names`."""
    axes.set_ylim(0.95 - len(names), 1)
    axes.set_yticks(0.4 - np.arange(len(names)), shorten_labels(names))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    for row in range(len(names)):
        axes.axhline(-row, color="#dde1e6", linewidth=0.6, zorder=0)


def label_columns(axes: Axes, names: Sequence[object] | Array) -> None:
    """Set up the x axis of `axes`, with a column for each of `names`."""
    step = 1 + len(names) // _MAX_COLUMN_LABELS
    labels = shorten_labels(names)[::step]
    is_vertical = len(labels) * max(map(len, labels)) > 30
    axes.set_xticks(
        np.arange(len(names))[::step], labels, rotation=90 if is_vertical else 0, fontsize=8
    )
    axes.set_xlim(-0.6, len(names) - 0.4)


def scale_to_rows(values: Floats, peak: Floats | float, *, signed: bool = False) -> Floats:
    """Convert values to y coordinates.

    Parameters
    ----------
    values
        Shape (row, ...).
    peak
        The value that fills a row: one for all rows, or shape (row,).
    signed
        Whether zero lies in the middle of a row, and not on its baseline.
    """
    peak = np.where(np.asarray(peak) > 0, peak, 1)
    if signed:
        values = ((values.T + peak) / 2).T
    heights: Floats = (_ROW_FILL_FRACTION * values.T / peak - np.arange(len(values), dtype=float)).T
    return heights


def compute_row_peaks(values: Floats) -> Floats:
    """Return the largest magnitude in each row of `values` (row, ...), counting NaN as 0."""
    peaks: Floats = np.abs(np.nan_to_num(values)).reshape(len(values), -1).max(axis=1)
    return peaks


def draw_bar_rows(
    axes: Axes, values: Floats, columns: Array, colors: Sequence[str], bounds: Floats | None = None
) -> None:
    """Draw one bar chart per row, each scaled to its peak.

    Parameters
    ----------
    axes
        Where to draw.
    values
        Shape (row, column).
    columns
        The column labels.
    colors
        One colour per row.
    bounds
        The ends of a whisker on each bar, shape (2, row, column).
    """
    extremes = values[:, None] if bounds is None else np.stack([values, *bounds], axis=1)
    scale = partial(scale_to_rows, peak=compute_row_peaks(extremes), signed=extremes.min() < 0)
    zeros = scale(np.zeros(len(values))).tolist()
    bars = [
        [(x - 0.4, zeros[row]), (x - 0.4, top), (x + 0.4, top), (x + 0.4, zeros[row])]
        for (row, x), top in np.ndenumerate(scale(values))
    ]
    if bounds is not None:
        positions = np.tile(np.arange(len(columns)), len(values))
        lower, upper = (scale(bound).ravel() for bound in bounds)
        axes.vlines(positions, lower, upper, "black", linewidth=1)
    face_colors = np.repeat(colors, len(columns)).tolist()
    axes.add_collection(PolyCollection(list(np.array(bars)), facecolors=face_colors, linewidths=0))
    label_columns(axes, columns)


def compute_cell_positions(column_count: int, sample_count: int) -> Floats:
    """Return x coordinates for one trace per column, of shape (`column_count`, `sample_count`)."""
    return np.arange(column_count)[:, None] + np.linspace(-0.45, 0.45, sample_count)


def draw_trace_cells(
    axes: Axes, values: Floats, peak: Floats, colors: Sequence[str], *, signed: bool = False
) -> LineCollection:
    """Draw one time course per cell.

    Parameters
    ----------
    axes
        Where to draw.
    values
        Shape (row, column, time).
    peak
        The value that fills each row, shape (row,).
    colors
        One colour per row.
    signed
        As in `scale_to_rows`.
    """
    if values.shape[2] == 1:  # One value per trial becomes a level line.
        values = values.repeat(2, axis=2)
    values = values[
        :, :, :: 1 + values.shape[2] // max(100, _MAX_POINTS_PER_ROW // values.shape[1])
    ]
    x = np.broadcast_to(compute_cell_positions(*values.shape[1:]), values.shape)
    traces = np.stack([x, scale_to_rows(values, peak, signed=signed)], axis=-1).reshape(
        -1, values.shape[2], 2
    )
    lines = LineCollection(
        list(traces), colors=np.repeat(colors, values.shape[1]).tolist(), linewidths=1.1
    )
    axes.add_collection(lines)
    return lines
