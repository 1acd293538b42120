import numpy as np
import pytest
from sklearn.metrics import r2_score

from kineme import synergies
from kineme.errors import InputError
from kineme.simulate.reaching import simulate_reaching

SMALL = {"modules": 3, "muscles": 6, "samples": 24}
TRUTH = simulate_reaching(**SMALL)


def test_prediction_matches_ground_truth_within_band():
    at = np.array([[0.5, -0.3], [3, 0]])
    prediction = synergies.predict(TRUTH.envelopes, TRUTH.targets, at)
    expected = simulate_reaching(at[:1], **SMALL).envelopes.values[:, 0]
    assert r2_score(expected.ravel(), prediction.envelopes.values[:, 0].ravel()) > 0.97
    lower, upper = prediction.lower.values, prediction.upper.values
    assert 0.85 < np.mean((lower[:, 0] <= expected) & (expected <= upper[:, 0])) < 1
    assert prediction.extrapolates == (False, True)
    assert "x=3 y=0" in prediction.notes[0]
    margins = (upper - prediction.envelopes.values).mean(axis=(0, 2))
    assert margins[1] > 2 * margins[0]


def test_prediction_is_invariant_to_units():
    plain = synergies.predict(TRUTH.envelopes, TRUTH.targets, (0.5, -0.3))
    scaled = synergies.predict(TRUTH.envelopes * 1e-6, TRUTH.targets * 100 + 7, (57, -23))
    np.testing.assert_allclose(scaled.envelopes.values * 1e6, plain.envelopes.values, atol=1e-5)


@pytest.mark.parametrize("at", [(1,), (1, 2, 3), (np.nan, 0), ("left", "up")])
def test_invalid_new_target_error_names_coordinates(at):
    with pytest.raises(InputError, match="Give x,y"):
        synergies.predict(TRUTH.envelopes, TRUTH.targets, at)


def test_predictor_fits_once_and_equals_predict(monkeypatch):
    expected = synergies.predict(TRUTH.envelopes, TRUTH.targets, (0.2, 0.1))
    predictor = synergies.TargetPredictor(TRUTH.envelopes, TRUTH.targets)
    monkeypatch.delattr("kineme.synergies.solver.run_hals")
    predictor.predict((-0.5, 0.3))
    assert predictor.predict((0.2, 0.1)).upper.equals(expected.upper)


def test_negative_held_out_r2_adds_note():
    ground_truth = simulate_reaching(tuning_width=0.2, **SMALL)
    prediction = synergies.predict(
        ground_truth.envelopes, ground_truth.targets, (0, 0), method="baseline/smooth"
    )
    assert prediction.held_out_r2 < 0
    assert "no better than a constant" in prediction.notes[0]
