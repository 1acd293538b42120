"""The mixed-matrix and time-varying models beside plain NumPy, and the scaling of `zero_shot`.

    python benchmarks/synergies_models.py [recovery] [speed] [zero-shot]

Warm, on one thread, in CPU time. The NumPy versions follow the published update rules. They run
as many starts as kineme, each until R² gains less than 1e-4 in 10 iterations.
"""

import argparse
import time
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits

from kineme import synergies
from kineme.runtime.parallel import spread
from kineme.simulate.reaching import (
    make_grid_targets,
    simulate_delayed_trials,
    simulate_reaching,
    simulate_signed_trials,
)
from kineme.synergies.metrics import align_modules

STARTS, MAX_ITERATIONS = 10, 5000


def has_converged(r2_history):
    return len(r2_history) > 10 and r2_history[-1] - r2_history[-11] < 1e-4


def fit_mixed_matrix_numpy(values, rank, seed, learning_rate=0.1, penalty=1.0):
    """Projected gradient descent with a penalty on the weights (Scano, Mira and d'Avella 2022)."""
    data = values.reshape(len(values), -1) / values.std()
    rng = np.random.default_rng(seed)
    weights, coefficients = rng.uniform(-1, 1, (len(data), rank)), rng.random((rank, len(data.T)))
    step, total_squares = learning_rate / np.linalg.norm(data), data.var() * data.size
    residual, r2_history = data - weights @ coefficients, []
    while len(r2_history) < MAX_ITERATIONS and not has_converged(r2_history):
        weights += 2 * step * (residual @ coefficients.T - penalty * weights)
        residual = data - weights @ coefficients
        coefficients = np.maximum(0, coefficients + 2 * step * weights.T @ residual)
        residual = data - weights @ coefficients
        r2_history.append(1 - np.vdot(residual, residual) / total_squares)
    return r2_history[-1]


def fit_time_varying_numpy(values, rank, seed):
    """Matching pursuit and multiplicative updates (d'Avella, Saltiel and Bizzi 2003)."""
    muscle_count, trial_count, sample_count = values.shape
    lag_count = sample_count // 2
    rng = np.random.default_rng(seed)
    modules = rng.random((rank, muscle_count, lag_count))
    amplitudes, delays = np.zeros((trial_count, rank)), np.zeros((trial_count, rank), dtype=int)
    # Padding lets half of a module lie outside the trial, as in kineme.
    margin = lag_count // 2
    data = np.pad(values.swapaxes(0, 1), ((0, 0), (0, 0), (margin, margin)))
    r2_history = []
    while len(r2_history) < MAX_ITERATIONS and not has_converged(r2_history):
        modules /= np.linalg.norm(modules, axis=(1, 2), keepdims=True)
        numerator, denominator = np.zeros_like(modules), np.full_like(modules, 1e-12)
        squared_error = 0.0
        for trial, envelopes in enumerate(data):
            residual, shifted = envelopes.copy(), np.zeros((rank, *envelopes.shape))
            remaining = list(range(rank))
            while remaining:
                windows = sliding_window_view(residual, lag_count, axis=1)
                products = np.tensordot(modules[remaining], windows, ((1, 2), (0, 2)))
                row, delay = np.unravel_index(products.argmax(), products.shape)
                module = remaining.pop(row)
                amplitudes[trial, module] = max(1e-6, products[row, delay])
                delays[trial, module] = delay
                shifted[module, :, delay : delay + lag_count] = modules[module]
                residual -= amplitudes[trial, module] * shifted[module]
            shifted[:, :, :margin] = shifted[:, :, margin + sample_count :] = 0
            basis = shifted.reshape(rank, -1)
            gram, target = basis @ basis.T, basis @ envelopes.ravel()
            for _ in range(5):
                amplitudes[trial] *= target / (gram @ amplitudes[trial] + 1e-12)
            estimate = np.tensordot(amplitudes[trial], shifted, 1)
            squared_error += np.sum((envelopes - estimate) ** 2)
            for module, delay in enumerate(delays[trial]):
                window = np.s_[:, delay : delay + lag_count]
                numerator[module] += amplitudes[trial, module] * envelopes[window]
                denominator[module] += amplitudes[trial, module] * estimate[window]
        modules *= numerator / denominator
        r2_history.append(1 - squared_error / (values.var() * values.size))
    return max(r2_history)


