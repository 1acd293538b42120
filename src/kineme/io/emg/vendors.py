"""The text formats of EMG, as a table of header patterns.

To support another export, add a row to `_TEXT_FORMATS`. If its column titles are an ordinary row,
the generic header parser suffices; otherwise give it a function that returns an `ExportHeader`.
Only the fields named here are read, so patient fields never are.
"""

import itertools
import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kineme.errors import InputError
from kineme.io.column_names import SECONDS_PER_UNIT, split_time_title, split_unit
from kineme.io.emg.labchart import is_labchart_text, read_labchart_text
from kineme.io.emg.names import simplify_name
from kineme.io.emg.signals import Emg, Event, is_valid_rate, make_corrupt_emg_error
from kineme.io.emg.text import (
    ColumnSpec,
    ExportHeader,
    detect_emg_layout,
    get_cell,
    parse_column_titles,
    read_channels,
)
from kineme.io.numeric_parser import parse_number
from kineme.io.table_layout import TableLayout, split_line

# Fields that the generic header parser finds anywhere in the preamble.
_RATE_FIELD = re.compile(
    r"\b(?:sampl\w*[ _]?(?:rate|freq\w*)|^\W*(?:frequency|rate)|fs)\b(?: ?\(hz\))?[\s:=,;\"]*"
    r"(?P<rate>\d+(?:[.,]\d+)?) ?(?P<kilo>k?)",
    re.IGNORECASE | re.MULTILINE,
)
_SAMPLE_COUNT_FIELD = re.compile(r"^(?:nRows=|datarows )\s*(\d+)", re.MULTILINE)

# Field lengths are bounded, so that matching a damaged header takes linear time.
_EMGWORKS_LABEL = re.compile(
    r"Label: (.{0,200}?) Sampling frequency: (\S{1,40}) Number of points: (\d{1,12}) .{0,200}?"
    r"Unit: (\S{0,40}) Domain"
)
_DISCOVER_RATE_OR_PERIOD = re.compile(r"-?[\d.,e+-]+ ?(hz|s)", re.IGNORECASE)
_DISCOVER_FIRST_CHANNEL = re.compile(r"(EMG|Analog) 1\b", re.IGNORECASE)
_DISCOVER_UNMATCHED_NOTE = (
    "The row of sensors does not line up with the columns, so the channels are numbered from left "
    "to right, without their sensors' names."
)
_MARKER_TITLES = ("type", "name", "label")
_MARKER_TAIL_BYTES = 2**16
"""How much of the end of a file is searched for a table of markers below the signals."""
_BIOMETRICS_CHANNEL = re.compile(
    r"Channel (\w+): '(.{0,200})', (\d{1,12}) values(?:, engineering units: ([^,\n]*))?"
)
_NEXUS_HEADER_ROW_COUNT = 5
_NEXUS_DEVICE_PREFIX = re.compile(
    r"^.*\s(?:[-\u2013]\s+|(?=(?:voltage|sensor \d+)$))", re.IGNORECASE
)


def read_text_emg(path: Path) -> tuple[Emg, ...]:
    """Read every signal of the text export or workbook at `path`, as one recording per block."""
    layout = detect_emg_layout(path)
    if is_labchart_text(layout):
        return read_labchart_text(layout)
    preamble = layout.preamble
    for text_format in _TEXT_FORMATS:
        if re.search(text_format.signature, preamble, re.IGNORECASE) and (
            header := text_format.parse_header(layout)
        ):
            return (read_channels(header, text_format.name),)
    return (read_channels(_parse_generic_header(layout), "table"),)


def _parse_generic_header(layout: TableLayout) -> ExportHeader:
    """Parse ordinary column titles, and any rate and sample count above them."""
    rate_hz = sample_count = math.nan
    if match := _RATE_FIELD.search(layout.preamble):
        rate_hz = parse_number(match["rate"]) * (1000 if match["kilo"] else 1)
    if match := _SAMPLE_COUNT_FIELD.search(layout.preamble):
        sample_count = parse_number(match[1])
    return ExportHeader(layout, parse_column_titles(layout, rate_hz, sample_count))


def _parse_noraxon_header(layout: TableLayout) -> ExportHeader | None:
    """Parse a row of field names and a row of their values, above ordinary column titles."""
    for names, values in itertools.pairwise(layout.header_rows):
        fields = dict(zip(map(simplify_name, names), values, strict=False))
        if {"frequency", "count", "begintime"} <= fields.keys():
            rate_hz, sample_count = parse_number(fields["frequency"]), parse_number(fields["count"])
            columns = [
                replace(column, is_marker=simplify_name(column.name) in ("marker", "markers"))
                for column in parse_column_titles(layout, rate_hz, sample_count)
            ]
            return ExportHeader(layout, columns)
    return None


