"""Estimation of the camera's motion from the background, and its removal from video.

A cheap test on thumbnails runs first, so a static camera costs almost nothing and OpenCV is not
even imported. Only if that test fails are corners tracked, and a similarity transform fitted.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kineme.arrays import Array, Bytes, Floats, Integers
from kineme.io.recordings import Video
from kineme.io.timestamps import FrameSelector
from kineme.runtime.jit import jit_compile

# The values below were chosen on the development videos, steady and with a synthetic shake.
_THUMBNAIL_SIDE, _TILE_SIDE = 80, 8
"""The approximate long side of a thumbnail, and the side of a tile of it, in cells."""
_MIN_TILE_GRADIENT = 1.0
"""Gray levels per cell, in a tile's weakest direction, from which a shift is measurable."""
_MAX_STILL_SHIFT_CELLS, _NOISE_LEVEL = 0.3, 0.5
"""A tile is still if it changed by less than this shift would cause, plus noise in gray levels."""
_MAX_STILL_TILE_FRACTION = 0.3
"""With more of the measurable tiles still, the camera is static."""
_MIN_BACKGROUND_SPAN = 0.6
"""What moves must span this fraction of both the width and the height to be the background."""
_PROBE_RATE_HZ = 3.0
"""The frames per second of a recorded video that are tested for camera motion."""
_REFERENCE_INTERVAL_S = 5.0
"""While the camera is static, the frame that others are compared with is renewed this often."""
_SETTLING_S = 1.5
"""Corner tracking stops once the camera has been static for this long."""

_TRACKING_SIDE_PX = 320
"""The long side of the image in which corners are tracked. The distances below are in it."""
_MIN_MOTION_PX, _MAX_RESIDUAL_PX = 0.4, 0.8
_CORNER_GRID_SIDE = 12
"""The best corner of each of this many cells per side is used, so that no object dominates."""
_MIN_CORNER_RESPONSE = 2e-5
_MIN_CORNER_COUNT = 10
_MIN_STATIC_CORNER_FRACTION = 0.15
"""Fewer static corners than this may be a logo or a time stamp that is drawn over the video."""
_MIN_SURVIVING_FRACTION = 0.6
"""A new keyframe is taken once fewer of the corners of the last agree with the camera's motion."""
_MAX_OFFSET_FRACTION, _FOLLOW_TIME_S = 0.08, 0.5
"""Beyond this fraction of the long side the output follows a pan, with this time constant."""


class _Keyframe(NamedTuple):
    """A tracking `image`, its `corners` (n, 2), and the map (3, 3) from the output to it."""

    image: Bytes
    corners: Floats
    transform: Floats


