"""A data set as the frames and descriptors of the recipe `paper`, with the splits of `evaluate`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from kineme.arrays import Bytes, Floats, Integers
from kineme.io.dataset import Dataset
from kineme.modules.module import Module
from kineme.progress import ProgressCallback, ignore_progress
from kineme.recognition.descriptors import Descriptor, ReadoutCode
from kineme.recognition.evaluation import plan_evaluation
from kineme.recognition.extraction import get_majority_kind
from kineme.recognition.labels import ClassLabel
from kineme.recognition.module_outputs import ModuleOutputs, ModuleRunSpec
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.pose_descriptors import PoseDescriptor
from kineme.recognition.recipes import PAPER
from kineme.recognition.splits import Splits
from kineme.simulate.stimuli import SIZE

_FRAMES_DESCRIPTOR = "frames"


@dataclass(frozen=True)
class RealClips:
    """The usable clips of a data set.

    Attributes
    ----------
    frames
        The binary frames (time, 42, 42) of each clip.
    descriptors
        The features (clips, features) of each descriptor.
    classes
        The distinct classes.
    true_classes
        For each clip, an index (clips) into `classes`.
    splits
        The folds for training and testing.
    notes
        Messages for the user, such as the clips that were skipped.
    """

    frames: list[Bytes]
    descriptors: dict[str, Floats]
    classes: list[ClassLabel]
    true_classes: Integers
    splits: Splits
    notes: list[str]


def read_real_clips(
    data: Dataset,
    test: Dataset | None = None,
    *,
    custom_modules: Mapping[str, Module] | None = None,
    folds: int | None = None,
    locate: str | None = None,
    sensor: tuple[int, int] | None = None,
    skip_bad: bool = False,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> RealClips:
    """Read every clip, compute the paper's descriptors, and plan the splits.

    Parameters
    ----------
    data
        The labeled clips.
    test
        A separate test set. Without it, `data` is cross-validated or uses its official split.
    custom_modules
        Further modules by name. The readouts of each add a descriptor named "own NAME".
    folds
        Use only this many of the first folds, for decoders that are slow to train. None uses all.
    locate
        How to find the subject: "motion", "person", "frame" or "X,Y,W,H". None uses the recipe's.
    sensor
        Width and height in pixels, for event files that state none.
    skip_bad
        Whether to skip unusable clips with a note, instead of raising.
    seed
        Seed of the splits.
    progress
        Called after each clip.
    """
    modules = {f"own {name}": module for name, module in (custom_modules or {}).items()}
    descriptors: dict[str, Descriptor | PoseDescriptor] = {
        name: ReadoutCode(name, tuple(module.readouts)) for name, module in modules.items()
    }
    descriptors |= PAPER.descriptors
    recipe = replace(
        PAPER, descriptors={**descriptors, _FRAMES_DESCRIPTOR: _PackedFrames()}, modules=modules
    )
    pipeline = Pipeline.from_recipe(recipe, get_majority_kind(data.examples), locate, sensor)
    plan = plan_evaluation(data, test, pipeline, seed, skip_bad, progress)
    clip_values = [features.descriptors for features in plan.feature_set.features]
    return RealClips(
        frames=[_unpack_frames(values[_FRAMES_DESCRIPTOR]) for values in clip_values],
        descriptors={
            name: np.stack([values[name] for values in clip_values]) for name in descriptors
        },
        classes=plan.classes,
        true_classes=plan.true_classes,
        splits=_limit_folds(plan.splits, folds),
        notes=plan.feature_set.notes,
    )


class _PackedFrames:
    """A descriptor that returns the frames themselves, as 8 pixels per floating-point value."""

    runs: tuple[ModuleRunSpec, ...] = ()

    def compute_features(self, outputs: ModuleOutputs) -> Floats:
        frames = outputs.get_frames("coarse")
        return np.packbits(frames.reshape(len(frames), -1), axis=1).astype(np.float32)


def _unpack_frames(packed: Floats) -> Bytes:
    pixels = np.unpackbits(packed.astype(np.uint8), axis=1, count=SIZE * SIZE)
    return pixels.reshape(-1, SIZE, SIZE)


def _limit_folds(splits: Splits, max_folds: int | None) -> Splits:
    """Keep the first `max_folds` folds, and say so in the description."""
    if max_folds is None or max_folds >= len(splits.folds):
        return splits
    description = f"the first {max_folds} of {len(splits.folds)} folds, with {splits.description}"
    return replace(splits, folds=splits.folds[:max_folds], description=description)