def measure_cpu_time(function):
    start_s = time.process_time()
    result = function()
    return time.process_time() - start_s, result


def measure_recovery():
    signed_cosines, delayed_cosines, delay_errors = [], [], []
    for seed in range(20):
        ground_truth = simulate_signed_trials(seed=seed)
        fit = synergies.fit(ground_truth.envelopes, "mixed-matrix", 4)
        signed_cosines.extend(align_modules(ground_truth.modules, fit.spatial.values)[1])
        ground_truth = simulate_delayed_trials(seed=seed)
        fit = synergies.fit(ground_truth.envelopes, "time-varying", 3)
        delayed_cosines.extend(align_modules(ground_truth.modules, fit.spatiotemporal.values)[1])
        # A shift of a module within its window moves all its delays alike, so it is removed.
        errors = fit.delays.values[:, :, None] - ground_truth.delays[:, None]
        delay_errors.extend(np.abs(errors - np.median(errors, axis=0)).max(axis=0).min(axis=0))
    print(f"mixed-matrix: minimum cosine {min(signed_cosines):.4f}")
    print(f"time-varying: minimum cosine {min(delayed_cosines):.4f}")
    print(f"time-varying: largest delay error {max(delay_errors):g} samples")


def measure_speed():
    cases = [
        ("mixed-matrix", fit_mixed_matrix_numpy, simulate_signed_trials()),
        (
            "mixed-matrix",
            fit_mixed_matrix_numpy,
            simulate_signed_trials(modules=6, muscles=16, samples=100, repeats=5),
        ),
        ("time-varying", fit_time_varying_numpy, simulate_delayed_trials()),
        (
            "time-varying",
            fit_time_varying_numpy,
            simulate_delayed_trials(modules=4, muscles=16, samples=100, repeats=5),
        ),
    ]
    for model, fit_numpy, ground_truth in cases:
        emg, rank = ground_truth.envelopes, len(ground_truth.modules)
        run = partial(synergies.fit, emg, model, rank, starts=STARTS)
        kineme_s = min(measure_cpu_time(run)[0] for _ in range(3))
        runs = [measure_cpu_time(partial(fit_numpy, emg.values, rank, n)) for n in range(STARTS)]
        numpy_s, numpy_r2 = sum(seconds for seconds, _ in runs), max(r2 for _, r2 in runs)
        print(
            f"{model}, {emg.shape}, rank {rank}: {numpy_s:.2f} s / {kineme_s:.3f} s = "
            f"{numpy_s / kineme_s:.0f}x; R² {numpy_r2:.4f} in NumPy, {run().r2:.4f} in kineme",
            flush=True,
        )


def measure_zero_shot_scaling():
    seconds = []
    for grid in ((2, 2), (4, 2), (10, 8)):  # The first only warms up.
        ground_truth = simulate_reaching(make_grid_targets(*grid))
        elapsed_s, _ = measure_cpu_time(
            partial(synergies.zero_shot, ground_truth.envelopes, ground_truth.targets)
        )
        seconds.append(elapsed_s)
    print(
        f"80 / 8 targets: {seconds[2]:.1f} s / {seconds[1]:.2f} s = {seconds[2] / seconds[1]:.1f}x"
    )


if __name__ == "__main__":
    parts = {
        "recovery": measure_recovery,
        "speed": measure_speed,
        "zero-shot": measure_zero_shot_scaling,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    with threadpool_limits(1), spread(1):
        for name in parser.parse_args().parts:
            parts[name]()
