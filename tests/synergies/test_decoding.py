import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from kineme import synergies
from kineme.errors import InputError
from kineme.simulate.reaching import make_ring_targets, simulate_reaching
from kineme.synergies.decoding import classify_features
from kineme.synergies.multilinear import CpModel

EMG = simulate_reaching(make_ring_targets(4), modules=3, muscles=6, samples=20, repeats=6).envelopes


@pytest.mark.parametrize("model", list(synergies.MODELS))
def test_tuned_gains_are_decoded(model):
    decoding = synergies.fit(EMG, model, 3, starts=2, decode=True).decoding
    assert (decoding.accuracy > 0.9, decoding.chance) == (True, 0.25)
    assert np.sum(decoding.confusion, axis=1).tolist() == [6] * 4
    assert np.trace(decoding.confusion) / 24 == pytest.approx(decoding.accuracy)


def test_imputation_does_not_leak_labels_of_noise():
    rng = np.random.default_rng(0)
    noise = EMG[:, np.arange(24).repeat(4)].copy(data=rng.random((6, 96, 20)))
    noise = noise.where(rng.random((6, 96, 1)) > 0.8 * np.ones(20))
    assert synergies.fit(noise, "temporal", 2, starts=1, decode=True).decoding.accuracy < 0.4


def test_modules_are_fitted_without_the_held_out_trials(monkeypatch):
    fit_model, trial_sets = CpModel.fit, []

    def record_trials(self, data, *arguments, **options):
        trial_sets.append(set(data.tensor.labels.trials))
        return fit_model(self, data, *arguments, **options)

    monkeypatch.setattr(CpModel, "fit", record_trials)
    synergies.fit(EMG, rank=2, decode=True)
    held_out = [trial for trials in trial_sets[:-1] for trial in trial_sets[-1] - trials]
    assert sorted(held_out) == list(range(1, 25))


def test_rule_selects_lowest_rank_that_separates_conditions():
    gains = np.ones((24, 2)) + np.random.default_rng(0).normal(0, 0.03, (24, 2))
    gains[:, 0] += np.repeat([0.3, -0.3], 12)
    gains[:, 1] -= np.repeat([0.3, -0.3], 12)
    values = np.einsum("rm,cr,rt->mct", np.eye(2).repeat(3, 1), gains, np.eye(2).repeat(10, 1))
    emg = EMG.copy(data=values).assign_coords(condition=("trial", np.repeat(["a", "b"], 12)))
    fit = synergies.fit(emg, "cp", "decoding", max_rank=3)
    assert fit.rank == fit.decoding.ranks[fit.decoding.accuracies.index(1)]
    assert fit.curve.choices["decoding"] == fit.rank


def test_classifier_agrees_with_scikit_learn_on_many_trials():
    rng = np.random.default_rng(0)
    labels = np.arange(3000) % 3
    features = (rng.normal(size=(3000, 4)) + np.eye(3, 4)[labels]) @ rng.normal(size=(4, 4))
    expected = LinearDiscriminantAnalysis().fit(features, labels).predict(features)
    assert np.mean(classify_features(features, labels, features) == expected) > 0.95


def test_conditions_with_few_trials_are_named_or_rejected():
    fit = synergies.fit(EMG[:, :20], rank=2, decode=True)
    assert fit.decoding.conditions == ("t1", "t2", "t3")
    assert "fewer than 3 trials: t4" in fit.notes[0]
    with pytest.raises(InputError, match="2 conditions of at least 3 trials"):
        synergies.fit(EMG[:, ::6], rank=2, decode=True)
