import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from kineme import synergies
from kineme.errors import InputError
from kineme.io.envelopes import get_subject_key
from kineme.simulate.raw_emg import LEG_MUSCLES, PATIENT_WALKS, WALKING_MODULES, simulate_walk
from kineme.synergies.cohorts import permutation


def simulate_subject(seed, modules=WALKING_MODULES, peaks=(0.08, 0.36, 0.64, 0.9)):
    values = simulate_walk(modules, peaks, cycles=1, seed=seed).envelopes[:, None, ::4]
    noisy = values + np.random.default_rng(seed).normal(0, 0.02, values.shape)
    return synergies.label_envelopes(noisy.clip(0), LEG_MUSCLES, ["all"], np.arange(1, 51))


CONTROLS = {f"c{n}": simulate_subject(n) for n in range(6)}


def find_test(cohort, measure, cluster=None):
    return next(t for t in cohort.tests if (t.measure, t.cluster) == (measure, cluster))


def test_group_test_matches_scipy():
    rng = np.random.default_rng(0)
    first, second = rng.normal(1, 2, 5), rng.normal(0, 1, 7)
    labels = permutation.draw_group_labels(5, 7, 0)
    statistics = permutation.compute_welch_statistics(np.r_[first, second], labels)
    expected = stats.permutation_test(
        (first, second),
        lambda a, b, axis: np.abs(stats.ttest_ind(a, b, axis=axis, equal_var=False).statistic),
        alternative="greater",
    )
    assert permutation.compute_p_values([statistics])[0] == pytest.approx(expected.pvalue)
    effect = permutation.estimate_group_effect(first, second)
    interval = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    np.testing.assert_allclose(effect[1:3], interval)
    cohens_d = stats.ttest_ind(first, second).statistic * np.sqrt(1 / 5 + 1 / 7)
    assert effect.size == pytest.approx(cohens_d * (1 - 3 / 39))


def test_paired_test_matches_scipy():
    differences = np.random.default_rng(1).normal(0.7, 1, 8)
    statistics = permutation.compute_paired_statistics(differences, permutation.draw_signs(8, 0))
    expected = stats.permutation_test((differences,), np.mean, permutation_type="samples")
    assert permutation.compute_p_values([statistics])[0] == pytest.approx(expected.pvalue)
    interval = stats.ttest_1samp(differences, 0).confidence_interval()
    np.testing.assert_allclose(permutation.estimate_paired_effect(differences)[1:3], interval)


def test_correction_is_sidak_for_independent_tests_and_free_for_duplicates():
    statistics = np.random.default_rng(0).normal(size=(4, 20_000))
    statistics[:, 0] = 2.3, 0.1, 0.2, 0.3
    raw, corrected = permutation.compute_p_values(statistics)
    assert corrected[0] == pytest.approx(1 - (1 - raw[0]) ** 4, rel=0.05)
    np.testing.assert_allclose(permutation.compute_p_values(statistics[[0, 0]])[1], raw[0])


@pytest.fixture(scope="module")
def shifted_cohort():
    # The hamstrings peak just after touchdown, and so before all other modules.
    peaks = (0.14, 0.36, 0.64, 0.01)
    patients = {f"p{n}": simulate_subject(10 + n, peaks=peaks) for n in range(6)}
    return synergies.cohort(patients, CONTROLS, rank=4, starts=2)


def test_cluster_numbers_and_colours_match_across_groups(shifted_cohort):
    for patients, controls in zip(*(g.clusters for g in shifted_cohort.groups), strict=True):
        assert patients.number == controls.number
        assert patients.weights.mean @ controls.weights.mean > 0.95
    bars = [axes.collections[0].get_facecolor() for axes in shifted_cohort.plot().axes[::2]]
    np.testing.assert_array_equal(*bars)


def test_timing_difference_is_measured_across_the_end_of_the_cycle(shifted_cohort):
    test = find_test(shifted_cohort, "centre", 4)
    assert test.effect.difference == pytest.approx(11, abs=1)
    assert test.p_corrected < 0.02
    assert find_test(shifted_cohort, "rank").p_corrected > 0.05
    assert "6 patients and 6 controls" in shifted_cohort.methods
    assert "patients - controls" in shifted_cohort._repr_html_()


