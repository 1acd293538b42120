import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kineme import InputError
from kineme.io.archive import read_archive, write_archive

ARRAYS = {"a": np.arange(600.0).reshape(20, 30).T, "scalar": np.array(2.5)}


def test_round_trip(tmp_path):
    write_archive(tmp_path / "archive", "model", 1, {"é": [1]}, ARRAYS)
    header, arrays = read_archive(tmp_path / "archive", "model", 1)
    assert header == {"é": [1]}
    np.testing.assert_equal(arrays, ARRAYS)


@pytest.mark.parametrize(
    ("kind", "message"), [("model", "Upgrade kineme"), ("module", "is a module")]
)
def test_newer_format_or_other_kind_is_rejected(tmp_path, kind, message):
    write_archive(tmp_path / "archive", kind, 2, {}, ARRAYS)
    with pytest.raises(InputError, match=message):
        read_archive(tmp_path / "archive", "model", 1)


@given(st.integers(0, 5000), st.booleans())
def test_any_corruption_is_detected(tmp_path_factory, offset, truncate):
    path = tmp_path_factory.mktemp("corruption") / "archive"
    write_archive(path, "model", 1, {"setting": 12}, ARRAYS)
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x55
    path.write_bytes(content[:offset] if truncate else content)
    with pytest.raises(InputError):
        read_archive(path, "model", 1)


def test_archive_has_default_or_previous_permissions(tmp_path):
    (tmp_path / "default").touch()
    (tmp_path / "existing").touch(0o640)
    expected_modes = [(tmp_path / name).stat().st_mode for name in ("default", "existing")]
    for name in ("new", "existing"):
        write_archive(tmp_path / name, "model", 1, {}, ARRAYS)
    assert [(tmp_path / name).stat().st_mode for name in ("new", "existing")] == expected_modes


def test_failed_write_raises_and_preserves_previous_file(tmp_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "archive").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot be written"):
            write_archive(tmp_path / "archive", "model", 1, {}, ARRAYS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
