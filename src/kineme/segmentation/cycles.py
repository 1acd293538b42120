"""Detection of the cycles of a multichannel signal, with no prior knowledge of their shape.

At each of a range of time scales, the signal is resampled with its rests removed, and aligned to
its own cycles. Cycles that resemble each other more than chance allows are kept, and where scales
disagree, the one that explains the most movement wins.

The constants were chosen on the development data (docs/measurements/counting.md).
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.segmentation.trajectories import (
    compute_speeds,
    compute_typical_value,
    interpolate_rows,
    remove_noise_floor,
    trim_rests,
)
from kineme.segmentation.warping import (
    NEIGHBOR_SCALE,
    STATE_COUNT,
    UNMATCHED,
    align_cycles,
    compute_lag_products,
)

MIN_PERIOD_S, MAX_PERIOD_S = 0.2, 16.0
"""The range of a cycle's time in motion. Pauses within a cycle come on top."""

_SCALES_PER_OCTAVE = 4
_REST_SPEED_RATIO = 0.5
"""Time is compressed where the speed is below this fraction of the typical speed."""
_SOFT_NORM_RATIO = 0.4
"""Steps are scaled to unit length, unless they are shorter than this fraction of a typical one."""
_MIN_RUN_COSINE = 0.3
"""Two runs of cycles are one movement if their mean cycles have this cosine."""
_MIN_COVERAGE = 0.75
"""The fraction of a cycle that must be seen for it to count."""
_MISSING_PART_WEIGHT = 1.1
"""The cost of a part that a counted cycle lacks, over that of a part that is left over."""
_MAX_ANCHOR_DISTANCE = 0.2
"""Cycles. The slowest phase this near an anchor is used, so that errors do not add up."""
_SLOWNESS_WEIGHT = 0.3
"""The cycles that may be left over for a boundary at which the movement is e times slower."""
_MIN_AMPLITUDE_RATIO = 0.25
"""Of the upper quartile of the amplitudes. A smaller cycle is fidgeting."""
_MAX_CLOSURE_EXCESS = 0.5
"""By how much the closure of a first or last cycle may exceed the median."""
_MIN_EDGE_SIMILARITY_RATIO = 0.4
"""Of the median similarity. A first or last cycle below it is getting into or out of position."""
_MAX_PATH_RATIO = 1.5
"""Of the median path length. No cycle adds more than this to a score."""
_CHANCE_RATIO, _CHANCE_RATIO_PER_CYCLE = 0.6, 0.85
"""Noise reaches a similarity of (the first + the second / cycles) times its spread."""
_CHANCE_FLOOR_COEFFICIENTS = 1.5, 0.5, 0.13
"""A polynomial in 1 / cycles: the similarity that unrelated movements reach at any spread."""
_CERTAIN_SIMILARITY = 0.88
"""Cycles this similar are significant, however few."""
_SCORE_CHANCE_RATIO = 0.35
"""A score counts the similarity above this multiple of the spread."""
_SCORE_CYCLE_PENALTY = 1.0
"""Cycles deducted from a score, so that few long ones lose to their own parts."""
_MIN_SCORE_RATIO = 0.4
"""Of the best score. A further movement with less must meet the three limits below."""
_MAX_CHANGE_COSINE, _MIN_STEADY_COSINE = 0.45, 0.9
"""Between the covariances of cycles: across a change of movement, and on one side of it."""
_MINOR_CYCLE_COUNT, _MINOR_SIMILARITY, _MINOR_CLOSURE = 3, 0.7, 0.5


class Cycle(NamedTuple):
    """One cycle of a signal.

    Parameters
    ----------
    start, end
        Its limits without the adjacent rests, as fractional indices into the positions.
    amplitude
        The greatest distance from its first position, in the units of the signal.
    similarity
        The mean cosine between its directions and those of the nearby cycles.
    closure
        The distance between its first and last positions, over its amplitude.
    """

    start: float
    end: float
    amplitude: float
    similarity: float
    closure: float


