"""One skeleton for a whole recording, from keypoints that were estimated frame by frame."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.io.keypoints import MIN_VISIBILITY, Keypoints, get_keypoint_indices
from kineme.pose.fit_terms import FITTED_KEYPOINTS, POINTS, Observations, build_terms
from kineme.pose.least_squares import solve_trajectories
from kineme.progress import ProgressCallback, ignore_progress
from kineme.runtime.blas import limit_blas_threads

_MIN_FRAME_COUNT = 3
_FOCAL_LENGTH_RATIO = 0.75
"""The focal length over the image's longer side: that of a phone's main camera, 27 mm in 36."""
_LENGTH_PRIOR_SD = 0.08
"""The relative error of the network's bone lengths: about their variation over a recording."""
_INDEPENDENT_FRAME_COUNT = 4
"""The network's errors persist, so a recording weighs as this many frames against that prior."""
_CHUNK_FRAME_COUNT, _OVERLAP_FRAME_COUNT, _EXCERPT_COUNT = 480, 30, 12
"""Frames are fitted in chunks, with the bone lengths from one chunk's worth of excerpts."""
_MAX_RIGID_DEVIATION = 0.005
"""Limbs whose lengths vary by less are already one skeleton. The network's vary by 2 to 9%."""
_LOW_PASS_HZ = 6.0
"""The conventional cut-off for marker trajectories."""
_HAND_SMOOTHING_S, _VISIBILITY_SMOOTHING_S = 0.07, 0.2
_MIN_HAND_SUPPORT = 0.55
"""A hand must be seen in this fraction of the smoothing window, which a lone frame is not."""
_MIN_MOMENTARY_VISIBILITY = 0.2
"""A keypoint that is seen before and after still counts as seen while it dips to this value."""
_MIN_STANDING_STRAIGHTNESS = 0.94
"""Distance over path length from ankles to shoulders, when knees and hips bend by about 40°."""
_MAX_CAMERA_PITCH_DEG, _MAX_STANDING_ROLL_DEG = 40.0, 12.0
"""A straight body that is tilted further than this in the camera's axes is lying or leaning."""

_SHOULDERS, _WRISTS = get_keypoint_indices("shoulder"), get_keypoint_indices("wrist")
_HEAD = list(range(_SHOULDERS[0]))
_HAND_LANDMARKS = {"index": 5, "pinky": 17, "thumb": 3}
"""The points of the hand network that replace the body network's rough ones."""


@dataclass(frozen=True, eq=False)
class SkeletonFit:
    """The result of `fit_skeleton`.

    Parameters
    ----------
    keypoints
        The fitted keypoints, with y along gravity. From video, the floor is at y = 0, and a hand's
        keypoints are NaN unless the hand network saw it.
    is_vertical_assumed
        Whether the camera was taken to be level, because the subject never stood upright in view.
    """

    keypoints: Keypoints
    is_vertical_assumed: bool = False


def fit_skeleton(keypoints: Keypoints, progress: ProgressCallback = ignore_progress) -> SkeletonFit:
    """Fit constant bone lengths, joint limits, smoothness and foot contact to a recording.

    Parameters
    ----------
    keypoints
        From `track_keypoints` or `read_trc`. Without image positions there is nothing to correct
        depth with, and they are only low-pass filtered.
    progress
        Called with the frames done.

    Raises
    ------
    InputError
        If the subject is seen in fewer than three frames.
    """
    is_tracked = keypoints.is_tracked
    if keypoints.image_px is not None:
        is_tracked = is_tracked & np.isfinite(keypoints.world_m[:, FITTED_KEYPOINTS]).all(
            axis=(1, 2)
        )
    if is_tracked.sum() < _MIN_FRAME_COUNT:
        raise InputError(
            f"shows a person in {is_tracked.sum()} of {len(is_tracked)} frames, and at least"
            f" {_MIN_FRAME_COUNT} are needed",
            "Record the whole body in good light, or mark the person with `box=`.",
        )
    is_rigid = _is_rigid(keypoints.world_m)
    if keypoints.image_px is None:
        return SkeletonFit(keypoints if is_rigid else _filter_markers(keypoints))
    tracked = keypoints.select_frames(is_tracked)
    if not is_rigid:
        with limit_blas_threads():
            tracked = _fit_to_images(tracked, progress)
    pitch_rad = _estimate_camera_pitch(tracked)
    upright_m = tracked.world_m @ Rotation.from_rotvec([pitch_rad or 0, 0, 0]).as_matrix().T
    x_m, _, z_m = np.median(upright_m[:, get_keypoint_indices("hip")], axis=(0, 1))
    floor_m = np.median(upright_m[:, FITTED_KEYPOINTS, 1].max(axis=1))
    world_m = np.full(keypoints.world_m.shape, np.nan)
    visibility = np.zeros(keypoints.visibility.shape)
    world_m[is_tracked], visibility[is_tracked] = (
        upright_m - [x_m, floor_m, z_m],
        tracked.visibility,
    )
    fitted = Keypoints(keypoints.times_s, world_m, visibility, keypoints.image_px, keypoints.size)
    return SkeletonFit(fitted, is_vertical_assumed=pitch_rad is None)


