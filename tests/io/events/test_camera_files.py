"""Binary event files, written here from each format's specification or by faery."""

import contextlib
import struct
import sys

import faery
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kineme import Clip, Events, InputError
from kineme.io.events import batches, read_events
from kineme.io.inspection import summarize_recording

RNG = np.random.default_rng(0)
T = np.sort(RNG.choice(np.arange(5000, 900_000), 600, replace=False))
X, Y, P = RNG.integers(0, 120, 600), RNG.integers(0, 70, 600), RNG.integers(0, 2, 600)
DAVIS_HEADER = b"#!AER-DAT2.0\r\n# AEChip: eu.seebetter.ini.chips.davis.Davis346red\r\n"
GEOMETRY_LINE = b"% geometry 304x240\n"


def encode_dvs128(t):
    address = np.r_[0x8000, (127 - Y) << 8 | (127 - X) << 1 | 1 - P]
    return b"#!AER-DAT2.0\r\n" + np.c_[address, np.r_[t[0], t] % 2**32].astype(">u4").tobytes()


def encode_davis(t):
    pixels = np.c_[(259 - Y) << 22 | (345 - X) << 12 | P << 11, t % 2**32]
    frame_and_trigger = [[1 << 31 | 77, 0], [1 << 10 | 3, 0]]
    return DAVIS_HEADER + np.insert(pixels, 9, frame_and_trigger, axis=0).astype(">u4").tobytes()


def encode_dat(t):
    header = b"% Data file containing CD events\n% Version 2\n% Width 304\n% Height 240\n\x0c\x08"
    return header + np.c_[t % 2**32, P << 28 | Y << 14 | X].astype("<u4").tobytes()


def encode_evt2(t):
    words = np.c_[8 << 28 | (t >> 6) % 2**28, P << 28 | t % 64 << 22 | X << 11 | Y]
    return b"% evt 2.0\n" + GEOMETRY_LINE + words.astype("<u4").tobytes()


def encode_evt21(t):
    event = P << 28 | t % 64 << 22 | X // 32 * 32 << 11 | Y
    halves = np.c_[0 * t, 8 << 28 | (t >> 6) % 2**28, 1 << X % 32, event]
    return b"% format EVT21;height=240;width=304\n% end\n" + halves.astype("<u4").tobytes()


def encode_evt3(t):
    words = []
    for index, (time, x, y, p) in enumerate(zip(t, X, Y, P, strict=True)):
        words += [0x8000 | time >> 12 & 0xFFF, 0x6000 | time & 0xFFF, y, 0xA001]
        base, bit = x // 20 * 20, 1 << x % 20
        vector = [0x3000 | p << 11 | base, 0x4000 | bit & 0xFFF, 0x5000 | bit >> 12]
        words += vector if index % 2 else [0x2000 | p << 11 | x]
    return b"% evt 3.0\n" + GEOMETRY_LINE + np.array(words, "<u2").tobytes()


def encode_with_faery(path, **options):
    events = np.empty(len(T), faery.EVENTS_DTYPE)
    events["t"], events["x"], events["y"], events["on"] = T, X, Y, P
    stream = faery.events_stream_from_array(events, dimensions=(304, 240))
    stream.regularize(frequency_hz=10).to_file(path, zero_t0=False, **options)
    return path.read_bytes()


@pytest.fixture(scope="module")
def encoded_files(tmp_path_factory, encode_aedat3):
    """Map each of FILE_NAMES to its content and its sensor size."""
    directory = tmp_path_factory.mktemp("faery")
    with h5py.File(directory / "a.h5", "w") as file:
        for name, column in zip("txyp", (T, X, Y, P), strict=True):
            file.create_dataset(f"events/{name}", data=column, compression="gzip", chunks=(200,))
        file.attrs.update(width=304, height=240)
    contents = {
        "a.h5": (directory / "a.h5").read_bytes(),
        "a.dat": encode_dat(T),
        "evt2.raw": encode_evt2(T),
        "evt21.raw": encode_evt21(T),
        "evt3.raw": encode_evt3(T),
        "faery2.raw": encode_with_faery(directory / "a.raw", version="evt2"),
        "faery.dat": encode_with_faery(directory / "a.dat"),
        "a.es": encode_with_faery(directory / "a.es"),
        "a.aedat4": encode_with_faery(directory / "a.aedat4"),
    }
    return {
        "dvs128.aedat": (encode_dvs128(T), (128, 128)),
        "davis.aedat": (encode_davis(T), (346, 260)),
        "caer.aedat": (encode_aedat3(T, X, Y, P, "DAVIS240C"), (240, 180)),
        **{name: (content, (304, 240)) for name, content in contents.items()},
    }


