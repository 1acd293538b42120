import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kineme.errors import InputError
from kineme.io.emg import Event, is_emg_file, read_emg
from kineme.io.inspection import summarize_emg

VALUES = np.random.default_rng(0).normal(0, 30, (2, 40)).round(4)
TIME = 0.5 + np.arange(40) / 2000


def format_rows(*columns, delimiter=","):
    return "".join(
        delimiter.join(f"{v:.10g}" for v in row) + "\n" for row in zip(*columns, strict=True)
    )


PLAIN = "time,TA (µV),SOL (µV)\n" + format_rows(TIME, *VALUES)
VICON = (
    "Events\n100\nSubject,Context,Name,Time (s),Description\n"
    + "".join(f"Doe,Left,Foot Strike,{n}.5,The heel lands\n" for n in range(6))
    + "\nDevices\n2000\n,,Plate - Force,Analog EMG - Voltage,Delsys EMG - Sensor 1,\n"
    "Frame,Sub Frame,Fz,1,EMG1,EMG2\n,,N,V,V,V\n"
    + format_rows(51 + np.arange(40) // 20, np.arange(40) % 20, TIME, np.cos(300 * TIME), *VALUES)
    + "\nTrajectories\n100\n,,Doe:HEEL\nFrame,Sub Frame,X,Y,Z\n,,mm,mm,mm\n51,0,1,2,3\n"
)
NORAXON = (
    '"type";"begin_time";"frequency";"count";"last_name"\n"record";"0,5";"2000";"40";"Doe"\n\n'
    '"time";"Activity";"TA LT (uV)";"SOL LT (uV)"\n'
) + "".join(
    line.replace(";", ";;", 1) + "\n"
    for line in format_rows(TIME, *VALUES, delimiter=";").replace(".", ",").splitlines()
)
EMGWORKS = "".join(
    f"Label: {name} Sampling frequency: {rate:e} Number of points: {points} start: 0 "
    f"Unit: {unit} Domain Unit: s\n"
    for name, rate, points, unit in (
        ("TA: EMG 1", 2000, 40, "V"), ("TA: ACC.X 1", 100, 2, "g"), ("SOL: EMG 2", 2000, 40, "V")
    )
) + "\nX[s],TA: EMG 1,X[s],TA: ACC.X 1,X[s],SOL: EMG 2\n" + "".join(
    f"{t:.4f},{a},{f'{n / 100},{n}' if n < 2 else ','},{t:.4f},{b}\n"
    for n, (t, a, b) in enumerate(zip(TIME, *VALUES, strict=True))
)  # fmt: skip
DISCOVER = (
    "Application:, Trigno Discover (2.1)\nTA (111), , SOL (222)\n"
    "sensor mode: 40, , sensor mode: 40\n"
    "EMG 1 Time Series (s), EMG 1 (mV), EMG 1 Time Series (s), EMG 1 (mV)\n"
    ", 2000 Hz, , 2000 Hz\n, 0.0005 s, , 0.0005 s, , Type, Name\n"
    + format_rows(TIME, VALUES[0], TIME, VALUES[1], delimiter=", ").replace(
        "\n", ", , General, E1\n", 1
    )
)


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="emg.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write_content


def assert_channels(path, names):
    emg = read_emg(path)
    assert is_emg_file(path)
    assert [channel.name for channel in emg.channels] == names
    np.testing.assert_allclose([channel.values for channel in emg.channels], VALUES)
    for channel in emg.channels:
        assert (channel.rate_hz, channel.start_s) == pytest.approx((2000, 0.5))
    return emg


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.encode("cp1252"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", "\t").replace(".", ",").replace("\n", "\r\n"),
        PLAIN.replace("\n", ",\n\n"),
        "Walking, trial 3\n\n" + PLAIN,
        "TIME,TA,SOL\ns,uV,uV\n" + format_rows(TIME, *VALUES),
        "Time (ms),TA,SOL\n" + format_rows(1000 * TIME, *VALUES),
        "time,TA,SOL\n" + format_rows(1000 * TIME, *VALUES),
        "# t TA SOL\n" + format_rows(TIME, *VALUES, delimiter="  "),
        ",time,TA,SOL,trigger,Fz\n" + format_rows(range(40), TIME, *VALUES, TIME > 0.51, TIME),
        "EMG\nnRows=40\nendheader\ntime\tTA\tSOL\n" + format_rows(TIME, *VALUES, delimiter="\t"),
    ],
)
def test_table_variants_give_the_same_channels(write_file, content):
    assert_channels(write_file(content), ["TA", "SOL"])


