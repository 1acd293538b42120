"""Detection of a text table's delimiter, header and decimal mark, for every reader.

A table is located in one of two ways. Where the column names are known, as in a manifest, the
line that holds them gives the header and the delimiter (`find_named_header`). Otherwise, as in EMG
and event exports, the rows of numbers give the delimiter, and the header is whatever precedes them
(`find_numeric_rows`). Both return a `TableLayout`.
"""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kineme.arrays import Array, Integers
from kineme.io.column_names import normalize_name
from kineme.io.table_buffer import TableBuffer

COMMENT_PREFIX = re.compile(r"%|#(?![A-Z/0]+[!?]|N/A)")
"""Matches at the start of a comment line, but not of a spreadsheet error such as #DIV/0!."""
THOUSANDS_REMEDY = "Use a decimal point, and no thousands separator."

_DELIMITERS = "\t;|,"
"""In order of precedence: a later one is more likely to occur within a cell."""
_WHITESPACE = " "
_MAX_NAMED_HEADER_LINE = 100
_DELIMITER_SAMPLE_LINES = 20
_COMMA_SAMPLE_LINES = 3
_CONFIRMATION_ROWS = 5
"""Consecutive rows that must hold numbers, since a preamble may have a few such rows too."""
_MAX_EXCESS_TEXT_CELLS = 3
"""How many more text cells than numbers a data row may have."""


@dataclass(frozen=True)
class TableLayout:
    """Where the data rows of a table begin, and how its lines split into cells.

    Parameters
    ----------
    buffer
        The table.
    delimiter
        One character. A space stands for any run of spaces and tabs.
    first_line_index
        The index in `buffer.head_lines` of the first line below the header.
    """

    buffer: TableBuffer
    delimiter: str
    first_line_index: int

    @property
    def preamble(self) -> str:
        """All text above the data rows, including the header."""
        return "\n".join(self.buffer.head_lines[: self.first_line_index])

    @cached_property
    def header_rows(self) -> list[list[str]]:
        """The cells of each non-blank row above the data rows."""
        return [cells for _, cells in self.iter_rows(0, self.first_line_index)]

    @cached_property
    def sample_rows(self) -> list[list[str]]:
        """The cells of the non-blank data rows in `buffer.head_lines`."""
        rows = [cells for _, cells in self.iter_rows(self.first_line_index)]
        return rows[:-1] or rows  # The last line of the head may be truncated.

    def iter_rows(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, list[str]]]:
        """Yield the line index and the cells of each non-blank line in `head_lines[start:stop]`."""
        for line_index, line in enumerate(self.buffer.head_lines[start:stop], start):
            cells = split_line(line, self.delimiter)
            if any(cells):
                yield line_index, cells


def split_line(line: str, delimiter: str) -> list[str]:
    """Split one `line` at `delimiter` by the quoting rules of CSV, and strip each cell."""
    if delimiter == _WHITESPACE:
        line = line.replace("\t", " ").strip()
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        cells = [line]
    return [cell.strip() for cell in cells]


def find_named_header(
    buffer: TableBuffer, is_header: Callable[[list[str]], bool]
) -> TableLayout | None:
    """Locate a table by its column names, within the first 100 lines.

    Parameters
    ----------
    buffer
        The table.
    is_header
        Returns whether the case-folded cells of a row are the expected column names.

    Returns
    -------
    The layout, whose last header row holds the names, or None if no row matches.
    """
    layout, max_name_count = None, 0
    for line_index, line in enumerate(buffer.head_lines[:_MAX_NAMED_HEADER_LINE]):
        candidates = [delimiter for delimiter in reversed(_DELIMITERS) if delimiter in line]
        for delimiter in candidates or [","]:
            cells = split_line(line, delimiter)
            name_count = sum(map(bool, cells))
            # A title may contain a column name too, but the header has more cells.
            if name_count > max_name_count and is_header(
                [normalize_name(cell).casefold() for cell in cells]
            ):
                layout, max_name_count = TableLayout(buffer, delimiter, line_index + 1), name_count
    return layout


def find_numeric_rows(
    buffer: TableBuffer, required_column_count: int | None = None
) -> TableLayout | None:
    """Locate a table by its rows of numbers, within `buffer.head_lines`.

    Parameters
    ----------
    buffer
        The table.
    required_column_count
        The number of cells that the format fills in every row, if it has such a rule. One row with
        all but one of them numeric then starts the data. By default any cell may be blank, and it
        takes several consecutive rows with a number each.

    Returns
    -------
    The layout, or None if there are no rows of numbers.
    """
    delimiter = _detect_delimiter(buffer.head_lines, required_column_count)
    rows = TableLayout(buffer, delimiter, 0).iter_rows()
    window = list(itertools.islice(rows, _CONFIRMATION_ROWS))
    while window:
        line_index = window[0][0]
        is_comment = COMMENT_PREFIX.match(buffer.head_lines[line_index])
        if not is_comment and _starts_data([cells for _, cells in window], required_column_count):
            return TableLayout(buffer, delimiter, line_index)
        window = [*window[1:], *itertools.islice(rows, 1)]
    return None


