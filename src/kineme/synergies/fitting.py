"""Fitting any registered synergy model: at one rank, over a range, or with rank selection."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from typing import TypedDict

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.progress import ProgressCallback, ignore_progress
from kineme.runtime.parallel import map_in_threads
from kineme.synergies import decoding
from kineme.synergies.bootstrap import bootstrap_modules, choose_resampling_unit
from kineme.synergies.channels import cut_windows, normalise_channels
from kineme.synergies.envelopes import (
    EnvelopesLike,
    EnvelopeTensor,
    ScaledEnvelopes,
    validate_envelopes,
)
from kineme.synergies.model_protocol import Modules, Precision, Rank, SynergyModel
from kineme.synergies.models import (
    MAX_TERMS,
    configure_model,
    get_model_by_name,
    get_rank_limits,
    validate_rank,
)
from kineme.synergies.rank import (
    RANK_RULES,
    RankCurve,
    RankThresholds,
    apply_threshold_rules,
    compute_chance_curve,
    cross_validate,
    extend_max_ranks,
    get_default_max_ranks,
    get_rank_warning,
    select_by_standard_error,
)
from kineme.synergies.result import FitSettings, SynergyFit, build_fit
from kineme.synergies.time_varying import DEFAULT_DURATION

MAX_STARTS = 1000
"""Input limit on the number of initializations, which are all held in memory at once."""

# Difference in R² that counts as a tie: the accuracy of a fit at `Precision.POLISHED`.
_R2_TIE_TOLERANCE = 1e-5

_get_version = cache(version)  # It scans the installed distributions.


class FitOptions(TypedDict, total=False):
    """The keywords of `fit` that `run_study`, `zero_shot`, `predict` and `cohort` forward to it."""

    max_rank: int | None
    vaf: float
    muscle_vaf: float
    vaf_gain: float
    r2: float
    duration: float
    non_negative: Sequence[str]
    clip_negative: bool
    starts: int


def fit(
    emg: EnvelopesLike,
    model: str = "cp",
    rank: Rank | str | None = None,
    *,
    max_rank: int | None = None,
    vaf: float = RankThresholds.vaf,
    muscle_vaf: float = RankThresholds.muscle_vaf,
    vaf_gain: float = RankThresholds.vaf_gain,
    r2: float = RankThresholds.r2,
    duration: float = DEFAULT_DURATION,
    non_negative: Sequence[str] = (),
    axes: str | None = None,
    window: float | None = None,
    normalise: str | None = None,
    clip_negative: bool = False,
    chance: bool = False,
    bootstrap: int = 0,
    decode: bool = False,
    starts: int = 10,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> SynergyFit:
    """Decompose EMG envelopes into modules and per-trial coefficients.

    By default muscles are not rescaled, so one with a large amplitude has more influence. If you
    normalize, do so per muscle over all trials together: normalizing each trial removes the gains.

    Parameters
    ----------
    emg
        Envelopes in any unit, with NaN for missing entries: an array of shape (muscle, trial, time)
        or (muscle, time), or a DataFrame with a column per muscle.
    model
        "cp", "spatial", "temporal", "space-by-time", "mixed-matrix" or "time-varying".
    rank
        A module count, a (spatial, temporal) pair for space-by-time, or a selection rule: "elbow"
        (the default), "vaf", "vaf-muscle", "vaf-gain", "r2", "cv" or "decoding". A rule stores its
        scores, and the choices of the other rules, in the result's `curve`.
    max_rank
        The highest rank that a rule tries. The default depends on the shape of `emg`, and rises
        while the choice lies near it.
    vaf
        The VAF that the rules "vaf" and "vaf-muscle" require.
    muscle_vaf
        The VAF that the rule "vaf-muscle" also requires of every muscle.
    vaf_gain
        The gain in VAF from one more module below which the rule "vaf-gain" stops.
    r2
        The R² that the rule "r2" requires.
    duration
        The duration of a time-varying module, as a fraction of the trial.
    non_negative
        The channels whose mixed-matrix weights must not be negative.
    axes
        The order of the axes of an unlabelled array, such as "time,muscle,trial".
    window
        Cut each trial into windows of this duration, in the unit of its time axis.
    normalise
        "peak" divides each channel by its largest absolute value, and "none" does not. None is
        like "none", but raises an error for signed channels that appear to differ in unit.
    clip_negative
        Whether a non-negative model sets negative values of any size to zero, not only ripple.
    chance
        Whether to add the R² curve of shuffled data, also when `rank` is a number.
    bootstrap
        The number of resamples for 95% intervals on the modules, or 0 for none.
    decode
        Whether to classify the trials' conditions from their coefficients, at each fitted rank.
    starts
        The number of random initializations per rank.
    seed
        The seed of every random step.
    progress
        Called after each rank, fold and resample.

    Raises
    ------
    InputError
        If `emg` does not hold envelopes, or an option is out of range.

    Examples
    --------
    >>> from kineme.simulate.reaching import simulate_reaching
    >>> result = fit(simulate_reaching(modules=3).envelopes)
    >>> result.rank, result.spatial.shape, result.r2 > 0.98
    (3, (3, 12), True)
    """
    synergy_model = get_model_by_name(model)
    tensor = validate_envelopes(
        emg, signed=synergy_model.is_signed, clip_negative=clip_negative, axes=axes
    )
    tensor = normalise_channels(cut_windows(tensor, window), normalise)
    synergy_model = configure_model(synergy_model, tensor, duration, non_negative)
    data, thresholds = ScaledEnvelopes(tensor), RankThresholds(vaf, muscle_vaf, vaf_gain, r2)
    if rank is None:
        rank = "elbow"
    rule = rank if isinstance(rank, str) else None
    if rule is not None and rule not in RANK_RULES:
        remedy = f"Set `rank=` to a number, a pair such as 4,3, or one of {', '.join(RANK_RULES)}."
        raise InputError(f"{rank!r} is not a rank", remedy)
    ranks: tuple[Rank, ...] = ()
    if not isinstance(rank, str):
        ranks = (validate_rank(synergy_model, rank, tensor),)
    if bootstrap:
        choose_resampling_unit(synergy_model, tensor, bootstrap)  # Fails before the sweep.
    decodable = decoding.select_decodable_trials(tensor) if decode or rule == "decoding" else None

    curve, notes = None, list[str]()
    if rule is not None or chance:
        curve = _compute_curve(
            synergy_model, data, rule, thresholds, max_rank, starts, seed, progress
        )
        if chance:
            chance_r2 = compute_chance_curve(synergy_model, tensor, curve.ranks, seed)
            curve = replace(curve, chance_r2=chance_r2)
    decoded_ranks = tuple(dict.fromkeys([*(curve.ranks if curve else ()), *ranks]))
    if decodable is not None:
        predicted = decoding.classify_trials(
            synergy_model, decodable, decoded_ranks, seed, progress
        )
        notes += decodable.notes
        if curve is not None:
            scores = decoding.compute_trial_scores(decodable.labels.conditions, predicted)
            choice = decoded_ranks[select_by_standard_error(scores)]
            curve = replace(curve, choices={**curve.choices, "decoding": choice})
    if curve is not None and rule is not None:
        ranks = (curve.choices[rule] or curve.ranks[-1],)
        if warning := get_rank_warning(curve, thresholds):
            notes.append(f"{warning}, so the rank of the {model} model is uncertain.")

    result = _fit_at_rank(synergy_model, data, starts, seed, Precision.EXACT, ranks[0])
    if decodable is not None:
        summary = decoding.build_decoding(model, result.rank, decoded_ranks, decodable, predicted)
        result = replace(result, decoding=summary)
    if bootstrap:
        intervals = bootstrap_modules(
            synergy_model, tensor, result.rank, result.decomposition, bootstrap, seed, progress
        )
        result = replace(result, intervals=intervals)
    constrained_names = tuple(non_negative) if synergy_model.is_signed else ()
    settings = FitSettings(_get_version("kineme"), starts, seed, thresholds, constrained_names)
    return replace(result, curve=curve, settings=settings, notes=(*result.notes, *notes))


def _compute_curve(
    model: SynergyModel,
    data: ScaledEnvelopes,
    rule: str | None,
    thresholds: RankThresholds,
    max_rank: int | None,
    starts: int,
    seed: int,
    progress: ProgressCallback,
) -> RankCurve:
    """Sweep the ranks, beyond the default maximum where needed, and apply the rules."""
    fit_rank = cache(partial(_fit_at_rank, model, data, starts, seed, Precision.POLISHED))
    max_ranks = _get_max_ranks(model, data, max_rank)
    while True:
        fits = _sweep_ranks(fit_rank, max_ranks, f"Fitting {model.name}", progress)
        curve = RankCurve(
            rule=rule,
            ranks=tuple(rank_fit.rank for rank_fit in fits),
            r2=tuple(rank_fit.r2 for rank_fit in fits),
            vaf=tuple(rank_fit.vaf for rank_fit in fits),
            min_muscle_vaf=tuple(float(np.fmin.reduce(rank_fit.muscle_vafs)) for rank_fit in fits),
        )
        curve = replace(curve, choices=apply_threshold_rules(curve, thresholds))
        extended = extend_max_ranks(model, data.values.shape, max_ranks, curve)
        if max_rank is not None or extended == max_ranks:
            break
        max_ranks = extended
    if rule != "cv":
        return curve
    fold_scores = cross_validate(model, data.tensor, curve.ranks, seed, progress)
    choices = {**curve.choices, "cv": curve.ranks[select_by_standard_error(fold_scores)]}
    return replace(curve, held_out_r2=tuple(fold_scores.mean(axis=1).tolist()), choices=choices)


def sweep(
    emg: EnvelopesLike,
    model: str = "cp",
    *,
    max_rank: int | None = None,
    starts: int = 10,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> list[SynergyFit]:
    """Fit every rank up to `max_rank`. Each result equals that of `fit` at its rank.

    Space-by-time starts at rank (1, 1) and greedily adds the kind of module that raises R² more,
    until either kind reaches `max_rank`.

    Parameters
    ----------
    emg, model, max_rank, starts, seed, progress
        As in `fit`.

    Returns
    -------
    list of SynergyFit
        In order of increasing rank.
    """
    synergy_model = get_model_by_name(model)
    data = ScaledEnvelopes(validate_envelopes(emg, signed=synergy_model.is_signed))
    fit_rank = partial(_fit_at_rank, synergy_model, data, starts, seed, Precision.EXACT)
    max_ranks = _get_max_ranks(synergy_model, data, max_rank)
    return _sweep_ranks(fit_rank, max_ranks, f"Fitting {model}", progress)


def project_modules(
    envelopes: EnvelopeTensor,
    model_name: str,
    rank: Rank,
    *,
    spatial: Floats | None = None,
    temporal: Floats | None = None,
) -> SynergyFit:
    """Fit coefficients to fixed modules that come from no single fit, such as a group's means.

    Parameters
    ----------
    envelopes
        The envelopes to reconstruct.
    model_name
        A key of `MODELS`.
    rank
        The rank of the modules.
    spatial
        Shape (module, muscle), in the muscle order of `envelopes`, if the model has them.
    temporal
        Shape (module, time), if the model has them.
    """
    model, data = get_model_by_name(model_name), ScaledEnvelopes(envelopes)
    solution = model.project(data, rank, Modules(spatial=spatial, temporal=temporal))
    return build_fit(model, data, rank, solution)


def _fit_at_rank(
    model: SynergyModel,
    data: ScaledEnvelopes,
    starts: int,
    seed: int,
    precision: Precision,
    rank: Rank,
) -> SynergyFit:
    """Validate `rank` and `starts`, and run the model's solver."""
    rank = validate_rank(model, rank, data.tensor)
    if not 1 <= starts <= MAX_STARTS:
        raise InputError(f"`starts={starts}` is out of range", f"Choose 1 to {MAX_STARTS}.")
    solution = model.fit(data, rank, starts=starts, seed=seed, precision=precision)
    return build_fit(model, data, rank, solution)


