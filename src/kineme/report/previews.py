"""PNG previews that show how a video, event, keypoint or EMG file was interpreted."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from kineme.io.emg.signals import (
    Emg,
    Event,
    MinMaxTrace,
    compute_min_max_trace,
    find_runs,
    is_valid_rate,
)
from kineme.io.files import write_atomically
from kineme.io.inspection import Thumbnails
from kineme.report.html import COLORS, shorten_label, use_figure_style

# Layout choices.
_DPI = 110
_THUMBNAILS_PER_ROW = 4
_THUMBNAIL_WIDTH_INCHES = 2.6
_MAX_CHANNELS = 64
_MAX_EVENT_LABELS = 40
# Peak amplitude of a trace, in rows. Below 0.5, so that neighboring traces do not touch.
_TRACE_AMPLITUDE = 0.47


def write_clip_preview(thumbnails: Thumbnails, title: str, output_path: Path) -> None:
    """Write a grid of thumbnails, with axes in source pixels, the coordinates of a `Box`.

    Parameters
    ----------
    thumbnails
        The images to show.
    title
        Start of the figure title, usually the file name.
    output_path
        The PNG file to write or replace.
    """
    width, height = thumbnails.size or thumbnails.images[0].shape[1::-1]
    row_count = math.ceil(len(thumbnails.images) / _THUMBNAILS_PER_ROW)
    aspect_ratio = min(2.0, max(0.3, height / width))
    row_height_inches = _THUMBNAIL_WIDTH_INCHES * aspect_ratio + 0.3
    figure_size = (
        _THUMBNAILS_PER_ROW * _THUMBNAIL_WIDTH_INCHES + 0.5,
        row_count * row_height_inches + 0.6,
    )
    with use_figure_style(), write_atomically(output_path) as temporary_path:
        figure = Figure(figsize=figure_size)
        panels = zip(thumbnails.images, thumbnails.times_s, strict=True)
        for index, (image, time_s) in enumerate(panels):
            axes = figure.add_subplot(row_count, _THUMBNAILS_PER_ROW, index + 1)
            axes.imshow(image, cmap="gray", vmin=0, vmax=255, extent=(0, width, height, 0))
            axes.set_title(f"{time_s:.3g} s" if time_s < 100 else f"{time_s:.0f} s")
            axes.label_outer()
            if thumbnails.size is None:
                axes.set_axis_off()
        figure.suptitle(f"{title}: {width}x{height}" if thumbnails.size else title)
        figure.savefig(temporary_path, format="png", dpi=_DPI)


def write_emg_preview(emg: Emg, title: str, output_path: Path) -> None:
    """Write a plot of the first 64 EMG channels, one per row, with the recording's events.

    Parameters
    ----------
    emg
        The recording. If its rate is unknown, the x axis counts samples.
    title
        Start of the figure title, usually the file name.
    output_path
        The PNG file to write or replace.
    """
    channels = emg.channels[:_MAX_CHANNELS]
    total_count = len(emg.channels) + len(emg.other_channels)
    with use_figure_style(), write_atomically(output_path) as temporary_path:
        figure = Figure(figsize=(9.6, 1.2 + 0.36 * len(channels)))
        axes = figure.subplots()
        _draw_traces(axes, [compute_min_max_trace(channel) for channel in channels])
        axes.set_xlabel("time (s)" if is_valid_rate(channels[0].rate_hz) else "sample")
        _draw_events(axes, emg.events)
        figure.suptitle(
            f"{title}: {len(channels)} of {total_count} channels, each scaled to its peak"
        )
        figure.savefig(temporary_path, format="png", dpi=_DPI)


def _draw_traces(axes: Axes, traces: Sequence[MinMaxTrace]) -> None:
    """Draw trace n as a filled band centered on y = -n, with gaps where data are missing."""
    polygons = []
    for row_index, trace in enumerate(traces):
        upper, lower = trace.scale_to_height(_TRACE_AMPLITUDE)
        for run in map(slice, *find_runs(np.isfinite(trace.max_values))):
            x = np.concatenate([trace.time_s[run], trace.time_s[run][::-1]])
            y = np.concatenate([upper[run], lower[run][::-1]]) - row_index
            polygons.append(np.column_stack([x, y]))
    axes.add_collection(PolyCollection(polygons, color="#444444", linewidths=0.4))
    axes.autoscale(axis="x", tight=True)
    axes.set_ylim(0.4 - len(traces), 0.6)
    axes.set_yticks(-np.arange(len(traces)), [shorten_label(trace.name, 28) for trace in traces])
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def _draw_events(axes: Axes, events: Sequence[Event]) -> None:
    """Draw a vertical line per event within the x limits, with labels if there are few."""
    start_s, end_s = axes.get_xlim()
    visible_events = [event for event in events if start_s <= event.time_s <= end_s]
    times_s = [event.time_s for event in visible_events]
    axes.vlines(times_s, *axes.get_ylim(), color=COLORS[1], linewidth=0.8)
    if 0 < len(visible_events) <= _MAX_EVENT_LABELS:
        labels = [
            shorten_label(f"{event.context} {event.label}".strip()) for event in visible_events
        ]
        axes.secondary_xaxis("top").set_ticks(times_s, labels, rotation=90, fontsize=7)
