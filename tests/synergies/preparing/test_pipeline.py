from dataclasses import replace

import numpy as np
import pytest
from scipy import signal

from kineme import synergies
from kineme.errors import InputError
from kineme.io.emg import Channel, Emg, Event
from kineme.io.emg.manifest import ManifestEntry
from kineme.io.subjects import SubjectKey
from kineme.simulate.raw_emg import simulate_reaching_emg, simulate_walk
from kineme.simulate.reaching import make_ring_targets, simulate_reaching

GROUND_TRUTH = simulate_walk(cycles=8)
WALK = GROUND_TRUTH.recording
REACHES = simulate_reaching(
    make_ring_targets(4), modules=3, muscles=6, samples=100, repeats=4, noise=0
)
REACH_RECORDING = simulate_reaching_emg(REACHES)
TIMES_S = np.arange(len(WALK.channels[0].values)) / 1000


def transform_channels(transform, rows=(0,), emg=WALK):
    channels = [
        replace(channel, values=transform(channel.values.copy())) if row in rows else channel
        for row, channel in enumerate(emg.channels)
    ]
    return replace(emg, channels=tuple(channels))


def transform_event_times(transform, emg=WALK):
    return replace(emg, events=tuple(replace(e, time_s=transform(e.time_s)) for e in emg.events))


def compute_min_correlation(first, second):
    return min(np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(first, second, strict=True))


def collect_issues(prepared):
    return {
        (issue.item, issue.kind, issue.dropped)
        for recording in prepared.takes
        for issue in recording.findings
    }


@pytest.fixture(scope="module")
def clean_result():
    return synergies.prepare(WALK)


def test_gait_envelopes_match_scipy_and_ground_truth(clean_result):
    raw = np.array([channel.values for channel in WALK.channels])
    high_passed = signal.filtfilt(*signal.butter(4, 50, "high", fs=1000), raw)
    smoothed = signal.filtfilt(*signal.butter(4, 20, fs=1000), np.abs(high_passed))
    boundaries_s = [event.time_s for event in WALK.events]
    point_times_s = np.linspace(boundaries_s[:-1], np.array(boundaries_s[1:]) - 0.001, 100).T
    expected = np.array([np.interp(point_times_s, TIMES_S, muscle) for muscle in smoothed])
    assert compute_min_correlation(clean_result.envelopes.values, expected) > 0.99999
    assert (
        compute_min_correlation(clean_result.envelopes.mean("trial").values, GROUND_TRUTH.envelopes)
        > 0.97
    )
    assert not collect_issues(clean_result)
    assert "high-pass filtered at 50 Hz" in clean_result.methods


def test_reaches_are_averaged_and_keep_their_gains():
    emg = synergies.prepare(REACH_RECORDING, "reach").envelopes
    assert emg["condition"].values.tolist() == ["t1", "t2", "t3", "t4"]
    np.testing.assert_allclose(emg.max(["trial", "time"]), 1)
    assert (
        compute_min_correlation(emg.values, REACHES.envelopes.values.reshape(6, 4, 4, 100).mean(2))
        > 0.95
    )
    single = synergies.prepare(
        REACH_RECORDING, "reach", average=False, normalise="variance"
    ).envelopes
    np.testing.assert_allclose(single.std(["trial", "time"]), 1)
    assert single.sizes["trial"] == 16


def test_epochs_follow_trigger_pulses_or_detected_onsets():
    onsets = np.array([event.time_s for event in REACH_RECORDING.events if event.label == "onset"])
    time = np.arange(len(REACH_RECORDING.channels[0].values)) / 1000
    pulses = ((time >= onsets[:, None]) & (time < onsets[:, None] + 0.02)).any(axis=0)
    with_trigger = Emg((*REACH_RECORDING.channels, Channel("AI 1", 5.0 * pulses, 1000)))
    prepared = synergies.prepare(
        with_trigger, "reach", trigger="AI 1", before_s=0.25, duration_s=0.9
    )
    boundaries_s = [epoch.boundaries_s for epoch in prepared.takes[0].epochs]
    np.testing.assert_allclose(boundaries_s, onsets[:, None] + [-0.25, 0, 0.9], atol=0.001)
    assert prepared.envelopes.shape == (6, 1, 125)
    assert prepared.envelopes["time"].values[25] == 0
    detected = [
        epoch.boundaries_s[0]
        for epoch in synergies.prepare(Emg(REACH_RECORDING.channels), "reach").takes[0].epochs
    ]
    np.testing.assert_allclose(detected, onsets + 0.25, atol=0.25)


