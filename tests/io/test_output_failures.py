"""Outputs under a kill, a full disk, a locked file and a concurrent job."""

import itertools
import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from kineme import InputError
from kineme.cli.outputs import protect_outputs
from kineme.io.files import validate_output_path, write_atomically, write_bytes
from kineme.io.output_directory import stage_directory
from kineme.io.output_locks import hold_reservations, lock_output
from kineme.io.replacement import replace_together
from kineme.io.trc import write_trc
from kineme.report.synergies.figure_output import write_figure
from kineme.simulate.keypoints import simulate_exercise
from kineme.workflows.synergy_walking import write_example_walk

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

NAMES = ["marker", "a.csv", "b.csv", "report.html"]


def write_directory(directory, content):
    def list_old_names(_):
        return [name for name in NAMES if (directory / name).exists()]

    with stage_directory(directory, list_old_names, "marker") as staging_directory:
        for name in NAMES:
            write_bytes(staging_directory / name, content)


def write_file_group(directory, content):
    with hold_reservations():
        for name in NAMES:
            validate_output_path(directory / name, force=True)
        with replace_together():
            for name in NAMES:
                write_bytes(directory / name, content)


def read_tree(directory):
    return {
        path.relative_to(directory).as_posix(): path.is_file() and path.read_bytes()
        for path in directory.rglob("*")
    }


def run_until_signal(function, event_index, signal_number=signal.SIGKILL):
    """Run `function` in a child that is signalled at a rename or deletion. Return its status."""
    if process_id := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
    status, event_indices = 1, itertools.count()

    def send_signal(event, _):
        if event in ("os.rename", "os.remove") and next(event_indices) == event_index:
            signal.raise_signal(signal_number)

    try:
        sys.addaudithook(send_signal)
        function()
        status = 0
    except SystemExit as error:
        status = error.code
    finally:
        os._exit(status)


@contextmanager
def limit_file_size(size_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("write_outputs", [write_directory, write_file_group])
def test_kill_at_any_step_mixes_no_runs_and_the_next_run_cleans_up(tmp_path, write_outputs):
    for event_index in itertools.count():
        write_outputs(tmp_path, b"old")
        assert read_tree(tmp_path) == dict.fromkeys(NAMES, b"old")
        status = run_until_signal(lambda: write_outputs(tmp_path, b"new"), event_index)
        visible = {name: content for name, content in read_tree(tmp_path).items() if name in NAMES}
        assert len(set(visible.values())) == 1
        assert "marker" in visible
        if write_outputs is write_directory and "report.html" in visible:
            assert len(visible) == len(NAMES)
        if not status:
            break
        assert status == -signal.SIGKILL
    assert event_index > len(NAMES)


def test_sigterm_leaves_no_temporary_file(tmp_path):
    def write_output():
        with protect_outputs():
            validate_output_path(tmp_path / "new/a.csv", force=False)
            write_bytes(tmp_path / "new/a.csv", b"text")

    assert run_until_signal(write_output, 0, signal.SIGTERM) == 128 + signal.SIGTERM
    assert read_tree(tmp_path) == {}


@pytest.mark.parametrize("write_outputs", [write_directory, write_file_group])
def test_file_that_a_spreadsheet_holds_open_keeps_the_earlier_run(
    tmp_path, monkeypatch, write_outputs
):
    write_outputs(tmp_path, b"old")
    replace = Path.replace

    def replace_unless_open(path, target):
        if tmp_path / "b.csv" in (path, target):
            raise PermissionError(13, "The file is being used by another process")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    with pytest.raises(InputError, match=r"b\.csv: cannot be written \(The file is being used"):
        write_outputs(tmp_path, b"new")
    assert read_tree(tmp_path) == dict.fromkeys(NAMES, b"old")


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    write_trc(directory / "squat.trc", simulate_exercise("squat", 3, camera=None).keypoints)
    write_example_walk(directory / "walk.csv", directory / "events.csv")
    return directory


@pytest.mark.parametrize(
    ("command", "reserved_name"),
    [
        ("measure {}/squat.trc -o out", "out/report.html"),
        ("count {}/squat.trc -o out.csv", "out.csv"),
        ("synergies prepare {0}/walk.csv --events {0}/events.csv -o out.csv", "out.settings.json"),
    ],
)
def test_command_keeps_its_earlier_results_on_a_full_disk_or_beside_another_job(
    run_cli, input_directory, tmp_path, monkeypatch, command, reserved_name
):
    monkeypatch.chdir(tmp_path)
    arguments = [word.format(input_directory) for word in command.split()] + ["--force"]
    assert run_cli(*arguments).code == 0
    max_size_bytes = max(len(content) for content in read_tree(tmp_path).values() if content)
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        path.write_bytes(b"earlier")
    expected = read_tree(tmp_path)
    with limit_file_size(max_size_bytes - 1):
        result = run_cli(*arguments)
    assert (result.code, read_tree(tmp_path)) == (2, expected)
    assert "cannot be written (" in result.err
    assert ".kineme-" not in result.err
    with lock_output(tmp_path / reserved_name):
        result = run_cli(*arguments)
    assert (result.code, read_tree(tmp_path)) == (2, expected)
    assert "is being written by another kineme job" in result.err


def test_progress_is_unchanged_after_a_spreadsheet_saved_the_tables(
    run_cli, input_directory, tmp_path
):
    directory = tmp_path / "session"
    assert run_cli("measure", input_directory / "squat.trc", "-o", directory).code == 0
    assert run_cli("progress", directory, "-o", tmp_path / "before.html").code == 0
    for path in [*directory.glob("*.csv"), directory / "keypoints.trc"]:
        path.write_text(path.read_text().replace(",", ";").replace(".", ","), "utf-16")
        path.with_name(f"~${path.name}").touch()
    assert run_cli("progress", directory, "-o", tmp_path / "after.html").code == 0
    assert (tmp_path / "after.html").read_bytes() == (tmp_path / "before.html").read_bytes()


def test_pdf_on_a_full_disk_is_an_input_error(tmp_path):
    figure = Figure()
    figure.subplots().scatter(range(3000), [index**2 % 977 for index in range(3000)])
    with limit_file_size(2000), pytest.raises(InputError, match="cannot be written"):
        write_figure(tmp_path / "figure.pdf", figure)
    assert read_tree(tmp_path) == {}


@pytest.mark.parametrize("name", ["x" * 300, "file/child", "loop"])
def test_impossible_output_path_is_an_input_error(tmp_path, name):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop/child")
    with pytest.raises(InputError, match="cannot be written"), write_atomically(tmp_path / name):
        pass
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "loop"]
