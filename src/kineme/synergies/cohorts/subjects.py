"""The subjects of a cohort: their shared muscles, and the shape and timing of their modules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kineme.arrays import Array, Floats
from kineme.errors import InputError
from kineme.io.emg.names import simplify_name
from kineme.io.subjects import SubjectKey
from kineme.synergies.envelopes import EnvelopeTensor, format_names
from kineme.synergies.models import MODELS, compute_activations
from kineme.synergies.result import SynergyFit
from kineme.synergies.study import Study

ACTIVATION_POINT_COUNT = 200
"""The points of a mean activation, so that subjects can be averaged. As in the gait preset."""

_MIN_SHARED_MUSCLE_COUNT = 3
"""With fewer muscles, cosines between modules say little. A heuristic."""
_MIN_RECRUITMENT = 0.1
"""A trial has a width if it reaches this fraction of the module's highest peak. A heuristic."""
_MAX_MUSCLES_IN_MESSAGE = 6
_MAX_SUBJECTS_IN_MESSAGE = 4


@dataclass(frozen=True, eq=False)
class SubjectFit:
    """The fit of one session and side of a subject, with the measures that a cohort compares.

    Attributes
    ----------
    name
        The subject's name, with the session or side if there are several.
    key
        The subject, session and side. Fits with the same `key.subject` are not independent.
    envelopes
        The fitted data, on the cohort's shared muscles.
    fit
        The fit whose spatial modules are clustered.
    weights
        The spatial modules, shape (module, muscle), each of unit norm.
    activations
        The mean over trials, shape (module, `ACTIVATION_POINT_COUNT`), each with a peak of 1.
    centres
        The centre of activity in percent of the cycle or trial, shape (module,).
    widths
        The width at half maximum in percent, averaged over trials, shape (module,).
    one_synergy_vaf
        The VAF of the spatial model at rank 1.
    study
        The comparison of models, if several were fitted or targets were given.
    """

    name: str
    key: SubjectKey
    envelopes: EnvelopeTensor
    fit: SynergyFit
    weights: Floats
    activations: Floats
    centres: Floats
    widths: Floats
    one_synergy_vaf: float
    study: Study | None


def list_subjects(members: Sequence[SubjectFit]) -> list[str]:
    """Return the distinct subjects of `members`, in order of first appearance."""
    return list(dict.fromkeys(member.key.subject for member in members))


def build_subject_mask(members: Sequence[SubjectFit]) -> Array:
    """Return which of `members` belong to each of `list_subjects`, shape (subject, member)."""
    subjects = np.array([member.key.subject for member in members])
    mask: Array = np.array(list_subjects(members))[:, None] == subjects
    return mask


def average_by_subject(values: Floats, members: Sequence[SubjectFit]) -> Floats:
    """Average the sessions and sides of each subject, ignoring NaN.

    Parameters
    ----------
    values
        Shape (member,) or (member, n).
    members
        The fit that each row of `values` comes from.

    Returns
    -------
    Floats
        A row for each of `list_subjects`. NaN where a subject has no value.
    """
    mask = build_subject_mask(members).astype(float)
    counts = mask @ np.isfinite(values)
    means: Floats = mask @ np.nan_to_num(values) / np.where(counts, counts, np.nan)
    return means


def summarize_fit(
    name: str,
    key: SubjectKey,
    envelopes: EnvelopeTensor,
    fit: SynergyFit,
    one_synergy_vaf: float,
    study: Study | None,
    *,
    cyclic: bool,
) -> SubjectFit:
    """Measure the mean activation, centre and width of each spatial module of a fit.

    Parameters
    ----------
    name, key, envelopes, one_synergy_vaf, study
        The fields of `SubjectFit`.
    fit
        A fit of a model that has spatial modules.
    cyclic
        Whether time is circular.
    """
    weights = fit.decomposition.spatial
    assert weights is not None
    activations = compute_activations(MODELS[fit.model], fit.decomposition)
    peaks = activations.max(axis=2)  # (trial, module).
    is_recruited = peaks >= _MIN_RECRUITMENT * peaks.max(axis=0)
    widths = compute_width_at_half_maximum(activations).mean(axis=0, where=is_recruited)

    mean_activations = activations.mean(axis=0)
    sample_indices = np.arange(mean_activations.shape[1])
    positions = np.linspace(0, sample_indices[-1], ACTIVATION_POINT_COUNT)
    curves = np.array([np.interp(positions, sample_indices, curve) for curve in mean_activations])
    curves /= np.where(curves.any(axis=1), curves.max(axis=1), 1)[:, None]
    centres = compute_centre_of_activity(mean_activations, cyclic=cyclic)
    return SubjectFit(
        name, key, envelopes, fit, weights, curves, centres, widths, one_synergy_vaf, study
    )


