"""Tables with named columns: reading CSV files and workbooks, and writing CSV."""

import csv
import difflib
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.errors import InputError
from kineme.io.column_names import (
    find_standard_name,
    is_unit,
    is_units_row,
    normalize_name,
    split_unit,
)
from kineme.io.files import MAX_TEXT_BYTES, write_bytes
from kineme.io.table_buffer import open_table_buffer
from kineme.io.table_layout import (
    THOUSANDS_REMEDY,
    TableLayout,
    find_ambiguous_columns,
    find_named_header,
)

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
"""A spreadsheet evaluates a cell that starts with one of these."""
_DIGIT = re.compile(r"\d")
_LEADING_DIGIT = re.compile(r"\W*\d")
_MIN_MISSPELLING_SIMILARITY = 0.8
"""difflib's ratio for two swapped letters in a name of five. `site` and `side` have 0.75."""

_Cells: TypeAlias = Sequence[str] | Floats
_Body: TypeAlias = tuple[Sequence[int], Sequence[_Cells]]
"""The line number of each row, and the cells of each column."""


class MissingHeaderError(InputError):
    """No row of a table holds the required column names."""


@dataclass(frozen=True)
class Table:
    """The cells of a table, by column. Column names are looked up case-insensitively.

    Parameters
    ----------
    path
        The source file, for error messages, or None for data in memory.
    columns
        The cells under each name, as strings or as numbers that are already parsed.
    line_numbers
        The 1-based line on which each row begins in the file.
    delimiter
        The delimiter of the file.
    text_columns
        The case-folded names of the columns that are known to hold text.
    units
        The cells of the row of units, by column name, if the table has such a row.
    notes
        Messages for the user about how the table was read.
    row_noun
        What `line_numbers` count, for error messages.
    header_line_number, header_names
        The line of the header, and the name of each of its cells, which may be blank.
    """

    path: Path | None
    columns: dict[str, _Cells]
    line_numbers: Sequence[int]
    delimiter: str
    text_columns: Sequence[str] = ()
    units: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    row_noun: str = "line"
    header_line_number: int = 1
    header_names: Sequence[str] = ()

    def __contains__(self, name: str) -> bool:
        return any(column.casefold() == name.casefold() for column in self.columns)

    def get_strings(self, name: str) -> list[str]:
        """Return column `name` as text, so that `NA` and `01` are kept. It is blank if absent."""
        if name not in self:
            return [""] * len(self.line_numbers)
        cells = self._get_cells(name)
        normalized = {cell: _normalize_cell(cell) for cell in set(cells)}
        if all(cell == text for cell, text in normalized.items()):
            return list(cells)
        return list(map(normalized.__getitem__, cells))

    def get_paths(self, name: str) -> list[str]:
        """Like `get_strings`, but keep non-breaking and repeated spaces, as a file name may."""
        return [
            _unescape_formula(unicodedata.normalize("NFC", str(cell).strip()))
            for cell in self._get_cells(name)
        ]

    def get_unit(self, name: str) -> str:
        """Return the unit of column `name`, from its title or the row of units, or ""."""
        unit = split_unit(name)[1]
        return unit if is_unit(unit) or "/" in unit else self.units.get(name, "")

    def select_rows(self, mask: Sequence[bool] | Array) -> "Table":
        """Return the rows for which `mask`, of shape (row,), is true."""
        columns: dict[str, _Cells] = {
            name: cells[np.asarray(mask, bool)]
            if isinstance(cells, np.ndarray)
            else list(itertools.compress(cells, mask))
            for name, cells in self.columns.items()
        }
        return replace(
            self, columns=columns, line_numbers=list(itertools.compress(self.line_numbers, mask))
        )

    def list_unused_columns(
        self, used_names: Collection[str], standard_names: Collection[str]
    ) -> list[str]:
        """Return the names of the columns that hold something and that the reader does not use.

        Parameters
        ----------
        used_names
            The columns that the reader uses, in any letter case.
        standard_names
            The optional columns that the reader would have used.

        Raises
        ------
        InputError
            If an unused column looks like a misspelling of one of `standard_names`.
        """
        used_keys = {name.casefold() for name in used_names}
        absent_names = [name for name in standard_names if name not in self]
        names = [
            name
            for name in self.columns
            if name.casefold() not in used_keys and any(self.get_strings(name))
        ]
        for name in names:
            for match in difflib.get_close_matches(
                name.casefold(), absent_names, 1, _MIN_MISSPELLING_SIMILARITY
            ):
                remedy = (
                    f"Rename it to `{match}` to use it, or to something unlike that to ignore it."
                )
                raise InputError(f"column {name!r} may be meant as `{match}`", remedy, self.path)
        return names

    def parse_numbers(self, name: str) -> Floats:
        """Return column `name` as numbers of shape (row,), with NaN for blanks or if it is absent.

        Raises
        ------
        InputError
            If a cell is not a number, or a comma in it could separate thousands.
        """
        cells = self._get_cells(name)
        if isinstance(cells, np.ndarray):
            return cells
        if not any(cells):  # Avoids importing numba for an optional column.
            return np.full(len(cells), np.nan)
        from kineme.io.numeric_parser import DECIMAL_POINT, TEXT, parse_cells

        parsed = parse_cells(cells)
        is_invalid = (parsed.kinds == TEXT) & np.isnan(parsed.values)
        if is_invalid.any():
            row = int(is_invalid.argmax())
            cause = f"{cells[row].strip()!r} in column {name!r} is not a number"
            remedy = "Write a plain number without a thousands separator, such as 1234.5."
            raise self.make_row_error(row, cause, remedy)
        has_comma = parsed.decimal_marks & ~DECIMAL_POINT > 0
        if has_comma.any() and self._has_ambiguous_commas(parsed.decimal_marks):
            row = int(has_comma.argmax())
            cause = f"the comma in {cells[row].strip()!r}, column {name!r}, may mark thousands"
            raise self.make_row_error(row, cause, THOUSANDS_REMEDY)
        return parsed.values

    def is_text_column(self, name: str) -> bool:
        """Return whether column `name` has text and no cell that starts like a number."""
        cells = self._get_cells(name)
        if isinstance(cells, np.ndarray) or any(map(_LEADING_DIGIT.match, cells)):
            return False
        from kineme.io.numeric_parser import TEXT, parse_cells

        return bool((parse_cells(cells).kinds == TEXT).any())

    def make_row_error(self, row: int, cause: str, remedy: str) -> InputError:
        """Build an `InputError` from `cause` and `remedy` that names the line of index `row`."""
        return InputError(f"{self.row_noun} {self.line_numbers[row]}: {cause}", remedy, self.path)

    def _get_cells(self, name: str) -> _Cells:
        for column, cells in self.columns.items():
            if column.casefold() == name.casefold():
                return cells
        return [""] * len(self.line_numbers)

    def _has_ambiguous_commas(self, cell_marks: Integers) -> bool:
        """Decide from a column's decimal marks or, failing that, from all numeric columns."""
        column_marks = [np.bitwise_or.reduce(cell_marks)]
        if not find_ambiguous_columns(np.array(column_marks), self.delimiter)[0]:
            return False
        column_marks += self._numeric_column_marks
        return bool(find_ambiguous_columns(np.array(column_marks), self.delimiter)[0])

    @cached_property
    def _numeric_column_marks(self) -> list[int]:
        """The bitwise OR of the decimal mark flags in each unparsed column that has no text."""
        from kineme.io.numeric_parser import TEXT, parse_cells

        parsed_columns = (
            parse_cells(cells)
            for name, cells in self.columns.items()
            if name.casefold() not in self.text_columns and not isinstance(cells, np.ndarray)
        )
        return [
            int(np.bitwise_or.reduce(parsed.decimal_marks))
            for parsed in parsed_columns
            if TEXT not in parsed.kinds
        ]