class Stabilizer:
    """Remove camera motion from the frames of a stream, using only past frames.

    Parameters
    ----------
    is_moving
        Whether the camera is already known to move, so that the first frames are corrected too.

    Attributes
    ----------
    has_moved
        Whether camera motion has been detected so far.
    transform
        The affine map (2, 3) from a position in the last output to its position in the last input.
    """

    def __init__(self, *, is_moving: bool = False) -> None:
        self.has_moved = is_moving
        self.transform: Floats = np.eye(2, 3)
        self._is_tracking = is_moving
        self._reference: tuple[float, Bytes, Floats] | None = None
        self._keyframe: _Keyframe | None = None
        self._transform: Floats = np.eye(3)  # As `transform`, in pixels of the tracking image.
        self._last_motion: tuple[float, Floats] = (math.inf, np.eye(3))
        self._previous_s = -math.inf
        self._output: Bytes | None = None

    def push(self, time_s: float, frame: Bytes) -> Bytes:
        """Return `frame` as a static camera would have seen it: `frame` itself until one moves.

        Whatever has left the view keeps its last value, so the border shows no false motion.

        Parameters
        ----------
        time_s
            The frame's time, which increases from call to call.
        frame
            Gray levels (rows, columns), of one size throughout. It is not modified.
        """
        if not self._is_tracking:
            self._detect_motion(time_s, frame)
        if self._is_tracking:
            self._track_motion(time_s, frame)
        self._previous_s = time_s
        if not self.has_moved:
            return frame
        import cv2

        self._output = (frame if self._output is None else self._output).copy()
        flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, frame.shape[::-1]
        cv2.warpAffine(frame, self.transform, size, self._output, flags, cv2.BORDER_TRANSPARENT)
        return self._output

    def _detect_motion(self, time_s: float, frame: Bytes) -> None:
        """Start tracking if the background has moved since the reference frame."""
        block_size = max(1, round(max(frame.shape) / _THUMBNAIL_SIDE))
        thumbnail = _compute_thumbnail(np.ascontiguousarray(frame), block_size)
        if self._reference is not None:
            reference_s, reference_frame, reference_thumbnail = self._reference
            if _has_widespread_change(reference_thumbnail, thumbnail):
                keyframe = _create_keyframe(_shrink_frame(reference_frame), self._transform)
                if _has_camera_moved(keyframe, _shrink_frame(frame)):
                    self._is_tracking = self.has_moved = True
                    self._keyframe, self._last_motion = keyframe, (time_s, self._transform)
                    return
            elif time_s - reference_s < _REFERENCE_INTERVAL_S:
                return
        self._reference = time_s, frame.copy(), thumbnail

    def _track_motion(self, time_s: float, frame: Bytes) -> None:
        """Update `transform`. It is kept if too little background is visible, as after a cut."""
        image = _shrink_frame(frame)
        inlier_fraction = 0.0
        if (keyframe := self._keyframe) is not None:
            expected_motion = self._transform @ np.linalg.inv(keyframe.transform)
            motion, inliers = _fit_motion(*_track_corners(keyframe, image, expected_motion))
            if len(inliers) >= _MIN_CORNER_COUNT:
                self._transform = motion @ keyframe.transform
                inlier_fraction = len(inliers) / len(keyframe.corners)
        if keyframe is None or inlier_fraction < _MIN_SURVIVING_FRACTION:
            keyframe = _create_keyframe(image, self._transform)

        offset_px = _measure_displacement(self._transform, np.eye(3), image.shape)
        excess_px = offset_px - _MAX_OFFSET_FRACTION * max(image.shape)
        if excess_px > 0:
            rate = -math.expm1((self._previous_s - time_s) / _FOLLOW_TIME_S) * excess_px / offset_px
            correction = (1 - rate) * np.eye(3) + rate * np.linalg.inv(self._transform)
            self._transform = self._transform @ correction
            keyframe = keyframe._replace(transform=keyframe.transform @ correction)
        self._keyframe = keyframe

        motion_s, motion_transform = self._last_motion
        displacement_px = _measure_displacement(self._transform, motion_transform, image.shape)
        if displacement_px > _MIN_MOTION_PX or motion_s > time_s:
            self._last_motion = time_s, self._transform
        elif time_s - motion_s > _SETTLING_S:
            self._is_tracking, self._reference = False, None
            self._detect_motion(time_s, frame)
        to_frame = _make_scaling(np.divide(frame.shape, image.shape)[::-1])
        self.transform = (to_frame @ self._transform @ np.linalg.inv(to_frame))[:2]


def is_camera_moving(video: Video) -> bool:
    """Return whether the background of `video` moves at any time."""
    stabilizer, selector = Stabilizer(), FrameSelector(_PROBE_RATE_HZ)
    for index, time_s in enumerate(video.times_s.tolist()):
        if selector.is_due(time_s) or index == len(video.frames) - 1:
            stabilizer.push(time_s, video.frames[index])
            if stabilizer.has_moved:
                return True
    return False


def stabilize_video(video: Video) -> Video:
    """Return `video` as seen from where the camera was in the first frame.

    Parameters
    ----------
    video
        It is returned itself if the camera is static. Otherwise its frames are overwritten if it
        is `expendable`. The image positions of its `keypoints` move with the frames, and its
        `color` does not, so track first.
    """
    if not is_camera_moving(video):
        return video
    stabilizer = Stabilizer(is_moving=True)
    frames = video.frames if video.expendable else np.empty_like(video.frames)
    transforms = np.tile(np.eye(3), (len(frames), 1, 1))
    for index, time_s in enumerate(video.times_s.tolist()):
        frames[index] = stabilizer.push(time_s, video.frames[index])
        transforms[index, :2] = stabilizer.transform
    keypoints = video.keypoints
    if keypoints is not None and keypoints.image_px is not None:
        entries = np.linalg.inv(transforms).reshape(-1, 9).T
        interpolated = [np.interp(keypoints.times_s, video.times_s, entry) for entry in entries]
        inverses = np.column_stack(interpolated).reshape(-1, 3, 3)
        shifts_px = inverses[:, None, :2, 2] * video.size[0] / frames.shape[2]
        image_px = keypoints.image_px @ inverses[:, :2, :2].mT + shifts_px
        keypoints = replace(keypoints, image_px=image_px.astype(np.float32))
    return replace(video, frames=frames, keypoints=keypoints, expendable=True)