@dataclass(frozen=True)
class CycleFit:
    """The cycles of one movement.

    Parameters
    ----------
    cycles
        At least two cycles, in time order.
    score
        The path length that the cycles explain, in the units of the signal.
    spread
        The root mean square cosine between nearby steps. It is high if the signal varies along
        few dimensions, in which case noise too yields similar cycles.
    """

    cycles: list[Cycle]
    score: float
    spread: float

    @property
    def similarity(self) -> float:
        """The mean similarity of the cycles, from -1 to 1."""
        return float(np.mean([cycle.similarity for cycle in self.cycles]))

    @property
    def is_significant(self) -> bool:
        """Whether the cycles are more similar than those that noise yields."""
        ratio = _CHANCE_RATIO + _CHANCE_RATIO_PER_CYCLE / len(self.cycles)
        floor = float(np.polyval(_CHANCE_FLOOR_COEFFICIENTS, 1 / len(self.cycles)))
        return self.similarity > min(_CERTAIN_SIMILARITY, max(floor, ratio * self.spread))

    @property
    def span(self) -> float:
        """The samples from the start of the first cycle to the end of the last."""
        return self.cycles[-1].end - self.cycles[0].start

    def overlaps(self, other: "CycleFit") -> bool:
        """Return whether the two spans share over a third of the shorter first cycle."""
        first_cycles = self.cycles[0], other.cycles[0]
        shared = min(self.cycles[-1].end, other.cycles[-1].end) - max(c.start for c in first_cycles)
        return shared > min(cycle.end - cycle.start for cycle in first_cycles) / 3


class BoundaryHints(NamedTuple):
    """Knowledge about the phase at which cycles begin.

    Parameters
    ----------
    anchor
        An index at which a cycle is known to end. It limits the phase.
    preferences
        How well each sample suits a boundary, shape (time,). A difference of 1 weighs as much as
        a movement that is e times slower.
    """

    anchor: float | None = None
    preferences: Floats | None = None


class _Steps(NamedTuple):
    """A signal at one scale: step limits (steps + 1,), directions (steps, channels), lengths."""

    edges: Floats
    directions: Floats
    lengths: Floats


class _Run(NamedTuple):
    """Consecutive matched steps: their indices, and the phase in cycles at each of their edges."""

    indices: Integers
    phases: Floats


def fit_cycles(
    positions: Floats, rate_hz: float, min_amplitude: float, hints: BoundaryHints | None = None
) -> list[CycleFit]:
    """Return each movement that repeats, in order of decreasing score. No two overlap.

    Parameters
    ----------
    positions
        The signal at a fixed rate, shape (time, channels), as from `compute_positions`.
    rate_hz
        The sample rate.
    min_amplitude
        The smallest median amplitude of a movement's cycles, in the units of `positions`.
    hints
        What is known about the phase at which cycles begin.
    """
    selected: list[CycleFit] = []
    fits = _fit_all_scales(positions, rate_hz, hints or BoundaryHints())
    for fit in fits:
        _, _, amplitude, _, closure = np.median(fit.cycles, axis=0)
        is_major = fit.score >= _MIN_SCORE_RATIO * fits[0].score
        is_distinct = (
            len(fit.cycles) >= _MINOR_CYCLE_COUNT
            and fit.similarity >= _MINOR_SIMILARITY
            and closure <= _MINOR_CLOSURE
        )
        is_valid = fit.is_significant and amplitude >= min_amplitude and (is_major or is_distinct)
        if is_valid and not any(map(fit.overlaps, selected)):
            selected.append(fit)
    return selected


