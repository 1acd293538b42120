import numpy as np
import pytest
import xarray as xr

from kineme.errors import InputError
from kineme.io.envelopes import (
    get_left_out,
    get_reading_notes,
    read_envelopes,
    read_people,
    write_envelopes,
)
from kineme.io.targets import read_targets
from kineme.simulate.reaching import simulate_reaching

HEADER = "condition,time,biceps,triceps\n"
ROWS = ["up,0,1,7\n", "up,1,2,8\n", "up,2,3,9\n", "01,0,4,10\n", "01,1,5,11\n", "01,2,6,12\n"]
VALUES = np.arange(1, 13).reshape(2, 2, 3)


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "emg.csv").write_text(text)
        return read_envelopes(tmp_path / "emg.csv", **options)

    return write_and_read


def prepend_column(name, cells):
    return f"{name},{HEADER}" + "".join(f"{c},{row}" for c, row in zip(cells, ROWS, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "".join(ROWS),
        HEADER + "".join(ROWS[n] for n in (0, 3, 1, 4, 2, 5)),
        prepend_column("Remarks", ["", "noisy", "", "", "", ""]),
        prepend_column("Subject", "aaaaaa"),
        HEADER + ",-,-,-\n" + "".join(ROWS) + "Total,,21,57\n",
    ],
)
def test_read_envelopes_labels_the_axes(read_text, text):
    emg = read_text(text)
    assert emg.dims == ("muscle", "trial", "time")
    np.testing.assert_array_equal(emg, VALUES)
    assert emg["muscle"].values.tolist() == ["biceps", "triceps"]
    assert emg["condition"].values.tolist() == ["up", "01"]


def test_time_restart_starts_a_trial_and_blank_is_missing(read_text):
    emg = read_text("time,a\n0,1\n1,\n0,3\n1,4\n0,5\n1,6\n")
    np.testing.assert_array_equal(emg, [[[1, np.nan], [3, 4], [5, 6]]])


def test_subjects_are_never_pooled(read_text):
    with pytest.raises(InputError, match=r"2 subjects.*`subject=`: a, b"):
        read_text(prepend_column("subject", "aaabbb"))
    np.testing.assert_array_equal(
        read_text(prepend_column("subject", "aaabbb"), subject="b"), VALUES[:, 1:]
    )


@pytest.mark.parametrize("cells", ["aaabbb", "111222"])
def test_unknown_label_column_is_rejected_unless_excluded(read_text, cells):
    with pytest.raises(InputError, match="'group' tells trials apart"):
        read_text(prepend_column("group", cells))
    np.testing.assert_array_equal(
        read_text(prepend_column("group", cells), exclude=["Group"]), VALUES
    )


def test_unequal_trials_are_rejected_unless_resampled(read_text):
    text = HEADER + "".join(ROWS) + "long,0,0,0\nlong,1,1,0\nlong,3,3,0\nlong,4,8,0\n"
    with pytest.raises(InputError, match=r"line 8.*'long' has 4 samples, and others have 3"):
        read_text(text)
    assert read_text(text, samples=3)[0].values.tolist() == [[1, 2, 3], [4, 5, 6], [0, 2, 8]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [(ROWS[::-1], "time does not rise"), ([*ROWS, ",3,1,1\n"], "line 8: has no condition")],
)
def test_invalid_row_error_names_the_cause(read_text, rows, message):
    with pytest.raises(InputError, match=message):
        read_text(HEADER + "".join(rows))


def test_written_envelopes_read_back_exactly(tmp_path):
    emg = simulate_reaching(muscles=3, samples=7, repeats=2).envelopes
    emg[1, 2, 3] = np.nan
    emg = emg.assign_coords(muscle=["=a", "b,c", "µ"], trial=emg["trial"].astype(str))
    write_envelopes(tmp_path / "emg.csv", emg)
    xr.testing.assert_equal(read_envelopes(tmp_path / "emg.csv"), emg)


