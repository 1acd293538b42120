import pytest

from kineme import InputError
from kineme.io.files import validate_output_path, write_atomically


def test_interrupted_write_preserves_previous_file(tmp_path):
    (tmp_path / "output").write_text("old")

    def write_until_interrupted():
        with write_atomically(tmp_path / "output") as temporary_path:
            temporary_path.write_text("partial")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_until_interrupted()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_force_does_not_allow_replacing_an_input(tmp_path):
    (tmp_path / "input").touch()
    (tmp_path / "link").symlink_to(tmp_path / "input")
    with pytest.raises(InputError, match="is an input"):
        validate_output_path(tmp_path / "link", [tmp_path / "input"], force=True)