def test_workbook_gives_the_same_channels(tmp_path):
    cells = "".join(
        "<row>"
        + "".join(
            f"<c><v>{cell}</v></c>" if n else f'<c t="inlineStr"><is><t>{cell}</t></is></c>'
            for cell in line.split(",")
        )
        + "</row>"
        for n, line in enumerate(PLAIN.splitlines())
    )
    link = '<Relationships><Relationship Id="1" Type="{}" Target="{}"/></Relationships>'
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/"
    with zipfile.ZipFile(tmp_path / "emg.xlsx", "w") as book:
        book.writestr("_rels/.rels", link.format(kind + "officeDocument", "xl/workbook.xml"))
        book.writestr(
            "xl/_rels/workbook.xml.rels", link.format(kind + "worksheet", "worksheets/a.xml")
        )
        book.writestr(
            "xl/workbook.xml",
            '<workbook xmlns:r="r"><sheets><sheet name="a" r:id="1"/></sheets></workbook>',
        )
        book.writestr(
            "xl/worksheets/a.xml", f"<worksheet><sheetData>{cells}</sheetData></worksheet>"
        )
    assert_channels(tmp_path / "emg.xlsx", ["TA", "SOL"])


def test_nexus_keeps_start_time_and_events_and_flags_generic_voltages(write_file):
    emg = assert_channels(write_file(VICON), ["EMG1", "EMG2"])
    assert emg.events[:2] == (Event(0.5, "Foot Strike", "Left"), Event(1.5, "Foot Strike", "Left"))
    assert summarize_emg(write_file(VICON))["ambiguous"] == ["Voltage.1"]
    assert [c.name for c in read_emg(write_file(VICON), ["volt*", "emg2"]).channels] == [
        "Voltage.1",
        "EMG2",
    ]


@pytest.mark.parametrize(
    ("content", "names", "unit"),
    [
        (VICON, ["EMG1", "EMG2"], "V"),
        (NORAXON, ["TA LT", "SOL LT"], "uV"),
        (EMGWORKS, ["TA: EMG 1", "SOL: EMG 2"], "V"),
        (DISCOVER, ["TA: EMG 1", "SOL: EMG 1"], "mV"),
        (VICON.replace(" - ", " "), ["EMG1", "EMG2"], "V"),
        (DISCOVER.replace("(mV)", "(m V)"), ["TA: EMG 1", "SOL: EMG 1"], "mV"),
        (DISCOVER.replace(" (s)", "\uff08s\uff09"), ["TA: EMG 1", "SOL: EMG 1"], "mV"),
    ],
)
def test_vendor_exports_give_emg_without_patient_fields(write_file, content, names, unit):
    assert assert_channels(write_file(content), names).channels[0].unit == unit
    assert "Doe" not in str(summarize_emg(write_file(content)))


