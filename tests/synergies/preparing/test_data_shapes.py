from dataclasses import replace

import numpy as np
import pytest
from scipy.io import savemat

from kineme import synergies
from kineme.errors import InputError
from kineme.io.emg import Channel, Emg, Event
from kineme.simulate.raw_emg import simulate_walk

WALK = simulate_walk(cycles=4).recording
TIMES_S = np.arange(len(WALK.channels[0].values)) / 1000


def modulate_carrier(envelopes):
    """Return raw EMG at 1 kHz whose rectified mean is `envelopes`, with time as the last axis."""
    return envelopes * np.pi / 2 * np.sin(2 * np.pi * 0.137 * np.arange(envelopes.shape[-1]))


GAINS = 1 + np.arange(12).reshape(3, 4) % 5
BURST = 0.2 + np.exp(-(((np.linspace(0, 1, 1500) - 0.3) / 0.1) ** 2))
TRIALS = modulate_carrier(GAINS[:, :, None] * BURST)


@pytest.mark.parametrize(
    "names",
    [
        ("LTIB", "RTIB", "LSOL", "RSOL"),
        ("LeftREF", "RightREF", "LeftSOL", "RightSOL"),
        ("lREF", "rREF", "lSOL", "rSOL"),
        ("Tibial Gauche", "Tibial Droit", "Vaste Gauche", "Vaste Droit"),
    ],
)
def test_side_keeps_its_own_and_sideless_muscles(names):
    channels = [replace(c, name=n) for c, n in zip(WALK.channels, (*names, "RF", "LG"))]  # noqa: B905
    prepared = synergies.prepare(Emg(tuple(channels), WALK.events), side="left")
    expected = synergies.prepare(WALK).envelopes[[0, 2, 4, 5]]
    np.testing.assert_array_equal(prepared.envelopes, expected)
    assert f"{names[1]}, {names[3]} (of the right side)" in prepared.describe_inputs()[0]


@pytest.mark.parametrize(
    "gain", [1.5, 1 + 60 * (abs(TIMES_S - 3) < 0.02), 1 + 4 * (abs(TIMES_S - 3) < 0.4)]
)
def test_dead_electrode_is_dropped_from_every_recording(gain):
    size = np.median([np.abs(channel.values).mean() for channel in WALK.channels])
    noise = np.random.default_rng(0).normal(0, 0.01 * size, len(TIMES_S))
    recordings = [
        replace(WALK, channels=(replace(WALK.channels[0], values=g * noise), *WALK.channels[1:]))
        for g in (1, 1, 1, gain)
    ]
    prepared = synergies.prepare(recordings, subject="a")
    assert "gluteus" not in prepared.envelopes["muscle"]
    assert "dropped for lack of activity: gluteus (in 4 of 4 recordings)" in prepared.methods


def test_muscle_that_rests_in_most_recordings_is_kept():
    noise = np.random.default_rng(0).normal(0, 2, len(TIMES_S))
    resting = replace(WALK, channels=(replace(WALK.channels[0], values=noise), *WALK.channels[1:]))
    gluteus = synergies.prepare([resting, resting, WALK], subject="a").envelopes[0]
    assert gluteus[:8].max() < 0.05 < 0.8 < gluteus[8:].max()


def test_each_trial_of_an_array_is_one_epoch(run_cli, tmp_path):
    savemat(tmp_path / "raw.mat", {"emg": TRIALS.transpose(1, 2, 0), "fs": 1000})
    command = ("synergies", "prepare", tmp_path / "raw.mat", "--preset", "reach")
    run = run_cli(
        *command, "--axes", "trial,time,muscle", "--normalise", "none", "-o", tmp_path / "e.csv"
    )
    assert "raw.mat: used emg 1, emg 2, emg 3." in run.err
    envelopes = synergies.read_envelopes(tmp_path / "e.csv")
    expected = GAINS[:, :, None] * np.interp(np.linspace(0, 1499, 100), np.arange(1500), BURST)
    np.testing.assert_allclose(envelopes, expected, rtol=0.06)
    in_memory = synergies.prepare(
        TRIALS, "reach", axes="muscle,trial,time", rate_hz=1000, normalise="none"
    )
    np.testing.assert_allclose(in_memory.envelopes, envelopes, rtol=1e-5)
    assert "4 of 4" in in_memory._repr_html_()
    assert len(in_memory.plot().axes[0].collections) == 4


