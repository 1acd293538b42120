"""Figures of envelopes: recorded beside estimated, and predicted at new targets."""

import math
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kineme.report.html import use_figure_style
from kineme.report.synergies import small_multiples
from kineme.report.synergies.figure_output import write_figure
from kineme.synergies import Prediction

_MAX_CONDITIONS = 16  # Keeps the columns readable at the width of the report.


def plot_envelope_comparison(recorded: xr.DataArray, estimate: xr.DataArray, name: str) -> Figure:
    """Plot a row per muscle and a column per condition, with one scale per muscle.

    Parameters
    ----------
    recorded, estimate
        Envelopes of shape (muscle, trial, time), with one trial per condition.
    name
        The legend entry of `estimate`.
    """
    condition_slice = slice(None, None, 1 + (recorded.sizes["trial"] - 1) // _MAX_CONDITIONS)
    recorded, estimate = recorded[:, condition_slice], estimate[:, condition_slice]
    figure = Figure(figsize=(min(9.6, 6 + recorded.sizes["trial"]), 1.3 + 0.42 * len(recorded)))
    axes = figure.subplots()
    peaks = np.maximum(
        small_multiples.compute_row_peaks(recorded.values),
        small_multiples.compute_row_peaks(estimate.values),
    )
    signed = bool(recorded.min() < 0)
    for label, emg, color in (
        ("recorded", recorded, "#333333"),
        (name, estimate, small_multiples.get_color(1)),
    ):
        small_multiples.draw_trace_cells(
            axes, emg.values, peaks, [color] * len(emg), signed=signed
        ).set_label(label)
    small_multiples.label_rows(axes, recorded["muscle"].values)
    small_multiples.label_columns(axes, recorded["condition"].values)
    axes.set(
        xlabel="condition (time runs within each column)", ylabel="channel (scaled to its peak)"
    )
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def write_prediction_figure(path: Path, prediction: Prediction) -> None:
    """Write a figure of each muscle's envelope and band, beside a map of the targets.

    Parameters
    ----------
    path
        The output file, whose suffix selects the format.
    prediction
        The prediction to plot.
    """
    with use_figure_style():
        write_figure(path, plot_prediction(prediction), dpi=130)


def plot_prediction(prediction: Prediction) -> Figure:
    """Plot each muscle's envelope and band in `prediction`, beside a map of the targets."""
    muscle_count = len(prediction.envelopes)
    column_count = min(4, muscle_count)
    row_count = math.ceil(muscle_count / column_count)
    figure = Figure(figsize=(11, max(3.2, 0.8 + 1.4 * row_count)))
    halves = figure.add_gridspec(1, 2, width_ratios=[3.2, 1])
    left, right = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    panels = left.subplots(row_count, column_count, squeeze=False).ravel()
    for muscle, axes in enumerate(panels[:muscle_count]):
        _draw_prediction_band(axes, prediction, muscle)
    for axes in panels[muscle_count:]:
        axes.remove()
    left.supxlabel("time", fontsize=9)
    left.supylabel("amplitude", fontsize=9)
    _draw_target_map(right.subplots(), prediction)
    figure.suptitle(
        f"Predicted envelopes with a 90% band (method: {prediction.method}; "
        f"R² {prediction.held_out_r2:.2f} on recorded targets left out)"
    )
    return figure


def _draw_prediction_band(axes: Axes, prediction: Prediction, muscle: int) -> None:
    """Draw the envelopes and bands of the muscle at index `muscle`, dashed where extrapolated."""
    time = prediction.envelopes["time"].values
    for target, values in enumerate(prediction.envelopes.values[muscle]):
        low, high = prediction.lower.values[muscle, target], prediction.upper.values[muscle, target]
        axes.fill_between(
            time, low, high, color=small_multiples.get_color(target), alpha=0.2, linewidth=0
        )
        style = "--" if prediction.extrapolates[target] else "-"
        axes.plot(time, values, style, color=small_multiples.get_color(target))
        if len(time) == 1:
            axes.vlines([target], low, high, small_multiples.get_color(target), alpha=0.4)
            axes.plot(target, values, "o", color=small_multiples.get_color(target))
            axes.set_xticks([])
    axes.set_ylim(bottom=min(0, float(prediction.lower[muscle].min())))
    axes.set_title(
        small_multiples.shorten_labels(prediction.envelopes["muscle"].values)[muscle], fontsize=9
    )
    axes.tick_params(labelsize=7)


def _draw_target_map(axes: Axes, prediction: Prediction) -> None:
    """Draw the first two coordinates of the recorded and the new targets."""
    known, new = (
        np.pad(targets.values, ((0, 0), (0, 1)))[:, :2]
        for targets in (prediction.targets, prediction.at)
    )
    axes.plot(*known.T, "o", color="#888888", label="recorded")
    for target, name in enumerate(prediction.at["condition"].values):
        label = f" {name}\n extrapolated" if prediction.extrapolates[target] else f" {name}"
        axes.plot(
            *new[target], "*", markersize=12, color=small_multiples.get_color(target), label=label
        )
    x, y, *_ = [*small_multiples.shorten_labels(prediction.at["coordinate"].values), ""]
    axes.set(xlabel=x, ylabel=y, box_aspect=1, anchor="N")
    axes.margins(0.15)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.22))