def read_table(
    path: Path,
    required_columns: Sequence[str],
    text_columns: Sequence[str] | None = None,
    *,
    is_header: Callable[[list[str]], bool] | None = None,
    standard_names: Collection[str] = (),
    retained_titles: Collection[str] = (),
    allow_empty: bool = False,
) -> Table:
    """Read a CSV file or a workbook.

    The header may follow a title and precede a row of units. Blank rows are skipped.

    Parameters
    ----------
    path
        The file.
    required_columns
        The case-folded names that identify the header.
    text_columns
        For a table of mostly numbers: the case-folded names of all columns that will be read as
        text. The others are then parsed in one compiled pass where possible, and rows of only
        missing values, such as `NaN,NaN`, count as blank.
    is_header
        For a header with several forms: returns whether a row of case-folded cells is one.
        `required_columns` then only describes the header in an error message.
    standard_names
        The columns that may have another spelling, such as `participant` for `subject`. They are
        renamed, with a note.
    retained_titles
        The case-folded titles that are never renamed.
    allow_empty
        Whether the table may have a header and no rows.

    Raises
    ------
    InputError
        If there is no header or no row, a name is repeated, or a row is longer than the header.
    """
    buffer = open_table_buffer(path, MAX_TEXT_BYTES)

    def has_required_columns(titles: list[str]) -> bool:
        return set(required_columns) <= {
            find_standard_name(title, standard_names) or title for title in titles
        }

    layout = find_named_header(buffer, is_header or has_required_columns)
    if layout is None:
        cause = f"has no header with the columns {', '.join(required_columns)}"
        remedy = "Name the columns in the first row, and separate them with commas."
        raise MissingHeaderError(cause, remedy, path)
    header, header_line_number = layout.header_rows[-1], layout.first_line_index
    names, notes = standardize_names(
        list(map(_normalize_cell, header)), standard_names, path, retained_titles
    )
    units = {}
    for line_index, cells in itertools.islice(layout.iter_rows(layout.first_line_index), 1):
        if is_units_row(cells):
            units = {name: cell.strip("()[] ") for name, cell in zip(names, cells, strict=False)}
            layout = replace(layout, first_line_index=line_index + 1)
    body = None if text_columns is None else _parse_numeric_body(layout, names, text_columns)
    line_numbers, columns = body or _split_body(
        layout, header, skip_missing=text_columns is not None
    )
    if not len(line_numbers) and not allow_empty:
        raise InputError("has a header and no rows", "Add the rows, or export it again.", path)
    columns_by_name = {name: cells for name, cells in zip(names, columns, strict=False) if name}
    return Table(
        path,
        columns_by_name,
        line_numbers,
        layout.delimiter,
        text_columns or (),
        units,
        (*buffer.notes, *notes),
        header_line_number=header_line_number,
        header_names=names,
    )


