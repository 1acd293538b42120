"""The columns that clip manifests, EMG manifests and event tables share: times and exclusions."""

import re
from dataclasses import replace

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.io.column_names import (
    COUNT_UNITS,
    FALSE_CELLS,
    SECONDS_PER_UNIT,
    TRUE_CELLS,
    split_time_title,
)
from kineme.io.table import Table

_INTERVAL_WORDS = {
    "start": r"t?start|begin(ning)?|onset|from|t0",
    "end": r"t?(end|stop)|finish|offset|to|until",
    "duration": r"duration|dur|length",
}
_INTERVAL_QUALIFIER = r"(clip|segment|movement|gesture|rep|repetition|trial|video|event|action)?"
# m:ss or h:mm:ss, with optional decimals.
_TIMECODE = re.compile(r"(?:(\d{1,3}):)?(\d{1,4}):([0-5]\d(?:[.,]\d+)?)")
_TIMECODE_UNIT = re.compile(r"[hms:.]+")


def parse_seconds(table: Table, title: str, rates_hz: Floats | None = None) -> Floats:
    """Convert a column of times or durations to seconds.

    Parameters
    ----------
    table
        The table.
    title
        The column. Its unit is in the title or the row of units, and is seconds by default.
    rates_hz
        Shape (row,). The frame rate of each row, for a column in frames.

    Returns
    -------
    Shape (row,), with NaN for blank cells.

    Raises
    ------
    InputError
        If the unit is not one of time, or is frames or samples at an unknown rate.
    """
    cells = table.get_strings(title)
    converted_cells = list(map(_convert_timecode, cells))
    values = replace(table, columns={title: converted_cells}).parse_numbers(title)
    _, unit = split_time_title(title, table.get_unit(title))
    if unit in COUNT_UNITS:
        if rates_hz is None or not (rates_hz > 0)[np.isfinite(values)].all():
            remedy = "Give the times in seconds" + (
                "." if rates_hz is None else ", or every row its `fps`."
            )
            raise InputError(
                f"column {title!r} counts frames or samples, at an unknown rate", remedy, table.path
            )
        return np.divide(values, rates_hz, out=values.copy(), where=rates_hz > 0)
    if unit.strip("-") and unit not in SECONDS_PER_UNIT and not _TIMECODE_UNIT.fullmatch(unit):
        raise InputError(
            f"column {title!r} is in {unit}, which is no unit of time", "Use s or ms.", table.path
        )
    has_whole_numbers = SECONDS_PER_UNIT.get(unit, 1) < 1 and any(map(str.isdigit, cells))
    for row, cell in enumerate(cells if has_whole_numbers else ()):
        if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell):
            cause = f"the point in {cell!r}, column {title!r}, may mark thousands"
            raise table.make_row_error(row, cause, "Use no thousands separator, or seconds.")
    is_timecode = [
        cell != converted for cell, converted in zip(cells, converted_cells, strict=True)
    ]
    return np.where(is_timecode, values, values / (1 / SECONDS_PER_UNIT.get(unit, 1.0)))


def find_interval_columns(table: Table) -> dict[str, str]:
    """Return the titles of the columns of `table` for "start", and "end" or else "duration".

    Raises
    ------
    InputError
        If two columns could have one role, or a column of numbers only resembles one.
    """
    titles_by_role: dict[str, list[str]] = {}
    unclear_titles: dict[str, str] = {}
    for title in table.columns:
        words = split_time_title(title)[0].split()
        for role, pattern in _INTERVAL_WORDS.items():
            if re.fullmatch(f"{_INTERVAL_QUALIFIER}({pattern})", "".join(words)):
                titles_by_role.setdefault(role, []).append(title)
            elif role != "duration" and any(re.fullmatch(pattern, word) for word in words):
                has_times = any(table.get_strings(title)) and not table.is_text_column(title)
                if has_times and "date" not in words:
                    unclear_titles[role] = title
    title_by_role = {}
    for role, titles in titles_by_role.items():
        # A column in seconds takes precedence over the same times in frames.
        titles = [title for title in titles if split_time_title(title)[0] == role] or titles
        titles = [
            title for title in titles if split_time_title(title)[1] not in COUNT_UNITS
        ] or titles
        if len({split_time_title(title)[0] for title in titles}) > 1:
            cause = f"columns {titles[0]!r} and {titles[1]!r} could both be `{role}`"
            raise InputError(cause, f"Rename the right one to `{role}`.", table.path)
        title_by_role[role] = titles[0]
    if "start" not in title_by_role and "offset" in title_by_role.get("end", "").casefold():
        unclear_titles["start"] = title_by_role["end"]  # Without an onset, it may be the start.
    if "end" in title_by_role or "start" not in title_by_role:
        title_by_role.pop("duration", None)
    for role, title in unclear_titles.items():
        if role not in title_by_role:
            remedy = f"Rename it to `{role}` to use it, or to something unlike that to ignore it."
            raise InputError(f"column {title!r} may be meant as `{role}`", remedy, table.path)
    return title_by_role


def find_included_rows(table: Table) -> list[bool]:
    """Return whether each row of `table` is in use, by its columns `exclude` and `include`."""
    flags = zip(table.get_strings("exclude"), find_omitted_rows(table), strict=True)
    return [cell.casefold() in FALSE_CELLS and not is_omitted for cell, is_omitted in flags]


def find_omitted_rows(table: Table) -> list[bool]:
    """Return whether the `include` column of `table` says no, for each row.

    Raises
    ------
    InputError
        If a cell is neither yes nor no. A blank means no only in a column without any explicit no.
    """
    cells = [cell.casefold() for cell in table.get_strings("include")]
    has_explicit_no = any(cell and cell in FALSE_CELLS for cell in cells)
    for row, cell in enumerate(cells):
        if cell not in (*TRUE_CELLS, *FALSE_CELLS) or (has_explicit_no and not cell):
            raise table.make_row_error(
                row, f"{cell!r} in the `include` column is unclear", "Write yes or no."
            )
    return [any(cells) and cell in FALSE_CELLS for cell in cells]


def describe_unused_columns(
    table: Table, used_names: list[str], optional_names: list[str]
) -> list[str]:
    """Return the notes of `table`, and one on the columns that are not among `used_names`.

    Parameters
    ----------
    table
        The table.
    used_names, optional_names
        As in `Table.list_unused_columns`, which raises `InputError` for a likely misspelling.
    """
    unused_names = table.list_unused_columns(used_names, optional_names)
    notes = [
        *table.notes,
        *([f"Columns not used: {', '.join(unused_names)}."] if unused_names else []),
    ]
    return [f"{table.path.name}: {note}" if table.path else note for note in notes]


def _convert_timecode(cell: str) -> str:
    """Rewrite m:ss or h:mm:ss as seconds, and return any other text unchanged.

    >>> _convert_timecode("1:05.5"), _convert_timecode("01:00:02"), _convert_timecode("7")
    ('65.5', '3602.0', '7')
    """
    match = _TIMECODE.fullmatch(cell)
    if match is None:
        return cell
    hours, minutes, seconds = (float(field.replace(",", ".")) for field in match.groups("0"))
    return str(3600 * hours + 60 * minutes + seconds)