FILE_NAMES = [
    "dvs128.aedat", "davis.aedat", "caer.aedat", "a.aedat4", "a.dat", "faery.dat", "evt2.raw",
    "faery2.raw", "evt21.raw", "evt3.raw", "a.es", "a.h5",
]  # fmt: skip


def assert_first_events(events, count=600):
    np.testing.assert_array_equal(events.t_us - events.t_us[0], (T - T[0])[:count])
    np.testing.assert_array_equal([events.x, events.y, events.p], np.array([X, Y, P])[:, :count])


def write_file(directory, name, content):
    (directory / name).write_bytes(content)
    return directory / name


@pytest.mark.parametrize("name", FILE_NAMES)
def test_format_is_detected_from_content_with_any_suffix(tmp_path, encoded_files, name):
    content, sensor = encoded_files[name]
    for path in (
        write_file(tmp_path, name.upper(), content),
        write_file(tmp_path, "a.bin", content),
    ):
        events = Clip(path).read()
        assert_first_events(events)
        assert events.sensor == sensor


@pytest.mark.parametrize(
    ("encode", "counter_bits"),
    [
        (encode_dvs128, 32),
        (encode_davis, 32),
        (encode_dat, 32),
        (encode_evt2, 34),
        (encode_evt21, 34),
        (encode_evt3, 24),
    ],
)
def test_timestamp_wrap_is_undone(tmp_path, encode, counter_bits):
    assert_first_events(
        read_events(write_file(tmp_path, "a", encode(T + 2**counter_bits - 400_000)))
    )


def test_aedat_overflow_and_clock_reset_are_undone(tmp_path, encode_aedat3):
    assert_first_events(
        read_events(write_file(tmp_path, "a", encode_aedat3(T + 2**31 - 400_000, X, Y, P)))
    )
    t_with_reset = np.r_[T[:300] + 9_000_000, T[300:] - T[299]]
    assert_first_events(read_events(write_file(tmp_path, "b", encode_davis(t_with_reset))))


def test_aedat2_address_resembling_header_line_is_an_event(tmp_path):
    events = read_events(
        write_file(tmp_path, "a", DAVIS_HEADER + b"#\n\x08\0" + struct.pack(">I", 7))
    )
    assert (events.x[0], events.y[0], events.p[0]) == (345 - 160, 259 - 140, 1)


@pytest.mark.parametrize("name", FILE_NAMES)
@given(fraction=st.floats(0, 0.999))
def test_truncated_file_raises_or_returns_prefix(tmp_path_factory, encoded_files, name, fraction):
    content = encoded_files[name][0][: int(fraction * len(encoded_files[name][0]))]
    with contextlib.suppress(InputError):
        events = read_events(write_file(tmp_path_factory.getbasetemp(), name, content))
        assert_first_events(events, len(events.t_us))
        assert events.is_truncated or name not in ("a.aedat4", "a.h5")


def test_truncated_aedat2_header_raises(tmp_path):
    for end in range(len(DAVIS_HEADER)):
        with pytest.raises(InputError):
            read_events(write_file(tmp_path, "a.aedat", DAVIS_HEADER[:end]))