def standardize_names(
    titles: Sequence[str],
    standard_names: Collection[str],
    path: Path | None,
    retained_titles: Collection[str] = (),
) -> tuple[list[str], list[str]]:
    """Rename the columns that are another spelling of a standard column which the table lacks.

    Parameters
    ----------
    titles
        The names in the header.
    standard_names
        The standard columns to look for.
    path
        The source file, for error messages.
    retained_titles
        The case-folded titles that are never renamed.

    Returns
    -------
    The names, and a note for each that changed.

    Raises
    ------
    InputError
        If two columns have the same name, or could both be one standard column.
    """
    name_counts = Counter(title.casefold() for title in titles if title)
    for name, count in name_counts.items():
        if count > 1:
            raise InputError(f"has two columns named {name!r}", "Rename or remove one.", path)
    absent_names = [name for name in standard_names if name not in name_counts]
    title_by_name: dict[str, str] = {}
    for title in titles:
        if title.casefold() not in retained_titles and (
            match := find_standard_name(title, absent_names)
        ):
            if match in title_by_name:
                cause = f"columns {title_by_name[match]!r} and {title!r} could both be `{match}`"
                raise InputError(cause, f"Rename the right one to `{match}`.", path)
            title_by_name[match] = title
    name_by_title = {title: name for name, title in title_by_name.items()}
    notes = [f"Column {title!r} was read as {name}." for title, name in name_by_title.items()]
    return [name_by_title.get(title, title) for title in titles], notes


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file atomically, in UTF-8.

    Parameters
    ----------
    path
        The output file. An existing one is replaced.
    header
        The column names.
    rows
        One value per column in each row, formatted by `format_csv`.
    """
    write_bytes(path, format_csv(itertools.chain([header], rows)).encode())


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """Format `rows` as CSV, with an apostrophe before text that a spreadsheet would evaluate."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def escape_formula(cell: str) -> str:
    """Put an apostrophe before a `cell` that a spreadsheet would evaluate."""
    return f"'{cell}" if cell.startswith(_FORMULA_PREFIXES) else cell


