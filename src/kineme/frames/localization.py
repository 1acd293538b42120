"""Locators: strategies that compute the subject's box, within which an alignment then crops."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.frames.binning import mask_video
from kineme.frames.motion import NO_PERSON_WARNING, MotionMap
from kineme.io.keypoints import Keypoints, compute_torso_length_px, get_keypoint_indices
from kineme.io.recordings import Box, Recording, RecordingKind, Video
from kineme.parts import part, stored_keys
from kineme.pose.networks import ensure_networks

MIN_TRACKED_FRACTION = 0.5
"""The fraction of the frames in which the body must be tracked to locate and mask the subject."""
_MASK_MARGIN = 0.5
"""Torso lengths. The crown and the fingertips lie up to about 0.4 beyond the nearest keypoint."""

# Empirical settings of `PersonLocator`.
_DETECTION_RATE_HZ = 3.0
_HEAD_HEIGHT, _BODY_MARGIN = 0.3, 0.15
"""How far a person's outline extends above, and beside, their keypoints, in torso lengths."""
_FRAME_BOTTOM_FRACTION = 0.95
"""A detection that extends below this fraction of the frame height is cut off by the frame."""
_FOOT_MARGIN_FRACTION = 0.02
"""The space kept below the feet, as a fraction of the stature."""


class SubjectLocation(NamedTuple):
    """The result of a locator.

    Parameters
    ----------
    box
        The subject's box, in source pixels. It may extend beyond the frame.
    warnings
        Reasons to distrust `box`.
    """

    box: Box
    warnings: tuple[str, ...] = ()


class Locator(Protocol):
    """The interface of a localization strategy."""

    def locate_subject(self, recording: Recording, motion_map: MotionMap) -> SubjectLocation:
        """Compute the subject's box.

        Parameters
        ----------
        recording
            The denoised recording.
        motion_map
            Its motion in the region to search: the whole frame, or the user's box.
        """


@part("whole-region")
@dataclass(frozen=True)
class WholeRegionLocator:
    """Use the whole search region as the subject's box."""

    def locate_subject(self, recording: Recording, motion_map: MotionMap) -> SubjectLocation:
        """Implement `Locator.locate_subject`."""
        return SubjectLocation(motion_map.region)


@part("central-square")
@stored_keys(trim_fraction="tail")
@dataclass(frozen=True)
class CentralSquareLocator:
    """Use the largest central square of the region, extended to cover any motion outside it.

    Parameters
    ----------
    trim_fraction
        The fraction of the motion to ignore on each side.
    """

    trim_fraction: float = 0.02

    def locate_subject(self, recording: Recording, motion_map: MotionMap) -> SubjectLocation:
        """Implement `Locator.locate_subject`."""
        corner, size = np.array(motion_map.region[:2]), np.array(motion_map.region[2:])
        lower, upper = corner + (size - size.min()) / 2, corner + (size + size.min()) / 2
        if motion_box := motion_map.compute_bounding_box(self.trim_fraction):
            lower = np.minimum(lower, motion_box[:2])
            upper = np.maximum(upper, np.add(motion_box[:2], motion_box[2:]))
        return SubjectLocation(Box(*lower.tolist(), *(upper - lower).tolist()))


@part("around-motion")
@stored_keys(trim_fraction="tail", margin_fraction="margin", min_size_fraction="least")
@dataclass(frozen=True)
class MotionLocator:
    """Use a square around the motion, or the whole region if nothing moves.

    Parameters
    ----------
    trim_fraction
        The fraction of the motion to ignore on each side.
    margin_fraction
        The fraction by which the side of the square is then increased.
    min_size_fraction
        The minimum side, as a fraction of the region's short side. It keeps a small movement
        from being magnified.
    """

    trim_fraction: float = 0.02
    margin_fraction: float = 0.2
    min_size_fraction: float = 0.46

    def locate_subject(self, recording: Recording, motion_map: MotionMap) -> SubjectLocation:
        """Implement `Locator.locate_subject`."""
        region = motion_map.region
        motion_box = motion_map.compute_bounding_box(self.trim_fraction)
        if motion_box is None:
            return SubjectLocation(region)
        min_side = self.min_size_fraction * min(region.width, region.height)
        return SubjectLocation(motion_box.to_square(self.margin_fraction, min_side))