@pytest.mark.parametrize("name", [name for name in FILE_NAMES if name != "a.h5"])
def test_truncated_file_allows_only_earlier_intervals(tmp_path, encoded_files, name):
    content = encoded_files[name][0]
    truncated_paths = (
        write_file(tmp_path, name, content[: len(content) * 4 // 5 + extra_bytes])
        for extra_bytes in range(40)
    )
    path = next(path for path in truncated_paths if summarize_recording(path)["partial"])
    with pytest.raises(InputError, match="is truncated"):
        Clip(path).read()
    assert_first_events(Clip(path, end_s=0.3).read(), (T[0] + 300_000 > T).sum())


@pytest.mark.parametrize("name", FILE_NAMES)
@given(fraction=st.floats(0, 0.99), garbage=st.binary(min_size=1, max_size=6))
def test_corrupt_file_raises_or_returns_valid_events(
    tmp_path_factory, encoded_files, name, fraction, garbage
):
    content = bytearray(encoded_files[name][0])
    offset = int(fraction**2 * len(content))
    content[offset : offset + len(garbage)] = garbage
    with contextlib.suppress(InputError):
        events = Clip(write_file(tmp_path_factory.getbasetemp(), name, content)).read()
        assert (np.diff(events.t_us) >= 0).all()
        assert len(events.t_us) < len(T) + 100
        assert np.less_equal(events.extent, events.size).all()


def test_hdf5_layouts(tmp_path):
    with h5py.File(tmp_path / "prophesee.h5", "w") as file:
        file["CD/events"] = np.rec.fromarrays([X, Y, P, T], names="x,y,p,t")
        file["CD/indexes"] = np.zeros(3, [("id", "u8"), ("ts", "i8")])
        file.attrs["geometry"] = "346x260"
    with h5py.File(tmp_path / "mvsec.hdf5", "w") as file:
        file["davis/left/events"] = np.c_[X, Y, 1.5e9 + T / 1e6, 2 * P - 1]
        file["davis/right/events"] = np.c_[Y, X, T, P]
        file.attrs["sensor_resolution"] = (260, 346)
    for path in tmp_path.iterdir():
        assert_first_events(read_events(path))
        assert read_events(path).sensor == (346, 260)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (9, 4), "compression": 32999, "allow_unknown_filter": True}, "hdf5plugin"),
        ({"shape": (9, 4), "compression": 0x8ECF, "allow_unknown_filter": True}, "ECF plugin"),
        ({"shape": (10**12, 4), "chunks": (10, 4)}, "limit"),
    ],
)
def test_unreadable_hdf5_error_names_remedy(tmp_path, options, message):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("events", dtype="i8", **options)
    with pytest.raises(InputError, match=message):
        read_events(tmp_path / "a.h5")


@pytest.mark.parametrize("name", FILE_NAMES)
def test_only_aedat4_es_and_hdf5_require_events_extra(tmp_path, monkeypatch, encoded_files, name):
    monkeypatch.setitem(sys.modules, "faery", None)
    monkeypatch.setitem(sys.modules, "h5py", None)
    path = write_file(tmp_path, name, encoded_files[name][0])
    if name in ("a.aedat4", "a.es", "a.h5"):
        with pytest.raises(InputError, match=r"pip install .*\[events\]"):
            read_events(path)
    else:
        assert_first_events(read_events(path))


def test_evt21_legacy_order_is_read_from_format_line(tmp_path):
    header, _, body = encode_evt21(T).partition(b"\n% end\n")
    swapped = np.frombuffer(body, "<u4").reshape(-1, 2)[:, ::-1].tobytes()
    path = write_file(tmp_path, "a.raw", header + b";endianness=legacy\n% end\n" + swapped)
    assert_first_events(Clip(path).read())


def read_batches(path):
    """Return the batch count, and the concatenated events."""
    parts = list(batches.iter_event_batches(path))
    columns = (np.concatenate([getattr(part, name) for part in parts]) for name in ("t_us", *"xyp"))
    (sensor,) = {part.sensor for part in parts}
    return len(parts), Events(*columns, sensor)


@pytest.mark.parametrize("name", sorted(set(FILE_NAMES) - {"a.es"}))
def test_batches_equal_whole_file(tmp_path, encoded_files, name, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 1002)
    content, sensor = encoded_files[name]
    batch_count, events = read_batches(write_file(tmp_path, name, content))
    assert (batch_count > 2, events.sensor) == (True, sensor)
    assert_first_events(events)


@pytest.mark.parametrize("name", ["a.npz", "a.npy", "a.csv", "unsorted.csv", "transposed.npy"])
def test_table_is_read_in_batches_if_its_layout_allows(tmp_path, name, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 2000)
    table = np.column_stack([T, X, Y, P])
    np.savez(tmp_path / "a.npz", t=T, x=X, y=Y, p=P, sensor_size=(304, 240))
    np.save(tmp_path / "a.npy", table)
    np.save(tmp_path / "transposed.npy", table.T.copy())
    np.savetxt(tmp_path / "a.csv", table, "%d", ",", header="t,x,y,p")
    np.savetxt(tmp_path / "unsorted.csv", np.roll(table, 300, axis=0), "%d", ",", header="t,x,y,p")
    batch_count, events = read_batches(tmp_path / name)
    assert (batch_count > 2) == name.startswith("a.")
    assert events.sensor == ((304, 240) if name == "a.npz" else (128, 128))
    assert_first_events(events)


def test_batches_continue_across_counter_wrap_and_report_truncation(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 1000)
    content = encode_dat(T + 2**32 - T[300])
    _, events = read_batches(write_file(tmp_path, "a.dat", content))
    np.testing.assert_allclose(events.t_us - events.t_us[0], T - T[0], atol=np.diff(T).max())
    with pytest.raises(InputError, match=r"a\.dat: is truncated after"):
        read_batches(write_file(tmp_path, "a.dat", content[:-3]))
