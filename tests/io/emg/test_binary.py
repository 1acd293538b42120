import struct
import sys

import edfio
import ezc3d
import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from kineme.errors import InputError
from kineme.io.emg import Event, read_emg
from kineme.io.inspection import summarize_emg
from kineme.report.previews import write_emg_preview

VALUES = np.random.default_rng(0).normal(0, 0.1, (3, 600)).astype(np.float32)


@pytest.fixture(scope="module")
def c3d_path(tmp_path_factory):
    """Written by ezc3d: a trial cropped to begin 70 s in, with a marker and a force."""
    file, path = ezc3d.c3d(), tmp_path_factory.mktemp("c3d") / "walk.C3D"
    for group, name, value in (
        ("POINT", "RATE", [100]), ("POINT", "LABELS", ["heel"]), ("ANALOG", "RATE", [1000]),
        ("ANALOG", "LABELS", ["Fz", "R_soleus", "L_soleus"]),
        ("ANALOG", "UNITS", ["N", "mV", "mV"]),
    ):  # fmt: skip
        file["parameters"][group][name]["value"] = value
    file["header"]["points"]["first_frame"] = 7000
    file["data"]["points"], file["data"]["analogs"] = (
        np.ones((4, 1, 60)),
        VALUES[None].astype(float),
    )
    file.add_event([1, 10.25], "Left", "Foot Strike", subject="Doe")
    file.add_event([1, 10.125], "Right", "Foot Off", subject="Doe")
    file.write(str(path.with_suffix(".c3d")))
    return path.with_suffix(".c3d").rename(path)