def split_movements(cycles: list[Cycle], positions: Floats) -> list[list[Cycle]]:
    """Split cycles where other parts begin to move, and omit a lone cycle of another movement.

    Two exercises at one pace can align as one, as both go out and back.

    Parameters
    ----------
    cycles
        Those of one fit.
    positions
        A signal on the same clock, shape (time, channels).
    """
    paths = (positions[int(cycle.start) : int(cycle.end) + 2] for cycle in cycles)
    covariances = np.array([np.cov(path.T, bias=True).ravel() for path in paths])
    covariances /= np.linalg.norm(covariances, axis=1, keepdims=True) + 1e-12
    cosines = covariances @ covariances.T
    is_steady = np.r_[False, cosines.diagonal(1) >= _MIN_STEADY_COSINE, False]
    changes = [
        index
        for index in range(1, len(cycles))
        if cosines[max(0, index - 2) : index, index : index + 2].max() < _MAX_CHANGE_COSINE
        and (is_steady[index - 1] or is_steady[index + 1])
    ]
    groups = [cycles[start:stop] for start, stop in pairwise([0, *changes, len(cycles)])]
    return [group for group in groups if len(group) > 1]


def _fit_all_scales(positions: Floats, rate_hz: float, hints: BoundaryHints) -> list[CycleFit]:
    """Return the fits at every time scale, in order of decreasing score."""
    max_period_s = min(MAX_PERIOD_S, len(positions) / rate_hz / 1.5)
    octaves = np.arange(0, np.log2(max_period_s / MIN_PERIOD_S), 1 / _SCALES_PER_OCTAVE)
    fits = []
    for step_size in (MIN_PERIOD_S * 2**octaves * rate_hz / STATE_COUNT).tolist():
        speeds = compute_speeds(positions, step_size)
        steps = _resample_steps(positions, speeds, step_size)
        if len(steps.lengths) < 1.5 * STATE_COUNT or not speeds.any():
            continue
        lag_products = compute_lag_products(steps.directions)
        for runs in _group_runs(align_cycles(steps.directions, lag_products), steps.directions):
            limits = _cut_runs(runs, _select_boundary_phase(runs, steps, hints))
            if len(limits) >= 2:
                fits.append(_measure_cycles(positions, speeds, steps, lag_products, limits))
    return sorted((fit for fit in fits if len(fit.cycles) >= 2), key=lambda fit: -fit.score)


def _resample_steps(positions: Floats, speeds: Floats, step_size: float) -> _Steps:
    """Divide the signal into steps of `step_size` samples in motion. A rest joins one step."""
    speeds = remove_noise_floor(speeds)
    activity = np.minimum(1, speeds / (_REST_SPEED_RATIO * compute_typical_value(speeds))) ** 2
    clock = np.r_[0, np.cumsum(activity + 1e-6)] / step_size
    ticks = np.linspace(0, clock[-1], max(1, round(clock[-1])) + 1)
    edges, starts, ends = (
        np.interp(times, clock, np.arange(len(clock)))
        for times in (ticks, ticks[:-1] - 0.5, ticks[1:] + 0.5)
    )
    moves = (interpolate_rows(positions, ends) - interpolate_rows(positions, starts)) / 2
    lengths = np.linalg.norm(moves, axis=1)
    norms = np.hypot(lengths, _SOFT_NORM_RATIO * compute_typical_value(lengths))
    directions = moves / norms[:, None]
    # Subtracting the mean of two cycles removes a steady drift, which resembles itself at any lag.
    totals = np.cumsum(
        np.pad(directions, ((STATE_COUNT + 1, STATE_COUNT - 1), (0, 0)), "symmetric"), 0
    )
    directions -= (totals[2 * STATE_COUNT :] - totals[: -2 * STATE_COUNT]) / (2 * STATE_COUNT)
    lengths = np.linalg.norm(directions, axis=1)
    return _Steps(edges, directions / np.hypot(lengths, 0.3)[:, None], lengths * norms)


