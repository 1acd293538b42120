"""ADInstruments LabChart exports, as text and as MATLAB files. Each block is a trial."""

import itertools
import math
import re
from dataclasses import replace

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.io.column_names import SECONDS_PER_UNIT
from kineme.io.emg.signals import Channel, Emg, Event, TrialLabels
from kineme.io.emg.text import ColumnSpec, ExportHeader, get_cell, read_channels
from kineme.io.emg.variables import Variables
from kineme.io.numeric_parser import parse_number
from kineme.io.table_layout import TableLayout

_FORMAT_NAME = "LabChart"
_BLOCK_START = re.compile(rb"Interval=")
_COMMENT_PREFIX = re.compile(r"#(\*|\d+) ")
_COMMENT_FIELD_COUNT = 5
"""The columns of `com`: channel, block, tick, type, and the 1-based row of `comtext`."""


def is_labchart_text(layout: TableLayout) -> bool:
    """Return whether the table of `layout` has LabChart's block header."""
    return "Interval=" in layout.preamble and "ChannelTitle=" in layout.preamble


def read_labchart_text(layout: TableLayout) -> tuple[Emg, ...]:
    """Read each block of the text export that `layout` belongs to, with its comments as events."""
    content = layout.buffer.content
    offsets = [match.start() for match in _BLOCK_START.finditer(content)]
    blocks = []
    for number, (start, stop) in enumerate(itertools.pairwise([*offsets, len(content)]), start=1):
        buffer = (
            layout.buffer
            if len(offsets) == 1
            else replace(layout.buffer, content=content[start:stop])
        )
        try:
            emg = read_channels(_parse_block_header(replace(layout, buffer=buffer)), _FORMAT_NAME)
        except InputError as error:
            if len(offsets) == 1:
                raise
            raise InputError(
                f"block {number}: {error.cause}", error.remedy, error.source
            ) from error
        events = [
            replace(event, label=label.strip())
            for event in emg.events
            for label in _COMMENT_PREFIX.sub("\n", event.label).split("\n")
            if label.strip()
        ]
        blocks.append(replace(emg, events=tuple(events)))
    return _label_blocks(blocks)


def convert_labchart_workspace(variables: Variables) -> tuple[Emg, ...]:
    """Cut the vector `data` of `variables` into the channels of each block."""
    data = np.ravel(variables["data"])
    titles = _list_strings(variables, "titles")
    channel_count = len(titles) or len(np.atleast_1d(variables["datastart"]))
    shape = np.reshape(variables["datastart"], (channel_count, -1)).shape

    def get_matrix(key: str, default: float = math.nan) -> Floats:
        values = np.asarray(variables.get(key, default), float)
        return np.full(shape, values.item()) if values.size == 1 else values.reshape(shape)

    starts, ends, rates_hz = map(get_matrix, ("datastart", "dataend", "samplerate"))
    scales, offsets = get_matrix("scaleunits", 1), get_matrix("scaleoffset", 0)
    units, unit_numbers = _list_strings(variables, "unittext"), get_matrix("unittextmap", 0)
    comments = np.reshape(variables.get("com", ()), (-1, _COMMENT_FIELD_COUNT)).astype(int)
    texts = _list_strings(variables, "comtext")
    tick_rates_hz = np.broadcast_to(variables.get("tickrate", rates_hz.max(axis=0)), shape[1])
    if ends.max() > len(data):
        raise ValueError("dataend exceeds the length of data")
    blocks = []
    for block in range(shape[1]):
        channels = tuple(
            Channel(
                get_cell(titles, index),
                (data[int(starts[cell]) - 1 : int(ends[cell])] + offsets[cell]) * scales[cell],
                float(rates_hz[cell]),
                get_cell(units, int(unit_numbers[cell]) - 1) if unit_numbers[cell] > 0 else "",
            )
            for index in range(channel_count)
            if starts[cell := (index, block)] > 0  # A channel that was off has the start -1.
        )
        events = sorted(
            Event(float(tick / tick_rates_hz[block]), get_cell(texts, text_number - 1))
            for _, block_number, tick, _, text_number in comments.tolist()
            if block_number == block + 1
        )
        blocks.append(Emg(channels, tuple(events), _FORMAT_NAME))
    return _label_blocks(blocks)


def _parse_block_header(layout: TableLayout) -> ExportHeader:
    """Parse the `Key=` rows of one block. The columns of time, date and comments have no title."""
    fields: dict[str, list[str]] = {}
    for line_index, cells in layout.iter_rows():
        if cells[0].endswith("="):
            fields[cells[0]] = cells[1:]
        elif fields:
            layout = replace(layout, first_line_index=line_index)
            break
    titles = fields.get("ChannelTitle=", [])
    while titles and not titles[-1]:
        titles.pop()
    period, _, unit = get_cell(fields.get("Interval=", []), 0).partition(" ")
    period_s = parse_number(period) * SECONDS_PER_UNIT.get(unit.casefold(), 1)
    rate_hz = float(f"{1 / period_s:.9g}") if period_s > 0 else math.nan
    cell_count = max(
        (
            sum(bool(cell) and not _COMMENT_PREFIX.match(cell) for cell in row)
            for row in layout.sample_rows
        ),
        default=0,
    )
    columns = [ColumnSpec("time", "s", rate_hz), ColumnSpec("")][: max(0, cell_count - len(titles))]
    for index, title in enumerate(titles):
        unit = get_cell(fields.get("UnitName=", []), index).strip("*")
        range_unit = get_cell(fields.get("Range=", []), index).partition(" ")[2]
        columns.append(ColumnSpec(title or f"channel {index + 1}", unit or range_unit, rate_hz))
    return ExportHeader(layout, [*columns, ColumnSpec("comment", is_marker=True)])


def _list_strings(variables: Variables, key: str) -> list[str]:
    """Return the rows of a character matrix, without their padding."""
    return [str(text).strip() for text in np.ravel(variables.get(key, []))]


def _label_blocks(blocks: list[Emg]) -> tuple[Emg, ...]:
    if len(blocks) == 1:
        return tuple(blocks)
    note = f"Each of the {len(blocks)} blocks is a trial."
    return tuple(
        replace(emg, trial=TrialLabels(f"block {number}"), notes=(note, *emg.notes))
        for number, emg in enumerate(blocks, start=1)
    )
