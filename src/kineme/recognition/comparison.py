"""The comparison of a clip with one training clip, by joint and by body part."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kineme.arrays import Floats
from kineme.recognition.model import Model
from kineme.recognition.pipeline import ClipFeatures
from kineme.recognition.pose_descriptors import PoseDescriptor
from kineme.recognition.templates import JOINT_NAMES

MIN_DIFFERENCE_DEG = 20.0
"""About twice the error of the network's joint angles, so that noise is not reported."""

_MAX_RELATIVE_DISTANCE = 0.6
"""A body part differs beyond this fraction of the mean distance between the training clips."""
_ANGLE_NAMES = dict(zip(JOINT_NAMES, ("flexion", "elevation", "flexion", "flexion"), strict=True))
_PART_BY_WEIGHTING = {
    "visible": "the posture and movement of the whole body",
    "raised": "the path of the arms",
    "held": "the path of the arms",
    "raised_hand": "the shape and turning of the hands",
    "held_hand": "the shape and turning of the hands",
}


class JointComparison(NamedTuple):
    """The range of one angle in two clips.

    Parameters
    ----------
    side
        "left", "right", or "" for the trunk.
    joint
        One of `JOINT_NAMES`, or "trunk".
    clip_deg, reference_deg
        The (minimum, maximum) in the clip and in the training clip, or None if it was hidden.
    """

    side: str
    joint: str
    clip_deg: tuple[float, float] | None
    reference_deg: tuple[float, float] | None

    @property
    def name(self) -> str:
        """The angle's name, such as "left knee flexion"."""
        return f"{self.side} {self.joint} {_ANGLE_NAMES.get(self.joint, 'inclination')}".strip()

    @property
    def differs(self) -> bool:
        """Whether either end of the range differs by `MIN_DIFFERENCE_DEG` or more."""
        if self.clip_deg is None or self.reference_deg is None:
            return False
        differences_deg = np.abs(np.subtract(self.clip_deg, self.reference_deg))
        return bool(differences_deg.max() >= MIN_DIFFERENCE_DEG)


@dataclass(frozen=True)
class BodyComparison:
    """How the body moves in a clip and in a training clip.

    Parameters
    ----------
    postures
        The `KeyPostures` of the clip, then of the training clip, shape (2, 4, side, bone, 3).
    joints
        Each joint's range of motion.
    differing_parts, similar_parts
        The aspects of the movement that the pose descriptors find different, and alike.
    """

    postures: Floats
    joints: list[JointComparison]
    differing_parts: list[str]
    similar_parts: list[str]


def compare_bodies(
    model: Model, features: ClipFeatures, record_index: int
) -> BodyComparison | None:
    """Compare a clip with a training clip. Return None without a tracked person in the clip.

    Parameters
    ----------
    model
        The trained model.
    features
        The features of the clip.
    record_index
        The index of the training clip in the model's training set.
    """
    templates = model.training_set.templates
    if not features.tracked_fraction or not {"skeleton", "joint ranges"} <= templates.keys():
        return None
    ranges_deg = np.array(
        [features.templates["joint ranges"], templates["joint ranges"][record_index]], float
    )

    def compare_joint(side: str, joint: str, joint_index: int) -> JointComparison:
        clip_deg, reference_deg = (
            None if np.isnan(minimum) else (minimum, maximum)
            for minimum, maximum in ranges_deg[:, int(side == "right"), joint_index].tolist()
        )
        return JointComparison(side, joint, clip_deg, reference_deg)

    joints = [compare_joint("", "trunk", len(JOINT_NAMES))] + [
        compare_joint(side, joint, JOINT_NAMES.index(joint))
        for joint in ("shoulder", "elbow", "hip", "knee")
        for side in ("left", "right")
    ]
    distance_by_part = _compute_part_distances(model, features, record_index)
    differing_parts = [
        part for part, distance in distance_by_part.items() if distance > _MAX_RELATIVE_DISTANCE
    ]
    return BodyComparison(
        np.array([features.templates["skeleton"], templates["skeleton"][record_index]], float),
        joints,
        differing_parts,
        [part for part in distance_by_part if part not in differing_parts],
    )


def _compute_part_distances(
    model: Model, features: ClipFeatures, record_index: int
) -> dict[str, float]:
    """Return the median distance of each body part's descriptors, in units of their kernels."""
    distances: dict[str, list[float]] = {}
    descriptors = model.pipeline.recipe.descriptors.items()
    for (name, descriptor), gamma in zip(descriptors, model.adapter_state["gammas"], strict=True):
        if isinstance(descriptor, PoseDescriptor) and descriptor.weighting in _PART_BY_WEIGHTING:
            values = features.descriptors[name].astype(float)
            reference = model.training_set.descriptors[name][record_index]
            if values.any() or reference.any():  # Hands that are never raised are not estimated.
                part = _PART_BY_WEIGHTING[descriptor.weighting]
                distances.setdefault(part, []).append(gamma * np.square(values - reference).sum())
    return {part: float(np.median(values)) for part, values in distances.items()}
