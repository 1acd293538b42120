import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sklearn.decomposition import NMF
from sklearn.metrics import r2_score

from kineme import synergies
from kineme.errors import InputError
from kineme.runtime.parallel import spread
from kineme.simulate.reaching import simulate_reaching
from kineme.synergies import solver
from kineme.synergies.models import PAPER_MODELS

TRUTH = simulate_reaching(modules=3, muscles=7, samples=40)
EMG = TRUTH.envelopes
every_model = pytest.mark.parametrize("model", PAPER_MODELS)


def compute_min_cosine(fit, ground_truth=TRUTH):
    pairs = [(fit.spatial, ground_truth.spatial), (fit.temporal, ground_truth.temporal)]
    return min(synergies.match_modules(a, b)[2].min() for a, b in pairs if a is not None)


@every_model
@pytest.mark.parametrize("missing", [0, 0.2])
def test_fit_recovers_ground_truth_modules(model, missing):
    is_observed = np.random.default_rng(1).random(EMG.shape) >= missing
    fit = synergies.fit(EMG.where(is_observed), model, 3)
    assert compute_min_cosine(fit) > 0.98
    assert fit.converged
    assert fit.r2 == pytest.approx(
        r2_score(EMG.values[is_observed], fit.reconstruct().values[is_observed])
    )


@pytest.mark.parametrize(
    ("model", "rank", "equation", "parameters"),
    [
        ("cp", 3, "im,ci,it->mct", 3 * (7 + 9 + 40)),
        ("spatial", 3, "im,cit->mct", 3 * (7 + 9 * 40)),
        ("temporal", 3, "cmj,jt->mct", 3 * (7 * 9 + 40)),
        ("space-by-time", (3, 2), "im,cij,jt->mct", 3 * 7 + 9 * 3 * 2 + 2 * 40),
    ],
)
def test_decomposition_satisfies_model_equation(model, rank, equation, parameters):
    fit = synergies.fit(EMG, model, rank)
    factors = [
        factor for factor in (fit.spatial, fit.coefficients, fit.temporal) if factor is not None
    ]
    reconstruction = np.einsum(equation, *factors)
    np.testing.assert_allclose(fit.reconstruct(), reconstruction)
    assert fit.parameters == parameters
    errors = np.sum((EMG.values - reconstruction) ** 2)
    assert fit.vaf == pytest.approx(1 - errors / np.sum(EMG.values**2))
    by_muscle = [array.reshape(7, -1).T for array in (EMG.values, reconstruction)]
    assert fit.r2_about_muscle_means == pytest.approx(
        r2_score(*by_muscle, multioutput="variance_weighted")
    )


@pytest.mark.parametrize(("model", "rows"), [("spatial", 7), ("temporal", 63)])
@pytest.mark.parametrize("rank", [1, 2, 4])
def test_nmf_r2_matches_scikit_learn(model, rows, rank):
    matrix = EMG.values.reshape(rows, -1)
    nmf = NMF(rank, init="random", random_state=0, max_iter=5000)
    reference_r2 = r2_score(matrix.ravel(), (nmf.fit_transform(matrix) @ nmf.components_).ravel())
    assert synergies.fit(EMG, model, rank).r2 > reference_r2 - 1e-4


@every_model
def test_modules_have_unit_length_and_time_order_for_any_seed(model):
    for seed in range(3):
        fit = synergies.fit(EMG, model, 3, seed=seed)
        for fitted, expected in (fit.spatial, TRUTH.spatial), (fit.temporal, TRUTH.temporal):
            if fitted is not None:
                np.testing.assert_allclose(np.linalg.norm(fitted, axis=1), 1)
                assert np.sum(fitted.values * expected, axis=1).min() > 0.98


@every_model
def test_modules_are_invariant_to_unit(model):
    volts, microvolts = (synergies.fit(EMG * scale, model, 3) for scale in (1e-6, 1))
    for first, second in zip(
        (volts.spatial, volts.temporal), (microvolts.spatial, microvolts.temporal), strict=True
    ):
        if first is not None:
            np.testing.assert_allclose(first, second, atol=1e-6)
    np.testing.assert_allclose(volts.coefficients * 1e6, microvolts.coefficients, atol=1e-5)