def _is_rigid(world_m: Floats) -> bool:
    """Return whether every limb segment keeps one length."""
    deviations = []
    for ends in (("shoulder", "elbow"), ("elbow", "wrist"), ("hip", "knee"), ("knee", "ankle")):
        proximal_m, distal_m = (world_m[:, get_keypoint_indices(name)] for name in ends)
        for lengths_m in np.linalg.norm(distal_m - proximal_m, axis=2).T:
            if (is_present := lengths_m > 0).any():
                deviations.append(lengths_m[is_present].std() / lengths_m[is_present].mean())
    return max(deviations, default=0) < _MAX_RIGID_DEVIATION


def _filter_markers(keypoints: Keypoints) -> Keypoints:
    """Low-pass filter the positions without delay. A missing position stays missing."""
    from scipy.signal import butter, sosfiltfilt  # Slow to import, and not needed for video.

    times_s, world_m = keypoints.times_s, keypoints.world_m.astype(float)
    rate_hz = 1 / float(np.median(np.diff(times_s)))
    if rate_hz < 3 * _LOW_PASS_HZ:
        return keypoints
    sections = butter(4, _LOW_PASS_HZ, fs=rate_hz, output="sos")
    padding = min(len(times_s) - 1, round(rate_hz / 2))
    for keypoint_index, axis in np.ndindex(world_m.shape[1:]):
        values_m = world_m[:, keypoint_index, axis]
        if (is_present := np.isfinite(values_m)).any():
            filled_m = np.interp(times_s, times_s[is_present], values_m[is_present])
            values_m[is_present] = sosfiltfilt(sections, filled_m, padlen=padding)[is_present]
    return replace(keypoints, world_m=world_m)


def _fit_to_images(keypoints: Keypoints, progress: ProgressCallback) -> Keypoints:
    """Fit frames that all show the subject. The result is in the axes of the camera."""
    assert keypoints.image_px is not None
    assert keypoints.size is not None
    centered_px = keypoints.image_px[:, FITTED_KEYPOINTS] - np.divide(keypoints.size, 2)
    rays = centered_px / (_FOCAL_LENGTH_RATIO * max(keypoints.size))
    # The network sees a crop, so its depth axis is the line of sight to the hips.
    hip_rays = np.column_stack([rays[:, POINTS["hip"]].mean(axis=1), np.ones(len(rays))])
    hip_rays /= np.linalg.norm(hip_rays, axis=1, keepdims=True)
    to_camera = Rotation.from_rotvec(np.cross([0, 0, 1], hip_rays)).as_matrix().swapaxes(1, 2)
    world_m = keypoints.world_m @ to_camera
    visibility = keypoints.visibility.astype(float)
    network_m = _position_body(world_m[:, FITTED_KEYPOINTS], rays, visibility[:, FITTED_KEYPOINTS])
    observations = Observations.from_rays(
        keypoints.times_s, rays, network_m, visibility[:, FITTED_KEYPOINTS]
    )
    head_offsets_m = world_m[:, _HEAD] - world_m[:, _SHOULDERS].mean(axis=1, keepdims=True)
    world_m[:, FITTED_KEYPOINTS] = _solve_in_chunks(observations, progress)
    world_m[:, _HEAD] = world_m[:, _SHOULDERS].mean(axis=1, keepdims=True) + head_offsets_m

    interval_s = float(np.median(np.diff(keypoints.times_s)))
    sustained = gaussian_filter1d(visibility, _VISIBILITY_SMOOTHING_S / interval_s, axis=0)
    visibility = np.maximum(visibility, sustained * (visibility >= _MIN_MOMENTARY_VISIBILITY))
    for name, landmark_index in _HAND_LANDMARKS.items():
        offsets_m = _smooth_hand_offsets(keypoints, landmark_index, interval_s)
        indices = get_keypoint_indices(name)
        world_m[:, indices] = world_m[:, _WRISTS] + offsets_m @ to_camera
        visibility[:, indices] = visibility[:, _WRISTS] * np.isfinite(offsets_m[..., 0])
    return replace(keypoints, world_m=world_m, visibility=visibility)


