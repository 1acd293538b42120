"""Accuracy of the synergy models: python benchmarks/synergies_accuracy.py DATA

DATA holds reach/ (envelopes.csv, targets.csv) and gait/ (people/, reference_fits.csv).
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from kineme import synergies
from kineme.simulate.reaching import make_grid_targets, make_ring_targets, simulate_reaching
from kineme.synergies.models import PAPER_MODELS

LAYOUTS = {
    "ring of 8": make_ring_targets(8),
    "ring of 12": make_ring_targets(12),
    "3x3 grid": make_grid_targets(),
    "4x4 grid": make_grid_targets(4, 4),
}
NOISE_LEVELS = (0.0, 0.1, 0.3)


def measure_recorded_data(data_directory: Path) -> None:
    emg = synergies.read_envelopes(data_directory / "reach/envelopes.csv")
    targets = synergies.read_targets(data_directory / "reach/targets.csv")
    for model in ("cp", "spatial", "temporal"):
        print(model, *(f"{fit.r2:.4f}" for fit in synergies.sweep(emg, model, max_rank=8)))
    study = synergies.run_study(emg, targets)
    for fit in study.fits:
        print(f"{fit.model}: rank {fit.rank}, R² {fit.r2:.3f}, {fit.parameters} parameters")
    for score in study.zero_shot:
        print(f"{score.method}: {score.r2:.3f}")
    seeds = [synergies.zero_shot(emg, targets, methods=["default"], seed=n)[0].r2 for n in range(5)]
    print(f"default over five seeds: {min(seeds):.3f} to {max(seeds):.3f}")

    reference = pd.read_csv(data_directory / "gait/reference_fits.csv")
    fits = [
        synergies.fit(
            synergies.read_envelopes(data_directory / f"gait/people/{subject}.csv"), "spatial"
        )
        for subject in reference["person"]
    ]
    match_count = np.sum([fit.rank for fit in fits] == reference["rank"])
    min_r2_margin = np.min([fit.r2 for fit in fits] - reference["r2"])
    print(f"gait: {match_count} of {len(fits)} ranks match; min R² margin {min_r2_margin:+.5f}")


def measure_module_recovery() -> None:
    for model in PAPER_MODELS:
        for missing in (0.0, 0.2):
            cosines = []
            for seed in range(10):
                ground_truth = simulate_reaching(seed=seed)
                is_observed = (
                    np.random.default_rng(seed).random(ground_truth.envelopes.shape) >= missing
                )
                fit = synergies.fit(ground_truth.envelopes.where(is_observed), model, 4)
                for fitted, expected in (
                    (fit.spatial, ground_truth.spatial),
                    (fit.temporal, ground_truth.temporal),
                ):
                    if fitted is not None:
                        cosines.extend(synergies.match_modules(expected, fitted)[2])
            print(f"{model}, {missing:.0%} missing: minimum cosine {min(cosines):.4f}")


def simulate_travelling_bursts(positions: np.ndarray, noise: float, seed: int):
    """Bursts that move in time with the target, which no few fixed modules describe."""
    rng = np.random.default_rng(seed)
    ground_truth = simulate_reaching(positions)
    peaks = rng.uniform(0.3, 0.7, (12, 1)) + rng.normal(0, 0.07, (12, 2)) @ positions.T
    heights = np.maximum(0, 0.8 + rng.normal(0, 0.6, (12, 2)) @ positions.T)
    clean = heights[..., None] * np.exp(-(((np.linspace(0, 1, 80) - peaks[..., None]) / 0.12) ** 2))
    values = np.maximum(0, clean + noise * clean.std() * rng.standard_normal(clean.shape))
    return ground_truth.envelopes.copy(data=values), ground_truth.targets


def measure_simulated_zero_shot() -> None:
    print("zero-shot: mean R² of linear interpolation / of the default (minimum margin)")
    for name, positions in LAYOUTS.items():
        cells = []
        for width in (1.5, 0.6, 0.4, 0.3, None):
            scores = []
            for seed, noise in enumerate(NOISE_LEVELS):
                if width is None:
                    emg, targets = simulate_travelling_bursts(positions, noise, seed)
                else:
                    ground_truth = simulate_reaching(
                        positions, tuning_width=width, noise=noise, seed=seed
                    )
                    emg, targets = ground_truth.envelopes, ground_truth.targets
                results = synergies.zero_shot(emg, targets, methods=["baseline/linear", "default"])
                scores.append([score.r2 for score in results])
            linear, default = np.mean(scores, axis=0)
            min_margin = np.diff(scores).min()
            cells.append(
                f"{width or 'travelling'}: {linear:.3f} / {default:.3f} ({min_margin:+.3f})"
            )
        print(name, *cells, sep=" | ", flush=True)


def measure_band_coverage() -> None:
    coverages = []
    for seed in range(10):
        ground_truth = simulate_reaching(seed=seed)
        at = np.random.default_rng(seed).uniform([-1, -0.75], [1, 0.75], (10, 2))
        new = simulate_reaching(at, seed=seed).envelopes.values
        predicted = synergies.predict(ground_truth.envelopes, ground_truth.targets, at)
        coverages.append(np.mean((predicted.lower.values <= new) & (new <= predicted.upper.values)))
    print(f"90% band at new targets holds {min(coverages):.1%} to {max(coverages):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    measure_recorded_data(parser.parse_args().data)
    measure_module_recovery()
    measure_simulated_zero_shot()
    measure_band_coverage()
