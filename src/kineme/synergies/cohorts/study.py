"""`cohort`: a synergy study of many subjects."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Unpack

import numpy as np
import xarray as xr

from kineme.errors import InputError
from kineme.io.envelopes import get_reading_notes, get_subject_key
from kineme.io.subjects import SubjectKey
from kineme.progress import ProgressCallback, ignore_progress
from kineme.runtime.parallel import map_in_parallel
from kineme.synergies.cohorts.clustering import (
    Group,
    build_groups,
    compute_chance_similarity,
    compute_fit_similarity,
    get_match_threshold,
)
from kineme.synergies.cohorts.comparison import (
    ChangeRate,
    Comparison,
    compare_change_rates,
    compare_with_controls,
)
from kineme.synergies.cohorts.contrasts import (
    MIN_TESTED_SUBJECTS,
    ContrastTest,
    Outcome,
    collect_outcomes,
    compare_groups,
    compare_within_subjects,
)
from kineme.synergies.cohorts.description import describe_inputs, format_methods, merge_notes
from kineme.synergies.cohorts.statistics import Measure, collect_measures
from kineme.synergies.cohorts.subjects import SubjectFit, select_shared_muscles, summarize_fit
from kineme.synergies.display import Displayable, DisplayTable
from kineme.synergies.envelopes import (
    EnvelopesLike,
    EnvelopeTensor,
    format_names,
    validate_envelopes,
)
from kineme.synergies.fitting import FitOptions, fit
from kineme.synergies.model_protocol import Rank
from kineme.synergies.models import PAPER_MODELS, get_model_by_name, get_rank_for_model
from kineme.synergies.recruitment import TargetsLike
from kineme.synergies.study import run_study

PEOPLE, PATIENTS, CONTROLS = "people", "patients", "controls"
"""The group names, which also appear in tables and file names."""

_MAX_CLUSTER_COUNT = 64
"""The same as the highest rank of a fit."""
_MIN_RELIABLE_CONTROL_COUNT = 5
"""Fewer controls give too noisy a standard deviation for walk-DMC. A heuristic."""


@dataclass(frozen=True, eq=False)
class Cohort(Displayable):
    """The result of `cohort`.

    Attributes
    ----------
    groups
        The one group "people"; or, with a reference, "patients" and then "controls".
    muscles
        The muscles that all subjects share, in the order of every weight vector.
    chance
        The 95th percentile of the cosine between two modules with shuffled muscles.
    cyclic
        Whether time was treated as circular.
    comparisons
        Each patient and then each control against the controls. Empty without a reference.
    measures
        The scores of the models by group name, if several were fitted or targets were given.
    notes
        Messages about omitted muscles and about single fits, each stated once.
    outcomes
        The measures that are tested, for every fit.
    tests
        Patients against controls, then sides and sessions within the subjects of each group.
    change_rates
        Each patient's merging and fractionation, beside the controls' leave-one-out rate.
    """

    _plot_function = "kineme.report.synergies.cohort_figures:plot_cohort"

    groups: list[Group]
    muscles: list[str]
    chance: float
    cyclic: bool
    comparisons: list[Comparison]
    measures: dict[str, list[Measure]]
    notes: list[str]
    outcomes: list[Outcome]
    tests: list[ContrastTest]
    change_rates: list[ChangeRate]

    @property
    def methods(self) -> str:
        """A paragraph on the data, exclusions, algorithms and tests, for a manuscript."""
        return format_methods(self)

    def describe_inputs(self) -> list[str]:
        """Return lines on the subjects, files and muscles that were used."""
        return describe_inputs(self)

    def _build_display_table(self) -> DisplayTable:
        title = "Cohort: " + ", ".join(
            f"{len(group.subjects)} {group.name}" for group in self.groups
        )
        rows: list[Sequence[object]]
        if not self.tests:
            rows = [
                (
                    group.name,
                    cluster.number,
                    cluster.subject_count,
                    *(
                        float(value.mean)
                        for value in (cluster.centre, cluster.width, cluster.similarity)
                    ),
                )
                for group in self.groups
                for cluster in group.clusters
            ]
            return DisplayTable(
                title,
                ("group", "cluster", "subjects", "centre (%)", "width (%)", "cosine"),
                rows,
                self.notes,
            )
        rows = [
            (test.contrast, test.measure, test.cluster, *test.effect[:4], test.p_corrected)
            for test in self.tests
        ]
        return DisplayTable(
            title,
            ("contrast", "measure", "cluster", "difference", "low", "high", "g", "corrected p"),
            rows,
            self.notes,
        )


def cohort(
    people: Mapping[str, EnvelopesLike],
    reference: Mapping[str, EnvelopesLike] | None = None,
    *,
    models: Sequence[str] | None = None,
    targets: TargetsLike | None = None,
    rank: Rank | str | None = None,
    clusters: int | None = None,
    cyclic: bool | None = None,
    distinct_groups: bool = False,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
    **options: Unpack[FitOptions],
) -> Cohort:
    """Fit each subject separately, cluster the modules, and compare patients with controls.

    The result depends neither on the order of the subjects, nor on the cores or the cluster that
    `kineme.spread` assigns to their fits.

    Parameters
    ----------
    people
        Envelopes of dimensions (muscle, trial, time), by subject name. Sessions and sides of
        one subject, as `read_people` labels them or as in "S01_pre" and "S01_left", are paired.
    reference
        The envelopes of the controls, by subject name. With them, `people` are the patients.
    models
        The models to fit: by default "spatial", or with `targets` all four. The spatial model's
        modules are clustered, unless this names a single other model that has spatial modules.
        "mixed-matrix" and "time-varying" are not supported.
    targets
        The coordinates of each condition. They add recruitment and zero-shot scores.
    rank
        A rank, or a rule that selects each subject's rank, as in `fit`.
    clusters
        The number of clusters, from 1 to 64. By default, the median rank of any controls, or else
        of `people`.
    cyclic
        Whether time is circular, as in gait. By default it is inferred from the time axis.
    distinct_groups
        Whether a patient and a control of the same name are different people.
    seed
        The seed of the fits, the clustering, the bootstrap and the permutations.
    progress
        Called as subjects complete.
    **options
        `max_rank`, the thresholds of the rank rules, `clip_negative` and `starts`, as in `fit`.

    Raises
    ------
    InputError
        If there are too few subjects or shared muscles, a subject is in both groups, or a subject
        cannot be fitted.

    Examples
    --------
    >>> from kineme.simulate.raw_emg import simulate_walk
    >>> study = cohort({f"p{n}": simulate_walk(seed=n).envelopes for n in range(3)}, rank=4)
    >>> [len(cluster.modules) for cluster in study.groups[0].clusters]
    [3, 3, 3, 3]
    """
    min_subject_count = 1 if reference else 2
    if len(people) < min_subject_count:
        raise InputError(
            f"the number of people is {len(people)} but a cohort needs {min_subject_count}",
            "Give two or more, or controls with `reference=`. For one person, use `fit`.",
        )
    if clusters is not None and not 1 <= clusters <= _MAX_CLUSTER_COUNT:
        remedy = f"Choose 1 to {_MAX_CLUSTER_COUNT}."
        raise InputError(f"`clusters={clusters}` is out of range", remedy)
    model_names = list(models or (PAPER_MODELS if targets is not None else ["spatial"]))
    _validate_models(model_names)
    subjects_by_group = {PATIENTS: people, CONTROLS: reference} if reference else {PEOPLE: people}
    envelopes_by_subject, notes = select_shared_muscles(
        {
            (group_name, name): validate_envelopes(
                subjects[name], clip_negative=options.get("clip_negative", False)
            )
            for group_name, subjects in subjects_by_group.items()
            for name in sorted(subjects)
        }
    )
    key_by_subject = _get_subject_keys(subjects_by_group)
    _reject_shared_subjects(envelopes_by_subject, key_by_subject, distinct_groups)
    if isinstance(targets, xr.DataArray):
        notes += get_reading_notes(targets)
    if cyclic is None:
        cyclic = targets is None and all(map(_is_time_cyclic, envelopes_by_subject.values()))

    fit_subject = partial(
        _fit_subject,
        model_names=model_names,
        targets=targets,
        rank=rank,
        seed=seed,
        options=options,
        cyclic=cyclic,
    )
    named_envelopes = [
        (name, key_by_subject[group_name, name], envelopes)
        for (group_name, name), envelopes in envelopes_by_subject.items()
    ]
    members = map_in_parallel(fit_subject, named_envelopes, "Fitting people", progress)
    members_by_group: dict[str, list[SubjectFit]] = {name: [] for name in subjects_by_group}
    for (group_name, _), member in zip(envelopes_by_subject, members, strict=True):
        members_by_group[group_name].append(member)
    return summarize_cohort(members_by_group, notes, clusters=clusters, cyclic=cyclic, seed=seed)


def summarize_cohort(
    members_by_group: Mapping[str, list[SubjectFit]],
    notes: Sequence[str] = (),
    *,
    clusters: int | None = None,
    cyclic: bool,
    seed: int = 0,
) -> Cohort:
    """Cluster and compare subjects who are already fitted.

    Parameters
    ----------
    members_by_group
        The fits of one group, or of `PATIENTS` and then `CONTROLS`, on the same muscles.
    notes
        Messages about the input.
    clusters, cyclic, seed
        As in `cohort`.
    """
    members = [member for group_members in members_by_group.values() for member in group_members]
    notes = [*notes, *merge_notes(members)]
    module_sets = [member.weights for member in members]
    chance, similarity = (
        compute_chance_similarity(module_sets, seed),
        compute_fit_similarity(module_sets),
    )
    min_cosine = get_match_threshold(chance)
    groups = build_groups(members_by_group, similarity, clusters, min_cosine, seed, cyclic=cyclic)
    comparisons = []
    if len(groups) > 1:
        comparisons = compare_with_controls(groups[0], groups[1], min_cosine)
        if len(groups[1].subjects) < _MIN_RELIABLE_CONTROL_COUNT:
            notes.append(
                f"With fewer than {_MIN_RELIABLE_CONTROL_COUNT} controls, walk-DMC is unreliable."
            )
        if min(len(group.subjects) for group in groups) < MIN_TESTED_SUBJECTS:
            notes.append(f"The groups are not tested: each needs {MIN_TESTED_SUBJECTS} subjects.")
    outcomes = collect_outcomes(groups, comparisons, similarity, cyclic=cyclic)
    return Cohort(
        groups=groups,
        muscles=members[0].envelopes.labels.muscles.tolist(),
        chance=chance,
        cyclic=cyclic,
        comparisons=comparisons,
        measures={group.name: collect_measures(group.members) for group in groups},
        notes=notes,
        outcomes=outcomes,
        tests=compare_groups(groups, outcomes, seed)
        + compare_within_subjects(groups, outcomes, seed),
        change_rates=compare_change_rates(comparisons, CONTROLS),
    )


def _validate_models(model_names: Sequence[str]) -> None:
    """Raise `InputError` for a model whose modules a cohort cannot compare."""
    for name in model_names:
        if get_model_by_name(name).name not in PAPER_MODELS:
            raise InputError(
                f"a cohort cannot use `model={name!r}`: its clusters, merging and walk-DMC need "
                "non-negative spatial modules",
                f"Choose from {', '.join(PAPER_MODELS)}, or analyse each subject with `fit`.",
            )


def _get_subject_keys(
    subjects_by_group: Mapping[str, Mapping[str, EnvelopesLike]],
) -> dict[tuple[str, str], SubjectKey]:
    """Return the key of each (group, name). Subjects that differ only in case are one subject."""
    keys: dict[tuple[str, str], SubjectKey] = {}
    spellings: dict[str, str] = {}
    for group_name, subjects in subjects_by_group.items():
        for name in sorted(subjects):
            key = get_subject_key(name, subjects[name])
            subject = spellings.setdefault(key.subject.casefold(), key.subject)
            keys[group_name, name] = key._replace(subject=subject)
    return keys


def _reject_shared_subjects(
    envelopes_by_subject: Mapping[tuple[str, str], EnvelopeTensor],
    key_by_subject: Mapping[tuple[str, str], SubjectKey],
    distinct_groups: bool,
) -> None:
    """Raise `InputError` if a patient and a control have the same data, or the same name."""
    patients, controls = (
        [item for item in key_by_subject if item[0] == name] for name in (PATIENTS, CONTROLS)
    )
    for patient, control in itertools.product(patients, controls):
        first, second = (envelopes_by_subject[item].values for item in (patient, control))
        # The first samples almost always differ, which saves comparing the rest.
        if all(
            np.array_equal(first[part], second[part], equal_nan=True)
            for part in (np.s_[:, 0, :9], ...)
        ):
            cause = f"the patient {patient[1]!r} and the control {control[1]!r} have the same data"
            raise InputError(cause, "Put each subject in one group only.")
    shared = {key_by_subject[item].subject for item in patients}
    shared &= {key_by_subject[item].subject for item in controls}
    if shared and not distinct_groups:
        raise InputError(
            f"these subjects are both patients and controls: {format_names(sorted(shared))}",
            "To compare their sessions or sides, give them all without `reference=`. If they are "
            "different people, pass `distinct_groups=True`.",
        )


def _fit_subject(
    subject: tuple[str, SubjectKey, EnvelopeTensor],
    *,
    model_names: list[str],
    targets: TargetsLike | None,
    rank: Rank | str | None,
    seed: int,
    options: FitOptions,
    cyclic: bool,
) -> SubjectFit:
    """Run all fits of one (name, key, envelopes). This may run on a cluster's worker."""
    name, key, envelopes = subject
    clustered_model = "spatial"
    if len(model_names) == 1 and "spatial" in get_model_by_name(model_names[0]).module_kinds:
        clustered_model = model_names[0]
    study = None
    try:
        if targets is not None or model_names != [clustered_model]:
            study = run_study(
                envelopes,
                targets,
                models=model_names,
                rank=rank,
                chance=False,
                seed=seed,
                **options,
            )
        fit_by_model = {result.model: result for result in study.fits} if study else {}
        clustered_fit = fit_by_model.get(clustered_model)
        if clustered_fit is None:
            model_rank = get_rank_for_model(clustered_model, rank, model_names)
            clustered_fit = fit(envelopes, clustered_model, model_rank, seed=seed, **options)
    except InputError as error:
        raise InputError(f"{name}: {error.cause}", error.remedy, error.source) from error
    one_synergy_vaf = fit(envelopes, "spatial", 1, starts=1).vaf
    return summarize_fit(name, key, envelopes, clustered_fit, one_synergy_vaf, study, cyclic=cyclic)


def _is_time_cyclic(envelopes: EnvelopeTensor) -> bool:
    """Guess from the labels: gait tables number their points from 1; reaches have conditions."""
    time = envelopes.labels.time
    if np.array_equal(time, np.arange(1, len(time) + 1)):
        return True
    return len(envelopes.labels.get_unique_conditions()) == 1 and bool(time[0] >= 0)
