"""Rank selection: the elbow of the R² curve, thresholds, cross-validation and decoding."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kineme.arrays import Floats, Integers
from kineme.errors import InputError
from kineme.progress import ProgressCallback, ignore_progress
from kineme.runtime.parallel import map_in_threads
from kineme.synergies.display import Displayable, DisplayTable
from kineme.synergies.envelopes import EnvelopeTensor, ScaledEnvelopes
from kineme.synergies.metrics import compute_r2
from kineme.synergies.model_protocol import Precision, Rank, SynergyModel, format_rank
from kineme.synergies.models import get_rank_limits

RANK_RULES = ("elbow", "vaf", "cv", "vaf-muscle", "vaf-gain", "r2", "decoding")
ELBOW_MSE = 1e-4
"""Mean squared error (of R²) below which a curve is straight, as in the published elbow rule."""

# Bounds on the highest rank that a rule tries by default, which keep a sweep short.
_MIN_DEFAULT_RANK, _MAX_DEFAULT_RANK, _MAX_DEFAULT_PAIR_RANK = 10, 16, 10
# ELBOW_MSE is absolute, so it overlooks a small module in clean data. A module past the elbow is
# kept if it adds this R², and this many times what any later one adds. Both are heuristics.
_MIN_DISTINCT_GAIN, _MIN_DISTINCT_RATIO = 0.005, 10
# Points from the elbow to the end of the curve, below which the end decides the elbow: two always
# fit a line, and three do even if their gains in R² differ by 0.04.
_MIN_TAIL_LENGTH = 4

_FOLD_COUNT = 5  # The conventional value.
# Time blocks per trial. With 10, a block could hide a whole burst, and held-out R² was negative on
# single gait cycles of the development data.
_TIME_BLOCK_COUNT = 25
_CROSS_VALIDATION_STARTS = 3
# Loss in held-out R² that counts as a tie even if its standard error is smaller.
_MIN_R2_MARGIN = 1e-3
# Held-out R² below which the selected rank gets a warning. It does not affect the selection.
_MIN_RELIABLE_R2 = 0.6


@dataclass(frozen=True)
class RankThresholds:
    """The thresholds of the rank rules, as documented in `fit`. The defaults are conventional."""

    vaf: float = 0.9
    muscle_vaf: float = 0.75
    vaf_gain: float = 0.05
    r2: float = 0.9

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value <= 1:
                default = getattr(RankThresholds, name)
                remedy = f"Pass a value above 0 and up to 1, such as `{name}={default}`."
                raise InputError(f"`{name}={value}` is not a fraction", remedy)


@dataclass(frozen=True)
class RankCurve(Displayable):
    """Scores as a function of rank.

    Attributes
    ----------
    rule
        The rule that selected the rank, or None if the caller specified it.
    ranks
        The ranks that were fitted, in increasing order.
    r2, vaf
        The scores at each rank.
    held_out_r2
        Cross-validated R² at each rank, for the rule "cv".
    chance_r2
        R² of shuffled data at each rank, if requested.
    min_muscle_vaf
        The lowest VAF of any muscle at each rank.
    choices
        The rank that each evaluated rule selects, or None if no rank meets its threshold.
    """

    _plot_function = "kineme.report.synergies.score_figures:plot_rank_curve"

    rule: str | None
    ranks: tuple[Rank, ...]
    r2: tuple[float, ...]
    vaf: tuple[float, ...]
    held_out_r2: tuple[float, ...] | None = None
    chance_r2: tuple[float, ...] | None = None
    min_muscle_vaf: tuple[float, ...] | None = None
    choices: dict[str, Rank | None] = field(default_factory=dict, hash=False)

    def _build_display_table(self) -> DisplayTable:
        columns = {
            "rank": list(map(format_rank, self.ranks)),
            "R²": self.r2,
            "VAF": self.vaf,
            "lowest muscle VAF": self.min_muscle_vaf,
            "held-out R²": self.held_out_r2,
            "shuffled R²": self.chance_r2,
            "chosen by": [
                ", ".join(rule for rule, choice in self.choices.items() if choice == rank)
                for rank in self.ranks
            ],
        }
        present = {name: values for name, values in columns.items() if values}
        return DisplayTable("Rank curve", list(present), list(zip(*present.values(), strict=True)))


def describe_rule(rule: str, thresholds: RankThresholds) -> str:
    """Return the definition of `rule` with its `thresholds`, as a noun phrase."""
    vaf_rule = f"the lowest with a VAF of at least {thresholds.vaf:g}"
    return {
        "elbow": "the lowest from which a line fits the R² curve with a mean squared error below "
        f"{ELBOW_MSE:g}, or any higher one whose module adds an R² of {_MIN_DISTINCT_GAIN:g} and "
        f"{_MIN_DISTINCT_RATIO} times that of each later module",
        "vaf": vaf_rule,
        "vaf-muscle": f"{vaf_rule} overall and {thresholds.muscle_vaf:g} in every muscle",
        "vaf-gain": f"the lowest at which another module adds a VAF below {thresholds.vaf_gain:g}",
        "r2": f"the lowest with an R² of at least {thresholds.r2:g}",
        "cv": f"the lowest whose R² on held-out blocks of time, in {_FOLD_COUNT}-fold "
        "cross-validation, is within one standard error of the best",
        "decoding": "the lowest whose decoding accuracy is within one standard error of the best",
    }[rule]


def get_default_max_ranks(model: SynergyModel, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the highest rank that a rule tries at first: 3/4 of the limit, as in musclesyneRgies.

    Parameters
    ----------
    model
        The model to fit.
    shape
        The (muscle, trial, time) shape of the envelopes.

    Returns
    -------
    tuple of int
        One value, or two for a model whose rank is a pair.
    """
    limits = get_rank_limits(model, shape)
    upper_bound = _MAX_DEFAULT_PAIR_RANK if len(limits) == 2 else _MAX_DEFAULT_RANK
    cap = min(upper_bound, max(_MIN_DEFAULT_RANK, _round_three_quarters(shape[0])))
    return tuple(min(cap, _round_three_quarters(limit)) for limit in limits)


