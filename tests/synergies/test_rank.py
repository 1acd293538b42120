import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kineme import synergies
from kineme.simulate.reaching import simulate_reaching
from kineme.synergies.models import PAPER_MODELS
from kineme.synergies.rank import RankThresholds, apply_threshold_rules, find_elbow

EMG = simulate_reaching(modules=3, muscles=9, samples=40, noise=0.2).envelopes


@pytest.mark.parametrize("model", PAPER_MODELS)
@pytest.mark.parametrize("rule", ["elbow", "cv"])
def test_rule_selects_ground_truth_rank(model, rule):
    fit = synergies.fit(EMG, model, rule, max_rank=6, starts=4)
    assert fit.rank == ((3, 3) if model == "space-by-time" else 3)
    assert fit.notes == ()
    assert fit.r2 == synergies.fit(EMG, model, fit.rank, starts=4).r2


@given(st.lists(st.floats(0, 0.2), min_size=3, max_size=12))
def test_elbow_is_first_index_with_linear_tail(steps):
    curve = np.cumsum(steps)

    def compute_line_mse(start):
        x = np.arange(start, len(curve))
        return np.mean((np.polyval(np.polyfit(x, curve[x], 1), x) - curve[x]) ** 2)

    assert find_elbow(curve) == next(
        start for start in range(len(curve)) if compute_line_mse(start) < 1e-4
    )


def test_truncated_rank_curve_adds_note():
    assert "no elbow" in synergies.fit(EMG, max_rank=4).notes[0]
    assert "No rank reaches" in synergies.fit(EMG, rank="vaf", vaf=0.999, max_rank=3).notes[0]
    assert "still rises" in synergies.fit(EMG, rank="cv", max_rank=2).notes[0]


def test_vaf_rule_selects_first_rank_above_threshold():
    fit = synergies.fit(EMG, "spatial", "vaf", vaf=0.7)
    assert fit.vaf >= 0.7 > fit.curve.vaf[fit.rank - 2]


@pytest.mark.parametrize("model", ["spatial", "space-by-time"])
@pytest.mark.parametrize(("muscles", "modules"), [(6, 4), (6, 5), (4, 3), (5, 4), (6, 2)])
def test_default_max_rank_does_not_decide_rank_of_few_muscles(model, muscles, modules):
    emg = simulate_reaching(modules=modules, muscles=muscles, samples=40).envelopes
    assert np.ravel(synergies.fit(emg, model, starts=3).rank)[0] == modules


def test_threshold_rules_select_first_sufficient_rank():
    scores = {
        "r2": (0.3, 0.6, 0.8, 0.85, 0.89, 0.93),
        "vaf": (0.6, 0.85, 0.91, 0.93, 0.95, 0.97),
        "min_muscle_vaf": (0.1, 0.8, 0.6, 0.7, 0.76, 0.9),
    }
    curve = synergies.RankCurve(None, (1, 2, 3, 4, 5, 6), **scores)
    expected = {"elbow": 3, "vaf": 3, "vaf-muscle": 5, "vaf-gain": 3, "r2": 6}
    assert apply_threshold_rules(curve, RankThresholds()) == expected
    strict = apply_threshold_rules(curve, RankThresholds(vaf_gain=0.1, r2=0.95))
    assert (strict["vaf-gain"], strict["r2"]) == (2, None)


@pytest.mark.parametrize(
    ("r2", "expected"),
    [
        ((0.4, 0.7, 0.879, 0.987, 0.994, 1.0), 4),
        ((0.81, 0.988, 0.9999, 0.9999, 1.0), 3),
        ((0.81, 0.988, 0.994, 0.997, 1.0), 2),
        ((0.81, 0.998, 0.9999, 0.9999, 1.0), 2),
    ],
)
def test_elbow_keeps_small_module_only_if_it_stands_out(r2, expected):
    curve = synergies.RankCurve(None, tuple(range(1, len(r2) + 1)), r2, r2, min_muscle_vaf=r2)
    assert apply_threshold_rules(curve, RankThresholds())["elbow"] == expected


def test_each_rule_gives_the_rank_that_the_curve_lists():
    choices = synergies.fit(EMG, "spatial", starts=2).curve.choices
    assert {rule: synergies.fit(EMG, "spatial", rule, starts=2).rank for rule in choices} == choices


def test_greedy_sweep_adds_module_kind_with_higher_r2():
    path = synergies.sweep(EMG, "space-by-time", max_rank=3)
    assert path[0].rank == (1, 1)
    for (spatial, temporal), next_fit in zip([fit.rank for fit in path], path[1:], strict=False):
        options = [(spatial + 1, temporal), (spatial, temporal + 1)]
        best = max(synergies.fit(EMG, "space-by-time", rank).r2 for rank in options)
        assert next_fit.rank in options
        assert next_fit.r2 == pytest.approx(best, abs=1e-5)


def test_chance_curve_is_low_for_structured_data_and_equal_for_noise():
    curve = synergies.fit(EMG, rank=3, max_rank=3, chance=True).curve
    assert curve.chance_r2[2] < curve.r2[2] - 0.5
    noise = np.random.default_rng(0).random(EMG.shape)
    curve = synergies.fit(noise, "spatial", max_rank=3, chance=True).curve
    np.testing.assert_allclose(curve.chance_r2, curve.r2, atol=0.03)
