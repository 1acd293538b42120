"""`kineme inspect`, and the job behind it."""

import json
import threading

import numpy as np
import pytest
from matplotlib.image import imread

from kineme import Clip
from kineme.io.inspection import (
    extract_event_thumbnails,
    extract_video_thumbnails,
    select_thumbnail_times,
    summarize_recording,
)
from kineme.io.trc import write_trc
from kineme.io.writers import write_video
from kineme.progress import JobCancelledError
from kineme.simulate.keypoints import simulate_exercise
from kineme.workflows.inspection import inspect_file


@pytest.fixture(params=["video", "events"])
def clip_path(request, tmp_path):
    """A 2 s clip of 160x96 pixels that is bright only at the top left."""
    if request.param == "video":
        frames = np.full((40, 96, 160), 128, np.uint8)
        frames[:, :24, :40] = 255
        write_video(tmp_path / "a.mp4", frames, 20)
        return tmp_path / "a.mp4"
    x, y = np.random.default_rng(0).integers([40, 24], size=(90_000, 2)).T
    t = np.linspace(0, 2, len(x))
    np.savez(tmp_path / "a.npz", t=t, x=x, y=y, p=x >= 0, sensor_size=(160, 96))
    return tmp_path / "a.npz"


def test_inspect_prints_json_and_writes_preview(run_cli, clip_path, tmp_path):
    png = tmp_path / "p.png"
    summary = json.loads(run_cli("inspect", clip_path, "--json", "--preview", png).out)
    assert (summary["width"], summary["height"], summary["duration_s"]) == (160, 96, 2)
    assert summary.get("frames") == 40 or summary["events"] == 90_000
    assert imread(png).shape[1] > 1000
    assert "already exists" in run_cli("inspect", clip_path, "--preview", png).err
    assert "is an input" in run_cli("inspect", clip_path, "--preview", clip_path, "--force").err


def test_thumbnails_are_upright_and_equally_spaced(clip_path):
    times_s = select_thumbnail_times(summarize_recording(clip_path))
    if clip_path.suffix == ".mp4":
        thumbnails = extract_video_thumbnails(clip_path, times_s)
    else:
        thumbnails = extract_event_thumbnails(clip_path, times_s, None)
    np.testing.assert_allclose(thumbnails.times_s, np.arange(8) / 4, atol=0.03)
    for image in thumbnails.images:
        rows, columns = np.nonzero(image > 200)
        assert (rows.max(), columns.max()) == (23, 39)


def test_table_is_detected_as_emg_or_events_by_content(run_cli, tmp_path):
    rng = np.random.default_rng(0)
    time = np.arange(2000) / 1000
    emg = np.c_[time, rng.normal(size=(2000, 3))]
    np.savetxt(tmp_path / "a.csv", emg, "%.4f", ",", header="time,ta,sol,gm", comments="")
    np.savetxt(tmp_path / "b.csv", np.c_[time, rng.integers([99, 60, 2], size=(2000, 3))], "%g")
    assert "channels: ta, sol, gm" in run_cli("inspect", tmp_path / "a.csv").out
    assert "width: 346" in run_cli("inspect", tmp_path / "b.csv", "--sensor", "346x260").out


def test_inspect_reports_kind_and_size_of_simulated_clips(run_cli, simulated_clips):
    video_path, events_path = (
        next((simulated_clips / kind / "new").glob("*/*")) for kind in ("video", "events")
    )
    summary = json.loads(run_cli("inspect", video_path, "--json").out)
    assert (summary["kind"], summary["width"], summary["height"]) == ("video", 192, 144)
    summary = json.loads(run_cli("inspect", events_path, "--json").out)
    assert summary["events"] == len(np.load(events_path)["x"])


def test_sensor_note_names_option_only_on_command_line(run_cli, tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, t=[0, 500_000], x=[3, 50], y=[4, 20], p=[0, 1])
    assert "`sensor=`" in inspect_file(path).summary["notes"][-1]
    result = run_cli("inspect", path, "--json")
    assert "--sensor" in json.loads(result.out)["notes"][-1]
    assert "--sensor" in result.err
    assert "kind: events\nformat: NumPy\n" in run_cli("inspect", path).out


def test_cancelled_inspection_writes_no_preview(clip_path, tmp_path):
    stop_event, preview_path = threading.Event(), tmp_path / "p.png"
    with pytest.raises(JobCancelledError):
        inspect_file(
            clip_path,
            preview_path=preview_path,
            progress=lambda stage, done, total: stop_event.set(),
            stop_event=stop_event,
        )
    assert not preview_path.exists()


def test_trc_file_is_a_clip_of_keypoints(run_cli, tmp_path):
    keypoints = simulate_exercise("squat", 1, camera=None).keypoints
    write_trc(tmp_path / "a.TRC", keypoints)
    result = run_cli("inspect", tmp_path / "a.TRC", "--json", "--preview", tmp_path / "p.png")
    summary = json.loads(result.out)
    assert (summary["kind"], summary["frames"]) == ("keypoints", len(keypoints.times_s))
    assert imread(tmp_path / "p.png").shape[1] > 1000
    times_s = Clip(tmp_path / "a.TRC", 0.99, 1.99).read().times_s
    np.testing.assert_allclose(times_s, np.arange(30, 60) / 30, atol=1e-4)