def _group_runs(states: Integers, directions: Floats) -> list[list[_Run]]:
    """Split the matched steps into runs, and group the consecutive runs of one movement."""
    matched = np.flatnonzero(states != UNMATCHED)
    groups: list[list[_Run]] = []
    group_template = np.zeros(STATE_COUNT * directions.shape[1])
    for indices in np.split(matched, np.flatnonzero(np.diff(matched) > 1) + 1):
        if len(indices) < STATE_COUNT // 2:
            continue
        advances = np.diff(states[indices]) % STATE_COUNT
        centers = states[indices[0]] + np.r_[0, np.cumsum(advances + 1e-6)]
        phases = np.r_[centers[0] - 0.5, (centers[1:] + centers[:-1]) / 2, centers[-1] + 0.5]
        template = (
            (states[indices] == np.arange(STATE_COUNT)[:, None]) @ directions[indices]
        ).ravel()
        norm_product = np.linalg.norm(template) * np.linalg.norm(group_template)
        if template @ group_template <= _MIN_RUN_COSINE * norm_product:
            groups.append([])
            group_template[:] = 0
        groups[-1].append(_Run(indices, phases / STATE_COUNT))
        group_template += template
    return groups


def _select_boundary_phase(runs: list[_Run], steps: _Steps, hints: BoundaryHints) -> float:
    """Return the phase at which cycles begin: it leaves little of them over, and is slow."""
    candidates = np.arange(2 * STATE_COUNT) / (2 * STATE_COUNT)
    log_durations = np.log(np.diff(steps.edges))
    slowness = np.minimum(log_durations - log_durations.min(), 2)
    slowness -= np.log(steps.lengths / compute_typical_value(steps.lengths) + 0.3)
    if (preferences := hints.preferences) is not None:
        centers = (steps.edges[1:] + steps.edges[:-1]) / 2
        slowness += np.interp(centers, np.arange(len(preferences)), preferences)
    leftovers, slowness_sums, weight_sums = np.zeros((3, len(candidates)))
    is_allowed = None
    for indices, phases in runs:
        edges = steps.edges[indices[0] : indices[-1] + 2]
        if hints.anchor is not None and edges[0] <= hints.anchor <= edges[-1]:
            distances = np.abs(
                (candidates - np.interp(hints.anchor, edges, phases) + 0.5) % 1 - 0.5
            )
            is_allowed = distances <= _MAX_ANCHOR_DISTANCE
        if phases[-1] - phases[0] < _MIN_COVERAGE:
            continue
        remainders = np.array([candidates - phases[0], phases[-1] - candidates]) % 1
        is_counted = remainders >= _MIN_COVERAGE
        costs = np.where(is_counted, _MISSING_PART_WEIGHT * (1 - remainders), remainders)
        leftovers += costs.sum(axis=0)
        offsets = ((phases[1:] + phases[:-1]) / 2 - candidates[:, None] + 0.5) % 1 - 0.5
        weights = np.exp(-((offsets * STATE_COUNT) ** 2))
        slowness_sums += weights @ slowness[indices]
        weight_sums += weights.sum(axis=1)
    scores = _SLOWNESS_WEIGHT * slowness_sums / (weight_sums + 1e-9)
    # A window cuts its runs at arbitrary phases, so the parts left over say nothing there.
    scores = scores - leftovers if is_allowed is None else np.where(is_allowed, scores, -np.inf)
    return float(candidates[scores.argmax()])


def _cut_runs(runs: list[_Run], boundary_phase: float) -> Floats:
    """Return the fractional steps (cycles, 2) at which each complete cycle starts and ends."""
    limits = []
    for indices, phases in runs:
        first, last = phases[[0, -1]] - boundary_phase
        cuts = np.arange(np.floor(first), np.ceil(last) + 1).clip(first, last)
        cut_steps = indices[0] + np.interp(cuts + boundary_phase, phases, np.arange(len(phases)))
        limits.append(np.c_[cut_steps[:-1], cut_steps[1:]][np.diff(cuts) >= _MIN_COVERAGE])
    return np.concatenate(limits)