def _parse_opensignals_header(layout: TableLayout) -> ExportHeader | None:
    """Parse the line of JSON that lists the columns, sensors and rate of each device."""
    line = next((line for line in layout.preamble.splitlines() if "{" in line), "")
    if line.startswith('"'):  # A spreadsheet has quoted it as one cell.
        line = split_line(line, layout.delimiter)[0]
    try:
        devices = sorted(
            json.loads(line[line.find("{") : line.rfind("}") + 1]).values(),
            key=lambda device: device.get("position", 0),
        )
        sensors = [
            dict(zip(device["label"], map(str, device["sensor"]), strict=False))
            for device in devices
        ]
        has_emg = any("EMG" in kind.upper() for kinds in sensors for kind in kinds.values())
        columns = []
        for device, kinds in zip(devices, sensors, strict=True):
            for name in device["column"]:
                kind, reason = kinds.get(name, ""), ""
                if not kind:
                    reason = "not EMG: a counter or a digital line"
                elif not re.search("EMG" if has_emg else "RAW|CUSTOM", kind.upper()):
                    reason = f"not EMG: its sensor is {kind}"
                rate_hz = float(device["sampling rate"])
                columns.append(ColumnSpec(str(name), "", rate_hz, kind, non_emg_reason=reason))
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        detail = "its second line does not describe the columns"
        raise make_corrupt_emg_error(layout.buffer.path, "an OpenSignals file", detail) from error
    return ExportHeader(layout, columns)


def _parse_openbci_header(layout: TableLayout) -> ExportHeader | None:
    """Parse an index, EXG channels in microvolts, and other columns, with or without titles."""
    columns = list(_parse_generic_header(layout).columns)
    rate_hz = columns[0].rate_hz
    if not any("EXG" in column.name for column in columns):
        match = re.search(r"Number of channels = (\d{1,2})\b", layout.preamble)
        if not match:
            return None
        names = ["Sample Index", *(f"EXG Channel {index}" for index in range(int(match[1])))]
        names += ["Other"] * (max(map(len, layout.sample_rows)) - len(names))
        columns = [ColumnSpec(name, rate_hz=rate_hz) for name in names]
    # The timestamps are those of arrival, in bursts, so the declared rate is used.
    return ExportHeader(
        layout,
        [
            replace(column, unit="uV")
            if "EXG" in column.name
            else replace(column, non_emg_reason="not EMG: not an EXG channel")
            for column in columns
        ],
    )


def _parse_biometrics_header(layout: TableLayout) -> ExportHeader | None:
    """Parse one line per channel, with its name, length and unit. The rate is not stated."""
    channels = _BIOMETRICS_CHANNEL.findall(layout.preamble)
    if not channels:
        return None
    max_count = max(int(count) for _, _, count, _ in channels)
    columns = [
        ColumnSpec(
            name or f"channel {number}",
            unit.strip(),
            non_emg_reason=""
            if int(count) >= max_count - 1
            else "sampled at a lower rate than the others",
        )
        for number, name, count, unit in channels
    ]
    digital_count = max(map(len, layout.sample_rows)) - len(columns)
    columns += [ColumnSpec("", non_emg_reason="not EMG: a digital line")] * digital_count
    return ExportHeader(layout, columns)


def _parse_cortex_header(layout: TableLayout) -> ExportHeader | None:
    """Parse the rows Name, Rate and Range, whose first column is above the times."""
    rows = {}
    for line_index, cells in layout.iter_rows():
        rows[cells[0].casefold()] = cells[1:]
        if rows.keys() >= {"name", "rate", "range"}:
            columns = [
                ColumnSpec(name, "counts", parse_number(get_cell(rows["rate"], index)))
                for index, name in enumerate(rows["name"])
            ]
            layout = replace(layout, first_line_index=line_index + 1)
            return ExportHeader(layout, [ColumnSpec("time", "s"), *columns])
    return None


