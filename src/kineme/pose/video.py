"""Keypoints of a whole video, from a file or from memory."""

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from os import PathLike
from pathlib import Path

from kineme.arrays import Bytes
from kineme.errors import InputError
from kineme.io.keypoints import Keypoints, pack_keypoints, unpack_keypoints
from kineme.io.recordings import Box, Video
from kineme.io.timestamps import FrameSelector
from kineme.io.video.color import ColorConverter
from kineme.io.video.decoding import DecodedFrame
from kineme.io.video.reader import iter_frames
from kineme.pose.networks import ensure_networks
from kineme.pose.tracking import HandSelection, Pose, PoseTracker, stack_poses
from kineme.pose.video_jobs import JobResult, run_video_job
from kineme.progress import ProgressCallback, ignore_progress
from kineme.runtime.parallel import cores

DEFAULT_POSE_RATE_HZ = 10.0
"""Enough to recognize gestures and exercises, at a third of the cost of every frame."""
_MAX_PENDING_IMAGE_COUNT = 3
"""The images that may wait for the tracking thread. More would only take memory."""


class KeypointCollector:
    """Track the subject of one video while another reader decodes it, so that it is decoded once.

    Pass `push_frame` as the `on_frame` of `Clip.read`, then call `finish`. Given two cores, the
    networks run on a second thread, beside the reader.

    Parameters
    ----------
    box, rate_hz, hands
        As in `track_keypoints`.
    """

    def __init__(
        self,
        box: Box | Sequence[float] | str | None = None,
        rate_hz: float = DEFAULT_POSE_RATE_HZ,
        hands: HandSelection = "raised",
    ) -> None:
        if not 0 < rate_hz < math.inf:
            cause = f"rate_hz is {rate_hz}, which is not a frame rate"
            raise InputError(cause, "Pass a positive, finite value such as 10.")
        self._box, self._hands = None if box is None else Box.parse(box), hands
        self._selector, self._converter = FrameSelector(rate_hz), ColorConverter()
        self._tracker: PoseTracker | None = None
        self._times_s: list[float] = []
        self._poses_by_frame: list[dict[int, Pose]] = []
        self._executor = ThreadPoolExecutor(1) if cores() > 1 else None
        self._pending_poses: deque[Future[dict[int, Pose]]] = deque()

    def push_frame(self, frame: DecodedFrame) -> None:
        """Take the next decoded `frame`. Only those needed for `rate_hz` are converted and used."""
        if self._selector.is_due(frame.time_s):
            self._push_image(frame.time_s, self._converter.convert(frame), frame.orientation.size)

    def finish(
        self, video: Video | None = None, progress: ProgressCallback = ignore_progress
    ) -> Keypoints:
        """Return the keypoints of the person who was the subject over all frames.

        Parameters
        ----------
        video
            The video that was read. If no frame was pushed, it is tracked now.
        progress
            Called with the frames of `video` that are done.
        """
        if video is not None and not self._times_s:
            times_s = video.times_s.tolist()
            indices = [i for i, time_s in enumerate(times_s) if self._selector.is_due(time_s)]
            for index, image in zip(indices, video.iter_color_frames(indices), strict=True):
                self._push_image(times_s[index], image, video.size)
                progress("tracking", index + 1, len(times_s))
        assert self._tracker is not None
        self._wait_for_tracker(0)
        poses = self._tracker.select_subject_poses(self._times_s, self._poses_by_frame)
        return stack_poses(self._times_s, poses, self._tracker.size)

    def _push_image(self, time_s: float, image: Bytes, size: tuple[int, int]) -> None:
        self._tracker = self._tracker or PoseTracker(size, self._box, self._hands)
        self._times_s.append(time_s)
        if self._executor is None:
            self._poses_by_frame.append(self._tracker.push(time_s, image))
        else:
            self._pending_poses.append(self._executor.submit(self._tracker.push, time_s, image))
            self._wait_for_tracker(_MAX_PENDING_IMAGE_COUNT)

    def _wait_for_tracker(self, max_pending_count: int) -> None:
        while len(self._pending_poses) > max_pending_count:
            self._poses_by_frame.append(self._pending_poses.popleft().result())


def track_keypoints(
    video: Video | str | PathLike[str],
    *,
    box: Box | Sequence[float] | str | None = None,
    rate_hz: float = DEFAULT_POSE_RATE_HZ,
    hands: HandSelection = "raised",
    progress: ProgressCallback = ignore_progress,
) -> Keypoints:
    """Track the subject of a video. A file may have any length, as its frames are not kept.

    The keypoints of a file are cached, and come from the cluster within `spread(scheduler=)`.

    Parameters
    ----------
    video
        A `Video`, or the path of a video file or of a directory of numbered images.
    box
        X, Y, width and height in pixels around the subject. By default, the subject is the
        largest person who moves.
    rate_hz
        The greatest number of frames per second to estimate.
    hands
        Which hands to estimate: "none", those "raised" above the hips, or "all" that are visible.
    progress
        Called with the frames done.

    Returns
    -------
    Keypoints
        They are NaN wherever the subject was not seen, and throughout if there is no person.
    """
    collector = KeypointCollector(box, rate_hz, hands)
    if isinstance(video, Video):
        ensure_networks(progress)
        return collector.finish(video, progress)
    settings = {"box": None if box is None else Box.parse(box), "rate_hz": rate_hz, "hands": hands}
    return unpack_keypoints(run_video_job(_track_file, Path(video), settings, progress).arrays)


def _track_file(
    path: Path, box: Box | None, rate_hz: float, hands: HandSelection, progress: ProgressCallback
) -> JobResult:
    collector = KeypointCollector(box, rate_hz, hands)
    frames = iter_frames(path, 0.0, math.inf, math.inf)
    ensure_networks(progress)
    for frame_count, frame in enumerate(frames, 1):
        collector.push_frame(frame)
        progress("tracking", frame_count, max(frame_count, frame.expected_count))
    return JobResult({}, pack_keypoints(collector.finish()))