def test_epoch_means_are_written_as_one_value_per_trial(run_cli, tmp_path):
    structs = [{"emg": TRIALS[:, n].T, "condition": "abab"[n], "fs": 1000} for n in range(4)]
    savemat(tmp_path / "raw.mat", {"data": structs})
    options = ("--preset", "reach", "--epoch-mean", "--normalise", "none")
    run_cli("synergies", "prepare", tmp_path / "raw.mat", *options, "-o", tmp_path / "e.csv")
    envelopes = synergies.read_envelopes(tmp_path / "e.csv")
    assert envelopes["condition"].values.tolist() == ["a", "b"]
    expected = GAINS.reshape(3, 2, 2).mean(axis=1) * BURST.mean()
    np.testing.assert_allclose(envelopes[:, :, 0], expected, rtol=0.02)


def test_listed_events_go_to_their_trials(tmp_path):
    options = {"axes": "muscle,trial,time", "rate_hz": 1000, "normalise": "none"}
    (tmp_path / "events.csv").write_text("trial,onset,end\n2,0.3,0.6\n4,1.0,1.4\n")
    prepared = synergies.prepare(TRIALS, "reach", events=tmp_path / "events.csv", **options)
    np.testing.assert_allclose(
        prepared.envelopes.max("time"), GAINS[:, [1, 3]] * [1.2, 0.2], rtol=0.03
    )
    assert "Stored trial '1' is left out" in " ".join(prepared.takes[0].notes)
    with pytest.raises(InputError, match="do not say to which"):
        synergies.prepare(TRIALS, events=[Event(0.1, "HS"), Event(1.1, "HS")], **options)


def test_continuous_recording_is_kept_whole_or_cut_into_windows():
    level = 2 + np.sin(2 * np.pi * np.arange(5500) / 1700)
    emg = Emg((Channel("a", modulate_carrier(level), 1000, start_s=3),))
    whole = synergies.prepare(emg, "continuous", normalise="none").envelopes
    np.testing.assert_allclose(whole["time"], np.arange(550) / 100)
    np.testing.assert_allclose(whole[0, 0, 10:-10], level[::10][10:-10], rtol=0.01)
    windows = synergies.prepare(emg, "continuous", normalise="none", window_s=2).envelopes
    np.testing.assert_allclose(windows[0], whole.values[0, 0, :400].reshape(2, 200))
    short = Emg((replace(emg.channels[0], values=emg.channels[0].values[:3000]),))
    both = synergies.prepare([short, emg], "continuous", subject="a")
    assert np.isfinite(both.envelopes[0]).sum("time").values.tolist() == [300, 550]
    assert "padded" in both.notes[0]


@pytest.mark.parametrize("rest_s", [0.4, 3])
@pytest.mark.parametrize("kind", ["joint", "crank"])
def test_cycles_follow_a_kinematic_channel(kind, rest_s):
    starts_s = rest_s + np.cumsum([0, 1.5, 1.7, 1.4, 1.6])
    times_s = np.arange(0, starts_s[-1] + rest_s, 0.001)
    phase = np.interp(times_s, starts_s, np.arange(5))
    angle = 40 - 40 * np.cos(2 * np.pi * phase) if kind == "joint" else 360 * (phase % 1)
    angle = angle[::10] + np.random.default_rng(0).normal(0, 0.5, len(angle[::10]))
    muscle = Channel("biceps", modulate_carrier(1.1 + np.sin(2 * np.pi * phase)), 1000)
    prepared = synergies.prepare(Emg((muscle, Channel("AI 2", angle, 100))), cycles_from="AI 2")
    expected_s = starts_s[:-1] if kind == "joint" else starts_s[1:-1]
    epochs = prepared.takes[0].valid_epochs
    np.testing.assert_allclose([epoch.boundaries_s[0] for epoch in epochs], expected_s, atol=0.03)
    np.testing.assert_allclose(prepared.envelopes[0].argmax("time"), 50, atol=5)
    assert "minima of AI 2" in prepared.methods
    assert "stance" not in prepared.methods


def test_noise_is_not_a_kinematic_channel():
    with pytest.raises(InputError, match="shows no cycles"):
        synergies.prepare(Emg(WALK.channels), cycles_from="soleus")
