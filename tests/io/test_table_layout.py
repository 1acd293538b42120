from pathlib import Path

import pytest

from kineme.io.table_buffer import TableBuffer
from kineme.io.table_layout import find_named_header, find_numeric_rows


def make_buffer(text):
    return TableBuffer(Path("table.txt"), text.encode())


@pytest.mark.parametrize("required_column_count", [None, 4])
@pytest.mark.parametrize(
    ("row", "delimiter"),
    [
        ("0.5,7,9,1", ","),
        ("5, 7, 9, 1", ","),
        ("0.5,7,9,1,left hand", ","),
        ("0,5;7;9;1", ";"),
        ("0,5;\t7;\t9;\t1", ";"),
        ("0,5\t7\t9\t1\ta;b", "\t"),
        ("0.5|7|9|1", "|"),
        ("7  9 1 0,5", " "),
        ("0,5 7,5 9,5 1,5", " "),
    ],
)
def test_numeric_rows_are_found_below_a_preamble(row, delimiter, required_column_count):
    buffer = make_buffer("Take 2, day 3\n# 2024 10 05 12\n\n" + f"{row}\n" * 6)
    layout = find_numeric_rows(buffer, required_column_count)
    assert (layout.delimiter, layout.first_line_index) == (delimiter, 3)


def test_repeated_tabs_are_blank_cells_unless_every_cell_is_required():
    buffer = make_buffer("5\t\t7\t9\t1\n" * 6)
    assert find_numeric_rows(buffer).sample_rows[0] == ["5", "", "7", "9", "1"]
    assert find_numeric_rows(buffer, 4).sample_rows[0] == ["5", "7", "9", "1"]


def test_named_header_determines_the_delimiter():
    buffer = make_buffer("path\npath,exclude\n" + "a1.c3d,TA; SOL; GM\n" * 6)
    layout = find_named_header(buffer, lambda names: "path" in names)
    assert (layout.delimiter, layout.header_rows[-1]) == (",", ["path", "exclude"])
