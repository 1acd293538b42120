"""Changes to the rows of a `Manifest`, which leave every other line as the user wrote it."""

import codecs
import csv
import io
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from kineme.io.column_names import COUNT_UNITS, SECONDS_PER_UNIT, TRUE_CELLS, split_time_title
from kineme.io.manifest import Manifest
from kineme.io.table import escape_formula, format_csv
from kineme.io.table_buffer import read_table_lines

_NEW_MANIFEST_COLUMNS = ("path", "label", "grade", "subject", "take")
_BYTE_ORDER_MARK = "\ufeff"


def read_manifest_rows(path: Path) -> list[dict[str, str]]:
    """Return the rows of the manifest at `path`. Each has every column of a new manifest."""
    blank_row = dict.fromkeys(_NEW_MANIFEST_COLUMNS, "")
    return [blank_row | row for row in Manifest(path).list_rows()] if _has_content(path) else []


def extend_manifest(path: Path, rows: Sequence[Mapping[str, str]]) -> bytes:
    """Return the content of a manifest with more rows.

    Parameters
    ----------
    path
        The manifest, which may be empty or absent. It is not changed.
    rows
        Cells by standard column name.
    """
    if not _has_content(path):
        used_names = (name for row in rows for name, cell in row.items() if cell)
        names = list(dict.fromkeys([*_NEW_MANIFEST_COLUMNS, *used_names]))
        cells = ([row.get(name, "") for name in names] for row in rows)
        return format_csv([names, *cells]).encode()
    editor = ManifestEditor(Manifest(path))
    editor.append_rows(rows)
    return editor.encode()


class ManifestEditor:
    """Edits the text of `manifest` in memory, in its encoding, delimiter and column order.

    Row indices are those of `manifest.table`, and no edit changes them. A column that an edit
    needs is added after the others.
    """

    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self._table = manifest, manifest.table
        self._lines, self._encoding = read_table_lines(manifest.path)
        self._names = [name.casefold() for name in self._table.header_names]
        self._header_index = self._table.header_line_number - 1
        self._line_ending = _get_line_ending(self._lines[self._header_index]) or "\n"

    def update_row(self, row_index: int, cells_by_name: Mapping[str, str]) -> None:
        """Set the cells of row `row_index` that `cells_by_name` gives by case-folded name."""
        line_index = self._table.line_numbers[row_index] - 1
        cells, line_count = self._read_row(line_index)
        # An earlier edit has joined the row's lines into the first, and emptied the others.
        ending = _get_line_ending("".join(self._lines[line_index : line_index + line_count]))
        line = self._format_row(cells, cells_by_name) + ending
        self._lines[line_index : line_index + line_count] = [line] + [""] * (line_count - 1)

    def set_interval(self, row_index: int, start_s: float, end_s: float) -> None:
        """Write `start_s` and `end_s`, which may be infinite, to row `row_index` in its units."""
        titles = self._manifest.interval_titles
        times_s = {"start": start_s, "end": end_s}
        if "duration" in titles:
            times_s = {"start": start_s, "duration": end_s - start_s}
        cells = {}
        for role, time_s in times_s.items():
            title = titles.get(role, role)
            # Without `end`, a new `start` would turn an unused `duration` into every clip's end.
            self._add_column(title.casefold())
            cells[title.casefold()] = self._format_time(time_s, title, row_index)
        self.update_row(row_index, cells)

    def remove_rows(self, row_indices: Iterable[int]) -> None:
        """Delete the rows `row_indices`."""
        for row_index in row_indices:
            line_index = self._table.line_numbers[row_index] - 1
            _, line_count = self._read_row(line_index)
            self._lines[line_index : line_index + line_count] = [""] * line_count

    def append_rows(self, rows: Iterable[Mapping[str, str]]) -> None:
        """Add `rows` as included rows. A `take` is written only if there is such a column."""
        flags = (cell for cell in self._table.get_strings("include") if cell)
        spellings = [flag if flag.casefold() in TRUE_CELLS else "" for flag in flags]
        defaults = {"include": next(filter(None, spellings), "yes")} if spellings else {}
        for row in rows:
            if not _get_line_ending(next(filter(None, reversed(self._lines)))):
                self._lines.append(self._line_ending)
            cells = {**defaults, **row}
            if "take" not in self._names:
                cells.pop("take", None)
            self._lines.append(self._format_row([], cells) + self._line_ending)

    def encode(self) -> bytes:
        """Return the edited file, in UTF-8 if its own encoding cannot hold a new cell."""
        text = "".join(self._lines)
        try:
            return text.encode(self._encoding)
        except UnicodeEncodeError:
            return codecs.BOM_UTF8 + text.encode()  # Spreadsheets need the mark to detect UTF-8.

    def _read_row(self, line_index: int) -> tuple[list[str], int]:
        """Return the cells of the row that starts at a line, and the number of lines it spans."""
        lines = (self._lines[index] for index in range(line_index, len(self._lines)))
        reader = csv.reader(lines, delimiter=self._table.delimiter, skipinitialspace=True)
        return next(reader), reader.line_num

    def _format_row(self, cells: list[str], cells_by_name: Mapping[str, str]) -> str:
        """Return `cells`, updated from `cells_by_name`, as text without a line ending."""
        for name in itertools.compress(cells_by_name, cells_by_name.values()):
            self._add_column(name)
        cells += [""] * (len(self._names) - len(cells))
        for name in cells_by_name.keys() & self._names:
            cells[self._names.index(name)] = escape_formula(cells_by_name[name])
        text = io.StringIO()
        csv.writer(text, delimiter=self._table.delimiter).writerow(cells)
        return text.getvalue().removesuffix("\r\n")

    def _add_column(self, name: str) -> None:
        """Add an absent column to the header, and to its repetitions in a concatenated file."""
        if name in self._names:
            return
        self._names.append(name)
        header = self._lines[self._header_index].strip(f"{_BYTE_ORDER_MARK}\r\n")
        for index, line in enumerate(self._lines):
            if line.strip(f"{_BYTE_ORDER_MARK}\r\n") == header:
                text = line.rstrip("\r\n")
                self._lines[index] = f"{text}{self._table.delimiter}{name}{line[len(text) :]}"

    def _format_time(self, time_s: float, title: str, row_index: int) -> str:
        """Return a time as a cell of column `title`, with the table's decimal mark."""
        if time_s == math.inf:
            return ""
        _, unit = split_time_title(title, self._table.get_unit(title))
        if unit in COUNT_UNITS:
            rate_hz = self._table.parse_numbers("fps")[row_index]
            if not rate_hz > 0:
                cause = f"has no `fps`, and column {title!r} counts frames"
                raise self._table.make_row_error(row_index, cause, "Fill it in.")
            return str(round(time_s * rate_hz))
        number = f"{round(time_s, 3) / SECONDS_PER_UNIT.get(unit, 1.0):.6f}".rstrip("0").rstrip(".")
        if not self._has_decimal_commas():
            return number
        # Three digits after a comma could be a group of thousands.
        return number.replace(".", ",") + "0" * (len(number.partition(".")[2]) == 3)

    def _has_decimal_commas(self) -> bool:
        """Follow the existing times. Without any fraction, a semicolon implies a decimal comma."""
        titles = self._manifest.interval_titles.values()
        text = "".join(cell for title in titles for cell in self._table.get_strings(title))
        return not {".", ":"} & set(text) and ("," in text or self._table.delimiter == ";")


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _get_line_ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]
