"""Figures of the modules and coefficients of one fit (figures 2 and 3 of the paper)."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kineme.arrays import Array, Floats
from kineme.report.synergies import small_multiples
from kineme.synergies import (
    MODELS,
    RecruitmentFit,
    SynergyFit,
)

_MAX_MAP_COLUMNS = 8  # Keeps the maps readable at the width of the report.
_TIME_TICK_COUNT = 6


def plot_modules(fit: SynergyFit) -> Figure:
    """Plot the modules of `fit` beside its mean coefficients per condition."""
    if fit.decomposition.spatiotemporal is not None:
        return _plot_time_varying_modules(fit, fit.decomposition.spatiotemporal)
    spatial, temporal = fit.decomposition.spatial, fit.decomposition.temporal
    bounds = {} if fit.intervals is None else fit.intervals.bounds
    counts = [len(modules) for modules in (spatial, temporal) if modules is not None]
    height = 0.55 * max(counts) if spatial is not None else 0.17 * len(fit.labels.muscles)
    figure = Figure(figsize=(9.6, 2 + max(height, 0.4 * max(counts))))
    if len(fit.labels.time) == 1:
        temporal = None
    widths = [{"cp": 1, "space-by-time": 1.8}.get(fit.model, 2.4)]  # The coefficient panel.
    if spatial is not None:
        widths.insert(0, 1.2)
    if temporal is not None:
        widths.append(1)
    panels = list(figure.subplots(1, len(widths), width_ratios=widths))
    if spatial is not None:
        axes = panels.pop(0)
        colors = _label_module_rows(axes, len(spatial))
        small_multiples.draw_bar_rows(
            axes, spatial, fit.labels.muscles, colors, bounds.get("spatial")
        )
        axes.set(title="Spatial modules", xlabel="channel", ylabel="module (weight)")
    if temporal is not None:
        axes, time = panels.pop(), fit.labels.time
        _draw_waveform_rows(
            axes, time, temporal, _label_module_rows(axes, len(temporal)), bounds.get("temporal")
        )
        axes.set(title="Temporal modules", xlabel="time", ylabel="module (activation)")
    _draw_coefficients(panels[0], fit)
    return figure


def _draw_waveform_rows(
    axes: Axes,
    time: Array,
    waveforms: Floats,
    colors: Sequence[str],
    bounds: Floats | None,
    *,
    has_common_scale: bool = False,
) -> None:
    """Draw `waveforms` (row, time) as filled curves, and any `bounds` (2, row, time) as lines."""
    peaks = small_multiples.compute_row_peaks(waveforms if bounds is None else bounds.max(axis=0))
    scale = partial(small_multiples.scale_to_rows, peak=peaks.max() if has_common_scale else peaks)
    for row, (trace, color) in enumerate(zip(scale(waveforms), colors, strict=True)):
        axes.fill_between(time, -row, trace, color=color, alpha=0.8, linewidth=0)
    for bound in () if bounds is None else bounds:
        axes.plot(time, scale(bound).T, color="black", linewidth=0.5)
    axes.margins(x=0)


def _plot_time_varying_modules(fit: SynergyFit, modules: Floats) -> Figure:
    """Plot a column of waveforms per module, above the amplitudes and delays of the trials."""
    module_count, muscle_count, lag_count = modules.shape
    heights = [0.9 + 0.24 * muscle_count, 1.3 + 0.45 * module_count]
    figure = Figure(figsize=(9.6, sum(heights)))
    top, bottom = figure.subfigures(2, 1, height_ratios=heights, squeeze=False)[:, 0]
    bounds = None if fit.intervals is None else fit.intervals.bounds["spatiotemporal"]
    for index, axes in enumerate(top.subplots(1, module_count, sharey=True, squeeze=False)[0]):
        colors = [small_multiples.get_color(index)] * muscle_count
        module_bounds = None if bounds is None else bounds[:, index]
        _draw_waveform_rows(
            axes, np.arange(lag_count), modules[index], colors, module_bounds, has_common_scale=True
        )
        small_multiples.label_rows(axes, fit.labels.muscles)
        axes.set(title=f"Module {index + 1}", ylabel="" if index else "channel (activation)")
    top.supxlabel("samples from the module's onset", fontsize=9)

    amplitude_axes, delay_axes = bottom.subplots(1, 2)
    _draw_coefficients(amplitude_axes, fit)
    conditions, delays = fit.labels.get_unique_conditions(), fit.decomposition.delays
    assert delays is not None
    columns = np.array([conditions.index(name) for name in fit.labels.conditions.tolist()])
    for index, offset in enumerate(np.linspace(-0.4, 0.4, module_count + 2)[1:-1]):
        color = small_multiples.get_color(index)
        delay_axes.plot(columns + offset, delays[:, index], ".", color=color, markersize=4)
    small_multiples.label_columns(delay_axes, conditions)
    delay_axes.set(title="Delays of the trials", xlabel="condition", ylabel="onset (samples)")
    return figure


def plot_gains(recruitment: RecruitmentFit, targets: xr.DataArray) -> Figure:
    """Plot the observed and the fitted gain of each CP module at every target.

    Parameters
    ----------
    recruitment
        A recruitment model of a CP fit.
    targets
        Shape (condition, coordinate). Two coordinates give maps, any other number bar charts.
    """
    observed, fitted = recruitment.observed.T, recruitment.fitted.T
    if targets.shape[1] != 2:
        return _plot_gains_by_condition(observed, fitted, targets)
    x, y = targets.values.T
    x_name, y_name = small_multiples.shorten_labels(targets["coordinate"].values)
    column_count = min(len(observed), _MAX_MAP_COLUMNS)
    row_count = math.ceil(len(observed) / column_count)
    figure = Figure(figsize=(min(9.6, 1.9 * column_count + 0.5), 3.3 * row_count))
    grid = figure.add_gridspec(2 * row_count, column_count)
    for module, peak in enumerate(small_multiples.compute_row_peaks(observed)):
        for row, (name, gains) in enumerate({"observed": observed, "fitted": fitted}.items()):
            axes = figure.add_subplot(
                grid[2 * (module // column_count) + row, module % column_count]
            )
            areas = 12000 / column_count / len(targets) * gains[module] / (peak or 1)
            axes.scatter(x, y, s=areas, color=small_multiples.get_color(module), alpha=0.8, lw=0)
            axes.scatter(x, y, s=3, color="black")
            axes.margins(0.22)
            axes.set(xticks=[], yticks=[], title=f"{module + 1}, {name}")
            if module % column_count == 0:
                axes.set(xlabel=x_name, ylabel=y_name)
    return figure


def _plot_gains_by_condition(observed: Floats, fitted: Floats, targets: xr.DataArray) -> Figure:
    """Plot `observed` as bars and `fitted` as dots; both have the shape (module, condition)."""
    figure = Figure(figsize=(7, 1.2 + 0.55 * len(observed)))
    axes = figure.subplots()
    small_multiples.draw_bar_rows(
        axes, observed, targets["condition"].values, _label_module_rows(axes, len(observed))
    )
    axes.plot(
        small_multiples.scale_to_rows(fitted, small_multiples.compute_row_peaks(observed)).T, "k."
    )
    axes.set(title="Observed (bars) and fitted (dots)", xlabel="condition", ylabel="module (gain)")
    return figure


def _label_module_rows(axes: Axes, module_count: int) -> list[str]:
    """Number the rows from 1, and return their colours."""
    small_multiples.label_rows(axes, range(1, module_count + 1))
    return [small_multiples.get_color(module) for module in range(module_count)]


def _draw_coefficients(axes: Axes, fit: SynergyFit) -> None:
    """Draw the mean coefficients per condition, in the form that suits the model."""
    conditions = np.array(fit.labels.get_unique_conditions())
    means = fit.labels.compute_condition_means(fit.decomposition.coefficients)
    axes.set_xlabel("condition")
    if len(fit.labels.time) == 1:  # The temporal dimension, if there is one, has length 1.
        means = means.reshape(len(means), -1)
    if means.ndim == 2:
        small_multiples.draw_bar_rows(
            axes, means.T, conditions, _label_module_rows(axes, means.shape[1])
        )
        axes.set(title="Gains", ylabel="module (gain)")
    elif MODELS[fit.model].coefficient_dims[-1] == "time":
        traces = means.swapaxes(0, 1)
        small_multiples.draw_trace_cells(
            axes,
            traces,
            small_multiples.compute_row_peaks(traces),
            _label_module_rows(axes, len(traces)),
        )
        small_multiples.label_columns(axes, conditions)
        axes.set(title="Activations over time", ylabel="module (activation)")
        if len(conditions) == 1:  # One recording has room for a time axis.
            time = fit.labels.time
            indices = np.linspace(0, len(time) - 1, _TIME_TICK_COUNT).round().astype(int)
            positions = small_multiples.compute_cell_positions(1, len(time))[0]
            axes.set_xticks(positions[indices], [f"{time[index]:.4g}" for index in indices])
            axes.set(xlabel="time", xlim=positions[[0, -1]])
    else:
        axes.set_ylabel("channel" if fit.model == "temporal" else "spatial module")
        module_numbers = range(1, means.shape[1] + 1)
        _draw_coefficient_tiles(
            axes,
            means,
            fit.labels.muscles if fit.model == "temporal" else module_numbers,
            conditions,
        )


def _draw_coefficient_tiles(
    axes: Axes, means: Floats, names: Sequence[object] | Array, conditions: Array
) -> None:
    """Draw `means` (condition, row, temporal module) as one greyscale tile per module."""
    column_count, row_count, tile_count = means.shape
    image = means.transpose(1, 2, 0).reshape(row_count, -1)
    axes.imshow(image, "Greys", vmin=0, aspect="auto", interpolation="none")
    axes.vlines(
        np.arange(1, tile_count) * column_count - 0.5,
        -0.5,
        row_count - 0.5,
        color=small_multiples.get_color(0),
    )
    axes.set_yticks(range(row_count), small_multiples.shorten_labels(names), fontsize=8)
    small_multiples.label_columns(axes, np.tile(conditions, tile_count))
    axes.set_xlim(-0.5, column_count * tile_count - 0.5)
    top_axis = axes.secondary_xaxis("top")
    top_axis.set_ticks(
        (np.arange(tile_count) + 0.5) * column_count - 0.5,
        small_multiples.shorten_labels(range(1, tile_count + 1)),
    )
    top_axis.set_xlabel("Coefficients of each temporal module", fontsize="large")