def extend_max_ranks(
    model: SynergyModel, shape: tuple[int, ...], max_ranks: tuple[int, ...], curve: RankCurve
) -> tuple[int, ...]:
    """Raise each of `max_ranks` by one if it may have decided the rank, and can still rise.

    Parameters
    ----------
    model, shape
        As in `get_default_max_ranks`.
    max_ranks
        The highest ranks that were tried.
    curve
        The scores up to those, with the choices of `apply_threshold_rules`.
    """
    elbow = np.atleast_1d(curve.choices["elbow"] or 0)
    is_unmet = curve.choices.get(curve.rule or "", 0) is None
    needs_more = is_unmet | (elbow + _MIN_TAIL_LENGTH - 1 > max_ranks)
    upper_bound = _MAX_DEFAULT_PAIR_RANK if len(max_ranks) == 2 else _MAX_DEFAULT_RANK
    limits = np.minimum(get_rank_limits(model, shape), upper_bound)
    return tuple(np.minimum(np.add(max_ranks, needs_more), limits).tolist())


def _round_three_quarters(count: int) -> int:
    """Return 3/4 of `count`, rounded as in musclesyneRgies."""
    return count - round(count / 4)


def find_elbow(curve: Sequence[float]) -> int:
    """Return the first index from which a line fits `curve` with an error below `ELBOW_MSE`.

    Two points always fit a line, so one of the last two indices means that there is no elbow.

    Parameters
    ----------
    curve
        R² at consecutive ranks.

    Examples
    --------
    >>> find_elbow([0.4, 0.7, 0.9, 0.91, 0.92, 0.93])
    2
    """
    for start in range(len(curve) - 2):
        tail = np.array(curve[start:])
        centered_steps = np.arange(len(tail)) - (len(tail) - 1) / 2
        trend = centered_steps * (centered_steps @ tail) / (centered_steps @ centered_steps)
        if np.var(tail - trend) < ELBOW_MSE:
            return start
    return max(0, len(curve) - 2)


def _find_last_drop(curve: Sequence[float]) -> int:
    """Return the last index of R² `curve` whose gain stands out from all later ones, or 0."""
    gains = np.diff(curve)
    for index in range(len(gains) - 1, 0, -1):
        if gains[index - 1] >= max(_MIN_DISTINCT_GAIN, _MIN_DISTINCT_RATIO * gains[index:].max()):
            return index
    return 0


def apply_threshold_rules(curve: RankCurve, thresholds: RankThresholds) -> dict[str, Rank | None]:
    """Return the choice of each rule that needs only `curve` and `thresholds`."""
    vaf = np.array(curve.vaf)
    is_met_by_rule = {
        "elbow": np.arange(len(vaf)) == max(find_elbow(curve.r2), _find_last_drop(curve.r2)),
        "vaf": vaf >= thresholds.vaf,
        "vaf-muscle": (vaf >= thresholds.vaf)
        & (np.array(curve.min_muscle_vaf) >= thresholds.muscle_vaf),
        # No module can add more than the VAF that is left.
        "vaf-gain": np.diff(vaf, append=1) < thresholds.vaf_gain,
        "r2": np.array(curve.r2) >= thresholds.r2,
    }
    return {
        rule: curve.ranks[is_met.argmax()] if is_met.any() else None
        for rule, is_met in is_met_by_rule.items()
    }


def select_by_standard_error(scores: Floats) -> int:
    """Return the first index whose paired loss against the best is within one standard error.

    Parameters
    ----------
    scores
        Shape (rank, fold or trial). Higher is better.
    """
    losses = scores[scores.mean(axis=1).argmax()] - scores
    margins = np.maximum(losses.std(axis=1, ddof=1) / np.sqrt(scores.shape[1]), _MIN_R2_MARGIN)
    return int(np.argmax(losses.mean(axis=1) <= margins))


