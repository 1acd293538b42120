"""EMG as a text table: the generic header, and the conversion of columns to channels.

Every text format is read by `read_channels`. A format contributes only an `ExportHeader`, and
`kineme.io.emg.vendors` lists the formats.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.io.column_names import find_standard_name, is_unit, is_units_row, split_unit
from kineme.io.emg.signals import (
    MAX_CHANNELS,
    MAX_FILE_BYTES,
    VOLTS_PER_UNIT,
    Channel,
    Emg,
    Event,
    is_valid_rate,
)
from kineme.io.emg.time_base import (
    TimeBase,
    estimate_time_base,
    get_rate_error,
    is_time_column,
    parse_time_unit,
)
from kineme.io.numeric_parser import ParsedColumns, parse_cells, parse_columns
from kineme.io.table_buffer import open_table_buffer
from kineme.io.table_layout import (
    THOUSANDS_REMEDY,
    TableLayout,
    find_ambiguous_columns,
    find_numeric_rows,
)

_UNITS_IN_UNIT_ROW = (*VOLTS_PER_UNIT, "-", "s", "ms", "a.u.")
_MAX_CAMERA_COLUMNS = 6
_MAX_ROWS_PER_FILE = 10
"""The mean number of rows in which a manifest may list one file."""
_MIN_UNNAMED_TIME_ROWS = 11
"""An unnamed first column is time if it increases over at least this many rows."""
_MAX_REMARK_NUMBER_FRACTION = 0.05
"""A heuristic limit on the rows in which a column of remarks holds a plain number."""
_TIME_PROBE_ROWS = 100
_RATE_TOLERANCE = 0.05
"""The relative difference allowed between a channel's declared rate and its time column's."""


@dataclass(frozen=True)
class ColumnSpec:
    """What a header declares about one column.

    Parameters
    ----------
    name, unit, device
        As in `Channel`.
    rate_hz
        The sampling rate, or NaN.
    sample_count
        The number of samples, or NaN.
    non_emg_reason
        As in `Channel`. Such a column is not used as time either.
    is_marker
        Whether the column holds the names of events, in the rows at which they occur.
    """

    name: str
    unit: str = ""
    rate_hz: float = math.nan
    device: str = ""
    sample_count: float = math.nan
    non_emg_reason: str = ""
    is_marker: bool = False


@dataclass(frozen=True)
class ExportHeader:
    """Everything that the lines above the data declare.

    Parameters
    ----------
    layout
        The location of the data rows.
    columns
        One specification per column, including time columns.
    events
        The events, in order of time.
    notes
        Messages for the user about how the header was read.
    has_other_tables
        Whether other tables may be to the right of the signals or below them.
    has_frame_counters
        Whether the first two columns count video frames from 1, and samples within a frame from 0.
    """

    layout: TableLayout
    columns: Sequence[ColumnSpec]
    events: tuple[Event, ...] = ()
    notes: tuple[str, ...] = ()
    has_other_tables: bool = False
    has_frame_counters: bool = False


def detect_emg_layout(path: Path) -> TableLayout:
    """Open the text file or workbook at `path`, and locate its rows of numbers."""
    layout = find_numeric_rows(open_table_buffer(path, MAX_FILE_BYTES))
    if layout is None:
        remedy = "Give EMG with one column per channel, or a manifest with a column `path`."
        raise InputError("holds no table of numbers", remedy, path)
    return layout


def contains_signals(layout: TableLayout) -> bool:
    """Return whether the table of `layout` is neither a manifest nor event-camera data."""
    names = {split_unit(title)[0].casefold() for row in layout.header_rows[-1:] for title in row}
    if "path" in names:
        return False
    for index, title in enumerate(layout.header_rows[-1] if layout.header_rows else ()):
        # A recording may repeat its own file name in every row.
        names_in_column = {get_cell(row, index) for row in layout.sample_rows}
        is_listing = _MAX_ROWS_PER_FILE * len(names_in_column) >= len(layout.sample_rows)
        if is_listing and find_standard_name(title, ["path"]):
            return False
    if "emg" in layout.preamble.casefold():
        return True
    columns = list(zip(*layout.sample_rows, strict=False))
    if len(columns) > _MAX_CAMERA_COLUMNS:
        return True
    # Camera events have integer coordinates and a polarity.
    integer_column_count, has_polarity = 0, False
    for cells in columns:
        values = parse_cells([cell for cell in cells if cell]).values
        if len(values) and ((values >= -1) & (values == np.floor(values))).all():
            integer_column_count += 1
            has_polarity |= bool(values.max() <= 1)
    return not ({"x", "y"} <= names or (has_polarity and integer_column_count >= 3))


def parse_column_titles(
    layout: TableLayout, rate_hz: float, sample_count: float
) -> list[ColumnSpec]:
    """Parse a generic header: an optional row of titles, and an optional row of units below it.

    Parameters
    ----------
    layout
        The location of the data rows.
    rate_hz, sample_count
        What the preamble declares for all columns, or NaN.
    """
    rows = layout.sample_rows
    column_count = max(index + 1 for row in rows for index, cell in enumerate(row) if cell)
    titles, units = _find_titles_and_units(layout, column_count)
    if not titles:
        first_column = parse_cells([row[0] for row in rows])
        values = first_column.values[first_column.is_number]
        is_increasing = len(values) >= _MIN_UNNAMED_TIME_ROWS and (np.diff(values) > 0).all()
        titles = ["time"] if is_increasing and column_count > 1 else []
        titles += [f"channel {index + 1}" for index in range(column_count - len(titles))]
    columns = []
    for index, title in enumerate(titles):
        name, unit = _parse_title(title)
        unit = unit or get_cell(units, index).strip("()[]")
        columns.append(ColumnSpec(name, unit, rate_hz, sample_count=sample_count))
    return columns


def get_cell(row: Sequence[str], index: int) -> str:
    """Return `row[index]`, or an empty string if the row is shorter."""
    return row[index] if index < len(row) else ""


def read_channels(header: ExportHeader, format_name: str) -> Emg:
    """Parse the data rows of a table, and convert its columns to channels.

    A channel uses the nearest time column on its left or, if there is none, the first one.

    Parameters
    ----------
    header
        What the lines above the data declare.
    format_name
        The value for `Emg.format`.
    """
    path, columns = header.layout.buffer.path, header.columns
    parsed = _parse_data_rows(header)
    first_index = 2 if header.has_frame_counters else 0
    signal_indices = [
        index for index in range(first_index, len(columns)) if not columns[index].is_marker
    ]
    time_indices = [
        index
        for index in signal_indices
        if is_time_column(columns[index].name, columns[index].unit)
        and not columns[index].non_emg_reason
        and np.isfinite(parsed.values[index, :_TIME_PROBE_ROWS]).any()
    ]
    notes = list(header.layout.buffer.notes)
    if len(time_indices) == 1 and _repeats_last_row(
        parsed.values[signal_indices, -3:], parsed.values[time_indices[0]]
    ):
        parsed = replace(parsed, values=parsed.values[:, :-1])
        notes.append("The last row repeats the one before it, and was left out.")
    has_multiple_times = len(time_indices) > 1
    if has_multiple_times and time_indices[0] > 0 and time_indices[-1] == len(columns) - 1:
        raise _make_column_order_error(path, columns[0], "has no time column on its left")
    has_multiple_rates = len({spec.rate_hz for spec in columns if is_valid_rate(spec.rate_hz)}) > 1

    time_bases: dict[int, TimeBase] = {}
    channels = []
    for index in signal_indices:
        column, values = columns[index], parsed.values[index]
        is_remark = not column.name or parsed.text_cell_counts[index]
        if index in time_indices or (is_remark and np.isnan(values).all()):
            continue
        time_base = TimeBase(column.rate_hz)
        if time_indices:
            time_index = max((i for i in time_indices if i < index), default=time_indices[0])
            times = parsed.values[time_index]
            if has_multiple_rates or has_multiple_times:
                times = _trim_trailing_blanks(times)
            if time_index not in time_bases:
                _, unit_s = parse_time_unit(columns[time_index].name, columns[time_index].unit)
                time_bases[time_index] = estimate_time_base(times, unit_s, column.rate_hz)
            time_base = time_bases[time_index]
            if has_multiple_times and np.isfinite(values[len(times) :]).sum() > 1:
                cause = f"has more samples than its time column, which has {len(times)}"
                raise _make_column_order_error(path, column, cause)
            rate_difference = abs(column.rate_hz / time_base.rate_hz - 1)
            if has_multiple_times and has_multiple_rates and rate_difference > _RATE_TOLERANCE:
                rates = f"{column.rate_hz:g} Hz, and its time column at {time_base.rate_hz:g} Hz"
                raise _make_column_order_error(path, column, f"is sampled at {rates}")
            values = values[: len(times)]
        elif has_multiple_rates:
            values = _trim_trailing_blanks(values)
        channels.append(
            Channel(
                column.name,
                time_base.fill_gaps(values),
                time_base.rate_hz,
                column.unit,
                time_base.start_s,
                column.device,
                column.non_emg_reason,
            )
        )
        if len(values) < column.sample_count - 1:
            notes.append("The file holds fewer samples than its header says.")

    if header.has_frame_counters:
        start_s = _count_preceding_samples(*parsed.values[:2]) / columns[0].rate_hz
        channels = [replace(channel, start_s=start_s) for channel in channels]
    notes += [time_base.note for time_base in time_bases.values() if time_base.note]
    if parsed.is_truncated:
        notes.append("The last row is cut short, and was left out.")
    if parsed.skipped_row_count:
        notes.append(f"Rows without a number were skipped: {parsed.skipped_row_count}.")
    events = list(header.events)
    if channels:
        row_times = next(iter(time_bases.values()), TimeBase(channels[0].rate_hz))
        events += _read_marker_columns(header.layout, parsed, row_times)
    return Emg(
        tuple(channels),
        tuple(sorted(events)),
        format_name,
        tuple(dict.fromkeys([*notes, *header.notes])),
        rate_error=get_rate_error(time_bases.values(), path),
    )


def _find_titles_and_units(layout: TableLayout, column_count: int) -> tuple[list[str], list[str]]:
    """Return the row of titles and the row of units. Each is empty if the table has none."""
    rows = [row[1:] if row[0] in ("#", "%") else row for row in layout.header_rows[-2:]]
    units: list[str] = []
    if len(rows) == 2 and (
        any(cell.strip("()[]").casefold() in _UNITS_IN_UNIT_ROW for cell in rows[1])
        or is_units_row(rows[1])
    ):
        units = rows.pop()
    # A row that fills fewer than half of the columns is the table's caption.
    if not rows or 2 * sum(map(bool, rows[-1])) < sum(map(bool, layout.sample_rows[0])):
        return [], []
    titles = rows[-1]
    if len(titles) == column_count - 1 and is_time_column(*split_unit(titles[0])):
        titles = ["", *titles]  # R writes no title for its column of row names.
    return [titles[0] or "index", *titles[1:]], units


def _parse_title(title: str) -> tuple[str, str]:
    """Return the name and the unit. In `TA (left)` the brackets are part of the name."""
    name, unit = split_unit(title)
    if not unit and (match := re.fullmatch(r"(.+?)[,_ ]+([mµμu]V)", title)):
        return match[1], match[2]
    if is_unit(unit) or "/" in unit or is_time_column(name, unit):
        return name, unit
    return title, ""


def _parse_data_rows(header: ExportHeader) -> ParsedColumns:
    """Parse the data rows; raise `InputError` for a malformed row or cell."""
    layout, columns, path = header.layout, header.columns, header.layout.buffer.path
    if len(columns) > MAX_CHANNELS:
        cause = f"has {len(columns)} columns, and the limit is {MAX_CHANNELS}"
        raise InputError(cause, "Write one column per channel, and one row per sample.", path)
    parsed = parse_columns(
        layout.buffer,
        layout.first_line_index,
        layout.delimiter,
        len(columns),
        [index for index, column in enumerate(columns) if column.is_marker],
        stop_at_text_row=header.has_other_tables,
    )
    if len(parsed.line_numbers) < 2:
        raise InputError("has fewer than two samples", "Export it again.", path)
    if parsed.overlong_line and not header.has_other_tables:
        cause = f"line {parsed.overlong_line} has more cells than the {len(columns)} of the header"
        raise InputError(cause, "Name every column, and use a decimal point.", path)
    for index in np.flatnonzero(parsed.text_cell_counts).tolist():
        line_number, name = parsed.first_text_lines[index], columns[index].name
        number_count = np.isfinite(parsed.values[index]).sum()
        row_count = len(parsed.line_numbers)
        # Text is an error among mostly numbers, and so is a malformed number such as (0.5) among
        # some. Any other column holds remarks.
        if number_count > max(parsed.text_cell_counts[index], row_count / 2) or (
            number_count > _MAX_REMARK_NUMBER_FRACTION * row_count
            and _is_malformed_number(layout, line_number, index)
        ):
            cause = f"line {line_number}: a cell of column {name!r} is not a number"
            raise InputError(cause, "Write a plain number there, or leave it blank.", path)
    is_ambiguous = find_ambiguous_columns(parsed.decimal_marks, layout.delimiter)
    if is_ambiguous.any():
        name = columns[int(is_ambiguous.argmax())].name
        cause = f"the commas in column {name!r} may mark thousands"
        raise InputError(cause, THOUSANDS_REMEDY, path)
    return parsed


def _is_malformed_number(layout: TableLayout, line_number: int, column_index: int) -> bool:
    """Return whether a text cell starts like a number, or lies beyond the decoded lines."""
    for _, cells in layout.iter_rows(line_number - 1, line_number):
        return bool(re.match(r"\W*\d", get_cell(cells, column_index)))
    return True


def _repeats_last_row(last_rows: Floats, times: Floats) -> bool:
    """Return whether the last row is a copy, as OpenSim writes, and no other time is repeated."""
    is_copy = np.array_equal(last_rows[:, -1], last_rows[:, -2], equal_nan=True)
    return is_copy and len(times) > 2 and bool((np.diff(times[:-1]) > 0).all())


def _read_marker_columns(
    layout: TableLayout, parsed: ParsedColumns, time_base: TimeBase
) -> list[Event]:
    """Return an event for each row at which a marker column changes to a name."""
    buffer, events = layout.buffer, []
    for spans in parsed.text_spans[:, : parsed.values.shape[1]]:
        for row in np.flatnonzero((spans[:, 0] >= 0) & (spans[:, 1] > spans[:, 0])).tolist():
            start, stop = spans[row].tolist()
            label = buffer.decode_bytes(buffer.content[start:stop]).strip('" \t')
            sample = row if time_base.sample_indices is None else time_base.sample_indices[row]
            time_s = round(float(time_base.start_s + sample / time_base.rate_hz), 9)
            if label.strip("0.,") and math.isfinite(time_s):
                events.append(Event(time_s, label))
    return events


def _trim_trailing_blanks(values: Floats) -> Floats:
    """Remove the NaN that pads a column with a lower sampling rate than the others."""
    finite_indices = np.flatnonzero(np.isfinite(values))
    return values[: finite_indices[-1] + 1 if len(finite_indices) else 0]


def _count_preceding_samples(frames: Floats, subframes: Floats) -> float:
    """Count the samples before the first row: a cropped trial keeps its frame numbers."""
    return float(np.nan_to_num((frames[0] - 1) * (subframes.max() + 1) + subframes[0]))


def _make_column_order_error(path: Path, column: ColumnSpec, cause: str) -> InputError:
    remedy = "Put each column of times, as plain numbers, on the left of its channels."
    return InputError(f"column {column.name!r} {cause}", remedy, path)