def test_tonic_ramp_is_subtracted():
    time = np.arange(4000) / 1000
    level = 1 + 2 * (time - 1.5).clip(0, 1) + 4 * np.exp(-(((time - 2) / 0.1) ** 2))
    channel = Channel("a", level * np.sin(2 * np.pi * 137 * time) * np.pi / 2, 1000)
    emg = Emg((channel,), (Event(1.5, "onset"), Event(2.5, "end")))
    phasic = synergies.prepare(emg, "reach", subtract_tonic=True, normalise="none").envelopes
    expected = 4 * np.exp(-((np.linspace(-0.5, 0.5, 100) / 0.1) ** 2))
    np.testing.assert_allclose(phasic[0, 0], expected, atol=0.05)


def test_amplitude_is_shared_by_conditions_but_not_by_sessions(clean_result):
    halved = transform_channels(lambda values: values / 2, range(10))
    in_mv = Emg(
        tuple(replace(c, values=c.values / 1000, unit="mV") for c in halved.channels), WALK.events
    )
    people = synergies.prepare(
        [
            ManifestEntry(WALK, SubjectKey("a", "1"), "fast"),
            ManifestEntry(in_mv, SubjectKey("a", "1"), "slow"),
            ManifestEntry(halved, SubjectKey("a", "2"), "slow"),
        ],
        normalise="peak",
    ).people
    np.testing.assert_allclose(people["a/1"][:, 8:], people["a/1"][:, :8] / 2, atol=1e-9)
    np.testing.assert_allclose(people["a/2"], people["a/1"][:, :8], atol=1e-9)


def test_conditions_of_the_manifest_and_of_the_events_are_never_pooled():
    entries = [ManifestEntry(REACH_RECORDING, condition=speed) for speed in ("slow", "fast")]
    conditions = synergies.prepare(entries, "reach").envelopes["condition"].values
    assert conditions[[0, -1]].tolist() == ["slow/t1", "fast/t4"]


def test_subjects_that_differ_only_in_case_are_noted():
    prepared = synergies.prepare(
        [ManifestEntry(WALK, SubjectKey(name)) for name in ("S1", "s1", "S2")]
    )
    assert len(prepared.people) == 3
    assert prepared.notes == ["The subjects 'S1' and 's1' differ only in case, and are kept apart."]


def test_recordings_are_separate_subjects_unless_subject_is_given():
    assert len(synergies.prepare([WALK, WALK]).people) == 2
    assert synergies.prepare([WALK, WALK], subject="a").envelopes.sizes["trial"] == 16


def test_reference_contractions_set_the_scale():
    def prepare_with_reference(gain):
        reference = ManifestEntry(
            transform_channels(lambda values: gain * values, range(10)), condition="MVC"
        )
        return synergies.prepare([ManifestEntry(WALK), reference], normalise="reference").envelopes

    np.testing.assert_allclose(prepare_with_reference(4), prepare_with_reference(1) / 4, atol=1e-9)
    with pytest.raises(InputError, match="no reference contraction of gluteus"):
        synergies.prepare(WALK, normalise="reference")


def test_delay_is_compensated(clean_result):
    early = synergies.prepare(transform_event_times(lambda time: time - 0.048), delay_s=0.048)
    np.testing.assert_allclose(early.envelopes, clean_result.envelopes, atol=1e-9)


def test_side_selects_events_and_muscles(clean_result):
    bilateral = Emg(
        tuple(replace(c, name=f"{side}_{c.name}") for side in "LR" for c in WALK.channels[:2]),
        tuple(replace(e, context="Left") for e in WALK.events)
        + tuple(replace(e, time_s=e.time_s + 0.5, context="Right") for e in WALK.events),
    )
    assert synergies.prepare(bilateral, side="left").envelopes.equals(clean_result.envelopes[:2])
    with pytest.raises(InputError, match="`side="):
        synergies.prepare(bilateral)


def test_sensor_map_selects_and_renames_muscles(clean_result):
    emg = synergies.prepare(WALK, muscles={"Soleus": "SO", "gluteus": "GL"}).envelopes
    np.testing.assert_array_equal(emg.sel(muscle="SO"), clean_result.envelopes.sel(muscle="soleus"))
    assert emg.sizes["muscle"] == 2


