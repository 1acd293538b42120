import numpy as np
import pytest

from kineme import synergies
from kineme.errors import InputError
from kineme.io.envelopes import label_envelopes
from kineme.runtime.parallel import spread
from kineme.simulate.reaching import simulate_delayed_trials
from kineme.synergies.metrics import align_modules

TRUTH = simulate_delayed_trials(muscles=7, samples=40, repeats=2)
EMG = TRUTH.envelopes


@pytest.mark.parametrize("missing", [0, 0.2])
def test_fit_recovers_modules_and_delays(missing):
    is_observed = np.random.default_rng(1).random(EMG.shape) >= missing
    fit = synergies.fit(EMG.where(is_observed), "time-varying", 3)
    assert align_modules(TRUTH.modules, fit.spatiotemporal.values)[1].min() > 0.98
    errors = fit.delays.values[:, :, None] - TRUTH.delays[:, None]
    assert np.abs(errors - np.median(errors, axis=0)).max(axis=0).min(axis=0).max() <= 1
    assert fit.converged


def test_decomposition_satisfies_model_equation():
    fit = synergies.fit(EMG, "time-varying", 2, duration=0.75, starts=2)
    modules, expected = fit.spatiotemporal.values, np.zeros((7, 16, 100))
    for (trial, module), delay in np.ndenumerate(fit.delays.values + 30):
        expected[:, trial, delay : delay + 30] += (
            fit.coefficients.values[trial, module] * modules[module]
        )
    np.testing.assert_allclose(fit.reconstruct(), expected[:, :, 30:70], atol=1e-12)
    np.testing.assert_allclose(np.linalg.norm(modules, axis=(1, 2)), 1)
    assert fit.parameters == 2 * (7 * 30 + 2 * 16)


def test_projection_of_shifted_trials_shifts_delays():
    fit = synergies.fit(EMG, "time-varying", 3, starts=3)
    np.testing.assert_allclose(fit.project(EMG).coefficients, fit.coefficients)
    shifted = fit.project(EMG.shift(time=3, fill_value=0)[::-1] * 2)
    np.testing.assert_array_equal(shifted.delays, fit.delays + 3)
    np.testing.assert_allclose(shifted.coefficients, 2 * fit.coefficients, rtol=0.05)


@pytest.mark.parametrize("rule", ["elbow", "cv"])
def test_rule_selects_ground_truth_rank_on_any_core_count(rule):
    fits = []
    for jobs in (1, 3):
        with spread(jobs):
            fits.append(synergies.fit(EMG, "time-varying", rule, starts=3, max_rank=5))
    assert fits[0].rank == 3
    assert fits[0].curve == fits[1].curve


def test_recruitment_predicts_delay_of_new_target():
    def make_bursts(onsets):
        return np.exp(-(((np.arange(40) - 8 - np.array(onsets)[:, None]) / 2.5) ** 2)) * [
            [[1]],
            [[2]],
        ]

    onsets = [0, 4, 8, 16, 20]
    emg = label_envelopes(make_bursts(onsets), ["a", "b"], list("vwxyz"), np.arange(40))
    targets = dict(zip("vwxyz", onsets, strict=True))
    prediction = synergies.predict(emg, targets, [12], method="time-varying/linear", rank=1)
    np.testing.assert_allclose(prediction.envelopes, make_bursts([12]), atol=0.02)


@pytest.mark.parametrize(
    ("emg", "options", "message"),
    [
        (EMG[..., :1], {}, "one value"),
        (EMG[..., :3], {}, "4 to 1000"),
        (EMG, {"duration": 20}, "fraction"),
    ],
)
def test_invalid_input_error_names_cause(emg, options, message):
    with pytest.raises(InputError, match=message):
        synergies.fit(emg, "time-varying", 1, **options)