def _parse_emgworks_header(layout: TableLayout) -> ExportHeader | None:
    """Parse one `Label:` line per channel, with its rate and unit, above the column titles."""
    column_by_name = {
        name.casefold(): ColumnSpec(name, unit, parse_number(rate), sample_count=int(count))
        for name, rate, count, unit in _EMGWORKS_LABEL.findall(layout.preamble)
    }
    if not column_by_name:
        return None
    columns = [
        column_by_name.get(split_unit(title)[0].casefold())
        or column_by_name.get(title.casefold())
        or ColumnSpec(*split_unit(title))
        for title in layout.header_rows[-1]
    ]
    return ExportHeader(layout, columns)


def _parse_discover_header(layout: TableLayout) -> ExportHeader | None:
    """Parse the rows of sensors, sensor modes, titles, rates and, in later versions, periods."""
    rows = layout.header_rows
    mode_index = next(
        (index for index, row in enumerate(rows) if row[0].casefold().startswith("sensor mode")), 0
    )
    if not 0 < mode_index < len(rows) - 1:
        return None
    sensors, _, titles, *timing_rows = rows[mode_index - 1 :]
    marker_start = next(
        (index for index, title in enumerate(titles) if title.casefold() in _MARKER_TITLES), None
    )
    titles = titles[:marker_start]
    if not all(any(map(_DISCOVER_RATE_OR_PERIOD.fullmatch, row)) for row in timing_rows):
        detail = "a row below the channels holds neither rates nor only numbers"
        raise make_corrupt_emg_error(layout.buffer.path, "a Trigno Discover export", detail)
    if all(sensors) and len(sensors) < len(titles):
        column_sensors = _assign_unaligned_sensors(sensors, titles)
    else:
        column_sensors = _forward_fill(sensors, len(titles))
    rates = timing_rows[0] if timing_rows else []
    columns = []
    for index, title in enumerate(titles):
        name, unit = split_unit(title)
        if name and column_sensors:
            name = f"{split_unit(column_sensors[index])[0]}: {name}"
        rate_hz = parse_number(get_cell(rates, index).casefold().removesuffix("hz"))
        columns.append(ColumnSpec(name, unit, rate_hz if rate_hz > 0 else math.nan))
    notes = () if column_sensors else (_DISCOVER_UNMATCHED_NOTE,)
    events = _parse_marker_table([*rows, *layout.sample_rows])
    if not events:
        tail = layout.buffer.content[-_MARKER_TAIL_BYTES:].partition(b"\n")[2]
        text = layout.buffer.decode_bytes(tail)
        if match := re.search(r"(?im)^.*\b(name|label)\b", text):
            lines = text[match.start() :].splitlines()
            events = _parse_marker_table([split_line(line, layout.delimiter) for line in lines])
    return ExportHeader(layout, columns, events, notes, has_other_tables=True)


def _parse_marker_table(rows: Sequence[list[str]]) -> tuple[Event, ...]:
    """Parse a table with a name or label and a time, which may start at any row and column."""
    events: list[Event] = []
    label_indices: list[int] = []
    time_index, unit_s = None, 1.0
    for row in rows:
        if time_index is not None:
            label = next(filter(None, (get_cell(row, index) for index in label_indices)), "")
            if label and math.isfinite(time_s := parse_number(get_cell(row, time_index))):
                events.append(Event(time_s * unit_s, label))
            continue
        titles = [cell.casefold() for cell in row]
        label_indices = [titles.index(title) for title in ("label", "name") if title in titles]
        for index, title in enumerate(titles if label_indices else ()):
            name, unit = split_time_title(title)
            if time_index is None and "time" in title and name in ("", "start", "marker"):
                time_index, unit_s = index, SECONDS_PER_UNIT.get(unit, 1.0)
    return tuple(sorted(events))


def _assign_unaligned_sensors(sensors: list[str], titles: list[str]) -> list[str]:
    """Return each column's sensor if the sensors are listed without gaps, or [] on a mismatch.

    A sensor's columns start at its first EMG or analog channel. A device with serial number 0
    has no such channel.
    """
    has_time_columns = "time series" in titles[0].casefold()
    starts_sensor = [
        bool(_DISCOVER_FIRST_CHANNEL.match(title))
        and has_time_columns == ("time series" in title.casefold())
        for title in titles
    ]
    sensors = [sensor for sensor in sensors if split_unit(sensor)[1] != "0"]
    if not starts_sensor[0] or sum(starts_sensor) != len(sensors):
        return []
    return [sensors[count - 1] for count in itertools.accumulate(starts_sensor)]


