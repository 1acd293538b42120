"""The complete analysis of one module: on its stimuli, on real clips, and against a 3D CNN."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass

from kineme.arrays import Array, Integers
from kineme.dynamics.decoding import Decoder, DecoderTrainer
from kineme.dynamics.generalisation import Generalisation, generalisation
from kineme.dynamics.probes import get_probe, reconstruct_task
from kineme.dynamics.real_clips import RealClips
from kineme.dynamics.stepping import make_frame_predictor
from kineme.dynamics.synthetic import (
    DEFAULT_CLIP_COUNT,
    SyntheticAnalysis,
    analyze_synthetic,
    generate_probe_stimuli,
)
from kineme.dynamics.transfer import CNN_MODEL, TransferAnalysis, analyze_transfer
from kineme.errors import make_missing_extra_error
from kineme.modules.module import Module
from kineme.modules.tasks import Task
from kineme.progress import ProgressCallback, ignore_progress
from kineme.simulate.stimuli import SIZE, Stimuli
from kineme.training.initialization import initialize_module

# Names of the two analyzed models. They are keys of the JSON output.
TRAINED_MODEL = "module"
UNTRAINED_MODEL = "untrained"

_CLIPS_PER_MAP_CLIP = 10
"""Each cell of a generalisation map gets one clip per this many clips of the analysis."""


@dataclass(frozen=True)
class Analysis:
    """The result of `analyze`.

    Attributes
    ----------
    task
        The module's pretraining task.
    synthetic
        The results on synthetic stimuli, under `TRAINED_MODEL` and `UNTRAINED_MODEL`.
    generalisation
        The score maps, or None if the stimuli cannot be varied.
    transfer
        The results on real clips, or None without them.
    notes
        What was omitted, and why.
    """

    task: Task
    synthetic: dict[str, SyntheticAnalysis]
    generalisation: Generalisation | None
    transfer: TransferAnalysis | None
    notes: list[str]


def analyze(
    module: Module,
    real: RealClips | None = None,
    *,
    stimuli: Callable[..., Stimuli] | None = None,
    cnn: bool = False,
    clips: int = DEFAULT_CLIP_COUNT,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> Analysis:
    """Run every measure on a module, and on random weights of the same size as a control.

    Parameters
    ----------
    module
        The module.
    real
        Clips from `read_real_clips`, for the transfer measures. None omits those.
    stimuli
        The module's stimulus function. It is required unless the function is a bundled one.
    cnn
        Whether to train 3D CNNs for comparison, which takes minutes and needs PyTorch.
    clips
        Number of new synthetic clips. Each cell of a generalisation map gets a tenth as many.
    seed
        Seed of every random step.
    progress
        Called as each stage advances.
    """
    task = reconstruct_task(module, stimuli)
    probe_stimuli = generate_probe_stimuli(task, clips, seed)
    modules = {TRAINED_MODEL: module, UNTRAINED_MODEL: initialize_module(task, seed)}
    synthetic: dict[str, SyntheticAnalysis] = {}
    progress("probing", 0, len(modules))
    for name, probed_module in modules.items():
        synthetic[name] = analyze_synthetic(probed_module, task, probe_stimuli, seed)
        progress("probing", len(synthetic), len(modules))

    notes = list(real.notes) if real else []
    axes = get_probe(task).axes
    if not axes:
        notes.append(
            "kineme cannot vary these stimuli, so there is no generalisation map, and the steady "
            "clips are only a second draw of them."
        )
    if not accepts_whole_frames(module):
        notes.append(
            "The input of this module is a patch and not a whole frame. It is probed as one tile "
            "that is always active; 3D CNNs and real clips do not apply to it."
        )
        return Analysis(task, synthetic, None, None, notes)
    if cnn and importlib.util.find_spec("torch") is None:
        notes.append(f"The 3D CNN is omitted: {make_missing_extra_error('train', 'training it')}")
        cnn = False
    elif not cnn and (axes or real):
        notes.append("The 3D CNN is omitted. Pass `cnn=True` to train it, which takes minutes.")

    maps = None
    if axes:
        predictors = {TRAINED_MODEL: make_frame_predictor(module)}
        if cnn:
            from kineme.training.baselines import train_frame_cnn

            predictors[CNN_MODEL] = train_frame_cnn(task, seed=seed, progress=progress)
        clips_per_cell = max(1, clips // _CLIPS_PER_MAP_CLIP)
        maps = generalisation(predictors, task.stimuli, *axes, clips=clips_per_cell, seed=seed)
    transfer = None
    if real:
        transfer = analyze_transfer(
            synthetic,
            real,
            probe_stimuli.steady.frames,
            train_cnn=make_cnn_trainer(seed, progress) if cnn else None,
            seed=seed,
            progress=progress,
        )
    return Analysis(task, synthetic, maps, transfer, notes)


def accepts_whole_frames(module: Module) -> bool:
    """Return whether a module's input is a 42x42 frame. That of a tile is a smaller patch.

    Parameters
    ----------
    module
        The module.
    """
    return len(module.input_weights) == SIZE * SIZE


def make_cnn_trainer(seed: int = 0, progress: ProgressCallback = ignore_progress) -> DecoderTrainer:
    """Return a function that trains a small 3D ResNet-10 on clips (clips, time, 42, 42).

    Parameters
    ----------
    seed
        Seed of each training run.
    progress
        Called as each training run advances.
    """
    from kineme.training.baselines import SMALL_RESNET, train_baseline

    def train_cnn(clips: Array, classes: Integers) -> Decoder:
        classify = train_baseline(SMALL_RESNET, list(clips), classes, seed=seed, progress=progress)
        return lambda test_clips: classify(list(test_clips))

    return train_cnn
