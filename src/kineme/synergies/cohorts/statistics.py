"""Statistics across subjects: 95% confidence intervals, and paired comparisons of models."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from kineme.arrays import Floats
from kineme.synergies.cohorts.subjects import SubjectFit, average_by_subject
from kineme.synergies.study import Study

_TAIL_PROBABILITY = 0.025
"""On each side of a 95% interval."""
_RESAMPLE_COUNT = 2000
"""Of the bootstrap. A conventional value."""


class ConfidenceInterval(NamedTuple):
    """A mean over subjects, with its 95% confidence interval.

    Attributes
    ----------
    mean
        A scalar or an array.
    low, high
        The bounds, in the shape of `mean`. NaN if there is only one subject.
    """

    mean: Floats
    low: Floats
    high: Floats


def compute_bootstrap_interval(values: Floats, seed: int) -> ConfidenceInterval:
    """Return the percentile bootstrap interval of the mean over subjects.

    Parameters
    ----------
    values
        Shape (subject,) or (subject, n).
    seed
        The seed of the resampling.
    """
    subject_count, mean = len(values), values.mean(axis=0)
    if subject_count < 2:
        return ConfidenceInterval(mean, mean * np.nan, mean * np.nan)
    probabilities = [1 / subject_count] * subject_count
    counts = np.random.default_rng(seed).multinomial(subject_count, probabilities, _RESAMPLE_COUNT)
    sorted_means = np.sort(values.T @ counts.T / subject_count)
    tail_count = round(_TAIL_PROBABILITY * _RESAMPLE_COUNT)
    return ConfidenceInterval(
        mean, sorted_means[..., tail_count], sorted_means[..., -1 - tail_count]
    )


def compute_t_interval(values: Floats) -> ConfidenceInterval:
    """Return Student's t interval of the mean over subjects.

    Unlike the bootstrap, it keeps its coverage with few subjects.

    Parameters
    ----------
    values
        Shape (subject, ...).
    """
    subject_count, mean = len(values), values.mean(axis=0)
    if subject_count < 2:
        return ConfidenceInterval(mean, mean * np.nan, mean * np.nan)
    quantile = stdtrit(subject_count - 1, 1 - _TAIL_PROBABILITY)
    half_width = quantile * values.std(axis=0, ddof=1) / subject_count**0.5
    return ConfidenceInterval(mean, mean - half_width, mean + half_width)


@dataclass(frozen=True, eq=False)
class Measure:
    """One score of several models or methods, for every subject of a group.

    Attributes
    ----------
    name
        "r2", "parameters", "recruitment_r2" or "zero_shot_r2".
    methods
        The names of the models or methods.
    values
        Shape (subject, method).
    """

    name: str
    methods: list[str]
    values: Floats

    def get_scores(self, method: str) -> Floats:
        """Return the scores of `method`, shape (subject,)."""
        return self.values[:, self.methods.index(method)]

    def get_method_pairs(self) -> list[tuple[str, str]]:
        """Return every unordered pair of `methods`."""
        return list(itertools.combinations(self.methods, 2))

    def compute_mean(self, method: str) -> ConfidenceInterval:
        """Return the mean score of `method`, with its t interval."""
        return compute_t_interval(self.get_scores(method))

    def compute_difference(self, method: str, other_method: str) -> ConfidenceInterval:
        """Return the mean of `method` minus `other_method`, with its paired t interval."""
        return compute_t_interval(self.get_scores(method) - self.get_scores(other_method))


def collect_measures(members: Sequence[SubjectFit]) -> list[Measure]:
    """Gather the scores of a group, omitting those that were not computed.

    Parameters
    ----------
    members
        The fits of a group, all of the same models and methods. A subject's are averaged.
    """
    subject_scores = [_get_study_scores(member.study) for member in members if member.study]
    if not subject_scores:
        return []
    return [
        Measure(
            name,
            list(score_by_method),
            average_by_subject(
                np.array([list(scores[name].values()) for scores in subject_scores]), members
            ),
        )
        for name, score_by_method in subject_scores[0].items()
        if score_by_method
    ]


def _get_study_scores(study: Study) -> dict[str, dict[str, float]]:
    """Return the scores of `study` by measure name, then by method."""
    return {
        "r2": {fit.model: fit.r2 for fit in study.fits},
        "parameters": {fit.model: float(fit.parameters) for fit in study.fits},
        "recruitment_r2": {f"{fit.model}/{fit.recruitment}": fit.r2 for fit in study.recruitment},
        "zero_shot_r2": {score.method: score.r2 for score in study.zero_shot},
    }
