"""When and where to look for people who are not being followed.

A search costs as much as following someone for one to four frames, so fruitless ones become rare.
"""

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from kineme.arrays import Bytes
from kineme.pose.estimation import BodyEstimate, Region, detect_people

# The values below were chosen on the development videos (benchmarks/pose_tracking.py).
_MISSING_INTERVALS_S = (0.0, 0.0, 0.0, 0.15, 0.15, 0.3, 0.3, 0.5, 0.5, 0.5, 1.0)
"""The waits before successive searches for a subject who was lost. The last repeats."""
_EMPTY_INTERVALS_S = (0.0, 0.15, 0.3, 0.6, 1.0)
"""The same, while nobody has been seen."""
_MOTION_INTERVALS_S = (0.25, 0.5, 1.0, 2.0)
"""The same, while the subject is followed and something else moves."""
_IDLE_INTERVAL_S = 5.0
"""The wait while nothing unexplained moves."""
_CLOSE_VIEW_ZOOM = 2.2
_THUMBNAIL_SIDE, _MIN_INTENSITY_CHANGE, _MIN_CHANGED_COUNT = 80, 15, 4
"""Motion is this many cells of a thumbnail that change by more than this many gray levels."""
_BODY_MARGIN = 0.5
"""Motion within this many torso lengths of a body's keypoints is that body's."""


class PersonSearch:
    """Schedule and run the person detector on the frames of one video.

    Attributes
    ----------
    intensity
        The mean level of the latest frame, from 0 to 255.
    """

    def __init__(self) -> None:
        self.intensity = 0.0
        self._thumbnail: Bytes = np.zeros((0, 0), np.uint8)
        self._changes: Bytes = self._thumbnail
        self._stride_px = 1
        self._last_search_s = -math.inf
        self._failure_count = 0

    def push(self, image: Bytes) -> None:
        """Take the next RGB `image`, and compare it with the last."""
        self._stride_px = stride = max(1, max(image.shape) // _THUMBNAIL_SIDE)
        previous, self._thumbnail = self._thumbnail, image[::stride, ::stride, 1].copy()
        self.intensity = float(self._thumbnail.mean())
        if previous.shape != self._thumbnail.shape:
            previous = self._thumbnail
        self._changes = (cv2.absdiff(self._thumbnail, previous) > _MIN_INTENSITY_CHANGE).view("u1")

    def reset_interval(self) -> None:
        """Make the next wait the shortest, because someone was found or the subject was lost."""
        self._failure_count = 0

    def iter_regions(
        self,
        time_s: float,
        image: Bytes,
        view: Region,
        known_bodies: Sequence[BodyEstimate],
        is_subject_missing: bool | None,
    ) -> Iterator[list[Region]]:
        """If a search is due, yield the detections of one view after another, the widest first.

        Parameters
        ----------
        time_s, image
            The frame that was pushed last.
        view
            The part of `image` in which to search.
        known_bodies
            They are hidden from the detector, which tends to report only the clearest person.
        is_subject_missing
            Whether the subject is lost or mismatched. None if nobody has been seen yet.
        """
        intervals_s = {
            None: _EMPTY_INTERVALS_S, True: _MISSING_INTERVALS_S, False: _MOTION_INTERVALS_S
        }[is_subject_missing]  # fmt: skip
        elapsed_s = time_s - self._last_search_s
        if elapsed_s < intervals_s[min(self._failure_count, len(intervals_s) - 1)]:
            return
        motion_center = self._locate_motion(known_bodies)
        is_retry = is_subject_missing and self._failure_count < len(intervals_s)
        if not (motion_center or is_retry or elapsed_s >= _IDLE_INTERVAL_S):
            return
        self._last_search_s = time_s
        self._failure_count += 1
        yield detect_people(image, view, known_bodies)
        if motion_center or not known_bodies:
            close_view = Region(*(motion_center or view[:2]), view.side / _CLOSE_VIEW_ZOOM)
            yield detect_people(image, close_view, known_bodies)

    def _locate_motion(self, bodies: Sequence[BodyEstimate]) -> tuple[float, float] | None:
        """Return the center in pixels of the densest change outside `bodies`, if there is any."""
        changes = self._changes.copy()
        for body in bodies:
            hull = cv2.convexHull(np.rint(body.image_px / self._stride_px).astype(np.int32))
            thickness = 1 + round(2 * _BODY_MARGIN * body.torso_length_px / self._stride_px)
            cv2.fillConvexPoly(changes, hull, (0,))
            cv2.polylines(changes, [hull], True, (0,), min(thickness, _THUMBNAIL_SIDE))
        if changes.sum() < _MIN_CHANGED_COUNT:
            return None
        density = cv2.GaussianBlur(changes.astype(np.float32), (0, 0), max(changes.shape) / 20)
        row, column = divmod(int(density.argmax()), density.shape[1])
        return column * self._stride_px, row * self._stride_px
