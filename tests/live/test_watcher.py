"""`Watcher` on simulated recordings with known movements."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from kineme import Events, InputError, Recognizer, Video, Watcher
from kineme.recognition.live.open_set import OpenSetScorer
from kineme.recognition.live.timeline import summarize_intervals
from kineme.simulate.rendering import simulate_events

both_kinds = pytest.mark.parametrize("kind", ["video", "events"])


def run_watcher(model, chunks, **options):
    watcher = Watcher(model, **options)
    return [movement for chunk in chunks for movement in watcher.push(chunk)] + watcher.finish()


def split_randomly(recording, cut_count, seed):
    names = ("frames", "times_s") if isinstance(recording, Video) else ("t_us", "x", "y", "p")
    length = len(getattr(recording, names[0]))
    edges = sorted({0, length, *np.random.default_rng(seed).integers(length, size=cut_count)})
    return [
        replace(recording, **{name: getattr(recording, name)[start:stop] for name in names})
        for start, stop in pairwise(edges)
    ]


def get_labels(movements):
    return [movement.label for movement in movements]


@both_kinds
def test_watcher_reports_true_movements_with_correct_times(live_sessions, kind):
    session = live_sessions[kind]
    movements = run_watcher(session.model, [session.recording])
    assert get_labels(movements) == session.labels
    assert [movement.count for movement in movements] == [1, 2, 3, 1]
    for movement, (start_s, end_s) in zip(movements, session.intervals_s, strict=True):
        assert (movement.start_s, movement.end_s) == pytest.approx((start_s, end_s), abs=0.5)
        assert movement.reported_s <= end_s + 0.5


@both_kinds
@pytest.mark.parametrize("cut_count", [3, 2000])
def test_result_is_independent_of_chunk_size(live_sessions, kind, cut_count):
    model, recording = live_sessions[kind].model, live_sessions[kind].recording
    chunks = split_randomly(recording, cut_count, seed=cut_count)
    assert run_watcher(model, chunks) == run_watcher(model, [recording]) != []


@both_kinds
def test_noise_and_flicker_give_no_movement(live_sessions, kind):
    rng, frame = np.random.default_rng(0), live_sessions["video"].recording.frames[0, :128, :128]
    gain = 1 + 0.2 * np.sin(np.arange(250) * 0.9)[:, None, None]
    frames = (frame * gain + rng.normal(0, 4, (250, 128, 128))).clip(0, 255).astype(np.uint8)
    if kind == "video":
        recording = Video.from_array(frames, 25)
    else:
        recording = simulate_events(frames, 25, rng, 2.0)
    assert run_watcher(live_sessions[kind].model, [recording]) == []


@both_kinds
@pytest.mark.parametrize("factor", [0.6, 1.8])
def test_fast_and_slow_movements_are_each_counted_once(
    live_sessions, simulate_session, kind, factor
):
    model, time_field = live_sessions[kind].model, "times_s" if kind == "video" else "t_us"
    session = simulate_session(kind, [("wave_left", 0.5), ("wave_left", 0.3), ("wave_right", 0.3)])
    times = getattr(session.recording, time_field)
    retimed = replace(session.recording, **{time_field: (factor * times).astype(times.dtype)})
    assert get_labels(run_watcher(model, [retimed])) == session.labels


@both_kinds
def test_unknown_movement_between_trained_ones_is_rejected(live_sessions, simulate_session, kind):
    schedule = [("wave_left", 0.5), ("squat", 0.5), ("wave_right", 0.5)]
    movements = run_watcher(live_sessions[kind].model, [simulate_session(kind, schedule).recording])
    assert get_labels(movements) == ["wave_left", "wave_right"]


def test_min_confidence_filters_movements(live_sessions):
    model, recording = live_sessions["video"].model, live_sessions["video"].recording
    max_confidence = max(movement.confidence for movement in run_watcher(model, [recording]))
    assert 1 <= len(run_watcher(model, [recording], min_confidence=max_confidence)) < 4


def test_counting_continues_after_clock_reset(live_sessions):
    session = live_sessions["events"]
    movements = run_watcher(session.model, [session.recording] * 2)
    assert len(movements) == 8
    assert movements[4].start_s > movements[3].end_s


def test_push_rejects_other_recording_kind(live_sessions):
    with pytest.raises(InputError, match="trained on video"):
        Watcher(live_sessions["video"].model).push(Events.from_arrays([1], [2], [3], [1]))


@both_kinds
@pytest.mark.parametrize("accepts_every_stroke", [False, True])
def test_model_without_templates_counts(live_sessions, kind, accepts_every_stroke, monkeypatch):
    session = live_sessions[kind]
    if accepts_every_stroke:
        monkeypatch.setattr(OpenSetScorer, "compute_score", lambda *_, **__: 1.0)
    recipe = replace(session.model.pipeline.recipe, templates={})
    model = replace(session.model, pipeline=replace(session.model.pipeline, recipe=recipe))
    labels = get_labels(run_watcher(model, [session.recording]))
    assert len(labels) == len(session.labels)
    assert accepts_every_stroke or labels == session.labels


def test_chunks_that_each_start_at_zero_follow_each_other(live_sessions):
    model, recording = live_sessions["video"].model, live_sessions["video"].recording
    frames = recording.frames
    chunks = [Video.from_array(frames[i : i + 10], 25) for i in range(0, len(frames), 10)]
    assert run_watcher(model, chunks) == run_watcher(model, [recording]) != []


def test_hot_pixels_do_not_change_the_count(live_sessions):
    session, rng = live_sessions["events"], np.random.default_rng(0)
    events, count = session.recording, round(200 * 300 * session.recording.duration_s)
    x, y, p = rng.integers([128, 128, 2], size=(200, 3))[rng.integers(200, size=count)].T
    hot_columns = rng.integers(events.t_us[0], events.t_us[-1], count), x, y, p
    columns = zip((events.t_us, events.x, events.y, events.p), hot_columns, strict=True)
    noisy = Events.from_arrays(*map(np.concatenate, columns), events.size, us_per_unit=1)
    assert get_labels(run_watcher(session.model, [noisy])) == session.labels


def test_box_selects_one_of_two_subjects(live_sessions, simulate_session):
    session = live_sessions["video"]
    other = simulate_session("video", [("wave_right", 0.2)] * 5).recording.frames
    frames = np.dstack([other[: len(session.recording.frames)], session.recording.frames])
    movements = run_watcher(session.model, [Video.from_array(frames, 25)], locate="192,0,192,144")
    assert get_labels(movements) == session.labels


def test_intervals_account_for_all_the_time(live_sessions, simulate_session):
    video = simulate_session("video", [("wave_left", 1), ("squat", 2)]).recording
    dark = Video(video.frames[:50] // 8, 10.6 + np.arange(50) / 25, video.size)
    watcher, activities = Watcher(live_sessions["video"].model), []
    for chunk in (*split_randomly(video, 100, seed=0), dark):
        watcher.push(chunk)
        activities.append(watcher.state.activity)
    assert watcher.state.format_text() == "wave_left 1  |  too dark"
    watcher.finish()
    assert list(dict.fromkeys(activities))[:3] == ["at rest", "moving", "counted"]
    intervals = watcher.intervals
    assert all(first.end_s == second.start_s for first, second in pairwise(intervals))
    assert (intervals[0].start_s, intervals[-1].end_s) == pytest.approx((0, 12.56), abs=0.07)
    expected_s = {
        "counted": 2.4,
        "at rest": 3.8,
        "unknown movement": 2.4,
        "not assessable (frames dropped)": 2,
        "not assessable (too dark)": 2,
    }
    assert summarize_intervals(intervals) == pytest.approx(expected_s, abs=0.8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": Recognizer()}, "no trained model"),
        ({"side": "lft"}, "'lft' is not a side"),
        ({"min_confidence": 50}, "min_confidence is 50"),
    ],
)
def test_invalid_arguments_are_rejected(live_sessions, options, message):
    with pytest.raises(InputError, match=message):
        Watcher(**{"model": live_sessions["video"].model} | options)
