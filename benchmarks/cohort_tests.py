"""False positives and power of the cohort tests: python benchmarks/cohort_tests.py [--gait DIR]

A population of simulated walkers is fitted once, with ranks by the elbow. Each null cohort is two
random groups of 12 from it, clustered, compared and tested as `cohort` does. For power, one measure
of each family is then shifted by 1.5 standard deviations in the patients of the same cohorts.
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from kineme import synergies
from kineme.runtime.parallel import spread
from kineme.simulate.raw_emg import LEG_MUSCLES, PATIENT_WALKS, simulate_walk
from kineme.synergies.cohorts.contrasts import compare_groups
from kineme.synergies.cohorts.study import CONTROLS, PATIENTS, summarize_cohort

POPULATION_SIZE, GROUP_SIZE, EFFECT_SIZE, LEVEL = 120, 12, 1.5, 0.05
# Everyone has the hamstrings' module, and some lack that of the soleus. walk-DMC is a linear
# function of the VAF, so the two shift together.
SHIFT_ROUNDS = (
    ("semitendinosus", ("rank", "merged_rate", "similarity", "centre", "width")),
    ("soleus", ("one_synergy_vaf", "walk_dmc", "fractionated_rate", "centre", "width")),
)


def simulate_subject(seed):
    """Return a left and a right leg that share their modules and timing, apart from small noise."""
    rng = np.random.default_rng(seed)
    modules, peaks = PATIENT_WALKS[rng.choice(list(PATIENT_WALKS), p=[0.6, 0.15, 0.25])]
    modules = modules * rng.lognormal(0, 0.3, modules.shape)
    peaks = peaks + rng.normal(0, 0.02, len(peaks))
    exponent = rng.lognormal(0, 0.15)  # Varies the width of the bursts.
    legs = {}
    for side in ("left", "right"):
        leg_peaks = peaks + rng.normal(0, 0.005, len(peaks))
        walk = simulate_walk(modules, leg_peaks, cycles=1, variation=0.08, seed=rng.integers(2**31))
        values = walk.envelopes[:, None, ::2] ** exponent + rng.normal(0, 0.03, (10, 1, 100))
        legs[f"S{seed}_{side}"] = synergies.label_envelopes(
            values.clip(0), LEG_MUSCLES, ["all"], np.arange(1, 101)
        )
    return legs


def fit_population(people):
    """Return the fits of each subject. Small batches skip a needless all-pairs similarity."""
    items, fits = list(people.items()), {}
    for start in range(0, len(items), 20):
        batch = synergies.cohort(dict(items[start : start + 20]), starts=2, clip_negative=True)
        for member in batch.groups[0].members:
            fits.setdefault(member.key.subject, []).append(member)
    return list(fits.values())


def draw_cohorts(population, group_size, count):
    for seed in range(count):
        indices = np.random.default_rng(seed).permutation(len(population))
        groups = {
            name: [member for index in part for member in population[index]]
            for name, part in (
                (PATIENTS, indices[:group_size]),
                (CONTROLS, indices[group_size : 2 * group_size]),
            )
        }
        yield summarize_cohort(groups, cyclic=True, seed=seed)


def report_false_positives(title, cohorts):
    totals, rejections = Counter(), Counter()
    for cohort in cohorts:
        totals.update({(test.contrast, test.family) for test in cohort.tests})
        rejections.update(
            {(test.contrast, test.family) for test in cohort.tests if test.p_corrected <= LEVEL}
        )
    for key in sorted(totals):
        print(
            f"{title}, {key}: rejects {rejections[key] / totals[key]:.1%} of {totals[key]}",
            flush=True,
        )


def find_cluster(cohort, muscle):
    """Return the number of the controls' cluster with the highest weight on `muscle`."""
    column = cohort.muscles.index(muscle)
    return max(cohort.groups[1].clusters, key=lambda item: item.weights.mean[column]).number


def shift_outcome(outcome, cohort, shift):
    is_patient = np.repeat([1.0, 0.0], [len(group.members) for group in cohort.groups])
    offsets = is_patient if outcome.values.ndim == 1 else is_patient + is_patient[:, None]
    sign = -1 if outcome.measure in ("similarity", "walk_dmc") else 1
    return replace(outcome, values=outcome.values + sign * shift * offsets)


def report_power(title, cohorts, muscle, measures):
    """Shift `measures` in the patients; those of a cluster only in the cluster of `muscle`."""
    numbers = [find_cluster(cohort, muscle) for cohort in cohorts]

    def select_shifted(items, number):
        return [
            item for item in items if item.measure in measures and item.cluster in (None, number)
        ]

    variances, sizes, detections = defaultdict(list), defaultdict(list), Counter()
    for cohort, number in zip(cohorts, numbers, strict=True):
        for test in select_shifted([test for test in cohort.tests if not test.is_paired], number):
            samples = (test.first_values, test.second_values)
            variances[test.measure] += [values.var(ddof=1) for values in samples]
            sizes[test.measure] += map(len, samples)
    shifts = {name: EFFECT_SIZE * np.mean(values) ** 0.5 for name, values in variances.items()}
    for seed, (cohort, number) in enumerate(zip(cohorts, numbers, strict=True)):
        shifted = select_shifted(cohort.outcomes, number)
        outcomes = [
            shift_outcome(item, cohort, shifts[item.measure]) if item in shifted else item
            for item in cohort.outcomes
            if item.family in {outcome.family for outcome in shifted}
        ]
        tests = select_shifted(compare_groups(cohort.groups, outcomes, seed), number)
        detections.update(test.measure for test in tests if test.p_corrected <= LEVEL)
    for measure in measures:
        name = f"{measure} of {muscle}" if measure in ("centre", "width") else measure
        power = detections[measure] / len(cohorts)
        print(f"{title}, {name} (n {np.mean(sizes[measure]):.1f}): found {power:.1%}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=500)
    parser.add_argument("--gait", type=Path, help="envelopes of healthy people, to split at random")
    arguments = parser.parse_args()
    with threadpool_limits(1), spread(1):
        people = {
            name: emg
            for seed in range(POPULATION_SIZE)
            for name, emg in simulate_subject(seed).items()
        }
        both_legs = fit_population(people)
        for title, population in (
            ("one leg", [legs[:1] for legs in both_legs]),
            ("both legs", both_legs),
        ):
            cohorts = list(draw_cohorts(population, GROUP_SIZE, arguments.cohorts))
            report_false_positives(title, cohorts)
            for muscle, measures in SHIFT_ROUNDS:
                report_power(title, cohorts, muscle, measures)
        if arguments.gait:
            walkers = fit_population(synergies.read_people([arguments.gait]))
            report_false_positives(
                "recorded", draw_cohorts(walkers, len(walkers) // 2, arguments.cohorts)
            )