def _parse_nexus_header(layout: TableLayout) -> ExportHeader | None:
    """Parse the rows `Devices`, rate, devices, channel names and units, and any events above."""
    layout, path = _locate_nexus_devices(layout), layout.buffer.path
    rows = layout.header_rows
    if not any(simplify_name("".join(row)) == "devices" for row in rows[:-4]):
        return None
    rates, devices, names, units = rows[-4:]
    if list(map(simplify_name, names[:2])) != ["frame", "subframe"]:
        cause = "the third row below `Devices` does not begin with `Frame` and `Sub Frame`"
        remedy = "Keep the rows and columns as Nexus wrote them, or export it again."
        raise InputError(cause, remedy, path)
    rate_hz = parse_number(rates[0])
    if not is_valid_rate(rate_hz):
        raise make_corrupt_emg_error(path, "a Nexus export", "it has no rate below `Devices`")
    devices = _forward_fill(devices, len(names))
    columns = [
        ColumnSpec(
            _qualify_nexus_name(name, device, names), get_cell(units, index), rate_hz, device
        )
        for index, (name, device) in enumerate(zip(names, devices, strict=True))
    ]
    events = _parse_nexus_events(rows[:-_NEXUS_HEADER_ROW_COUNT])
    return ExportHeader(layout, columns, events, has_other_tables=True, has_frame_counters=True)


def _locate_nexus_devices(layout: TableLayout) -> TableLayout:
    """Move the layout to the Devices section if it is at earlier numbers, such as events."""
    if any(row[0].casefold() == "devices" for row in layout.header_rows):
        return layout
    for line_index, line in enumerate(layout.buffer.head_lines):
        if line[:20].casefold().lstrip(' "').startswith("devices"):
            rows = list(itertools.islice(layout.iter_rows(line_index), _NEXUS_HEADER_ROW_COUNT + 1))
            if rows[0][1][0].casefold() == "devices":
                return replace(layout, first_line_index=rows[-1][0])
    return layout


def _qualify_nexus_name(name: str, device: str, names: list[str]) -> str:
    """Prefix an uninformative channel name with its device output, as the trial's C3D does."""
    output = _NEXUS_DEVICE_PREFIX.sub("", device)
    has_custom_output = not output.casefold().startswith(("sensor", "voltage"))
    is_uninformative = name.isdigit() or names.count(name) > 1
    if name and output and (is_uninformative or (has_custom_output and "emg" in name.casefold())):
        return f"{output}.{name}"
    return name


def _parse_nexus_events(rows: Sequence[list[str]]) -> tuple[Event, ...]:
    """Parse the Events section, whose columns are subject, context, name and time."""
    events, is_in_section = [], False
    for row in rows:
        if [cell.casefold() for cell in row[1:4]] == ["context", "name", "time (s)"]:
            is_in_section = True
        elif not any(row[1:]):
            is_in_section = False
        elif is_in_section and math.isfinite(time_s := parse_number(get_cell(row, 3))):
            events.append(Event(time_s, row[2], row[1]))
    return tuple(sorted(events))


def _forward_fill(row: Sequence[str], column_count: int) -> list[str]:
    """Repeat each title of `row` over the blank cells to its right."""
    titles = [""]
    for index in range(column_count):
        titles.append(get_cell(row, index) or titles[-1])
    return titles[1:]


class _TextFormat(NamedTuple):
    name: str
    """The value for `Emg.format`."""
    signature: str
    """A pattern that must occur in the preamble, case-insensitively."""
    parse_header: Callable[[TableLayout], ExportHeader | None] = _parse_generic_header
    """Returns None if the header is not of this format after all."""


# The first match applies. Nexus has no signature, as its Devices section may follow other numbers.
_TEXT_FORMATS = (
    _TextFormat("Vicon Nexus", "", _parse_nexus_header),
    _TextFormat("Delsys EMGworks", "Number of points:", _parse_emgworks_header),
    _TextFormat("Delsys Trigno Discover", "sensor mode", _parse_discover_header),
    _TextFormat("Noraxon", r"begin[\W_]*time", _parse_noraxon_header),
    _TextFormat("OpenSignals", "OpenSignals Text File", _parse_opensignals_header),
    _TextFormat("OpenBCI", "%OpenBCI", _parse_openbci_header),
    _TextFormat("Biometrics", r"', \d+ values", _parse_biometrics_header),
    _TextFormat("Motion Analysis Cortex", "Analog R/C ASCII", _parse_cortex_header),
    _TextFormat("OpenSim", "endheader"),
)
