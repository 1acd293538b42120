"""`RepetitionCounter` and `kineme count` on simulated video and events."""

import csv
import json
import math
import threading
from dataclasses import replace

import numpy as np
import pytest

from kineme import InputError, Video
from kineme.io.trc import write_trc
from kineme.io.video.reader import iter_frames
from kineme.io.writers import write_video
from kineme.segmentation.counter import RepetitionCounter
from kineme.simulate.color_rendering import render_color_frames
from kineme.simulate.keypoints import simulate_exercise
from kineme.simulate.rendering import CameraView
from kineme.simulate.skeleton import (
    MOVEMENTS,
    BodyProportions,
    compute_joint_positions,
    simulate_movement,
)
from kineme.workflows.counting import count

LIFT_LIMITS_S = np.array([0.5, 2.0]) + 2 * np.arange(4)[:, None]


def count_frames(frames, **options):
    return count(Video.from_array(np.clip(frames, 0, 255).astype(np.uint8), 20), **options)


@pytest.mark.parametrize("kind", ["video", "events"])
def test_object_is_counted_with_its_boundaries(lifts, no_person, kind):
    limits_s = [(r.start_s, r.end_s) for r in count(lifts[kind]).repetitions]
    assert np.array(limits_s) == pytest.approx(LIFT_LIMITS_S, abs=0.3)


def test_person_is_counted_and_tracked():
    rng = np.random.default_rng(0)
    body, poses = BodyProportions.draw_random(rng), simulate_movement(MOVEMENTS["squat"], rng, 2, 8)
    joints = compute_joint_positions(body, np.concatenate([poses] * 3))
    counter = RepetitionCounter()
    counter.push(
        Video.from_array(render_color_frames(joints, body, CameraView(), (256, 192), rng), 8)
    )
    result = counter.finish()
    assert (result.count, result.warnings) == (3, [])
    assert counter.pose is not None


def test_box_selects_one_of_two_movers(render_disks, make_lifts, no_person):
    frames = render_disks(make_lifts(3, 20, 2, 0), make_lifts(5, 70, 1.2, 0))
    assert count_frames(frames, locate="0,0,45,64").count == 3
    assert count_frames(frames, locate=(50, 0, 46, 64)).count == 5
    with pytest.raises(InputError, match="outside its 96x64 frame"):
        count_frames(frames, locate="200,0,50,50")


@pytest.mark.parametrize("disturbance", ["noise", "blinking screen", "exposure"])
def test_empty_room_counts_nothing(lifts, no_person, disturbance):
    frames = lifts["video"].frames[0] + np.random.default_rng(0).normal(0, 2, (160, 64, 96))
    waves = np.sin(0.4 * np.arange(160))[:, None, None]
    if disturbance == "blinking screen":
        frames[:, 8:36, 50:90] = 120 + 90 * np.sign(waves)
    elif disturbance == "exposure":
        frames *= 1 + 0.2 * waves
    result = count_frames(frames)
    assert (result.count, result.warnings[0]) == (0, "Nothing repeats.")


def test_darkness_is_reported(no_person):
    assert "too dark to assess for 3 s" in count_frames(np.full((61, 64, 96), 5)).warnings[1]


def test_single_frames_with_restarting_clocks_give_a_live_count(
    render_disks, make_lifts, no_person
):
    counter, live_counts = RepetitionCounter(), []
    for frame in render_disks(make_lifts(4)):
        counter.push(Video.from_array(frame[None]))
        live_counts.append(counter.get_live_count().count)
    assert (live_counts[0], counter.finish().count) == (0, 4)
    assert live_counts[-1] >= 3


def test_long_silence_separates_sets_and_frees_the_buffer(lifts):
    counter, events = RepetitionCounter(), lifts["events"]
    for offset_s in (0, 3600 * 24):
        counter.push(replace(events, t_us=events.t_us + offset_s * 10**6))
    assert [len(members) for members in counter.finish().sets] == [4, 4]
    assert all(times_s[-1] > 3600 for times_s, _ in counter._motion_blocks)


def test_command_writes_every_output(run_cli, lifts, no_person, tmp_path):
    write_video(tmp_path / "in.mp4", lifts["video"].frames, 20)
    table, page, video = (tmp_path / name for name in ("a.csv", "a.html", "a.mp4"))
    arguments = ["count", tmp_path / "in.mp4", "-o", table, "--report", page, "--video", video]
    output = json.loads(run_cli(*arguments, "--json").out)
    assert (list(output), output["count"]) == (["count", "repetitions", "warnings"], 4)
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [float(row["end_s"]) for row in rows] == [r["end_s"] for r in output["repetitions"]]
    assert "<strong>4</strong>" in page.read_text()
    assert str(tmp_path) not in page.read_text()
    assert sum(1 for _ in iter_frames(video, 0, math.inf, math.inf)) == len(lifts["video"].frames)
    assert "--force" in run_cli(*arguments).err
    assert "is an input" in run_cli(*arguments[:2], "--video", arguments[1], "--force").err


def test_second_count_of_a_file_comes_from_the_cache(lifts, no_person, tmp_path, monkeypatch):
    monkeypatch.setenv("KINEME_CACHE", str(tmp_path / "cache"))
    write_video(path := tmp_path / "in.mp4", lifts["video"].frames, 20)
    stop_event = threading.Event()
    stopped = count(path, stop_event=stop_event, on_status=lambda _: stop_event.set())
    first = count(path)
    monkeypatch.setattr(RepetitionCounter, "push", None)
    assert (stopped.count, first.count, count(path)) == (0, 4, first)


def test_command_counts_a_trc_file(run_cli, tmp_path):
    write_trc(tmp_path / "a.TRC", simulate_exercise("squat", 3, camera=None).keypoints)
    assert json.loads(run_cli("count", tmp_path / "a.TRC", "--json").out)["count"] == 3