@pytest.mark.parametrize(
    "text", ["condition,x,y\na,1,2.5\nb,3,4\n", "Y;note;Condition;X\n2,5;far;a;1\n4;;b;3\n"]
)
def test_coordinates_are_ordered_x_then_y(tmp_path, text):
    (tmp_path / "targets.csv").write_text(text)
    targets = read_targets(tmp_path / "targets.csv")
    assert targets.values.tolist() == [[1, 2.5], [3, 4]]
    assert targets["condition"].values.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("condition,x\na,1\na,2\n", "line 3: repeats condition 'a'"),
        ("condition,x,y\na,1,\nb,1,2\n", "line 2: lacks"),
        ("condition\na\n", "no coordinates"),
    ],
)
def test_invalid_targets_error_names_the_cause(tmp_path, text, message):
    (tmp_path / "targets.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_targets(tmp_path / "targets.csv")


BURSTS = np.exp(-((np.linspace(-3, 3, 40) - np.array([[-1], [0], [1], [2]])) ** 2)).round(4)


def format_bursts(title, values, time_title="time", units_row=""):
    rows = np.c_[np.arange(40) / 100, BURSTS.T, values].tolist()
    body = "".join(",".join(map(str, row)) + "\n" for row in rows)
    return f"{time_title},a,b,FDS index,d (%MVC),{title}\n{units_row}{body}"


@pytest.mark.parametrize(
    "text",
    [
        *(
            format_bursts(title, BURSTS[0])
            for title in ("hand speed (cm/s)", "handVelocity", "knee_flexion", "Fz", "q [deg]")
        ),
        format_bursts("q", BURSTS[0], units_row="s,mV,mV,mV,,N\n"),
        format_bursts("k", np.arange(40), "Time (s)"),
        format_bursts("frame", np.arange(40), "% cycle"),
    ],
)
def test_non_muscle_column_is_named_and_left_out(read_text, text):
    emg = read_text(text)
    np.testing.assert_array_equal(emg[:, 0], BURSTS)
    title = text.splitlines()[0].rpartition(",")[2]
    assert list(get_left_out(emg)) == [title]
    assert title in get_reading_notes(emg)[-1]
    assert len(read_text(text, include=[title])) == 5


def test_signed_angles_are_kept_on_request(read_text):
    emg = read_text(format_bursts("left_knee_flexion", -90 * BURSTS[0]), muscles_only=False)
    np.testing.assert_array_equal(emg[4, 0], -90 * BURSTS[0])


def test_unknown_column_on_another_scale_needs_a_choice(read_text):
    text = format_bursts("hs", 30 * BURSTS[0])
    with pytest.raises(InputError, match=r"'hs' peaks.*`exclude=NAME`.*`include=NAME`"):
        read_text(text)
    assert (len(read_text(text, exclude=["hs"])), len(read_text(text, include=["hs"]))) == (4, 5)


def test_rows_without_time_are_trials_unless_smooth(read_text):
    emg = read_text("Study\nPEC;BIC;Direction\nmV;mV;\n1,5;2;up\n3;4;up\n5;6;down\n3,2;4;Mean\n")
    assert emg.values[:, :, 0].tolist() == [[1.5, 3, 5], [2, 4, 6]]
    assert emg["condition"].values.tolist() == ["up", "up", "down"]
    emg = read_text("a,b\n" + "".join(f"{a},{b}\n" for a, b in BURSTS[:2].T))
    np.testing.assert_array_equal(emg, BURSTS[:2, None])


def test_directory_includes_tsv_files_and_names_the_rest(tmp_path):
    (tmp_path / "a.csv").write_text(HEADER + "".join(ROWS))
    (tmp_path / "b.TSV").write_text((HEADER + "".join(ROWS)).replace(",", "\t"))
    (tmp_path / "notes.txt").write_text("none")
    people = read_people([tmp_path])
    assert list(people) == ["a", "b"]
    assert get_reading_notes(people["b"]) == ("Files left out: notes.txt.",)


@pytest.mark.parametrize(
    "text",
    [
        "id,condition,x,y,n_trials\n1,a,1,2,20\n2,b,3,4,18\n,Total,,,38\n",
        "condition,Y (cm),X (cm),No. of trials\na,2,1,20\nb,4,3,18\nMEAN,3,2,19\n",
        "condition,azimuth,elevation,N\n,deg,deg,\na,1,2,20\nb,3,4,18\n",
    ],
)
def test_counts_and_summary_rows_are_not_targets(tmp_path, text):
    (tmp_path / "targets.csv").write_text(text)
    targets = read_targets(tmp_path / "targets.csv")
    assert targets.values.tolist() == [[1, 2], [3, 4]]
    assert "count" in get_reading_notes(targets)[-1]


def test_unclear_coordinate_needs_a_choice(tmp_path):
    (tmp_path / "targets.csv").write_text("condition,x,y,load\na,1,2,5\nb,3,4,6\n")
    with pytest.raises(InputError, match=r"'load'.*`coordinates=`"):
        read_targets(tmp_path / "targets.csv")
    assert read_targets(tmp_path / "targets.csv", ["x", "load"]).values.tolist() == [[1, 5], [3, 6]]
