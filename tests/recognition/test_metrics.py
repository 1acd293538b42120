import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score

from kineme.recognition.metrics import compute_weighted_kappa


@given(st.integers(0, 99))
def test_weighted_kappa_matches_scikit_learn(seed):
    true_ranks, predicted_ranks = np.random.default_rng(seed).integers(3, size=(2, 50))
    expected = cohen_kappa_score(true_ranks, predicted_ranks, weights="quadratic")
    assert compute_weighted_kappa(true_ranks, predicted_ranks) == pytest.approx(expected)