def _measure_cycles(
    positions: Floats, speeds: Floats, steps: _Steps, lag_products: Floats, limits: Floats
) -> CycleFit:
    """Measure the cycles between `limits` (cycles, 2) in steps, and leave out the outliers."""
    step_indices = np.arange(len(steps.edges))
    phase_steps = np.linspace(limits[:, 0], limits[:, 1], STATE_COUNT + 1, axis=1)
    center_steps = (phase_steps[:, 1:] + phase_steps[:, :-1]) / 2 - 0.5
    shapes = interpolate_rows(steps.directions, center_steps)
    phase_samples = np.interp(phase_steps, step_indices, steps.edges)
    paths = interpolate_rows(positions, phase_samples)
    distances = np.linalg.norm(paths - paths[:, :1], axis=2)
    amplitudes = distances.max(axis=1)
    closures = distances[:, -1] / (amplitudes + 1e-12)
    similarities = _compute_similarities(shapes)
    is_inlier = _find_inliers(limits, amplitudes, closures, similarities)
    if is_inlier.sum() < 2:
        return CycleFit([], 0.0, 1.0)
    similarities = _compute_similarities(shapes[is_inlier])

    first, last = int(limits[is_inlier][0, 0]), int(limits[is_inlier][-1, 1])
    lags = np.arange(STATE_COUNT // 2 - 1, 3 * STATE_COUNT // 2 + 1)
    products = lag_products[first:last, lags][np.arange(first, last)[:, None] + lags < last]
    spread = float(np.sqrt((products**2).mean()) / (lag_products[first:last, 0].mean() + 1e-12))
    totals = np.interp(limits[is_inlier], step_indices, np.r_[0, np.cumsum(steps.lengths)])
    path_lengths = totals[:, 1] - totals[:, 0]
    path_lengths = np.minimum(path_lengths, _MAX_PATH_RATIO * np.median(path_lengths))
    score = float(path_lengths @ (similarities - _SCORE_CHANCE_RATIO * spread))
    columns = phase_samples[is_inlier], amplitudes[is_inlier], similarities, closures[is_inlier]
    cycles = [
        Cycle(*trim_rests(speeds, samples[0], samples[-1]), *measures)
        for samples, *measures in zip(*(column.tolist() for column in columns), strict=True)
    ]
    # The parts of a longer cycle differ in duration.
    log_ratios = np.diff(np.log([max(1, cycle.end - cycle.start) for cycle in cycles]))
    score *= np.exp(-np.abs(log_ratios).mean()) * (1 - _SCORE_CYCLE_PENALTY / len(cycles))
    return CycleFit(cycles, float(score), spread)


def _compute_similarities(shapes: Floats) -> Floats:
    """Return the mean cosine of each of `shapes` (cycles, phases, channels) with those nearby."""
    centered = (shapes - shapes.mean(axis=1, keepdims=True)).reshape(len(shapes), -1)
    centered /= np.linalg.norm(shapes, axis=(1, 2))[:, None] + 1e-12
    distances = np.abs(np.subtract.outer(*2 * [np.arange(len(shapes))]))
    weights = np.exp(-distances / NEIGHBOR_SCALE) * (distances > 0)
    return np.asarray((weights * (centered @ centered.T)).sum(axis=1) / weights.sum(axis=1))


def _find_inliers(
    limits: Floats, amplitudes: Floats, closures: Floats, similarities: Floats
) -> Array:
    """Return a mask of the cycles that are neither fidgeting nor a change of position."""
    is_first = np.r_[True, limits[1:, 0] > limits[:-1, 1]]
    is_inner = ~(is_first | np.roll(is_first, -1))
    is_typical = closures <= np.median(closures) + _MAX_CLOSURE_EXCESS
    is_typical &= similarities >= _MIN_EDGE_SIMILARITY_RATIO * np.median(similarities)
    is_large = amplitudes >= _MIN_AMPLITUDE_RATIO * np.quantile(amplitudes, 0.75)
    return np.asarray(is_large & (is_inner | is_typical))
