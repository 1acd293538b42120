"""Time warping: of a movement to a template, and of a signal to its own cycles.

Both find the best path of a signal's steps through a sequence of states, at half to twice their
pace. For cycles, the signal is a sequence of direction vectors in which a cycle lasts about
`STATE_COUNT` steps. The constants were chosen on the development data.
"""

import numpy as np

from kineme.arrays import Floats, Integers
from kineme.runtime.jit import jit_compile

STATE_COUNT = 12
"""The phases into which a cycle is divided."""
UNMATCHED = -1
"""The state of a step that belongs to no cycle."""
NEIGHBOR_SCALE = 2.0
"""The cycles over which the weight of a neighbor falls by a factor of e."""

_MIN_LAG, _MAX_LAG = 8, 18
"""The steps per cycle that the lag tracker considers."""
_BAND_WIDTH = 5 * STATE_COUNT
_SEED_COUNT, _REFINEMENT_COUNT = 12, 3
# Gains and costs are in multiples of the root mean square product of two nearby steps.
_MATCH_THRESHOLD = 0.3
_WARP_COST = 0.3
"""The cost of repeating or skipping a state."""
_ENTRY_COST = 4.0
_LAG_CHANGE_COST = 1.0

_TEMPLATE_WARP_COST = 0.02
"""The squared distance that is added for repeating or skipping a step of a template."""
_UNREACHABLE = -1e30


def compute_warped_distances(queries: Floats, templates: Floats) -> Floats:
    """Return the mean squared distance between steps along the best path through each template.

    Parameters
    ----------
    queries, templates
        Sequences of float32, shape (queries or templates, steps, channels).

    Returns
    -------
    Floats
        Shape (queries, templates).
    """
    first, second = (item.reshape(-1, item.shape[-1]) for item in (queries, templates))
    gains = 2 * first @ second.T
    gains -= np.vecdot(first, first)[:, None]
    gains -= np.vecdot(second, second)
    return _warp_to_templates(gains.reshape(*queries.shape[:2], *templates.shape[:2]))


