import json

import numpy as np
import pytest

from kineme.errors import InputError
from kineme.io.emg import is_emg_file, read_emg, read_emg_trials
from kineme.io.emg.names import split_sides

COUNT = 200
VALUES = np.random.default_rng(0).integers(-90, 90, (2, COUNT))
INDEX = np.arange(COUNT)
TIME = INDEX / 1000
SLOW = np.sin(INDEX / 30).round(3)


def format_rows(*columns, delimiter="\t"):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


def make_marker_column(label):
    return [label if index == 150 else "" for index in INDEX]


LABCHART_HEADER = (
    "Interval=\t1 ms\nTimeFormat=\tStartOfBlock\nChannelTitle=\tTA\tSOL\tCuff\n"
    "Range=\t2.000 mV\t2.000 mV\t50.00 mV\nUnitName=\t*\t*\tmmHg\nTopValue=\t*\t*\t90.5\n"
)
LABCHART = LABCHART_HEADER + format_rows(TIME, *VALUES, SLOW)
DEVICE = {"sampling rate": 1000, "sensor": ["EMG", "ECG", "EMG"], "label": ["A1", "A2", "A3"],
          "column": ["nSeq", "I1", "A1", "A2", "A3"]}  # fmt: skip
OPENSIGNALS = f"# OpenSignals Text File Format\n# {json.dumps({'0': DEVICE})}\n# EndOfHeader\n"
OPENBCI = "%OpenBCI Raw EXG Data\n%Number of channels = 2\n%Sample Rate = 1000 Hz\n"
OPENBCI_ROWS = format_rows(INDEX, *VALUES, VALUES[0] % 7, 1e9 + INDEX // 50, delimiter=", ")
DISCOVER = (
    "TA (1), SOL (2)\nsensor mode: 40, sensor mode: 40\nEMG 1 (mV), EMG 1 (mV)\n1000 Hz, 1000 Hz"
)
DISCOVER_ROWS = format_rows(*VALUES, delimiter=", ")
MARKER_TITLES, MARKER = "Type, Name, Time (s)", "General, go, 0.15"


@pytest.fixture
def write_file(tmp_path):
    def write_content(content):
        (tmp_path / "emg.txt").write_text(content)
        return tmp_path / "emg.txt"

    return write_content


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (LABCHART, ["TA", "SOL"]),
        (LABCHART.replace(".", ",").replace("\n", "\r\n"), ["TA", "SOL"]),
        (LABCHART_HEADER + format_rows(*VALUES, SLOW), ["TA", "SOL"]),
        (OPENSIGNALS + format_rows(INDEX % 16, INDEX % 2, VALUES[0], SLOW, VALUES[1]),
         ["A1", "A3"]),
        (OPENBCI + OPENBCI_ROWS, ["EXG Channel 0", "EXG Channel 1"]),
        (OPENBCI + "Sample Index, EXG Channel 0, EXG Channel 1, Other, Timestamp\n" + OPENBCI_ROWS,
         ["EXG Channel 0", "EXG Channel 1"]),
        ("File_Type:\tAnalog R/C ASCII\nBitDepth:\t12\n\nName\tF1Z\tL Tib\tR Tib\t\n"
         "Rate\t1000\t1000\t1000\t\nRange\t10000\t2500\t2500\t\n"
         + format_rows(TIME, VALUES[0] % 9, *VALUES),
         ["L Tib", "R Tib"]),
        ("time\tk\tTA\tSOL\tclock\n" + format_rows(TIME, INDEX % 16, *VALUES, 7 + TIME),
         ["TA", "SOL"]),
        ("time\tTA\tSOL\n" + format_rows(*(np.r_[c, c[-1]] for c in (TIME, *VALUES))),
         ["TA", "SOL"]),
        ("time\tPos Delt\tGAS (M)\n" + format_rows(TIME, *VALUES), ["Pos Delt", "GAS (M)"]),
        ("time\tTA\tSOL\n" + format_rows(TIME, *VALUES) + "\0" * 500, ["TA", "SOL"]),
    ],
)  # fmt: skip
def test_exports_give_only_their_emg(write_file, content, names):
    path = write_file(content)
    channels = read_emg(path).channels
    assert is_emg_file(path)
    assert [(channel.name, channel.rate_hz) for channel in channels] == [(n, 1000) for n in names]
    np.testing.assert_array_equal([channel.values for channel in channels], VALUES)


