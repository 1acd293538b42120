"""Compiled block coordinate descent for time-varying synergies.

Trials have the shape (trial, time, muscle) and modules (module, lag, muscle), so a shifted module
overlaps one contiguous range of a trial. Amplitudes and delays have the shape (trial, module).

The loops keep the residual. One step removes a module from a trial and puts it back at its best
delay and amplitude; another solves for one module with all else fixed. Neither raises the error.
"""

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.runtime.jit import jit_compile
from kineme.synergies.model_protocol import MAX_ITERATIONS

# The constants were chosen on the development data and the simulator.
# A global search tries this many delays per module duration, and then climbs from the best.
_GRID_POINTS_PER_DURATION = 10
# Iterations from one global search of the delays to the next. The others only climb.
_GLOBAL_SEARCH_INTERVAL = 5
# The over-relaxation of a module's update. Any value below 2 lowers the error.
_RELAXATION = 1.5
# Fraction of a module's energy that must lie inside the trial, which bounds its amplitude.
_MIN_VISIBLE_ENERGY = 0.25
# Fraction of a module's energy that centring it may discard.
_NEGLIGIBLE_ENERGY = 0.005
# Iterations in which modules are centred. It can raise the error, so it must end for convergence.
_CENTERING_ITERATIONS = 20
# Passes over the modules of one trial: with a global search when it is rebuilt, in all when it is
# rebuilt, and to solve its amplitudes exactly.
_GLOBAL_PASSES, _REBUILD_PASSES, _EXACT_PASSES = 2, 5, 60


