"""Events from text, NumPy files and arrays, and the validation that all readers share."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kineme import Clip, Events, InputError
from kineme.io.events import read_events

RNG = np.random.default_rng(0)
T = np.sort(RNG.integers(1000, 900_000, 300))
X, Y, P = RNG.integers(0, 200, 300), RNG.integers(0, 90, 300), RNG.integers(0, 2, 300)


def assert_expected_events(events):
    for actual, expected in zip(
        (events.t_us, events.x, events.y, events.p), (T, X, Y, P), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


def format_lines(template):
    rows = zip(T, X, Y, P, strict=True)
    return "".join(
        template.format(t=t, s=t / 1e6, ms=t / 1e3, x=x, y=y, p=p, q=2 * p - 1, b=p > 0)
        for t, x, y, p in rows
    )


@pytest.mark.parametrize(
    "text",
    [
        format_lines("{s:.6f} {x} {y} {p}\n"),
        format_lines("{x},{y},{q},{t}\r\n"),
        "Y,X,Polarity,Timestamp\n" + format_lines("{y},{x},{p},{t}\n\n"),
        "A recording\n\nt (ms)\tx\ty\tp\n" + format_lines("{ms}\t{x}\t{y}\t{p}\n"),
        "t;x;y;p;\n" + format_lines("{s:.6f};{x};{y};{p};\n").replace(".", ","),
        '"t","x","y","p"\n' + format_lines('"{s:.6f}","{x}","{y}","{p}"\n').replace(".", ","),
        ",t,x,y,p\n" + format_lines("7,{t},{x},{y},{p}\n"),
        "x,y,p,t\n" + format_lines("{x},{y},{b},{t}\n"),
        "t,x,y,p,my notes\n" + format_lines("{t},{x},{y},{p},left hand\n"),
        "0,1,2,3\n" + format_lines("{t}, {x}, {y}, {p}\n"),
        format_lines("  {s:.6f}   {x}  {y} {p}\n").replace(".", ","),
    ],
    ids=[
        "seconds",
        "xypt",
        "named",
        "title",
        "decimal comma",
        "quoted",
        "index",
        "boolean",
        "text column",
        "numbered",
        "aligned",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_variants_give_identical_events(tmp_path, text, encoding):
    (tmp_path / "a.txt").write_text(text, encoding, newline="")
    assert_expected_events(read_events(tmp_path / "a.txt"))


@pytest.mark.parametrize("header", ["346 260", "%geometry:346,260", "# sensor size: 346x260"])
def test_sensor_size_is_read_from_text_header(tmp_path, header):
    (tmp_path / "a.dat").write_text(f"{header}\n" + format_lines("{t} {x} {y} {p}\n"))
    assert_expected_events(read_events(tmp_path / "a.dat"))
    assert read_events(tmp_path / "a.dat").sensor == (346, 260)


@pytest.mark.parametrize("first_line", [",9,13,0", "#DIV/0!,9,13,0", "about 1,9,13,0", "1,9,13"])
def test_malformed_first_line_is_not_skipped_as_title(tmp_path, first_line):
    (tmp_path / "a.csv").write_text(
        f"Take 2, day 3\n{first_line}\n" + format_lines("{t},{x},{y},{p}\n")
    )
    with pytest.raises(InputError, match="line 2 is not an event"):
        read_events(tmp_path / "a.csv")


def test_malformed_line_error_gives_line_number(tmp_path):
    (tmp_path / "a.txt").write_text("1 2 3 1\n2 3 4 0\n3 4 1\n" + format_lines("{t} {x} {y} {p}\n"))
    with pytest.raises(InputError, match="line 3"):
        read_events(tmp_path / "a.txt")


@pytest.mark.parametrize(
    "t",
    [
        (T + 2**32 - 400_000) % 2**32,
        (T + 2**31 - 400_000).astype(np.int32),
        (T + 2**31 - 400_000) % 2**31,
        1_700_000_000 + T / 1e6,
        1_700_000_000 * 10**9 + T * 1000,
        T + 0.25,
    ],
    ids=["wrap", "signed wrap", "31 bits", "seconds since 1970", "nanoseconds", "fractions"],
)
def test_time_unit_and_wraps_are_inferred_from_unsorted_events(t):
    order = np.random.default_rng(1).permutation(len(t))
    events = Events.from_arrays(t[order], X[order], Y[order], P[order])
    np.testing.assert_allclose(events.t_us - events.t_us[0], T - T[0], atol=1)
    np.testing.assert_array_equal(events.x, X)


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        (0, 0, "outlier timestamp"),
        (0, 10**15, "outlier timestamp"),
        (1, 4000, "outlier coordinate"),
    ],
)
def test_outlier_raises_even_outside_clip_interval(column, value, cause):
    columns = np.array([T + 50_000_000, X, Y, P])
    columns[column, 290] = value
    with pytest.raises(InputError, match=cause):
        Clip(Events.from_arrays(*columns), 0.1, 0.5).read()


def test_numpy_layouts(tmp_path):
    np.savez(tmp_path / "named.npz", t=T, x=X, y=Y, p=P.astype(bool), width=240, height=100)
    np.save(tmp_path / "plain.npy", np.c_[X, Y, T, P])
    np.save(tmp_path / "fields.npy", np.rec.fromarrays([X, Y, P, T / 1e6], names="x,y,p,t"))
    np.save(tmp_path / "tonic_gesture.npy", np.c_[X, Y, P, T / 1e3])
    np.save(tmp_path / "rows.npy", np.array([T, X, Y, P]))
    np.savez(tmp_path / "table.npz", events=np.c_[T, X, Y, P], label=3)
    for path in tmp_path.iterdir():
        assert_expected_events(read_events(path))
    assert read_events(tmp_path / "named.npz").size == (240, 100)
    assert read_events(tmp_path / "plain.npy").size == (240, 180)


def test_unsorted_events_are_sorted():
    assert_expected_events(Events.from_arrays(T[::-1].astype(np.uint32), X[::-1], Y[::-1], P[::-1]))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"t": T, "x": X, "y": Y}, "not events"),
        ({"t": T[:0], "x": X[:0], "y": Y[:0], "p": P[:0]}, "no events"),
        ({"t": T, "x": X[1:], "y": Y, "p": P}, "differ in length"),
        ({"t": T, "x": X * 1000, "y": Y, "p": P}, "coordinates"),
        ({"t": T * np.nan, "x": X, "y": Y, "p": P}, "not numbers"),
        ({"t": T * 10**6, "x": X, "y": Y, "p": P}, "limit"),
        ({"t": T // 1000, "x": X, "y": Y, "p": P}, "t_ms"),
        ({"t": T, "x": X, "y": Y, "p": P, "sensor_size": (128, 128)}, "`sensor=`"),
        ({"t": np.array([{}])}, "plain numbers"),
    ],
)
def test_invalid_events_error_names_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        Clip(tmp_path / "a.npz").read()


@given(st.sampled_from([".npz", ".npy"]), st.floats(0, 0.99))
def test_truncated_numpy_file_raises(tmp_path_factory, suffix, fraction):
    path = tmp_path_factory.mktemp("truncated") / f"a{suffix}"
    (np.save if suffix == ".npy" else np.savez_compressed)(path, np.c_[T, X, Y, P])
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError):
        read_events(path)


@given(st.integers(30, 3000), st.binary(min_size=1, max_size=4))
def test_corrupt_text_raises_or_returns_all_events(tmp_path_factory, offset, garbage):
    path, valid_content = (
        tmp_path_factory.mktemp("corrupt") / "a.csv",
        format_lines("{t},{x},{y},{p}\n").encode(),
    )
    path.write_bytes(valid_content[:offset] + garbage + valid_content[offset:])
    with contextlib.suppress(InputError):
        assert len(read_events(path).t_us) == len(T)


def test_clip_interval_is_relative_to_first_event():
    selected = Clip(Events.from_arrays(T + 10**9, X, Y, P), 0.2, 0.5).read()
    np.testing.assert_array_equal(selected.x, X[(T[0] + 200_000 <= T) & (T[0] + 500_000 > T)])


@pytest.mark.parametrize("label", ["", ", signal/noise (1/0)"])
def test_v2e_text_is_read(tmp_path, label):
    header = (
        "#!events.txt\n"
        f"# Format is time (float s), x, y, polarity (0=off, 1=on){label} as in the RPG data sets\n"
        "# Creation time: 04:12PM March 03 2021\n"
    )
    rows = zip(T / 1e6, X, Y, P, strict=True)
    lines = [f"{t:.6f} {x} {y} {p}{' 1' * bool(label)}\n" for t, x, y, p in rows]
    (tmp_path / "a.txt").write_text(header + "".join(lines))
    assert_expected_events(read_events(tmp_path / "a.txt"))


def test_nmnist_file_is_read_and_other_bin_file_is_not(tmp_path):
    records = np.column_stack([X, Y, P << 7 | T >> 16, T >> 8 & 0xFF, T & 0xFF])
    records.astype(np.uint8).tofile(tmp_path / "a.bin")
    assert_expected_events(Clip(tmp_path / "a.bin").read())
    (tmp_path / "b.bin").write_bytes(RNG.bytes(1500))
    assert Clip(tmp_path / "b.bin").kind != "events"


@pytest.mark.parametrize("name", ["a.npz", "a.txt"])
def test_memory_error_is_not_reported_as_corruption(tmp_path, monkeypatch, name):
    def raise_memory_error(*arguments, **options):
        raise MemoryError

    np.savez(tmp_path / "a.npz", t=T, x=X, y=Y, p=P)
    np.savetxt(tmp_path / "a.txt", np.column_stack([T, X, Y, P]), "%d")
    monkeypatch.setattr(Events, "from_arrays", raise_memory_error)
    with pytest.raises(InputError, match="needs more memory than is free"):
        read_events(tmp_path / name)


@pytest.mark.parametrize("units", ["ms,px,px,", "[ms],[px],[px],[-]"])
def test_row_of_units_sets_time_unit(tmp_path, units):
    (tmp_path / "a.csv").write_text(f"t,x,y,p\n{units}\n1,3,4,1\n1002,3,5,0\n2003,4,4,1\n")
    assert read_events(tmp_path / "a.csv").t_us.tolist() == [1000, 1_002_000, 2_003_000]