@pytest.mark.parametrize(
    "content",
    [
        LABCHART_HEADER + format_rows(TIME, *VALUES, SLOW, make_marker_column("#* go ")),
        "begin_time;frequency;count\n0;1000;200\n\ntime;Marker;TA (uV)\n"
        + format_rows(TIME, make_marker_column('"go"'), VALUES[0], delimiter=";"),
        f"{DISCOVER}, , {MARKER_TITLES}\n" + DISCOVER_ROWS.replace("\n", f", , {MARKER}\n", 1),
        f"{DISCOVER}\n{DISCOVER_ROWS * 4}\n{MARKER_TITLES}\n{MARKER}\n",
    ],
)
def test_markers_and_comments_are_events(write_file, content):
    emg = read_emg(write_file(content))
    assert [(event.time_s, event.label) for event in emg.events] == [(0.15, "go")]
    np.testing.assert_array_equal(emg.channels[0].values[:COUNT], VALUES[0])


def test_labchart_blocks_are_trials(write_file):
    second_block = LABCHART_HEADER + format_rows(TIME, *-VALUES, SLOW)
    trials = read_emg_trials(write_file(LABCHART + second_block))
    values = [[channel.values for channel in trial.channels] for trial in trials]
    np.testing.assert_array_equal(values, [VALUES, -VALUES])


def test_biometrics_keeps_names_and_units_and_needs_a_rate(write_file):
    header = "".join(
        f"Channel {index + 1}: '{name}', {COUNT} values, engineering units: {unit}, no filters.\n"
        for index, (name, unit) in enumerate([("RF", "mV"), ("BF", "mV"), ("knee", "deg")])
    )
    path = write_file(f"File Name: a.log\n{header}\n" + format_rows(*VALUES, SLOW))
    assert [(c.name, c.unit) for c in read_emg(path, rate_hz=1000).channels] == [
        ("RF", "mV"),
        ("BF", "mV"),
    ]
    with pytest.raises(InputError, match="sampling rate"):
        read_emg(path)


def test_myo_packets_give_the_mean_rate(write_file):
    times_us = 1_700_000_000_000_000 + INDEX // 2 * 10_000 + INDEX // 2 % 3 * 2500
    channel = read_emg(
        write_file("timestamp\temg1\temg2\n" + format_rows(times_us, *VALUES))
    ).channels[0]
    assert (channel.rate_hz, channel.start_s) == (pytest.approx(200, rel=0.01), 0)


def test_rails_of_an_unsigned_converter_are_not_dropouts(write_file):
    values = np.where(INDEX // 60 % 2, 0, 1022 + INDEX // 150)
    channel = read_emg(write_file("time\tTA\n" + format_rows(TIME, values))).channels[0]
    np.testing.assert_array_equal(channel.values, values)


def test_nul_byte_error_names_its_line(write_file):
    with pytest.raises(InputError, match="line 3 has a NUL byte"):
        read_emg(write_file("time\tTA\n0\t1\n0.001\t\x002\n" + format_rows(TIME, VALUES[0])))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("LTIB,RTIB,LRF,RRF,RF,LG", "TIB l,TIB r,RF l,RF r,RF ,LG "),
        ("RightREF,LeftREF,rREF,lREF,TAright", "REF r,REF l,REF r,REF l,TA r"),
        ("Vaste Gauche,Vaste Droit,Droit fémoral,Droit fémoral droit",
         "Vaste l,Vaste r,Droit fémoral ,Droit fémoral r"),
        ("TA_G,TA_D,SOL links,SOL rechts", "TA l,TA r,SOL l,SOL r"),
        ("TAL,TAR,VLL,VLR", "TA l,TA r,VL l,VL r"),
        ("RF,LG,MG,VL,LD,RD", "RF ,LG ,MG ,VL ,LD ,RD "),
        ("LGAS,MGAS,ECRL,ECRB,FCR,RECT,LAT", "LGAS ,MGAS ,ECRL ,ECRB ,FCR ,RECT ,LAT "),
        ("lGAS,mGAS,Gastroc L right", "lGAS ,mGAS ,Gastroc L r"),
    ],
)  # fmt: skip
def test_sides_in_channel_names(names, expected):
    assert (
        ",".join(f"{name} {side[:1]}" for name, side in split_sides(names.split(","))) == expected
    )