@jit_compile
def initialize_modules(
    values: Floats, lag_count: int, quantiles: Floats
) -> tuple[Floats, Floats, Integers]:
    """Take each module from a random window of the residual that the earlier ones leave.

    Parameters
    ----------
    values
        The trials.
    lag_count
        The samples per module.
    quantiles
        One uniform random number per module. A sample is drawn with a probability proportional to
        the square of its residual energy, as the centre of the window.

    Returns
    -------
    modules, amplitudes, delays
    """
    trial_count, sample_count, muscle_count = values.shape
    modules = np.zeros((len(quantiles), lag_count, muscle_count))
    amplitudes = np.zeros((trial_count, len(quantiles)))
    delays = np.zeros((trial_count, len(quantiles)), dtype=np.int64)
    residual = values.copy()
    rows = residual.reshape(-1, muscle_count)
    cumulative = np.empty(len(rows))
    for k in range(len(quantiles)):
        total = 0.0
        for n in range(len(rows)):
            energy = 0.0
            for m in range(muscle_count):
                energy += max(0.0, rows[n, m]) ** 2
            total += energy**2
            cumulative[n] = total
        index = 0
        while cumulative[index] < quantiles[k] * total:
            index += 1
        source, onset = residual[index // sample_count], index % sample_count - lag_count // 2
        for lag in range(max(0, -onset), min(lag_count, sample_count - onset)):
            taper = np.sin(np.pi * (lag + 0.5) / lag_count)  # Suppresses neighbouring bursts.
            for m in range(muscle_count):
                modules[k, lag, m] = taper * max(0.0, source[onset + lag, m])
        energies = _accumulate_energies(modules[k : k + 1])[0]
        for c in range(trial_count):
            amplitudes[c, k], delays[c, k] = _refit_term(
                residual[c], modules[k], energies, 0.0, 0, True
            )
    return modules, amplitudes, delays


@jit_compile
def run_descent(
    values: Floats,
    is_missing: Array,
    modules: Floats,
    amplitudes: Floats,
    delays: Integers,
    tolerance: float,
    imputation_weight: float,
) -> tuple[float, bool]:
    """Minimize the squared error over all parameters, in place.

    Parameters
    ----------
    values
        The trials, with imputed values at the missing entries.
    is_missing
        True at the entries to estimate, same shape.
    modules, amplitudes, delays
        The parameters.
    tolerance
        The decrease in squared error, in an iteration with a global search, that counts as
        converged.
    imputation_weight
        The weight of an imputed entry in the error, from 0 to 1.

    Returns
    -------
    squared_error, converged
    """
    residual = np.empty_like(values)
    error, is_stalled = np.inf, False
    for iteration in range(MAX_ITERATIONS):
        is_global = is_stalled or iteration % _GLOBAL_SEARCH_INTERVAL == 1
        if is_global and not is_stalled and iteration < _CENTERING_ITERATIONS:
            _center_modules(modules, delays, values.shape[1])
        energies = _accumulate_energies(modules)
        previous_error, error = error, 0.0
        for c in range(len(values)):
            trial = (values[c], is_missing[c], imputation_weight, residual[c])
            trial_error = _fit_trial(trial, modules, energies, amplitudes[c], delays[c], 0, 0, 1)
            if is_global:
                first = (iteration + c) % len(modules)
                trial_error = _rebuild_trial(
                    trial, modules, energies, amplitudes[c], delays[c], trial_error, first, -1
                )
            error += trial_error
        was_stalled, is_stalled = is_stalled, abs(previous_error - error) <= tolerance
        if was_stalled and is_stalled:
            return error, True
        for k in range(len(modules)):
            _update_module(residual, modules[k], amplitudes, delays, k)
    return error, False


@jit_compile
def run_projection(
    values: Floats, is_missing: Array, modules: Floats, imputation_weight: float
) -> tuple[Floats, Integers]:
    """Find the amplitudes and delays of fixed modules, by a deterministic search in each trial.

    The trial is rebuilt from each module in turn, and then each pair of modules is put back.

    Parameters
    ----------
    values, is_missing, modules, imputation_weight
        As in `run_descent`.

    Returns
    -------
    amplitudes, delays
    """
    module_count = len(modules)
    amplitudes = np.zeros((len(values), module_count))
    delays = np.zeros((len(values), module_count), dtype=np.int64)
    energies, residual = _accumulate_energies(modules), np.empty_like(values[0])
    for c in range(len(values)):
        trial = (values[c], is_missing[c], imputation_weight, residual)
        error = np.inf
        for second in range(-1, module_count):
            for first in range(module_count):
                if first != second:
                    error = _rebuild_trial(
                        trial, modules, energies, amplitudes[c], delays[c], error, first, second
                    )
        _fit_trial(trial, modules, energies, amplitudes[c], delays[c], 0, 0, _EXACT_PASSES)
    return amplitudes, delays


@jit_compile
def _rebuild_trial(
    trial: tuple[Floats, Array, float, Floats],
    modules: Floats,
    energies: Floats,
    amplitudes: Floats,
    delays: Integers,
    error: float,
    first: int,
    second: int,
) -> float:
    """Remove two modules (all if `second` is -1) and insert them again, starting with `first`.

    The result is kept if it lowers `error`. Returns the new error.
    """
    new_amplitudes, new_delays = amplitudes.copy(), delays.copy()
    for k in range(len(modules)):
        if second < 0 or k in (first, second):
            new_amplitudes[k] = 0.0
    new_error = _fit_trial(
        trial, modules, energies, new_amplitudes, new_delays, first, _GLOBAL_PASSES, _REBUILD_PASSES
    )
    if new_error < error:
        for k in range(len(modules)):
            amplitudes[k], delays[k] = new_amplitudes[k], new_delays[k]
    return _compute_residual(trial, modules, amplitudes, delays)


@jit_compile
def _fit_trial(
    trial: tuple[Floats, Array, float, Floats],
    modules: Floats,
    energies: Floats,
    amplitudes: Floats,
    delays: Integers,
    first: int,
    global_pass_count: int,
    pass_count: int,
) -> float:
    """Refit each module `pass_count` times, starting with `first`, and return the squared error.

    The first `global_pass_count` passes search all delays. The very first of those only inserts the
    absent modules, which cannot estimate missing entries yet, so it trusts the imputed values.
    """
    values, is_missing, imputation_weight, residual = trial
    error = 0.0
    for index in range(pass_count + 1):
        is_global = index < global_pass_count
        is_insertion = is_global and index == 0
        weighted_trial = (values, is_missing, 1.0 if is_insertion else imputation_weight, residual)
        error = _compute_residual(weighted_trial, modules, amplitudes, delays)
        for step in range(len(modules) if index < pass_count else 0):
            k = (first + step) % len(modules)
            if not is_insertion or amplitudes[k] == 0:
                amplitudes[k], delays[k] = _refit_term(
                    residual, modules[k], energies[k], amplitudes[k], delays[k], is_global
                )
    return error


@jit_compile
def _compute_residual(
    trial: tuple[Floats, Array, float, Floats],
    modules: Floats,
    amplitudes: Floats,
    delays: Integers,
) -> float:
    """Fill the last array of `trial` with the weighted residual, and return the squared error."""
    values, is_missing, imputation_weight, residual = trial
    flat_values, flat_missing, flat_residual = values.ravel(), is_missing.ravel(), residual.ravel()
    for n in range(len(flat_values)):
        flat_residual[n] = flat_values[n]
    for k in range(len(modules)):
        _add_module(residual, modules[k], -amplitudes[k], delays[k])
    error = 0.0
    for n in range(len(flat_values)):
        weighted = flat_residual[n] * (imputation_weight if flat_missing[n] else 1.0)
        error += weighted * flat_residual[n]
        flat_residual[n] = weighted
    return error


@jit_compile
def _refit_term(
    residual: Floats,
    module: Floats,
    energies: Floats,
    amplitude: float,
    delay: int,
    is_global: bool,
) -> tuple[float, int]:
    """Move one module to its best amplitude and delay in a trial, and update `residual`."""
    _add_module(residual, module, amplitude, delay)
    min_delay, max_delay = _get_delay_range(len(module), len(residual))
    stride = max(1, len(module) // _GRID_POINTS_PER_DURATION)
    gain = -1.0
    # Phase 0 scores the current delay and 1 the grid. Phases 2 and 3 climb left and right.
    for phase in range(4):
        step = stride if phase == 1 else 2 * phase - 5
        candidate = delay if phase == 0 else min_delay if phase == 1 else delay + step
        while min_delay <= candidate <= max_delay and (is_global or phase != 1):
            candidate_gain, candidate_amplitude = _score_delay(
                residual, module, energies, candidate
            )
            is_better = candidate_gain > gain
            if is_better:
                gain, amplitude, delay = candidate_gain, candidate_amplitude, candidate
            if phase == 0 or (phase > 1 and not is_better):
                break
            candidate += step
    _add_module(residual, module, -amplitude, delay)
    return amplitude, delay


@jit_compile
def _score_delay(
    residual: Floats, module: Floats, energies: Floats, delay: int
) -> tuple[float, float]:
    """Return the decrease in squared error from adding `module` at `delay`, and its amplitude."""
    energy = energies[min(len(module), len(residual) - delay)] - energies[max(0, -delay)]
    if energy <= _MIN_VISIBLE_ENERGY * energies[-1]:
        return 0.0, 0.0
    window, visible = _get_overlap(residual, module, delay)
    product = 0.0
    for n in range(len(window)):
        product += window[n] * visible[n]
    amplitude = max(0.0, product) / energy
    return amplitude * product, amplitude


@jit_compile
def _add_module(residual: Floats, module: Floats, amplitude: float, delay: int) -> None:
    """Add `amplitude` times `module`, shifted by `delay`, to one trial's `residual`."""
    if amplitude != 0:
        window, visible = _get_overlap(residual, module, delay)
        for n in range(len(window)):
            window[n] += amplitude * visible[n]


@jit_compile
def _get_overlap(trial: Floats, module: Floats, delay: int) -> tuple[Floats, Floats]:
    """Return flat views of the parts of `trial` and of `module` that coincide at `delay`."""
    start, stop = max(0, -delay), min(len(module), len(trial) - delay)
    return trial[start + delay : stop + delay].ravel(), module[start:stop].ravel()


@jit_compile
def _get_delay_range(lag_count: int, sample_count: int) -> tuple[int, int]:
    """Return the lowest and the highest delay: those that keep a module's centre in the trial."""
    return -(lag_count // 2), sample_count - 1 - lag_count // 2


@jit_compile
def _update_module(
    residual: Floats, module: Floats, amplitudes: Floats, delays: Integers, index: int
) -> None:
    """Take a non-negative least-squares step on the module at `index`, and update `residual`."""
    lag_count, muscle_count = module.shape
    step, curvatures = np.zeros_like(module), np.zeros(lag_count)
    for c in range(len(residual)):
        amplitude, delay = amplitudes[c, index], delays[c, index]
        window, visible = _get_overlap(residual[c], step, delay)
        for n in range(len(window)):
            visible[n] += amplitude * window[n]
        for lag in range(max(0, -delay), min(lag_count, residual.shape[1] - delay)):
            curvatures[lag] += amplitude**2
    for lag in range(lag_count):
        for m in range(muscle_count):
            # A lag that no trial contains is not determined by the data, and becomes zero.
            change = _RELAXATION * step[lag, m] / curvatures[lag] if curvatures[lag] else -np.inf
            step[lag, m] = max(-module[lag, m], change)
            module[lag, m] += step[lag, m]
    for c in range(len(residual)):
        _add_module(residual[c], step, -amplitudes[c, index], delays[c, index])


@jit_compile
def _center_modules(modules: Floats, delays: Integers, sample_count: int) -> None:
    """Shift each module to equalize its inactive margins, and its delays the other way.

    Otherwise a module whose burst is cut off at one end would stay so: a local minimum.
    """
    lag_count, muscle_count = modules.shape[1:]
    min_delay, max_delay = _get_delay_range(lag_count, sample_count)
    energies = _accumulate_energies(modules)
    for k in range(len(modules)):
        # The lags at each end that together hold a negligible part of the energy.
        negligible = _NEGLIGIBLE_ENERGY * energies[k, -1]
        leading = trailing = 0
        for size in range(1, lag_count):
            leading += energies[k, size] < negligible
            trailing += energies[k, -1] - energies[k, lag_count - size] < negligible
        shift = int((leading - trailing) / 2)
        source = modules[k].copy()
        for lag in range(lag_count):
            for m in range(muscle_count):
                modules[k, lag, m] = source[lag + shift, m] if 0 <= lag + shift < lag_count else 0.0
        for c in range(len(delays)):
            delays[c, k] = min(max_delay, max(min_delay, delays[c, k] + shift))


@jit_compile
def _accumulate_energies(modules: Floats) -> Floats:
    """Return the sum of squares of each module's first n lags, of shape (module, lag + 1)."""
    energies = np.zeros((len(modules), modules.shape[1] + 1))
    for k in range(len(modules)):
        for lag in range(modules.shape[1]):
            total = energies[k, lag]
            for m in range(modules.shape[2]):
                total += modules[k, lag, m] ** 2
            energies[k, lag + 1] = total
    return energies