def reorder_columns(content, header, order):
    """Permute the columns by `order`, from the line that begins with `header` on."""
    above, _, below = content.partition(header)
    cells = [line.split(",") + [""] * len(order) for line in (header + below).splitlines()]
    return above + "".join(",".join(row[n] for n in order) + "\n" for row in cells)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (reorder_columns(EMGWORKS, "X[s]", [5, 4, 3, 2, 1, 0]), "'SOL: EMG 2' has no time column"),
        (
            reorder_columns(EMGWORKS, "X[s]", [0, 3, 2, 1, 4, 5]),
            "'TA: ACC.X 1' is sampled at 100 Hz",
        ),
        (reorder_columns(EMGWORKS, "X[s]", [2, 1, 0, 3, 4, 5]), "'TA: EMG 1' has more samples"),
        (reorder_columns(DISCOVER, "EMG 1 Time", [3, 2, 1, 0]), "has no time column on its left"),
        (reorder_columns(VICON, ",,Plate", [5, 4, 3, 2, 1, 0]), "does not begin with `Frame`"),
        (DISCOVER.replace("\n0.5,", "\nabout 0.5,"), "neither rates nor only numbers"),
    ],
    ids=range(6),
)
def test_export_with_reordered_columns_is_rejected(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_emg(write_file(content))


def test_noraxon_rate_is_read_with_any_field_spelling(write_file):
    content = NORAXON.replace("begin_time", "Begin Time").replace('"2000"', '"2000.4"')
    assert read_emg(write_file(content)).channels[0].rate_hz == 2000.4


@pytest.mark.parametrize(
    ("sensors", "names"),
    [
        ("TA (1), SOL (2), VO2 (0)", ["TA: EMG 1", "SOL: EMG 1"]),
        ("TA (1), Foot (3), SOL (2)", ["EMG 1", "EMG 1 #2"]),
    ],
)
def test_unaligned_discover_sensors_name_channels_only_if_counts_match(write_file, sensors, names):
    emg = read_emg(
        write_file(
            f"{sensors}\nsensor mode: 40\nEMG 1 (mV), ACC X (G), ACC Y (G), EMG 1 (mV)\n"
            "2000 Hz, 2000 Hz, 2000 Hz, 2000 Hz\n" + format_rows(VALUES[0], TIME, TIME, VALUES[1])
        )
    )
    assert [channel.name for channel in emg.channels] == names
    assert bool(emg.notes) == ("Foot" in sensors)


@pytest.mark.parametrize(
    "content",
    [
        "TA,SOL\n" + format_rows(*VALUES),
        format_rows(*VALUES),
        "0,1,2\n" + format_rows(*VALUES, TIME * 0),
    ],
)
def test_file_without_rate_requires_rate_hz(write_file, content):
    with pytest.raises(InputError, match="`rate_hz=`"):
        read_emg(write_file(content))
    channel = read_emg(write_file(content), rate_hz=500).channels[1]
    assert (channel.values.tolist(), channel.rate_hz) == (VALUES[1].tolist(), 500)


def test_rounded_times_lost_rows_and_zero_filled_dropouts(write_file):
    time, values = np.arange(3000) / 1259.259, np.random.default_rng(1).normal(size=3000)
    rounded = read_emg(write_file("time,TA\n" + format_rows(time.round(3), values))).channels[0]
    assert (rounded.rate_hz, len(rounded.values)) == (pytest.approx(1259.259, rel=1e-3), 3000)
    values[100:130], values[500] = 0, 0
    row_indices = np.r_[:1000, 1050:3000]
    gapped = read_emg(
        write_file("time,TA\n" + format_rows(time[row_indices], values[row_indices]))
    ).channels[0]
    assert np.flatnonzero(np.isnan(gapped.values)).tolist() == [
        *range(100, 130),
        *range(1000, 1050),
    ]
    np.testing.assert_allclose(gapped.values[1050:], values[1050:])


@pytest.mark.parametrize(
    "transform", [np.round, lambda x: np.maximum(0, np.convolve(x, np.ones(99), "same"))]
)
def test_quantized_signals_and_resting_envelopes_have_no_dropouts(write_file, transform):
    values = transform(np.random.default_rng(1).normal(0, 0.3, 3000))
    channel = read_emg(write_file("TA\n" + format_rows(values)), rate_hz=1000).channels[0]
    assert np.isfinite(channel.values).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN.replace("0.505,", "9e12,"), "time is missing or does not rise at row 12"),
        (PLAIN + "9e12,1,1\n", "time jumps at row 41"),
        (PLAIN.replace("0.5,", "#DIV/0!,"), "line 2: a cell of column 'time'"),
        (PLAIN + "0.52,1,2,3\n", "line 42 has more cells"),
        ("time,TA,SOL\n" + format_rows(np.arange(40), *VALUES), "milliseconds or a count"),
        ("time,Fz (N),SOL\n" + format_rows(TIME, TIME, 0 * TIME), r"Fz \(not EMG.*SOL \(empty"),
        ("time\tTA\n1\t1,234\n2\t5,678\n3\t9,012\n", "may mark thousands"),
    ],
)
def test_malformed_table_error_names_the_cause(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_emg(write_file(content))


@pytest.mark.parametrize(
    "content",
    [
        "0.001 3 4 1\n0.002 9 7 0\n0.004 2 5 1\n",
        "t,x,y,p\n1,3,4,1\n2,9,7,-1\n",
        "path,label\na,1\nb,2\n",
        "notes",
    ],
)
def test_camera_events_and_manifests_are_not_emg(write_file, content):
    assert not is_emg_file(write_file(content, "file.txt"))


def test_truncated_row_is_dropped_with_a_note(write_file):
    emg = read_emg(write_file(PLAIN[: PLAIN.rindex(",") - 2]))
    assert (len(emg.channels[0].values), "cut short" in emg.notes[0]) == (39, True)


@pytest.mark.parametrize("content", [PLAIN, VICON, NORAXON, EMGWORKS, DISCOVER], ids=range(5))
@given(st.integers(0, 2000), st.binary(max_size=3), st.booleans())
def test_corrupt_text_gives_a_recording_or_an_input_error(
    tmp_path_factory, content, offset, noise, truncate
):
    path, content = tmp_path_factory.getbasetemp() / "damaged.csv", content.encode()
    path.write_bytes(content[:offset] + noise + (b"" if truncate else content[offset + 2 :]))
    try:
        assert 2 <= summarize_emg(path)["samples"] <= 400
    except InputError as error:
        assert "damaged.csv" in str(error)  # noqa: PT017


def test_unnamed_time_column_with_a_missing_value_is_not_a_channel(write_file):
    content = format_rows(TIME, *VALUES).replace("0.505,", "N/A,")
    channels = read_emg(write_file(content), rate_hz=2000).channels
    np.testing.assert_allclose([channel.values for channel in channels], VALUES)