def test_module_that_controls_lack_gets_the_next_number():
    modules = np.vstack([WALKING_MODULES, [1, 0, 0, 0, 0, 1, 0, 0, 1, 0]])
    peaks = (0.08, 0.3, 0.7, 0.9, 0.5)
    patients = {f"p{n}": simulate_subject(10 + n, modules, peaks) for n in range(3)}
    cluster = synergies.cohort(patients, CONTROLS, starts=2).groups[0].clusters[-1]
    assert (cluster.number, cluster.subject_count) == (5, 3)
    assert cluster.centre.mean == pytest.approx(50, abs=3)


def test_merged_modules_exceed_the_controls_rate():
    patients = {f"p{n}": simulate_subject(10 + n, *PATIENT_WALKS["merged"]) for n in range(5)}
    cohort = synergies.cohort(patients, CONTROLS, starts=2)
    rate = cohort.change_rates[0]
    assert (rate.rate, rate.control_rate, rate.p) == pytest.approx((1 / 3, 0, 1 / 7))
    assert find_test(cohort, "rank").effect.difference == -1
    for measure in ("rank", "walk_dmc", "merged_rate", "similarity"):
        assert find_test(cohort, measure).p_corrected < 0.02


def test_duplicating_each_subject_as_two_sides_adds_no_evidence(shifted_cohort):
    patients, controls = (
        {f"{m.name}_{side}": m.envelopes for m in group.members for side in ("left", "right")}
        for group in shifted_cohort.groups
    )
    doubled = synergies.cohort(patients, controls, rank=4, starts=2)
    unpaired = [test for test in doubled.tests if not test.is_paired]
    for test, expected in zip(unpaired, shifted_cohort.tests, strict=True):
        assert (test.p, *test.effect[:3]) == pytest.approx(
            (expected.p, *expected.effect[:3]), abs=1e-9
        )
    assert doubled.groups[1].clusters[0].subject_count == 6
    assert doubled.comparisons[-1].r2 == pytest.approx(shifted_cohort.comparisons[-1].r2)


def test_sessions_in_tsv_files_are_paired(run_cli, tmp_path):
    (tmp_path / "in").mkdir()
    for seed in range(7):
        for session, peak in (("pre", 0.36), ("post", 0.42)):
            emg = simulate_subject(seed, peaks=(0.08, peak, 0.64, 0.9))
            table = emg[:, 0].to_pandas().T.assign(remark="ok")
            table.to_csv(tmp_path / f"in/S{seed}_{session}.tsv", sep="\t")
    options = ("--rank", 4, "--starts", 2, "--json", "-o", tmp_path / "out")
    run = run_cli("synergies", "cohort", tmp_path / "in", *options)
    assert "People (7): S0 (S0_post, S0_pre)" in run.err
    assert run.err.count("remark") == 1
    row = next(
        r for r in json.loads(run.out)["tests"] if r["measure"] == "centre" and r["cluster"] == 2
    )
    assert (row["first"], row["second"], row["first_n"]) == ("post", "pre", 7)
    assert (row["difference"], row["p"]) == (pytest.approx(6, abs=0.5), 2 / 2**7)
    assert {"effects.pdf", "effects.svg", "methods.txt"} <= {
        p.name for p in (tmp_path / "out").iterdir()
    }


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("a_left a_right b", "a a b"),
        ("pre/a post/a pre/b post/b", "a a b b"),
        ("a/pre a/post b/pre b/post", "a a b b"),
        ("a/envelopes b/envelopes", "a b"),
        ("patient_K patient_L patient_R", "patient_K patient_L patient_R"),
    ],
)
def test_subjects_are_inferred_from_paths(tmp_path, paths, expected):
    files = [Path(tmp_path, f"{path}.csv") for path in paths.split()]
    for file in files:
        synergies.write_envelopes(file, CONTROLS["c0"])
    subjects = [get_subject_key(*item).subject for item in synergies.read_people(files).items()]
    assert sorted(subjects) == expected.split()


def test_subject_cannot_be_patient_and_control():
    with pytest.raises(InputError, match="have the same data"):
        synergies.cohort({"x": CONTROLS["c1"].copy()}, CONTROLS, distinct_groups=True)
    namesake = {"C1_post": simulate_subject(20)}
    with pytest.raises(InputError, match="both patients and controls: C1"):
        synergies.cohort(namesake, CONTROLS)
    cohort = synergies.cohort(namesake, CONTROLS, rank=4, starts=1, distinct_groups=True)
    assert [len(group.subjects) for group in cohort.groups] == [1, 6]


@pytest.mark.parametrize("model", ["mixed-matrix", "time-varying"])
def test_unsupported_model_is_refused(model):
    with pytest.raises(InputError, match=f"cannot use `model='{model}'`"):
        synergies.cohort(CONTROLS, models=[model])
