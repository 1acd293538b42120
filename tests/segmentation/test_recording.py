"""`kineme record`: its cuts, its manifest, and what survives an interruption."""

import codecs
import math
import os
import shutil
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kineme import Clip, InputError, read_dataset
from kineme.io.recordings import RecordingKind
from kineme.io.streams import StreamSource, open_source
from kineme.io.takes import RecordingSession, list_take_files, open_take_writer
from kineme.io.video.reader import iter_frames
from kineme.io.writers import write_events, write_video
from kineme.progress import JobCancelledError
from kineme.workflows.recording import add_whole_clip, record_take

pytestmark = pytest.mark.usefixtures("no_person")


@pytest.fixture(scope="module")
def paths(lifts, tmp_path_factory):
    directory = tmp_path_factory.mktemp("takes")
    write_video(directory / "a.mp4", lifts["video"].frames, 20)
    write_events(directory / "a.npz", lifts["events"])
    return {"video": directory / "a.mp4", "events": directory / "a.npz"}


def list_classes(directory):
    return [(e.label, e.grade, e.subject) for e in read_dataset(directory).examples]


def record_frames(frames, directory, **options):
    write_video(directory / "in.mp4", frames, 20)
    return record_take("lift", directory / "in.mp4", directory / "data", **options)


@pytest.mark.parametrize("kind", ["video", "events"])
def test_command_adds_private_clips_and_never_overwrites(run_cli, paths, tmp_path, kind):
    arguments = ["record", "=a/b", paths[kind], "--data", tmp_path]
    assert "_clips.png" in run_cli(*arguments, "--subject", "p01").out
    first_contents = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    assert len(first_contents) == 6  # The take, its contact sheet and four clips.
    if os.name == "posix":
        assert {stat.S_IMODE(path.stat().st_mode) for path in first_contents} == {0o600}
    assert run_cli(*arguments, "--subject", "p01").code == 0
    assert "Pass --subject" in run_cli(*arguments).err
    assert all(path.read_bytes() == content for path, content in first_contents.items())
    assert list_classes(tmp_path) == [("=a/b", None, "p01")] * 8


def test_single_repetition_gives_one_clip(render_disks, make_lifts, tmp_path):
    result = record_frames(render_disks(make_lifts(1, rest_s=1.5)), tmp_path)
    assert np.array(result.intervals_s) == pytest.approx(np.array([[1.2, 3.3]]), abs=0.3)


def test_movement_with_cycles_of_its_own_gives_one_clip_each(render_disks, tmp_path):
    wave = np.r_[np.zeros(30), np.sin(np.linspace(0, 6 * np.pi, 36))]
    offsets = np.r_[np.tile(wave, 3), np.zeros(20)]
    frames = render_disks(np.c_[45 + 14 * offsets, 30 + 3 * offsets])
    expected = np.array([1.2, 3.6]) + 3.3 * np.arange(3)[:, None]
    assert np.array(record_frames(frames, tmp_path).intervals_s) == pytest.approx(expected, abs=0.3)


def test_failed_contact_sheet_leaves_the_clips_and_a_warning(paths, tmp_path, monkeypatch):
    def fail_to_write(path, _):
        path.touch()
        raise InputError("cannot be written", "Free some space.", path)

    monkeypatch.setattr("kineme.workflows.recording.write_contact_sheet", fail_to_write)
    result = record_take("lift", paths["events"], tmp_path)
    assert (len(result.clip_paths), result.sheet_path, result.error) == (4, None, None)
    assert "no contact sheet" in result.warnings[-1]
    assert list(tmp_path.rglob("*.png")) == []


def test_one_way_leaves_out_the_way_back(render_disks, tmp_path):
    sweep = (1 - np.cos(np.linspace(0, np.pi, 16))) / 2
    positions = np.tile(np.r_[np.zeros(24), sweep, np.ones(16), sweep[::-1]], 3)
    frames = render_disks(np.c_[20 + 55 * positions, np.full(len(positions), 30)])
    expected = np.array([0.9, 2.3]) + 3.6 * np.arange(3)[:, None]
    intervals_s = record_frames(frames, tmp_path, one_way=True).intervals_s
    assert np.array(intervals_s) == pytest.approx(expected, abs=0.3)


def test_take_without_movement_is_kept_and_gives_no_clip(lifts, tmp_path):
    result = record_frames(lifts["video"].frames[:1].repeat(40, axis=0), tmp_path)
    assert result.take_path.is_file()
    assert (result.clip_paths, result.error.cause) == ([], "shows no repetition")


