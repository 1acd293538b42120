import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kineme.errors import InputError
from kineme.io.table import read_table, write_table

CLEAN = "name,size\nNA,1.5\n01,-20.25\n"
with_both_row_splitters = pytest.mark.parametrize("text_columns", [None, ["name"]])


def write_and_read(tmp_path, content, text_columns=None):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, ["name"], text_columns)


@with_both_row_splitters
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("name,size", " NAME , Size"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace("\n", ",\n"),
        ("Größe in µm\n" + CLEAN).encode("cp1252"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-8-sig"),
        "Sizes by name\n\n" + CLEAN,
        '"","name","size"\n"1","NA",1.5\n"2","01",-20.25\n',
        'size, name\n1.5, "NA"\n-20.25, "01"\n',
        "name,size\nNA,1.5\nname,size\n01,-20.25\n",
    ],
)
def test_table_variants_give_the_same_cells(tmp_path, content, text_columns):
    table = write_and_read(tmp_path, content, text_columns)
    assert table.get_strings("name") == ["NA", "01"]
    assert table.parse_numbers("size").tolist() == [1.5, -20.25]


@with_both_row_splitters
def test_rows_keep_their_line_numbers(tmp_path, text_columns):
    assert list(write_and_read(tmp_path, "title\n" + CLEAN, text_columns).line_numbers) == [3, 4]
    assert list(write_and_read(tmp_path, "name,size\na,1\n\nb,2\n", text_columns).line_numbers) == [
        2,
        4,
    ]


@with_both_row_splitters
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,size\na,1\nb,big\n", "line 3: 'big' in column 'size'"),
        ('name,size\na,"1,234"\n', "may mark thousands"),
        ("name;size\na;12,5\nb;1.065,25\n", "line 3: '1.065,25'"),
        ("name,size\na,1,2\n", "line 2 has more cells"),
        ("name,size,Size\na,1,2\n", "two columns named 'size'"),
        ("name,size\n", "no rows"),
        ("label,size\na,1\n", "no header with the columns name"),
    ],
)
def test_malformed_table_error_names_the_cause(tmp_path, content, message, text_columns):
    with pytest.raises(InputError, match=message):
        write_and_read(tmp_path, content, text_columns).parse_numbers("size")


def test_blanks_are_missing_and_remarks_are_text(tmp_path):
    table = write_and_read(tmp_path, "name,size,note,spare\na,,redo 2nd,\nb,2,,\nc,n/a,ok,\n")
    np.testing.assert_array_equal(table.parse_numbers("size"), [np.nan, 2, np.nan])
    assert [table.is_text_column(name) for name in ("size", "note", "spare")] == [
        False,
        True,
        False,
    ]


def test_formulas_are_written_as_text(tmp_path):
    write_table(tmp_path / "out.csv", ["name", "size"], [["=1+1", -2.5]])
    assert (tmp_path / "out.csv").read_text().splitlines()[1] == "'=1+1,-2.5"


@given(
    st.lists(
        st.tuples(st.text('ab=+@,;"é', min_size=1), st.floats(allow_nan=False)),
        min_size=1,
        max_size=5,
    )
)
def test_written_table_reads_back_exactly(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    write_table(path, ["name", "size"], rows)
    for text_columns in (None, ["name"]):
        table = read_table(path, ["name"], text_columns)
        assert table.get_strings("name") == [name for name, _ in rows]
        sizes = [size for _, size in rows]
        np.testing.assert_array_equal(table.parse_numbers("size"), sizes)


@with_both_row_splitters
@pytest.mark.parametrize("row_count", [3, 10_000])
@pytest.mark.parametrize("remark", ["", "noisy"])
@pytest.mark.parametrize(
    ("other_cells", "expected"),
    [("2,5\t7", 1.1), ("2\t7", None), ("2.5\t7", None), ("2,5\t7.5", None)],
)
def test_decimal_mark_does_not_depend_on_file_size(
    tmp_path, text_columns, row_count, remark, other_cells, expected
):
    rows = f"a\t1,100\t{other_cells}\t{remark}\n" * row_count
    table = write_and_read(tmp_path, "name\tsize\tb\tc\tnote\n" + rows, text_columns)
    if expected is None:
        with pytest.raises(InputError, match=r"line 2: .*'1,100'.*may mark thousands"):
            table.parse_numbers("size")
    else:
        assert table.parse_numbers("size").tolist() == [expected] * row_count


@pytest.mark.parametrize("remark", ["", "noisy"])
def test_numeric_table_skips_rows_of_only_missing_values(tmp_path, remark):
    content = f"size,note,name\n1,{remark},a\nNaN,NA,NA\n2\n"
    table = write_and_read(tmp_path, content, ["name"])
    assert (table.parse_numbers("size").tolist(), table.get_strings("name")) == ([1, 2], ["a", ""])