def test_c3d_written_by_ezc3d(c3d_path, tmp_path):
    emg = read_emg(c3d_path)
    np.testing.assert_allclose([channel.values for channel in emg.channels], VALUES[1:])
    first = emg.channels[0]
    assert (first.name, first.unit, first.rate_hz, first.start_s) == ("R_soleus", "mV", 1000, 70)
    assert emg.events == (Event(70.125, "Foot Off", "Right"), Event(70.25, "Foot Strike", "Left"))
    assert "Doe" not in str(summarize_emg(c3d_path))
    write_emg_preview(emg, c3d_path.name, tmp_path / "preview.png")
    assert (tmp_path / "preview.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("processor", [84, 85, 86], ids=["intel", "dec", "mips"])
def test_integer_c3d_of_each_processor_past_65535_frames(tmp_path, processor):
    order = ">" if processor == 86 else "<"

    def pack_float(value):
        packed = struct.pack(f"{order}f", value * (4 if processor == 85 else 1))
        return packed[2:] + packed[:2] if processor == 85 else packed

    def pack_record(group, name, body):
        return (
            struct.pack(f"{order}bb{len(name)}sh", len(name), group, name, len(body) + 3)
            + body
            + b"\0"
        )

    counts = np.random.default_rng(0).integers(0, 4096, 70_000)
    header = b"\x02\x50" + struct.pack(f"{order}5H", 0, 1, 1, 65535, 0) + pack_float(1)
    header += struct.pack(f"{order}2H", 3, 1) + pack_float(1000)
    parameters = bytes([1, 0x50, 1, processor]) + pack_record(-1, b"ANALOG", b"")
    parameters += pack_record(1, b"SCALE", b"\x04\x00" + pack_float(0.5))
    parameters += pack_record(1, b"GEN_SCALE", b"\x04\x00" + pack_float(0.25))
    parameters += pack_record(1, b"OFFSET", b"\x02\x00" + struct.pack(f"{order}h", 2048))
    parameters += pack_record(-2, b"TRIAL", b"")
    for name, frame in ((b"ACTUAL_START_FIELD", 1), (b"ACTUAL_END_FIELD", 70_000)):
        parameters += pack_record(
            2, name, b"\x02\x01\x02" + struct.pack(f"{order}2H", frame % 2**16, frame >> 16)
        )
    content = header.ljust(512, b"\0") + parameters.ljust(512, b"\0")
    (tmp_path / "long.c3d").write_bytes(
        content + counts.astype(f"{order}i2").tobytes() + bytes(288)
    )
    channel = read_emg(tmp_path / "long.c3d").channels[0]
    np.testing.assert_array_equal(channel.values, (counts - 2048) / 8)
    assert channel.rate_hz == 1000


def test_truncated_c3d_is_read_with_a_note(c3d_path, tmp_path):
    (tmp_path / "cut.c3d").write_bytes(c3d_path.read_bytes()[:-3000])
    emg = read_emg(tmp_path / "cut.c3d")
    assert "cut short" in emg.notes[0]
    np.testing.assert_allclose(emg.channels[0].values[:300], VALUES[1, :300])


def write_edf(path):
    bdf = path.suffix == ".bdf"
    signal, file = (edfio.BdfSignal, edfio.Bdf) if bdf else (edfio.EdfSignal, edfio.Edf)
    signals = [
        signal(values.astype(float), rate, label=label, physical_dimension="mV")
        for label, rate, values in (
            ("EMG TA", 600, VALUES[0]), ("EEG Cz", 600, VALUES[1]),
            ("EMG SOL", 300, VALUES[2, :300])
        )
    ]  # fmt: skip
    notes = [edfio.EdfAnnotation(0.25, None, "onset")]
    file(signals, patient=edfio.Patient(name="Doe"), annotations=notes).write(path)
    return path


@pytest.mark.parametrize("suffix", [".edf", ".bdf"])
def test_edf_keeps_per_channel_rates(tmp_path, suffix):
    path = write_edf(tmp_path / f"emg{suffix}")
    emg = read_emg(path)
    assert [(c.name, c.rate_hz) for c in emg.channels] == [("EMG TA", 600), ("EMG SOL", 300)]
    np.testing.assert_allclose(emg.channels[1].values, VALUES[2, :300], atol=1e-4)
    assert emg.events == (Event(0.25, "onset"),)
    assert "Doe" not in str(summarize_emg(path))


def test_misaligned_edf_header_and_missing_extra_raise(tmp_path, monkeypatch):
    path = write_edf(tmp_path / "emg.edf")
    path.write_bytes(path.read_bytes()[1:])
    with pytest.raises(InputError, match="size of its header"):
        read_emg(path)
    monkeypatch.setitem(sys.modules, "edfio", None)
    with pytest.raises(InputError, match="extra `lab`"):
        read_emg(path)


NAMES = ["TA", "SOL", "GM"]


@pytest.mark.parametrize(
    "variables",
    [
        {"emg": VALUES.T, "fs": 2000, "labels": np.array(NAMES, object), "name": "Doe"},
        {"Data": VALUES, "Fs": [2000] * 3, "Channels": NAMES},
        {"trial": {"time": np.arange(600) / 2000, **dict(zip(NAMES, VALUES, strict=True))}},
        {n: {"values": v, "sampling_rate": 2000} for n, v in zip(NAMES, VALUES, strict=True)},
    ],
)
def test_matlab_layouts(tmp_path, variables):
    scipy.io.savemat(tmp_path / "emg.mat", variables)
    channels = read_emg(tmp_path / "emg.mat").channels
    assert [(c.name, c.rate_hz) for c in channels] == [(name, 2000) for name in NAMES]
    np.testing.assert_array_equal([channel.values for channel in channels], VALUES)


def test_matlab_file_that_crashes_scipy_raises_input_error(tmp_path):
    scipy.io.savemat(tmp_path / "emg.mat", {"emg": VALUES})
    content = bytearray((tmp_path / "emg.mat").read_bytes())
    content[176] = 0  # The type of the numbers, which scipy looks up unchecked.
    (tmp_path / "emg.mat").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read_emg(tmp_path / "emg.mat")


def test_matlab_7_3(tmp_path):
    with h5py.File(tmp_path / "emg.mat", "w", userblock_size=512) as file:
        for name, value in (("emg", VALUES), ("fs", [[2000.0]])):
            file.create_dataset(name, data=value).attrs["MATLAB_class"] = np.bytes_("double")
    with (tmp_path / "emg.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    channel = read_emg(tmp_path / "emg.mat").channels[2]
    assert (channel.name, channel.rate_hz) == ("emg 3", 2000)
    np.testing.assert_array_equal(channel.values, VALUES[2])


@pytest.mark.parametrize("suffix", [".c3d", ".edf"])
@settings(max_examples=150)
@given(st.integers(0, 1600), st.binary(min_size=1, max_size=2), st.booleans())
def test_corrupt_file_gives_a_recording_or_an_input_error(
    c3d_path, suffix, offset, noise, truncate
):
    path = c3d_path.with_name(f"damaged{suffix}")
    content = (c3d_path if suffix == ".c3d" else write_edf(path)).read_bytes()
    path.write_bytes(
        content[:offset] + noise + (b"" if truncate else content[offset + len(noise) :])
    )
    try:
        assert summarize_emg(path)["samples"] <= len(content)
    except InputError as error:
        assert path.name in str(error)  # noqa: PT017