def _get_max_ranks(
    model: SynergyModel, data: ScaledEnvelopes, max_rank: int | None
) -> tuple[int, ...]:
    """Return `max_rank` within the limits of `model`, or the default maximum for None."""
    if max_rank is None:
        return get_default_max_ranks(model, data.values.shape)
    if max_rank < 1:
        raise InputError(f"`max_rank={max_rank}` is below 1", "Pass a positive integer.")
    return tuple(min(max_rank, limit) for limit in get_rank_limits(model, data.values.shape))


def _sweep_ranks(
    fit_rank: Callable[[Rank], SynergyFit],
    max_ranks: tuple[int, ...],
    stage: str,
    progress: ProgressCallback,
) -> list[SynergyFit]:
    """Fit the ranks from the lowest up to `max_ranks`."""
    if len(max_ranks) == 2:
        return _sweep_rank_pairs(fit_rank, max_ranks, stage, progress)
    # The slowest fits start first, so that the threads finish together.
    return map_in_threads(fit_rank, range(max_ranks[0], 0, -1), stage, progress)[::-1]


def _sweep_rank_pairs(
    fit_rank: Callable[[Rank], SynergyFit],
    max_ranks: tuple[int, ...],
    stage: str,
    progress: ProgressCallback,
) -> list[SynergyFit]:
    """Follow the greedy path through (spatial, temporal) ranks from (1, 1)."""
    max_step_count = sum(max_ranks) - 1
    path: list[SynergyFit] = []
    candidate_ranks = [(1, 1)]
    while candidate_ranks:
        candidates = map_in_threads(fit_rank, candidate_ranks, "", ignore_progress)
        min_r2 = max(candidate.r2 for candidate in candidates) - _R2_TIE_TOLERANCE
        tied = [candidate for candidate in candidates if candidate.r2 > min_r2]
        # A module may not help until one of the other kind is added, so a tie goes to the more
        # balanced pair.
        path.append(min(tied, key=lambda candidate: int(np.max(candidate.rank))))
        candidate_ranks = _get_next_rank_pairs(path[-1].rank, max_ranks)
        progress(stage, len(path) if candidate_ranks else max_step_count, max_step_count)
    return path


def _get_next_rank_pairs(rank: Rank, max_ranks: tuple[int, ...]) -> list[tuple[int, int]]:
    """Return the pairs with one more module than `rank` that are within the limits."""
    assert isinstance(rank, tuple)
    if max(rank) >= max(max_ranks):
        return []
    return [
        (spatial, temporal)
        for spatial, temporal in [(rank[0] + 1, rank[1]), (rank[0], rank[1] + 1)]
        if spatial <= max_ranks[0] and temporal <= max_ranks[1] and spatial * temporal <= MAX_TERMS
    ]