@every_model
@pytest.mark.parametrize("rank", [5, "cv"])
def test_result_is_independent_of_core_count(model, rank, monkeypatch):
    monkeypatch.setattr(solver, "MIN_THREADED_SIZE", 0)
    fits = []
    for jobs in (1, 3):
        with spread(jobs):
            fits.append(synergies.fit(EMG, model, rank, max_rank=4, starts=3, chance=True))
    np.testing.assert_array_equal(fits[0].coefficients, fits[1].coefficients)
    assert fits[0].curve == fits[1].curve


@every_model
def test_compressed_search_reaches_uncompressed_r2(model, monkeypatch):
    ground_truth = simulate_reaching(modules=3, muscles=7, repeats=8, samples=80)
    compressed = synergies.fit(ground_truth.envelopes, model, 3, starts=3)
    monkeypatch.setattr(solver, "MIN_COMPRESSED_SIZE", np.inf)
    assert compressed.r2 == pytest.approx(
        synergies.fit(ground_truth.envelopes, model, 3).r2, abs=1e-4
    )
    assert compute_min_cosine(compressed, ground_truth) > 0.98


@every_model
def test_missing_electrode_and_trial_are_estimated(model):
    emg = simulate_reaching(modules=3, muscles=7, samples=40, repeats=3).envelopes
    incomplete = emg.copy()
    incomplete[2, 4] = incomplete[:, 10] = np.nan
    fit = synergies.fit(incomplete, model, 3)
    is_missing = np.isnan(incomplete.values)
    assert r2_score(emg.values[is_missing], fit.reconstruct().values[is_missing]) > 0.9
    assert any("Trials with no data: 11" in note for note in fit.notes)


def test_cp_of_long_recording_recovers_modules():
    recording = np.tile(EMG.values.reshape(7, -1), 15)
    fit = synergies.fit(recording, "cp", 3, starts=2)
    assert synergies.match_modules(TRUTH.spatial, fit.spatial)[2].min() > 0.98
    np.testing.assert_allclose(np.linalg.norm(fit.temporal, axis=1), 1)
    assert fit.r2 == pytest.approx(synergies.fit(EMG, "spatial", 3).r2, abs=1e-4)


def test_agreement_decreases_when_rank_is_too_high():
    at_true_rank, at_high_rank = (synergies.fit(EMG, rank=rank).agreement for rank in (3, 9))
    assert at_true_rank > 0.95 > at_high_rank
    assert synergies.fit(EMG, rank=3, starts=1).agreement is None


def test_iteration_limit_is_reported(monkeypatch):
    monkeypatch.setattr(solver, "MAX_ITERATIONS", 2)
    fit = synergies.fit(EMG, rank=3)
    assert not fit.converged
    assert "still improving" in fit.notes[0]


@given(
    arrays(
        float,
        array_shapes(min_dims=3, max_dims=3, max_side=5),
        elements=st.sampled_from([0, 0.5, 3, np.nan]),
    ),
    st.sampled_from(list(synergies.MODELS)),
    st.integers(1, 3),
)
def test_arbitrary_input_raises_or_gives_finite_non_negative_parameters(values, model, rank):
    try:
        fit = synergies.fit(values, model, rank, starts=2)
    except InputError:
        return
    arrays = {k: v for k, v in vars(fit.decomposition).items() if isinstance(v, np.ndarray)}
    assert all(np.isfinite(array).all() for array in arrays.values())
    arrays.pop("spatial" if model == "mixed-matrix" else "delays", None)
    assert all(array.min() >= 0 for array in arrays.values())
    assert 0 <= fit.vaf <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "spatial", "rank": 8}, r"rank 8 is too high.*at most 7"),
        ({"model": "space-by-time", "rank": (2, 41)}, "at most 7,40"),
        ({"rank": 0}, "not a rank"),
        ({"rank": 2.5}, "not a rank"),
        ({"rank": (2, 2)}, "only space-by-time"),
        ({"rank": "knee"}, "elbow, vaf, cv"),
        ({"rank": "vaf", "vaf": 90}, "fraction"),
        ({"model": "pca"}, "no model 'pca'"),
        ({"starts": 0}, "starts"),
    ],
)
def test_invalid_option_error_names_cause(options, message):
    with pytest.raises(InputError, match=message):
        synergies.fit(EMG, **options)
