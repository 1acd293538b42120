"""The output of `prepare`: the table of envelopes, the settings file and the quality page.

The page's traces are laid out here in pixels, and the template writes them as SVG. There are up
to three drawings per recording, and matplotlib would take longer than the preparation itself.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from kineme.arrays import Floats
from kineme.io.emg.signals import find_runs
from kineme.io.envelopes import write_subject_envelopes
from kineme.io.files import write_bytes
from kineme.io.replacement import replace_together
from kineme.parts import encode_fields
from kineme.report.html import shorten_label, write_page
from kineme.synergies.preparing.epochs import Epoch
from kineme.synergies.preparing.pipeline import Prepared
from kineme.synergies.preparing.recording import ProcessedRecording, SignalView

# Layout, to fit the page's column and its 12 px font.
_WIDTH_PX = 770
_ROW_HEIGHT_PX = 36
_CHARACTER_WIDTH_PX = 7
_LEVELS_PER_PX = 2
"""Heights are quantised to this many integer levels per pixel, which keeps the paths short."""
_SIGNAL_AMPLITUDE = 0.47
"""The peak of a signal above the middle of its row, in rows."""
_TRIAL_AMPLITUDE = 0.85
"""The peak of a trial above the bottom of its row, in rows."""

# Limits that keep a drawing legible and the page small.
_MAX_MARKED_EPOCHS = 60
_MAX_TRIALS_PER_CONDITION = 20
_MAX_CONDITIONS = 16
_MAX_TRIAL_POINTS = 200
_MAX_TICK_INTERVALS = 10


class OutputPaths(NamedTuple):
    """The files that `write_prepared` writes.

    Attributes
    ----------
    table
        The envelopes.
    page
        The quality page.
    settings
        The JSON record of the settings and of each recording.
    """

    table: Path
    page: Path
    settings: Path


def get_output_paths(table_path: Path) -> OutputPaths:
    """Return `table_path`, and the paths of the page and the settings file beside it."""
    return OutputPaths(
        table_path,
        table_path.with_suffix(".quality.html"),
        table_path.with_suffix(".settings.json"),
    )


def write_prepared(path: str | PathLike[str], prepared: Prepared) -> Path:
    """Write the envelopes, the settings file and the quality page, and return the page's path.

    Parameters
    ----------
    path
        The table of envelopes. The other two files go beside it. Existing files are replaced.
    prepared
        The result of `synergies.prepare`.
    """
    paths = get_output_paths(Path(path))
    recordings = [
        (recording, [_draw_signals(recording, view) for view in recording.views])
        for recording in prepared.takes
    ]
    subjects = {name: _draw_trials(envelopes) for name, envelopes in prepared.people.items()}
    settings_text = json.dumps(build_preparation_record(prepared), indent=2)
    with replace_together():
        write_subject_envelopes(paths.table, prepared.envelopes_by_subject)
        write_bytes(paths.settings, settings_text.encode())
        write_page(
            paths.page, "quality.html", prepared=prepared, recordings=recordings, subjects=subjects
        )
    return paths.page


def build_preparation_record(prepared: Prepared) -> dict[str, object]:
    """Return the content of the settings file for `prepared`. Released keys never change."""
    return {
        "kineme": version("kineme"),
        "preset": prepared.preset,
        "settings": encode_fields(prepared.settings),
        "methods": prepared.methods,
        "notes": prepared.notes,
        "recordings": [
            {
                "file": recording.entry.name,
                "subject": recording.entry.subject_key.subject,
                "session": recording.entry.subject_key.session,
                "side": recording.entry.subject_key.side,
                "condition": recording.entry.condition,
                "muscles": recording.muscles,
                "kept": [epoch.number for epoch in recording.valid_epochs],
                "findings": [encode_fields(issue) for issue in recording.findings],
                "notes": recording.notes,
                "left_out": recording.left_out,
            }
            for recording in prepared.takes
        ],
    }


@dataclass
class _Drawing:
    """The elements of one SVG with a row per channel. Horizontal positions are in pixels."""

    rows: list[tuple[str, bool]]
    """The name of each channel, and whether it has a quality issue."""
    paths: list[tuple[str, str, str]] = field(default_factory=list)
    """The CSS class, the transform and the path data of each trace."""
    vertical_lines: list[tuple[str, float]] = field(default_factory=list)
    """The CSS class and the position of each line."""
    shaded_spans: list[tuple[float, float]] = field(default_factory=list)
    """The left edge and the width of each span."""
    top_labels: list[tuple[float, object]] = field(default_factory=list)
    bottom_labels: list[tuple[float, object]] = field(default_factory=list)
    stagger_labels: bool = False
    """Whether `bottom_labels` alternate between two lines."""
    width: int = _WIDTH_PX
    row_height: int = _ROW_HEIGHT_PX

    def add_trace(
        self,
        css_class: str,
        baseline_row: float,
        span_px: Floats,
        heights: Floats,
        lower_heights: Floats | None = None,
    ) -> None:
        """Add a line through `heights`, or a band down to `lower_heights`, with gaps at NaN.

        Heights are in rows above `baseline_row`, evenly spaced from `span_px[0]` to `span_px[-1]`.
        """
        if len(heights) < 2:
            return
        commands = []
        for start, stop in zip(*find_runs(np.isfinite(heights)), strict=True):
            first_level, moves = _encode_relative_moves(heights[start:stop], " 1")
            commands.append(f"M{start} {first_level}l0 0{moves}")
            if lower_heights is not None:
                first_level, moves = _encode_relative_moves(lower_heights[start:stop][::-1], "-1")
                commands.append(f"V{first_level}l0 0{moves}z")
        x_scale = (span_px[-1] - span_px[0]) / (len(heights) - 1)
        origin = f"{span_px[0]:.1f} {baseline_row * _ROW_HEIGHT_PX:.1f}"
        transform = f"matrix({x_scale:.6g} 0 0 {-1 / _LEVELS_PER_PX} {origin})"
        self.paths.append((css_class, transform, "".join(commands)))


def _draw_signals(recording: ProcessedRecording, view: SignalView) -> _Drawing:
    """Draw raw EMG under its envelopes, each scaled to its own peak, with the epochs marked."""
    flagged_names = {issue.item for issue in recording.findings}
    drawing = _Drawing(
        [(shorten_label(trace.name), trace.name in flagged_names) for trace in view.raw_traces]
    )
    times_s = np.concatenate([trace.time_s for trace in view.raw_traces])
    span_s = times_s.min(), times_s.max()
    for row, (raw, envelope) in enumerate(zip(view.raw_traces, view.envelope_traces, strict=True)):
        upper, lower = raw.scale_to_height(_SIGNAL_AMPLITUDE)
        drawing.add_trace("raw", row + 0.5, _convert_to_px(raw.time_s, span_s), upper, lower)
        upper, _ = envelope.scale_to_height(_SIGNAL_AMPLITUDE)
        drawing.add_trace("envelope", row + 0.5, _convert_to_px(envelope.time_s, span_s), upper)
    _mark_epochs(drawing, recording.epochs, span_s)
    ticks_s = _compute_ticks(*span_s)
    drawing.bottom_labels = [
        (x, f"{tick_s:.10g} s")
        for x, tick_s in zip(_convert_to_px(ticks_s, span_s), ticks_s, strict=True)
    ]
    return drawing


def _mark_epochs(drawing: _Drawing, epochs: Sequence[Epoch], span_s: tuple[float, float]) -> None:
    """Shade the dropped epochs in `span_s`. Add boundaries and numbers, unless too crowded."""
    visible_epochs = [
        epoch
        for epoch in epochs
        if np.nanmax(epoch.boundaries_s) > span_s[0] and np.nanmin(epoch.boundaries_s) < span_s[1]
    ]
    for epoch in visible_epochs:
        positions = _convert_to_px(np.array(epoch.boundaries_s), span_s).round(1)
        left, right = float(np.nanmin(positions)), float(np.nanmax(positions))
        if epoch.drop_reason:
            drawing.shaded_spans.append((left, right - left))
        if len(visible_epochs) > _MAX_MARKED_EPOCHS:
            continue
        for index, x in enumerate(positions):
            if 0 < x < _WIDTH_PX:
                is_edge = index in (0, len(positions) - 1)
                drawing.vertical_lines.append(("edge" if is_edge else "phase", x))
        drawing.top_labels.append(((left + right) / 2, epoch.number))


def _draw_trials(envelopes: xr.DataArray) -> _Drawing:
    """Draw a row per muscle and a column per condition, with the trials superimposed."""
    trial_conditions = envelopes["condition"].values
    conditions = list(dict.fromkeys(trial_conditions.tolist()))[:_MAX_CONDITIONS]
    drawing = _Drawing([(shorten_label(name), False) for name in envelopes["muscle"].values])
    column_width_px = _WIDTH_PX / max(2, len(conditions))
    peaks = np.nan_to_num(np.fmax.reduce(envelopes.values, axis=(1, 2), keepdims=True))
    time_stride = math.ceil(envelopes.sizes["time"] / _MAX_TRIAL_POINTS)
    heights = (
        _TRIAL_AMPLITUDE * envelopes.values[..., ::time_stride] / np.where(peaks > 0, peaks, 1)
    )
    max_label_length = int(2 * column_width_px / _CHARACTER_WIDTH_PX)  # When staggered.
    for column, condition in enumerate(conditions):
        trial_indices = np.flatnonzero(trial_conditions == condition)
        trial_indices = trial_indices[:: math.ceil(len(trial_indices) / _MAX_TRIALS_PER_CONDITION)]
        css_class = "trial" if len(trial_indices) > 1 else "envelope"
        span_px = column_width_px * (column + np.array([0.05, 0.95]))
        for row, muscle_heights in enumerate(heights):
            for trial_index in trial_indices:
                drawing.add_trace(css_class, row + 1, span_px, muscle_heights[trial_index])
        drawing.bottom_labels.append((span_px.mean(), shorten_label(condition, max_label_length)))
    drawing.stagger_labels = max(map(len, conditions)) * _CHARACTER_WIDTH_PX > column_width_px
    return drawing


def _convert_to_px(times_s: Floats, span_s: tuple[float, float]) -> Floats:
    """Map `span_s` to the width of a drawing, clamping times outside it."""
    return np.interp(times_s, span_s, (0, _WIDTH_PX))


def _encode_relative_moves(heights: Floats, x_step: str) -> tuple[int, str]:
    """Return the first quantised height, and SVG relative coordinates through the others."""
    levels = np.rint(heights * _ROW_HEIGHT_PX * _LEVELS_PER_PX).astype(np.int64)
    template = f"{x_step}%+d" * (len(levels) - 1)  # One format call is faster than a join.
    return int(levels[0]), template % tuple(np.diff(levels).tolist())


def _compute_ticks(start: float, stop: float) -> Floats:
    """Return the multiples in a range of a step of 1, 2 or 5 times a power of ten.

    >>> _compute_ticks(0.3, 12.4)
    array([ 2.,  4.,  6.,  8., 10., 12.])
    """
    magnitude = 10.0 ** math.floor(math.log10((stop - start) / _MAX_TICK_INTERVALS))
    steps = (factor * magnitude for factor in (1, 2, 5, 10))
    step = next(step for step in steps if (stop - start) / step <= _MAX_TICK_INTERVALS)
    return step * np.arange(math.ceil(start / step), math.floor(stop / step) + 1)
