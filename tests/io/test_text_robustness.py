"""Every text reader on files that a spreadsheet saved again, and on seeded corruptions."""

import csv
import io
import json
import random
import re

import numpy as np
import pytest

from kineme import InputError, read_dataset
from kineme.io.emg import read_emg
from kineme.io.emg.manifest import read_emg_manifest, read_event_table, read_sensor_assignments
from kineme.io.envelopes import read_envelopes, read_people
from kineme.io.inspection import summarize_emg
from kineme.io.targets import read_targets
from kineme.io.trc import read_markers, read_trc

INDEX = np.arange(60)
SIGNALS = np.random.default_rng(0).normal(size=(3, 60)).round(4)
COUNTS = (500 + 90 * SIGNALS).astype(int)


def format_rows(*columns, delimiter="\t"):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


def list_clips(path):
    return [
        (e.name, e.label, e.subject, e.clip.start_s, e.clip.end_s, e.clip.box)
        for e in read_dataset(path).examples
    ]


def list_channels(path):
    summarize_emg(path)
    emg = read_emg(path, rate_hz=1000)
    return [(c.name, c.unit, c.rate_hz, c.values) for c in emg.channels], emg.events


def list_markers(path):
    return read_trc(path).world_m, vars(read_markers(path))


def convert_array(reader):
    return lambda path: {k: v for k, v in reader(path).to_dict().items() if k != "attrs"}


DEVICE = {"sampling rate": 1000, "sensor": ["EMG", "EMG"], "label": ["A1", "A2"],
          "column": ["nSeq", "A1", "A2"]}  # fmt: skip