def test_short_gaps_are_interpolated_and_long_gaps_stay_missing(clean_result):
    is_missing = ((TIMES_S > 2.2) & (TIMES_S < 2.206)) | ((TIMES_S > 4) & (TIMES_S < 4.4))
    gapped = synergies.prepare(
        transform_channels(lambda values: np.where(is_missing, np.nan, values))
    ).envelopes
    missing = np.isnan(gapped.values)
    assert 60 < missing.sum() == missing[0, 2:4].sum() < 110
    assert np.nanmean(np.abs(gapped - clean_result.envelopes)[0]) < 0.01


def add_hum(values):
    return values + values.std() * np.sin(2 * np.pi * 60 * TIMES_S)


NOISE = np.random.default_rng(0).normal(size=len(TIMES_S))


@pytest.mark.parametrize(
    ("transform", "kind", "dropped"),
    [
        (lambda values: 0 * values, "dead", True),
        (lambda values: 0.01 * NOISE, "dead", True),
        (lambda values: 5 * NOISE, "dead", True),
        (lambda values: values.clip(-2 * values.std(), 2 * values.std()), "clipped", False),
        (add_hum, "mains", False),
        (lambda values: 100 * values, "outlying", False),
    ],
)
def test_faulty_channel_is_detected(transform, kind, dropped):
    prepared = synergies.prepare(transform_channels(transform))
    assert collect_issues(prepared) == {("gluteus", kind, dropped)}
    assert prepared.envelopes.sizes["muscle"] == 10 - dropped


def test_notch_removes_mains_hum(clean_result):
    notched = synergies.prepare(transform_channels(add_hum), notch_hz=60)
    assert compute_min_correlation(notched.envelopes.values, clean_result.envelopes.values) > 0.99
    assert not collect_issues(notched)


def test_artefact_does_not_set_muscle_scale(clean_result):
    with_impact = synergies.prepare(
        transform_channels(lambda v: v + 2e4 * NOISE * (np.abs(TIMES_S - 3.7) < 0.02))
    )
    assert ("gluteus in cycle 3", "artefact", True) in collect_issues(with_impact)
    assert np.isnan(with_impact.envelopes[0, 2]).all()
    np.testing.assert_allclose(
        with_impact.envelopes[0, 4:], clean_result.envelopes[0, 4:], atol=0.15
    )


def test_prepare_flags_but_keeps_spike_when_cycle_count_is_low():
    with_impact = transform_channels(lambda v: v + 2e4 * NOISE * (np.abs(TIMES_S - 1.5) < 0.02))
    prepared = synergies.prepare(replace(with_impact, events=WALK.events[:5]))
    assert ("gluteus in cycle 1", "spike", False) in collect_issues(prepared)
    assert np.isfinite(prepared.envelopes).all()


def test_outlier_cycles_are_dropped_or_flagged():
    missed = synergies.prepare(replace(WALK, events=WALK.events[:4] + WALK.events[6:]))
    assert collect_issues(missed) == {("cycle 2", "events", True)}
    late = synergies.prepare(transform_event_times(lambda time: time + 2.2))
    assert [epoch.drop_reason for epoch in late.takes[0].epochs[-2:]] == [
        "it lies outside the recording"
    ] * 2
    stumble = transform_channels(
        lambda v: v + v.std() * 1.5 * NOISE * (np.abs(TIMES_S - 3.8) < 0.5), range(10)
    )
    assert ("cycle 3", "outlying", False) in collect_issues(synergies.prepare(stumble))


def test_rectified_input_is_not_high_pass_filtered():
    channels = tuple(
        Channel(str(n), np.tile(row, 6), 200) for n, row in enumerate(GROUND_TRUTH.envelopes)
    )
    emg = Emg(channels, tuple(Event(float(n), "HS") for n in range(1, 5)))
    assert (
        compute_min_correlation(
            synergies.prepare(emg).envelopes.values[:, 1], GROUND_TRUTH.envelopes
        )
        > 0.999
    )


@pytest.mark.parametrize(
    ("emg", "changes", "message"),
    [
        (WALK, {"high_pass_hz": 500}, "Nyquist"),
        (WALK, {"delay_s": 48}, "not milliseconds"),
        (transform_event_times(lambda time: 1000 * time), {}, "look like milliseconds"),
        (transform_event_times(lambda time: time + 100), {}, "outside the recording"),
        (Emg(WALK.channels), {}, "has no events"),
        (Emg(WALK.channels, (Event(1, "blink"),)), {}, "There are: blink"),
        (Emg((Channel("a", NOISE, 1000),)), {"preset": "reach"}, "no burst"),
    ],
)
def test_invalid_input_error_names_cause(emg, changes, message):
    with pytest.raises(InputError, match=message):
        synergies.prepare(emg, **changes)