def _has_widespread_change(reference: Floats, thumbnail: Floats) -> bool:
    """Return whether most tiles with texture have changed, across the width and the height."""
    shape = [max(0, side - 2) // _TILE_SIDE for side in reference.shape]
    is_measurable, is_changed = np.zeros((2, *shape), bool)
    _compare_tiles(reference, thumbnail, is_measurable, is_changed)
    if is_changed.sum() <= (1 - _MAX_STILL_TILE_FRACTION) * is_measurable.sum():
        return False
    spans = (np.ptp(np.argwhere(is_changed), axis=0) + 1) / is_changed.shape
    return bool(spans.min() >= _MIN_BACKGROUND_SPAN)


def _has_camera_moved(keyframe: _Keyframe, image: Bytes) -> bool:
    """Return whether corners moved together over a larger area than any that stayed in place."""
    import cv2

    before, after = _track_corners(keyframe, image, np.eye(3))
    is_static = np.linalg.norm(after - before, axis=1) < _MIN_MOTION_PX
    _, inliers = _fit_motion(before[~is_static], after[~is_static])
    if len(inliers) < _MIN_CORNER_COUNT:
        return False
    if (np.ptp(inliers, axis=0) < _MIN_BACKGROUND_SPAN * np.array(image.shape[::-1])).any():
        return False
    if is_static.mean() < _MIN_STATIC_CORNER_FRACTION:
        return True
    moving_area, static_area = (
        cv2.contourArea(cv2.convexHull(corners)) for corners in (inliers, before[is_static])
    )
    return moving_area > static_area


def _shrink_frame(frame: Bytes) -> Bytes:
    """Return a copy of `frame` whose long side is at most `_TRACKING_SIDE_PX`."""
    import cv2

    scale = min(1.0, _TRACKING_SIDE_PX / max(frame.shape))
    size = [max(1, round(scale * side)) for side in frame.shape[::-1]]
    return np.asarray(cv2.resize(frame, size, interpolation=cv2.INTER_AREA), np.uint8)


def _create_keyframe(image: Bytes, transform: Floats) -> _Keyframe:
    """Select one corner per grid cell, leaving out the center, where the subject usually is."""
    import cv2

    side = _CORNER_GRID_SIDE
    cell_shape = np.maximum(np.array(image.shape) // side, 1)
    response = cv2.cornerMinEigenVal(image, 5)
    response[:3] = response[-3:] = response[:, :3] = response[:, -3:] = 0
    height, width = side * cell_shape
    padded = np.pad(response, (0, side))[:height, :width]
    cells = padded.reshape(side, cell_shape[0], side, -1).swapaxes(1, 2).reshape(side, side, -1)
    is_corner = cells.max(axis=2) >= _MIN_CORNER_RESPONSE
    is_peripheral = is_corner.copy()
    is_peripheral[side // 6 :, side // 3 : -side // 3] = False
    if is_peripheral.sum() >= 3 * _MIN_CORNER_COUNT:
        is_corner = is_peripheral
    offsets = np.column_stack(np.divmod(cells.argmax(axis=2)[is_corner], cell_shape[1]))
    corners = np.argwhere(is_corner) * cell_shape + offsets
    return _Keyframe(image, np.ascontiguousarray(corners[:, ::-1], np.float32), transform)


def _track_corners(
    keyframe: _Keyframe, image: Bytes, expected_motion: Floats
) -> tuple[Floats, Floats]:
    """Return the positions (n, 2) in `keyframe` and in `image` of the corners that are found."""
    import cv2

    corners = keyframe.corners
    if not len(corners):
        return corners, corners
    expected = (corners @ expected_motion[:2, :2].T + expected_motion[:2, 2]).astype(np.float32)
    tracked_corners, status, _ = cv2.calcOpticalFlowPyrLK(
        keyframe.image,
        image,
        corners,
        expected,
        winSize=(16, 16),
        maxLevel=3,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03),
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        minEigThreshold=1e-5,
    )
    is_tracked = status.ravel() == 1
    return corners[is_tracked], np.asarray(tracked_corners[is_tracked], np.float32)


def _fit_motion(before: Floats, after: Floats) -> tuple[Floats, Floats]:
    """Fit a similarity transform (3, 3) by RANSAC. Also return the inliers of `before`."""
    import cv2

    if len(before) >= _MIN_CORNER_COUNT:
        matrix, is_inlier = cv2.estimateAffinePartial2D(
            before, after, ransacReprojThreshold=_MAX_RESIDUAL_PX, maxIters=200
        )
        if matrix is not None and 0.5 < math.hypot(*matrix[0, :2]) < 2:
            return np.vstack([matrix, [0, 0, 1]]), before[is_inlier.ravel() == 1]
    return np.eye(3), before[:0]


def _measure_displacement(first: Floats, second: Floats, shape: tuple[int, ...]) -> float:
    """Return the largest distance between where two transforms (3, 3) put an image's corners."""
    height, width = shape
    corners = np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
    return float(np.hypot(*((first - second) @ corners)[:2]).max())


def _make_scaling(scales: Floats) -> Floats:
    """Return the map (3, 3) between the pixel centers of an image and of a copy scaled in x, y."""
    x, y = scales
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def _compute_thumbnail(frame: Bytes, block_size: int) -> Floats:
    """Average square blocks. Unlike `compute_block_means`, this compiles once for all sizes."""
    row_count, column_count = frame.shape[0] // block_size, frame.shape[1] // block_size
    column_sums = np.zeros((row_count, column_count * block_size), np.uint16)
    _sum_rows(frame, block_size, column_sums)
    sums = column_sums.reshape(-1, block_size) @ np.ones(block_size, np.float32)
    return np.asarray(sums.reshape(row_count, column_count) / block_size**2)


@jit_compile
def _sum_rows(frame: Bytes, block_size: int, sums: Integers) -> None:
    for row in range(len(sums)):
        for y in range(row * block_size, (row + 1) * block_size):
            for x in range(sums.shape[1]):
                sums[row, x] += frame[np.uint64(y), x]


@jit_compile
def _compare_tiles(
    reference: Floats, thumbnail: Floats, is_measurable: Array, is_changed: Array
) -> None:
    """Mark which tiles have texture in both directions, and which of those have changed."""
    shape = is_changed.shape
    top = (reference.shape[0] - shape[0] * _TILE_SIDE) // 2
    left = (reference.shape[1] - shape[1] * _TILE_SIDE) // 2
    count = _TILE_SIDE**2
    for row in range(shape[0]):
        for column in range(shape[1]):
            xx = xy = yy = old = new = old_old = old_new = new_new = 0.0
            for y in range(top + row * _TILE_SIDE, top + (row + 1) * _TILE_SIDE):
                for x in range(left + column * _TILE_SIDE, left + (column + 1) * _TILE_SIDE):
                    dx = (reference[y, x + 1] - reference[y, x - 1]) / 2
                    dy = (reference[y + 1, x] - reference[y - 1, x]) / 2
                    xx, xy, yy = xx + dx * dx, xy + dx * dy, yy + dy * dy
                    a, b = np.float64(reference[y, x]), np.float64(thumbnail[y, x])
                    old, new = old + a, new + b
                    old_old, old_new, new_new = old_old + a * a, old_new + a * b, new_new + b * b
            weakest = (xx + yy - math.sqrt((xx - yy) * (xx - yy) + 4 * xy * xy)) / 2 / count
            if weakest >= _MIN_TILE_GRADIENT**2:
                gain = old / max(new, 1.0)  # A change of exposure is not a change of content.
                residual = (old_old - 2 * gain * old_new + gain * gain * new_new) / count
                limit = _MAX_STILL_SHIFT_CELLS * math.sqrt(weakest) + _NOISE_LEVEL
                is_measurable[row, column], is_changed[row, column] = True, residual > limit * limit