# The reader, the delimiter, and the text of each kind of table.
TABLES = {
    "clips": (list_clips, ",", "path,label,subject,start,end,box\n"
              "a/é.mp4,arm raise,P01,0.5,2.25,1 2 30 40\nb.mp4,squat,P02,,,\n"),
    "study": (lambda path: repr(read_emg_manifest(path)), ",", "path,subject,side,exclude\n"
              'walk.csv,S1,left,"TA, cycles 2-3"\nwalk.csv,S2,right,\n'),
    "sensors": (read_sensor_assignments, ",", "sensor,muscle,side\nEMG 1,TA,left\nEMG 2,SOL,\n"),
    "events": (read_event_table, ",", "onset,end,condition\n0.1,0.925,t1\n1.125,1.9,t2\n"),
    "targets": (convert_array(read_targets), ",", "condition,x,y\nt1,1.0,-0.5\nt2,0.125,0.75\n"),
    "envelopes": (convert_array(read_envelopes), ",", "condition,time,TA,SOL,GM\n"
                  + format_rows(INDEX // 20, INDEX % 20 / 8, *abs(SIGNALS), delimiter=",")),
    "trc": (list_markers, "\t", "PathFileType\t4\t(X/Y/Z)\ta.trc\nDataRate\tUnits\n12.5\tm\n"
            "Frame#\tTime\tRHip\t\t\tRKnee\n\t\tX1\tY1\tZ1\tX2\tY2\tZ2\n\n"
            + format_rows(INDEX, INDEX / 12.5, *(SIGNALS / 50 + 1).round(5),
                          *(SIGNALS / 50 + 0.75).round(5))),
    "emg": (list_channels, ",", "time,TA (µV),SOL (µV)\n"
            + format_rows(INDEX / 1000, *SIGNALS[:2], delimiter=",")),
    "labchart": (list_channels, "\t", "Interval=\t0.001 s\nChannelTitle=\tTA\tSOL\n"
                 "Range=\t2.000 mV\t2.000 mV\n"
                 + format_rows(INDEX / 1000, *SIGNALS[:2], np.where(INDEX == 9, "#* go", ""))),
    "opensignals": (list_channels, "\t", "# OpenSignals Text File Format\n"
                    f"# {json.dumps({'0': DEVICE})}\n# EndOfHeader\n"
                    + format_rows(INDEX % 16, *COUNTS[:2])),
    "openbci": (list_channels, ",", "%OpenBCI Raw EXG Data\n%Number of channels = 2\n"
                "%Sample Rate = 1000 Hz\n" + format_rows(INDEX, *SIGNALS, delimiter=",")),
    "biometrics": (list_channels, "\t", "File Name: a.log\n"
                   "Channel 1: 'RF', 60 values, engineering units: mV, no filters.\n"
                   "Channel 2: 'BF', 60 values, engineering units: mV, no filters.\n"
                   + format_rows(*SIGNALS[:2])),
    "emgworks": (list_channels, ",", "Label: EMG 1 Sampling frequency: 1.000000e+003 Number of "
                 "points: 60 X start: 0.000000e+000 Unit: V Domain Unit: s\nX[s],EMG 1\n"
                 + format_rows(INDEX / 1000, SIGNALS[0], delimiter=",")),
    "discover": (list_channels, ",", "TA (1),SOL (2)\nsensor mode: 40,sensor mode: 40\n"
                 "EMG 1 (mV),EMG 1 (mV)\n1000 Hz,1000 Hz\n"
                 + format_rows(*SIGNALS[:2], delimiter=",")),
    "nexus": (list_channels, ",", "Devices\n1000\n,,Delsys - Voltage\nFrame,Sub Frame,TA,SOL\n"
              ",,V,V\n" + format_rows(INDEX // 10 + 1, INDEX % 10, *SIGNALS[:2], delimiter=",")),
}  # fmt: skip
# The delimiter, decimal mark and encoding of Excel's text formats, in two locales.
SPREADSHEET_FORMATS = [
    (",", ".", "utf-8-sig"),
    (";", ",", "cp1252"),
    ("\t", ".", "cp1252"),
    ("\t", ",", "utf-16"),
]
TOKENS = [
    *b'nan -inf 1e308 -1e308 1e-320 0 -1 " , ; # \0 \xff \x81 time path 1:2:3 \xc2\xb2'.split(b" "),
    *(b"", b"\r", b"\n", b"\t", b"9" * 5000, b"(" * 3000, b"[" * 3000, b"x" * 140_000),
]


def save_as_spreadsheet(text, old_delimiter, delimiter, decimal_mark, encoding):
    """Pad the rows to one width, and write numbers in the General format."""

    def format_cell(cell):
        is_number = re.fullmatch(r"-?\d+(\.\d+)?(e-\d+)?", cell)
        return f"{float(cell):.9G}".replace(".", decimal_mark) if is_number else cell

    rows = list(csv.reader(io.StringIO(text), delimiter=old_delimiter))
    width, output = max(map(len, rows)) + 1, io.StringIO()
    padded_rows = (row + [""] * (width - len(row)) for row in [*rows, [], []])
    csv.writer(output, delimiter=delimiter).writerows(map(format_cell, r) for r in padded_rows)
    return output.getvalue().encode(encoding)


def corrupt_text(content, rng):
    """Replace a cell or a column, delete or repeat a line, or truncate."""
    lines, token, operation = content.splitlines(True), rng.choice(TOKENS), rng.randrange(5)
    index = rng.randrange(min(len(lines), rng.choice([6, len(lines)])))
    if operation == 0:
        return content[: rng.randrange(len(content))]
    if operation == 1:
        lines[index : index + 1] = rng.choice([[], [lines[index], rng.choice(lines)]])
        return b"".join(lines)
    cell_index = rng.randrange(4)
    for line_index in range(index, len(lines) if operation == 2 and len(token) < 9 else index + 1):
        parts = re.split(rb"([,\t\n]|[:=] )", lines[line_index])
        parts[2 * cell_index % (len(parts) + 1)] = token
        lines[line_index] = b"".join(parts)
    return b"".join(lines)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "walk.csv").touch()
    return tmp_path / "table.txt"


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("spreadsheet_format", SPREADSHEET_FORMATS, ids=str)
def test_table_saved_by_a_spreadsheet_gives_the_same_result(path, name, spreadsheet_format):
    read_table, delimiter, text = TABLES[name]
    path.write_text(text, "utf-8")
    expected = read_table(path)
    path.write_bytes(save_as_spreadsheet(text, delimiter, *spreadsheet_format))
    np.testing.assert_equal(read_table(path), expected)


@pytest.mark.parametrize("name", TABLES)
def test_corrupt_table_gives_a_result_or_a_short_input_error(path, name):
    read_table, _, text = TABLES[name]
    rng, messages = random.Random(name), []
    for _ in range(60):
        path.unlink(missing_ok=True)
        path.write_bytes(corrupt_text(text.encode(), rng))
        try:
            read_table(path)
        except InputError as error:
            messages.append(str(error))
    assert max(map(len, messages)) < 4500


def test_malformed_numbers_in_most_rows_are_not_read_as_missing(path):
    cells = [f"({-value})" if value < 0.5 else value for value in SIGNALS[0]]
    path.write_text("time,SOL,TA\n" + format_rows(INDEX / 1000, SIGNALS[1], cells, delimiter=","))
    with pytest.raises(InputError, match="column 'TA' is not a number"):
        read_emg(path)


def test_largest_float32_is_a_missing_sample(path):
    values = np.where(INDEX == 7, 3.4028235e38, SIGNALS[0])
    path.write_text("time,TA\n" + format_rows(INDEX / 1000, values, delimiter=","))
    emg = read_emg(path)
    np.testing.assert_equal(emg.channels[0].values, np.where(INDEX == 7, np.nan, SIGNALS[0]))
    assert "treated as missing" in emg.notes[0]


@pytest.mark.parametrize(
    ("step", "row_count", "rate_hz"),
    [(1 / 15, 150, 15), (0.1, 6000, 10), (0.1, 12_000, 10_000), (0.5, 60, 2000)],
)
def test_times_without_a_unit_give_a_plausible_rate(path, step, row_count, rate_hz):
    times = np.arange(row_count) * step
    values = np.random.default_rng(0).normal(size=row_count).round(3)
    path.write_text("time,TA\n" + format_rows(times.round(6), values, delimiter=","))
    assert read_emg(path).channels[0].rate_hz == pytest.approx(rate_hz, rel=1e-4)


def test_one_video_is_not_read_as_a_manifest(tmp_path):
    (tmp_path / "squats.mp4").write_bytes(b"\0\0\0 ftypisom")
    with pytest.raises(InputError, match="is one recording, not a dataset"):
        read_dataset(tmp_path / "squats.mp4")


def test_owner_file_of_an_open_spreadsheet_is_not_a_subject(tmp_path):
    (tmp_path / "S1.csv").write_text(TABLES["envelopes"][2])
    (tmp_path / "~$S1.csv").write_bytes(b"\x04user" + bytes(160))
    assert list(read_people([tmp_path])) == ["S1"]