def compute_centre_of_activity(activations: Floats, *, cyclic: bool) -> Floats:
    """Return the centre of mass along the last axis, in percent.

    Parameters
    ----------
    activations
        Non-negative values of shape (..., time).
    cyclic
        Whether to take the circular mean, as for a gait cycle.

    Examples
    --------
    >>> compute_centre_of_activity(np.array([1.0, 0, 0, 0, 0, 0, 0, 0, 1, 1]), cyclic=True).round()
    np.float64(90.0)
    """
    sample_count = activations.shape[-1]
    if cyclic:
        phasors = np.exp(2j * np.pi * np.arange(sample_count) / sample_count)
        return _convert_phasor_to_percent(activations @ phasors)
    totals = activations.sum(axis=-1)
    moments = activations @ np.linspace(0, 100, sample_count)
    centres: Floats = moments / np.where(totals > 0, totals, 1)
    return centres


def compute_width_at_half_maximum(activations: Floats) -> Floats:
    """Return the percentage of samples above the midpoint of the minimum and the maximum.

    Parameters
    ----------
    activations
        Shape (..., time).
    """
    minima = activations.min(axis=-1, keepdims=True)
    maxima = activations.max(axis=-1, keepdims=True)
    widths: Floats = 100 * np.mean(activations > (minima + maxima) / 2, axis=-1)
    return widths


def unwrap_phase(phases: Floats) -> Floats:
    """Shift phases by whole cycles towards their circular mean, so that 99 and 3 average to 1.

    Parameters
    ----------
    phases
        In percent of a cycle, shape (n,).
    """
    circular_mean = _convert_phasor_to_percent(np.exp(2j * np.pi * phases / 100).sum())
    unwrapped: Floats = circular_mean + (phases - circular_mean + 50) % 100 - 50
    return unwrapped


def select_shared_muscles(
    envelopes_by_subject: Mapping[tuple[str, str], EnvelopeTensor],
) -> tuple[dict[tuple[str, str], EnvelopeTensor], list[str]]:
    """Restrict all subjects to the muscles that are active in every subject, in one order.

    Muscle names are matched without regard to case, spaces and punctuation.

    Parameters
    ----------
    envelopes_by_subject
        The envelopes, by group name and subject name.

    Returns
    -------
    dict
        The restricted envelopes, under the same keys.
    list[str]
        A note on the muscles that were left out, if there are any.

    Raises
    ------
    InputError
        If fewer than three muscles are shared, or fewer than half of the median subject's.
    """
    indices_by_subject = {
        subject: _index_active_muscles(envelopes)
        for subject, envelopes in envelopes_by_subject.items()
    }
    name_by_key: dict[str, str] = {}
    for subject, index_by_key in indices_by_subject.items():
        for key, index in index_by_key.items():
            name_by_key.setdefault(key, str(envelopes_by_subject[subject].labels.muscles[index]))
    subjects_lacking = {
        key: [name for (_, name), indices in indices_by_subject.items() if key not in indices]
        for key in name_by_key
    }
    shared_keys = [key for key, names in subjects_lacking.items() if not names]
    absences = [
        f"{name_by_key[key]} is absent or dead in {format_names(names, _MAX_SUBJECTS_IN_MESSAGE)}"
        for key, names in sorted(subjects_lacking.items(), key=lambda item: len(item[1]))
        if names
    ]
    median_count = np.median([len(indices) for indices in indices_by_subject.values()])
    if len(shared_keys) < max(_MIN_SHARED_MUSCLE_COUNT, median_count / 2):
        cause = f"the people share only {len(shared_keys)} muscles"
        raise InputError(
            "; ".join([cause, *absences[:_MAX_MUSCLES_IN_MESSAGE]]),
            "Give a muscle the same name in everyone. "
            f"At least {_MIN_SHARED_MUSCLE_COUNT}, and half, must match.",
        )

    muscle_names = np.array([name_by_key[key] for key in shared_keys])
    restricted = {
        subject: replace(
            envelopes,
            values=envelopes.values[[indices_by_subject[subject][key] for key in shared_keys]],
            labels=replace(envelopes.labels, muscles=muscle_names),
        )
        for subject, envelopes in envelopes_by_subject.items()
    }
    if not absences:
        return restricted, []
    note = f"Only the {len(shared_keys)} muscles that everyone has are used: {'; '.join(absences)}."
    return restricted, [note]


def _index_active_muscles(envelopes: EnvelopeTensor) -> dict[str, int]:
    """Return the row index of each muscle with any activity, by its simplified name."""
    keys = [simplify_name(name) for name in envelopes.labels.muscles.tolist()]
    if duplicates := [key for key in keys if keys.count(key) > 1]:
        cause = f"two muscles are both named {duplicates[0]!r}, apart from case and punctuation"
        raise InputError(cause, "Rename one.", envelopes.source)
    peaks = np.fmax.reduce(envelopes.values, axis=(1, 2))
    return {key: index for index, key in enumerate(keys) if peaks[index] > 0}


def _convert_phasor_to_percent(phasor: Array) -> Floats:
    """Return the angle of complex values, in percent of a cycle from 0 to 100."""
    percent: Floats = np.angle(phasor) / (2 * np.pi) % 1 * 100
    return percent
