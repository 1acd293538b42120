"""Recipes: the choice of alignment, descriptors and adapter that the pipeline runs.

docs/methods.md describes the bundled recipes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.frames.alignment import Alignment, SignedChangeAlignment, TwoScaleAlignment
from kineme.frames.localization import BodyLocator, CentralSquareLocator, Locator, MotionLocator
from kineme.io.recordings import RecordingKind
from kineme.modules.module import Module, shipped
from kineme.parts import part
from kineme.pose.networks import NETWORKS
from kineme.recognition.adapters.base import Adapter, KernelPriors, promote_to_float32
from kineme.recognition.adapters.ridge import KernelRidge
from kineme.recognition.adapters.svm import SvmFusion
from kineme.recognition.descriptors import (
    Descriptor,
    FieldAmount,
    FieldHistogram,
    FieldRhythm,
    Occupancy,
    ReadoutCode,
)
from kineme.recognition.module_outputs import ModuleRunSpec
from kineme.recognition.pose_descriptors import (
    PoseDescriptor,
    PoseEmbedding,
    PoseMoments,
    PoseStatistics,
)
from kineme.recognition.templates import JointRanges, KeyPostures, Template
from kineme.segmentation.templates import MotionTemplate, PoseTemplate

_TYPICAL_DISTANCE_RATIO = 0.5
"""The squared distance between unrelated movements over their squared norm, on development data."""


class DescriptorPrior(NamedTuple):
    """The role of a descriptor in the kernel. The field names are keys of model files.

    Parameters
    ----------
    weight
        Its relative weight before training.
    gate_gamma
        If positive, the gamma with which its distance also attenuates every other kernel.
    """

    weight: float = 1.0
    gate_gamma: float = 0.0


@part("pose-tracking")
@dataclass(frozen=True)
class PoseTracking:
    """How a recipe gets keypoints from video. The field names are keys of model files.

    Parameters
    ----------
    rate_hz, hands
        As in `track_keypoints`.
    network_sha256
        The SHA-256 of each network, by name. A model runs only with the networks of its training.
    """

    rate_hz: float = 10.0
    hands: Literal["none", "raised", "all"] = "raised"
    network_sha256: Mapping[str, str] = field(
        default_factory=lambda: {name: network.sha256 for name, network in NETWORKS.items()}
    )


@dataclass(frozen=True)
class Recipe:
    """The components of a recognizer.

    Parameters
    ----------
    name
        The name in model files and reports.
    locators
        The default way to locate the subject, for each `RecordingKind` or its string value.
    alignment
        Converts a recording to the binary frames that the modules take.
    descriptors
        The feature extractors, by name.
    adapter
        The classifier that learns from the distances between features.
    ablation
        Sets of descriptor names, by title, that an evaluation report adds cumulatively.
    modules
        Modules by name, which add to the bundled ones or replace them.
    priors
        The role of descriptors in the kernel, by name. The others have `DescriptorPrior()`.
    stabilize
        Whether the motion of a hand-held camera is removed from video.
    tracking
        How the subject of a video is tracked. Pose descriptors need it. The modules then see only
        the surroundings of the subject's body.
    templates
        What else a model keeps of each training clip, by name.
    """

    name: str
    locators: Mapping[str, Locator]
    alignment: Alignment
    descriptors: Mapping[str, Descriptor | PoseDescriptor]
    adapter: Adapter
    ablation: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    modules: Mapping[str, Module] = field(default_factory=dict)
    priors: Mapping[str, DescriptorPrior] = field(default_factory=dict)
    stabilize: bool = False
    tracking: PoseTracking | None = None
    templates: Mapping[str, Template] = field(default_factory=dict)

    @property
    def is_automatic(self) -> bool:
        """Whether this is `DEFAULT` or its choice for people, so that training chooses again."""
        return self.tracking is not None and self.name in ("default", "motion+pose")

    @property
    def uses_motion(self) -> bool:
        """Whether any descriptor needs the frames or events themselves."""
        return not all(isinstance(value, PoseDescriptor) for value in self.descriptors.values())

    @property
    def runs(self) -> list[ModuleRunSpec]:
        """The module runs that the descriptors read, possibly with repeats."""
        return [run for descriptor in self.descriptors.values() for run in descriptor.runs]

    def resolve_modules(self) -> dict[str, Module]:
        """Return every module in `runs` by name, from `modules` or else the bundled ones."""
        names = sorted({run.module for run in self.runs})
        return {name: self.modules.get(name) or shipped(name) for name in names}

    def build_kernel_priors(self, features: Mapping[str, Floats]) -> KernelPriors:
        """Return `priors` as arrays, given `features` (clips, features) by descriptor name."""
        weights, gate_gammas = np.array(
            [self.priors.get(name, DescriptorPrior()) for name in features], np.float32
        ).T
        mean_squared_norms = [
            np.square(promote_to_float32(values[:100])).sum(axis=1).mean()
            for values in features.values()
        ]
        typical_distances = _TYPICAL_DISTANCE_RATIO * np.array(mean_squared_norms, np.float32)
        return KernelPriors(weights, gate_gammas, typical_distances)


PAPER = Recipe(
    name="paper",
    locators={RecordingKind.EVENTS: CentralSquareLocator(), RecordingKind.VIDEO: MotionLocator()},
    alignment=TwoScaleAlignment(),
    descriptors={
        "SP": Occupancy("coarse", normalize=True),
        "Z+": ReadoutCode("direction", ("direction",), bins=10, bin_by_motion=True),
        "Z-": ReadoutCode("direction", ("direction",), reverse=True, bins=10, bin_by_motion=True),
        "V+": ReadoutCode("velocity", ("speed", "direction"), bins=10, bin_by_motion=True),
        "V-": ReadoutCode(
            "velocity", ("speed", "direction"), reverse=True, bins=10, bin_by_motion=True
        ),
        "SA": ReadoutCode("salience", ("x", "y"), bins=10, bin_by_motion=True),
        "SF": Occupancy("focus", normalize=True),
        "ZF+": ReadoutCode("direction", ("direction",), "focus", bins=10, bin_by_motion=True),
        "ZF-": ReadoutCode(
            "direction", ("direction",), "focus", reverse=True, bins=10, bin_by_motion=True
        ),
        "VF+": ReadoutCode(
            "velocity", ("speed", "direction"), "focus", bins=10, bin_by_motion=True
        ),
        "VF-": ReadoutCode(
            "velocity", ("speed", "direction"), "focus", reverse=True, bins=10, bin_by_motion=True
        ),
    },
    adapter=SvmFusion(),
    ablation={
        "spatial": ("SP",),
        "+ direction": ("Z+", "Z-"),
        "+ velocity": ("V+", "V-"),
        "+ salience and fine detail": ("SA", "SF", "ZF+", "ZF-", "VF+", "VF-"),
    },
    templates={"flow": MotionTemplate()},
)
"""The system of the paper, with its names for the descriptors."""

MOTION = Recipe(
    name="motion",
    locators=dict.fromkeys(
        (RecordingKind.EVENTS, RecordingKind.VIDEO),
        MotionLocator(trim_fraction=0.01, margin_fraction=0.3, min_size_fraction=0.4),
    ),
    alignment=SignedChangeAlignment(removes_hot_pixels=True),
    descriptors={
        "timing": FieldHistogram(motion_time_weight=0),
        "velocity": FieldHistogram(
            "velocity",
            phase_count=4,
            weight_by_speed=True,
            normalize_cells=True,
            mirror_invariant=True,
        ),
        "acceleration": FieldHistogram(
            "acceleration",
            grid_size=2,
            motion_time_weight=0.5,
            weight_by_speed=True,
            mirror_invariant=True,
        ),
        "limb turning": FieldHistogram(
            "turning", grid_size=4, phase_count=3, weight_by_speed=True, normalize_cells=True
        ),
        "fine turning": FieldHistogram(
            "turning",
            "subject",
            grid_size=12,
            phase_count=2,
            motion_time_weight=0.3,
            mirror_invariant=True,
        ),
        "limbs": FieldHistogram(
            "limb", grid_size=4, phase_count=1, weight_by_speed=True, mirror_invariant=True
        ),
        "hand": FieldHistogram("state", "track", grid_size=3, phase_count=4, weight_by_speed=True),
        "edges": FieldHistogram(
            "edge",
            grid_size=6,
            phase_count=4,
            weight_by_speed=True,
            normalize_cells=True,
            mirror_invariant=True,
        ),
        "outline": FieldHistogram(
            "edge",
            grid_size=8,
            phase_count=2,
            motion_time_weight=0.5,
            weight_by_speed=True,
            normalize_cells=True,
            normalize_frames=True,
        ),
        "pose": FieldHistogram("departure", grid_size=8, phase_count=5, motion_time_weight=0.3),
        "rhythm": FieldRhythm(),
        "amount": FieldAmount(),
    },
    adapter=KernelRidge(),
    ablation={
        "direction": ("timing", "velocity", "acceleration"),
        "+ turning": ("limb turning", "fine turning"),
        "+ shape": ("limbs", "hand", "edges", "outline"),
        "+ pose, rhythm and amount": ("pose", "rhythm", "amount"),
    },
    stabilize=True,
    templates={"flow": MotionTemplate()},
)
"""Histograms of a tiled motion field. Its settings were chosen on the development data."""

_ARM_DESCRIPTORS = {
    "hand path": PoseEmbedding({"hand": 2, "hand.heading": 1.7}, "raised", phase_count=3),
    "hand turning": PoseEmbedding(
        {"hand": 1.25, "hand.heading": 1.25, "hand.heading.later": 1.25}, "held"
    ),
    "forearm turning": PoseEmbedding(
        {"forearm": 1.1, "forearm.heading": 1, "forearm.heading.later": 1}, "held"
    ),
    "arm rhythm": PoseMoments(
        {"hand.detrended": 1, "hand.detrended.later": 1}
        | {"forearm.detrended": 0.5, "forearm.detrended.later": 0.5},
        "held",
        power=0.3,
    ),
    "arm coordination": PoseMoments(
        {"upper_arm.detrended": 1, "forearm.detrended": 1, "palm.detrended": 1}, "held", power=0.3
    ),
    "hand oscillation": PoseEmbedding({"hand.phase": 1.4, "hand.heading": 1.4}, "held"),
    "side": PoseEmbedding({"hand.unmirrored": 2.5}, "raised"),
    "direction by side": PoseEmbedding(
        {"image_forearm.unmirrored": 3, "hand.heading.unmirrored": 1}, "raised"
    ),
    "both hands": PoseEmbedding({"hand": 2, "hand.opposite": 2}, "held"),
}
_HAND_DESCRIPTORS = {
    "fingertips": PoseEmbedding({"fingertips": 0.67}, "held_hand"),
    "finger extension": PoseEmbedding({"finger_extension": 2.8}, "held_hand"),
    "palm turning": PoseEmbedding(
        {"hand_normal": 1.1, "middle_finger.heading": 0.9, "hand.heading": 1.1}, "held_hand"
    ),
    "palm oscillation": PoseEmbedding(
        dict.fromkeys(("middle_finger", "hand_normal", "hand.phase"), 1.1), "held_hand"
    ),
    "hand shape": PoseEmbedding(
        dict.fromkeys(("hand_axis", "hand_normal", "thumb", "index_finger"), 0.8)
        | {"finger_extension": 1, "hand": 1.25},
        "held_hand",
    ),
    "hand sequence": PoseEmbedding(
        dict.fromkeys(
            ("hand_axis", "hand_normal", "finger_extension", "hand.heading", "hand"), 0.9
        ),
        "raised_hand",
        phase_count=3,
    ),
    "finger movement": PoseMoments(
        {"middle_finger.detrended": 1, "hand_axis.detrended": 1, "hand.detrended": 3},
        "held_hand",
        power=0.3,
    ),
}
_BODY_DESCRIPTORS = {
    "posture": PoseStatistics({"elevations.smoothed": 1, "joint_angles.smoothed": 0.7}, "visible"),
    "joint coordination": PoseMoments(
        {"elevations.smoothed.centered": 1, "joint_angles.smoothed.centered": 1}, "visible"
    ),
    "moving joints": PoseMoments(
        {"elevations.smoothed.centered": 1, "joint_angles.smoothed.centered": 1},
        "visible",
        power=1,
        normalize=True,
    ),
    "bone directions": PoseEmbedding({"bones": 0.77}, "visible"),
    "range of motion": PoseStatistics(
        {"elevations.smoothed": 1, "joint_angles.smoothed": 1}, "visible", mean_scale=0
    ),
    "joint sequence": PoseEmbedding(
        {"elevations.smoothed.centered": 1.5, "joint_angles.smoothed.centered": 1.5},
        "visible",
        phase_count=3,
    ),
    "joint ranges by side": PoseStatistics(
        {"joint_angles.smoothed": 1}, "visible", mean_scale=0, keep_sides=True
    ),
}

POSE = Recipe(
    name="pose",
    locators=dict.fromkeys((RecordingKind.VIDEO, RecordingKind.KEYPOINTS), BodyLocator()),
    alignment=MOTION.alignment,
    descriptors={**_BODY_DESCRIPTORS, **_ARM_DESCRIPTORS, **_HAND_DESCRIPTORS},
    adapter=KernelRidge(gamma_scale=1.0),
    ablation={
        "body": tuple(_BODY_DESCRIPTORS),
        "+ arms": tuple(_ARM_DESCRIPTORS),
        "+ hands": tuple(_HAND_DESCRIPTORS),
    },
    priors={
        "posture": DescriptorPrior(gate_gamma=0.2),
        "moving joints": DescriptorPrior(2, gate_gamma=0.4),
        **dict.fromkeys(_HAND_DESCRIPTORS, DescriptorPrior(1.4)),
    },
    tracking=PoseTracking(),
    templates={"skeleton": KeyPostures(), "joint ranges": JointRanges(), "path": PoseTemplate()},
)
"""Descriptors of the body and hand keypoints. Its settings were chosen on the development data."""

MOTION_AND_POSE = replace(
    POSE,
    name="motion+pose",
    locators={RecordingKind.VIDEO: BodyLocator()},
    descriptors={**POSE.descriptors, **MOTION.descriptors},
    ablation={**POSE.ablation, "+ motion": tuple(MOTION.descriptors)},
    priors={**POSE.priors, **dict.fromkeys(MOTION.descriptors, DescriptorPrior(0.9))},
    stabilize=True,
)
"""Both sets of descriptors, with the modules' input aligned to the tracked body."""

DEFAULT = replace(MOTION_AND_POSE, name="default")
"""Becomes `MOTION_AND_POSE`, `MOTION` or `POSE` when it is trained, in `build_pipeline`."""

RECIPES = {recipe.name: recipe for recipe in (DEFAULT, MOTION, POSE, PAPER)}


def resolve_recipe(recipe: str | Recipe) -> Recipe:
    """Return the bundled recipe that `recipe` names, or `recipe` itself if it is a `Recipe`.

    Raises
    ------
    InputError
        If no bundled recipe has that name.
    """
    if isinstance(recipe, Recipe):
        return recipe
    if recipe not in RECIPES:
        raise InputError(f"there is no recipe {recipe!r}", f"Use one of {', '.join(RECIPES)}.")
    return RECIPES[recipe]
