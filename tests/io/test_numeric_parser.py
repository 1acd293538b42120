from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kineme.io.numeric_parser import parse_cells, parse_columns
from kineme.io.table_buffer import TableBuffer


def parse_text(text, delimiter=",", column_count=2):
    return parse_columns(TableBuffer(Path("table.csv"), text.encode()), 0, delimiter, column_count)


@given(
    st.lists(st.tuples(*[st.floats(-1e300, 1e300)] * 2), min_size=1),
    st.sampled_from(["{!r}", "{:.4f}", "{:+.6E}", '" {:g}"', "  {:.20g}"]),
    st.sampled_from([",", ";", "\t", " "]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
)
def test_columns_equal_python_float(rows, number_format, delimiter, line_ending):
    cells = [[number_format.format(value) for value in row] for row in rows]
    parsed = parse_text(line_ending.join(map(delimiter.join, cells)), delimiter)
    expected = [[float(cell.strip('"')) for cell in row] for row in cells]
    np.testing.assert_array_equal(parsed.values.T, expected)


def test_cells_are_correctly_rounded_at_every_exponent():
    rng = np.random.default_rng(0)
    significands = rng.integers(0, 10 ** rng.integers(1, 19, 50_000))
    exponents = rng.integers(-350, 320, len(significands))
    cells = [f"{digits}e{power}" for digits, power in zip(significands, exponents, strict=True)]
    ties = [f"{2**53 + odd}{suffix}" for odd in (1, 3) for suffix in ("", ".0", ".01")]
    ties += [f"{2**52 + offset}.5" for offset in range(4)]
    limits = ["2.4e-324", "2.5e-324", "2.2250738585072011e-308", "1.7976931348623159e308", "1e23"]
    cells += [*ties, *limits, str(2**59 - 1), "-inf", "\N{NO-BREAK SPACE}\N{FULLWIDTH DIGIT ONE}"]
    np.testing.assert_array_equal(parse_cells(cells).values, [float(cell) for cell in cells])


@given(st.text("0123456789.,-+eE xNa", max_size=8))
def test_split_and_unsplit_cells_are_parsed_alike(cell):
    columns, cells = parse_text(f"1;{cell}\n", ";"), parse_cells([cell])
    np.testing.assert_array_equal(
        columns.values[1], np.where(cells.is_number, cells.values, np.nan)
    )
    assert columns.decimal_marks[1] == cells.decimal_marks[0]


@given(st.text('0123456789.,;-+eE" \n\rxN', max_size=60), st.sampled_from(",; "))
def test_any_text_gives_rows_with_valid_line_numbers(text, delimiter):
    parsed = parse_text(text, delimiter)
    assert set(parsed.line_numbers) <= set(range(1, len(text.splitlines()) + 1))
    assert np.isfinite(parsed.values).any(axis=0).all()


@pytest.mark.parametrize("cell", ["1.2.3", "1e", "-", ".", "12 34", "1e999", "0x10", "inf", '"1'])
def test_non_numeric_cell_is_counted_as_text(cell):
    parsed = parse_text(f"1,2\n3,{cell}\n")
    assert (parsed.text_cell_counts[1], parsed.first_text_lines[1]) == (1, 2)
    assert np.isnan(parsed.values[1, 1])


def test_blanks_and_missing_value_keywords_are_not_text():
    parsed = parse_text("1,\n2,NaN\n3,#N/A\n4\n5,\N{MINUS SIGN}6\n")
    np.testing.assert_array_equal(parsed.values[1], [np.nan] * 4 + [-6])
    assert not parsed.text_cell_counts.any()
