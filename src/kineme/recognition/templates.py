"""Templates: arrays that a model keeps of each training clip, but does not classify with.

The two bundled ones let an explanation draw and compare a training clip. They hold directions and
angles only, so neither a body's proportions nor its position.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kineme.arrays import Floats
from kineme.io.keypoints import MIN_VISIBILITY, Keypoints, get_keypoint_indices
from kineme.io.recordings import AnyRecording, Box, Video
from kineme.parts import part
from kineme.recognition.pose_signals import BONE_ENDPOINTS, PoseSignals

JOINT_NAMES = ("elbow", "shoulder", "hip", "knee")
"""The order of the angles in `JointRanges`."""

_DISTAL_KEYPOINTS = ("wrist", "elbow", "knee", "ankle")
"""For each of `JOINT_NAMES`, the keypoint that must be visible for its angle to be reported."""


class Template(Protocol):
    """A summary of a clip. To be saved in a model, it must be registered with `parts.part`."""

    def compute_template(self, recording: AnyRecording, crop_box: Box | None) -> Floats:
        """Return an array of the same shape for any clip. It is stored as float16.

        Parameters
        ----------
        recording
            The stabilized and denoised clip. A video has `keypoints` if the recipe tracks them.
        crop_box
            The subject's box, or None if the recipe runs no modules.
        """

    def mirror_template(self, values: Floats) -> Floats:
        """Return the template of the mirror image of the clip whose template is `values`."""


@part("key-postures")
@dataclass(frozen=True)
class KeyPostures:
    """Unit bone directions at the start, halfway to the furthest posture, there, and at the end.

    The shape is (4, side, bone, 3), with the left side first. The bones are those of
    `BONE_ENDPOINTS`, and then the line from the center of the shoulders to that side's.
    """

    def compute_template(self, recording: AnyRecording, crop_box: Box | None) -> Floats:
        """Implement `Template.compute_template`."""
        signals = PoseSignals(_get_keypoints(recording))
        names = [f"{bone}.unmirrored.smoothed" for bone in (*BONE_ENDPOINTS, "clavicle")]
        bones = np.stack([signals[name] for name in names], axis=2)
        distances = np.linalg.norm((bones - bones[0]).reshape(len(bones), -1), axis=1)
        halfway_index = np.argmax(distances >= distances.max() / 2)
        return np.asarray(bones[np.array([0, halfway_index, distances.argmax(), -1])])

    def mirror_template(self, values: Floats) -> Floats:
        """Implement `Template.mirror_template`."""
        return np.asarray(values[:, ::-1] * [-1, 1, 1])


@part("joint-ranges")
@dataclass(frozen=True)
class JointRanges:
    """The minimum and the maximum of each joint angle in degrees, NaN if it is mostly hidden.

    The shape is (side, angle, 2), with the left side first. The angles are those of `JOINT_NAMES`,
    and then the trunk's inclination from the vertical.
    """

    def compute_template(self, recording: AnyRecording, crop_box: Box | None) -> Floats:
        """Implement `Template.compute_template`."""
        signals = PoseSignals(_get_keypoints(recording))
        trunk_elevation = signals["elevations.smoothed"][..., :1].mean(axis=1, keepdims=True)
        inclination = np.pi / 2 - trunk_elevation.repeat(2, axis=1)
        angles = np.concatenate([signals["joint_angles.smoothed"], inclination], axis=-1)
        ranges_deg = np.degrees(np.stack([angles.min(axis=0), angles.max(axis=0)], axis=-1))
        indices = np.reshape(get_keypoint_indices(*_DISTAL_KEYPOINTS, "hip"), (-1, 2)).T
        is_seen = signals.visibility.mean(axis=0)[indices] >= MIN_VISIBILITY
        return np.where(is_seen[..., None], ranges_deg, np.nan)

    def mirror_template(self, values: Floats) -> Floats:
        """Implement `Template.mirror_template`."""
        return values[::-1]


def _get_keypoints(recording: AnyRecording) -> Keypoints:
    keypoints = recording.keypoints if isinstance(recording, Video) else recording
    assert isinstance(keypoints, Keypoints)
    return keypoints