@part("around-person")
@stored_keys(
    side_to_stature_ratio="reach", min_score="least_score", stature_to_width_ratio="widths_tall"
)
@dataclass(frozen=True)
class PersonLocator:
    """Use a square around the subject as first seen by the tracker, from their height in video.

    Without a person, `MotionLocator` gives the box, with a warning.

    Parameters
    ----------
    side_to_stature_ratio
        The side of the square over the person's height. The excess leaves room for raised arms.
    min_score
        The minimum mean visibility of the keypoints, from 0 to 1.
    stature_to_width_ratio
        The assumed height over width of a person whose legs are outside the frame.
    """

    side_to_stature_ratio: float = 1.3
    min_score: float = 0.15
    stature_to_width_ratio: float = 3.0

    def locate_subject(self, recording: Recording, motion_map: MotionMap) -> SubjectLocation:
        """Implement `Locator.locate_subject`."""
        assert isinstance(recording, Video)
        keypoints = _get_keypoints(recording, motion_map.region)
        is_seen = keypoints.is_tracked & (keypoints.visibility.mean(axis=1) >= self.min_score)
        if keypoints.image_px is None or not is_seen.any():
            return _locate_without_person(recording, motion_map)
        points_px, world_m = (
            field[is_seen][0] for field in (keypoints.image_px, keypoints.world_m)
        )
        torso_px = compute_torso_length_px(points_px, world_m)
        lower = points_px.min(axis=0) - torso_px * np.array([_BODY_MARGIN, _HEAD_HEIGHT])
        upper = points_px.max(axis=0) + torso_px * np.array([_BODY_MARGIN, 0])
        lower, upper = np.clip([lower, upper], 0, recording.size)
        person_box = Box(*lower.tolist(), *np.maximum(upper - lower, 1).tolist())
        return SubjectLocation(self._expand_to_square(person_box, recording.size[1]))

    def _expand_to_square(self, person_box: Box, frame_height: int) -> Box:
        """Return the square that is centered horizontally on a person and ends at their feet."""
        x, y, width, stature = person_box
        if y + stature > _FRAME_BOTTOM_FRACTION * frame_height:
            stature = max(stature, self.stature_to_width_ratio * width)
        side = self.side_to_stature_ratio * stature
        bottom = y + (1 + _FOOT_MARGIN_FRACTION) * stature
        return Box(x + (width - side) / 2, bottom - side, side, side)


@part("around-body")
@stored_keys(side_to_torso_ratio="side_to_torso_ratio")
@dataclass(frozen=True)
class BodyLocator:
    """Use a square that is centered on the tracked body and scaled by the length of its torso.

    A movement then has the same position and size at any distance from the camera. The square
    grows if the subject leaves it. It uses `Video.keypoints`, or else tracks the video. Without a
    person, `MotionLocator` gives the box, with a warning.

    Parameters
    ----------
    side_to_torso_ratio
        The side of the square in torso lengths. 4.8 spans the feet and the raised hands.
    """

    side_to_torso_ratio: float = 4.8

    def locate_subject(self, recording: Recording, motion_map: MotionMap) -> SubjectLocation:
        """Implement `Locator.locate_subject`."""
        assert isinstance(recording, Video)
        body = _measure_body(_get_keypoints(recording, motion_map.region))
        if body is None:
            return _locate_without_person(recording, motion_map)
        points_px, torso_px = body
        torso_points_px = points_px[:, get_keypoint_indices("shoulder", "hip")]
        centers = np.average(torso_points_px, axis=1, weights=[1, 1, 4, 4])
        center = np.median(centers, axis=0)
        travel_px = float(np.quantile(np.abs(centers - center).max(axis=1), 0.95))
        # The square has room for a torso length of travel, as in a squat.
        side = self.side_to_torso_ratio * torso_px + 2 * max(0.0, travel_px - torso_px)
        left, top = (center - side / 2).tolist()
        return SubjectLocation(Box(left, top, side, side))


def mask_outside_body(video: Video) -> Video:
    """Set to black whatever the subject never comes near, such as other people or a television.

    Parameters
    ----------
    video
        It is returned itself unless its `keypoints` show the subject in most frames. Otherwise
        its frames are overwritten if it is `expendable`.
    """
    if video.keypoints is None or (body := _measure_body(video.keypoints)) is None:
        return video
    import cv2

    points_px, torso_px = body
    scale = video.frames.shape[2] / video.size[0]
    hull = cv2.convexHull(np.rint(scale * points_px.reshape(-1, 2)).astype(np.int32))
    mask = np.zeros(video.frames.shape[1:], np.uint8)
    cv2.fillConvexPoly(mask, hull, (1,))
    thickness = min(round(2 * _MASK_MARGIN * scale * torso_px) + 1, 2 * max(mask.shape))
    cv2.polylines(mask, [hull], True, (1,), thickness)
    return mask_video(video, mask.view(bool))


def _get_keypoints(video: Video, region: Box) -> Keypoints:
    """Return the keypoints that `video` carries, or else track the subject in `region`."""
    if video.keypoints is not None:
        return video.keypoints
    from kineme.pose.video import track_keypoints

    return track_keypoints(video, box=region, rate_hz=_DETECTION_RATE_HZ, hands="none")


def _measure_body(keypoints: Keypoints) -> tuple[Floats, float] | None:
    """Return the tracked frames' positions and median torso length in pixels, if most are."""
    is_tracked = keypoints.is_tracked
    if keypoints.image_px is None or is_tracked.mean() < MIN_TRACKED_FRACTION:
        return None
    points_px = keypoints.image_px[is_tracked]
    torso_px = np.median(compute_torso_length_px(points_px, keypoints.world_m[is_tracked]))
    return points_px, max(float(torso_px), 1.0)


def _locate_without_person(video: Video, motion_map: MotionMap) -> SubjectLocation:
    motion_box = MotionLocator().locate_subject(video, motion_map).box
    return SubjectLocation(motion_box, (NO_PERSON_WARNING,))


def validate_locator(locator: Locator, kind: RecordingKind) -> None:
    """Check that a locator can run, so that it fails once and before any clip is read.

    Parameters
    ----------
    locator
        The locator. If it tracks the body, this downloads the pose networks unless installed.
    kind
        The kind of recording that it will be given.

    Raises
    ------
    InputError
        If such a locator is not given video, or the networks cannot be downloaded.
    """
    if not isinstance(locator, PersonLocator | BodyLocator):
        return
    if kind != RecordingKind.VIDEO:
        raise InputError(
            f"the person detector needs video, but the clips are {kind}", "Use `locate='motion'`."
        )
    ensure_networks()