def _normalize_cell(cell: str) -> str:
    return _unescape_formula(normalize_name(cell))


def _unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `format_csv` adds."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_PREFIXES) else cell


def _parse_numeric_body(
    layout: TableLayout, names: Sequence[str], text_columns: Sequence[str]
) -> _Body | None:
    """Parse the rows in one compiled pass. Return None if any row or cell is irregular."""
    from kineme.io.numeric_parser import parse_columns

    buffer, delimiter = layout.buffer, layout.delimiter
    # Unnamed columns are discarded, so they are no evidence of the decimal mark either.
    text_indices = [
        index for index, name in enumerate(names) if not name or name.casefold() in text_columns
    ]
    parsed = parse_columns(buffer, layout.first_line_index, delimiter, len(names), text_indices)
    if (
        not len(parsed.line_numbers)
        or parsed.skipped_row_count
        or parsed.overlong_line
        or parsed.is_truncated
        or parsed.text_cell_counts.any()
        or find_ambiguous_columns(parsed.decimal_marks, delimiter).any()
    ):
        return None
    columns: list[_Cells] = list(parsed.values)
    for index, spans in zip(text_indices, parsed.text_spans, strict=True):
        if not names[index]:
            continue
        # Decode only the first cell of each run of equal labels.
        starts_run = spans[:, 0] >= 0
        encoded = (buffer.content[start:stop] for start, stop in spans[starts_run].tolist())
        lines = buffer.decode_bytes(b"\n".join(encoded)).split("\n")
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            labels = np.array(["".join(row) for row in rows], dtype=object)
        except csv.Error:
            return None
        if len(labels) != len(lines):  # A quoted cell continues on the next line.
            return None
        columns[index] = labels[np.cumsum(starts_run) - 1].tolist()
    return parsed.line_numbers.tolist(), columns


def _split_body(layout: TableLayout, header: list[str], *, skip_missing: bool) -> _Body:
    """Split the rows into strings, skipping blank rows and repetitions of the header."""
    buffer, delimiter = layout.buffer, layout.delimiter
    text = buffer.decode_bytes(buffer.content[:]).replace("\r\r\n", "\n")
    lines = itertools.islice(io.StringIO(text, newline=None), layout.first_line_index, None)
    # The extra line is an empty row, unless a quote that is still open takes it into a cell.
    reader = csv.reader(itertools.chain(lines, "\n"), delimiter=delimiter, skipinitialspace=True)
    line_numbers, rows, row = [], [], []
    line_number = next_line_number = layout.first_line_index + 1
    try:
        for row in reader:
            line_number = next_line_number
            next_line_number = layout.first_line_index + reader.line_num + 1
            if not "".join(row).strip() or (skip_missing and _is_missing_row(row)):
                continue
            if row[0].strip() == header[0] and [cell.strip() for cell in row] == header:
                continue
            if "".join(row[len(header) :]).strip():
                cause = (
                    f"line {line_number} has more cells than the header, which has {len(header)}"
                )
                raise InputError(cause, f"Quote any cell that holds {delimiter!r}.", buffer.path)
            line_numbers.append(line_number)
            rows.append(row + [""] * (len(header) - len(row)))
    except csv.Error as error:
        cause = f"line {next_line_number} is not CSV ({error})"
        raise InputError(cause, "Look for an unclosed quote.", buffer.path) from error
    if row:
        cause = f"line {line_number} opens a quote that is never closed"
        raise InputError(cause, "Close or delete the quote.", buffer.path)
    return line_numbers, list(zip(*rows, strict=False)) or [()] * len(header)


def _is_missing_row(row: Sequence[str]) -> bool:
    """Return whether every cell is blank or a keyword for a missing value."""
    if _DIGIT.search("".join(row)):
        return False
    from kineme.io.numeric_parser import MISSING, parse_cells

    return bool((parse_cells(row).kinds == MISSING).all())
