import numpy as np
import pandas as pd
import pytest

from kineme import synergies
from kineme.errors import InputError
from kineme.simulate.reaching import simulate_reaching

EMG = simulate_reaching(modules=3, muscles=7, samples=40).envelopes
NOISE = np.random.default_rng(0).standard_normal(EMG.shape)


def replace_muscle(muscle, values):
    emg = EMG.copy()
    emg[muscle] = values
    return emg


@pytest.mark.parametrize(
    ("emg", "message"),
    [
        (EMG * NOISE, "raw EMG"),
        (replace_muscle(4, (EMG * NOISE)[4]), r"raw EMG, in pectoralis\."),
        (replace_muscle(4, np.inf), "infinite values in pectoralis"),
        (replace_muscle(4, EMG[4] - 0.1 * EMG.max()), r"negative values.* in pectoralis"),
        (replace_muscle(4, np.arange(40)), "count of rows"),
        (EMG * 0, "no muscle has any activity"),
        (EMG.values.ravel(), "shape"),
        (EMG.rename(muscle="channel"), "dimensions"),
    ],
)
def test_fit_rejects_invalid_envelopes(emg, message):
    with pytest.raises(InputError, match=message):
        synergies.fit(emg, rank=2)


def test_negative_ripple_is_clipped_without_modifying_input():
    rippled = EMG + 0.005 * NOISE
    fit = synergies.fit(rippled, rank=3)
    assert fit.r2 == synergies.fit(rippled.clip(0), rank=3).r2
    assert "set to zero" in fit.notes[0]
    assert rippled.min() < 0


@pytest.mark.parametrize("level", [0, np.nan, 5.0, 1e-5 * NOISE[0]])
def test_dead_muscle_gets_no_weight_and_does_not_affect_others(level):
    fit = synergies.fit(replace_muscle(4, level), rank=3)
    without = synergies.fit(EMG.drop_sel(muscle="pectoralis"), rank=3)
    assert fit.spatial.sel(muscle="pectoralis").max() < 1e-3
    np.testing.assert_allclose(
        fit.spatial.drop_sel(muscle="pectoralis"), without.spatial, atol=2e-3
    )
    assert fit.notes


def test_sustained_negative_values_are_clipped_only_on_request():
    lowered = EMG - 0.07 * EMG.max(("trial", "time"))
    with pytest.raises(InputError, match=r"up to 8% of the peak.*clip_negative"):
        synergies.fit(lowered, rank=3)
    fit = synergies.fit(lowered, rank=3, clip_negative=True)
    assert fit.r2 == synergies.fit(lowered.clip(0), rank=3).r2
    assert "up to 7.5% of the peak" in fit.notes[0]


def test_data_frame_columns_are_muscles():
    frame = pd.DataFrame(EMG.values[:, 0].T, columns=EMG["muscle"].values)
    fit = synergies.fit(frame, "spatial", 2)
    assert fit.spatial.equals(synergies.fit(EMG[:, :1], "spatial", 2).spatial)


def test_axes_option_orders_an_unlabelled_array():
    fit = synergies.fit(EMG.values.transpose(2, 0, 1), rank=3, axes="time,muscle,trial")
    assert fit.r2 == synergies.fit(EMG, rank=3).r2


def test_windows_of_a_recording_equal_its_trials():
    values = np.pad(EMG.values.reshape(7, 1, -1), ((0, 0), (0, 0), (0, 11)))
    recording = synergies.label_envelopes(values, EMG["muscle"].values, ["a"], np.arange(371) / 20)
    fit = synergies.fit(recording, rank=3, window=2)
    np.testing.assert_allclose(fit.coefficients, synergies.fit(EMG, rank=3).coefficients)
    assert "9 windows of 40 samples, leaving out its last 11" in fit.notes[0]
    with pytest.raises(InputError, match="unit of the time column"):
        synergies.fit(recording, rank=3, window=2000)


def test_axes_are_identified_by_name():
    shuffled = EMG.swap_dims(trial="condition").transpose("time", "muscle", "condition")
    assert (
        synergies.fit(shuffled, rank=3)
        .reconstruct()
        .equals(synergies.fit(EMG, rank=3).reconstruct())
    )
