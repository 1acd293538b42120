"""The demo's overview figure of recognition and synergies, which the README also shows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from kineme.io.files import write_atomically
from kineme.io.recordings import Events, RecordingKind, Video
from kineme.recognition.model import Prediction
from kineme.report.html import COLORS, use_figure_style
from kineme.synergies import SynergyFit

_TIME_COLORMAP = "plasma"
_DRAWN_CLIP_FRACTION = 0.5
"""Only the first half of a clip is drawn, because the return movement would cover it."""
_MIN_INTENSITY_CHANGE = 25
"""Gray levels by which a pixel must change between two frames to be colored."""


def write_demo_figure(
    path: Path,
    examples: Sequence[tuple[Video | Events, Prediction]],
    fit: SynergyFit,
    targets: xr.DataArray,
    predicted_envelopes: xr.DataArray,
) -> None:
    """Write a figure with classified clips above, and synergies with a predicted reach below.

    Parameters
    ----------
    path
        The output image. Its suffix selects the format.
    examples
        One recording per panel, with its prediction.
    fit
        A CP fit with one trial per target.
    targets
        The coordinates (condition, 2) of those targets.
    predicted_envelopes
        The envelopes (muscle, 1, time) at a new target.
    """
    with use_figure_style():
        figure = Figure(figsize=(10, 4.6))
        grid = figure.add_gridspec(2, height_ratios=(2.05, 2.5), hspace=0.05)
        upper, lower = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])

        _add_heading(
            upper, "Recognition: the labels given to a new, simulated person. Colour is time."
        )
        clip_panels = upper.subplots(1, len(examples))
        for axes, (recording, prediction) in zip(clip_panels, examples, strict=True):
            _draw_recording(axes, recording)
            axes.set_xlabel(str(prediction.label).replace("_", " "), fontsize=10)

        _add_heading(lower, "Synergies: simulated reaching EMG, split into modules and recombined.")
        spatial_axes, temporal_axes, gain_axes, envelope_axes = lower.subplots(
            1, 4, width_ratios=(0.9, 1, 1, 1)
        )
        _draw_modules(spatial_axes, temporal_axes, fit)
        _draw_gains(gain_axes, fit, targets)
        _draw_envelopes(envelope_axes, predicted_envelopes)
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=150)


def _add_heading(subfigure: SubFigure, text: str) -> None:
    subfigure.suptitle(text, x=0.005, ha="left", fontsize=11, fontweight="bold")


def _draw_recording(axes: Axes, recording: Video | Events) -> None:
    """Draw the central square of `recording`, with its motion colored by time."""
    width, height = recording.size
    if isinstance(recording, Video):
        frames = recording.frames[: round(_DRAWN_CLIP_FRACTION * len(recording.frames))]
        has_changed = np.abs(np.diff(frames.astype(int), axis=0)) > _MIN_INTENSITY_CHANGE
        first_change = np.ma.masked_where(~has_changed.any(axis=0), has_changed.argmax(axis=0))
        extent = (0, width, height, 0)
        axes.imshow(frames[-1], "gray", vmin=0, vmax=210, extent=extent, interpolation="bicubic")
        axes.imshow(first_change, _TIME_COLORMAP, alpha=0.6, extent=extent, interpolation="bicubic")
        kind, text_color = RecordingKind.VIDEO, "black"
    else:
        events = recording.select_interval(0, _DRAWN_CLIP_FRACTION * recording.duration_s)
        axes.scatter(events.x, events.y, 1.0, events.t_us, cmap=_TIME_COLORMAP, alpha=0.4, lw=0)
        axes.set_facecolor("#14141e")
        kind, text_color = RecordingKind.EVENTS, "white"
    axes.text(0.04, 0.04, kind.value, color=text_color, transform=axes.transAxes)
    left = (width - height) / 2
    axes.set(xlim=(left, left + height), ylim=(height, 0), xticks=[], yticks=[], aspect="equal")
    axes.spines[:].set_visible(False)


def _draw_modules(spatial_axes: Axes, temporal_axes: Axes, fit: SynergyFit) -> None:
    """Draw the muscle weights as stacked bars, and the temporal activations as curves."""
    weights, activations = np.asarray(fit.spatial), np.asarray(fit.temporal)
    muscles = [muscle.replace("_", " ") for muscle in fit.labels.muscles]
    times_s = fit.labels.time
    bar_offsets = weights.cumsum(axis=0) - weights
    for index, color in enumerate(COLORS[: len(weights)]):
        spatial_axes.barh(muscles, weights[index], left=bar_offsets[index], color=color)
        temporal_axes.fill_between(times_s, activations[index], color=color, alpha=0.25, lw=0)
        temporal_axes.plot(times_s, activations[index], color=color)
    spatial_axes.set(title="which muscles", xticks=[], xlabel="weight")
    spatial_axes.set_ylim(len(muscles) - 0.4, -0.6)
    spatial_axes.tick_params(labelsize=7, length=0)
    temporal_axes.set(title="when", xlabel="time (s)", yticks=[], ylim=(0, None))


def _draw_gains(axes: Axes, fit: SynergyFit, targets: xr.DataArray) -> None:
    """Draw a small bar chart of the modules' gains at each target's position."""
    gains = fit.coefficients.values / fit.coefficients.values.max()
    bar_offsets = np.linspace(-0.24, 0.24, gains.shape[1])
    for (x, y), target_gains in zip(targets.values, gains, strict=True):
        baseline, colors = y - 0.3, COLORS[: len(target_gains)]
        axes.bar(x + bar_offsets, 0.6 * target_gains, width=0.15, bottom=baseline, color=colors)
        axes.hlines(baseline, x - 0.36, x + 0.36, "grey", linewidth=0.8)
    axes.set(title="how much, by target", xlabel="target position", xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def _draw_envelopes(axes: Axes, envelopes: xr.DataArray) -> None:
    """Draw the first trial of `envelopes` (muscle, trial, time), with one muscle per row."""
    normalized = envelopes.values[:, 0] / envelopes.values.max()
    for row, envelope in enumerate(normalized):
        axes.fill_between(envelopes["time"], -row, 2 * envelope - row, fc="#dddddd", ec="#333333")
    axes.set(title="a reach never recorded", xlabel="time (s)", ylabel="muscles", yticks=[])
