"""The figure of prepared envelopes."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D

from kineme.report.synergies.small_multiples import (
    compute_row_peaks,
    draw_trace_cells,
    get_color,
    label_columns,
    label_rows,
)
from kineme.synergies.preparing.pipeline import Prepared

# Limits that keep the figure legible.
_MAX_COLUMNS = 16
_MAX_TRIALS_PER_COLUMN = 20


def plot_prepared(prepared: Prepared) -> Figure:
    """Plot the trials of `prepared`: a row per muscle, and a column per subject and condition."""
    people = prepared.people
    muscles = list(dict.fromkeys(name for emg in people.values() for name in emg["muscle"].values))
    columns = {}
    for subject, emg in people.items():
        values, conditions = emg.reindex(muscle=muscles).values, emg["condition"].values
        unique_conditions = dict.fromkeys(conditions.tolist())
        for condition in unique_conditions:
            parts = [subject] * (len(people) > 1) + [condition] * (len(unique_conditions) > 1)
            columns[" ".join(parts)] = values[:, conditions == condition]
    labels = list(columns)[:_MAX_COLUMNS]
    peaks = np.max([compute_row_peaks(columns[label]) for label in labels], axis=0)

    figure = Figure(figsize=(min(9.6, 4.5 + 0.9 * len(labels)), 1.3 + 0.42 * len(muscles)))
    axes = figure.subplots()
    for column, label in enumerate(labels):
        trials = columns[label][:, :: 1 + (columns[label].shape[1] - 1) // _MAX_TRIALS_PER_COLUMN]
        for index in range(trials.shape[1]):
            lines = draw_trace_cells(axes, trials[:, [index]], peaks, [get_color(0)] * len(muscles))
            lines.set_transform(Affine2D().translate(column, 0) + axes.transData)
            lines.set_alpha(0.4 if trials.shape[1] > 1 else 1)
    label_rows(axes, muscles)
    label_columns(axes, labels)
    extent = f" (the first {len(labels)} of {len(columns)} columns)" * (len(columns) > len(labels))
    axes.set_xlabel(f"time within each {prepared.settings.epoch_name}{extent}")
    axes.set_ylabel("envelope (relative to each muscle's peak)")
    return figure