def compute_lag_products(directions: Floats) -> Floats:
    """Return the product of each of `directions` with each later one nearby, (steps, lags)."""
    padded = np.pad(directions, ((0, _BAND_WIDTH), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, _BAND_WIDTH + 1, axis=0)
    return np.asarray((directions[:, None] @ windows)[:, 0])


def align_cycles(directions: Floats, lag_products: Floats) -> Integers:
    """Return the state of each step in its cycle, or `UNMATCHED`.

    One first alignment follows the lag at which the signal resembles itself, which suits weak and
    drifting cycles. Another matches the best excerpt, which suits irregular ones. Each is refined
    against the mean of the nearby cycles, and the better is returned.

    Parameters
    ----------
    directions
        The signal, shape (steps, channels).
    lag_products
        The result of `compute_lag_products`.
    """
    distant = lag_products[:, STATE_COUNT // 3 :]
    unit = float(np.sqrt((distant**2).sum() / (np.count_nonzero(distant) + 1))) + 1e-9
    products = lag_products / unit
    alignments = [_align_by_lag(products), _align_to_best_excerpt(directions / np.sqrt(unit))]
    total_gains = np.zeros(len(alignments))
    for index, states in enumerate(alignments):
        for _ in range(_REFINEMENT_COUNT):
            total_gains[index] = _warp_to_cycle(_compare_to_neighbors(products, states), states)
    return alignments[total_gains.argmax()]


def _align_by_lag(products: Floats) -> Integers:
    """Return the states that result from integrating the frequency of the best lag."""
    gains = np.zeros((len(products), _MAX_LAG - _MIN_LAG + 1))
    for index, lag in enumerate(range(_MIN_LAG, _MAX_LAG + 1)):
        gains[lag // 2 :, index] = products[: -(lag // 2), lag]
    lags = _MIN_LAG + _track_column(gains)
    return np.cumsum(STATE_COUNT / lags).astype(np.int64) % STATE_COUNT


def _align_to_best_excerpt(directions: Floats) -> Integers:
    """Try evenly spaced excerpts as templates, and align to the mean of the best one's matches."""
    states = np.empty(len(directions), np.int64)

    def align_to_template(template: Floats) -> float:
        return _warp_to_cycle(directions @ template.T, states)

    starts = np.unique(np.linspace(0, len(directions) - STATE_COUNT, _SEED_COUNT).astype(int))
    excerpts = (directions[start : start + STATE_COUNT] for start in starts)
    align_to_template(max(excerpts, key=align_to_template))
    membership = states == np.arange(STATE_COUNT)[:, None]
    align_to_template(membership @ directions / (membership.sum(axis=1, keepdims=True) + 0.5))
    return states


@jit_compile
def _compare_to_neighbors(products: Floats, states: Integers) -> Floats:
    """Return each step's mean product with each state of the other cycles, (steps, states)."""
    sums, weights = np.zeros((len(states), STATE_COUNT)), np.zeros((len(states), STATE_COUNT))
    for lag in range(STATE_COUNT // 2 + 1, products.shape[1]):
        weight = np.exp(-max(0, lag / STATE_COUNT - 1) / NEIGHBOR_SCALE)
        for first in range(len(states) - lag):
            for step, other in ((first, first + lag), (first + lag, first)):
                if states[other] != UNMATCHED:
                    sums[step, states[other]] += weight * products[first, lag]
                    weights[step, states[other]] += weight
    means = np.empty_like(sums)
    for step in range(len(states)):
        for state in range(STATE_COUNT):
            # The adjacent states fill in for one that every neighbor skipped.
            after = (state + 1) % STATE_COUNT
            total = sums[step, state] + 0.15 * (sums[step, state - 1] + sums[step, after])
            weight = weights[step, state] + 0.15 * (weights[step, state - 1] + weights[step, after])
            means[step, state] = total / (weight + 0.1)
    return means


@jit_compile
def _track_column(gains: Floats) -> Integers:
    """Return the column in each row of `gains` on the best path that changes slowly (Viterbi)."""
    row_count, column_count = gains.shape
    sources = np.empty(gains.shape, np.int64)
    totals, new_totals = np.zeros(column_count), np.empty(column_count)
    for row in range(row_count):
        for column in range(column_count):
            source, total = column, totals[column]
            for other in (max(0, column - 1), min(column_count - 1, column + 1)):
                if totals[other] - _LAG_CHANGE_COST > total:
                    source, total = other, totals[other] - _LAG_CHANGE_COST
            sources[row, column], new_totals[column] = source, total + gains[row, column]
        totals, new_totals = new_totals, totals
    path = np.empty(row_count, np.int64)
    _trace_back(sources, int(np.argmax(totals)), path)
    return path


@jit_compile
def _warp_to_templates(gains: Floats) -> Floats:
    """Return minus the mean gain of each best path, for (queries, steps, templates, states)."""
    query_count, step_count, template_count, state_count = gains.shape
    distances = np.empty((query_count, template_count), np.float32)
    totals = np.empty((step_count + 1, 2 * state_count + 1))
    sources = np.empty((step_count, totals.shape[1]), np.int64)
    for query in range(query_count):
        for template in range(template_count):
            _find_best_paths(gains[query, :, template], _TEMPLATE_WARP_COST, False, totals, sources)
            total = max(totals[-1, state_count - 1], totals[-1, 2 * state_count - 1])
            distances[query, template] = -total / step_count
    return distances


@jit_compile
def _warp_to_cycle(similarities: Floats, states: Integers) -> float:
    """Fill `states` with the best path through `similarities` (steps, states); return its gain."""
    outside = 2 * STATE_COUNT
    totals = np.empty((len(states) + 1, outside + 1))
    sources = np.empty((len(states), outside + 1), np.int64)
    _find_best_paths(similarities - _MATCH_THRESHOLD, _WARP_COST, True, totals, sources)
    last_node = int(np.argmax(totals[-1]))
    _trace_back(sources, last_node, states)
    for step in range(len(states)):
        states[step] = UNMATCHED if states[step] == outside else states[step] % STATE_COUNT
    return float(totals[-1, last_node])


@jit_compile
def _find_best_paths(
    gains: Floats, warp_cost: float, is_cyclic: bool, totals: Floats, sources: Integers
) -> None:
    """Fill the best `totals` (steps + 1, nodes) and their `sources` (steps, nodes) for `gains`.

    The nodes are each state's first step, each state's second step, and the outside. A cyclic path
    runs through the states any number of times, may enter and leave at any state, and gains
    nothing outside. Any other path runs through them once, from the first step on.
    """
    step_count, state_count = gains.shape
    outside = 2 * state_count
    totals[0] = _UNREACHABLE
    totals[0, outside if is_cyclic else state_count - 1] = 0.0
    for step in range(step_count):
        before, after = totals[step], totals[step + 1]
        for state in range(state_count):
            source, total = outside, before[outside] - _ENTRY_COST
            for skip_count in range(2):
                previous = state - 1 - skip_count
                if previous < 0:
                    if step > 0 and not is_cyclic:
                        break
                    previous += state_count
                for node in (previous, previous + state_count):
                    if before[node] - skip_count * warp_cost > total:
                        source, total = node, before[node] - skip_count * warp_cost
            sources[step, state], after[state] = source, total + gains[step, state]
            sources[step, state + state_count] = state
            after[state + state_count] = before[state] - warp_cost + gains[step, state]
        best_node = np.argmax(before) if is_cyclic else outside
        sources[step, outside], after[outside] = best_node, before[best_node]


@jit_compile
def _trace_back(sources: Integers, last_node: int, path: Integers) -> None:
    """Fill `path` with the nodes that lead to `last_node`, by `sources` (steps, nodes)."""
    node = last_node
    for step in range(len(path) - 1, -1, -1):
        path[step], node = node, sources[step, node]
