"""The bytes of a text table or a workbook, with only the first lines decoded."""

import codecs
import csv
import io
import itertools
import mmap
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kineme.errors import InputError, make_missing_extra_error
from kineme.io.files import decode_text, validate_input_file

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_WORKBOOK_BYTES = 2**28

_MAX_HEAD_BYTES = 2**20
_MAX_HEAD_LINES = 600
_UTF16_PROBE_BYTES = 200
_MIN_UTF16_NUL_FRACTION = 0.2
"""UTF-16 of ASCII text is half NUL bytes. Fewer in the leading bytes are stray ones."""
_MAX_WORKSHEET_HEIGHT_RATIO = 10
"""A worksheet is metadata if the longest one has more than this many times its rows."""
# CR CR LF is one line ending: Python's csv module writes it to a text-mode file on Windows.
_LINE_PATTERN = r"[^\r\n]*(?:\r\r?\n|\r|\n)|[^\r\n]+"
_LINE = re.compile(_LINE_PATTERN.encode())


@dataclass(frozen=True)
class TableBuffer:
    """Delimited text in memory.

    Parameters
    ----------
    path
        The source file, for error messages.
    content
        The text, in an encoding whose digits and delimiters are those of ASCII.
    notes
        Messages for the user about how the file was opened.
    """

    path: Path
    content: bytes | mmap.mmap
    notes: tuple[str, ...] = ()

    @cached_property
    def head_lines(self) -> list[str]:
        """The first 600 lines within the first MiB, decoded and without line endings."""
        head = b"\n".join(line.rstrip(b"\r\n") for line in self._raw_head_lines)
        return self.decode_bytes(head).split("\n")

    def get_line_offset(self, line_index: int) -> int:
        """Return the byte offset of `head_lines[line_index]`, after any byte-order mark."""
        if line_index == 0 and self.content[: len(codecs.BOM_UTF8)] == codecs.BOM_UTF8:
            return len(codecs.BOM_UTF8)
        return sum(map(len, self._raw_head_lines[:line_index]))

    def decode_bytes(self, encoded: bytes) -> str:
        """Decode `encoded`, a part of `content`, as UTF-8 or Windows-1252."""
        return decode_text(encoded, self.path, ["utf_8", "cp1252"])

    @cached_property
    def _raw_head_lines(self) -> list[bytes]:
        matches = _LINE.finditer(self.content[:_MAX_HEAD_BYTES])
        return [match.group() for match in itertools.islice(matches, _MAX_HEAD_LINES)]


def open_table_buffer(path: Path, max_bytes: int) -> TableBuffer:
    """Memory-map a text file, or convert the first data worksheet of a workbook to CSV.

    Parameters
    ----------
    path
        A text file in UTF-8, UTF-16 or Windows-1252, or a file with one of `WORKBOOK_SUFFIXES`.
    max_bytes
        The size limit for a text file. The limit for a workbook is `MAX_WORKBOOK_BYTES`.
    """
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        validate_input_file(path, MAX_WORKBOOK_BYTES)
        return _convert_workbook(path)
    validate_input_file(path, max_bytes)
    with path.open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if _is_utf16(content):
        return TableBuffer(path, decode_text(content[:], path, ["utf_16", "utf_16_le"]).encode())
    buffer = TableBuffer(path, content)
    if content[-1] == 0:  # A crash can leave the last disk block filled with NUL bytes.
        buffer = TableBuffer(
            path, content[:].rstrip(b"\0"), ("NUL bytes at its end were ignored.",)
        )
    # Further on, the parsers report a NUL byte as a cell that is not a number.
    if (offset := buffer.content.find(b"\0", 0, _MAX_HEAD_BYTES)) >= 0:
        line_number = len(_LINE.findall(buffer.content[: offset + 1]))
        remedy = "Delete that byte, or export the table again as text."
        raise InputError(f"line {line_number} has a NUL byte, which text does not", remedy, path)
    return buffer


def read_table_lines(path: Path) -> tuple[list[str], str]:
    """Read the text table at `path` for editing.

    Returns
    -------
    lines, encoding
        The lines as `TableBuffer` counts them, with their endings and any byte-order mark, and the
        codec that encodes them to the bytes of the file.
    """
    content = path.read_bytes()
    if _is_utf16(content):
        encoding = "utf_16_be" if content.startswith(codecs.BOM_UTF16_BE) else "utf_16_le"
    else:
        encoding = "utf_8" if content.decode(errors="ignore").encode() == content else "cp1252"
    return re.findall(_LINE_PATTERN, content.decode(encoding).rstrip("\0")), encoding


def _is_utf16(content: bytes | mmap.mmap) -> bool:
    probe = content[:_UTF16_PROBE_BYTES].rstrip(b"\0")
    has_byte_order_mark = probe.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return has_byte_order_mark or probe.count(0) > _MIN_UTF16_NUL_FRACTION * len(probe)


def _convert_workbook(path: Path) -> TableBuffer:
    """Convert the first worksheet with at least a tenth of the longest one's rows to CSV."""
    try:
        from python_calamine import CalamineWorkbook
    except ImportError as error:
        raise make_missing_extra_error("lab", "reading a workbook") from error
    try:
        with CalamineWorkbook.from_path(str(path)) as workbook:
            worksheets = [
                workbook.get_sheet_by_name(name, load_merged_cells=False)
                for name in workbook.sheet_names
            ]
            max_height = max(worksheet.height for worksheet in worksheets)
            data_worksheets = [
                worksheet
                for worksheet in worksheets
                if _MAX_WORKSHEET_HEIGHT_RATIO * worksheet.height >= max_height
            ]
            rows = data_worksheets[0].to_python()
    except Exception as error:  # python-calamine raises many exception types on a corrupt file.
        cause = f"is not a readable workbook ({error})"
        raise InputError(cause, "Save it again, or export it as CSV.", path) from error
    text = io.StringIO()
    # A workbook stores the label 3 as the float 3.0.
    csv.writer(text).writerows(
        [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
        for row in rows
    )
    notes = []
    if len(data_worksheets) > 1:
        notes.append(f"Only the first of {len(data_worksheets)} sheets of data was read.")
    return TableBuffer(path, text.getvalue().encode(), tuple(notes))