def _position_body(body_m: Floats, rays: Floats, visibility: Floats) -> Floats:
    """Translate `body_m` (time, point, 3) in each frame so that it best projects onto `rays`."""
    coefficients = np.eye(3)[:2] - rays[..., None] * [0, 0, 1]
    targets = rays * body_m[..., 2:] - body_m[..., :2]
    weighted = coefficients * (visibility + 0.05)[..., None, None]
    normal_matrices = np.einsum("tpai,tpaj->tij", weighted, coefficients) + 1e-9 * np.eye(3)
    offsets_m = np.linalg.solve(
        normal_matrices, np.einsum("tpai,tpa->ti", weighted, targets)[..., None]
    )[..., 0]
    # A wrong estimate can put the body behind the camera.
    offsets_m[:, 2] = np.maximum(offsets_m[:, 2], 0.2 - body_m[..., 2].min(axis=1))
    return np.asarray(body_m + offsets_m[:, None])


def _solve_in_chunks(observations: Observations, progress: ProgressCallback) -> Floats:
    """Return the fitted points (time, point, 3), in memory that does not grow with the frames."""
    frame_count = len(observations.times_s)
    excerpt_length = min(frame_count, _CHUNK_FRAME_COUNT // _EXCERPT_COUNT)
    starts = np.linspace(0, frame_count - excerpt_length, _EXCERPT_COUNT).round().astype(int)
    sample = observations.select_frames(np.unique(starts[:, None] + np.arange(excerpt_length)))
    lengths_m = observations.estimate_bone_lengths()
    prior_sd_m = _LENGTH_PRIOR_SD * lengths_m * (_INDEPENDENT_FRAME_COUNT / len(sample.rays)) ** 0.5
    progress("fitting", 0, frame_count)
    points_m, lengths_m = solve_trajectories(
        partial(build_terms, sample), sample.network_m, lengths_m, prior_sd_m
    )
    if len(points_m) < frame_count:
        points_m = np.empty_like(observations.network_m)
        for start in range(0, frame_count, _CHUNK_FRAME_COUNT):
            progress("fitting", start, frame_count)
            padded_start, stop = max(0, start - _OVERLAP_FRAME_COUNT), start + _CHUNK_FRAME_COUNT
            chunk = observations.select_frames(slice(padded_start, stop + _OVERLAP_FRAME_COUNT))
            chunk_m, _ = solve_trajectories(
                partial(build_terms, chunk), chunk.network_m, lengths_m, None
            )
            points_m[start:stop] = chunk_m[start - padded_start : stop - padded_start]
    progress("fitting", frame_count, frame_count)
    return points_m


def _smooth_hand_offsets(keypoints: Keypoints, landmark_index: int, interval_s: float) -> Floats:
    """Return a hand landmark relative to the wrist, shape (time, 2, 3). NaN if it was not seen."""
    if keypoints.hands_m is None or keypoints.hand_visibility is None:
        return np.full((len(keypoints.times_s), 2, 3), np.nan)
    is_seen = (keypoints.hand_visibility >= MIN_VISIBILITY)[..., None]
    offsets_m = keypoints.hands_m[:, :, landmark_index] - keypoints.hands_m[:, :, 0]
    sums_m, weights = (
        gaussian_filter1d(np.where(is_seen, values, 0.0), _HAND_SMOOTHING_S / interval_s, axis=0)
        for values in (offsets_m, 1.0)
    )
    return np.asarray(sums_m / np.where(is_seen & (weights >= _MIN_HAND_SUPPORT), weights, np.nan))


def _estimate_camera_pitch(keypoints: Keypoints) -> float | None:
    """Return the rotation about x in radians that makes a standing subject vertical, if any."""
    pairs = [get_keypoint_indices(name) for name in ("ankle", "knee", "hip", "shoulder")]
    midline_m = keypoints.world_m[:, pairs].mean(axis=2)
    downward_m = midline_m[:, 0] - midline_m[:, 2:].mean(axis=1)
    path_m = np.linalg.norm(np.diff(keypoints.world_m[:, pairs[:3]], axis=1), axis=3).sum(axis=1)
    path_m = path_m.mean(axis=1) + np.linalg.norm(midline_m[:, 3] - midline_m[:, 2], axis=1)
    straightness = np.linalg.norm(midline_m[:, 3] - midline_m[:, 0], axis=1) / path_m
    pitches_rad = -np.arctan2(downward_m[:, 2], downward_m[:, 1])
    rolls_rad = np.arctan2(downward_m[:, 0], np.linalg.norm(downward_m[:, 1:], axis=1))
    is_standing = (
        (keypoints.visibility[:, pairs].max(axis=2).min(axis=1) >= MIN_VISIBILITY)
        & (straightness >= _MIN_STANDING_STRAIGHTNESS)
        & (np.abs(pitches_rad) <= np.radians(_MAX_CAMERA_PITCH_DEG))
        & (np.abs(rolls_rad) <= np.radians(_MAX_STANDING_ROLL_DEG))
    )
    if is_standing.sum() < _MIN_FRAME_COUNT:
        return None
    is_straightest = straightness >= np.quantile(straightness[is_standing], 0.75)
    return float(np.median(pitches_rad[is_standing & is_straightest]))