def get_rank_warning(curve: RankCurve, thresholds: RankThresholds) -> str | None:
    """Return why the choice of the rule of `curve`, with its `thresholds`, is uncertain, if so."""
    if curve.rule is None:
        return None
    choice = curve.choices[curve.rule]
    if choice is None:
        return {
            "vaf": f"No rank reaches a VAF of {thresholds.vaf}",
            "r2": f"No rank reaches an R² of {thresholds.r2}",
        }.get(curve.rule, f"No rank meets the rule {curve.rule}")
    if curve.rule == "elbow" and choice in curve.ranks[-2:]:
        return "The R² curve has no elbow"
    if curve.rule in ("cv", "decoding") and choice == curve.ranks[-1]:
        return "The held-out score still rises at the highest rank tried"
    if curve.held_out_r2 and max(curve.held_out_r2) < _MIN_RELIABLE_R2:
        return "No rank predicts held-out entries well"
    return None


def cross_validate(
    model: SynergyModel,
    tensor: EnvelopeTensor,
    ranks: Sequence[Rank],
    seed: int,
    progress: ProgressCallback,
) -> Floats:
    """Compute R² on held-out entries.

    Blocks of time are held out, because a single sample of a smooth envelope is determined by its
    neighbours. Estimates are clipped to the muscle's range, so that one diverging block cannot
    decide the rank.

    Parameters
    ----------
    model
        The model to fit.
    tensor
        The envelopes.
    ranks
        The ranks to evaluate.
    seed
        The seed of the folds and the fits.
    progress
        Called after each fold.

    Returns
    -------
    Floats
        Shape (rank, fold), with 0 where R² is undefined.
    """
    fold_indices = _assign_folds(tensor.values.shape, np.random.default_rng(seed))

    def score_fold(fold_index: int) -> list[float]:
        is_held_out = fold_indices == fold_index
        training = replace(tensor, values=np.where(is_held_out, np.nan, tensor.values))
        peaks = training.imputed_values.max(axis=(1, 2), keepdims=True)
        troughs = training.imputed_values.min(axis=(1, 2), keepdims=True, initial=0)
        data = ScaledEnvelopes(training)
        scores = []
        for rank in ranks:
            estimate = _estimate_envelopes(model, data, rank, _CROSS_VALIDATION_STARTS, seed)
            estimate = estimate.clip(troughs, peaks)
            scores.append(compute_r2(tensor.values[is_held_out][None], estimate[is_held_out]))
        return scores

    stage = f"Cross-validating {model.name}"
    scores: Floats = np.transpose(map_in_threads(score_fold, range(_FOLD_COUNT), stage, progress))
    return np.nan_to_num(scores)


def _assign_folds(shape: tuple[int, ...], rng: np.random.Generator) -> Integers:
    """Return each entry's fold. Within a time block of a trial, the muscles are spread evenly."""
    muscle_count, trial_count, sample_count = shape
    muscle_indices = np.indices((muscle_count, trial_count, _TIME_BLOCK_COUNT))[0]
    shuffled_indices = rng.permuted(muscle_indices, axis=0)
    offsets = rng.integers(_FOLD_COUNT, size=(trial_count, _TIME_BLOCK_COUNT))
    block_folds: Integers = (shuffled_indices + offsets) % _FOLD_COUNT
    return block_folds[:, :, np.arange(sample_count) * _TIME_BLOCK_COUNT // sample_count]


def compute_chance_curve(
    model: SynergyModel, tensor: EnvelopeTensor, ranks: Sequence[Rank], seed: int
) -> tuple[float, ...]:
    """Compute R² after shuffling each muscle's samples, which preserves only their distribution.

    Parameters
    ----------
    model
        The model to fit.
    tensor
        The envelopes.
    ranks
        The ranks to evaluate.
    seed
        The seed of the permutation and the fits.
    """
    muscle_rows = tensor.values.reshape(len(tensor.values), -1)
    shuffled = np.random.default_rng(seed).permuted(muscle_rows, axis=1)
    data = ScaledEnvelopes(replace(tensor, values=shuffled.reshape(tensor.values.shape)))

    def score_rank(rank: Rank) -> float:
        estimate = _estimate_envelopes(model, data, rank, starts=1, seed=seed)
        return data.scorer.compute_scores(estimate).r2

    return tuple(map_in_threads(score_rank, ranks, "", ignore_progress))


def _estimate_envelopes(
    model: SynergyModel, data: ScaledEnvelopes, rank: Rank, starts: int, seed: int
) -> Floats:
    """Return the reconstruction from a coarse fit."""
    solution = model.fit(data, rank, starts=starts, seed=seed, precision=Precision.COARSE)
    return model.reconstruct(solution.decomposition)