def is_column_numbering(cells: Sequence[str]) -> bool:
    """Return whether `cells` count from 0 or 1, like the header of unnamed columns in pandas."""
    names = [cell for cell in cells if cell]
    return len(names) > 2 and any(
        names == [str(first + index) for index in range(len(names))] for first in (0, 1)
    )


def find_ambiguous_columns(decimal_marks: Integers, delimiter: str) -> Array:
    """Find the columns in which a comma could separate thousands as well as decimals.

    A comma such as that of `1,100` is a decimal mark if the delimiter is a semicolon, if its column
    has an unambiguous one such as `1,5`, or if another column has one and none has a decimal point.
    A column with both commas and points is always ambiguous.

    Parameters
    ----------
    decimal_marks
        Shape (column,). The bitwise OR of the parser's decimal mark flags in each column.
    delimiter
        The delimiter of the table.

    Returns
    -------
    A boolean mask of shape (column,).
    """
    from kineme.io.numeric_parser import AMBIGUOUS_COMMA, DECIMAL_COMMA, DECIMAL_POINT

    has_point = decimal_marks & DECIMAL_POINT > 0
    has_decimal_comma = decimal_marks & DECIMAL_COMMA > 0
    has_comma = has_decimal_comma | (decimal_marks & AMBIGUOUS_COMMA > 0)
    is_ambiguous: Array = has_comma & has_point
    uses_decimal_commas = delimiter == ";" or (has_decimal_comma.any() and not has_point.any())
    if not uses_decimal_commas:
        is_ambiguous |= has_comma & ~has_decimal_comma
    return is_ambiguous


def _detect_delimiter(lines: Sequence[str], required_column_count: int | None) -> str:
    """Return the first delimiter that splits most of the last `lines` that contain a digit."""
    from kineme.io.numeric_parser import parse_cells

    data_lines = (
        line
        for line in reversed(lines)
        if re.search(r"\d", line) and not COMMENT_PREFIX.match(line)
    )
    # Quoted cells, and padding after a delimiter, must not count as delimiters.
    sample = [
        re.sub(r"(?<=[;|])\s+", "", re.sub(r'"[^"]*"', "0", line.strip(" ")))
        for line in itertools.islice(data_lines, _DELIMITER_SAMPLE_LINES)
    ]
    min_count = required_column_count - 1 if required_column_count else 1
    candidates = [
        delimiter
        for delimiter in _DELIMITERS
        if 2 * sum(line.count(delimiter) >= min_count for line in sample) > len(sample)
    ]
    if required_column_count and candidates[:1] == ["\t"] and "\t\t" in "\n".join(sample):
        return _WHITESPACE  # No cell is blank, so repeated tabs only align the columns.
    if 2 * sum(len(line.split()) > min_count for line in sample) > len(sample):
        candidates.append(_WHITESPACE)

    def score_split(separator: str | None) -> tuple[int, bool]:
        cells = [cell for line in sample[:_COMMA_SAMPLE_LINES] for cell in line.split(separator)]
        is_number = parse_cells(cells).is_number
        return int(is_number.sum()), bool(is_number.all())

    # In `0,5 1,25` the commas are decimal marks; in `0, 5, 1` they are delimiters.
    if candidates == [",", _WHITESPACE] and score_split(None) > score_split(","):
        return _WHITESPACE
    return candidates[0] if candidates else ";"  # A single column, perhaps with decimal commas.


def _starts_data(rows: Sequence[list[str]], required_column_count: int | None) -> bool:
    """Return whether `rows[0]` is a data row, that is, has numbers where the next rows do."""
    from kineme.io.numeric_parser import TEXT, parse_cells

    def find_numeric_columns(cells: list[str]) -> set[int]:
        return set(np.flatnonzero(parse_cells(cells).is_number).tolist())

    first_row, next_row = rows[0], rows[1] if len(rows) > 1 else []
    numeric_columns = find_numeric_columns(first_row)
    if required_column_count:
        if len(numeric_columns) < required_column_count - 1:
            return False
    elif not (numeric_columns and next_row and all(map(find_numeric_columns, rows[1:]))):
        return False
    if is_column_numbering(first_row) or len(first_row) == 1 < len(next_row):
        return False
    text_columns = set(np.flatnonzero(parse_cells(first_row).kinds == TEXT).tolist())
    # Column names may be integers, but a row of mostly fractions is data with a malformed cell.
    fraction_count = sum(not first_row[column].isdigit() for column in numeric_columns)
    if text_columns & find_numeric_columns(next_row) and fraction_count <= len(text_columns):
        return False
    return len(text_columns) <= len(numeric_columns) + _MAX_EXCESS_TEXT_CELLS
