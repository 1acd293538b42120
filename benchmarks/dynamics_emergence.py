"""Whether a thin ring emerges without the shaping loss.

    python benchmarks/dynamics_emergence.py SIGNS [VARIANT...] [--seeds N] [--steps N] [--units N]

SIGNS is the data set of that name. Each variant is the direction task with other losses. A cell is
the mean over the training seeds, with their range.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from kineme import read_dataset
from kineme.cli.console import format_table
from kineme.dynamics.corruption import CLEAN
from kineme.dynamics.decoding import svm_robustness, trajectories
from kineme.dynamics.generalisation import generalisation
from kineme.dynamics.manifold import fit_manifold
from kineme.dynamics.probes import get_probe
from kineme.dynamics.real_clips import read_real_clips
from kineme.dynamics.stepping import make_frame_predictor, make_zero_state, step_of
from kineme.dynamics.topology import holes
from kineme.modules.tasks import TASKS
from kineme.training.pretrain import pretrain

SHAPED_TASK = TASKS["direction"]
FREE_TASK = replace(SHAPED_TASK, thinness=0.0, readout_scale=0.05)
ONE_HOT = {"direction": replace(SHAPED_TASK.readouts["direction"], concentration=None)}
VARIANTS = {
    "one-hot": replace(FREE_TASK, readouts=ONE_HOT),
    "one-hot-penalty": replace(FREE_TASK, readouts=ONE_HOT, readout_decay=150, readout_scale=0.01),
    "smooth": FREE_TASK,
    "smooth-decay": replace(FREE_TASK, readout_decay=10, weight_decay=0.1),
    "smooth-penalty": replace(FREE_TASK, readout_decay=150, readout_scale=0.01),
    "shaped": SHAPED_TASK,
}
COLUMNS = ("participation ratio", "% in two components", "loops", "% unseen bars", "% signs")


def measure_module(module, signs):
    """Return the values of `COLUMNS`."""
    stimuli = SHAPED_TASK.stimuli(np.random.default_rng(0), 200, SHAPED_TASK.length)
    manifold = fit_manifold(module.compute_states(stimuli.frames), stimuli.targets)
    predictors = {"module": make_frame_predictor(module)}
    maps = generalisation(predictors, SHAPED_TASK.stimuli, *get_probe(SHAPED_TASK).axes, clips=24)
    features = trajectories(step_of(module), manifold, signs.frames, make_zero_state(module))
    decoding = svm_robustness({CLEAN: features}, signs.true_classes, signs.splits.folds)
    return (
        manifold.participation_ratio,
        100 * manifold.spectrum[:2].sum() / manifold.spectrum.sum(),
        holes(manifold.ridge.points).counts[0],
        100 * maps.maps[0].all_frames[maps.unseen_mask].mean(),
        100 * decoding.trained_on_clean[CLEAN],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("signs", type=Path)
    parser.add_argument("variants", nargs="*", default=list(VARIANTS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--units", type=int, default=256)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    signs, rows = read_real_clips(read_dataset(arguments.signs)), []
    for name in arguments.variants:
        task = replace(VARIANTS[name], steps=arguments.steps, units=arguments.units)
        modules = (pretrain(task, seed=seed) for seed in range(arguments.seeds))
        columns = np.transpose([measure_module(module, signs) for module in modules])
        rows.append([name, *(f"{x.mean():.1f} ({x.min():.1f} to {x.max():.1f})" for x in columns)])
    print(format_table(["", *COLUMNS], rows))


if __name__ == "__main__":
    os.environ["KINEME_CACHE"] = "off"
    main()