def test_cancelled_job_writes_nothing(paths, tmp_path):
    (stop_event := threading.Event()).set()
    with pytest.raises(JobCancelledError):
        record_take("lift", paths["video"], tmp_path, stop_event=stop_event)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(b"", "cp1252"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be")],
)
def test_manifest_keeps_every_byte(paths, tmp_path, mark, encoding):
    shutil.copy(paths["events"], tmp_path / "old.npz")
    text = "Übungen;;;\r\n\r\nParticipant;File;Label;\r\nanna;old.npz;Stoß;too fast, again"
    (tmp_path / "Clips.CSV").write_bytes(content := mark + text.encode(encoding))
    add_whole_clip("Stoß; links", paths["events"], tmp_path, subject="bo")
    assert (tmp_path / "Clips.CSV").read_bytes().startswith(content)
    assert list_classes(tmp_path) == [("Stoß", None, "anna"), ("Stoß; links", None, "bo")]


def test_manifest_gains_a_grade_column_only_when_needed(paths, tmp_path):
    (tmp_path / "clips.csv").write_text("path,label\n")
    add_whole_clip("lift", paths["events"], tmp_path, grade="good")
    assert list_classes(tmp_path) == [("lift", "good", None)]


@pytest.mark.parametrize(
    ("existing", "options", "expected_directory", "expected_first"),
    [
        ("anna/wave", {"subject": "anna"}, "anna/lift", ("wave", None, "anna")),
        ("anna/wave", {"subject": "bo"}, "bo/lift", ("wave", None, "anna")),
        ("lift/anna", {"subject": "anna"}, "lift/anna", ("lift", None, "anna")),
        ("wave/good", {"grade": "poor"}, "lift/poor", ("wave", "good", None)),
        ("wave", {}, "lift", ("wave", None, None)),
    ],
)
def test_directory_layout_is_kept(
    paths, tmp_path, existing, options, expected_directory, expected_first
):
    (tmp_path / existing).mkdir(parents=True)
    shutil.copy(paths["events"], tmp_path / existing)
    path = add_whole_clip("lift", paths["events"], tmp_path, **options)
    assert path.parent == tmp_path / expected_directory
    assert list_classes(tmp_path)[0] == expected_first


@pytest.mark.parametrize("label", ["wave", "lift"])
def test_subject_directories_are_never_taken_for_labels(paths, tmp_path, label):
    (tmp_path / "anna/wave").mkdir(parents=True)
    shutil.copy(paths["events"], tmp_path / "anna/wave")
    with pytest.raises(InputError, match="`subject=`"):
        record_take(label, paths["events"], tmp_path)


def test_take_files_are_listed_by_subject(paths, tmp_path):
    add_whole_clip("lift", paths["events"], tmp_path, subject="jo anna")
    names = ["a_anna_take001.mp4", "a_anna_take001_clips.png", "a_jo_anna_take007.mp4"]
    for name in names:
        (tmp_path / ".takes" / name).touch()
    assert [path.name for path in list_take_files(tmp_path, "anna")] == names[:2]
    assert [path.name for path in list_take_files(tmp_path, "jo anna")] == names[2:]


def test_concurrent_sessions_lose_nothing(paths, tmp_path):
    barrier = threading.Barrier(4)

    def add_take(_):
        session = RecordingSession(tmp_path, "lift", None, None)
        with session.create_take(".npz") as take_path:
            barrier.wait(30)
            shutil.copyfile(paths["events"], take_path)
            session.add_clips(take_path, [(0, 2), (2, 4)], None)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_take, range(4)))
    assert len({example.name for example in read_dataset(tmp_path).examples}) == 8


@pytest.mark.parametrize("function", ["write_events", "write_bytes"])
def test_interrupted_cutting_leaves_no_clip(paths, tmp_path, monkeypatch, function):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(f"kineme.io.takes.{function}", interrupt)
        record_take("lift", paths["events"], tmp_path, subject="anna")
    assert [path.name for path in tmp_path.rglob("*.npz")] == ["lift_anna_take001.npz"]
    add_whole_clip("lift", paths["events"], tmp_path, subject="anna")
    assert list_classes(tmp_path) == [("lift", None, "anna")]


def test_unfinished_video_take_plays(paths, tmp_path):
    """A copy that is made before the writer closes holds what SIGKILL would leave."""
    source = open_source(str(paths["video"]), None)
    with open_take_writer(source, tmp_path / "take.mp4") as write_chunk:
        for frame in source.chunks:
            write_chunk(frame)
        shutil.copy(tmp_path / "take.mp4", tmp_path / "killed.mp4")
    *_, last_frame = iter_frames(tmp_path / "killed.mp4", 0, math.inf, math.inf)
    assert last_frame.time_s > frame.time_s - 1


def test_unfinished_event_take_is_complete(lifts, tmp_path):
    events, path = lifts["events"], tmp_path / "take.dat"
    with open_take_writer(
        StreamSource("pipe", RecordingKind.EVENTS, iter([])), path
    ) as write_chunk:
        write_chunk(events.select_interval(0, 3))
        write_chunk(events.select_interval(3, math.inf))
        stored = Clip(path).read_all_events(None)
    assert stored.size == events.size
    assert np.array_equal(stored.t_us, events.t_us - events.t_us[0])
    assert all(np.array_equal(getattr(stored, name), getattr(events, name)) for name in "xyp")
