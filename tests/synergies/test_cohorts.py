import numpy as np
import pytest
from scipy import optimize, stats

from kineme import synergies
from kineme.errors import InputError
from kineme.simulate.raw_emg import LEG_MUSCLES, PATIENT_WALKS, WALKING_PEAKS, simulate_walk
from kineme.simulate.reaching import make_ring_targets, simulate_reaching
from kineme.synergies.cohorts.clustering import compute_chance_similarity
from kineme.synergies.cohorts.comparison import classify_modules
from kineme.synergies.cohorts.statistics import compute_bootstrap_interval
from kineme.synergies.cohorts.subjects import (
    compute_centre_of_activity,
    compute_width_at_half_maximum,
    unwrap_phase,
)


def simulate_subject(seed, *walk):
    values = simulate_walk(*walk, cycles=1, seed=seed).envelopes[:, None]
    noisy = values + np.random.default_rng(seed).normal(0, 0.03, values.shape)
    return synergies.label_envelopes(noisy.clip(0), LEG_MUSCLES, ["all"], np.arange(1, 201))


CONTROLS = {f"c{n}": simulate_subject(n) for n in range(5)}
PATIENTS = {
    name: simulate_subject(10 + n, *walk) for n, (name, walk) in enumerate(PATIENT_WALKS.items())
}


@pytest.fixture(scope="module")
def cohort_result():
    return synergies.cohort(PATIENTS, CONTROLS, starts=3)


def test_clusters_match_ground_truth_modules(cohort_result):
    clusters = cohort_result.groups[1].clusters
    expected = np.mean([simulate_walk(cycles=1, seed=n).spatial for n in range(5)], axis=0)
    _, order, cosines = synergies.match_modules([c.weights.mean for c in clusters], expected)
    assert order.tolist() == [0, 1, 2, 3]
    assert cosines.min() > 0.98
    np.testing.assert_allclose([c.centre.mean / 100 for c in clusters], WALKING_PEAKS, atol=0.01)
    width = 100 * np.arccos(1 - np.log(2) / 9) / np.pi
    np.testing.assert_allclose([c.width.mean for c in clusters], width, atol=1.5)
    assert all(len(c.modules) == 5 and c.similarity.low > cohort_result.chance for c in clusters)


def test_merging_and_fractionation_are_detected_only_where_simulated(cohort_result):
    changes_by_subject = {
        comparison.member.name: [
            (c.kind, c.references) for c in comparison.changes if c.kind != "preserved"
        ]
        for comparison in cohort_result.comparisons
    }
    expected = {"merged": [("merged", (0, 1))], "fractionated": [("fractionated", (1,))] * 2}
    assert changes_by_subject == {name: [] for name in (*CONTROLS, "intact")} | expected


def test_one_subject_can_have_merged_and_fractionated_modules():
    reference = np.kron(np.eye(3), np.ones(4)) + 0.05
    halves = reference[2] * [np.arange(12) % 2, 1 - np.arange(12) % 2]
    changes = classify_modules(
        np.vstack([reference[0] + 0.6 * reference[1], halves]), reference, 0.8
    )
    assert [(c.kind, c.references) for c in changes] == [
        ("merged", (0, 1)),
        *[("fractionated", (2,))] * 2,
    ]


def test_walk_dmc_and_reconstruction_match_closed_forms(cohort_result):
    def compute_one_synergy_vaf(emg):
        singular_values = np.linalg.svd(emg.values[:, 0], compute_uv=False)
        return singular_values[0] ** 2 / np.sum(singular_values**2)

    vafs = [compute_one_synergy_vaf(emg) for emg in CONTROLS.values()]
    merged, values = cohort_result.comparisons[2], PATIENTS["merged"].values[:, 0]
    z = (np.mean(vafs) - compute_one_synergy_vaf(PATIENTS["merged"])) / np.std(vafs, ddof=1)
    assert merged.walk_dmc == pytest.approx(100 + 10 * z, abs=0.01)
    modules = np.array([cluster.weights.mean for cluster in cohort_result.groups[1].clusters]).T
    error = sum(optimize.nnls(modules, column)[1] ** 2 for column in values.T)
    assert merged.r2 == pytest.approx(1 - error / values.var() / values.size)


def test_clusters_are_invariant_to_order_and_letter_case(cohort_result):
    reordered = {name: CONTROLS[name] for name in reversed(CONTROLS)}
    reordered["c3"] = reordered["c3"][::-1].assign_coords(
        muscle=[m.upper() for m in LEG_MUSCLES[::-1]]
    )
    reordered_group = synergies.cohort(reordered, starts=3).groups[0]
    for first, second in zip(
        reordered_group.clusters, cohort_result.groups[1].clusters, strict=True
    ):
        np.testing.assert_array_equal(first.weights, second.weights)


def test_cohort_uses_only_shared_muscles():
    people = {"a": CONTROLS["c0"][1:], "b": CONTROLS["c1"].copy()}
    people["b"][4] = np.nan
    study = synergies.cohort(people, rank=4)
    assert len(study.muscles) == 8
    assert "soleus is absent or dead in b" in study.notes[0]
    with pytest.raises(InputError, match="share only 0 muscles"):
        synergies.cohort({"a": CONTROLS["c0"][:5], "b": CONTROLS["c1"][5:]})


def test_paired_intervals_match_scipy():
    simulations = [
        simulate_reaching(make_ring_targets(5), modules=2, muscles=5, samples=12, seed=n)
        for n in range(3)
    ]
    people = {str(n): simulation.envelopes for n, simulation in enumerate(simulations)}
    study = synergies.cohort(
        people, models=["cp"], targets=simulations[0].targets, rank=2, starts=2
    )
    scores = study.measures["people"][-1]
    methods = ["cp/rbf", "baseline/mean"]
    separate_scores = [
        [
            score.r2
            for score in synergies.zero_shot(
                simulation.envelopes, simulation.targets, methods=methods, rank=2, starts=2
            )
        ]
        for simulation in simulations
    ]
    expected = stats.ttest_rel(*np.transpose(separate_scores)).confidence_interval()
    np.testing.assert_allclose(scores.compute_difference(*methods)[1:], expected)
    assert not study.cyclic


def test_timing_wraps_around_a_cycle():
    burst = np.roll(np.r_[np.ones(11), np.zeros(89)], -7)
    assert compute_centre_of_activity(burst, cyclic=True) == pytest.approx(98)
    assert compute_width_at_half_maximum(burst + 3) == pytest.approx(11)
    assert unwrap_phase(np.array([99.0, 3.0])).mean() == pytest.approx(1)


def test_chance_and_the_bootstrap_match_closed_forms():
    # Two random halves of ten muscles share four or more in 10% of cases, and all five in 0.4%.
    assert compute_chance_similarity([np.repeat([[1, 0]], 5, axis=1) / 5**0.5], 0) == pytest.approx(
        0.8
    )
    values = np.random.default_rng(0).normal(size=200)
    _, low, high = compute_bootstrap_interval(values, 0)
    assert high - low == pytest.approx(2 * 1.96 * stats.sem(values), rel=0.08)
