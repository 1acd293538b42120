"""The parser of numeric cells: one compiled grammar for every text format.

A number has an optional sign (including U+2212), digits with a decimal point or a decimal comma,
and an optional exponent. It may be padded and quoted. Up to 18 significant digits it equals
Python's `float`; further digits are truncated. The parser reports which decimal marks it saw, and
`kineme.io.table` decides whether they are ambiguous.

Importing this module imports numba, so modules that must start quickly import it lazily.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kineme.arrays import Array, Bytes, Floats, Integers
from kineme.errors import InputError
from kineme.io.float_conversion import convert_to_float
from kineme.io.table_buffer import TableBuffer
from kineme.runtime.jit import jit_compile

# The kinds of cell. An infinity counts as TEXT, although its value is reported.
MISSING, NUMBER, TEXT = range(3)

# Bit flags for the decimal mark of a number. In `1,100` the comma could also separate thousands.
DECIMAL_POINT, AMBIGUOUS_COMMA, DECIMAL_COMMA = 1, 2, 4

_TAB, _LF, _CR, _SPACE, _QUOTE, _PLUS, _COMMA, _MINUS, _POINT, _ZERO, _LOWER_E = b'\t\n\r "+,-.0e'
_UNICODE_MINUS = tuple("\N{MINUS SIGN}".encode())
_LOWERCASE_BIT = 32
_MAX_DIGITS = 18
"""The number of decimal digits that always fit in an int64."""

# A keyword is compared as the integer that its lowercase bytes spell.
_MISSING_KEYWORDS = (b"", b"na", b"n/a", b"#n/a", b"nan", b"-nan", b"null", b"none")
_MISSING_KEYS = np.array([int.from_bytes(keyword) for keyword in _MISSING_KEYWORDS])
_INFINITY_KEY, _NEGATIVE_INFINITY_KEY = int.from_bytes(b"inf"), int.from_bytes(b"-inf")
_MAX_KEY = 2**48

# The output is allocated before parsing, so its size is bounded by that of the input.
_MAX_CELLS_PER_BYTE, _CELL_ALLOWANCE = 4, 2**20


@dataclass(frozen=True, eq=False)
class ParsedCells:
    """The result of `parse_cells`. Each array has shape (cell,).

    Parameters
    ----------
    values
        The numbers: NaN for a missing value or text, and infinite for `inf` or an overflow.
    kinds
        `MISSING`, `NUMBER` or `TEXT`.
    decimal_marks
        `DECIMAL_POINT`, `AMBIGUOUS_COMMA`, `DECIMAL_COMMA`, or 0 for none.
    """

    values: Floats
    kinds: Integers
    decimal_marks: Integers

    @property
    def is_number(self) -> Array:
        """A mask of the cells that hold a finite number."""
        mask: Array = self.kinds == NUMBER
        return mask


@dataclass(frozen=True, eq=False)
class ParsedColumns:
    """The result of `parse_columns`: the rows that hold at least one number.

    Parameters
    ----------
    values
        Shape (column, row). NaN where a cell is not a finite number; undefined in text columns.
    line_numbers
        Shape (row,). The 1-based line of each row.
    text_spans
        Shape (text column, row, 2). The start and stop byte offsets of each cell. The start is -1
        where the cell equals the one above it.
    text_cell_counts, first_text_lines
        Shape (column,). The number of non-numeric cells in each numeric column, and the 1-based
        line of the first one, or 0.
    decimal_marks
        Shape (column,). The bitwise OR of the decimal mark flags in each column.
    skipped_row_count
        The number of rows that were skipped because they hold text and no number.
    overlong_line
        The first 1-based line with more cells than there are columns, or 0.
    is_truncated
        Whether the input ends within a row, which was dropped.
    """

    values: Floats
    line_numbers: Integers
    text_spans: Integers
    text_cell_counts: Integers
    first_text_lines: Integers
    decimal_marks: Integers
    skipped_row_count: int
    overlong_line: int
    is_truncated: bool


def parse_number(cell: str) -> float:
    """Return the finite number in `cell`, or NaN. A comma is read as a decimal mark."""
    value = float(parse_cells([cell]).values[0])
    return value if math.isfinite(value) else math.nan


def parse_cells(cells: Sequence[str]) -> ParsedCells:
    """Parse `cells` that have already been split. A comma is read as a decimal mark."""
    text = "\n".join(cells)
    if not text.isascii() or "\r" in text or text.count("\n") >= len(cells):
        text = "\n".join(" ".join(cell.split()) for cell in cells)
        text = re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)  # Non-ASCII digits.
    parsed = ParsedCells(
        np.empty(len(cells)), np.empty(len(cells), np.int64), np.empty(len(cells), np.int64)
    )
    content = np.frombuffer(text.encode(), np.uint8)
    _parse_lines(content, parsed.values, parsed.kinds, parsed.decimal_marks)
    return parsed


def parse_columns(
    buffer: TableBuffer,
    first_line_index: int,
    delimiter: str,
    column_count: int,
    text_column_indices: Sequence[int] = (),
    *,
    stop_at_text_row: bool = False,
) -> ParsedColumns:
    """Split and parse the rows of a numeric table in one pass over its bytes.

    Parameters
    ----------
    buffer
        The table.
    first_line_index
        The index in `buffer.head_lines` of the first line to parse.
    delimiter
        One ASCII character. A space stands for any run of spaces and tabs.
    column_count
        The number of columns. Shorter rows are padded with NaN.
    text_column_indices
        The columns for which byte spans are returned in place of numbers.
    stop_at_text_row
        Whether a row with text and no number ends the table. By default it is skipped.
    """
    content = np.frombuffer(buffer.content, np.uint8)
    offset = buffer.get_line_offset(first_line_index)
    max_row_count = _count_lines(content[offset:])
    if max_row_count * column_count > _MAX_CELLS_PER_BYTE * len(content) + _CELL_ALLOWANCE:
        cause = f"most rows have far fewer cells than the {column_count} of the first"
        raise InputError(cause, "Export it again.", buffer.path)
    span_indices = np.full(column_count, -1)
    span_indices[list(text_column_indices)] = range(len(text_column_indices))
    values = np.empty((column_count, max_row_count))
    line_numbers = np.empty(max_row_count, np.int64)
    text_spans = np.zeros((len(text_column_indices), max_row_count, 2), np.int64)
    text_cell_counts, first_text_lines, decimal_marks = np.zeros((3, column_count), np.int64)
    row_count, skipped_row_count, overlong_line, is_truncated = _parse_rows(
        content, offset, first_line_index, ord(delimiter), stop_at_text_row, span_indices,
        values, line_numbers, text_spans, text_cell_counts, first_text_lines, decimal_marks,
    )  # fmt: skip
    return ParsedColumns(
        values[:, :row_count],
        line_numbers[:row_count],
        text_spans[:, :row_count],
        text_cell_counts,
        first_text_lines,
        decimal_marks,
        skipped_row_count,
        overlong_line,
        is_truncated,
    )


@jit_compile
def _count_lines(content: Bytes) -> int:
    """Return an upper bound on the number of lines. Bitwise operators let the loop vectorize."""
    line_count = 2
    for offset in range(np.uint64(max(0, len(content) - 1))):
        byte, next_byte = content[offset], content[offset + np.uint64(1)]
        line_count += (byte == _LF) | ((byte == _CR) & (next_byte != _LF) & (next_byte != _CR))
    return line_count


@jit_compile
def _parse_lines(content: Bytes, values: Floats, kinds: Integers, decimal_marks: Integers) -> None:
    """Fill the arrays of `ParsedCells` from `content`, which has one cell per line."""
    offset = 0
    for index in range(len(values)):
        offset, kinds[index], values[index], decimal_marks[index] = _parse_cell(
            content, offset, _LF
        )
        offset += 1


@jit_compile
def _parse_rows(
    content: Bytes, offset: int, line_number: int, delimiter: int, stop_at_text_row: bool,
    span_indices: Integers, values: Floats, line_numbers: Integers, text_spans: Integers,
    text_cell_counts: Integers, first_text_lines: Integers, decimal_marks: Integers,
) -> tuple[int, int, int, bool]:  # fmt: skip
    """Fill the arrays of `ParsedColumns`; return the row count and its three scalar fields."""
    end, column_count = len(content), len(values)
    row = skipped_row_count = overlong_line = previous_cell_count = byte = 0
    columns_with_text = np.empty(column_count, np.int64)
    previous_spans = np.zeros((len(text_spans), 2), np.int64)
    is_truncated = False
    while offset < end and row < len(line_numbers):
        line_number += 1
        column = number_count = text_count = 0
        has_label = False
        while True:
            # Fast path for a plain cell such as -12.5, where a call costs more than the digits.
            cell_start, sign = offset, 1.0
            if _get_byte(content, offset) == _MINUS:
                offset, sign = offset + 1, -1.0
            digits_start, point_offset, significand = offset, -1, 0
            while offset < end:
                byte = _get_byte(content, offset)
                if _ZERO <= byte <= _ZERO + 9:
                    significand = 10 * significand + byte - _ZERO
                elif byte == _POINT and point_offset < 0:
                    point_offset = offset
                else:
                    break
                offset += 1
            digit_count, exponent, decimal_mark = offset - digits_start, 0, 0
            if point_offset >= 0:
                digit_count -= 1
                exponent, decimal_mark = point_offset + 1 - offset, DECIMAL_POINT
            if offset < end and 0 < digit_count <= _MAX_DIGITS and _is_cell_end(byte, delimiter):
                kind, value = NUMBER, convert_to_float(significand, exponent) * sign
            else:
                offset, kind, value, decimal_mark = _parse_cell(content, cell_start, delimiter)
                if kind == TEXT:
                    value = np.nan

            if column >= column_count:
                if kind != MISSING and not overlong_line:
                    overlong_line = line_number
            elif span_indices[column] >= 0:
                text_spans[span_indices[column], row, 0] = cell_start
                text_spans[span_indices[column], row, 1] = offset
                has_label |= kind != MISSING
            else:
                values[column, row] = value
                decimal_marks[column] |= decimal_mark
                if kind == NUMBER:
                    number_count += 1
                elif kind == TEXT:
                    columns_with_text[text_count] = column
                    text_count += 1
            column += 1
            if _get_byte(content, offset) in (_LF, _CR):
                break
            offset += 1

        cell_count = column
        is_short = cell_count < min(column_count, previous_cell_count)
        is_truncated = offset == end and number_count > 0 and is_short
        # Skip the line ending: LF, CR, CR LF or CR CR LF.
        if _get_byte(content, offset) == _CR:
            if _get_byte(content, offset + 1) == _LF:
                offset += 1
            elif _get_byte(content, offset + 1) == _CR and _get_byte(content, offset + 2) == _LF:
                offset += 2
        offset += 1

        if number_count and not is_truncated:
            for column in range(cell_count, column_count):
                values[column, row] = np.nan
                if span_indices[column] >= 0:  # A skipped row may have left its span here.
                    text_spans[span_indices[column], row, :] = 0
            for index in range(text_count):
                column = columns_with_text[index]
                text_cell_counts[column] += 1
                if not first_text_lines[column]:
                    first_text_lines[column] = line_number
            for index in range(len(text_spans)):
                start, stop = text_spans[index, row, 0], text_spans[index, row, 1]
                previous_start, previous_stop = previous_spans[index, 0], previous_spans[index, 1]
                if row and _are_spans_equal(content, start, stop, previous_start, previous_stop):
                    text_spans[index, row, 0] = -1
                previous_spans[index, 0], previous_spans[index, 1] = start, stop
            line_numbers[row], previous_cell_count = line_number, cell_count
            row += 1
        elif text_count or has_label:
            if stop_at_text_row:
                break
            skipped_row_count += 1
    return row, skipped_row_count, overlong_line, is_truncated


@jit_compile
def _parse_cell(content: Bytes, offset: int, delimiter: int) -> tuple[int, int, float, int]:
    """Parse the cell at `offset`; return its end offset, kind, value and decimal mark flag."""
    while _is_padding(_get_byte(content, offset), delimiter):
        offset += 1
    cell_start = offset
    is_quoted = _get_byte(content, offset) == _QUOTE
    if is_quoted:
        offset += 1
        while _get_byte(content, offset) == _SPACE:
            offset += 1

    byte, sign = _get_byte(content, offset), 1
    if byte == _MINUS:
        offset, sign = offset + 1, -1
    elif byte == _PLUS:
        offset += 1
    elif (byte, _get_byte(content, offset + 1), _get_byte(content, offset + 2)) == _UNICODE_MINUS:
        offset, sign = offset + len(_UNICODE_MINUS), -1

    digits_start = offset
    offset, significand, exponent = _accumulate_digits(content, offset, 0)
    integer_digit_count, fraction_digit_count, decimal_mark = offset - digits_start, 0, 0
    byte = _get_byte(content, offset)
    if byte == _POINT or (byte == _COMMA and (is_quoted or delimiter != _COMMA)):
        fraction_start = offset + 1
        offset, significand, dropped_count = _accumulate_digits(
            content, fraction_start, significand
        )
        fraction_digit_count = offset - fraction_start
        exponent -= fraction_digit_count - dropped_count
        has_leading_zero = _get_byte(content, digits_start) == _ZERO
        if byte == _POINT:
            decimal_mark = DECIMAL_POINT
        elif fraction_digit_count == 3 and 0 < integer_digit_count <= 3 and not has_leading_zero:
            decimal_mark = AMBIGUOUS_COMMA
        else:
            decimal_mark = DECIMAL_COMMA
    is_valid = integer_digit_count + fraction_digit_count > 0

    if is_valid and _get_byte(content, offset) | _LOWERCASE_BIT == _LOWER_E:
        byte, exponent_start = _get_byte(content, offset + 1), offset + 1
        if byte in (_MINUS, _PLUS):
            exponent_start += 1
        offset, explicit_exponent, _ = _accumulate_digits(content, exponent_start, 0)
        exponent += -explicit_exponent if byte == _MINUS else explicit_exponent
        is_valid = offset > exponent_start

    if is_quoted:
        while _get_byte(content, offset) == _SPACE:
            offset += 1
        is_valid &= _get_byte(content, offset) == _QUOTE
        offset += 1
    while delimiter != _SPACE and _is_padding(_get_byte(content, offset), delimiter):
        offset += 1
    if is_valid and _is_cell_end(_get_byte(content, offset), delimiter):
        magnitude = convert_to_float(significand, exponent)
        return offset, NUMBER if magnitude < np.inf else TEXT, sign * magnitude, decimal_mark
    offset, kind, value = _parse_keyword(content, cell_start, delimiter)
    return offset, kind, value, 0


@jit_compile
def _accumulate_digits(content: Bytes, offset: int, number: int) -> tuple[int, int, int]:
    """Append digits to `number`; return the end offset, the number and the digits dropped."""
    dropped_count = 0
    while True:
        digit = _get_byte(content, offset) - _ZERO
        if digit < 0 or digit > 9:
            return offset, number, dropped_count
        if number < 10 ** (_MAX_DIGITS - 1):
            number = 10 * number + digit
        else:
            dropped_count += 1
        offset += 1


@jit_compile
def _parse_keyword(content: Bytes, offset: int, delimiter: int) -> tuple[int, int, float]:
    """Skip a cell that is not a number; return its end offset, kind and value."""
    key, is_quoted, is_inside_quotes = 0, _get_byte(content, offset) == _QUOTE, False
    while not _is_cell_end(_get_byte(content, offset), _LF if is_inside_quotes else delimiter):
        byte = _get_byte(content, offset)
        if is_quoted and byte == _QUOTE:
            is_inside_quotes = not is_inside_quotes
        elif not _is_padding(byte, delimiter) and key < _MAX_KEY:
            key = 256 * key + (byte | _LOWERCASE_BIT)
        offset += 1
    for missing_key in _MISSING_KEYS:
        if key == missing_key:
            return offset, MISSING, np.nan
    if key == _INFINITY_KEY:
        return offset, TEXT, np.inf
    if key == _NEGATIVE_INFINITY_KEY:
        return offset, TEXT, -np.inf
    return offset, TEXT, np.nan


@jit_compile
def _get_byte(content: Bytes, offset: int) -> int:
    """Return the byte at `offset`, or LF past the end."""
    # An unsigned index avoids numba's check for a negative one.
    return np.int64(content[np.uint64(offset)]) if offset < len(content) else _LF  # type: ignore[return-value]


@jit_compile
def _is_padding(byte: int, delimiter: int) -> bool:
    return byte == _SPACE or (byte == _TAB and delimiter != _TAB)


@jit_compile
def _is_cell_end(byte: int, delimiter: int) -> bool:
    is_delimiter = (byte == delimiter) | (byte == _TAB and delimiter == _SPACE)
    return is_delimiter | (byte == _LF) | (byte == _CR)


@jit_compile
def _are_spans_equal(
    content: Bytes, start: int, stop: int, other_start: int, other_stop: int
) -> bool:
    is_equal = stop - start == other_stop - other_start
    for index in range(stop - start if is_equal else 0):
        is_equal &= content[start + index] == content[other_start + index]
    return is_equal
