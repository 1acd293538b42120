import numpy as np
import pytest
from sklearn.metrics import r2_score

from kineme import synergies
from kineme.errors import InputError
from kineme.simulate.reaching import make_grid_targets, make_ring_targets, simulate_reaching

SMALL = {"modules": 3, "muscles": 6, "samples": 24}
TRUTH = simulate_reaching(make_ring_targets(5), **SMALL)


@pytest.mark.parametrize(
    "layout", [make_grid_targets(), make_ring_targets(8)], ids=["grid", "ring"]
)
@pytest.mark.parametrize("width", [1.5, 0.5, 0.25])
def test_default_method_is_not_worse_than_linear_interpolation(layout, width):
    ground_truth = simulate_reaching(layout, tuning_width=width, **SMALL)
    methods = ["default", "baseline/linear"]
    default, linear = synergies.zero_shot(
        ground_truth.envelopes, ground_truth.targets, methods=methods
    )
    assert default.r2 > linear.r2 - 0.01


def test_held_out_target_does_not_leak_into_any_method():
    changed = TRUTH.envelopes.copy()
    changed[:, 2] = 40 * changed.values[::-1, 2, ::-1]
    first, second = (
        synergies.zero_shot(emg, TRUTH.targets, starts=2, max_rank=4)
        for emg in (TRUTH.envelopes, changed)
    )
    assert [score.method for score in first] == list(synergies.METHODS)
    for before, after in zip(first, second, strict=True):
        np.testing.assert_array_equal(before.predicted[:, 2], after.predicted[:, 2])
        assert not np.allclose(before.predicted, after.predicted)


def test_scores_are_computed_on_condition_means():
    ground_truth = simulate_reaching(make_ring_targets(5), repeats=3, **SMALL)
    means = ground_truth.envelopes.values.reshape(6, 5, 3, 24).mean(axis=2)
    others = (means.sum(axis=1, keepdims=True) - means) / 4
    (score,) = synergies.zero_shot(
        ground_truth.envelopes, ground_truth.targets, methods=["baseline/mean"]
    )
    assert score.r2 == pytest.approx(r2_score(means.ravel(), others.ravel()))
    assert score.r2_by_condition["t2"] == pytest.approx(
        r2_score(means[:, 1].ravel(), others[:, 1].ravel())
    )


@pytest.mark.parametrize("dimensions", [1, 3])
def test_zero_shot_supports_any_dimension_and_missing_entries(dimensions):
    positions = np.random.default_rng(1).uniform(-1, 1, (10, dimensions))
    ground_truth = simulate_reaching(positions, tuning_width=1.2, **SMALL)
    ground_truth.envelopes[2, 3] = np.nan
    methods = ["baseline/mean", "default", "baseline/smooth", "cp/rbf+interaction"]
    mean, default, *rest = synergies.zero_shot(
        ground_truth.envelopes, ground_truth.targets, methods=methods, rank=3
    )
    assert default.r2 > max(mean.r2, 0.9)
    assert all(np.isfinite(score.predicted).all() for score in rest)


def test_targets_are_matched_by_name_in_any_order_or_case():
    mapping = {f"T{n + 1}": make_ring_targets(5)[n] for n in (3, 0, 4, 1, 2)} | {"spare": (9, 9)}
    first, second = (
        synergies.zero_shot(TRUTH.envelopes, targets, methods=["baseline/linear"])[0].r2
        for targets in (mapping, TRUTH.targets)
    )
    assert first == second


@pytest.mark.parametrize(
    ("emg", "targets", "message"),
    [
        (TRUTH.envelopes, TRUTH.targets[1:], "no target for condition 't1'"),
        (TRUTH.envelopes[:, :3], TRUTH.targets, "too few targets"),
        (TRUTH.envelopes, TRUTH.targets * 0, "'t1' and 't2' have the same target"),
        (TRUTH.envelopes.values, TRUTH.targets, "no conditions"),
        (TRUTH.envelopes.where(TRUTH.envelopes["trial"] != 2), TRUTH.targets, "'t2' has no data"),
    ],
)
def test_invalid_targets_error_names_cause(emg, targets, message):
    with pytest.raises(InputError, match=message):
        synergies.zero_shot(emg, targets)


def test_many_targets_share_folds_without_leaking():
    ground_truth = simulate_reaching(make_grid_targets(7, 5), **SMALL)
    changed = ground_truth.envelopes.copy()
    changed[:, 20] *= 40
    methods, totals = ["cp/rbf", "baseline/mean"], set()
    (before, baseline), (after, _) = (
        synergies.zero_shot(
            emg,
            ground_truth.targets,
            methods=methods,
            rank=3,
            starts=1,
            progress=lambda stage, done, total: totals.add(total),
        )
        for emg in (ground_truth.envelopes, changed)
    )
    assert (totals, before.r2 > 0.95) == ({16}, True)
    np.testing.assert_array_equal(before.predicted[:, 20], after.predicted[:, 20])
    values = ground_truth.envelopes.values
    np.testing.assert_allclose(baseline.predicted, (values.sum(1, keepdims=True) - values) / 34)
